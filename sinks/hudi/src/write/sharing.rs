//! Several workers write one table, each from its own splits, by Hudi's non-blocking concurrency control.
//!
//! They write only logs, which readers order by the instants of their commits. A worker holds the table's lease just
//! long enough to change the timeline. Each key stays in its split, so the workers share nothing but the schema and the
//! position, and each commit merges those.

use anabranch_api::{Error, Position, Result, cluster::OwnedSplits};
use anabranch_client_hudi::{
    format::{properties::Properties, schema::TableSchema},
    transaction::{other_writers, publish, rollback},
};

use super::{TableWriter, evolve};
use crate::{
    checkpoint::{Checkpoint, POSITION_KEY},
    lease,
    table::recovery,
};

impl TableWriter {
    /// Runs `work` under the writer's lease. A table's only writer holds that all the time, while a worker takes it
    /// here.
    pub(super) fn with_lease<T>(&mut self, work: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        if self.lease.is_some() {
            return work(self);
        }
        let lease = lease::wait_for_lease(&self.table.storage, &self.settings)?;
        publish::keep_promise(&self.table, &lease)?;
        self.lease = Some(lease);
        let outcome = work(self);
        self.lease = None;
        outcome
    }

    /// Learns what the other workers have committed. Fails if one of them has taken over any of our splits.
    pub(super) fn catch_up_with_workers(&mut self, part: &OwnedSplits) -> Result<()> {
        self.exists = self.exists || Properties::read(&self.table.storage)?.is_some();
        let before = std::mem::replace(&mut self.snapshot, self.table.snapshot()?);
        if self.snapshot.replaced.keys().any(|group| !before.replaced.contains_key(group)) {
            return Err(Error::unavailable("another job has replaced some of the table's files"));
        }
        let timeline = &self.snapshot.timeline;
        other_writers::check_none_is_running(&self.table, &before.timeline, timeline, POSITION_KEY)?;
        let stored = Checkpoint::recover(&self.table.storage, timeline)?;
        let is_undone = |instant| timeline.write_at(instant).is_none() || timeline.pending("rollback").next().is_some();
        let is_undone = self.open_commit.as_ref().is_some_and(|commit| is_undone(commit.transaction.instant()));
        if is_undone || !part.agree(&stored.position, &self.checkpoint.position) {
            self.open_commit.iter().try_for_each(|commit| commit.transaction.take_back_files())?;
            return Err(Error::unavailable("another worker has taken over its partitions"));
        }
        self.checkpoint = stored;
        Ok(())
    }

    /// Rolls back a write that another worker has begun after it had lost its splits to us. Call it only between
    /// commits.
    pub(super) fn roll_back_competing_writes(&mut self, part: &OwnedSplits) -> Result<()> {
        if rollback::first_competing_write(&self.table, &self.snapshot.timeline, Some(&part.names()))?.is_some() {
            recovery::roll_back(&self.table, &mut self.snapshot.timeline, Some(part))?;
            self.snapshot = self.table.snapshot()?;
        }
        Ok(())
    }

    /// The table's schema with our changes, and whether there were any.
    pub(super) fn merged_schema(&self) -> Result<(TableSchema, bool)> {
        let stored = self.table.schema(&self.snapshot.timeline)?;
        let merged = evolve::merge(&stored, &self.admitter.schema, &self.settings, &self.table.definition);
        let merged = merged.map_err(Error::unavailable)?;
        let is_changed = merged.logical != stored.logical;
        Ok((merged, is_changed))
    }

    /// The position of the whole table after our commit.
    pub(super) fn merged_position(&self, part: &OwnedSplits, ours: &Position) -> Position {
        let mut position = self.checkpoint.position.clone();
        part.advance(&mut position, ours);
        position
    }
}
