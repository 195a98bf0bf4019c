//! Canal and Maxwell. The messages are written here, and `followers.rs` runs the programs themselves.

use serde_json::{Value, json};

use crate::{
    conformance::{Replica, all_sinks, one_sink},
    support::kafka::{self, Message, Topic},
};

fn replicate(topic: &Topic, format: &str, tables: &str) -> Replica {
    let source = format!(
        "type: kafka, topic: {}, format: {format}, properties.bootstrap.servers: '{}'",
        topic.name(),
        kafka::address()
    );
    let replica = Replica::new(all_sinks(), &source, tables);
    replica.run_once().assert_success();
    replica
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn canal_messages_hold_many_rows_of_many_tables() {
    let message = |table: &str, kind: &str, data: Value, old: Value| {
        let types = json!({"id": "int(11)", "price": "decimal(20,4)", "photo": "blob", "at": "datetime"});
        let message = json!({"data": data, "database": "shop", "es": 1000, "isDdl": kind == "ALTER", "mysqlType": types,
                             "old": old, "pkNames": ["id"], "sql": "", "table": table, "ts": 2000, "type": kind});
        Message::without_key(message.to_string())
    };
    let row = |id: &str| json!({"id": id, "price": "1234567890123456.7891", "photo": "\0\u{ff}", "at": "1000-01-01 00:00:00"});
    let topic = Topic::create("orders", 1);
    topic.produce([
        message("users", "INSERT", json!([{"id": "7", "at": "0000-00-00 00:00:00"}]), json!(null)),
        message("orders", "INSERT", json!(["1", "2", "3", "4"].map(row)), json!(null)),
        message("orders", "ALTER", json!(null), json!(null)),
        message("orders", "UPDATE", json!([row("5"), row("1")]), json!([{"id": "1"}, {"id": "2", "price": null}])),
        message("orders", "DELETE", json!([row("3"), row("4")]), json!(null)),
    ]);
    let replica = replicate(&topic, "canal-json", "'*': {metadata: {op: op, db: source.database}}");
    let stored = |id: i64| json!({"id": id, "price": "1234567890123456.7891", "photo": "AP8=", "at": "1000-01-01T00:00:00", "op": "u", "db": "shop"});
    replica.assert_read("orders", &[1, 5].map(stored));
    replica.assert_read("users", &[json!({"id": 7, "op": "c", "db": "shop"})]);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn maxwell_messages_are_filtered_by_their_table_even_in_a_topic_named_after_one() {
    let message = |table: &str, kind: &str, rest: &str| {
        let key = json!({"database": "shop", "table": table, "pk.id": 1}).to_string();
        Message::new(key, format!(r#"{{"database":"shop","table":"{table}","type":"{kind}","ts":1,{rest}}}"#))
    };
    let topic = Topic::create("orders", 1);
    topic.produce([
        message("orders", "bootstrap-start", r#""data":{}"#),
        message("orders", "bootstrap-insert", r#""data":{"id":1,"price":1.5,"note":"old"}"#),
        message("orders", "bootstrap-complete", r#""data":{}"#),
        message("users", "insert", r#""data":{"id":7}"#),
        message("orders", "table-alter", r#""old":{},"def":{},"sql":"ALTER TABLE""#),
        message(
            "orders",
            "update",
            r#""data":{"id":2,"price":1234567890123456.7891,"tags":["a"],"at":"0000-00-00 00:00:00"},"old":{"id":1}"#,
        ),
        message("orders", "insert", r#""data":{"id":3,"photo":"AP8=","at":"2026-01-31 10:00:00"}"#),
        message("orders", "insert", r#""data":{"id":4}"#),
        message("orders", "delete", r#""data":{"id":4}"#),
    ]);
    let columns = "{price: 'decimal(20,4)', photo: bytes, at: timestamp(6)}";
    replicate(&topic, "maxwell-json", &format!("orders: {{columns: {columns}}}")).assert_read(
        "orders",
        &[
            json!({"id": 2, "price": "1234567890123456.7891", "tags": r#"["a"]"#}),
            json!({"id": 3, "photo": "AP8=", "at": "2026-01-31T10:00:00"}),
        ],
    );
}

/// Canal sends DDL to the first partition, wherever the rows are.
#[test]
#[ignore = "needs Kafka"]
fn a_drop_takes_its_place_among_the_rows_of_other_partitions() {
    let topic = Topic::create("binlog", 2);
    let began = jiff::Timestamp::now().as_millisecond() - 60_000;
    let message = |batch: i64, mut message: Value| {
        let time = began + batch * 5_000;
        [("id", batch), ("es", time), ("ts", time)].into_iter().for_each(|(name, value)| message[name] = value.into());
        Message::without_key(message.to_string()).timestamp(time)
    };
    let drop =
        json!({"type": "ERASE", "isDdl": true, "database": "shop", "table": "t", "sql": "DROP TABLE IF EXISTS t"});
    let insert = |id: i64| json!({"type": "INSERT", "database": "shop", "table": "t", "mysqlType": {"id": "int"}, "data": [{"id": id.to_string()}]});
    topic.produce([
        message(1, drop.clone()).partition(0),
        message(2, insert(1)).partition(1),
        message(3, drop).partition(0),
        message(4, insert(2)).partition(1),
    ]);
    let source = format!(
        "type: kafka, topic: {}, format: canal-json, properties.bootstrap.servers: '{}'",
        topic.name(),
        kafka::address()
    );
    for (way_out, ids) in [("apply", &[2][..]), ("skip", &[1, 2])] {
        let replica = Replica::new(one_sink(), &source, "t: {key: [id]}");
        replica.run_once().assert_error(&["partition 0, offset 1", "was dropped"]);
        replica.assert_read("t", &[json!({"id": 1})]);
        replica.run("run", &["--once", &format!("--set=source.on-truncate={way_out}")]).assert_success();
        replica.assert_read("t", &Vec::from_iter(ids.iter().map(|id| json!({"id": id}))));
    }
}
