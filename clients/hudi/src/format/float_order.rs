//! Makes Java's Parquet reader believe the statistics of floating-point columns.
//!
//! Arrow's writer declares them to be in IEEE 754's total order. Java does not know that order and drops the bounds,
//! and Hudi's column index then skips the file for any filter on the column. Without a NaN the bounds hold in the usual
//! order too, but the writer has no setting for it, so the declaration is changed in the encoded footer.

use std::io::{self, Write};

use parquet::{basic::Type as Physical, file::metadata::RowGroupMetaData};

/// In Thrift's compact form, each column's order is a union with an empty struct in field 1 or 2.
const TYPE_DEFINED_ORDER: [u8; 3] = [0x1c, 0, 0];
const TOTAL_ORDER: [u8; 3] = [0x2c, 0, 0];
/// What follows the orders: the end of the footer's struct, its length, and `PAR1`.
const TRAILER_BYTES: usize = 1 + 4 + 4;

/// Passes a file's bytes on, but holds its footer back so that it can be changed.
pub(super) struct Footer<W> {
    out: W,
    held: Option<Vec<u8>>,
}

impl<W: Write> Footer<W> {
    pub(super) fn new(out: W) -> Self {
        Self { out, held: None }
    }

    /// Starts holding bytes back. Call it just before the footer is written.
    pub(super) fn hold(&mut self) {
        self.held = Some(Vec::new());
    }

    /// Writes the footer, with the usual order for the leaf columns for which `is_changed` is true.
    pub(super) fn finish(mut self, is_changed: &[bool]) -> io::Result<W> {
        let mut held = self.held.take().unwrap_or_default();
        let end = held.len().saturating_sub(TRAILER_BYTES);
        let orders = held[..end].rchunks_exact_mut(TOTAL_ORDER.len());
        for (order, &is_changed) in orders.zip(is_changed.iter().rev()) {
            if is_changed && *order == TOTAL_ORDER {
                order.copy_from_slice(&TYPE_DEFINED_ORDER);
            }
        }
        self.out.write_all(&held)?;
        Ok(self.out)
    }
}

impl<W: Write> Write for Footer<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        match &mut self.held {
            Some(held) => held.write(bytes),
            None => self.out.write(bytes),
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        self.out.flush()
    }
}

/// For each leaf column, whether it has floats and no NaN. The bounds of any other column must stay unbelieved, since
/// they leave NaN out, and Spark takes NaN for the largest value.
pub(super) fn floats_without_nan(row_groups: &[RowGroupMetaData]) -> Vec<bool> {
    let is_such = |group: &RowGroupMetaData, leaf: usize| {
        let chunk = group.column(leaf);
        let nans = chunk.statistics().and_then(|statistics| statistics.nan_count_opt());
        matches!(chunk.column_type(), Physical::FLOAT | Physical::DOUBLE) && nans.unwrap_or(0) == 0
    };
    let leaves = row_groups.first().map_or(0, RowGroupMetaData::num_columns);
    (0..leaves).map(|leaf| row_groups.iter().all(|group| is_such(group, leaf))).collect()
}
