//! The effect of each parameter of Kudu's own replication job.

use std::process::Command;

use serde_json::json;

use super::{
    mirror::{Mirror, assert_fails, start, without_small_key_blocks},
    stream::Stream,
};
use crate::support::{
    job::{Job, anabranch},
    kudu::{Cluster, Table},
    process::{self, Running, Signal},
    rows::upsert,
    wait,
};

const TSERVER: &str = "tserver-0";

/// The upstream job's command line.
fn with_flags(source: &Table, to: &Cluster, folder: &Job, flags: &str) -> Command {
    let mut command = anabranch();
    command.args(["run", "--job.sourceMasterAddresses", source.cluster().masters(), "--job.tableName", source.name()]);
    command.args(["--job.sinkMasterAddresses", to.masters(), "--job.checkpointsDirectory"]).arg(folder.path("state"));
    command.args(flags.split(' '));
    command
}

/// How many calls of a method a fresh copy of the table takes.
fn calls_for(source: &Table, counted: &Cluster, method: &str, flags: &str) -> u64 {
    let before = counted.calls(TSERVER, method);
    let suffix = format!("_{}", fastrand::u32(..));
    let sink = counted.table(&format!("{}{suffix}", source.name()));
    let folder = Job::new("");
    let flags = format!("--once --job.createTable true --job.tableSuffix {suffix} {flags}");
    process::run(&mut with_flags(source, counted, &folder, flags.trim())).assert_success();
    let calls = counted.calls(TSERVER, method) - before;
    assert_eq!(sink.dump(), source.dump());
    calls
}

#[test]
#[ignore = "needs Kudu"]
fn the_jobs_flags_create_name_and_own_the_table_and_a_restart_finds_its_checkpoint() {
    let cluster = Cluster::shared();
    let folder = Job::new("");
    let source = cluster.new_table();
    source.create("id:int64:key");
    source.alter("set_extra_config kudu.table.maintenance_priority 1");
    source.write(&["insert id=1..5"]);
    let run = |folder: &Job, flags: &str| process::run(&mut with_flags(&source, &cluster, folder, flags));
    let [copy, owned] = ["_copy", "_owned"].map(|suffix| cluster.table(&format!("{}{suffix}", source.name())));
    assert_fails(run(&folder, "--once --job.tableSuffix _copy"), &["has no table", "job.createTable"]);
    run(&folder, "--once --job.tableSuffix _copy --job.createTable true").assert_success();
    source.write(&["delete id=1"]);
    assert!(run(&folder, "--once --job.tableSuffix _copy").assert_success().stderr.contains(" 1 change"));
    assert_eq!(copy.dump(), source.dump());

    run(&Job::new(""), "--once --job.tableSuffix _owned --job.createTable true --job.restoreOwner true")
        .assert_success();
    assert_eq!(without_small_key_blocks(owned.describe()), source.describe());
    assert_ne!(copy.describe().last(), source.describe().last());
}

#[test]
#[ignore = "needs Kudu"]
fn a_table_keeps_its_checkpoint_and_its_one_writer_when_a_pattern_takes_the_place_of_its_name() {
    let cluster = Cluster::shared();
    let folder = Job::new("");
    let source = cluster.table(&format!("{}_x", cluster.new_table().name()));
    let copy = cluster.table(&format!("{}_copy", source.name()));
    source.create("id:int64:key");
    source.write(&["insert id=1..5"]);
    let by_name = "--job.tableSuffix _copy --job.createTable true --reader.safety-margin 0";
    let by_pattern = format!("{by_name} --once --job.tableName {}", source.name().replace('_', "*"));
    let run = |flags: &str| process::run(&mut with_flags(&source, &cluster, &folder, flags));
    let mut running = Running::spawn(&mut with_flags(&source, &cluster, &folder, by_name));
    running.wait_until("the rows", || copy.exists() && copy.dump().len() == 5);
    assert_fails(run(&by_pattern), &["the checkpoint in", "is in use by process"]);
    running.stop(Signal::TERM).assert_success();

    source.write(&["delete id=1"]);
    run(&by_pattern).assert_success();
    assert_eq!(copy.dump(), source.dump());
    source.write(&["delete id=2"]);
    assert!(run(&format!("{by_name} --once")).assert_success().stderr.contains(" 1 change"));
}

