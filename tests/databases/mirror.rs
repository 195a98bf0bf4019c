//! A job from a bank into several sinks, and the comparison of the two.

use std::{cell::Cell, collections::BTreeSet, ops::Deref};

use serde_json::Value;

use super::Bank;
use crate::{
    conformance::{Replica, Subject},
    support::{json_lines, process::Running, rows},
};

pub(crate) struct Mirror<'a, B> {
    pub(crate) bank: &'a B,
    pub(crate) replica: Replica,
    /// The balance of the account 0, which shows how far a sink has come.
    mark: Cell<u32>,
}

impl<B> Deref for Mirror<'_, B> {
    type Target = Replica;

    fn deref(&self) -> &Replica {
        &self.replica
    }
}

impl<'a, B: Bank> Mirror<'a, B> {
    pub(crate) const ACCOUNTS: &'static str = B::TABLES[0].0;

    /// The job reaches the bank on `port`.
    pub(crate) fn new(bank: &'a B, port: u16, sinks: Vec<Box<dyn Subject>>) -> Self {
        Self { bank, replica: Replica::new(sinks, &bank.source_on(port), "'*': {}"), mark: Cell::new(0) }
    }

    /// As `read` prints them. A table that does not exist yet has none.
    pub(crate) fn accounts_in(&self, sink: &str) -> Vec<Value> {
        json_lines(&self.run("read", &["--sink", sink, "--table", Self::ACCOUNTS]).stdout)
    }

    /// Waits until every sink shows a change to the accounts that is made now.
    #[track_caller]
    pub(crate) fn catch_up(&self, running: &mut Running) {
        let mark = self.mark.get() + 1;
        self.mark.set(mark);
        self.bank.run_sql(&format!("UPDATE {} SET abalance = {mark} WHERE aid = 0", Self::ACCOUNTS));
        for sink in self.sinks() {
            running.wait_for(&format!("{sink} to show the mark {mark}"), |running| {
                let log = running.stderr();
                assert!(!log.contains("the other sinks and tables go on"), "a table has stopped:\n{log}");
                self.accounts_in(sink).iter().any(|row| row["aid"] == 0 && row["abalance"] == mark)
            });
        }
    }

    /// Asserts that each system's own client finds the database's rows, and returns their number. The job must have
    /// caught up and ended.
    #[track_caller]
    pub(crate) fn assert_equal(&self) -> usize {
        let mut count = 0;
        for (table, columns) in B::TABLES {
            let expected = self.bank.rows_of(table);
            let present = expected.first().expect("a row").clone();
            // A column that the database no longer has stays in a sink.
            let comparable = |mut row: Value| {
                row.as_object_mut().unwrap().retain(|name, value| !value.is_null() && present.get(name).is_some());
                row.sort_all_objects();
                row
            };
            let expected: Vec<_> = expected.into_iter().map(comparable).collect();
            for sink in self.sinks() {
                let found = self.columns_in(sink, table, columns).into_iter().map(comparable).collect();
                assert_same_by_key(found, &expected, columns[0].0, &format!("{table} in {sink}"));
            }
            count += expected.len();
        }
        count
    }
}

/// Names a missing or an extra key as such, before it compares the rows.
#[track_caller]
fn assert_same_by_key(found: Vec<Value>, expected: &[Value], key: &str, place: &str) {
    let keys = |rows: &[Value]| rows.iter().map(|row| row[key].as_i64().unwrap()).collect::<BTreeSet<_>>();
    let (found_keys, expected_keys) = (keys(&found), keys(expected));
    let (missing, extra) = (&expected_keys - &found_keys, &found_keys - &expected_keys);
    assert!(found_keys == expected_keys, "{place} lacks the keys {missing:?}, and should not have {extra:?}");
    rows::assert_same(found, expected, place);
}
