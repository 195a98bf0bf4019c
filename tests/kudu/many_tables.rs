//! Jobs with several tables.

use serde_json::json;

use super::mirror::{assert_fails, start};
use crate::support::{
    job::Job,
    kafka::{Topic, unique_id},
    kudu::{Cluster, Table},
    process::Signal,
    rows,
};

fn job(from: &Cluster, tables: &str, to: &Cluster, sink_name: &str) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kudu, masters: '{}', discovery-interval: 200ms, safety-margin: 0}}\n\
         tables: {{{tables}}}\nsinks: {{copy: {{type: kudu, masters: '{}', table-name: '{sink_name}', create-table: true}}}}",
        from.masters(),
        to.masters()
    ))
}

fn filled(cluster: &Cluster, name: &str) -> Table {
    let table = cluster.table(name);
    table.create("id:int64:key");
    table.write(&["insert id=1"]);
    table
}

#[test]
#[ignore = "needs Kudu"]
fn a_pattern_finds_new_tables_and_one_that_stops_leaves_the_others_running() {
    let from = Cluster::private(1, &[]);
    let to = Cluster::private(1, &[]);
    let [first, listed, _] = ["shop_a", "impala::crm.people", "other"].map(|name| filled(&from, name));
    let job = job(&from, "'shop_*': {}, people: {}", &to, "${table}");
    let mut running = start(&job, &[]);
    let has = |name: &str, rows: usize| to.table(name).exists() && to.table(name).dump().len() == rows;
    running.wait_until("the first tables", || has("shop_a", 1) && has("people", 1));
    first.alter("delete");
    running.wait_for_log("`shop_a` has been dropped or renamed");
    filled(&from, "shop_b");
    listed.write(&["insert id=2"]);
    running.wait_until("the other tables", || has("shop_b", 1) && has("people", 2));
    assert!(!to.table("other").exists());
    running.stop(Signal::TERM).assert_code(1);
}

#[test]
#[ignore = "needs Kudu"]
fn a_pattern_that_matches_its_own_copies_does_not_copy_them_again() {
    let cluster = Cluster::private(1, &[]);
    filled(&cluster, "t");
    let job = job(&cluster, "'*': {}", &cluster, "${table}_copy");
    job.run_once().assert_success();
    assert_fails(job.run_once(), &["`t_copy` is itself a sink of this job"]);
    // The table falls to the other shard than its copy.
    job.run("run", &["--once", "--shard=0/2"]).assert_success();
    assert_fails(job.run("run", &["--once", "--shard=1/2"]), &["`t_copy` is itself a sink of this job"]);
    job.run("run", &["--once", "--set=tables.*.except=*_copy"]).assert_success();
    assert!(!cluster.table("t_copy_copy").exists());
}

#[test]
#[ignore = "needs Kudu"]
fn two_hundred_tables_share_one_connection_to_each_server() {
    let cluster = Cluster::private(1, &[]);
    let job = Job::new(&format!(
        "state: ./state\nsource: {{type: file, path: ./in, format: debezium-json}}\ntables: {{{}}}\n\
         sinks: {{copy: {{type: kudu, masters: '{}', create-table: true, hash-buckets: 1}}}}",
        (0..200).map(|n| format!("t{n}: {{key: id}}, ")).collect::<String>(),
        cluster.masters()
    ));
    let event = |n| json!({"op": "c", "after": {"id": n}, "source": {"table": format!("t{n}")}});
    job.write("in/events.jsonl", rows::lines(&(0..200).map(event).collect::<Vec<_>>()));
    let connections = || cluster.metric("tserver-0", "rpc_connections_accepted");
    let before = connections();
    job.run_once().assert_success();
    // The master has one too.
    assert!(connections() - before <= 2);
    assert_eq!(cluster.metric("tserver-0", "rows_upserted"), 200);
    assert_eq!([cluster.table("t0").dump(), cluster.table("t199").dump()], [["id=0"], ["id=199"]]);
}

#[test]
#[ignore = "needs Kudu"]
fn shards_divide_the_tables_and_keep_other_divisions_out() {
    let cluster = Cluster::private(1, &[]);
    let names = ["t_a", "t_b", "t_c", "t_d"];
    names.iter().for_each(|name| drop(filled(&cluster, name)));
    let job = job(&cluster, "'t_*': {}", &cluster, "copy_of_${table}");
    let copies = || names.map(|name| cluster.table(&format!("copy_of_{name}")).exists());
    job.run("run", &["--once", "--shard=0/2"]).assert_success();
    assert_eq!(copies(), [true, false, false, false]);

    let mut second = start(&job, &["--shard=1/2"]);
    second.wait_until("the other tables", || copies() == [true; 4]);
    job.run("run", &["--once", "--shard=0/2"]).assert_success();
    for others in [&["--once", "--shard=1/2"][..], &["--once", "--shard=0/3"], &["--once"]] {
        assert_fails(job.run("run", others), &[&format!("in use by process {}", second.id())]);
    }
    second.stop(Signal::TERM).assert_success();
    job.run("run", &["--once", "--shard=0/3"]).assert_success();
    job.run("verify", &[]).assert_success();
}

#[test]
#[ignore = "needs Kafka and Kudu"]
fn a_group_divides_the_tables_of_a_kudu_source_and_takes_over_from_a_frozen_worker() {
    let cluster = Cluster::private(1, &[]);
    let topic = Topic::create("workers", 2);
    let tables = ["t_a", "t_b", "t_c", "t_d"].map(|name| (name, filled(&cluster, name)));
    let job = job(&cluster, "'t_*': {}", &cluster, "copy_of_${table}");
    let settings = [
        format!("--set=cluster.group={}", unique_id()),
        format!("--set=cluster.topic={}", topic.name()),
        format!("--set=cluster.properties.bootstrap.servers={}", topic.address()),
        "--set=cluster.properties.session.timeout.ms=6000".into(),
        "--set=cluster.properties.heartbeat.interval.ms=300".into(),
        "--set=lease-term=6s".into(),
    ];
    let [mut first, mut second] = [(); 2].map(|()| job.spawn(&settings.each_ref().map(String::as_str)));
    let have = |rows: usize| {
        let copies = tables.each_ref().map(|(name, _)| cluster.table(&format!("copy_of_{name}")));
        copies.iter().all(|copy| copy.exists() && copy.dump().len() == rows)
    };
    first.wait_for_log("assigned 1 of 2 partitions");
    second.wait_for_log("assigned 1 of 2 partitions");
    second.wait_until("the snapshots", || have(1));
    first.signal(Signal::STOP);
    tables.iter().for_each(|(_, table)| table.write(&["insert id=2"]));
    second.wait_until("one worker to have all tables", || have(2));
    first.signal(Signal::CONT);
    second.stop(Signal::KILL);
    tables.iter().for_each(|(_, table)| table.write(&["delete id=1", "delete id=2"]));
    first.wait_until("the other to have them", || have(0));
}
