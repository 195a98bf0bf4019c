//! What the index holds for a key: a hash of it, and a partition that may have it.

use twox_hash::XxHash64;

const PARTITION_BITS: u32 = 20;
pub(super) const MAX_PARTITIONS: usize = 1 << PARTITION_BITS;

/// A partition's number in the index.
pub(crate) type Slot = u32;

/// The upper 44 bits of a key's hash, in place. Runs store it, so it must never change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Hash(u64);

impl Hash {
    #[inline]
    pub(crate) fn of(key: &str) -> Self {
        Entry(XxHash64::oneshot(0, key.as_bytes())).hash()
    }

    /// Spreads the hashes evenly over `pages`, in their order.
    #[inline]
    pub(super) fn page(self, pages: u64) -> u64 {
        ((u128::from(self.0) * u128::from(pages)) >> u64::BITS) as u64
    }
}

/// A [`Hash`] with a [`Slot`] in its lower bits, so that entries sort by their hashes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Entry(pub(super) u64);

impl Entry {
    #[inline]
    pub(super) fn new(hash: Hash, slot: Slot) -> Self {
        Self(hash.0 | u64::from(slot))
    }

    #[inline]
    pub(super) fn hash(self) -> Hash {
        Hash(self.0 >> PARTITION_BITS << PARTITION_BITS)
    }

    #[inline]
    pub(super) fn slot(self) -> Slot {
        (self.0 % MAX_PARTITIONS as u64) as Slot
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_entry_starts_with_the_keys_xxh64() {
        // The XXH64 of `a` is d24ec4f1a98c6e5b.
        assert_eq!(Entry::new(Hash::of("a"), 7), Entry(0xd24e_c4f1_a980_0007));
    }
}
