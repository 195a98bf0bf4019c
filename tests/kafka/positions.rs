//! Where a read starts and ends.

use serde_json::json;

use super::{await_group_offsets, row};
use crate::support::{
    job::{CONFIG, Job},
    kafka::{self, Message, Topic},
    lake::Lake,
    process::Signal,
    rows::{ids, upsert},
};

#[test]
#[ignore = "needs Kafka"]
fn a_position_that_retention_has_passed_is_an_error_with_the_lost_range() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.produce((0..5).map(row));
    topic.delete_records_before(0, 2);
    lake.run_once().assert_success();
    topic.produce((5..12).map(row));
    topic.delete_records_before(0, 9);
    lake.run_once().assert_error(&[topic.name(), "partition 0", "offsets 5 to 8 were deleted"]);
    assert_eq!(lake.ids(), [2, 3, 4]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_bounded_run_ends_on_transaction_markers_and_reads_only_what_is_committed() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.transaction([row(1)]).commit();
    topic.transaction([row(2)]).abort();
    let open = topic.transaction([row(3)]);
    lake.run_once().assert_success();
    assert_eq!(lake.ids(), [1]);
    open.commit();
    lake.run("run", &["--once", "--set", "source.properties.group.id=markers"]).assert_success();
    assert_eq!(lake.ids(), [1, 3]);
    await_group_offsets(&lake, &topic, "markers", &[(0, 6)]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_partition_is_read_from_its_start() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "commit-interval: 20ms");
    topic.produce([row(1)]);
    let mut job = lake.spawn(&["--set", "source.scan.topic-partition-discovery.interval=100ms"]);
    let blind = Lake::from_topic(&topic, "json", "", "commit-interval: 20ms");
    let blind_job = blind.spawn(&["--set", "source.scan.topic-partition-discovery.interval=0"]);
    job.wait_until("the first commits", || {
        [&lake, &blind].iter().all(|lake| !lake.instants(".deltacommit").is_empty())
    });
    topic.add_partitions(1);
    topic.produce([row(2).partition(1)]);
    job.wait_until("the new partition's row", || lake.ids() == [1, 2]);
    [job, blind_job].into_iter().for_each(|job| drop(job.stop(Signal::TERM).assert_success()));
    assert_eq!(blind.ids(), [1]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_position_from_another_cluster_or_past_the_topics_end_is_refused() {
    let topic = Topic::create("rows", 1);
    let lake = Lake::from_topic(&topic, "json", "", "");
    topic.produce([row(1)]);
    lake.run_once().assert_success();
    let path = format!("table/.hoodie/{}.deltacommit", lake.instants(".deltacommit")[0]);
    let commit = std::fs::read_to_string(lake.path(&path)).unwrap();
    assert!(commit.contains(&format!(r#""deltastreamer.checkpoint.key":"{},0:1""#, topic.name())), "{commit}");
    std::fs::remove_file(lake.path("table/.hoodie/.anabranch/position.json")).unwrap();
    lake.write(&path, commit.replace("kafka:", "kafka:other-"));
    lake.run_once().assert_error(&["filled from the cluster kafka:other-"]);
    lake.write(&path, commit.replace(r#"\"offset\":1"#, r#"\"offset\":50"#));
    lake.run_once().assert_error(&["the stored position is 50, but it ends at 1", "recreated"]);
}

#[test]
#[ignore = "needs Kafka"]
fn tables_take_their_own_topic_or_their_share_of_a_mixed_one_and_a_new_sink_catches_up() {
    let own = Topic::create("own", 2);
    let mixed = Topic::create("mixed", 1);
    let event = |table: &str, id: i64| {
        let mut event = upsert(json!({"id": id}));
        event["source"] = json!({"db": "shop", "table": table});
        Message::without_key(event.to_string())
    };
    let job = Job::new(&format!(
        "source: {{type: kafka, topic: [{}, {}], format: debezium-json, properties.bootstrap.servers: '{}'}}\n\
         tables: {{own: {{key: id}}, a: {{key: id}}, b: {{key: id}}}}\n\
         sinks: {{first: {{type: hudi, path: './first/${{table}}'}}}}",
        own.name(),
        mixed.name(),
        kafka::address()
    ));
    own.produce([event("own", 1)]);
    mixed.produce([event("a", 2), event("b", 3), event("unlisted", 4), event("own", 6), event("b", 7)]);
    let key_schema = json!({"type": "struct", "name": "shop.b.Key", "fields": [{"type": "int64", "field": "id"}]});
    mixed.produce([Message::tombstone(json!({"schema": key_schema, "payload": {"id": 7}}).to_string())]);
    let log = job.run_once().assert_success().stderr;
    assert!(
        log.contains(r#""shop.unlisted" is not listed"#) && log.contains("own: it has a topic of its own"),
        "{log}"
    );
    mixed.produce([event("a", 5)]);
    let second = ["--set=sinks.second.type=hudi", "--set=sinks.second.path=./second/${table}"];
    let log = job.run("run", &[second[0], second[1], "--once"]).assert_success().stderr;
    assert!(
        log.contains("sink first, table a: 1 change in") && log.contains("sink second, table a: 2 changes"),
        "{log}"
    );
    for sink in ["first", "second"] {
        for (table, expected) in [("own", &[1][..]), ("a", &[2, 5]), ("b", &[3])] {
            let read = job.run("read", &[second[0], second[1], "--sink", sink, "--table", table]).assert_success();
            assert_eq!(ids(crate::support::json_lines(&read.stdout)), expected);
        }
    }
}

fn change(table: &str, id: i64) -> Message {
    let event = json!({"after": {"id": id}, "source": {"db": "shop", "table": table}, "op": "c"});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

/// Each sink writes to a folder of its name.
fn job_with_sinks(topic: &Topic, tables: &str, sinks: &[&str]) -> String {
    let sinks = sinks.iter().map(|sink| format!("{sink}: {{type: hudi, path: './{sink}/${{table}}'}}"));
    format!(
        "state: ./state\nsource: {{type: kafka, topic-pattern: '{}.*', format: debezium-json, \
         properties.bootstrap.servers: '{}'}}\ntables: {{{tables}}}\nsinks: {{{}}}",
        topic.prefix(),
        topic.address(),
        Vec::from_iter(sinks).join(", ")
    )
}

#[test]
#[ignore = "needs Kafka"]
fn retention_stops_a_new_sink_and_one_that_it_has_passed_and_no_other_that_shares_their_read() {
    let short = Topic::create("short", 1);
    let whole = short.sibling("whole", 1);
    let config = |sinks: &[&str]| job_with_sinks(&short, "short: {key: id}, whole: {key: id}", sinks);
    let job = Job::new(&config(&["level", "late"]));
    short.produce([change("short", 0)]);
    whole.produce([change("whole", 0)]);
    job.run_once().assert_success();
    short.produce([1, 2].map(|id| change("short", id)));
    job.write(CONFIG, config(&["level"]));
    job.run_once().assert_success();
    short.delete_records_before(0, 3);
    short.produce([change("short", 3)]);

    job.write(CONFIG, config(&["level", "late", "new", "newer"]));
    for _ in 0..2 {
        let log = job.run_once().assert_code(1).stderr;
        let place = format!("table short: topic {}, partition 0:", short.name());
        let causes =
            [("late", "offsets 1 to 2 were deleted"), ("new", "the sink would lack the changes at offsets 0 to 2")];
        assert!(causes.iter().all(|(sink, cause)| log.contains(&format!("sink {sink}, {place} {cause}"))), "{log}");
        assert_eq!(log.matches("error: ").count(), 3, "{log}");
    }
    assert_eq!([ids(job.read("level", "short")), ids(job.read("new", "whole"))], [vec![0, 1, 2, 3], vec![0]]);
    job.run("verify", &["--sink=new", "--table=short"]).assert_code(1);
    job.run("verify", &["--sink=late", "--table=short"]).assert_error(&["offsets 1 to 2 were deleted"]);

    for sink in ["--sink=late", "--sink=new"] {
        job.run("seek", &[sink, "--table=short", "--to=earliest"]).assert_success();
    }
    job.run_once().assert_error(&["sink newer, table short", "`scan.startup.mode: earliest-offset`"]);
    job.run("run", &["--once", "--set=source.scan.startup.mode=earliest-offset"]).assert_success();
    assert_eq!(["late", "new", "newer"].map(|sink| ids(job.read(sink, "short"))), [vec![0, 3], vec![3], vec![3]]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_is_found_later_stops_only_if_retention_may_have_taken_changes_of_its_own() {
    let mixed = Topic::create("all", 1);
    let job = Job::new(&job_with_sinks(&mixed, "'*': {}", &["lake"]));
    mixed.produce([change("first", 1)]);
    job.run_once().assert_success();
    mixed.delete_records_before(0, 1);
    mixed.produce([change("second", 2)]);
    let own = mixed.sibling("own", 1);
    own.produce([3, 4].map(|id| change("own", id)));
    own.delete_records_before(0, 1);
    job.run_once().assert_error(&["table own", "would lack the changes at offsets 0 to 0"]);
    assert_eq!(ids(job.read("lake", "second")), [2]);
    job.run("seek", &["--table=own", "--to=earliest"]).assert_success();

    // The search does not see this one, so it can no longer tell that a table is new.
    mixed.produce([change("third", 5)]);
    mixed.delete_records_before(0, 3);
    for table in ["--table=first", "--table=second"] {
        job.run("seek", &[table, "--to=earliest"]).assert_success();
    }
    job.run_once().assert_success();
    mixed.produce([change("third", 6)]);
    job.run_once().assert_error(&["table third", "would lack the changes at offsets 0 to 2"]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_awaits_its_topic_needs_no_start_of_the_others() {
    let unlisted = Topic::create("unlisted", 1);
    let beats = unlisted.sibling("beats", 1);
    unlisted.produce([1, 2].map(|id| change("unlisted", id)));
    beats.produce([r#"{"ts_ms":1}"#; 2].map(Message::without_key));
    [&unlisted, &beats].into_iter().for_each(|topic| topic.delete_records_before(0, 1));
    let job = Job::new(&job_with_sinks(&unlisted, "awaited: {key: id}", &["lake"]));
    job.run_once().assert_success();
    let awaited = unlisted.sibling("awaited", 1);
    awaited.produce([change("awaited", 3)]);
    job.run_once().assert_success();
    assert_eq!(ids(job.read("lake", "awaited")), [3]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_worker_starts_no_new_sink_after_retention_either() {
    let topic = Topic::create("t", 1);
    topic.produce([1, 2].map(|id| change("t", id)));
    topic.delete_records_before(0, 1);
    let job = Job::new(&job_with_sinks(&topic, "t: {key: id}", &["lake"]));
    let group = format!("--set=cluster.group={}", topic.name());
    let shared = [
        "--set=sinks.lake.hoodie.write.concurrency.mode=NON_BLOCKING_CONCURRENCY_CONTROL",
        "--set=sinks.lake.hoodie.write.table.version=9",
    ];
    job.spawn(&[&shared[..], &[&group]].concat()).wait_for_log("would lack the changes at offsets 0 to 0");
}
