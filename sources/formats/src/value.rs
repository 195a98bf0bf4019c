//! Values of any format, for all that is not decoded straight into a column: keys, deleted rows and headings.

use std::{borrow::Cow, io::Write};

use anabranch_api::names;
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{fault::Fault, json};

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value<'a> {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f32),
    Double(f64),
    /// The exact digits of a decimal, or of an integer past 64 bits.
    Digits(String),
    Text(Cow<'a, str>),
    Bytes(Cow<'a, [u8]>),
    List(Vec<Value<'a>>),
    /// A row or a map.
    Record(Record<'a>),
    /// A part of a JSON message that is not null. It is parsed once its column is known.
    Json(&'a [u8]),
}

/// Named values, in the order of the message.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Record<'a> {
    pub(crate) fields: Vec<(Cow<'a, str>, Value<'a>)>,
}

impl<'a> Value<'a> {
    #[inline]
    pub(crate) fn of_json(json: &'a [u8]) -> Self {
        if json == b"null" { Self::Null } else { Self::Json(json) }
    }

    /// `None` unless it is a string.
    pub(crate) fn text(&self) -> Option<Cow<'_, str>> {
        match self {
            Self::Text(text) => Some(Cow::Borrowed(text)),
            Self::Json(json) => json::parser(json).next_str().ok().map(|text| text.to_owned().into()),
            _ => None,
        }
    }

    pub(crate) fn integer(&self) -> Option<i64> {
        match self {
            Self::Integer(value) => Some(*value),
            Self::Json(json) => json::integer(Some(json)),
            _ => None,
        }
    }

    /// Bytes, which JSON writes as base64.
    pub(crate) fn bytes(&self) -> Option<Cow<'_, [u8]>> {
        match self {
            Self::Bytes(bytes) => Some(Cow::Borrowed(bytes)),
            _ => BASE64_STANDARD.decode(&*self.text()?).ok().map(Cow::Owned),
        }
    }

    /// `None` unless it has named fields.
    pub(crate) fn record(&self) -> Result<Option<Cow<'_, Record<'a>>>, Fault> {
        Ok(match self {
            Self::Record(record) => Some(Cow::Borrowed(record)),
            Self::Json(json @ [b'{', ..]) => Some(Cow::Owned(Record::of_json(json)?)),
            _ => None,
        })
    }

    /// A copy that borrows from neither a message nor a schema. It is meant for the keys of Avro and Protobuf, which
    /// hold no unparsed JSON.
    pub(crate) fn detached<'b>(self) -> Value<'b> {
        match self {
            Self::Null => Value::Null,
            Self::Boolean(value) => Value::Boolean(value),
            Self::Integer(value) => Value::Integer(value),
            Self::Float(value) => Value::Float(value),
            Self::Double(value) => Value::Double(value),
            Self::Digits(digits) => Value::Digits(digits),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes.into_owned().into()),
            Self::List(items) => Value::List(items.into_iter().map(Value::detached).collect()),
            Self::Record(record) => Value::Record(
                record.fields.into_iter().map(|(name, value)| (name.into_owned(), value.detached())).collect(),
            ),
            Self::Json(json) => Value::Text(String::from_utf8_lossy(json).into_owned().into()),
        }
    }

    /// As Kafka Connect's JSON converter would write it, but a decimal as its digits. That is how an error or a dead
    /// letter shows it, and how a column of strings keeps a value that no other type holds.
    pub(crate) fn to_json(&self) -> Cow<'a, [u8]> {
        if let Self::Json(json) = self {
            return Cow::Borrowed(json);
        }
        let mut out = Vec::new();
        self.write_json(&mut out);
        out.into()
    }

    fn write_json(&self, out: &mut Vec<u8>) {
        match self {
            Self::Null => out.extend(b"null"),
            Self::Boolean(value) => out.extend(if *value { &b"true"[..] } else { b"false" }),
            Self::Integer(value) => out.extend(itoa::Buffer::new().format(*value).as_bytes()),
            Self::Float(value) => write_float(out, *value),
            Self::Double(value) => write_float(out, *value),
            Self::Digits(digits) => out.extend(digits.as_bytes()),
            Self::Text(text) => json::write_string(out, text),
            Self::Bytes(bytes) => json::write_string(out, &BASE64_STANDARD.encode(bytes)),
            Self::Json(json) => out.extend(*json),
            Self::List(items) => {
                out.push(b'[');
                for (index, item) in items.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    item.write_json(out);
                }
                out.push(b']');
            }
            Self::Record(record) => {
                out.push(b'{');
                for (index, (name, value)) in record.iter().enumerate() {
                    out.extend((index > 0).then_some(b','));
                    json::write_string(out, name);
                    out.push(b':');
                    value.write_json(out);
                }
                out.push(b'}');
            }
        }
    }
}

