//! Reads numbers and times in the text that databases send: no spaces around, and ISO 8601 with a space for the `T`.
//!
//! This is the hot path of a snapshot, and Arrow's parsers would round digits away and refuse years past 9999.

use std::borrow::Cow;

use arrow_schema::{DataType, TimeUnit};

use crate::Value;

const MICROS_PER_SECOND: i64 = 1_000_000;
const MICROS_PER_DAY: i64 = 86_400 * MICROS_PER_SECOND;

/// Reads a value of a type that is not nested. A string or bytes are taken as they are.
///
/// Returns `None` if the type cannot hold the value exactly.
#[inline]
pub fn parse<'a>(text: &'a [u8], data_type: &DataType) -> Option<Value<'a>> {
    let within = |min: i64, max: i64| integer(text).filter(|value| (min..=max).contains(value));
    Some(match data_type {
        DataType::Utf8 | DataType::Binary => Value::Bytes(Cow::Borrowed(text)),
        DataType::Int64 => Value::Integer(integer(text)?),
        DataType::Int32 => Value::Integer(within(i32::MIN.into(), i32::MAX.into())?),
        DataType::Int16 => Value::Integer(within(i16::MIN.into(), i16::MAX.into())?),
        DataType::Int8 => Value::Integer(within(i8::MIN.into(), i8::MAX.into())?),
        DataType::Float32 => Value::Float(str::from_utf8(text).ok()?.parse::<f32>().ok()?.into()),
        DataType::Float64 => Value::Float(str::from_utf8(text).ok()?.parse().ok()?),
        DataType::Decimal128(precision, scale) => Value::Decimal(decimal(text, *precision, *scale)?),
        DataType::Date32 => Value::Integer(date(text)?.into()),
        DataType::Time32(unit) | DataType::Time64(unit) => Value::Integer(ticks(time(text)?, *unit)?),
        DataType::Timestamp(unit, _) => Value::Integer(match text {
            b"infinity" => i64::MAX,
            b"-infinity" => i64::MIN,
            _ => ticks(timestamp(text)?, *unit)?,
        }),
        _ => return None,
    })
}

/// The days since 1970 of a day in the proleptic Gregorian calendar, in which 1 BC is the year 0.
pub fn days_since_1970(year: i64, month: i64, day: i64) -> Option<i64> {
    let is_leap = year % 4 == 0 && (year % 100 != 0 || year % 400 == 0);
    let lengths = [31, 28 + i64::from(is_leap), 31, 30, 31, 30, 31, 31, 30, 31, 30, 31];
    let month = usize::try_from(month).ok()?.checked_sub(1)?;
    if !(1..=*lengths.get(month)?).contains(&day) {
        return None;
    }
    let leap_years_until = |year: i64| year.div_euclid(4) - year.div_euclid(100) + year.div_euclid(400);
    let days_of_years = (year - 1970) * 365 + leap_years_until(year - 1) - leap_years_until(1969);
    Some(days_of_years + lengths[..month].iter().sum::<i64>() + day - 1)
}

fn signed(text: &[u8]) -> (bool, &[u8]) {
    text.strip_prefix(b"-").map_or((false, text), |digits| (true, digits))
}

fn split_at(text: &[u8], separator: u8) -> Option<(&[u8], &[u8])> {
    let at = text.iter().position(|&byte| byte == separator)?;
    Some((&text[..at], &text[at + 1..]))
}

fn digit(byte: u8) -> Option<u8> {
    Some(byte.wrapping_sub(b'0')).filter(|digit| *digit < 10)
}

/// Up to 19 digits, which cannot overflow.
fn unsigned(digits: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&digits.len()) {
        return None;
    }
    digits.iter().try_fold(0, |value, &byte| Some(value * 10 + u64::from(digit(byte)?)))
}

/// A part of a date or a time.
fn part(digits: &[u8]) -> Option<i64> {
    unsigned(digits).filter(|_| digits.len() <= 9).map(|value| value as i64)
}

fn integer(text: &[u8]) -> Option<i64> {
    match signed(text) {
        (true, digits) => 0_i64.checked_sub_unsigned(unsigned(digits)?),
        (false, digits) => unsigned(digits)?.try_into().ok(),
    }
}

fn decimal(text: &[u8], precision: u8, scale: i8) -> Option<i128> {
    let (is_negative, digits) = signed(text);
    let (whole, fraction) = split_at(digits, b'.').unwrap_or((digits, &[]));
    let missing_digits = usize::try_from(scale).ok()?.checked_sub(fraction.len())?;
    let append = |value: u128, &byte: &u8| value.checked_mul(10)?.checked_add(digit(byte)?.into());
    let value = whole.iter().chain(fraction).try_fold(0, append)?.checked_mul(10_u128.pow(missing_digits as u32))?;
    let fits = !whole.is_empty() && value < 10_u128.pow(precision.into());
    fits.then(|| if is_negative { -(value as i128) } else { value as i128 })
}

