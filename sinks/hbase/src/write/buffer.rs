//! The changes that wait for a flush, folded to one outcome for each row key.

use std::{hash::BuildHasher, ops::Range, sync::LazyLock};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

/// All buffers hash alike, so that a row of one is looked for in the others without hashing its key again.
static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);

#[derive(Default)]
pub(crate) struct Buffer {
    /// Keys and values. A replaced value stays, so that the size trigger also bounds a key that keeps changing.
    bytes: Vec<u8>,
    cells: Vec<CellAt>,
    rows: Vec<RowAt>,
    by_key: HashTable<usize>,
}

#[derive(Clone, Copy)]
struct CellAt {
    slot: u32,
    len: u32,
    start: usize,
}

struct RowAt {
    key: Range<usize>,
    hash: u64,
    is_deleted: bool,
    /// In the order of their slots.
    cells: Range<usize>,
}

impl RowAt {
    fn has_key(&self, hash: u64, key: &[u8], bytes: &[u8]) -> bool {
        self.hash == hash && bytes[self.key.clone()] == *key
    }
}

/// What a flush does to one row: it deletes what was stored if `is_deleted`, and then puts the cells.
#[derive(Clone, Copy)]
pub(crate) struct Outcome<'a> {
    buffer: &'a Buffer,
    row: &'a RowAt,
}

impl<'a> Outcome<'a> {
    pub(crate) fn key(self) -> &'a [u8] {
        &self.buffer.bytes[self.row.key.clone()]
    }

    pub(crate) fn is_deleted(self) -> bool {
        self.row.is_deleted
    }

    /// Each slot with its value.
    pub(crate) fn cells(self) -> impl ExactSizeIterator<Item = (u32, &'a [u8])> {
        let value = move |cell: &CellAt| (cell.slot, &self.buffer.bytes[cell.start..][..cell.len as usize]);
        self.buffer.cells[self.row.cells.clone()].iter().map(value)
    }
}

impl Buffer {
    pub(crate) fn is_empty(&self) -> bool {
        self.rows.is_empty()
    }

    /// By when each row was first changed.
    pub(crate) fn newest_first(&self) -> impl Iterator<Item = Outcome<'_>> {
        self.rows.iter().rev().map(|row| Outcome { buffer: self, row })
    }

    pub(crate) fn memory_bytes(&self) -> usize {
        self.bytes.capacity()
            + self.cells.capacity() * size_of::<CellAt>()
            + self.rows.capacity() * size_of::<RowAt>()
            + self.by_key.allocation_size()
    }

    /// `cells` are in the order of their slots. The row keeps its other buffered cells.
    pub(crate) fn put<'a>(&mut self, key: &[u8], cells: impl Iterator<Item = (u32, &'a [u8])>) {
        let row = self.row(key);
        let first = self.cells.len();
        for (slot, value) in cells {
            self.cells.push(CellAt { slot, len: value.len() as u32, start: self.bytes.len() });
            self.bytes.extend_from_slice(value);
        }
        let given = first..self.cells.len();
        for earlier in self.rows[row].cells.clone() {
            let cell = self.cells[earlier];
            if self.cells[given.clone()].binary_search_by_key(&cell.slot, |cell| cell.slot).is_err() {
                self.cells.push(cell);
            }
        }
        if self.cells.len() > given.end {
            self.cells[first..].sort_unstable_by_key(|cell| cell.slot);
        }
        self.rows[row].cells = first..self.cells.len();
    }

    pub(crate) fn delete(&mut self, key: &[u8]) {
        let row = self.row(key);
        self.rows[row].is_deleted = true;
        self.rows[row].cells = 0..0;
    }

    pub(crate) fn get(&self, key: &[u8]) -> Option<Outcome<'_>> {
        self.find(HASHER.hash_one(key), key)
    }

    /// Whether this buffer changes the same row as an outcome of another.
    pub(crate) fn shares_row(&self, other: Outcome<'_>) -> bool {
        self.find(other.row.hash, other.key()).is_some()
    }

    fn find(&self, hash: u64, key: &[u8]) -> Option<Outcome<'_>> {
        let row = self.by_key.find(hash, |&row| self.rows[row].has_key(hash, key, &self.bytes))?;
        Some(Outcome { buffer: self, row: &self.rows[*row] })
    }

    /// In the order of their keys, which is the order that costs a region server least.
    pub(crate) fn sorted(&self) -> Vec<Outcome<'_>> {
        let outcomes = self.rows.iter().map(|row| Outcome { buffer: self, row });
        let mut outcomes = Vec::from_iter(outcomes.map(|outcome| (start_of(outcome.key()), outcome)));
        outcomes.sort_unstable_by(|a, b| a.0.cmp(&b.0).then_with(|| a.1.key().cmp(b.1.key())));
        outcomes.into_iter().map(|(_, outcome)| outcome).collect()
    }

    fn row(&mut self, key: &[u8]) -> usize {
        let Self { bytes, rows, by_key, .. } = self;
        let hash = HASHER.hash_one(key);
        let entry = by_key.entry(hash, |&row| rows[row].has_key(hash, key, bytes), |&row| rows[row].hash);
        let row = *entry.or_insert(rows.len()).get();
        if row == rows.len() {
            rows.push(RowAt { key: bytes.len()..bytes.len() + key.len(), hash, is_deleted: false, cells: 0..0 });
            bytes.extend_from_slice(key);
        }
        row
    }
}

/// The first bytes of a key, as a number that sorts as they do. Numbers are much cheaper to compare.
fn start_of(key: &[u8]) -> u64 {
    u64::from_be_bytes(std::array::from_fn(|index| key.get(index).copied().unwrap_or(0)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rows_sort_by_their_whole_keys_and_are_found_from_other_buffers() {
        let keys: [&[u8]; 6] = [b"a", b"a\0", b"abcdefgh", b"abcdefgh1", b"abcdefgh2", b"\xff"];
        let [mut all, mut one] = [Buffer::default(), Buffer::default()];
        keys.iter().rev().for_each(|key| all.delete(key));
        one.delete(keys[3]);
        assert_eq!(Vec::from_iter(all.sorted().into_iter().map(Outcome::key)), keys);
        assert!(all.sorted().into_iter().all(|row| one.shares_row(row) == (row.key() == keys[3])));
    }
}
