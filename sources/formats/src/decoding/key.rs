//! Message keys, in whichever format.

use std::sync::Arc;

use anabranch_api::{Op, TableSpec};
use schemars::JsonSchema;
use serde::Deserialize;

use super::Decoding;
use crate::{
    Message,
    columns::{Node, Rows},
    fault::{Fault, Kind},
    json::{Document, field, is_complete_json, text},
    value::{Record, Value},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum KeyFormat {
    /// JSON, with or without an embedded schema.
    Json,
    /// Avro, with its schema in the same registry as the values'.
    AvroConfluent,
    /// Protobuf, with its schema in the same registry as the values'.
    ProtobufConfluent,
    /// Plain text, as Kafka's `StringSerializer` writes it.
    Raw,
}

pub(crate) struct Key<'a> {
    pub(crate) value: Value<'a>,
    pub(crate) schema: Option<KeySchema<'a>>,
}

/// A message key as named fields, among which some of the table's key columns may be.
pub(crate) struct KeyFields<'a> {
    pub(crate) fields: Record<'a>,
    pub(crate) schema: Option<KeySchema<'a>>,
}

pub(crate) struct KeySchema<'a> {
    /// The text of an embedded schema, or the id of a registered one.
    pub(crate) bytes: &'a [u8],
    pub(crate) registered: Option<Arc<dyn RegisteredKey>>,
}

/// The schema of a message key, as a registry has it.
pub(crate) trait RegisteredKey {
    fn describe(&self) -> Result<Node, Fault>;

    /// With its namespace or package.
    fn name(&self) -> &str;
}

impl KeySchema<'_> {
    pub(crate) fn describe(&self) -> Result<Node, Fault> {
        self.registered.as_ref().map_or_else(|| Node::parse(self.bytes), |schema| schema.describe())
    }
}

impl Key<'_> {
    /// Debezium names a key's schema after the table's own topic.
    pub(crate) fn table(&self) -> Option<String> {
        let schema = self.schema.as_ref()?;
        let name = match &schema.registered {
            Some(registered) => registered.name().to_owned(),
            None => text(field(schema.bytes, "name").ok()?),
        };
        name.strip_suffix(".Key").map(str::to_owned)
    }
}

