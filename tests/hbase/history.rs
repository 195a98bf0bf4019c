//! Values that are left out, and columns that change.

use std::{
    fs,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use serde_json::json;

use super::{COLUMNS, CREATING, Serving, TYPED, Way, gone, put, row};
use crate::{
    conformance::stated,
    support::{
        job::CONFIG,
        kafka::{Message, Topic},
        process::Signal,
        rows::upsert,
    },
};

const LEFT_OUT: &str = "__debezium_unavailable_value";

#[test]
#[ignore = "needs HBase"]
fn a_replay_finds_the_values_that_the_killed_writer_deleted_or_replaced() {
    let job = Way::native().job(TYPED, &format!("{CREATING}, sink.buffer-flush.max-rows: 1, commit-interval: 0"));
    job.load(&[put(1, "moves"), put(5, "goes")]);
    job.add(&[json!({"before": {"id": 1}, "after": row(2, LEFT_OUT), "op": "u"}), put(5, LEFT_OUT)]);
    job.add(&[put(1, "reused"), gone(5)]);
    let expected = [row(1, "reused"), row(2, "moves")];
    let mut killed = job.spawn(&[]);
    killed.wait_until("the flushes", || job.table.rows(COLUMNS) == expected);
    killed.stop(Signal::KILL);
    assert!(job.run_once().assert_success().stderr.contains("changes in"));
    job.assert_rows(&expected);
}

#[test]
#[ignore = "needs HBase"]
fn a_deleted_row_leaves_no_value_under_state() {
    let job = Way::native().job(TYPED, CREATING);
    job.load(&[put(1, &"long".repeat(1000)), put(2, "short"), put(3, "moves")]);
    job.load(&[gone(1), put(2, LEFT_OUT), gone(2), json!({"before": {"id": 3}, "after": row(4, LEFT_OUT), "op": "u"})]);
    job.assert_rows(&[row(4, "moves")]);
    assert_eq!(copies(&job), [] as [PathBuf; 0]);
}

fn copies(job: &Serving) -> Vec<PathBuf> {
    let entries = fs::read_dir(job.path("state/anabranch/sinks/s/t/deleted")).into_iter().flatten();
    entries.map(|entry| entry.unwrap().path()).collect()
}

#[test]
#[ignore = "needs Kafka and HBase"]
fn a_copy_waits_for_the_insert_of_its_new_key_within_the_limits_of_size_and_age() {
    let job = Way::native().job(TYPED, CREATING);
    let topic = Topic::create("t", 1);
    let source = format!("type: kafka, topic: {}, properties.bootstrap.servers: '{}'", topic.name(), topic.address());
    let config = fs::read_to_string(job.path(CONFIG)).unwrap();
    job.write(CONFIG, config.replace("type: file, path: ./t", &source).replace(", monitor-interval: 20ms", ""));
    let key = |id: i64| json!({"id": id}).to_string();
    let long = "x".repeat(2000);
    let insert = |id, text: &str| Message::new(key(id), json!({"after": row(id, text), "op": "c"}).to_string());
    let load = |messages: Vec<Message>| {
        topic.produce(messages);
        job.run_with("deleted-values.max-size=9kb").assert_success();
        copies(&job).len()
    };
    let move_away = |id| {
        let delete = Message::new(key(id), gone(id).to_string()).header("__debezium.newkey", key(id + 10));
        load(vec![insert(id, &long), delete])
    };
    assert_eq!([0, 1, 2, 3].map(move_away), [1, 2, 3, 3]);
    let moved = |id| insert(id + 10, LEFT_OUT).header("__debezium.oldkey", key(id));
    assert_eq!(load(vec![insert(2, "reused"), moved(2), moved(3)]), 1);
    job.assert_rows(&[row(2, "reused"), row(12, &long), row(13, &long)]);

    let two_days_ago = SystemTime::now() - Duration::from_secs(48 * 3600);
    fs::File::open(&copies(&job)[0]).unwrap().set_modified(two_days_ago).unwrap();
    job.spawn(&[]).wait_until("the copy to go", || copies(&job).is_empty());
}

#[test]
#[ignore = "needs HBase"]
fn a_value_that_is_left_out_is_written_again_only_if_cells_expire() {
    for (family, expected) in [("d", 1), ("d:TTL=86400", 2)] {
        let job = Way::native().job(TYPED, "family: d");
        job.table.run(&format!("create {family}:VERSIONS=5"));
        job.load(&[put(1, "a")]);
        job.load(&[put(1, LEFT_OUT)]);
        assert_eq!(job.table.raw_cells().len(), expected, "{family}");
        job.assert_rows(&[row(1, "a")]);
    }
}

#[test]
#[ignore = "needs HBase"]
fn a_type_widens_only_where_the_stored_cells_stay_right() {
    let table = |types: &str| format!("key: [id], columns: {{{types}}}");
    let job = Way::native().job(&table("id: int, d: 'decimal(4,1)', at: timestamp(3)"), CREATING);
    job.load(&[upsert(json!({"id": 1, "d": "1.5", "at": "2026-01-01T00:00:00.001"}))]);
    job.configure(&table("id: int, d: 'decimal(9,3)', at: timestamp(6)"), CREATING);
    let wide = json!({"id": 2, "d": "123456.789", "at": "2026-01-01T00:00:00.000001"});
    job.add(&[upsert(wide.clone())]);
    job.run_once().assert_success();
    assert_eq!(job.read("s", "t"), [json!({"id": 1, "d": "1.500", "at": "2026-01-01T00:00:00.001000"}), wide]);

    let text = Way::native().job("key: [id]", &format!("{CREATING}, encoding: text"));
    let rows = [json!({"id": 1, "n": 1}), json!({"id": 2, "n": 1_i64 << 40})];
    text.load(&[
        stated(&[("id", "int32"), ("n", "int32")], rows[0].clone()),
        stated(&[("id", "int32"), ("n", "int64")], rows[1].clone()),
    ]);
    assert_eq!(text.read("s", "t"), rows);
}
