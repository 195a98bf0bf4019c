//! Changes the type of an array, exactly or not at all.

mod declared;
mod moments;
mod text;

use std::sync::Arc;

use arrow_array::{
    Array, ArrayRef, Int64Array, ListArray, MapArray, StringArray, StructArray,
    cast::AsArray,
    make_array, new_null_array,
    types::{Float64Type, Int64Type},
};
use arrow_buffer::OffsetBuffer;
use arrow_cast::cast;
use arrow_schema::{ArrowError, DataType, Fields, TimeUnit};

pub use self::declared::{column_type, convert_declared};
use crate::{Misfit, types};

/// How the parts of a nested value are converted.
type Convert = fn(&ArrayRef, &DataType) -> Result<ArrayRef, Misfit>;

/// Whether values of one type can be converted to another, if they fit.
pub fn can_convert(from: &DataType, to: &DataType) -> bool {
    use DataType::*;
    let is_bytes = |t: &DataType| matches!(t, Utf8 | Binary | FixedSizeBinary(_));
    match (from, to) {
        (Struct(_), Struct(_)) | (List(_), List(_)) | (Map(..), Map(..)) | (Timestamp(..), Timestamp(..)) => true,
        (Time32(_) | Time64(_), Time32(_) | Time64(_)) | (Interval(_), Timestamp(..)) => true,
        (Time64(_), Int64) | (Int64, Time64(_)) | (Time32(_), Int32) | (Int32, Time32(_)) => true,
        _ => from == to || (from.is_numeric() && to.is_numeric()) || (is_bytes(from) && is_bytes(to)),
    }
}

/// A value from a config, as an array of one.
pub fn parse_value(text: &str, data_type: &DataType) -> Option<ArrayRef> {
    cast(&StringArray::from(vec![text]), data_type).ok().filter(|value| value.is_valid(0))
}

/// Converts among numbers, among times, and among strings. The fields of rows are matched by name.
pub fn convert(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    use DataType::*;
    let from = array.data_type();
    if from == to {
        return Ok(array.clone());
    }
    if array.logical_null_count() == array.len() {
        return Ok(new_null_array(to, array.len()));
    }
    if !can_convert(from, to) {
        return Err(mismatch(array, to));
    }
    match (from, to) {
        (Struct(_) | List(_) | Map(..), _) => convert_parts(array, to, convert),
        (Interval(_), _) => moments::convert(array, to),
        (Timestamp(from, _), Timestamp(unit, _)) | (Time32(from) | Time64(from), Time32(unit) | Time64(unit)) => {
            convert_ticks(array, *from, *unit, to)
        }
        (Time64(_), Int64) | (Int64, Time64(_)) | (Time32(_), Int32) | (Int32, Time32(_)) => Ok(relabel(array, to)?),
        _ => cast_exactly(array, to),
    }
}

/// Arrow's cast, for values that it can also cast back.
fn cast_exactly(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let converted = cast(array, to)?;
    let back = cast(&converted, array.data_type())?;
    // There are many NaNs, and a cast may give another.
    let is_nan = |value: &ArrayRef| {
        value.data_type().is_floating()
            && value.is_valid(0)
            && cast(value, &DataType::Float64).is_ok_and(|wide| wide.as_primitive::<Float64Type>().value(0).is_nan())
    };
    let differs = |&row: &usize| back.slice(row, 1) != array.slice(row, 1) && !is_nan(&back.slice(row, 1));
    match (&back != array).then(|| (0..array.len()).find(differs)).flatten() {
        Some(row) => Err(changed(row, array.data_type(), to)),
        None => Ok(converted),
    }
}

/// Converts the fields, elements or entries of a nested value to a type of the same kind.
fn convert_parts(array: &ArrayRef, to: &DataType, convert: Convert) -> Result<ArrayRef, Misfit> {
    match to {
        DataType::Struct(fields) => Ok(Arc::new(convert_row(array.as_struct(), fields, convert)?)),
        DataType::List(field) => {
            let list = array.as_list::<i32>();
            let (offsets, elements) = own_part(list.offsets(), list.values());
            let values = convert(&elements, field.data_type()).map_err(|misfit| outer(misfit, &offsets))?;
            Ok(Arc::new(ListArray::try_new(field.clone(), offsets, values, list.nulls().cloned())?))
        }
        DataType::Map(field, _) => {
            let DataType::Struct(entry) = field.data_type() else { return Err(mismatch(array, to)) };
            let map = array.as_map();
            let (offsets, keys) = own_part(map.offsets(), map.keys());
            let (_, values) = own_part(map.offsets(), map.values());
            let keys = convert(&keys, &DataType::Utf8).map_err(|misfit| {
                let cause = format!("in a key, {}; declare the map as array<row<key k, value v>>", misfit.cause);
                outer(Misfit { cause, ..misfit }, &offsets)
            })?;
            let values = convert(&values, types::map_value(field)).map_err(|misfit| outer(misfit, &offsets))?;
            let entries = StructArray::try_new(entry.clone(), vec![keys, values], None)?;
            Ok(Arc::new(MapArray::try_new(field.clone(), offsets, entries, map.nulls().cloned(), false)?))
        }
        _ => Err(mismatch(array, to)),
    }
}

fn convert_row(row: &StructArray, fields: &Fields, convert: Convert) -> Result<StructArray, Misfit> {
    // The fields of a null row may hold anything, which must not be judged. This makes them null too.
    let (given, parts) = row.flatten();
    let mut extra = given.iter().zip(&parts).filter(|(field, _)| fields.find(field.name()).is_none());
    if let Some((field, row)) = extra.find_map(|(field, column)| Some((field, first_value(column)?))) {
        return Err(Misfit { row, cause: format!("its type has no field `{}`", field.name()) });
    }
    let columns = fields.iter().map(|field| match given.find(field.name()) {
        Some((index, _)) => convert(&parts[index], field.data_type()),
        None => Ok(new_null_array(field.data_type(), row.len())),
    });
    Ok(StructArray::try_new(fields.clone(), columns.collect::<Result<_, _>>()?, row.nulls().cloned())?)
}

