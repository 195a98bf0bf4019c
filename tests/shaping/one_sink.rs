//! The settings under a sink and its `tables`.

use serde_json::json;

use super::{edit_config, event, sha256};
use crate::{
    conformance::{Replica, all_sinks, stated},
    support::{
        job::Job,
        kafka::{Message, Topic},
        rows,
    },
};

#[test]
fn each_sink_gets_its_own_rows_and_columns_and_the_settings_add_up() {
    let job = Job::new(
        "source: {type: file, path: ./in, format: json}
tables:
  t: {key: [id], filter: id < 4, exclude: [card], computed: {twice: id * 2}}
sinks:
  lake:
    type: hudi
    path: ./lake
    exclude: [phone]
    tables:
      t: {filter: id > 1, exclude: [note], computed: {email: SHA256(email)}}
  serving:
    type: hudi
    path: ./serving
    tables:
      t: {include: [email, n, card], exclude: [twice], rename: {email: address}, columns: {n: string}}
",
    );
    let row = |id| json!({"id": id, "n": 7, "email": "a@x", "phone": "555", "note": "x", "card": "4111"});
    job.write("in/1.jsonl", rows::lines(&[1, 2, 4].map(row)));
    job.run_once().assert_success();
    // The second run infers the source's types from a sink's table.
    job.write("in/2.jsonl", rows::lines(&[row(3)]));
    job.run_once().assert_success();
    let in_lake = [2, 3].map(|id| json!({"id": id, "n": 7, "email": sha256("a@x"), "twice": 2 * id}));
    rows::assert_same(job.read("lake", "t"), &in_lake, "lake");
    rows::assert_same(
        job.read("serving", "t"),
        &[1, 2, 3].map(|id| json!({"id": id, "n": "7", "address": "a@x"})),
        "serving",
    );
    job.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs every sink's server"]
fn the_hint_for_a_widened_kudu_column_leaves_the_other_sinks_alone() {
    let mut sinks = all_sinks();
    sinks.retain(|sink| sink.name() != "hbase");
    let replica = Replica::from_files(sinks, "t: {key: [id]}");
    let wide = 1_i64 << 40;
    let event = |kind, id: i64, n: i64| stated(&[("id", "int64"), ("n", kind)], json!({"id": id, "n": n}));
    replica.load(&[event("int32", 1, 1)]);
    replica.add("t", &[event("int64", 2, wide)]);
    replica.run_once().assert_error(&["`rename: {n: n_2}` and `columns: {n: string}` in `sinks.kudu.tables.t`"]);
    edit_config(&replica, "type: kudu,", "type: kudu, tables: {t: {rename: {n: n_2}, columns: {n: string}}},");
    replica.run_once().assert_success();
    let in_kudu = replica.columns_in("kudu", "t", &[("id", "bigint"), ("n", "int"), ("n_2", "string")]);
    assert_eq!(in_kudu, [json!({"id": 1, "n": 1}), json!({"id": 2, "n_2": wide.to_string()})]);
    assert_eq!(rows::sorted(replica.read("hudi", "t")), [json!({"id": 1, "n": 1}), json!({"id": 2, "n": wide})]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_a_pattern_finds_gets_its_own_settings_and_its_name() {
    let users = Topic::create("users", 1);
    let clicks = users.sibling("clicks", 1);
    let job = Job::new(&format!(
        "source: {{type: kafka, topic-pattern: '{}.*', format: debezium-json, properties.bootstrap.servers: '{}'}}
tables:
  '*': {{computed: {{origin: \"'${{table}}'\"}}}}
sinks:
  lake:
    type: hudi
    path: ./lake/${{table}}
    tables:
      users: {{computed: {{email: SHA256(email)}}}}
",
        users.prefix(),
        users.address()
    ));
    let value = |row| event("c", 0, row).to_string();
    users.produce([Message::new(r#"{"email":"a@x"}"#, value(json!({"email": "a@x"})))]);
    clicks.produce([Message::without_key(value(json!({"url": "/"})))]);
    job.run_once().assert_error(&["clicks", "`write-as: changelog` under the sink's `tables`"]);
    assert_eq!(job.read("lake", "users"), [json!({"email": sha256("a@x"), "origin": "users"})]);
    job.run("run", &["--once", "--set=sinks.lake.tables.clicks.write-as=changelog"]).assert_success();
    edit_config(&job, "      users:", "      clicks: {write-as: changelog}\n      users:");
    let row = &job.read("lake", "clicks")[0];
    assert_eq!([&row["url"], &row["origin"], &row["_op"]], ["/", "clicks", "insert"]);
}
