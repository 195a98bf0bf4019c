//! Values to bytes.

use anabranch_api::{json_rows, types};
use arrow_array::{Array, ArrayRef, cast::AsArray};
use arrow_buffer::{ArrowNativeType, ScalarBuffer};
use arrow_schema::{DataType, TimeUnit};

use super::Encoding;

pub(super) const NANOS_PER_MILLI: i64 = 1_000_000;

/// Appends the bytes of the value in a row, which is not null.
pub(crate) type Encoder<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

/// The array has one of the types that `columns` can name.
pub(crate) fn encoder(array: &ArrayRef, encoding: Encoding) -> Encoder<'_> {
    macro_rules! big_endian {
        ($native:ty) => {{
            let values = values::<$native>(array);
            Box::new(move |row, out| out.extend_from_slice(&values[row].to_be_bytes()))
        }};
    }
    match array.data_type() {
        DataType::Utf8 => {
            let strings = array.as_string::<i32>();
            Box::new(|row, out| out.extend_from_slice(strings.value(row).as_bytes()))
        }
        _ if encoding == Encoding::Text => text(array),
        DataType::Binary => raw(array),
        DataType::Boolean => {
            let values = array.as_boolean();
            Box::new(|row, out| out.push(if values.value(row) { 0xff } else { 0 }))
        }
        DataType::Int8 => big_endian!(i8),
        DataType::Int16 => big_endian!(i16),
        DataType::Int32 | DataType::Date32 | DataType::Time32(_) => big_endian!(i32),
        DataType::Int64 => big_endian!(i64),
        DataType::Float32 => big_endian!(f32),
        DataType::Float64 => big_endian!(f64),
        &DataType::Decimal128(_, scale) => {
            let values = values::<i128>(array);
            Box::new(move |row, out| decimal(values[row], scale, out))
        }
        &DataType::Timestamp(unit, _) => ticks(array, unit, false),
        &DataType::Time64(unit) => ticks(array, unit, true),
        _ => text(array),
    }
}

/// For a `Binary` array, whatever the encoding.
pub(crate) fn raw(array: &ArrayRef) -> Encoder<'_> {
    let values = array.as_binary::<i32>();
    Box::new(|row, out| out.extend_from_slice(values.value(row)))
}

fn values<T: ArrowNativeType>(array: &ArrayRef) -> ScalarBuffer<T> {
    let data = array.to_data();
    ScalarBuffer::new(data.buffers()[0].clone(), data.offset(), data.len())
}

/// As Java's `BigInteger.toByteArray`: the fewest bytes that keep the sign.
fn decimal(unscaled: i128, scale: i8, out: &mut Vec<u8>) {
    let sign_bits = if unscaled < 0 { unscaled.leading_ones() } else { unscaled.leading_zeros() };
    out.extend_from_slice(&i32::from(scale).to_be_bytes());
    out.extend_from_slice(&unscaled.to_be_bytes()[(sign_bits as usize - 1) / 8..]);
}

pub(super) fn ticks_per_milli(unit: TimeUnit) -> i64 {
    10i64.pow(types::precision(unit).saturating_sub(3))
}

/// Flink's milliseconds come first, so that its readers get the right time. Nanoseconds follow if there are any.
fn ticks(array: &ArrayRef, unit: TimeUnit, is_time_of_day: bool) -> Encoder<'_> {
    let values = values::<i64>(array);
    let per_milli = ticks_per_milli(unit);
    Box::new(move |row, out| {
        let millis = values[row].div_euclid(per_milli);
        let nanos = (values[row].rem_euclid(per_milli) * (NANOS_PER_MILLI / per_milli)) as i32;
        // MySQL's times reach 838 hours, which is more than four bytes hold.
        let short = i32::try_from(millis).ok().filter(|_| is_time_of_day);
        match short {
            Some(millis) => out.extend_from_slice(&millis.to_be_bytes()),
            None => out.extend_from_slice(&millis.to_be_bytes()),
        }
        if nanos != 0 || (is_time_of_day && short.is_none()) {
            out.extend_from_slice(&nanos.to_be_bytes());
        }
    })
}

/// JSON, without the quotes around a single value. None of those holds a character that JSON escapes.
fn text(array: &ArrayRef) -> Encoder<'_> {
    Box::new(|row, out| {
        let start = out.len();
        json_rows::write_value(out, array, row).expect("every column type can be printed, and a Vec takes all");
        if out[start] == b'"' {
            out.pop();
            out.remove(start);
        }
    })
}
