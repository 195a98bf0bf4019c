//! Sorts the files of a partition into file groups and slices, as Hudi's readers do.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anabranch_api::{Error, Result};
use anabranch_storage::{FileInfo, join};
use jiff::Timestamp;

use super::{Snapshot, Table};
use crate::{
    clock,
    format::names::{FileName, PARTITION_MARKER},
    parallel,
};

const MAX_PARTITION_DEPTH: usize = 64;
const META_FOLDER: &str = ".hoodie";

/// A base file or a log, by its name within its partition.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DataFile {
    pub name: String,
    pub size: u64,
}

impl DataFile {
    pub fn parsed(&self) -> Option<FileName<'_>> {
        FileName::parse(&self.name)
    }
}

/// A base file and the logs on top of it, in merge order.
#[derive(Debug, Clone, Default)]
pub struct Slice {
    pub instant: String,
    pub base: Option<DataFile>,
    pub logs: Vec<DataFile>,
    /// When the oldest of the logs was written.
    pub logged_since: Option<Timestamp>,
}

impl Slice {
    /// The slice that the write at `instant` begins with this base file.
    pub fn of_base(instant: &str, base: DataFile) -> Self {
        Self { instant: instant.to_owned(), base: Some(base), ..Self::default() }
    }

    /// The base file, and then the logs.
    pub fn files(&self) -> impl Iterator<Item = &DataFile> {
        self.base.iter().chain(&self.logs)
    }
}

/// All files with one file id in one partition.
#[derive(Debug, Clone, Default)]
pub struct FileGroup {
    pub partition: String,
    pub id: String,
    /// Oldest first. A pending compaction adds a slice that has no base file yet.
    pub slices: Vec<Slice>,
    /// The instant of the commit that replaced the group. Readers no longer see it.
    pub replaced_at: Option<String>,
}

impl FileGroup {
    /// The files that hold the group's rows now, under the instant of the newest slice.
    pub fn current(&self) -> Slice {
        let slices = &self.slices[self.slices.iter().rposition(|slice| slice.base.is_some()).unwrap_or(0)..];
        Slice {
            instant: slices.last().map(|slice| slice.instant.clone()).unwrap_or_default(),
            base: slices.first().and_then(|slice| slice.base.clone()),
            logs: slices.iter().flat_map(|slice| slice.logs.iter().cloned()).collect(),
            logged_since: slices.iter().filter_map(|slice| slice.logged_since).min(),
        }
    }
}

/// The partitions, and the files in each. Like Hudi, it does not look for partitions inside one.
pub fn list_partitions(table: &Table, tasks: u32) -> Result<Vec<(String, Vec<FileInfo>)>> {
    let top = table.storage.list("")?;
    if is_partition(&top.files) {
        return Ok(vec![(String::new(), top.files)]);
    }
    let folders: Vec<_> = top.folders.into_iter().filter(|name| name != META_FOLDER).collect();
    let Some(first) = folders.iter().min() else { return Ok(Vec::new()) };
    // A store that sorts names in another way may leave folders out.
    let is_complete = |all: &BTreeMap<String, _>| {
        let seen: BTreeSet<_> = all.keys().filter_map(|path| path.split('/').next()).collect();
        folders.iter().all(|name| seen.contains(name.as_str()))
    };
    match table.storage.list_from(first)?.filter(is_complete) {
        Some(all) => Ok(partitions_among(all)),
        None => walk(table, folders, tasks),
    }
}

fn is_partition(files: &[FileInfo]) -> bool {
    files.iter().any(|file| file.name.starts_with(PARTITION_MARKER))
}

fn partitions_among(folders: BTreeMap<String, Vec<FileInfo>>) -> Vec<(String, Vec<FileInfo>)> {
    let mut partitions = BTreeMap::new();
    // A folder sorts before those inside it.
    for (path, files) in folders {
        let is_nested = path.match_indices('/').any(|(end, _)| partitions.contains_key(&path[..end]));
        if is_partition(&files) && !is_nested && !path.split('/').any(|name| name == META_FOLDER) {
            partitions.insert(path, files);
        }
    }
    partitions.into_iter().collect()
}

/// Finds the partitions among and below the folders of `level`, with a listing for each folder.
fn walk(table: &Table, mut level: Vec<String>, tasks: u32) -> Result<Vec<(String, Vec<FileInfo>)>> {
    let mut partitions = Vec::new();
    for _ in 1..MAX_PARTITION_DEPTH {
        let listed = parallel::map(level, tasks, |path| Ok((table.storage.list(&path)?, path)))?;
        level = Vec::new();
        for (listing, path) in listed {
            if is_partition(&listing.files) {
                partitions.push((path, listing.files));
            } else {
                level.extend(listing.folders.iter().filter(|name| *name != META_FOLDER).map(|name| join(&path, name)));
            }
        }
        if level.is_empty() {
            partitions.sort_by(|a, b| a.0.cmp(&b.0));
            return Ok(partitions);
        }
    }
    Err(Error::failed(format!("{} has folders over {MAX_PARTITION_DEPTH} deep", table.storage.location())))
}

