//! Undecoded messages from one split, in one allocation.

use std::ops::Range;

use anabranch_core::{Cursor, Split};

use crate::Route;

#[derive(Debug, Clone, Copy, Default)]
pub struct Message<'a> {
    pub offset: u64,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone, which differs from an empty value.
    pub value: Option<&'a [u8]>,
    /// The message key that the row had before its primary key changed.
    pub former_key: Option<&'a [u8]>,
}

#[derive(Debug)]
pub struct Chunk {
    pub split: Split,
    pub route: Route,
    /// Where the split goes on after this chunk.
    pub end: Cursor,
    bytes: Vec<u8>,
    messages: Vec<(u64, [Option<Range<usize>>; 3])>,
}

impl Chunk {
    /// A chunk without messages, which alone only moves the position to `end`.
    pub fn new(split: Split, route: Route, end: Cursor) -> Self {
        Self { split, route, end, bytes: Vec::new(), messages: Vec::new() }
    }

    /// Avoids growing step by step when the size can be guessed.
    pub fn reserve(&mut self, messages: usize, bytes: usize) {
        self.messages.reserve_exact(messages);
        self.bytes.reserve_exact(bytes);
    }

    /// Copies a message in, and moves `end` past it.
    pub fn push(&mut self, message: Message<'_>) {
        let parts = [message.key, message.value, message.former_key].map(|part| {
            let start = self.bytes.len();
            self.bytes.extend_from_slice(part?);
            Some(start..self.bytes.len())
        });
        self.messages.push((message.offset, parts));
        self.end.offset = message.offset + 1;
    }

    pub fn len(&self) -> usize {
        self.messages.len()
    }

    pub fn is_empty(&self) -> bool {
        self.messages.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn messages(&self) -> impl Iterator<Item = Message<'_>> {
        self.messages.iter().map(|(offset, parts)| {
            let [key, value, former_key] = parts.clone().map(|range| range.map(|range| &self.bytes[range]));
            Message { offset: *offset, key, value, former_key }
        })
    }
}
