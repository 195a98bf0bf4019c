//! The guide to merging shards, run with its own configs.

use serde_json::{Value, json};

use crate::support::{
    job::Job,
    json_lines,
    kafka::{self, Message, Topic},
    process::Finished,
    rows::assert_same,
};

const GUIDE: &str = include_str!("../../docs/guides/merging-shards.md");
const SHARDS: i64 = 64;
const TRUNCATED: &str = "one of the source tables that the table merges was truncated";

/// The config under a heading of the guide, with the shared broker's address.
fn config(heading: &str) -> String {
    let section = GUIDE.split_once(heading).expect("the heading").1;
    let block = section.split("```yaml\n").nth(1).and_then(|rest| rest.split("```").next()).expect("a config");
    block.replace("localhost:9092", kafka::address())
}

/// Runs the guide's commands, and returns the rows that `read` prints.
#[track_caller]
fn follow_guide(job: &Job, layers: &[&str]) -> Vec<Value> {
    let mut rows = Vec::new();
    for line in GUIDE.lines().filter_map(|line| line.strip_prefix("anabranch ")) {
        let words: Vec<_> = line.split('#').next().unwrap().split_whitespace().collect();
        let Finished { stdout, .. } = job.run(words[0], &[layers, &words[2..]].concat()).assert_success();
        if words[0] == "read" {
            rows = json_lines(&stdout);
        }
    }
    rows
}

fn shard(number: i64) -> String {
    format!("orders_{number:02}")
}

/// The topics of these shards, and the guide's job for them.
fn debezium_job(numbers: impl Iterator<Item = i64>) -> (Topic, Vec<Topic>, Job) {
    let archive = Topic::create("orders_archive", 1);
    archive.produce([debezium("orders_archive", "c", -1, 1)]);
    let topics = numbers.map(|number| archive.sibling(&shard(number), 1)).collect();
    let job = Job::new(&config("# Merge").replace(r"shop\.store", &format!(r"{}\.public", archive.prefix())));
    job.write("apart.yaml", config("## Ids that repeat"));
    (archive, topics, job)
}

/// `position` is the change's place in the binlog.
fn debezium(table: &str, op: &str, id: i64, position: i64) -> Message {
    let side = if op == "d" { "before" } else { "after" };
    let source = json!({"connector": "mysql", "name": "shop", "db": "store", "table": table, "server_id": 1,
        "file": "binlog.000001", "pos": position, "row": 0, "ts_ms": 1_700_000_000_000 + position});
    let event = json!({side: {"id": id, "note": table}, "source": source, "op": op});
    Message::new(json!({"id": id}).to_string(), event.to_string())
}

