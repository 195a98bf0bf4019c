//! Wildcard entries in `tables`, tables that appear while the job runs, and tables that stay idle.

use serde_json::{Value, json};

use super::row;
use crate::{
    conformance::{Replica, all_sinks},
    kafka::await_group_offsets,
    support::{
        job::Job,
        kafka::{Message, Topic},
        process::{Running, Signal},
        wait,
    },
};

fn event(table: &str, row: &Value) -> Message {
    let source = json!({"db": "shop", "schema": table.split('.').next(), "table": table.split('.').nth(1)});
    Message::new(json!({"id": row["id"]}).to_string(), json!({"op": "c", "source": source, "after": row}).to_string())
}

fn source(topic: &Topic) -> String {
    let name = topic.name();
    let address = topic.address();
    format!("type: kafka, topic: {name}, format: debezium-json, properties.bootstrap.servers: '{address}'")
}

fn hudi_job(topic: &Topic, tables: &str, sink: &str) -> Job {
    let sinks = format!("{{lake: {{type: hudi, path: './lake/${{table}}', {sink}}}}}");
    Job::new(&format!("state: ./state\nsource: {{{}}}\ntables: {{{tables}}}\nsinks: {sinks}\n", source(topic)))
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_table_that_appears_while_the_job_runs_is_found_keyed_and_remembered() {
    let topic = Topic::create("all", 2);
    topic.produce([event("public.first", &row(1, 1)), event("public.skipped", &row(1, 1))]);
    let source = source(&topic) + ", scan.topic-partition-discovery.interval: 100ms";
    let replica =
        Replica::new(all_sinks(), &source, "'f*': {columns: {n: int}}, '*nd': {columns: {n: int}, rename: {n: m}}");
    let mut running = replica.spawn(&[]);
    running.wait_until("the first table", || replica.count("first") == 1);
    topic.produce([event("public.second", &row(7, 7)), event("public.first", &row(2, 2))]);
    running.wait_until("the second table", || replica.count("second") == 1 && replica.count("first") == 2);
    let log = running.stop(Signal::TERM).assert_success().stderr;
    assert!(
        log.contains("table second: found, with the key id") && log.contains("\"shop.public.skipped\" is not listed"),
        "{log}"
    );

    topic.produce([event("public.second", &row(7, 8))]);
    replica.run_once().assert_success();
    // Reading needs no source.
    drop(topic);
    replica.assert_rows("first", &[("id", "bigint"), ("n", "int")], &[row(1, 1), row(2, 2)]);
    replica.assert_read("second", &[json!({"id": 7, "m": 8})]);
}

#[test]
#[ignore = "needs Kafka"]
fn the_search_for_tables_skips_what_the_job_has_read_but_never_a_new_table() {
    let topic = Topic::create("all", 1);
    topic.produce([event("public.first", &row(1, 1))]);
    let job = hudi_job(&topic, "'*': {}", "commit-interval: 100ms");
    let mut command = job.command("run", &["--set=source.scan.topic-partition-discovery.interval=300ms"]);
    let mut running = Running::spawn(command.env("ANABRANCH_LOG", "debug"));
    wait::until("a look that fetches nothing twice", || {
        topic.produce([event("public.first", &row(1, 1))]);
        running.stderr().contains("the search for tables passes over")
    });
    topic.produce([event("public.second", &row(2, 2)), event("public.first", &row(1, 1))]);
    running.wait_until("the second table", || job.run("read", &["--table=second"]).stdout.lines().count() == 1);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn a_found_table_that_cannot_be_replicated_is_reported_and_the_others_go_on() {
    let topic = Topic::create("all", 1);
    let tables = ["public.orders", "audit.orders", "public.a/b", "public.items"];
    topic.produce(tables.map(|table| event(table, &row(1, table))));
    let job = hudi_job(&topic, "'*': {}", "tables: {items: {table.type: COPY_ON_WRITE}}");
    let log = job.run_once().assert_code(1).stderr;
    assert!(
        log.contains("\"shop.audit.orders\": its name `orders` is that of the table from `shop.public.orders`"),
        "{log}"
    );
    assert!(log.contains("\"a/b\" cannot be a table's name"), "{log}");
    assert_eq!(job.read("lake", "orders"), [row(1, "public.orders")]);
    let properties = std::fs::read_to_string(job.path("lake/items/.hoodie/hoodie.properties")).unwrap();
    assert!(properties.contains("COPY_ON_WRITE"));

    // The name stays with the table that had it first, whatever order a new search finds them in.
    job.run("run", &["--once", "--set=tables.x*.key=id"]).assert_code(1);
    assert_eq!(job.read("lake", "orders"), [row(1, "public.orders")]);

    let named = ["--set=tables.audited.from=audit.orders", "--set=tables.ab.from=a/b"];
    job.run("run", &[named[0], named[1], "--once"]).assert_success();
    assert!(job.run("read", &[named[0], "--table=audited"]).assert_success().stdout.contains("audit.orders"));
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_cannot_be_replicated_is_left_out_by_narrowing_the_topics() {
    let [good, keyless] = ["good", "keyless"].map(|name| Topic::create(name, 1));
    good.produce([event("public.good", &row(1, 1))]);
    let without_key = json!({"op": "c", "source": {"db": "shop", "table": "keyless"}, "after": row(1, 1)});
    keyless.produce([Message::new("null", without_key.to_string())]);
    let job = hudi_job(&good, "'*': {}", "");
    let both = format!("--set=source.topic={};{}", good.name(), keyless.name());
    job.run("run", &["--once", &both]).assert_error(&["the source names no key"]);
    job.run_once().assert_success();
    assert_eq!(job.read("lake", "good"), [row(1, 1)]);

    let empty = Topic::create("empty", 1);
    let checked = hudi_job(&empty, "'*': {}", "").run("validate", &["--connect", "--strict"]).assert_code(1);
    assert!(checked.stdout.contains("the source has none of the job's tables yet"), "{}", checked.stdout);
}

#[test]
#[ignore = "needs Kafka"]
fn an_idle_table_gets_no_commits_and_its_position_still_outruns_retention() {
    let topic = Topic::create("all", 1);
    let job = hudi_job(&topic, "busy: {key: [id]}, idle: {key: [id]}, unborn: {key: [id]}", "");
    let commits = |table: &str| {
        let timeline =
            [".hoodie", ".hoodie/timeline"].map(|folder| std::fs::read_dir(job.path("lake").join(table).join(folder)));
        let names = timeline.into_iter().flatten().flatten().flatten().map(|entry| entry.file_name());
        names.filter(|name| name.to_string_lossy().ends_with(".deltacommit")).count()
    };
    topic.produce([event("public.idle", &row(1, 1))]);
    for round in 1..=3 {
        topic.produce([event("public.busy", &row(round, round))]);
        job.run_once().assert_success();
        topic.delete_records_before(0, round + 1);
    }
    assert_eq!(["busy", "idle", "unborn"].map(commits), [3, 1, 0]);
    await_group_offsets(&job, &topic, "anabranch-anabranch", &[(0, 4)]);
}

fn first_rows(tables: std::ops::Range<usize>) -> impl Iterator<Item = Message> {
    tables.map(|table| event(&format!("public.t{table}"), &row(1, 1)))
}

#[cfg(target_os = "linux")]
#[test]
#[ignore = "needs Kafka"]
fn threads_and_open_files_do_not_grow_with_the_tables() {
    const TABLES: usize = 120;
    let topic = Topic::create("all", 1);
    topic.produce(first_rows(0..1));
    let job = hudi_job(&topic, "'*': {}", "commit-interval: 100ms");
    let mut running = job.spawn(&["--set=source.scan.topic-partition-discovery.interval=300ms"]);
    let has_commit = |table: usize| {
        let timeline = std::fs::read_dir(job.path(format!("lake/t{table}/.hoodie"))).into_iter().flatten().flatten();
        timeline.map(|entry| entry.path()).any(|path| path.extension().is_some_and(|it| it == "deltacommit"))
    };
    running.wait_until("the first table", || has_commit(0));
    topic.produce(first_rows(1..TABLES));
    running.wait_until("all tables", || (0..TABLES).all(has_commit));
    let process = running.id();
    let count = |what: &str| std::fs::read_dir(format!("/proc/{process}/{what}")).unwrap().count();
    let cores = std::thread::available_parallelism().unwrap().get();
    running.wait_until("few threads and open files", || count("task") < 60 + cores && count("fd") < 100);

    let rival = hudi_job(&topic, &format!("t{}: {{key: id}}", TABLES - 1), "");
    let same_lake = format!("--set=sinks.lake.path={}/${{table}}", job.path("lake").display());
    rival.run("run", &["--once", &same_lake]).assert_error(&[&format!("is in use by process {process}")]);
    running.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka"]
fn tables_that_cannot_fit_into_memory_are_refused_with_a_limit_that_works() {
    let topic = Topic::create("all", 1);
    topic.produce(first_rows(0..1));
    let job = hudi_job(&topic, "'*': {}", "commit-interval: 100ms");
    let small = "--set=memory-limit=64mb";
    let mut running = job.spawn(&[small, "--set=source.scan.topic-partition-discovery.interval=100ms"]);
    let count = |table| job.run("read", &["--table", table]).stdout.lines().count();
    running.wait_until("the first table", || count("t0") == 1);
    topic.produce(first_rows(1..60));
    running.wait_for_log("`memory-limit` is too small");
    topic.produce([event("public.t0", &row(2, 2))]);
    running.wait_until("the first table to go on", || count("t0") == 2);
    running.stop(Signal::TERM).assert_code(1);

    let log = job.run("run", &["--once", small]).assert_code(1).stderr;
    let needed = log.split("at least ").nth(1).and_then(|rest| rest.split_whitespace().next()).expect(&log);
    job.run("run", &["--once", &format!("--set=memory-limit={needed}")]).assert_success();
    assert_eq!(count("t59"), 1);
}

#[test]
fn a_pattern_needs_a_target_for_each_table_and_a_source_that_can_find_them() {
    let config = |source: &str, path: &str| {
        format!("source: {{{source}}}\ntables: {{'*': {{}}}}\nsinks: {{lake: {{type: hudi, path: '{path}'}}}}\n")
    };
    let kafka = "type: kafka, topic-pattern: '.*', format: debezium-json, properties.bootstrap.servers: 'localhost:1'";
    let problems = |config: String| Job::new(&config).run("validate", &[]).stdout;
    assert!(problems(config(kafka, "lake/${table}")).contains("no problems"));
    assert!(problems(config(kafka, "lake")).contains("more than one table that matches `*`"));
    assert!(
        problems(config("type: file, path: in, format: json", "lake/${table}"))
            .contains("cannot find tables by a pattern")
    );
}
