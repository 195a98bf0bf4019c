//! Changes whose rows the binlog has, and which therefore need no new snapshot.

use serde_json::json;

use super::{Mirror, for_each};
use crate::support::{mysql::MySql, process::Signal, rows};

#[test]
#[ignore = "needs MySQL"]
fn everyday_changes_are_followed_without_a_snapshot() {
    let tables = ["plain", "emptied", "widened", "parted", "old_engine", "packed", "unchecked", "tagged"];
    let mirror = Mirror::new(&format!(
        "{} ALTER TABLE parted PARTITION BY HASH (id) PARTITIONS 3; ALTER TABLE old_engine ENGINE=MyISAM;
         CREATE TABLE by_code (code varchar(9) NOT NULL UNIQUE, n int); INSERT INTO by_code VALUES ('a', 1)",
        for_each(&tables, "CREATE TABLE $t (id int PRIMARY KEY, n int); INSERT INTO $t VALUES (1, 1), (2, 2), (3, 3)")
    ));
    mirror.sync();
    let changes = "UPDATE $t SET id = id + 10 WHERE id < 3; UPDATE $t SET id = 1, n = NULL WHERE id = 3;
        INSERT INTO $t (id, n) VALUES (11, 0), (4, 4) ON DUPLICATE KEY UPDATE n = 7; REPLACE INTO $t (id) VALUES (4);
        DELETE FROM $t WHERE id = 12; BEGIN; INSERT INTO $t (id) VALUES (5), (6); SAVEPOINT s; COMMIT";
    mirror.sql(&format!(
        "{} TRUNCATE emptied; INSERT INTO emptied VALUES (9, 9); UPDATE by_code SET code = 'A';
         ALTER TABLE widened ADD note text, ADD INDEX (n); OPTIMIZE TABLE widened; UPDATE widened SET note = 'new' WHERE id = 1;
         CREATE TABLE IF NOT EXISTS plain (id int); CREATE TABLE copied (id int PRIMARY KEY) SELECT id FROM plain;
         CREATE USER someone; CREATE DATABASE other; CREATE TABLE other.plain (id int); TRUNCATE other.plain; FLUSH LOGS;
         SET binlog_format = STATEMENT; INSERT INTO other.plain VALUES (1); SET binlog_format = ROW;
         SET binlog_transaction_compression = ON, binlog_rows_query_log_events = ON; {} SET binlog_transaction_compression = OFF;
         SET GLOBAL binlog_checksum = NONE; {} SET GLOBAL binlog_checksum = CRC32;
         /*!80300 SET gtid_next = 'AUTOMATIC:batch' */; {}",
        for_each(&tables[..5], changes),
        for_each(&["packed"], changes),
        for_each(&["unchecked"], changes),
        for_each(&["tagged"], changes),
    ));
    mirror.assert_sync(&[&tables[..], &["by_code", "copied"]].concat(), &[]);
    mirror.sql("UPDATE tagged SET n = 8");
    mirror.assert_sync(&["tagged"], &[]);
}

#[test]
#[ignore = "needs MySQL"]
fn names_stay_names() {
    let table = "`T ``x``; -- é`";
    let mirror = Mirror::of(
        MySql::private(&[]),
        "t: {from: 'T `x`; -- é', rename: {'k`''ey': id}}",
        &format!(
            "CREATE TABLE {table} (`k``'ey` varchar(9) PRIMARY KEY, `select` int); INSERT INTO {table} VALUES ('a''\\\\', 1)"
        ),
    );
    mirror.sync();
    assert_eq!(mirror.read("lake", "t"), [json!({"id": "a'\\", "select": 1})]);
    mirror.sql(&format!(
        "TRUNCATE {table}; INSERT INTO {table} VALUES ('b', 2); CREATE TABLE `t ``x``; -- é` (id int); TRUNCATE `t ``x``; -- é`"
    ));
    mirror.sync();
    assert_eq!(mirror.read("lake", "t"), [json!({"id": "b", "select": 2})]);
}

#[test]
#[ignore = "needs MySQL"]
fn the_rows_of_an_xa_transaction_arrive_only_with_its_commit() {
    let mirror = Mirror::new(&for_each(&["t", "other"], "CREATE TABLE $t (id int PRIMARY KEY)"));
    let prepare = |id: u32| {
        mirror.sql(&format!("XA START 'x{id}'; INSERT INTO t VALUES ({id}); XA END 'x{id}'; XA PREPARE 'x{id}'"))
    };
    // The job has never read the first one, and reads the second in another run than its commit.
    prepare(1);
    mirror.sync();
    prepare(2);
    prepare(3);
    mirror.sql("XA ROLLBACK 'x3'; XA START 'a', 'b', 7; INSERT INTO t VALUES (4); XA END 'a', 'b', 7; XA COMMIT 'a', 'b', 7 ONE PHASE");
    prepare(5);
    mirror.sql("XA COMMIT 'x5'");
    mirror.assert_sync(&["t", "other"], &[]);
    assert_eq!(rows::ids(mirror.read("lake", "t")), [4, 5]);
    mirror.sql("XA COMMIT 'x2'");
    mirror.assert_sync(&["other"], &["t"]);
    mirror.sql("XA COMMIT 'x1'");
    mirror.assert_sync(&[], &["t", "other"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_running_job_finds_new_tables_outlasts_a_restart_and_can_be_verified() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1)");
    let mut job = mirror.spawn(&["--set=source.discovery-interval=200ms"]);
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("CREATE TABLE _t_gho LIKE t; CREATE VIEW seen AS TABLE t; CREATE TABLE late LIKE t; INSERT INTO late VALUES (1)");
    mirror.wait_until_equal(&mut job, "late");
    assert!(!mirror.path("lake/_t_gho").exists() && !mirror.path("lake/seen").exists());
    mirror.database.restart();
    mirror.sql("INSERT INTO t VALUES (2)");
    mirror.wait_until_equal(&mut job, "t");
    mirror.run("verify", &[]).assert_success();
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.wait_until_equal(&mut job, "t");
    job.stop(Signal::TERM).assert_success();
}
