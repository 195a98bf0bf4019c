//! Removes what an unfinished write has left, in Hudi's files and in the sink's own.

use anabranch_api::{Result, cluster::OwnedSplits};
use anabranch_client_hudi::{format::timeline::Timeline, table::Table, transaction::rollback};

use super::{deleted_rows, tombstones};

/// Rolls back our pending writes, or those that compete with `part`. The caller holds the writer's lease.
pub(crate) fn roll_back(table: &Table, timeline: &mut Timeline, part: Option<&OwnedSplits>) -> Result<()> {
    rollback::run(table, timeline, part.map(OwnedSplits::names).as_deref())?;
    remove_uncommitted_files(table, timeline)
}

/// Removes the sink's own files of the writes that have been rolled back.
pub(crate) fn remove_uncommitted_files(table: &Table, timeline: &Timeline) -> Result<()> {
    tombstones::remove_uncommitted(table, timeline)?;
    deleted_rows::remove(&table.storage, |instant| !timeline.is_committed(instant))
}
