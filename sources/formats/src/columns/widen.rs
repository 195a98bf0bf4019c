//! Finds a type for a column without a schema that has met a number which it cannot hold.

use arrow_schema::DataType;

use super::{
    decimal::Decimal,
    layout::{Layout, Wire},
};

const MAX_DIGITS: i64 = 38;
const BIGINT_DIGITS: i64 = 19;

/// A type that holds `json` and every value of the column's present type, if the column is free to change.
#[cold]
pub(crate) fn wider_type(layout: &Layout, index: usize, json: &[u8]) -> Option<DataType> {
    use DataType::*;
    let column = &layout.columns[index];
    if column.wire != Wire::Unstated || column.parses_text || layout.is_key[index] {
        return None;
    }
    let (whole, places) = Decimal::from_text(json).ok()?.digits();
    let decimal = |whole: i64, places: i64| {
        (whole + places <= MAX_DIGITS).then_some(Decimal128((whole + places) as u8, places as i8))
    };
    let wider = match column.data_type {
        Int8 | Int16 | Int32 if places == 0 => Int64,
        Int8 | Int16 | Int32 | Float32 => Float64,
        // Take the widest decimal at once, since each widening is a schema change in the sinks.
        Int64 if places == 0 && whole <= MAX_DIGITS => Decimal128(MAX_DIGITS as u8, 0),
        Int64 if whole <= BIGINT_DIGITS && places <= MAX_DIGITS - BIGINT_DIGITS => {
            decimal(BIGINT_DIGITS, MAX_DIGITS - BIGINT_DIGITS)?
        }
        Decimal128(precision, scale) => {
            decimal(whole.max(i64::from(precision) - i64::from(scale)), places.max(scale.into()))?
        }
        _ => return None,
    };
    (wider != column.data_type).then_some(wider)
}
