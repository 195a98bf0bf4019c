//! Numbers: their types, their text, and decimal rounding.

use std::fmt::{self, Write};
use std::sync::Arc;

use arrow_array::{ArrayRef, Float64Array};
use arrow_buffer::i256;
use arrow_schema::DataType;

use crate::rows::{OUT_OF_RANGE, Row, Stop, exact_array};

pub(crate) const NOT_A_NUMBER: Stop = Stop::Fail("the text is not a number");

pub(crate) fn is_number(data_type: &DataType) -> bool {
    is_float(data_type) || digits(data_type).is_some()
}

pub(crate) fn is_float(data_type: &DataType) -> bool {
    matches!(data_type, DataType::Float32 | DataType::Float64)
}

/// The precision and scale of a decimal, or of the decimal that holds an integer type.
pub(crate) fn digits(data_type: &DataType) -> Option<(i32, i32)> {
    Some(match *data_type {
        DataType::Int8 => (3, 0),
        DataType::Int16 => (5, 0),
        DataType::Int32 => (10, 0),
        DataType::Int64 => (19, 0),
        DataType::Decimal128(precision, scale @ 0..) => (precision.into(), scale.into()),
        _ => return None,
    })
}

pub(crate) fn scale(data_type: &DataType) -> i32 {
    digits(data_type).map_or(0, |(_, scale)| scale)
}

pub(crate) fn decimal(precision: i32, scale: i32) -> DataType {
    DataType::Decimal128(precision.clamp(1, 38) as u8, scale as i8)
}

/// The type that holds the numbers of two types, as well as 38 digits allow.
pub(crate) fn common_type(left: &DataType, right: &DataType) -> DataType {
    match (digits(left), digits(right)) {
        (Some((p1, _)), Some((p2, _))) if left.is_integer() && right.is_integer() => {
            if p1 >= p2 { left } else { right }.clone()
        }
        (Some((p1, s1)), Some((p2, s2))) => {
            let whole = (p1 - s1).max(p2 - s2);
            let scale = s1.max(s2).min(38 - whole);
            decimal(whole + scale, scale)
        }
        _ if [left, right].iter().all(|side| side.is_integer() || **side == DataType::Float32) => DataType::Float32,
        _ => DataType::Float64,
    }
}

