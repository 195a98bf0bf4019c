//! Deletes the file slices that no read as of a retained commit needs.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anabranch_api::Result;
use anabranch_storage::join;
use serde::Deserialize;
use serde_json::{Map, json};

use crate::{
    format::{
        metadata,
        names::{self, FileName},
        records,
        timeline::{self, Author, Instant, State, Timeline},
    },
    options::Retention,
    table::{
        Snapshot, Table, delete_data_file,
        view::{self, FileGroup, Slice},
    },
    transaction::other_writers,
};

const POLICY: &str = "KEEP_LATEST_COMMITS";

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Plan {
    earliest_instant_to_retain: Retained,
    last_completed_commit_timestamp: String,
    file_paths_to_be_deleted_per_partition: BTreeMap<String, Vec<PlannedFile>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Retained {
    timestamp: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PlannedFile {
    file_path: String,
}

/// The earliest commit as of which the table must stay readable. What became obsolete before it can be deleted.
pub struct Horizon<'a> {
    timeline: &'a Timeline,
    earliest: &'a Instant,
}

impl<'a> Horizon<'a> {
    /// Returns `None` while the table has fewer commits than are to be retained.
    pub fn of(timeline: &'a Timeline, commits_retained: u32) -> Option<Self> {
        let earliest = timeline.commits().nth_back(commits_retained.saturating_sub(1) as usize)?;
        Some(Self { timeline, earliest })
    }

    /// Whether the files that the write at `time` made obsolete are no longer needed.
    ///
    /// Its completion counts as well as its instant: a compaction may complete long after it began, and the reads and
    /// writes that began before then still use the old files.
    pub fn has_passed(&self, time: &str) -> bool {
        let open = self.timeline.first_open_write().map(|open| &open.time);
        let limit = self.earliest.completion.iter().chain(open).min();
        // In version 6 a completion time is the time of a file. One from a wrong clock would hold up cleaning until
        // that time has come.
        let is_wrong = |completion: &str| self.timeline.has_file_times() && timeline::is_ahead(completion);
        let completed_before =
            |instant: &Instant| instant.completion.as_ref().is_some_and(|end| Some(end) <= limit || is_wrong(end));
        *time < *self.earliest.time && self.timeline.write_at(time).is_none_or(completed_before)
    }

    fn obsolete_slices<'g>(&self, group: &'g FileGroup, snapshot: &Snapshot) -> impl Iterator<Item = &'g Slice> {
        let is_gone = group.replaced_at.as_ref().is_some_and(|time| self.has_passed(time));
        let oldest_needed =
            group.slices.iter().rposition(|slice| slice.base.is_some() && self.has_passed(&slice.instant));
        let mut count = if is_gone { group.slices.len() } else { oldest_needed.unwrap_or(0) };
        // A pending plan reads the slice before its own.
        if let Some(plan) = snapshot.compacting.get(&(group.partition.clone(), group.id.clone())) {
            count = count.min(group.slices.partition_point(|slice| slice.instant < *plan).saturating_sub(1));
        }
        let savepoints = self.timeline.savepoints();
        let saved: Vec<_> =
            savepoints.map(|saved| group.slices.partition_point(|slice| slice.instant <= saved.time)).collect();
        group.slices[..count]
            .iter()
            .enumerate()
            .filter(move |(index, _)| !saved.contains(&(index + 1)))
            .map(|(_, slice)| slice)
    }
}

/// Cleans one table. It remembers what it has done, so that later runs list fewer partitions.
#[derive(Default)]
pub struct Cleaner {
    /// The commits whose older files are known to be gone.
    cleaned: HashSet<String>,
}

