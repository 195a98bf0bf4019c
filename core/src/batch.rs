//! The unit that travels from a source to a sink.

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, ScalarBuffer};

use crate::{Error, RecordId, Split};

/// What a row of a [`ChangeBatch`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// The row with this key now has these values.
    Upsert,
    /// The row with this key is gone. Only the key columns are true; the others are null or a hint at best.
    Delete,
    /// Changes nothing. The row just before had this key until now, so its [`Unchanged`] values are found here.
    FormerKey,
}

/// The rows for which the source left a column out because it did not change. Its array holds null there.
#[derive(Debug, Clone)]
pub struct Unchanged {
    pub column: usize,
    pub rows: BooleanBuffer,
}

/// Changes to one table from one split, in the source's order.
///
/// A schema change is a batch with another schema. Columns are matched by name, and one that is absent is null.
#[derive(Debug, Clone)]
pub struct ChangeBatch {
    pub rows: RecordBatch,
    pub ops: Vec<Op>,
    pub unchanged: Vec<Unchanged>,
    pub split: Split,
    /// The offset of the record that each row came from. One record may give several rows.
    pub offsets: ScalarBuffer<u64>,
}

impl ChangeBatch {
    pub fn len(&self) -> usize {
        self.ops.len()
    }

    pub fn is_empty(&self) -> bool {
        self.ops.is_empty()
    }

    /// The rows from the records at `from` and later, and before `until`.
    pub fn between(&self, from: u64, until: u64) -> Self {
        let start = self.offsets.partition_point(|&offset| offset < from);
        let len = self.offsets.partition_point(|&offset| offset < until).saturating_sub(start);
        let slice = |marks: &Unchanged| Unchanged { column: marks.column, rows: marks.rows.slice(start, len) };
        Self {
            rows: self.rows.slice(start, len),
            ops: self.ops[start..start + len].to_vec(),
            unchanged: self.unchanged.iter().map(slice).collect(),
            split: self.split.clone(),
            offsets: self.offsets.slice(start, len),
        }
    }

    /// The memory that holding this batch keeps alive.
    pub fn size_bytes(&self) -> usize {
        const BOOKKEEPING_BYTES_PER_COLUMN: usize = 192;
        self.rows.get_array_memory_size()
            + self.rows.num_columns() * BOOKKEEPING_BYTES_PER_COLUMN
            + self.len() * (size_of::<Op>() + size_of::<u64>())
    }

    /// The error with which a sink refuses one row.
    pub fn refuse(&self, row: usize, message: impl Into<String>) -> Error {
        Error::bad_record(RecordId { split: self.split.clone(), offset: self.offsets[row] }, message)
    }
}
