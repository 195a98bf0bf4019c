//! Finds the file groups that may hold each buffered key.
//!
//! A file group that holds a key is never missed. One may be named that no longer holds it, which costs only a needless
//! delete. Where a row can change its partition, the key index names the partitions, and buckets then give the file
//! groups. Otherwise the file groups are searched: key ranges rule out most of them, and for the rest the keys are read
//! and their hashes cached.

use anabranch_api::Result;
use anabranch_client_hudi::{format::keys::KeyRange, table::block};
use hashbrown::{HashMap, HashSet};

use super::{
    file_groups::{FileGroups, PartitionId},
    flush_context::Flush,
    indexing,
    key_summary::KeySummary,
    key_table::{Key, KeyId},
};
use crate::{
    config::PartitionChanges,
    settings::Action,
    table::{key_hash, key_index::KeyIndex},
};

/// Pairs of a key and the index of a file group that may hold it, sorted.
#[derive(Default)]
pub(super) struct Hits(pub(super) Vec<(KeyId, usize)>);

impl Flush<'_> {
    /// Whether the outcome for a key depends on its stored row, and not only on where that is.
    pub(super) fn needs_state(&self, key: &Key) -> bool {
        key.wants_row || self.is_ordered || self.settings.action == Action::InsertIfAbsent
    }

    /// Whether a key may be stored in another partition than that of its last change.
    pub(super) fn may_be_elsewhere(&self, key: &Key) -> bool {
        let looks_up = self.settings.config.partition_changes == PartitionChanges::Lookup;
        self.partition_can_change && (looks_up || key.has_delete || key.place.partition.is_none())
    }

    pub(super) fn is_searched(&self, key: &Key) -> bool {
        self.settings.action != Action::Append
            && (self.table.definition.buckets.is_none() || self.needs_state(key) || self.may_be_elsewhere(key))
    }

    /// Whether to look for a key in a group of its bucket.
    fn is_candidate(&self, key: &Key, partition: u32) -> bool {
        match key.place.partition == Some(partition) {
            // The bucket's own group is written in any case.
            true => self.table.definition.buckets.is_none() || self.needs_state(key) || key.ends_deleted,
            false => self.may_be_elsewhere(key),
        }
    }

    /// Also makes sure that `groups` knows the partitions which the flush writes to.
    pub(super) fn locate(&self, groups: &mut FileGroups, index: &mut Option<KeyIndex>) -> Result<Hits> {
        let definition = &self.table.definition;
        let keeps_index = indexing::is_kept(definition, self.settings, groups.is_shared);
        let looks_elsewhere =
            self.settings.action != Action::Append && self.keys.keys.iter().any(|key| self.may_be_elsewhere(key));
        if keeps_index && looks_elsewhere && index.is_none() {
            *index = Some(self.build_index(groups)?);
        }
        let places = index.as_mut().map(|index| self.ask_index(index, groups)).transpose()?;
        let partitions = match &places {
            None if looks_elsewhere => None,
            places => Some(self.partitions_with(places.as_deref().unwrap_or_default(), groups)),
        };
        groups.load(partitions.as_deref(), self.table, self.files.snapshot, self.settings.config.listing_tasks)?;
        let mut hits = match places.filter(|_| definition.buckets.is_some()) {
            Some(places) => {
                let group_of =
                    |key: KeyId, partition| groups.in_bucket(partition, self.keys.keys[key as usize].place.bucket);
                places.into_iter().filter_map(|(key, partition)| Some((key, group_of(key, partition)?))).collect()
            }
            None => {
                let for_index = if keeps_index { indexing::share_of(self.files.memory_bytes) } else { 0 };
                self.search(groups, partitions.as_deref(), self.files.memory_bytes / 2 - for_index)?
            }
        };
        hits.sort_unstable();
        hits.dedup();
        Ok(Hits(hits))
    }

    /// The partitions of the buffer's rows and those in `places`, sorted.
    fn partitions_with(&self, places: &[(KeyId, PartitionId)], groups: &FileGroups) -> Vec<PartitionId> {
        let mut is_needed = vec![false; groups.partitions.len()];
        let own = self.keys.buffer.iter().flat_map(|batch| &batch.places).filter_map(|place| place.partition);
        own.chain(places.iter().map(|place| place.1)).for_each(|partition| is_needed[partition as usize] = true);
        (0..).zip(is_needed).filter_map(|(partition, is_needed)| is_needed.then_some(partition)).collect()
    }

    /// Searches the file groups of these partitions, or with `None` those of the whole table.
    fn search(
        &self,
        groups: &mut FileGroups,
        partitions: Option<&[PartitionId]>,
        memory_bytes: usize,
    ) -> Result<Vec<(KeyId, usize)>> {
        let keys = &self.keys.keys;
        let mut by_bucket: HashMap<u32, Vec<(u128, KeyId)>> = HashMap::new();
        for (id, key) in (0..).zip(keys).filter(|(_, key)| !groups.groups.is_empty() && self.is_searched(key)) {
            by_bucket.entry(key.place.bucket).or_default().push((KeyRange::ordinal(self.keys.text(id)), id));
        }
        by_bucket.values_mut().for_each(|sorted| sorted.sort_unstable());

        // For each group, the run of its bucket's keys that lies in its range.
        let mut runs = Vec::new();
        let mut range_edges: HashMap<u32, Vec<i32>> =
            by_bucket.iter().map(|(&b, keys)| (b, vec![0; keys.len() + 1])).collect();
        for index in 0..groups.groups.len() {
            let group = &groups.groups[index];
            let Some((sorted, edges)) = by_bucket.get(&group.bucket).zip(range_edges.get_mut(&group.bucket)) else {
                continue;
            };
            if partitions.is_some_and(|partitions| partitions.binary_search(&group.partition).is_err()) {
                continue;
            }
            let range = self.range_of(groups, index)?;
            let run =
                sorted.partition_point(|key| key.0 < range.first)..sorted.partition_point(|key| key.0 <= range.last);
            if !run.is_empty() {
                edges[run.start] += 1;
                edges[run.end] -= 1;
                runs.push((index, &sorted[run]));
            }
        }
        // A delete whose key is in the range of only one file group goes there unchecked, so that the files of a table
        // with rising keys are never read.
        let mut needs_no_check = vec![false; keys.len()];
        for (bucket, sorted) in &by_bucket {
            let mut ranges = 0;
            for (&(_, id), edge) in sorted.iter().zip(&range_edges[bucket]) {
                ranges += edge;
                let key = &keys[id as usize];
                needs_no_check[id as usize] = ranges == 1 && key.ends_deleted && !self.needs_state(key);
            }
        }

        let mut hits = Vec::new();
        let mut cached_bytes = make_room(groups, memory_bytes, self.number);
        for (index, run) in runs {
            let partition = groups.groups[index].partition;
            let is_candidate =
                |id: KeyId| self.is_searched(&keys[id as usize]) && self.is_candidate(&keys[id as usize], partition);
            let candidates = || run.iter().map(|&(_, id)| id).filter(|&id| is_candidate(id));
            if candidates().all(|id| needs_no_check[id as usize]) {
                hits.extend(candidates().map(|id| (id, index)));
                continue;
            }
            let summary = &mut groups.groups[index].keys;
            summary.last_used = self.number;
            match &summary.hashes {
                Some(hashes) if hashes.len() < run.len() => {
                    let held = hashes.iter().flat_map(|&hash| self.keys.with_hash(hash));
                    hits.extend(held.filter(|&id| is_candidate(id)).map(|id| (id, index)));
                }
                Some(hashes) => hits
                    .extend(candidates().filter(|&id| hashes.contains(&keys[id as usize].hash)).map(|id| (id, index))),
                None => {
                    let room = memory_bytes.saturating_sub(cached_bytes) / key_hash::BYTES_IN_SET;
                    self.read_keys(groups, index, room, |id| hits.extend(is_candidate(id).then_some((id, index))))?;
                    cached_bytes += groups.groups[index].keys.cached_bytes();
                }
            }
        }
        Ok(hits)
    }

    fn range_of(&self, groups: &mut FileGroups, index: usize) -> Result<KeyRange> {
        if let Some(range) = groups.groups[index].keys.range {
            return Ok(range);
        }
        let range = block::key_range(&self.files.blocks(groups, &groups.groups[index])?)?;
        Ok(*groups.groups[index].keys.range.insert(range))
    }

    /// Reports the buffered keys that a group holds, and caches its hashes if there are at most `room` of them.
    fn read_keys(
        &self,
        groups: &mut FileGroups,
        index: usize,
        room: usize,
        mut found: impl FnMut(KeyId),
    ) -> Result<()> {
        let mut range = KeyRange::EMPTY;
        let mut hashes = Some(HashSet::new());
        let key_column = block::key_columns(self.files.schema, None);
        for block in self.files.blocks(groups, &groups.groups[index])? {
            block.versions(&key_column, |key, _| {
                range.add(key);
                hashes.take_if(|hashes| hashes.insert(key_hash::of(key)) && hashes.len() > room);
                self.keys.find(key, Some(groups.groups[index].partition)).into_iter().for_each(&mut found);
            })?;
        }
        groups.groups[index].keys = KeySummary { range: Some(range), hashes, last_used: self.number };
        Ok(())
    }
}

/// Drops the cached hashes that do not fit, oldest first, and those that recent flushes have not used. Returns the
/// bytes that the rest take.
pub(super) fn make_room(groups: &mut FileGroups, memory_bytes: usize, flush: u64) -> usize {
    const IDLE_FLUSHES: u64 = 16;
    let mut cached: Vec<_> =
        groups.groups.iter_mut().map(|group| &mut group.keys).filter(|k| k.hashes.is_some()).collect();
    cached.sort_by_key(|summary| std::cmp::Reverse(summary.last_used));
    let mut kept_bytes = 0;
    for summary in cached {
        match kept_bytes + summary.cached_bytes() {
            bytes if bytes <= memory_bytes && flush - summary.last_used < IDLE_FLUSHES => kept_bytes = bytes,
            _ => summary.hashes = None,
        }
    }
    kept_bytes
}
