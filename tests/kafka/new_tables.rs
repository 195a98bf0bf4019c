//! Where a table starts that appears late in a topic which mixes tables.

use serde_json::json;

use crate::support::{
    job::Job,
    json_lines,
    kafka::{self, Message, Topic},
    process::{Running, Signal},
    rows::ids,
    wait,
};

/// A read warns of the table `other` when it meets it, so the warning shows that the topic's start was read.
const READ_THE_START: &str = "\"shop.other\" is not listed";

fn job(topic: &Topic, format: &str) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kafka, topic: {}, properties.bootstrap.servers: '{}', format: {format}, \
         scan.topic-partition-discovery.interval: 100ms}}\ntables: {{'t*': {{key: id}}}}\n\
         sinks: {{lake: {{type: hudi, path: './lake/${{table}}', commit-interval: 20ms}}}}",
        topic.name(),
        kafka::address()
    ))
}

pub(super) fn event(table: &str, id: i64) -> Message {
    let event = json!({"after": {"id": id}, "source": {"db": "shop", "table": table}, "op": "c"});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

fn ids_in(job: &Job, table: &str, arguments: &[&str]) -> Vec<i64> {
    ids(json_lines(&job.run("read", &[&["--table", table], arguments].concat()).stdout))
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_table_starts_where_the_search_that_found_it_began() {
    let topic = Topic::create("all", 1);
    topic.produce([event("gone", 0), event("other", 0), event("t_old", 1)]);
    topic.delete_records_before(0, 1);
    let job = job(&topic, "debezium-json, scan.startup.mode: earliest-offset");
    assert!(job.run_once().assert_success().stderr.contains(READ_THE_START));

    // The run that finds the table commits nothing for it, as if it had crashed.
    topic.produce([event("t_new", 2), event("t_old", 3)]);
    job.write("lake/t_new", "a file in the table's way");
    job.run_once().assert_code(1);
    std::fs::remove_file(job.path("lake/t_new")).unwrap();
    topic.produce([event("t_new", 4)]);
    assert!(!job.run_once().assert_success().stderr.contains(READ_THE_START));
    assert_eq!(["t_old", "t_new"].map(|table| ids_in(&job, table, &[])), [[1, 3], [2, 4]]);

    let added = ["--set=sinks.added.type=hudi", "--set=sinks.added.path=./added/${table}"];
    job.run("run", &["--once", added[0], added[1]]).assert_success();
    let in_added = |table| ids_in(&job, table, &["--sink=added", added[0], added[1]]);
    assert_eq!(["t_old", "t_new"].map(in_added), [[1, 3], [2, 4]]);
}

#[test]
#[ignore = "needs Kafka"]
fn the_workers_of_a_group_start_a_new_table_late_too() {
    let topic = Topic::create("all", 2);
    let in_both = |table, id| [0, 1].map(|partition| event(table, id + i64::from(partition)).partition(partition));
    topic.produce(in_both("other", 0).into_iter().chain(in_both("t_old", 1)));
    let job = job(&topic, "debezium-json, properties.heartbeat.interval.ms: 300");
    let group = format!("--set=cluster.group={}", topic.prefix());
    let settings = [
        &group,
        "--set=sinks.lake.hoodie.write.table.version=9",
        "--set=sinks.lake.hoodie.write.concurrency.mode=NON_BLOCKING_CONCURRENCY_CONTROL",
        "--set=work-unit=partition",
    ];
    job.run("run", &[&["--once"], &settings[..]].concat()).assert_success();
    let mut workers = [(); 2].map(|()| job.spawn(&settings));
    workers.iter_mut().for_each(|worker| worker.wait_for_log("assigned 1 of 2 partitions"));
    topic.produce(in_both("t_new", 3));
    workers[0].wait_until("the new table", || ids_in(&job, "t_new", &settings) == [3, 4]);
    for worker in workers {
        let log = worker.stop(Signal::TERM).assert_success().stderr;
        assert!(!log.contains(READ_THE_START), "{log}");
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_table_that_was_listed_or_left_out_is_read_whole_once_a_pattern_finds_it() {
    let topic = Topic::create("all", 1);
    topic.produce([event("t_old", 0), event("t_listed", 1), event("other", 2), event("t_old", 0)]);
    let job = job(&topic, "debezium-json");
    let listed = ["--once", "--set=tables.renamed.from=t_listed", "--set=tables.renamed.key=id"];
    job.run("run", &listed).assert_success();
    topic.produce([event("t_listed", 3)]);
    job.run_once().assert_success();
    assert_eq!(ids_in(&job, "t_listed", &[]), [1, 3]);

    topic.produce([event("other", 4)]);
    let wider = "--set=tables.o*.key=id";
    job.run("run", &["--once", wider]).assert_success();
    assert_eq!(ids_in(&job, "other", &[wider]), [2, 4]);
}

#[test]
#[ignore = "needs Kafka"]
fn what_the_search_knew_of_a_topic_does_not_hold_once_that_is_recreated() {
    let topic = Topic::create("all", 1);
    topic.produce([event("t_old", 1), event("t_old", 2)]);
    let job = job(&topic, "debezium-json");
    job.run_once().assert_success();
    topic.recreate();
    topic.produce([3, 4, 5, 6].map(|id| event("t_new", id)));
    let elsewhere = "--set=sinks.lake.path=./again/${table}";
    job.run("run", &["--once", elsewhere]).assert_success();
    assert_eq!(ids_in(&job, "t_new", &[elsewhere]), [3, 4, 5, 6]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_new_table_still_meets_a_statement_about_it_that_came_before_its_first_row() {
    let row = |table: &str| {
        let row = json!({"database": "shop", "table": table, "type": "insert", "data": {"id": 1}});
        Message::without_key(row.to_string())
    };
    let topic = Topic::create("all", 1);
    topic.produce([row("t_old")]);
    let job = job(&topic, "maxwell-json");
    let mut command = job.command("run", &[]);
    let mut running = Running::spawn(command.env("ANABRANCH_LOG", "debug"));
    running.wait_until("the first table", || ids_in(&job, "t_old", &[]) == [1]);
    let sql = "RENAME TABLE staging TO t_renamed";
    let statement = json!({"database": "shop", "table": "staging", "type": "table-alter", "sql": sql});
    topic.produce([Message::without_key(statement.to_string())]);
    let passes = |log: String| log.matches("the search for tables passes over").count();
    let before = passes(running.stderr());
    wait::until("searches after the statement", || {
        topic.produce([row("t_old")]);
        passes(running.stderr()) > before + 1
    });
    topic.produce([row("t_renamed")]);
    running.wait_for_log("no change brings that to the sinks");
    running.stop(Signal::TERM).assert_code(1);
}
