//! Row keys as bytes that compare equal whichever side they come from.

use std::sync::Arc;

use anabranch_api::{Error, Result, convert, types};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_row::{RowConverter, Rows, SortField};
use arrow_schema::{DataType, Field, Schema, SchemaRef};

/// It takes the key's types from the first rows that it is given, and converts the keys of later rows to those.
#[derive(Default)]
pub(crate) struct KeyCodec {
    pub(crate) columns: Vec<String>,
    layout: Option<Layout>,
}

impl KeyCodec {
    pub(crate) fn new(columns: Vec<String>) -> Self {
        Self { columns, layout: None }
    }

    pub(crate) fn encode(&mut self, rows: &RecordBatch) -> Result<Rows> {
        let layout = match &mut self.layout {
            Some(layout) => layout,
            none => none.insert(Layout::new(&self.columns, rows.schema_ref())?),
        };
        let columns = layout.schema.fields().iter().zip(&layout.widest).map(|(field, widest)| {
            let column = rows.column_by_name(field.name()).ok_or_else(|| missing(field.name()))?;
            convert(column, widest)
                .map_err(|misfit| Error::failed(format!("key column `{}`: {}", field.name(), misfit.cause)))
        });
        Ok(layout.converter.convert_columns(&columns.collect::<Result<Vec<ArrayRef>>>()?)?)
    }

    /// `keys` are results of [`Self::encode`]. A column stays wider than the first rows' only if a value needs it.
    pub(crate) fn decode<'a>(&self, keys: impl Iterator<Item = &'a [u8]>) -> Result<RecordBatch> {
        let layout = self.layout.as_ref().ok_or_else(|| Error::internal("a key without a row"))?;
        let parser = layout.converter.parser();
        let columns = layout.converter.convert_rows(keys.map(|key| parser.parse(key)))?;
        let narrowed = layout.schema.fields().iter().zip(columns).map(|(field, column)| {
            let column = convert(&column, field.data_type()).unwrap_or(column);
            (field.as_ref().clone().with_data_type(column.data_type().clone()), column)
        });
        let (fields, columns): (Vec<_>, Vec<_>) = narrowed.unzip();
        Ok(RecordBatch::try_new(Arc::new(Schema::new(fields)), columns)?)
    }
}

struct Layout {
    /// Strings are raw text, which is the same bytes whether or not they are UTF-8.
    schema: SchemaRef,
    /// What is encoded, so that a key is the same before and after its column is widened.
    widest: Vec<DataType>,
    converter: RowConverter,
}

impl Layout {
    fn new(key: &[String], schema: &Schema) -> Result<Self> {
        let fields = key.iter().map(|name| {
            Ok(match types::logical(schema.field_with_name(name).map_err(|_| missing(name))?) {
                DataType::Utf8 => types::raw_text(name),
                other => Field::new(name, other.clone(), true),
            })
        });
        let fields = fields.collect::<Result<Vec<_>>>()?;
        let widest = fields.iter().map(|field| match field.data_type() {
            integer if integer.is_signed_integer() => DataType::Int64,
            DataType::Decimal128(_, scale) => DataType::Decimal128(38, *scale),
            other => other.clone(),
        });
        let widest: Vec<_> = widest.collect();
        let converter = RowConverter::new(widest.iter().cloned().map(SortField::new).collect())?;
        Ok(Self { schema: Arc::new(Schema::new(fields)), widest, converter })
    }
}

/// The key columns alone, in their order.
pub(crate) fn project(rows: &RecordBatch, key: &[String]) -> Result<RecordBatch> {
    let indices = key.iter().map(|name| rows.schema_ref().index_of(name).map_err(|_| missing(name)));
    Ok(rows.project(&indices.collect::<Result<Vec<_>>>()?)?)
}

fn missing(name: &str) -> Error {
    Error::failed(format!("the rows lack the key column `{name}`"))
}
