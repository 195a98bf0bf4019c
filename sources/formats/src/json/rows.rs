//! Builds one change batch from JSON objects that share a layout.

use std::{ops::Range, sync::Arc};

use anabranch_core::{ChangeBatch, Op, Split, Unchanged};
use arrow_array::{RecordBatch, RecordBatchOptions};
use arrow_buffer::BooleanBufferBuilder;
use jiter::{Jiter, Peek};

use super::{
    column::Column,
    envelope::each_field,
    fault::{Fault, quote},
    layout::Layout,
    placeholder,
    scalar::Reading,
};
use crate::{Format, FormatOptions, Message};

/// Where each key column's value lies in a document, by column. Empty if it is null or absent.
pub(super) type KeySpans = Vec<Range<usize>>;

pub(super) struct Rows {
    layout: Arc<Layout>,
    is_debezium: bool,
    columns: Vec<Column>,
    ops: Vec<Op>,
    offsets: Vec<u64>,
    /// Pairs of column and row.
    unchanged: Vec<(usize, usize)>,
    /// Of the last upsert.
    row_key: KeySpans,
    /// Of the last call to [`Rows::scan_key`].
    scanned_key: KeySpans,
}

impl Rows {
    pub(super) fn new(layout: Arc<Layout>, format: Format, options: FormatOptions, capacity: usize) -> Self {
        let is_debezium = format == Format::DebeziumJson;
        let columns = layout.columns.iter().map(|column| {
            let (wire, parses_text) = (column.wire.clone(), column.parses_text);
            let reading = Reading { wire, parses_text, is_debezium, decimal_mode: options.decimal_mode };
            Column::new(&column.data_type, reading, capacity)
        });
        Self {
            is_debezium,
            columns: columns.collect(),
            ops: Vec::with_capacity(capacity),
            offsets: Vec::with_capacity(capacity),
            unchanged: Vec::new(),
            row_key: vec![0..0; layout.columns.len()],
            scanned_key: vec![0..0; layout.columns.len()],
            layout,
        }
    }

    pub(super) fn layout(&self) -> &Layout {
        &self.layout
    }

    /// A document that is nothing but the row.
    pub(super) fn plain(&mut self, message: &Message<'_>, document: &[u8]) -> Result<(), Fault> {
        let mut parser = Jiter::new(document);
        expect_object(&mut parser, document)?;
        self.upsert(message.offset, &mut parser, document)?;
        Ok(parser.finish()?)
    }

    /// Appends the object at which `parser` stands in `document`.
    pub(super) fn upsert(&mut self, offset: u64, parser: &mut Jiter<'_>, document: &[u8]) -> Result<(), Fault> {
        let (layout, row) = (&*self.layout, self.ops.len());
        layout.keys.iter().for_each(|&key| self.row_key[key] = 0..0);
        let (mut expected, mut filled) = (0, 0);
        let mut next = parser.known_object()?;
        while let Some(name) = next {
            let Some(index) = layout.find(name, expected) else {
                if layout.stated_schema().is_some() {
                    return Err(Fault::new("the message's schema does not list it").in_column(name));
                }
                // A column appears with its first value.
                if parser.peek()? != Peek::Null {
                    return Err(Fault::new_column());
                }
                parser.known_null()?;
                next = parser.next_key()?;
                continue;
            };
            let column = &mut self.columns[index];
            if column.len() > row {
                return Err(Fault::new("it appears twice").in_column(name));
            }
            let peek = parser.peek()?;
            let start = parser.current_index();
            if self.is_debezium && placeholder::starts(&document[start..]) {
                parser.known_skip(peek)?;
                column.push_null();
                self.unchanged.push((index, row));
            } else {
                column.push(parser, peek).map_err(|fault| fault.in_column(&layout.columns[index].name))?;
                if layout.is_key[index] && peek != Peek::Null {
                    self.row_key[index] = start..parser.current_index();
                }
            }
            (expected, filled) = (index + 1, filled + 1);
            next = parser.next_key()?;
        }
        if filled < self.columns.len() {
            self.columns.iter_mut().filter(|column| column.len() == row).for_each(Column::push_null);
        }
        self.require_key(&self.row_key)?;
        self.ops.push(Op::Upsert);
        self.offsets.push(offset);
        Ok(())
    }

    fn require_key(&self, key: &KeySpans) -> Result<(), Fault> {
        let null = self.layout.keys.iter().find(|&&column| key[column].is_empty());
        match self.layout.missing_key.as_ref().or(null.map(|&column| &self.layout.columns[column].name)) {
            Some(name) => Err(Fault::new("the key is null or missing").in_column(name)),
            None => Ok(()),
        }
    }

    /// Passes over the object at which `parser` stands, and notes where its key is. Returns whether all of it is.
    pub(super) fn scan_key(&mut self, parser: &mut Jiter<'_>) -> Result<bool, Fault> {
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
    pub(super) fn key_changed(&self, document: &[u8]) -> bool {
        self.layout.keys.iter().any(|&key| {
            let (new, old) = (&document[self.row_key[key].clone()], &document[self.scanned_key[key].clone()]);
            new != old && !self.columns[key].reads_alike(new, old)
        })
    }

    pub(super) fn last_row_has_unchanged(&self) -> bool {
        self.unchanged.last().is_some_and(|&(_, row)| row + 1 == self.ops.len())
    }

    /// Completes a row with the key that was scanned in `document`, and nulls.
    pub(super) fn push_scanned_key(&mut self, op: Op, offset: u64, document: &[u8]) -> Result<(), Fault> {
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
    pub(super) fn push_key(&mut self, op: Op, offset: u64, object: &[u8]) -> Result<(), Fault> {
        let mut parser = Jiter::new(object);
        expect_object(&mut parser, object)?;
        self.scan_key(&mut parser)?;
        let (layout, row, mut expected) = (&*self.layout, self.ops.len(), 0);
        each_field(object, |name, value| {
            let Some(index) = layout.find(name, expected) else { return };
            expected = index + 1;
            let is_hint = !layout.is_key[index] && !layout.columns[index].data_type.is_nested();
            if is_hint && self.columns[index].len() == row && !placeholder::starts(value) {
                // A made-up value need not fit, and one that does not leaves the column as it was.
                let _ = self.columns[index].push_json(value);
            }
        })?;
        self.push_scanned_key(op, offset, object)
    }

    pub(super) fn finish(self, split: &Split) -> Result<Option<ChangeBatch>, Fault> {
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
        Ok(Some(ChangeBatch {
            rows: RecordBatch::try_new_with_options(self.layout.schema.clone(), columns, &options)?,
            ops: self.ops,
            unchanged: unchanged.collect(),
            split: split.clone(),
            offsets: self.offsets.into(),
        }))
    }
}

pub(super) fn expect_object(parser: &mut Jiter<'_>, document: &[u8]) -> Result<(), Fault> {
    match parser.peek() {
        Ok(Peek::Object) => Ok(()),
        Ok(_) => Err(Fault::new(format!("malformed message: expected a JSON object, found {}", quote(document)))),
        Err(_) => Err(Fault::new("malformed message: it is empty")),
    }
}
