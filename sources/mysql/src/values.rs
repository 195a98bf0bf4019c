//! The rules for types and values that the snapshot and the binlog share.

use anabranch_api::{TableSpec, types};
use anabranch_client_mysql::binlog::ColumnType;
use anabranch_database::{Column, Value};
use arrow_schema::{DataType, TimeUnit};

const MAX_DECIMAL_DIGITS: u8 = 38;

pub(crate) const NO_DATE: &str = "the calendar has no such day";

/// What decides the type of a column. The catalog and the binlog both tell it.
pub(crate) struct Described<'a> {
    pub(crate) name: &'a str,
    pub(crate) column_type: ColumnType,
    pub(crate) is_unsigned: bool,
    pub(crate) is_binary: bool,
}

/// The name and the type of each column, for a [`Layout`](anabranch_database::Layout).
pub(crate) fn typed(spec: &TableSpec, columns: &[Described<'_>]) -> Vec<(String, DataType)> {
    let has = |name: &str| columns.iter().any(|column| column.name == name);
    let is_listed_as_text = |name| spec.declared(name, has) == Some(&DataType::Utf8);
    columns.iter().map(|column| (column.name.to_owned(), column.data_type(is_listed_as_text(column.name)))).collect()
}

impl Described<'_> {
    fn data_type(&self, is_listed_as_text: bool) -> DataType {
        use ColumnType::*;
        match self.column_type {
            Integer { bytes } => match bytes + u8::from(self.is_unsigned) {
                1 => DataType::Int8,
                2 => DataType::Int16,
                3 | 4 => DataType::Int32,
                5..=8 => DataType::Int64,
                _ => DataType::Decimal128(20, 0),
            },
            Bit { bits: 1 } => DataType::Boolean,
            Bit { bits: 64 } => DataType::Decimal128(20, 0),
            Bit { .. } => DataType::Int64,
            Year => DataType::Int32,
            Float => DataType::Float32,
            Double => DataType::Float64,
            Decimal { precision: precision @ ..=MAX_DECIMAL_DIGITS, scale } => {
                DataType::Decimal128(precision, scale.cast_signed())
            }
            // MySQL's own text also holds the dates that are none.
            Date | DateTime { .. } | Timestamp { .. } if is_listed_as_text => DataType::Utf8,
            Date => DataType::Date32,
            Time { .. } => types::time(TimeUnit::Microsecond),
            DateTime { .. } => DataType::Timestamp(TimeUnit::Microsecond, None),
            Timestamp { .. } => types::instant(TimeUnit::Microsecond),
            Fixed { .. } | Variable { .. } if self.is_binary => DataType::Binary,
            Opaque { .. } => DataType::Binary,
            Decimal { .. } | Fixed { .. } | Variable { .. } | Enum { .. } | Set { .. } | Json { .. } => DataType::Utf8,
        }
    }
}

/// What stands for a date whose month or day is zero. In a key, null would make several rows one.
pub(crate) fn zero_date(column: &Column) -> Result<Value<'static>, &'static str> {
    if column.is_key { Err("a date in a key has a zero month or day") } else { Ok(Value::Null) }
}