fn with_era(text: &[u8]) -> (bool, &[u8]) {
    text.strip_suffix(b" BC").map_or((false, text), |rest| (true, rest))
}

fn days(text: &[u8], is_before_christ: bool) -> Option<i64> {
    let (year, &[b'-', m1, m2, b'-', d1, d2]) = text.split_last_chunk()? else { return None };
    let year = if is_before_christ { 1 - part(year)? } else { part(year)? };
    days_since_1970(year, part(&[m1, m2])?, part(&[d1, d2])?)
}

fn date(text: &[u8]) -> Option<i32> {
    match with_era(text) {
        (_, b"infinity") => Some(i32::MAX),
        (_, b"-infinity") => Some(i32::MIN),
        (is_before_christ, text) => days(text, is_before_christ)?.try_into().ok(),
    }
}

/// In microseconds. MySQL's times may be negative, or longer than a day.
fn time(text: &[u8]) -> Option<i64> {
    let (is_negative, text) = signed(text);
    let (hours, rest) = split_at(text, b':')?;
    let (&[m1, m2, b':', s1, s2], fraction) = rest.split_first_chunk()? else { return None };
    let fraction = match fraction {
        [] => 0,
        [b'.', digits @ ..] => part(digits)? * 10_i64.pow(6_usize.checked_sub(digits.len())? as u32),
        _ => return None,
    };
    let micros = (part(hours)? * 3600 + part(&[m1, m2])? * 60 + part(&[s1, s2])?) * MICROS_PER_SECOND + fraction;
    Some(if is_negative { -micros } else { micros })
}

/// In microseconds. The connection is in UTC, so that is the only offset.
fn timestamp(text: &[u8]) -> Option<i64> {
    let (is_before_christ, text) = with_era(text);
    let (day, clock) = split_at(text.strip_suffix(b"+00").unwrap_or(text), b' ')?;
    days(day, is_before_christ)?.checked_mul(MICROS_PER_DAY)?.checked_add(time(clock)?)
}

fn ticks(micros: i64, unit: TimeUnit) -> Option<i64> {
    match unit {
        TimeUnit::Microsecond => Some(micros),
        TimeUnit::Millisecond => (micros % 1000 == 0).then_some(micros / 1000),
        TimeUnit::Second | TimeUnit::Nanosecond => None,
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::types;

    use super::*;

    fn read(data_type: &str, text: &'static str) -> Option<Value<'static>> {
        parse(text.as_bytes(), &types::parse(data_type).unwrap())
    }

    #[test]
    fn every_day_agrees_with_the_date_library() {
        let epoch = jiff::civil::date(1970, 1, 1);
        for day in jiff::civil::date(-801, 1, 1).series(jiff::Span::new().days(13)).take(100_000) {
            let days = days_since_1970(day.year().into(), day.month().into(), day.day().into());
            assert_eq!(days, Some(epoch.duration_until(day).as_secs() / 86_400), "{day}");
        }
    }

    #[test]
    fn the_ends_of_each_range_are_exact() {
        for (data_type, text, expected) in [
            ("bigint", "-9223372036854775808", i64::MIN),
            ("bigint", "9223372036854775807", i64::MAX),
            ("date", "0001-01-01 BC", -719_528),
            ("date", "5874897-12-31", 2_145_042_905),
            ("time", "24:00:00", MICROS_PER_DAY),
            ("time", "-838:59:59.5", -3_020_399_500_000),
            ("timestamp_ltz", "1969-12-31 23:59:59.999999+00", -1),
            ("timestamp(3)", "1970-01-01 00:00:01.25", 1250),
            ("timestamp", "-infinity", i64::MIN),
        ] {
            assert_eq!(read(data_type, text), Some(Value::Integer(expected)), "{text}");
        }
        let digits = "-99999999999999999999999999999999999.999";
        assert_eq!(read("decimal(38,3)", digits), Some(Value::Decimal(1 - 10_i128.pow(38))));
        assert_eq!(read("decimal(5,3)", "0.5"), Some(Value::Decimal(500)));
    }

    #[test]
    fn a_value_that_would_change_is_refused() {
        for (data_type, text) in [
            ("bigint", "9223372036854775808"),
            ("smallint", "32768"),
            ("int", ""),
            ("decimal(5,2)", "NaN"),
            ("decimal(5,2)", "1.234"),
            ("decimal(5,2)", "1000"),
            ("date", "2023-02-29"),
            ("date", "2023-00-00"),
            ("time(3)", "00:00:00.0001"),
            ("timestamp", "294276-12-31 23:59:59"),
            ("timestamp_ltz", "2024-01-01 00:00:00+02"),
        ] {
            assert_eq!(read(data_type, text), None, "{text}");
        }
    }
}
