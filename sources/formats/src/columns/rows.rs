//! Builds one change batch from messages that share a layout.

use std::{collections::BTreeMap, ops::Range, sync::Arc};

use anabranch_api::{ChangeBatch, Facts, Op, Split, Unchanged, json_rows};
use arrow_array::{ArrayRef, RecordBatch, RecordBatchOptions, cast::AsArray};
use arrow_buffer::BooleanBufferBuilder;

use super::{
    column::Column,
    layout::{DELETED, Layout, is_wanted},
    left_out::LeftOutRows,
    scalar::Reading,
    settings::Settings,
};
use crate::{
    fault::Fault,
    value::{Record, Value},
};

/// Where each key column's value lies in a message, by column. Equal bytes show that an update has kept its key.
pub(crate) type KeySpans = Vec<Range<usize>>;

/// A row is begun by filling its columns, and ended with [`Rows::end_row`].
pub(crate) struct Rows<'a> {
    pub(crate) layout: Arc<Layout>,
    pub(crate) settings: &'a Settings,
    pub(crate) columns: Vec<Column>,
    /// Where the key columns of the last filled row lie in its message.
    pub(crate) row_key: KeySpans,
    ops: Vec<Op>,
    offsets: Vec<u64>,
    /// The column and the row of each value that the source left out because it was unchanged.
    pub(super) unchanged: Vec<(usize, usize)>,
    moved: Vec<usize>,
    /// The inserts whose former keys other records delete.
    arrivals: Vec<usize>,
    new_keys: BTreeMap<u64, String>,
    /// Where the last call to [`Rows::scan_key`] found the key columns.
    pub(super) scanned_key: KeySpans,
    pub(crate) left_out: LeftOutRows,
}

/// A field of a row that is none of the layout's columns.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Stray {
    /// It becomes a column with its first value.
    NewColumn,
    /// Another spelling of this key column, unless the row has that too.
    LikeKey(usize),
    DeletedMark,
    LeftOut,
}

impl Stray {
    pub(crate) fn meet(
        name: &str,
        layout: &Layout,
        settings: &Settings,
        left_out: &mut LeftOutRows,
    ) -> Result<Self, Fault> {
        let is_stated = layout.stated_schema().is_some();
        if let Some(key) = layout.key_like(name).filter(|_| !is_stated) {
            return Ok(Self::LikeKey(key));
        }
        if !is_stated {
            left_out.note(name, &layout.table.shape);
        }
        if is_wanted(name, &layout.table, settings.format) {
            let unlisted = || Fault::new("the message's schema does not list it").in_column(name);
            return if is_stated { Err(unlisted()) } else { Ok(Self::NewColumn) };
        }
        Ok(if name == DELETED && settings.format.may_be_debezium() { Self::DeletedMark } else { Self::LeftOut })
    }
}

impl<'a> Rows<'a> {
    pub(crate) fn new(layout: Arc<Layout>, settings: &'a Settings, capacity: usize) -> Self {
        let columns = layout.columns.iter().map(|column| {
            Column::new(&column.data_type, Reading::new(column.wire.clone(), column.parses_text, settings), capacity)
        });
        Self {
            settings,
            columns: columns.collect(),
            ops: Vec::with_capacity(capacity),
            offsets: Vec::with_capacity(capacity),
            unchanged: Vec::new(),
            moved: Vec::new(),
            arrivals: Vec::new(),
            new_keys: BTreeMap::new(),
            row_key: vec![0..0; layout.columns.len()],
            scanned_key: vec![0..0; layout.columns.len()],
            left_out: LeftOutRows::new(settings.format),
            layout,
        }
    }

    /// Returns the row's index in the batch.
    #[inline]
    pub(crate) fn begin_row(&mut self) -> usize {
        self.layout.keys.iter().for_each(|&key| self.row_key[key] = 0..0);
        self.left_out.begin_row(self.ops.len());
        self.ops.len()
    }

    pub(crate) fn mark_unchanged(&mut self, column: usize) {
        self.columns[column].push_null();
        self.unchanged.push((column, self.ops.len()));
    }

    /// Whether the row that was begun has no field for a key column.
    #[inline]
    pub(crate) fn omits_key(&self) -> bool {
        self.layout.missing_key.is_some()
            || self.layout.keys.iter().any(|&key| self.columns[key].len() == self.ops.len())
    }

