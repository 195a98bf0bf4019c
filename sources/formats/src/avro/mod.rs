//! Avro in Confluent's framing, straight into Arrow columns.
//!
//! A value goes directly into a column of its own kind. Keys, deletes and values of another kind than their column
//! are first written as Kafka Connect's JSON, so that one set of rules converts everything.

mod column;
mod describe;
mod input;
mod options;
mod reader;
mod registry;
mod schema;
mod to_json;

use std::sync::Arc;

use self::{input::Input, schema::Shape};
pub use self::{
    options::{DebeziumRegistryOptions, PlainRegistryOptions},
    registry::Registry,
};
pub(crate) use self::{reader::Reader, schema::Schema};
use crate::{
    Decoding, Format,
    fault::Fault,
    heading::Heading,
    json::{debezium, write_string},
    key::Key,
};

/// Splits a message into the bytes that name its schema, and its datum.
#[inline]
fn unframe(message: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let split = match message.first() {
        Some(0) => message.split_at_checked(5),
        Some(1) => message.split_at_checked(17),
        _ => None,
    };
    split.ok_or_else(|| {
        Fault::new("malformed message: it does not start with the id of a schema, as Confluent frames Avro")
    })
}

/// The bytes that name a message's schema.
pub(crate) fn schema_id(message: &[u8]) -> Option<&[u8]> {
    matches!(message.first(), Some(0 | 1)).then(|| unframe(message).ok()).flatten().map(|(id, _)| id)
}

/// A string as Avro writes it.
pub(crate) fn write_string_datum(out: &mut Vec<u8>, text: &str) {
    let mut length = text.len() << 1;
    while length >= 0x80 {
        out.push(length as u8 | 0x80);
        length >>= 7;
    }
    out.push(length as u8);
    out.extend(text.as_bytes());
}

fn schema(decoding: &Decoding, id: &[u8]) -> Result<Arc<Schema>, Fault> {
    decoding.registry.as_ref().ok_or_else(|| Fault::new("no schema registry is set"))?.schema(id)
}

pub(crate) fn key<'a>(decoding: &Decoding, message: &'a [u8]) -> Result<Key<'a>, Fault> {
    let (id, datum) = unframe(message)?;
    let (schema, mut input, mut json) = (schema(decoding, id)?, Input::new(datum), Vec::new());
    schema.write_json(schema.root, &mut input, &mut json, 0)?;
    input.finish()?;
    Ok(Key { json: json.into(), schema: Some(id), avro: Some(schema) })
}

/// The names of the columns of a change event.
pub(crate) fn event_columns(decoding: &Decoding, message: &[u8]) -> Result<Vec<String>, Fault> {
    let schema = schema(decoding, unframe(message)?.0)?;
    Ok(schema.describe_row(schema.root)?.into_row().fields.into_iter().map(|column| column.field).collect())
}

/// `None` for a null, which counts as a tombstone.
pub(crate) fn heading(decoding: &Decoding, message: &[u8]) -> Result<Option<Heading>, Fault> {
    let is_event = decoding.format == Format::DebeziumAvro;
    let read = |json: Vec<u8>| if is_event { debezium::event_heading(&json) } else { debezium::row_heading(&json) };
    outline(decoding, message)?.map(read).transpose()
}

/// A message as JSON, with `before` and `after` emptied. `None` for a null.
pub(crate) fn outline(decoding: &Decoding, message: &[u8]) -> Result<Option<Vec<u8>>, Fault> {
    let (id, datum) = unframe(message)?;
    let (schema, mut input) = (schema(decoding, id)?, Input::new(datum));
    let Some(fields) = schema.record(schema.root, &mut input)? else { return Ok(None) };
    let mut json = b"{".to_vec();
    for (name, node) in fields {
        write_string(&mut json, name);
        json.push(b':');
        if name == "before" || name == "after" {
            let node = schema.branch(*node, &mut input)?;
            schema.skip(node, &mut input, 0)?;
            json.extend(if matches!(schema.nodes[node].shape, Shape::Null) { &b"null"[..] } else { b"{}" });
        } else {
            schema.write_json(*node, &mut input, &mut json, 0)?;
        }
        json.push(b',');
    }
    to_json::close(&mut json, b'}');
    Ok(Some(json))
}
