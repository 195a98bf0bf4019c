//! Tells whether messages are in their key's home partition: the one that all changes to that key are sent to. Only
//! then does the order of offsets give the order of a key's changes.

use anabranch_api::{TableSpec, names};

use crate::{Chunk, Decoding, Message, json::each_field, value::Value};

pub(super) struct Home {
    key: Vec<String>,
    /// Whether the key includes the message's partition, so that it cannot occur in another.
    holds_partition: bool,
    /// Whether the key includes the name of a topic or a source table, which keeps merged ones apart.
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

    /// Whether all messages are in their home partition. That is so if the table's key determines the message key, and
    /// the message key determines the partition. With `has_one_shard`, the router's field in the message key is
    /// constant.
    pub(super) fn has_all(
        &self,
        decoding: &Decoding,
        chunk: &Chunk,
        messages: &[Message<'_>],
        is_merged: bool,
        has_one_shard: bool,
    ) -> bool {
        if self.key.is_empty() || self.holds_partition || messages.is_empty() {
            return true;
        }
        if is_merged && !self.holds_origin {
            return false;
        }
        // This is the default partitioner of Kafka's Java producer, which Kafka Connect and Debezium use.
        let partition_of = |key: &[u8]| (murmur2::murmur2(key, murmur2::KAFKA_SEED) & 0x7fff_ffff) % chunk.partitions;
        let is_placed = |message: &Message<'_>| message.key.map(partition_of) == Some(chunk.split.partition);
        chunk.partitions <= 1 || (messages.iter().all(is_placed) && self.decides(decoding, &messages[0], has_one_shard))
    }

    /// Hashes of how the first and the last message encode their keys, without the values. A change of encoding moves
    /// keys to other partitions. Positions store these hashes, so the way to compute them must not change.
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
