//! Protobuf from Confluent's own serializer, with its schemas in a real registry.

use std::process::Command;

use serde_json::{Value, json};

use super::{assert_nested, cases::dead_letters, one_sink};
use crate::{
    conformance::{Replica, Subject, all_sinks},
    support::{
        kafka::{Message, Topic},
        process, project_path, python,
        registry::{self, Gate},
    },
};

const FULL_ORDER: &str = r#"
    count: -1 rank: 0 small: 4294967295 large: 18446744073709551615 change: -9223372036854775808 weight: 0.1 gift: true
    label: "Zürich" status: PAID sizes: [-1, 300] stock {key: "a"} address {city: "Bern"} account: 0
    price {value: "\377" precision: 1 scale: 10} rate {value: "1.50"} at {seconds: -1 nanos: 999999000}
    day {year: 1 month: 1 day: 1} opens {hours: 8 nanos: 1} took {seconds: 90 nanos: 5} points {}
    extra {fields {key: "a" value {bool_value: true}}} category {name: "tea" parent {name: "food"}}"#;

type Encoded = Vec<(Vec<u8>, Option<Vec<u8>>)>;

/// `form` and `messages` are as `produce.py` takes them.
fn encode(topic: &Topic, form: &str, messages: Value) -> Encoded {
    let _permit = registry::Permit::take();
    let mut command = Command::new(python::tool("python"));
    command.arg(project_path("tests/formats/protobuf/produce.py"));
    command.args([&registry::url(), topic.name(), form, &messages.to_string()]);
    super::keys_and_values(&process::run(&mut command).assert_success().stdout)
}

fn message((key, value): (Vec<u8>, Option<Vec<u8>>)) -> Message {
    match value {
        Some(value) => Message::new(key, value),
        None => Message::tombstone(key),
    }
}

/// Two versions of a schema in turn, and then a tombstone.
fn orders(topic: &Topic, form: &str) -> Encoded {
    let key = |id: i64| json!(["orders.proto", "shop.Key", format!("id: {id}")]);
    let first = |content: &str| json!(["orders.proto", "shop.Events.Order", content]);
    let later = json!(["orders_later.proto", "shop.Order", "count: 4294967296 note: 'new'"]);
    let messages =
        json!([[key(1), first(FULL_ORDER)], [key(2), first("")], [key(3), later], [key(0), first("")], [key(2), null]]);
    encode(topic, form, messages)
}

