//! The operations of one call to one tablet.

use std::collections::HashSet;

use super::{Operation, Prepared};
use crate::{Column, row_buffer::RowBuffer};

const UPDATE: u8 = 2;
const UPSERT: u8 = 5;
const UPDATE_IGNORE: u8 = 11;
const DELETE_IGNORE: u8 = 12;

pub(super) struct WriteBatch<T> {
    pub(super) rows: RowBuffer,
    /// One for each encoded operation.
    pub(super) tags: Vec<T>,
    pub(super) keys: KeySpan,
    /// Hashes of keys, in a session that keeps deleted rows.
    pub(super) written: HashSet<u64>,
    pub(super) deleted: Vec<u64>,
    update: u8,
}

/// The least and the greatest key of a batch.
#[derive(Default)]
pub(super) struct KeySpan {
    least: Vec<u8>,
    greatest: Vec<u8>,
}

impl KeySpan {
    pub(super) fn overlaps(&self, other: &Self) -> bool {
        self.least <= other.greatest && other.least <= self.greatest
    }

    #[inline]
    fn extend(&mut self, key: &[u8], is_first: bool) {
        let is_greatest = *key > *self.greatest;
        if is_greatest {
            key.clone_into(&mut self.greatest);
        }
        if is_first || (!is_greatest && *key < *self.least) {
            key.clone_into(&mut self.least);
        }
    }
}

impl<T: Copy> WriteBatch<T> {
    pub(super) fn new(columns: &[Column]) -> Self {
        Self {
            rows: RowBuffer::new(columns),
            tags: Vec::new(),
            keys: KeySpan::default(),
            written: HashSet::new(),
            deleted: Vec::new(),
            // A plain update fails on an immutable column even if its value is the same.
            update: if columns.iter().any(|column| column.is_immutable) { UPDATE_IGNORE } else { UPDATE },
        }
    }

    pub(super) fn memory_bytes(&self) -> usize {
        let hashes = self.written.capacity() + self.deleted.capacity();
        self.rows.memory_bytes() + self.tags.capacity() * size_of::<T>() + hashes * size_of::<u64>()
    }

    #[inline]
    pub(super) fn push(&mut self, prepared: &Prepared, row: usize, tag: T) {
        self.keys.extend(prepared.key(row), self.tags.is_empty());
        let operation = prepared.operations[row];
        let all = prepared.columns.len();
        if matches!(operation, Operation::Delete | Operation::Replace) {
            self.encode(DELETE_IGNORE, prepared, prepared.key_count, row, tag);
        }
        match operation {
            Operation::Upsert | Operation::Replace => self.encode(UPSERT, prepared, all, row, tag),
            // The server refuses an update that sets nothing.
            Operation::Update if prepared.columns[prepared.key_count..].iter().any(|column| !column.is_unset(row)) => {
                self.encode(self.update, prepared, all, row, tag);
            }
            _ => {}
        }
    }

    #[inline]
    fn encode(&mut self, operation: u8, prepared: &Prepared, column_count: usize, row: usize, tag: T) {
        self.tags.push(tag);
        self.rows.start_row(operation);
        for column in prepared.columns[..column_count].iter().filter(|column| !column.is_unset(row)) {
            if column.cells.is_null(row) {
                self.rows.set_null(column.index);
            } else {
                self.rows.set(column.index, column.cells.value(row), column.cells.is_variable());
            }
        }
    }
}
