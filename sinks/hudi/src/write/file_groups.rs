//! The writer's knowledge of the table's file groups. Partitions are listed when first needed, and then kept current.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::{
        metadata::WriteStat,
        names::{self, PARTITION_MARKER},
    },
    parallel,
    table::{
        GroupId, Snapshot, Table,
        view::{self, DataFile, Slice},
    },
};
use anabranch_storage::FileInfo;
use hashbrown::{HashMap, HashSet};

use super::key_summary::KeySummary;
use crate::table::duplicates::Duplicates;

pub(super) type PartitionId = u32;

#[derive(Default)]
pub(super) struct Partition {
    pub(super) path: String,
    /// Indexes into [`FileGroups::groups`].
    pub(super) groups: Vec<usize>,
    pub(super) has_marker: bool,
    is_current: bool,
}

/// What the writer knows of one file group.
#[derive(Default)]
pub(super) struct FileGroupState {
    pub(super) partition: PartitionId,
    pub(super) id: String,
    /// 0 in a table without buckets.
    pub(super) bucket: u32,
    /// Its current files, with those that the open commit has written.
    pub(super) files: Slice,
    pub(super) keys: KeySummary,
    /// `None` until the base file has been searched for duplicates.
    pub(super) duplicates: Option<Duplicates>,
    pub(super) open: OpenFiles,
}

/// What the open commit has written for a group.
#[derive(Default)]
pub(super) struct OpenFiles {
    pub(super) published: Vec<WriteStat>,
    /// Logs outside the table, which the commit merges into a new base file.
    pub(super) staged: Vec<DataFile>,
    /// The commit writes a new base file even if nothing is staged.
    pub(super) is_outdated: bool,
    pub(super) staged_rows: i64,
    pub(super) staged_deletes: i64,
}

impl FileGroupState {
    pub(super) fn size_bytes(&self) -> u64 {
        self.files.files().chain(&self.open.staged).map(|file| file.size).sum()
    }
}

pub(super) struct FileGroups {
    pub(super) partitions: Vec<Partition>,
    pub(super) groups: Vec<FileGroupState>,
    by_path: HashMap<String, PartitionId>,
    by_bucket: HashMap<(PartitionId, u32), usize>,
    /// No partition has files that are not known here.
    knows_all_partitions: bool,
    /// Other workers may be creating the same groups.
    pub(super) is_shared: bool,
    /// The file groups whose ids cannot be used again. It is filled only if `is_shared`, since other new ids are
    /// random.
    replaced: HashSet<GroupId>,
}

impl FileGroups {
    /// `is_blank` if there are no stored groups to write to: the table is new, or the load replaces them.
    pub(super) fn new(is_blank: bool, is_shared: bool, snapshot: &Snapshot) -> Self {
        let replaced = snapshot.replaced.keys().filter(|_| is_shared).cloned().collect();
        let (partitions, groups, by_path, by_bucket) = Default::default();
        Self {
            partitions,
            groups,
            by_path,
            by_bucket,
            knows_all_partitions: is_blank && !is_shared,
            is_shared,
            replaced,
        }
    }

    pub(super) fn partition_id(&mut self, path: &str) -> PartitionId {
        *self.by_path.entry_ref(path).or_insert_with(|| {
            let partition =
                Partition { path: path.to_owned(), is_current: self.knows_all_partitions, ..Partition::default() };
            self.partitions.push(partition);
            self.partitions.len() as PartitionId - 1
        })
    }

    pub(super) fn has_partition(&self, path: &str) -> bool {
        self.by_path.contains_key(path)
    }

    pub(super) fn path_of(&self, group: &FileGroupState) -> &str {
        &self.partitions[group.partition as usize].path
    }

    pub(super) fn in_bucket(&self, partition: PartitionId, bucket: u32) -> Option<usize> {
        self.by_bucket.get(&(partition, bucket)).copied()
    }

