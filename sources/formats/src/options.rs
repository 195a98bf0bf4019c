//! The settings that sources share.

use anabranch_api::{Cursor, Problem};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Decoding, Format, RecordLimit, SortedOffsets, codecs,
    columns::{BinaryMode, DateOrder, DecimalMode, Placeholder, Settings, TimeMode},
    decoding::OnTruncate,
};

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

impl Decoding {
    /// Checks the options that sources share. The source then sets the public fields that it has parameters for.
    pub fn check(format: Format, options: &FormatOptions, problems: &mut Vec<Problem>) -> Self {
        let placeholder = Placeholder::parse(&options.placeholder).unwrap_or_else(|cause| {
            problems.push(Problem::error("unavailable.value.placeholder", cause));
            Placeholder::default()
        });
        let settings = Settings {
            format,
            decimal_mode: options.decimal_mode,
            binary_mode: options.binary_mode,
            time_mode: options.time_mode,
            date_order: options.date_order,
            placeholder: if format.may_be_debezium() { placeholder } else { Placeholder::default() },
        };
        let (codec, _) = codecs::of(format);
        Self {
            format,
            key_format: None,
            registry: None,
            reads_default_values: false,
            cursor_at: |message| Cursor::at(message.offset),
            sorted: SortedOffsets::default(),
            record_limit: RecordLimit::default(),
            codec,
            settings,
            on_truncate: options.on_truncate,
        }
    }
}
