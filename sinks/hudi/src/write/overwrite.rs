//! Finds the file groups that an overwrite replaces, and checks that its keys are not in the partitions that stay.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::keys::KeyRange,
    table::{
        block::{self, Block},
        merge,
        view::{self, FileGroup, Slice},
    },
};
use hashbrown::HashSet;

use super::{TableWriter, partition};
use crate::{
    config::PartitionChanges,
    settings::{Action, Replaces},
    table::key_hash,
};

/// As many of the loaded keys as fit into memory.
struct Loaded {
    hashes: HashSet<u64>,
    range: KeyRange,
}

impl TableWriter {
    /// The ids of the replaced groups, by partition.
    pub(super) fn replaced_groups(&self, which: Replaces) -> Result<BTreeMap<String, Vec<String>>> {
        let partitioning = &self.table.definition.partitioning;
        let mut wanted_folders = Vec::new();
        for (name, value) in &self.settings.partition_values {
            let folder = partitioning
                .folder(name, &partition::spelled(&self.admitter.schema, name, value))
                .map_err(|why| Error::failed(format!("`partition`: {why}")))?;
            wanted_folders
                .extend(partitioning.fields.iter().position(|field| field == name).map(|level| (level, folder)));
        }
        let is_replaced = |path: &str| match which {
            Replaces::PartitionsInInput => self.groups.has_partition(path),
            Replaces::MatchingPartitions => wanted_folders
                .iter()
                .all(|(level, folder)| partitioning.folders_of(path).get(*level) == Some(&folder.as_str())),
        };
        if self.settings.action == Action::NamePartition && partitioning.fields.is_empty() {
            return Err(Error::failed("`delete_partitions` needs a partitioned table"));
        }
        let mut replaced = BTreeMap::<String, Vec<String>>::new();
        let mut staying = Vec::new();
        for group in view::live_groups(&self.table, &self.snapshot, self.settings.config.listing_tasks)? {
            if is_replaced(&group.partition) {
                replaced.entry(group.partition).or_default().push(group.id);
            } else {
                staying.push(group);
            }
        }
        let keys_are_unique = matches!(self.settings.action, Action::Upsert | Action::InsertIfAbsent)
            && self.settings.config.partition_changes == PartitionChanges::Lookup;
        if keys_are_unique && !self.table.definition.partition_identifies() && !staying.is_empty() {
            self.check_keys_are_not_in(&staying)?;
        }
        Ok(replaced)
    }

    /// Fails if a loaded key is also in a partition that stays. Only the user knows whether its row has moved, or
    /// belongs to both partitions as in daily snapshots.
    fn check_keys_are_not_in(&self, staying: &[FileGroup]) -> Result<()> {
        let none = || Loaded { hashes: HashSet::new(), range: KeyRange::EMPTY };
        let mut loaded = none();
        let room = key_hash::capacity(self.memory_bytes);
        self.each_loaded_key(|key| {
            loaded.hashes.insert(key_hash::of(key));
            loaded.range.add(key);
            if loaded.hashes.len() < room {
                return Ok(());
            }
            self.compare(&std::mem::replace(&mut loaded, none()), staying)
        })?;
        self.compare(&loaded, staying)
    }

    fn compare(&self, loaded: &Loaded, staying: &[FileGroup]) -> Result<()> {
        for group in staying {
            let blocks = self.blocks_of(&group.partition, &group.current())?;
            let range = block::key_range(&blocks)?;
            if range.last < loaded.range.first || loaded.range.last < range.first {
                continue;
            }
            self.each_key(&blocks, &mut |stored| match loaded.hashes.contains(&key_hash::of(stored)) {
                // Two keys may share a hash.
                true => self.each_loaded_key(|key| if key == stored { Err(in_both(key, group)) } else { Ok(()) }),
                false => Ok(()),
            })?;
        }
        Ok(())
    }

    /// Visits the keys that the load has written. An overwrite knows only the file groups that it has made, and each is
    /// one base file by now.
    fn each_loaded_key(&self, mut visit: impl FnMut(&str) -> Result<()>) -> Result<()> {
        for group in &self.groups.groups {
            self.each_key(&self.blocks_of(self.groups.path_of(group), &group.files)?, &mut visit)?;
        }
        Ok(())
    }

    fn blocks_of(&self, partition: &str, files: &Slice) -> Result<Vec<Block>> {
        block::of_files(&self.table, &self.snapshot.timeline, partition, files, None)
    }

    fn each_key(&self, blocks: &[Block], visit: &mut dyn FnMut(&str) -> Result<()>) -> Result<()> {
        merge::scan_keys(&self.table, &self.admitter.schema, blocks, self.memory_bytes / 2, visit)
    }
}

fn in_both(key: &str, staying: &FileGroup) -> Error {
    Error::failed(format!(
        "the load has the key {key:?}, and so has the partition {:?}, which stays",
        staying.partition
    ))
    .with_hint(
        "set `key-scope: partition` to keep a row in each, as for daily snapshots; if the row has moved, \
             overwrite both partitions in one load, or upsert",
    )
}
