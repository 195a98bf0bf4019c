//! What one value says of its column's type.

use arrow_schema::DataType;

use crate::{columns::survives_a_double, value::Value};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Guess {
    Boolean,
    Integer,
    Double,
    /// pandas writes `NaN` for a missing value of any type, so it says little about the column.
    NotANumber,
    /// A number that neither a bigint nor a double holds. It is kept exactly, as text.
    LongNumber,
    /// A string, an object or an array.
    Text,
    /// A message key in plain text, which may be a number or a string.
    RawDigits,
}

impl Guess {
    /// `None` for a null.
    pub(super) fn of(value: &Value<'_>) -> Option<Self> {
        Some(match value {
            Value::Null => return None,
            Value::Boolean(_) | Value::Json([b't' | b'f', ..]) => Self::Boolean,
            Value::Integer(_) => Self::Integer,
            Value::Float(_) | Value::Double(_) => Self::Double,
            Value::Json([b'"' | b'{' | b'[', ..]) => Self::Text,
            Value::Json(digits) => Self::of_number(str::from_utf8(digits).unwrap_or_default()),
            Value::Digits(digits) => Self::of_number(digits),
            Value::Text(_) | Value::Bytes(_) | Value::List(_) | Value::Record(_) => Self::Text,
        })
    }

    fn of_number(digits: &str) -> Self {
        match digits {
            "NaN" => Self::NotANumber,
            "Infinity" | "-Infinity" => Self::Double,
            _ if digits.parse::<i64>().is_ok() => Self::Integer,
            _ if digits.contains(['.', 'e', 'E']) && survives_a_double(digits) => Self::Double,
            _ => Self::LongNumber,
        }
    }

    /// Whether a later value of the same batch overrides the guess from the first. That never makes a key column
    /// inexact.
    pub(super) fn yields(first: Option<Self>, later: Option<Self>, is_key: bool) -> bool {
        match (first, later) {
            (None, Some(_)) | (Some(Self::RawDigits), Some(Self::Integer | Self::Text)) => true,
            (Some(Self::NotANumber), Some(Self::Double | Self::LongNumber | Self::Text)) => true,
            (Some(Self::Integer), Some(Self::Double | Self::NotANumber))
            | (Some(Self::Double), Some(Self::LongNumber)) => !is_key,
            _ => false,
        }
    }

    pub(super) fn data_type(self) -> DataType {
        match self {
            Self::Boolean => DataType::Boolean,
            Self::Integer => DataType::Int64,
            Self::Double | Self::NotANumber => DataType::Float64,
            Self::LongNumber | Self::Text | Self::RawDigits => DataType::Utf8,
        }
    }
}
