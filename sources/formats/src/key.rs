//! Message keys, in whichever format, as JSON objects.

use std::{borrow::Cow, sync::Arc};

use anabranch_core::{Op, TableSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{
    Decoding, Message, avro,
    columns::{Node, Rows},
    fault::{Fault, Kind},
    json::{Document, field, is_complete_json, text, write_string},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFormat {
    /// JSON, with or without an embedded schema.
    Json,
    /// Avro, with its schema in the same registry as the values'.
    AvroConfluent,
    /// Plain text, as Kafka's `StringSerializer` writes it.
    Raw,
}

pub(crate) struct Key<'a> {
    pub(crate) json: Cow<'a, [u8]>,
    /// The text or the id of its schema.
    pub(crate) schema: Option<&'a [u8]>,
    pub(crate) avro: Option<Arc<avro::Schema>>,
}

impl Key<'_> {
    pub(crate) fn describe(&self, schema: &[u8]) -> Result<Node, Fault> {
        self.avro.as_ref().map_or_else(|| Node::parse(schema), |avro| avro.describe_row(avro.root))
    }

    pub(crate) fn has(&self, column: &str) -> bool {
        matches!(field(&self.json, column), Ok(Some(_)))
    }

    /// Debezium names a key's schema after the table's own topic.
    pub(crate) fn table(&self) -> Option<String> {
        let name = match &self.avro {
            Some(avro) => avro.name.clone(),
            None => text(field(self.schema?, "name").ok()?),
        };
        name.strip_suffix(".Key").map(str::to_owned)
    }
}

impl Decoding {
    /// `None` if there is no key, or it is not in the expected format.
    pub(crate) fn key<'a>(&self, key: Option<&'a [u8]>) -> Result<Option<Key<'a>>, Fault> {
        let Some(key) = key else { return Ok(None) };
        let is_framed = self.format.is_avro() && matches!(key.first(), Some(0 | 1));
        let format = match self.key_format {
            // Debezium writes the key in a header as JSON, whatever the message key is.
            Some(KeyFormat::AvroConfluent) if key.starts_with(b"{") => KeyFormat::Json,
            None if is_framed => KeyFormat::AvroConfluent,
            stated => stated.unwrap_or(KeyFormat::Json),
        };
        Ok(match format {
            KeyFormat::Json => Document::unwrap(key, None).ok().map(|key| Key {
                json: key.payload.trim_ascii().into(),
                schema: key.schema,
                avro: None,
            }),
            KeyFormat::Raw => str::from_utf8(key).ok().map(|key| Key { json: raw(key), schema: None, avro: None }),
            KeyFormat::AvroConfluent => match avro::key(self, key) {
                Ok(key) => Some(key),
                Err(fault) if matches!(fault.kind(), Kind::Outside(_)) => return Err(fault),
                Err(fault) => return Err(Fault::new(format!("the message key: {}", fault.into_cause()))),
            },
        })
    }

    /// A message key as an object, in which some of the table's key columns may be.
    pub(crate) fn key_object<'a>(&self, key: Option<&'a [u8]>, table: &TableSpec) -> Result<Option<Key<'a>>, Fault> {
        let Some(mut key) = self.key(key.filter(|_| !table.key.is_empty()))? else { return Ok(None) };
        // A lone value may be anything that spreads messages over partitions, so it counts only on the user's word.
        if let ([column], Some(_)) = (&table.key[..], self.key_format)
            && !key.json.starts_with(b"{")
            && is_complete_json(&key.json)
        {
            let mut object = b"{".to_vec();
            write_string(&mut object, column);
            key = Key { json: [&object[..], b":", &key.json, b"}"].concat().into(), schema: None, avro: None };
        }
        Ok(Some(key).filter(|key| key.json.starts_with(b"{")))
    }

    /// A message key, if it names a row: an object with a value for each key column.
    pub(crate) fn row_key<'a>(&self, key: Option<&'a [u8]>, table: &TableSpec) -> Result<Option<Key<'a>>, Fault> {
        Ok(self.key_object(key, table)?.filter(|key| table.key.iter().all(|column| key.has(column))))
    }

    /// An object with the key columns that it lacks added from the message key, as the mark of a shard must be.
    /// `None` if neither has one of them.
    pub(crate) fn with_whole_key(
        &self,
        object: &[u8],
        message: &Message<'_>,
        table: &TableSpec,
    ) -> Result<Option<Vec<u8>>, Fault> {
        let Some(mut whole) = object.trim_ascii().strip_suffix(b"}").map(Vec::from) else { return Ok(None) };
        let key = self.key_object(message.key, table)?;
        for column in &table.key {
            if field(object, column)?.is_none() {
                let value = key.as_ref().and_then(|key| field(&key.json, column).ok()?);
                let Some(value) = value else { return Ok(None) };
                whole.extend((whole.trim_ascii_end() != b"{").then_some(b','));
                write_string(&mut whole, column);
                whole.push(b':');
                whole.extend(value);
            }
        }
        whole.push(b'}');
        Ok(Some(whole))
    }

    /// The key of the row that a delete event names, if its `before` does not have all of it.
    pub(crate) fn deleted_key(
        &self,
        before: &[u8],
        message: &Message<'_>,
        table: &TableSpec,
    ) -> Result<Option<Vec<u8>>, Fault> {
        match self.row_key(message.key, table)? {
            Some(key) => Ok(Some(key.json.into_owned())),
            None => self.with_whole_key(before, message, table),
        }
    }

    /// The key that a row had before its primary key changed. Debezium's router puts no mark in that header.
    pub(crate) fn former_key(&self, message: &Message<'_>, table: &TableSpec) -> Result<Option<Vec<u8>>, Fault> {
        let former = self.key_object(message.former_key, table)?;
        let former = former.filter(|former| table.key.iter().any(|column| former.has(column)));
        former.map_or(Ok(None), |former| self.with_whole_key(&former.json, message, table))
    }
}

impl Rows<'_> {
    /// Ends a row, with the key columns that it omits from the message key. Returns whether it omits any.
    #[inline]
    pub(crate) fn end_keyed_row(&mut self, op: Op, message: &Message<'_>) -> Result<bool, Fault> {
        let omits_key = self.omits_key();
        if omits_key && let Some(key) = self.decoding.key_object(message.key, &self.layout.table)? {
            self.fill_key(&key.json)?;
        }
        self.end_row(op, message.offset)?;
        Ok(omits_key)
    }

    /// Deletes the former key of an update, if that has changed it. Part of the key may be only in the message key.
    pub(crate) fn follow_update(&mut self, message: &Message<'_>, before: &[u8], after: &[u8]) -> Result<(), Fault> {
        let whole = self.decoding.with_whole_key(after, message, &self.layout.table)?;
        self.delete_former_key(message.offset, whole.as_deref().unwrap_or(after), before)
    }
}

/// Digits that read back the same are a number, which a column of strings takes too.
fn raw(key: &str) -> Cow<'_, [u8]> {
    if key.parse::<i64>().is_ok_and(|number| number.to_string() == key) {
        return key.as_bytes().into();
    }
    let mut json = Vec::new();
    write_string(&mut json, key);
    json.into()
}
