//! What the writer remembers of the keys in a file group, so that it seldom has to read them.

use anabranch_client_hudi::format::keys::KeyRange;
use hashbrown::HashSet;

use crate::table::key_hash;

/// What is known of the keys that a group has ever held.
#[derive(Default)]
pub(super) struct KeySummary {
    pub(super) range: Option<KeyRange>,
    pub(super) hashes: Option<HashSet<u64>>,
    /// The flush that last needed `hashes`.
    pub(super) last_used: u64,
}

impl KeySummary {
    pub(super) fn add<'a>(&mut self, keys: impl Iterator<Item = &'a str>) {
        if self.range.is_some() {
            for key in keys {
                self.range.iter_mut().for_each(|range| range.add(key));
                self.hashes.iter_mut().for_each(|hashes| _ = hashes.insert(key_hash::of(key)));
            }
        }
    }

    pub(super) fn of_new_group() -> Self {
        Self { range: Some(KeyRange::EMPTY), ..Self::default() }
    }

    pub(super) fn cached_bytes(&self) -> usize {
        self.hashes.as_ref().map_or(0, |hashes| hashes.len() * key_hash::BYTES_IN_SET)
    }
}
