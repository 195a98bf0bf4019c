//! The unit that travels from a source to a sink.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use arrow_array::{BooleanArray, RecordBatch};
use arrow_buffer::{BooleanBuffer, ScalarBuffer};
use arrow_schema::DataType;
use arrow_select::filter::filter_record_batch;

use crate::{
    Error, Facts, RecordId, Result, Split,
    names::{self, SourceNames},
    types,
};

/// In a hint, the place for a setting that concerns one table of one sink. The engine puts that place's key there.
pub const SINKS_ENTRY: &str = "the sink's own entry for the table";

/// What a row of a [`ChangeBatch`] does.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Op {
    /// The row with this key now has these values.
    Upsert,
    /// The row with this key is gone. Only the key columns are true; the others are null or a hint at best.
    Delete,
    /// Changes nothing. The row just before had this key until now, so its [`Unchanged`] values are found here.
    /// The engine resolves it, so a writer meets it only in a [`Lookup`](crate::Lookup).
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
    /// The deletes whose row goes on under another key, in rising order. Only their values can be asked for later,
    /// by an [`Op::FormerKey`].
    pub moved: Vec<usize>,
    /// Where a change of key takes two records: the new key as text, by the offset of either record, if the source
    /// knows it. A key can be used and changed again, so the former key alone does not tell which two belong together.
    pub new_keys: Arc<BTreeMap<u64, String>>,
    pub split: Split,
    /// The offset of the record that each row came from. One record may give several rows.
    pub offsets: ScalarBuffer<u64>,
    pub facts: Facts,
}

impl ChangeBatch {
    /// Whole rows and plain deletes, with an operation and an offset for each.
    pub fn new(rows: RecordBatch, ops: Vec<Op>, split: Split, offsets: ScalarBuffer<u64>) -> Self {
        let (unchanged, moved, new_keys, facts) = Default::default();
        Self { rows, ops, unchanged, moved, new_keys, split, offsets, facts }
    }

