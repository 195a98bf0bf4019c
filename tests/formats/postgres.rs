//! A live PostgreSQL with the real Debezium connector. Each sink must come to equal the database.

use serde_json::{Value, json};

use super::{captured, comparable, run_until, sink_names};
use crate::{
    conformance::{Replica, all_sinks},
    support::{
        databases::{Postgres, as_avro},
        json_lines,
        process::{Running, Signal},
        registry::Permit,
        rows::sorted,
    },
};

/// Large enough for TOAST, and not compressible.
const LARGE: &str = "(SELECT string_agg(md5(n::text), '') FROM generate_series(1, 200) n)";

/// Without the columns of the history that only one side has.
fn normalized(mut rows: Vec<Value>, sink: &str) -> Vec<Value> {
    for row in &mut rows {
        row.as_object_mut().unwrap().retain(|name, _| name != "position" && name != "mtime");
    }
    sorted(comparable(rows, sink))
}

#[track_caller]
fn await_equal(job: &mut Running, replica: &Replica, table: &str, expected: Vec<Value>) {
    assert!(!expected.is_empty());
    for sink in sink_names() {
        let expected = normalized(expected.clone(), sink);
        let read = || normalized(json_lines(&replica.run("read", &["--sink", sink, "--table", table]).stdout), sink);
        job.wait_until(&format!("{table} in {sink} to equal the database"), || read() == expected);
    }
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium and every sink's server"]
fn under_pgbench_with_kills_and_a_new_column_every_sink_comes_to_equal_the_database() {
    let database = Postgres::create();
    database.run("pgbench", &["--initialize", "--quiet"]);
    database.execute(&format!(
        "DELETE FROM pgbench_accounts WHERE aid > 500;
         ALTER TABLE pgbench_accounts ADD COLUMN story text; UPDATE pgbench_accounts SET story = {LARGE} WHERE aid % 10 = 0"
    ));
    let prefix = database.capture(&[json!({"heartbeat.interval.ms": 500, "provide.transaction.metadata": true})]);
    // The history has no primary key.
    let tables = "'pgbench_*': {}, pgbench_history: {key: position, exclude: mtime, metadata: {position: offset}}";
    let replica = Replica::new(all_sinks(), &captured(&prefix, "debezium-json"), tables);
    run_until(&replica, &[("pgbench_accounts", 500)]);

    let load = || database.run("pgbench", &["-n", "-c2", "-t150", "--random-seed=1", "-btpcb-like@1", "-fchurn.sql@3"]);
    let mut job = replica.spawn(&[]);
    load();
    job.wait_until("the history", || replica.count("pgbench_history") > 0);
    database
        .execute("ALTER TABLE pgbench_accounts ADD COLUMN tier int; SELECT pg_logical_emit_message(true, 'p', 'm')");
    database.execute("UPDATE pgbench_accounts SET tier = aid WHERE aid % 3 = 0");
    load();
    job.stop(Signal::KILL);
    load();
    let mut job = replica.spawn(&[]);
    for table in ["accounts", "branches", "tellers", "history"].map(|name| format!("pgbench_{name}")) {
        await_equal(&mut job, &replica, &table, database.rows(&format!("SELECT * FROM {table}")));
    }
    job.stop(Signal::TERM).assert_success();
    let columns = [
        ("aid", "int"),
        ("bid", "int"),
        ("abalance", "int"),
        ("filler", "string"),
        ("story", "string"),
        ("tier", "int"),
    ];
    replica.assert_rows("pgbench_accounts", &columns, &database.rows("SELECT * FROM pgbench_accounts"));
}

/// Unchanged large values of each kind, a changed primary key, a delete, and a truncate if the source applies those.
fn follow_notes(format: &str, connector: &[Value], source: &str) {
    let database = Postgres::create();
    let insert = |id: i64| {
        format!(
            "INSERT INTO notes SELECT {id}, 0, {LARGE}, {LARGE}::bytea, array_agg(hashint4(n)), array_agg(md5(n::text)::uuid)
             FROM generate_series(1, 1000) n;"
        )
    };
    database.execute("CREATE TABLE notes (id int PRIMARY KEY, n int, words text, raw bytea, counts int[], ids uuid[])");
    database.execute(&insert(9));
    let source = format!("{}{source}", captured(&database.capture(connector), format));
    let replica = Replica::new(all_sinks(), &source, "notes: {}");
    let mut job = replica.spawn(&[]);
    job.wait_until("the snapshot", || replica.count("notes") == 1);
    if source.contains("on-truncate") {
        database.execute("TRUNCATE notes");
    }
    database.execute(&[1, 2, 3].map(insert).concat());
    database.execute(
        "UPDATE notes SET n = NULL WHERE id = 1; UPDATE notes SET id = 4 WHERE id = 2; DELETE FROM notes WHERE id = 3",
    );
    let query = r"SELECT id, n, words, replace(encode(raw, 'base64'), E'\n', '') AS raw, counts, ids FROM notes";
    await_equal(&mut job, &replica, "notes", database.rows(query));
    job.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium and every sink's server"]
fn unchanged_values_stay_under_another_placeholder_and_a_truncate_is_applied() {
    let connector = json!({"unavailable.value.placeholder": "same as before", "skipped.operations": "none"});
    follow_notes("debezium-json", &[connector], ", unavailable.value.placeholder: same as before, on-truncate: apply");
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium, the registry and every sink's server"]
fn avro_events_give_the_same_rows() {
    let permit = Permit::take();
    follow_notes(
        "debezium-avro-confluent",
        &[as_avro(&permit), json!({"skipped.operations": "none"})],
        ", on-truncate: apply",
    );
}

#[test]
#[ignore = "needs Kafka, PostgreSQL, Debezium and every sink's server"]
fn flattened_events_give_the_same_rows() {
    let connector = json!({
        "transforms": "flat", "transforms.flat.type": "io.debezium.transforms.ExtractNewRecordState",
        "transforms.flat.delete.tombstone.handling.mode": "rewrite", "transforms.flat.replace.null.with.default": false,
    });
    follow_notes("json", &[connector], "");
}
