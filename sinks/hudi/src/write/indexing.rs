//! Asks the [`KeyIndex`] where a flush's keys are, and tells it where they go.
//!
//! No event proves where its row is. A replay repeats an insert, and a `before` describes the source and not this table.
//! So each key is looked up, unless the partitions' ranges already rule out all but its own.

use std::collections::BTreeMap;

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::keys::KeyRange,
    parallel,
    table::{block, definition::Definition},
};

use super::{
    file_groups::{FileGroups, PartitionId},
    flush_context::Flush,
    group_writer::Changes,
    key_table::{Key, KeyId},
};
use crate::{
    config::PartitionChanges,
    settings::Settings,
    table::key_index::{Hash, KeyIndex, Slot, Written},
};

/// A key that the ranges do not settle.
struct Question {
    ordinal: u128,
    key: KeyId,
    /// The partition of its last change.
    own: Option<Slot>,
}

/// Whether a writer keeps the index. One of several workers does not see the others' keys as they are written, and an
/// overwrite does not see the table's.
pub(super) fn is_kept(table: &Definition, settings: &Settings, is_shared: bool) -> bool {
    !table.partition_identifies() && !is_shared && settings.replaces.is_none()
}

/// The index's part of a writer's memory. The hashes of single file groups get as much, and the table services the rest.
pub(super) fn share_of(memory_bytes: usize) -> usize {
    memory_bytes / 4
}

impl Flush<'_> {
    /// Makes the index of a table that has none, from the key ranges of its files.
    pub(super) fn build_index(&self, groups: &mut FileGroups) -> Result<KeyIndex> {
        let tasks = self.settings.config.listing_tasks;
        groups.load(None, self.table, self.files.snapshot, tasks)?;
        let groups = &*groups;
        let ranges = parallel::map(groups.groups.iter().collect(), tasks, |group| {
            Ok((groups.path_of(group), block::key_range(&self.files.blocks(groups, group)?)?))
        })?;
        let mut index = KeyIndex::empty(&self.table.storage, share_of(self.files.memory_bytes));
        for (path, range) in ranges {
            index.add_range(path, range)?;
        }
        Ok(index)
    }

    /// Whether the index is asked about the partition of a key's last change. Without buckets, that partition is
    /// searched in any case.
    fn asks_own(&self, key: &Key) -> bool {
        self.table.definition.buckets.is_some() && self.needs_state(key)
    }

    /// Pairs of a key and a partition that may hold it. The partition of its last change may be left out, unless
    /// [`asks_own`](Self::asks_own).
    pub(super) fn ask_index(&self, index: &mut KeyIndex, groups: &mut FileGroups) -> Result<Vec<(KeyId, PartitionId)>> {
        let slots: Vec<_> = groups.partitions.iter().map(|partition| index.slot_of(&partition.path)).collect();
        let own_slot = |key: &Key| slots[key.place.partition? as usize];
        let ranges = index.ranges();
        let mut found = Vec::new();
        let mut questions = Vec::new();
        for (id, key) in (0..).zip(&self.keys.keys).filter(|(_, key)| self.is_searched(key)) {
            let ordinal = KeyRange::ordinal(self.keys.text(id));
            let own = own_slot(key);
            let is_in_own = own.is_some_and(|slot| index.partitions()[slot as usize].range().contains(ordinal));
            let around = ranges.meeting(KeyRange { first: ordinal, last: ordinal });
            let asks_others = around > usize::from(is_in_own) && self.may_be_elsewhere(key);
            // A delete whose key is in the range of only one partition goes there unchecked, so that a table with
            // rising keys is never hashed.
            if asks_others && around == 1 && key.ends_deleted && !self.needs_state(key) {
                found.extend(ranges.one_with(ordinal).map(|slot| (id, slot)));
            } else if asks_others || (is_in_own && self.asks_own(key)) {
                questions.push(Question { ordinal, key: id, own });
            }
        }
        let is_relevant = |key: KeyId, own: Option<Slot>, slot: Slot| {
            let key = &self.keys.keys[key as usize];
            if own == Some(slot) { self.asks_own(key) } else { self.may_be_elsewhere(key) }
        };
        if !index.partitions().iter().all(|partition| partition.is_hashed()) {
            questions.sort_unstable_by_key(|question| question.ordinal);
            let unhashed = (0..).zip(index.partitions()).filter(|(_, partition)| !partition.is_hashed());
            let in_question = unhashed.filter(|(slot, partition)| {
                let range = partition.range();
                let later = &questions[questions.partition_point(|question| question.ordinal < range.first)..];
                let mut within = later.iter().take_while(|question| question.ordinal <= range.last);
                within.any(|question| is_relevant(question.key, question.own, *slot))
            });
            let in_question: Vec<_> = in_question.map(|(slot, _)| slot).collect();
            self.hash_partitions(index, groups, &in_question)?;
        }
        let hashes = questions.into_iter().map(|it| (Hash::of(self.keys.text(it.key)), it.key)).collect();
        let answers = index.find(hashes)?.into_iter();
        found.extend(answers.filter(|&(id, slot)| is_relevant(id, own_slot(&self.keys.keys[id as usize]), slot)));

        let mut ids = vec![None; index.partitions().len()];
        let mut id_of =
            |slot: usize| *ids[slot].get_or_insert_with(|| groups.partition_id(&index.partitions()[slot].path));
        Ok(found.into_iter().map(|(key, slot)| (key, id_of(slot as usize))).collect())
    }

    fn hash_partitions(&self, index: &mut KeyIndex, groups: &mut FileGroups, slots: &[Slot]) -> Result<()> {
        let ids: Vec<_> =
            slots.iter().map(|&slot| groups.partition_id(&index.partitions()[slot as usize].path)).collect();
        groups.load(Some(&ids), self.table, self.files.snapshot, self.settings.config.listing_tasks)?;
        let key_column = block::key_columns(self.files.schema, None);
        for (&slot, id) in slots.iter().zip(ids) {
            index.hash(slot, self.files.instant, |visit| {
                for &group in &groups.partitions[id as usize].groups {
                    for block in self.files.blocks(groups, &groups.groups[group])? {
                        block.versions(&key_column, |key, _| visit(key))?;
                    }
                }
                Ok(())
            })?;
        }
        Ok(())
    }

    /// `changes` are by file group.
    pub(super) fn tell_index(
        &self,
        index: &mut KeyIndex,
        groups: &FileGroups,
        changes: &BTreeMap<usize, Changes<'_>>,
    ) -> Result<()> {
        let written = changes.iter().map(|(&group, changes)| Written {
            partition: groups.path_of(&groups.groups[group]),
            keys: changes.kept_keys(self.keys.buffer),
            deletes: changes.deletes.len(),
        });
        // An append makes no look-ups itself, but it is usually a first load, which upserts follow.
        let expects_lookups = self.settings.config.partition_changes == PartitionChanges::Lookup;
        index.add(written.collect(), expects_lookups, self.files.instant)
    }
}
