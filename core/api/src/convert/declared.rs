//! Converts a typed source's values to the type in `columns`, which may be of another kind.
//!
//! A sink must not do that by itself: a column that turns from numbers to text has changed its meaning.

use std::sync::Arc;

use arrow_array::{Array, ArrayRef, ListArray, cast::AsArray, new_null_array, types::Decimal128Type};
use arrow_schema::{DataType, Field, TimeUnit};

use super::{
    Misfit, can_convert, cast_exactly, changed, convert, convert_parts, integer_of, mismatch, moments, relabel, text,
};
use crate::types;

/// The column type that holds every value of a type that Parquet has. No time type does so for [`types::INT96`], so
/// the caller chooses one.
pub fn column_type(data_type: &DataType, int96: &DataType) -> DataType {
    use DataType::*;
    match data_type {
        Interval(_) => int96.clone(),
        FixedSizeBinary(_) => Binary,
        Decimal256(precision @ ..=38, scale) => Decimal128(*precision, *scale),
        Decimal256(..) | Null => Utf8,
        List(element) => types::list(column_type(element.data_type(), int96)),
        Map(entries, _) => types::map(column_type(types::map_value(entries), int96)),
        Struct(fields) => {
            // A field without a type waits for a file that gives it one, unless the row would be left without any.
            let has_typed = fields.iter().any(|field| !field.data_type().is_null());
            let kept = fields.iter().filter(|field| !has_typed || !field.data_type().is_null());
            types::row(kept.map(|field| (field.name().clone(), column_type(field.data_type(), int96))))
        }
        other => other.clone(),
    }
}

/// As [`convert`], and also between kinds: times and numbers, and anything and its text.
pub fn convert_declared(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    use DataType::*;
    let from = array.data_type();
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    // The way may lead through a third type, which would mean nothing to the user.
    let between_these = |misfit: Misfit| changed(misfit.row, from, to);
    match (from, to) {
        (Struct(_), Struct(_)) | (List(_), List(_)) | (Map(..), Map(..)) => convert_parts(array, to, convert_declared),
        (Map(..), List(_)) => convert_declared(&entries(array)?, to),
        (Decimal128(precision, _), _) if from == to => check_precision(array, *precision),
        (FixedSizeBinary(_), Utf8) => text::print(array),
        (Decimal128(..) | Decimal256(..), Float32 | Float64) | (Float32 | Float64, Decimal128(..)) => {
            text::parse(&text::print(array)?, to).map_err(between_these)
        }
        _ if can_convert(from, to) => convert(array, to),
        (from, Utf8) if from.is_nested() => text::print(&convert_declared(array, &column_type(from, &Utf8))?),
        (_, Utf8) => text::print(array),
        (Utf8, _) if !to.is_nested() => text::parse(array, to),
        (Boolean, _) if to.is_integer() => cast_exactly(array, to),
        (_, Boolean) if from.is_integer() => cast_exactly(array, to),
        (Interval(_) | Timestamp(..), Date32) | (Date32, Timestamp(..)) => moments::convert(array, to),
        (Interval(_), _) if to.is_numeric() => moments::convert(array, &Timestamp(TimeUnit::Nanosecond, None))
            .and_then(|nanos| convert_declared(&nanos, to))
            .map_err(between_these),
        _ if from.is_temporal() && to.is_numeric() => {
            convert(&relabel(array, &integer_of(from))?, to).map_err(between_these)
        }
        _ if from.is_numeric() && to.is_temporal() => {
            Ok(relabel(&convert(array, &integer_of(to)).map_err(between_these)?, to)?)
        }
        _ => Err(mismatch(array, to)),
    }
}

/// A map as an array of rows with the fields `key` and `value`.
fn entries(map: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let map = map.as_map();
    let field = Arc::new(Field::new("element", map.entries().data_type().clone(), true));
    Ok(Arc::new(ListArray::try_new(
        field,
        map.offsets().clone(),
        Arc::new(map.entries().clone()),
        map.nulls().cloned(),
    )?))
}

/// A file can hold more digits than it states, and a sink would store only the bytes that the stated ones need.
fn check_precision(array: &ArrayRef, precision: u8) -> Result<ArrayRef, Misfit> {
    let limit = 10_u128.saturating_pow(precision.into());
    let is_too_long = |value: Option<i128>| value.is_some_and(|value| value.unsigned_abs() >= limit);
    match array.as_primitive::<Decimal128Type>().iter().position(is_too_long) {
        Some(row) => {
            Err(Misfit { row, cause: format!("this value has more digits than {}", types::name(array.data_type())) })
        }
        None => Ok(array.clone()),
    }
}