/// The word for a number that has no digits.
pub(crate) fn non_finite_name(value: f64) -> Option<&'static str> {
    match value {
        f64::INFINITY => Some("Infinity"),
        f64::NEG_INFINITY => Some("-Infinity"),
        _ => value.is_nan().then_some("NaN"),
    }
}

fn write_float(out: &mut Vec<u8>, value: impl Into<f64> + Copy + std::fmt::Debug) {
    match non_finite_name(value.into()) {
        Some(name) => json::write_string(out, name),
        // Writing to memory cannot fail.
        None => drop(write!(out, "{value:?}")),
    }
}

impl<'a> Record<'a> {
    /// Finds the fields of a JSON object, and parses none of their values.
    pub(crate) fn of_json(object: &'a [u8]) -> Result<Self, Fault> {
        const USUAL_FIELDS: usize = 16;
        let mut fields = Vec::with_capacity(USUAL_FIELDS);
        json::each_field(object, |name, value| fields.push((name, Value::of_json(value))))?;
        Ok(Self { fields })
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &Value<'a>)> {
        self.fields.iter().map(|(name, value)| (&**name, value))
    }

    pub(crate) fn names(&self) -> Vec<String> {
        self.iter().map(|(name, _)| name.to_owned()).collect()
    }

    /// The field's value, which may be a null.
    pub(crate) fn find(&self, name: &str) -> Option<&Value<'a>> {
        self.fields.iter().rfind(|(other, _)| other == name).map(|(_, value)| value)
    }

    /// A null counts as absent.
    pub(crate) fn get(&self, name: &str) -> Option<&Value<'a>> {
        self.find(name).filter(|value| !matches!(value, Value::Null))
    }

    pub(crate) fn has(&self, name: &str) -> bool {
        self.get(name).is_some()
    }

    /// How this record spells a column of the table, which may be in another letter case.
    pub(crate) fn spelling_of<'s>(&'s self, column: &'s str) -> &'s str {
        let other = || self.iter().map(|(name, _)| name).find(|name| names::are_alike(name, column));
        if self.find(column).is_some() { column } else { other().unwrap_or(column) }
    }

    /// The value of a column of the table, in any letter case. A null counts as absent.
    pub(crate) fn column(&self, column: &str) -> Option<&Value<'a>> {
        self.get(column).or_else(|| self.get(self.spelling_of(column)))
    }

    /// Empty unless the field is a string.
    pub(crate) fn text(&self, name: &str) -> String {
        self.get(name).and_then(Value::text).unwrap_or_default().into_owned()
    }

    pub(crate) fn integer(&self, name: &str) -> Option<i64> {
        self.get(name)?.integer()
    }

    /// A number that is not negative, or a string of its digits.
    pub(crate) fn count(&self, name: &str) -> Option<u64> {
        let value = self.get(name)?;
        value.integer().map_or_else(|| value.text()?.parse().ok(), |number| number.try_into().ok())
    }

    pub(crate) fn record(&self, name: &str) -> Result<Option<Cow<'_, Record<'a>>>, Fault> {
        self.get(name).map_or(Ok(None), Value::record)
    }
}

impl<'a, N: Into<Cow<'a, str>>> FromIterator<(N, Value<'a>)> for Record<'a> {
    fn from_iter<I: IntoIterator<Item = (N, Value<'a>)>>(fields: I) -> Self {
        Self { fields: fields.into_iter().map(|(name, value)| (name.into(), value)).collect() }
    }
}
