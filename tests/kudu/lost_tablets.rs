//! Tablets that are replaced, dropped or without a live replica. The sink may hold the only copy of their rows.

use serde_json::{Value, json};

use super::{
    mirror::{Mirror, SLOWLY, assert_fails, start},
    stream::Stream,
};
use crate::support::{
    job::Job,
    kudu::{Cluster, Table},
    process::{Finished, Signal},
    rows::upsert,
    wait,
};

const TSERVER: &str = "tserver-0";

fn replace_a_tablet(table: &Table) {
    table.cluster().tool("tablet", "unsafe_replace_tablet", &[&table.first_tablet().0]);
}

fn drop_and_add(table: &Table, bounds: &str) {
    table.alter(&format!("drop_range_partition {bounds}"));
    table.alter(&format!("add_range_partition {bounds}"));
}

#[test]
#[ignore = "needs Kudu"]
fn a_replaced_tablet_stops_the_table_even_if_it_is_the_only_one_of_its_range() {
    for definition in ["id:int64:key", "id:int64:key range=0..10 range=10..20", "id:int64:key hash=2"] {
        let mirror = Mirror::of(definition);
        mirror.source.write(&["insert id=0..19"]);
        mirror.sync(&[]);
        let (tablet, _) = mirror.source.first_tablet();
        replace_a_tablet(&mirror.source);
        assert_fails(mirror.once(&["sinks.copy.on-drop=apply"]), &[&tablet, "was replaced, and its rows are gone"]);
        assert_eq!(mirror.sink.dump().len(), 20);
    }
}