/// Changes the unit of times. Arrow's cast would shift values between time zones and cut digits off.
fn convert_ticks(array: &ArrayRef, from: TimeUnit, unit: TimeUnit, to: &DataType) -> Result<ArrayRef, Misfit> {
    let mut ticks = cast(&relabel(array, &integer_of(array.data_type()))?, &DataType::Int64)?;
    if from != unit {
        let from_digits = types::precision(from);
        let to_digits = types::precision(unit);
        let factor = 10i64.pow(from_digits.abs_diff(to_digits));
        let rescale = |value: i64| match to_digits > from_digits {
            // The infinities, which stay what they are in any unit.
            _ if matches!(value, i64::MAX | i64::MIN) => Some(value),
            true => value.checked_mul(factor),
            false => (value % factor == 0).then_some(value / factor),
        };
        let values = ticks.as_primitive::<Int64Type>().iter().enumerate().map(|(row, value)| {
            value.map(|value| rescale(value).ok_or_else(|| changed(row, array.data_type(), to))).transpose()
        });
        ticks = Arc::new(values.collect::<Result<Int64Array, _>>()?);
    }
    Ok(relabel(&convert(&ticks, &integer_of(to))?, to)?)
}

/// The type of the ticks of a date or a time.
fn integer_of(data_type: &DataType) -> DataType {
    if data_type.primitive_width() == Some(4) { DataType::Int32 } else { DataType::Int64 }
}

/// The same bytes as another type.
pub fn relabel(array: &dyn Array, to: &DataType) -> Result<ArrayRef, ArrowError> {
    array.to_data().into_builder().data_type(to.clone()).build().map(make_array)
}

fn first_value(array: &ArrayRef) -> Option<usize> {
    (0..array.len()).find(|&row| array.is_valid(row) && *array.data_type() != DataType::Null)
}

/// A slice of a list still holds the elements of the rows around it, which must not be judged.
fn own_part(offsets: &OffsetBuffer<i32>, elements: &ArrayRef) -> (OffsetBuffer<i32>, ArrayRef) {
    let start = offsets[0] as usize;
    let end = offsets[offsets.len() - 1] as usize;
    (OffsetBuffer::from_lengths(offsets.lengths()), elements.slice(start, end - start))
}

/// Points an error at the row that holds the element which it points at.
fn outer(misfit: Misfit, offsets: &[i32]) -> Misfit {
    let row = offsets.partition_point(|&offset| offset as usize <= misfit.row).saturating_sub(1);
    Misfit { row: row.min(offsets.len().saturating_sub(2)), ..misfit }
}

fn changed(row: usize, from: &DataType, to: &DataType) -> Misfit {
    Misfit { row, cause: format!("this {} value does not fit {} exactly", types::name(from), types::name(to)) }
}

fn mismatch(array: &ArrayRef, to: &DataType) -> Misfit {
    let cause = format!("{} cannot be stored as {}", types::name(array.data_type()), types::name(to));
    Misfit { row: first_value(array).unwrap_or(0), cause }
}

#[cfg(test)]
mod tests {
    use arrow_array::{Float64Array, TimestampNanosecondArray, types::TimestampMicrosecondType};

    use super::*;

    fn attempt(array: impl Array + 'static, to: &str) -> Result<ArrayRef, usize> {
        convert(&(Arc::new(array) as ArrayRef), &types::parse(to).unwrap()).map_err(|misfit| misfit.row)
    }

    #[test]
    fn the_first_value_that_would_change_is_named() {
        assert_eq!(attempt(Int64Array::from(vec![Some(1), None, Some(1 << 40)]), "int").unwrap_err(), 2);
        assert_eq!(attempt(Int64Array::from(vec![1, (1 << 53) + 1]), "double").unwrap_err(), 1);
        assert_eq!(attempt(Float64Array::from(vec![1.0, 1.5]), "bigint").unwrap_err(), 1);
        assert_eq!(attempt(TimestampNanosecondArray::from(vec![1000, 1001]), "timestamp(6)").unwrap_err(), 1);
        assert_eq!(attempt(StringArray::from(vec![None, Some("007")]), "bigint").unwrap_err(), 1);
        let lists = [Some(vec![Some(1), Some(2)]), None, Some(vec![Some(1 << 40)])];
        let lists = ListArray::from_iter_primitive::<Int64Type, _, _>(lists);
        assert_eq!(attempt(lists.slice(1, 2), "array<int>").unwrap_err(), 1);
        assert_eq!(attempt(lists.slice(0, 2), "array<int>").unwrap().len(), 2);
    }

    #[test]
    fn an_infinite_timestamp_stays_infinite_in_another_unit() {
        let converted = attempt(TimestampNanosecondArray::from(vec![i64::MAX, i64::MIN]), "timestamp(6)").unwrap();
        assert_eq!(converted.as_primitive::<TimestampMicrosecondType>().values(), &[i64::MAX, i64::MIN]);
    }

    #[test]
    fn a_time_zone_does_not_move_a_timestamp() {
        let converted = attempt(TimestampNanosecondArray::from(vec![-2000]), "timestamp_ltz(6)").unwrap();
        assert_eq!(converted.as_primitive::<TimestampMicrosecondType>().value(0), -2);
    }
}
