//! Cuts a batch into parts, which bounds the memory: records are small, and the values that they leave out are long.
//!
//! A writer that keeps deleted rows by itself may not keep a key's last row, as under an ordering column, so only it
//! can say what a former key had. For it, a part also ends before a change of key whose former key it has written.

use std::collections::HashSet;

use anabranch_api::{ChangeBatch, Op};

const FIRST_FILLS: usize = 64;
/// The next values may be much longer than the last ones, so parts stay this small however short those were.
const MOST_FILLS: usize = 1024;

/// Whether a row leaves out values that are stored under its former key.
pub(crate) fn needs_former_row(batch: &ChangeBatch, row: usize) -> bool {
    batch.ops.get(row + 1) == Some(&Op::FormerKey) && batch.left_out(row).next().is_some()
}

/// Learns how many rows that may need values fit in one part. Each part costs a look-up, so they should be large.
pub(super) struct Cutter {
    max_fills: usize,
    pub(super) target_bytes: usize,
    keeps_deleted_rows: bool,
    /// Any update that leaves values out may be filled in, and not only a change of key.
    fills_updates: bool,
}

impl Cutter {
    /// A writer that keeps deleted rows also applies partial updates by itself, unless a transform `changes_rows`.
    pub(super) fn new(target_bytes: usize, keeps_deleted_rows: bool, changes_rows: bool) -> Self {
        let fills_updates = !keeps_deleted_rows || changes_rows;
        Self { max_fills: FIRST_FILLS, target_bytes, keeps_deleted_rows, fills_updates }
    }

    pub(super) fn may_fill_any(&self, batch: &ChangeBatch) -> bool {
        !batch.unchanged.is_empty() && (0..batch.len()).any(|row| self.may_fill(batch, row))
    }

    fn may_fill(&self, batch: &ChangeBatch, row: usize) -> bool {
        if self.fills_updates { batch.left_out(row).next().is_some() } else { needs_former_row(batch, row) }
    }

    /// The row before which the part that begins at the row `start` ends. `keys` has the key of each row.
    pub(super) fn end_of_part(&self, batch: &ChangeBatch, keys: &[String], start: usize) -> usize {
        let mut written = HashSet::new();
        let mut fills = 0;
        for row in (start..batch.len()).filter(|&row| batch.ops[row] == Op::Upsert) {
            if self.may_fill(batch, row) {
                let is_full = fills >= self.max_fills;
                let ends_here = match self.keeps_deleted_rows {
                    true => is_full || (needs_former_row(batch, row) && written.contains(&keys[row + 1])),
                    // Copies are labelled by their records, so a record stays whole.
                    false => is_full && batch.offsets[row - 1] != batch.offsets[row],
                };
                if ends_here {
                    return row;
                }
                fills += 1;
            }
            written.insert(&keys[row]);
        }
        batch.len()
    }

    /// Takes note of how much a part has grown when it was filled in.
    pub(super) fn learn(&mut self, part: &ChangeBatch, filled: &ChangeBatch) {
        let fills = (0..part.len()).filter(|&row| self.may_fill(part, row)).count();
        if fills == 0 {
            return;
        }
        let added_bytes = filled.data_bytes().saturating_sub(part.data_bytes());
        let fitting = fills.saturating_mul(self.target_bytes) / added_bytes.max(1);
        // A few short values say little, so the limit rises only when many have been seen.
        let most = self.max_fills.max(4 * fills).min(MOST_FILLS);
        self.max_fills = fitting.clamp(1, most);
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use anabranch_api::{Split, Unchanged};
    use arrow_array::{ArrayRef, RecordBatch, StringArray};

    use super::*;

    /// Changes of key whose values have this length.
    fn arrivals(count: usize, value_bytes: usize) -> ChangeBatch {
        let value = "x".repeat(value_bytes);
        let values: ArrayRef = Arc::new(StringArray::from([&*value, ""].repeat(count)));
        let rows = RecordBatch::try_from_iter([("text", values)]).unwrap();
        let split = Split { stream: "s".into(), partition: 0 };
        let mut batch =
            ChangeBatch::new(rows, [Op::Upsert, Op::FormerKey].repeat(count), split, vec![0; 2 * count].into());
        batch.unchanged.push(Unchanged { column: 0, rows: batch.ops.iter().map(|&op| op == Op::Upsert).collect() });
        batch
    }

    #[test]
    fn parts_grow_with_short_values_and_shrink_with_the_first_long_ones() {
        let many = arrivals(2000, 0);
        let keys = Vec::from_iter((0..many.len()).map(|row| row.to_string()));
        let mut cutter = Cutter::new(1_000_000, true, false);
        let mut limit_after = |count, value_bytes| {
            cutter.learn(&arrivals(count, 0), &arrivals(count, value_bytes));
            cutter.end_of_part(&many, &keys, 0) / 2
        };
        assert_eq!(limit_after(1, 10), FIRST_FILLS);
        assert_eq!(limit_after(64, 10), 256);
        assert_eq!(limit_after(256, 10), MOST_FILLS);
        assert_eq!(limit_after(1024, 10), MOST_FILLS);
        assert_eq!(limit_after(3, 100_000), 10);
    }
}
