//! Builds one change batch from messages that share a layout.

use std::{ops::Range, sync::Arc};

use anabranch_core::{ChangeBatch, Op, Split, Unchanged};
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_buffer::BooleanBufferBuilder;
use jiter::{Jiter, Peek};

use super::{
    column::Column,
    layout::{DELETED, Layout, is_wanted},
    left_out::LeftOutRows,
    scalar::Reading,
    widen::wider_type,
};
use crate::{
    Decoding,
    fault::{Fault, Kind},
    json::{each_field, expect_object, field},
};

/// Where each key column's value lies in a document, by column. Empty if it is null or absent.
pub(crate) type KeySpans = Vec<Range<usize>>;

/// A row is begun by filling its columns, and ended with [`Rows::end_row`].
pub(crate) struct Rows<'a> {
    pub(crate) layout: Arc<Layout>,
    pub(crate) decoding: &'a Decoding,
    pub(crate) columns: Vec<Column>,
    /// Of the last row that was filled.
    pub(crate) row_key: KeySpans,
    ops: Vec<Op>,
    offsets: Vec<u64>,
    /// Pairs of column and row.
    unchanged: Vec<(usize, usize)>,
    moved: Vec<usize>,
    /// Of the last call to [`Rows::scan_key`].
    scanned_key: KeySpans,
    left_out: LeftOutRows,
}

impl<'a> Rows<'a> {
    pub(crate) fn new(layout: Arc<Layout>, decoding: &'a Decoding, capacity: usize) -> Self {
        let columns = layout.columns.iter().map(|column| {
            Column::new(&column.data_type, Reading::new(column.wire.clone(), column.parses_text, decoding), capacity)
        });
        Self {
            decoding,
            columns: columns.collect(),
            ops: Vec::with_capacity(capacity),
            offsets: Vec::with_capacity(capacity),
            unchanged: Vec::new(),
            moved: Vec::new(),
            row_key: vec![0..0; layout.columns.len()],
            scanned_key: vec![0..0; layout.columns.len()],
            left_out: LeftOutRows::new(decoding.format),
            layout,
        }
    }

    /// Appends the object at which `parser` stands in `document`.
    #[inline]
    pub(crate) fn upsert(&mut self, offset: u64, parser: &mut Jiter<'_>, document: &[u8]) -> Result<(), Fault> {
        self.fill(parser, document)?;
        self.end_row(Op::Upsert, offset)
    }

    /// Appends a document that is nothing but the row.
    pub(crate) fn upsert_object(&mut self, offset: u64, object: &[u8]) -> Result<(), Fault> {
        let mut parser = Jiter::new(object);
        expect_object(&mut parser, object)?;
        self.upsert(offset, &mut parser, object)
    }

