//! Removes what a crashed write has left. Readers would take its files for committed once the timeline starts after
//! their instant.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{Error, Result};
use anabranch_storage::join;
use serde::Deserialize;
use serde_json::json;

use super::{
    markers,
    other_writers::{is_ours, our_pending},
};
use crate::{
    format::{
        history,
        metadata::{self, Commit},
        names::{self, FileName},
        records,
        timeline::{Author, Instant, State, Timeline},
    },
    options::TableType,
    table::{Table, delete_data_file},
};

/// The key in the `extraMetadata` of a pending write under which it lists its [splits](super::WriteOptions::splits).
pub(crate) const SPLITS_MARK: &str = "anabranch.splits";

#[derive(Default, Deserialize)]
#[serde(default)]
struct Plan {
    #[serde(rename = "instantToRollback")]
    target: Target,
    #[serde(rename = "RollbackRequests")]
    requests: Vec<Request>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Target {
    commit_time: String,
    action: String,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Request {
    partition_path: String,
    files_to_be_deleted: Vec<String>,
}

fn pending_writes(timeline: &Timeline) -> impl Iterator<Item = &Instant> {
    timeline.writes().filter(|instant| !instant.is_completed() && !instant.is_compaction())
}

/// The first pending write of ours that has any of these `splits`, or the first of all without them.
pub fn first_competing_write(table: &Table, timeline: &Timeline, splits: Option<&[String]>) -> Result<Option<Instant>> {
    for write in pending_writes(timeline) {
        if !is_ours(timeline, write)? {
            continue;
        }
        let Some(ours) = splits else { return Ok(Some(write.clone())) };
        // After archiving, the timeline starts with a completed commit. So a pending write at the start was added late
        // by a stalled worker, and hides all that was archived after its time. Any worker may roll it back.
        let is_first = timeline.writes().next().is_some_and(|first| first.time == write.time);
        if is_first && history::exists(&table.storage)? {
            return Ok(Some(write.clone()));
        }
        let marks = metadata::read::<Commit>(timeline, write, State::Inflight)?.extra_metadata;
        if marks
            .get(SPLITS_MARK)
            .is_none_or(|theirs| theirs.split(',').any(|split| ours.iter().any(|our| our == split)))
        {
            return Ok(Some(write.clone()));
        }
    }
    Ok(None)
}

/// Rolls back our pending writes, or those that have any of these `splits`. The caller holds the writer's lease.
pub fn run(table: &Table, timeline: &mut Timeline, splits: Option<&[String]>) -> Result<()> {
    let storage = &table.storage;
    // The services may be writing their own instants meanwhile.
    storage
        .delete_unfinished(Timeline::folder(table.definition.version), |name| !timeline.is_written_by_services(name))?;
    loop {
        match our_pending(timeline, "rollback", false)?.into_iter().next() {
            Some(rollback) if splits.is_some() && came_too_late(timeline, &rollback)? => {
                timeline.delete(&rollback, State::Requested)?;
                *timeline = table.timeline()?;
            }
            Some(rollback) => execute(table, timeline, &rollback)?,
            None => match first_competing_write(table, timeline, splits)? {
                Some(failed) => plan(table, timeline, &failed)?,
                None => break,
            },
        }
    }
    remove_spent_markers(table)
}

fn remove_spent_markers(table: &Table) -> Result<()> {
    let folders = table.storage.list(markers::ROOT)?.folders;
    if folders.is_empty() {
        return Ok(());
    }
    // An instant is requested before its markers are written. So a timeline that is read after this listing has every
    // running write that has markers.
    let timeline = table.timeline()?;
    let is_pending = |time: &String| timeline.instants.iter().any(|it| it.time == *time && !it.is_completed());
    let mut spent = folders.iter().filter(|time| !is_pending(time));
    spent.try_for_each(|time| table.storage.delete_folder(&markers::folder(time)))
}

/// Deletes the files of rolled-back writes once more, before the timeline starts at `first_kept` and they would count
/// as committed.
///
/// A stalled writer's upload may have arrived after the rollback, and the writer may have died before it could delete
/// the file.
pub(crate) fn remove_late_files(table: &Table, timeline: &Timeline, first_kept: Option<&str>) -> Result<()> {
    let start = first_kept.max(timeline.writes().next().map(|first| first.time.as_str()));
    let rollbacks = timeline.instants.iter().filter(|instant| instant.action() == "rollback" && instant.is_completed());
    for rollback in rollbacks.filter(|rollback| Some(rollback.time.as_str()) < start) {
        let Plan { target, requests } = metadata::read(timeline, rollback, State::Requested)?;
        // A compaction is run again under the same instant, so the files with these names may be valid.
        let is_compaction = target.action == "compaction"
            || (target.action == "commit" && table.definition.table_type == TableType::MergeOnRead);
        for Request { partition_path, files_to_be_deleted } in requests.iter().filter(|_| !is_compaction) {
            let files = files_to_be_deleted.iter().map(|path| names::of_path(path));
            for name in files.filter(|name| names::is_of_our_write(name, &target.commit_time)) {
                table.storage.delete(&join(partition_path, name))?;
            }
        }
    }
    Ok(())
}

/// Whether a rollback was planned for a write that has completed. A stalled worker may add its plan after the write's
/// own worker has committed.
fn came_too_late(timeline: &Timeline, rollback: &Instant) -> Result<bool> {
    let Plan { target, .. } = metadata::read(timeline, rollback, State::Requested)?;
    Ok(!rollback.files.contains_key(&State::Inflight) && timeline.is_committed(&target.commit_time))
}

fn plan(table: &Table, timeline: &mut Timeline, failed: &Instant) -> Result<()> {
    let requests = markers::read(&table.storage, &failed.time)?.into_iter().map(|path| {
        let (partition, name) = path.rsplit_once('/').unwrap_or(("", &path));
        json!({
            "partitionPath": partition,
            "fileId": FileName::parse(name).map(|name| name.file_id),
            "latestBaseInstant": FileName::parse(name).map(|name| name.instant),
            "filesToBeDeleted": [table.storage.full_path(&path)],
            "logBlocksToBeDeleted": {},
        })
    });
    let target = json!({"commitTime": failed.time, "action": failed.action()});
    let plan = json!({"instantToRollback": target, "RollbackRequests": requests.collect::<Vec<_>>(), "version": 1});
    let time = timeline.next_instant(Author::Writer)?;
    let content = records::encode(&records::rollback_plan(), plan)?;
    timeline.record(&time, "rollback", State::Requested, content, Author::Writer)
}

fn execute(table: &Table, timeline: &mut Timeline, rollback: &Instant) -> Result<()> {
    let began = std::time::Instant::now();
    let Plan { target, requests } = metadata::read(timeline, rollback, State::Requested)?;
    timeline.start(rollback, Vec::new(), Author::Writer)?;
    let failed = timeline.write_at(&target.commit_time).cloned();
    if failed.as_ref().is_some_and(Instant::is_completed) {
        return Err(Error::failed(format!("{} undoes a completed commit", timeline.describe(rollback)))
            .with_hint("finish it with the program that began it"));
    }
    // Files are deleted by their names within the partition, so that a plan can neither reach outside the table nor
    // miss the files of a table that was moved.
    let mut names: BTreeMap<&str, BTreeSet<&str>> = BTreeMap::new();
    for Request { partition_path, files_to_be_deleted } in &requests {
        names.entry(partition_path).or_default().extend(files_to_be_deleted.iter().map(|path| names::of_path(path)));
    }
    let mut partitions = serde_json::Map::new();
    for (&partition, names) in &names {
        let paths: Vec<_> = names.iter().map(|name| join(partition, name)).collect();
        paths.iter().try_for_each(|path| delete_data_file(&table.storage, path))?;
        table.storage.delete_unfinished(partition, |name| names.contains(name))?;
        let deleted: Vec<_> = paths.iter().map(|path| table.storage.full_path(path)).collect();
        let record = json!({
            "partitionPath": partition, "successDeleteFiles": deleted, "failedDeleteFiles": [],
            "rollbackLogFiles": {}, "logFilesFromFailedCommit": {},
        });
        partitions.insert(partition.to_owned(), record);
    }
    if let Some(failed) = failed {
        timeline.delete(&failed, State::Inflight)?;
        // A compaction keeps its plan.
        if !failed.is_compaction() {
            timeline.delete(&failed, State::Requested)?;
        }
        *timeline = table.timeline()?;
    }
    let record = json!({
        "startRollbackTime": rollback.time,
        "timeTakenInMillis": began.elapsed().as_millis() as i64,
        "totalFilesDeleted": names.values().map(BTreeSet::len).sum::<usize>(),
        "commitsRollback": [target.commit_time],
        "partitionMetadata": partitions,
        "version": 1,
        "instantsRollback": [{"commitTime": target.commit_time, "action": target.action}],
    });
    let content = records::encode(&records::rollback(), record)?;
    timeline.record(&rollback.time, "rollback", State::Completed, content, Author::Writer)?;
    tracing::info!("{}: rolled back the unfinished write {}", table.storage.location(), target.commit_time);
    Ok(())
}
