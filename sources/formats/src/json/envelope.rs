//! The two wrappings around a row: Kafka Connect's `{schema, payload}`, and Debezium's change event.

use anabranch_core::{Op, TableSpec};
use jiter::{Jiter, Peek};

use super::{
    fault::{Fault, quote},
    rows::{Rows, expect_object},
};
use crate::{FormatOptions, Message, options::OnTruncate};

/// A message key or value, without Kafka Connect's wrapping.
#[derive(Debug, Clone, Copy)]
pub(super) struct Document<'a> {
    pub(super) schema: Option<&'a [u8]>,
    pub(super) payload: &'a [u8],
}

impl<'a> Document<'a> {
    /// If the message starts with `likely_schema`, which is most of its bytes, that part is compared and not parsed.
    #[inline]
    pub(super) fn unwrap(message: &'a [u8], likely_schema: Option<&[u8]>) -> Result<Self, Fault> {
        if let Some(likely) = likely_schema
            && let Some(rest) = message.strip_prefix(br#"{"schema":"#)
            && let Some(payload) = rest.strip_prefix(likely).and_then(|rest| rest.strip_prefix(br#","payload":"#))
            && let Some(payload) = payload.trim_ascii_end().strip_suffix(b"}")
        {
            return Ok(Self { schema: Some(&rest[..likely.len()]), payload });
        }
        let first_key = message.trim_ascii_start().strip_prefix(b"{").unwrap_or_default().trim_ascii_start();
        let may_be_wrapped = first_key.starts_with(br#""schema""#) || first_key.starts_with(br#""payload""#);
        let wrapped = if may_be_wrapped { Self::parse_wrapping(message)? } else { None };
        Ok(wrapped.unwrap_or(Self { schema: None, payload: message }))
    }

    /// `None` for a row that merely has columns of these names.
    fn parse_wrapping(message: &'a [u8]) -> Result<Option<Self>, Fault> {
        let (mut schema, mut payload, mut others) = (None, None, false);
        each_field(message, |name, value| match name {
            "schema" => schema = Some(value),
            "payload" => payload = Some(value),
            _ => others = true,
        })?;
        Ok(match (schema, payload, others) {
            (Some(b"null"), Some(payload @ [b'{' | b'n', ..]), false) => Some(Self { schema: None, payload }),
            (Some(schema @ [b'{', ..]), Some(payload), false) if field(schema, "type")?.is_some() => {
                Some(Self { schema: Some(schema), payload })
            }
            _ => None,
        })
    }

    pub(super) fn is_null(&self) -> bool {
        self.payload.trim_ascii() == b"null"
    }
}

/// Visits the name and the JSON text of each field of an object. For the paths that are not hot.
pub(super) fn each_field<'a>(object: &'a [u8], mut visit: impl FnMut(&str, &'a [u8])) -> Result<(), Fault> {
    let mut parser = Jiter::new(object);
    expect_object(&mut parser, object)?;
    let mut name = String::new();
    let mut next = parser.known_object()?;
    while let Some(key) = next {
        key.clone_into(&mut name);
        let peek = parser.peek()?;
        let start = parser.current_index();
        parser.known_skip(peek)?;
        visit(&name, parser.slice_to_current(start));
        next = parser.next_key()?;
    }
    Ok(parser.finish()?)
}

/// The JSON text of a field that is not null.
pub(super) fn field<'a>(object: &'a [u8], wanted: &str) -> Result<Option<&'a [u8]>, Fault> {
    let mut found = None;
    each_field(object, |name, value| {
        if name == wanted && value != b"null" {
            found = Some(value);
        }
    })?;
    Ok(found)
}

/// A message key, if it names a row: an object with a value for each key column.
pub(super) fn row_key<'a>(key: Option<&'a [u8]>, table: &TableSpec) -> Option<Document<'a>> {
    let key = Document::unwrap(key?, None).ok()?;
    let has = |column: &String| matches!(field(key.payload, column), Ok(Some(_)));
    (!table.key.is_empty() && table.key.iter().all(has)).then_some(key)
}

