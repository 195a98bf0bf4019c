//! The snapshot: its chunks, and how it meets the log.

use super::{Mirror, WITH_NUMBERS};
use crate::support::{
    job::CONFIG,
    mysql::MySql,
    process::{Running, Signal},
    rows, wait,
};

#[test]
#[ignore = "needs MySQL"]
fn keys_of_every_kind_are_read_once_each() {
    // A table, its key's columns, that key, the values for the number `n`, and how many rows it has.
    let cases = [
        ("folded", "a varchar(40)", "a", "IF(n % 2, SHA2(n, 224), UPPER(SHA2(n, 224)))", 21_000),
        ("sparse", "a bigint unsigned, b int", "a, b", "18446744073709551615 - n DIV 3 * 1000, n % 3", 21_000),
        ("swedish", "a char(2) CHARACTER SET latin1, b int", "a, b", "ELT(1 + n % 5, 'a', 'Ä', 'z', '_', '€'), n", 900),
        ("wide", "a varchar(9) CHARACTER SET utf16", "a", "CONCAT('é', n)", 900),
        ("labelled", "a enum('z', 'a', 'm'), b set('y', 'b'), c int", "a, b, c", "1 + n % 3, n % 4, n", 900),
        ("raw", "a binary(3)", "a", "CHAR(65536 + n * 256)", 900),
        (
            "timed",
            "a datetime(3), b time, c year",
            "a, b, c",
            "'2024-01-01' + INTERVAL n DIV 7 DAY, SEC_TO_TIME(n % 7 - 3), 0",
            900,
        ),
        (
            "measured",
            "a float, b decimal(30,20), c bit(9)",
            "a, b, c",
            "n DIV 7 / 3, 1 + n % 7 * 0.00000000000000000001, 300",
            900,
        ),
        ("falling", "a int, b int", "a, b DESC", "n % 3, n", 900),
        ("prefixed", "a text", "a(9)", "n", 900),
    ];
    let create = |(table, columns, key, values, count)| {
        format!(
            "CREATE TABLE {table} (id int, {columns}, PRIMARY KEY ({key}));
             INSERT INTO {table} {WITH_NUMBERS} SELECT n, {values} FROM numbers WHERE n <= {count}; ANALYZE TABLE {table};"
        )
    };
    let keyless = format!(
        "/*!80030 SET sql_generate_invisible_primary_key = ON, GLOBAL show_gipk_in_create_table_and_information_schema = OFF */;
         CREATE TABLE keyless (id int); INSERT INTO keyless {WITH_NUMBERS} SELECT n FROM numbers WHERE n <= 900"
    );
    let mirror = Mirror::new(&(String::from_iter(cases.map(create)) + &keyless));
    // A changelog would show a row that is read twice.
    mirror.write(CONFIG, mirror.config().replace("type: hudi", "type: hudi, write-as: changelog"));
    mirror.sync();
    for (table, count) in cases.map(|(table, .., count)| (table, count)).into_iter().chain([("keyless", 900)]) {
        assert!(rows::ids(mirror.read("lake", table)).into_iter().eq(1..=count), "{table}");
    }
    let has_generated_key = mirror.sql("SELECT 0 /*!80030 + 1 */") == "1";
    assert_eq!(mirror.read("lake", "keyless")[0].get("my_row_id").is_some(), has_generated_key);
}

#[test]
#[ignore = "needs MySQL"]
fn a_killed_snapshot_goes_on_with_its_next_chunks_and_takes_no_lock() {
    const ROWS: usize = 30_000;
    let mirror = Mirror::new(&format!(
        "CREATE TABLE t (id int PRIMARY KEY, n int); INSERT INTO t {WITH_NUMBERS} SELECT n, n FROM numbers WHERE n <= {ROWS};
         ANALYZE TABLE t"
    ));
    let mut job = mirror.spawn(&["--set=source.snapshot.max-rows-per-second=4000"]);
    let rows_in_sink = || mirror.run("read", &["--sink", "lake", "--table", "t"]).stdout.lines().count();
    job.wait_until("a part of the table", || rows_in_sink() > ROWS / 4);
    mirror.sql("SET lock_wait_timeout = 20; LOCK TABLES t WRITE");
    job.stop(Signal::KILL);
    let loaded = rows::ids(mirror.read("lake", "t"));
    assert!(loaded.len() < ROWS, "the throttle has not held the snapshot back");
    assert!(loaded.last() > Some(&(loaded.len() as i64)), "only one interval has been read");

    mirror.sql(&format!(
        "UPDATE t SET id = 0 WHERE id = {ROWS}; UPDATE t SET id = {ROWS} WHERE id = 1; DELETE FROM t WHERE id = 2"
    ));
    let rows_read =
        || mirror.sql("SHOW GLOBAL STATUS LIKE 'Innodb_rows_read'").split('\t').nth(1).unwrap().parse().unwrap();
    let before: usize = rows_read();
    mirror.sync();
    let read = rows_read() - before;
    assert!(read.abs_diff(ROWS - loaded.len()) < 100, "{read} rows were read after {}", loaded.len());
    mirror.assert_equal("t");
}

/// Runs a transaction that gets into the binlog, and then waits for a semi-synchronous replica that never answers.
fn commit_unseen(mirror: &Mirror, sql: &str) -> Running {
    mirror.sql("SET GLOBAL rpl_semi_sync_source_timeout = 3600000, GLOBAL rpl_semi_sync_source_enabled = ON");
    let session = Running::spawn(mirror.database.client().arg(format!("--execute={sql}")));
    let waiting = "SHOW GLOBAL STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'";
    wait::until("the commit to wait", || mirror.sql(waiting).ends_with('1'));
    session
}

#[test]
#[ignore = "needs MySQL"]
fn a_transaction_that_is_logged_but_not_yet_visible_is_not_lost() {
    let mirror = Mirror::of(
        MySql::private(&["--plugin-load-add=semisync_source.so"]),
        "t: {}",
        "CREATE TABLE parent (id int PRIMARY KEY); INSERT INTO parent VALUES (1), (2);
         CREATE TABLE t (id int PRIMARY KEY, FOREIGN KEY (id) REFERENCES parent (id) ON DELETE CASCADE)",
    );
    let finish = |session: Running| {
        mirror.sql("SET GLOBAL rpl_semi_sync_source_enabled = OFF");
        session.wait().assert_success();
    };
    let session = commit_unseen(&mirror, "INSERT INTO t VALUES (1), (2)");
    let mut job = mirror.spawn(&[]);
    job.wait_for_log("waiting for the commit of");
    finish(session);
    mirror.wait_until_equal(&mut job, "t");

    // Only a snapshot can show what this one does.
    let waits = |job: &Running| job.stderr().matches("waiting for the commit of").count();
    let earlier_waits = waits(&job);
    let session = commit_unseen(&mirror, "DELETE FROM parent WHERE id = 1");
    job.wait_for("the snapshot to wait", |job| waits(job) > earlier_waits);
    finish(session);
    mirror.wait_until_equal(&mut job, "t");
    assert_eq!(rows::ids(mirror.read("lake", "t")), [2]);
}
