//! The job's place in the binlog: large transactions, purges, and other servers.

use super::{Mirror, WITH_NUMBERS, has_resynced};
use crate::support::{
    job::Job,
    mysql::MySql,
    process::{Signal, peak_megabytes},
    rows, wait,
};

const CREATE: &str = "CREATE TABLE t (id int PRIMARY KEY); INSERT INTO t VALUES (1), (2)";

/// The server keeps a file for as long as it believes that a reader has it open.
fn purge(mirror: &Mirror) {
    mirror.sql("FLUSH BINARY LOGS");
    wait::until("the purge", || {
        let files = mirror.sql("SHOW BINARY LOGS");
        let newest = files.lines().last().and_then(|line| line.split('\t').next()).unwrap();
        mirror.sql(&format!("PURGE BINARY LOGS TO '{newest}'; SHOW BINARY LOGS")).lines().count() == 1
    });
}

#[test]
#[ignore = "needs MySQL"]
fn transactions_larger_than_memory_arrive_once_through_a_kill() {
    const ROWS: i64 = 30_000;
    let mirror = Mirror::of(
        MySql::private(&[]),
        "t: {}",
        "CREATE TABLE t (id int PRIMARY KEY, body blob); CREATE TABLE other (body longblob)",
    );
    let settings = ["--set=memory-limit=64mb", "--set=sinks.lake.write-as=changelog"];
    let once = [&settings[..], &["--once"]].concat();
    mirror.run("run", &once).assert_success();
    // The second is compressed, and still takes several frames. The row of `other` is longer than any that would fit.
    mirror.sql(&format!(
        "INSERT INTO t {WITH_NUMBERS} SELECT n, REPEAT(SHA2(n, 256), 30) FROM numbers WHERE n <= {ROWS};
         INSERT INTO other VALUES (REPEAT('x', 20000000)); SET binlog_transaction_compression = ON; BEGIN;
         INSERT INTO other VALUES (REPEAT('x', 20000000));
         INSERT INTO t {WITH_NUMBERS} SELECT n + {ROWS}, REPEAT(RANDOM_BYTES(640), 3) FROM numbers WHERE n <= {ROWS}; COMMIT"
    ));

    let mut job = mirror.spawn(&settings);
    let files = || mirror.path("state/anabranch/journal").read_dir().unwrap().count();
    job.wait_until("a part of the transaction in the journal", || files() > 10);
    job.stop(Signal::KILL);
    let peak = peak_megabytes(&mut mirror.command("run", &once));
    assert!(peak < 120, "{peak} MB for transactions of 155 MB");
    assert!(rows::ids(mirror.read("lake", "t")).into_iter().eq(1..=2 * ROWS));
}

#[test]
#[ignore = "needs MySQL"]
fn a_row_too_long_for_the_memory_limit_is_refused_with_a_limit_that_holds_it() {
    let mirror = Mirror::new("CREATE TABLE t (id int PRIMARY KEY, body longtext)");
    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (1, REPEAT('0123456789', 1700000))");
    let needed = mirror.run("run", &["--once", "--set=memory-limit=64mb"]).assert_code(1).needed_megabytes();
    let once = ["--once", &format!("--set=memory-limit={needed}mb")];
    mirror.run("run", &once).assert_success();
    assert!(mirror.read("lake", "t")[0]["body"] == "0123456789".repeat(1_700_000));
    mirror.sql("UPDATE t SET body = REVERSE(body)");
    assert!(!has_resynced(&mirror.run("run", &once).assert_success().stderr, "t"));
    assert!(mirror.read("lake", "t")[0]["body"] == "9876543210".repeat(1_700_000));
}

#[test]
#[ignore = "needs MySQL"]
fn a_purge_stops_the_job_only_if_it_has_not_read_that_far() {
    let mirror = Mirror::new(&format!("{CREATE}; CREATE DATABASE other; CREATE TABLE other.t (id int)"));
    mirror.sync();
    // The tables are idle, and yet the job's place has to move.
    mirror.sql("INSERT INTO other.t VALUES (1)");
    mirror.sync();
    purge(&mirror);
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.assert_sync(&["t"], &[]);

    mirror.sql("DELETE FROM t WHERE id = 1");
    purge(&mirror);
    mirror.run_once().assert_error(&["has purged", "--resync"]);
    mirror.run("run", &["--once", "--resync"]).assert_success();
    mirror.assert_equal("t");

    // A dump that is loaded with its GTIDs has no events either.
    let mut job = mirror.spawn(&[]);
    mirror.sql("INSERT INTO t VALUES (4)");
    mirror.wait_until_equal(&mut job, "t");
    mirror.sql("SET GLOBAL gtid_purged = '+3e11fa47-71ca-11e1-9e33-c80aa9429562:1-5'");
    job.wait().assert_error(&["never logged the transactions 3e11fa47"]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_server_that_gives_known_gtids_to_new_transactions_is_noticed() {
    let mirror = Mirror::new(CREATE);
    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.sync();
    mirror.sql(if mirror.sql("SELECT 0 /*!80200 + 1 */") == "1" {
        "RESET BINARY LOGS AND GTIDS"
    } else {
        "RESET MASTER"
    });
    mirror.sql(&String::from_iter((10..20).map(|id| format!("INSERT INTO t VALUES ({id});"))));
    mirror.run_once().assert_error(&["was reset or restored", "--resync"]);
    mirror.run("run", &["--once", "--resync"]).assert_success();
    mirror.assert_equal("t");
}

#[test]
#[ignore = "needs MySQL"]
fn after_a_fail_over_the_job_goes_on_once_the_replica_has_all_that_it_has_read() {
    let mirror = Mirror::new(CREATE);
    let replica = MySql::private(&["--server-id=2"]);
    let catch_up = || {
        let executed = mirror.sql("SELECT @@gtid_executed");
        let wait = format!("START REPLICA; SELECT WAIT_FOR_EXECUTED_GTID_SET('{executed}', 120); STOP REPLICA");
        assert_eq!(replica.execute(&wait), "0");
    };
    replica.execute(&format!(
        "CHANGE REPLICATION SOURCE TO SOURCE_HOST = '127.0.0.1', SOURCE_PORT = {}, SOURCE_USER = 'root', SOURCE_AUTO_POSITION = 1",
        mirror.database.port()
    ));
    catch_up();
    mirror.sync();
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.sync();
    let on_replica = ["--once", &format!("--set=source.port={}", replica.port())];
    mirror.run("run", &on_replica).assert_error(&["is another server", "run again once it has them", "--resync"]);

    mirror.sql("INSERT INTO t VALUES (4)");
    catch_up();
    replica.execute(&format!("DELETE FROM {}.t WHERE id = 1", mirror.database.name()));
    let log = mirror.run("run", &on_replica).assert_success().stderr;
    assert!(!has_resynced(&log, "t"), "{log}");
    assert_eq!(rows::ids(mirror.read("lake", "t")), [2, 3, 4]);
}

#[test]
#[ignore = "needs MySQL"]
fn a_second_reader_needs_a_server_id_of_its_own() {
    let mirror = Mirror::new(CREATE);
    let mut job = mirror.spawn(&[]);
    mirror.wait_until_equal(&mut job, "t");
    let twin = || Job::new(&mirror.config());
    twin().run("run", &["--once", "--set=source.server-id=7"]).assert_success();
    mirror.sql("INSERT INTO t VALUES (3)");
    mirror.wait_until_equal(&mut job, "t");
    twin().run_once().assert_success();
    job.wait().assert_error(&["with this job's server id", "`server-id`"]);
}
