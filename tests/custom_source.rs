//! `examples/custom_source.rs`: a source that knows only the library's public face, and can be read only once.

use std::{
    collections::BTreeMap,
    fs,
    ops::RangeInclusive,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::shaping::is_in_files;
use crate::support::{
    job::{ANABRANCH, CONFIG, Job},
    process,
    rows::assert_same,
    s3::Bucket,
};

const LAKE: &str = "name: j\nsource: {type: inbox, path: ./in}\ntables: {t: {key: name}}\n\
                    sinks:\n  lake: {type: hudi, path: ./lake, commit-interval: 1h}\n";

fn program() -> PathBuf {
    let program = Path::new(ANABRANCH).with_file_name("examples/custom_source");
    assert!(program.exists(), "run `cargo test` without `--test`, which also builds the examples");
    program
}

fn inbox_job(config: &str) -> Job {
    let job = Job::with_program(program(), config);
    fs::create_dir(job.path("in")).unwrap();
    job
}

/// File `number` sets 50 rows and deletes one, all of which other files change too.
fn changes(number: u64) -> impl Iterator<Item = (String, Option<String>)> {
    let name = move |row: u64| format!("n{}", (number * 37 + row) % 300);
    (0..50).map(move |row| (name(row), Some(format!("secret{number}")))).chain([(name(280), None)])
}

fn send(job: &Job, numbers: RangeInclusive<u64>) {
    let line = |(name, value)| match value {
        Some(value) => format!("{name}={value}\n"),
        None => format!("{name}\n"),
    };
    for number in numbers {
        job.write_at_once(&format!("in/{number}"), changes(number).map(line).collect::<String>());
    }
}

fn rows_after(numbers: RangeInclusive<u64>) -> Vec<Value> {
    let rows: BTreeMap<_, _> = numbers.flat_map(changes).collect();
    rows.into_iter().filter_map(|(name, value)| Some(json!({"name": name, "value": value?}))).collect()
}

fn files_in(job: &Job, folder: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(job.path(folder)).unwrap().map(|file| file.unwrap().path()).collect();
    files.sort();
    files
}

/// The sink has committed nothing by the kill, so only the journal has the files that the inbox has deleted.
fn send_and_kill(job: &Job, numbers: RangeInclusive<u64>) {
    let mut running = job.spawn(&[]);
    for number in numbers {
        send(job, number..=number);
        running.wait_until("an empty inbox", || files_in(job, "in").is_empty());
    }
    running.stop(Signal::KILL);
}

#[test]
fn a_kill_loses_nothing_of_a_source_that_is_read_once() {
    let job = inbox_job(&format!("state: ./state\n{LAKE}"));
    send_and_kill(&job, 1..=4);
    let status = job.run("status", &[]).assert_success().stdout;
    assert!(status.contains("205 records") && status.contains("The journal holds "), "{status}");
    let status: Value = job.run("status", &["--format=json"]).stdout.parse().unwrap();
    let sizes = files_in(&job, "state/j/journal").into_iter().map(|file| file.metadata().unwrap().len());
    assert_eq!((&status["journal"]["bytes"], &status["retained_log"]), (&json!(sizes.sum::<u64>()), &Value::Null));
    assert!(job.run("detach", &[]).assert_code(2).stderr.contains("a source that is a database"));

    let segment = files_in(&job, "state/j/journal").pop().unwrap();
    assert_eq!(fs::metadata(&segment).unwrap().permissions().mode() & 0o777, 0o600);
    fs::write(&segment, [fs::read(&segment).unwrap(), b"ANJF, torn".to_vec()].concat()).unwrap();
    // File 4 is there again, as after a kill between the sync and the acknowledgement.
    send(&job, 4..=9);
    let log = job.run_once().assert_success().stderr;
    assert!(log.contains("the last write was interrupted") && log.contains("459 changes in 1 commit"), "{log}");
    assert_same(job.read("lake", "t"), &rows_after(1..=9), "read");
    assert_eq!(files_in(&job, "in").len(), 0);
    assert_eq!(files_in(&job, "state/j/journal").len(), 1);
    job.run("verify", &[]).assert_success();
    assert!(job.run_once().assert_success().stderr.contains("nothing new"));
}

#[test]
fn the_journal_has_the_results_of_expressions_in_place_of_a_column_that_no_sink_gets() {
    let table = "{key: name, filter: value <> 'secret4', computed: {value: REVERSE(value)}}";
    let job = inbox_job(&format!("state: ./state\n{}", LAKE.replace("{key: name}", table)));
    send_and_kill(&job, 1..=4);
    assert!(is_in_files(&job.path("state"), "3terces") && !is_in_files(&job.path("state"), "secret3"));
    let changed = job.run("run", &["--once", "--set=tables.t.computed.value=UPPER(value)"]);
    changed.assert_error(&["`computed.value` reads `value`, which the journal has not stored"]);
    job.run_once().assert_success();
    let mut expected = rows_after(1..=4);
    expected.retain(|row| row["value"] != "secret4");
    for row in &mut expected {
        row["value"] = row["value"].as_str().unwrap().chars().rev().collect::<String>().into();
    }
    assert_same(job.read("lake", "t"), &expected, "read");
}

#[test]
#[ignore = "needs S3"]
fn the_journal_can_lie_in_an_object_store() {
    let bucket = Bucket::new();
    let config = format!("state: s3://{}/state\nlease-term: 2s\n{LAKE}", bucket.name);
    let job = inbox_job(&config).with_variables(bucket.variables());
    send_and_kill(&job, 1..=3);
    send(&job, 4..=9);
    job.run_once().assert_success();
    assert_same(job.read("lake", "t"), &rows_after(1..=9), "read");
}

#[test]
fn a_sink_that_falls_behind_the_size_limit_stops_and_its_hint_works() {
    let config = format!("state: ./state\njournal.max-size: 64kb\n{LAKE}");
    let job = inbox_job(&config);
    let mut running = job.spawn(&[]);
    send(&job, 1..=100);
    let first = job.path("state/j/journal/00000000000000000000.segment");
    running.wait_until("a journal at its limit", || files_in(&job, "in").is_empty() && !first.exists());
    running.stop(Signal::KILL);

    let log = job.run_once().assert_code(1).stderr;
    assert!(log.contains("`journal.max-size`") && log.contains("--to earliest"), "{log}");
    job.run("seek", &["--sink", "lake", "--table", "t", "--to", "earliest"]).assert_success();
    job.run_once().assert_success();
    assert_same(job.read("lake", "t"), &rows_after(1..=100), "read");
}

#[test]
fn a_journal_that_was_deleted_is_not_taken_for_the_one_that_a_sink_has_read() {
    let job = inbox_job(&format!("state: ./state\n{LAKE}"));
    send(&job, 1..=1);
    job.run_once().assert_success();
    fs::remove_dir_all(job.path("state/j/journal")).unwrap();
    send(&job, 2..=9);
    let log = job.run_once().assert_code(1).stderr;
    assert!(log.contains("the journal has been deleted or replaced"), "{log}");
    job.run("seek", &["--sink", "lake", "--table", "t", "--to", "earliest"]).assert_success();
    job.run_once().assert_success();
    assert_same(job.read("lake", "t"), &rows_after(1..=9), "read");
}

#[test]
fn an_excluded_column_does_not_reach_the_journal() {
    for (table, is_stored) in [("key: name", true), ("key: name, exclude: value", false)] {
        let job = inbox_job(&format!("state: ./state\n{}", LAKE.replace("key: name", table)));
        send(&job, 1..=1);
        job.run_once().assert_success();
        let journal = fs::read(&files_in(&job, "state/j/journal")[0]).unwrap();
        assert_eq!(journal.windows(6).any(|bytes| bytes == b"secret"), is_stored);
        assert_eq!(job.read("lake", "t").len(), 50);
    }
}

#[test]
fn only_one_process_writes_a_journal() {
    let config = format!("state: ./state\n{LAKE}");
    let job = inbox_job(&config);
    let mut running = job.spawn(&[]);
    running.wait_until("a journal", || job.path("state/j/journal").exists());
    assert!(job.run_once().assert_code(1).stderr.contains("is in use by"));
    assert!(job.run("run", &["--shard", "0/2"]).assert_code(2).stderr.contains("can be read only once"));
    job.write(CONFIG, format!("cluster.group: g\n{config}"));
    assert!(job.run("validate", &[]).assert_code(2).stdout.contains("can be read only once"));
}

#[test]
fn a_custom_source_gets_validation_a_schema_and_a_reference() {
    let report = |config: &str| inbox_job(config).run("validate", &[]).assert_code(2).stdout;
    assert!(report(LAKE).contains("needs `state` for its journal"));
    assert!(report(&LAKE.replace("path: ./in", "pathh: ./in")).contains("did you mean `path`"));
    assert!(report(&LAKE.replace("key: name", "key: id")).contains("an inbox feeds one table"));
    assert!(Job::new(LAKE).run("validate", &[]).assert_code(2).stdout.contains("`inbox`"));

    let printed = |arguments: &[&str]| process::run(Command::new(program()).args(arguments)).assert_success();
    let reference = printed(&["explain", "inbox", "--format=markdown"]).stdout;
    assert!(reference.contains("Takes the files") && reference.contains("| `path` |"), "{reference}");
    assert!(printed(&["schema"]).stdout.contains("The folder in which the files arrive."));
}
