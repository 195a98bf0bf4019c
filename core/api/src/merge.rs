//! Applies changes to a table that is held in memory.

use std::{collections::BTreeMap, sync::Arc};

use arrow_array::{ArrayRef, BooleanArray, RecordBatch, RecordBatchOptions, new_null_array};
use arrow_schema::{Field, Schema, SchemaRef};
use arrow_select::{interleave::interleave_record_batch, nullif::nullif};

use crate::{ChangeBatch, Op, Result, convert, json_rows};

impl ChangeBatch {
    /// Returns `table` with these changes applied. It goes through all rows, so it suits only small tables.
    ///
    /// New columns are added. A column keeps its type, and a value that does not fit it is
    /// [refused](Self::refuse_type). The batch must be complete, as the engine gives it to a writer by default.
    pub fn apply_to(&self, table: &RecordBatch, key: &[String]) -> Result<RecordBatch> {
        let schema = self.extend_schema(table.schema_ref());
        let stored = with_schema(table, &schema, |_, column| Ok(column.clone()))?;
        if self.is_empty() || schema.fields().is_empty() {
            return Ok(stored);
        }
        let incoming = with_schema(&self.rows, &schema, |field, column| self.convert_column(field, column, key))?;

        // For each key, which of the two batches has its row, and where.
        let mut places = BTreeMap::new();
        for (row, key) in json_rows::keys(&stored, key)?.into_iter().enumerate() {
            places.insert(key, (0, row));
        }
        for (row, key) in json_rows::keys(&incoming, key)?.into_iter().enumerate() {
            match self.ops[row] {
                Op::Upsert => places.insert(key, (1, row)),
                Op::Delete => places.remove(&key),
                Op::FormerKey => None,
            };
        }
        Ok(interleave_record_batch(&[&stored, &incoming], &Vec::from_iter(places.into_values()))?)
    }

    /// Deletes alone add no column, since their types may be guesses.
    fn extend_schema(&self, stored: &Schema) -> SchemaRef {
        let mut fields = stored.fields().to_vec();
        if self.is_empty() || self.ops.contains(&Op::Upsert) {
            let is_new = |field: &Field| !field.data_type().is_null() && stored.index_of(field.name()).is_err();
            let new = self.rows.schema_ref().fields().iter().filter(|field| is_new(field));
            fields.extend(new.map(|field| Arc::new(Field::new(field.name(), field.data_type().clone(), true))));
        }
        Arc::new(Schema::new(fields))
    }

    fn convert_column(&self, field: &Field, column: &ArrayRef, key: &[String]) -> Result<ArrayRef> {
        let mut converted = convert(column, field.data_type());
        if converted.is_err() && !key.contains(field.name()) {
            // What a delete says of other columns is not stored, so it need not fit.
            let is_not_stored = BooleanArray::from_iter(self.ops.iter().map(|&op| Some(op != Op::Upsert)));
            converted = convert(&nullif(column, &is_not_stored)?, field.data_type());
        }
        converted.map_err(|misfit| self.refuse_type(misfit.row, field.name(), field.data_type(), column.data_type()))
    }
}

/// The rows with exactly the columns of `schema`. Those that they lack are null, and the others go through `adapt`.
fn with_schema(
    rows: &RecordBatch,
    schema: &SchemaRef,
    adapt: impl Fn(&Field, &ArrayRef) -> Result<ArrayRef>,
) -> Result<RecordBatch> {
    let columns = schema.fields().iter().map(|field| match rows.column_by_name(field.name()) {
        Some(column) => adapt(field, column),
        None => Ok(new_null_array(field.data_type(), rows.num_rows())),
    });
    let options = RecordBatchOptions::new().with_row_count(Some(rows.num_rows()));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns.collect::<Result<_>>()?, &options)?)
}
