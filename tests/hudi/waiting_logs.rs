//! Small logs over a large base file wait for their age, so that a compaction's cost follows the change.

use std::time::{Duration, SystemTime};

use serde_json::{Value, json};

use super::{BY_DAY, EAGER_SERVICES};
use crate::support::{
    lake::Lake,
    process::Signal,
    rows::{delete, upsert},
};

const LARGE_BYTES: usize = 3 << 20;

fn row(id: i64, day: &str, text: impl ToString) -> Value {
    json!({"id": id, "day": day, "text": text.to_string()})
}

/// After three commits. The partitions `large` and `small` have one file group each, and both have had a log.
fn table(sink: &str) -> Lake {
    let files = "hoodie.bucket.index.num.buckets: 1, hoodie.parquet.compression.codec: uncompressed";
    let sink = format!("{BY_DAY}, {EAGER_SERVICES}, {files}, compaction.mode: synchronous, {sink}");
    let lake = Lake::from_files("debezium-json", "", &sink);
    lake.load(&[row(0, "large", "x".repeat(LARGE_BYTES)), row(1, "large", 1), row(2, "small", 1)].map(upsert));
    lake.load(&[delete(json!({"id": 0})), upsert(row(1, "large", 2))]);
    lake.load(&[upsert(row(2, "small", 3))]);
    lake
}

fn is_compacted(lake: &Lake, day: &str) -> bool {
    let last = lake.instants(".commit").pop();
    last.is_some_and(|time| lake.data_files().iter().any(|file| file.starts_with(day) && file.contains(&time)))
}

fn age_logs(lake: &Lake, by: Duration) {
    for path in lake.data_files().iter().filter(|path| path.contains(".log.")) {
        std::fs::File::open(lake.table().join(path)).unwrap().set_modified(SystemTime::now() - by).unwrap();
    }
}

/// A file group with logs from before and after the start of the timeline, beside one that was often compacted.
pub(super) fn table_with_archived_logs(sink: &str) -> (Lake, Vec<Value>) {
    let lake = table(sink);
    let of_first_log = lake.instants(".deltacommit").remove(1);
    for number in 4..=11 {
        let mut changes = vec![upsert(row(2, "small", number))];
        changes.extend([5, 11].contains(&number).then(|| upsert(row(number, "large", number))));
        lake.load(&changes);
    }
    assert!(lake.instants(".deltacommit")[0] > of_first_log && !lake.instants(".clean").is_empty());
    assert_eq!(lake.data_files().iter().filter(|file| file.starts_with("large")).count(), 4);
    (lake, vec![row(1, "large", 2), row(2, "small", 11), row(5, "large", 5), row(11, "large", 11)])
}

#[test]
fn small_logs_outlast_cleaning_and_archiving_and_are_compacted_at_their_age() {
    for version in [6, 9] {
        let (lake, rows) = table_with_archived_logs(&format!("hoodie.write.table.version: {version}"));
        assert_eq!(lake.rows(), rows);
        for (minutes, is_due) in [(55, false), (65, true)] {
            age_logs(&lake, Duration::from_secs(60 * minutes));
            (0..3).for_each(|_| drop(lake.load(&[upsert(row(2, "small", 11))])));
            let bases = lake.data_files().into_iter().filter(|it| it.starts_with("large") && it.ends_with(".parquet"));
            let is_rewritten = bases.map(|it| lake.table().join(it).metadata().unwrap().len()).min() < Some(1 << 20);
            assert_eq!(is_rewritten, is_due, "version {version} after {minutes} minutes");
        }
        assert_eq!(lake.rows(), rows);
    }
}

#[test]
fn a_log_is_compacted_early_if_it_is_large_or_the_user_asks() {
    let taken = |lake: &Lake| ["small", "large"].map(|day| is_compacted(lake, day));
    assert_eq!(taken(&table("compaction.trigger.strategy: num_commits")), [true, true]);

    let lake = table("");
    assert_eq!(taken(&lake), [true, false]);
    lake.run("compact", &[]).assert_success();
    assert_eq!(taken(&lake), [false, true]);

    let lake = table("");
    lake.add(&[upsert(row(2, "small", 4))]);
    lake.run_with(&["compaction.delta_commits=1"]).assert_success();
    assert_eq!(taken(&lake), [true, true]);

    let lake = table("");
    lake.load(&[upsert(row(3, "large", "x".repeat(LARGE_BYTES / 4)))]);
    (5..=6).for_each(|number| drop(lake.load(&[upsert(row(2, "small", number))])));
    assert_eq!(taken(&lake), [true, true]);
}

#[test]
fn a_running_job_compacts_a_log_that_it_left_out_when_compact_asks_or_its_age_comes() {
    for is_asked in [true, false] {
        let lake = table("commit-rows: 1");
        let age = if is_asked { 3600 } else { 2 };
        let mut job = lake.spawn(&[&format!("--set=sinks.lake.compaction.delta_seconds={age}")]);
        lake.add(&[upsert(row(2, "small", 4))]);
        job.wait_until("a commit", || lake.rows().contains(&row(2, "small", 4)));
        if is_asked {
            lake.run("compact", &[]).assert_success();
        }
        let bases = || lake.data_files().into_iter().filter(|it| it.starts_with("large") && it.ends_with(".parquet"));
        job.wait_until("a new base file", || bases().count() == 2);
        job.stop(Signal::TERM).assert_success();
    }
}
