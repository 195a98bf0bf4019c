//! Versions, flags and restarts with which a source changes rows and no diff scan shows it.

use std::time::{Duration, SystemTime};

use super::mirror::{Mirror, assert_fails};
use crate::support::{kudu::Cluster, process::Signal, proxy::Proxy, wait};

const TSERVER: &str = "tserver-0";
const REMEDY: &str = "--enable_deleted_rowset_gc=false";

#[test]
#[ignore = "needs Kudu"]
fn flags_that_lose_deletes_are_refused_and_a_copy_made_under_them_needs_a_resync() {
    let cluster = Cluster::private(1, &["--maintenance_manager_num_threads=2"]);
    let mirror = Mirror::between(&cluster, &Cluster::shared());
    let collect = |is_on| {
        cluster.run_tool(&["tserver", "set_flag", &cluster.address_of(TSERVER), "enable_deleted_rowset_gc", is_on]);
    };
    mirror.source.create("id:int64:key");
    mirror.source.write(&["insert id=1..2"]);
    assert_fails(mirror.once(&[]), &[REMEDY, "kudu tserver set_flag ADDRESS enable_deleted_rowset_gc false"]);
    collect("false");
    mirror.sync(&[]);

    collect("true");
    assert_fails(mirror.once(&[]), &[REMEDY, &cluster.address_of(TSERVER)]);
    collect("false");
    assert_fails(mirror.once(&[]), &["may have been lost", "--resync"]);
    mirror.sync(&["--resync"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_deposed_leader_that_lacks_writes_is_not_scanned() {
    let cluster = Cluster::private(3, &[]);
    let mirror = Mirror::between(&cluster, &Cluster::shared());
    // Each tablet's scan goes to any of its replicas, so with many tablets some meet the deposed leader.
    mirror.source.create("id:int64:key hash=24");
    mirror.source.write(&["insert id=1..500"]);
    mirror.sync(&["sinks.copy.replicas=1"]);

    // With these flags a server hears of no later term, neither from a new leader nor from its own followers.
    let deposed = cluster.leader_of(&mirror.source);
    cluster.set_flag(&deposed, "follower_reject_update_consensus_requests", "true");
    cluster.set_flag(&deposed, "consensus_inject_latency_ms_in_notifications", "2000000000");
    cluster.signal(&deposed, Signal::STOP);
    let address = cluster.address_of(&deposed);
    let leads = |line: &str| line.trim().starts_with("L ") && line.ends_with(&address);
    wait::until("new leaders", || !cluster.tool("table", "list", &["--list_tablets"]).lines().any(leads));
    mirror.source.write(&["delete id=1..250", "insert id=501..1000"]);
    cluster.signal(&deposed, Signal::CONT);
    mirror.sync(&["sinks.copy.replicas=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn replicas_whose_last_write_is_older_than_their_history_are_confirmed_for_an_ordinary_user() {
    let cluster = Cluster::private(3, &["--tablet_history_max_age_sec=10", "--superuser_acl=nobody"]);
    let mirror = Mirror::between(&cluster, &Cluster::shared());
    mirror.source.create("id:int64:key");
    mirror.source.write(&["insert id=1..10"]);
    let written = SystemTime::now();
    wait::until("the write to pass out of the history", || written.elapsed().unwrap() > Duration::from_secs(11));
    mirror.sync(&["sinks.copy.replicas=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn where_the_flags_cannot_be_read_a_lost_delete_stops_the_table() {
    let flags = [
        "--superuser_acl=nobody",
        "--maintenance_manager_num_threads=4",
        "--never_fsync=false",
        "--flush_threshold_mb=0",
        "--flush_threshold_secs=0",
        "--maintenance_manager_polling_interval_ms=20",
    ];
    let cluster = Cluster::private(1, &flags);
    let mirror = Mirror::between(&cluster, &Cluster::shared());
    mirror.source.create("id:int64:key v:string hash=4");
    let flush = |metric: &str, write: String| {
        let before = cluster.metric(TSERVER, metric);
        mirror.source.write(&[&write]);
        wait::poll(Duration::from_secs(3), || (cluster.metric(TSERVER, metric) >= before + 4).then_some(()));
    };
    // The server loses most rounds' deletes, but not all.
    let stopped = (0..30).find_map(|round| {
        let ids = format!("id={}..{}", 200 * round, 200 * round + 199);
        flush("flush_mrs_duration", format!("insert {ids} v=x"));
        mirror.sync(&[]);
        flush("flush_dms_duration", format!("delete {ids}"));
        let finished = mirror.once(&[]);
        if finished.code != Some(0) {
            return Some(finished);
        }
        mirror.assert_same_rows();
        None
    });
    assert_fails(stopped.expect("a lost delete"), &["its diff scan lacks changes", REMEDY, "--resync"]);
    assert_fails(mirror.once(&[]), &["its diff scan lacks changes"]);
    assert_ne!(mirror.sink.dump(), mirror.source.dump());
    mirror.sync(&["--resync"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_restart_of_a_server_stops_only_a_table_with_a_non_unique_key() {
    let cluster = Cluster::private(1, &[]);
    let started = SystemTime::now();
    let [counted, plain] = ["non-unique-key", "key"].map(|key| {
        let mirror = Mirror::between(&cluster, &Cluster::shared());
        mirror.source.create(&format!("id:int64:{key} v:string"));
        mirror.source.write(&["insert id=1 v=a", "insert id=2 v=b"]);
        mirror.sync(&[]);
        mirror
    });
    counted.assert_same_definition();
    counted.source.write(&["insert id=1 v=c", "delete id=1 auto_incrementing_id=1"]);
    counted.sync(&[]);

    wait::until("a later second", || started.elapsed().unwrap() > Duration::from_secs(1));
    cluster.kill(TSERVER);
    cluster.start_killed();
    plain.sync(&[]);
    assert_fails(counted.once(&[]), &["may have renumbered its `auto_incrementing_id`", "--resync"]);
    counted.sync(&["--resync"]);
    counted.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn an_old_server_is_refused_on_either_side() {
    let mirror = Mirror::of("id:int64:key");
    let proxy = Proxy::start();
    proxy.forward_to(Cluster::shared().masters());
    let [source, sink] = ["source", "sinks.copy"].map(|side| format!("{side}.masters={}", proxy.address()));
    proxy.replace_in_replies("kudu 1.18.1", "kudu 1.17.0");
    assert_fails(mirror.once(&[&source]), &["runs Kudu 1.17.0", "1.17.1 or later"]);
    proxy.replace_in_replies("kudu 1.18.1", "kudu 1.14.0");
    assert_fails(mirror.once(&[&sink]), &["runs Kudu 1.14.0", "1.15.0 or later"]);
    proxy.replace_in_replies("kudu 1.18.1", "kudu 1.17.1");
    mirror.sync(&[&source, &sink]);
}
