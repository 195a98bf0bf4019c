//! Columns that hold facts about a message, as opposed to its row.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Op, Problem, TableSpec, nearest};
use arrow_array::{ArrayRef, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray};
use arrow_schema::{Field, Schema};

use crate::{
    Decoding, Format, Message,
    fault::{Fault, Kind},
    heading::Heading,
};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Fact {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Op,
    /// An index into [`Heading::names`].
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
    fn named(name: &str) -> Option<Self> {
        FACTS.iter().find(|(other, _)| *other == name).map(|(_, fact)| *fact)
    }

    fn is_of_event(self) -> bool {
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
pub(super) fn check_name(column: &str, table: &TableSpec) -> Result<(), Fault> {
    if !table.metadata.contains_key(column) {
        return Ok(());
    }
    let fault = Fault::new("the message has it, and so has the table's `metadata`").in_column(column);
    Err(fault.with_hint("give the metadata column another name").with_kind(Kind::Blocking))
}

/// Whether a part of the table's key is a fact that only a change event states.
pub(crate) fn keys_need_event(table: &TableSpec) -> bool {
    table.key.iter().filter_map(|column| Fact::named(table.metadata.get(column)?)).any(Fact::is_of_event)
}

pub(super) struct Metadata {
    columns: Vec<(String, Fact)>,
    /// A tombstone cannot tell all of the key.
    pub(super) keys_need_event: bool,
}

impl Metadata {
    pub(super) fn new(table: &TableSpec) -> Self {
        let columns = table.metadata.iter().filter_map(|(column, name)| Some((column.clone(), Fact::named(name)?)));
        Self { columns: columns.collect(), keys_need_event: keys_need_event(table) }
    }

    /// `messages` include those that the batch came from.
    pub(super) fn add(
        &self,
        batch: ChangeBatch,
        decoding: &Decoding,
        messages: &[Message<'_>],
    ) -> Result<ChangeBatch, Fault> {
        if self.columns.is_empty() {
            return Ok(batch);
        }
        let needs_heading = self.columns.iter().any(|(_, fact)| fact.is_of_event());
        // For each message its timestamp and heading, and for each row its message.
        let (mut facts, mut owners) = (Vec::new(), Vec::with_capacity(batch.len()));
        for offsets in batch.offsets.chunk_by(u64::eq) {
            let message = &messages[messages.partition_point(|message| message.offset < offsets[0])];
            let heading = if needs_heading { decoding.heading(message)? } else { None };
            owners.extend(offsets.iter().map(|_| facts.len()));
            facts.push((message.timestamp, heading.unwrap_or_default()));
        }
        let headings = || owners.iter().map(|&owner| -> &Heading { &facts[owner].1 });
        let instants = |times: TimestampMillisecondArray| Arc::new(times.with_timezone("UTC"));
        let (mut fields, mut arrays) = (batch.rows.schema_ref().fields().to_vec(), batch.rows.columns().to_vec());
        for (name, fact) in &self.columns {
            let array: ArrayRef = match *fact {
                Fact::Topic => Arc::new(StringArray::from_iter_values(owners.iter().map(|_| &batch.split.stream))),
                Fact::Partition => Arc::new(Int32Array::from_value(batch.split.partition as i32, batch.len())),
                Fact::Offset => Arc::new(Int64Array::from_iter_values(batch.offsets.iter().map(|&at| at as i64))),
                Fact::Timestamp => instants(owners.iter().map(|&owner| facts[owner].0).collect()),
                Fact::SourceTimestamp => instants(headings().map(|heading| heading.time_ms).collect()),
                Fact::Name(index) => {
                    let names = headings().map(|heading| Some(&heading.names[index]).filter(|name| !name.is_empty()));
                    Arc::new(names.collect::<StringArray>())
                }
                Fact::Op => {
                    let letters = headings().zip(&batch.ops).map(|(heading, op)| match (op, heading.op) {
                        (Op::Delete, _) => Some("d"),
                        (_, Some(b'c')) => Some("c"),
                        (_, Some(b'r')) => Some("r"),
                        (_, Some(b'u')) => Some("u"),
                        _ => None,
                    });
                    Arc::new(letters.collect::<StringArray>())
                }
            };
            fields.push(Arc::new(Field::new(name, array.data_type().clone(), true)));
            arrays.push(array);
        }
        Ok(ChangeBatch {
            rows: RecordBatch::try_new(
                Arc::new(Schema::new_with_metadata(fields, batch.rows.schema_ref().metadata().clone())),
                arrays,
            )?,
            ..batch
        })
    }
}
