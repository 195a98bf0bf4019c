//! What a message says about itself, apart from its row.

use super::Decoding;
use crate::{Message, fault::Fault};

#[derive(Debug, Default)]
pub(crate) struct Heading {
    /// The names of the database, the schema and the table. Each is empty if the message does not state it.
    pub(crate) names: [String; 3],
    /// When the database made the change.
    pub(crate) time_ms: Option<i64>,
    /// The operation, as one of Debezium's letters.
    pub(crate) op: Option<u8>,
    /// False for DDL, heartbeats and the like.
    pub(crate) concerns_rows: bool,
    /// Whether the message is a statement that may change the rows of any table. Each table decides whether it is
    /// affected.
    pub(crate) is_for_all_tables: bool,
}

impl Heading {
    /// The stated names, joined by dots. `None` without a table.
    pub(crate) fn table(&self) -> Option<String> {
        let stated = self.names.iter().map(String::as_str).filter(|name| !name.is_empty());
        (!self.names[2].is_empty()).then(|| stated.collect::<Vec<_>>().join("."))
    }
}

impl Decoding {
    /// `None` for a tombstone.
    pub(crate) fn heading(&self, message: &Message<'_>) -> Result<Option<Heading>, Fault> {
        message.check()?;
        message.value.map_or(Ok(None), |value| self.codec.heading(self, value))
    }
}
