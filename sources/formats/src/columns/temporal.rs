//! Dates, times and timestamps in each of their spellings, in the proleptic Gregorian calendar.
//!
//! PostgreSQL's infinities become the largest and the smallest value of their column.

use anabranch_api::types;
use arrow_schema::{DataType, TimeUnit};
use jiff::{civil, fmt::temporal::Pieces, tz::Offset};

use super::{Converted, OUT_OF_RANGE, settings::DateOrder, written_time};
use crate::value::Value;

/// MySQL's way to say that there is no date.
pub(crate) const ZERO_DATE: &str = "it is a zero date";
pub(crate) const TOO_PRECISE: &str = "it is more precise than the column";

const SECOND: i128 = 1_000_000_000;
const DAY: i128 = 86_400 * SECOND;
/// The calendar repeats after 400 years, which brings any year into the range of the date library.
const DAYS_PER_CYCLE: i128 = 146_097;
/// What PostgreSQL's JDBC driver makes of `infinity` and `-infinity`.
const INFINITE_DAYS: [i64; 2] = [2_146_033_979, -2_147_472_691];
const INFINITE_MILLISECONDS: [i64; 2] = [9_223_372_036_825_200_000, -9_223_372_036_832_400_000];

pub(crate) fn is_infinite(ticks: i64) -> bool {
    matches!(ticks, i64::MAX | i64::MIN) || INFINITE_MILLISECONDS.contains(&ticks)
}

fn infinity(is_positive: bool, data_type: &DataType) -> Converted<i64> {
    match data_type {
        DataType::Date32 => Ok(if is_positive { i32::MAX } else { i32::MIN }.into()),
        DataType::Timestamp(..) => Ok(if is_positive { i64::MAX } else { i64::MIN }),
        _ => Err(OUT_OF_RANGE),
    }
}

pub(crate) fn date(days: i64) -> Converted<i64> {
    if INFINITE_DAYS.contains(&days) {
        return infinity(days > 0, &DataType::Date32);
    }
    i32::try_from(days).map(i64::from).map_err(|_| OUT_OF_RANGE)
}

/// `own` is the unit of `data_type`.
#[inline]
pub(crate) fn from_ticks(ticks: i64, unit: TimeUnit, own: TimeUnit, data_type: &DataType) -> Converted<i64> {
    if is_infinite(ticks) {
        infinity(ticks > 0, data_type)
    } else if unit == own && !matches!(data_type, DataType::Time32(_)) {
        Ok(ticks)
    } else {
        from_nanoseconds(i128::from(ticks) * nanoseconds_per(unit), data_type)
    }
}

fn nanoseconds_per(unit: TimeUnit) -> i128 {
    10i128.pow(9 - types::precision(unit))
}

pub(crate) fn from_nanoseconds(nanoseconds: i128, data_type: &DataType) -> Converted<i64> {
    if INFINITE_MILLISECONDS.iter().any(|&ticks| i128::from(ticks) * 1_000_000 == nanoseconds) {
        return infinity(nanoseconds > 0, data_type);
    }
    let (per_tick, remainder) = match data_type {
        DataType::Timestamp(unit, _) | DataType::Time32(unit) | DataType::Time64(unit) => {
            (nanoseconds_per(*unit), TOO_PRECISE)
        }
        _ => (DAY, "it has a time of day"),
    };
    if nanoseconds % per_tick != 0 {
        return Err(remainder);
    }
    let ticks = i64::try_from(nanoseconds / per_tick).map_err(|_| OUT_OF_RANGE)?;
    match data_type {
        DataType::Date32 => date(ticks),
        DataType::Time32(_) if i32::try_from(ticks).is_err() => Err(OUT_OF_RANGE),
        _ => Ok(ticks),
    }
}

/// A time with an offset becomes UTC. One without is taken as UTC.
#[inline]
pub(crate) fn from_text(text: &str, data_type: &DataType, order: Option<DateOrder>) -> Converted<i64> {
    from_iso(text, data_type).or_else(|why| {
        let rewritten = match data_type {
            DataType::Time32(_) | DataType::Time64(_) => written_time::time_of_day(text).map(Ok),
            _ => written_time::timestamp(text, order),
        };
        from_iso(&rewritten.ok_or(why)??, data_type)
    })
}

/// ISO 8601, or SQL's form with a space.
fn from_iso(text: &str, data_type: &DataType) -> Converted<i64> {
    let nanoseconds = match (data_type, text) {
        (_, "infinity" | "-infinity") => return infinity(text == "infinity", data_type),
        // The date library would take it for the second before.
        _ if text.contains(":60") => return Err("a leap second cannot be stored"),
        (DataType::Time32(_) | DataType::Time64(_), _) => {
            parse_time(text.strip_suffix('Z').unwrap_or(text)).ok_or("it is not a time such as 23:59:59.999")?
        }
        _ if has_zero_part(text) => return Err(ZERO_DATE),
        (DataType::Date32, _) => {
            let date = parse_timestamp(text.strip_suffix('Z').unwrap_or(text));
            date.map_err(|_| "it is not a date such as 2026-01-31")?.0
        }
        _ => parse_timestamp(text).map(|(local, offset)| local - offset)?,
    };
    from_nanoseconds(nanoseconds, data_type)
}

