//! A clock that is ahead, and a timeline that has followed one.

use std::{
    fs,
    process::Command,
    time::{Duration, SystemTime},
};

use jiff::{SignedDuration, Timestamp};
use serde_json::json;

use super::{BY_DAY, EAGER_SERVICES, row};
use crate::support::{
    job::CONFIG,
    lake::Lake,
    process::{self, Running, Signal},
    rows::{delete, upsert},
};

const WARNING: &str = "this machine's clock is";

/// A command whose clock is ahead by what the file `clock` says at each moment, such as `+365d`.
pub(super) fn with_clock(mut command: Command, clock: &std::path::Path) -> Command {
    let libraries = fs::read_dir("/usr/lib").unwrap().flatten().map(|it| it.path().join("faketime/libfaketimeMT.so.1"));
    let library = libraries.into_iter().find(|path| path.exists()).expect("the package faketime");
    command.env("LD_PRELOAD", library).env("FAKETIME_TIMESTAMP_FILE", clock);
    command.envs(["FAKETIME_NO_CACHE", "DONT_FAKE_MONOTONIC", "NO_FAKE_STAT"].map(|name| (name, "1")));
    command
}

/// Later than any instant that a right clock has made.
pub(super) fn in_a_minute() -> String {
    (Timestamp::now() + SignedDuration::from_mins(1)).strftime("%Y%m%d%H%M%S%3f").to_string()
}

#[test]
#[ignore = "needs faketime"]
fn a_clock_that_is_ahead_or_jumps_ahead_stamps_no_instant_and_no_row() {
    for at_first in ["+365d", "+0"] {
        let sink = "hoodie.write.table.version: 9, write-time-field: written, commit-rows: 1";
        let lake = Lake::from_files("debezium-json", "", sink);
        lake.write("clock", at_first);
        let mut job = Running::spawn(&mut with_clock(lake.command("run", &[]), &lake.path("clock")));
        for id in 1..=2 {
            lake.add(&[upsert(row(id, "a", 0))]);
            job.wait_until("a commit", || lake.instants(".deltacommit").len() == id as usize);
            assert_eq!(job.stderr().contains(WARNING), id == 2 || at_first != "+0", "{}", job.stderr());
            lake.write_at_once("clock", "+365d");
        }
        job.stop(Signal::TERM).assert_success();
        let names =
            lake.files().into_keys().filter_map(|path| Some(path.strip_prefix(".hoodie/timeline/")?.to_owned()));
        let times: Vec<_> = names.flat_map(|name| Vec::from_iter(name.split(['_', '.']).map(str::to_owned))).collect();
        assert!(times.iter().filter(|time| time.len() == 17).all(|time| *time < in_a_minute()), "{times:?}");
        let written = |row: &serde_json::Value| row["written"].as_str().unwrap().parse::<Timestamp>().unwrap();
        assert!(lake.rows().iter().all(|row| written(row) < Timestamp::now() + SignedDuration::from_mins(1)));
    }
}

#[test]
fn a_timeline_that_is_ahead_goes_on_and_copy_from_leaves_it_behind() {
    let sink = format!("{BY_DAY}, {EAGER_SERVICES}, hoodie.datasource.write.precombine.field: value");
    let lake = Lake::from_files("debezium-json", "", &format!("{sink}, compaction.mode: synchronous"));
    lake.load(&[upsert(row(1, "a", 1)), upsert(row(2, "b", 1)), upsert(row(3, "b", 1))]);
    // As a machine leaves it whose disk shares its wrong clock.
    let ahead = "table/.hoodie/20990101000000000.deltacommit";
    lake.write(ahead, &lake.files()[&format!(".hoodie/{}.deltacommit", lake.instants(".deltacommit")[0])]);
    let file = fs::File::options().write(true).open(lake.path(ahead)).unwrap();
    file.set_modified(SystemTime::now() + Duration::from_secs(365 * 24 * 3600)).unwrap();
    let log = lake.load(&[delete(row(3, "b", 5))]).stderr;
    assert!(log.contains("is ahead of this machine's clock") && log.contains("set `copy-from`"), "{log}");
    (2..=8).for_each(|value| drop(lake.load(&[upsert(row(1, "a", value))])));
    assert!(!lake.path(ahead).exists(), "it has not held up archiving");

    fs::rename(lake.table(), lake.path("old")).unwrap();
    let config = fs::read_to_string(lake.path(CONFIG)).unwrap();
    lake.write(CONFIG, config.replace("path: ./table", "path: ./table, copy-from: ./old"));
    // Only the old table has the earlier rows by now.
    (1..=9).for_each(|number| fs::remove_file(lake.path(format!("t/{number}.jsonl"))).unwrap());
    lake.run_with(&["copy-from=./none"]).assert_error(&["`copy-from`", "there is no Hudi table"]);
    let log = lake.load(&[upsert(row(3, "b", 4)), upsert(row(4, "a", 1))]).stderr;
    assert!(log.contains("copied") && !log.contains("is ahead"), "{log}");
    assert!(!lake.load(&[delete(json!({"id": 2}))]).stderr.contains("copied"));
    assert_eq!(lake.rows(), [row(1, "a", 8), row(4, "a", 1)]);
    assert!(lake.instants("commit").iter().all(|time| *time < in_a_minute()));
}

#[test]
fn a_copy_has_the_originals_duplicates_types_and_position() {
    let lake = Lake::from_files("json", "columns: {value: tinyint}", "hoodie.insert.dup.policy: NONE");
    lake.load(&[row(1, "a", 1), row(1, "a", 2)]);
    let copy = ["--set=sinks.lake.path=./copy", "--set=sinks.lake.copy-from=./table"];
    assert!(lake.run("create", &copy).assert_success().stdout.contains("created"));
    let again = process::run(lake.command("run", &copy).arg("--once"));
    assert!(again.assert_success().stderr.contains("nothing new"));
    assert_eq!(lake.run("read", &copy).assert_success().stdout, lake.run("read", &[]).stdout);
}
