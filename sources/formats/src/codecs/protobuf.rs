//! Protobuf in Confluent's framing: Debezium's change events, and rows that stand alone.

use std::sync::Arc;

use anabranch_api::{
    Op,
    order::{Act, Stamp},
};

use super::debezium::{self, op_letter};
use crate::{
    Decoding, Message,
    columns::{DELETED, Layout, Node, Placeholder, Rows, marked_op},
    decoder::{Pass, Reader},
    decoding::{Codec, Framed, Heading, Key, KeySchema, RegisteredKey},
    fault::Fault,
    protobuf::{Budget, Field, Fields, Kind, MessageId, Raw, Schema, split_indexes},
    registry::unframe,
    value::{Record, Value},
    varint,
};

#[derive(Debug)]
pub(super) struct Protobuf;

impl Codec for Protobuf {
    fn heading(&self, decoding: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        outline(decoding, value, |fields| debezium::heading(fields, decoding.format.has_events())).map(Some)
    }

    fn stamp(&self, decoding: &Decoding, value: &[u8]) -> Result<(Stamp, Act), Fault> {
        outline(decoding, value, |fields| debezium::stamp(fields, decoding.format.has_events()))
    }

    fn column_names(&self, decoding: &Decoding, value: &[u8]) -> Result<Vec<String>, Fault> {
        let root = Type::named_by(decoding, split(value)?.0)?;
        let row = root.row(decoding).map(|row| &root.schema.messages[row].fields);
        Ok(row.into_iter().flatten().map(|field| field.name.clone()).collect())
    }

    fn framed(&self) -> Option<&dyn Framed> {
        Some(self)
    }
}

impl Framed for Protobuf {
    fn schema_id<'a>(&self, message: &'a [u8]) -> Option<&'a [u8]> {
        split(message).ok().map(|(id, _)| id)
    }

    fn key<'a>(&self, decoding: &Decoding, key: &'a [u8]) -> Result<Key<'a>, Fault> {
        let (id, content) = split(key)?;
        let root = Type::named_by(decoding, id)?;
        let value = root.schema.message(root.message, &[Raw::Bytes(content)], &mut Budget::of(key))?.detached();
        Ok(Key { value, schema: Some(KeySchema { bytes: id, registered: Some(Arc::new(root)) }) })
    }

    fn string_datum(&self, text: &str) -> Vec<u8> {
        varint::prefixed(text.len(), text)
    }
}

/// Splits a message into the bytes that name its type, which are a schema's id and indexes into it, and its fields.
#[inline]
fn split(message: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let (_, content) = split_indexes(unframe(message)?.1)?;
    Ok(message.split_at(message.len() - content.len()))
}

/// One of the messages that a registered schema declares.
struct Type {
    schema: Arc<Schema>,
    message: MessageId,
}

impl Type {
    fn named_by(decoding: &Decoding, id: &[u8]) -> Result<Self, Fault> {
        let (id, indexes) = unframe(id)?;
        let schema = decoding.registry()?.protobuf(id)?;
        Ok(Self { message: schema.message_at(indexes)?, schema })
    }

    fn fields(&self) -> &[Field] {
        &self.schema.messages[self.message].fields
    }

    fn position(&self, name: &str) -> Option<usize> {
        self.fields().iter().position(|field| field.name == name)
    }

    /// The position and the type of a field that is a message.
    fn part(&self, name: &str) -> Option<(usize, MessageId)> {
        let position = self.position(name)?;
        let Kind::Message(message) = self.fields()[position].kind else { return None };
        Some((position, message))
    }

    /// The type that holds the row. A change event for a logical message has none.
    fn row(&self, decoding: &Decoding) -> Option<MessageId> {
        if decoding.format.has_events() { self.part("after").map(|(_, row)| row) } else { Some(self.message) }
    }

    /// Whether Debezium wrote this event with a converter that omits a null just as it omits a zero. Debezium's
    /// `source` always has nullable fields, so a converter that keeps nulls can be recognised there.
    fn hides_nulls(&self) -> bool {
        let fields_of = |name| self.part(name).map_or(&[][..], |(_, message)| &self.schema.messages[message].fields);
        let source = fields_of("source");
        let is_debeziums = ["version", "connector"].iter().all(|name| source.iter().any(|field| field.name == *name));
        is_debeziums && !source.iter().chain(fields_of("after")).any(|field| self.schema.is_nullable_scalar(field))
    }
}

impl RegisteredKey for Type {
    fn describe(&self) -> Result<Node, Fault> {
        self.schema.describe_row(self.message)
    }

