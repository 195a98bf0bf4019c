//! Record keys, partition paths and buckets, spelled as Spark's Hudi spells them.

pub mod ambiguous;
mod partitioning;
pub mod time;

use std::fmt::Write;

use anabranch_api::json_rows;
use arrow_array::{Array, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};

pub use self::partitioning::{Partitioning, can_partition, passes_for_null};
use crate::options::BucketHash;

const NULL: &str = "__null__";
const EMPTY: &str = "__empty__";

/// Appends the text of a value in its stored type. Appends nothing for null.
#[inline]
pub fn push_text(out: &mut String, array: &dyn Array, row: usize) {
    if array.is_null(row) {
        return;
    }
    let mut push_integer = |value: i64| out.push_str(itoa::Buffer::new().format(value));
    match array.data_type() {
        DataType::Int64 => push_integer(array.as_primitive::<Int64Type>().value(row)),
        DataType::Int32 => push_integer(array.as_primitive::<Int32Type>().value(row).into()),
        DataType::Timestamp(TimeUnit::Millisecond, _) => {
            push_integer(array.as_primitive::<TimestampMillisecondType>().value(row));
        }
        DataType::Timestamp(..) => push_integer(array.as_primitive::<TimestampMicrosecondType>().value(row)),
        DataType::Utf8 => out.push_str(array.as_string::<i32>().value(row)),
        DataType::Boolean => out.push_str(if array.as_boolean().value(row) { "true" } else { "false" }),
        DataType::Date32 => out.push_str(&json_rows::date_text(array.as_primitive::<Date32Type>().value(row).into())),
        DataType::Decimal128(_, scale) => push_decimal(out, array.as_primitive::<Decimal128Type>().value(row), *scale),
        DataType::Float32 => drop(write!(out, "{:?}", array.as_primitive::<Float32Type>().value(row))),
        DataType::Float64 => drop(write!(out, "{:?}", array.as_primitive::<Float64Type>().value(row))),
        DataType::Binary => array.as_binary::<i32>().value(row).iter().for_each(|byte| _ = write!(out, "{byte:02x}")),
        _ => {}
    }
}

/// As Java's `BigDecimal.toString`, which turns to scientific notation below one millionth.
fn push_decimal(out: &mut String, unscaled: i128, scale: i8) {
    let digits = unscaled.unsigned_abs().to_string();
    let exponent = digits.len() as i32 - 1 - i32::from(scale);
    if exponent >= -6 {
        return out.push_str(&json_rows::decimal_text(unscaled, scale));
    }
    let sign = if unscaled < 0 { "-" } else { "" };
    let (first, rest) = digits.split_at(1);
    let _ = write!(out, "{sign}{first}{}{rest}E{exponent}", if rest.is_empty() { "" } else { "." });
}

/// Replaces `out` with a record key. Returns false if every part is null or empty, which Hudi does not allow.
#[inline]
pub fn record_key(out: &mut String, parts: &[(&str, &dyn Array)], with_names: bool, row: usize) -> bool {
    out.clear();
    if let ([(_, array)], false) = (parts, with_names) {
        push_text(out, *array, row);
        return !out.is_empty();
    }
    let mut has_value = false;
    for (name, array) in parts {
        out.extend([if out.is_empty() { "" } else { "," }, name, ":"]);
        let before = out.len();
        push_text(out, *array, row);
        match out.len() > before {
            true => has_value = true,
            false => out.push_str(if array.is_null(row) { NULL } else { EMPTY }),
        }
    }
    has_value
}

/// A bucket index, which finds a key's file group by a hash.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Buckets {
    pub count: u32,
    pub hash_fields: Vec<String>,
    pub rule: BucketHash,
}

impl Buckets {
    /// The bucket of a record key. Java's writers parse the values back out of the record key, and hash the list of
    /// them.
    #[inline]
    pub fn of(&self, key: &str) -> u32 {
        let hash = match self.rule {
            _ if !key.contains(':') => None,
            BucketHash::Hudi0_15 => Some(self.hash_as_0_15(key)),
            BucketHash::Hudi1_2 => self.hash_as_1_2(key),
        };
        (hash.unwrap_or_else(|| add_to_list(1, key)) & 0x7fff_ffff) % self.count
    }

    fn add_field(&self, hash: u32, name: &str, value: &str) -> Option<u32> {
        // The null element and the empty string both hash to 0.
        let value = if value == NULL || value == EMPTY { "" } else { value };
        self.hash_fields.iter().any(|field| field == name).then(|| add_to_list(hash, value))
    }

    fn hash_as_0_15(&self, key: &str) -> u32 {
        key.trim_end_matches(',').split(',').fold(1, |hash, part| match part.split_once(':') {
            Some((name, value)) => self.add_field(hash, name, value).unwrap_or(hash),
            None => add_to_list(hash, part),
        })
    }

    fn hash_as_1_2(&self, key: &str) -> Option<u32> {
        let mut hash = None;
        let mut rest = Some(key).filter(|key| key.contains(','))?;
        while let Some((name, after)) = rest.split_once(':') {
            let next_colon = after.find(',').and_then(|comma| Some(comma + after[comma..].find(':')?));
            let end = next_colon.and_then(|colon| after[..colon].rfind(','));
            hash = self.add_field(hash.unwrap_or(1), name, &after[..end.unwrap_or(after.len())]).or(hash);
            rest = end.map_or("", |end| &after[end + 1..]);
        }
        hash
    }
}

/// Java's `List.hashCode` over `String.hashCode`.
#[inline]
fn add_to_list(hash: u32, element: &str) -> u32 {
    let step = |hash: u32, unit: u32| hash.wrapping_mul(31).wrapping_add(unit);
    step(hash, element.encode_utf16().map(u32::from).fold(0, step))
}

/// Bounds on a set of record keys, in an order that is numeric for integers. It lets look-ups pass over files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct KeyRange {
    pub first: u128,
    pub last: u128,
}

impl KeyRange {
    pub const EMPTY: Self = Self { first: u128::MAX, last: 0 };
    pub(crate) const ALL: Self = Self { first: 0, last: u128::MAX };

    /// A key's place in that order: by its length, and then by its first 15 bytes.
    #[inline]
    pub fn ordinal(key: &str) -> u128 {
        let mut bytes = [0; 16];
        bytes[0] = key.len().min(255) as u8;
        bytes[1..].iter_mut().zip(key.bytes()).for_each(|(slot, byte)| *slot = byte);
        u128::from_be_bytes(bytes)
    }

    #[inline]
    pub fn add(&mut self, key: &str) {
        let ordinal = Self::ordinal(key);
        self.merge(Self { first: ordinal, last: ordinal });
    }

    #[inline]
    pub fn contains(self, ordinal: u128) -> bool {
        self.first <= ordinal && ordinal <= self.last
    }

    #[inline]
    pub fn merge(&mut self, other: Self) {
        *self = Self { first: self.first.min(other.first), last: self.last.max(other.last) };
    }

    /// The stored form, with its version.
    pub(crate) fn encode(self) -> String {
        format!("1 {:x} {:x}", self.first, self.last)
    }

    pub(crate) fn decode(text: &str) -> Option<Self> {
        let (first, last) = text.strip_prefix("1 ")?.split_once(' ')?;
        Some(Self { first: u128::from_str_radix(first, 16).ok()?, last: u128::from_str_radix(last, 16).ok()? })
    }
}
