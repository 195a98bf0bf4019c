//! The settings of a source that decide how its values are converted.

use schemars::JsonSchema;
use serde::Deserialize;

use super::placeholder::Placeholder;
use crate::Format;

pub(crate) struct Settings {
    pub(crate) format: Format,
    pub(crate) decimal_mode: Option<DecimalMode>,
    pub(crate) binary_mode: Option<BinaryMode>,
    pub(crate) time_mode: TimeMode,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) placeholder: Placeholder,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DecimalMode {
    /// Base64 of the unscaled value. The scale is the one in `columns`.
    Precise,
    /// Decimal digits in a string.
    String,
    /// A JSON number.
    Double,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum BinaryMode {
    /// Bytes, which JSON writes as base64. Debezium's default.
    Bytes,
    /// A string of base64.
    Base64,
    /// A string of base64 with `-` and `_`.
    Base64UrlSafe,
    /// A string of hexadecimal digits.
    Hex,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum TimeMode {
    /// The column's precision gives the unit: milliseconds up to 3, microseconds up to 6, else nanoseconds.
    #[default]
    Adaptive,
    /// The same, but times of day are microseconds. MySQL's default.
    AdaptiveTimeMicroseconds,
    /// Milliseconds.
    Connect,
    /// Microseconds.
    Microseconds,
    /// Nanoseconds.
    Nanoseconds,
    /// ISO 8601 text. A number is a bad record.
    Isostring,
    /// Objects of `year`, `month` and so on. A number is a bad record.
    Structured,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum DateOrder {
    /// `3/4/2024` is the third of April.
    DayFirst,
    /// `3/4/2024` is the fourth of March.
    MonthFirst,
}
