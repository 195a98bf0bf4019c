//! From PostgreSQL and MySQL into every sink, under load and through faults, judged by the systems' own clients.

mod bank;
mod load;
mod mirror;
mod transactions;

use std::time::Duration;

use self::bank::FIRST_ACCOUNTS;
pub(crate) use self::{bank::Bank, load::Load, mirror::Mirror};
use crate::{
    conformance::all_sinks,
    support::{mysql::MySql, postgres::Postgres, process::Signal},
};

/// So slow that the kill comes long before the snapshot's end.
const CRAWLING: &str = "--set=source.snapshot.max-rows-per-second=50";
/// Slow enough that the load moves rows between the ranges of keys that were read and those that were not.
const THROTTLED: &str = "--set=source.snapshot.max-rows-per-second=3000";
/// Hudi's commits and compactions would take most of a debug build's time.
const FEWER_COMMITS: &str = "--set=sinks.hudi.commit-interval=1s";
const A_WHILE: Duration = Duration::from_millis(500);

fn every_sink_ends_equal_to<B: Bank>() {
    let bank = B::start();
    bank.create_tables();
    let mirror = Mirror::new(&bank, bank.port(), all_sinks());
    let accounts = Mirror::<B>::ACCOUNTS;
    let load = Load::new(&bank, 1);
    let start = |throttle| mirror.spawn(&[throttle, FEWER_COMMITS]);
    let running = load.during(|| {
        let mut running = start(CRAWLING);
        running.wait_until("a part of the snapshot", || !mirror.accounts_in("hbase").is_empty());
        running.stop(Signal::KILL);
        assert!(mirror.accounts_in("hbase").len() < FIRST_ACCOUNTS * 9 / 10, "the kill came after the snapshot");

        load.pass(A_WHILE);
        let mut running = start(THROTTLED);
        mirror.catch_up(&mut running);
        bank.run_sql(&format!("ALTER TABLE {accounts} ADD COLUMN tier int DEFAULT 3"));
        load.pass(A_WHILE);
        running.stop(Signal::KILL);

        bank.run_sql(&format!("ALTER TABLE {accounts} RENAME COLUMN label TO title"));
        load.pass(A_WHILE);
        let mut running = start(THROTTLED);
        mirror.catch_up(&mut running);
        load.through_outage(B::stop_and_start);
        load.pass(A_WHILE);
        load.through_outage(B::crash_and_start);
        mirror.catch_up(&mut running);
        running.stop(Signal::KILL);

        let mut running = start(THROTTLED);
        mirror.catch_up(&mut running);
        let verified = mirror.run("verify", &["--table", accounts]);
        assert_eq!(verified.code, Some(0), "{}{}", verified.stdout, verified.stderr);
        running
    });
    running.stop(Signal::TERM).assert_success();
    mirror.run_once().assert_success();
    mirror.assert_equal();
    let verified = mirror.run("verify", &[]);
    assert_eq!(verified.code, Some(0), "{}{}", verified.stdout, verified.stderr);
}

#[test]
#[ignore = "needs PostgreSQL, Python and every sink's server"]
fn through_pgbench_schema_changes_kills_and_restarts_every_sink_ends_equal_to_postgres() {
    every_sink_ends_equal_to::<Postgres>();
}

#[test]
#[ignore = "needs MySQL, Python and every sink's server"]
fn through_a_load_schema_changes_kills_and_restarts_every_sink_ends_equal_to_mysql() {
    every_sink_ends_equal_to::<MySql>();
}
