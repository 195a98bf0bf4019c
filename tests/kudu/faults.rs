//! Crashes of the job and of servers.

use std::{
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
};

use super::mirror::{Mirror, SLOWLY, assert_fails};
use crate::support::{kudu::Cluster, process::Signal};

const CONSTANT_FLUSHES: [&str; 3] =
    ["--flush_threshold_mb=0", "--flush_threshold_secs=0", "--maintenance_manager_polling_interval_ms=20"];
const ENCRYPTED: &str = "--rpc_encrypt_loopback_connections";

#[test]
#[ignore = "needs Kudu"]
fn every_type_ends_equal_under_random_writes_and_kills_in_the_snapshot_and_in_diff_windows() {
    let from = Cluster::private(1, &[&CONSTANT_FLUSHES[..], &[ENCRYPTED, "--rpc_encryption=required"]].concat());
    let mirror = Mirror::between(&from, &Cluster::shared());
    mirror.source.oracle("create-all-types", &[]);
    // Churn ends on time however little it has written, and the snapshot must last long enough for a kill.
    mirror.source.oracle("churn", &["5", "1", "1000"]);
    for (seed, is_snapshot) in [(2, true), (3, false), (4, false)] {
        let source = &mirror.source;
        let is_killed = AtomicBool::new(false);
        thread::scope(|scope| {
            let mut running = mirror.start(&SLOWLY);
            scope.spawn(|| {
                for round in (0..200).take_while(|_| !is_killed.load(Relaxed)) {
                    source.oracle("churn", &["0.5", &(1000 * seed + round).to_string(), "3000"]);
                }
            });
            running.wait_until("an open window", || {
                let window = mirror.checkpoint().1;
                (5..14).contains(&window["begun"].as_u64().unwrap_or(0)) && window["start"].is_null() == is_snapshot
            });
            running.stop(Signal::KILL);
            is_killed.store(true, Relaxed);
        });
    }
    mirror.sync(&[]);
    mirror.assert_same_definition();
    assert!(mirror.sink.dump().iter().any(|row| row.contains(r#"required_string="\xff\xfe\xc3""#)));
}

#[test]
#[ignore = "needs Kudu"]
fn a_restart_resumes_in_the_middle_of_a_tablet() {
    let mirror = Mirror::of("id:int64:key v:string");
    mirror.source.write(&["insert id=1..30000 v=x"]);
    let mut running = mirror.start(&SLOWLY);
    running.wait_until("a checkpoint within the tablet", || mirror.is_mid_tablet());
    running.stop(Signal::KILL);
    let summary = mirror.sync(&[]).stderr;
    let changes = summary.split_once("table t: ").and_then(|(_, rest)| rest.split(' ').next()).expect(&summary);
    assert!(changes.replace(',', "").parse::<u32>().unwrap() < 30000, "{summary}");
}

#[test]
#[ignore = "needs Kudu"]
fn three_replicas_that_lose_the_leading_master_and_a_tablet_server_end_equal() {
    let cluster = Cluster::private(3, &[]);
    let mirror = Mirror::between(&cluster, &cluster);
    mirror.source.create("id:int64:key v:string n:int32 hash=3");
    mirror.source.write(&["insert id=1..6000 v=x"]);
    let settings =
        ["source.reader.batchSizeBytes=1", "sinks.copy.max-rows-per-second=2000", "sinks.copy.commit-interval=1ms"];
    let mut running = mirror.start(&settings);
    running.wait_until("a checkpoint within a tablet", || mirror.is_mid_tablet());
    running.signal(Signal::STOP);
    let master = cluster.leading_master();
    let tserver = cluster.leader_of(&mirror.sink);
    running.signal(Signal::CONT);
    cluster.kill(&tserver);
    cluster.kill(&master);
    mirror.source.write(&["delete id=1..1000", "upsert id=5000..7000 v=y"]);
    mirror.source.oracle("churn", &["1", "1", "2000"]);
    mirror.wait_until_level(&mut running);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kudu"]
fn expired_scanners_refused_tokens_and_a_full_queue_only_delay_the_copy_over_tls_1_2() {
    let flags = [
        ENCRYPTED,
        "--rpc_tls_excluded_protocols=TLSv1.3",
        "--tserver_inject_invalid_authz_token_ratio=0.2",
        "--rpc_service_queue_length=1",
        "--rpc_num_service_threads=1",
        "--scanner_ttl_ms=1",
        "--scanner_gc_check_interval_us=1000",
    ];
    let cluster = Cluster::private(1, &flags);
    let mirror = Mirror::between(&cluster, &cluster);
    mirror.source.create("id:int64:key v:string hash=4");
    mirror.source.write(&["insert id=1..5000 v=x"]);
    let settings = ["source.reader.batchSizeBytes=1", "sinks.copy.writer.maxBufferSize=50", "--once"];
    mirror.start(&settings).wait().assert_success();
    assert!(cluster.metric("tserver-0", "scanners_expired") > 0);
    cluster.set_flag("tserver-0", "scanner_ttl_ms", "60000");
    mirror.assert_same_rows();
}

#[test]
#[ignore = "needs Kudu"]
fn a_cluster_that_is_down_is_retried_from_the_start_and_fails_a_single_run() {
    let cluster = Cluster::private(1, &[]);
    let mirror = Mirror::between(&Cluster::shared(), &cluster);
    mirror.source.create("id:int64:key");
    mirror.source.write(&["insert id=1..10"]);
    cluster.kill("master-0");
    assert_fails(mirror.once(&[]), &["cannot reach a Kudu master", cluster.masters()]);
    let mut running = mirror.start(&[]);
    running.wait_for_log("retrying until it is back");
    cluster.start_killed();
    mirror.wait_until_level(&mut running);
}
