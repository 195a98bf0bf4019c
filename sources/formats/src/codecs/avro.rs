//! Avro in Confluent's framing: Debezium's change events, and rows that stand alone.

use std::{ops::Range, sync::Arc};

use anabranch_api::{
    Op,
    order::{Act, Stamp},
};

use super::debezium::{self, op_letter};
use crate::{
    Decoding, Message,
    avro::{Fields, Input, NodeId, Schema, Shape},
    columns::{DELETED, Layout, Node, Rows, marked_op},
    decoder::{Pass, Reader},
    decoding::{Codec, Framed, Heading, Key, KeySchema, RegisteredKey},
    fault::Fault,
    registry::unframe,
    stamps,
    value::{Record, Value},
    varint,
};

#[derive(Debug)]
pub(super) struct Avro;

impl Codec for Avro {
    fn heading(&self, decoding: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault> {
        outline(decoding, value, |fields| debezium::heading(fields, decoding.format.has_events()))
    }

    fn stamp(&self, decoding: &Decoding, value: &[u8]) -> Result<(Stamp, Act), Fault> {
        if !decoding.format.has_events() {
            return Ok(Default::default());
        }
        Ok(outline(decoding, value, |event| debezium::stamp(event, true))?.unwrap_or_else(stamps::of_tombstone))
    }

    fn column_names(&self, decoding: &Decoding, value: &[u8]) -> Result<Vec<String>, Fault> {
        let schema = decoding.registry()?.avro(unframe(value)?.0)?;
        let root = schema.describe_row(schema.root)?;
        let row = if decoding.format.has_events() { root.into_row() } else { root };
        Ok(row.fields.into_iter().map(|column| column.field).collect())
    }

    fn framed(&self) -> Option<&dyn Framed> {
        Some(self)
    }
}

impl Framed for Avro {
    fn key<'a>(&self, decoding: &Decoding, key: &'a [u8]) -> Result<Key<'a>, Fault> {
        let (id, datum) = unframe(key)?;
        let schema = decoding.registry()?.avro(id)?;
        let mut input = Input::new(datum);
        let value = schema.value(schema.root, &mut input, 0)?.detached();
        input.finish()?;
        Ok(Key { value, schema: Some(KeySchema { bytes: id, registered: Some(schema) }) })
    }

    fn string_datum(&self, text: &str) -> Vec<u8> {
        // A length is signed, so the zigzag encoding doubles it.
        varint::prefixed(text.len() << 1, text)
    }
}

impl RegisteredKey for Schema {
    fn describe(&self) -> Result<Node, Fault> {
        self.describe_row(self.root)
    }

    fn name(&self) -> &str {
        &self.name
    }
}

/// Calls `read` with the fields of a message, of which `before` and `after` are emptied. `None` for a null.
fn outline<T>(
    decoding: &Decoding,
    message: &[u8],
    read: impl FnOnce(&Record<'_>) -> Result<T, Fault>,
) -> Result<Option<T>, Fault> {
    let (id, datum) = unframe(message)?;
    let schema = decoding.registry()?.avro(id)?;
    let mut input = Input::new(datum);
    let Some(fields) = schema.record(schema.root, &mut input)? else { return Ok(None) };
    let mut outline = Record::default();
    for (name, node) in fields {
        let node = schema.branch(*node, &mut input)?;
        let is_row = (name == "before" || name == "after") && !matches!(schema.nodes[node].shape, Shape::Null);
        let value = match is_row {
            true => schema.skip(node, &mut input, 0).map(|()| Value::Record(Record::default()))?,
            false => schema.value(node, &mut input, 0)?,
        };
        outline.fields.push((name.into(), value));
    }
    read(&outline).map(Some)
}

/// What is worked out once for a run of messages with one schema.
struct Plan {
    id: Vec<u8>,
    schema: Arc<Schema>,
    /// The record that holds the row. A change event for a logical message has none.
    row: Option<NodeId>,
    /// The column of each of that record's fields, if it is decoded.
    columns: Vec<Option<usize>>,
}

/// Each key column, and where an event's `before` has it.
type FormerKey = Vec<(usize, Range<usize>)>;

#[derive(Default)]
pub(super) struct AvroReader {
    plan: Option<Plan>,
    former_key: FormerKey,
}

impl Reader for AvroReader {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        let (id, datum) = unframe(value)?;
        let is_event = pass.decoding().format.has_events();
        let plan = match &mut self.plan {
            Some(plan) if plan.id == id && pass.open_schema() == Some(id) => plan,
            slot => slot.insert(Plan::open(pass, message, id, is_event)?),
        };
        let mut input = Input::new(datum);
        let Some(fields) = plan.schema.record(plan.schema.root, &mut input)? else {
            return input.finish().and_then(|()| pass.tombstone(message));
        };
        if is_event {
            return plan.event(pass, message, fields, datum, input, &mut self.former_key);
        }
        let op = plan.fill(pass.rows(), fields, &mut input)?;
        input.finish()?;
        pass.end_lone_row(op, message)
    }
}

