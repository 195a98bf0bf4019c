//! The columns that a table's `metadata` adds to a database's rows.

use std::sync::Arc;

use anabranch_api::{Problem, TableSpec, types};
use arrow_array::{ArrayRef, StringArray, TimestampMillisecondArray};
use arrow_schema::{DataType, TimeUnit};

use crate::{RowKind, TableName};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Metadata {
    Op,
    Database,
    Schema,
    Table,
    Timestamp,
}

const ALL: [(&str, Metadata); 5] = [
    ("op", Metadata::Op),
    ("source.database", Metadata::Database),
    ("source.schema", Metadata::Schema),
    ("source.table", Metadata::Table),
    ("source.timestamp", Metadata::Timestamp),
];

impl Metadata {
    pub(crate) fn named(name: &str) -> Option<Self> {
        ALL.iter().find(|(other, _)| *other == name).map(|(_, metadata)| *metadata)
    }

    pub(crate) fn data_type(self) -> DataType {
        if self == Self::Timestamp { types::instant(TimeUnit::Millisecond) } else { DataType::Utf8 }
    }

    /// The column for rows of these kinds, which were changed at `times`.
    pub(crate) fn column(self, table: &TableName, kinds: &[RowKind], times: &TimestampMillisecondArray) -> ArrayRef {
        let repeated = |text: Option<&str>| Arc::new(StringArray::from_iter(kinds.iter().map(|_| text)));
        match self {
            Self::Op => Arc::new(StringArray::from_iter(kinds.iter().map(|kind| letter(*kind)))),
            Self::Database => repeated(Some(&table.database)),
            Self::Schema => repeated(table.schema.as_deref()),
            Self::Table => repeated(Some(&table.table)),
            Self::Timestamp => Arc::new(times.clone()),
        }
    }
}

/// Debezium's letters.
fn letter(kind: RowKind) -> Option<&'static str> {
    match kind {
        RowKind::Snapshot => Some("r"),
        RowKind::Insert => Some("c"),
        RowKind::Update | RowKind::FormerKey => Some("u"),
        RowKind::Delete | RowKind::DeleteOfFormerKey => Some("d"),
    }
}

pub(crate) fn check(table: &TableSpec, has_schemas: bool, problems: &mut Vec<Problem>) {
    for (column, name) in &table.metadata {
        let message = match Metadata::named(name) {
            None => format!("a database's rows have no `{name}`; there are {}", ALL.map(|(name, _)| name).join(", ")),
            Some(Metadata::Schema) if !has_schemas => "this database has no schemas; use `source.database`".into(),
            Some(Metadata::Op | Metadata::Timestamp) if table.key.contains(column) => {
                "it differs from one change of a row to the next, so it cannot be part of the key".into()
            }
            Some(_) if table.columns.contains_key(column) => "its type is fixed, so `columns` cannot list it".into(),
            Some(_) => continue,
        };
        problems.push(Problem::error(format!("metadata.{column}"), message).in_table(&table.name));
    }
}
