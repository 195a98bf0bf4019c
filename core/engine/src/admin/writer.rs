//! Opens a table for a command that writes to it.

use anabranch_api::{Error, Opened, Result};

use crate::{Job, LaneId, open_writer::open_writer, ownership::registry::lease_shared_folder};

/// The caller holds the job's lease.
pub(crate) async fn open_for_command(job: &Job, lane: LaneId) -> Result<Opened> {
    let table = &job.tables[lane.table];
    let target = &table.targets[lane.sink];
    if target.sink.commit_policy().all_or_nothing {
        return Err(Error::failed("this sink loads its whole source in one commit").with_hint("run the load again"));
    }
    let lease = lease_shared_folder(job, target).await?;
    open_writer(job, table, lane.sink, &job.open_context_among(1, true), lease).await
}