#[test]
#[ignore = "needs Kudu"]
fn the_checkpointing_interval_spaces_the_checkpoints_within_a_scan() {
    let cluster = Cluster::shared();
    let source = cluster.new_table();
    source.create("id:int64:key");
    source.write(&["insert id=1..1000"]);
    for (millis, is_one_commit) in [(599_000, true), (1, false)] {
        let _copy = cluster.table(&format!("{}_{millis}", source.name()));
        let flags = format!(
            "--once --job.createTable true --job.tableSuffix _{millis} --job.checkpointingIntervalMillis {millis} \
             --reader.batchSizeBytes 1 --writer.flushMode AUTO_FLUSH_SYNC --reader.safety-margin 0"
        );
        let log = process::run(&mut with_flags(&source, &cluster, &Job::new(""), &flags)).assert_success().stderr;
        assert_eq!(log.contains("1,000 changes in 1 commit "), is_one_commit, "{log}");
    }
}

#[test]
#[ignore = "needs Kudu"]
fn the_discovery_interval_spaces_the_diff_scans() {
    let cluster = Cluster::shared();
    let source = cluster.new_table();
    source.create("id:int64:key");
    let [(_slow, slow, _a), (mut running, fast, _b)] = ["3600", "1"].map(|seconds| {
        let folder = Job::new("");
        let sink = cluster.table(&format!("{}_{seconds}", source.name()));
        let flags = format!(
            "--job.createTable true --job.tableSuffix _{seconds} --job.discoveryIntervalSeconds {seconds} \
             --job.checkpointingIntervalMillis 500"
        );
        let mut running = Running::spawn(&mut with_flags(&source, &cluster, &folder, &flags));
        running.wait_for_log("created the Kudu table");
        (running, sink, folder)
    });
    source.write(&["insert id=1"]);
    running.wait_until("the row", || fast.dump() == ["id=1"]);
    assert_eq!(slow.dump(), [""; 0]);
}

#[test]
fn the_checkpoint_interval_must_be_below_the_discovery_interval_without_any_cluster() {
    let job = Job::new(
        "state: s\nsource: {type: kudu, masters: 127.0.0.1, discovery-interval: 60s}\ntables: {t: {}}\n\
         sinks: {copy: {type: kudu, masters: 127.0.0.1, table-name: u}}",
    );
    job.run("validate", &["--strict"]).assert_success();
    job.run("validate", &["--strict", "--set=sinks.copy.commit-interval=59999"]).assert_success();
    for (setting, expected) in [
        ("sinks.copy.commit-interval=60000", "(1min) must be strictly less than the discovery interval (1min)"),
        ("source.masters=a:b", "is not a master's address"),
        ("tables.t.metadata.at=offset", "come without metadata"),
        ("sinks.copy.replicas=2", "odd number"),
        ("sinks.copy.range-splits=5", "needs `range-column`"),
        ("sinks.copy.range-unit=day", "follows its source's ranges"),
    ] {
        let finished = job.run("validate", &["--set", setting]).assert_code(2);
        assert!(format!("{}{}", finished.stdout, finished.stderr).contains(expected), "{finished:?}");
    }
}

#[test]
#[ignore = "needs Kudu"]
fn sizes_and_flush_modes_set_the_number_of_calls() {
    let cluster = Cluster::private(
        1,
        &["--flush_threshold_secs=0", "--flush_threshold_mb=0", "--enable_rowset_compaction=false"],
    );
    let source = cluster.new_table();
    source.create("id:int64:key v:string");
    source.write(&["insert id=1..1000 v=x"]);
    wait::until("a flush", || cluster.metric(TSERVER, "num_rowsets_on_disk") > 0);
    source.write(&["insert id=1001..2000 v=x"]);
    wait::until("a second flush", || cluster.metric(TSERVER, "num_rowsets_on_disk") > 1);
    let calls = |method, flags| calls_for(&source, &cluster, method, flags);
    // One call records the direction, and three evict earlier writers.
    let writes = |flags| calls("Write", flags) - 4;
    assert_eq!(writes("--writer.flushInterval 1h"), 2);
    assert_eq!(writes("--writer.flushMode MANUAL_FLUSH --writer.maxBufferSize 100"), 20);
    assert_eq!(writes("--writer.flushMode AUTO_FLUSH_SYNC"), 2000);
    let whole = calls("Scan", "");
    assert!(calls("Scan", "--reader.batchSizeBytes 1") > whole + 10);
    assert!(calls("Scan", "--reader.splitSizeBytes 1") > whole);
}

