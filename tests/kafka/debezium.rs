//! Real Debezium output from PostgreSQL must give PostgreSQL's own rows, for every reader.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::conformance::{Replica, all_sinks};
use crate::support::{
    fixture, hudi_rs,
    job::Job,
    json_lines,
    kafka::{Message, Topic},
    lake::Lake,
    rows::assert_same,
    spark::{self, Hudi, Step},
};

const TYPES: &str = "columns: {id: int, balance: 'decimal(12,2)', born: date, seen_at: timestamp(6), \
                     created_at: timestamp_ltz(6), avatar: bytes, tags: array<int>}";

/// Brings PostgreSQL's spellings and the readers' to one. No number passes through a float on our side.
fn normalized(mut row: Value) -> Value {
    for (name, value) in row.as_object_mut().unwrap().iter_mut().filter(|(_, value)| !value.is_null()) {
        let text = value.as_str().map_or_else(|| value.to_string(), str::to_owned);
        *value = match name.as_str() {
            "balance" | "score" if text.contains('.') => text.trim_end_matches('0').trim_end_matches('.').into(),
            "balance" | "score" => text.into(),
            "seen_at" | "created_at" => {
                let time: jiff::civil::DateTime = text.trim_end_matches('Z').parse().unwrap();
                time.to_string().into()
            }
            "profile" => serde_json::from_str(&text).unwrap(),
            "avatar" => match text.strip_prefix("\\x") {
                Some(hex) => {
                    let bytes = (0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap());
                    BASE64_STANDARD.encode(bytes.collect::<Vec<_>>()).into()
                }
                None => continue,
            },
            _ => continue,
        };
    }
    row
}

#[track_caller]
fn assert_final_rows(rows: Vec<Value>, reader: &str) {
    let expected: Vec<_> =
        json_lines(&fixture("debezium-postgres/customers.final.jsonl")).into_iter().map(normalized).collect();
    assert_same(rows.into_iter().map(normalized).collect(), &expected, reader);
}

fn replicate(file: &str, table: &str, sink: &str, restarts: bool) -> Lake {
    let topic = Topic::create("customers", 1);
    let messages = fixture(&format!("debezium-postgres/{file}"));
    let lake = Lake::from_topic(&topic, "debezium-json", table, sink);
    for lines in if restarts { messages.lines().collect() } else { vec![&*messages] } {
        topic.load(lines);
        lake.run("run", &["--once", "--set", "source.decimal.handling.mode=precise"]).assert_success();
    }
    lake
}

#[test]
#[ignore = "needs Kafka and Spark"]
fn the_sample_gives_the_final_rows_in_one_run_and_with_a_restart_after_every_message() {
    let with_schema = "customers.with-schema.tsv";
    let lakes = [
        replicate(with_schema, "", "", false),
        replicate(with_schema, "", "compaction.delta_commits: 0, compaction.async.enabled: false", true),
        // Rows change their partition, and deletes do not say theirs.
        replicate(
            with_schema,
            "",
            "hoodie.datasource.write.partitionpath.field: active, compaction.mode: synchronous",
            true,
        ),
        replicate("customers.no-schema.tsv", TYPES, "commit-rows: 1, compaction.delta_commits: 0", false),
    ];
    assert_eq!(lakes[1].instants(".deltacommit").len(), 42);
    for lake in &lakes {
        assert_final_rows(lake.rows(), "read");
    }
    for rows in hudi_rs::read(&lakes.each_ref().map(Lake::table)) {
        assert_final_rows(rows.unwrap(), "hudi-rs");
    }
    for hudi in Hudi::ALL {
        for table in spark::run(hudi, &lakes.each_ref().map(|lake| Step::read(lake.table()))) {
            let table = table.unwrap();
            for column in
                ["balance DECIMAL(12,2)", "born DATE", "seen_at TIMESTAMP", "avatar BINARY", "tags ARRAY<INT>"]
            {
                assert!(table.schema.contains(column), "{}", table.schema);
            }
            assert_final_rows(table.rows, hudi.version());
        }
    }
    let row = &lakes[0].rows()[8];
    let printed =
        ["visits", "balance", "score", "born", "seen_at", "created_at", "avatar"].map(|name| row[name].clone());
    let expected = json!([
        9_007_199_254_740_993_i64,
        "9999999999.99",
        "12345.678901",
        "2000-02-29",
        "2024-06-30T23:59:59.999999",
        "2024-07-01T06:59:59.500000Z",
        "AP8QgH8="
    ]);
    assert_eq!(json!(printed), expected);
}

