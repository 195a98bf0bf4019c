//! Tells whether messages lie in the one partition that all changes to their keys lie in.

use anabranch_api::{TableSpec, names};

use crate::{Chunk, Decoding, Message, json::each_field, value::Value};

pub(super) struct Home {
    key: Vec<String>,
    /// The key holds the message's partition, so it cannot be in another.
    holds_partition: bool,
    /// The key holds the name of a topic or a source table, which tells merged ones apart.
    holds_origin: bool,
}

impl Home {
    pub(super) fn new(table: &TableSpec) -> Self {
        let facts = || table.key.iter().filter_map(|column| table.metadata.get(column));
        Self {
            key: table.key.clone(),
            holds_partition: facts().any(|fact| fact == "partition"),
            holds_origin: facts().next().is_some(),
        }
    }

    /// That is so if the message key decides the partition, and the table's key decides the message key.
    /// With `has_one_shard`, the router's mark in that is always the same.
    pub(super) fn has_all(
        &self,
        decoding: &Decoding,
        chunk: &Chunk,
        messages: &[Message<'_>],
        has_one_shard: bool,
    ) -> bool {
        if self.key.is_empty() || self.holds_partition || messages.is_empty() {
            return true;
        }
        if chunk.is_merged && !self.holds_origin {
            return false;
        }
        // As Kafka's Java producer does it, which Kafka Connect and Debezium use.
        let partition_of = |key: &[u8]| (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % chunk.partitions;
        let is_placed = |message: &Message<'_>| message.key.map(partition_of) == Some(chunk.split.partition);
        chunk.partitions <= 1 || (messages.iter().all(is_placed) && self.decides(decoding, &messages[0], has_one_shard))
    }

    /// Of the first and the last message. Positions store these hashes, so they cannot change.
    pub(super) fn key_forms(&self, decoding: &Decoding, chunk: &Chunk, messages: &[Message<'_>]) -> Option<[u32; 2]> {
        // A truncate has no key.
        let mut keyed = messages.iter().filter(|message| message.key.is_some() || chunk.partitions <= 1);
        let first = keyed.next()?;
        let ends = [first, keyed.next_back().unwrap_or(first)];
        let form = |message: &Message<'_>| {
            let mut hasher = crc32fast::Hasher::new();
            if !self.holds_origin {
                hasher.update(chunk.split.stream.as_bytes());
            }
            if chunk.partitions > 1 {
                hash_key_without_values(decoding, message, &mut hasher);
            }
            hasher.finalize()
        };
        (!self.key.is_empty() && !self.holds_partition).then(|| ends.map(form))
    }

    fn decides(&self, decoding: &Decoding, message: &Message<'_>, has_one_shard: bool) -> bool {
        let columns =
            if has_one_shard { decoding.unmarked_key_columns(message) } else { decoding.key_columns(message) };
        match columns {
            Ok(Ok(columns)) if columns.is_empty() => decoding.key_format.is_some() && self.key.len() == 1,
            Ok(Ok(columns)) => columns.iter().all(|column| self.key.iter().any(|key| names::are_alike(column, key))),
            _ => false,
        }
    }
}

fn hash_key_without_values(decoding: &Decoding, message: &Message<'_>, hasher: &mut crc32fast::Hasher) {
    let Ok(Some(key)) = decoding.key(message.key) else { return };
    hasher.update(key.schema.map(|schema| schema.bytes).unwrap_or_default());
    // A key that is no JSON object has no form beside its schema.
    let Value::Json(json) = key.value else { return };
    let mut hashed = 0;
    let _ = each_field(json, |_, value| {
        let start = value.as_ptr().addr() - json.as_ptr().addr();
        hasher.update(&json[hashed..start]);
        hasher.update(&[value.starts_with(b"\"").into()]);
        hashed = start + value.len();
    });
}
