//! Moves changes from one source to many sinks.
//!
//! A *lane* writes one table of one sink and owns its position. A *feed* is one read of the source, which serves the
//! lanes that are at about the same place. The *supervisor* runs both. Where several processes share a job, its
//! *ownership* says which lanes each one has.

mod admin;
mod backlog;
mod complete;
mod discovery;
mod fenced_writer;
mod job;
mod keys;
mod lane;
mod memory;
mod open_writer;
mod ownership;
mod progress;
mod read;
mod retry;
mod run;
mod run_record;
mod shape;
mod stages;
mod supervisor;
#[cfg(test)]
mod tests;
mod verify;
mod worker;

use std::pin::pin;

use anabranch_api::{Error, Result};
use anabranch_storage::Lease;
pub use tokio_util::sync::CancellationToken;

pub use self::{
    admin::{Replayed, check_exclusions, replay, sample_columns, seek},
    backlog::{Backlog, JournalSize},
    complete::with_completion,
    discovery::{RefusedTable, find_tables},
    job::{
        DeadLetterPolicy, Job, JobTable, JournalSettings, LaneConfig, LaneId, OnDrop, OnSchemaChange, Planner, Target,
        Wanted, WorkUnit, lane_folder,
    },
    open_writer::create_table,
    ownership::registry::take_lease,
    progress::{Figures, LATENCY_BOUNDS, LaneError, LaneProgress, LaneState, Latencies, Progress},
    read::{journal::with_journal, phases::open_read},
    run::RunOptions,
    run_record::{LaneRecord, LastRun},
    shape::transform::{Transform, WriteAs, type_in_condition},
    verify::{Comparison, Kind, Sample, repair, verify},
};
use self::{ownership::registry, retry::Retry, run::Work, run_record::RunRecord, supervisor::replicate};

/// Runs a job until it ends, fails or is shut down. Each distinct failure is returned once.
pub async fn run(job: Job, options: RunOptions) -> Result<(), Vec<Error>> {
    let worker = registry::worker_name(&job, &options);
    let lease = register(&job, worker.as_deref(), options.once);
    let Some(lease) = options.shutdown.run_until_cancelled(lease).await else { return Ok(()) };
    let lease = lease.map_err(|error| vec![error])?;
    let Some((mut record, held)) = RunRecord::new(&job, worker.as_deref(), &options).zip(lease) else {
        return run_own_lanes(job, options).await;
    };
    let ended = CancellationToken::new();
    let replicating = async {
        let _on_end = ended.drop_guard_ref();
        let shutdown = options.shutdown.clone();
        let mut replicating = pin!(run_own_lanes(job, options));
        let loss = tokio::select! {
            biased;
            loss = held.lost() => loss,
            outcome = &mut replicating => return outcome,
        };
        // Writers take back what they wrote too late, and then fail for the same reason.
        shutdown.cancel();
        let _ = replicating.await;
        Err(vec![loss])
    };
    tokio::join!(replicating, record.keep_current(&ended)).0
}

/// Takes the lease of the job or of this worker. An outage of a remote `state` is waited out.
async fn register(job: &Job, worker: Option<&str>, once: bool) -> Result<Option<Lease>> {
    let mut retry = Retry::new(once);
    loop {
        match registry::take_lease_as(job, worker.map(Into::into)).await {
            Err(error) if job.state.as_ref().is_some_and(|state| state.on_disk().is_none()) => {
                retry.pause("state", error).await?;
            }
            taken => return taken,
        }
    }
}

async fn run_own_lanes(job: Job, options: RunOptions) -> Result<(), Vec<Error>> {
    match (options.shard, &job.group) {
        (Some(shard), _) => replicate(job, options, Work::Shard(shard)).await,
        (None, Some(group)) if !options.once => worker::serve(&**group, &job, &options).await,
        (None, _) => replicate(job, options, Work::All).await,
    }
}
