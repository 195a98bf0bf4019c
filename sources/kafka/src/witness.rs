//! Notices a topic that was recreated and has grown past a position.
//!
//! The client does not give a topic's id. So a cursor names a message near it with a checksum, and a read fetches
//! that message again. This also notices a log that was cut short and written anew.

use anabranch_api::{Cursor, Error, Split};
use anabranch_formats::Message;

use crate::bookmark::Bookmark;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Witness {
    pub(crate) offset: u64,
    pub(crate) checksum: u32,
}

impl Witness {
    pub(crate) fn of(message: &Message<'_>) -> Self {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&message.timestamp.unwrap_or(-1).to_le_bytes());
        hasher.update(message.key.unwrap_or_default());
        hasher.update(message.value.unwrap_or_default());
        Self { offset: message.offset, checksum: hasher.finalize() }
    }

    pub(crate) fn in_cursor(cursor: &Cursor) -> Option<Self> {
        Bookmark::in_cursor(cursor).witness
    }

    pub(crate) fn cursor(witness: Option<Self>, offset: u64) -> Cursor {
        Bookmark { witness, ..Bookmark::default() }.cursor(offset)
    }

    /// The cursor at which `message` is the next one.
    pub(crate) fn cursor_at(message: &Message<'_>) -> Cursor {
        Self::cursor(Some(Self::of(message)), message.offset)
    }
}

pub(crate) fn recreated(Split { stream, partition }: &Split, evidence: &str) -> Error {
    Error::failed(format!("topic {stream}, partition {partition} was recreated or truncated: {evidence}"))
        .with_hint("the position means nothing in it; write to a new table, or move the position with `anabranch seek`")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_version_1_stays_readable() {
        let message = Message { offset: 7, timestamp: Some(0), value: Some(b"v"), ..Message::default() };
        let cursor = Cursor { offset: 7, resume: Some("1 7 5f6fc0a7".into()) };
        assert_eq!(Witness::cursor_at(&message), cursor);
        assert_eq!(Witness::in_cursor(&cursor), Some(Witness::of(&message)));
    }
}
