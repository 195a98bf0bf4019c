//! The settings that sources share.

use schemars::JsonSchema;
use serde::Deserialize;

/// What a message holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Format {
    /// A Debezium change event in JSON.
    DebeziumJson,
    /// A row as a JSON object.
    Json,
    /// A row as a JSON object of strings, which are parsed into whatever type their column has. CSV becomes this.
    TextFields,
}

#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct FormatOptions {
    /// How Debezium wrote decimals, for messages without a schema. Copy it from the connector's config. If it is
    /// not set, a value that could be read either way, such as `"1234"`, is a bad record.
    #[serde(rename = "decimal.handling.mode")]
    pub(crate) decimal_mode: Option<DecimalMode>,

    /// What to do with a Debezium truncate event.
    #[serde(rename = "on-truncate", default)]
    #[schemars(extend("default" = "stop"))]
    pub(crate) on_truncate: OnTruncate,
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

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub(crate) enum OnTruncate {
    /// Stop the job at the event.
    #[default]
    Stop,
    /// Log it, and keep the sink's rows.
    Skip,
}