    fn name(&self) -> &str {
        &self.schema.messages[self.message].name
    }
}

/// Calls `read` with an event whose `before` and `after` are emptied, or with a row in which only the fields that
/// flattening adds have values.
fn outline<T>(
    decoding: &Decoding,
    message: &[u8],
    read: impl FnOnce(&Record<'_>) -> Result<T, Fault>,
) -> Result<T, Fault> {
    const ROWS: [&str; 2] = ["before", "after"];
    let (id, content) = split(message)?;
    let root = Type::named_by(decoding, id)?;
    let is_event = decoding.format.has_events();
    let fields = root.schema.scan(root.message, &[Raw::Bytes(content)])?;
    let is_wanted = |name: &str| if is_event { !ROWS.contains(&name) } else { name.starts_with("__") };
    let mut outline = root.schema.record(&fields, &mut Budget::of(message), is_wanted)?;
    for name in ROWS.into_iter().filter(|name| root.position(name).is_some_and(|at| !fields.at(at).is_empty())) {
        outline.fields.push((name.into(), Value::Record(Record::default())));
    }
    if !is_event {
        // The names alone tell Debezium's own notices from rows.
        let others = root.fields().iter().filter(|field| !is_wanted(&field.name));
        outline.fields.extend(others.map(|field| (field.name.as_str().into(), Value::Null)));
    }
    read(&outline)
}

/// What is worked out once for a run of messages of one type.
struct Plan {
    id: Vec<u8>,
    root: Type,
    /// The column of each of the row's fields, if it is decoded.
    columns: Vec<Option<usize>>,
    /// The positions of the key columns among those fields, if it has them all.
    key: Option<Vec<usize>>,
    before: Option<(usize, MessageId)>,
    after: Option<(usize, MessageId)>,
    op: Option<usize>,
    /// Whether a field that is left out may be either a null or a zero.
    is_absence_ambiguous: bool,
}

#[derive(Default)]
pub(super) struct ProtobufReader {
    plan: Option<Plan>,
}

impl Reader for ProtobufReader {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        let (id, content) = split(value)?;
        let plan = match &mut self.plan {
            Some(plan) if plan.id == id && pass.open_schema() == Some(id) => plan,
            _ if is_stray_notice(pass, value)? => return Ok(()),
            slot => slot.insert(Plan::open(pass, message, id)?),
        };
        let fields = plan.root.schema.scan(plan.root.message, &[Raw::Bytes(content)])?;
        let budget = &mut Budget::of(value);
        if pass.decoding().format.has_events() {
            return plan.event(pass, message, &fields, budget);
        }
        let op = plan.fill(pass.rows(), &fields, budget)?;
        pass.end_lone_row(op, message)
    }
}

/// Whether the message is from one of Debezium's own topics. A pattern that merges topics easily matches the
/// transaction topic, whose messages have an `id` as many rows do.
fn is_stray_notice(pass: &Pass<'_>, value: &[u8]) -> Result<bool, Fault> {
    if pass.decoding().format.has_events() || !pass.merges_tables() {
        return Ok(false);
    }
    outline(pass.decoding(), value, |row| Ok(debezium::is_notice(row)))
}

impl Plan {
    fn open(pass: &mut Pass<'_>, message: &Message<'_>, id: &[u8]) -> Result<Self, Fault> {
        let decoding = pass.decoding();
        let root = Type::named_by(decoding, id)?;
        let row = root.row(decoding);
        pass.open(message, Some(id), |_| row.map_or(Ok(Node::default()), |row| root.schema.describe_row(row)))?;
        let layout: &Layout = &pass.rows().layout;
        let fields = row.iter().flat_map(|&row| &root.schema.messages[row].fields);
        let columns = Vec::from_iter(fields.map(|field| layout.find(&field.name, 0)));
        Ok(Self {
            id: id.to_vec(),
            key: layout.keys.iter().map(|&key| columns.iter().position(|&column| column == Some(key))).collect(),
            columns,
            before: root.part("before"),
            after: root.part("after"),
            op: root.position("op"),
            is_absence_ambiguous: decoding.format.has_events() && !decoding.reads_default_values && root.hides_nulls(),
            root,
        })
    }

