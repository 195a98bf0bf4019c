//! Puts the values that were found into the columns of a batch.

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{ChangeBatch, Fit, Op, Result, Unchanged, convert, fit, json_rows, types};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{DataType, Field, Schema};
use arrow_select::interleave::interleave;

/// Arrays of one value, by the index of their column and then of their row.
pub(crate) type Fills = BTreeMap<usize, BTreeMap<usize, ArrayRef>>;

/// The batch keeps only the marks of the values that are still left out.
pub(crate) fn fill(batch: &ChangeBatch, fills: &Fills) -> Result<ChangeBatch> {
    let mut fields = batch.rows.schema_ref().fields().to_vec();
    let mut columns = batch.rows.columns().to_vec();
    for (&index, values) in fills {
        let (field, column) = fill_column(batch, index, values)?;
        fields[index] = Arc::new(field);
        columns[index] = column;
    }
    let schema = Schema::new_with_metadata(fields, batch.rows.schema_ref().metadata().clone());
    let rows = if fills.is_empty() { batch.rows.clone() } else { RecordBatch::try_new(Arc::new(schema), columns)? };

    let mut unchanged = Vec::new();
    for &Unchanged { column, rows: ref marks } in &batch.unchanged {
        let is_filled = |row| fills.get(&column).is_some_and(|values| values.contains_key(&row));
        let is_left_out = |row| marks.value(row) && batch.ops[row] == Op::Upsert && !is_filled(row);
        let rows = BooleanBuffer::collect_bool(batch.len(), is_left_out);
        if rows.count_set_bits() > 0 {
            unchanged.push(Unchanged { column, rows });
        }
    }
    Ok(ChangeBatch { rows, unchanged, ..batch.clone() })
}

/// The column keeps its type if the values fit it. They come in the sink's type, which may be wider, and then the whole
/// column gets that type.
fn fill_column(batch: &ChangeBatch, index: usize, values: &BTreeMap<usize, ArrayRef>) -> Result<(Field, ArrayRef)> {
    let field = batch.rows.schema_ref().field(index);
    let incoming = field.data_type();
    let mut candidates = vec![incoming.clone()];
    for value in values.values() {
        let candidate = match fit(value.data_type(), incoming) {
            Fit::Widen(wider) => wider,
            _ => value.data_type().clone(),
        };
        if !candidates.contains(&candidate) {
            candidates.push(candidate);
        }
    }
    let arrays: Vec<_> = std::iter::once(batch.rows.column(index)).chain(values.values()).collect();
    let convert_all = |to| arrays.iter().map(|array| convert_or_print(array, to)).collect::<Option<Vec<_>>>();
    let Some(arrays) = candidates.iter().find_map(convert_all) else {
        let row = values.keys().next().copied().unwrap_or_default();
        return Err(batch.refuse_type(row, field.name(), &candidates[candidates.len() - 1], incoming));
    };

    let mut places: Vec<_> = (0..batch.len()).map(|row| (0, row)).collect();
    for (array, &row) in (1..).zip(values.keys()) {
        places[row] = (array, 0);
    }
    let column = interleave(&arrays.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &places)?;
    let field = match column.data_type() {
        same if same == incoming => field.clone().with_nullable(true),
        DataType::Binary if *incoming != DataType::Null => types::raw_text(field.name()),
        other => Field::new(field.name(), other.clone(), true),
    };
    Ok((field, column))
}

/// A sink may store nested values as JSON text, and then returns them as that.
fn convert_or_print(array: &ArrayRef, to: &DataType) -> Option<ArrayRef> {
    if array.data_type().is_nested() && matches!(to, DataType::Utf8 | DataType::Binary) {
        return convert(&json_rows::print_column(array).ok()?, to).ok();
    }
    convert(array, to).ok()
}
