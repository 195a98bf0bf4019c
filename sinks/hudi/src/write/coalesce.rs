//! Joins the small batches of a buffer.
//!
//! A stream that mixes many tables gives each a row or two at a time. Such a batch takes several times the memory of
//! its rows, so the buffer would fill and be written out that much more often.

use anabranch_api::{ChangeBatch, Result};
use arrow_array::{Array, cast::AsArray};
use arrow_select::concat::{concat, concat_batches};

use super::admit::Admitted;

/// How many batches are joined at a time. A batch with this many rows is not small, so no row is copied twice.
const RUN: usize = 8;
/// Above this, a batch's own cost is not worth a copy of its rows.
const SMALL_BYTES: u64 = 16 << 10;

/// Joins the last batches if they are all small. Returns the buffer's new size, given its present one.
pub(super) fn join_last(buffer: &mut Vec<Admitted>, buffered_bytes: usize) -> Result<usize> {
    let Some(run) = buffer.last_chunk::<RUN>() else { return Ok(buffered_bytes) };
    if !run.iter().all(|batch| is_small_and_plain(batch) && are_alike(batch, &run[0])) {
        return Ok(buffered_bytes);
    }
    let joined = join(run)?;
    let bytes = buffered_bytes.saturating_sub(run.iter().map(Admitted::size_bytes).sum()) + joined.size_bytes();
    buffer.truncate(buffer.len() - RUN);
    buffer.push(joined);
    Ok(bytes)
}

/// A plain batch has no notes that refer to its rows by their places.
fn is_small_and_plain(Admitted { changes, ambiguous_rows, row_bytes, .. }: &Admitted) -> bool {
    changes.len() < RUN
        && row_bytes.iter().copied().map(u64::from).sum::<u64>() < SMALL_BYTES
        && changes.unchanged.is_empty()
        && changes.moved.is_empty()
        && changes.new_keys.is_empty()
        && ambiguous_rows.is_empty()
}

fn are_alike(one: &Admitted, other: &Admitted) -> bool {
    one.changes.split == other.changes.split
        && one.changes.rows.schema_ref() == other.changes.rows.schema_ref()
        && one.ranks.is_empty() == other.ranks.is_empty()
}

fn join(run: &[Admitted; RUN]) -> Result<Admitted> {
    let changes = run.each_ref().map(|batch| &batch.changes);
    let rows = concat_batches(changes[0].rows.schema_ref(), changes.map(|batch| &batch.rows))?;
    let ops = changes.map(|batch| &batch.ops[..]).concat();
    let offsets = changes.map(|batch| &batch.offsets[..]).concat();
    Ok(Admitted {
        changes: ChangeBatch::new(rows, ops, changes[0].split.clone(), offsets.into()),
        keys: concat(&run.each_ref().map(|batch| &batch.keys as &dyn Array))?.as_string().clone(),
        ambiguous_rows: Vec::new(),
        places: run.each_ref().map(|batch| &batch.places[..]).concat(),
        row_bytes: run.each_ref().map(|batch| &batch.row_bytes[..]).concat(),
        ranks: run.each_ref().map(|batch| &batch.ranks[..]).concat(),
    })
}