    /// Begins a row with the object at which `parser` stands in `document`. Returns what its `__deleted` says.
    pub(crate) fn fill(&mut self, parser: &mut Jiter<'_>, document: &[u8]) -> Result<Op, Fault> {
        let (layout, row, decoding) = (&*self.layout, self.ops.len(), self.decoding);
        layout.keys.iter().for_each(|&key| self.row_key[key] = 0..0);
        self.left_out.begin_row(row);
        let (mut expected, mut op) = (0, Op::Upsert);
        let mut next = parser.known_object()?;
        while let Some(name) = next {
            let Some(index) = layout.find(name, expected) else {
                let is_mark = name == DELETED && decoding.format.may_be_debezium();
                let is_wanted = is_wanted(name, &layout.table, decoding.format);
                if is_wanted && layout.stated_schema().is_some() {
                    return Err(Fault::new("the message's schema does not list it").in_column(name));
                }
                if !is_wanted && layout.stated_schema().is_none() {
                    self.left_out.note(name, &layout.table.shape);
                }
                // A column appears with its first value.
                let peek = parser.peek()?;
                if is_wanted && peek != Peek::Null {
                    return Err(Fault::new_column());
                }
                let start = parser.current_index();
                parser.known_skip(peek)?;
                if is_mark {
                    op = marked_op(parser.slice_to_current(start))?;
                }
                next = parser.next_key()?;
                continue;
            };
            let column = &mut self.columns[index];
            if column.len() > row {
                return Err(Fault::new("it appears twice").in_column(name));
            }
            let peek = parser.peek()?;
            let start = parser.current_index();
            if decoding.placeholder.starts(&document[start..]) {
                parser.known_skip(peek)?;
                column.push_null();
                self.unchanged.push((index, row));
            } else if let Err(fault) = column.push(parser, peek) {
                return Err(match wider_type(layout, index, parser.slice_to_current(start)) {
                    Some(wider) => fault.with_kind(Kind::Outgrown { column: index, wider }),
                    None => fault.in_column(&layout.columns[index].name),
                });
            } else if layout.is_key[index] && peek != Peek::Null {
                self.row_key[index] = start..parser.current_index();
            }
            expected = index + 1;
            next = parser.next_key()?;
        }
        Ok(op)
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

    /// Takes the key columns that the row omits from the message key, as far as that has them.
    pub(crate) fn fill_key(&mut self, key: &[u8]) -> Result<(), Fault> {
        if self.layout.missing_key.is_some() && self.layout.stated_schema().is_none() {
            return Err(Fault::new_column());
        }
        for &index in &self.layout.keys {
            let (name, column) = (&self.layout.columns[index].name, &mut self.columns[index]);
            if let Some(value) = field(key, name)?.filter(|_| column.len() == self.ops.len()) {
                column.push_json(value).map_err(|fault| fault.in_column(name))?;
                self.row_key[index] = 0..value.len();
            }
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn end_row(&mut self, op: Op, offset: u64) -> Result<(), Fault> {
        let row = self.ops.len();
        self.require_key(&self.row_key)?;
        self.columns.iter_mut().filter(|column| column.len() == row).for_each(Column::push_null);
        while op == Op::Delete && self.unchanged.pop_if(|&mut (_, marked)| marked == row).is_some() {}
        self.ops.push(op);
        self.offsets.push(offset);
        Ok(())
    }

    fn require_key(&self, key: &KeySpans) -> Result<(), Fault> {
        let null = self.layout.keys.iter().find(|&&column| key[column].is_empty());
        match self.layout.missing_key.as_ref().or(null.map(|&column| &self.layout.columns[column].name)) {
            Some(name) => Err(Fault::null_key(name)),
            None => Ok(()),
        }
    }

    /// Passes over the object at which `parser` stands, and notes where its key is. Returns whether all of it is.
    pub(crate) fn scan_key(&mut self, parser: &mut Jiter<'_>) -> Result<bool, Fault> {
        let layout = &*self.layout;
        layout.keys.iter().for_each(|&key| self.scanned_key[key] = 0..0);
        let (mut expected, mut missing) = (0, layout.keys.len());
        let mut next = parser.known_object()?;
        while let Some(name) = next {
            let index = if missing == 0 { None } else { layout.find(name, expected) };
            let peek = parser.peek()?;
            let start = parser.current_index();
            parser.known_skip(peek)?;
            if let Some(index) = index {
                if layout.is_key[index] && peek != Peek::Null && self.scanned_key[index].is_empty() {
                    self.scanned_key[index] = start..parser.current_index();
                    missing -= 1;
                }
                expected = index + 1;
            }
            next = parser.next_key()?;
        }
        Ok(missing == 0 && layout.missing_key.is_none())
    }

    /// Whether the scanned key differs from that of the last upsert. Both lie in `document`.
    pub(crate) fn key_changed(&self, document: &[u8]) -> bool {
        self.layout.keys.iter().any(|&key| {
            let (new, old) = (&document[self.row_key[key].clone()], &document[self.scanned_key[key].clone()]);
            new != old && !self.columns[key].reads_alike(new, old)
        })
    }

    /// Deletes the row's former key, if the upsert just before has changed it. `old` may list only what changed.
    pub(crate) fn delete_former_key(&mut self, offset: u64, new: &[u8], old: &[u8]) -> Result<(), Fault> {
        let (layout, mut changed, mut was_null) = (&*self.layout, Vec::new(), false);
        each_field(old, |name, value| {
            if let Some(&key) = layout.keys.iter().find(|&&key| layout.columns[key].name == name) {
                was_null |= value == b"null";
                changed.push((key, value));
            }
        })?;
        if changed.is_empty() || was_null {
            return Ok(());
        }
        let (mut former, mut differs) = (Vec::new(), false);
        for &key in &layout.keys {
            let now = field(new, &layout.columns[key].name)?.unwrap_or_default();
            let before = changed.iter().find(|(column, _)| *column == key).map_or(now, |(_, value)| value);
            differs |= now != before && !self.columns[key].reads_alike(now, before);
            self.scanned_key[key] = former.len()..former.len() + before.len();
            former.extend_from_slice(before);
        }
        if differs { self.delete_scanned_key(offset, &former) } else { Ok(()) }
    }

    /// Deletes the scanned key, which the row just before had until now.
    pub(crate) fn delete_scanned_key(&mut self, offset: u64, document: &[u8]) -> Result<(), Fault> {
        if self.last_row_has_unchanged() {
            self.push_scanned_key(Op::FormerKey, offset, document)?;
        }
        self.push_scanned_key(Op::Delete, offset, document)
    }

    /// Notes that the row which the record at `offset` has just deleted goes on under another key.
    pub(crate) fn mark_moved(&mut self, offset: u64) {
        if self.ops.last() == Some(&Op::Delete) && self.offsets.last() == Some(&offset) {
            self.moved.push(self.ops.len() - 1);
        }
    }

    fn last_row_has_unchanged(&self) -> bool {
        self.unchanged.last().is_some_and(|&(_, row)| row + 1 == self.ops.len())
    }

    /// Completes a row with the key that was scanned in `document`, and nulls.
    fn push_scanned_key(&mut self, op: Op, offset: u64, document: &[u8]) -> Result<(), Fault> {
        if self.layout.missing_key.is_some() && self.layout.stated_schema().is_none() {
            return Err(Fault::new_column());
        }
        self.require_key(&self.scanned_key)?;
        for (index, column) in self.columns.iter_mut().enumerate() {
            if self.layout.is_key[index] {
                let value = &document[self.scanned_key[index].clone()];
                column.push_json(value).map_err(|fault| fault.in_column(&self.layout.columns[index].name))?;
            } else if column.len() == self.ops.len() {
                column.push_null();
            }
        }
        self.ops.push(op);
        self.offsets.push(offset);
        Ok(())
    }

    /// Appends a row from an object in which only the key is sure to be true. Its other values are kept as hints.
    pub(crate) fn push_key(&mut self, op: Op, offset: u64, object: &[u8]) -> Result<(), Fault> {
        let mut parser = Jiter::new(object);
        expect_object(&mut parser, object)?;
        self.scan_key(&mut parser)?;
        let (layout, row, mut expected) = (&*self.layout, self.ops.len(), 0);
        each_field(object, |name, value| {
            let Some(index) = layout.find(name, expected) else { return };
            expected = index + 1;
            let is_hint = !layout.is_key[index] && !layout.columns[index].data_type.is_nested();
            if is_hint && self.columns[index].len() == row && !self.decoding.placeholder.starts(value) {
                // A made-up value need not fit, and one that does not leaves the column as it was.
                let _ = self.columns[index].push_json(value);
            }
        })?;
        self.push_scanned_key(op, offset, object)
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
        let columns = self.columns.into_iter().map(Column::finish).collect::<Result<_, _>>()?;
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
            split: split.clone(),
            offsets: self.offsets.into(),
        }))
    }
}

/// What a row does whose `__deleted` has this JSON value.
pub(crate) fn marked_op(json: &[u8]) -> Result<Op, Fault> {
    match json {
        br#""true""# | b"true" => Ok(Op::Delete),
        br#""false""# | b"false" | b"null" => Ok(Op::Upsert),
        _ => Err(Fault::new("it is neither true nor false").in_column(DELETED)),
    }
}
