//! Keeps a change of key right when a sink reads it again, after its position was set back.
//!
//! The former key may have another row by now. So the values that the change leaves out are taken from the row under
//! the new key, which has had them since the first time. That is wrong only if the first time was wrong, because it
//! came before a truncate that is applied again, or before a delete that has come late. In those cases the position
//! says that rows move again.

use anabranch_api::{ChangeBatch, DeletedRows, Op, Position, Result, Sink};

use crate::read::order::Marked;

/// Turns each change of key that `sink` has applied before into a plain delete and a plain update of the new key.
pub(super) fn spare_moved_rows(
    position: &mut Position,
    mut batch: ChangeBatch,
    sink: &dyn Sink,
) -> Result<ChangeBatch> {
    if batch.moved.is_empty() && !batch.ops.contains(&Op::FormerKey) {
        return Ok(batch);
    }
    if batch.moved.iter().any(|&row| !position.is_replayed(&batch.record(row))) {
        position.move_rows_again();
    }
    if !position.is_replayed(&batch.record(0)) || position.moves_rows_again() {
        return Ok(batch);
    }
    // The engine would copy the row for an insert that never asks for it, and a later change of key could get that copy.
    // It still has the first copy if the insert is yet to come. A writer that keeps such rows by itself may not.
    if sink.capabilities().deleted_rows != DeletedRows::KeptByWriter {
        batch.moved = batch.moved.iter().copied().filter(|&row| !position.is_replayed(&batch.record(row))).collect();
    }
    let stays = |row: usize| batch.ops[row] != Op::FormerKey || !position.is_replayed(&batch.record(row));
    batch.filter(&(0..batch.len()).map(stays).collect::<Vec<_>>())
}
