//! Finds the file groups that may hold each buffered key.
//!
//! A file group that holds a key is never missed. One may be named that no longer holds it, which costs only a needless
//! delete. Key ranges rule out most file groups without reading them. For the rest the keys are read, and their hashes
//! cached.

use std::collections::BTreeSet;

use anabranch_api::Result;
use anabranch_client_hudi::{format::keys::KeyRange, table::block};
use hashbrown::{HashMap, HashSet};

use super::{
    file_groups::{FileGroups, PartitionId},
    flush_context::Flush,
    key_summary::KeySummary,
    key_table::{Key, KeyId},
};
use crate::{config::PartitionChanges, settings::Action, table::key_hash};

/// Pairs of a key and the index of a file group that may hold it, sorted.
#[derive(Default)]
pub(super) struct Hits(pub(super) Vec<(KeyId, usize)>);

impl Flush<'_> {
    /// Whether the outcome for a key depends on its stored row, and not only on where that is.
    pub(super) fn needs_state(&self, key: &Key) -> bool {
        key.wants_row || self.is_ordered || self.settings.action == Action::InsertIfAbsent
    }

    /// Whether a key may be stored in another partition than that of its last change.
    fn may_be_elsewhere(&self, key: &Key) -> bool {
        let looks_up = self.settings.config.partition_changes == PartitionChanges::Lookup;
        self.partition_can_change && (looks_up || key.has_delete || key.place.partition.is_none())
    }

    fn is_searched(&self, key: &Key) -> bool {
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

    /// The partitions that this flush has to know, or `None` if it needs all of them.
    fn needed_partitions(&self) -> Option<Vec<PartitionId>> {
        if self.settings.action != Action::Append && self.keys.keys.iter().any(|key| self.may_be_elsewhere(key)) {
            return None;
        }
        let runs = self.keys.buffer.iter().flat_map(|batch| batch.places.chunk_by(|a, b| a.partition == b.partition));
        Some(runs.filter_map(|run| run[0].partition).collect::<BTreeSet<_>>().into_iter().collect())
    }

    pub(super) fn locate(&self, groups: &mut FileGroups, memory_bytes: usize) -> Result<Hits> {
        let partitions = self.needed_partitions();
        groups.load(partitions.as_deref(), self.table, self.files.snapshot, self.settings.config.listing_tasks)?;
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
            if !groups.is_current(group.partition) {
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
        hits.sort_unstable();
        hits.dedup();
        Ok(Hits(hits))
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
