//! Finds the columns of messages that carry no schema.

use anabranch_core::{TableSpec, types};
use arrow_schema::{DataType, Schema};
use hashbrown::HashMap;

use super::{
    envelope::{Document, each_field, field, row_key},
    fault::Fault,
    layout::{ColumnSpec, Layout, MAX_COLUMNS, Wire},
};
use crate::{Format, Message};

/// The columns that a sink already has. The types in `columns` go before the sink's.
pub(super) fn known_layout(table: &TableSpec, format: Format, known: Option<&Schema>) -> Layout {
    let fields = known.iter().flat_map(|schema| schema.fields());
    let columns = fields.map(|field| column(table, format, field.name(), field.data_type()));
    Layout::new(columns.collect(), table, None)
}

fn column(table: &TableSpec, format: Format, name: &str, otherwise: &DataType) -> ColumnSpec {
    let declared = table.columns.get(name);
    ColumnSpec {
        name: name.to_owned(),
        data_type: declared.unwrap_or(otherwise).clone(),
        wire: Wire::Unstated,
        parses_text: declared.is_some() || format == Format::TextFields,
    }
}

/// Adds the columns that `messages` bring. Fails if the first of them, which could not be decoded, brings none.
///
/// Looking at all the messages at hand keeps a column that starts with a null in its place, and makes one that
/// starts with `10` and goes on with `10.5` a double.
pub(super) fn extend(
    known: &Layout,
    table: &TableSpec,
    format: Format,
    messages: &[Message<'_>],
) -> Result<Layout, Fault> {
    let mut found: Vec<(String, Option<DataType>)> = Vec::new();
    let mut index_of: HashMap<String, usize> = HashMap::new();
    for (position, message) in messages.iter().enumerate() {
        let fields = match fields_of(message, table, format) {
            Ok(fields) => fields,
            Err(fault) if position == 0 => return Err(fault),
            Err(_) => break,
        };
        for (name, value) in fields.into_iter().filter(|(name, _)| known.find(name, 0).is_none()) {
            let index = *index_of.entry_ref(&name).or_insert(found.len());
            if index == found.len() {
                found.push((name, (format == Format::TextFields).then_some(DataType::Utf8)));
            }
            found[index].1 = match (found[index].1.take(), type_of(value)) {
                (Some(DataType::Int64), Some(DataType::Float64)) => Some(DataType::Float64),
                (first, later) => first.or(later),
            };
        }
        if position == 0 && found.iter().all(|(_, data_type)| data_type.is_none()) {
            let key = known.missing_key.as_deref().unwrap_or_default();
            return Err(Fault::new("the key is null or missing").in_column(key));
        }
        if known.columns.len() + found.len() > MAX_COLUMNS {
            return Err(Fault::new(format!("this and the next messages have more than {MAX_COLUMNS} columns")));
        }
    }

    let unseen = table.columns.keys().filter(|name| known.find(name, 0).is_none() && !index_of.contains_key(*name));
    found.extend(unseen.map(|name| (name.clone(), None)));
    let (mut columns, mut inferred) = (known.columns.clone(), Vec::new());
    for (name, data_type) in &found {
        let declared = table.columns.get(name);
        let Some(data_type) = declared.or(data_type.as_ref()) else { continue };
        if declared.is_none() {
            inferred.push(format!("{} {}", name.escape_debug(), types::name(data_type)));
        }
        columns.push(column(table, format, name, data_type));
    }
    if !inferred.is_empty() {
        tracing::info!("table {}: inferred {}", table.name, inferred.join(", "));
    }
    Ok(Layout::new(columns, table, None))
}

/// The fields that decoding `message` would store.
fn fields_of<'a>(message: &Message<'a>, table: &TableSpec, format: Format) -> Result<Vec<(String, &'a [u8])>, Fault> {
    let value = message.value.map(|value| Document::unwrap(value, None)).transpose()?;
    let (row, before) = match value.filter(|value| !value.is_null()) {
        Some(Document { schema: Some(_), .. }) => return Ok(Vec::new()),
        Some(event) if format == Format::DebeziumJson => {
            (field(event.payload, "after")?, field(event.payload, "before")?)
        }
        plain => (plain.map(|row| row.payload), None),
    };
    let mut fields = Vec::new();
    let keys = before.into_iter().chain(row_key(message.key, table).map(|key| key.payload));
    for object in row.into_iter().chain(keys.filter(|_| row.is_none())) {
        each_field(object, |name, value| {
            if row.is_some() || table.key.iter().any(|key| key == name) {
                fields.push((name.to_owned(), value));
            }
        })?;
    }
    Ok(fields)
}

/// Objects, arrays and integers too long for a bigint are kept exactly, as text.
fn type_of(json: &[u8]) -> Option<DataType> {
    Some(match json.first()? {
        b'n' => return None,
        b't' | b'f' => DataType::Boolean,
        b'"' | b'{' | b'[' => DataType::Utf8,
        _ if json.iter().any(|byte| matches!(byte, b'.' | b'e' | b'E')) => DataType::Float64,
        _ if str::from_utf8(json).is_ok_and(|digits| digits.parse::<i64>().is_ok()) => DataType::Int64,
        _ => DataType::Utf8,
    })
}
