//! How the messages of a source are read, and what can be learnt from one without decoding it into columns.

mod codec;
mod key;
mod made_up;

use anabranch_api::Cursor;
use arrow_array::ArrayRef;
use arrow_schema::DataType;
use schemars::JsonSchema;
use serde::Deserialize;

pub use self::key::KeyFormat;
pub(crate) use self::{
    codec::{Codec, Contents, Framed, Heading},
    key::{Key, KeySchema, RegisteredKey},
};
use crate::{
    Format, Message, RecordLimit, Registry, SortedOffsets,
    columns::{Column, Reading, Settings, Wire},
    fault::Fault,
    value::Value,
};

/// How a source's messages become rows.
pub struct Decoding {
    pub format: Format,
    /// `None` unless the user has set `key.format`.
    pub key_format: Option<KeyFormat>,
    pub registry: Option<Registry>,
    /// Whether a field that a Protobuf event leaves out is its zero even where it could stand for a null.
    pub reads_default_values: bool,
    /// Gives the cursor from which a read starts with this message.
    pub cursor_at: fn(&Message<'_>) -> Cursor,
    pub sorted: SortedOffsets,
    pub record_limit: RecordLimit,
    pub(crate) codec: &'static dyn Codec,
    pub(crate) settings: Settings,
    pub(crate) on_truncate: OnTruncate,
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

impl Decoding {
    /// Whether the row in a message has this field, even if it is null.
    pub fn has_field(&self, value: &[u8], name: &str) -> bool {
        let Contents { rows, before, .. } = self.codec.contents(value).unwrap_or_default();
        rows.iter().chain(&before).any(|row| row.find(name).is_some())
    }

    /// Reads `text` as a CSV field of this type would be read, into an array of one. The error is the cause.
    pub fn parse_text(&self, text: &str, data_type: &DataType) -> Result<ArrayRef, String> {
        let mut reading = Reading::new(Wire::Unstated, true, &self.settings);
        reading.format = Format::TEXT_FIELDS;
        let mut column = Column::new(data_type, reading, 1);
        column.push_value(&Value::Text(text.into())).and_then(|()| column.finish()).map_err(Fault::into_cause)
    }

    /// `None` for a tombstone.
    pub(crate) fn heading(&self, message: &Message<'_>) -> Result<Option<Heading>, Fault> {
        message.check()?;
        message.value.map_or(Ok(None), |value| self.codec.heading(self, value))
    }

    pub(crate) fn registry(&self) -> Result<&Registry, Fault> {
        self.registry.as_ref().ok_or_else(|| Fault::new("no schema registry is set"))
    }
}
