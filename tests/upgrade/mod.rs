//! The present binary goes on from what release 0.1.0 stored.
//!
//! Each module says how the release makes its fixtures, in `make`, and has the tests that open them.

pub(crate) mod files;
mod fixture;
pub(crate) mod kafka;
pub(crate) mod standby;

use serde_json::{Value, json};

use crate::support::{hudi_rs, job::Job, json_lines, process::Finished, rows};

/// What Debezium sends in place of a long value that has not changed.
pub(crate) const UNCHANGED: &str = "__debezium_unavailable_value";
pub(crate) const COLUMNS: &[(&str, &str)] = &[("id", "bigint"), ("n", "int"), ("text", "string")];
/// It does not fit the column `n`, so its record becomes a dead letter.
const TOO_BIG: i64 = 1 << 40;

pub(crate) fn row(id: i64, n: i64, text: &str) -> Value {
    json!({"id": id, "n": n, "text": text})
}

/// The number of changes that a run has written to one table of a sink, by the summary that it prints.
#[track_caller]
pub(crate) fn changes_written(run: &Finished, sink: &str, table: &str) -> usize {
    let start = format!("sink {sink}, table {table}: ");
    let summary = run.stderr.lines().find_map(|line| line.trim_start().strip_prefix(&start));
    match summary.unwrap_or_else(|| panic!("no summary of {sink} in:\n{}", run.stderr)) {
        summary if summary.starts_with("nothing new") => 0,
        summary => summary.split(' ').next().unwrap().replace(',', "").parse().expect(summary),
    }
}

/// The sum of the offsets in each sink's position, for a job with one table.
pub(crate) fn committed_records(job: &Job) -> Vec<u64> {
    let status: Value = job.run("status", &["--format=json"]).stdout.parse().unwrap_or_default();
    let sum = |table: &Value| {
        table["position"].as_array().into_iter().flatten().map(|split| split["offset"].as_u64().unwrap()).sum()
    };
    status["tables"].as_array().into_iter().flatten().map(sum).collect()
}

/// Asserts the rows of the table `t` in Hudi sinks whose folders have their names: by `read`, and after a compaction,
/// which has to merge the release's files with the new ones, by hudi-rs.
#[track_caller]
fn assert_hudi_rows(job: &Job, sinks: &[&str], expected: &[Value]) {
    for sink in sinks {
        rows::assert_same(job.read(sink, "t"), expected, &format!("`read` of {sink}"));
        job.run("compact", &["--sink", sink, "--table=t"]).assert_success();
    }
    let tables: Vec<_> = sinks.iter().map(|sink| job.path(sink).join("t")).collect();
    for (sink, found) in sinks.iter().zip(hudi_rs::read(&tables)) {
        rows::assert_same(found.unwrap(), expected, &format!("hudi-rs in {sink}"));
    }
}

/// The sinks of the dead letters that are pending, sorted.
fn sinks_with_dead_letters(job: &Job) -> Vec<String> {
    let listed = json_lines(&job.run("dead-letters list", &["--format=json"]).assert_success().stdout);
    let mut sinks: Vec<_> = listed.iter().map(|entry| entry["sink"].as_str().unwrap().to_owned()).collect();
    sinks.sort();
    sinks
}
