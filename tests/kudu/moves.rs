//! One row for each of the source's keys, where the sink has appended the range column to Kudu's primary key.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{
    mirror::start,
    ranges::{BY_DAY, ranges},
    stream::Stream,
};
use crate::support::{
    kafka::{Message, Topic, unique_id},
    kudu::Cluster,
    process::Signal,
    rows::{delete, upsert},
};

const UNCHANGED: &str = "__debezium_unavailable_value";
const DAY: &str = "columns: {day: date}";

fn row(id: i64, day: i64, text: &str) -> Value {
    upsert(json!({"id": id, "day": day, "text": text}))
}

fn message(id: i64, event: &Value) -> Message {
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

fn write(id: i64, day: i64, text: &str) -> Message {
    message(id, &row(id, day, text))
}

fn from_topic(topic: &Topic) -> Stream {
    Stream::from_topic_with(topic, DAY, BY_DAY)
}

#[test]
#[ignore = "needs Kudu"]
fn a_row_moves_with_its_day_and_a_delete_needs_only_the_key() {
    let stream = Stream::new(DAY, BY_DAY);
    stream.load(&[1, 2, 3, 4, 5, 6].map(|id| row(id, 1, "old"))).assert_success();
    assert!(stream.sink.describe().contains(&"hash [id] 2 seed=0".into()));
    let changes = [
        row(1, 2, "moved"),
        delete(json!({"id": 2})),
        // The day in a delete may be made up.
        delete(json!({"id": 3, "day": 9})),
        row(4, 2, "away"),
        row(4, 1, "back"),
        row(5, 3, "moved"),
        delete(json!({"id": 5})),
        delete(json!({"id": 6})),
        row(6, 2, "again"),
        delete(json!({"id": 7})),
    ];
    stream.load(&changes).assert_success();
    assert_eq!(
        stream.sink.dump(),
        [r#"id=1 day=2 text="moved""#, r#"id=4 day=1 text="back""#, r#"id=6 day=2 text="again""#]
    );
    assert_eq!(ranges(&stream.sink).len(), 3);
    stream.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kudu"]
fn keys_of_several_columns_are_kept_apart_in_ranges_of_any_type() {
    let stream = Stream::new("key: [id, shop]", "range-column: state, range-splits: [m], hash-buckets: 3");
    let row = |id, shop, state| upsert(json!({"id": id, "shop": shop, "state": state}));
    stream.load(&[row(1, "", "new"), row(1, "b", "new"), row(2, "", "new"), row(2, "b", "new")]).assert_success();
    stream.load(&[row(1, "", "done"), delete(json!({"id": 2, "shop": "b"})), row(1, "", "paid")]).assert_success();
    assert_eq!(
        stream.sink.dump(),
        [r#"id=1 shop="" state="paid""#, r#"id=1 shop="b" state="new""#, r#"id=2 shop="" state="new""#]
    );
}

#[test]
#[ignore = "needs Kudu"]
fn one_scan_of_each_tablet_serves_many_keys_and_a_day_in_the_key_needs_none() {
    let cluster = Cluster::private(1, &[]);
    let rows = Vec::from_iter((0..3000).map(|id| row(id, id % 3, "")));
    for (key, scans) in [("key: [id, day]", 0), ("key: [id]", 3 * 2)] {
        let settings = format!("{BY_DAY}, writer.flushInterval: 1h, commit-interval: 1h");
        let stream = Stream::on(&cluster, &format!("{key}, {DAY}"), &settings);
        stream.load(&rows).assert_success();
        assert_eq!(cluster.calls("tserver-0", "Scan"), scans, "{key}");
    }
}

#[test]
#[ignore = "needs Kudu and Kafka"]
fn the_range_column_itself_may_be_left_out() {
    let topic = Topic::create("moves", 1);
    let stream = Stream::from_topic(&topic, "range-column: text, range-splits: [m]");
    topic.produce([write(1, 1, "a")]);
    stream.run_once().assert_success();
    topic.produce([write(1, 2, UNCHANGED)]);
    stream.run_once().assert_success();
    assert_eq!(stream.sink.dump(), [r#"id=1 text="a" day=2"#]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_repair_leaves_one_row_for_each_key_and_a_truncate_leaves_none() {
    let stream = Stream::new(DAY, BY_DAY);
    stream.load(&[row(1, 1, "a"), row(2, 2, "b"), row(3, 1, "c")]).assert_success();
    let expected = stream.sink.dump();
    stream.sink.write(&["insert id=1 day=2 text=a", "delete id=2 day=2", "insert id=2 day=1", "insert id=4 day=2"]);
    stream.run("verify", &[]).assert_code(3);
    stream.run("verify", &["--repair"]);
    assert_eq!(stream.sink.dump(), expected);
    stream.add(&[row(1, 2, "moved"), json!({"op": "t"}), row(3, 2, "new")]);
    start(&stream, &["source.on-truncate=apply", "--once"]).wait().assert_success();
    assert_eq!(stream.sink.dump(), [r#"id=3 day=2 text="new""#]);
}

#[test]
#[ignore = "needs Kudu and Kafka"]
fn a_left_out_value_follows_its_row_to_another_day_and_another_key() {
    for poll in ["1", "500"] {
        let topic = Topic::create("moves", 1);
        let stream = from_topic(&topic);
        let run = || start(&stream, &[&format!("source.properties.max.poll.records={poll}"), "--once"]).wait();
        topic.produce([write(1, 1, "a"), write(2, 1, "b"), write(3, 1, "old")]);
        run().assert_success();
        topic.produce([write(1, 2, UNCHANGED), write(2, 2, "new"), write(2, 1, UNCHANGED), write(3, 2, "c")]);
        // The delete lacks its header, so only the table's history has the value.
        topic.produce([message(3, &delete(json!({"id": 3})))]);
        run().assert_success();
        let insert = json!({"op": "c", "after": {"id": 4, "day": 1, "text": UNCHANGED}});
        topic.produce([message(4, &insert).header("__debezium.oldkey", r#"{"id":3}"#)]);
        run().assert_success();
        assert_eq!(
            stream.sink.dump(),
            [r#"id=1 day=2 text="a""#, r#"id=2 day=1 text="new""#, r#"id=4 day=1 text="c""#]
        );
    }
}

#[test]
#[ignore = "needs Kudu and Kafka"]
fn a_kill_while_rows_are_in_two_ranges_loses_no_value_and_leaves_one_row() {
    let topic = Topic::create("moves", 1);
    let stream = from_topic(&topic);
    topic.produce([write(1, 1, "a"), write(2, 2, "b"), write(3, 2, "c")]);
    stream.run_once().assert_success();
    topic.produce([write(1, 2, UNCHANGED), write(2, 1, "new"), message(3, &delete(json!({"id": 3})))]);
    // A full buffer is sent, but nothing sweeps before the commit.
    let settings = ["commit-interval=1h", "writer.flushInterval=1h", "writer.maxBufferSize=1"];
    let settings = settings.map(|setting| format!("sinks.copy.{setting}"));
    let mut running = start(&stream, &settings.each_ref().map(String::as_str));
    running.wait_until("both rows of each key", || stream.sink.dump().len() == 5);
    running.stop(Signal::KILL);
    topic.produce([write(2, 3, UNCHANGED)]);
    stream.run_once().assert_success();
    assert_eq!(stream.sink.dump(), [r#"id=1 day=2 text="a""#, r#"id=2 day=3 text="new""#]);
}

/// Seeded moves, partial updates and deletes of a few keys. `model` has the day and the text of each row.
fn churn(model: &mut BTreeMap<i64, (i64, String)>, round: u64) -> Vec<Message> {
    let mut random = fastrand::Rng::with_seed(round);
    let change = |count| {
        let id = random.i64(10..30);
        let day = random.i64(0..4);
        match (random.u8(0..5), model.get_mut(&id)) {
            (0, Some(_)) => {
                model.remove(&id);
                message(id, &delete(json!({"id": id})))
            }
            (1..=3, Some(row)) => {
                row.0 = day;
                write(id, day, UNCHANGED)
            }
            _ => {
                let text = format!("{round}-{count}");
                model.insert(id, (day, text.clone()));
                write(id, day, &text)
            }
        }
    };
    (0..60).map(change).collect()
}

fn lines(model: &BTreeMap<i64, (i64, String)>) -> Vec<String> {
    model.iter().map(|(id, (day, text))| format!("id={id} day={day} text={text:?}")).collect()
}

#[test]
#[ignore = "needs Kudu and Kafka"]
fn the_table_equals_its_source_after_kills_in_the_middle_of_moves() {
    let topic = Topic::create("moves", 1);
    let stream = from_topic(&topic);
    let mut model = BTreeMap::new();
    topic.produce(churn(&mut model, 0));
    stream.run_once().assert_success();
    for (round, commit) in (1..).zip(["1h", "1h", "1ms", "1h"]) {
        let before = stream.sink.dump();
        topic.produce(churn(&mut model, round));
        let commit = format!("sinks.copy.commit-interval={commit}");
        let mut running =
            start(&stream, &[&commit, "source.properties.max.poll.records=3", "sinks.copy.writer.maxBufferSize=1"]);
        running.wait_until("a change", || stream.sink.dump() != before);
        running.stop(Signal::KILL);
    }
    stream.run_once().assert_success();
    assert_eq!(stream.sink.dump(), lines(&model));
}

#[test]
#[ignore = "needs Kudu and Kafka"]
fn workers_share_a_table_and_one_finds_the_rows_in_ranges_that_another_has_added() {
    let topic = Topic::create("moves", 2);
    let stream = from_topic(&topic);
    let group = format!("cluster.group={}", unique_id());
    let settings = [&*group, "source.properties.heartbeat.interval.ms=300", "sinks.copy.commit-interval=100ms"];
    let [mut stays, mut leaves] = [(); 2].map(|()| start(&stream, &settings));
    stays.wait_for_log("assigned 1 of 2 partitions");
    leaves.wait_for_log("assigned 1 of 2 partitions");
    let mut model = BTreeMap::new();
    topic.produce(churn(&mut model, 0));
    stays.wait_until("the rows of both", || stream.sink.exists() && stream.sink.dump() == lines(&model));
    topic.produce(churn(&mut model, 1));
    leaves.stop(Signal::TERM).assert_success();
    topic.produce(churn(&mut model, 2));
    stays.wait_until("the rows after the takeover", || stream.sink.dump() == lines(&model));
}