    /// Takes the key columns that the row omits from `key`, as far as that has them.
    pub(crate) fn fill_key(&mut self, key: &Record<'_>) -> Result<(), Fault> {
        if self.layout.missing_key.is_some() && self.layout.stated_schema().is_none() {
            return Err(Fault::new_column());
        }
        for &index in &self.layout.keys {
            let name = &self.layout.columns[index].name;
            let column = &mut self.columns[index];
            if let Some(value) = key.column(name).filter(|_| column.len() == self.ops.len()) {
                column.push_value(value).map_err(|fault| fault.in_column(name))?;
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn end_row(&mut self, op: Op, offset: u64) -> Result<(), Fault> {
        let row = self.ops.len();
        self.columns.iter_mut().filter(|column| column.len() == row).for_each(Column::push_null);
        let null = self.layout.keys.iter().find(|&&key| !self.columns[key].nulls.is_valid(row));
        if let Some(name) = self.layout.missing_key.as_ref().or(null.map(|&key| &self.layout.columns[key].name)) {
            return Err(Fault::null_key(name));
        }
        while op == Op::Delete && self.unchanged.pop_if(|&mut (_, marked)| marked == row).is_some() {}
        self.ops.push(op);
        self.offsets.push(offset);
        Ok(())
    }

    /// Deletes the row's former key, if the upsert just before has changed it. A key column that `old` lacks is unchanged.
    pub(crate) fn delete_former_key(&mut self, offset: u64, new: &Record<'_>, old: &Record<'_>) -> Result<(), Fault> {
        let layout = self.layout.clone();
        let mut former = Record::default();
        let mut differs = false;
        for &key in &layout.keys {
            let name = layout.columns[key].name.as_str();
            let spelling = new.spelling_of(name);
            let now = new.get(spelling).unwrap_or(&Value::Null);
            let before = old.find(spelling).unwrap_or(now);
            // No row was stored under a key with a null.
            if *before == Value::Null {
                return Ok(());
            }
            differs |= !self.columns[key].reads_alike(now, before);
            former.fields.push((name.into(), before.clone()));
        }
        if !differs {
            return Ok(());
        }
        // As in any other delete, the former values are hints. A sink may need one to find the row's partition.
        let is_key = |name: &str| layout.table.key.iter().any(|key| old.spelling_of(key) == name);
        former.fields.extend(old.fields.iter().filter(|(name, _)| !is_key(name)).cloned());
        if self.last_row_has_unchanged() {
            self.push_key(Op::FormerKey, offset, &former)?;
        }
        self.push_key(Op::Delete, offset, &former)
    }

    /// Notes that the row which the record at `offset` has just deleted goes on under another key.
    pub(crate) fn mark_moved(&mut self, offset: u64, new_key: Option<&Record<'_>>) {
        if self.ops.last() == Some(&Op::Delete) && self.offsets.last() == Some(&offset) {
            self.moved.push(self.ops.len() - 1);
            let value_of = |key: usize| self.columns[key].read(new_key?.column(&self.layout.columns[key].name)?);
            self.new_keys.extend(key_text(&self.layout, value_of).map(|text| (offset, text)));
        }
    }

    /// Notes that the row which the record at `offset` has just inserted had `key` until now.
    pub(crate) fn push_former_key(&mut self, offset: u64, key: &Record<'_>) -> Result<(), Fault> {
        self.arrivals.extend(self.ops.len().checked_sub(1));
        self.push_key(Op::FormerKey, offset, key)
    }

    fn last_row_has_unchanged(&self) -> bool {
        self.unchanged.last().is_some_and(|&(_, row)| row + 1 == self.ops.len())
    }

    /// Appends a row in which only the key is sure to be true. Its other values are kept as hints.
    pub(crate) fn push_key(&mut self, op: Op, offset: u64, fields: &Record<'_>) -> Result<(), Fault> {
        self.fill_key(fields)?;
        let layout = &*self.layout;
        let row = self.ops.len();
        let mut expected = 0;
        for (name, value) in fields.iter() {
            let Some(index) = layout.find(name, expected) else { continue };
            expected = index + 1;
            let is_hint = !layout.is_key[index] && !layout.columns[index].data_type.is_nested();
            if is_hint && self.columns[index].len() == row && !self.settings.placeholder.is_value(value) {
                // The source may have made the value up, so it need not fit. A value that does not fit leaves the
                // column as it was.
                let _ = self.columns[index].push_value(value);
            }
        }
        self.end_row(op, offset)
    }

    pub(crate) fn finish(self, split: &Split) -> Result<Option<ChangeBatch>, Fault> {
        let len = self.ops.len();
        if len == 0 {
            return Ok(None);
        }
        let mut cells = self.unchanged;
        cells.sort_unstable();
        let unchanged = cells.chunk_by(|a, b| a.0 == b.0).map(|cells| {
            let mut rows = BooleanBufferBuilder::new(len);
            rows.append_n(len, false);
            cells.iter().for_each(|&(_, row)| rows.set_bit(row, true));
            Unchanged { column: cells[0].0, rows: rows.finish() }
        });
        let columns: Vec<_> = self.columns.into_iter().map(Column::finish).collect::<Result<_, _>>()?;
        let mut new_keys = self.new_keys;
        for row in self.arrivals {
            let text = key_text(&self.layout, |key| Some(columns[key].slice(row, 1)));
            new_keys.extend(text.map(|text| (self.offsets[row], text)));
        }
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let schema = match self.left_out.finish(&self.offsets) {
            Some(left_out) => Arc::new(left_out.attach(self.layout.schema.as_ref().clone())),
            None => self.layout.schema.clone(),
        };
        Ok(Some(ChangeBatch {
            rows: RecordBatch::try_new_with_options(schema, columns, &options)?,
            ops: self.ops,
            unchanged: unchanged.collect(),
            moved: self.moved,
            new_keys: Arc::new(new_keys),
            split: split.clone(),
            offsets: self.offsets.into(),
            facts: Facts::default(),
        }))
    }
}

/// A key as text that is the same whether its values come from a header or from a row. `value_of` gets the index of
/// each key column.
fn key_text(layout: &Layout, value_of: impl Fn(usize) -> Option<ArrayRef>) -> Option<String> {
    let mut parts = Vec::new();
    for &key in &layout.keys {
        let json = json_rows::print_column(&value_of(key)?).ok()?;
        parts.push(String::from_utf8_lossy(json.as_binary::<i32>().iter().next()??).into_owned());
    }
    Some(parts.join(","))
}

/// The operation of a row whose `__deleted` field has this value.
pub(crate) fn marked_op(mark: &Value<'_>) -> Result<Op, Fault> {
    match mark {
        Value::Boolean(true) | Value::Json(b"true" | br#""true""#) => Ok(Op::Delete),
        Value::Boolean(false) | Value::Null | Value::Json(b"false" | br#""false""#) => Ok(Op::Upsert),
        Value::Text(text) if text == "true" => Ok(Op::Delete),
        Value::Text(text) if text == "false" => Ok(Op::Upsert),
        _ => Err(Fault::new("it is neither true nor false").in_column(DELETED)),
    }
}
