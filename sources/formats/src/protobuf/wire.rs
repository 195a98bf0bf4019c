//! Protobuf's binary encoding, and the indexes that Confluent's framing puts in front of it.

pub(super) use prost_reflect::prost_types::field_descriptor_proto::Type as Scalar;

use crate::{
    fault::Fault,
    value::Value,
    varint::{self, zigzag},
};

/// `protoc` allows no deeper nesting of declarations.
const MAX_INDEXES: u64 = 32;

/// A value as the message has it, before its field's type is applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Raw<'a> {
    Varint(u64),
    Four([u8; 4]),
    Eight([u8; 8]),
    /// A string, bytes, packed numbers, or the fields of a message or a group.
    Bytes(&'a [u8]),
}

/// The lowest three bits of a tag.
mod wire_type {
    pub(super) const VARINT: u64 = 0;
    pub(super) const EIGHT: u64 = 1;
    pub(super) const BYTES: u64 = 2;
    pub(super) const GROUP: u64 = 3;
    pub(super) const END_OF_GROUP: u64 = 4;
    pub(super) const FOUR: u64 = 5;
}

#[cold]
pub(super) fn malformed(cause: &str) -> Fault {
    Fault::new(format!("malformed Protobuf: {cause}"))
}

#[cold]
pub(super) fn of_another_type() -> Fault {
    malformed("it is not encoded as the type that its schema gives it")
}

#[cold]
fn cut_short() -> Fault {
    malformed("it ends within a value")
}

#[inline]
fn varint(input: &mut &[u8]) -> Result<u64, Fault> {
    varint::read(input).map_err(malformed)
}

#[inline]
fn array<const N: usize>(input: &mut &[u8]) -> Result<[u8; N], Fault> {
    let (array, rest) = input.split_first_chunk().ok_or_else(cut_short)?;
    *input = rest;
    Ok(*array)
}

/// The next field's number and value.
#[inline]
pub(super) fn field<'a>(input: &mut &'a [u8]) -> Result<(u32, Raw<'a>), Fault> {
    let tag = varint(input)?;
    let number = u32::try_from(tag >> 3).ok().filter(|&number| number > 0);
    let number = number.ok_or_else(|| malformed("a field has an impossible number"))?;
    let raw = if tag & 7 == wire_type::GROUP { group(input, tag)? } else { raw(input, tag & 7)? };
    Ok((number, raw))
}

#[inline]
fn raw<'a>(input: &mut &'a [u8], kind: u64) -> Result<Raw<'a>, Fault> {
    Ok(match kind {
        wire_type::VARINT => Raw::Varint(varint(input)?),
        wire_type::EIGHT => Raw::Eight(array(input)?),
        wire_type::FOUR => Raw::Four(array(input)?),
        wire_type::BYTES => {
            let length = usize::try_from(varint(input)?).unwrap_or(usize::MAX);
            Raw::Bytes(input.split_off(..length).ok_or_else(cut_short)?)
        }
        _ => return Err(malformed("a field has an impossible encoding")),
    })
}

/// A group of proto2 is a message that has a closing tag in place of a length.
#[cold]
fn group<'a>(input: &mut &'a [u8], opening_tag: u64) -> Result<Raw<'a>, Fault> {
    let start = *input;
    let mut inner_groups = 0_usize;
    loop {
        let content = &start[..start.len() - input.len()];
        let tag = varint(input)?;
        match tag & 7 {
            wire_type::GROUP => inner_groups += 1,
            wire_type::END_OF_GROUP if inner_groups > 0 => inner_groups -= 1,
            wire_type::END_OF_GROUP if tag >> 3 == opening_tag >> 3 => return Ok(Raw::Bytes(content)),
            other => drop(raw(input, other)?),
        }
    }
}

#[inline]
pub(super) fn unsigned(value: u64) -> Value<'static> {
    i64::try_from(value).map_or_else(|_| Value::Digits(value.to_string()), Value::Integer)
}

/// As in every reader of Protobuf, a type of 32 bits takes the lower half of a varint.
#[inline]
pub(super) fn read(scalar: Scalar, raw: Raw<'_>) -> Result<Value<'_>, Fault> {
    Ok(match (scalar, raw) {
        (Scalar::Int64, Raw::Varint(value)) => Value::Integer(value as i64),
        (Scalar::Int32, Raw::Varint(value)) => Value::Integer((value as i32).into()),
        (Scalar::Uint32, Raw::Varint(value)) => Value::Integer((value as u32).into()),
        (Scalar::Uint64, Raw::Varint(value)) => unsigned(value),
        (Scalar::Sint32, Raw::Varint(value)) => Value::Integer(zigzag((value as u32).into())),
        (Scalar::Sint64, Raw::Varint(value)) => Value::Integer(zigzag(value)),
        (Scalar::Bool, Raw::Varint(value)) => Value::Boolean(value != 0),
        (Scalar::Fixed32, Raw::Four(bytes)) => Value::Integer(u32::from_le_bytes(bytes).into()),
        (Scalar::Sfixed32, Raw::Four(bytes)) => Value::Integer(i32::from_le_bytes(bytes).into()),
        (Scalar::Float, Raw::Four(bytes)) => Value::Float(f32::from_le_bytes(bytes)),
        (Scalar::Fixed64, Raw::Eight(bytes)) => unsigned(u64::from_le_bytes(bytes)),
        (Scalar::Sfixed64, Raw::Eight(bytes)) => Value::Integer(i64::from_le_bytes(bytes)),
        (Scalar::Double, Raw::Eight(bytes)) => Value::Double(f64::from_le_bytes(bytes)),
        (Scalar::Bytes, Raw::Bytes(bytes)) => Value::Bytes(bytes.into()),
        (Scalar::String, Raw::Bytes(bytes)) => {
            Value::Text(str::from_utf8(bytes).map_err(|_| malformed("a string is not UTF-8"))?.into())
        }
        _ => return Err(of_another_type()),
    })
}

/// The next value of a packed list, which is one run of values without tags.
#[inline]
pub(super) fn unpack<'a>(scalar: Scalar, run: &mut &'a [u8]) -> Result<Raw<'a>, Fault> {
    let kind = match scalar {
        Scalar::Fixed32 | Scalar::Sfixed32 | Scalar::Float => wire_type::FOUR,
        Scalar::Fixed64 | Scalar::Sfixed64 | Scalar::Double => wire_type::EIGHT,
        _ => wire_type::VARINT,
    };
    raw(run, kind)
}

/// Splits what follows a schema's id into the indexes of the message's type, and its fields.
#[inline]
pub(crate) fn split_indexes(rest: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    let mut fields = rest;
    for _ in 0..index(&mut fields, MAX_INDEXES)? {
        index(&mut fields, i32::MAX as u64)?;
    }
    Ok(rest.split_at(rest.len() - fields.len()))
}

/// The position of a message in its file, then of one that is declared within that, and so on.
pub(super) fn indexes(mut encoded: &[u8]) -> Result<Vec<usize>, Fault> {
    match index(&mut encoded, MAX_INDEXES)? {
        // This is short for the first message.
        0 => Ok(vec![0]),
        count => (0..count).map(|_| index(&mut encoded, i32::MAX as u64)).collect(),
    }
}

#[inline]
fn index(input: &mut &[u8], most: u64) -> Result<usize, Fault> {
    let index = varint(input).ok().and_then(|value| u64::try_from(zigzag(value)).ok()).filter(|&index| index <= most);
    let cause = "malformed message: no message indexes follow the id of its schema, as Confluent frames Protobuf";
    index.map(|index| index as usize).ok_or_else(|| Fault::new(cause))
}