    /// Begins a row. Returns the operation that its `__deleted` field gives.
    #[inline]
    fn fill(&self, rows: &mut Rows<'_>, fields: &Fields<'_>, budget: &mut Budget) -> Result<Op, Fault> {
        let schema = &*self.root.schema;
        let mut op = Op::Upsert;
        rows.begin_row();
        let declared = &schema.messages[fields.message].fields;
        for (position, (field, column)) in declared.iter().zip(&self.columns).enumerate() {
            let raws = fields.at(position);
            match *column {
                Some(index) => {
                    self.push(rows, index, field, raws, budget).map_err(|fault| fault.in_column(&field.name))?
                }
                None if field.name == DELETED && !raws.is_empty() => {
                    op = marked_op(&schema.value(field, raws, budget)?)?
                }
                None => {}
            }
        }
        Ok(op)
    }

    #[inline]
    fn push(
        &self,
        rows: &mut Rows<'_>,
        index: usize,
        field: &Field,
        raws: &[Raw<'_>],
        budget: &mut Budget,
    ) -> Result<(), Fault> {
        let schema = &*self.root.schema;
        if self.is_absence_ambiguous && raws.is_empty() && field.absent != Value::Null && !rows.layout.is_key[index] {
            return Err(null_or_zero());
        }
        if rows.columns[index].push_well_known(schema, field, raws)? {
            return Ok(());
        }
        let value = schema.value(field, raws, budget)?;
        if is_placeholder(&rows.settings.placeholder, &value) {
            rows.mark_unchanged(index);
            return Ok(());
        }
        rows.columns[index].push_value(&value).map_err(|fault| match field.kind {
            Kind::Message(_) => fault.with_hint(
                "state another type in `columns`, with a new table if this one exists: `timestamp_ltz(9)` keeps \
                 nanoseconds, as `bigint` does in Hudi, and `string` keeps any value",
            ),
            _ => fault,
        })
    }

    fn event(
        &self,
        pass: &mut Pass<'_>,
        message: &Message<'_>,
        event: &Fields<'_>,
        budget: &mut Budget,
    ) -> Result<(), Fault> {
        let schema = &*self.root.schema;
        let decoding = pass.decoding();
        let rows = pass.rows();
        let row_in = |part: Option<(usize, MessageId)>| {
            let part = part.filter(|&(position, _)| !event.at(position).is_empty());
            part.map(|(position, row)| schema.scan(row, event.at(position))).transpose()
        };
        let op = self.op.map(|position| schema.value(&self.root.fields()[position], event.at(position), budget));
        let op = match op.transpose()? {
            Some(Value::Text(letter)) if !letter.is_empty() => Some(op_letter(letter.as_bytes())?),
            _ => None,
        };
        let before = row_in(self.before)?;
        let after = row_in(self.after)?;
        if let Some(after) = &after {
            self.fill(rows, after, budget)?;
            decoding.end_keyed_row(rows, Op::Upsert, message)?;
        }
        match (op, &before, &after) {
            (Some(b'u'), Some(before), Some(after)) if !self.keeps_key(before, after) => {
                let is_key = |name: &str| rows.layout.find(name, 0).is_some_and(|column| rows.layout.is_key[column]);
                let before = schema.record(before, budget, |name| rows.layout.find(name, 0).is_some())?;
                let after = schema.record(after, budget, is_key)?;
                decoding.follow_update(rows, message, &before, after)
            }
            (Some(b'd'), Some(before), None) => {
                let before = schema.record(before, budget, |name| rows.layout.find(name, 0).is_some())?;
                pass.end_event(message, op, false, || Ok(before))
            }
            _ => pass.end_event(message, op, after.is_some(), || Ok(Record::default())),
        }
    }

    #[inline]
    fn keeps_key(&self, before: &Fields<'_>, after: &Fields<'_>) -> bool {
        let is_kept = |key: &Vec<usize>| key.iter().all(|&position| before.at(position) == after.at(position));
        before.message == after.message && self.key.as_ref().is_some_and(is_kept)
    }
}

/// Kafka Connect's converter writes a map as a list of entries.
#[inline]
fn is_placeholder(placeholder: &Placeholder, value: &Value<'_>) -> bool {
    if let Value::List(entries) = value
        && let [Value::Record(entry)] = &entries[..]
    {
        return ["key", "value"].iter().all(|part| entry.get(part).is_some_and(|part| placeholder.is_value(part)));
    }
    placeholder.is_value(value)
}

#[cold]
fn null_or_zero() -> Fault {
    Fault::blocking(
        "the message leaves it out, which Debezium's converter does both for a null and for 0, false or \"\"",
        "set `value.converter.optional.for.nullables=true` on the connector, and have it send a new snapshot to a new \
         topic; or, if the source has no nulls, set `debezium-protobuf-confluent.read-default-values: true`",
    )
}
