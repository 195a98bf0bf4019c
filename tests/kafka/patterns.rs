//! Topics by pattern, and tables and keys that only the messages tell.

use serde_json::json;

use super::row;
use crate::support::{
    job::Job,
    json_lines,
    kafka::{self, Message, Topic},
    process::Signal,
    rows::ids,
    wait,
};

/// Reads `topic` and its siblings.
fn job(topic: &Topic, source: &str, tables: &str) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kafka, topic-pattern: '{}\\..*', properties.bootstrap.servers: '{}', \
         scan.topic-partition-discovery.interval: 100ms, format: {source}}}\ntables: {{{tables}}}\n\
         sinks: {{lake: {{type: hudi, path: './lake/${{table}}', commit-interval: 20ms}}}}",
        topic.prefix(),
        kafka::address()
    ))
}

fn ids_in(job: &Job, table: &str) -> Vec<i64> {
    ids(json_lines(&job.run("read", &["--table", table]).stdout))
}

fn event(table: &str, id: i64) -> Message {
    let event = json!({"after": {"id": id}, "source": {"db": "shop", "table": table}, "op": "c"});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

#[test]
#[ignore = "needs Kafka"]
fn topics_and_tables_that_appear_while_running_start_at_their_beginning() {
    let own = Topic::create("own", 2);
    let mixed = own.sibling("all", 1);
    own.produce([event("own", 1)]);
    mixed.produce([event("a", 2), Message::without_key("junk"), event("other", 3)]);
    let job = job(&own, "debezium-json, scan.startup.mode: latest-offset", "'own*': {}, 'a*': {}");
    job.run_once().assert_success();
    let mut running = job.spawn(&["--set=on-bad-record=dead-letter", "--set=dead-letters.max-percent=100"]);
    let later = own.sibling("own_too", 1);
    later.produce([event("own_too", 4), event("own_too", 4)]);
    own.produce([event("own", 5)]);
    mixed.produce([event("a_too", 6), event("a", 7)]);
    for (table, id) in [("own_too", 4), ("own", 5), ("a_too", 6), ("a", 7)] {
        running.wait_until(table, || ids_in(&job, table) == [id]);
    }
    drop(later);
    running.wait_for_log("was deleted");
    own.produce([event("own", 8)]);
    running.wait_until("a row after the deletion", || ids_in(&job, "own") == [5, 8]);
    running.stop(Signal::TERM).assert_success();
    assert!(!job.path("lake/other").exists() && !job.path("lake/all").exists());
}

#[test]
#[ignore = "needs Kafka"]
fn a_pattern_leaves_out_the_tables_in_except_until_they_are_taken_off_it() {
    let kept = Topic::create("kept", 1);
    let [beat, mixed] = ["beat", "all"].map(|name| kept.sibling(name, 1));
    kept.produce([event("kept", 1)]);
    beat.produce([event("beat", 2)]);
    mixed.produce([event("tmp_a", 3), event("a", 4)]);
    let job = job(&kept, "debezium-json", &format!("'*': {{except: ['{}', 'tmp_*']}}", beat.name()));
    let finished = job.run_once().assert_success();
    assert!(!finished.stderr.contains("tmp_a"), "{finished:?}");
    assert_eq!([ids_in(&job, "kept"), ids_in(&job, "a")], [[1], [4]]);
    assert!(!job.path("lake/beat").exists() && !job.path("lake/tmp_a").exists());

    kept.produce([event("kept", 5)]);
    job.run("run", &["--once", "--set=tables.*.except=kept"]).assert_success();
    let all = "--set=tables.*.except=none";
    let stored = |table| ids(json_lines(&job.run("read", &["--table", table, all]).assert_success().stdout));
    assert_eq!(["kept", "beat", "tmp_a"].map(stored), [[1], [2], [3]]);
    job.run("run", &["--once", all]).assert_success();
    assert_eq!(stored("kept"), [1, 5]);
}

#[test]
#[ignore = "needs Kafka"]
fn plain_rows_go_by_their_topic_and_a_star_in_from_merges_topics() {
    let first = Topic::create("part-1", 1);
    let [second, unwanted] = ["part-2", "unwanted"].map(|name| first.sibling(name, 1));
    [(&first, 1), (&second, 2), (&unwanted, 3)].into_iter().for_each(|(topic, id)| topic.produce([row(id)]));
    let merged = job(&first, "json", "parts: {key: id, from: 'part-*'}, absent: {key: id}");
    assert!(merged.run_once().assert_success().stderr.contains("no topic is named after `absent` yet"));
    assert_eq!(ids_in(&merged, "parts"), [1, 2]);
    let apart = job(&first, "json", "'part-*': {key: id}");
    apart.run_once().assert_success();
    assert_eq!([ids_in(&apart, "part-1"), ids_in(&apart, "part-2")], [[1], [2]]);
}

#[test]
#[ignore = "needs Kafka"]
fn two_topics_for_one_table_stop_only_that_table() {
    let first = Topic::create("a", 1);
    let [second, other] = ["archive.a", "b"].map(|name| first.sibling(name, 1));
    [&first, &second, &other].into_iter().for_each(|topic| topic.produce([row(1)]));
    let job = job(&first, "json", "a: {key: id}, b: {key: id}");
    job.run_once().assert_error(&[first.name(), second.name(), "`from`"]);
    assert_eq!([ids_in(&job, "a"), ids_in(&job, "b")], [vec![], vec![1]]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_that_is_deleted_with_unread_messages_stops_its_table() {
    let kept = Topic::create("part-1", 1);
    let [read, unread] = ["part-2", "part-3"].map(|name| kept.sibling(name, 1));
    [(&kept, 1), (&read, 2), (&unread, 3)].into_iter().for_each(|(topic, id)| topic.produce([row(id)]));
    let job = job(&kept, "json", "parts: {key: id, from: 'part-*'}");
    job.run_once().assert_success();
    unread.produce([Message::without_key("junk")]);
    job.run_once().assert_error(&["offset 1"]);
    let place = format!("topic:{},partition:0,offset:2", unread.name());
    drop((read, unread));
    kept.produce([row(4)]);
    // The controller answers before the broker has dropped the topics.
    wait::until("the stop", || job.run_once().stderr.contains("the topic was deleted before offsets 1 to 1 were read"));
    job.run_once().assert_error(&["table parts", &format!("`anabranch seek --to '{place}'`")]);
    job.run("seek", &["--to", &place]).assert_success();
    job.run_once().assert_success();
    assert_eq!(ids_in(&job, "parts"), [1, 2, 3, 4]);
}

#[test]
fn settings_that_cannot_work_are_refused_without_a_broker() {
    for (source, table, expected) in [
        ("format: json", "", "or give a `topic-pattern`"),
        ("format: json, topic: t, topic-pattern: t", "", "either this or `topic`"),
        ("format: json, topic-pattern: 'a)(b'", "", "is not a regular expression"),
        ("format: json, topic: t, scan.startup.mode: timestamp", "", "needs `scan.startup.timestamp-millis`"),
        ("format: json, topic: t, scan.startup.specific-offsets: x", "", "needs `scan.startup.mode: specific-offsets`"),
        ("format: json, topic: t, key.format: avro-confluent", "", "only where the values are"),
        ("format: json, topic: t, unavailable.value.placeholder: 'hex:f'", "", "pairs of hexadecimal digits"),
        ("format: avro-confluent, topic: t", "", "needs a schema registry in `avro-confluent.url`"),
        ("format: avro-confluent, topic: t, avro-confluent.url: 'registry:8081'", "", "must be a URL"),
        ("format: json, topic: t", "except: [a]", "for columns, use `exclude`"),
        ("format: json, topic: t", "metadata: {a: ofset}", "did you mean `offset`?"),
        ("format: json, topic: t", "metadata: {a: source.table}", "only change events have"),
        ("format: canal-json, topic: t", "metadata: {a: source.schema}", "MySQL has no schemas"),
    ] {
        let job = Job::new(&format!(
            "source: {{type: kafka, properties.bootstrap.servers: '127.0.0.1:9092', {source}}}\n\
             tables: {{t: {{key: id, {table}}}}}\nsinks: {{lake: {{type: hudi, path: ./lake}}}}"
        ));
        let finished = job.run("validate", &[]).assert_code(2);
        assert!(format!("{}{}", finished.stdout, finished.stderr).contains(expected), "{source}: {finished:?}");
    }
}
