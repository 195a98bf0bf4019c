//! What each format tells about one message, without decoding it into columns.

use std::fmt::Debug;

use anabranch_api::order::{Act, Stamp};

use super::{Decoding, key::Key};
use crate::{Message, fault::Fault, value::Record};

/// Inspects the messages of one format. Each `value` is that of a message which is not a tombstone.
///
/// These methods serve routing, ordering, inference and dead letters, and do not see every message. Only the format's
/// reader does, and it reports what is wrong with one.
pub(crate) trait Codec: Debug + Sync {
    /// What the message says about itself. `None` for a null, which counts as a tombstone.
    fn heading(&self, decoding: &Decoding, value: &[u8]) -> Result<Option<Heading>, Fault>;

    /// What a statement does to the rows of tables.
    fn effects(&self, _value: &[u8]) -> Result<Vec<crate::mysql::ddl::Effect>, Fault> {
        Ok(Vec::new())
    }

    /// When, and where in the database's log, the change was made.
    fn stamp(&self, _decoding: &Decoding, _value: &[u8]) -> Result<(Stamp, Act), Fault> {
        Ok(Default::default())
    }

    /// The rows, as far as they can be read without asking a registry. By default all of them need one.
    fn contents<'a>(&self, _value: &'a [u8]) -> Result<Contents<'a>, Fault> {
        Ok(Contents { has_schema: true, ..Contents::default() })
    }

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

    /// For a format whose messages start with the id of a registered schema.
    fn framed(&self) -> Option<&dyn Framed> {
        None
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

/// What a message says about itself, apart from its row.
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
    /// Whether the message says that it comes from MySQL or MariaDB.
    pub(crate) is_of_mysql: bool,
}

impl Heading {
    /// The stated names, joined by dots. `None` without a table.
    pub(crate) fn table(&self) -> Option<String> {
        let stated = self.names.iter().map(String::as_str).filter(|name| !name.is_empty());
        (!self.names[2].is_empty()).then(|| stated.collect::<Vec<_>>().join("."))
    }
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
