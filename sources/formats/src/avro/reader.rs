//! Decodes Avro messages: Debezium's change events, and rows that stand alone.

use std::{ops::Range, sync::Arc};

use anabranch_core::Op;

use super::{
    input::Input,
    schema::{Fields, NodeId, Schema, Shape},
    unframe,
};
use crate::{
    Format, Message,
    columns::{DELETED, Layout, Rows, marked_op},
    decoder::Pass,
    fault::Fault,
    json::debezium::op_letter,
};

/// What is worked out once for a run of messages with one schema.
struct Plan {
    id: Vec<u8>,
    schema: Arc<Schema>,
    /// The record that holds the row. A change event for a logical message has none.
    row: Option<NodeId>,
    /// The column of each of that record's fields, if it is decoded.
    columns: Vec<Option<usize>>,
}

#[derive(Default)]
pub(crate) struct Reader {
    plan: Option<Plan>,
    scratch: Scratch,
}

#[derive(Default)]
struct Scratch {
    json: Vec<u8>,
    /// Each key column, and where the event's `before` has it.
    former_key: Vec<(usize, Range<usize>)>,
}

impl Reader {
    pub(crate) fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        let (id, datum) = unframe(value)?;
        let is_event = pass.decoding().format == Format::DebeziumAvro;
        let plan = match &mut self.plan {
            Some(plan) if plan.id == id && pass.open_schema() == Some(id) => plan,
            slot => slot.insert(Plan::open(pass, message, id, is_event)?),
        };
        let mut input = Input::new(datum);
        let Some(fields) = plan.schema.record(plan.schema.root, &mut input)? else {
            return input.finish().and_then(|()| pass.tombstone(message));
        };
        if is_event {
            return plan.event(pass, message, fields, datum, input, &mut self.scratch);
        }
        let op = plan.fill(pass.rows(), fields, &mut input, &mut self.scratch.json)?;
        input.finish()?;
        pass.end_lone_row(op, message)
    }
}

impl Plan {
    fn open(pass: &mut Pass<'_>, message: &Message<'_>, id: &[u8], is_event: bool) -> Result<Self, Fault> {
        let schema = super::schema(pass.decoding(), id)?;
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

    /// Begins a row. Returns what its `__deleted` says.
    #[inline]
    fn fill(
        &self,
        rows: &mut Rows<'_>,
        fields: &Fields,
        input: &mut Input<'_>,
        json: &mut Vec<u8>,
    ) -> Result<Op, Fault> {
        let (schema, mut op) = (&*self.schema, Op::Upsert);
        rows.layout.keys.iter().for_each(|&key| rows.row_key[key] = 0..0);
        for ((name, node), column) in fields.iter().zip(&self.columns) {
            let node = schema.branch(*node, input)?;
            let Some(index) = *column else {
                if name == DELETED {
                    json.clear();
                    schema.write_json(node, input, json, 0)?;
                    op = marked_op(json)?;
                } else {
                    schema.skip(node, input, 0)?;
                }
                continue;
            };
            if self.is_placeholder(rows, node, *input, json) {
                schema.skip(node, input, 0)?;
                rows.mark_unchanged(index);
                continue;
            }
            let start = input.position();
            rows.columns[index].push_avro(schema, node, input, json).map_err(|fault| fault.in_column(name))?;
            if rows.layout.is_key[index] {
                rows.row_key[index] = start..input.position();
            }
        }
        Ok(op)
    }

    #[inline]
    fn is_placeholder(&self, rows: &Rows<'_>, node: NodeId, mut input: Input<'_>, json: &mut Vec<u8>) -> bool {
        let placeholder = &rows.decoding.placeholder;
        match self.schema.nodes[node].shape {
            Shape::String | Shape::Bytes => input.bytes().is_ok_and(|bytes| placeholder.is(bytes)),
            Shape::Array(_) | Shape::Map(_) if { input }.block().is_ok_and(|count| placeholder.may_have(count)) => {
                json.clear();
                self.schema.write_json(node, &mut input, json, 0).is_ok() && placeholder.starts(json)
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
        Scratch { json, former_key }: &mut Scratch,
    ) -> Result<(), Fault> {
        let (schema, rows) = (&*self.schema, pass.rows());
        let (mut before, mut after, mut op) = (None, None, None);
        former_key.clear();
        for (name, node) in parts {
            let node = schema.branch(*node, &mut input)?;
            match (name.as_str(), &schema.nodes[node].shape) {
                ("before", Shape::Record(fields)) => {
                    before = Some((node, input));
                    for (index, (_, field)) in fields.iter().enumerate() {
                        let (field, start) = (schema.branch(*field, &mut input)?, input.position());
                        schema.skip(field, &mut input, 0)?;
                        let column = if Some(node) == self.row { self.columns[index] } else { None };
                        let key = column.filter(|&column| rows.layout.is_key[column]);
                        former_key.extend(key.map(|key| (key, start..input.position())));
                    }
                }
                ("after", Shape::Record(fields)) if Some(node) == self.row && after.is_none() => {
                    after = Some((node, input));
                    self.fill(rows, fields, &mut input, json)?;
                    rows.end_keyed_row(Op::Upsert, message)?;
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
        json.clear();
        match (op, before, after) {
            (Some(b'u'), Some((old, mut before)), Some((new, mut after))) if !keeps_key(rows) => {
                schema.write_json(old, &mut before, json, 0)?;
                let boundary = json.len();
                schema.write_json(new, &mut after, json, 0)?;
                rows.follow_update(message, &json[..boundary], &json[boundary..])
            }
            (Some(b'd'), Some((old, mut before)), None) => {
                schema.write_json(old, &mut before, json, 0)?;
                let has_key = rows.scan_key(&mut object(json)?)?;
                pass.end_event(message, op, false, json, has_key)
            }
            _ => pass.end_event(message, op, after.is_some(), b"{}", false),
        }
    }
}

fn object(json: &[u8]) -> Result<jiter::Jiter<'_>, Fault> {
    let mut parser = jiter::Jiter::new(json);
    parser.peek()?;
    Ok(parser)
}
