//! Rows whose values are all text, as in CSV. Each value is parsed into whatever type its column has.

use anabranch_api::Op;

use super::DecimalMarks;
use crate::{
    Decoding, Message,
    columns::{Column, Node, Rows, Stray, is_wanted},
    decoder::Pass,
    decoding::{Codec, Contents, Heading},
    fault::Fault,
    value::{Record, Value},
};

/// No UTF-8 text holds either of these bytes.
const END: u8 = 0xff;
const NULL: u8 = 0xfe;

/// Writes a row as a message of [`Format::TEXT_FIELDS`](crate::Format::TEXT_FIELDS). Nothing is quoted or escaped: a byte
/// for the [`DecimalMarks`] is followed by each name and value, with a byte that ends it.
pub struct TextFields<'a>(&'a mut Vec<u8>);

impl<'a> TextFields<'a> {
    /// Replaces what `message` held.
    pub fn new(message: &'a mut Vec<u8>, marks: DecimalMarks) -> Self {
        message.clear();
        message.push(marks as u8);
        Self(message)
    }

    #[inline]
    pub fn push(&mut self, name: &str, value: Option<&str>) {
        self.0.extend_from_slice(name.as_bytes());
        self.0.push(END);
        self.0.extend_from_slice(value.map_or(&[NULL], str::as_bytes));
        self.0.push(END);
    }
}

/// The names and values that [`TextFields`] has written after its first byte.
fn fields(message: &[u8]) -> impl Iterator<Item = (&[u8], &[u8])> {
    let mut parts = message.get(1..).unwrap_or_default().split(|&byte| byte == END);
    std::iter::from_fn(move || parts.next().zip(parts.next()))
}

fn parse<'a>(message: &'a [u8]) -> Result<Record<'a>, Fault> {
    let value = |field: &'a [u8]| {
        if field == [NULL] { Ok(Value::Null) } else { text(field).map(|text| Value::Text(text.into())) }
    };
    fields(message).map(|(name, field)| Ok((text(name)?, value(field)?))).collect()
}

#[derive(Debug)]
pub(super) struct Fields;

impl Codec for Fields {
    fn heading(&self, _: &Decoding, _: &[u8]) -> Result<Option<Heading>, Fault> {
        Ok(Some(Heading { concerns_rows: true, ..Heading::default() }))
    }

    fn contents<'a>(&self, value: &'a [u8]) -> Result<Contents<'a>, Fault> {
        Ok(Contents { rows: vec![parse(value)?], ..Contents::default() })
    }
}

pub(super) fn decode(pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
    pass.open(message, None, Node::parse)?;
    let marks = DecimalMarks::ALL.into_iter().find(|marks| value.first() == Some(&(*marks as u8)));
    let marks = marks.ok_or_else(malformed)?;
    let rows = pass.rows();
    let row = rows.begin_row();
    let mut expected = 0;
    for (name, field) in fields(value) {
        let index = match rows.layout.columns.get(expected) {
            Some(column) if column.name.as_bytes() == name => Some(expected),
            _ => find_column(rows, text(name)?, field == [NULL], value)?,
        };
        let Some(index) = index else { continue };
        let column = &mut rows.columns[index];
        if column.len() > row {
            return Err(Fault::appears_twice(text(name)?));
        }
        push(column, field, marks).map_err(|fault| fault.in_column(&String::from_utf8_lossy(name)))?;
        expected = index + 1;
    }
    pass.end_lone_row(Op::Upsert, message)
}

/// The column that takes a field of `message`, or `None` if the field is not decoded.
fn find_column(rows: &mut Rows<'_>, name: &str, is_null: bool, message: &[u8]) -> Result<Option<usize>, Fault> {
    let layout = &*rows.layout;
    if let Some(index) = layout.find(name, 0) {
        return Ok(Some(index));
    }
    let is_new = match Stray::meet(name, layout, rows.settings, &mut rows.left_out)? {
        Stray::LikeKey(key) if parse(message)?.spelling_of(&layout.columns[key].name) == name => return Ok(Some(key)),
        Stray::LikeKey(_) => is_wanted(name, &layout.table, rows.settings.format),
        stray => stray == Stray::NewColumn,
    };
    if is_new && !is_null { Err(Fault::new_column()) } else { Ok(None) }
}

/// Appends a value. For a column of numbers, one such as `1.234,5` is first rewritten in plain digits.
#[inline]
fn push(column: &mut Column, field: &[u8], marks: DecimalMarks) -> Result<(), Fault> {
    if field == [NULL] {
        return column.push_value(&Value::Null);
    }
    let text = text(field)?;
    let plain = if column.data_type.is_numeric() { marks.plain(text) } else { Ok(None) };
    let plain = plain.map_err(|why| column.mismatch(&Value::Text(text.into()).to_json(), why))?;
    column.push_value(&Value::Text(plain.as_deref().unwrap_or(text).into()))
}

fn text(bytes: &[u8]) -> Result<&str, Fault> {
    str::from_utf8(bytes).map_err(|_| malformed())
}

fn malformed() -> Fault {
    Fault::new("malformed message: it is not a row of text")
}
