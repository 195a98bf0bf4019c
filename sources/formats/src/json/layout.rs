//! The columns of a run of messages: their types, and how their values are spelled.

use std::sync::Arc;

use anabranch_core::TableSpec;
use arrow_schema::{DataType, Field, Schema, SchemaRef, TimeUnit};
use hashbrown::HashMap;

pub(super) const MAX_COLUMNS: usize = 4096;

/// What a message's schema says of how a value is spelled.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Wire {
    /// There is no schema.
    Unstated,
    /// The value means what it says.
    Plain,
    /// Base64 of the unscaled value.
    Decimal {
        scale: i32,
    },
    /// An object of `scale` and a base64 `value`.
    VariableDecimal,
    Days,
    /// Since 1970, or since midnight.
    Ticks(TimeUnit),
    /// The elements of an array, or the values of a map.
    Each(Box<Wire>),
    Fields(Vec<(String, Wire)>),
}

impl Wire {
    pub(super) fn element(&self) -> &Self {
        match self {
            Self::Each(element) => element,
            other => other,
        }
    }

    pub(super) fn field(&self, name: &str) -> &Self {
        match self {
            Self::Fields(fields) => fields.iter().find(|(other, _)| other == name).map_or(&Self::Plain, |(_, w)| w),
            other => other,
        }
    }
}

#[derive(Debug, Clone)]
pub(super) struct ColumnSpec {
    pub(super) name: String,
    pub(super) data_type: DataType,
    pub(super) wire: Wire,
    /// Numbers and booleans may come as strings. Only where the user named the type, so "007" never becomes 7 unasked.
    pub(super) parses_text: bool,
}

#[derive(Debug)]
pub(super) struct Layout {
    pub(super) columns: Vec<ColumnSpec>,
    pub(super) schema: SchemaRef,
    /// For each column, whether it is part of the key.
    pub(super) is_key: Vec<bool>,
    /// The key columns that this layout has.
    pub(super) keys: Vec<usize>,
    /// A key column that it lacks.
    pub(super) missing_key: Option<String>,
    by_name: HashMap<String, usize>,
    stated_schema: Option<Box<[u8]>>,
}

impl Layout {
    pub(super) fn new(columns: Vec<ColumnSpec>, table: &TableSpec, stated_schema: Option<&[u8]>) -> Self {
        let by_name: HashMap<_, _> = columns.iter().enumerate().map(|(i, column)| (column.name.clone(), i)).collect();
        let fields = columns.iter().map(|column| Field::new(&column.name, column.data_type.clone(), true));
        Self {
            schema: Arc::new(Schema::new(fields.collect::<Vec<_>>())),
            is_key: columns.iter().map(|column| table.key.contains(&column.name)).collect(),
            keys: table.key.iter().filter_map(|name| by_name.get(name).copied()).collect(),
            missing_key: table.key.iter().find(|name| !by_name.contains_key(*name)).cloned(),
            stated_schema: stated_schema.map(Box::from),
            by_name,
            columns,
        }
    }

    /// The text of the embedded schema that this layout came from.
    pub(super) fn stated_schema(&self) -> Option<&[u8]> {
        self.stated_schema.as_deref()
    }

    /// Fields nearly always come in the same order, which saves the hashing.
    #[inline]
    pub(super) fn find(&self, name: &str, expected: usize) -> Option<usize> {
        match self.columns.get(expected) {
            Some(column) if column.name == name => Some(expected),
            _ => self.by_name.get(name).copied(),
        }
    }
}
