//! Deletes that compaction takes before they are read, on a broker whose cleaner does not pause.

use std::fs;

use serde_json::json;

use crate::support::{
    job::Job,
    kafka::{Message, PrivateBroker, Topic},
    lake::Lake,
    process::Signal,
    rows::ids,
    wait,
};

const HOUR_MS: &str = "3600000";
/// Long before any run, so that no message's own time shows a sink to be level.
const LONG_AGO_MS: i64 = 1_000_000_000_000;

#[test]
#[ignore = "needs Kafka"]
fn a_sink_stops_only_where_compaction_may_have_taken_a_delete_from_it() {
    let settings = [
        "log.cleaner.backoff.ms=50",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "allow.everyone.if.no.acl.found=true",
    ];
    let broker = PrivateBroker::secured(&settings.map(String::from), "");
    a_stopped_and_a_frozen_job_miss_a_delete_and_a_new_sink_does_not(&broker);
    a_short_stop_on_an_idle_topic_is_harmless_unless_the_delete_event_is_needed(&broker);
    transactions_are_no_compaction(&broker);
    a_fingerprinted_message_that_is_gone_needs_the_topics_settings(&broker);
}

fn compacted(broker: &PrivateBroker, tombstone_life_ms: &str) -> Topic {
    let eager = [("cleanup.policy", "compact"), ("segment.ms", "1"), ("min.cleanable.dirty.ratio", "0")];
    broker.create_topic_with("t", 1, &[&eager[..], &[("delete.retention.ms", tombstone_life_ms)]].concat())
}

fn event(op: &str, id: i64) -> Message {
    let side = if op == "d" { "before" } else { "after" };
    let event = json!({side: {"id": id}, "source": {"db": "shop", "table": "t"}, "op": op});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

fn delete(id: i64) -> [Message; 2] {
    [event("d", id), Message::tombstone(json!({"id": id}).to_string())]
}

/// Writes the row 9 until the offset is empty, since only a later message closes a segment for the cleaner.
fn await_removal(topic: &Topic, offset: i64, mut timestamps: impl Iterator<Item = Option<i64>>) {
    let producer = topic.producer();
    wait::until("compaction", || {
        producer.send([timestamps.next().flatten().into_iter().fold(event("u", 9), Message::timestamp)]);
        !topic.offsets(0).contains(&offset)
    });
}

fn present() -> impl Iterator<Item = Option<i64>> {
    std::iter::empty()
}

fn a_stopped_and_a_frozen_job_miss_a_delete_and_a_new_sink_does_not(broker: &PrivateBroker) {
    let topic = compacted(broker, "1");
    let [stopped, frozen] = [(); 2].map(|()| Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 20ms"));
    topic.produce([event("c", 1), event("c", 2)]);
    stopped.run_once().assert_success();
    let mut running = frozen.spawn(&[]);
    super::await_rows(&mut running, &frozen, 2);
    let position = || fs::read(frozen.path("table/.hoodie/.anabranch/position.json")).ok();
    let before = position();
    running.wait_until("an idle sink to note that it is level", || position() != before);
    running.signal(Signal::STOP);
    // This answers the request that the frozen job has open.
    topic.produce([event("u", 2)]);
    topic.produce(delete(1));
    await_removal(&topic, 4, present());
    running.signal(Signal::CONT);
    let lost = ["sink lake, table t", topic.name(), "deletes may be lost", "delete.retention.ms", "verify --repair"];
    running.wait().assert_error(&lost);

    let with_new_sink = |job: &Job, command: &str, arguments: &[&str]| {
        job.run(command, &[&["--set=sinks.new.type=hudi", "--set=sinks.new.path=./new"], arguments].concat())
    };
    for _ in 0..2 {
        with_new_sink(&stopped, "run", &["--once"]).assert_error(&lost);
    }
    let read = with_new_sink(&stopped, "read", &["--sink=new"]).assert_success();
    assert_eq!([ids(crate::support::json_lines(&read.stdout)), stopped.ids()], [[2, 9], [1, 2]]);
    stopped.run("verify", &[]).assert_error(&["deletes may be lost"]);

    stopped.run("seek", &["--to=earliest"]).assert_success();
    stopped.run_once().assert_success();
    stopped.run("verify", &["--repair"]).assert_success();
    assert_eq!(stopped.ids(), [2, 9]);
}

fn a_short_stop_on_an_idle_topic_is_harmless_unless_the_delete_event_is_needed(broker: &PrivateBroker) {
    let topic = compacted(broker, HOUR_MS);
    let by_event = "key: [shard, id], metadata: {shard: source.table}";
    let [plain, sharded, new] =
        ["", by_event, by_event].map(|table| Lake::from_topic(&topic, "debezium-json", table, ""));
    topic.produce([event("c", 1), event("c", 2)].map(|message| message.timestamp(LONG_AGO_MS)));
    [&plain, &sharded].into_iter().for_each(|lake| drop(lake.run_once().assert_success()));
    topic.produce(delete(1).map(|message| message.timestamp(LONG_AGO_MS)));
    await_removal(&topic, 2, (1..).map(|step| Some(LONG_AGO_MS + 10 * step)));
    for lake in [plain, new] {
        lake.run_once().assert_success();
        assert_eq!(lake.ids(), [2, 9]);
    }
    sharded.run_once().assert_error(&["offsets 2 to 2", "the tombstone at 3 does not name its row"]);
    sharded.run("seek", &["--to=earliest"]).assert_success();
    sharded.run_once().assert_success();
    sharded.run("verify", &["--repair"]).assert_success();
    assert_eq!(sharded.ids(), [2, 9]);
}

fn transactions_are_no_compaction(broker: &PrivateBroker) {
    let topic = broker.create_topic_with("t", 1, &[("cleanup.policy", "compact"), ("delete.retention.ms", "0")]);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "");
    topic.produce([event("c", 1)]);
    lake.run_once().assert_success();
    topic.transaction([event("c", 2)]).commit();
    topic.transaction([event("c", 3), event("c", 4)]).abort();
    topic.transaction([event("c", 5)]).commit();
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1, 2, 5]);
}

fn a_fingerprinted_message_that_is_gone_needs_the_topics_settings(broker: &PrivateBroker) {
    let topic = compacted(broker, HOUR_MS);
    broker.allow_everyone(&topic, &["Read", "Write"]);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "");
    topic.produce([event("c", 9)]);
    lake.run_once().assert_success();
    await_removal(&topic, 0, present());
    topic.produce([event("c", 1)]);
    lake.run_once().assert_error(&["may not see whether the topic is compacted", "DescribeConfigs"]);
    broker.allow_everyone(&topic, &["DescribeConfigs"]);
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1, 9]);
}
