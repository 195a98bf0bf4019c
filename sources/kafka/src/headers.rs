//! A Kafka record as a message, with what its headers add.

use std::panic::{AssertUnwindSafe, catch_unwind};

use anabranch_formats::{Format, Message};
use rdkafka::{
    Message as _,
    message::{BorrowedMessage, Headers},
};

/// Debezium puts it on the insert that completes a change of primary key.
const FORMER_KEY: &str = "__debezium.oldkey";
/// Debezium puts it on the delete that begins such a change.
const NEW_KEY: &str = "__debezium.newkey";
/// Confluent's serializers can put here what otherwise starts the key and the value.
const SCHEMA_IDS: [&str; 2] = ["__key_schema_id", "__value_schema_id"];

/// `framed` is space for a key and a value with their schema ids put back in front.
#[inline]
pub(crate) fn message<'a>(
    record: &'a BorrowedMessage<'_>,
    format: Format,
    framed: &'a mut [Vec<u8>; 2],
) -> Message<'a> {
    let mut parts = [record.key(), record.payload()];
    let mut former_key = None;
    let mut ids = [None; 2];
    let mut new_key = None;
    if let Some(headers) = format.may_be_debezium().then(|| record.headers()).flatten() {
        // The client panics at a header name that is not UTF-8, and has no other way to read one.
        let header = |index| catch_unwind(AssertUnwindSafe(|| headers.try_get(index))).ok().flatten();
        for header in (0..headers.count()).filter_map(header) {
            match SCHEMA_IDS.iter().position(|name| *name == header.key) {
                Some(part) if format.uses_registry() => ids[part] = header.value,
                _ if header.key == FORMER_KEY => former_key = header.value,
                _ if header.key == NEW_KEY => new_key = Some(header.value.unwrap_or_default()),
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
    }
    let [key, value] = parts;
    let offset = record.offset() as u64;
    let timestamp = record.timestamp().to_millis();
    Message { offset, timestamp, key, value, former_key, new_key, ..Message::default() }
}