/// All file groups in the order of their partitions, with those that were replaced. It lists `tasks` folders at once.
pub fn all_groups(table: &Table, snapshot: &Snapshot, tasks: u32) -> Result<Vec<FileGroup>> {
    let mut groups = Vec::new();
    for (partition, files) in list_partitions(table, tasks)? {
        groups.extend(groups_in(table, snapshot, &partition, files)?);
    }
    Ok(groups)
}

/// The file groups that no commit has replaced, in the order of their partitions.
pub fn live_groups(table: &Table, snapshot: &Snapshot, tasks: u32) -> Result<Vec<FileGroup>> {
    Ok(all_groups(table, snapshot, tasks)?.into_iter().filter(|group| group.replaced_at.is_none()).collect())
}

type Files<'a> = Vec<(FileName<'a>, &'a FileInfo)>;

/// The file groups among the `files` of one partition. The files of writes that have not completed are left out.
pub fn groups_in(table: &Table, snapshot: &Snapshot, partition: &str, files: Vec<FileInfo>) -> Result<Vec<FileGroup>> {
    let mut by_group: BTreeMap<&str, Files<'_>> = BTreeMap::new();
    for (name, file) in files.iter().filter_map(|file| Some((FileName::parse(&file.name)?, file))) {
        by_group.entry(name.file_id).or_default().push((name, file));
    }
    let mut groups = Vec::new();
    for (id, files) in by_group {
        let group = (partition.to_owned(), id.to_owned());
        let slices = slices_of(table, snapshot, snapshot.compacting.get(&group), files)?;
        if slices.iter().any(|slice| slice.files().next().is_some()) {
            let replaced_at = snapshot.replaced.get(&group).cloned();
            groups.push(FileGroup { replaced_at, partition: group.0, id: group.1, slices });
        }
    }
    Ok(groups)
}

fn slices_of(
    table: &Table,
    snapshot: &Snapshot,
    compaction: Option<&String>,
    mut files: Files<'_>,
) -> Result<Vec<Slice>> {
    let timeline = &snapshot.timeline;
    let logs_name_their_slice = table.definition.version < 8;
    files.retain(|(name, _)| {
        // In version 6 a log may be named for a pending compaction. Only its blocks tell whether its own write has
        // completed.
        let awaits_its_base =
            name.log_version.is_some() && logs_name_their_slice && compaction.is_some_and(|time| time == name.instant);
        timeline.is_committed(name.instant) || awaits_its_base
    });
    // Within a slice Hudi merges logs in the order in which their writes began.
    files.sort_by_key(|(name, file)| (name.log_version.is_some(), name.instant, name.log_version, &file.name));
    let (bases, logs) = files.split_at(files.partition_point(|(name, _)| name.log_version.is_none()));
    let data_file = |file: &FileInfo| DataFile { name: file.name.clone(), size: file.size };
    let mut slices: BTreeMap<String, Slice> =
        compaction.map(|time| (time.clone(), Slice::default())).into_iter().collect();
    for (name, file) in bases {
        slices.entry(name.instant.to_owned()).or_default().base = Some(data_file(file));
    }
    let completions = match logs_name_their_slice {
        true => HashMap::new(),
        false => completions(table, snapshot, logs.iter().map(|(name, _)| name.instant), slices.keys().next_back())?,
    };
    let now = clock::now_unasked(table.storage.location());
    for (name, file) in logs {
        // From version 8 on, a log belongs to the last slice that had begun when its write completed.
        let completion = completions.get(name.instant);
        let begun = completion.and_then(|completion| slices.range::<String, _>(..=completion).next_back());
        let instant = begun.map_or(name.instant, |(instant, _)| instant).to_owned();
        let slice = slices.entry(instant).or_default();
        slice.logs.push(data_file(file));
        // A time from a clock that was ahead counts as the present.
        slice.logged_since = Some(slice.logged_since.unwrap_or(now).min(file.modified));
    }
    Ok(slices.into_iter().map(|(instant, slice)| Slice { instant, ..slice }).collect())
}

/// When the committed `writes` completed. The archive is read only for those that began before the file group's
/// `last_slice`, since any other belongs to that slice whenever it completed.
fn completions<'a>(
    table: &Table,
    snapshot: &Snapshot,
    writes: impl Iterator<Item = &'a str>,
    last_slice: Option<&String>,
) -> Result<HashMap<&'a str, String>> {
    let mut completions = HashMap::new();
    let mut archived = BTreeSet::new();
    for time in writes {
        let active = snapshot.timeline.write_at(time).and_then(|write| write.completion.as_deref());
        if active.is_none() && last_slice.is_some_and(|slice| *time < **slice) {
            archived.insert(time);
        } else {
            completions.insert(time, active.unwrap_or(time).to_owned());
        }
    }
    completions.extend(snapshot.archived.of(&table.storage, archived)?);
    Ok(completions)
}
