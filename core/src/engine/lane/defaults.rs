//! Notices a column that was added with a default. The source's older rows have that value, and no change brings it.

use std::collections::{BTreeMap, BTreeSet};

use arrow_schema::DataType;

use crate::{ChangeBatch, Error, Op, Result, Split, TableSpec, engine::schema_guard::SchemaGuard, types};

#[derive(Default)]
pub(super) struct Defaults {
    /// The columns with a default that the sink's table was created with, and the splits that have had each. Another
    /// split may yet bring rows from before the column.
    first: BTreeMap<String, (DataType, BTreeSet<Split>)>,
}

impl Defaults {
    /// Comes before the batch is written.
    pub(super) fn check(&mut self, batch: &ChangeBatch, table: &TableSpec, guard: &SchemaGuard) -> Result<()> {
        let schema = batch.rows.schema_ref();
        if !types::is_stated(schema) || !batch.ops.contains(&Op::Upsert) {
            return Ok(());
        }
        let names = types::columns_with_defaults(schema).filter_map(|column| table.shape.sink_name(column));
        for field in names.filter_map(|name| schema.field_with_name(name).ok()) {
            if !guard.has_table() {
                self.first.insert(field.name().clone(), (field.data_type().clone(), BTreeSet::new()));
            } else if !guard.has_column(field.name()) {
                return Err(added(batch, table, field.name(), field.data_type()));
            }
        }
        for (name, (data_type, splits)) in &mut self.first {
            if !splits.contains(&batch.split) {
                schema.index_of(name).map_err(|_| added(batch, table, name, data_type))?;
                splits.insert(batch.split.clone());
            }
        }
        Ok(())
    }
}

fn added(batch: &ChangeBatch, table: &TableSpec, name: &str, data_type: &DataType) -> Error {
    let (column, data_type) = (table.shape.source_name(name).unwrap_or(name), types::name(data_type));
    let message = format!("column `{column}` was added with a default, which no change brings to the older rows");
    Error::blocked(batch.record(0), message).with_hint(format!(
        "to go on with nulls in them, put `columns: {{{column}: '{data_type}'}}` in the table's entry, and have the \
         connector send them again with an incremental snapshot; or leave the column out with `exclude`"
    ))
}
