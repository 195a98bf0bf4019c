//! Hashes of record keys, which stand in for them where many must be held or kept.

use std::hash::BuildHasher;

use foldhash::quality::FixedState;

/// What one hash costs in a hash set, with the set's spare room.
pub(crate) const BYTES_IN_SET: usize = 20;

/// A quick hash, which two keys may share. It is never stored.
#[inline]
pub(crate) fn of(key: &str) -> u64 {
    FixedState::default().hash_one(key)
}

/// How many hashes a set may hold, given the memory of the writer.
pub(crate) fn capacity(memory_bytes: usize) -> usize {
    (memory_bytes / 2 / BYTES_IN_SET).max(1 << 12)
}

/// A hash that no two keys share in practice. Tombstone files store it, so it must never change.
///
/// `partition` is empty where a key is unique in the table.
pub(crate) fn digest(partition: &str, key: &str) -> u128 {
    let digest = ring::digest::digest(&ring::digest::SHA256, [partition, "\0", key].concat().as_bytes());
    digest.as_ref().iter().take(size_of::<u128>()).fold(0, |digest, &byte| digest << 8 | u128::from(byte))
}
