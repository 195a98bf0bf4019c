//! Adds to decoded rows what is not in their records: the columns of their file's folders, and which rows DMS deleted.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Error, Event, Op, ReadRequest, RecordId, Step, types};
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use arrow_select::interleave::interleave;

use super::own_column::OwnColumn;
use crate::{folder_columns::FolderColumn, settings::Settings};

/// Completes the events of one chunk of a file.
pub(super) struct Completer {
    pub(super) request: Arc<ReadRequest>,
    pub(super) settings: Arc<Settings>,
    pub(super) columns: Vec<(FolderColumn, OwnColumn)>,
    /// The rising offsets of the records that delete their row.
    pub(super) deletes: Vec<u64>,
}

impl Completer {
    pub(super) fn complete(&self, event: &mut Event) {
        for (column, in_records) in &self.columns {
            let table = event.table;
            self.refuse_rows(event, |batch| self.add(column, in_records, table, batch));
        }
        for step in event.steps.iter_mut().filter(|_| !self.deletes.is_empty()) {
            let Step::Rows(batch) = step else { continue };
            for (op, offset) in batch.ops.iter_mut().zip(&batch.offsets) {
                if self.deletes.binary_search(offset).is_ok() {
                    *op = Op::Delete;
                }
            }
        }
    }

    /// Turns rows into bad records. For each batch, `judge` returns their offsets in rising order, and the cause.
    pub(super) fn refuse_rows(
        &self,
        event: &mut Event,
        judge: impl Fn(&mut ChangeBatch) -> Option<(Vec<u64>, String)>,
    ) {
        for step in std::mem::take(&mut event.steps) {
            let Step::Rows(mut batch) = step else {
                event.steps.push(step);
                continue;
            };
            let (mut offsets, cause) = judge(&mut batch).unwrap_or_default();
            offsets.dedup();
            let rows = Step::Rows(batch);
            let mut from = 0;
            for offset in offsets {
                event.steps.extend(rows.between(from, offset));
                let record = RecordId { split: event.split.clone(), offset };
                event.steps.push(match self.request.sets_aside {
                    true => Step::Bad { offset, cause: cause.clone() },
                    false => Step::Stop { offset, error: Error::blocked(record, &cause) },
                });
                from = offset + 1;
            }
            event.steps.extend(if from == 0 { Some(rows) } else { rows.between(from, u64::MAX) });
        }
    }

    /// Gives the folder's value to the rows whose records lack the column. Returns those that cannot take it.
    fn add(
        &self,
        column: &FolderColumn,
        in_records: &OwnColumn,
        table: usize,
        batch: &mut ChangeBatch,
    ) -> Option<(Vec<u64>, String)> {
        let name = &column.name;
        let spec = &self.request.specs[table];
        let read = self.request.tables.iter().find(|read| read.id == table)?;
        let own = batch.rows.column_by_name(name).cloned();
        let is_key = spec.key.contains(name);
        // A record's own null is kept, except in a key column, where the folder's value replaces it.
        let takes = |row: usize| {
            own.as_ref().is_none_or(|own| own.is_null(row))
                && (is_key || !in_records.is_in(batch.offsets[row], name, &self.settings))
        };
        let takers = Vec::from_iter((0..batch.len()).filter(|&row| takes(row)));
        if takers.is_empty() {
            return None;
        }
        let in_sink = || read.known_schema.as_ref()?.field_with_name(name).ok().map(types::logical);
        let data_type = match &own {
            Some(own) => own.data_type(),
            // An excluded column is added too. The engine checks it against `exclude`, and then drops it.
            None if !spec.shape.needs(name) => &DataType::Utf8,
            None => spec.columns.get(name).or_else(in_sink).unwrap_or(&DataType::Utf8),
        };
        let null = || new_null_array(data_type, 1);
        let value = match column.value.as_ref().filter(|text| !text.is_empty() || *data_type == DataType::Utf8) {
            Some(text) => self.settings.decoding.parse_text(text, data_type),
            None if read.needs_key && is_key => Err("the key is null".into()),
            None => Ok(null()),
        };
        let filled = fill(&mut batch.rows, name, &takers, &value.clone().unwrap_or_else(|_| null()));
        let cause = value.err().or(filled.err().map(|error| error.to_string()))?;
        // A delete needs only its key.
        let refused = takers.into_iter().filter(|&row| is_key || batch.ops[row] == Op::Upsert);
        Some((refused.map(|row| batch.offsets[row]).collect(), format!("column `{name}`, from its folder: {cause}")))
    }
}

/// Puts `value` in the rows `takers`, and adds the column if need be.
fn fill(rows: &mut RecordBatch, name: &str, takers: &[usize], value: &ArrayRef) -> Result<(), ArrowError> {
    let schema = rows.schema();
    let mut fields = schema.fields().to_vec();
    let mut columns = rows.columns().to_vec();
    let index = schema.index_of(name).unwrap_or(fields.len());
    if index == fields.len() {
        fields.push(Arc::new(Field::new(name, value.data_type().clone(), true)));
        columns.push(new_null_array(value.data_type(), rows.num_rows()));
    }
    let mut picks = Vec::from_iter((0..rows.num_rows()).map(|row| (1, row)));
    takers.iter().for_each(|&row| picks[row] = (0, 0));
    columns[index] = interleave(&[value, &columns[index]], &picks)?;
    *rows = RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns)?;
    Ok(())
}
