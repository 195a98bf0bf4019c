//! Prints rows as JSON lines, the same way for every sink.
//!
//! Decimals are strings, dates and times are ISO 8601, and binary is base64.
//!
//! The output is a `Vec` rather than any writer, so that this code is compiled once, at this crate's optimisation level.

use std::{
    io::{self, Write},
    sync::Arc,
};

use arrow_array::{Array, ArrayRef, BinaryArray, RecordBatch, builder::BinaryBuilder, cast::AsArray, types::*};
use arrow_schema::{DataType, Fields, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::{SignedDuration, civil};

use crate::{Error, Misfit, Result, types};

pub fn write(out: &mut Vec<u8>, rows: &RecordBatch) -> io::Result<()> {
    for row in 0..rows.num_rows() {
        write_object(out, rows.schema_ref().fields(), rows.columns(), row)?;
        out.write_all(b"\n")?;
    }
    Ok(())
}

/// The `key` of each row as JSON. The text stays the same when an integer or a string changes its type.
pub fn keys(rows: &RecordBatch, key: &[String]) -> Result<Vec<String>> {
    let index = |name: &String| {
        rows.schema_ref().index_of(name).map_err(|_| Error::failed(format!("the rows lack the key column `{name}`")))
    };
    let keys = rows.project(&key.iter().map(index).collect::<Result<Vec<_>>>()?)?;
    let mut lines = Vec::new();
    write(&mut lines, &keys).map_err(Error::internal)?;
    Ok(String::from_utf8_lossy(&lines).lines().map(str::to_owned).collect())
}

/// Each value of a column as the bytes of its JSON. A null stays null.
pub fn print_column(array: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let mut texts = BinaryBuilder::new();
    let mut text = Vec::new();
    for row in 0..array.len() {
        text.clear();
        write_value(&mut text, array, row).map_err(|cause| Misfit { row, cause: cause.to_string() })?;
        texts.append_option(array.is_valid(row).then_some(&text));
    }
    Ok(Arc::new(texts.finish()))
}

/// An unscaled decimal in plain notation.
pub fn decimal_text(unscaled: i128, scale: i8) -> String {
    Decimal128Type::format_decimal(unscaled, u8::MAX, scale)
}

/// Days since 1970 as an ISO 8601 date. Years outside 0 to 9999 have a sign.
pub fn date_text(days: i64) -> String {
    // The calendar repeats every 400 years, which brings any day into the range of the date library.
    const DAYS_PER_CYCLE: i64 = 146_097;
    let date = civil::date(1970, 1, 1).saturating_add(SignedDuration::from_hours(24 * days.rem_euclid(DAYS_PER_CYCLE)));
    let year = i64::from(date.year()) + 400 * days.div_euclid(DAYS_PER_CYCLE);
    let year = if (0..=9999).contains(&year) { format!("{year:04}") } else { format!("{year:+05}") };
    format!("{year}-{:02}-{:02}", date.month(), date.day())
}

/// MySQL's times can be negative or longer than a day.
pub(crate) fn time_text(ticks: i64, unit: TimeUnit) -> String {
    let digits = types::precision(unit);
    let seconds = ticks.unsigned_abs() / 10u64.pow(digits);
    let fraction = ticks.unsigned_abs() % 10u64.pow(digits);
    let sign = if ticks < 0 { "-" } else { "" };
    let text = format!("{sign}{:02}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60);
    if fraction == 0 { text } else { format!("{text}.{fraction:0width$}", width = digits as usize) }
}

fn timestamp_text(ticks: i64, unit: TimeUnit, utc: bool) -> String {
    let day = 86_400 * 10i64.pow(types::precision(unit));
    let zone = if utc { "Z" } else { "" };
    format!("{}T{}{zone}", date_text(ticks.div_euclid(day)), time_text(ticks.rem_euclid(day), unit))
}

fn write_object(out: &mut Vec<u8>, fields: &Fields, columns: &[ArrayRef], row: usize) -> io::Result<()> {
    out.write_all(b"{")?;
    for (index, (field, column)) in fields.iter().zip(columns).enumerate() {
        write_key(out, index, field.name())?;
        // An `Arc<dyn Array>` is an array too, but through it each call is dispatched twice.
        let column: &dyn Array = column.as_ref();
        match column.as_any().downcast_ref::<BinaryArray>().filter(|_| *types::logical(field) == DataType::Utf8) {
            Some(raw) if raw.is_valid(row) => write_raw_text(out, raw.value(row))?,
            _ => write_value(out, column, row)?,
        }
    }
    out.write_all(b"}")
}

/// A JSON string cannot hold bytes that are not UTF-8.
fn write_raw_text(out: &mut Vec<u8>, bytes: &[u8]) -> io::Result<()> {
    match std::str::from_utf8(bytes) {
        Ok(text) => Ok(serde_json::to_writer(out, text)?),
        Err(_) => write!(out, r#"{{"base64":"{}"}}"#, BASE64_STANDARD.encode(bytes)),
    }
}

fn write_key(out: &mut Vec<u8>, index: usize, name: &str) -> io::Result<()> {
    out.write_all(if index == 0 { b"" } else { b"," })?;
    serde_json::to_writer(&mut *out, name)?;
    out.write_all(b":")
}

fn write_float(out: &mut Vec<u8>, value: impl Into<f64> + Copy + serde::Serialize) -> io::Result<()> {
    match value.into() {
        f64::INFINITY => out.write_all(b"\"Infinity\""),
        f64::NEG_INFINITY => out.write_all(b"\"-Infinity\""),
        other if other.is_nan() => out.write_all(b"\"NaN\""),
        _ => Ok(serde_json::to_writer(out, &value)?),
    }
}

/// One cell.
pub fn write_value(out: &mut Vec<u8>, array: &dyn Array, row: usize) -> io::Result<()> {
    macro_rules! value {
        ($type:ty) => {
            array.as_primitive::<$type>().value(row)
        };
    }
    if array.is_null(row) {
        return out.write_all(b"null");
    }
    let text = match array.data_type() {
        DataType::Boolean => return write!(out, "{}", array.as_boolean().value(row)),
        DataType::Int8 => return Ok(serde_json::to_writer(out, &value!(Int8Type))?),
        DataType::Int16 => return Ok(serde_json::to_writer(out, &value!(Int16Type))?),
        DataType::Int32 => return Ok(serde_json::to_writer(out, &value!(Int32Type))?),
        DataType::Int64 => return Ok(serde_json::to_writer(out, &value!(Int64Type))?),
        DataType::Float32 => return write_float(out, value!(Float32Type)),
        DataType::Float64 => return write_float(out, value!(Float64Type)),
        DataType::Utf8 => return Ok(serde_json::to_writer(out, array.as_string::<i32>().value(row))?),
        DataType::Struct(fields) => return write_object(out, fields, array.as_struct().columns(), row),
        DataType::List(_) => {
            let elements = array.as_list::<i32>().value(row);
            out.write_all(b"[")?;
            for index in 0..elements.len() {
                out.write_all(if index == 0 { b"" } else { b"," })?;
                write_value(out, &elements, index)?;
            }
            return out.write_all(b"]");
        }
        DataType::Map(..) if array.as_map().key_type() == &DataType::Utf8 => {
            let entries = array.as_map().value(row);
            out.write_all(b"{")?;
            for index in 0..entries.len() {
                write_key(out, index, entries.column(0).as_string::<i32>().value(index))?;
                write_value(out, entries.column(1), index)?;
            }
            return out.write_all(b"}");
        }
        DataType::Binary => BASE64_STANDARD.encode(array.as_binary::<i32>().value(row)),
        DataType::Decimal128(_, scale) => decimal_text(value!(Decimal128Type), *scale),
        DataType::Date32 => date_text(value!(Date32Type).into()),
        DataType::Time32(unit @ TimeUnit::Millisecond) => time_text(value!(Time32MillisecondType).into(), *unit),
        DataType::Time64(unit @ TimeUnit::Microsecond) => time_text(value!(Time64MicrosecondType), *unit),
        DataType::Time64(unit) => time_text(value!(Time64NanosecondType), *unit),
        DataType::Timestamp(unit, zone) => {
            let ticks = match unit {
                TimeUnit::Second => value!(TimestampSecondType),
                TimeUnit::Millisecond => value!(TimestampMillisecondType),
                TimeUnit::Microsecond => value!(TimestampMicrosecondType),
                TimeUnit::Nanosecond => value!(TimestampNanosecondType),
            };
            timestamp_text(ticks, *unit, zone.is_some())
        }
        other => return Err(io::Error::new(io::ErrorKind::Unsupported, format!("cannot print the type {other}"))),
    };
    write!(out, "\"{text}\"")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn extreme_times_print_exactly() {
        assert_eq!(date_text(-719_162), "0001-01-01");
        assert_eq!(date_text(2_932_897), "+10000-01-01");
        assert_eq!(timestamp_text(-1, TimeUnit::Microsecond, true), "1969-12-31T23:59:59.999999Z");
        assert_eq!(timestamp_text(i64::MAX, TimeUnit::Microsecond, false), "+294247-01-10T04:00:54.775807");
        assert_eq!(time_text(-90_000_000_000, TimeUnit::Microsecond), "-25:00:00");
    }

    #[test]
    fn decimals_keep_their_scale() {
        assert_eq!(decimal_text(-5, 2), "-0.05");
        assert_eq!(decimal_text(300, 2), "3.00");
    }
}
