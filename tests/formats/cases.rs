//! Streams that other tools get wrong.

use serde_json::{Value, json};

use super::{one_sink, sink_names};
use crate::{
    conformance::{Replica, all_sinks, stated},
    support::{
        job::anabranch,
        kafka::{self, Message, Topic},
        process,
        rows::{delete, upsert},
    },
};

fn keyed(id: i64, value: Value) -> Message {
    Message::new(json!({"id": id}).to_string(), value.to_string())
}

fn tombstone(id: i64) -> Message {
    Message::tombstone(json!({"id": id}).to_string())
}

/// The lines of `dead-letters list`.
pub(super) fn dead_letters(replica: &Replica) -> Vec<String> {
    let listed = process::run(anabranch().current_dir(replica.path("")).args([
        "dead-letters",
        "list",
        "job.yaml",
        "--format=json",
    ]));
    listed.assert_success().stdout.lines().map(str::to_owned).collect()
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn deletes_and_tombstones_go_by_the_key_alone() {
    let topic = Topic::create("rows", 3);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    let partitioned = ["--once", "--set=sinks.hudi.hoodie.datasource.write.partitionpath.field=day"];
    let row = |id: i64, day: &str| json!({"id": id, "day": day});
    topic.produce((1..=6).map(|id| keyed(id, upsert(row(id, "mon")))));
    replica.run("run", &partitioned).assert_success();
    topic.produce([
        // With a value that PostgreSQL has made up, and with none.
        keyed(1, delete(row(1, ""))),
        tombstone(1),
        keyed(2, delete(json!({"id": 2}))),
        // Compaction has taken the delete event.
        tombstone(3),
        // Into another partition, with and without `before`.
        keyed(4, upsert(row(4, "tue"))),
        keyed(5, json!({"before": row(5, "mon"), "after": row(5, "tue"), "op": "u"})),
        // The table's key is not the primary key.
        keyed(6, json!({"before": row(6, "mon"), "after": row(7, "wed"), "op": "u"})),
        keyed(1, upsert(row(1, "thu"))),
    ]);
    replica.run("run", &partitioned).assert_success();
    replica.assert_rows(
        "t",
        &[("id", "bigint"), ("day", "string")],
        &[row(1, "thu"), row(4, "tue"), row(5, "tue"), row(7, "wed")],
    );
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn offsets_order_the_changes_and_old_and_new_schemas_share_a_batch() {
    let topic = Topic::create("rows", 1);
    let old = [("id", "int64"), ("n", "int32")];
    let new = [("id", "int64"), ("n", "int32"), ("note", "string")];
    let at = |time: i64, mut event: Value| {
        event["payload"]["source"] = json!({"ts_ms": time, "lsn": time});
        Message::without_key(event.to_string())
    };
    topic.produce([
        at(9, stated(&old, json!({"id": 1, "n": 1}))),
        at(9, stated(&new, json!({"id": 2, "n": 2, "note": "new"}))),
        at(8, stated(&old, json!({"id": 3, "n": 3}))),
        at(7, stated(&new, json!({"id": 1, "n": 4, "note": "last"}))),
    ]);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id]");
    replica.run_once().assert_success();
    let expected =
        [json!({"id": 1, "n": 4, "note": "last"}), json!({"id": 2, "n": 2, "note": "new"}), json!({"id": 3, "n": 3})];
    replica.assert_rows("t", &[("id", "bigint"), ("n", "int"), ("note", "string")], &expected);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_truncate_stops_its_table_alone_until_a_setting_decides() {
    let first = Topic::create("a", 1);
    let row = |id: i64| json!({"id": id, "n": id});
    let second = first.sibling("b", 2);
    let truncate = Message::without_key(r#"{"op":"t"}"#).partition(0);
    let insert = |id| keyed(id, upsert(row(id))).partition(0);
    first.produce([insert(1), truncate.clone(), insert(2)]);
    second.produce([insert(1)]);
    let source = format!(
        "type: kafka, topic: [{}, {}], format: debezium-json, properties.bootstrap.servers: '{}'",
        first.name(),
        second.name(),
        kafka::address()
    );
    let replica = Replica::new(all_sinks(), &source, "a: {key: id}, b: {key: id}");
    let log = replica.run_once().assert_code(1).stderr;
    assert!(
        log.contains("partition 0, offset 1: the source table was truncated") && log.contains("on-truncate: apply"),
        "{log}"
    );
    ["a", "b"].into_iter().for_each(|table| replica.assert_read(table, &[row(1)]));

    second.produce([truncate.clone(), insert(2)]);
    replica.run("run", &["--once", "--set=source.on-truncate=apply"]).assert_success();
    replica.assert_rows("a", &[("id", "bigint"), ("n", "bigint")], &[row(2)]);
    replica.assert_read("b", &[row(2)]);

    second.produce([truncate, insert(3)]);
    replica.run("run", &["--once", "--set=source.on-truncate=skip"]).assert_success();
    replica.assert_read("b", &[row(2), row(3)]);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn plain_json_is_upserted_by_its_message_key_or_appended_by_its_offset() {
    let topic = Topic::create("rows", 1);
    let value = |n: i64| json!({"n": n}).to_string();
    topic.produce([
        Message::new("a", value(1)),
        Message::new("007", value(2)),
        Message::new("007", value(3)),
        Message::tombstone("a"),
    ]);
    let tables = format!(
        "latest: {{from: {0}, key: name}}, log: {{from: {0}, key: [p, o], metadata: {{p: partition, o: offset}}}}",
        topic.name()
    );
    let source = format!(
        "type: kafka, topic: {}, format: json, key.format: raw, properties.bootstrap.servers: '{}'",
        topic.name(),
        kafka::address()
    );
    let replica = Replica::new(all_sinks(), &source, &tables);
    replica.run_once().assert_success();
    replica.assert_rows("latest", &[("name", "string"), ("n", "bigint")], &[json!({"name": "007", "n": 3})]);
    replica.assert_read("log", &[0, 1, 2].map(|offset| json!({"p": 0, "o": offset, "n": offset + 1})));
}

#[test]
#[ignore = "needs Kafka"]
fn a_fraction_widens_a_column_that_began_with_whole_numbers() {
    let topic = Topic::create("rows", 1);
    let replica = Replica::from_topic(one_sink(), &topic, "json", "key: id");
    for (id, price) in [(1, json!(i64::MAX)), (2, json!(0.1)), (3, json!(7))] {
        topic.produce([keyed(id, json!({"id": id, "price": price}))]);
        replica.run_once().assert_success();
    }
    let row = |id: i64, price: &str| json!({"id": id, "price": format!("{price}{}", "0".repeat(18))});
    replica.assert_read("t", &[row(1, "9223372036854775807.0"), row(2, "0.1"), row(3, "7.0")]);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn bad_messages_are_set_aside_with_their_bytes_and_the_rest_goes_on() {
    let topic = Topic::create("rows", 1);
    let deep = format!(r#"{{"id":2,"n":{}}}"#, "[".repeat(100_000));
    topic.produce([
        keyed(1, json!({"id": 1, "n": 1})),
        Message::new("k", "{\"id\":"),
        Message::new("k", deep),
        keyed(3, json!({"id": 3, "n": 3})),
    ]);
    let replica = Replica::from_topic(all_sinks(), &topic, "json", "key: id");
    replica
        .run("run", &["--once", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"])
        .assert_success();
    replica.assert_read("t", &[1, 3].map(|id| json!({"id": id, "n": id})));
    let letters = dead_letters(&replica);
    // The first is `{"id":` in base64.
    let count = |text| letters.iter().filter(|letter| letter.contains(text)).count();
    assert_eq!([count("eyJpZCI6\""), count("recursion limit"), letters.len() / 2], [sink_names().len(); 3]);
}
