//! Turns changes into commits.
//!
//! Each batch is checked and added to a buffer (`admit`). A flush finds the buffer's distinct keys (`key_table`) and
//! the file groups that hold them (`locate`, `indexing`), decides which change to each key wins (`settle`), and writes
//! the winners into the open commit. The commit publishes the files together with the source position.

mod admit;
mod coalesce;
mod commit;
pub(crate) mod copy;
mod duplicates;
mod encoders;
mod evolve;
mod file_groups;
mod flush;
mod flush_context;
mod gather;
mod group_writer;
mod history;
mod indexing;
mod key_summary;
mod key_table;
mod late_changes;
mod locate;
mod lookup;
pub(crate) mod open;
mod open_commit;
mod overwrite;
mod partition;
pub(crate) mod plan;
mod row_sizes;
mod settle;
mod sharing;
mod stored;
mod stored_keys;

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use anabranch_api::{ChangeBatch, Error, MergeRule, Result, cluster::OwnedSplits};
use anabranch_client_hudi::table::{Snapshot, Table};
use anabranch_storage::Lease;
use jiff::Timestamp;
use tokio::sync::Notify;

use self::{
    admit::{Admitted, Admitter},
    evolve::Rewrite,
    file_groups::FileGroups,
    open_commit::OpenCommit,
};
use crate::{
    checkpoint::Checkpoint,
    services::scheduler::Scheduler,
    settings::Settings,
    table::{key_index::KeyIndex, recovery, tombstones::Tombstones},
};

/// The writer of a table, or of a part of it. All but [`TableWriter::write`] and
/// [`TableWriter::wanted_keys`] blocks.
pub(crate) struct TableWriter {
    settings: Arc<Settings>,
    table: Table,
    /// A table is created with its first commit, so that a job that never gets that far leaves none.
    exists: bool,
    /// The writer of a part has it only while it changes the timeline.
    lease: Option<Lease>,
    part: Option<OwnedSplits>,
    /// The timeline as it was last read, with our own instants since.
    snapshot: Snapshot,
    checkpoint: Checkpoint,
    admitter: Admitter,
    buffer: Vec<Admitted>,
    buffered_bytes: usize,
    groups: FileGroups,
    /// `None` until a look-up needs one, and where none is kept.
    key_index: Option<KeyIndex>,
    /// Read when they are first needed.
    tombstones: Option<Tombstones>,
    open_commit: Option<OpenCommit>,
    /// The file groups that the next commit must rewrite, for the columns that have been widened since the last.
    rewrite: Rewrite,
    flushes: u64,
    flush_metric: Arc<AtomicU64>,
    planner: Planner,
    is_bounded: bool,
    services: Scheduler,
    memory_bytes: usize,
}

/// What a writer remembers in order to plan while no changes arrive.
struct Planner {
    /// `None` while there is nothing to compact, so that such a table causes no requests.
    next_tick: Option<Instant>,
    next_reload: Instant,
    is_requested: bool,
    /// No file group had logs at the last attempt, and nothing has been committed since.
    found_no_logs: bool,
    /// When the oldest log was written that the last attempt left for later.
    waiting_since: Option<Timestamp>,
}

impl Planner {
    fn new() -> Self {
        Self {
            next_tick: None,
            next_reload: Instant::now(),
            is_requested: false,
            found_no_logs: false,
            waiting_since: None,
        }
    }
}

impl TableWriter {
    pub(crate) fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let before = self.admitter.schema.clone();
        let admitted = self.admitter.admit(batch, &self.settings, &self.table.definition, &mut self.groups)?;
        let schema = &self.admitter.schema;
        if !Arc::ptr_eq(&before, schema) && !schema.stored.fields().starts_with(before.stored.fields()) {
            self.buffer.iter_mut().try_for_each(|earlier| earlier.widen(schema))?;
            self.rewrite = self.rewrite.max(Rewrite::after(&before, schema, &self.table.definition));
        }
        self.buffered_bytes += admitted.size_bytes();
        self.buffer.push(admitted);
        self.buffered_bytes = coalesce::join_last(&mut self.buffer, self.buffered_bytes)?;
        Ok(())
    }

    pub(crate) fn merge_rule(&self) -> MergeRule {
        self.settings.merge_rule(&self.table.definition)
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub(crate) fn limit_memory(&mut self, memory_bytes: usize) {
        self.memory_bytes = memory_bytes;
        self.services.limit_memory(memory_bytes);
        self.key_index.iter_mut().for_each(|index| index.limit_memory(indexing::share_of(memory_bytes)));
        locate::make_room(&mut self.groups, memory_bytes / 2, self.flushes);
    }

    /// See [`Scheduler::start_at_the_end`].
    pub(crate) fn start_overdue_services(&mut self) -> Option<Arc<Notify>> {
        self.services.start_at_the_end()
    }

    pub(crate) fn close(mut self) -> Result<()> {
        self.services.stop();
        if let Some(commit) = self.open_commit.take() {
            self.with_lease(|this| recovery::remove_uncommitted_files(&this.table, &commit.transaction.abort()?))?;
        } else if self.is_bounded {
            self.plan_at_the_end()?;
        }
        Ok(())
    }
}

fn held(lease: &Option<Lease>) -> Result<&Lease> {
    lease.as_ref().ok_or_else(|| Error::internal("the timeline was to be changed without the lease"))
}
