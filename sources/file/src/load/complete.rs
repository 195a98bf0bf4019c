//! Gives decoded rows what only their file's place and layout tell: the columns of its folders, and DMS's deletes.

use std::sync::Arc;

use anabranch_core::{ChangeBatch, Error, Event, Op, ReadRequest, RecordId, Step, types};
use anabranch_formats::Decoding;
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_schema::{ArrowError, DataType, Field, Schema};
use arrow_select::interleave::interleave;

use crate::folder_columns::{FolderColumn, FolderColumns};

/// Completes the events of one stretch of a file.
pub(super) struct Completer {
    pub(super) request: Arc<ReadRequest>,
    pub(super) decoding: Arc<Decoding>,
    pub(super) columns: FolderColumns,
    /// The rising offsets of the records that delete their row.
    pub(super) deletes: Vec<u64>,
}

impl Completer {
    pub(super) fn complete(&self, event: &mut Event) {
        for column in self.columns.iter() {
            let table = event.table;
            self.refuse_rows(event, |batch| self.add(column, table, batch));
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

    /// Makes bad records of the rising offsets that `judge` finds in each batch, for the cause that it gives.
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

    /// Gives the folder's value to the rows that have none of their own. Returns those that cannot take it.
    fn add(&self, column: &FolderColumn, table: usize, batch: &mut ChangeBatch) -> Option<(Vec<u64>, String)> {
        let (name, spec) = (&column.name, &self.request.specs[table]);
        let read = self.request.tables.iter().find(|read| read.id == table)?;
        let own = batch.rows.column_by_name(name).cloned();
        if own.as_ref().is_some_and(|own| own.null_count() == 0) {
            return None;
        }
        let in_sink = || read.known_schema.as_ref()?.field_with_name(name).ok().map(types::logical);
        let data_type = match &own {
            Some(own) => own.data_type(),
            // The engine must meet an excluded column too, and drops it.
            None if spec.shape.sink_name(name).is_none() => &DataType::Utf8,
            None => spec.columns.get(name).or_else(in_sink).unwrap_or(&DataType::Utf8),
        };
        let null = || new_null_array(data_type, 1);
        let value = match &column.value {
            Some(text) => self.decoding.parse_text(text, data_type),
            None if read.needs_key && spec.key.contains(name) => Err("the key is null".into()),
            None => Ok(null()),
        };
        let filled = fill(&mut batch.rows, name, &value.clone().unwrap_or_else(|_| null()));
        let cause = value.err().or(filled.err().map(|error| error.to_string()))?;
        let takers = (0..batch.len()).filter(|&row| own.as_ref().is_none_or(|own| own.is_null(row)));
        Some((takers.map(|row| batch.offsets[row]).collect(), format!("column `{name}`, from its folder: {cause}")))
    }
}

/// Puts `value` in place of the column's nulls, or adds the column.
fn fill(rows: &mut RecordBatch, name: &str, value: &ArrayRef) -> Result<(), ArrowError> {
    let schema = rows.schema();
    let (mut fields, mut columns) = (schema.fields().to_vec(), rows.columns().to_vec());
    match schema.index_of(name) {
        Ok(index) => {
            let own = &columns[index];
            let picks = Vec::from_iter((0..own.len()).map(|row| if own.is_null(row) { (0, 0) } else { (1, row) }));
            columns[index] = interleave(&[value, own], &picks)?;
        }
        Err(_) => {
            fields.push(Arc::new(Field::new(name, value.data_type().clone(), true)));
            columns.push(interleave(&[value], &vec![(0, 0); rows.num_rows()])?);
        }
    }
    *rows = RecordBatch::try_new(Arc::new(Schema::new_with_metadata(fields, schema.metadata().clone())), columns)?;
    Ok(())
}
