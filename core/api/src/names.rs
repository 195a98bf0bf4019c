//! Column names: the one rule that makes any name fit a sink, and what a table remembers of the source's names.

use std::{borrow::Cow, collections::BTreeMap};

use arrow_schema::{DataType, Field, FieldRef, Fields, Schema};

use crate::{Shape, TableSpec};

/// The key of [`SourceNames`] in the metadata of a schema.
pub const SOURCE_NAMES: &str = "anabranch.source-names";

const INFERRED: &str = "anabranch.inferred";

/// The names that a sink can store.
#[derive(Debug, Clone, Copy)]
pub struct Naming {
    /// Gives a name that the sink can store as it is, and another in the form of [`plain`].
    pub fit: fn(&str) -> Cow<'_, str>,
    /// Whether a table can have two columns whose names differ only in letter case.
    pub tells_case_apart: bool,
    /// Whether the fields of a `row` are named as columns are. Otherwise they are part of its value.
    pub names_fields: bool,
}

impl Naming {
    /// Gives the key and the columns of a [`TableSpec::in_sinks`] the names that a new table has for them.
    pub fn fit_table(&self, table: &TableSpec) -> TableSpec {
        let fit = |name: &String| (self.fit)(name).into_owned();
        let columns = table.columns.iter().map(|(name, data_type)| {
            let path = table.shape.source_name(name).unwrap_or(name);
            (fit(name), self.fit_type(data_type, path, &table.shape))
        });
        TableSpec { key: table.key.iter().map(fit).collect(), columns: columns.collect(), ..table.clone() }
    }

    fn fit_type(&self, data_type: &DataType, path: &str, shape: &Shape) -> DataType {
        if !self.names_fields {
            return data_type.clone();
        }
        map_fields(data_type, &mut |field| {
            let path = format!("{path}.{}", field.name());
            let name = (self.fit)(shape.rename.get(&path).unwrap_or(field.name()));
            field.clone().with_name(name).with_data_type(self.fit_type(field.data_type(), &path, shape))
        })
    }
}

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

    /// The name behind the stored column or field at `path`, unless `rename` now maps that name to the stored one.
    pub fn behind(&self, path: &str, shape: &Shape) -> Option<&str> {
        let name = self.0.get(path)?;
        let is_renamed = shape.rename.get(name).is_some_and(|to| to != name && are_alike(to, path));
        (!is_renamed).then_some(name)
    }

    /// A column of a sink as the source has it. `None` if no source column feeds it.
    pub fn in_source(&self, column: &Field, shape: &Shape) -> Option<Field> {
        let name = shape.source_name(self.behind(column.name(), shape).unwrap_or(column.name()))?;
        let data_type = self.type_in_source(column.data_type(), column.name(), name, shape);
        Some(column.clone().with_name(name).with_data_type(data_type))
    }

    fn type_in_source(&self, data_type: &DataType, path: &str, source_path: &str, shape: &Shape) -> DataType {
        map_fields(data_type, &mut |field| {
            let path = format!("{path}.{}", field.name());
            let name = self.0.get(&path).unwrap_or(field.name());
            let mut renamed = shape.rename.iter().filter(|(_, to)| *to == name);
            let former = renamed.find_map(|(from, _)| from.strip_prefix(source_path)?.strip_prefix('.'));
            let name = former.unwrap_or(name);
            let data_type = self.type_in_source(field.data_type(), &path, &format!("{source_path}.{name}"), shape);
            field.clone().with_name(name).with_data_type(data_type)
        })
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
