//! What no retry can fix is an error at once. With retries, these runs would not end: they have no time limit.

use std::net::TcpListener;

use serde_json::json;

use super::{CREATING, TYPED, Way, key, on_both_transports, put, row};
use crate::support::{process::Signal, rows::upsert};

const FOR_EVER: &str = "properties.hbase.client.operation.timeout: 1d";

on_both_transports!(
    a_missing_table_or_family_is_named,
    a_row_that_hbase_cannot_take_is_refused_with_its_place,
    a_failed_background_flush_stops_the_position,
);

pub(super) fn a_missing_table_or_family_is_named(way: &Way) {
    let job = way.job(TYPED, &format!("family: d, {FOR_EVER}"));
    job.add(&[put(1, "a")]);
    job.spawn(&[]).wait().assert_error(&[&job.table.name, "does not exist", "create-table: true"]);
    job.run("read", &[]).assert_error(&["does not exist"]);
    job.table.run("create other");
    job.spawn(&[]).wait().assert_error(&["has no column family `d`, only `other`"]);
    let connected = job.run("validate", &["--connect"]);
    assert!(connected.code != Some(0) && connected.stdout.contains("has no column family `d`"), "{connected:?}");
}

fn a_row_that_hbase_cannot_take_is_refused_with_its_place(way: &Way) {
    let job = way.job("key: [id]", &format!("{CREATING}, {FOR_EVER}"));
    let event = |id: &str, bytes: usize| upsert(json!({"id": id, "text": "x".repeat(bytes)}));
    job.load(&[event("first", 1)]);
    let mut cases = vec![
        (event("", 1), "sink.parallelism=1", "the row key is empty"),
        (event(&"k".repeat(32_768), 1), "sink.parallelism=1", "HBase allows 32767"),
        (event("k", 10 << 20), "sink.parallelism=1", "column `text`: the cell has 10485790 bytes, more than the 10mb"),
        (event("k", 2000), "properties.hbase.client.keyvalue.maxsize=1kb", "more than the 1kb"),
        (event("k", 2000), "sink.max-record-size=1kb", "the row has 2030 bytes"),
    ];
    cases.extend(
        (!way.is_native()).then(|| (event("k", 1 << 20), "thrift.max-frame-size=1mb", "`thrift.max-frame-size`")),
    );
    for (bad, setting, cause) in cases {
        job.write("t/bad.jsonl", format!("{bad}\n"));
        job.run_with(setting).assert_error(&["bad.jsonl", "line 1", cause]);
    }
    // The largest that pass, and more of them than one frame holds.
    let largest = if way.is_native() { (10 << 20) - 30 } else { (2 << 20) - (64 << 10) - 30 };
    let events = [event(&"k".repeat(32_767), 1), event("a", largest), event("b", largest)];
    job.write("t/bad.jsonl", crate::support::rows::lines(&events));
    job.run_with("sink.buffer-flush.max-size=0").assert_success();
    assert_eq!(job.read("s", "t").len(), 4);
}

fn a_failed_background_flush_stops_the_position(way: &Way) {
    let job = way.job(TYPED, &format!("family: d, sink.buffer-flush.interval: 20ms, commit-interval: 0, {FOR_EVER}"));
    job.table.run("create d,x");
    job.load(&[put(1, "a")]);
    let position = job.checkpoint()["position"].clone();
    let mut running = job.spawn(&[]);
    job.add(&[put(2, "a")]);
    running.wait_until("a flush", || job.table.cells().len() == 2);
    job.table.run("drop-family d");
    job.add(&[put(3, "a")]);
    running.wait().assert_error(&["NoSuchColumnFamilyException"]);
    assert_eq!(job.checkpoint()["position"], position);
}

#[test]
#[ignore = "needs HBase"]
fn a_cell_that_only_the_server_finds_too_large_is_not_retried() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, properties.hbase.client.keyvalue.maxsize: 0, {FOR_EVER}"));
    job.add(&[put(1, &"x".repeat(11 << 20))]);
    job.run_once().assert_error(&["DoNotRetryIOException", "exceeds limit"]);
    assert_eq!(job.checkpoint()["position"]["splits"], json!([]));
}

#[test]
#[ignore = "needs HBase"]
fn an_endpoint_that_is_not_the_cluster_is_explained() {
    let job = Way::native().job(TYPED, CREATING);
    job.add(&[put(1, "a")]);
    let connect = |job: &super::Serving, settings: &[&str], cause: &str| {
        let settings: Vec<_> = settings.iter().map(|setting| format!("--set=sinks.s.{setting}")).collect();
        let finished =
            job.run("validate", &settings.iter().map(String::as_str).chain(["--connect"]).collect::<Vec<_>>());
        assert!(finished.code != Some(0) && finished.stdout.contains(cause), "{finished:?}");
    };
    connect(&job, &["zookeeper.znode.parent=/other"], "has no znode /other");
    connect(&job, &["properties.zookeeper.znode.parent=/third"], "has no znode /third");
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let silent = listener.local_addr().unwrap();
    let thrift = Way::gateway("thrift").job(TYPED, CREATING);
    connect(&thrift, &["thrift.protocol=compact"], "check `thrift.framed` and `thrift.protocol`");
    connect(
        &thrift,
        &[&format!("thrift.address={silent}"), "properties.hbase.rpc.timeout=100ms"],
        "does not answer as a Thrift gateway",
    );

    // A server that hangs up on every client.
    std::thread::spawn(move || listener.incoming().for_each(drop));
    let port = format!("properties.hbase.zookeeper.property.clientPort={}", silent.port());
    connect(
        &job,
        &["properties.hbase.zookeeper.quorum=127.0.0.1", &port],
        &format!("cannot reach HBase's ZooKeeper at {silent}"),
    );
}

#[test]
#[ignore = "needs HBase"]
fn a_disabled_table_is_an_outage() {
    for way in [Way::native(), Way::gateway("thrift")] {
        let job = way.job(TYPED, &format!("{CREATING}, {FOR_EVER}"));
        job.load(&[put(1, "a")]);
        job.table.run("disable");
        let mut running = job.spawn(&[]);
        running.wait_for_log("is disabled; retrying until it is back");
        running.stop(Signal::TERM).assert_success();
    }
}

#[test]
#[ignore = "needs HBase"]
fn a_cell_that_is_not_of_its_type_fails_a_read_with_its_row() {
    let job = Way::native().job("key: [id], columns: {id: bigint, text: string, n: int}", CREATING);
    job.load(&[upsert(row(1, "a"))]);
    job.table.run(&format!("put {} d:n 0000000000000001 {}", key(1), i64::MAX - 1));
    job.run("read", &[]).assert_error(&[r"row `\x00\x00\x00\x00\x00\x00\x00\x01`", "`n` holds", "which is no int"]);
}
