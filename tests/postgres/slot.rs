//! The slot holds back no more than it must, and a gap in it is never passed over.

use std::fs;

use serde_json::json;

use super::Mirror;
use crate::support::{postgres::Postgres, process::Signal, rows, wait};

const TABLE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

fn has_confirmed(mirror: &Mirror, lsn: &str) -> bool {
    let name = mirror.database.name();
    mirror.sql(&format!("SELECT confirmed_flush_lsn >= '{lsn}' FROM pg_replication_slots WHERE slot_name = '{name}'"))
        == "t"
}

/// The job must stop with `cause` however often it is run, and `--resync` must make it equal and let it go on.
#[track_caller]
fn assert_needs_resync(mirror: &Mirror, cause: &str) {
    for _ in 0..2 {
        mirror.run_once().assert_error(&[cause, "--resync"]);
    }
    mirror.run("run", &["--once", "--resync"]).assert_success();
    mirror.assert_equal("t");
    mirror.sql("INSERT INTO t SELECT max(id) + 1 FROM t");
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_moves_on_while_the_database_is_idle_and_while_a_sink_is_down() {
    let mirror = Mirror::new(TABLE);
    mirror.write("blocked", "a file where the sink needs a folder");
    mirror.edit(|config| config["sinks"]["broken"] = json!({"type": "hudi", "path": "./blocked/${table}"}));
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    let neighbour = mirror.database.neighbour();
    for (database, sql) in [(&neighbour, TABLE), (&mirror.database, "INSERT INTO t VALUES (3)")] {
        let end = database.execute(&format!("{sql}; SELECT pg_current_wal_insert_lsn()"));
        job.wait_until("the slot to move on", || has_confirmed(&mirror, &end));
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_that_is_gone_or_was_moved_stops_the_job_until_a_resync() {
    let mirror = Mirror::new(TABLE);
    let name = mirror.database.name().to_owned();
    mirror.sync();
    for (damage, cause) in [
        (format!("SELECT pg_replication_slot_advance('{name}', pg_current_wal_lsn())"), "has been moved on"),
        (format!("SELECT pg_drop_replication_slot('{name}')"), "is gone"),
        (
            format!("DROP PUBLICATION {name}; CREATE PUBLICATION {name} FOR TABLE t"),
            "is not the one that the job has read",
        ),
    ] {
        let is_read = format!("SELECT active FROM pg_replication_slots WHERE slot_name = '{name}'");
        wait::until("the slot to be free", || mirror.sql(&is_read) == "f");
        mirror.sql("DELETE FROM t WHERE id = (SELECT min(id) FROM t)");
        mirror.sql(&damage);
        assert_needs_resync(&mirror, cause);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_slot_whose_log_was_dropped_and_another_server_stop_the_job_until_a_resync() {
    let mut mirror = Mirror::of(Postgres::private(&["max_slot_wal_keep_size = 1MB", "wal_keep_size = 0"]), TABLE);
    mirror.edit(|config| config["tables"] = json!({"t": {"key": "id"}}));
    mirror.sync();
    wait::until("the slot to be lost", || {
        mirror.sql("INSERT INTO t SELECT max(id) + 1 FROM t; SELECT pg_switch_wal()");
        mirror.sql("CHECKPOINT");
        mirror.sql("SELECT wal_status FROM pg_replication_slots") == "lost"
    });
    mirror.sql("DELETE FROM t WHERE id = 1");
    assert_needs_resync(&mirror, "has dropped the log");

    // Its log is shorter than the place that the job has come to in the other.
    mirror.database = Postgres::private(&[]);
    mirror.sql("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (70)");
    mirror.edit(|config| config["source"] = mirror.database.source());
    assert_needs_resync(&mirror, "is another server");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_crash_of_the_database_repeats_no_change() {
    let mirror = Mirror::of(Postgres::private(&[]), TABLE);
    mirror.edit(|config| config["sinks"]["lake"]["write-as"] = json!("changelog"));
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.wait_until_equal(&mut job, "t");
    // The slot falls back to its last saved position, and sends that insert again.
    mirror.database.server().crash();
    mirror.database.server().resume();
    mirror.sql("INSERT INTO t VALUES (4)");
    mirror.wait_until_equal(&mut job, "t");
    // A shutdown waits until the job has confirmed all of the log.
    mirror.database.server().restart();
    mirror.sql("INSERT INTO t VALUES (5)");
    mirror.wait_until_equal(&mut job, "t");
    job.stop(Signal::TERM).assert_success();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_promoted_standby_without_the_slot_stops_the_job_until_a_resync() {
    let mut mirror = Mirror::of(Postgres::private(&[]), TABLE);
    mirror.sync();
    let standby = mirror.database.standby();
    mirror.sql("DELETE FROM t WHERE id = 1");
    standby.catch_up_with(&mirror.database);
    standby.promote();
    mirror.edit(|config| config["source"] = standby.source());
    mirror.database = standby;
    assert_needs_resync(&mirror, "is gone");
}

#[test]
#[ignore = "needs PostgreSQL 18"]
fn a_fail_over_slot_lets_the_job_go_on_unless_the_new_primary_lacks_what_it_has_read() {
    let mut mirror = Mirror::of(Postgres::private_18(&[]), TABLE);
    let with_slot = |mirror: &Mirror| {
        let standby = mirror.database.standby();
        let slot = format!("standby_{}", fastrand::u32(..));
        mirror.sql(&format!("SELECT pg_create_physical_replication_slot('{slot}', true)"));
        let primary = format!("host=127.0.0.1 port={} user=postgres dbname=postgres", mirror.database.server().port());
        standby.execute(&format!("ALTER SYSTEM SET primary_conninfo = '{primary}'"));
        standby.execute(&format!("ALTER SYSTEM SET primary_slot_name = '{slot}'"));
        standby.server().configure(&["hot_standby_feedback = on", "sync_replication_slots = on"]);
        // The copy of a slot becomes lasting once the slot has passed the place where the standby began.
        let is_ready = "SELECT count(*) FROM pg_replication_slots WHERE synced AND NOT temporary";
        wait::until("the slot on the standby", || {
            mirror.sql("INSERT INTO t SELECT max(id) + 1 FROM t; SELECT pg_log_standby_snapshot()");
            mirror.sync();
            standby.execute(is_ready) == "1"
        });
        standby
    };
    mirror.sync();
    let standby = with_slot(&mirror);
    mirror.sql("DELETE FROM t WHERE id = 1");
    standby.catch_up_with(&mirror.database);
    standby.promote();
    mirror.edit(|config| config["source"] = standby.source());
    mirror.database = standby;
    mirror.sql("INSERT INTO t VALUES (1000)");
    let log = mirror.sync();
    assert!(!super::has_resynced(&log, "t"), "{log}");
    mirror.assert_equal("t");

    let standby = with_slot(&mirror);
    standby.promote();
    mirror.sql("INSERT INTO t VALUES (2000)");
    mirror.sync();
    mirror.edit(|config| config["source"] = standby.source());
    mirror.database = standby;
    assert_needs_resync(&mirror, "lacks changes that the job has read");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_that_has_lost_its_state_takes_a_new_snapshot() {
    let mirror = Mirror::new(TABLE);
    mirror.sync();
    mirror.sql("DELETE FROM t WHERE id = 1");
    fs::remove_dir_all(mirror.path("state")).unwrap();
    mirror.sync();
    assert_eq!(rows::ids(mirror.read("lake", "t")), [2]);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_slot_of_another_database_is_left_alone() {
    let mirror = Mirror::new(TABLE);
    mirror.sync();
    let other = Mirror::of(mirror.database.neighbour(), TABLE);
    other.edit(|config| config["source"]["slot.name"] = json!(mirror.database.name()));
    other.run_once().assert_error(&["is for another database", "slot.name"]);
    mirror.sync();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_publication_that_another_has_made_is_never_changed_and_must_send_everything() {
    let mirror = Mirror::new(&format!(
        "{TABLE}; CREATE TABLE theirs (id int PRIMARY KEY); CREATE PUBLICATION shared FOR TABLE theirs WITH (publish = 'insert')"
    ));
    mirror.edit(|config| {
        config["source"]["publication.name"] = json!("shared");
        config["tables"] = json!({"t": {}});
    });
    for cause in ["lacks the table", "leaves out some kinds of changes"] {
        mirror.sql(&super::hinted_sql(&mirror.run_once().assert_code(1).stderr, cause));
    }
    mirror.sync();
    mirror.sql("DELETE FROM t WHERE id = 1; INSERT INTO theirs VALUES (1)");
    mirror.sync();
    mirror.assert_equal("t");
    mirror.run("detach", &[]).assert_success();
    assert_eq!(mirror.sql("SELECT count(*) FROM pg_publication_tables"), "2");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_schema_that_was_out_of_the_publication_gets_a_new_snapshot() {
    let mirror = Mirror::new(&format!("{TABLE}; CREATE PUBLICATION theirs FOR TABLES IN SCHEMA public"));
    mirror.edit(|config| config["source"]["publication.name"] = json!("theirs"));
    mirror.sync();
    mirror.sql("ALTER PUBLICATION theirs DROP TABLES IN SCHEMA public");
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.sql("ALTER PUBLICATION theirs ADD TABLES IN SCHEMA public");
    mirror.sync();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_log_that_the_server_cannot_decode_has_a_way_out() {
    let mirror = Mirror::new("SELECT");
    let name = format!("{}_ascii", mirror.database.name());
    mirror.sql(&format!("CREATE DATABASE {name} ENCODING 'SQL_ASCII' TEMPLATE template0"));
    let in_ascii = |sql: &str| mirror.database.run("psql", &["-Xq", "-v", "ON_ERROR_STOP=1", "-d", &name, "-c", sql]);
    in_ascii("CREATE TABLE t (id int PRIMARY KEY, s text); INSERT INTO t VALUES (1, 'a')");
    mirror.edit(|config| config["source"]["database-name"] = json!(name));
    mirror.sync();
    in_ascii(r"INSERT INTO t VALUES (2, E'caf\xe9'); UPDATE t SET s = 'cafe'");
    mirror.run_once().assert_error(&["anabranch detach", "--resync"]);
    mirror.run("detach", &[]).assert_success();
    mirror.run("run", &["--once", "--resync"]).assert_success();
    assert_eq!(rows::ids(mirror.read("lake", "t")), [1, 2]);
    mirror.run("detach", &[]).assert_success();
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_job_leaves_the_publication_of_another_job_alone() {
    let mirror = Mirror::new(&format!("{TABLE}; CREATE TABLE other (id int PRIMARY KEY)"));
    mirror.edit(|config| config["tables"] = json!({"t": {}}));
    mirror.sync();
    mirror.edit(|config| {
        config["name"] = json!("second");
        config["source"]["slot.name"] = json!(format!("{}_second", mirror.database.name()));
        config["tables"] = json!({"other": {}});
    });
    mirror.run_once().assert_error(&["lacks the table"]);
    assert_eq!(mirror.sql("SELECT string_agg(tablename, ',') FROM pg_publication_tables"), "t");
}
