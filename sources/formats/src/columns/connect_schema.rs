//! Turns a schema in Kafka Connect's terms into columns. The JSON converter embeds one in each message, and the
//! schemas of other formats are translated into one.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{TableSpec, names, types};
use arrow_schema::{DataType, TimeUnit};
use serde::{Deserialize, de::IgnoredAny};

use super::layout::{ColumnSpec, MAX_COLUMNS, Wire, is_wanted};
use crate::{Format, fault::Fault};

/// The limit for a schema that is translated into nodes. Named types can make a short schema stand for a huge one.
pub(crate) const MAX_NODES: usize = 100_000;

#[derive(Default, Deserialize)]
pub(crate) struct Node {
    #[serde(rename = "type")]
    pub(crate) kind: String,
    /// The logical type.
    pub(crate) name: Option<String>,
    /// The name within the enclosing struct.
    #[serde(default)]
    pub(crate) field: String,
    #[serde(default)]
    pub(crate) fields: Vec<Node>,
    pub(crate) items: Option<Box<Node>>,
    pub(crate) keys: Option<Box<Node>>,
    pub(crate) values: Option<Box<Node>>,
    #[serde(default)]
    pub(crate) parameters: BTreeMap<String, String>,
    /// Present if the field has a default that is not null.
    pub(crate) default: Option<IgnoredAny>,
    /// The column type, given directly, for a type that Kafka Connect has no name for.
    #[serde(skip)]
    pub(crate) resolved: Option<(DataType, Wire)>,
}

impl Node {
    pub(crate) fn of_kind(kind: &str) -> Self {
        Self { kind: kind.to_owned(), ..Self::default() }
    }

    pub(crate) fn parse(text: &[u8]) -> Result<Self, Fault> {
        serde_json::from_slice(text).map_err(|cause| Fault::new(format!("the embedded schema is malformed: {cause}")))
    }

    /// The row of a change event. Logical messages have none.
    pub(crate) fn into_row(self) -> Self {
        self.fields.into_iter().find(|field| field.field == "after").unwrap_or_default()
    }

    /// The row's columns that have a default. Listing one in `columns` accepts that older rows lack it.
    pub(crate) fn unlisted_defaults(&self, table: &TableSpec) -> Vec<&str> {
        let names = self.fields.iter().filter(|node| node.default.is_some()).map(|node| &node.field);
        names.filter(|name| !table.columns.contains_key(*name)).map(String::as_str).collect()
    }

    /// The columns of the row that this describes.
    pub(crate) fn columns(&self, table: &TableSpec, format: Format) -> Result<Vec<ColumnSpec>, Fault> {
        if self.fields.len() > MAX_COLUMNS {
            return Err(Fault::new(format!("the schema has more than {MAX_COLUMNS} columns")));
        }
        distinct_names(&self.fields)?;
        let is_key = |name: &str| table.key.iter().any(|key| table.is_like_key(name, key) && !self.has(key));
        let wanted = self.fields.iter().filter(|node| is_wanted(&node.field, table, format) || is_key(&node.field));
        let column = |node: &Node| {
            let declared = table.declared(&node.field, |other| self.has(other));
            column(node, declared, format).map_err(|fault| fault.in_column(&node.field))
        };
        wanted.map(column).collect()
    }

    fn has(&self, field: &str) -> bool {
        self.fields.iter().any(|node| node.field == field)
    }
}

fn distinct_names(fields: &[Node]) -> Result<(), Fault> {
    let mut seen = BTreeSet::new();
    match fields.iter().find(|node| !seen.insert(&node.field)) {
        Some(twice) => Err(Fault::new("the schema lists it twice").in_column(&twice.field)),
        None => Ok(()),
    }
}

fn column(node: &Node, declared: Option<&DataType>, format: Format) -> Result<ColumnSpec, Fault> {
    let (stated, wire) = describe(node, 0)?;
    // A date or a time that arrives as text can stay text, with all of its digits.
    let stays_text = node.kind == "string" && declared == Some(&DataType::Utf8);
    if let Some(declared) = declared.filter(|_| !stays_text)
        && !can_read(&stated, &wire, declared)
    {
        let stated = types::name(&stated);
        let declared = types::name(declared);
        let cause = format!("the message has {stated}, which cannot be read as {declared}");
        return Err(Fault::blocking(cause, "change or remove the column's entry in `columns`"));
    }
    let data_type = declared.unwrap_or(&stated).clone();
    Ok(ColumnSpec {
        name: node.field.clone(),
        wire: with_encoded_bytes(wire, &stated, &data_type),
        data_type,
        parses_text: declared.is_some() || format.has_only_text(),
    })
}

/// Marks the strings that the user has declared to be bytes.
fn with_encoded_bytes(wire: Wire, stated: &DataType, declared: &DataType) -> Wire {
    match (stated, declared) {
        (DataType::Utf8, DataType::Binary) => Wire::EncodedBytes,
        (DataType::List(from), DataType::List(to)) => {
            Wire::Each(with_encoded_bytes(wire.element().clone(), from.data_type(), to.data_type()).into())
        }
        _ => wire,
    }
}

