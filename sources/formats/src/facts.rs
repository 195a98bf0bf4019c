//! The facts about a message that a table's `metadata` can name, such as its offset.

use std::sync::Arc;

use anabranch_api::{Problem, TableSpec, nearest};

use crate::{Format, fault::Fault};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Fact {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Op,
    /// An index into [`Heading::names`](crate::decoding::Heading::names).
    Name(usize),
    SourceTimestamp,
}

const FACTS: [(&str, Fact); 9] = [
    ("topic", Fact::Topic),
    ("partition", Fact::Partition),
    ("offset", Fact::Offset),
    ("timestamp", Fact::Timestamp),
    ("op", Fact::Op),
    ("source.database", Fact::Name(0)),
    ("source.schema", Fact::Name(1)),
    ("source.table", Fact::Name(2)),
    ("source.timestamp", Fact::SourceTimestamp),
];

impl Fact {
    pub(crate) fn named(name: &str) -> Option<Self> {
        FACTS.iter().find(|(other, _)| *other == name).map(|(_, fact)| *fact)
    }

    pub(crate) fn is_of_event(self) -> bool {
        matches!(self, Self::Op | Self::Name(_) | Self::SourceTimestamp)
    }
}

/// Reports the metadata columns that are unknown, or that this source and format do not have.
pub fn check_metadata(tables: &[Arc<TableSpec>], format: Format, is_kafka: bool, problems: &mut Vec<Problem>) {
    for table in tables {
        for (column, name) in &table.metadata {
            let message = match Fact::named(name) {
                None => {
                    let names = FACTS.map(|(name, _)| name);
                    let meant = nearest(name, names).map(|meant| format!("did you mean `{meant}`? "));
                    format!("`{name}` is no metadata; {}There are {}", meant.unwrap_or_default(), names.join(", "))
                }
                Some(fact) if !fact.is_of_event() && !is_kafka => format!("only Kafka's messages have `{name}`"),
                Some(fact) if fact.is_of_event() && !format.has_events() => {
                    format!("only change events have `{name}`, and this `format` has plain rows")
                }
                Some(Fact::Name(1)) if format.is_binlog() => "MySQL has no schemas; use `source.database`".into(),
                Some(_) if table.columns.contains_key(column) => {
                    "its type is fixed, so `columns` cannot list it".into()
                }
                Some(_) => continue,
            };
            problems.push(Problem::error(format!("metadata.{column}"), message).in_table(&table.name));
        }
    }
}

/// Refuses a column of the messages that has the name of a metadata column.
pub(crate) fn check_name(column: &str, table: &TableSpec) -> Result<(), Fault> {
    if !table.metadata.contains_key(column) {
        return Ok(());
    }
    let cause = "the message has it, and so has the table's `metadata`";
    Err(Fault::blocking(cause, "give the metadata column another name").in_column(column))
}

/// Whether a part of the table's key is a fact that only a change event states.
pub(crate) fn keys_need_event(table: &TableSpec) -> bool {
    table.key.iter().filter_map(|column| Fact::named(table.metadata.get(column)?)).any(Fact::is_of_event)
}
