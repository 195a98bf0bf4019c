//! Detects a topic that was recreated and has grown past a stored position.
//!
//! The client does not give a topic's id. So a cursor holds the offset and the checksum of a message near it, and a
//! read fetches that message again and compares. This also detects a log that was truncated and written anew.

use anabranch_api::{Error, Split};
use anabranch_formats::Message;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Fingerprint {
    pub(crate) offset: u64,
    pub(crate) checksum: u32,
}

impl Fingerprint {
    pub(crate) fn of(message: &Message<'_>) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.timestamp.unwrap_or(-1).to_le_bytes());
        hasher.update(message.key.unwrap_or_default());
        hasher.update(message.value.unwrap_or_default());
        Self { offset: message.offset, checksum: hasher.finalize() }
    }
}

pub(crate) fn recreated(Split { stream, partition }: &Split, evidence: &str) -> Error {
    Error::failed(format!("topic {stream}, partition {partition} was recreated or truncated: {evidence}"))
        .with_hint("the position means nothing in it; write to a new table, or move the position with `anabranch seek`")
}
