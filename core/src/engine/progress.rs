//! What a run has done so far, for whoever watches it.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use super::Job;

#[derive(Debug)]
pub struct Progress {
    lanes: Vec<LaneProgress>,
}

/// The counts of one table in one sink.
#[derive(Debug, Default)]
pub struct LaneProgress {
    pub sink: String,
    pub table: String,
    pub target: String,
    committed: AtomicU64,
    waiting: AtomicU64,
    commits: AtomicU64,
    fraction_read: AtomicU64,
}

impl Progress {
    pub fn of(job: &Job) -> Arc<Self> {
        let lanes = job.sinks.iter().flat_map(|sink| {
            sink.tables.iter().zip(&job.tables).map(|(target, table)| LaneProgress {
                sink: sink.name.clone(),
                table: table.name.clone(),
                target: target.target(),
                ..LaneProgress::default()
            })
        });
        Arc::new(Self { lanes: lanes.collect() })
    }

    /// Sink by sink, and table by table within a sink.
    pub fn lanes(&self) -> &[LaneProgress] {
        &self.lanes
    }
}

impl LaneProgress {
    /// Changes that this run has made durable.
    pub fn committed(&self) -> u64 {
        self.committed.load(Relaxed)
    }

    /// Changes that are written and not yet committed.
    pub fn waiting(&self) -> u64 {
        self.waiting.load(Relaxed)
    }

    pub fn commits(&self) -> u64 {
        self.commits.load(Relaxed)
    }

    /// How much of a bounded run's input has been read, from 0 to 1.
    pub fn fraction_read(&self) -> f64 {
        f64::from_bits(self.fraction_read.load(Relaxed))
    }

    pub(super) fn set_fraction_read(&self, fraction: f64) {
        self.fraction_read.store(fraction.to_bits(), Relaxed);
    }

    pub(super) fn record_write(&self, changes: usize) {
        self.waiting.fetch_add(changes as u64, Relaxed);
    }

    pub(super) fn record_commit(&self) {
        self.committed.fetch_add(self.waiting.swap(0, Relaxed), Relaxed);
        self.commits.fetch_add(1, Relaxed);
    }

    pub(super) fn forget_waiting(&self) {
        self.waiting.store(0, Relaxed);
    }
}
