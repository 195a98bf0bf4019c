//! Undecoded messages from one split, in one allocation.

use std::sync::Arc;

use anabranch_api::{Cursor, Split, TableId, order::Horizon};

use crate::{Oversize, fault::Fault};

const PARTS: usize = 6;
const ABSENT: u32 = u32::MAX;

#[derive(Debug, Clone, Copy, Default)]
pub struct Message<'a> {
    pub offset: u64,
    /// Milliseconds since 1970.
    pub timestamp: Option<i64>,
    pub key: Option<&'a [u8]>,
    /// `None` is a tombstone, which differs from an empty value.
    pub value: Option<&'a [u8]>,
    /// The message key that the row had before its primary key changed.
    pub former_key: Option<&'a [u8]>,
    /// The message key under which the deleted row goes on, if its primary key has changed. Another message inserts
    /// that row.
    pub new_key: Option<&'a [u8]>,
    /// The record as the source has it, if `value` is a translation.
    pub original: Option<&'a [u8]>,
    /// Why the source could not make a message of the record, as text.
    pub refusal: Option<&'a [u8]>,
    /// Set if this only stands for a record that is too long to be held.
    pub oversize: Option<Oversize>,
}

impl Message<'_> {
    /// The timestamp, or 0 if the message has none.
    pub(crate) fn time(&self) -> i64 {
        self.timestamp.unwrap_or(0)
    }

    /// Fails for a message that must not be parsed, because the source has refused it or because it is too long.
    #[inline]
    pub(crate) fn check(&self) -> Result<(), Fault> {
        if let Some(cause) = self.refusal {
            return Err(Fault::new(String::from_utf8_lossy(cause)));
        }
        self.oversize.map_or(Ok(()), |oversize| Err(oversize.fault()))
    }
}

/// Which tables the messages of a chunk go to.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// Every message goes to each of these tables.
    All(Arc<[TableId]>),
    /// A message goes to those of these tables that it names.
    ByMessage(Arc<[TableId]>),
}

impl Route {
    pub fn tables(&self) -> &[TableId] {
        let (Self::All(tables) | Self::ByMessage(tables)) = self;
        tables
    }

    /// The same route for a read that serves only some tables.
    pub fn narrowed(&self, keep: impl Fn(TableId) -> bool) -> Self {
        let tables = self.tables().iter().copied().filter(|&table| keep(table)).collect();
        match self {
            Self::All(_) => Self::All(tables),
            Self::ByMessage(_) => Self::ByMessage(tables),
        }
    }
}

#[derive(Debug)]
struct Entry {
    offset: u64,
    timestamp: Option<i64>,
    start: usize,
    lengths: [u32; PARTS],
    oversize: Option<Oversize>,
}

#[derive(Debug)]
pub struct Chunk {
    pub split: Split,
    pub route: Route,
    /// The position in the split after this chunk.
    pub end: Cursor,
    /// The number of partitions of its stream.
    pub partitions: u32,
    /// Whether other streams feed the same table.
    pub is_merged: bool,
    /// The split's watermark. Only a source that reads its splits concurrently sets it.
    pub horizon: Option<Horizon>,
    bytes: Vec<u8>,
    entries: Vec<Entry>,
}

impl Chunk {
    /// An empty chunk. If it is sent as it is, it only moves the position to `end`.
    pub fn new(split: Split, route: Route, end: Cursor) -> Self {
        Self {
            split,
            route,
            end,
            partitions: 1,
            is_merged: false,
            horizon: None,
            bytes: Vec::new(),
            entries: Vec::new(),
        }
    }

    /// Avoids growing step by step when the size can be guessed.
    pub fn reserve(&mut self, messages: usize, bytes: usize) {
        self.entries.reserve_exact(messages);
        self.bytes.reserve_exact(bytes);
    }

    /// Copies a message in, and moves `end` past it.
    pub fn push(&mut self, message: Message<'_>) {
        let start = self.bytes.len();
        let Message { offset, timestamp, key, value, former_key, new_key, original, refusal, oversize } = message;
        let lengths = [key, value, former_key, new_key, original, refusal].map(|part| {
            part.map_or(ABSENT, |part| {
                self.bytes.extend_from_slice(part);
                part.len() as u32
            })
        });
        self.entries.push(Entry { offset, timestamp, start, lengths, oversize });
        self.end.offset = message.offset + 1;
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn size_bytes(&self) -> usize {
        self.bytes.len()
    }

    pub fn latest_time(&self) -> Option<i64> {
        self.entries.iter().map(|entry| entry.timestamp.unwrap_or(0)).max()
    }

    /// The memory that holding it keeps alive.
    pub(crate) fn capacity_bytes(&self) -> usize {
        self.bytes.capacity() + self.entries.capacity() * size_of::<Entry>()
    }

    pub fn messages(&self) -> impl DoubleEndedIterator<Item = Message<'_>> {
        self.entries.iter().map(|entry| self.message(entry))
    }

    pub fn message_at(&self, offset: u64) -> Option<Message<'_>> {
        let index = self.entries.binary_search_by_key(&offset, |entry| entry.offset).ok()?;
        Some(self.message(&self.entries[index]))
    }

    fn message(&self, entry: &Entry) -> Message<'_> {
        let mut rest = &self.bytes[entry.start..];
        let [key, value, former_key, new_key, original, refusal] =
            entry.lengths.map(|length| if length == ABSENT { None } else { rest.split_off(..length as usize) });
        let Entry { offset, timestamp, oversize, .. } = *entry;
        Message { offset, timestamp, key, value, former_key, new_key, original, refusal, oversize }
    }
}
