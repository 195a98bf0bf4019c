//! Readers of a Hudi table never see a part of a transaction.

use std::process::Command;

use super::Bank;
use crate::support::{
    lake::Lake,
    mysql::MySql,
    postgres::Postgres,
    process::{self, Signal},
    project_path, python,
};

const CUSTOMERS: i64 = 10_000;
/// The job would commit after any batch, and keeps every commit readable.
const SINK: &str = "commit-rows: 1, commit-interval: 1ms, compaction.delta_commits: 0, hoodie.bucket.index.num.buckets: 1, \
                    hoodie.cleaner.commits.retained: 900, hoodie.keep.min.commits: 901, hoodie.keep.max.commits: 902";

/// The account 0 pays 1 to each of the first customers. The sum of all balances is 0 only at a transaction's end.
fn payout(customers: i64) -> String {
    format!(
        "BEGIN; UPDATE t SET balance = balance - {customers} WHERE id = 0;
         UPDATE t SET balance = balance + 1 WHERE id BETWEEN 1 AND {customers}; COMMIT;"
    )
}

fn no_commit_has_half_a_transaction_of<B: Bank>() {
    let bank = B::start();
    let rows: Vec<_> = (0..10).map(|digit| format!("({digit}, 0, REPEAT('x', 300))")).collect();
    let tenfold = |count: i64| {
        let copies =
            (1..10).map(|n| format!("INSERT INTO t SELECT id + {}, 0, padding FROM t WHERE id < {count};", n * count));
        copies.collect::<String>()
    };
    // Under this memory limit, the padding makes a large payout fill several entries of the journal.
    bank.run_sql(&format!(
        "CREATE TABLE t (id bigint PRIMARY KEY, balance bigint, padding text); INSERT INTO t VALUES {}; {}",
        rows.join(", "),
        [10, 100, 1000].map(tenfold).concat()
    ));
    let lake = Lake::new(&bank.source_on(bank.port()), "", SINK);
    let settings = ["--set=state=state", "--set=memory-limit=64mb"];
    let run_once = || lake.run("run", &[&settings[..], &["--once"]].concat()).assert_success();
    run_once();
    let commits = || lake.instants(".deltacommit").len();
    let of_snapshot = commits();

    let payouts = [3, CUSTOMERS - 1, 1, 40, CUSTOMERS / 2];
    // A job that is told to stop commits what it has, and one that is killed leaves files that it must roll back.
    let signals = [Signal::TERM, Signal::KILL];
    for signal in signals {
        let mut running = lake.spawn(&settings);
        for customers in payouts {
            let before = commits();
            bank.run_sql(&payout(customers));
            if customers != CUSTOMERS / 2 {
                running.wait_until("a commit", || commits() > before);
            }
        }
        running.stop(signal);
    }
    run_once();

    let mut read = Command::new(python::tool("python"));
    read.arg(project_path("tests/databases/balances.py")).arg(lake.table());
    let balances: Vec<(i64, i64)> = serde_json::from_str(&process::run(&mut read).assert_success().stdout).unwrap();
    let of_log = &balances[of_snapshot..];
    assert!(of_log.iter().all(|(sum, _)| *sum == 0), "the sum and the payer's balance at each commit: {of_log:?}");
    assert!(of_log.len() >= payouts.len(), "{of_log:?}");
    assert_eq!(of_log.last().unwrap().1, -payouts.iter().sum::<i64>() * signals.len() as i64);
}

#[test]
#[ignore = "needs PostgreSQL and Python"]
fn no_hudi_commit_has_half_a_transaction_of_postgres() {
    no_commit_has_half_a_transaction_of::<Postgres>();
}

#[test]
#[ignore = "needs MySQL and Python"]
fn no_hudi_commit_has_half_a_transaction_of_mysql() {
    no_commit_has_half_a_transaction_of::<MySql>();
}
