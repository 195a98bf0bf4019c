//! What stays the same for a lane from one writer to the next.

use std::sync::{Arc, Mutex, MutexGuard, atomic::Ordering::Relaxed};

use anabranch_api::{Durable, Error, SINKS_ENTRY, Splits, TableId, lock};
use tokio::sync::mpsc;

use super::rate_limit::RateLimit;
use crate::{
    job::{JobTable, LaneId, Target},
    memory::{Shares, SinkMemory},
    ownership::LaneOwnership,
    progress::LaneProgress,
    read::Subscription,
    run::Run,
};

/// What the lanes of one sink share.
pub(crate) struct SinkResources {
    pub(crate) memory: Arc<SinkMemory>,
    pub(super) rate_limit: RateLimit,
    /// Leads to the feeds.
    pub(super) subscriptions: mpsc::Sender<Subscription>,
}

impl SinkResources {
    pub(crate) fn new(shares: Shares, subscriptions: mpsc::Sender<Subscription>) -> Arc<Self> {
        Arc::new(Self { memory: SinkMemory::new(shares), rate_limit: RateLimit::default(), subscriptions })
    }
}

pub(crate) struct Lane {
    pub(super) run: Arc<Run>,
    pub(super) table_id: TableId,
    pub(super) table: Arc<JobTable>,
    pub(super) sink: usize,
    pub(super) resources: Arc<SinkResources>,
    pub(super) ownership: LaneOwnership,
    pub(super) progress: Arc<LaneProgress>,
    key: Mutex<Vec<String>>,
}

impl Lane {
    pub(crate) fn new(
        run: &Arc<Run>,
        id: LaneId,
        table: &Arc<JobTable>,
        splits: Option<Splits>,
        resources: &Arc<SinkResources>,
    ) -> Self {
        Self {
            run: run.clone(),
            table_id: id.table,
            table: table.clone(),
            sink: id.sink,
            resources: resources.clone(),
            ownership: LaneOwnership::new(run, table, id.sink, splits),
            progress: run.options.progress.lane(&run.job, table, id.sink),
            key: Mutex::new(table.targets[id.sink].view().key),
        }
    }

    pub(super) fn name(&self) -> String {
        self.progress.name()
    }

    /// The key columns, by the sink's names. They change when a mirror follows the renaming of one.
    pub(super) fn key(&self) -> MutexGuard<'_, Vec<String>> {
        lock(&self.key)
    }

    pub(super) fn target(&self) -> &Target {
        &self.table.targets[self.sink]
    }

    /// The splits that the lane writes, or `None` if it writes them all.
    pub(super) fn splits(&self) -> Option<&Splits> {
        self.ownership.splits()
    }

    /// Puts the key of this lane's own settings into a hint that points to them.
    pub(super) fn with_own_entry(&self, error: Error) -> Error {
        let entry = format!("`sinks.{}.tables.{}`", self.progress.sink, self.progress.table);
        let hint = error.hint().map(|hint| hint.replace(SINKS_ENTRY, &entry));
        hint.into_iter().fold(error, Error::with_hint)
    }

    /// Makes the committed position known to the supervisor and to monitoring.
    pub(super) fn report_durable(&self, position: Durable) {
        *self.progress.durable() = Some(position);
        self.run.has_new_commits.store(true, Relaxed);
    }
}
