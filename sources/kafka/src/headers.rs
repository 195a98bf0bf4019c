//! A Kafka record as a message, with what its headers add.

use anabranch_client_kafka::Record;
use anabranch_formats::{Decoding, Message};

/// Debezium puts it on the insert that completes a change of primary key.
const FORMER_KEY: &[u8] = b"__debezium.oldkey";
/// Debezium puts it on the delete that begins such a change.
const NEW_KEY: &[u8] = b"__debezium.newkey";
/// Confluent's serializers can put here what otherwise starts the key and the value.
const SCHEMA_IDS: [&[u8]; 2] = [b"__key_schema_id", b"__value_schema_id"];

/// `framed` is space for a key and a value with their schema ids put back in front.
#[inline]
pub(crate) fn message<'a>(record: Record<'a>, decoding: &Decoding, framed: &'a mut [Vec<u8>; 2]) -> Message<'a> {
    let Record { offset, timestamp, contents } = record;
    let contents = match contents {
        Ok(contents) => contents,
        Err(bytes) => return decoding.record_limit.stand_in(offset, timestamp, bytes),
    };
    let format = decoding.format;
    let mut parts = [contents.key, contents.value];
    let mut former_key = None;
    let mut ids = [None; 2];
    let mut new_key = None;
    for header in contents.headers().filter(|_| format.may_be_debezium()) {
        match SCHEMA_IDS.iter().position(|name| *name == header.name) {
            Some(part) if format.uses_registry() => ids[part] = header.value,
            _ if header.name == FORMER_KEY => former_key = header.value,
            _ if header.name == NEW_KEY => new_key = Some(header.value.unwrap_or_default()),
            _ => {}
        }
    }
    for ((part, id), space) in parts.iter_mut().zip(ids).zip(framed) {
        if let (Some(bytes), Some(id)) = (*part, id) {
            space.clear();
            space.extend(id.iter().chain(bytes));
            *part = Some(space);
        }
    }
    let [key, value] = parts;
    Message { offset, timestamp, key, value, former_key, new_key, ..Message::default() }
}
