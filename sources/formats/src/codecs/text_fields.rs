//! Rows whose values are all text, as in CSV. Each value is parsed into whatever type its column has.

use anabranch_api::Op;

use super::DecimalMarks;
use crate::{
    Decoding, Message,
    columns::{Node, Rows},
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

/// Reads what [`TextFields`] has written.
pub(super) fn parse(message: &[u8]) -> Result<Record<'_>, Fault> {
    let text = |bytes| str::from_utf8(bytes).map_err(|_| malformed());
    let fields = message.get(1..).ok_or_else(malformed)?;
    let mut parts = fields.split(|&byte| byte == END);
    let mut row = Record::default();
    while let (Some(name), Some(value)) = (parts.next(), parts.next()) {
        let value = if value == [NULL] { Value::Null } else { Value::Text(text(value)?.into()) };
        row.fields.push((text(name)?.into(), value));
    }
    Ok(row)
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
    let mut row = parse(value)?;
    make_numbers_plain(&mut row, value, pass.rows())?;
    pass.rows().fill(&row)?;
    pass.end_lone_row(Op::Upsert, message)
}

/// Rewrites such values as `1.234,5` in the fields of `message` that go into a column of numbers.
pub(super) fn make_numbers_plain(row: &mut Record<'_>, message: &[u8], rows: &Rows<'_>) -> Result<(), Fault> {
    let marks = DecimalMarks::ALL.into_iter().find(|marks| message.first() == Some(&(*marks as u8)));
    let marks = marks.ok_or_else(malformed)?;
    let mut expected = 0;
    for (name, value) in &mut row.fields {
        let Some(index) = rows.layout.find(name, expected) else { continue };
        expected = index + 1;
        let column = &rows.columns[index];
        if let (Value::Text(text), true) = (&*value, column.data_type.is_numeric()) {
            let plain = marks.plain(text).map_err(|why| column.mismatch(&value.to_json(), why).in_column(name))?;
            if let Some(plain) = plain {
                *value = Value::Text(plain.into());
            }
        }
    }
    Ok(())
}

fn malformed() -> Fault {
    Fault::new("malformed message: it is not a row of text")
}
