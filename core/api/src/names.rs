//! Column names: the one rule that makes any name fit a sink, and what a table remembers of the source's names.

use std::collections::BTreeMap;

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

/// The key of [`SourceNames`] in the metadata of a schema.
pub const SOURCE_NAMES: &str = "anabranch.source-names";

const INFERRED: &str = "anabranch.inferred";

/// A name of words joined by `_`, in lower case unless it starts that way. `Order ID` is `order_id`, `Price ($)` is
/// `price`, `30 days` is `_30_days`, and `orderId` stays as it is.
pub fn plain(name: &str) -> String {
    let words = name.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|word| !word.is_empty());
    let mut joined = words.collect::<Vec<_>>().join("_");
    if joined.is_empty() || joined.starts_with(char::is_numeric) {
        joined.insert(0, '_');
    }
    if name.trim_start().starts_with(char::is_lowercase) { joined } else { joined.to_lowercase() }
}

/// Whether two names differ at most in letter case.
pub fn are_alike(first: &str, second: &str) -> bool {
    match first.is_ascii() && second.is_ascii() {
        true => first.eq_ignore_ascii_case(second),
        false => first.to_lowercase() == second.to_lowercase(),
    }
}

/// Whether a source's `name` stands for the column that a config or a table calls `known`, in a record that has no
/// field of that very name.
pub fn stands_for(name: &str, known: &str) -> bool {
    let is_plain = || name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    let stays = || is_plain() && name.starts_with(|c: char| !c.is_ascii_digit());
    are_alike(name, known) || (!stays() && are_alike(&plain(name), known))
}

/// Marks a schema that gathers the fields of many records, so that two spellings in it may be one column.
pub fn inferred(schema: Schema) -> Schema {
    schema.with_metadata([(INFERRED.to_owned(), String::new())])
}

pub fn is_inferred(schema: &Schema) -> bool {
    schema.metadata().contains_key(INFERRED)
}

/// The field of a `row` type that takes a source's field, in any letter case.
pub fn find_field<'a>(fields: &'a Fields, name: &str) -> Option<(usize, &'a FieldRef)> {
    fields.find(name).or_else(|| fields.iter().enumerate().find(|(_, field)| are_alike(name, field.name())))
}

/// The name that each column of a sink's table had before it was made to fit. A nested field is listed by its path,
/// as in `address.zip_code`.
///
/// The engine attaches them to each batch. A sink that keeps them attaches them to the schema that it opens with.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct SourceNames(pub BTreeMap<String, String>);

impl SourceNames {
    pub fn of(schema: &Schema) -> Self {
        let text = schema.metadata().get(SOURCE_NAMES);
        Self(text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default())
    }

    /// The value for [`SOURCE_NAMES`].
    pub fn encode(&self) -> String {
        serde_json::json!(self.0).to_string()
    }
}

/// A name as a key or a value in a line of YAML.
pub fn in_yaml(name: &str) -> String {
    let is_bare = name.starts_with(char::is_alphabetic) && name.chars().all(|c| c.is_alphanumeric() || c == '_');
    if is_bare { name.to_owned() } else { serde_json::json!(name).to_string() }
}

/// Replaces the fields of a `row`, which may be the element of arrays or the value of maps.
pub fn map_fields(data_type: &DataType, map: &mut dyn FnMut(&Field) -> Field) -> DataType {
    let mut within = |field: &Field| field.clone().with_data_type(map_fields(field.data_type(), map));
    match data_type {
        DataType::List(element) => DataType::List(within(element).into()),
        DataType::Map(entries, is_sorted) => match entries.data_type() {
            DataType::Struct(parts) if parts.len() == 2 => {
                let parts = DataType::Struct(vec![parts[0].clone(), within(&parts[1]).into()].into());
                DataType::Map(entries.as_ref().clone().with_data_type(parts).into(), *is_sorted)
            }
            _ => data_type.clone(),
        },
        DataType::Struct(fields) => DataType::Struct(fields.iter().map(|field| map(field)).collect()),
        other => other.clone(),
    }
}

/// The fields that [`map_fields`] visits.
pub fn fields_within(data_type: &DataType) -> Vec<Field> {
    let mut fields = Vec::new();
    map_fields(data_type, &mut |field| {
        fields.push(field.clone());
        field.clone()
    });
    fields
}
