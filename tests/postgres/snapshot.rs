//! The snapshot: its chunks, its throttle, and how it meets the log.

use serde_json::json;

use super::{LONG_TEXT, Mirror};
use crate::support::{kudu, postgres::Postgres, process::Signal, rows, wait};

/// How many rows of a table all sessions have read through its index, once they have ended.
fn rows_read(mirror: &Mirror, table: &str) -> usize {
    let others = "SELECT count(*) FROM pg_stat_activity WHERE datname = current_database() AND application_name LIKE 'anabranch%'";
    wait::until("the job's sessions to end", || mirror.sql(others) == "0");
    mirror.sql(&format!("SELECT idx_tup_fetch FROM pg_stat_user_tables WHERE relname = '{table}'")).parse().unwrap()
}

fn rows_in_sink(mirror: &Mirror) -> usize {
    mirror.run("read", &["--sink", "lake", "--table", "t"]).stdout.lines().count()
}

#[test]
#[ignore = "needs PostgreSQL"]
fn keys_that_do_not_sort_as_bytes_are_read_once_each() {
    let mirror = Mirror::new(
        r#"CREATE SCHEMA extensions; CREATE EXTENSION citext SCHEMA extensions;
           CREATE TABLE folded (id extensions.citext PRIMARY KEY); CREATE TABLE worded (a text COLLATE "und-x-icu", id int, PRIMARY KEY (a, id));
           INSERT INTO folded SELECT CASE WHEN n % 2 = 0 THEN md5(n::text) ELSE upper(md5(n::text)) END FROM generate_series(1, 21000) n;
           INSERT INTO worded SELECT (ARRAY['a', 'B', 'ä', 'Z', '_x', 'it''s'])[1 + n % 6], n FROM generate_series(1, 21000) n; ANALYZE"#,
    );
    // A changelog would show a row that is read twice.
    mirror.edit(|config| config["sinks"]["lake"]["write-as"] = json!("changelog"));
    mirror.sync();
    mirror.assert_equal("folded");
    mirror.assert_equal("worded");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_killed_snapshot_goes_on_with_its_next_chunks_and_takes_no_lock() {
    const ROWS: usize = 40_000;
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int) WITH (autovacuum_enabled = false);
         INSERT INTO t SELECT n, n FROM generate_series(1, {ROWS}) n; ANALYZE t"
    ));
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=4000"]);
    job.wait_until("a part of the table", || rows_in_sink(&mirror) > ROWS / 4);
    mirror.sql("SET lock_timeout = '20s'; BEGIN; LOCK TABLE t; COMMIT");
    job.stop(Signal::KILL);
    let loaded = rows::ids(mirror.read("lake", "t"));
    assert!(loaded.len() < ROWS, "the throttle has not held the snapshot back");
    assert!(loaded.last() > Some(&(loaded.len() as i64)), "only one interval has been read");

    let read_before = rows_read(&mirror, "t");
    mirror.sync();
    let read_after = rows_read(&mirror, "t") - read_before;
    // The planner looks at a few rows too.
    assert!(read_after.abs_diff(ROWS - loaded.len()) < 100, "{read_after} rows were read after {}", loaded.len());
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_parallelism_of_one_reads_the_keys_in_order() {
    let mirror =
        Mirror::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t SELECT generate_series(1, 40000); ANALYZE t");
    let mut job =
        mirror.spawn(&["--set=source.snapshot.max-rows-per-second=2000", "--set=source.snapshot.parallelism=1"]);
    job.wait_until("some chunks", || rows_in_sink(&mirror) > 500);
    job.stop(Signal::TERM).assert_success();
    let loaded = rows::ids(mirror.read("lake", "t"));
    assert_eq!(loaded.last(), Some(&(loaded.len() as i64)));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn long_values_that_move_between_read_and_unread_keys_arrive() {
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int, body text);
         INSERT INTO t SELECT id, 0, {LONG_TEXT} || id FROM generate_series(100, 400) id"
    ));
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=20"]);
    job.wait_until("the first chunks", || rows_in_sink(&mirror) > 3);
    job.stop(Signal::KILL);
    // Into the part that has been read, out of it, onto a key that another has left, and out of the table.
    mirror.sql(
        "UPDATE t SET id = 1 WHERE id = 400; UPDATE t SET id = 400 WHERE id = 399; UPDATE t SET id = 399 WHERE id = 100;
         UPDATE t SET n = 1 WHERE id IN (1, 101, 390, 391, 392); DELETE FROM t WHERE id = 390; UPDATE t SET id = 2 WHERE id = 391;
         UPDATE t SET id = 3 WHERE id = 380; UPDATE t SET n = 2 WHERE id = 3; DELETE FROM t WHERE id = 3",
    );
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_write_from_before_the_table_was_published_is_waited_for() {
    let mirror = Mirror::of(
        Postgres::private(&[]),
        "CREATE TABLE first (id int PRIMARY KEY); CREATE TABLE t (id int PRIMARY KEY)",
    );
    mirror.edit(|config| config["tables"] = json!({"first": {}}));
    mirror.sync();
    let mut session = mirror.database.session();
    session.execute("BEGIN; INSERT INTO t VALUES (1)");
    mirror.edit(|config| config["tables"]["t"] = json!({}));
    let mut job = mirror.spawn(&["--once"]);
    job.wait_for_log("waits for the transaction of process");
    session.execute("COMMIT");
    job.wait().assert_success();
    assert_eq!(rows::ids(mirror.read("lake", "t")), [1]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_table_without_any_index_keeps_no_ddl_waiting_and_is_loaded_as_a_changelog() {
    let mirror = Mirror::new(
        "CREATE TABLE t (n int); ALTER TABLE t REPLICA IDENTITY FULL; INSERT INTO t SELECT n % 10 FROM generate_series(1, 3000) n",
    );
    mirror.edit(|config| config["sinks"]["lake"]["write-as"] = json!("changelog"));
    // These rows are far more than a connection buffers.
    mirror.sql("CREATE TABLE wide AS SELECT repeat('x', 9000) FROM generate_series(1, 3000); ALTER TABLE wide REPLICA IDENTITY FULL");
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=10"]);
    job.wait_until("the first rows", || !mirror.run("read", &["--table", "wide"]).stdout.is_empty());
    mirror.sql("SET lock_timeout = '20s'; DROP TABLE wide");
    job.stop(Signal::KILL);
    ["lake", "state"].into_iter().for_each(|folder| std::fs::remove_dir_all(mirror.path(folder)).unwrap());

    mirror.run("run", &["--once", "--set=source.snapshot.max-rows-per-second=5000"]).assert_success();
    mirror.assert_equal("t");
    mirror.sql("DELETE FROM t WHERE n = 3");
    mirror.sync();
    let deletes = mirror.read("lake", "t").into_iter().filter(|row| row["_op"] == "delete" && row["n"] == 3);
    assert_eq!(deletes.count(), 300);
}

#[test]
#[ignore = "needs PostgreSQL and Kudu"]
fn verify_tells_pending_changes_from_wrong_rows_and_repair_mends_those() {
    let mirror = Mirror::new(
        "CREATE TABLE t (id int8 PRIMARY KEY, n int); INSERT INTO t SELECT n, n FROM generate_series(1, 9) n",
    );
    let kudu = kudu::Family::on_shared();
    let masters = kudu::Cluster::shared().masters().to_owned();
    let sink = json!({"type": "kudu", "masters": masters, "table-name": kudu.name("${table}"), "create-table": true});
    mirror.edit(|config| config["sinks"]["lake"] = sink);
    mirror.sync();
    mirror.sql("UPDATE t SET n = 0 WHERE id = 1; DELETE FROM t WHERE id = 2");
    let pending = mirror.sql("INSERT INTO t VALUES (10, 10); SELECT pg_current_wal_insert_lsn()");
    mirror.run("verify", &[]).assert_success();
    let is_kept = format!(
        "SELECT confirmed_flush_lsn < '{pending}' FROM pg_replication_slots WHERE database = current_database()"
    );
    assert_eq!(mirror.sql(&is_kept), "t");

    kudu.write("t", &["upsert id=3 n=-3", "delete id=4", "upsert id=77 n=77"]);
    let report = mirror.run("verify", &[]);
    assert!(report.code != Some(0) && report.stdout.contains("1 missing, 1 extra, 1 differing"), "{report:?}");
    mirror.run("verify", &["--repair"]).assert_success();
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_empty_table_verifies_and_gets_its_first_row_from_the_log() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY)");
    mirror.sync();
    assert!(mirror.run("verify", &[]).assert_success().stdout.contains("0 rows equal"));
    mirror.sql("INSERT INTO t VALUES (1)");
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_bounded_run_ends_although_rewrites_keep_coming() {
    let mirror =
        Mirror::new("CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t SELECT generate_series(1, 100), 0");
    mirror.sync();
    let rewrite = || mirror.sql("ALTER TABLE t ALTER n TYPE int USING n + 1");
    rewrite();
    let mut job = mirror.spawn(&["--once", "--set=source.snapshot.max-rows-per-second=50"]);
    wait::until("the run to end", || rewrite().is_empty() && !job.is_running());
    assert!(job.wait().assert_success().stderr.contains("the next one takes a new snapshot"));
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn rows_with_long_values_enter_and_leave_a_filter_during_the_snapshot() {
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, is_on bool, body text);
         INSERT INTO t SELECT id, id > 1, {LONG_TEXT} || id FROM generate_series(1, 300) id"
    ));
    mirror.edit(|config| config["tables"] = json!({"t": {"filter": "is_on"}}));
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=20"]);
    job.wait_until("the first chunks", || rows_in_sink(&mirror) > 3);
    job.stop(Signal::KILL);
    mirror.sql("UPDATE t SET is_on = NOT is_on WHERE id IN (1, 2, 299)");
    mirror.sync();
    rows::assert_same(mirror.read("lake", "t"), &mirror.database.rows("SELECT * FROM t WHERE is_on"), "the sink");
}