fn expected_orders() -> Vec<Value> {
    vec![
        json!({"id": 0, "count": 0, "small": 0, "large": "0", "change": 0, "weight": 0.0, "gift": false, "label": "",
               "status": "NEW", "sizes": [], "stock": {}}),
        json!({"id": 1, "count": -1, "rank": 0, "small": u32::MAX, "large": "18446744073709551615", "change": i64::MIN,
               "weight": 0.1, "gift": true, "label": "Zürich", "status": "PAID", "sizes": [-1, 300], "stock": {"a": 0},
               "address": {"city": "Bern", "zip": null}, "account": 0, "price": "-0.0000000001", "rate": "1.50",
               "at": "1969-12-31T23:59:59.999999Z", "day": "0001-01-01", "opens": "08:00:00.000000001",
               "took": "90.000000005", "points": 0, "extra": r#"{"a":true}"#,
               "category": {"name": "tea", "parent": r#"{"name":"food","parent":null}"#}}),
        json!({"id": 3, "count": 1_i64 << 32, "label": "none", "note": "new"}),
    ]
}

fn replica(sinks: Vec<Box<dyn Subject>>, topic: &Topic, format: &str, url: &str, table: &str) -> Replica {
    Replica::from_topic(sinks, topic, &format!("{format}, {format}.url: '{url}'"), table)
}

/// Kudu cannot widen a column.
const WIDE_COUNT: &str = "columns: {count: bigint}";

#[test]
#[ignore = "needs Kafka, the registry and every sink's server"]
fn every_kind_of_field_reaches_every_sink_through_references_and_a_change_of_schema() {
    let topic = Topic::create("orders", 1);
    topic.produce(orders(&topic, "text").into_iter().map(message));
    let replica = replica(all_sinks(), &topic, "protobuf-confluent", &registry::url(), WIDE_COUNT);
    replica.run_once().assert_success();
    assert_nested(&replica, "t", &expected_orders());
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn a_header_may_name_a_compiled_schema_and_a_bad_message_is_set_aside() {
    let topic = Topic::create("orders", 1);
    let gate = Gate::open(&[]);
    // The header has the indexes too. Their count comes first, and each of these takes one byte.
    let split = |framed: &[u8]| {
        let (indexes, content) = framed[5..].split_at(1 + usize::from(framed[5] / 2));
        ([&[1][..], &[0; 12], &framed[1..5], indexes].concat(), content.to_vec())
    };
    let orders = orders(&topic, "compiled");
    topic.produce(orders.iter().map(|(key, value)| {
        let (key_id, key) = split(key);
        let message = match value.as_deref().map(split) {
            Some((id, value)) => Message::new(key, value).header("__value_schema_id", id),
            None => Message::tombstone(key),
        };
        message.header("__key_schema_id", key_id)
    }));
    let key = &orders[0].0;
    let full = orders[0].1.as_ref().unwrap();
    topic.produce([Message::new(&key[..], &full[..full.len() - 1])]);
    let url = format!("http://{}", gate.address);

    let keyed = format!("key: [id], {WIDE_COUNT}");
    replica(one_sink(), &topic, "avro-confluent", &url, &keyed).run_once().assert_error(&["`protobuf-confluent`"]);
    let replica = replica(one_sink(), &topic, "protobuf-confluent", &url, &keyed);
    let set_aside = ["--once", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];
    replica.run("run", &set_aside).assert_success();
    replica.assert_read("t", &expected_orders());
    let letters = dead_letters(&replica);
    assert!(letters.len() == 1 && letters[0].contains("ends within a value"), "{letters:?}");
}

#[test]
#[ignore = "needs Kafka, the registry and every sink's server"]
fn debezium_events_keep_nulls_apart_from_zeros_and_carry_unchanged_values_to_a_new_key() {
    const UNCHANGED: &str = "essay: '__debezium_unavailable_value'";
    let topic = Topic::create("orders", 1);
    let event = |id: i64, content: &str| {
        let source = "source {version: '3' connector: 'postgresql' db: 'shop' schema: 'public' table: 'orders'}";
        json!([
            ["debezium.proto", "shop.public.orders.Key", format!("id: {id}")],
            ["debezium.proto", "shop.public.orders.Envelope", format!("{content} {source}")]
        ])
    };
    let events = json!([
        event(0, r"op: 'r' after {count: 0 price {value: '\001' scale: 2} day: 0 essay: 'first'}"),
        event(1, "op: 'c' after {id: 1 essay: 'second'}"),
        event(2, "op: 'c' after {id: 2}"),
        event(0, &format!(r"op: 'u' after {{count: 0 price {{value: '\002' scale: 2}} day: 0 {UNCHANGED}}}")),
        event(2, "op: 'd' before {id: 2}"),
        event(1, "op: 'd' before {id: 1}"),
        event(3, &format!("op: 'c' after {{id: 3 {UNCHANGED}}}")),
    ]);
    let mut messages = Vec::from_iter(encode(&topic, "text", events).into_iter().map(message));
    let inserted = messages.pop().unwrap();
    let deleted = messages.pop().unwrap();
    messages.push(deleted.header("__debezium.newkey", r#"{"id":3}"#));
    messages.push(inserted.header("__debezium.oldkey", r#"{"id":1}"#));
    topic.produce(messages);
    let table = "columns: {day: date}, metadata: {origin: source.table}";
    let replica = replica(all_sinks(), &topic, "debezium-protobuf-confluent", &registry::url(), table);
    replica.run_once().assert_success();
    let expected = [
        json!({"id": 0, "count": 0, "price": "0.02", "day": "1970-01-01", "essay": "first", "origin": "orders"}),
        json!({"id": 3, "essay": "second", "origin": "orders"}),
    ];
    assert_nested(&replica, "t", &expected);
}

#[test]
#[ignore = "needs Kafka and the registry"]
fn events_that_cannot_tell_a_null_from_a_zero_stop_until_the_user_says_that_there_are_no_nulls() {
    let topic = Topic::create("orders", 1);
    let part = |name: &str, content: &str| json!(["debezium_without_nulls.proto", format!("shop.{name}"), content]);
    let events = json!([[part("Key", "id: 1"), part("Envelope", "op: 'c' after {id: 1}")]]);
    topic.produce(encode(&topic, "text", events).into_iter().map(message));
    let replica = replica(one_sink(), &topic, "debezium-protobuf-confluent", &registry::url(), "");
    let setting = "debezium-protobuf-confluent.read-default-values";
    replica.run_once().assert_error(&["column `count`", "optional.for.nullables=true", setting]);
    replica.run("run", &["--once", &format!("--set=source.{setting}=true")]).assert_success();
    replica.assert_read("t", &[json!({"id": 1, "count": 0})]);
}