/// MySQL also allows a date of which only the month or the day is unknown, such as `1984-00-00`.
fn has_zero_part(text: &str) -> bool {
    matches!(text.as_bytes(), [_, _, _, _, b'-', b'0', b'0', b'-', ..] | [_, _, _, _, b'-', _, _, b'-', b'0', b'0', ..])
}

/// MySQL's times can be negative, and have up to 838 hours.
fn parse_time(text: &str) -> Option<i128> {
    let (sign, text) = text.strip_prefix('-').map_or((1, text), |rest| (-1, rest));
    let (clock, fraction) = text.split_once('.').unwrap_or((text, "0"));
    let number = |digits: &str, most| {
        let is_valid = digits.len() <= most && digits.bytes().all(|byte| byte.is_ascii_digit());
        digits.parse::<i128>().ok().filter(|_| is_valid)
    };
    let mut parts = clock.splitn(3, ':');
    let hours = number(parts.next()?, 3)?;
    let minutes = number(parts.next()?, 2)?;
    let seconds = parts.next().map_or((clock == text).then_some(0), |seconds| number(seconds, 2))?;
    let nanoseconds = number(fraction, 9)? * 10i128.pow(9 - fraction.len() as u32);
    (hours <= 838 && minutes < 60 && seconds < 60)
        .then_some(sign * (((hours * 60 + minutes) * 60 + seconds) * SECOND + nanoseconds))
}

/// The wall-clock time and its offset, in nanoseconds.
fn parse_timestamp(text: &str) -> Converted<(i128, i128)> {
    const NOT_A_TIMESTAMP: &str = "it is not a timestamp such as 2026-01-31T23:59:59.999Z";
    // Java gives a sign to years outside 0 to 9999, and as many digits as they need.
    if let Some(digits) = text.strip_prefix(['+', '-']).and_then(|rest| rest.find('-')) {
        let (year, rest) = text.split_at(1 + digits);
        let year: i32 = year.parse().map_err(|_| NOT_A_TIMESTAMP)?;
        let (local, offset) = parse_timestamp(&format!("{:04}{rest}", year.rem_euclid(400)))?;
        return Ok((local + i128::from(year.div_euclid(400)) * DAYS_PER_CYCLE * DAY, offset));
    }
    let pieces = Pieces::parse(text).map_err(|_| NOT_A_TIMESTAMP)?;
    let offset = match pieces.to_numeric_offset() {
        None if pieces.time_zone_annotation().is_some() => return Err("it names a time zone but no offset"),
        offset => offset.map_or(0, Offset::seconds),
    };
    let local = pieces.date().to_datetime(pieces.time().unwrap_or(civil::Time::midnight()));
    Ok((since_1970(local), i128::from(offset) * SECOND))
}

/// Nanoseconds since 1970. It uses civil time, because the library's instants end a day before 9999-12-31, which is a
/// common way to write "never".
fn since_1970(time: civil::DateTime) -> i128 {
    time.duration_since(civil::datetime(1970, 1, 1, 0, 0, 0, 0)).as_nanos()
}

/// An object from Debezium's `time.precision.mode=structured`.
pub(crate) fn from_parts(object: &Value<'_>, data_type: &DataType) -> Converted<i64> {
    const MALFORMED: &str = "it is not a valid date or time in parts";
    let object = object.record().ok().flatten().ok_or(MALFORMED)?;
    let names = ["year", "month", "day", "hour", "minute", "second", "nanos", "offsetSeconds"];
    let parts = names.map(|name| object.get(name));
    match object.text("specialValue").as_str() {
        "POSITIVE_INFINITY" => return infinity(true, data_type),
        "NEGATIVE_INFINITY" => return infinity(false, data_type),
        _ if !object.has("specialValue") && parts.iter().flatten().all(|part| part.integer().is_some()) => {}
        _ => return Err(MALFORMED),
    }
    let [year, month, day, clock @ .., offset] = parts.map(|part| part.and_then(Value::integer).map(i128::from));
    let is_time = matches!(data_type, DataType::Time32(_) | DataType::Time64(_));
    let midnight = match (year, month, day) {
        (None, None, None) if is_time && clock[0].is_some() && offset.is_none() => 0,
        (Some(_), Some(0), Some(0..=31)) | (Some(_), Some(1..=12), Some(0)) if !is_time => return Err(ZERO_DATE),
        (Some(year), Some(month @ 1..=12), Some(day @ 1..=31)) if !is_time => {
            let date = civil::Date::new(year.rem_euclid(400) as i16, month as i8, day as i8).map_err(|_| MALFORMED)?;
            since_1970(date.into()) + year.div_euclid(400) * DAYS_PER_CYCLE * DAY
        }
        _ => return Err(MALFORMED),
    };
    let [hour, minute, second, nanos] = clock.map(Option::unwrap_or_default);
    let seconds = (hour * 60 + minute) * 60 + second - offset.unwrap_or(0);
    from_nanoseconds(midnight + seconds * SECOND + nanos, data_type)
}
