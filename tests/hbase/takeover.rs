//! A table and a checkpoint that do not fit each other, and what only looks so.

use std::fs;

use serde_json::json;

use super::{CHECKPOINT, CREATING, TYPED, Way, gone, key, on_both_transports, put, row};
use crate::support::{hbase::hex, rows::upsert};

on_both_transports!(a_refused_creation_is_explained_and_claims_no_table);

fn a_refused_creation_is_explained_and_claims_no_table(way: &Way) {
    let mut job = way.job(TYPED, CREATING);
    let table = job.table.clone();
    job.add(&[put(1, "a")]);
    job.table = table.clone().in_namespace("nowhere");
    job.configure(TYPED, CREATING);
    job.run_once().assert_error(&["create_namespace 'nowhere'"]);
    if way.is_native() {
        job.assert_refused("create_namespace 'nowhere'");
    }
    job.table = table;
    job.configure(TYPED, "family: recovered.edits, create-table: true, properties.hbase.client.operation.timeout: 1d");
    job.run_once().assert_error(&["cannot create the table", "recovered.edits"]);
    job.table.run("create d");
    job.table.run(&format!("put {} d:theirs 01", key(1)));
    job.configure(TYPED, CREATING);
    job.load(&[gone(1)]);
    assert_eq!(job.table.lines(), [format!("{} d:theirs 01", key(1))]);
}

#[test]
#[ignore = "needs HBase"]
fn recorded_types_are_neither_replaced_nor_guessed_again() {
    let mut job = Way::native().job("key: [id]", CREATING);
    job.load(&[upsert(json!({"id": 1, "n": 1.5}))]);
    let checkpoint = job.checkpoint();
    let table = job.table.clone();
    job.table = job.tables.get("u");
    job.configure("key: [id]", CREATING);
    job.assert_refused("the checkpoint is of the table");
    job.table = table;
    for (columns, cause) in [
        ("id: int", "makes `id` int, but the table holds it as bigint"),
        ("n: float", "makes `n` float, but the table holds it as double"),
    ] {
        job.configure(&format!("key: [id], columns: {{{columns}}}"), CREATING);
        job.assert_refused(cause);
    }
    assert_eq!(job.checkpoint(), checkpoint);

    job.configure("key: [id]", CREATING);
    job.edit_record(|record| record["cluster_id"] = "other".into());
    job.assert_refused("in another cluster");
    fs::remove_file(job.path(CHECKPOINT)).unwrap();
    job.run_once().assert_error(&["would be a guess"]);
    job.table.run("drop");
    job.run_once().assert_success();
    job.edit_record(|record| record["cluster_id"] = "other".into());
    job.table.run("drop");
    job.assert_refused("in another cluster");
}

#[test]
#[ignore = "needs HBase"]
fn a_table_is_taken_over_only_with_its_format_and_its_columns() {
    let job = Way::native().job(TYPED, "family: d");
    job.table.run("create d");
    job.table.run("put 00000001 d:text 61");
    job.add(&[crate::conformance::stated(&[("id", "int64"), ("text", "string")], row(1, "b"))]);
    let right = "key: [id], columns: {id: int, text: string}";
    for (table, setting) in [(TYPED, ""), (right, "salt-buckets: 4"), (right, "encoding: text")] {
        job.configure(table, &format!("family: d, {setting}"));
        job.assert_refused("was written in another format");
    }
    job.configure("key: [id]", "family: d");
    job.run_once().assert_error(&["was written in another format", "no bigint"]);

    job.write("t/1.jsonl", format!("{}\n", gone(1)));
    job.configure("key: [id], columns: {id: int}", "family: d");
    job.run_once().assert_error(&["the other columns under the table's `columns`"]);
    assert_eq!(job.table.lines(), ["00000001 d:text 61"]);
    job.configure(right, "family: d");
    job.run_once().assert_success();
    assert!(job.table.lines().is_empty());
}

#[test]
#[ignore = "needs HBase"]
fn partial_updates_that_fold_to_more_than_a_frame_are_sent_apart() {
    let sink = format!("{CREATING}, sink.ignore-null-value: true, sink.buffer-flush.max-size: 0");
    let job = Way::gateway("thrift-framed-compact").job("key: [id]", &sink);
    let long = "x".repeat(1_500_000);
    job.load(&[upsert(json!({"id": 1, "a": long})), upsert(json!({"id": 1, "b": long}))]);
    assert!(job.read("s", "t") == [json!({"id": 1, "a": long, "b": long})]);
}

#[test]
#[ignore = "needs HBase"]
fn a_column_that_is_excluded_later_is_left_to_other_writers() {
    let job = Way::native().job("key: [id]", CREATING);
    job.load(&[upsert(json!({"id": 1, "a": "1", "b": "1"}))]);
    job.table.run(&format!("put {} d:b {}", key(1), hex("theirs")));
    job.configure("key: [id], exclude: [b]", CREATING);
    job.load(&[upsert(json!({"id": 1, "a": "2", "b": "2"}))]);
    assert_eq!(job.table.lines(), [format!("{} d:a 32", key(1)), format!("{} d:b {}", key(1), hex("theirs"))]);
}
