//! Keeps a bank's load going, round after round.

use std::{
    sync::{
        atomic::{AtomicU64, Ordering::SeqCst},
        mpsc::{self, RecvTimeoutError},
    },
    thread,
    time::Duration,
};

use super::Bank;
use crate::support::{process, wait};

/// Between two rounds. It keeps the load within what a debug build can follow on a busy machine.
const PAUSE: Duration = Duration::from_millis(100);

pub(crate) struct Load<'a, B> {
    bank: &'a B,
    seed: u64,
    rounds: AtomicU64,
    /// The starts and ends of outages, so it is odd during one.
    outage_edges: AtomicU64,
}

impl<'a, B: Bank> Load<'a, B> {
    pub(crate) fn new(bank: &'a B, seed: u64) -> Self {
        Self { bank, seed, rounds: AtomicU64::new(0), outage_edges: AtomicU64::new(0) }
    }

    /// Keeps writing while `work` runs.
    pub(crate) fn during<T>(&self, work: impl FnOnce() -> T) -> T {
        thread::scope(|scope| {
            // Also a panic drops the sender.
            let (_working, ended) = mpsc::channel::<()>();
            scope.spawn(move || {
                while ended.recv_timeout(PAUSE) == Err(RecvTimeoutError::Timeout) {
                    self.run_round();
                }
            });
            work()
        })
    }

    fn run_round(&self) {
        let edges = self.outage_edges.load(SeqCst);
        let round = process::run(&mut self.bank.load((self.seed << 32) + self.rounds.load(SeqCst)));
        if round.code == Some(0) {
            self.rounds.fetch_add(1, SeqCst);
        } else {
            let has_met_outage = edges % 2 == 1 || edges != self.outage_edges.load(SeqCst);
            assert!(has_met_outage, "the load has failed:\n{}", round.stderr);
        }
    }

    /// The load goes on meanwhile, and its transactions may fail.
    pub(crate) fn through_outage(&self, outage: impl FnOnce(&B)) {
        self.outage_edges.fetch_add(1, SeqCst);
        outage(self.bank);
        self.outage_edges.fetch_add(1, SeqCst);
    }

    /// Within [`Self::during`], waits for the rounds of that much time.
    #[track_caller]
    pub(crate) fn pass(&self, time: Duration) {
        let goal = self.rounds.load(SeqCst) + time.div_duration_f64(PAUSE) as u64;
        wait::until("the load to go on", || self.rounds.load(SeqCst) >= goal);
    }
}
