//! The settings of Debezium's connector that change what reaches the topics.

use std::fs;

use serde_json::{Value, json};

use super::{captured, changed, run_until};
use crate::{
    conformance::{Replica, all_sinks, one_sink},
    support::{
        databases::{Postgres, without_schemas},
        process::Signal,
        rows,
    },
};

/// Large enough for TOAST, and not compressible.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)";

#[test]
#[ignore = "needs Kafka, PostgreSQL and Debezium"]
fn bytes_and_their_placeholder_are_read_in_every_binary_handling_mode() {
    let database = Postgres::create();
    database.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, short bytea, scan bytea);
         INSERT INTO t VALUES (1, 1, '\\xfbff0c0d', decode({LARGE}, 'hex'))"
    ));
    let modes = [("hex", json!({})), ("base64", json!({})), ("base64-url-safe", without_schemas())];
    let replicas = modes.map(|(mode, schemas)| {
        let source = captured(&database.capture(&[json!({"binary.handling.mode": mode}), schemas]), "debezium-json");
        let tables = "t: {columns: {short: bytes, scan: bytes}}";
        if mode != "base64" {
            let log = Replica::new(one_sink(), &source, tables).spawn(&[]).wait().assert_code(1).stderr;
            assert!(log.contains("set `binary.handling.mode`"), "{log}");
        }
        let replica = Replica::new(one_sink(), &format!("{source}, binary.handling.mode: {mode}"), tables);
        run_until(&replica, &[("t", 1)]);
        replica
    });
    let base64 = |column: &str| format!("translate(encode({column}, 'base64'), E'\\n', '') AS {column}");
    let expected = || database.rows(&format!("SELECT id, n, {}, {} FROM t", base64("short"), base64("scan")));
    database.execute("UPDATE t SET n = 2; INSERT INTO t (id) VALUES (2)");
    run_until(&replicas[0], &[("t", 2)]);
    replicas[0].assert_read("t", &expected());

    // In the other two modes, the connector has sent a null in place of the placeholder.
    database.execute("ALTER TABLE t REPLICA IDENTITY FULL; UPDATE t SET n = 3; INSERT INTO t (id) VALUES (3)");
    for replica in replicas {
        run_until(&replica, &[("t", 3)]);
        replica.assert_read("t", &expected());
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium and every sink's server"]
fn a_running_job_waits_for_the_incremental_snapshot_of_a_row_whose_update_came_first() {
    let database = Postgres::create();
    database.execute(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, doc text); INSERT INTO t SELECT id, 0, {LARGE} FROM generate_series(1, 3) id;
         CREATE TABLE signals (id text PRIMARY KEY, type text, data text)"
    ));
    let notices = format!("notices-{}", fastrand::u64(..));
    let settings = json!({"snapshot.mode": "no_data", "signal.data.collection": "public.signals",
                          "notification.enabled.channels": "sink", "notification.sink.topic.name": notices});
    let source = captured(&format!("({}|{notices})", database.capture(&[settings])), "debezium-json");
    let replica = Replica::new(all_sinks(), &source, "t: {}");
    let mut job = replica.spawn(&[]);
    job.wait_until("the connector's slot", || {
        database.execute("SELECT count(*) FROM pg_replication_slots WHERE active AND database = current_database()")
            == "1"
    });
    database.execute("INSERT INTO t VALUES (4, 0, 'short'); UPDATE t SET n = 1; DELETE FROM t WHERE id = 3");
    job.wait_for_log("waiting for a snapshot of that row");
    database.execute(r#"INSERT INTO signals VALUES ('s', 'execute-snapshot', '{"data-collections": ["public.t"]}')"#);
    let expected = database.rows("SELECT * FROM t");
    job.wait_until("the snapshot", || replica.count("t") == expected.len());
    job.stop(Signal::TERM).assert_success();
    replica.assert_read("t", &expected);
}

#[test]
#[ignore = "needs Kafka, PostgreSQL and Debezium"]
fn among_flattened_rows_the_topic_of_transactions_is_no_table() {
    let database = Postgres::create();
    database.execute("CREATE TABLE t (id text PRIMARY KEY, status text); INSERT INTO t VALUES ('1', 'BEGIN')");
    let settings = json!({"provide.transaction.metadata": true, "transforms": "flat",
                          "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState"});
    let prefix = database.capture(&[settings]);
    let source = captured(&prefix, "json");
    let found = Replica::new(one_sink(), &source, "'*': {}");
    run_until(&found, &[("t", 1)]);
    database.execute("INSERT INTO t VALUES ('2', 'END')");
    database.execute("INSERT INTO t VALUES ('3', 'END')");
    run_until(&found, &[("t", 3)]);
    found.run_once().assert_success();
    let tables = Vec::from_iter(fs::read_dir(found.path("lake")).unwrap().map(|entry| entry.unwrap().file_name()));
    assert_eq!(tables, ["t"]);

    let merged = Replica::new(one_sink(), &source, &format!("t: {{from: '{prefix}.*', key: [id]}}"));
    merged.run_once().assert_success();
    merged.assert_read("t", &database.rows("SELECT * FROM t"));
}

/// The events are written here, since the tests have no SQL Server.
#[test]
#[ignore = "needs every sink's server"]
fn seven_digits_of_a_second_are_kept_in_the_columns_that_the_hints_name() {
    let field = |name: &str, kind: &str, logical: &str| json!({"field": name, "type": kind, "name": format!("io.debezium.time.{logical}")});
    let fields = json!([
        {"field": "id", "type": "int32"}, field("zoned", "string", "ZonedTimestamp"), field("iso", "string", "IsoTimestamp"),
        field("nanos", "int64", "NanoTimestamp"), field("clock", "int64", "NanoTime"),
    ]);
    let row = json!({"id": 1, "zoned": "9999-12-31T23:59:59.9999999+01:00", "iso": "2026-01-31T10:00:00.1234567Z",
                     "nanos": 1_769_853_600_123_456_700_i64, "clock": 36_000_123_456_700_i64});
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let event: Value = json!({"schema": schema, "payload": rows::upsert(row.clone())});
    let mut listed = Vec::new();
    for (column, data_type) in [("zoned", "string"), ("iso", "string"), ("nanos", "bigint")] {
        let replica = Replica::from_files(one_sink(), &format!("t: {{key: [id], columns: {{{}}}}}", listed.join(", ")));
        replica.add("t", std::slice::from_ref(&event));
        replica.run_once().assert_error(&[&format!("column `{column}`"), "`columns`", &format!("`{data_type}`")]);
        listed.push(format!("{column}: {data_type}"));
    }
    let replica = Replica::from_files(all_sinks(), &format!("t: {{key: [id], columns: {{{}}}}}", listed.join(", ")));
    replica.load(&[event]);
    replica.assert_read("t", &changed(&[row], [(0, "clock", json!("10:00:00.123456700"))]));
}