/// Appends what one Debezium event does.
pub(super) fn apply(
    rows: &mut Rows,
    message: &Message<'_>,
    event: &[u8],
    table: &TableSpec,
    options: FormatOptions,
) -> Result<(), Fault> {
    enum Part {
        Before,
        After,
        Op,
        Other,
    }
    let offset = message.offset;
    let (mut before_has_key, mut has_after, mut op) = (false, false, None);
    let mut before = &b"{}"[..];
    let mut parser = Jiter::new(event);
    expect_object(&mut parser, event)?;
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
                before_has_key = rows.scan_key(&mut parser)?;
                before = parser.slice_to_current(start);
            }
            (Part::After, Peek::Object) => {
                rows.upsert(offset, &mut parser, event)?;
                has_after = true;
            }
            (Part::Op, Peek::String) => match parser.known_str()?.as_bytes() {
                &[letter @ (b'c' | b'r' | b'u' | b'd' | b't' | b'm')] => op = Some(letter),
                other => return Err(Fault::new(format!("the event has the unknown `op` \"{}\"", quote(other)))),
            },
            (_, peek) => parser.known_skip(peek)?,
        }
        next = parser.next_key()?;
    }
    parser.finish()?;

    match (op, has_after) {
        // The table's key is not the primary key, so it changes within an update.
        (Some(b'u'), true) if before_has_key && rows.key_changed(event) => {
            if rows.last_row_has_unchanged() {
                rows.push_scanned_key(Op::FormerKey, offset, event)?;
            }
            rows.push_scanned_key(Op::Delete, offset, event)
        }
        (Some(b'c' | b'r' | b'u'), true) if !rows.last_row_has_unchanged() => Ok(()),
        (Some(b'c' | b'r' | b'u'), true) => match row_key(message.former_key, table) {
            Some(key) => rows.push_key(Op::FormerKey, offset, key.payload),
            None => Ok(()),
        },
        (Some(b'd'), false) => match (!before_has_key).then(|| row_key(message.key, table)).flatten() {
            Some(key) => rows.push_key(Op::Delete, offset, key.payload),
            None => rows.push_key(Op::Delete, offset, before),
        },
        (Some(b'm'), false) => Ok(()),
        (Some(b't'), false) if options.on_truncate == OnTruncate::Skip => {
            tracing::warn!("table {}: passing over a truncate event; the sinks keep their rows", table.name);
            Ok(())
        }
        (Some(b't'), false) => Err(Fault::new("the source table was truncated")
            .with_hint("set `on-truncate: skip` on the source to go on and keep the sinks' rows")),
        (Some(op), _) => {
            let problem = if has_after { "yet has a row in" } else { "but no row in" };
            Err(Fault::new(format!("the event has `op` \"{}\" {problem} `after`", char::from(op))))
        }
        (None, _) => Err(Fault::new("the message has no `op`, so it is not a Debezium event")
            .with_hint("for plain rows, set `format: json`")),
    }
}

/// What an event says of its table.
pub(crate) enum Origin {
    /// Database, schema and table, joined by dots.
    Table(String),
    /// A tombstone whose key has a schema, which is named after the table's own topic.
    TableOfKey(String),
    Unstated,
    NoRow,
}

fn table_of_key(message: &Message<'_>) -> Option<String> {
    let name = field(Document::unwrap(message.key?, None).ok()?.schema?, "name").ok()??;
    Some(Jiter::new(name).next_str().ok()?.strip_suffix(".Key")?.to_owned())
}

pub(crate) fn source_table(message: &Message<'_>) -> Result<Origin, String> {
    let origin = || {
        let document = message.value.map(|value| Document::unwrap(value, None)).transpose()?;
        let Some(event) = document.filter(|document| !document.is_null()) else {
            return Ok(table_of_key(message).map_or(Origin::NoRow, Origin::TableOfKey));
        };
        let Some(source @ [b'{', ..]) = field(event.payload, "source")? else { return Ok(Origin::Unstated) };
        let mut parts = [const { String::new() }; 3];
        each_field(source, |name, value| {
            if let Some(index) = ["db", "schema", "table"].iter().position(|part| *part == name) {
                parts[index] = Jiter::new(value).next_str().unwrap_or_default().to_owned();
            }
        })?;
        if parts[2].is_empty() {
            let is_message = field(event.payload, "op")? == Some(br#""m""#);
            return Ok(if is_message { Origin::NoRow } else { Origin::Unstated });
        }
        Ok(Origin::Table(parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(".")))
    };
    origin().map_err(Fault::into_cause)
}
