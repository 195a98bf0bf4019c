//! Changes to the rows and columns of one batch that a transform needs.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Op, Result, Unchanged};
use arrow_array::{Array, ArrayRef, RecordBatch, RecordBatchOptions, cast::AsArray};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, FieldRef, Schema};

use super::evaluator::without;

/// PostgreSQL moves values out of a row only if that has about 2,000 bytes, the longest values first. This is far less,
/// since the columns that the job does not read count there too.
const LARGE_ROW_BYTES: usize = 256;

/// A column with the rows in which it is unchanged.
pub(super) struct Column {
    pub(super) field: FieldRef,
    pub(super) values: ArrayRef,
    pub(super) unchanged: Option<BooleanBuffer>,
}

impl Column {
    pub(super) fn new(name: &str, values: ArrayRef, unchanged: Option<BooleanBuffer>) -> Self {
        Self { field: Arc::new(Field::new(name, values.data_type().clone(), true)), values, unchanged }
    }

    pub(super) fn all_of(batch: &ChangeBatch) -> Vec<Self> {
        let columns = batch.rows.schema_ref().fields().iter().zip(batch.rows.columns()).enumerate();
        let column = |(index, (field, values)): (usize, (&FieldRef, &ArrayRef))| Self {
            field: field.clone(),
            values: values.clone(),
            unchanged: batch.unchanged.iter().find(|marks| marks.column == index).map(|marks| marks.rows.clone()),
        };
        columns.map(column).collect()
    }
}

pub(super) fn with_columns(batch: ChangeBatch, columns: Vec<Column>) -> Result<ChangeBatch> {
    let marks = columns.iter().enumerate();
    let unchanged = marks.filter_map(|(column, it)| Some(Unchanged { column, rows: it.unchanged.clone()? })).collect();
    let (fields, arrays): (Vec<_>, _) = columns.into_iter().map(|column| (column.field, column.values)).unzip();
    let schema = Schema::new_with_metadata(fields, batch.rows.schema_ref().metadata().clone());
    let options = RecordBatchOptions::new().with_row_count(Some(batch.len()));
    Ok(ChangeBatch { rows: RecordBatch::try_new_with_options(Arc::new(schema), arrays, &options)?, unchanged, ..batch })
}

/// Turns the `chosen` rows into deletes. They lose their values, except in the columns that `stays` picks by name.
pub(crate) fn as_deletes(mut batch: ChangeBatch, chosen: &[bool], stays: impl Fn(&str) -> bool) -> Result<ChangeBatch> {
    if !chosen.contains(&true) {
        return Ok(batch);
    }
    batch.ops.iter_mut().zip(chosen).filter(|(_, is_chosen)| **is_chosen).for_each(|(op, _)| *op = Op::Delete);
    let others: BooleanBuffer = chosen.iter().map(|is_chosen| !is_chosen).collect();
    let mut columns = Column::all_of(&batch);
    for column in &mut columns {
        let unchanged = column.unchanged.as_ref().map(|marks| marks & &others);
        column.unchanged = unchanged.filter(|marks| marks.count_set_bits() > 0);
        if !stays(column.field.name()) {
            column.values = without(&column.values, chosen.to_vec())?;
            column.field = Arc::new(column.field.as_ref().clone().with_nullable(true));
        }
    }
    with_columns(batch, columns)
}

/// Whether a source may leave out some of a row's values in a later change.
pub(super) fn is_large(batch: &ChangeBatch, row: usize) -> bool {
    let bytes_of = |values: &ArrayRef| match values.data_type() {
        DataType::Utf8 => values.as_string::<i32>().value(row).len(),
        DataType::Binary => values.as_binary::<i32>().value(row).len(),
        other if other.is_nested() && values.is_valid(row) => LARGE_ROW_BYTES,
        _ => 0,
    };
    batch.left_out(row).next().is_some() || batch.rows.columns().iter().map(bytes_of).sum::<usize>() >= LARGE_ROW_BYTES
}
