//! An excluded column stays out of the sinks, also if it is mistyped or renamed, and out of dead letters and messages.

use std::{fs, path::Path, sync::Arc};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{
    conformance::{Replica, all_sinks, stated},
    support::{
        job::Job,
        json_lines,
        kafka::{Message, Topic},
        lake::Lake,
        process::Finished,
        rows::{delete, lines, upsert},
    },
};

const PRIVATE: &str = "4111-private";
const SET_ASIDE: [&str; 3] =
    ["--set=on-bad-record=dead-letter", "--set=state=state", "--set=dead-letters.max-percent=100"];

/// The formats of files. `stated` is Debezium's JSON with schemas.
const FORMATS: [&str; 7] = ["stated", "debezium-json", "canal-json", "maxwell-json", "json", "csv", "parquet"];

fn lake(format: &str, table: &str) -> Lake {
    let sink = "hoodie.datasource.write.operation: upsert";
    Lake::from_files(if format == "stated" { "debezium-json" } else { format }, table, sink)
}

/// Writes the file `<id>` with one row, which has `id` and then `columns` of text.
fn add(lake: &Lake, format: &str, id: i64, columns: &[(&str, &str)]) {
    let mut row = json!({"id": id});
    columns.iter().for_each(|(name, value)| row[*name] = json!(value));
    let names = columns.iter().map(|(name, _)| *name);
    let text = match format {
        "stated" => {
            let fields: Vec<_> = [("id", "int64")].into_iter().chain(names.map(|name| (name, "string"))).collect();
            lines(&[stated(&fields, row)])
        }
        "debezium-json" => lines(&[json!({"after": row, "op": "c", "source": {"query": row.to_string()}})]),
        "canal-json" => lines(&[json!({"type": "INSERT", "table": "t", "data": [row], "sql": row.to_string()})]),
        "maxwell-json" => lines(&[json!({"type": "update", "table": "t", "data": row, "old": row})]),
        "json" => lines(&[row]),
        "csv" => {
            let values: Vec<_> = columns.iter().map(|(_, value)| *value).collect();
            format!("id,{}\n{id},{}\n", Vec::from_iter(names).join(","), values.join(","))
        }
        _ => return lake.write(&format!("t/{id}"), parquet(id, columns)),
    };
    lake.write(&format!("t/{id}"), text);
}

fn parquet(id: i64, columns: &[(&str, &str)]) -> Vec<u8> {
    let array = |value: &str| -> ArrayRef {
        match value.parse::<i64>() {
            Ok(number) => Arc::new(Int64Array::from(vec![number])),
            Err(_) => Arc::new(StringArray::from(vec![value])),
        }
    };
    let others = columns.iter().map(|(name, value)| (*name, array(value)));
    let key = ("id", Arc::new(Int64Array::from(vec![id])) as ArrayRef);
    let rows = RecordBatch::try_from_iter([key].into_iter().chain(others)).unwrap();
    let mut writer = parquet::arrow::ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
    writer.write(&rows).unwrap();
    writer.into_inner().unwrap()
}

fn once(job: &Job, settings: &[&str]) -> Finished {
    job.run("run", &[settings, &["--once"]].concat())
}

/// What `read` prints, or nothing if there is no table.
fn stored(lake: &Lake) -> String {
    lake.run("read", &[]).stdout
}

