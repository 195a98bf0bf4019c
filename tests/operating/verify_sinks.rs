//! `verify` on sinks that by design give back something other than what was written.

use serde_json::{Value, json};

use super::verify::counts;
use crate::support::{
    hbase::{Cluster, Table, Tables},
    job::Job,
    kudu,
    rows::{self, upsert},
    wait,
};

/// Loads the rows of `t` from a file.
fn job(columns: &str, sink: &str, rows: &[Value]) -> Job {
    let job = Job::new(&format!(
        "state: ./state\nsource: {{type: file, path: ./in, format: debezium-json}}\n\
         tables: {{t: {{key: [id], columns: {{id: tinyint, {columns}}}}}}}\nsinks: {{s: {{{sink}}}}}\n"
    ));
    job.write("in/1.jsonl", rows::lines(&rows.iter().cloned().map(upsert).collect::<Vec<_>>()));
    job
}

fn hbase(table: &Table, settings: &str) -> String {
    format!("type: hbase, {}, table-name: {}, create-table: true, {settings}", Cluster::shared().native(), table.name)
}

#[test]
#[ignore = "needs HBase"]
fn what_hbase_cannot_tell_from_null_is_no_difference() {
    let tables = Tables::on(&Cluster::shared());
    let rows =
        [json!({"id": 1, "s": "null", "b": ""}), json!({"id": 2, "s": "-", "b": "AA=="}), json!({"id": 3, "s": ""})];
    for (name, settings) in [
        ("a", "family: d, escape-null-lookalikes: false"),
        ("b", "family: d, encoding: text, null-string-literal: '-'"),
    ] {
        let job = job("s: string, b: bytes", &hbase(&tables.get(name), settings), &rows);
        job.run_once().assert_success();
        assert_eq!(counts(&job, &[], 0), [[3, 0, 0, 0, 0]], "{settings}");
    }

    let table = tables.get("families");
    let rows =
        [json!({"id": 1, "d": {"s": "null", "n": 1}}), json!({"id": 2, "d": null}), json!({"id": 3, "d": {"s": "x"}})];
    let job = job("d: 'row<s string, n int>'", &hbase(&table, ""), &rows);
    job.run_once().assert_success();
    assert_eq!(counts(&job, &[], 0), [[3, 0, 0, 0, 0]]);
    table.run("put 01 d:s 78");
    assert!(job.run("verify", &[]).assert_code(3).stdout.contains(r#"differs {"id":1} in d.s"#));
}

#[test]
#[ignore = "needs HBase"]
fn where_nulls_are_ignored_a_cell_is_held_against_its_last_value() {
    let tables = Tables::on(&Cluster::shared());
    let table = tables.get("t");
    let rows = [
        json!({"id": 1, "a": "x"}),
        json!({"id": 1, "b": "y"}),
        json!({"id": 2, "a": "x"}),
        json!({"id": 2, "a": "null"}),
        json!({"id": 3}),
    ];
    let job = job("a: string, b: string", &hbase(&table, "family: d, sink.ignore-null-value: true"), &rows);
    job.run_once().assert_success();
    assert_eq!(counts(&job, &[], 0), [[3, 0, 0, 0, 0]]);

    table.run("put 01 d:a 7a");
    // Another writer may have set what the source never has.
    table.run("put 02 d:b 7a");
    let report = job.run("verify", &["--repair"]).assert_success().stdout;
    assert!(
        report.contains("2 rows equal, 1 differing") && report.contains("note: the sink ignores nulls"),
        "{report}"
    );
    assert_eq!(table.lines(), ["01 d:a 78", "01 d:b 79", "02 d:a 6e756c6cefbfbf", "02 d:b 7a", "03 d: "]);
}

#[test]
#[ignore = "needs HBase"]
fn what_may_have_expired_is_neither_judged_nor_written_again() {
    let tables = Tables::on(&Cluster::shared());
    let rows = [json!({"id": 1, "a": "x", "b": "x"}), json!({"id": 2, "a": "x", "b": "x"})];

    let table = tables.get("cells");
    let by_cell = job("a: string, b: string", &hbase(&table, "family: d, cell-ttl: 1ms"), &rows);
    by_cell.run_once().assert_success();
    wait::until("the cells to expire", || table.lines().is_empty());
    assert!(by_cell.run("verify", &[]).assert_success().stdout.contains("note: the sink's cells expire"));
    table.run("put 01 d:a 7a");
    table.run("put 09 d:a 7a");
    assert_eq!(counts(&by_cell, &[], 3), [[0, 0, 1, 1, 1]]);

    let table = tables.get("family");
    table.run("create d,x:TTL=1");
    let by_family = job("a: string, b: string", &hbase(&table, "families: {d: [a], x: [b]}"), &rows);
    by_family.run_once().assert_success();
    wait::until("a family to expire", || table.lines().len() == 2);
    let report = by_family.run("verify", &["--repair"]).assert_success().stdout;
    assert!(report.contains("0 rows equal, 2 not judged") && !report.contains("repaired"), "{report}");
}

#[test]
#[ignore = "needs Kudu"]
fn a_null_equals_the_default_of_a_kudu_column_that_cannot_be_null() {
    let table = kudu::Cluster::shared().new_table();
    table.create("id:int32:key n:int32:required:default=7 s:string:required");
    table.alter(r#"column_set_default s ["none"]"#);
    let sink = format!("type: kudu, masters: '{}', table-name: {}", table.cluster().masters(), table.name());
    let job = job("n: int", &sink, &[json!({"id": 1}), json!({"id": 2, "n": 1, "s": "x"})]);
    job.run_once().assert_success();
    assert_eq!(counts(&job, &[], 0), [[2, 0, 0, 0, 0]]);
    table.write(&["update id=1 n=8", "update id=2 s=none"]);
    assert_eq!(counts(&job, &["--repair"], 0), [[0, 0, 0, 2, 0]]);
    assert_eq!(table.dump(), [r#"id=1 n=7 s="none""#, r#"id=2 n=1 s="x""#]);
}
