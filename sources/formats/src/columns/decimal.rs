//! Exact decimal numbers, from text and from Kafka Connect's bytes. Nothing here passes through a float.

use base64::{Engine, prelude::BASE64_STANDARD};
use num_bigint::BigInt;

use crate::value::Value;

/// Above PostgreSQL's largest number, which has 147,455 digits.
const MAX_DIGITS: usize = 150_000;
const TOO_LARGE: &str = "it has too many digits";
const NOT_A_NUMBER: &str = "it is not a number";
const NOT_BASE64: &str = "it is not a decimal in base64";

/// `unscaled` times ten to the power of minus `scale`.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Decimal {
    unscaled: i128,
    scale: i64,
}

impl Decimal {
    /// Reads `-12.50` or `1.2E+3`.
    pub(crate) fn from_text(text: &[u8]) -> Result<Self, &'static str> {
        let (mantissa, exponent) = match text.iter().position(|byte| matches!(byte, b'e' | b'E')) {
            Some(at) => (&text[..at], str::from_utf8(&text[at + 1..]).ok().and_then(|e| e.parse::<i32>().ok())),
            None => (text, Some(0)),
        };
        let digits = mantissa.strip_prefix(b"-").or_else(|| mantissa.strip_prefix(b"+")).unwrap_or(mantissa);
        let mut parts = digits.splitn(2, |&byte| byte == b'.');
        let whole = parts.next().unwrap_or_default();
        let fraction = parts.next().unwrap_or_default();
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

    /// Reads a big-endian two's-complement integer of 1 to 16 bytes.
    #[inline]
    pub(crate) fn from_bytes(bytes: &[u8], scale: i32) -> Option<Self> {
        let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
        wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
        Some(Self { unscaled: i128::from_be_bytes(wide), scale: scale.into() })
    }

    /// Reads base64 of such an integer, of any length.
    pub(crate) fn from_base64(text: &[u8], scale: i32) -> Result<Self, &'static str> {
        let mut bytes = [0; 18];
        let length = BASE64_STANDARD.decode_slice(text, &mut bytes).unwrap_or(0);
        match Self::from_bytes(&bytes[..length], scale) {
            Some(decimal) => Ok(decimal),
            None => Self::from_text(base64_to_text(text, scale)?.as_bytes()),
        }
    }

    /// How many digits it needs before and after the decimal point.
    pub(crate) fn digits(self) -> (i64, i64) {
        let all = self.unscaled.unsigned_abs().checked_ilog10().map_or(0, |log| i64::from(log) + 1);
        ((all - self.scale).max(0), self.scale.max(0))
    }

    /// The unscaled value at `scale`, if that loses no digit and needs at most `precision` of them.
    pub(crate) fn rescale(self, precision: u8, scale: i8) -> Result<i128, &'static str> {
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
pub(crate) fn base64_to_text(text: &[u8], scale: i32) -> Result<String, &'static str> {
    bytes_to_text(&BASE64_STANDARD.decode(text).map_err(|_| NOT_BASE64)?, scale)
}

pub(crate) fn bytes_to_text(bytes: &[u8], scale: i32) -> Result<String, &'static str> {
    if bytes.is_empty() {
        return Err(NOT_A_NUMBER);
    }
    if bytes.len() > MAX_DIGITS / 2 || scale.unsigned_abs() as usize > MAX_DIGITS {
        return Err(TOO_LARGE);
    }
    let mut digits = BigInt::from_signed_bytes_be(bytes).magnitude().to_string();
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
pub(crate) fn variable_to_text(object: &Value<'_>) -> Option<Result<String, &'static str>> {
    let object = object.record().ok()?.filter(|object| object.fields.len() == 2)?;
    let scale = i32::try_from(object.integer("scale")?).ok()?;
    Some(object.get("value")?.bytes().ok_or(NOT_BASE64).and_then(|bytes| bytes_to_text(&bytes, scale)))
}
