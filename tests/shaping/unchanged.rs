//! Expressions over the long values that PostgreSQL leaves out of an update.

use serde_json::{Value, json};

use super::{LEFT_OUT, edit_config, event, is_in_files, long, sha256};
use crate::{
    conformance::{Replica, all_sinks, one_sink},
    support::{
        kafka::{Message, Topic},
        lake::Lake,
    },
};

fn post(id: i64, status: &str, body: &str) -> Value {
    json!({"id": id, "status": status, "body": body})
}

fn update(id: i64, status: &str, body: &str) -> Value {
    event("u", 0, post(id, status, body))
}

#[test]
#[ignore = "needs every sink's server"]
fn a_row_that_enters_the_filter_has_the_values_that_its_update_leaves_out() {
    let table = "t: {key: [id], filter: status = 'live', \
                 computed: {size: CHAR_LENGTH(body), title: \"status || ':' || LEFT(body, 3)\"}}";
    let replica = Replica::from_files(all_sinks(), table);
    let [one, two, three, four] = ["one", "two", "three", "four"].map(long);
    replica.load(&[update(1, "draft", &one), update(2, "live", &two), update(3, "live", &two)]);
    replica.load(&[update(1, "review", LEFT_OUT), update(2, "draft", LEFT_OUT), update(3, "draft", &three)]);
    // The last row has never been whole here, which does no harm while it is outside.
    let in_one_batch = [update(4, "draft", &four), update(4, "live", LEFT_OUT), update(5, "draft", LEFT_OUT)];
    replica.load(&[&[1, 2, 3].map(|id| update(id, "live", LEFT_OUT))[..], &in_one_batch].concat());
    replica.load(&[update(1, "live", LEFT_OUT)]);
    let stored = |(id, body): (i64, &String)| json!({"id": id, "status": "live", "body": body, "size": body.len(), "title": format!("live:{}", &body[..3])});
    let columns = [("id", "bigint"), ("status", "string"), ("body", "string"), ("size", "int"), ("title", "string")];
    replica.assert_rows("t", &columns, &Vec::from_iter((1..).zip([&one, &two, &three, &four]).map(stored)));
    replica.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_row_that_changes_its_key_takes_its_values_across_the_filter() {
    let topic = Topic::create("t", 1);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id], filter: status = 'live'");
    let key = |id: i64| json!({"id": id}).to_string();
    let put = |id, status, body: &str| Message::new(key(id), event("c", 0, post(id, status, body)).to_string());
    let gone = |id| {
        Message::new(key(id), event("d", 0, json!({"id": id})).to_string()).header("__debezium.newkey", key(id + 10))
    };
    let moved = |id, status| put(id + 10, status, LEFT_OUT).header("__debezium.oldkey", key(id));
    let [one, two] = ["one", "two"].map(long);
    for messages in [
        vec![put(1, "draft", &one), put(2, "live", &two)],
        vec![gone(1), gone(2), Message::tombstone(key(2))],
        vec![Message::tombstone(key(1)), moved(2, "draft")],
        vec![moved(1, "live"), put(12, "live", LEFT_OUT)],
    ] {
        topic.produce(messages);
        replica.run_once().assert_success();
    }
    replica.assert_read("t", &[post(11, "live", &one), post(12, "live", &two)]);
}

#[test]
fn a_filter_over_a_value_that_is_left_out_uses_the_stored_one() {
    let replica = Replica::from_files(one_sink(), "t: {key: [id], filter: \"body LIKE 'keep%' AND status <> 'gone'\"}");
    let [keep, drop] = ["keep", "drop"].map(long);
    replica.load(&[update(1, "a", &keep), update(2, "a", &drop), update(3, "gone", &keep), update(4, "a", &keep)]);
    replica.load(&[1, 2, 3].map(|id| update(id, "b", LEFT_OUT)));
    replica.load(&[update(4, "gone", LEFT_OUT), update(2, "c", LEFT_OUT)]);
    replica.assert_read("t", &[post(1, "b", &keep), post(3, "b", &keep)]);
}

#[test]
fn the_hash_of_a_value_that_is_left_out_stays_and_the_value_is_kept_nowhere() {
    let table = "t: {key: [id], filter: status <> 'draft', computed: {body: SHA256(body)}}";
    let replica = Replica::from_files(one_sink(), table);
    let body = long("private");
    replica.load(&[update(1, "a", &body), update(2, "draft", &body)]);
    assert!(is_in_files(&replica.path("state"), &sha256(&body)) && !is_in_files(&replica.path("state"), "private"));
    replica.load(&[update(1, "b", LEFT_OUT), update(2, "b", LEFT_OUT)]);
    replica.assert_read("t", &[post(1, "b", &sha256(&body)), post(2, "b", &sha256(&body))]);
    assert!(replica.run("verify", &[]).assert_success().stdout.contains("2 rows equal\n"));
}

#[test]
fn an_expression_that_needs_a_value_which_nothing_has_stops_the_table() {
    let lake = Lake::from_files("debezium-json", "exclude: [body], computed: {both: status || body}", "");
    lake.load(&[update(1, "a", "x")]);
    lake.add(&[update(1, "b", LEFT_OUT)]);
    lake.run_once().assert_error(&["`computed.both` reads `body`", "REPLICA IDENTITY FULL"]);
    assert_eq!(lake.rows(), [json!({"id": 1, "status": "a", "both": "ax"})]);
}

#[test]
fn a_partition_can_be_computed_from_a_value_that_is_left_out() {
    let sink = "hoodie.datasource.write.partitionpath.field: kind";
    let lake = Lake::from_files("debezium-json", "computed: {kind: \"LEFT(body, 3)\"}", sink);
    lake.load(&[update(1, "a", &long("one"))]);
    lake.load(&[update(1, "b", LEFT_OUT)]);
    assert_eq!(lake.rows(), [json!({"id": 1, "status": "b", "body": long("one"), "kind": "one"})]);
}

#[test]
fn without_state_a_later_run_stops_rather_than_bring_back_an_old_value_and_its_hint_works() {
    let lake = Lake::from_files("debezium-json", "filter: status = 'live'", "");
    let [old, new] = ["old", "new"].map(long);
    lake.load(&[update(1, "live", &old), update(2, "draft", &old), update(2, "live", LEFT_OUT)]);
    lake.load(&[update(1, "draft", &new)]);
    lake.add(&[update(1, "live", LEFT_OUT)]);
    lake.run_once().assert_error(&["`body`", "`state`", "seek CONFIG --to earliest"]);
    edit_config(&lake, "source:", "state: ./state\nsource:");
    lake.run("seek", &["--to", "earliest"]).assert_success();
    lake.run_once().assert_success();
    assert_eq!(lake.rows(), [post(1, "live", &new), post(2, "live", &old)]);
}
