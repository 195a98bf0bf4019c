//! Bad records that are set aside, listed, replayed and discarded.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{message, row};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        job::{CONFIG, Job, anabranch},
        json_lines,
        kafka::{Message, Topic, java_partition},
        lake::Lake,
        process::{self, Finished},
        rows::{delete, sorted, upsert},
    },
};

const SET_ASIDE: [&str; 3] = ["--set=on-bad-record=dead-letter", "--set=state=state", "--once"];
const WIDER: &str = "--set=tables.t.columns.n=bigint";
const BIG: i64 = 1 << 40;

fn letters(job: &Job, action: &str, arguments: &[&str]) -> Finished {
    process::run(
        anabranch().current_dir(job.path("")).args(["dead-letters", action, CONFIG, SET_ASIDE[1]]).args(arguments),
    )
}

fn listed(job: &Job, arguments: &[&str]) -> Vec<Value> {
    json_lines(&letters(job, "list", &[arguments, &["--format=json"]].concat()).assert_success().stdout)
}

fn offsets(letters: &[Value]) -> Vec<u64> {
    letters.iter().map(|letter| letter["offset"].as_u64().unwrap()).collect()
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_replay_writes_what_is_good_by_now_and_never_overwrites_a_newer_version() {
    let topic = Topic::create("t", 1);
    let table = "key: [id], columns: {n: 'decimal(9,0)'}";
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", table);
    // Until the config says which, this could be digits or base64.
    let unclear = "1234";
    let malformed = b"{\"op\": \xff".to_vec();
    topic.produce([
        message(1, unclear),
        message(2, unclear),
        message(3, unclear),
        Message::new("key", malformed.clone()),
        message(2, 22),
        Message::new(r#"{"id":3}"#, delete(json!({"id": 3})).to_string()),
        message(4, 4),
        message(4, unclear),
    ]);
    let run = replica.run("run", &SET_ASIDE).assert_success();
    assert!(run.stderr.contains("5 records set aside"), "{}", run.stderr);
    replica.assert_read("t", &[row(2, "22"), row(4, "4")]);
    let of_hudi = listed(&replica, &["--sink=hudi"]);
    assert_eq!(offsets(&of_hudi), [0, 1, 2, 3, 7]);
    assert_eq!(
        [&of_hudi[3]["key"], &of_hudi[3]["value"]],
        [&json!(BASE64_STANDARD.encode("key")), &json!(BASE64_STANDARD.encode(malformed))]
    );
    assert!(letters(&replica, "list", &[]).stdout.contains("partition 0, offset 0: column `n`: "));

    let unfixed = letters(&replica, "replay", &[]).assert_code(1);
    assert!(unfixed.stderr.contains("0 written, 0 superseded, 5 left"), "{}", unfixed.stderr);
    let fixed = letters(&replica, "replay", &["--set=source.decimal.handling.mode=string"]).assert_code(1);
    assert_eq!(fixed.stderr.matches("2 written, 2 superseded, 1 left").count(), all_sinks().len(), "{}", fixed.stderr);
    replica.assert_read("t", &[row(1, unclear), row(2, "22"), row(4, unclear)]);
    assert_eq!(offsets(&listed(&replica, &[])), vec![3; all_sinks().len()]);

    letters(&replica, "discard", &["--sink=hudi"]).assert_success();
    assert_eq!(listed(&replica, &[]).len(), all_sinks().len() - 1);
    assert!(replica.run_once().assert_success().stderr.contains("nothing new"));
}

#[test]
#[ignore = "needs Kafka"]
fn a_replayed_change_of_key_never_takes_the_values_of_another_row() {
    let row = |id: i64, day: &str, text: &str| json!({"id": id, "day": day, "text": text});
    let key = |id: i64| json!({"id": id}).to_string();
    let put = |id, day, text| Message::new(key(id), upsert(row(id, day, text)).to_string());
    let ids_in = |partition| (0..).filter(move |&id| java_partition(key(id).as_bytes(), 2) == partition);
    for (new_partition, expires) in [(0, false), (1, false), (1, true)] {
        let topic = Topic::create("t", 2);
        let lake = Lake::from_topic(&topic, "debezium-json", "", "hoodie.datasource.write.partitionpath.field: day");
        let moves = Vec::from_iter(ids_in(0).zip(ids_in(new_partition).skip(2)).take(2));
        for &(old, new) in &moves {
            let gone = Message::new(key(old), delete(json!({"id": old})).to_string());
            // The sink refuses the empty partition value.
            let moved = put(new, "", "__debezium_unavailable_value").header("__debezium.oldkey", key(old));
            let earlier_delete = Message::new(key(old), delete(json!({"id": old})).to_string());
            topic.produce([put(old, "a", "earlier").partition(0), earlier_delete.partition(0)]);
            topic
                .produce([put(old, "a", "long").partition(0), gone.header("__debezium.newkey", key(new)).partition(0)]);
            topic.produce([moved.partition(new_partition as i32)]);
        }
        lake.run("run", &SET_ASIDE).assert_success();
        let [(reused, _), (_, replayed)] = moves[..] else { panic!("expected two moves") };
        topic.produce([put(reused, "a", "other").partition(0)]);
        lake.run("run", &SET_ASIDE).assert_success();
        if expires {
            // The first change of key loses its delete.
            topic.delete_records_before(0, 4);
        }

        let replay = letters(&lake, "replay", &["--set=sinks.lake.allow-empty-partition-values=true"]).assert_code(1);
        assert!(replay.stderr.contains("1 written, 0 superseded, 1 left"), "{}", replay.stderr);
        assert!(replay.stderr.contains("needs values of its former key"), "{}", replay.stderr);
        assert_eq!(lake.rows(), sorted(vec![row(reused, "a", "other"), row(replayed, "", "long")]));
    }
}

#[test]
#[ignore = "needs Kafka and every sink's server"]
fn a_row_that_one_sink_refuses_is_a_letter_for_that_sink_only() {
    let topic = Topic::create("t", 1);
    let replica = Replica::from_topic(all_sinks(), &topic, "debezium-json", "key: [id], columns: {n: string}");
    let large = "x".repeat(70_000);
    topic.produce([message(1, "a"), message(2, &*large), message(3, "c")]);
    replica.run("run", &SET_ASIDE).assert_success();
    let [letter] = &listed(&replica, &[])[..] else { panic!("expected one letter") };
    assert_eq!((&letter["sink"], &letter["offset"]), (&json!("kudu"), &json!(1)));
    let original = BASE64_STANDARD.decode(letter["value"].as_str().unwrap()).unwrap();
    assert_eq!(original, upsert(row(2, large)).to_string().as_bytes());
    assert_eq!(["hudi", "hbase", "kudu"].map(|sink| replica.read(sink, "t").len()), [3, 3, 2]);
}

#[test]
#[ignore = "needs Kafka"]
fn letters_can_live_in_a_topic_and_one_that_retention_has_passed_is_not_replayed() {
    let topic = Topic::create("t", 1);
    let dead = Topic::create("dead", 2);
    let lake = Lake::from_topic(&topic, "debezium-json", "columns: {n: int}", "");
    let in_topic = format!("--set=dead-letters.topic={}", dead.name());
    topic.produce([message(1, BIG), message(1, 1), message(2, BIG)]);
    lake.run("run", &[SET_ASIDE[0], "--set=dead-letters.topic=missing", "--once"])
        .assert_error(&["dead letters", "`missing`"]);
    lake.run("run", &[SET_ASIDE[0], &in_topic, "--once"]).assert_success();
    assert_eq!(offsets(&listed(&lake, &[&in_topic])), [0, 2]);
    assert!(listed(&lake, &[&in_topic, "--set=name=another"]).is_empty() && listed(&lake, &[]).is_empty());

    topic.delete_records_before(0, 2);
    letters(&lake, "replay", &[&in_topic, WIDER])
        .assert_error(&["1 written, 0 superseded, 1 left", "no longer holds it"]);
    assert_eq!(lake.rows(), [row(1, 1), row(2, BIG)]);
    assert_eq!(offsets(&listed(&lake, &[&in_topic])), [0]);
}

#[test]
fn a_later_file_supersedes_a_letter_and_a_partial_update_builds_on_one() {
    let lake = Lake::from_files("debezium-json", "columns: {n: int, note: string}", "");
    let noted = |id, n, note| json!({"id": id, "n": n, "note": note});
    lake.add(&[noted(1, BIG, "a"), noted(2, 2, "old"), noted(2, BIG, "new")].map(upsert));
    lake.add(&[noted(1, 11, "b"), noted(2, 22, "__debezium_unavailable_value")].map(upsert));
    lake.run("run", &SET_ASIDE).assert_success();
    assert_eq!(lake.rows(), [noted(1, 11, "b"), noted(2, 22, "old")]);

    // Without that file, nothing shows that the row has changed since.
    std::fs::rename(lake.path("t/2.jsonl"), lake.path("away")).unwrap();
    letters(&lake, "replay", &[WIDER]).assert_error(&["2.jsonl", "cannot be ruled out"]);
    std::fs::rename(lake.path("away"), lake.path("t/2.jsonl")).unwrap();
    assert!(letters(&lake, "replay", &[WIDER]).assert_success().stdout.contains("1 written, 1 superseded, 0 left"));
    assert_eq!(lake.rows(), [noted(1, 11, "b"), noted(2, 22, "new")]);
}

#[test]
fn a_row_that_is_refused_only_at_the_commit_is_set_aside_too() {
    let lake = Lake::from_files("json", "", "");
    lake.add(&[row(1, 1), row(2, 2), row(1, 3), row(3, 4), row(2, 5)]);
    lake.run("run", &SET_ASIDE).assert_success();
    assert_eq!(lake.rows(), [row(1, 1), row(2, 2), row(3, 4)]);
    assert_eq!(offsets(&listed(&lake, &[])), [2, 4]);
}

#[test]
fn a_job_that_rejects_too_much_stops_and_skips_nothing() {
    let lake = Lake::from_files("debezium-json", "columns: {n: int}", "");
    let events: Vec<_> = (0..400).map(|id| upsert(row(id, if id % 3 == 0 { 1 } else { BIG }))).collect();
    lake.add(&events);
    lake.run("run", &SET_ASIDE).assert_error(&["line 152", "101 of the last", "`dead-letters.max-percent`"]);
    // A restart gets no further.
    lake.run("run", &SET_ASIDE).assert_error(&["line 152"]);
    assert_eq!((lake.rows().len(), listed(&lake, &[]).len()), (51, 100));
    lake.run("run", &[&SET_ASIDE[..], &["--set=dead-letters.max-percent=70"]].concat()).assert_success();
    assert_eq!(lake.rows().len() + listed(&lake, &[]).len(), 400);

    let lake = Lake::from_files("debezium-json", "columns: {n: int}", "");
    lake.add(&(0..20).map(|id| upsert(row(id, BIG))).collect::<Vec<_>>());
    lake.run("run", &SET_ASIDE).assert_error(&["all 20 records were set aside"]);
}

#[test]
fn a_position_does_not_pass_a_letter_that_cannot_be_stored() {
    let lake = Lake::from_files("debezium-json", "columns: {n: int}", "commit-rows: 1");
    lake.add(&[upsert(row(1, 1))]);
    let mut running = lake.spawn(&SET_ASIDE[..2]);
    running.wait_until("the first commit", || !lake.instants(".deltacommit").is_empty());
    lake.write("state/anabranch/dead-letters", "a file in place of the folder");
    lake.add(&[upsert(row(2, BIG)), upsert(row(3, 3))]);
    running.wait().assert_error(&["dead letters"]);
    assert_eq!(lake.ids(), [1]);

    std::fs::remove_file(lake.path("state/anabranch/dead-letters")).unwrap();
    lake.run("run", &SET_ASIDE).assert_success();
    assert_eq!((lake.ids(), listed(&lake, &[]).len()), (vec![1, 3], 1));
}

#[test]
fn a_letter_stays_while_a_newer_version_may_hide_in_a_record_or_a_file() {
    let lake = Lake::from_files("debezium-json", "columns: {n: 'decimal(10,2)'}", "");
    lake.add(&[upsert(row(1, "1.234")), upsert(row(1, "99999999.99"))]);
    lake.run("run", &SET_ASIDE).assert_success();
    let finer = "--set=tables.t.columns.n=decimal(10,3)";
    letters(&lake, "replay", &[finer]).assert_error(&["line 2 may be a newer version"]);
    assert_eq!(lake.rows(), [row(1, "99999999.99")]);

    let lake = Lake::from_files("debezium-json", "columns: {n: int}", "");
    for (name, n) in [("b", BIG), ("a", 2)] {
        lake.write(&format!("t/{name}.jsonl"), format!("{}\n{}\n", upsert(row(1, n)), upsert(row(2, n % 7))));
        lake.run("run", &SET_ASIDE).assert_success();
    }
    letters(&lake, "replay", &[WIDER]).assert_error(&["not loaded in the order of their names"]);
    lake.run("verify", &[SET_ASIDE[1], WIDER, "--repair"]).assert_success();
    assert_eq!(lake.rows(), [row(1, 2), row(2, 2)]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_letter_stays_if_another_partition_has_its_key() {
    let topic = Topic::create("t", 1);
    let lake = Lake::from_topic(&topic, "debezium-json", "columns: {n: int}", "");
    topic.produce([message(1, BIG), message(2, BIG), message(3, BIG)]);
    lake.run("run", &SET_ASIDE).assert_success();
    topic.add_partitions(1);
    topic.produce([message(1, 1), message(4, BIG), message(2, 2)].map(|message| message.partition(1)));
    lake.run("run", &SET_ASIDE).assert_success();
    letters(&lake, "replay", &[WIDER])
        .assert_error(&["2 written, 0 superseded, 2 left", "partition 1, offset 0 has the same key"]);
    assert_eq!(lake.rows(), [row(1, 1), row(2, 2), row(3, BIG), row(4, BIG)]);
}

#[test]
#[ignore = "needs Kafka"]
fn a_replay_and_a_verify_sort_a_topic_that_mixes_tables_under_the_name_of_one() {
    let topic = Topic::create("orders", 1);
    let event = |table: &str, n: i64| {
        let source = json!({"db": topic.prefix(), "schema": "public", "table": table});
        Message::new(r#"{"id":1}"#, json!({"op": "c", "source": source, "after": row(1, n)}).to_string())
    };
    topic.produce([event("people", BIG), event("orders", BIG), event("people", 1)]);
    let job = Job::new(&format!(
        "source: {{type: kafka, topic: {}, format: debezium-json, properties.bootstrap.servers: '{}'}}\n\
         tables: {{'*': {{columns: {{n: '${{env:N:-bigint}}'}}}}}}\nsinks: {{lake: {{type: hudi, path: './lake/${{table}}'}}}}",
        topic.name(),
        topic.address()
    ));
    process::run(job.command("run", &SET_ASIDE).env("N", "int")).assert_success();
    let replayed = letters(&job, "replay", &[]).assert_success().stdout;
    assert!(
        replayed.contains("orders: 1 written") && replayed.contains("people: 0 written, 1 superseded"),
        "{replayed}"
    );
    assert_eq!(["orders", "people"].map(|table| job.read("lake", table)), [[row(1, BIG)], [row(1, 1)]]);
    job.run("verify", &[SET_ASIDE[1]]).assert_success();
}
