//! Turns changes into commits.
//!
//! Batches are *admitted* into a buffer. A *flush* folds the buffer to one outcome per key, *locates* those keys in
//! the table, *settles* what to write, and writes it into the open commit. The *commit* publishes the files together
//! with the source position.

mod admit;
mod checkpoint;
mod commit;
mod flush;
mod gather;
mod group_writer;
mod groups;
mod key_table;
mod locate;
pub(crate) mod markers;
pub(crate) mod open;
mod partition;
mod settle;
mod stored;

use std::sync::Arc;

use anabranch_core::{ChangeBatch, Lease, Result};

use self::{
    admit::{Admitted, Admitter},
    checkpoint::Checkpoint,
    commit::OpenCommit,
    groups::Groups,
};
use crate::{
    services::Scheduler,
    settings::Settings,
    table::{Snapshot, Table},
};

/// The one writer of a table. All but [`TableWriter::write`] blocks.
pub(crate) struct TableWriter {
    settings: Arc<Settings>,
    table: Table,
    /// A table is created with its first commit, so that a job that never gets that far leaves none.
    exists: bool,
    lease: Lease,
    /// As of the last look, with our own instants since.
    snapshot: Snapshot,
    checkpoint: Checkpoint,
    admitter: Admitter,
    buffer: Vec<Admitted>,
    buffered_bytes: usize,
    groups: Groups,
    open_commit: Option<OpenCommit>,
    flushes: u64,
    services: Scheduler,
    memory_bytes: usize,
}

impl TableWriter {
    pub(crate) fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let admitted = self.admitter.admit(batch, &self.settings, &self.table.definition, &mut self.groups)?;
        self.buffered_bytes += admitted.size_bytes();
        self.buffer.push(admitted);
        Ok(())
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    pub(crate) fn close(mut self) -> Result<()> {
        if self.open_commit.is_some() {
            crate::services::rollback::run(&self.table, &mut self.table.timeline()?)?;
        }
        self.services.stop();
        Ok(())
    }
}
