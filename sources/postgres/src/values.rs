//! Reads PostgreSQL's text form of a value, which is the same in a query's result and in the log.

use std::borrow::Cow;

use anabranch_api::types;
use anabranch_database::{Rows, Value, text};
use arrow_schema::DataType;

#[inline]
pub(crate) fn push(rows: &mut Rows, column: usize, data_type: &DataType, text: Option<&[u8]>) {
    match text.map_or(Some(Value::Null), |text| parse(text, data_type)) {
        Some(value) => rows.push(column, &value),
        None => rows.refuse(column, &cause_of_refusal(text.unwrap_or_default(), data_type)),
    }
}

#[cold]
fn cause_of_refusal(text: &[u8], data_type: &DataType) -> String {
    let value = match text {
        b"NaN" => "NaN",
        [b'{', b'{', ..] => "an array of several dimensions",
        [b'[', ..] => "an array that does not begin at 1",
        _ => "the value",
    };
    format!("{} cannot hold {value}", types::name(data_type))
}

#[inline]
fn parse<'a>(text: &'a [u8], data_type: &DataType) -> Option<Value<'a>> {
    match (data_type, text) {
        (DataType::Boolean, [letter @ (b't' | b'f')]) => Some(Value::Boolean(*letter == b't')),
        (DataType::Binary, _) => Some(Value::Bytes(hex::decode(text.strip_prefix(b"\\x")?).ok()?.into())),
        (DataType::List(element), _) => array(text, element.data_type()).map(Value::List),
        _ => text::parse(text, data_type),
    }
}

/// An array of one dimension, such as `{1,NULL}` or `{"a \"b\"",c}`.
fn array<'a>(text: &'a [u8], element_type: &DataType) -> Option<Vec<Value<'a>>> {
    let mut rest = text.strip_prefix(b"{")?.strip_suffix(b"}")?;
    let mut elements = Vec::new();
    while let Some(&first) = rest.first() {
        let element;
        (element, rest) = match first {
            b'{' => return None,
            b'"' => quoted_element(&rest[1..], element_type)?,
            _ => match rest.split_at(rest.iter().position(|&byte| byte == b',').unwrap_or(rest.len())) {
                (b"NULL", rest) => (Value::Null, rest),
                (element, rest) => (parse(element, element_type)?, rest),
            },
        };
        elements.push(element);
        rest = rest.strip_prefix(b",").unwrap_or(rest);
    }
    Some(elements)
}

/// Reads up to the closing quote, and also returns what follows that.
fn quoted_element<'a>(text: &'a [u8], data_type: &DataType) -> Option<(Value<'static>, &'a [u8])> {
    let mut unescaped = Vec::new();
    let mut bytes = text.iter();
    loop {
        match bytes.next()? {
            b'"' => break,
            b'\\' => unescaped.push(*bytes.next()?),
            byte => unescaped.push(*byte),
        }
    }
    let value = match parse(&unescaped, data_type)? {
        Value::Bytes(bytes) => Value::Bytes(Cow::Owned(bytes.into_owned())),
        Value::Integer(ticks) => Value::Integer(ticks),
        // Only strings, bytes and times ever need quotes.
        _ => return None,
    };
    Some((value, bytes.as_slice()))
}
