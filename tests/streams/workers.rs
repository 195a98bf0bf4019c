//! A group of workers on streams that change, with its state in a bucket.

use serde_json::{Value, json};

use crate::support::{
    hbase,
    job::Job,
    kafka::{self, Message, Topic},
    process::{Running, Signal},
    rows::upsert,
    s3::Bucket,
};

/// Each partition brings a column of its own, and gives `n` another type than the others do.
fn send(topic: &Topic, partitions: i32, round: i32) {
    topic.produce((0..partitions).map(|partition| {
        let id = 100 * round + partition;
        let n = if partition == 0 { json!(1) } else { json!(2.0) };
        let row = json!({"id": id, "n": n, format!("c{partition}_{round}"): "x"});
        Message::new(json!({"id": id}).to_string(), upsert(row).to_string()).partition(partition)
    }));
}

#[track_caller]
fn await_rows(job: &Job, worker: &mut Running, table: &str, rows: usize) {
    for sink in ["lake", "serving"] {
        let count = || job.run("read", &["--sink", sink, "--table", table]).stdout.lines().count();
        worker.wait_until(&format!("{rows} rows in {table} of {sink}"), || count() == rows);
    }
}

#[test]
#[ignore = "needs Kafka, HBase and S3"]
fn workers_agree_on_new_columns_partitions_and_topics() {
    let first = Topic::create("first", 2);
    let bucket = Bucket::new();
    let cluster = hbase::Cluster::shared();
    let tables = hbase::Tables::on(&cluster);
    let job = Job::new(&format!(
        "state: s3://{0}/state\ncluster.group: {0}\ntables: {{'*': {{key: [id]}}}}\n\
         source: {{type: kafka, topic-pattern: '{1}\\..*', properties.bootstrap.servers: '{2}', format: debezium-json, \
         scan.topic-partition-discovery.interval: 500ms, properties.heartbeat.interval.ms: 300}}\nsinks:\n  \
         lake: {{type: hudi, path: 's3://{0}/${{table}}', commit-interval: 100ms, hoodie.write.table.version: 9, \
         hoodie.write.concurrency.mode: NON_BLOCKING_CONCURRENCY_CONTROL}}\n  \
         serving: {{type: hbase, {3}, table-name: '{4}', family: d, create-table: true, commit-interval: 100ms}}",
        bucket.name,
        first.prefix(),
        kafka::address(),
        cluster.native(),
        tables.get("${table}").name,
    ))
    .with_variables(bucket.variables());
    let mut workers = [(); 2].map(|()| job.spawn(&[]));
    workers.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    send(&first, 2, 0);
    await_rows(&job, &mut workers[0], "first", 2);

    first.add_partitions(1);
    let second = first.sibling("second", 2);
    send(&first, 3, 1);
    send(&second, 2, 0);
    await_rows(&job, &mut workers[0], "first", 5);
    await_rows(&job, &mut workers[0], "second", 2);
    let status: Value = job.run("status", &["--format=json"]).assert_success().stdout.parse().unwrap();
    assert_eq!(status["processes"], 2);
    workers.into_iter().for_each(|worker| drop(worker.stop(Signal::TERM).assert_success()));
    job.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn a_worker_gives_no_new_sink_a_start_at_the_groups_offsets() {
    let topic = Topic::create("orders", 1);
    send(&topic, 1, 0);
    let job = Job::new(&format!(
        "source: {{type: kafka, topic: {0}, properties.bootstrap.servers: '{1}', format: debezium-json, \
         scan.startup.mode: group-offsets, properties.group.id: {0}}}\n\
         tables: {{orders: {{key: [id]}}}}\nsinks: {{lake: {{type: hudi, path: ./lake}}}}",
        topic.name(),
        topic.address()
    ));
    let as_shard = || job.run("run", &["--once", "--shard=0/1"]);
    as_shard().assert_error(&["seek --to group-offsets"]);
    job.run("seek", &["--sink=lake", "--to=group-offsets"]).assert_success();
    as_shard().assert_success();
    assert_eq!(job.read("lake", "orders").len(), 1);
}
