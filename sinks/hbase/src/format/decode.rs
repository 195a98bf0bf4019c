//! Bytes to values. A cell that is not exactly a value of its type is an error, which gives its index.

use std::{borrow::Cow, str::from_utf8, sync::Arc};

use anabranch_api::types;
use arrow_array::{
    Array, ArrayRef, BinaryArray, BooleanArray, ListArray, MapArray, PrimitiveArray, StringArray, StructArray,
    make_array, types::*,
};
use arrow_buffer::{NullBuffer, OffsetBuffer};
use arrow_schema::{DataType, TimeUnit};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::Value;

use super::{
    Encoding,
    cells::{NANOS_PER_MILLI, ticks_per_milli},
    text,
};

type Decoded = Result<ArrayRef, usize>;

/// `None` is null. A string column in which a cell is not UTF-8 comes back as `Binary`.
pub(crate) fn column(cells: &[Option<&[u8]>], data_type: &DataType, encoding: Encoding) -> Decoded {
    match data_type {
        DataType::Utf8 => {
            let bytes = BinaryArray::from_iter(cells);
            Ok(StringArray::try_from_binary(bytes.clone()).map_or(Arc::new(bytes), |text| Arc::new(text) as ArrayRef))
        }
        _ if data_type.is_nested() => {
            let values: Vec<Option<Value>> = each(cells, |cell| serde_json::from_slice(cell).ok())?;
            from_json(&values.iter().map(Option::as_ref).collect::<Vec<_>>(), data_type)
        }
        _ if encoding == Encoding::Text => {
            from_text(&each::<_, _, Vec<_>>(cells, |cell| from_utf8(cell).ok())?, data_type)
        }
        _ => from_binary(cells, data_type),
    }
}

fn each<'a, I, T, C: FromIterator<Option<T>>>(
    items: &'a [Option<I>],
    parse: impl Fn(&'a I) -> Option<T>,
) -> Result<C, usize> {
    items
        .iter()
        .enumerate()
        .map(|(index, item)| item.as_ref().map(|item| parse(item).ok_or(index)).transpose())
        .collect()
}

/// `T` only gives the width of a value. The array has the type `data_type`.
fn primitive<T: ArrowPrimitiveType, I>(
    items: &[Option<I>],
    data_type: &DataType,
    parse: impl Fn(&I) -> Option<T::Native>,
) -> Decoded {
    let values: PrimitiveArray<T> = each(items, parse)?;
    values.into_data().into_builder().data_type(data_type.clone()).build().map(make_array).map_err(|_| 0)
}

fn from_binary(cells: &[Option<&[u8]>], data_type: &DataType) -> Decoded {
    macro_rules! big_endian {
        ($type:ty, $native:ty) => {
            primitive::<$type, _>(cells, data_type, |cell| Some(<$native>::from_be_bytes((*cell).try_into().ok()?)))
        };
    }
    match data_type {
        DataType::Boolean => {
            Ok(Arc::new(each::<_, _, BooleanArray>(cells, |cell| (cell.len() == 1).then(|| cell[0] != 0))?))
        }
        DataType::Int8 => big_endian!(Int8Type, i8),
        DataType::Int16 => big_endian!(Int16Type, i16),
        DataType::Int32 | DataType::Date32 | DataType::Time32(_) => big_endian!(Int32Type, i32),
        DataType::Int64 => big_endian!(Int64Type, i64),
        DataType::Float32 => big_endian!(Float32Type, f32),
        DataType::Float64 => big_endian!(Float64Type, f64),
        &DataType::Decimal128(precision, scale) => {
            primitive::<Decimal128Type, _>(cells, data_type, |cell| rescale(decimal(cell)?, precision, scale))
        }
        &DataType::Timestamp(unit, _) => primitive::<Int64Type, _>(cells, data_type, |cell| ticks(cell, 8, unit)),
        &DataType::Time64(unit) => {
            primitive::<Int64Type, _>(cells, data_type, |cell| ticks(cell, if cell.len() > 8 { 8 } else { 4 }, unit))
        }
        _ => Ok(Arc::new(BinaryArray::from_iter(cells))),
    }
}

/// Big-endian, in two's complement.
fn signed(bytes: &[u8]) -> Option<i128> {
    let (first, rest) = bytes.split_first().filter(|_| bytes.len() <= size_of::<i128>())?;
    Some(rest.iter().fold(i128::from(*first as i8), |value, &byte| value << 8 | i128::from(byte)))
}

fn decimal(cell: &[u8]) -> Option<(i128, i32)> {
    let (scale, unscaled) = cell.split_first_chunk()?;
    Some((signed(unscaled)?, i32::from_be_bytes(*scale)))
}

fn rescale((unscaled, from): (i128, i32), precision: u8, scale: i8) -> Option<i128> {
    let factor = 10i128.checked_pow(from.abs_diff(scale.into()))?;
    let value = if from <= scale.into() {
        unscaled.checked_mul(factor)?
    } else {
        (unscaled % factor == 0).then(|| unscaled / factor)?
    };
    (value.unsigned_abs() < 10u128.pow(precision.into())).then_some(value)
}

