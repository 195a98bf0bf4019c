//! The manual's steps for moving clients to a standby and back, and the mistakes that are made on the way.

use jiff::Timestamp;
use serde_json::Value;

use super::mirror::{Mirror, SLOWLY, assert_fails};
use crate::support::{
    job::{Job, anabranch},
    kudu::Cluster,
    process::{self, Finished, Running, Signal},
    proxy::Proxy,
};

const MANUAL: &str = include_str!("../../docs/guides/kudu-standby.md");
const PROMOTED: &str = "has been promoted";
const WRONG_WAY: &str = "is a standby of the sink";

/// Runs a command as the manual's steps have it, in a folder with `job.yaml` and `back.yaml`.
#[track_caller]
fn step(folder: &Job, line: &str) -> Finished {
    let steps = MANUAL.split("\n## ").find(|section| section.starts_with("Failing over")).unwrap();
    assert!(steps.contains(&format!("`{line}`")), "the steps lack {line:?}");
    // The steps that go on until they are stopped end here when the sink has caught up.
    let once = line.ends_with("--resync").then_some("--once");
    process::run(anabranch().current_dir(folder.path("")).args(line.split(' ').skip(1)).args(once))
}

#[test]
#[ignore = "needs Kudu"]
fn clients_move_to_the_standby_and_back_by_the_manuals_steps() {
    let first = Cluster::private(1, &[]);
    let second = Cluster::private(1, &[]);
    let config = |name: &str, from: &Cluster, to: &Cluster| {
        let from = from.masters();
        let to = to.masters();
        format!(
            "name: {name}\nstate: ./state\nsource: {{type: kudu, masters: '{from}', safety-margin: 0}}\n\
             tables: {{'*': {{}}}}\nsinks: {{standby: {{type: kudu, masters: '{to}', create-table: true}}}}\n"
        )
    };
    let folder = Job::new(&config("job", &first, &second));
    folder.write("back.yaml", config("back", &second, &first));
    let primary = first.table("orders");
    let standby = second.table("orders");
    primary.create("id:int64:key v:string");
    primary.write(&["insert id=1..2 v=first"]);
    let before = Timestamp::now();
    step(&folder, "anabranch run job.yaml --once").assert_success();

    primary.write(&["update id=1 v=lost", "insert id=3 v=lost"]);
    first.kill("master-0");
    let status: Value = folder.run("status", &["--format=json"]).stdout.parse().unwrap();
    let complete_until: Timestamp = status["tables"][0]["complete_until"].as_str().unwrap().parse().unwrap();
    assert!((before..Timestamp::now()).contains(&complete_until), "{status}");
    let promoted = step(&folder, "anabranch promote job.yaml --sink standby").assert_success().stdout;
    assert_eq!(promoted, format!("kudu://{}/orders: promoted\n", second.masters()));
    standby.write(&["update id=1 v=standby", "delete id=2"]);

    first.start_killed();
    assert_fails(folder.run_once(), &[PROMOTED]);
    step(&folder, "anabranch run back.yaml --resync").assert_success();
    assert_eq!(primary.dump(), [r#"id=1 v="standby""#]);
    assert_fails(folder.run("run", &["--once", "--resync"]), &[WRONG_WAY]);

    standby.write(&["insert id=4 v=standby"]);
    step(&folder, "anabranch run back.yaml --once").assert_success();
    step(&folder, "anabranch verify back.yaml").assert_success();
    step(&folder, "anabranch promote back.yaml --sink standby").assert_success();
    primary.write(&["update id=4 v=primary"]);
    step(&folder, "anabranch run job.yaml --resync").assert_success();
    assert_fails(step(&folder, "anabranch run back.yaml --once"), &[PROMOTED]);
    primary.write(&["delete id=1"]);
    let finished = folder.run_once().assert_success();
    assert!(!finished.stderr.contains("anabranch_roles"), "{}", finished.stderr);
    assert_eq!([primary.dump(), standby.dump()], [[r#"id=4 v="primary""#]; 2]);
}

#[test]
#[ignore = "needs Kudu"]
fn no_standby_is_copied_to_its_primary_or_to_that_ones_primary_until_it_is_promoted() {
    let mirror = Mirror::of("id:int64:key v:string");
    let last = Cluster::shared().new_table();
    mirror.source.write(&["insert id=1 v=old"]);
    mirror.sync(&[]);
    let copy = |from: &str, to: &str| {
        let [name, from, to] =
            [format!("name={from}-{to}"), format!("tables.t.from={from}"), format!("sinks.copy.table-name={to}")];
        mirror.once(&[&name, &from, &to, "--resync"])
    };
    copy(mirror.sink.name(), last.name()).assert_success();
    mirror.source.write(&["update id=1 v=new"]);
    for standby in [&mirror.sink, &last] {
        assert_fails(copy(standby.name(), mirror.source.name()), &[WRONG_WAY, "anabranch promote"]);
    }
    mirror.sync(&[]);
    assert_eq!(mirror.source.dump(), [r#"id=1 v="new""#]);

    mirror.run("promote", &[]).assert_success();
    mirror.sink.write(&["insert id=2 v=promoted"]);
    copy(mirror.sink.name(), mirror.source.name()).assert_success();
    assert_eq!(mirror.source.dump(), [r#"id=1 v="new""#, r#"id=2 v="promoted""#]);
}

#[test]
#[ignore = "needs Kudu"]
fn a_promotion_ends_the_writes_of_a_running_job_and_of_a_running_resync_at_once() {
    for flag in ["--once", "--resync"] {
        let mirror = Mirror::of("id:int64:key v:string");
        mirror.source.write(&["insert id=1..30000 v=x"]);
        let mut running = mirror.start(&[SLOWLY[0], flag]);
        running.wait_until("a first row", || mirror.sink.exists() && !mirror.sink.dump().is_empty());
        running.signal(Signal::STOP);
        mirror.run("promote", &["--sink=copy"]).assert_success();
        let rows = mirror.sink.dump().len();
        running.signal(Signal::CONT);
        assert_fails(running.wait(), &[PROMOTED]);
        assert!(rows < 30000);
        assert_eq!(mirror.sink.dump().len(), rows);
    }
}

#[test]
#[ignore = "needs Kudu"]
fn a_promoted_table_is_safe_from_an_idle_job_a_new_state_and_a_repair_until_a_resync() {
    let mirror = Mirror::of("id:int64:key");
    mirror.sync(&[]);
    let mut running = mirror.start(&[]);
    let (end, _) = mirror.checkpoint();
    running.wait_until("another window", || mirror.checkpoint().0 > end);
    mirror.run("promote", &[]).assert_success();
    assert_fails(running.wait(), &[PROMOTED, "--resync"]);
    assert!(mirror.run("promote", &[]).assert_success().stdout.contains("was promoted before"));
    assert_fails(mirror.once(&["state=./new"]), &[PROMOTED]);
    assert!(mirror.run("validate", &["--connect"]).assert_code(1).stdout.contains(PROMOTED));

    mirror.sink.write(&["insert id=1"]);
    assert_fails(mirror.run("verify", &["--repair"]), &[PROMOTED]);
    assert_eq!(mirror.sink.dump(), ["id=1"]);
    mirror.sync(&["--resync"]);
    mirror.sync(&[]);
}

#[test]
#[ignore = "needs Kudu"]
fn only_a_standby_that_exists_is_promoted() {
    let mirror = Mirror::of("id:int64:key");
    assert_fails(mirror.run("promote", &[]), &["has no table", mirror.sink.name()]);
    let lake = ["--set=sinks.lake.type=hudi", "--set=sinks.lake.path=./lake"];
    assert!(mirror.run("promote", &lake).assert_code(2).stderr.contains("choose one with --sink"));
    assert_fails(mirror.run("promote", &[&lake[..], &["--sink=lake"]].concat()), &["only a Kudu sink"]);
}

#[test]
#[ignore = "needs Kudu"]
fn without_the_primary_the_recorded_tables_are_promoted_and_the_other_entries_are_named() {
    let mirror = Mirror::of("id:int64:key");
    mirror.sync(&[]);
    let lost = Proxy::start();
    lost.hold(true);
    let masters = format!("--set=source.masters={}", lost.address());
    let other = Mirror::of("id:int64:key");
    other.sync(&[]);
    let from = format!("--set=tables.added.from={}", other.source.name());
    let to = format!("--set=sinks.copy.tables.added.table-name={}", other.sink.name());
    let start =
        |command: &str, argument: &str| Running::spawn(&mut mirror.command(command, &[&masters, &from, &to, argument]));
    // Both wait for the masters until their time is up.
    let status = start("status", "--format=json");
    let promote = start("promote", "--sink=copy");

    let finished = promote.wait();
    assert!(finished.stdout.ends_with(&format!("{}: promoted\n", mirror.sink.name())), "{finished:?}");
    assert_fails(finished, &["not promoted", "the entry `added`", "an entry with `key`"]);
    assert_fails(mirror.once(&[]), &[PROMOTED]);
    let promoted = start("promote", "--set=tables.added.key=id").wait().assert_success().stdout;
    assert!(promoted.contains(&format!("{}: promoted\n", other.sink.name())), "{promoted}");

    let tables = status.wait().assert_code(1).stdout.parse::<Value>().unwrap()["tables"].take();
    assert!(tables[0]["complete_until"].is_string() && tables[1]["table"] == "added", "{tables}");
}
