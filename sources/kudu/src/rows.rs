//! Turns what Kudu gives into the engine's batches and table changes.

use std::{any::Any, fmt, sync::Arc};

use anabranch_api::{
    ChangeBatch, Error, KeyRange, LeftOut, Op, Result, Split, TableChange, TableDefinition, TableSpec, convert,
    convert_declared, types,
};
use anabranch_client_kudu::{Batch, Bounds, Column, ColumnBounds, Table, encode_keys};
use arrow_array::{ArrayRef, BooleanArray, RecordBatch};
use arrow_schema::{DataType, Field, FieldRef, Schema, SchemaRef};

use crate::{checkpoint::Change, error::from_kudu};

/// The columns that the sinks want, in one window.
pub(crate) struct Projection {
    pub(crate) table: Table,
    pub(crate) columns: Vec<usize>,
    /// With the types that the config states.
    schema: SchemaRef,
    left_out: LeftOut,
    split: Split,
    offset: u64,
}

impl Projection {
    pub(crate) fn new(table: &Table, spec: &TableSpec, split: Split, offset: u64) -> Self {
        let all = table.definition().columns.iter().enumerate();
        let wanted = all.filter(|(_, column)| column.is_key || spec.shape.needs(&column.name));
        let field = |column: &Column| {
            Field::new(
                &column.name,
                spec.columns.get(&column.name).cloned().unwrap_or(column.column_type.arrow()),
                true,
            )
        };
        let (columns, fields): (_, Vec<_>) = wanted.map(|(index, column)| (index, field(column))).unzip();
        let left_out = spec.shape.left_out_of(table.definition().columns.iter().map(|column| &*column.name));
        Self { table: table.clone(), columns, schema: Arc::new(Schema::new(fields)), left_out, split, offset }
    }

    pub(crate) fn definition(&self) -> TableDefinition {
        let schema = self.left_out.attach(Schema::clone(&self.schema));
        TableDefinition { schema: Arc::new(schema), native: Arc::new(self.table.clone()) }
    }

    pub(crate) fn changes(&self, batch: &Batch) -> Result<ChangeBatch> {
        let columns = self.schema.fields().iter().zip(&batch.columns).map(|(field, array)| self.typed(field, array));
        let (fields, arrays): (Vec<_>, _) = columns.collect::<Result<_>>()?;
        let is_usual = self.schema.fields().iter().zip(&fields).all(|(usual, field)| Arc::ptr_eq(usual, field));
        let schema = if is_usual { self.schema.clone() } else { Arc::new(Schema::new(fields)) };
        let ops = match &batch.deleted {
            Some(deleted) => deleted.iter().map(|is_gone| if is_gone { Op::Delete } else { Op::Upsert }).collect(),
            None => vec![Op::Upsert; batch.len],
        };
        let rows = RecordBatch::try_new(schema, arrays)?;
        let offsets = vec![self.offset; batch.len].into();
        Ok(ChangeBatch::new(rows, ops, self.split.clone(), offsets))
    }

    fn typed(&self, field: &FieldRef, array: &ArrayRef) -> Result<(FieldRef, ArrayRef)> {
        if field.data_type() == array.data_type() {
            return Ok((field.clone(), array.clone()));
        }
        if (field.data_type(), array.data_type()) == (&DataType::Utf8, &DataType::Binary) {
            return Ok((Arc::new(types::raw_text(field.name())), array.clone()));
        }
        // A key stays of its kind, since it is converted back to tell whether it lies in a dropped range.
        let is_key = self.table.definition().columns.iter().any(|column| column.is_key && column.name == *field.name());
        let convert = if is_key { convert } else { convert_declared };
        let array = convert(array, field.data_type()).map_err(|misfit| {
            Error::failed(format!("Kudu table {}: column `{}`: {}", self.table.name(), field.name(), misfit.cause))
                .with_hint("take the column out of `columns`, and it keeps its Kudu type")
        })?;
        Ok((field.clone(), array))
    }
}

pub(crate) fn table_change(change: Change, table: &Table, spec: &TableSpec) -> TableChange {
    match change {
        Change::Rename { from, to } => TableChange::ColumnRenamed { from, to },
        Change::DropColumn(name) => TableChange::ColumnDropped { name },
        Change::DropRange { lower, upper } => {
            let definition = table.definition();
            let place = |&index: &usize| {
                spec.key.iter().position(|name| *name == definition.columns[index].name).unwrap_or(index)
            };
            let range = ColumnBounds {
                columns: definition.range_columns().into_iter().cloned().collect(),
                bounds: Bounds { lower: lower.0.into(), upper: upper.0.into() },
            };
            let places = definition.partitioning.range_columns.iter().map(place).collect();
            TableChange::RangeDropped(Arc::new(DroppedRange { range, places }))
        }
    }
}

#[derive(Debug)]
struct DroppedRange {
    range: ColumnBounds,
    /// The index of each range column in the table's key.
    places: Vec<usize>,
}

impl fmt::Display for DroppedRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.range.fmt(f)
    }
}

impl KeyRange for DroppedRange {
    fn contains(&self, key: &[ArrayRef]) -> Result<BooleanArray> {
        if self.places.is_empty() {
            return Ok(vec![true; key.first().map_or(0, |array| array.len())].into());
        }
        let in_kudu = |(&place, column): (&usize, &Column)| match key.get(place) {
            Some(array) if *array.data_type() == DataType::Binary => Ok(array.clone()),
            Some(array) => convert(array, &column.column_type.arrow()).map_err(|misfit| Error::failed(misfit.cause)),
            None => Err(Error::internal("a range column is not in the key")),
        };
        let arrays = self.places.iter().zip(&self.range.columns).map(in_kudu).collect::<Result<Vec<_>>>()?;
        let keys = encode_keys(&self.range.columns.iter().collect::<Vec<_>>(), &arrays).map_err(from_kudu)?;
        Ok(keys.iter().map(|key| self.range.bounds.contains(key)).collect::<Vec<_>>().into())
    }

    fn native(&self) -> &dyn Any {
        &self.range
    }
}