#[test]
#[ignore = "needs Kafka"]
fn ids_that_are_unique_keep_one_row_when_it_moves_to_another_shard() {
    let (_archive, topics, job) = debezium_job(0..SHARDS);
    for (number, topic) in (0..).zip(&topics) {
        topic.produce([debezium(&shard(number), "c", number, 10 + number)]);
    }
    let mut expected = Vec::from_iter((0..SHARDS).map(|id| json!({"id": id, "note": shard(id)})));
    // The insert reaches Kafka ahead of the delete.
    topics[0].produce([debezium(&shard(0), "c", 63, 200)]);
    topics[63].produce([debezium(&shard(63), "d", 63, 100), Message::tombstone(r#"{"id":63}"#)]);
    expected[63]["note"] = shard(0).into();
    assert_same(follow_guide(&job, &[]), &expected, "read");
}

#[test]
#[ignore = "needs Kafka"]
fn ids_that_repeat_stay_apart_and_a_truncate_of_one_shard_deletes_nothing() {
    let (archive, topics, job) = debezium_job(0..2);
    for (number, topic) in (0..).zip(&topics) {
        topic.produce([1, 2].map(|id| debezium(&shard(number), "c", id, id)));
    }
    assert_eq!(follow_guide(&job, &["apart.yaml"]).len(), 4);

    let new = archive.sibling(&shard(63), 1);
    new.produce([debezium(&shard(63), "c", 1, 3)]);
    topics[0].produce([debezium(&shard(0), "d", 1, 4)]);
    topics[1].produce([Message::tombstone(r#"{"id":2}"#)]);
    let expected = [(&topics[0], 0, 2), (&topics[1], 1, 1), (&new, 63, 1)]
        .map(|(topic, number, id)| json!({"shard": topic.name(), "id": id, "note": shard(number)}));
    assert_same(follow_guide(&job, &["apart.yaml"]), &expected, "read");

    topics[1].produce([Message::without_key(json!({"op": "t", "source": {"table": shard(1)}}).to_string())]);
    job.run("run", &["apart.yaml", "--once", "--set=source.on-truncate=apply"]).assert_error(&[TRUNCATED]);
    assert_same(follow_guide(&job, &["apart.yaml", "--set=source.on-truncate=skip"]), &expected, "read");
}

const APPLY: &str = "--set=source.on-truncate=apply";

/// A job whose table takes all that `source` has under the name `from`.
fn routed_job(source: &str, from: &str) -> Job {
    Job::new(&format!(
        "{{name: shards, state: ./state, source: {{{source}}}, tables: {{orders: {{from: '{from}', key: [id]}}}}, \
         sinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}}}"
    ))
}

fn topic_job(topic: &Topic, format: &str) -> Job {
    let servers = kafka::address();
    let source =
        format!("type: kafka, topic: {}, format: {format}, properties.bootstrap.servers: '{servers}'", topic.name());
    routed_job(&source, topic.name())
}

fn event(table: &str, op: &str, id: i64) -> String {
    json!({"after": (op == "c").then(|| json!({"id": id})), "source": {"db": "store", "table": table}, "op": op})
        .to_string()
}

fn insert(table: &str, id: i64) -> Message {
    Message::new(json!({"id": id}).to_string(), event(table, "c", id))
}

fn truncate(table: &str) -> Message {
    Message::without_key(event(table, "t", 0))
}

#[track_caller]
fn assert_ids(job: &Job, ids: &[i64]) {
    let expected = Vec::from_iter(ids.iter().map(|id| json!({"id": id})));
    assert_same(job.read("lake", "orders"), &expected, "read");
}

#[test]
#[ignore = "needs Kafka"]
fn a_truncate_in_one_topic_is_applied_only_if_all_rows_are_from_its_table() {
    for (other, earlier_run) in ["orders_00", "orders_01"].into_iter().flat_map(|other| {
        [None, Some(&["--once"][..]), Some(&["--once", APPLY][..])].map(|earlier_run| (other, earlier_run))
    }) {
        let topic = Topic::create("all", 2);
        let job = topic_job(&topic, "debezium-json");
        let began = jiff::Timestamp::now().as_millisecond() - 60_000;
        topic.produce([insert(other, 1).partition(1).timestamp(began)]);
        topic.produce([insert("orders_00", 2).partition(0).timestamp(began + 1)]);
        if let Some(arguments) = earlier_run {
            job.run("run", arguments).assert_success();
        }
        topic.produce([truncate("orders_00").partition(0), insert("orders_00", 3).partition(0)]);
        let run = job.run("run", &["--once", APPLY]);
        if other == "orders_00" {
            run.assert_success();
            assert_ids(&job, &[3]);
            continue;
        }
        run.assert_error(&[TRUNCATED, "`store.orders_00`", "`store.orders_01`", "`on-truncate: skip`"]);
        assert_ids(&job, &[1, 2]);
        job.run("run", &["--once", APPLY]).assert_error(&[TRUNCATED]);
        job.run("run", &["--once", "--set=source.on-truncate=skip"]).assert_success();
        assert_ids(&job, &[1, 2, 3]);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_truncate_after_records_that_are_gone_needs_the_positions_notes_or_a_topic_of_its_own() {
    const GONE: &str = "whether all rows are from it are gone";
    for (name, other, earlier_run, cause) in [
        ("all", "orders_01", &["--once", APPLY][..], Some(TRUNCATED)),
        ("all", "orders_00", &["--once", APPLY][..], None),
        ("all", "orders_00", &["--once"][..], Some(GONE)),
        ("store.orders_00", "orders_00", &["--once"][..], None),
    ] {
        let topic = Topic::create(name, 1);
        let job = topic_job(&topic, "debezium-json");
        topic.produce([insert(other, 1), insert("orders_00", 2)]);
        job.run("run", earlier_run).assert_success();
        topic.delete_records_before(0, 1);
        topic.produce([truncate("orders_00"), insert("orders_00", 3)]);
        let run = job.run("run", &["--once", APPLY]);
        let Some(cause) = cause else {
            run.assert_success();
            assert_ids(&job, &[3]);
            continue;
        };
        run.assert_error(&[cause]);
        assert_ids(&job, &[1, 2]);
        if cause == GONE {
            let new = topic_job(&topic, "debezium-json");
            new.run("run", &["--once", APPLY, "--set=source.scan.startup.mode=earliest-offset"]).assert_success();
            assert_ids(&new, &[3]);
        }
    }
}

#[test]
#[ignore = "needs Kafka"]
fn the_routers_mark_and_a_statements_database_tell_shards_of_one_name_apart() {
    let marked = |server: &str, id: i64| {
        let key = json!({"id": id, "__dbz__physicalTableIdentifier": format!("{server}.store.orders")});
        Message::new(key.to_string(), event("orders", "c", id))
    };
    let drop = |database: &str| {
        let event = json!({"database": database, "type": "ERASE", "isDdl": true, "sql": "DROP TABLE orders_00"});
        Message::without_key(event.to_string())
    };
    for (format, messages) in [
        ("debezium-json", [marked("east", 1), marked("west", 2), truncate("orders")]),
        ("canal-json", [canal("orders_00", "insert", 1), canal("orders_01", "insert", 2), drop("store")]),
        ("canal-json", [canal("orders_00", "insert", 1), canal("orders_00", "insert", 2), drop("other")]),
    ] {
        let topic = Topic::create("all", 1);
        let job = topic_job(&topic, format);
        topic.produce(messages);
        job.run("run", &["--once", APPLY]).assert_error(&[TRUNCATED]);
        assert_ids(&job, &[1, 2]);
    }
}

#[test]
fn a_truncate_in_a_file_is_applied_only_if_the_earlier_files_have_no_other_table() {
    for other in ["orders_00", "orders_01"] {
        let job = routed_job("type: file, path: ./in, format: debezium-json", "all");
        job.write("in/all/1.jsonl", event(other, "c", 1) + "\n");
        job.run_once().assert_success();
        job.write("in/all/2.jsonl", format!("{}\n{}\n", event("orders_00", "t", 0), event("orders_00", "c", 2)));
        let run = job.run("run", &["--once", APPLY]);
        if other == "orders_00" {
            run.assert_success();
            assert_ids(&job, &[2]);
        } else {
            run.assert_error(&[TRUNCATED]);
            assert_ids(&job, &[1]);
        }
    }
}

fn canal(table: &str, kind: &str, id: i64) -> Message {
    let event = json!({"database": "store", "table": table, "type": kind.to_uppercase(), "pkNames": ["id"],
        "mysqlType": {"id": "bigint"}, "data": [{"id": id.to_string()}]});
    Message::without_key(event.to_string())
}

fn maxwell(table: &str, kind: &str, id: i64) -> Message {
    let key = json!({"database": "store", "table": table, "pk.id": id});
    let event = json!({"database": "store", "table": table, "type": kind, "data": {"id": id}});
    Message::new(key.to_string(), event.to_string())
}

fn binlog_job(topic: &Topic, format: &str) -> Job {
    Job::new(&config("## Canal and Maxwell").replace("binlog", topic.name()).replace("canal-json", format))
}

#[test]
#[ignore = "needs Kafka"]
fn the_shards_in_one_topic_of_canal_or_maxwell_are_merged_without_its_other_tables() {
    for (format, message) in [("canal-json", canal as fn(&str, &str, i64) -> Message), ("maxwell-json", maxwell)] {
        let topic = Topic::create("binlog", 1);
        let job = binlog_job(&topic, format);
        topic.produce((0..SHARDS).map(|number| message(&shard(number), "insert", 1)));
        topic.produce([message("customers", "insert", 2)]);
        assert_eq!(follow_guide(&job, &[]).len(), 64, "{format}");
        topic.produce([message(&shard(0), "delete", 1)]);
        let expected = Vec::from_iter((1..SHARDS).map(|number| json!({"shard": shard(number), "id": 1})));
        assert_same(follow_guide(&job, &[]), &expected, format);
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_statement_that_empties_one_shard_in_a_mixed_topic_stops_the_table_whatever_its_key() {
    let statement = |kind: &str, database: &str, table: &str, sql: &str| {
        let event = json!({"database": database, "table": table, "type": kind, "isDdl": true, "sql": sql});
        Message::without_key(event.to_string())
    };
    for (message, cause) in [
        (statement("TRUNCATE", "store", "orders_01", "TRUNCATE orders_01"), TRUNCATED),
        (statement("ERASE", "store", "orders_01", "DROP TABLE orders_01"), "may have some of this table's rows"),
        (statement("QUERY", "store", "", "DROP DATABASE store"), "may have some of this table's rows"),
    ] {
        let topic = Topic::create("binlog", 1);
        let job = binlog_job(&topic, "canal-json");
        let settings = ["--set=tables.orders.key=id", "--set=source.on-truncate=apply"];
        let run = || job.run("run", &[&settings[..], &["--once"]].concat());
        topic.produce([
            canal("orders_00", "insert", 1),
            canal("orders_01", "insert", 2),
            statement("ERASE", "store", "customers", "DROP TABLE customers"),
            statement("QUERY", "scratch", "", "DROP DATABASE scratch"),
        ]);
        run().assert_success();
        topic.produce([message]);
        run().assert_error(&[cause]);
        assert_eq!(json_lines(&job.run("read", &settings).assert_success().stdout).len(), 2);
    }
}

#[test]
fn a_merge_within_a_topic_is_invalid_without_a_key() {
    let block = GUIDE.split("```yaml\n").find(|block| block.contains("canal-json")).unwrap();
    let job = Job::new(&block.split("```").next().unwrap().replace("key: [shard, id]", ""));
    assert!(job.run("validate", &[]).assert_code(2).stdout.contains("must state its key"));
}
