//! Plans compactions. Only the holder of the writer's lease may do so, and only between commits, so that its next logs
//! are named for the new slices.

use anabranch_api::{Error, Result};
use anabranch_storage::Lease;

use crate::{
    format::{
        metadata::{CompactionOperation, CompactionPlan},
        records,
        timeline::{Author, State, Timeline},
    },
    options::TableType,
    table::{
        GroupId, Snapshot, Table,
        view::{self, Slice},
    },
    transaction::publish,
};

/// Adds a plan to the timeline, and returns its instant.
pub fn schedule(
    table: &Table,
    lease: &Lease,
    timeline: &mut Timeline,
    operations: Vec<CompactionOperation>,
) -> Result<String> {
    table.check_still_writable()?;
    let plan = serde_json::to_value(CompactionPlan { operations, version: 2 }).map_err(Error::internal)?;
    let content = records::encode(&records::compaction_plan(), plan)?;
    let instant = timeline.next_instant(Author::Writer)?;
    publish::record(table, lease, timeline, (&instant, "compaction", State::Requested), content)?;
    Ok(instant)
}

/// A plan's entry for one file group and its current files.
pub fn operation((partition, file_id): &GroupId, files: &Slice) -> CompactionOperation {
    let log_bytes = files.logs.iter().map(|log| log.size as f64).sum::<f64>();
    let read_megabytes = files.files().map(|file| file.size as f64).sum::<f64>() / f64::from(1 << 20);
    // Spark's compactor fails if the size of the logs is missing.
    let metrics = [
        ("TOTAL_LOG_FILES_SIZE", log_bytes),
        ("TOTAL_LOG_FILES", files.logs.len() as f64),
        ("TOTAL_IO_READ_MB", read_megabytes),
        ("TOTAL_IO_WRITE_MB", read_megabytes),
        ("TOTAL_IO_MB", 2.0 * read_megabytes),
    ];
    CompactionOperation {
        base_instant_time: files.instant.clone(),
        delta_file_paths: files.logs.iter().map(|log| log.name.clone()).collect(),
        data_file_path: files.base.as_ref().map(|base| base.name.clone()),
        file_id: file_id.clone(),
        partition_path: partition.clone(),
        metrics: metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
    }
}

/// The file groups that have logs and are in no plan.
pub fn outstanding(table: &Table, snapshot: &Snapshot, listing_tasks: u32) -> Result<Vec<CompactionOperation>> {
    if table.definition.table_type != TableType::MergeOnRead {
        return Ok(Vec::new());
    }
    let groups = view::live_groups(table, snapshot, listing_tasks)?;
    let slices = groups.iter().map(|group| ((group.partition.clone(), group.id.clone()), group.current()));
    let unplanned = slices.filter(|(id, files)| !files.logs.is_empty() && !snapshot.compacting.contains_key(id));
    Ok(unplanned.map(|(id, files)| operation(&id, &files)).collect())
}
