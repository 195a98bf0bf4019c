//! Each fault gives one message that names its place, and loses nothing.

use std::net::TcpListener;

use super::row;
use crate::support::{
    kafka::{self, Message, Topic},
    lake::Lake,
};

#[test]
#[ignore = "needs Kafka"]
fn a_bad_record_stops_the_job_with_its_place_after_committing_what_came_before() {
    for (value, cause) in [
        (r#"{"id": 2, "text": "#, &["malformed JSON"][..]),
        ("", &["it is empty"]),
        (r#"{"id": null, "text": "x"}"#, &["column `id`", "the key is null"]),
        (r#"{"id": 2, "count": 3000000000}"#, &["column `count`", "3000000000 does not fit int", "out of range"]),
        (r#"{"id": 2, "odd name": 1, "odd-name": 2}"#, &["`odd name` and `odd-name` would become one"]),
    ] {
        let topic = Topic::create("rows", 2);
        let lake = Lake::from_topic(&topic, "json", "columns: {count: int}", "");
        topic.produce([row(0), row(1), Message::new("k", value), row(3)].map(|message| message.partition(1)));
        for _ in 0..2 {
            let place = format!("topic {}, partition 1, offset 2", topic.name());
            lake.run_once().assert_error(&[&[&*place], cause].concat());
            assert_eq!(lake.ids(), [0, 1]);
        }
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_tombstone_deletes_the_row_that_its_key_names_and_is_bad_if_that_names_none() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.produce([Message::tombstone(r#"{"id": 9}"#), row(1), row(2)]);
    topic.produce([Message::tombstone(r#"{"id": 1}"#), Message::tombstone("not JSON")]);
    lake.run_once().assert_error(&["offset 4", "names no row to delete", "`key.format`"]);
    assert_eq!(lake.ids(), [2]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_batch_past_the_clients_limit_stops_the_job_until_that_is_raised() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.produce([Message::without_key(format!(r#"{{"id": 1, "text": "{}"}}"#, "x".repeat(900_000)))]);
    let limited = ["--once", "--set=source.properties.receive.message.max.bytes=500000"];
    lake.run("run", &limited).assert_error(&["receive.message.max.bytes"]);
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1]);
}

fn job_for(topic: &str, address: &str) -> Lake {
    let source = format!("type: kafka, topic: {topic}, format: json, properties.bootstrap.servers: '{address}'");
    Lake::new(&source, "", "")
}

#[test]
#[ignore = "needs Kafka"]
fn a_missing_topic_is_named() {
    job_for("no.such.topic", kafka::address()).run_once().assert_error(&["the topic `no.such.topic` does not exist"]);
}

#[test]
fn an_unreachable_broker_is_named() {
    // Bound and closed again, so that the port is ours and nothing listens on it.
    let address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let finished = job_for("t", &address).run_once();
    assert_eq!(finished.stderr.matches("cannot reach").count(), 1, "{}", finished.stderr);
    finished.assert_error(&[&format!("cannot reach Kafka at {address}"), "Connection refused"]);
}