impl Plan {
    fn open(pass: &mut Pass<'_>, message: &Message<'_>, id: &[u8], is_event: bool) -> Result<Self, Fault> {
        let schema = pass.decoding().registry()?.avro(id)?;
        let record = |node| match schema.optional(node).map(|node| (node, &schema.nodes[node].shape)) {
            Some((node, Shape::Record(fields))) => Ok((node, fields)),
            _ => Err(Fault::new("its Avro schema is not that of a record")),
        };
        let root = record(schema.root)?;
        let row = match root.1.iter().find(|(name, _)| name == "after") {
            _ if !is_event => Some(root),
            after => after.map(|(_, node)| record(*node)).transpose()?,
        };
        pass.open(message, Some(id), |_| row.map_or(Ok(Default::default()), |(node, _)| schema.describe_row(node)))?;
        let layout: &Layout = &pass.rows().layout;
        let columns = row.iter().flat_map(|(_, fields)| *fields).map(|(name, _)| layout.find(name, 0)).collect();
        Ok(Self { id: id.to_vec(), row: row.map(|(node, _)| node), columns, schema })
    }

    /// Begins a row. Returns the operation that its `__deleted` field gives.
    #[inline]
    fn fill(&self, rows: &mut Rows<'_>, fields: &Fields, input: &mut Input<'_>) -> Result<Op, Fault> {
        let schema = &*self.schema;
        let mut op = Op::Upsert;
        rows.begin_row();
        for ((name, node), column) in fields.iter().zip(&self.columns) {
            let node = schema.branch(*node, input)?;
            let Some(index) = *column else {
                if name == DELETED {
                    op = marked_op(&schema.value(node, input, 0)?)?;
                } else {
                    schema.skip(node, input, 0)?;
                }
                continue;
            };
            if self.is_placeholder(rows, node, *input) {
                schema.skip(node, input, 0)?;
                rows.mark_unchanged(index);
                continue;
            }
            let start = input.position();
            rows.columns[index].push_avro(schema, node, input).map_err(|fault| fault.in_column(name))?;
            if rows.layout.is_key[index] {
                rows.row_key[index] = start..input.position();
            }
        }
        Ok(op)
    }

    #[inline]
    fn is_placeholder(&self, rows: &Rows<'_>, node: NodeId, mut input: Input<'_>) -> bool {
        let placeholder = &rows.settings.placeholder;
        match self.schema.nodes[node].shape {
            Shape::String | Shape::Bytes => input.bytes().is_ok_and(|bytes| placeholder.is(bytes)),
            Shape::Array(_) | Shape::Map(_) if { input }.block().is_ok_and(|count| placeholder.may_have(count)) => {
                self.schema.value(node, &mut input, 0).is_ok_and(|value| placeholder.is_value(&value))
            }
            _ => false,
        }
    }

    fn event(
        &self,
        pass: &mut Pass<'_>,
        message: &Message<'_>,
        parts: &Fields,
        datum: &[u8],
        mut input: Input<'_>,
        former_key: &mut FormerKey,
    ) -> Result<(), Fault> {
        let schema = &*self.schema;
        let decoding = pass.decoding();
        let rows = pass.rows();
        let mut before = None;
        let mut after = None;
        let mut op = None;
        former_key.clear();
        for (name, node) in parts {
            let node = schema.branch(*node, &mut input)?;
            match (name.as_str(), &schema.nodes[node].shape) {
                ("before", Shape::Record(fields)) => {
                    before = Some((&fields[..], input));
                    for (index, (_, field)) in fields.iter().enumerate() {
                        let field = schema.branch(*field, &mut input)?;
                        let start = input.position();
                        schema.skip(field, &mut input, 0)?;
                        let column = if Some(node) == self.row { self.columns[index] } else { None };
                        let key = column.filter(|&column| rows.layout.is_key[column]);
                        former_key.extend(key.map(|key| (key, start..input.position())));
                    }
                }
                ("after", Shape::Record(fields)) if Some(node) == self.row && after.is_none() => {
                    after = Some((&fields[..], input));
                    self.fill(rows, fields, &mut input)?;
                    decoding.end_keyed_row(rows, Op::Upsert, message)?;
                }
                ("op", Shape::String) => op = Some(op_letter(input.bytes()?)?),
                ("op", Shape::Enum(symbols)) => op = Some(op_letter(input.symbol(symbols)?.as_bytes())?),
                _ => schema.skip(node, &mut input, 0)?,
            }
        }
        input.finish()?;

        let keeps_key = |rows: &Rows<'_>| {
            former_key.len() == rows.layout.keys.len()
                && former_key.iter().all(|(key, span)| datum[span.clone()] == datum[rows.row_key[*key].clone()])
        };
        match (op, before, after) {
            (Some(b'u'), Some((old, mut before)), Some((new, mut after))) if !keeps_key(rows) => {
                let before = schema.members(old, &mut before, 0)?;
                decoding.follow_update(rows, message, &before, schema.members(new, &mut after, 0)?)
            }
            _ => pass.end_event(message, op, after.is_some(), || match before {
                Some((old, mut before)) => schema.members(old, &mut before, 0),
                None => Ok(Record::default()),
            }),
        }
    }
}