    /// Deletes these keys, on behalf of the record at `offset`.
    pub fn deleting(keys: RecordBatch, split: Split, offset: u64) -> Self {
        let count = keys.num_rows();
        Self::new(keys, vec![Op::Delete; count], split, vec![offset; count].into())
    }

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
        self.slice(start, len)
    }

    pub fn slice(&self, start: usize, len: usize) -> Self {
        let slice = |marks: &Unchanged| Unchanged { column: marks.column, rows: marks.rows.slice(start, len) };
        Self {
            rows: self.rows.slice(start, len),
            ops: self.ops[start..start + len].to_vec(),
            unchanged: self.unchanged.iter().map(slice).collect(),
            moved: self.moved.iter().filter_map(|row| row.checked_sub(start)).filter(|&row| row < len).collect(),
            new_keys: self.new_keys.clone(),
            split: self.split.clone(),
            offsets: self.offsets.slice(start, len),
            facts: self.facts.slice(start, len),
        }
    }

    /// A copy of the rows for which `keep` is true.
    pub fn filter(&self, keep: &[bool]) -> Result<Self> {
        let kept = || (0..self.len()).filter(|&row| keep[row]);
        let filter = |marks: &Unchanged| Unchanged {
            column: marks.column,
            rows: kept().map(|row| marks.rows.value(row)).collect(),
        };
        let is_moved = kept().map(|row| self.moved.binary_search(&row).is_ok());
        let mask = BooleanArray::from(keep.to_vec());
        Ok(Self {
            rows: filter_record_batch(&self.rows, &mask)?,
            ops: kept().map(|row| self.ops[row]).collect(),
            unchanged: self.unchanged.iter().map(filter).collect(),
            moved: is_moved.enumerate().filter_map(|(row, is_moved)| is_moved.then_some(row)).collect(),
            new_keys: self.new_keys.clone(),
            split: self.split.clone(),
            offsets: kept().map(|row| self.offsets[row]).collect(),
            facts: self.facts.filter(&mask)?,
        })
    }

    /// The memory that holding this batch keeps alive.
    pub fn size_bytes(&self) -> usize {
        const BOOKKEEPING_BYTES_PER_COLUMN: usize = 192;
        self.rows.get_array_memory_size()
            + self.facts.size_bytes()
            + self.rows.num_columns() * BOOKKEEPING_BYTES_PER_COLUMN
            + self.len() * (size_of::<Op>() + size_of::<u64>())
    }

    /// The size of these rows alone, whatever they are a slice of.
    pub fn data_bytes(&self) -> usize {
        self.rows.columns().iter().filter_map(|column| column.to_data().get_slice_memory_size().ok()).sum()
    }

    /// The indexes of the columns whose values a row leaves out.
    pub fn left_out(&self, row: usize) -> impl Iterator<Item = usize> {
        let is_left_out = move |marks: &&Unchanged| self.ops[row] == Op::Upsert && marks.rows.value(row);
        self.unchanged.iter().filter(is_left_out).map(|marks| marks.column)
    }

    /// Whether the next row names or deletes the former key of this one, on behalf of the same record.
    pub fn changes_key(&self, row: usize) -> bool {
        self.ops[row] != Op::Delete
            && self.ops.get(row + 1).is_some_and(|&op| op != Op::Upsert)
            && self.offsets[row + 1] == self.offsets[row]
    }

    /// The rows that are set aside together with `row`: it and the one that gives its former key. If the same record
    /// deletes that key, the delete is included, since a replay of the dead letter needs the former row's values.
    pub fn rows_with(&self, row: usize) -> Range<usize> {
        let start = if self.ops[row] == Op::FormerKey { row.saturating_sub(1) } else { row };
        let same_record = self.offsets[start..].iter().take(3).take_while(|&&at| at == self.offsets[row]).count();
        match self.ops[start..start + same_record] {
            [Op::Upsert, Op::FormerKey, Op::Delete] => start..start + 3,
            [Op::Upsert, Op::FormerKey, ..] => start..start + 2,
            _ => row..row + 1,
        }
    }

    /// The record that a row came from.
    pub fn record(&self, row: usize) -> RecordId {
        RecordId { split: self.split.clone(), offset: self.offsets[row] }
    }

    /// The error with which a writer refuses one row of the batch that it is being given.
    pub fn refuse(&self, row: usize, message: impl Into<String>) -> Error {
        Error::bad_record(self.record(row), message).at_row(row)
    }

    /// The same for a row with an [`Unchanged`] value that no earlier row has. The engine goes on if a later record
    /// brings the whole row.
    pub fn refuse_unchanged(&self, row: usize, column: usize) -> Error {
        let name = self.rows.schema_ref().field(column).name();
        self.refuse(row, format!("column `{name}` is left out as unchanged, but no earlier row has its value"))
            .awaiting_whole_row()
            .with_hint(
                "have the connector send the table again with an incremental snapshot, and then run again; if the job \
                 reads the database itself, run with `--resync` instead",
            )
    }

    /// The error with which a writer stops its table at a row, because a column's type has changed.
    pub fn refuse_type(&self, row: usize, column: &str, stored: &DataType, incoming: &DataType) -> Error {
        // Text holds both types. But the old elements may have been none, and text would lose the column's structure.
        let proposed = match (stored, incoming) {
            (DataType::List(_), DataType::List(_)) | (DataType::Map(..), DataType::Map(..)) => {
                format!("{:?}", types::name(incoming))
            }
            _ => "string".to_owned(),
        };
        let stored = types::name(stored);
        let incoming = types::name(incoming);
        let message = format!("column `{column}` is now {incoming}, which the table's {stored} cannot hold");
        let source_names = SourceNames::of(self.rows.schema_ref());
        let source = names::in_yaml(source_names.0.get(column).map_or(column, String::as_str));
        let new = names::in_yaml(&format!("{column}_2"));
        Error::blocked(self.record(row), message).at_row(row).with_hint(format!(
            "go on in a new column, with `rename: {{{source}: {new}}}` and `columns: {{{source}: {proposed}}}` in \
             {SINKS_ENTRY}; leave it out with `exclude` there; or write to a new table with that type, the only way \
             for a column of the key. Those keys take the source's names"
        ))
    }
}