impl Decoding {
    /// Reads a message key. `None` if there is none, or it is not in the expected format.
    pub(crate) fn key<'a>(&self, key: Option<&'a [u8]>) -> Result<Option<Key<'a>>, Fault> {
        key.map_or(Ok(None), |key| self.key_in(self.key_format, key))
    }

    /// Without a `format`, a key that starts as Confluent's framing does is read as the values are, and any other as JSON.
    fn key_in<'a>(&self, format: Option<KeyFormat>, key: &'a [u8]) -> Result<Option<Key<'a>>, Fault> {
        let is_framed = match format {
            Some(KeyFormat::Raw) => return Ok(str::from_utf8(key).ok().map(raw_key)),
            Some(KeyFormat::Json) => false,
            Some(KeyFormat::AvroConfluent | KeyFormat::ProtobufConfluent) => true,
            None => matches!(key.first(), Some(0 | 1)),
        };
        let Some(framed) = self.codec.framed().filter(|_| is_framed) else { return Ok(json_key(key)) };
        match framed.key(self, key) {
            Ok(key) => Ok(Some(key)),
            Err(fault) if matches!(fault.kind(), Kind::Outside(_)) => Err(fault),
            Err(fault) => Err(Fault::new(format!("the message key: {}", fault.into_cause()))
                .with_hint("if the keys are JSON or plain text, set `key.format` to `json` or `raw`")),
        }
    }

    /// `None` if the message key has no named fields.
    pub(crate) fn key_fields<'a>(
        &self,
        key: Option<&'a [u8]>,
        table: &TableSpec,
    ) -> Result<Option<KeyFields<'a>>, Fault> {
        Ok(self.key(key.filter(|_| !table.key.is_empty()))?.and_then(|key| self.fields_of(key, table)))
    }

    fn fields_of<'a>(&self, Key { value, schema }: Key<'a>, table: &TableSpec) -> Option<KeyFields<'a>> {
        match (value, &table.key[..]) {
            (Value::Record(fields), _) => Some(KeyFields { fields, schema }),
            (Value::Json(object @ [b'{', ..]), _) => {
                Record::of_json(object).ok().map(|fields| KeyFields { fields, schema })
            }
            (Value::Json(other), _) if !is_complete_json(other) => None,
            // A key that is a single value may be anything that spreads messages over partitions. So it counts as the
            // key column only if the user has set `key.format`.
            (value, [column]) if self.key_format.is_some() => {
                Some(KeyFields { fields: Record::from_iter([(column.clone(), value)]), schema: None })
            }
            _ => None,
        }
    }

    /// A message key, if it names a row by having a value for each key column.
    pub(crate) fn row_key<'a>(&self, key: Option<&'a [u8]>, table: &TableSpec) -> Result<Option<KeyFields<'a>>, Fault> {
        Ok(self.key_fields(key, table)?.filter(|key| has_key(&key.fields, table)))
    }

    /// Adds the key columns that a row lacks from the message key. The field that names a shard is only there.
    pub(crate) fn with_whole_key<'a>(
        &self,
        mut row: Record<'a>,
        message: &Message<'a>,
        table: &TableSpec,
    ) -> Result<Record<'a>, Fault> {
        if !has_key(&row, table)
            && let Some(key) = self.key_fields(message.key, table)?
        {
            let lacking = table.key.iter().filter(|column| row.column(column).is_none());
            let lacking =
                lacking.filter_map(|column| Some((column.clone().into(), key.fields.column(column)?.clone())));
            let lacking = Vec::from_iter(lacking);
            row.fields.extend(lacking);
        }
        Ok(row)
    }

    /// The row that a delete event names. The message key stands in for a `before` that does not have all of the key.
    pub(crate) fn deleted_row<'a>(
        &self,
        before: Record<'a>,
        message: &Message<'a>,
        table: &TableSpec,
    ) -> Result<Record<'a>, Fault> {
        if has_key(&before, table) {
            return Ok(before);
        }
        match self.row_key(message.key, table)? {
            Some(key) => Ok(key.fields),
            None => self.with_whole_key(before, message, table),
        }
    }

    /// The former or the new key in a `header` of a change of key. Debezium's topic router does not add its field to
    /// those headers.
    pub(crate) fn key_in_header<'a>(
        &self,
        header: Option<&'a [u8]>,
        message: &Message<'a>,
        table: &TableSpec,
    ) -> Result<Option<Record<'a>>, Fault> {
        let Some(header) = header.filter(|_| !table.key.is_empty()) else { return Ok(None) };
        // Kafka Connect has a separate converter for headers, which writes JSON even beside Avro or Protobuf keys.
        let format = self.key_format.filter(|format| matches!(format, KeyFormat::Raw | KeyFormat::Json));
        let key = self.key_in(format, header)?.and_then(|key| self.fields_of(key, table));
        let key = key.filter(|key| table.key.iter().any(|column| key.fields.column(column).is_some()));
        let whole = key.map(|key| self.with_whole_key(key.fields, message, table)).transpose()?;
        Ok(whole.filter(|whole| has_key(whole, table)))
    }

    /// Ends a row, with the key columns that it omits from the message key. Returns whether it omits any.
    #[inline]
    pub(crate) fn end_keyed_row(&self, rows: &mut Rows<'_>, op: Op, message: &Message<'_>) -> Result<bool, Fault> {
        let omits_key = rows.omits_key();
        if omits_key && let Some(key) = self.key_fields(message.key, &rows.layout.table)? {
            rows.fill_key(&key.fields)?;
        }
        rows.end_row(op, message.offset)?;
        Ok(omits_key)
    }

    /// Deletes the former key of an update, if that has changed it. Part of the key may be only in the message key.
    pub(crate) fn follow_update<'m>(
        &self,
        rows: &mut Rows<'_>,
        message: &Message<'m>,
        before: &Record<'_>,
        after: Record<'m>,
    ) -> Result<(), Fault> {
        let whole = self.with_whole_key(after, message, &rows.layout.table)?;
        rows.delete_former_key(message.offset, &whole, before)
    }
}

fn has_key(row: &Record<'_>, table: &TableSpec) -> bool {
    table.key.iter().all(|column| row.column(column).is_some())
}

fn json_key(key: &[u8]) -> Option<Key<'_>> {
    let Document { schema, payload } = Document::unwrap(key, None).ok()?;
    let schema = schema.map(|bytes| KeySchema { bytes, registered: None });
    Some(Key { value: Value::of_json(payload.trim_ascii()), schema })
}

/// A key in plain text. Digits in their canonical form become a number, which a column of strings accepts too.
fn raw_key(key: &str) -> Key<'_> {
    let number = key.parse::<i64>().ok().filter(|number| number.to_string() == key);
    Key { value: number.map_or(Value::Text(key.into()), Value::Integer), schema: None }
}