#[test]
fn a_name_that_nearly_matches_stops_the_table_in_every_format() {
    let slips = ["EMAIL", "e_mail", "emial", "'E*'", "public.users.email", "Email", "emails"];
    for (format, slip) in FORMATS.into_iter().zip(slips) {
        let lake = lake(format, &format!("columns: {{id: bigint}}, exclude: [{slip}]"));
        add(&lake, format, 1, &[("email", PRIVATE), ("town", "Bonn")]);
        let report = lake.run("validate", &["--connect"]).assert_code(1).stdout;
        assert!(report.contains("nearly matches the column `email`"), "{report}");
        lake.run_once().assert_error(&["nearly matches the column `email`", r#"add "email" to `exclude`"#]);
        assert_eq!(stored(&lake), "", "{format}");

        let fixed = format!("--set=tables.t.exclude=[{slip}, email]");
        lake.run("validate", &["--connect", "--strict", &fixed]).assert_success();
        once(&lake, &[&fixed]).assert_success();
        assert_eq!(lake.rows(), [json!({"id": 1, "town": "Bonn"})], "{format}");
    }
}

#[test]
fn the_name_that_a_column_has_in_the_sinks_is_a_slip_too_and_include_lets_it_pass() {
    let lake = lake("json", "rename: {mail: contact}");
    lake.load(&[json!({"id": 1, "mail": "a"})]);
    let excluded = "--set=tables.t.exclude=contact";
    lake.add(&[json!({"id": 2, "mail": "b"})]);
    once(&lake, &[excluded]).assert_error(&["`exclude` has `contact`", r#"set `include: ["*", "mail"]`"#]);
    once(&lake, &[excluded, r#"--set=tables.t.include=["*", "mail"]"#]).assert_success();
    assert_eq!(lake.rows(), [json!({"id": 1, "contact": "a"}), json!({"id": 2, "contact": "b"})]);
    // With nothing left to read, the remembered columns show a slip.
    let report = lake.run("validate", &["--connect", "--set=tables.t.exclude=MAIL"]).assert_code(1).stdout;
    assert!(report.contains("nearly matches the column `mail`"), "{report}");
}

#[test]
fn a_renamed_column_stops_the_table_in_every_format_also_after_a_restart() {
    for format in FORMATS {
        let lake = lake(format, "columns: {id: bigint}, exclude: ['card*']");
        add(&lake, format, 1, &[("card", PRIVATE), ("town", "Bonn")]);
        lake.run_once().assert_success();
        add(&lake, format, 2, &[("pan", PRIVATE), ("town", "Ulm")]);
        let cause = "column `pan` is new, and may be the excluded `card`";
        assert!(lake.run("validate", &["--connect"]).assert_code(1).stdout.contains(cause), "{format}");
        lake.run_once().assert_error(&[cause]);
        once(&lake, &SET_ASIDE).assert_error(&[cause]);
        assert_eq!(lake.rows(), [json!({"id": 1, "town": "Bonn"})], "{format}");

        // Once that is answered, other new columns are no suspects.
        add(&lake, format, 3, &[("pan", PRIVATE), ("town", "Kiel"), ("note", "n")]);
        once(&lake, &["--set=tables.t.exclude=card*,pan"]).assert_success();
        assert_eq!(lake.ids(), [1, 2, 3], "{format}");
        assert!(!stored(&lake).contains(PRIVATE), "{format}");
    }
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_rename_in_another_partition_stops_every_sink_and_a_seek_does_not_let_it_in() {
    let topic = Topic::create("t", 2);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id], exclude: [card]");
    let send = |partition, rows: &[Value]| {
        topic.produce(rows.iter().map(|row| Message::new("k", upsert(row.clone()).to_string()).partition(partition)));
    };
    send(0, &[json!({"id": 1, "n": 1, "card": PRIVATE})]);
    replica.run_once().assert_success();
    send(1, &[json!({"id": 2, "n": 2}), json!({"id": 3, "n": 3, "pan": "p"})]);
    let stops = || replica.run_once().assert_code(1).stderr.matches("column `pan` is new").count();
    assert_eq!(stops(), all_sinks().len());
    let mut rows = vec![json!({"id": 1, "n": 1}), json!({"id": 2, "n": 2})];
    replica.assert_rows("t", &[("id", "bigint"), ("n", "bigint")], &rows);
    assert!(!replica.run("read", &["--sink=hudi"]).stdout.contains("pan"));

    for sink in all_sinks() {
        replica.run("seek", &["--sink", sink.name(), "--to=latest"]).assert_success();
    }
    send(0, &[json!({"id": 4, "n": 4, "pan": "p"}), json!({"id": 5, "n": 5, "note": "x"})]);
    assert_eq!(stops(), all_sinks().len());
    once(&replica, &[r#"--set=tables.t.include=["*", "pan"]"#]).assert_success();
    rows.extend([json!({"id": 4, "n": 4, "pan": "p"}), json!({"id": 5, "n": 5, "note": "x"})]);
    replica.assert_read("t", &rows);
}

#[test]
fn a_rename_is_seen_by_a_sink_that_remembers_no_columns_yet() {
    let lake = lake("json", "include: [town]");
    lake.load(&[json!({"id": 1, "town": "Bonn", "card": PRIVATE})]);
    lake.add(&[json!({"id": 2, "town": "Ulm", "pan": PRIVATE})]);
    for _ in 0..2 {
        once(&lake, &["--set=tables.t.include=*", "--set=tables.t.exclude=card"]).assert_error(&["`pan` is new"]);
    }
    assert_eq!(lake.ids(), [1]);
}

#[test]
fn columns_that_come_and_go_beside_an_excluded_one_stop_nothing() {
    let id = ("id", "int64");
    let card = ("card", "string");
    let note = ("note", "string");
    let with_card = |id: i64| json!({"id": id, "card": PRIVATE});
    let with_note = |id: i64| json!({"id": id, "note": "n"});
    let with_both = json!({"id": 3, "card": null, "note": "n", "card_type": "visa", "cart": 1});
    for (format, records) in [
        ("json", vec![with_note(2), with_card(3)]),
        ("debezium-json", vec![delete(json!({"id": 9})), upsert(json!({"id": 2})), upsert(with_both)]),
        ("stated", vec![stated(&[id], json!({"id": 2})), stated(&[id, note], with_note(3))]),
    ] {
        let lake = lake(format, "exclude: [card, ssn]");
        lake.load(&[match format {
            "json" => with_card(1),
            "stated" => stated(&[id, card], with_card(1)),
            _ => upsert(with_card(1)),
        }]);
        lake.load(&records);
        assert_eq!(lake.ids(), [1, 2, 3], "{format}");
        assert!(stored(&lake).contains(r#""note":"n""#) && !stored(&lake).contains(PRIVATE), "{format}");
        lake.run("verify", &[]).assert_success();
    }
}

fn mixed_job(topic: &Topic, tables: &str) -> Job {
    Job::new(&format!(
        "state: ./state\nsource: {{type: kafka, topic: {}, format: debezium-json, properties.bootstrap.servers: '{}'}}\n\
         tables: {{{tables}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}",
        topic.name(),
        topic.address()
    ))
}

fn event(table: &str, key: &str, row: Value) -> Message {
    let source = json!({"db": "shop", "schema": "public", "table": table});
    Message::new(json!({key: row[key]}).to_string(), json!({"op": "c", "source": source, "after": row}).to_string())
}

#[test]
#[ignore = "needs Kafka"]
fn a_pattern_stops_only_the_table_whose_key_it_would_exclude() {
    let topic = Topic::create("all", 1);
    let job = mixed_job(&topic, "'*': {exclude: [email, user_ip]}");
    let order = json!({"id": 1, "user_id": 7, "email_sent": true});
    topic.produce([event("users", "id", json!({"id": 1, "email": PRIVATE})), event("orders", "id", order.clone())]);
    job.run("validate", &["--connect", "--strict"]).assert_success();
    job.run_once().assert_success();
    topic.produce([event("orders", "id", json!({"id": 2, "note": "new"}))]);
    topic.produce([event("readers", "email", json!({"id": 1, "email": PRIVATE}))]);
    job.run_once().assert_error(&["table readers", "`email`, which is part of the source's key", "set a `key`"]);
    assert_eq!((job.read("lake", "users"), job.read("lake", "orders").len()), (vec![json!({"id": 1})], 2));

    once(&job, &["--set=tables.readers.key=id", "--set=tables.readers.exclude=email"]).assert_success();
    assert_eq!(job.read("lake", "readers"), [json!({"id": 1})]);
}

/// The key and the value of each letter, as text.
fn letters(job: &Job, settings: &[&str]) -> Vec<[Option<String>; 2]> {
    let listed = job.run("dead-letters list", &[settings, &["--format=json"]].concat()).assert_success().stdout;
    assert!(!listed.contains(PRIVATE), "{listed}");
    let text = |part: &Value| Some(String::from_utf8(BASE64_STANDARD.decode(part.as_str()?).unwrap()).unwrap());
    json_lines(&listed).iter().map(|letter| [text(&letter["key"]), text(&letter["value"])]).collect()
}

fn any_file_has(path: &Path, text: &str) -> bool {
    let mut children = fs::read_dir(path).into_iter().flatten();
    fs::read_to_string(path).is_ok_and(|content| content.contains(text))
        || children.any(|entry| any_file_has(&entry.unwrap().path(), text))
}

#[test]
fn a_dead_letter_has_only_the_columns_that_pass_and_can_be_replayed() {
    for (index, format) in FORMATS.into_iter().enumerate() {
        let choice = if index % 2 == 0 { "exclude: [card]" } else { "include: [n]" };
        let lake = lake(format, &format!("columns: {{id: bigint, n: tinyint}}, {choice}"));
        add(&lake, format, 1, &[("n", "1"), ("card", PRIVATE)]);
        add(&lake, format, 2, &[("n", "300"), ("card", PRIVATE)]);
        let log = once(&lake, &SET_ASIDE).assert_success().stderr;
        assert!(!log.contains(PRIVATE), "{log}");
        let [[None, Some(value)]] = &letters(&lake, &SET_ASIDE)[..] else { panic!("{format}: expected one letter") };
        assert_eq!(value.replace('"', ""), "{id:2,n:300}", "{format}");

        let wider = [&SET_ASIDE[..], &["--set=tables.t.columns.n=int"]].concat();
        lake.run("dead-letters replay", &wider).assert_success();
        assert_eq!(lake.rows(), [json!({"id": 1, "n": 1}), json!({"id": 2, "n": 300})], "{format}");
    }
}

#[test]
fn a_record_that_cannot_be_parsed_leaves_nothing_in_a_letter_or_a_message() {
    for (format, content) in [
        ("json", "{\"id\":1}\n[2,\"PRIVATE\"]\nPRIVATE\n{\"id\":3,\"card\":\"PRIVATE\"\n"),
        (
            "debezium-json",
            "{\"op\":\"c\",\"after\":{\"id\":1}}\n\"PRIVATE\"\n{\"card\":\"PRIVATE\"}\n{\"after\":PRIVATE}\n",
        ),
        ("csv", "id,n,card\n1,1,x\n2,PRIVATE\n3,1,x,PRIVATE\n4,1,PRIVATE,y\n"),
    ] {
        let lake = lake(format, "exclude: [card]");
        lake.write("t/in", content.replace("PRIVATE", PRIVATE));
        let stopped = once(&lake, &["--set=state=state"]).assert_code(1).stderr;
        assert!(!stopped.contains(PRIVATE) && !any_file_has(&lake.path("state"), PRIVATE), "{stopped}");
        let log = once(&lake, &SET_ASIDE).assert_success().stderr;
        assert!(!log.contains(PRIVATE), "{log}");
        assert_eq!(letters(&lake, &SET_ASIDE), vec![[None, None]; 3], "{format}");
    }
}

#[test]
fn a_column_that_only_a_bad_record_has_renamed_is_neither_kept_nor_replayed() {
    let lake = lake("debezium-json", "columns: {n: tinyint}, exclude: [card]");
    lake.add(&[json!({"id": 1, "n": 1, "card": PRIVATE}), json!({"id": 2, "n": 300, "pan": PRIVATE})].map(upsert));
    once(&lake, &SET_ASIDE).assert_success();
    assert_eq!(letters(&lake, &SET_ASIDE), [[None, Some(r#"{"id":2,"n":300}"#.to_owned())]]);
    let wider = [&SET_ASIDE[..], &["--set=tables.t.columns.n=int"]].concat();
    lake.run("dead-letters replay", &wider).assert_error(&["`pan` is new"]);
    lake.run("verify", &[&wider[..], &["--repair"]].concat()).assert_error(&["`pan` is new"]);
    assert_eq!(lake.ids(), [1]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_topic_of_letters_gets_no_excluded_value_by_a_message_key_or_by_another_table() {
    let topic = Topic::create("all", 1);
    let dead = Topic::create("dead", 1);
    let job = mixed_job(&topic, "users: {key: [id], exclude: [email]}, orders: {key: [id]}");
    let cut_short = format!(r#"{{"after": {{"email": "{PRIVATE}""#);
    topic.produce([
        event("users", "email", json!({"id": null, "email": PRIVATE})),
        Message::new(PRIVATE, cut_short),
        event("orders", "n", json!({"id": null, "n": 5})),
    ]);
    let in_topic = format!("--set=dead-letters.topic={}", dead.name());
    once(&job, &[SET_ASIDE[0], &in_topic]).assert_success();
    let of = |table| letters(&job, &[&in_topic, "--table", table]);
    assert_eq!(of("users"), [[None, Some(r#"{"id":null}"#.to_owned())], [None, None]]);
    // A table that leaves nothing out keeps its own records whole.
    let [unsorted, [Some(key), Some(value)]] = &of("orders")[..] else { panic!("{:?}", of("orders")) };
    assert_eq!((unsorted, &**key, value.contains("\"source\"")), (&[None, None], r#"{"n":5}"#, true));
}