/// Whether a value of the `stated` type may be read as the `declared` one. It refuses only the pairs in which a value
/// would be accepted with another meaning. All others are checked value by value.
fn can_read(stated: &DataType, wire: &Wire, declared: &DataType) -> bool {
    use DataType::*;
    match (stated, declared) {
        // Such a date is written as text or in parts, and need not be whole.
        (Date32, Utf8) => *wire == Wire::Plain,
        (Date32, _) => matches!(declared, Date32 | Int32 | Int64),
        (Timestamp(..), _) if *wire != Wire::Plain => matches!(declared, Timestamp(..) | Int64),
        (Time32(_) | Time64(_), _) => matches!(declared, Time32(_) | Time64(_) | Int32 | Int64),
        (Binary, _) => matches!(declared, Binary | Utf8),
        (List(from), List(to)) => can_read(from.data_type(), wire.element(), to.data_type()),
        (Map(from, _), Map(to, _)) => can_read(types::map_value(from), wire.element(), types::map_value(to)),
        (Struct(from), Struct(to)) => from.iter().all(|field| {
            let declared = names::find_field(to, field.name());
            declared.is_none_or(|(_, to)| can_read(field.data_type(), wire.field(field.name()), to.data_type()))
        }),
        (_, Binary) => *stated == Utf8 && *wire == Wire::Plain,
        _ => true,
    }
}

fn describe(node: &Node, depth: usize) -> Result<(DataType, Wire), Fault> {
    if depth > types::MAX_DEPTH {
        return Err(Fault::new(format!("its type nests more than {} levels deep", types::MAX_DEPTH)));
    }
    if let Some(logical) = logical_type(node)?.or_else(|| node.resolved.clone()) {
        return Ok(logical);
    }
    let inner = |inner: &Option<Box<Node>>| match inner {
        Some(inner) => describe(inner, depth + 1).map(|(data_type, wire)| (data_type, Wire::Each(Box::new(wire)))),
        None => Err(Fault::new(format!("the schema's {} has no element type", node.kind))),
    };
    let plain = match node.kind.as_str() {
        "boolean" => DataType::Boolean,
        "int8" => DataType::Int8,
        "int16" => DataType::Int16,
        "int32" => DataType::Int32,
        "int64" => DataType::Int64,
        "float" | "float32" => DataType::Float32,
        "double" | "float64" => DataType::Float64,
        "string" => DataType::Utf8,
        "bytes" => DataType::Binary,
        "array" => return inner(&node.items).map(|(element, wire)| (types::list(element), wire)),
        "map" if node.keys.as_ref().is_some_and(|keys| keys.kind == "string") => {
            return inner(&node.values).map(|(value, wire)| (types::map(value), wire));
        }
        "struct" if !node.fields.is_empty() => {
            distinct_names(&node.fields)?;
            let mut fields = Vec::new();
            let mut wires = Vec::new();
            for field in &node.fields {
                let (data_type, wire) = describe(field, depth + 1).map_err(|fault| fault.in_column(&field.field))?;
                fields.push((field.field.clone(), data_type));
                wires.push((field.field.clone(), wire));
            }
            return Ok((types::row(fields), Wire::Fields(wires)));
        }
        // No sink can hold these as they are, so they are kept as JSON text.
        "map" | "struct" => DataType::Utf8,
        other => return Err(Fault::new(format!("the schema has the unknown type {other:?}"))),
    };
    Ok((plain, Wire::Plain))
}

/// A logical type that is not listed keeps its physical type, which loses nothing.
fn logical_type(node: &Node) -> Result<Option<(DataType, Wire)>, Fault> {
    use TimeUnit::*;
    let packages = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."];
    let Some(name) = node.name.as_deref().and_then(|name| packages.iter().find_map(|p| name.strip_prefix(p))) else {
        return Ok(None);
    };
    let wall_clock = |unit| (DataType::Timestamp(unit, None), Wire::Ticks(unit));
    let time = |unit| (types::time(unit), Wire::Ticks(unit));
    Ok(Some(match name {
        "Decimal" => {
            let number = |name: &str| node.parameters.get(name).and_then(|text| text.parse::<i32>().ok());
            let scale = number("scale").ok_or_else(|| Fault::new("the schema's decimal has no scale"))?;
            (decimal_type(number("connect.decimal.precision").unwrap_or(38), scale), Wire::Decimal { scale })
        }
        "VariableScaleDecimal" => (DataType::Utf8, Wire::VariableDecimal),
        "Date" => (DataType::Date32, Wire::Days),
        "Time" => time(Millisecond),
        "MicroTime" => time(Microsecond),
        "NanoTime" => time(Nanosecond),
        "Timestamp" => wall_clock(Millisecond),
        "MicroTimestamp" => wall_clock(Microsecond),
        "NanoTimestamp" => wall_clock(Nanosecond),
        "IsoDate" | "StructuredDate" => (DataType::Date32, Wire::Days),
        "IsoTime" | "StructuredTime" => time(Microsecond),
        "IsoTimestamp" | "StructuredTimestamp" => wall_clock(Microsecond),
        "ZonedTimestamp" | "StructuredZonedTimestamp" => (types::instant(Microsecond), Wire::Plain),
        _ => return Ok(None),
    }))
}

/// A number that no decimal column holds is kept as text.
pub(crate) fn decimal_type(precision: i32, scale: i32) -> DataType {
    // PostgreSQL and Oracle allow a scale that is negative, or above the precision.
    let precision = precision.saturating_sub(scale.min(0)).max(scale);
    let scale = scale.max(0);
    if (1..=38).contains(&precision) { DataType::Decimal128(precision as u8, scale as i8) } else { DataType::Utf8 }
}
