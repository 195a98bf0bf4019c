//! Log rows that stand for deletes, and the sixth meta column of the tables that Flink writes in its changelog mode.

use std::{borrow::Cow, sync::Arc};

use anabranch_api::Result;
use arrow_array::{Array, RecordBatch, StringArray, cast::AsArray};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use serde_json::{Value, json};

use super::{
    column_names::{DELETE_FLAG, META_COLUMNS, OPERATION},
    schema::TableSchema,
};

/// The operations that remove a row: a delete, and the image of a row before an update.
const REMOVING_OPERATIONS: [&str; 2] = ["D", "-U"];
/// Readers treat a row without an operation as an insert, so all our rows get this one.
const INSERT: &str = "I";

/// The columns of a log block, by its Avro schema, that can mark a row as a delete.
pub(crate) fn delete_marks(avro: &str) -> Vec<Field> {
    let marks = [(OPERATION, "string", DataType::Utf8), (DELETE_FLAG, "boolean", DataType::Boolean)];
    // Hardly any table has one, so most schemas need no parsing.
    let named = marks.into_iter().filter(|(name, ..)| avro.contains(name));
    let present = named.filter(|(name, kind, _)| has_field(avro, name, kind));
    present.map(|(name, _, data_type)| Field::new(name, data_type, true)).collect()
}

fn has_field(avro: &str, name: &str, kind: &str) -> bool {
    let schema: Value = serde_json::from_str(avro).unwrap_or_default();
    let mut fields = schema["fields"].as_array().into_iter().flatten();
    let Some(field) = fields.find(|field| field["name"] == name) else { return false };
    let branches = field["type"].as_array().map_or(std::slice::from_ref(&field["type"]), Vec::as_slice);
    branches.iter().any(|branch| *branch == kind || branch["type"] == kind)
}

/// Whether a row is a delete, by a column that is one of the [`delete_marks`].
#[inline]
pub(crate) fn is_delete(mark: &dyn Array, row: usize) -> bool {
    match mark.as_boolean_opt() {
        _ if mark.is_null(row) => false,
        Some(flags) => flags.value(row),
        None => REMOVING_OPERATIONS.contains(&mark.as_string::<i32>().value(row)),
    }
}

/// The Avro schema of a table's files.
pub(crate) fn avro_schema(schema: &TableSchema, has_operation_column: bool) -> Cow<'_, str> {
    if !has_operation_column {
        return Cow::Borrowed(&schema.file_avro_text);
    }
    let mut avro: Value = serde_json::from_str(&schema.file_avro_text).unwrap_or_default();
    if let Some(fields) = avro.get_mut("fields").and_then(Value::as_array_mut) {
        let field = json!({"name": OPERATION, "type": ["null", "string"], "doc": "", "default": null});
        fields.insert(META_COLUMNS.len(), field);
    }
    Cow::Owned(avro.to_string())
}

/// The schema of a file, with the operation after the other meta columns.
pub(crate) fn schema_with_operation(file: &Schema) -> SchemaRef {
    let mut fields = file.fields().to_vec();
    fields.insert(META_COLUMNS.len(), Arc::new(Field::new(OPERATION, DataType::Utf8, true)));
    Arc::new(Schema::new(fields))
}

/// Adds the operation column to rows. `schema` is from [`schema_with_operation`].
pub(crate) fn rows_with_operation(rows: &RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
    let mut columns = rows.columns().to_vec();
    columns.insert(META_COLUMNS.len(), Arc::new(StringArray::new_repeated(INSERT, rows.num_rows())));
    Ok(RecordBatch::try_new(schema.clone(), columns)?)
}
