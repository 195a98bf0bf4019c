//! Hudi tables that were loaded from files, with their dead letters and last errors. These fixtures open unchanged.

use std::{
    fs::{self, File},
    io::Write,
    path::Path,
    time::{Duration, Instant, UNIX_EPOCH},
};

use serde_json::{Value, json};

use super::{
    TOO_BIG, UNCHANGED, assert_hudi_rows, changes_written,
    fixture::{Fixture, files_in},
    row, sinks_with_dead_letters,
};
use crate::support::{
    job::Job,
    process::Signal,
    rows::{self, delete, upsert},
    wait,
};

/// The table `t` has had three runs and a bad record. The table `u` has stopped at a truncate.
const STOPPED: Fixture = Fixture("files");
/// The second commit has written its files, and was killed before it completed.
const KILLED: Fixture = Fixture("files-killed");

/// A position holds each file's full path. Through `/proc/self/cwd` that is the same in every job's folder.
const CONFIG: &str = "\
name: job
state: ./state
on-bad-record: dead-letter
source:
  type: file
  path: /proc/self/cwd/input/*/*.jsonl
  format: debezium-json
tables:
  t: {key: [id], columns: {n: int}}
  u: {key: [id], columns: {n: int}}
sinks:
  mor:
    type: hudi
    path: ./mor/${table}
    compaction.delta_commits: 2
";
const MORE_SINKS: &str = "  cow:
    type: hudi
    path: ./cow/${table}
    table.type: COPY_ON_WRITE
    index.type: SIMPLE
  mor9:
    type: hudi
    path: ./mor9/${table}
    hoodie.write.table.version: 9
";
const SINKS: [&str; 3] = ["cow", "mor", "mor9"];
const SKIP_TRUNCATE: &str = "--set=source.on-truncate=skip";

pub(crate) fn make(released: &Path) {
    let job = Job::with_program(released.into(), &[CONFIG, MORE_SINKS].concat());
    let run = || job.run_once().assert_success();
    append(&job, "t/1", &[row(1, 0, "one"), row(2, 0, "two"), row(3, 0, "three"), row(9, TOO_BIG, "nine")].map(upsert));
    run();
    append(&job, "t/2", &[upsert(row(2, 1, UNCHANGED)), delete(json!({"id": 3}))]);
    run();
    append(&job, "t/3", &[upsert(row(1, 1, "first")), upsert(row(4, 0, "four"))]);
    append(&job, "u/1", &[upsert(row(1, 0, "one")), json!({"op": "t"}), upsert(row(2, 0, "two"))]);
    job.run_once().assert_code(1);
    STOPPED.save(&job, &Vec::new());

    let killed = (0..100).find_map(|_| kill_in_a_commit(released)).expect("a kill before the commit completes");
    KILLED.save(&killed, &Vec::new());
}

/// `None` if the commit completed before the kill came.
fn kill_in_a_commit(released: &Path) -> Option<Job> {
    let job = Job::with_program(released.into(), CONFIG);
    append(&job, "t/1", &[row(1, 0, "one"), row(2, 0, "two")].map(upsert));
    job.run_once().assert_success();
    append(&job, "t/2", &[upsert(row(1, 1, UNCHANGED)), delete(json!({"id": 2})), upsert(row(3, 0, "three"))]);

    let mut running = job.spawn(&["--once"]);
    let names = || fs::read_dir(job.path("mor/t")).unwrap().flatten().flat_map(|entry| entry.file_name().into_string());
    // The commit takes a few milliseconds, so this loop does not pause.
    let start = Instant::now();
    while running.is_running() && !names().any(|name| name.contains(".log.") && !name.contains('#')) {
        assert!(start.elapsed() < wait::LIMIT, "no log file was written:\n{}", running.stderr());
    }
    running.stop(Signal::KILL);
    (count_files(&job, ".deltacommit") == 1).then_some(job)
}

fn count_files(job: &Job, suffix: &str) -> usize {
    files_in(&job.path("mor/t")).iter().filter(|file| file.to_str().unwrap().ends_with(suffix)).count()
}

fn append(job: &Job, name: &str, events: &[Value]) {
    let path = job.path(format!("input/{name}.jsonl"));
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    let mut file = File::options().create(true).append(true).open(path).unwrap();
    file.write_all(rows::lines(events).as_bytes()).unwrap();
    set_fixed_time(job, name);
}

/// A position knows a finished file by its size and time, and Git keeps no times.
fn set_fixed_time(job: &Job, name: &str) {
    let file = File::open(job.path(format!("input/{name}.jsonl"))).unwrap();
    file.set_modified(UNIX_EPOCH + Duration::from_secs(1_700_000_000)).unwrap();
}

#[test]
#[ignore = "needs Python"]
fn hudi_tables_go_on_within_a_file_and_read_no_record_twice() {
    let job = STOPPED.open(&Vec::new());
    // The first file is known by its time, and the second, whose time is that of the copy, by its records.
    set_fixed_time(&job, "t/1");
    append(&job, "t/3", &[upsert(row(2, 2, UNCHANGED))]);
    append(&job, "t/4", &[delete(json!({"id": 4})), upsert(row(5, 0, "five"))]);
    let run = job.run("run", &["--once", SKIP_TRUNCATE]).assert_success();
    assert_eq!(SINKS.map(|sink| changes_written(&run, sink, "t")), [3; 3]);
    assert_eq!(sinks_with_dead_letters(&job), SINKS);
    assert_hudi_rows(&job, &SINKS, &[row(1, 1, "first"), row(2, 2, "two"), row(5, 0, "five")]);
}

#[test]
#[ignore = "needs Python"]
fn dead_letters_in_a_folder_are_replayed() {
    let job = STOPPED.open(&Vec::new());
    assert_eq!(sinks_with_dead_letters(&job), SINKS);
    // The wider column makes the sink finish the compaction that the release has planned, and ask for a second attempt.
    job.run("dead-letters replay", &["--table=t", "--set=tables.t.columns.n=bigint"]).assert_success();
    assert_eq!(sinks_with_dead_letters(&job), [""; 0]);
    let expected = [row(1, 1, "first"), row(2, 1, "two"), row(4, 0, "four"), row(9, TOO_BIG, "nine")];
    assert_hudi_rows(&job, &SINKS, &expected);
}

#[test]
fn a_stopped_table_shows_its_last_error_and_goes_on_from_the_record_that_stopped_it() {
    let job = STOPPED.open(&Vec::new());
    let status = job.run("status", &["--table=u"]).stdout;
    assert_eq!(status.matches("line 2: the source table was truncated").count(), SINKS.len(), "{status}");
    let run = job.run("run", &["--once", SKIP_TRUNCATE]).assert_success();
    for sink in SINKS {
        assert_eq!(changes_written(&run, sink, "u"), 1);
        rows::assert_same(job.read(sink, "u"), &[row(1, 0, "one"), row(2, 0, "two")], sink);
    }
}

#[test]
#[ignore = "needs Python"]
fn a_commit_that_was_killed_is_rolled_back_and_written_again() {
    let job = KILLED.open(&Vec::new());
    rows::assert_same(job.read("mor", "t"), &[row(1, 0, "one"), row(2, 0, "two")], "`read`");
    let run = job.run_once().assert_success();
    assert_eq!(changes_written(&run, "mor", "t"), 3);
    assert_eq!(count_files(&job, ".rollback"), 1);
    assert_hudi_rows(&job, &["mor"], &[row(1, 1, "one"), row(3, 0, "three")]);
}
