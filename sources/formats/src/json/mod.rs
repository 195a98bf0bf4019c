//! JSON straight into Arrow columns: no document tree, and no allocation per cell.

mod column;
mod connect_schema;
mod decimal;
mod envelope;
mod fault;
mod infer;
mod layout;
mod placeholder;
mod rows;
mod scalar;
#[cfg(test)]
mod tests;

use std::sync::{Arc, Mutex, MutexGuard, Once, PoisonError};

use anabranch_core::{ChangeBatch, Error, Op, RecordId, Split, TableSpec};
use arrow_schema::Schema;

pub(crate) use self::envelope::{Origin, source_table};
use self::{envelope::Document, fault::Fault, layout::Layout, rows::Rows};
use crate::{Format, FormatOptions, Message};

/// Streams alternate between few schemas, as around a schema change.
const CACHED_SCHEMAS: usize = 8;

/// Whether `text` is one whole JSON value, as opposed to a line that is still being written.
pub fn is_complete_json(text: &[u8]) -> bool {
    let mut parser = jiter::Jiter::new(text);
    parser.next_skip().and_then(|()| parser.finish()).is_ok()
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Inference {
    Allowed,
    Forbidden,
}

/// Decodes the messages of one table. Several threads may use it at once.
pub(crate) struct Decoder {
    table: Arc<TableSpec>,
    format: Format,
    options: FormatOptions,
    layouts: Mutex<Layouts>,
    tombstone_warning: Once,
}

struct Layouts {
    /// For messages without a schema. It only ever gains columns.
    inferred: Arc<Layout>,
    /// For embedded schemas, the newest first.
    stated: Vec<Arc<Layout>>,
}

impl Decoder {
    pub(crate) fn new(table: Arc<TableSpec>, format: Format, options: FormatOptions, known: Option<&Schema>) -> Self {
        let inferred = Arc::new(infer::known_layout(&table, format, known));
        Self {
            table,
            format,
            options,
            layouts: Mutex::new(Layouts { inferred, stated: Vec::new() }),
            tombstone_warning: Once::new(),
        }
    }

    /// The batches up to the first bad record, and its error. `None` if inference is needed and forbidden.
    pub(crate) fn decode(
        &self,
        split: &Split,
        mut messages: &[Message<'_>],
        inference: Inference,
    ) -> Option<(Vec<ChangeBatch>, Option<Error>)> {
        let mut error = None;
        // A fault leaves half a row in the columns. Starting over is simple, and faults are rare.
        loop {
            let (index, mut fault) = match self.decode_all(split, messages) {
                Ok(batches) => return Some((batches, error)),
                Err(failure) => failure,
            };
            if fault.is_new_column() {
                if inference == Inference::Forbidden {
                    return None;
                }
                let known = self.layouts().inferred.clone();
                match infer::extend(&known, &self.table, self.format, &messages[index..]) {
                    Ok(extended) => {
                        self.layouts().inferred = Arc::new(extended);
                        continue;
                    }
                    Err(cause) => fault = cause,
                }
            }
            error = Some(fault.into_error(RecordId { split: split.clone(), offset: messages[index].offset }));
            messages = &messages[..index];
        }
    }

    fn layouts(&self) -> MutexGuard<'_, Layouts> {
        self.layouts.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn warn_of_unusable_tombstone(&self) {
        self.tombstone_warning.call_once(|| {
            let TableSpec { name, key, .. } = &*self.table;
            tracing::warn!("table {name}: tombstones whose key is not a JSON object with {key:?} delete nothing");
        });
    }

    fn decode_all(&self, split: &Split, messages: &[Message<'_>]) -> Result<Vec<ChangeBatch>, (usize, Fault)> {
        let mut pass = Pass { decoder: self, split, expected: messages.len(), rows: None, batches: Vec::new() };
        let inferred = self.layouts().inferred.clone();
        for (index, message) in messages.iter().enumerate() {
            pass.message(message, &inferred).map_err(|fault| (index, fault))?;
            pass.expected -= 1;
        }
        pass.finish_batch().map_err(|fault| (0, fault))?;
        Ok(pass.batches)
    }

    fn stated_layout(&self, schema: &[u8], is_envelope: bool) -> Result<Arc<Layout>, Fault> {
        let mut layouts = self.layouts();
        if let Some(layout) = layouts.stated.iter().find(|layout| layout.stated_schema() == Some(schema)) {
            return Ok(layout.clone());
        }
        let layout = Arc::new(connect_schema::layout(schema, is_envelope, &self.table)?);
        layouts.stated.truncate(CACHED_SCHEMAS - 1);
        layouts.stated.insert(0, layout.clone());
        Ok(layout)
    }
}

/// One attempt at a run of messages. A new batch starts wherever the schema changes.
struct Pass<'a> {
    decoder: &'a Decoder,
    split: &'a Split,
    expected: usize,
    rows: Option<Rows>,
    batches: Vec<ChangeBatch>,
}

impl Pass<'_> {
    fn message(&mut self, message: &Message<'_>, inferred: &Arc<Layout>) -> Result<(), Fault> {
        let is_debezium = self.decoder.format == Format::DebeziumJson;
        let current_schema = self.rows.as_ref().and_then(|rows| rows.layout().stated_schema());
        let document = message.value.map(|value| Document::unwrap(value, current_schema)).transpose()?;
        let Some(Document { schema, payload }) = document.filter(|document| !document.is_null()) else {
            return self.tombstone(message, inferred);
        };
        let layout = match schema {
            Some(_) if schema == current_schema => None,
            Some(schema) => Some(self.decoder.stated_layout(schema, is_debezium)?),
            None if self.rows.is_some() && current_schema.is_none() => None,
            None => Some(inferred.clone()),
        };
        let (table, options) = (&self.decoder.table, self.decoder.options);
        let rows = self.rows_for(layout, inferred)?;
        if is_debezium { envelope::apply(rows, message, payload, table, options) } else { rows.plain(message, payload) }
    }

    /// Compaction may have removed the delete event, so a tombstone deletes by its key.
    fn tombstone(&mut self, message: &Message<'_>, inferred: &Arc<Layout>) -> Result<(), Fault> {
        let Some(key) = envelope::row_key(message.key, &self.decoder.table) else {
            if self.decoder.format != Format::DebeziumJson && message.key.is_some() {
                self.decoder.warn_of_unusable_tombstone();
            }
            return Ok(());
        };
        let layout = match key.schema {
            _ if self.rows.is_some() => None,
            Some(schema) => Some(self.decoder.stated_layout(schema, false)?),
            None => Some(inferred.clone()),
        };
        self.rows_for(layout, inferred)?.push_key(Op::Delete, message.offset, key.payload)
    }

    /// The open batch, after starting a new one if `layout` is given.
    fn rows_for(&mut self, layout: Option<Arc<Layout>>, inferred: &Arc<Layout>) -> Result<&mut Rows, Fault> {
        if layout.is_some() {
            self.finish_batch()?;
        }
        let Decoder { format, options, .. } = *self.decoder;
        // Only a first batch is likely to be long.
        let capacity = if self.batches.len() < 2 { self.expected } else { 0 };
        Ok(self.rows.get_or_insert_with(|| Rows::new(layout.unwrap_or(inferred.clone()), format, options, capacity)))
    }

    fn finish_batch(&mut self) -> Result<(), Fault> {
        if let Some(rows) = self.rows.take() {
            self.batches.extend(rows.finish(self.split)?);
        }
        Ok(())
    }
}