#[cfg(test)]
mod tests {
    use arrow_array::StringArray;

    use super::*;

    /// The value with this text and type as another type, printed.
    fn attempt(value: &str, from: &str, to: &str) -> Option<String> {
        let texts: ArrayRef = Arc::new(StringArray::from(vec![None, Some(value)]));
        let source = convert_declared(&texts, &types::parse(from).unwrap()).unwrap();
        let to = types::parse(to).unwrap();
        let converted = convert_declared(&source, &to).inspect_err(|misfit| assert_eq!(misfit.row, 1)).ok()?;
        assert_eq!((converted.data_type(), converted.is_null(0)), (&to, true));
        Some(convert_declared(&converted, &DataType::Utf8).unwrap().as_string::<i32>().value(1).to_owned())
    }

    #[test]
    fn a_value_that_fits_is_converted() {
        for (value, from, to, expected) in [
            ("2023-11-14T22:13:20.1234567", "timestamp(9)", "bigint", "1700000000123456700"),
            ("1969-12-31T23:59:59Z", "timestamp_ltz(3)", "int", "-1000"),
            ("1700000000123", "bigint", "timestamp_ltz(3)", "2023-11-14T22:13:20.123Z"),
            ("19797", "bigint", "date", "2024-03-15"),
            ("2024-03-15", "date", "decimal(9,1)", "19797.0"),
            ("00:00:01.5", "time(3)", "bigint", "1500"),
            ("1500", "int", "time(6)", "00:00:00.001500"),
            ("1500-06-15", "date", "timestamp(6)", "1500-06-15T00:00:00"),
            ("1969-12-31 00:00:00", "timestamp(9)", "date", "1969-12-31"),
            ("TRUE", "boolean", "tinyint", "1"),
            ("0", "bigint", "boolean", "false"),
            ("1.1", "double", "decimal(38,18)", "1.100000000000000000"),
            ("1.1", "decimal(38,18)", "double", "1.1"),
            ("0.1", "float", "decimal(3,2)", "0.10"),
            ("-1.2500e1", "string", "decimal(4,1)", "-12.5"),
            ("-0.000", "string", "int", "0"),
            ("-9223372036854775808", "string", "bigint", "-9223372036854775808"),
            ("0.10000000000000001", "string", "double", "0.1"),
            ("-Infinity", "string", "float", "-Infinity"),
            ("NaN", "double", "float", "NaN"),
            ("2024-03-15T01:00:00+02:00", "string", "timestamp_ltz(6)", "2024-03-14T23:00:00Z"),
            ("é", "bytes", "string", "é"),
        ] {
            assert_eq!(attempt(value, from, to).as_deref(), Some(expected), "{value} from {from} to {to}");
        }
    }

    #[test]
    fn a_value_that_would_change_is_refused() {
        for (value, from, to) in [
            ("2024-03-15T00:00:00", "timestamp(3)", "int"),
            ("2024-03-15T00:00:00.001", "timestamp(3)", "date"),
            ("2024-03-15T10:00:00", "timestamp(3)", "time(3)"),
            ("9999-12-31", "date", "timestamp(9)"),
            ("1.5", "double", "date"),
            ("2", "int", "boolean"),
            ("7", "int", "bytes"),
            ("7", "int", "array<int>"),
            ("0.125", "double", "decimal(5,2)"),
            ("NaN", "double", "decimal(5,2)"),
            ("0.123456789012345678901", "decimal(38,30)", "double"),
            ("1.005", "string", "decimal(5,2)"),
            ("1000", "string", "decimal(5,2)"),
            ("128", "string", "tinyint"),
            ("", "string", "int"),
            ("1e999999999999", "string", "bigint"),
            ("1e999", "string", "double"),
            ("9007199254740993", "string", "double"),
            ("yes", "string", "boolean"),
            ("2024-03-15T10:00:00", "string", "date"),
            ("2024-03-15T00:00:00+24:00", "string", "date"),
            ("2016-12-31T23:59:60", "string", "timestamp(3)"),
            ("2024-03-15T10:00:00.0001", "string", "timestamp(3)"),
            ("10:00:00+02:00", "string", "time(3)"),
        ] {
            assert_eq!(attempt(value, from, to), None, "{value} from {from} to {to}");
        }
    }
}
