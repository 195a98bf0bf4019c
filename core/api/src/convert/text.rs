//! Values as text, in the spelling of `read`, and text as values, without the rounding of Arrow's casts.

use std::{fmt::LowerExp, str::FromStr, sync::Arc};

use arrow_array::{
    Array, ArrayRef, BooleanArray, Decimal128Array, Float32Array, Float64Array, StringArray, cast::AsArray,
};
use arrow_cast::cast;
use arrow_schema::DataType;
use jiff::{civil, fmt::temporal::Pieces};
use uuid::Uuid;

use super::{
    Misfit, cast_exactly, changed,
    moments::{self, Moment},
};
use crate::json_rows;

/// A nested value becomes JSON. Different values have different texts, so they can be the keys of a map.
/// A nested value must already have a column type.
pub(super) fn print(array: &ArrayRef) -> Result<ArrayRef, Misfit> {
    let texts: StringArray = match array.data_type() {
        DataType::Decimal256(..) => return Ok(cast(array, &DataType::Utf8)?),
        DataType::Interval(_) => moments::of(array)?.into_iter().map(|moment| moment.map(Moment::text)).collect(),
        DataType::FixedSizeBinary(_) => {
            array.as_fixed_size_binary().iter().map(|bytes| Some(Uuid::from_slice(bytes?).ok()?.to_string())).collect()
        }
        _ => {
            let json = json_rows::print_column(array)?;
            let unquoted = |json| String::from_utf8_lossy(json).trim_matches('"').to_owned();
            json.as_binary::<i32>().iter().map(|json| json.map(unquoted)).collect()
        }
    };
    Ok(Arc::new(texts))
}

/// Parses strings as booleans, numbers, dates or times.
pub(crate) fn parse(array: &ArrayRef, to: &DataType) -> Result<ArrayRef, Misfit> {
    let texts = array.as_string::<i32>();
    let misfit = |row| changed(row, &DataType::Utf8, to);
    Ok(match *to {
        DataType::Boolean => Arc::new(
            each::<_, BooleanArray>(texts, |text| text.to_ascii_lowercase().parse::<bool>().ok()).map_err(misfit)?,
        ),
        DataType::Float32 => Arc::new(each::<_, Float32Array>(texts, float::<f32>).map_err(misfit)?),
        DataType::Float64 => Arc::new(each::<_, Float64Array>(texts, float::<f64>).map_err(misfit)?),
        DataType::Decimal128(precision, scale) => {
            let decimals: Decimal128Array = each(texts, |text| unscaled(text, precision, scale)).map_err(misfit)?;
            Arc::new(decimals.with_data_type(to.clone()))
        }
        _ if to.is_temporal() => {
            let tick_nanos = moments::tick_nanos(to);
            let ticks = each(texts, |text| moment(text, to)?.ticks(tick_nanos)).map_err(misfit)?;
            moments::from_ticks(ticks, to)?
        }
        _ => parse(array, &DataType::Decimal128(19, 0))
            .and_then(|whole| cast_exactly(&whole, to))
            .map_err(|first| misfit(first.row))?,
    })
}

/// The error is the first row that `parse` refuses.
fn each<T, A: FromIterator<Option<T>>>(texts: &StringArray, parse: impl Fn(&str) -> Option<T>) -> Result<A, usize> {
    texts.iter().enumerate().map(|(row, text)| text.map(|text| parse(text).ok_or(row)).transpose()).collect()
}

/// A number as `digits` times ten to the `exponent`, whatever its spelling.
#[derive(Default, PartialEq)]
struct Number {
    is_negative: bool,
    /// Without zeros at either end.
    digits: String,
    exponent: i64,
}

impl Number {
    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['-', '+']).unwrap_or(text);
        let (mantissa, exponent) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let exponent = i64::from(exponent.parse::<i32>().ok()?);
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        if all.is_empty() || !all.bytes().all(|byte| byte.is_ascii_digit()) {
            return None;
        }
        let digits = all.trim_matches('0').to_owned();
        if digits.is_empty() {
            return Some(Self::default());
        }
        let exponent = exponent + whole.len() as i64 - all.trim_end_matches('0').len() as i64;
        Some(Self { is_negative: text.starts_with('-'), digits, exponent })
    }
}

fn unscaled(text: &str, precision: u8, scale: i8) -> Option<i128> {
    let Number { is_negative, digits, exponent } = Number::parse(text)?;
    if digits.is_empty() {
        return Some(0);
    }
    let zeros = u32::try_from(exponent + i64::from(scale)).ok()?;
    if digits.len() as u64 + u64::from(zeros) > precision.into() {
        return None;
    }
    let value = digits.parse::<i128>().ok()? * 10_i128.pow(zeros);
    Some(if is_negative { -value } else { value })
}

/// A float holds a number if it gives the same digits back.
fn float<T: FromStr + LowerExp>(text: &str) -> Option<T> {
    let value: T = text.parse().ok()?;
    if !text.contains(|c: char| c.is_ascii_digit()) {
        // It is NaN or an infinity.
        return Some(value);
    }
    let number = Number::parse(text)?;
    let is_same = |printed: String| Number::parse(&printed).as_ref() == Some(&number);
    let decimals = usize::from(u8::try_from(number.digits.len().saturating_sub(1)).ok()?);
    (is_same(format!("{value:e}")) || is_same(format!("{value:.decimals$e}"))).then_some(value)
}

/// ISO 8601. A timestamp with an offset is moved to UTC.
fn moment(text: &str, to: &DataType) -> Option<Moment> {
    let is_time = matches!(to, DataType::Time32(_) | DataType::Time64(_));
    let text = if is_time { &format!("1970-01-01T{text}") } else { text };
    let pieces = Pieces::parse(text).ok()?;
    let offset = pieces.to_numeric_offset().map_or(0, |offset| offset.seconds());
    // The parser would take a leap second for the one before it.
    if text.contains(":60") || (offset != 0 && !matches!(to, DataType::Timestamp(..))) {
        return None;
    }
    let days = pieces.date().duration_since(civil::date(1970, 1, 1)).as_hours() / 24;
    let nanos = pieces.time().map_or(0, |time| time.duration_since(civil::Time::midnight()).as_nanos() as i64);
    Some(Moment::new(days, nanos - i64::from(offset) * 1_000_000_000))
}
