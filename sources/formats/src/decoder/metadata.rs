//! Adds facts about a message, as opposed to its row: as metadata columns, and for the engine.

use std::sync::Arc;

use anabranch_api::{ChangeBatch, Facts, Op, TableSpec};
use arrow_array::{
    ArrayRef, BooleanArray, Int32Array, Int64Array, RecordBatch, StringArray, TimestampMillisecondArray,
};
use arrow_buffer::BooleanBuffer;
use arrow_schema::{Field, Schema};

use crate::{
    Decoding, Message,
    decoding::Heading,
    facts::{Fact, keys_need_event},
    fault::Fault,
};

pub(super) struct Metadata {
    columns: Vec<(String, Fact)>,
    /// Whether a key column is a fact of the change event, so that a tombstone cannot supply the whole key.
    pub(super) keys_need_event: bool,
    wants_change_facts: bool,
    /// A sink gets other rows than the source has, so the engine may have to keep long values itself.
    wants_wholeness: bool,
}

impl Metadata {
    pub(super) fn new(table: &TableSpec) -> Self {
        let columns = table.metadata.iter().filter_map(|(column, name)| Some((column.clone(), Fact::named(name)?)));
        Self {
            columns: columns.collect(),
            keys_need_event: keys_need_event(table),
            wants_change_facts: table.wants_change_facts,
            wants_wholeness: table.shape.in_sinks.iter().any(|shape| shape.changes_rows),
        }
    }

    /// Appends the metadata columns to a batch. `messages` must include those that the batch was decoded from.
    pub(super) fn add(
        &self,
        mut batch: ChangeBatch,
        decoding: &Decoding,
        messages: &[Message<'_>],
    ) -> Result<ChangeBatch, Fault> {
        if self.wants_wholeness && stay_whole(decoding, messages) {
            batch.facts.set_flags(Facts::STAYS_WHOLE, BooleanBuffer::new_set(batch.len()));
        }
        if self.columns.is_empty() && !self.wants_change_facts {
            return Ok(batch);
        }
        let needs_heading = self.wants_change_facts || self.columns.iter().any(|(_, fact)| fact.is_of_event());
        // Each message with its heading, and for each row its message.
        let mut facts = Vec::new();
        let mut owners = Vec::with_capacity(batch.len());
        for offsets in batch.offsets.chunk_by(u64::eq) {
            let message = &messages[messages.partition_point(|message| message.offset < offsets[0])];
            let heading = if needs_heading { decoding.heading(message)? } else { None };
            owners.extend(offsets.iter().map(|_| facts.len()));
            facts.push((message, heading.unwrap_or_default()));
        }
        let headings = || owners.iter().map(|&owner| -> &Heading { &facts[owner].1 });
        let instants = |times: TimestampMillisecondArray| Arc::new(times.with_timezone("UTC"));
        if self.wants_change_facts {
            let of_rows = || owners.iter().map(|&owner| &facts[owner]);
            let times = of_rows().map(|(message, heading)| heading.time_ms.or(message.timestamp));
            batch.facts.set(Facts::CHANGED_AT, instants(times.collect()));
            let inserts = headings().map(|heading| heading.op.map(|op| op != b'u'));
            batch.facts.set(Facts::IS_INSERT, Arc::new(inserts.collect::<BooleanArray>()));
            batch.facts.set_flags(Facts::MAY_REPEAT, of_rows().map(|(message, _)| message.value.is_none()).collect());
        }
        if self.columns.is_empty() {
            return Ok(batch);
        }
        let mut fields = batch.rows.schema_ref().fields().to_vec();
        let mut arrays = batch.rows.columns().to_vec();
        for (name, fact) in &self.columns {
            let array: ArrayRef = match *fact {
                Fact::Topic => Arc::new(StringArray::from_iter_values(owners.iter().map(|_| &batch.split.stream))),
                Fact::Partition => Arc::new(Int32Array::from_value(batch.split.partition as i32, batch.len())),
                Fact::Offset => Arc::new(Int64Array::from_iter_values(batch.offsets.iter().map(|&at| at as i64))),
                Fact::Timestamp => instants(owners.iter().map(|&owner| facts[owner].0.timestamp).collect()),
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

/// Whether the messages' source never leaves values out. Debezium does that for PostgreSQL and Oracle, and not for MySQL.
fn stay_whole(decoding: &Decoding, messages: &[Message<'_>]) -> bool {
    if !decoding.format.may_be_debezium() {
        return true;
    }
    let first = messages.iter().find(|message| message.value.is_some());
    let heading = first.and_then(|message| decoding.heading(message).ok().flatten());
    heading.is_some_and(|heading| heading.is_of_mysql)
}
