//! The distinct keys of a buffer.

use anabranch_api::Op;
use hashbrown::{HashTable, hash_table::Entry};

use super::{
    admit::{Admitted, Place},
    file_groups::PartitionId,
};
use crate::table::key_hash;

/// A row of the buffer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct RowId {
    pub(super) batch: u32,
    pub(super) row: u32,
}

/// An index into [`KeyTable::keys`].
pub(super) type KeyId = u32;

pub(super) struct Key {
    pub(super) first_row: RowId,
    pub(super) hash: u64,
    /// The place of its last change.
    pub(super) place: Place,
    pub(super) has_delete: bool,
    pub(super) ends_deleted: bool,
    /// A change takes unchanged values from this key's row, or a look-up asks for it.
    pub(super) wants_row: bool,
}

pub(super) struct KeyTable<'a> {
    pub(super) buffer: &'a [Admitted],
    /// In the order of their first rows.
    pub(super) keys: Vec<Key>,
    /// The key of each row of the buffer, in order.
    pub(super) key_of_row: Vec<KeyId>,
    by_hash: HashTable<KeyId>,
    /// Whether rows in different partitions have different keys, even if their record keys are the same.
    per_partition: bool,
}

fn text(buffer: &[Admitted], row: RowId) -> &str {
    buffer[row.batch as usize].keys.value(row.row as usize)
}

impl<'a> KeyTable<'a> {
    /// With `keeps_duplicates`, every row counts as a key of its own.
    pub(super) fn new(buffer: &'a [Admitted], keeps_duplicates: bool, per_partition: bool) -> Self {
        let rows = buffer.iter().map(|batch| batch.places.len()).sum();
        let mut keys = Vec::<Key>::with_capacity(rows);
        let mut key_of_row = Vec::with_capacity(rows);
        let mut by_hash = HashTable::with_capacity(if keeps_duplicates { 0 } else { rows });
        for (batch, admitted) in buffer.iter().enumerate() {
            for (row, (&op, &place)) in admitted.changes.ops.iter().zip(&admitted.places).enumerate() {
                let key_text = admitted.keys.value(row);
                let mut id = keys.len() as KeyId;
                let hash = key_hash::of(key_text);
                if !keeps_duplicates {
                    let is_it = |&id: &KeyId| {
                        let key = &keys[id as usize];
                        key.hash == hash
                            && text(buffer, key.first_row) == key_text
                            && (!per_partition || key.place == place)
                    };
                    match by_hash.entry(hash, is_it, |&id| keys[id as usize].hash) {
                        Entry::Occupied(entry) => id = *entry.get(),
                        Entry::Vacant(entry) => drop(entry.insert(id)),
                    }
                }
                if id as usize == keys.len() {
                    let first_row = RowId { batch: batch as u32, row: row as u32 };
                    keys.push(Key { first_row, hash, place, has_delete: false, ends_deleted: false, wants_row: false });
                }
                let key = &mut keys[id as usize];
                if op != Op::FormerKey {
                    key.place = place;
                    key.ends_deleted = op == Op::Delete;
                    key.has_delete |= key.ends_deleted;
                }
                key.wants_row |=
                    op == Op::FormerKey || admitted.changes.unchanged.iter().any(|marks| marks.rows.value(row));
                key_of_row.push(id);
            }
        }
        Self { buffer, keys, key_of_row, by_hash, per_partition }
    }

    pub(super) fn text(&self, key: KeyId) -> &'a str {
        text(self.buffer, self.keys[key as usize].first_row)
    }

    /// The key that a row stored in `partition` has.
    pub(super) fn find(&self, key: &str, partition: Option<PartitionId>) -> Option<KeyId> {
        let is_in_scope = |id: KeyId| !self.per_partition || self.keys[id as usize].place.partition == partition;
        self.by_hash.find(key_hash::of(key), |&id| self.text(id) == key && is_in_scope(id)).copied()
    }

    pub(super) fn with_hash(&self, hash: u64) -> impl Iterator<Item = KeyId> {
        self.by_hash.iter_hash(hash).copied().filter(move |&id| self.keys[id as usize].hash == hash)
    }
}
