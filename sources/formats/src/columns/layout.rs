//! The columns of a run of messages: their types, and how their values are spelled.

use std::sync::Arc;

use anabranch_api::{TableSpec, names, types};
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use hashbrown::HashMap;

use super::BinlogForm;
use crate::{
    Format,
    scanner::{FieldName, Scanner},
};

pub(crate) const MAX_COLUMNS: usize = 4096;
/// Debezium's flattening transform adds this field. It says what happened to the row, and is no column.
pub(crate) const DELETED: &str = "__deleted";

/// What a message's schema says of how a value is spelled.
#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Wire {
    /// The message has no schema.
    Unstated,
    /// The value needs no special decoding.
    Plain,
    /// Base64 of the unscaled value.
    Decimal {
        scale: i32,
    },
    /// An object of `scale` and a base64 `value`.
    VariableDecimal,
    /// Bytes as the characters of ISO 8859-1.
    Latin1,
    Binlog(BinlogForm),
    /// Bytes that the schema calls a string, as Debezium's does under a `binary.handling.mode`.
    EncodedBytes,
    Days,
    /// A count of this unit since 1970, or since midnight.
    Ticks(TimeUnit),
    /// The elements of an array, or the values of a map.
    Each(Box<Wire>),
    Fields(Vec<(String, Wire)>),
}

impl Wire {
    /// Whether a string goes into a column of strings as it is.
    #[inline]
    pub(crate) fn keeps_text(&self) -> bool {
        !matches!(self, Self::Decimal { .. } | Self::Binlog(_))
    }

    pub(crate) fn element(&self) -> &Self {
        match self {
            Self::Each(element) => element,
            other => other,
        }
    }

    pub(crate) fn field(&self, name: &str) -> &Self {
        match self {
            Self::Fields(fields) => {
                let exact = fields.iter().find(|(other, _)| other == name);
                let found = exact.or_else(|| fields.iter().find(|(other, _)| names::are_alike(other, name)));
                found.map_or(&Self::Plain, |(_, wire)| wire)
            }
            other => other,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct ColumnSpec {
    pub(crate) name: String,
    pub(crate) data_type: DataType,
    pub(crate) wire: Wire,
    /// Whether numbers and booleans may come as strings. That is so only where the user has declared the type, so that
    /// "007" never becomes 7 by surprise.
    pub(crate) parses_text: bool,
}

/// Whether a field of the messages becomes a column.
pub(crate) fn is_wanted(name: &str, table: &TableSpec, format: Format) -> bool {
    table.shape.needs(name) && !(name == DELETED && format.may_be_debezium())
}

/// For Canal and Maxwell, the key column whose name differs from `name` only in letter case.
///
/// Unlike with [`TableSpec::is_like_key`], no `rename` or `exclude` makes the two names two columns: MySQL takes them
/// for one, and DDL can change the spelling at any time.
pub(crate) fn respelled_key<'a>(name: &str, key: &'a [String], format: Format) -> Option<&'a str> {
    let found = key.iter().find(|column| format.is_binlog() && column.eq_ignore_ascii_case(name));
    found.map(String::as_str)
}

#[derive(Debug)]
pub(crate) struct Layout {
    pub(crate) columns: Vec<ColumnSpec>,
    pub(crate) schema: SchemaRef,
    /// For each column, whether it is part of the key.
    pub(crate) is_key: Vec<bool>,
    /// The indexes of the key columns that this layout has.
    pub(crate) keys: Vec<usize>,
    /// The first key column that this layout lacks.
    pub(crate) missing_key: Option<String>,
    pub(crate) table: Arc<TableSpec>,
    json_names: Vec<FieldName>,
    by_name: HashMap<String, usize>,
    stated_schema: Option<Box<[u8]>>,
}

impl Layout {
    /// A stated schema may spell a key column in another way. The column then gets the key's name, and is found by both.
    pub(crate) fn new(mut columns: Vec<ColumnSpec>, table: &Arc<TableSpec>, stated_schema: Option<&[u8]>) -> Self {
        let mut by_name: HashMap<_, _> =
            columns.iter().enumerate().map(|(i, column)| (column.name.clone(), i)).collect();
        for key in table.key.iter().filter(|_| stated_schema.is_some()) {
            if !by_name.contains_key(key)
                && let Some(index) = columns.iter().position(|column| table.is_like_key(&column.name, key))
            {
                columns[index].name.clone_from(key);
                by_name.insert(key.clone(), index);
            }
        }
        let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        let schema = Schema::new(fields.collect::<Vec<_>>());
        Self {
            schema: Arc::new(if stated_schema.is_some() { types::stated(schema) } else { names::inferred(schema) }),
            is_key: columns.iter().map(|column| table.key.contains(&column.name)).collect(),
            keys: table.key.iter().filter_map(|name| by_name.get(name).copied()).collect(),
            missing_key: table.key.iter().find(|name| !by_name.contains_key(*name)).cloned(),
            stated_schema: stated_schema.map(Box::from),
            table: table.clone(),
            json_names: columns.iter().map(|column| FieldName::new(&column.name)).collect(),
            by_name,
            columns,
        }
    }

    /// Tells the engine which of the stated schema's `fields` are excluded.
    pub(crate) fn with_left_out<'a>(self, fields: impl Iterator<Item = &'a str>) -> Self {
        let schema = self.table.shape.left_out_of(fields).attach(Schema::clone(&self.schema));
        Self { schema: Arc::new(schema), ..self }
    }

    /// The text or the id of the schema that this layout came from.
    pub(crate) fn stated_schema(&self) -> Option<&[u8]> {
        self.stated_schema.as_deref()
    }

    /// Passes over a field's name if it is that of the `expected` column.
    #[inline(always)]
    pub(super) fn takes_name(&self, scanner: &mut Scanner<'_>, expected: usize) -> bool {
        self.json_names.get(expected).is_some_and(|name| scanner.takes_name(name))
    }

    /// As [`Self::find`], and also finds a key column that the message has respelled.
    #[inline]
    pub(crate) fn find_in(&self, name: &str, expected: usize, format: Format) -> Option<usize> {
        self.find(name, expected).or_else(|| self.find(respelled_key(name, &self.table.key, format)?, expected))
    }

    /// The key column that a field may be in another spelling.
    pub(crate) fn key_like(&self, name: &str) -> Option<usize> {
        self.keys.iter().copied().find(|&key| self.table.is_like_key(name, &self.columns[key].name))
    }

    /// Finds a column by name. Fields nearly always come in the same order, so trying `expected` first saves the
    /// hashing.
    #[inline]
    pub(crate) fn find(&self, name: &str, expected: usize) -> Option<usize> {
        match self.columns.get(expected) {
            Some(column) if column.name == name => Some(expected),
            _ => self.by_name.get(name).copied(),
        }
    }
}