fn ticks(cell: &[u8], millis_bytes: usize, unit: TimeUnit) -> Option<i64> {
    let (millis, nanos) = cell.split_at_checked(millis_bytes)?;
    let nanos = if nanos.is_empty() { 0 } else { i64::from(u32::from_be_bytes(nanos.try_into().ok()?)) };
    let per_milli = ticks_per_milli(unit);
    let nanos_per_tick = NANOS_PER_MILLI / ticks_per_milli(unit);
    (nanos < NANOS_PER_MILLI && nanos % nanos_per_tick == 0).then_some(())?;
    (signed(millis)? * i128::from(per_milli) + i128::from(nanos / nanos_per_tick)).try_into().ok()
}

fn from_text(texts: &[Option<&str>], data_type: &DataType) -> Decoded {
    macro_rules! parsed {
        ($type:ty) => {
            primitive::<$type, _>(texts, data_type, |text| text.parse().ok())
        };
        ($type:ty, $parse:expr) => {
            primitive::<$type, _>(texts, data_type, |text| $parse(text)?.try_into().ok())
        };
    }
    match data_type {
        DataType::Boolean => Ok(Arc::new(each::<_, _, BooleanArray>(texts, |text| text.parse::<bool>().ok())?)),
        DataType::Int8 => parsed!(Int8Type),
        DataType::Int16 => parsed!(Int16Type),
        DataType::Int32 => parsed!(Int32Type),
        DataType::Int64 => parsed!(Int64Type),
        DataType::Float32 => parsed!(Float32Type),
        DataType::Float64 => parsed!(Float64Type),
        &DataType::Decimal128(precision, scale) => {
            primitive::<Decimal128Type, _>(texts, data_type, |cell| rescale(text::decimal(cell)?, precision, scale))
        }
        DataType::Date32 => parsed!(Int32Type, text::date),
        &DataType::Time32(unit) => parsed!(Int32Type, |cell| text::time(cell, unit)),
        &DataType::Time64(unit) => parsed!(Int64Type, |cell| text::time(cell, unit)),
        &DataType::Timestamp(unit, _) => parsed!(Int64Type, |cell| text::timestamp(cell, unit)),
        DataType::Binary => Ok(Arc::new(each::<_, _, BinaryArray>(texts, |text| BASE64_STANDARD.decode(text).ok())?)),
        _ => Ok(Arc::new(StringArray::from_iter(texts))),
    }
}

fn from_json(values: &[Option<&Value>], data_type: &DataType) -> Decoded {
    let values: Vec<_> = values.iter().map(|value| value.filter(|value| !value.is_null())).collect();
    let nulls = Some(NullBuffer::from_iter(values.iter().map(Option::is_some)));
    let owner = |offsets: &[i32], inner: usize| offsets.partition_point(|&offset| offset as usize <= inner) - 1;
    match data_type {
        DataType::List(element) => {
            let lists: Vec<_> = each(&values, |value| value.as_array())?;
            let offsets = OffsetBuffer::from_lengths(lists.iter().map(|list| list.map_or(0, Vec::len)));
            let elements: Vec<_> = lists.into_iter().flatten().flatten().map(Some).collect();
            let elements = from_json(&elements, element.data_type()).map_err(|inner| owner(&offsets, inner))?;
            Ok(Arc::new(ListArray::try_new(element.clone(), offsets, elements, nulls).map_err(|_| 0usize)?))
        }
        DataType::Map(entry, _) => {
            let (maps, DataType::Struct(fields)): (Vec<_>, _) =
                (each(&values, |value| value.as_object())?, entry.data_type())
            else {
                return Err(0);
            };
            let offsets = OffsetBuffer::from_lengths(maps.iter().map(|map| map.map_or(0, |map| map.len())));
            let (keys, inner): (Vec<_>, Vec<_>) =
                maps.into_iter().flatten().flatten().map(|(k, v)| (k, Some(v))).unzip();
            let inner = from_json(&inner, types::map_value(entry)).map_err(|inner| owner(&offsets, inner))?;
            let entries =
                StructArray::try_new(fields.clone(), vec![Arc::new(StringArray::from_iter_values(keys)), inner], None);
            let map = entries.and_then(|entries| MapArray::try_new(entry.clone(), offsets, entries, nulls, false));
            Ok(Arc::new(map.map_err(|_| 0usize)?))
        }
        DataType::Struct(fields) => {
            let rows: Vec<_> = each(&values, |value| value.as_object())?;
            let columns = fields.iter().map(|field| {
                from_json(&rows.iter().map(|row| (*row)?.get(field.name())).collect::<Vec<_>>(), field.data_type())
            });
            Ok(Arc::new(
                StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, nulls).map_err(|_| 0usize)?,
            ))
        }
        _ => {
            let texts: Vec<_> =
                each(&values, |value| Some(value.as_str().map_or_else(|| value.to_string().into(), Cow::from)))?;
            from_text(&texts.iter().map(Option::as_deref).collect::<Vec<_>>(), data_type)
        }
    }
}