#[test]
#[ignore = "needs Kudu"]
fn only_the_background_mode_flushes_on_time_and_every_mode_at_a_checkpoint() {
    let settings = [
        "writer.flushInterval: 1h, commit-interval: 1h",
        "writer.flushInterval: 10ms, commit-interval: 1h, writer.flushMode: MANUAL_FLUSH",
        "writer.flushInterval: 2s, commit-interval: 1h",
        "writer.flushInterval: 1h, commit-interval: 10ms, writer.flushMode: MANUAL_FLUSH",
    ];
    let mut jobs = settings.map(|settings| {
        let stream = Stream::new("", settings);
        stream.add(&[upsert(json!({"id": 1}))]);
        let mut running = stream.spawn(&[]);
        running.wait_for_log("created the Kudu table");
        (stream, running)
    });
    for (stream, running) in &mut jobs[2..] {
        running.wait_until("the row", || stream.sink.dump() == ["id=1"]);
    }
    for (stream, running) in jobs.into_iter().take(2) {
        assert_eq!(stream.sink.dump(), [""; 0]);
        running.stop(Signal::TERM).assert_success();
        assert_eq!(stream.sink.dump(), ["id=1"]);
    }
}

#[test]
#[ignore = "needs Kudu"]
fn the_timeouts_end_calls_to_a_server_that_hangs() {
    let hanging = Cluster::private(1, &[]);
    let from = Mirror::between(&hanging, &Cluster::shared());
    let to = Mirror::between(&Cluster::shared(), &hanging);
    for mirror in [&from, &to] {
        mirror.source.create("id:int64:key");
        mirror.sync(&[]);
        mirror.source.write(&["insert id=1"]);
    }
    hanging.signal(TSERVER, Signal::STOP);
    let [mut patient_scan, scan] = ["1h", "200ms"].map(|limit| {
        from.start(&[
            &format!("source.reader.scanRequestTimeout={limit}"),
            &format!("state=./{limit}"),
            "--resync",
            "--once",
        ])
    });
    let write = to.start(&["sinks.copy.writer.operationTimeout=200ms", "--once"]);
    assert_fails(scan.wait(), &["timed out", from.source.name()]);
    assert_fails(write.wait(), &["timed out", &hanging.address_of(TSERVER)]);
    assert!(patient_scan.is_running());
    hanging.signal(TSERVER, Signal::CONT);
    patient_scan.wait().assert_success();
    from.assert_same_rows();
    to.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_scan_that_waits_for_its_sink_is_kept_alive_and_prefetching_reads_one_batch_further() {
    let from = Cluster::private(1, &[]);
    let mirror = Mirror::between(&from, &Cluster::shared());
    mirror.source.create("id:int64:key v:string");
    mirror.sync(&[]);
    mirror.source.write(&[&format!("insert id=1..3000 v={}", "x".repeat(4000))]);
    let scans_until_stalled = |prefetching: &str| {
        let scans = from.calls(TSERVER, "Scan");
        let pings = || from.calls(TSERVER, "ScannerKeepAlive");
        let settings = ["memory-limit=64mb", "source.reader.keepAlivePeriodMs=100", "sinks.copy.max-rows-per-second=1"];
        let before = pings();
        let mut running = start(&mirror, &[&settings[..], &[prefetching]].concat());
        running.wait_until("keep-alives", || pings() >= before + 15);
        from.calls(TSERVER, "Scan") - scans
    };
    let without = scans_until_stalled("source.reader.prefetching=false");
    assert_eq!(scans_until_stalled("source.reader.prefetching=true"), without + 1);
    mirror.sync(&["source.reader.prefetching=true"]);
}

#[test]
#[ignore = "needs Kudu"]
fn leader_only_spares_the_followers_and_the_replicas_are_copied() {
    let cluster = Cluster::private(3, &["--leader_failure_max_missed_heartbeat_periods=20"]);
    let mirror = Mirror::between(&cluster, &Cluster::shared());
    mirror.source.create("id:int64:key");
    assert_fails(mirror.once(&["source.reader.replicaSelection=LEADER_ONLY"]), &["cannot create", "replica"]);
    let leader = cluster.leader_of(&mirror.source);
    let followers = || (0..3).map(|n| format!("tserver-{n}")).filter(|name| *name != leader);
    let scans_of_followers = || followers().map(|name| cluster.calls(&name, "Scan")).sum::<u64>();
    let before = scans_of_followers();
    let quickly = ["sinks.copy.replicas=1", "source.discovery-interval=10ms"];
    let mut running = mirror.start(&[&quickly[..], &["source.reader.replicaSelection=LEADER_ONLY"]].concat());
    running.wait_until("scans of the leader", || cluster.calls(&leader, "Scan") >= 20);
    running.stop(Signal::TERM).assert_success();
    assert_eq!(scans_of_followers(), before);
    mirror.start(&quickly).wait_until("a scan of a follower", || scans_of_followers() > before);
}
