//! Matches the columns of a batch with those of the table, by name.

use anabranch_api::{ChangeBatch, Fit, Op, Result, fit, types};
use anabranch_client_kudu::{Alteration, Column, Definition, Input, Operation};
use arrow_array::{BooleanArray, new_null_array};
use arrow_buffer::BooleanBuffer;
use arrow_select::nullif::nullif;

use super::mapping;
use crate::settings::Settings;

/// A batch in the table's terms.
pub(crate) struct Bound {
    /// One for each of the table's columns.
    pub(crate) inputs: Vec<Option<Input>>,
    pub(crate) operations: Vec<Operation>,
}

/// The columns to add and to widen before the batch is written.
pub(crate) fn alterations(table: &Definition, batch: &ChangeBatch) -> Result<Vec<Alteration>> {
    let mut alterations = Vec::new();
    if batch.ops.contains(&Op::Upsert) {
        for field in batch.rows.schema_ref().fields().iter().filter(|field| !field.data_type().is_null()) {
            let incoming = types::logical(field);
            match table.column(field.name()) {
                None => alterations.push(Alteration::AddColumn(mapping::new_column(field.name(), incoming, false)?)),
                Some(column) => {
                    if let Fit::Widen(wider) = fit(&mapping::logical(column), incoming) {
                        alterations.extend(mapping::widened(column, &wider).map(Alteration::SetAttributes));
                    }
                }
            }
        }
    }
    Ok(alterations)
}

pub(crate) fn bind(table: &Definition, batch: &ChangeBatch, settings: &Settings) -> Result<Bound> {
    let has_upserts = batch.ops.contains(&Op::Upsert);
    let bind_column = |column: &Column| match column.is_key || has_upserts {
        true => input(column, batch, settings),
        false => Ok(None),
    };
    let inputs = table.columns.iter().map(bind_column).collect::<Result<Vec<_>>>()?;
    let partial = inputs.iter().flatten().filter_map(|input| input.unset.clone()).reduce(|a, b| &a | &b);
    // A row that was deleted and inserted again may have another value in an immutable column.
    let is_any_immutable = table.columns.iter().any(|column| column.is_immutable);
    let whole_row = if is_any_immutable { Operation::Replace } else { Operation::Upsert };
    let operation = |(row, op): (usize, &Op)| match op {
        Op::Upsert if partial.as_ref().is_some_and(|rows: &BooleanBuffer| rows.value(row)) => Operation::Update,
        Op::Upsert => whole_row,
        // A sweep finds the row's range, and deletes it there.
        Op::Delete if settings.appended_column().is_some() => Operation::Skip,
        Op::Delete => Operation::Delete,
        Op::FormerKey => Operation::Skip,
    };
    Ok(Bound { inputs, operations: batch.ops.iter().enumerate().map(operation).collect() })
}

/// The cell that is written in place of a null.
pub(crate) fn default_for_null(column: &Column, is_from_kudu: bool) -> Option<&[u8]> {
    column.write_default.as_deref().filter(|_| !(column.is_nullable || column.is_key || is_from_kudu))
}

fn input(column: &Column, batch: &ChangeBatch, settings: &Settings) -> Result<Option<Input>> {
    // From Kudu, values of a column's own type are cells, and a null never stands for a default.
    let is_from_kudu = settings.mirrors();
    let default = default_for_null(column, is_from_kudu);
    let Some((index, field)) = batch.rows.schema_ref().column_with_name(&column.name) else {
        // Left unset, it would keep its old value.
        let nulls = new_null_array(&column.column_type.arrow(), batch.len());
        return Ok(match default {
            Some(default) => Some(Input { values: mapping::or_default(nulls, default)?, unset: None }),
            None => (column.is_nullable || column.is_key).then_some(Input { values: nulls, unset: None }),
        });
    };
    let array = batch.rows.column(index);
    let incoming = types::logical(field);
    let mut values = if is_from_kudu && *incoming == column.column_type.arrow() {
        array.clone()
    } else {
        match mapping::to_cells(array, incoming, column) {
            Ok(cells) => Ok(cells),
            Err(misfit) if column.is_key && Some(&column.name) != settings.appended_column() => Err(misfit),
            // The other values of a delete are never written, so they need not fit.
            Err(_) => {
                let is_hint = BooleanArray::from_iter(batch.ops.iter().map(|op| Some(*op != Op::Upsert)));
                mapping::to_cells(&nullif(array, &is_hint)?, incoming, column)
            }
        }
        .map_err(|misfit| batch.refuse_type(misfit.row, &column.name, &mapping::logical(column), incoming))?
    };
    if let Some(default) = default {
        values = mapping::or_default(values, default)?;
    }
    let marks = batch.unchanged.iter().find(|marks| marks.column == index && !column.is_key);
    Ok(Some(Input { values, unset: marks.map(|marks| marks.rows.clone()) }))
}
