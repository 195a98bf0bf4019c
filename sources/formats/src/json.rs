//! JSON objects, and Kafka Connect's `{schema, payload}` around them.

use std::borrow::Cow;

use jiter::{Jiter, Peek};

use crate::{fault::Fault, scanner::Scanner};

/// A parser that also accepts the bare `NaN`, `Infinity` and `-Infinity` that Python writes.
#[inline]
pub(crate) fn parser(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

/// A message key or value, without Kafka Connect's wrapping.
#[derive(Debug, Clone, Copy)]
pub(crate) struct Document<'a> {
    pub(crate) schema: Option<&'a [u8]>,
    pub(crate) payload: &'a [u8],
}

impl<'a> Document<'a> {
    /// If the message starts with `likely_schema`, which is most of its bytes, that part is compared and not parsed.
    #[inline]
    pub(crate) fn unwrap(message: &'a [u8], likely_schema: Option<&[u8]>) -> Result<Self, Fault> {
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
        let mut schema = None;
        let mut payload = None;
        let mut others = false;
        each_field(message, |name, value| match &*name {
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

    pub(crate) fn is_null(&self) -> bool {
        self.payload.trim_ascii() == b"null"
    }
}

/// Visits the name and the JSON text of each field of an object.
pub(crate) fn each_field<'a>(object: &'a [u8], mut visit: impl FnMut(Cow<'a, str>, &'a [u8])) -> Result<(), Fault> {
    let mut scanner = Scanner::of_object(object)?;
    let mut has_field = scanner.first_field()?;
    while has_field {
        let name = scanner.name()?;
        visit(name, scanner.skip()?);
        has_field = scanner.next_field()?;
    }
    scanner.finish()
}

/// The JSON text of a field that is not null.
pub(crate) fn field<'a>(object: &'a [u8], wanted: &str) -> Result<Option<&'a [u8]>, Fault> {
    fields(object, [wanted]).map(|[found]| found)
}

/// The JSON text of several fields, from one pass. A null counts as absent.
pub(crate) fn fields<'a, const N: usize>(object: &'a [u8], wanted: [&str; N]) -> Result<[Option<&'a [u8]>; N], Fault> {
    let mut found = [None; N];
    each_field(object, |name, value| {
        if let Some(index) = wanted.iter().position(|wanted| *wanted == name) {
            found[index] = (value != b"null").then_some(value);
        }
    })?;
    Ok(found)
}

/// The JSON text of each element of an array.
pub(crate) fn elements(array: &[u8]) -> Result<Vec<&[u8]>, Fault> {
    let mut parser = parser(array);
    let mut found = Vec::new();
    let mut next = parser.next_array()?;
    while let Some(peek) = next {
        let start = parser.current_index();
        parser.known_skip(peek)?;
        found.push(parser.slice_to_current(start));
        next = parser.array_step()?;
    }
    Ok(found)
}

/// Empty unless the value is a string.
pub(crate) fn text(json: Option<&[u8]>) -> String {
    parser(json.unwrap_or_default()).next_str().unwrap_or_default().to_owned()
}

pub(crate) fn integer(json: Option<&[u8]>) -> Option<i64> {
    str::from_utf8(json?).ok()?.parse().ok()
}

pub(crate) fn write_string(out: &mut Vec<u8>, text: &str) {
    // Writing to memory cannot fail.
    let _ = serde_json::to_writer(out, text);
}

/// The fault does not quote the document, which may hold excluded values.
#[cold]
pub(crate) fn not_an_object(document: &[u8]) -> Fault {
    let found = match parser(document).peek() {
        Err(_) => return Fault::new("malformed message: it is empty"),
        Ok(_) if document.starts_with(b"\0") => {
            "bytes that start with 0, as Avro or Protobuf for a schema registry does"
        }
        Ok(_) if !is_complete_json(document) => "text or bytes that are not JSON",
        Ok(Peek::Array) => "an array",
        Ok(Peek::String) => "a string",
        Ok(Peek::Null) => "null",
        Ok(Peek::True | Peek::False) => "a boolean",
        Ok(_) => "a number",
    };
    Fault::new(format!("malformed message: expected a JSON object, found {found}"))
}

/// Whether `text` is one whole JSON value, as opposed to a line that is still being written.
pub fn is_complete_json(text: &[u8]) -> bool {
    let mut parser = parser(text);
    parser.next_skip().and_then(|()| parser.finish()).is_ok()
}
