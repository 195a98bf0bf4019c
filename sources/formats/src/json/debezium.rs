//! Debezium's change events, and rows that stand alone, which its flattening transform also gives.

use anabranch_core::Op;
use jiter::{Jiter, Peek};

use super::{Document, expect_object, field, fields, integer, text};
use crate::{
    Format, Message,
    columns::{DELETED, Node},
    decoder::Pass,
    fault::{Fault, quote},
    heading::Heading,
};

/// Whether a payload is a change event, as opposed to a row.
#[inline]
pub(crate) fn is_event(payload: &[u8], format: Format) -> bool {
    let starts_as_event =
        || [&br#"{"before":"#[..], br#"{"after":"#].iter().any(|start| payload.trim_ascii_start().starts_with(start));
    format == Format::DebeziumJson && (starts_as_event() || !matches!(field(payload, DELETED), Ok(Some(_))))
}

pub(crate) fn decode(pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
    let document = Document::unwrap(value, pass.open_schema())?;
    if document.is_null() {
        return pass.tombstone(message);
    }
    let Document { schema, payload } = document;
    let is_event = is_event(payload, pass.decoding().format);
    pass.open(message, schema, |text| Node::parse(text).map(|root| if is_event { root.into_row() } else { root }))?;
    let mut parser = Jiter::new(payload);
    expect_object(&mut parser, payload)?;
    if is_event {
        return event(pass, message, &mut parser, payload);
    }
    let op = pass.rows().fill(&mut parser, payload)?;
    parser.finish()?;
    pass.end_lone_row(op, message)
}

fn event(pass: &mut Pass<'_>, message: &Message<'_>, parser: &mut Jiter<'_>, event: &[u8]) -> Result<(), Fault> {
    enum Part {
        Before,
        After,
        Op,
        Other,
    }
    let rows = pass.rows();
    let (mut before_has_key, mut has_after, mut op) = (false, false, None);
    let (mut before, mut omits_key) = (&b"{}"[..], false);
    let mut next = parser.known_object()?;
    while let Some(name) = next {
        let part = match name {
            "before" => Part::Before,
            "after" if has_after => return Err(Fault::new("the event has `after` twice")),
            "after" => Part::After,
            "op" => Part::Op,
            _ => Part::Other,
        };
        match (part, parser.peek()?) {
            (Part::Before, Peek::Object) => {
                let start = parser.current_index();
                before_has_key = rows.scan_key(parser)?;
                before = parser.slice_to_current(start);
            }
            (Part::After, Peek::Object) => {
                rows.fill(parser, event)?;
                omits_key = rows.end_keyed_row(Op::Upsert, message)?;
                has_after = true;
            }
            (Part::Op, Peek::String) => op = Some(op_letter(parser.known_str()?.as_bytes())?),
            (_, peek) => parser.known_skip(peek)?,
        }
        next = parser.next_key()?;
    }
    parser.finish()?;
    if op == Some(b'u') && omits_key && before != b"{}" {
        return rows.follow_update(message, before, field(event, "after")?.unwrap_or_default());
    }
    // The table's key is not the primary key, so it changes within an update.
    if op == Some(b'u') && has_after && before_has_key && rows.key_changed(event) {
        return rows.delete_scanned_key(message.offset, event);
    }
    pass.end_event(message, op, has_after, before, before_has_key)
}

#[inline]
pub(crate) fn op_letter(op: &[u8]) -> Result<u8, Fault> {
    match op {
        &[letter @ (b'c' | b'r' | b'u' | b'd' | b't' | b'm')] => Ok(letter),
        other => Err(Fault::new(format!("the event has the unknown `op` \"{}\"", quote(other)))),
    }
}

pub(crate) fn event_heading(event: &[u8]) -> Result<Heading, Fault> {
    let [source, op, ddl, status, time, after] = fields(event, ["source", "op", "ddl", "status", "ts_ms", "after"])?;
    let op = text(op).bytes().next();
    let source = source.filter(|source| source.starts_with(b"{"));
    // Debezium's own topics, which a pattern easily matches: schema changes, transactions and heartbeats.
    let is_notice = ddl.or(status).or(time.filter(|_| source.or(after).is_none())).is_some();
    let [database, schema, table, time] = fields(source.unwrap_or(b"{}"), ["db", "schema", "table", "ts_ms"])?;
    Ok(Heading {
        names: [database, schema, table].map(text),
        time_ms: integer(time),
        concerns_rows: op.map_or(!is_notice, |op| op != b'm'),
        op,
    })
}

/// From the fields that the flattening transform adds on request.
pub(crate) fn row_heading(row: &[u8]) -> Result<Heading, Fault> {
    let [op, time, names @ ..] = fields(row, ["__op", "__source_ts_ms", "__db", "__schema", "__table"])?;
    Ok(Heading { names: names.map(text), time_ms: integer(time), op: text(op).bytes().next(), concerns_rows: true })
}
