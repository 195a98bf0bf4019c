//! What `validate` passes, `run` does not refuse, and the reverse.

use std::cell::Cell;

use proptest::{
    collection::vec,
    prelude::*,
    sample::select,
    test_runner::{RngSeed, TestRunner},
};

use super::FILE_JOB;
use crate::support::job::Job;

/// Each key with values that are good, bad, or good only beside certain others. All the good ones suit `ROWS`.
const SETTINGS: &[(&str, &[&str])] = &[
    ("name", &["shop", "a/b", ""]),
    ("state", &["./state", "ftp://host/state"]),
    ("memory-limit", &["64mb", "1 GiB", "1kb"]),
    ("time-zone", &["+08:00", "Mars/Olympus"]),
    ("source.format", &["json", "JSON", "xml"]),
    ("source.encoding", &["utf-8", "latin1", "klingon"]),
    ("source.monitor-interval", &["1s", "0"]),
    ("source.csv.null-literal", &["NULL"]),
    ("tables.orders.key", &["id", "id,day", "id,id", ""]),
    ("tables.orders.columns.id", &["int", "BIGINT", "array<int>", "integr"]),
    ("sinks.lake.path", &["./lake", "./${table}.hudi", "./${dateformat(yyyy)}", "./${tabel}", ""]),
    ("sinks.lake.table.type", &["copy_on_write", "MERGE_ON_READ", "COW2"]),
    ("sinks.lake.hoodie.bucket.index.num.buckets", &["1", "6", "0"]),
    ("sinks.lake.hoodie.datasource.write.partitionpath.field", &["day", "day,day"]),
    ("sinks.lake.hoodie.datasource.write.operation", &["upsert", "insert", "merge"]),
    ("sinks.lake.hoodie.metadata.enable", &["false", "true"]),
    ("sinks.lake.commit-interval", &["10ms", "1h", "0", "-1"]),
    ("sinks.lake.tables.orders.commit-rows", &["1", "0", "many"]),
    ("sinks.lake.tables.items.commit-rows", &["1"]),
    ("sinks.copy.type", &["hudi"]),
    ("sinks.copy.path", &["./copy", "./lake/orders"]),
];

const ROWS: &str = "{\"id\": 1, \"day\": \"mon\"}\n{\"id\": 2, \"day\": \"tue\"}\n";

#[test]
fn validate_and_run_agree_on_generated_configs() {
    let setting =
        select(SETTINGS).prop_flat_map(|(key, values)| select(values).prop_map(move |value| format!("{key}={value}")));
    let config =
        ProptestConfig { cases: 120, rng_seed: RngSeed::Fixed(4), failure_persistence: None, ..Default::default() };
    let passed = Cell::new(0);
    let refused = Cell::new(0);
    let outcome = TestRunner::new(config).run(&(vec(setting.clone(), 0..3), vec(setting, 0..2)), |(in_file, sets)| {
        let job = Job::new(FILE_JOB);
        job.write("in/orders.jsonl", ROWS);
        job.write("layer.properties", in_file.join("\n"));
        let arguments: Vec<_> =
            ["layer.properties"].into_iter().chain(sets.iter().flat_map(|set| ["--set", set])).collect();
        let validated = job.run("validate", &arguments);
        let ran = job.run("run", &[&arguments[..], &["--once"]].concat());
        prop_assert_eq!(validated.code, ran.code, "{}\n{}", validated.stdout, ran.stderr);
        let errors =
            |text: &str| text.lines().filter(|line| line.starts_with("error")).map(str::to_owned).collect::<Vec<_>>();
        prop_assert_eq!(errors(&validated.stdout), errors(&ran.stderr));
        let tally = if validated.code == Some(0) { &passed } else { &refused };
        tally.set(tally.get() + 1);
        Ok(())
    });
    outcome.unwrap();
    assert!(passed.get() >= 30 && refused.get() >= 30, "{passed:?} passed and {refused:?} were refused");
}
