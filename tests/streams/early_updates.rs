//! An update that comes ahead of its row's snapshot, in tables where the last record of a key need not win.

use serde_json::{Value, json};

use crate::support::{lake::Lake, process::Signal, rows::upsert};

const LEFT_OUT: &str = "__debezium_unavailable_value";

fn row(id: i64, part: &str, version: i64, text: &str) -> Value {
    json!({"id": id, "part": part, "version": version, "text": text})
}

fn table(sink: &str) -> Lake {
    let lake = Lake::from_files("debezium-json", "", sink);
    lake.load(&[upsert(row(1, "a", 5, "one"))]);
    lake.add(&[row(2, "a", 1, LEFT_OUT), row(1, "a", 10, LEFT_OUT)].map(upsert));
    lake
}

#[test]
fn a_row_with_a_smaller_ordering_value_replaces_no_update() {
    let lake = table("hoodie.datasource.write.precombine.field: version");
    lake.add(&[row(1, "a", 7, "late"), row(2, "a", 0, "late")].map(upsert));
    lake.run_once().assert_error(&["line 1", "incremental snapshot"]);
    lake.load(&[upsert(row(2, "a", 1, "two"))]);
    assert_eq!(lake.rows(), [row(1, "a", 10, "one"), row(2, "a", 1, "two")]);
}

#[test]
fn a_row_in_another_partition_replaces_no_update() {
    let lake = table("key-scope: partition, hoodie.datasource.write.partitionpath.field: part");
    lake.add(&[row(1, "b", 7, "other"), row(2, "a", 1, "two")].map(upsert));
    lake.run_once().assert_error(&["line 1", "`on-bad-record: dead-letter`"]);
    lake.run("run", &["--once", "--set=state=./state", "--set=on-bad-record=dead-letter"]).assert_success();
    assert_eq!(lake.rows(), [row(1, "a", 10, "one"), row(1, "b", 7, "other"), row(2, "a", 1, "two")]);
}

#[test]
fn a_job_that_is_stopped_while_it_waits_for_a_snapshot_has_not_failed() {
    let lake = table("commit-rows: 1");
    let mut job = lake.spawn(&[]);
    job.wait_for_log("waiting for a snapshot of that row");
    job.stop(Signal::TERM).assert_success();
    lake.load(&[upsert(row(2, "a", 1, "two"))]);
    assert_eq!(lake.rows(), [row(1, "a", 10, "one"), row(2, "a", 1, "two")]);
}
