//! What is known of a batch's rows beside their values.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{Array, ArrayRef, BooleanArray, cast::AsArray};
use arrow_buffer::BooleanBuffer;

use crate::Result;

/// Named arrays with one value for each row. They travel with the rows, and never become columns of a sink.
///
/// A source may give those that have a constant here. The engine adds others for its own stages.
#[derive(Debug, Clone, Default)]
pub struct Facts(BTreeMap<String, ArrayRef>);

impl Facts {
    /// When the source made the change, as a `timestamp_ltz(3)`.
    pub const CHANGED_AT: &str = "changed-at";
    /// True for an insert and false for an update. It is null where the source does not tell.
    pub const IS_INSERT: &str = "is-insert";
    /// True for an update that leaves values out, and whose row a later change may have removed before a snapshot read
    /// it. Only the engine gives it. A writer that [keeps values](crate::Lookup::can_keep) and then finds no row must
    /// pass over such an update. The fact means nothing once the row has been filled in, or has become a delete.
    pub const MAY_LACK_ROW: &str = "may-lack-row";
    /// True for a delete that may only repeat an earlier one, as Debezium's tombstones do.
    pub const MAY_REPEAT: &str = "may-repeat";
    /// The text by which a [`RowLookup`](crate::RowLookup) finds the row. A source that has one gives it with each change of
    /// key that leaves values out.
    pub const ROW_HANDLE: &str = "row-handle";
    /// True if no later change of the row will leave values out as [unchanged](crate::Unchanged).
    pub const STAYS_WHOLE: &str = "stays-whole";

    pub fn get(&self, name: &str) -> Option<&ArrayRef> {
        self.0.get(name)
    }

    pub fn set(&mut self, name: impl Into<String>, values: ArrayRef) {
        self.0.insert(name.into(), values);
    }

    pub fn set_flags(&mut self, name: impl Into<String>, flags: BooleanBuffer) {
        self.set(name, Arc::new(BooleanArray::from(flags)));
    }

    /// A boolean fact of one row, if it is known.
    pub fn flag(&self, name: &str, row: usize) -> Option<bool> {
        let flags = self.0.get(name)?.as_boolean_opt()?;
        flags.is_valid(row).then(|| flags.value(row))
    }

    /// Whether a boolean fact is known to hold for a row.
    pub fn holds(&self, name: &str, row: usize) -> bool {
        self.flag(name, row) == Some(true)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&String, &ArrayRef)> {
        self.0.iter()
    }

    pub(crate) fn slice(&self, start: usize, len: usize) -> Self {
        Self(self.0.iter().map(|(name, values)| (name.clone(), values.slice(start, len))).collect())
    }

    pub(crate) fn filter(&self, keep: &BooleanArray) -> Result<Self> {
        let kept = self.0.iter().map(|(name, values)| Ok((name.clone(), arrow_select::filter::filter(values, keep)?)));
        kept.collect::<Result<_>>().map(Self)
    }

    pub(crate) fn size_bytes(&self) -> usize {
        self.0.values().map(|values| values.get_array_memory_size()).sum()
    }
}
