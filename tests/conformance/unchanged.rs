//! The long values that PostgreSQL leaves out of an update.

use serde_json::{Value, json};

use super::{Columns, Replica, Subject};
use crate::support::{
    kafka::{Message, Topic},
    rows::{delete, upsert},
};

const COLUMNS: Columns<'_> = &[("id", "bigint"), ("n", "bigint"), ("text", "string")];
const LEFT_OUT: &str = "__debezium_unavailable_value";

fn row(id: i64, n: i64, text: &str) -> Value {
    json!({"id": id, "n": n, "text": text})
}

pub(super) fn a_value_that_is_left_out_stays(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let moved = |from, to| json!({"before": row(from, 0, LEFT_OUT), "after": row(to, 3, LEFT_OUT), "op": "u"});
    replica.load(&[row(1, 0, "one"), row(1, 1, LEFT_OUT), row(2, 0, "two"), row(3, 0, "three")].map(upsert));
    replica.load(&[upsert(row(2, 2, LEFT_OUT)), moved(3, 4), moved(4, 5), upsert(row(3, 0, "other"))]);
    replica.assert_rows("t", COLUMNS, &[row(1, 1, "one"), row(2, 2, "two"), row(3, 0, "other"), row(5, 3, "three")]);
}

/// The delete and the insert may lie in any two partitions, so either can come first, and any time before the other.
pub(super) fn a_changed_key_takes_its_values_along_in_either_order(subject: Box<dyn Subject>) {
    let topic = Topic::create("t", 1);
    let replica = Replica::from_topic(vec![subject], &topic, "debezium-json", "key: [id]");
    let key = |id: i64| json!({"id": id}).to_string();
    let long = "long ".repeat(1000);
    let put = |id, text: &str| Message::new(key(id), json!({"after": row(id, 0, text), "op": "c"}).to_string());
    let gone =
        |id| Message::new(key(id), delete(json!({"id": id})).to_string()).header("__debezium.newkey", key(id + 10));
    let moved = |from, to| put(to, LEFT_OUT).header("__debezium.oldkey", key(from));
    for messages in [
        vec![
            put(1, &long),
            put(2, "two"),
            put(3, "three"),
            gone(3),
            moved(3, 13),
            put(4, "four"),
            gone(4),
            put(5, "old"),
        ],
        vec![gone(1), Message::tombstone(key(1)), moved(2, 12), put(5, "five"), gone(5)],
        vec![moved(1, 11), gone(2), moved(4, 14), moved(5, 15)],
    ] {
        topic.produce(messages);
        replica.run_once().assert_success();
    }
    let expected = (11..).zip([long.as_str(), "two", "three", "four", "five"]).map(|(id, text)| row(id, 0, text));
    replica.assert_rows("t", COLUMNS, &expected.collect::<Vec<_>>());
}

/// One half of a change of key can be lost, as to a dead letter or to `seek`. The other must not give its values to the
/// next change of that key.
pub(super) fn half_of_a_changed_key_is_not_paired_with_a_later_change(subject: Box<dyn Subject>) {
    let topic = Topic::create("t", 1);
    let replica = Replica::from_topic(vec![subject], &topic, "debezium-json", "key: [id]");
    let key = |id: i64| json!({"id": id}).to_string();
    let put = |id, text: &str| Message::new(key(id), json!({"after": row(id, 0, text), "op": "c"}).to_string());
    let gone = |from, to| {
        Message::new(key(from), delete(json!({"id": from})).to_string()).header("__debezium.newkey", key(to))
    };
    let moved = |from, to| put(to, LEFT_OUT).header("__debezium.oldkey", key(from));
    for messages in [
        vec![put(1, "stale"), gone(1, 10), put(2, "stale"), gone(2, 20)],
        vec![put(1, "one"), put(2, "two"), moved(2, 21), gone(2, 21)],
        vec![moved(1, 11), gone(1, 11)],
    ] {
        topic.produce(messages);
        replica.run_once().assert_success();
    }
    replica.assert_rows("t", COLUMNS, &[row(11, 0, "one"), row(21, 0, "two")]);
}

pub(super) fn a_refused_row_stops_the_job_or_is_set_aside_alone(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    replica.add("t", &[row(1, 0, "a"), row(2, 0, LEFT_OUT), row(3, 0, "c")].map(upsert));
    replica.run_once().assert_error(&["line 2", "`text`"]);
    replica.assert_rows("t", COLUMNS, &[row(1, 0, "a")]);
    let setting_aside = ["--once", "--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"];
    replica.run("run", &setting_aside).assert_success();
    replica.assert_rows("t", COLUMNS, &[row(1, 0, "a"), row(3, 0, "c")]);
}

pub(super) fn an_update_ahead_of_its_snapshot_is_passed_over_once_the_row_has_come(subject: Box<dyn Subject>) {
    let replica = Replica::from_files(vec![subject], "t: {key: [id]}");
    let moved = json!({"before": row(4, 0, LEFT_OUT), "after": row(5, 2, LEFT_OUT), "op": "u"});
    replica.add("t", &[row(1, 0, "a"), row(2, 1, LEFT_OUT), row(3, 1, LEFT_OUT), row(4, 1, LEFT_OUT)].map(upsert));
    replica.add("t", &[upsert(row(1, 1, LEFT_OUT)), upsert(row(2, 2, LEFT_OUT)), delete(json!({"id": 3})), moved]);
    replica.run_once().assert_error(&["line 2", "`text`", "incremental snapshot"]);
    replica.assert_rows("t", COLUMNS, &[row(1, 0, "a")]);
    replica.load(&[row(2, 2, "b"), row(5, 2, "e")].map(|row| json!({"after": row, "op": "r"})));
    replica.assert_rows("t", COLUMNS, &[row(1, 1, "a"), row(2, 2, "b"), row(5, 2, "e")]);
}
