//! Cuts a batch with changed keys into parts, for a writer that keeps deleted rows by itself.
//!
//! Such a table may not keep a key's last row, as under an ordering column, so only its writer can say what a former
//! key had. A part therefore ends before a change of key whose former key it has written. Parts also bound the memory,
//! since the records are small and the values that they leave out are long.

use std::{collections::HashSet, ops::Range};

use anabranch_api::{ChangeBatch, Op};

const FIRST_ARRIVALS: usize = 64;

/// Whether a row leaves out values that are stored under its former key.
pub(super) fn needs_former_row(batch: &ChangeBatch, row: usize) -> bool {
    batch.ops.get(row + 1) == Some(&Op::FormerKey) && batch.left_out(row).next().is_some()
}

pub(super) struct Part {
    pub(super) rows: Range<usize>,
    /// It has as many rows that need a former row as a part may have.
    is_full: bool,
}

/// Learns how many rows that need a former row fit in one part. Each part costs a look-up, so they should be large.
pub(super) struct Cutter {
    max_arrivals: usize,
    target_bytes: usize,
}

impl Cutter {
    pub(super) fn new(target_bytes: usize) -> Self {
        Self { max_arrivals: FIRST_ARRIVALS, target_bytes }
    }

    /// The part that begins at the row `start`. `keys` has the key of each row.
    pub(super) fn part_at(&self, batch: &ChangeBatch, keys: &[String], start: usize) -> Part {
        let mut written = HashSet::new();
        let mut arrivals = 0;
        for row in (start..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert) {
            if needs_former_row(batch, row) {
                let is_full = arrivals == self.max_arrivals;
                if is_full || written.contains(&keys[row + 1]) {
                    return Part { rows: start..row, is_full };
                }
                arrivals += 1;
            }
            written.insert(&keys[row]);
        }
        Part { rows: start..batch.len(), is_full: false }
    }

    /// Takes note of the memory that a part has taken once it was filled in.
    pub(super) fn learn(&mut self, part: &Part, bytes: usize) {
        if part.is_full {
            let fitting = self.max_arrivals.saturating_mul(self.target_bytes) / bytes.max(1);
            self.max_arrivals = fitting.clamp(1, 4 * self.max_arrivals);
        }
    }
}
