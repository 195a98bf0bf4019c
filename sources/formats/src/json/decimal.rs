//! Exact decimal numbers, from text and from Kafka Connect's bytes. Nothing here passes through a float.

use base64::{Engine, prelude::BASE64_STANDARD};
use jiter::{Jiter, NumberInt};
use num_bigint::BigInt;

/// Above PostgreSQL's largest number, which has 147,455 digits.
const MAX_DIGITS: usize = 150_000;
const TOO_LARGE: &str = "it has too many digits";
const NOT_A_NUMBER: &str = "it is not a number";
const NOT_BASE64: &str = "it is not a decimal in base64";

/// `unscaled` times ten to the power of minus `scale`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) struct Decimal {
    unscaled: i128,
    scale: i64,
}

impl Decimal {
    /// Reads `-12.50` or `1.2E+3`.
    pub(super) fn from_text(text: &[u8]) -> Result<Self, &'static str> {
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok().and_then(|e| e.parse::<i32>().ok())),
            None => (text, Some(0)),
        };
        let digits = mantissa.strip_prefix(b"-").or_else(|| mantissa.strip_prefix(b"+")).unwrap_or(mantissa);
        let mut parts = digits.splitn(2, |&byte| byte == b'.');
        let (whole, fraction) = (parts.next().unwrap_or_default(), parts.next().unwrap_or_default());
        if whole.len() + fraction.len() == 0 || !whole.iter().chain(fraction).all(u8::is_ascii_digit) {
            return Err(NOT_A_NUMBER);
        }
        let fraction = &fraction[..fraction.iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1)];
        let append = |value: i128, digit: &u8| value.checked_mul(10)?.checked_add(i128::from(digit - b'0'));
        let magnitude = whole.iter().chain(fraction).try_fold(0, append).ok_or(TOO_LARGE)?;
        Ok(Self {
            unscaled: if mantissa.starts_with(b"-") { -magnitude } else { magnitude },
            scale: fraction.len() as i64 - i64::from(exponent.ok_or(NOT_A_NUMBER)?),
        })
    }

    /// Reads base64 of a big-endian two's-complement integer.
    pub(super) fn from_base64(text: &[u8], scale: i32) -> Result<Self, &'static str> {
        let mut bytes = [0; 18];
        match BASE64_STANDARD.decode_slice(text, &mut bytes) {
            Ok(length @ 1..=16) => {
                let mut wide = [if bytes[0] >= 0x80 { 0xff } else { 0 }; 16];
                wide[16 - length..].copy_from_slice(&bytes[..length]);
                Ok(Self { unscaled: i128::from_be_bytes(wide), scale: scale.into() })
            }
            _ => Self::from_text(base64_to_text(text, scale)?.as_bytes()),
        }
    }

    /// The unscaled value at `scale`, if that loses no digit and needs at most `precision` of them.
    pub(super) fn rescale(self, precision: u8, scale: i8) -> Result<i128, &'static str> {
        let shift = i64::from(scale) - self.scale;
        let power = u32::try_from(shift.unsigned_abs()).ok().and_then(|shift| 10i128.checked_pow(shift));
        let unscaled = match power {
            _ if self.unscaled == 0 => 0,
            _ if shift >= 0 => power.and_then(|power| self.unscaled.checked_mul(power)).ok_or(TOO_LARGE)?,
            Some(power) if self.unscaled % power == 0 => self.unscaled / power,
            _ if scale == 0 => return Err("it has a fraction"),
            _ => return Err("it has too many decimal places"),
        };
        if unscaled.unsigned_abs() < 10u128.pow(precision.into()) { Ok(unscaled) } else { Err(TOO_LARGE) }
    }
}

/// A base64 decimal of any size in plain notation, with all of its scale.
pub(super) fn base64_to_text(text: &[u8], scale: i32) -> Result<String, &'static str> {
    if text.len() > MAX_DIGITS || scale.unsigned_abs() as usize > MAX_DIGITS {
        return Err(TOO_LARGE);
    }
    let bytes = BASE64_STANDARD.decode(text).ok().filter(|bytes| !bytes.is_empty()).ok_or(NOT_BASE64)?;
    let mut digits = BigInt::from_signed_bytes_be(&bytes).magnitude().to_string();
    let places = scale.unsigned_abs() as usize;
    if scale > 0 {
        digits.insert_str(0, &"0".repeat((places + 1).saturating_sub(digits.len())));
        digits.insert(digits.len() - places, '.');
    } else if digits != "0" {
        digits.push_str(&"0".repeat(places));
    }
    Ok(if bytes[0] >= 0x80 { format!("-{digits}") } else { digits })
}

/// The text of Debezium's `{"scale": 2, "value": "AQ=="}`, or `None` if the object has another shape.
pub(super) fn variable_to_text(object: &[u8]) -> Option<Result<String, &'static str>> {
    let mut parser = Jiter::new(object);
    let (mut scale, mut value) = (None, None);
    let mut key = parser.next_object().ok()?;
    while let Some(name) = key {
        match name {
            "scale" => scale = parser.next_int().ok().and_then(|NumberInt::Int(scale)| i32::try_from(scale).ok()),
            "value" => value = Some(parser.next_str().ok()?.to_owned()),
            _ => return None,
        }
        key = parser.next_key().ok()?;
    }
    Some(base64_to_text(value?.as_bytes(), scale?))
}