impl Cleaner {
    /// Returns the number of files that were deleted. With `adopts` it also finishes other programs' cleans.
    /// `proceed` is asked before each partition, and its error ends the work.
    pub fn run(
        &mut self,
        table: &Table,
        snapshot: &mut Snapshot,
        retention: Retention,
        adopts: bool,
        proceed: &dyn Fn() -> Result<()>,
    ) -> Result<usize> {
        let mut deleted = finish_cleans(table, &mut snapshot.timeline, adopts)?;
        let timeline = &snapshot.timeline;
        let Some(horizon) = Horizon::of(timeline, retention.commits_retained) else { return Ok(deleted) };
        // Only a new base file or a replacement makes files obsolete, so only those partitions are listed.
        let passed: Vec<_> = timeline.commits().filter(|commit| horizon.has_passed(&commit.time)).collect();
        let mut partitions = BTreeSet::new();
        for commit in passed.iter().filter(|commit| !self.cleaned.contains(&commit.time)) {
            let commit = metadata::commit(timeline, commit)?;
            let supersedes = |stat: &metadata::WriteStat| stat.path.ends_with(".parquet");
            partitions.extend(
                commit.partition_to_write_stats.into_iter().filter(|(_, s)| s.iter().any(supersedes)).map(|(p, _)| p),
            );
            partitions.extend(commit.partition_to_replace_file_ids.into_iter().flat_map(BTreeMap::into_keys));
        }
        let mut files = Map::new();
        for partition in partitions {
            proceed()?;
            let groups = view::groups_in(table, snapshot, &partition, table.storage.list(&partition)?.files)?;
            let obsolete =
                groups.iter().flat_map(|group| horizon.obsolete_slices(group, snapshot)).flat_map(Slice::files);
            let paths = obsolete.map(|file| table.storage.full_path(&join(&partition, &file.name)));
            let planned: Vec<_> = paths.map(|path| json!({"filePath": path, "isBootstrapBaseFile": false})).collect();
            if !planned.is_empty() {
                files.insert(partition, planned.into());
            }
        }
        // What a savepoint keeps must be looked at again once it is gone.
        let has_savepoint = timeline.savepoints().next().is_some();
        let cleaned = passed.iter().filter(|_| !has_savepoint).map(|commit| commit.time.clone()).collect();
        if !files.is_empty() {
            let earliest = horizon.earliest;
            let plan = json!({
                "earliestInstantToRetain": {"timestamp": earliest.time, "action": earliest.action(), "state": "COMPLETED"},
                "lastCompletedCommitTimestamp": timeline.commits().next_back().map_or("", |last| &last.time),
                "policy": POLICY,
                "filesToBeDeletedPerPartition": {},
                "version": 2,
                "filePathsToBeDeletedPerPartition": files,
                "partitionsToBeDeleted": [],
            });
            let time = timeline.next_instant(Author::Services)?;
            let plan = records::encode(&records::clean_plan(), plan)?;
            snapshot.timeline.record(&time, "clean", State::Requested, plan, Author::Services)?;
            deleted += finish_cleans(table, &mut snapshot.timeline, adopts)?;
        }
        self.cleaned = cleaned;
        Ok(deleted)
    }
}

fn finish_cleans(table: &Table, timeline: &mut Timeline, adopts: bool) -> Result<usize> {
    let storage = &table.storage;
    let mut total = 0;
    for clean in other_writers::our_pending(timeline, "clean", adopts)? {
        let began = std::time::Instant::now();
        let plan: Plan = metadata::read(timeline, &clean, State::Requested)?;
        timeline.start(&clean, timeline.read(&clean, State::Requested)?, Author::Services)?;
        let mut partitions = Map::new();
        let mut deleted = 0;
        for (partition, files) in plan.file_paths_to_be_deleted_per_partition {
            // Files are deleted by their names within the partition, so that a plan cannot reach outside the table.
            let mut names: Vec<_> = files.iter().map(|file| names::of_path(&file.file_path)).collect();
            names.retain(|name| FileName::parse(name).is_some());
            names.iter().try_for_each(|name| delete_data_file(storage, &join(&partition, name)))?;
            deleted += names.len();
            let record = json!({
                "partitionPath": partition, "policy": POLICY, "deletePathPatterns": names,
                "successDeleteFiles": names, "failedDeleteFiles": [], "isPartitionDeleted": false,
            });
            partitions.insert(partition, record);
        }
        let record = json!({
            "startCleanTime": clean.time,
            "timeTakenInMillis": began.elapsed().as_millis() as i64,
            "totalFilesDeleted": deleted,
            "earliestCommitToRetain": plan.earliest_instant_to_retain.timestamp,
            "lastCompletedCommitTimestamp": plan.last_completed_commit_timestamp,
            "partitionMetadata": partitions,
            "version": 2,
        });
        let content = records::encode(&records::clean(), record)?;
        timeline.record(&clean.time, "clean", State::Completed, content, Author::Services)?;
        total += deleted;
    }
    Ok(total)
}
