//! A table's columns, as Hive and as Spark read them from the metastore.

use anabranch_api::{Error, Result, types};
use anabranch_client_hudi::format::{keys::Partitioning, schema::TableSchema};
use anabranch_client_metastore::{Column, Table};
use arrow_schema::{DataType, Field, FieldRef};
use serde_json::{Value, json};

const SPARK_SCHEMA: &str = "spark.sql.sources.schema";
/// The longest value that older metastores hold.
const PART_BYTES: usize = 4000;

/// Gives `entry` the table's columns. Comments stay, and so does the form of timestamps unless `has_timestamps` is set.
pub(super) fn set(
    entry: &mut Table,
    schema: &TableSchema,
    partitioning: &Partitioning,
    has_timestamps: Option<bool>,
) -> Result<()> {
    let all = schema.file.fields();
    let data: Vec<_> = all.iter().filter(|field| !partitioning.fields.contains(field.name())).collect();
    let keys = partitioning.fields.iter().map(|name| {
        let missing = || Error::failed(format!("the table's schema lacks its partition column `{name}`"));
        all.find(name).map(|(_, field)| field).ok_or_else(missing)
    });
    let keys = keys.collect::<Result<Vec<_>>>()?;
    // A new column follows the others.
    let usual_form = all.iter().find_map(|field| has_timestamps_in(&entry.columns, field)).unwrap_or(true);
    let columns = |fields: &[&FieldRef], known: &[Column]| {
        let column = |field: &&FieldRef| {
            let has_timestamps = has_timestamps.or(has_timestamps_in(known, field)).unwrap_or(usual_form);
            let name = field.name().to_lowercase();
            let comment = known.iter().find(|known| known.name == name).map(|known| known.comment.clone());
            Column {
                data_type: hive_type(field.data_type(), has_timestamps),
                comment: comment.unwrap_or_default(),
                name,
            }
        };
        fields.iter().map(column).collect::<Vec<_>>()
    };
    let mut partition_keys = columns(&keys, &entry.partition_keys);
    for (level, key) in partition_keys.iter_mut().enumerate() {
        if partitioning.time_fields.contains(&partitioning.fields[level]) {
            *key = entry.partition_keys.get(level).cloned().unwrap_or_else(|| time_key(&key.name, schema));
        }
    }
    let is_key = |field: &FieldRef| partition_keys.iter().any(|key| key.name == field.name().to_lowercase());
    entry.columns = columns(&Vec::from_iter(all.iter().filter(|field| !is_key(field))), &entry.columns);
    entry.partition_keys = partition_keys;

    // Spark takes the columns from these, since Hive's lose their case.
    let comment = |name: &str| {
        let name = name.to_lowercase();
        let column = entry.columns.iter().chain(&entry.partition_keys).find(|column| column.name == name);
        column.map(|column| column.comment.clone()).filter(|comment| !comment.is_empty())
    };
    let fields = data.iter().chain(&keys).map(|field| spark_field(field, comment(field.name())));
    let text = json!({"type": "struct", "fields": fields.collect::<Value>()}).to_string();
    entry.parameters.retain(|key, _| !key.starts_with(SPARK_SCHEMA));
    let mut list = |item: &str, count: &str, values: Vec<String>| {
        entry
            .parameters
            .extend((!values.is_empty()).then(|| (format!("{SPARK_SCHEMA}.{count}"), values.len().to_string())));
        let numbered = values.into_iter().enumerate();
        entry.parameters.extend(numbered.map(|(index, value)| (format!("{SPARK_SCHEMA}.{item}.{index}"), value)));
    };
    list("part", "numParts", pieces(&text));
    list("partCol", "numPartCols", partitioning.fields.clone());
    Ok(())
}

/// The partition key for a column that partitions by time. Under the column's own name it would hide the column's values
/// behind the folder's text.
fn time_key(column: &str, schema: &TableSchema) -> Column {
    let mut name = format!("{column}_partition");
    while schema.stored.fields().iter().any(|field| field.name().to_lowercase() == name) {
        name.push('_');
    }
    Column { name, data_type: "string".into(), comment: String::new() }
}

/// Whether the column's timestamps are registered as such, rather than as `bigint`. The metastore refuses a change
/// from one to the other. `None` if the entry does not tell.
fn has_timestamps_in(known: &[Column], field: &Field) -> Option<bool> {
    let column = known.iter().find(|column| column.name == field.name().to_lowercase())?;
    let registered = column.data_type.to_lowercase().replace([' ', '`'], "");
    // A struct may have gained fields at its end.
    let start = registered.trim_end_matches('>');
    let [as_timestamps, as_integers] =
        [true, false].map(|form| hive_type(field.data_type(), form).to_lowercase().starts_with(start));
    (as_timestamps != as_integers).then_some(as_timestamps)
}

fn pieces(text: &str) -> Vec<String> {
    let mut pieces: Vec<String> = Vec::new();
    for c in text.chars() {
        match pieces.last_mut().filter(|last| last.len() + c.len_utf8() <= PART_BYTES) {
            Some(last) => last.push(c),
            None => pieces.push(c.into()),
        }
    }
    pieces
}

fn hive_type(stored: &DataType, has_timestamps: bool) -> String {
    let inner = |data_type| hive_type(data_type, has_timestamps);
    match stored {
        DataType::Int32 => "int".into(),
        DataType::Timestamp(..) if has_timestamps => "timestamp".into(),
        DataType::Int64 | DataType::Timestamp(..) => "bigint".into(),
        DataType::List(element) => format!("array<{}>", inner(element.data_type())),
        DataType::Map(entries, _) => format!("map<string,{}>", inner(types::map_value(entries))),
        DataType::Struct(fields) => {
            let fields: Vec<_> = fields.iter().map(|it| format!("{}:{}", it.name(), inner(it.data_type()))).collect();
            format!("struct<{}>", fields.join(","))
        }
        other => common_name(other),
    }
}

fn spark_field(field: &Field, comment: Option<String>) -> Value {
    let metadata = comment.map_or(json!({}), |comment| json!({"comment": comment}));
    json!({"name": field.name(), "type": spark_type(field.data_type()), "nullable": true, "metadata": metadata})
}

fn spark_type(stored: &DataType) -> Value {
    match stored {
        DataType::Int32 => "integer".into(),
        DataType::Int64 => "long".into(),
        DataType::Timestamp(_, Some(_)) => "timestamp".into(),
        DataType::Timestamp(_, None) => "timestamp_ntz".into(),
        DataType::List(element) => {
            json!({"type": "array", "elementType": spark_type(element.data_type()), "containsNull": true})
        }
        DataType::Map(entries, _) => {
            let value = spark_type(types::map_value(entries));
            json!({"type": "map", "keyType": "string", "valueType": value, "valueContainsNull": true})
        }
        DataType::Struct(fields) => {
            json!({"type": "struct", "fields": fields.iter().map(|field| spark_field(field, None)).collect::<Value>()})
        }
        other => common_name(other).into(),
    }
}

/// The rest of the types that Hudi stores, which both call the same.
fn common_name(stored: &DataType) -> String {
    match stored {
        DataType::Boolean => "boolean".into(),
        DataType::Float32 => "float".into(),
        DataType::Float64 => "double".into(),
        DataType::Date32 => "date".into(),
        DataType::Binary => "binary".into(),
        DataType::Decimal128(precision, scale) => format!("decimal({precision},{scale})"),
        _ => "string".into(),
    }
}
