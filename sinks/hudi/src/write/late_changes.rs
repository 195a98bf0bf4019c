//! Under an ordering column, compares changes with the [`Tombstones`] of their keys, and adds those of new deletes.

use anabranch_api::Result;
use anabranch_client_hudi::format::rank::{Rank, is_late};
use hashbrown::HashMap;

use super::{file_groups::FileGroups, flush_context::Flush, key_table::KeyId, settle::Outcome, stored::StoredKeys};
use crate::{
    settings::Action,
    table::tombstones::{self, Entries, Tombstones},
};

impl Flush<'_> {
    /// An insert compares no ordering values, and a load that replaces rows starts from nothing, so neither uses them.
    pub(super) fn uses_tombstones(&self) -> bool {
        self.is_ordered && self.settings.action != Action::InsertIfAbsent && self.settings.replaces.is_none()
    }

    fn tombstone_of(&self, key: KeyId, groups: &FileGroups) -> String {
        let partition =
            self.keys.keys[key as usize].place.partition.filter(|_| self.table.definition.key_per_partition);
        tombstones::hash(partition.map_or("", |id| &groups.partitions[id as usize].path), self.keys.text(key))
    }

    /// Adds to `stored` the ranks of deletes that the file groups no longer hold. It reads nothing while the input's
    /// ranks only rise.
    pub(super) fn recall_deletes(
        &self,
        tombstones: &Tombstones,
        groups: &FileGroups,
        stored: &mut StoredKeys,
    ) -> Result<()> {
        let Some(highest) = tombstones.highest() else { return Ok(()) };
        let mut wanted: HashMap<String, KeyId> = HashMap::new();
        let mut lowest: &Rank = highest;
        let ranks = self.keys.buffer.iter().flat_map(|batch| (0..batch.changes.len()).map(|row| batch.rank(row)));
        for (rank, &key) in ranks.zip(&self.keys.key_of_row) {
            if is_late(rank, Some(highest)) && !stored.get(&key).is_some_and(|stored| stored.is_live) {
                wanted.insert(self.tombstone_of(key, groups), key);
                lowest = rank.filter(|_| is_late(rank, Some(lowest))).unwrap_or(lowest);
            }
        }
        let mut found = HashMap::new();
        tombstones.visit_above(lowest, |hash, rank| found.extend(wanted.get(hash).map(|&key| (key, rank))))?;
        for (key, rank) in found {
            let stored = stored.entry(key).or_default();
            stored.rank = stored.rank.take().or(rank);
        }
        Ok(())
    }

    pub(super) fn remember_deletes(
        &self,
        tombstones: &mut Tombstones,
        groups: &FileGroups,
        outcomes: &[Outcome],
        stored: &StoredKeys,
    ) -> Result<()> {
        let mut entries = Entries::new();
        for (key, outcome) in (0 as KeyId..).zip(outcomes).filter(|(_, outcome)| outcome.is_delete) {
            let rank = outcome.winner.and_then(|delete| self.rank(delete));
            // A delete without a rank cancels the key's tombstone only if it removes a row. Otherwise it may be Kafka's
            // own tombstone record, which repeats a delete without its values.
            let ends_a_row = outcome.last_upsert.is_some() || stored.get(&key).is_some_and(|stored| stored.is_live);
            if rank.is_some() || (ends_a_row && !tombstones.is_empty()) {
                entries.insert(self.tombstone_of(key, groups), rank.cloned());
            }
        }
        tombstones.add(self.table, &self.files.snapshot.timeline, self.files.instant, entries)
    }
}
