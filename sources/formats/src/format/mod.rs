//! The formats. Each is a file that implements [`Codec`], and a line in [`Format`].

mod avro;
mod canal;
mod canal_schema;
mod connect_json;
pub(crate) mod ddl;
pub(crate) mod debezium;
mod maxwell;
mod mysql_types;
mod protobuf;
mod sql;
mod text_fields;
mod written_number;

use std::fmt::Debug;

use anabranch_api::order::{Act, Stamp};

pub use self::{text_fields::TextFields, written_number::DecimalMarks};
use crate::{Decoding, Message, decoder::Pass, fault::Fault, heading::Heading, key::Key, value::Record};

/// What the messages of a source hold, and how they are written.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    content: Content,
    pub(crate) codec: &'static dyn Codec,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Content {
    DebeziumEvents,
    /// The changes that Canal or Maxwell has read from MySQL.
    BinlogEvents,
    /// The latest version of a row. Debezium may have flattened it.
    Versions,
    /// A row in which no name or value is special.
    Rows,
}

impl Format {
    pub const DEBEZIUM_JSON: Self = Self::new(Content::DebeziumEvents, &connect_json::ConnectJson::EVENTS);
    pub const JSON_VERSIONS: Self = Self::new(Content::Versions, &connect_json::ConnectJson::ROWS);
    pub const JSON: Self = Self::new(Content::Rows, &connect_json::ConnectJson::ROWS);
    pub const DEBEZIUM_AVRO: Self = Self::new(Content::DebeziumEvents, &avro::Avro);
    pub const AVRO_VERSIONS: Self = Self::new(Content::Versions, &avro::Avro);
    pub const DEBEZIUM_PROTOBUF: Self = Self::new(Content::DebeziumEvents, &protobuf::Protobuf);
    pub const PROTOBUF_VERSIONS: Self = Self::new(Content::Versions, &protobuf::Protobuf);
    pub const CANAL_JSON: Self = Self::new(Content::BinlogEvents, &canal::Canal);
    pub const MAXWELL_JSON: Self = Self::new(Content::BinlogEvents, &maxwell::Maxwell);
    pub const TEXT_FIELDS: Self = Self::new(Content::Rows, &text_fields::Fields);

    const fn new(content: Content, codec: &'static dyn Codec) -> Self {
        Self { content, codec }
    }

    /// Whether a message says which table it belongs to, and what happened to the row.
    pub fn has_events(self) -> bool {
        self.is_debezium() || self.is_binlog()
    }

    pub fn is_debezium(self) -> bool {
        self.content == Content::DebeziumEvents
    }

    /// Canal and Maxwell.
    pub fn is_binlog(self) -> bool {
        self.content == Content::BinlogEvents
    }

    /// Whether Debezium's placeholder and its `__deleted` field mean what they mean there.
    pub fn may_be_debezium(self) -> bool {
        matches!(self.content, Content::DebeziumEvents | Content::Versions)
    }

    /// Whether the row in a message has this field, even if it is null.
    pub fn has_field(self, value: &[u8], name: &str) -> bool {
        let Contents { rows, before, .. } = self.codec.contents(value).unwrap_or_default();
        rows.iter().chain(&before).any(|row| row.find(name).is_some())
    }

    /// Whether a message names a schema that a registry holds.
    pub fn uses_registry(self) -> bool {
        self.codec.framed().is_some()
    }
}

/// Reads the messages of one format. Each `value` is that of a message which is no tombstone.
///
/// Only the [`Reader`] sees every message and reports what is wrong with one. The other methods serve routing, ordering,
/// inference and dead letters.
pub(crate) trait Codec: Debug + Sync {
    /// A reader for a run of messages. It may keep what it has worked out for one message for the next.
    fn reader(&self) -> Box<dyn Reader>;

    /// What the message says about itself. `None` for a null, which counts as a tombstone.
    fn heading(&self, decoding: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault>;

    /// When, and where in the database's log, the change was made.
    fn stamp(&self, _decoding: &Decoding, _value: &[u8]) -> Result<(Stamp, Act), Fault> {
        Ok(Default::default())
    }

    /// The rows, as far as they can be read without asking a registry.
    fn contents<'a>(&self, value: &'a [u8]) -> Result<Contents<'a>, Fault>;

    /// The names of the row's columns.
    fn column_names(&self, _decoding: &Decoding, value: &[u8]) -> Result<Vec<String>, Fault> {
        let Contents { rows, before, .. } = self.contents(value)?;
        Ok(rows.first().or(before.as_ref()).map(Record::names).unwrap_or_default())
    }

    /// The key columns that the message names. Empty if it names none.
    fn key_columns(&self, decoding: &Decoding, message: &Message<'_>) -> Result<Vec<String>, Fault> {
        let Some(key) = decoding.key(message.key)? else { return Ok(Vec::new()) };
        Ok(key.value.record()?.map(|fields| fields.names()).unwrap_or_default())
    }

    /// The quoted name of the JSON field in which a value may list its key columns.
    fn key_list(&self) -> Option<&'static [u8]> {
        None
    }

    fn spelling(&self) -> Spelling {
        Spelling::Typed
    }

    /// For a format whose messages start with the id of a registered schema.
    fn framed(&self) -> Option<&dyn Framed> {
        None
    }
}

/// Appends the changes of each message to the batches of a [`Pass`].
pub(crate) trait Reader {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault>;
}

/// A format that keeps nothing between messages needs only a function.
impl<F: Fn(&mut Pass<'_>, &Message<'_>, &[u8]) -> Result<(), Fault>> Reader for F {
    fn decode(&mut self, pass: &mut Pass<'_>, message: &Message<'_>, value: &[u8]) -> Result<(), Fault> {
        self(pass, message, value)
    }
}

/// What only the formats with a schema registry have.
pub(crate) trait Framed {
    /// The first bytes of a key or a value, which name its type.
    fn schema_id<'a>(&self, message: &'a [u8]) -> Option<&'a [u8]> {
        crate::registry::schema_id(message)
    }

    /// A message key that is written as the values are.
    fn key<'a>(&self, decoding: &Decoding, key: &'a [u8]) -> Result<Key<'a>, Fault>;

    /// A string with its length, as it stands in a message, so that one can be searched for it.
    fn string_datum(&self, text: &str) -> Vec<u8>;
}

/// How a format writes the values of columns.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Spelling {
    /// A number differs from the string of its digits.
    Typed,
    /// Every value is text, which is parsed into whatever type its column has.
    Text,
    /// The same, and bytes are the characters of ISO 8859-1.
    Latin1Text,
}

/// The rows of one message.
#[derive(Default)]
pub(crate) struct Contents<'a> {
    pub(crate) rows: Vec<Record<'a>>,
    /// The deleted row of an event that has no other. Only its key is sure to be true.
    pub(crate) before: Option<Record<'a>>,
    /// The message states the types of its columns, so none is inferred from it.
    pub(crate) has_schema: bool,
}
