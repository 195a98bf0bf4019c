//! A live MySQL with the real Debezium connector.

use std::fs;

use serde_json::{Value, json};

use super::{assert_nested, captured, changed, run_until};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        databases::{MySql, without_schemas},
        fixture, kafka, project_path,
    },
};

/// The connector's settings as the manual gives them, without those that name a user's own servers and tables.
fn documented() -> Value {
    let manual = fs::read_to_string(project_path("docs/formats/debezium.md")).unwrap();
    let block = manual.split("```").find(|block| block.contains("MySqlConnector")).unwrap();
    let is_users_own = |name| ["topic.prefix", "database.server.id", "table.include.list"].contains(&name);
    let mut settings: Value =
        block.lines().filter_map(|line| line.split_once('=')).filter(|(name, _)| !is_users_own(*name)).collect();
    settings["schema.history.internal"] = "io.debezium.storage.kafka.history.KafkaSchemaHistory".into();
    settings["schema.history.internal.kafka.bootstrap.servers"] = kafka::address().into();
    settings["schema.history.internal.kafka.topic"] = format!("history.{}", kafka::unique_id()).into();
    settings
}

/// The rows of `mysql-types.sql`, as `read` prints them.
fn kinds() -> Vec<Value> {
    let nines = |whole: usize, places: usize| format!("{}.{}", "9".repeat(whole), "9".repeat(places));
    vec![
        json!({"id": 1, "flag": 1, "tiny": 255, "medium": 8_388_607, "whole": u32::MAX, "big": i64::MAX,
               "huge": u64::MAX.to_string(), "single": 1.5, "twice": f64::MAX, "fixed": nines(28, 10), "wide": nines(35, 30),
               "one_bit": true, "bits": "AQI=", "words": "007 é😀", "raw": "AP8Q", "feeling": "glad", "choices": "a,b",
               "doc": "[1]", "yr": 2155, "day": "9999-12-31", "span": "838:59:59", "stamp0": "9999-12-31T23:59:59",
               "stamp6": "9999-12-31T23:59:59.999999", "instant": "2038-01-19T03:14:07.999999Z",
               "spot": {"x": 1.5, "y": 2.0, "wkb": "AQEAAAAAAAAAAAD4PwAAAAAAAABA", "srid": null}}),
        json!({"id": 2, "flag": 0, "tiny": 0, "medium": -8_388_608, "whole": 0, "big": i64::MIN, "huge": "0",
               "single": -0.25, "twice": 5e-324, "fixed": "-0.0000000001", "wide": format!("0.{}", "0".repeat(30)),
               "one_bit": false, "bits": "AAA=", "words": "", "raw": "AA==", "feeling": "sad", "choices": "", "doc": "[]",
               "yr": 1901, "day": "1000-01-01", "span": "-838:59:59", "stamp0": "1000-01-01T00:00:00",
               "stamp6": "1582-10-20T12:00:00.000001", "instant": "1970-01-01T00:00:01Z"}),
        json!({"id": 3}),
    ]
}

#[test]
#[ignore = "needs Kafka, MySQL, Debezium and every sink's server"]
fn every_type_reaches_every_sink_from_the_snapshot_and_from_the_binlog() {
    let database = MySql::create();
    database.execute(&fixture("databases/mysql-types.sql"));
    let prefix = database.capture(&[documented()]);
    let replica = Replica::new(all_sinks(), &captured(&prefix, "debezium-json"), "'*': {}");
    run_until(&replica, &[("kinds", 3)]);
    assert_nested(&replica, "kinds", &kinds());

    database.execute("DELETE FROM kinds WHERE id = 3; ALTER TABLE kinds ADD COLUMN note text");
    database.execute("UPDATE kinds SET id = id + 10, note = 'moved'; INSERT INTO kinds (id) VALUES (4), (5)");
    run_until(&replica, &[("kinds", 4)]);
    let moved = changed(
        &kinds(),
        [
            (0, "id", json!(11)),
            (0, "note", json!("moved")),
            (1, "id", json!(12)),
            (1, "note", json!("moved")),
            (2, "id", json!(4)),
        ],
    );
    assert_nested(&replica, "kinds", &[moved, vec![json!({"id": 5})]].concat());

    database.execute("ALTER TABLE kinds ADD COLUMN tier int DEFAULT 7; INSERT INTO kinds (id) VALUES (6)");
    let log = replica.spawn(&[]).wait().assert_code(1).stderr;
    assert!(log.contains("`tier` was added with a default") && log.contains("`columns: {tier: 'int'}`"), "{log}");
    replica.run("run", &["--once", "--set=tables.kinds.columns.tier=int"]).assert_success();
    assert_eq!(replica.count("kinds"), 5);
}

#[test]
#[ignore = "needs Kafka, MySQL, Debezium and every sink's server"]
fn without_schemas_the_listed_columns_give_the_same_rows() {
    let database = MySql::create();
    database.execute(&fixture("databases/mysql-types.sql"));
    let connector = [documented(), without_schemas()];
    let source = captured(&database.capture(&connector), "debezium-json") + ", decimal.handling.mode: precise";
    let columns = "huge: 'decimal(20,0)', fixed: 'decimal(38,10)', bits: bytes, raw: bytes, day: date, span: time(6), \
                   stamp0: timestamp(3), stamp6: timestamp(6), instant: timestamp_ltz(6), \
                   spot: 'row<x double, y double, wkb bytes, srid int>'";
    // No type holds 65 digits, and only a schema could tell the scale for a string.
    let replica = Replica::new(all_sinks(), &source, &format!("kinds: {{exclude: wide, columns: {{{columns}}}}}"));
    run_until(&replica, &[("kinds", 3)]);
    assert_nested(&replica, "kinds", &changed(&kinds(), [(0, "wide", Value::Null), (1, "wide", Value::Null)]));
}
