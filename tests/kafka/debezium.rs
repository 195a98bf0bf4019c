//! Real Debezium output from PostgreSQL must give PostgreSQL's own rows, for every reader.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::support::{
    fixture, hudi_rs, json_lines,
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
    let (topic, messages) = (Topic::create("customers", 1), fixture(&format!("debezium-postgres/{file}")));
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
        replicate(with_schema, "", "compaction.delta_commits: 0", true),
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

#[test]
#[ignore = "needs Kafka"]
fn a_column_that_is_added_with_a_default_stops_the_table_in_whichever_order_partitions_bring_it() {
    let event = |id: i64, has_tier: bool| {
        let (mut fields, mut row) = (vec![json!({"field": "id", "type": "int64", "default": 0})], json!({"id": id}));
        if has_tier {
            fields.push(json!({"field": "tier", "type": "string", "default": "basic"}));
            row["tier"] = "gold".into();
        }
        let schema = json!({"type": "struct", "fields": [{"field": "after", "type": "struct", "fields": fields}]});
        let event = json!({"schema": schema, "payload": {"after": row, "op": "c"}});
        Message::new(json!({"id": id}).to_string(), event.to_string()).partition(id as i32)
    };
    for first_has_tier in [false, true] {
        let topic = Topic::create("t", 2);
        let lake = Lake::from_topic(&topic, "debezium-json", "", "commit-interval: 20ms");
        topic.produce([event(0, first_has_tier)]);
        let mut running = lake.spawn(&[]);
        super::await_rows(&mut running, &lake, 1);
        topic.produce([event(1, !first_has_tier)]);
        running.wait().assert_error(&["`tier` was added with a default", "`columns: {tier: 'string'}`"]);
        assert_eq!(lake.ids(), [0]);
        if !first_has_tier {
            lake.run_once().assert_error(&["`tier` was added with a default"]);
        }
        lake.run("run", &["--once", "--set=tables.t.columns.tier=string"]).assert_success();
        assert_eq!(lake.ids(), [0, 1]);
    }
}
