//! Sorts the files of a partition into file groups and slices, as Hudi's readers do.

use std::collections::BTreeMap;

use anabranch_core::{
    Error, Result,
    storage::{FileInfo, join},
};

use super::{Snapshot, Table};
use crate::{
    format::names::{FileName, PARTITION_MARKER},
    parallel,
};

const MAX_PARTITION_DEPTH: usize = 64;

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct DataFile {
    pub(crate) name: String,
    pub(crate) size: u64,
}

impl DataFile {
    pub(crate) fn parsed(&self) -> Option<FileName<'_>> {
        FileName::parse(&self.name)
    }
}

/// A base file and the logs on top of it, in merge order.
#[derive(Debug, Clone, Default)]
pub(crate) struct Slice {
    pub(crate) instant: String,
    pub(crate) base: Option<DataFile>,
    pub(crate) logs: Vec<DataFile>,
}

impl Slice {
    pub(crate) fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.base.iter().chain(&self.logs)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct FileGroup {
    pub(crate) partition: String,
    pub(crate) id: String,
    /// Oldest first. A pending compaction has one that lacks its base.
    pub(crate) slices: Vec<Slice>,
    pub(crate) replaced_at: Option<String>,
}

impl FileGroup {
    /// The files that hold the group's rows now, under the instant of the newest slice.
    pub(crate) fn current(&self) -> Slice {
        let slices = &self.slices[self.slices.iter().rposition(|slice| slice.base.is_some()).unwrap_or(0)..];
        Slice {
            instant: slices.last().map(|slice| slice.instant.clone()).unwrap_or_default(),
            base: slices.first().and_then(|slice| slice.base.clone()),
            logs: slices.iter().flat_map(|slice| slice.logs.iter().cloned()).collect(),
        }
    }
}

/// The partitions, and the files in each. Like Hudi, it does not look for partitions inside one.
pub(crate) fn list_partitions(table: &Table, tasks: u32) -> Result<Vec<(String, Vec<FileInfo>)>> {
    let (mut partitions, mut level) = (Vec::new(), vec![String::new()]);
    for _ in 0..MAX_PARTITION_DEPTH {
        let listed = parallel::map(level, tasks, |path| Ok((table.storage.list(&path)?, path)))?;
        level = Vec::new();
        for (listing, path) in listed {
            if listing.files.iter().any(|file| file.name.starts_with(PARTITION_MARKER)) {
                partitions.push((path, listing.files));
            } else {
                level.extend(listing.folders.iter().filter(|name| *name != ".hoodie").map(|name| join(&path, name)));
            }
        }
        if level.is_empty() {
            partitions.sort_by(|a, b| a.0.cmp(&b.0));
            return Ok(partitions);
        }
    }
    Err(Error::failed(format!("{} has folders over {MAX_PARTITION_DEPTH} deep", table.storage.location())))
}

pub(crate) fn all_groups(table: &Table, snapshot: &Snapshot, tasks: u32) -> Result<Vec<FileGroup>> {
    let partitions = list_partitions(table, tasks)?.into_iter();
    Ok(partitions.flat_map(|(partition, files)| groups_in(table, snapshot, &partition, files)).collect())
}

/// Leaves out the files of writes that have not completed.
pub(crate) fn groups_in(table: &Table, snapshot: &Snapshot, partition: &str, files: Vec<FileInfo>) -> Vec<FileGroup> {
    let mut by_group: BTreeMap<&str, Vec<(FileName<'_>, &FileInfo)>> = BTreeMap::new();
    for (name, file) in files.iter().filter_map(|file| Some((FileName::parse(&file.name)?, file))) {
        by_group.entry(name.file_id).or_default().push((name, file));
    }
    let groups = by_group.into_iter().map(|(id, files)| {
        let group = (partition.to_owned(), id.to_owned());
        let slices = slices_of(table, snapshot, snapshot.compacting.get(&group), files);
        FileGroup { replaced_at: snapshot.replaced.get(&group).cloned(), partition: group.0, id: group.1, slices }
    });
    groups.filter(|group| group.slices.iter().any(|slice| slice.files().next().is_some())).collect()
}

fn slices_of(
    table: &Table,
    snapshot: &Snapshot,
    compaction: Option<&String>,
    mut files: Vec<(FileName<'_>, &FileInfo)>,
) -> Vec<Slice> {
    let timeline = &snapshot.timeline;
    let logs_name_their_slice = table.definition.version < 8;
    let completion = |time: &str| match timeline.write_at(time).and_then(|instant| instant.completion.clone()) {
        Some(completion) if !logs_name_their_slice => completion,
        _ => time.to_owned(),
    };
    files.sort_by_cached_key(|(name, file)| {
        (name.log_version.is_some(), completion(name.instant), name.log_version, file.name.clone())
    });
    let mut slices: BTreeMap<String, Slice> =
        compaction.map(|time| (time.clone(), Slice::default())).into_iter().collect();
    for (name, file) in files {
        let file = DataFile { name: file.name.clone(), size: file.size };
        let is_log = name.log_version.is_some();
        // Such a log's own commit shows only in its blocks.
        let awaits_its_base = is_log && logs_name_their_slice && compaction.is_some_and(|time| time == name.instant);
        if !timeline.is_committed(name.instant) && !awaits_its_base {
            continue;
        }
        let started_before = || slices.range(..=completion(name.instant)).next_back().map(|(time, _)| time.clone());
        let instant = (is_log && !logs_name_their_slice).then(started_before).flatten();
        let slice = slices.entry(instant.unwrap_or_else(|| name.instant.to_owned())).or_default();
        if is_log { slice.logs.push(file) } else { slice.base = Some(file) }
    }
    slices.into_iter().map(|(instant, slice)| Slice { instant, ..slice }).collect()
}
