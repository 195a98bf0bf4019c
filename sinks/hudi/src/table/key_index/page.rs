//! The unit in which a run is read and checked: a checksum, a count, and that many entries in rising order.

use anabranch_api::envelope;

use super::entry::{Entry, Hash};

pub(super) const BYTES: usize = 4096;
const WORD: usize = size_of::<u64>();
const CHECKSUM_BYTES: usize = size_of::<u32>();
/// The first word holds the checksum and the count.
pub(super) const CAPACITY: usize = BYTES / WORD - 1;

/// With the page's number in it, a page in the wrong place is noticed too.
fn checksum(number: u64, page: &[u8]) -> [u8; CHECKSUM_BYTES] {
    (envelope::checksum(&page[CHECKSUM_BYTES..]) ^ number as u32).to_le_bytes()
}

pub(super) fn encode(number: u64, entries: &[Entry]) -> [u8; BYTES] {
    let mut page = [0; BYTES];
    page[CHECKSUM_BYTES..WORD].copy_from_slice(&(entries.len() as u32).to_le_bytes());
    for (word, entry) in page[WORD..].as_chunks_mut().0.iter_mut().zip(entries) {
        *word = entry.0.to_le_bytes();
    }
    let checksum = checksum(number, &page);
    page[..CHECKSUM_BYTES].copy_from_slice(&checksum);
    page
}

#[derive(Clone, Copy)]
pub(super) struct Page<'a>(&'a [[u8; WORD]]);

impl<'a> Page<'a> {
    /// Returns `None` if the bytes are damaged.
    pub(super) fn decode(number: u64, bytes: &'a [u8]) -> Option<Self> {
        let (head, entries) = bytes.as_chunks::<WORD>().0.split_first()?;
        let (stored, count) = head.split_at(CHECKSUM_BYTES);
        let entries = entries.get(..u32::from_le_bytes(count.try_into().ok()?) as usize)?;
        (stored == checksum(number, bytes)).then_some(Self(entries))
    }

    pub(super) fn entries(self) -> impl Iterator<Item = Entry> {
        self.0.iter().map(entry)
    }

    pub(super) fn with_hash(self, hash: Hash) -> impl Iterator<Item = Entry> {
        let start = self.0.partition_point(|word| entry(word).hash() < hash);
        self.0[start..].iter().map(entry).take_while(move |entry| entry.hash() == hash)
    }

    /// Whether entries with this hash may have found no room here, and be on the next page.
    pub(super) fn overflows(self, hash: Hash) -> bool {
        self.0.get(CAPACITY - 1).is_some_and(|last| entry(last).hash() <= hash)
    }
}

#[inline]
fn entry(word: &[u8; WORD]) -> Entry {
    Entry(u64::from_le_bytes(*word))
}