pub(crate) fn literal(text: &str) -> Option<ArrayRef> {
    if text.contains('E') {
        let value = text.parse().ok().filter(|value: &f64| value.is_finite())?;
        return Some(Arc::new(Float64Array::from(vec![value])));
    }
    let (whole, fraction) = text.trim_start_matches('-').split_once('.').unwrap_or((text.trim_start_matches('-'), ""));
    let (precision, scale) = ((whole.len() + fraction.len()) as i32, fraction.len() as i32);
    let value = parse(text, scale, Rounding::Down).ok().filter(|_| precision <= 38)?;
    let data_type = match scale {
        0 if i32::try_from(value).is_ok() => DataType::Int32,
        0 if i64::try_from(value).is_ok() => DataType::Int64,
        _ => decimal(precision, scale),
    };
    Some(exact_array(&data_type, &[Some(value)]))
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rounding {
    /// A half goes away from zero.
    HalfUp,
    /// Towards zero.
    Down,
    Floor,
    Ceiling,
}

/// Ten to a power from 0 to 76.
pub(crate) fn power_of_ten(exponent: i32) -> i256 {
    let exponent = exponent.clamp(0, 76) as u32;
    let low = i256::from_i128(10_i128.pow(exponent.min(38)));
    if exponent <= 38 { low } else { low.wrapping_mul(i256::from_i128(10_i128.pow(exponent - 38))) }
}

/// The divisor is not zero.
pub(crate) fn divide(dividend: i256, divisor: i256, rounding: Rounding) -> i256 {
    let quotient = dividend.wrapping_div(divisor);
    let rest = dividend.wrapping_sub(quotient.wrapping_mul(divisor)).wrapping_abs();
    let is_negative = dividend.is_negative() != divisor.is_negative();
    let goes_away_from_zero = match rounding {
        _ if rest == i256::ZERO => false,
        Rounding::HalfUp => rest >= divisor.wrapping_abs().wrapping_sub(rest),
        Rounding::Down => false,
        Rounding::Floor => is_negative,
        Rounding::Ceiling => !is_negative,
    };
    let away = if is_negative { i256::MINUS_ONE } else { i256::ONE };
    if goes_away_from_zero { quotient.wrapping_add(away) } else { quotient }
}

/// Gives a number that has `from` digits after its point `to` such digits.
pub(crate) fn rescale(value: i256, from: i32, to: i32, rounding: Rounding) -> Row<i128> {
    let scaled = match to - from {
        0 => Some(value),
        more @ 1.. => value.checked_mul(power_of_ten(more)),
        fewer => Some(divide(value, power_of_ten(-fewer), rounding)),
    };
    scaled.and_then(i256::to_i128).ok_or(OUT_OF_RANGE)
}

/// Reads a number such as `-1.5` or `2e3`, and gives it with `scale` digits after its point.
pub(crate) fn parse(text: &str, scale: i32, rounding: Rounding) -> Row<i128> {
    let (mantissa, exponent) = match text.split_once(['e', 'E']) {
        Some((mantissa, exponent)) => (mantissa, exponent.parse::<i32>().map_err(|_| NOT_A_NUMBER)?),
        None => (text, 0),
    };
    let unsigned = mantissa.strip_prefix(['-', '+']).unwrap_or(mantissa);
    let (whole, fraction) = unsigned.split_once('.').unwrap_or((unsigned, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if digits().next().is_none() || !digits().all(|digit| digit.is_ascii_digit()) {
        return Err(NOT_A_NUMBER);
    }
    let kept = whole.len() as i64 + i64::from(exponent) + i64::from(scale);
    let Ok(kept) = usize::try_from(kept) else { return Ok(0) };
    // After 39 zeros any number but 0 has overflowed.
    let mut padded = digits().chain([b'0'; 39]).map(|digit| i128::from(digit - b'0'));
    let value = padded.by_ref().take(kept).try_fold(0_i128, |value, digit| value.checked_mul(10)?.checked_add(digit));
    let carry = rounding == Rounding::HalfUp && padded.next().is_some_and(|digit| digit >= 5);
    let value = value.and_then(|value| value.checked_add(carry.into())).ok_or(OUT_OF_RANGE)?;
    Ok(if mantissa.starts_with('-') { -value } else { value })
}

/// Goes by the shortest text of the float, as Java's `BigDecimal.valueOf` does. So 1.005 rounds to 1.01.
pub(crate) fn from_float(value: f64, scale: i32, rounding: Rounding) -> Row<i128> {
    if value.is_finite() { parse(&format!("{value:e}"), scale, rounding) } else { Err(OUT_OF_RANGE) }
}

/// The nearest double.
pub(crate) fn to_float(value: i128, scale: i32) -> f64 {
    match scale {
        0 => value as f64,
        // Both are exact as doubles, so the quotient is rounded only once.
        1..=22 if value.unsigned_abs() < 1 << 53 => value as f64 / 10_i128.pow(scale as u32) as f64,
        _ => format!("{value}e{}", -scale).parse().unwrap_or(f64::NAN),
    }
}

pub(crate) fn push(out: &mut String, text: fmt::Arguments) {
    // Writing to a string cannot fail.
    let _ = out.write_fmt(text);
}

pub(crate) fn push_exact(out: &mut String, value: i128, scale: i32) {
    let sign = if value < 0 { "-" } else { "" };
    let width = scale as usize + 1;
    push(out, format_args!("{sign}{:0width$}", value.unsigned_abs()));
    if scale > 0 {
        out.insert(out.len() - scale as usize, '.');
    }
}

/// Java's form: `0.001` to `9999999.0` plainly, and the rest as `1.0E7`.
pub(crate) fn push_float<T: Copy + Into<f64> + fmt::Display + fmt::UpperExp>(out: &mut String, value: T) {
    let wide: f64 = value.into();
    let start = out.len();
    match wide.abs() {
        f64::INFINITY => return out.push_str(if wide < 0.0 { "-Infinity" } else { "Infinity" }),
        size if size.is_nan() => return out.push_str("NaN"),
        0.0 | 1e-3..1e7 => push(out, format_args!("{value}")),
        _ => push(out, format_args!("{value:E}")),
    }
    if !out[start..].contains('.') {
        let end = out[start..].find('E').map_or(out.len(), |length| start + length);
        out.insert_str(end, ".0");
    }
}