#[test]
#[ignore = "needs Kudu"]
fn a_replaced_tablet_of_the_sink_stops_the_table_until_it_is_filled_again() {
    let mirror = Mirror::of("id:int64:key hash=2");
    mirror.source.write(&["insert id=0..19"]);
    let mut running = mirror.start(&[]);
    mirror.wait_until_level(&mut running);
    replace_a_tablet(&mirror.sink);
    for finished in [running.wait(), mirror.once(&[])] {
        assert_fails(finished, &["has lost the rows of tablet", "--resync"]);
    }
    mirror.sync(&["--resync"]);
    mirror.sync(&[]);

    let stream = Stream::new("", "hash-buckets: 1");
    stream.load(&[upsert(json!({"id": 1}))]).assert_success();
    replace_a_tablet(&stream.sink);
    let checkpoint = "state/anabranch/sinks/copy/t/checkpoint.json";
    assert_fails(stream.run_once(), &["has lost the rows of tablet", checkpoint]);
    std::fs::remove_file(stream.path(checkpoint)).unwrap();
    stream.run_once().assert_success();
    assert_eq!(stream.sink.dump(), ["id=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_range_with_one_tablet_is_dropped_and_added_again() {
    let mirror = Mirror::of("id:int64:key range=0..10 range=10..20");
    mirror.source.write(&["insert id=0..19"]);
    mirror.sync(&[]);
    drop_and_add(&mirror.source, "[0] [10]");
    mirror.sync(&[]);
    assert_eq!(mirror.sink.dump().len(), 10);
}

#[test]
#[ignore = "needs Kudu"]
fn a_tablet_that_the_master_has_forgotten_is_not_taken_for_dropped() {
    let from = Cluster::private(1, &[]);
    from.set_flag("master-0", "enable_metadata_cleanup_for_deleted_tables_and_tablets", "true");
    from.set_flag("master-0", "metadata_for_deleted_table_and_tablet_reserved_secs", "0");
    let mirror = Mirror::between(&from, &Cluster::shared());
    mirror.source.create("id:int64:key range=0..10 range=10..20");
    mirror.source.write(&["insert id=0..19"]);
    mirror.sync(&[]);
    drop_and_add(&mirror.source, "[0] [10]");
    let doubt = "was replaced, or its range was dropped and added again";
    // It asks the master as a run does, and changes nothing.
    wait::until("the master to forget", || mirror.run("verify", &[]).stderr.contains(doubt));
    assert_fails(mirror.once(&[]), &[doubt, "--resync"]);
    assert_eq!(mirror.sink.dump().len(), 20);
    mirror.sync(&["--resync"]);
}

/// Holds a resync up within the first of two ranges, while `change` runs. The sink has 2,010 rows, and one is stale.
fn resync_during(from: &Cluster, to: &Cluster, on_drop: &str, change: impl Fn(&Table)) -> (Mirror, Finished) {
    let mirror = Mirror::between(from, to);
    mirror.source.create("id:int64:key v:string range=0..2000 range=2000..3000");
    mirror.source.write(&[&format!("insert id=0..1999 v={}", "x".repeat(4000)), "insert id=2000..2009"]);
    mirror.once(&[]).assert_success();
    mirror.source.write(&["delete id=0"]);
    let scans = from.calls(TSERVER, "Scan");
    let on_drop = format!("on-drop={on_drop}");
    let stalls = ["memory-limit=64mb", "source.parallelism=1", SLOWLY[0], "sinks.copy.writer.operationTimeout=1h"];
    from.signal(TSERVER, Signal::STOP);
    let mut running = mirror.start(&[&stalls[..], &[&on_drop, "--resync", "--once"]].concat());
    running.wait_until("the resync to begin", || mirror.checkpoint().0 == 0);
    to.signal(TSERVER, Signal::STOP);
    from.signal(TSERVER, Signal::CONT);
    running.wait_until("the first scan", || from.calls(TSERVER, "Scan") > scans);
    change(&mirror.source);
    to.signal(TSERVER, Signal::CONT);
    let finished = running.wait();
    (mirror, finished)
}

#[test]
#[ignore = "needs Kudu"]
fn a_resync_deletes_no_row_of_a_tablet_that_goes_meanwhile_unless_on_drop_says_so() {
    let from = Cluster::private(1, &[]);
    let to = Cluster::private(1, &[]);
    let (mirror, finished) = resync_during(&from, &to, "apply", replace_a_tablet);
    assert_fails(finished, &["was replaced, and its rows are gone"]);
    assert_eq!(mirror.sink.dump().len(), 2010);
    assert_fails(mirror.run("verify", &["--repair"]), &["a resync of the table has not finished"]);

    let (mirror, finished) = resync_during(&from, &to, "keep", |table| drop_and_add(table, "[2000] [3000]"));
    finished.assert_success();
    assert_eq!(mirror.sink.dump().len(), 2009);
    assert_fails(mirror.once(&["on-drop=stop"]), &["the source has dropped the range"]);
    mirror.sync(&["on-drop=apply"]);
}

/// Copies each table to its name with `_copy`, on the shared cluster.
fn job_of(tables: [&Table; 2], scan_timeout: &str) -> Job {
    let from = tables[0].cluster().masters();
    let to = Cluster::shared();
    let to = to.masters();
    let [first, second] = tables.map(Table::name);
    Job::new(&format!(
        "state: ./state\n\
         source: {{type: kudu, masters: '{from}', safety-margin: 0, discovery-interval: 200ms, \
                   reader.scanRequestTimeout: {scan_timeout}}}\n\
         tables: {{{first}: {{}}, {second}: {{}}}}\n\
         sinks: {{copy: {{type: kudu, masters: '{to}', table-name: '${{table}}_copy', create-table: true}}}}\n"
    ))
}

fn copy_of(table: &Table) -> Table {
    Cluster::shared().table(&format!("{}_copy", table.name()))
}

#[test]
#[ignore = "needs Kudu"]
fn a_tablet_without_a_replica_fails_only_its_own_table() {
    let [lost, sound] = [(); 2].map(|()| Cluster::shared().new_table());
    let [_lost_copy, copy] = [&lost, &sound].map(copy_of);
    for table in [&lost, &sound, &copy] {
        table.create("id:int64:key");
    }
    sound.write(&["insert id=1"]);
    copy.write(&["insert id=2"]);
    lost.lose_a_replica();
    let finished = start(&job_of([&lost, &sound], "5s"), &["--resync", "--once"]).wait();
    assert_fails(finished, &[lost.name(), "while the other tables go on"]);
    // A resync deletes only once its read has ended well.
    assert_eq!(copy.dump(), ["id=1"]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_running_job_shows_one_tables_outage_in_its_status_and_recovers_from_it() {
    // With two servers a tablet has one replica.
    let cluster = Cluster::private(2, &[]);
    let new_table = || {
        let table = cluster.new_table();
        table.create("id:int64:key");
        table
    };
    let held_up = new_table();
    let server = cluster.leader_of(&held_up);
    let sound = (0..50).map(|_| new_table()).find(|table| cluster.leader_of(table) != server).unwrap();
    let job = job_of([&held_up, &sound], "2s");
    let [held_up_copy, sound_copy] = [&held_up, &sound].map(copy_of);
    job.run("run", &["--once", "--set=source.reader.scanRequestTimeout=60s"]).assert_success();
    held_up.write(&["insert id=1"]);
    cluster.kill(&server);
    let last_error = || {
        let status: Value = job.run("status", &["--format=json", "--table", held_up.name()]).stdout.parse().unwrap();
        status["tables"][0]["last_error"].clone()
    };

    let mut running = job.spawn(&[]);
    running.wait_for_log("while the other tables go on");
    sound.write(&["insert id=2"]);
    running.wait_until("the other table's row", || sound_copy.dump() == ["id=2"]);
    running.wait_until("the error", || {
        let error = last_error();
        error["recovered"] == false && error["message"].as_str().is_some_and(|text| text.contains(held_up.name()))
    });
    cluster.start_killed();
    running.wait_until("the row", || held_up_copy.dump() == ["id=1"]);
    running.wait_until("the recovery", || last_error()["recovered"] == true);
    running.stop(Signal::TERM).assert_success();
}
