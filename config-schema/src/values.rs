//! Value types that config structs are declared with.

use std::{borrow::Cow, fmt, path::PathBuf, str::FromStr, time::Duration};

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::Value;

use crate::units::{BYTES, MILLISECONDS};

/// A number of bytes. Bounds given with `#[schemars(range(..))]` are in bytes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ByteSize(pub u64);

/// A length of time. Bounds given with `#[schemars(range(..))]` are in milliseconds.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct TimeSpan(pub Duration);

/// A path or URL. A relative path is resolved against the file that holds it before it gets here.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FilePath(pub PathBuf);

/// An expression as it was written. Its `${...}` stay, so that no value can become part of its syntax:
/// [`Config::expand_literal`](crate::Config::expand_literal) expands those within a literal.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExpressionText(pub String);

/// A list that may be written as one value.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct OneOrMany(pub Vec<String>);

pub(crate) const A_SIZE: &str = "a size such as `512kb`, `2 MB` or `1048576` (bytes)";
pub(crate) const A_DURATION: &str = "a duration such as `30s`, `5 min` or `30000` (milliseconds)";

impl FromStr for ByteSize {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        BYTES.parse(text).map(Self).ok_or_else(|| format!("expected {A_SIZE}"))
    }
}

impl FromStr for TimeSpan {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        MILLISECONDS.parse(text).map(Duration::from_millis).map(Self).ok_or_else(|| format!("expected {A_DURATION}"))
    }
}

impl fmt::Display for ByteSize {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&BYTES.format(self.0))
    }
}

impl fmt::Display for TimeSpan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&MILLISECONDS.format(self.0.as_millis().try_into().unwrap_or(u64::MAX)))
    }
}

macro_rules! serde_as_text {
    ($($name:ident),*) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                plain_text(&Value::deserialize(deserializer)?).parse().map_err(D::Error::custom)
            }
        }
    )*};
}

serde_as_text!(ByteSize, TimeSpan);

impl<'de> Deserialize<'de> for OneOrMany {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(one) => Ok(Self(vec![one])),
            many => serde_json::from_value(many).map(Self).map_err(D::Error::custom),
        }
    }
}

/// The keyword by which the catalog tells these types from plain numbers and text.
pub(crate) const KIND_KEYWORD: &str = "x-kind";

macro_rules! inline_schema {
    ($($name:ident => $schema:tt),*) => {$(
        impl JsonSchema for $name {
            fn schema_name() -> Cow<'static, str> {
                stringify!($name).into()
            }

            fn inline_schema() -> bool {
                true
            }

            fn json_schema(_: &mut SchemaGenerator) -> Schema {
                json_schema!($schema)
            }
        }
    )*};
}

inline_schema!(
    ByteSize => { "type": "integer", KIND_KEYWORD: "size" },
    TimeSpan => { "type": "integer", KIND_KEYWORD: "duration" },
    FilePath => { "type": "string", "minLength": 1, KIND_KEYWORD: "path" },
    ExpressionText => { "type": "string", KIND_KEYWORD: "expression" },
    OneOrMany => { "type": "array", "items": { "type": "string" } }
);

/// A string without its quotes, and anything else as JSON.
pub(crate) fn plain_text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
