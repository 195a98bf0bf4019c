//! The settings that sources share.

use anabranch_api::{Cursor, Problem};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Format, KeyFormat, Message, Registry, SortedOffsets, columns::Placeholder};

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct FormatOptions {
    /// How Debezium wrote decimals, for messages without a schema. Copy it from the connector's config. If it is
    /// not set, a value that could be read either way, such as `"1234"`, is a bad record.
    #[serde(rename = "decimal.handling.mode")]
    decimal_mode: Option<DecimalMode>,

    /// How Debezium wrote the values of a column that `columns` lists as `bytes`. Copy it from the connector's config.
    /// If it is not set, they are base64, and one that looks hexadecimal is a bad record.
    #[serde(rename = "binary.handling.mode")]
    binary_mode: Option<BinaryMode>,

    /// The unit of the numbers that Debezium wrote for times and timestamps, for messages without a schema. Copy it
    /// from the connector's config.
    #[serde(rename = "time.precision.mode", default)]
    #[schemars(extend("default" = "adaptive"))]
    time_mode: TimeMode,

    /// What Debezium sends for a large (TOAST) value that an update did not change. Copy it from the connector's
    /// config. After `hex:` it is bytes in hexadecimal.
    #[serde(rename = "unavailable.value.placeholder", default = "default_placeholder")]
    placeholder: String,

    /// Whether the day or the month comes first in a date such as `3/4/2024`. If it is not set, a date that could be
    /// read either way is a bad record, and one with dots has its day first.
    #[serde(rename = "date-order")]
    date_order: Option<DateOrder>,

    /// What to do when the source table is truncated, or when Canal or Maxwell reports it dropped or renamed.
    #[serde(rename = "on-truncate", default)]
    #[schemars(extend("default" = "stop"))]
    on_truncate: OnTruncate,
}

fn default_placeholder() -> String {
    "__debezium_unavailable_value".into()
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OnTruncate {
    /// Stop that table at the event.
    #[default]
    Stop,
    /// Log it, and keep the sinks' rows.
    Skip,
    /// Delete the sinks' rows. A table that merges several source tables stops.
    Apply,
}

/// How a source's messages become rows.
pub struct Decoding {
    pub format: Format,
    /// As the user stated it.
    pub key_format: Option<KeyFormat>,
    pub registry: Option<Registry>,
    /// Whether a field that a Protobuf event leaves out is its zero even where it could stand for a null.
    pub reads_default_values: bool,
    /// The cursor at which a message is the next one.
    pub cursor_at: fn(&Message<'_>) -> Cursor,
    pub sorted: SortedOffsets,
    pub(crate) decimal_mode: Option<DecimalMode>,
    pub(crate) binary_mode: Option<BinaryMode>,
    pub(crate) time_mode: TimeMode,
    pub(crate) date_order: Option<DateOrder>,
    pub(crate) on_truncate: OnTruncate,
    pub(crate) placeholder: Placeholder,
}

impl Decoding {
    pub fn check(format: Format, options: &FormatOptions, problems: &mut Vec<Problem>) -> Self {
        let placeholder = Placeholder::parse(&options.placeholder).unwrap_or_else(|cause| {
            problems.push(Problem::error("unavailable.value.placeholder", cause));
            Placeholder::default()
        });
        Self {
            format,
            key_format: None,
            registry: None,
            reads_default_values: false,
            cursor_at: |message| Cursor::at(message.offset),
            sorted: SortedOffsets::default(),
            decimal_mode: options.decimal_mode,
            binary_mode: options.binary_mode,
            time_mode: options.time_mode,
            date_order: options.date_order,
            on_truncate: options.on_truncate,
            placeholder: if format.may_be_debezium() { placeholder } else { Placeholder::default() },
        }
    }
}
