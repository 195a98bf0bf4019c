//! Inserts, updates, deletes and truncates, in tables of each kind.

use serde_json::json;

use super::{LONG_TEXT, Mirror, has_resynced, hinted_sql};
use crate::{
    shaping::is_in_files,
    support::{
        postgres::Postgres,
        process::{Signal, peak_megabytes},
        rows,
    },
};

#[test]
#[ignore = "needs PostgreSQL"]
fn long_values_survive_updates_and_changes_of_key() {
    let tables = ["by_key", "whole", "by_index"];
    let each = |sql: &str| tables.map(|table| sql.replace("$t", table)).join(";");
    let mirror = Mirror::new(&format!(
        "{}; ALTER TABLE by_key ADD PRIMARY KEY (id); ALTER TABLE whole ADD PRIMARY KEY (id), REPLICA IDENTITY FULL;
         CREATE UNIQUE INDEX ids ON by_index (id) INCLUDE (n); ALTER TABLE by_index REPLICA IDENTITY USING INDEX ids",
        each(&format!(
            "CREATE TABLE $t (id int NOT NULL, n int, body text, numbers int8[]);
             INSERT INTO $t SELECT id, 0, {LONG_TEXT} || id, ARRAY(SELECT (random() * 1e15)::int8 FROM generate_series(1, 900))
                FROM generate_series(1, 5) id"
        ))
    ));
    mirror.sync();
    mirror.sql(&each(
        "UPDATE $t SET n = 1 WHERE id = 1; UPDATE $t SET id = 12 WHERE id = 2; UPDATE $t SET id = 2, n = 2 WHERE id = 3;
         UPDATE $t SET id = 22 WHERE id = 12; DELETE FROM $t WHERE id = 4; UPDATE $t SET body = NULL WHERE id = 5",
    ));
    let log = mirror.sync();
    for table in tables {
        mirror.assert_equal(table);
        assert!(!has_resynced(&log, table), "{log}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn partitions_are_one_table_and_heirs_are_tables_of_their_own() {
    let mirror = Mirror::new(
        "CREATE TABLE t (id int, day int, note text, PRIMARY KEY (id, day)) PARTITION BY RANGE (day);
         CREATE TABLE early PARTITION OF t FOR VALUES FROM (0) TO (10);
         CREATE TABLE late (note text, day int NOT NULL, id int NOT NULL) PARTITION BY HASH (id);
         CREATE TABLE late_all PARTITION OF late FOR VALUES WITH (MODULUS 1, REMAINDER 0);
         ALTER TABLE t ATTACH PARTITION late FOR VALUES FROM (10) TO (20);
         INSERT INTO t VALUES (1, 1, 'a'), (2, 2, 'b'), (3, 13, 'c');
         CREATE TABLE parent (id int PRIMARY KEY); CREATE TABLE heir (PRIMARY KEY (id)) INHERITS (parent);
         INSERT INTO parent VALUES (1); INSERT INTO heir VALUES (2)",
    );
    mirror.sync();
    mirror.sql("CREATE TABLE next PARTITION OF t FOR VALUES FROM (20) TO (30)");
    mirror.sql(
        "UPDATE t SET day = 11 WHERE id = 1; UPDATE t SET note = 'z' WHERE id = 3; INSERT INTO t VALUES (4, 24, 'd');
         INSERT INTO heir VALUES (3)",
    );
    let log = mirror.sync();
    assert!(!has_resynced(&log, "t"), "{log}");
    mirror.assert_equal("t");
    mirror.assert_equal("heir");
    assert_eq!(rows::ids(mirror.read("lake", "parent")), [1]);
    assert!(!mirror.path("lake/early").exists());
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_truncate_empties_the_tables_at_its_place() {
    let mirror = Mirror::new(
        "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE child (id int PRIMARY KEY REFERENCES t);
         INSERT INTO t VALUES (1), (2); INSERT INTO child VALUES (1)",
    );
    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (3); TRUNCATE t CASCADE; INSERT INTO t VALUES (2), (4)");
    let log = mirror.sync();
    assert_eq!(rows::ids(mirror.read("lake", "t")), [2, 4]);
    assert_eq!(mirror.read("lake", "child").len(), 0);
    assert!(!has_resynced(&log, "t"), "{log}");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn generated_columns_have_the_values_of_their_own_change() {
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, twice int GENERATED ALWAYS AS (n * 2) STORED, n int, body text,
            label varchar(9) GENERATED ALWAYS AS (upper(left(body, 3)) || length(body)::text) STORED);
         INSERT INTO t (id, n, body) VALUES (1, 1, 'abcd'), (2, 2, {LONG_TEXT})"
    ));
    mirror.edit(|config| {
        config["sinks"]["history"] = json!({"type": "hudi", "path": "./history", "write-as": "changelog"})
    });
    mirror.edit(|config| config["tables"] = json!({"t": {}}));
    mirror.sync();
    mirror.sql(
        "UPDATE t SET n = 10 WHERE id = 1; UPDATE t SET n = 20, body = 'it''s' WHERE id = 1; UPDATE t SET n = NULL, id = 3 WHERE id = 2;
         INSERT INTO t (id, n) SELECT n, n FROM generate_series(100, 3000) n; DELETE FROM t WHERE id = 100",
    );
    mirror.sync();
    mirror.assert_equal("t");
    let mut history = mirror.read("history", "t");
    history.retain(|row| row["id"] == 1);
    history.sort_by_key(|row| row["_sequence"].as_i64());
    let versions = Vec::from_iter(history.iter().map(|row| json!([row["_op"], row["twice"], row["label"]])));
    assert_eq!(json!(versions), json!([["insert", 2, "ABC4"], ["update", 20, "ABC4"], ["update", 40, "IT'4"]]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_whose_updates_would_fail_is_never_published_and_the_hints_work() {
    let mirror = Mirror::new(
        "CREATE TABLE loose (id int, n int); CREATE TABLE by_code (id int PRIMARY KEY, code text NOT NULL);
         CREATE UNLOGGED TABLE scratch (id int PRIMARY KEY); CREATE TABLE fine (id int PRIMARY KEY);
         INSERT INTO loose VALUES (1, 1), (2, 2); INSERT INTO by_code VALUES (1, 'a'); INSERT INTO scratch VALUES (1);
         INSERT INTO fine VALUES (1)",
    );
    mirror.edit(|config| config["tables"] = json!({"*": {}, "loose": {"key": "id"}, "by_code": {"key": "code"}}));
    let log = mirror.run_once().assert_code(1).stderr;
    mirror.assert_equal("fine");
    assert_eq!(mirror.sql("SELECT string_agg(tablename, ',') FROM pg_publication_tables"), "fine");
    mirror.sql("UPDATE loose SET n = 3");

    for cause in ["loose` has no replica identity", "by_code` has a replica identity without", "scratch` keeps rows in"]
    {
        mirror.sql(&hinted_sql(&log, cause));
    }
    mirror.sync();
    mirror.sql("UPDATE by_code SET code = 'b'; DELETE FROM loose WHERE id = 1; INSERT INTO scratch VALUES (2)");
    mirror.sync();
    ["loose", "by_code", "scratch"].into_iter().for_each(|table| mirror.assert_equal(table));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_deferrable_key_is_refused_since_its_changes_could_delete_each_other() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY DEFERRABLE); ALTER TABLE t REPLICA IDENTITY FULL");
    mirror.run_once().assert_error(&["has a deferrable key"]);
    mirror.sql("ALTER TABLE t DROP CONSTRAINT t_pkey, ADD PRIMARY KEY (id), ADD place int UNIQUE DEFERRABLE");
    mirror.edit(|config| config["tables"] = json!({"t": {"key": "place"}}));
    mirror.run_once().assert_error(&["has a deferrable key"]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn names_stay_names() {
    let mirror = Mirror::new(
        r#"CREATE SCHEMA "s'; --"; CREATE TABLE "s'; --"."T ""x""; {names}" ("k""ey" text, "select" int, PRIMARY KEY ("k""ey"));
           INSERT INTO "s'; --"."T ""x""; {names}" VALUES (E'a''\\', 1)"#,
    );
    mirror.edit(|config| {
        config["source"]["publication.name"] = json!(r#"P'"\; x"#);
        config["tables"] = json!({"t": {"from": r#"T "x"; {names}"#, "rename": {"k\"ey": "id"}}});
    });
    mirror.sync();
    mirror.sql(r#"INSERT INTO "s'; --"."T ""x""; {names}" VALUES ('b', 2)"#);
    mirror.sync();
    assert_eq!(
        rows::sorted(mirror.read("lake", "t")),
        [json!({"id": "a'\\", "select": 1}), json!({"id": "b", "select": 2})]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn shaping_applies_and_what_is_left_out_is_stored_nowhere() {
    let mirror = Mirror::new(
        "CREATE TABLE t (email text PRIMARY KEY, card text, n int);
         INSERT INTO t SELECT 'secret' || n, 'card-4111', n FROM generate_series(1, 600) n",
    );
    let table = json!({"exclude": ["card"], "computed": {"email": "SHA256(email)"}, "filter": "n < 3",
                       "metadata": {"op": "op", "origin": "source.table"}});
    mirror.edit(|config| config["tables"] = json!({"t": table}));
    mirror.sync();
    mirror.sql("UPDATE t SET n = 0 WHERE n = 5; UPDATE t SET n = 9 WHERE n = 1");
    mirror.sync();
    let found = mirror.read("lake", "t");
    let expected = mirror.database.rows(
        "SELECT encode(sha256(email::bytea), 'hex') AS email, n, CASE n WHEN 0 THEN 'u' ELSE 'r' END AS op, 't' AS origin
         FROM t WHERE n < 3",
    );
    rows::assert_same(found, &expected, "the sink");
    assert!(!is_in_files(&mirror.path("."), "card-4111"));
    assert!(!is_in_files(&mirror.path("lake"), "secret"));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_transaction_larger_than_memory_arrives_once_through_a_kill() {
    const ROWS: usize = 60_000;
    let mirror = Mirror::of(Postgres::private(&[]), "CREATE TABLE t (id int PRIMARY KEY, body text)");
    mirror.edit(|config| {
        config["memory-limit"] = json!("64mb");
        config["sinks"]["lake"]["write-as"] = json!("changelog");
    });
    mirror.sync();
    // The rows of one COPY share a place in the log.
    let rows = format!("SELECT n, repeat(md5(n::text), 60) FROM generate_series(1, {ROWS}) n");
    let file = mirror.path("rows.tsv").display().to_string();
    mirror.sql(&format!("\\copy ({rows}) TO '{file}'"));
    mirror.sql(&format!("\\copy t FROM '{file}'"));

    let mut job = mirror.spawn(&[]);
    let segments = || mirror.path("state/anabranch/journal").read_dir().unwrap().count();
    job.wait_until("a part of the transaction in the journal", || segments() > 10);
    job.stop(Signal::KILL);
    assert_eq!(mirror.run("read", &["--sink", "lake", "--table", "t"]).stdout, "");

    let peak = peak_megabytes(&mut mirror.command("run", &["--once"]));
    assert!(peak < 110, "{peak} MB for a transaction of 115 MB");
    assert_eq!(rows::ids(mirror.read("lake", "t")), Vec::from_iter(1..=ROWS as i64));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_row_too_long_for_the_memory_limit_is_refused_with_a_limit_that_holds_it() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY, body text)");
    mirror.edit(|config| config["memory-limit"] = json!("64mb"));
    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (1, repeat('x', 5000000))");
    let needed = mirror.run_once().assert_code(1).needed_megabytes();
    mirror.edit(|config| config["memory-limit"] = json!(format!("{needed}mb")));
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_generated_column_may_call_functions_and_need_the_long_value_of_a_deleted_row() {
    let mirror = Mirror::new(&format!(
        "CREATE FUNCTION size(text) RETURNS int IMMUTABLE LANGUAGE sql AS 'SELECT greatest(length($1), 0)';
         CREATE FUNCTION share(text) RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN 99999 / size($1); END';
         CREATE TABLE t (id int PRIMARY KEY, n int, body text, part int GENERATED ALWAYS AS (share(body)) STORED);
         INSERT INTO t VALUES (1, 0, {LONG_TEXT}), (2, 0, {LONG_TEXT})"
    ));
    mirror.sync();
    mirror.sql("UPDATE t SET n = 1; DELETE FROM t WHERE id = 1; INSERT INTO t VALUES (3, 0, 'abc')");
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn no_hint_makes_the_updates_of_a_table_with_generated_columns_fail() {
    let mirror = Mirror::of(
        Postgres::private_18(&[]),
        "CREATE TABLE t (id int PRIMARY KEY, n int, twice int GENERATED ALWAYS AS (n * 2) STORED);
         CREATE TABLE computed (id int PRIMARY KEY, n int, thrice int GENERATED ALWAYS AS (n * 3) VIRTUAL);
         ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t VALUES (1, 1); INSERT INTO computed VALUES (1, 1);
         CREATE PUBLICATION theirs FOR TABLE computed",
    );
    mirror.edit(|config| config["source"]["publication.name"] = json!("theirs"));
    for cause in ["leaves out the generated columns", "lacks the table"] {
        mirror.sql(&hinted_sql(&mirror.run_once().assert_code(1).stderr, cause));
        mirror.sql("UPDATE t SET n = n + 1");
    }
    mirror.sync();
    mirror.sql("UPDATE t SET n = 7; UPDATE computed SET n = 7");
    mirror.sync();
    mirror.assert_equal("t");
    mirror.assert_equal("computed");
}
