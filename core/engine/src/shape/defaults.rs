//! Notices a column that was added with a default. The source's older rows have that value, and no change brings it.

use std::collections::BTreeMap;

use anabranch_api::{ChangeBatch, Error, Notes, Op, Result, TableSpec, types};

use super::{names::ColumnNames, schema_guard::SchemaGuard};

/// Stops the table before `batch` is written, if it shows such a column.
pub(crate) fn check(
    notes: &mut Notes,
    batch: &ChangeBatch,
    table: &TableSpec,
    guard: &SchemaGuard,
    names: &ColumnNames,
) -> Result<()> {
    let schema = batch.rows.schema_ref();
    if !types::is_stated(schema) || !batch.ops.contains(&Op::Upsert) {
        return Ok(());
    }
    let field_of = |column: &str| schema.field_with_name(names.stored(table.shape.sink_name(column)?)).ok();
    let is_first = notes.defaults.awaits_rows || !guard.has_table();
    let new = types::columns_with_defaults(schema).filter_map(|column| {
        let field = field_of(column).filter(|field| is_first || !guard.has_column(field.name()))?;
        Some((column.to_owned(), types::name(types::logical(field))))
    });
    let mut added = BTreeMap::from_iter(new);
    let first = &mut notes.defaults.columns;
    if is_first {
        // Every row has a value in its key columns, so their defaults do not matter.
        added.retain(|column, _| !table.key.contains(column));
        *first = std::mem::take(&mut added);
    }
    // The user may have listed or excluded a column since it was noted, which settles it.
    first.retain(|column, _| !table.columns.contains_key(column) && table.shape.sink_name(column).is_some());
    if notes.with_defaults.contains_key(&batch.split) {
        // A split that loses a column shows that the source has dropped it.
        first.retain(|column, _| field_of(column).is_some());
    } else {
        // This split may bring rows from before a column that the first one had.
        added.extend(first.clone().into_iter().filter(|(column, _)| field_of(column).is_none()));
    }
    if !added.is_empty() {
        return Err(stop(batch, &added));
    }
    if first.is_empty() {
        notes.with_defaults.clear();
    } else {
        notes.with_defaults.insert(batch.split.clone(), ());
    }
    Ok(())
}

/// Names all of the columns, so that one edit of the config is enough.
fn stop(batch: &ChangeBatch, added: &BTreeMap<String, String>) -> Error {
    let names = Vec::from_iter(added.keys().map(String::as_str)).join("`, `");
    let listed = Vec::from_iter(added.iter().map(|(column, data_type)| format!("{column}: '{data_type}'"))).join(", ");
    let subject = if added.len() == 1 { format!("column `{names}` was") } else { format!("columns `{names}` were") };
    let message = format!("{subject} added with a default, which no change brings to the older rows");
    Error::blocked(batch.record(0), message).with_hint(format!(
        "to go on with nulls in them, put `columns: {{{listed}}}` in the table's own entry, and have the connector \
         send them again with an incremental snapshot; or leave out what was added with `exclude`"
    ))
}
