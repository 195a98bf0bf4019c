//! The formats of messages. Each has a codec in [`codecs`](crate::codecs).

/// What the messages of a source hold, and how they are written.
#[derive(Debug, Clone, Copy)]
pub struct Format {
    content: Content,
    pub(crate) encoding: Encoding,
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Encoding {
    ConnectJson,
    Avro,
    Protobuf,
    Canal,
    Maxwell,
    TextFields,
}

impl Format {
    pub const DEBEZIUM_JSON: Self = Self::new(Content::DebeziumEvents, Encoding::ConnectJson);
    pub const JSON_VERSIONS: Self = Self::new(Content::Versions, Encoding::ConnectJson);
    pub const JSON: Self = Self::new(Content::Rows, Encoding::ConnectJson);
    pub const DEBEZIUM_AVRO: Self = Self::new(Content::DebeziumEvents, Encoding::Avro);
    pub const AVRO_VERSIONS: Self = Self::new(Content::Versions, Encoding::Avro);
    pub const DEBEZIUM_PROTOBUF: Self = Self::new(Content::DebeziumEvents, Encoding::Protobuf);
    pub const PROTOBUF_VERSIONS: Self = Self::new(Content::Versions, Encoding::Protobuf);
    pub const CANAL_JSON: Self = Self::new(Content::BinlogEvents, Encoding::Canal);
    pub const MAXWELL_JSON: Self = Self::new(Content::BinlogEvents, Encoding::Maxwell);
    pub const TEXT_FIELDS: Self = Self::new(Content::Rows, Encoding::TextFields);

    const fn new(content: Content, encoding: Encoding) -> Self {
        Self { content, encoding }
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

    /// Whether a message names a schema that a registry holds.
    pub fn uses_registry(self) -> bool {
        matches!(self.encoding, Encoding::Avro | Encoding::Protobuf)
    }

    /// Whether every value is text, which is parsed into whatever type its column has.
    pub(crate) fn has_only_text(self) -> bool {
        matches!(self.encoding, Encoding::Canal | Encoding::TextFields)
    }
}
