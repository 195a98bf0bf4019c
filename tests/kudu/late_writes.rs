//! A process that stands still in the middle of a batch, and goes on with it after another has taken over.
//!
//! The successor has ended by then, and the first is killed before it could make up for anything.

use serde_json::json;

use super::mirror::{SLOWLY, start};
use crate::support::{
    job::Job,
    kafka::{Message, Topic, unique_id},
    kudu::{Cluster, Table},
    process::{Running, Signal},
    rows::upsert,
    s3::Bucket,
};

const ROWS: usize = 10_000;

/// Only in a bucket does the lease of a single process run out.
fn job(source: &str, table: &str, sink: &Table) -> Job {
    let bucket = Bucket::new();
    let masters = sink.cluster().masters();
    let name = sink.name();
    sink.create("id:int64:key v:string hash=2");
    let config = format!(
        "state: s3://{}/state\nlease-term: 4s\nsource: {{{source}}}\ntables: {{t: {{{table}}}}}\n\
         sinks: {{copy: {{type: kudu, masters: '{masters}', table-name: {name}, writer.operationTimeout: 1h}}}}\n",
        bucket.name
    );
    Job::new(&config).with_variables(bucket.variables())
}

fn from_topic(topic: &Topic, sink: &Table) -> Job {
    let source = format!("type: kafka, format: debezium-json, topic: {}", topic.name());
    let source = format!("{source}, properties.bootstrap.servers: '{}'", topic.address());
    job(&source, &format!("from: {}, key: [id]", topic.name()), sink)
}

fn produce(topic: &Topic, value: &str) {
    let message = |id| Message::new(json!({"id": id}).to_string(), upsert(json!({"id": id, "v": value})).to_string());
    topic.produce((1..=ROWS).map(message));
}

fn new_rows(sink: &Table) -> usize {
    sink.dump().iter().filter(|row| row.ends_with(r#"v="new""#)).count()
}

/// It writes a row a call, and checks its lease only between batches.
fn freeze(job: &Job, sink: &Table, settings: &[&str]) -> Running {
    let mut frozen = start(job, &[&[SLOWLY[0]], settings].concat());
    frozen.wait_until("a first row", || !sink.dump().is_empty());
    frozen.signal(Signal::STOP);
    assert!(sink.dump().len() < ROWS, "it has nothing left to write");
    frozen
}

#[test]
#[ignore = "needs Kudu and MinIO"]
fn a_mirror_that_wakes_after_a_takeover_is_refused_also_by_a_server_that_has_restarted() {
    let cluster = Cluster::private(1, &[]);
    let source = Cluster::shared().new_table();
    let sink = cluster.new_table();
    source.create("id:int64:key v:string");
    source.write(&[&format!("insert id=1..{ROWS} v=old")]);
    let masters = source.cluster().masters();
    let job =
        job(&format!("type: kudu, masters: '{masters}', safety-margin: 0"), &format!("from: {}", source.name()), &sink);
    let mut frozen = freeze(&job, &sink, &[]);
    source.write(&[&format!("update id=1..{ROWS} v=new")]);
    job.run_once().assert_success();
    cluster.kill("tserver-0");
    cluster.start_killed();
    assert_eq!(new_rows(&sink), ROWS);
    frozen.signal(Signal::CONT);
    frozen.wait().assert_code(1);
    assert_eq!(new_rows(&sink), ROWS);
    assert!(cluster.calls("tserver-0", "Write") > 0, "it has not tried");
    job.run_once().assert_success();
}

#[test]
#[ignore = "needs Kafka, Kudu and MinIO"]
fn a_kafka_job_that_wakes_after_a_takeover_is_refused() {
    let topic = Topic::create("late", 1);
    let sink = Cluster::shared().new_table();
    let job = from_topic(&topic, &sink);
    produce(&topic, "old");
    let mut frozen = freeze(&job, &sink, &[]);
    produce(&topic, "new");
    job.run_once().assert_success();
    frozen.signal(Signal::CONT);
    frozen.wait().assert_code(1);
    assert_eq!(new_rows(&sink), ROWS);
}

#[test]
#[ignore = "needs Kafka, Kudu and MinIO"]
fn a_worker_that_wakes_after_two_others_have_divided_its_partitions_is_refused() {
    let topic = Topic::create("late", 2);
    let sink = Cluster::shared().new_table();
    let job = from_topic(&topic, &sink);
    let group = format!("cluster.group={}", unique_id());
    let settings = [
        &*group,
        "source.properties.session.timeout.ms=6000",
        "source.properties.heartbeat.interval.ms=300",
        "sinks.copy.commit-interval=100ms",
    ];
    produce(&topic, "old");
    let mut frozen = freeze(&job, &sink, &settings);
    let mut successors = [(); 2].map(|()| start(&job, &settings));
    successors.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    produce(&topic, "new");
    successors[0].wait_until("the new rows", || new_rows(&sink) == ROWS);
    successors.iter_mut().for_each(|worker| worker.signal(Signal::TERM));
    successors.into_iter().for_each(|worker| drop(worker.wait().assert_success()));
    frozen.signal(Signal::CONT);
    // Which it logs depends on whether it hears first from Kudu or from Kafka.
    frozen.wait_for("the end of its batch", |frozen| {
        let log = frozen.stderr();
        log.contains("a write came too late") || log.matches("the group has assigned").count() > 1
    });
    frozen.stop(Signal::KILL);
    assert_eq!(new_rows(&sink), ROWS);
}
