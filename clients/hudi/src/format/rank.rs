//! Values of the ordering column, which Hudi also calls the precombine field. Of two changes to a key, the one with the
//! smaller value is late, and loses.

use std::mem::discriminant;

use arrow_array::{Array, cast::AsArray, types::*};
use arrow_schema::{DataType, TimeUnit};

/// A value of the ordering column. The ranks of one table are all of one variant.
#[derive(Debug, Clone, PartialEq, PartialOrd)]
pub enum Rank {
    Integer(i64),
    Float(f64),
    Text(Box<str>),
}

/// Whether a column of this type can be the ordering column.
pub fn can_order(data_type: &DataType) -> bool {
    data_type.is_signed_integer() || data_type.is_floating() || data_type.is_temporal() || *data_type == DataType::Utf8
}

impl Rank {
    /// The rank in a row of a column, which has its [stored type](super::schema::stored_type). Null and NaN have none.
    #[inline]
    pub fn of(array: &dyn Array, row: usize) -> Option<Self> {
        if array.is_null(row) {
            return None;
        }
        let float = |value: f64| (!value.is_nan()).then_some(Self::Float(value));
        Some(Self::Integer(match array.data_type() {
            DataType::Int32 => array.as_primitive::<Int32Type>().value(row).into(),
            DataType::Int64 => array.as_primitive::<Int64Type>().value(row),
            DataType::Date32 => array.as_primitive::<Date32Type>().value(row).into(),
            DataType::Timestamp(TimeUnit::Millisecond, _) => {
                array.as_primitive::<TimestampMillisecondType>().value(row)
            }
            DataType::Timestamp(..) => array.as_primitive::<TimestampMicrosecondType>().value(row),
            DataType::Float32 => return float(array.as_primitive::<Float32Type>().value(row).into()),
            DataType::Float64 => return float(array.as_primitive::<Float64Type>().value(row)),
            DataType::Utf8 => return Some(Self::Text(array.as_string::<i32>().value(row).into())),
            _ => return None,
        }))
    }

    /// Whether this is a value that Debezium makes up for a delete when the database did not give the old row.
    #[inline]
    pub fn is_made_up(&self) -> bool {
        match self {
            Self::Integer(value) => *value == 0,
            Self::Float(value) => *value == 0.0,
            Self::Text(text) => text.is_empty() || text.starts_with("1970-01-01T00:00:00"),
        }
    }
}

/// Whether a change with rank `new` loses to one with rank `old`. A change without a rank never loses.
#[inline]
pub fn is_late(new: Option<&Rank>, old: Option<&Rank>) -> bool {
    matches!((new, old), (Some(new), Some(old)) if discriminant(new) == discriminant(old) && new < old)
}
