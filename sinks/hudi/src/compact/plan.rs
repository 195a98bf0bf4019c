//! Plans a compaction for `anabranch compact`.
//!
//! Beside a running job it leaves a request, since only the writer may plan.

use std::time::{Duration, Instant};

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{metadata::CompactionOperation, timeline::Timeline},
    services::compaction_plan,
    table::{Snapshot, Table},
    transaction::other_writers,
};
use anabranch_storage::{Lease, Storage};

use crate::{lease::as_writer, settings::Settings, table::recovery, write::plan::REQUEST_PATH};

const REQUEST_POLL: Duration = Duration::from_millis(200);
/// How long a job may take to answer a request, beyond its `commit-interval`.
const REQUEST_MARGIN: Duration = Duration::from_secs(30);
const LONGEST_REQUEST_WAIT: Duration = Duration::from_secs(300);

/// Plans a compaction of all logs that are in no plan, or asks the running job to. Returns false if the job has not
/// answered in time.
pub(crate) fn plan_outstanding(table: &Table, settings: &Settings) -> Result<bool> {
    // The lease keeps a job from starting, so the table is listed before it is taken.
    let listed = table.snapshot()?;
    let operations = compaction_plan::outstanding(table, &listed, settings.config.listing_tasks)?;
    if operations.is_empty() {
        return Ok(true);
    }
    let plan = |table: &Table, lease: &Lease| plan_as_writer(table, lease, settings, &listed.timeline, operations);
    match as_writer(settings, plan)? {
        Some(()) => Ok(true),
        None => ask_the_job(&table.storage, settings),
    }
}

/// Plans under the writer's lease. `operations` is what had to be compacted as of the timeline `listed`, and is worked
/// out again if the table has changed since.
fn plan_as_writer(
    table: &Table,
    lease: &Lease,
    settings: &Settings,
    listed: &Timeline,
    mut operations: Vec<CompactionOperation>,
) -> Result<()> {
    let mut timeline = table.timeline()?;
    if let Some(obstacle) = other_writers::obstacles(table, &timeline)?.into_iter().next() {
        return Err(obstacle);
    }
    // In version 6 the logs of a crashed write look like all others, so it is rolled back first. Otherwise the plan
    // would name files that are about to be deleted.
    if table.definition.version < 8 {
        recovery::roll_back(table, &mut timeline, None)?;
    }
    let is_same = timeline.writes().map(|write| &write.time).eq(listed.writes().map(|write| &write.time));
    if !is_same || listed.writes().any(|write| !write.is_completed()) {
        operations =
            compaction_plan::outstanding(table, &Snapshot::of(timeline.clone())?, settings.config.listing_tasks)?;
    }
    if operations.is_empty() {
        Ok(())
    } else {
        compaction_plan::schedule(table, lease, &mut timeline, operations).map(drop)
    }
}

fn ask_the_job(storage: &Storage, settings: &Settings) -> Result<bool> {
    let timeout = settings.config.commit_interval.0.saturating_add(REQUEST_MARGIN);
    let give_up_at = Instant::now() + timeout.min(LONGEST_REQUEST_WAIT);
    storage.put(REQUEST_PATH, "")?;
    while storage.head(REQUEST_PATH)?.is_some() {
        if Instant::now() >= give_up_at {
            return storage.delete(REQUEST_PATH).map(|()| false);
        }
        std::thread::sleep(REQUEST_POLL);
    }
    Ok(true)
}