#[test]
#[ignore = "needs Kafka"]
fn a_changed_key_takes_its_unchanged_values_along_even_across_a_compaction() {
    let topic = Topic::create("notes", 1);
    let lake =
        Lake::from_topic(&topic, "debezium-json", "", "compaction.mode: synchronous, compaction.delta_commits: 2");
    let event = |id: i64, op: &str, row: Value| {
        let side = if op == "d" { "before" } else { "after" };
        Message::new(json!({"id": id}).to_string(), json!({side: row, "op": op}).to_string())
    };
    let moved = event(2, "c", json!({"id": 2, "text": "__debezium_unavailable_value"}));
    for messages in [
        vec![event(1, "c", json!({"id": 1, "text": "long"}))],
        vec![event(1, "d", json!({"id": 1})), Message::tombstone(r#"{"id":1}"#)],
        vec![moved.header("__debezium.oldkey", r#"{"id":1}"#)],
    ] {
        topic.produce(messages);
        lake.run_once().assert_success();
    }
    assert_eq!(lake.instants(".commit").len(), 1);
    assert_eq!(lake.rows(), [json!({"id": 2, "text": "long"})]);
}

/// A row with `gold` in each of these columns, which have a default.
fn with_defaults(id: i64, partition: i32, columns: &[&str]) -> Message {
    let mut fields = vec![json!({"field": "id", "type": "int64", "default": 0})];
    let mut row = json!({"id": id});
    for column in columns {
        fields.push(json!({"field": column, "type": "string", "optional": true, "default": "basic"}));
        row[*column] = "gold".into();
    }
    let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
    let event = json!({"schema": schema, "payload": {"after": row, "op": "c"}});
    Message::new(json!({"id": id}).to_string(), event.to_string()).partition(partition)
}

fn source_of(topic: &Topic) -> String {
    let name = topic.name();
    let address = topic.address();
    format!("type: kafka, topic: {name}, properties.bootstrap.servers: '{address}', format: debezium-json")
}

#[test]
#[ignore = "needs Kafka"]
fn a_column_that_is_added_with_a_default_stops_the_table_in_whichever_order_partitions_bring_it() {
    let orders: [[&[&str]; 2]; 2] = [[&[], &["tier"]], [&["tier"], &[]]];
    for [first, second] in orders {
        for way_out in ["--set=tables.t.columns.tier=string", "--set=tables.t.exclude=tier"] {
            let topic = Topic::create("t", 2);
            let lake = Lake::from_topic(&topic, "debezium-json", "", "");
            topic.produce([with_defaults(0, 0, first)]);
            lake.run_once().assert_success();
            topic.produce([with_defaults(1, 1, second)]);
            for _ in 0..2 {
                lake.run_once().assert_error(&["`tier` was added with a default", "`columns: {tier: 'string'}`"]);
            }
            assert_eq!(lake.ids(), [0]);
            lake.run("run", &["--once", way_out]).assert_success();
            assert_eq!(lake.ids(), [0, 1]);
        }
    }
}

#[test]
#[ignore = "needs Kafka"]
fn a_dropped_column_with_a_default_is_not_missed_in_a_later_partition() {
    let topic = Topic::create("t", 2);
    let lake = Lake::from_topic(&topic, "debezium-json", "", "");
    for message in [with_defaults(0, 0, &["tier"]), with_defaults(1, 0, &[]), with_defaults(2, 1, &[])] {
        topic.produce([message]);
        lake.run_once().assert_success();
    }
    assert_eq!(lake.ids(), [0, 1, 2]);
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_table_that_was_created_beforehand_takes_the_defaults_of_its_first_rows() {
    let topic = Topic::create("t", 1);
    let replica = Replica::new(all_sinks(), &source_of(&topic), "t: {key: id, columns: {id: bigint}}");
    replica.run("create", &[]).assert_success();
    replica.run_once().assert_success();
    topic.produce([with_defaults(1, 0, &["tier"])]);
    replica.run_once().assert_success();
    replica.assert_read("t", &[json!({"id": 1, "tier": "gold"})]);
    topic.produce([with_defaults(2, 0, &["tier", "plan"])]);
    let log = replica.run_once().assert_code(1).stderr;
    assert_eq!(log.matches("`plan` was added with a default").count(), all_sinks().len(), "{log}");
}

#[test]
#[ignore = "needs Kafka"]
fn one_entry_lets_a_table_that_a_pattern_found_take_all_columns_that_were_added_with_defaults() {
    let topic = Topic::create("t", 1);
    let job = Job::new(&format!(
        "state: ./state\nsource: {{{}}}\ntables: {{'*': {{}}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}",
        source_of(&topic)
    ));
    topic.produce([with_defaults(1, 0, &[])]);
    job.run_once().assert_success();
    let full = |id| with_defaults(id, 0, &["tier", "plan"]);
    topic.produce([full(2)]);
    job.run_once().assert_error(&["`columns: {plan: 'string', tier: 'string'}`"]);
    // An incremental snapshot sends the older row again.
    topic.produce([full(1)]);
    let listed = ["--set=tables.t.columns.plan=string", "--set=tables.t.columns.tier=string"];
    job.run("run", &[&["--once"], &listed[..]].concat()).assert_success();
    let rows = json_lines(&job.run("read", &["--table", "t"]).assert_success().stdout);
    assert_same(rows, &[1, 2].map(|id| json!({"id": id, "tier": "gold", "plan": "gold"})), "read");
}