    pub(super) fn create(&mut self, partition: PartitionId, bucket: Option<u32>) -> usize {
        let path = &self.partitions[partition as usize].path;
        let is_free = |id: &String| !self.replaced.contains(&(path.clone(), id.clone()));
        let common = bucket
            .filter(|_| self.is_shared)
            .and_then(|bucket| (0..).map(|n| names::common_file_id(bucket, n)).find(is_free));
        self.add(partition, common.unwrap_or_else(|| names::new_file_id(bucket)), bucket)
    }

    fn add(&mut self, partition: PartitionId, id: String, bucket: Option<u32>) -> usize {
        let index = self.groups.len();
        self.groups.push(FileGroupState { partition, id, bucket: bucket.unwrap_or(0), ..FileGroupState::default() });
        self.partitions[partition as usize].groups.push(index);
        self.by_bucket.extend(bucket.map(|bucket| ((partition, bucket), index)));
        index
    }

    /// Has a partition listed again before its next use, since a compaction has changed it. Call it only between
    /// commits, since a listing leaves out the files of the open commit.
    pub(super) fn forget(&mut self, path: &str) {
        if let Some(&partition) = self.by_path.get(path) {
            self.partitions[partition as usize].is_current = false;
        }
    }

    pub(super) fn forget_all(&mut self) {
        self.partitions.iter_mut().for_each(|partition| partition.is_current = false);
        self.knows_all_partitions = false;
    }

    /// Lists those of the `wanted` partitions that are not known, or with `None` those of the whole table.
    pub(super) fn load(
        &mut self,
        wanted: Option<&[PartitionId]>,
        table: &Table,
        snapshot: &Snapshot,
        tasks: u32,
    ) -> Result<()> {
        if wanted.is_none() && !self.knows_all_partitions {
            for (path, files) in view::list_partitions(table, tasks)? {
                let partition = self.partition_id(&path);
                self.absorb(partition, files, table, snapshot)?;
            }
            self.partitions.iter_mut().for_each(|partition| partition.is_current = true);
            self.knows_all_partitions = true;
        }
        let mut stale = wanted.map_or_else(|| (0..self.partitions.len() as PartitionId).collect(), <[_]>::to_vec);
        stale.retain(|&partition| !self.partitions[partition as usize].is_current);
        let list =
            |partition: PartitionId| Ok((partition, table.storage.list(&self.partitions[partition as usize].path)?));
        for (partition, listing) in parallel::map(stale, tasks, list)? {
            self.absorb(partition, listing.files, table, snapshot)?;
        }
        Ok(())
    }

    fn absorb(&mut self, id: PartitionId, files: Vec<FileInfo>, table: &Table, snapshot: &Snapshot) -> Result<()> {
        let partition = &mut self.partitions[id as usize];
        if std::mem::replace(&mut partition.is_current, true) {
            return Ok(());
        }
        partition.has_marker = files.iter().any(|file| file.name.starts_with(PARTITION_MARKER));
        let known: HashMap<_, _> =
            partition.groups.iter().map(|&index| (self.groups[index].id.clone(), index)).collect();
        for found in
            view::groups_in(table, snapshot, &partition.path, files)?.into_iter().filter(|g| g.replaced_at.is_none())
        {
            let index = match (known.get(&found.id), &table.definition.buckets) {
                (Some(&index), _) => index,
                (None, None) => self.add(id, found.id.clone(), None),
                (None, Some(buckets)) => {
                    let is_free = |&bucket: &u32| bucket < buckets.count && self.in_bucket(id, bucket).is_none();
                    let bucket = names::bucket_of(&found.id).filter(is_free).ok_or_else(|| {
                        let place = table.storage.full_path(&found.partition);
                        Error::failed(format!(
                            "{place}: the file group {} is in none of the {} buckets, or shares one",
                            found.id, buckets.count
                        ))
                        .with_hint("another writer used other index settings; roll its commits back")
                    })?;
                    self.add(id, found.id.clone(), Some(bucket))
                }
            };
            self.groups[index].files = found.current();
        }
        Ok(())
    }
}
