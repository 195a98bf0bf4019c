//! Keeps a change of key right when a sink reads it again, after its position was set back.
//!
//! The former key may have another row by now, so the values that the event leaves out are taken from the row under
//! the new key, which has had them since the first time. That is wrong only if the first time was: before a truncate
//! that is applied again, or before a delete that has come late.

use anabranch_api::{ChangeBatch, Op, Position, Result};

use crate::read::order::Marked;

/// Without the former keys that the sink must not look up again.
pub(super) fn spare_moved_rows(position: &mut Position, batch: ChangeBatch) -> Result<ChangeBatch> {
    if batch.moved.iter().any(|&row| !position.is_replayed(&batch.record(row))) {
        position.move_rows_again();
    }
    if batch.unchanged.is_empty() || !position.is_replayed(&batch.record(0)) || position.moves_rows_again() {
        return Ok(batch);
    }
    let stays = |row: usize| batch.ops[row] != Op::FormerKey || !position.is_replayed(&batch.record(row));
    batch.filter(&(0..batch.len()).map(stays).collect::<Vec<_>>())
}
