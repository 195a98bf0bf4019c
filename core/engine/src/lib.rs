//! Moves changes from one source to many sinks.
//!
//! A *lane* writes one table of one sink and owns its position. A *feed* is one reader that serves the lanes of
//! sinks that are level. The *supervisor* starts lanes, and its *groups* decide which sinks share a feed.
//! Where several processes run a job, the *work* of each says which lanes it has.

mod admin;
mod complete;
mod discovery;
mod job;
mod keys;
mod lane;
mod memory;
mod open_writer;
mod ownership;
mod progress;
mod read;
mod retry;
mod shape;
mod supervisor;
#[cfg(test)]
mod tests;
mod verify;

use std::{
    pin::pin,
    sync::{Arc, PoisonError, RwLock},
};

use anabranch_api::{Error, Position, Result, cluster::Shard};
use anabranch_storage::Lease;
pub use tokio_util::sync::CancellationToken;

pub use self::{
    admin::{Replayed, replay, seek},
    complete::with_completion,
    discovery::{Planner, RefusedTable, Wanted},
    job::{Job, JobTable, LaneConfig, LaneId, OnDrop, OnSchemaChange, Target, WorkUnit, lane_folder},
    lane::mailbox::DeadLetterPolicy,
    progress::{
        Figures, LATENCY_BOUNDS, LaneError, LaneProgress, LaneState, Latencies, Progress,
        run_record::{LaneRecord, LastRun},
    },
    read::phases::open_read,
    verify::{Comparison, Kind, Sample, repair, verify},
};
use self::{
    discovery::Finder,
    ownership::{roster, work::Work, worker},
    progress::{Side, run_record::RunRecord},
};
use crate::retry::Retry;

#[derive(Clone)]
pub struct RunOptions {
    /// Stop at the source's end as of the start.
    pub once: bool,
    /// For these sinks and tables, first write all of a table source's rows again, and delete the sinks' other rows.
    pub resync: Vec<(String, String)>,
    /// Run only the tables that fall to this shard. Otherwise an endless run joins the job's group, if it has one.
    pub shard: Option<Shard>,
    /// Commit what has been read, and stop.
    pub shutdown: CancellationToken,
    pub progress: Arc<Progress>,
    /// Takes the secrets out of a message that is to be stored.
    pub mask: fn(&str) -> String,
}

/// What the tasks of a run share.
struct Run {
    job: Job,
    /// The job's tables, with those that were found since.
    tables: RwLock<Vec<Arc<JobTable>>>,
    options: RunOptions,
    work: Work,
    /// The source's identity, and its end as of the start.
    end: Position,
    shares: memory::Shares,
}

impl Run {
    fn tables(&self) -> Vec<Arc<JobTable>> {
        self.tables.read().unwrap_or_else(PoisonError::into_inner).clone()
    }
}

/// Runs a job until it ends, fails or is shut down. Each distinct failure is returned once.
pub async fn run(job: Job, options: RunOptions) -> Result<(), Vec<Error>> {
    let worker = roster::worker_name(&job, &options);
    let lease = take_lease(&job, worker.as_deref(), options.once);
    let Some(lease) = options.shutdown.run_until_cancelled(lease).await else { return Ok(()) };
    let lease = lease.map_err(|error| vec![error])?;
    let Some((mut record, held)) = RunRecord::new(&job, worker.as_deref(), &options).zip(lease) else {
        return do_our_part(job, options).await;
    };
    let ended = CancellationToken::new();
    let replicating = async {
        let _on_end = ended.drop_guard_ref();
        let shutdown = options.shutdown.clone();
        let mut replicating = pin!(do_our_part(job, options));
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

async fn take_lease(job: &Job, worker: Option<&str>, once: bool) -> Result<Option<Lease>> {
    let mut retry = Retry::new(once);
    loop {
        match job.take_lease_as(worker.map(Into::into)).await {
            Err(error) if job.state.as_ref().is_some_and(|state| state.on_disk().is_none()) => {
                retry.pause("state", error).await?;
            }
            taken => return taken,
        }
    }
}

async fn do_our_part(job: Job, options: RunOptions) -> Result<(), Vec<Error>> {
    match (options.shard, &job.group) {
        (Some(shard), _) => replicate(job, options, Work::Shard(shard)).await,
        (None, Some(group)) if !options.once => worker::serve(&**group, &job, &options).await,
        (None, _) => replicate(job, options, Work::All).await,
    }
}

async fn replicate(mut job: Job, options: RunOptions, work: Work) -> Result<(), Vec<Error>> {
    let mut failures = Vec::new();
    let found = prepare(&mut job, &options, &work, &mut failures);
    let Some(found) = options.shutdown.run_until_cancelled(found).await else { return Ok(()) };
    let fail_all = |error: &Error| options.progress.lanes().iter().for_each(|lane| lane.record_end(Some(error)));
    let (end, finder) = found.inspect_err(fail_all).map_err(|error| vec![error])?;
    let start = |options| {
        let (tables, shares) = (RwLock::new(job.tables.clone()), memory::Shares::of(&job));
        Arc::new(Run { job: job.clone(), tables, options, work: work.clone(), end: end.clone(), shares })
    };
    if !options.resync.is_empty() {
        let failed = supervisor::supervise(start(RunOptions { once: true, ..options.clone() }), None).await;
        if options.once || options.shutdown.is_cancelled() {
            failures.extend(failed);
            return if failures.is_empty() { Ok(()) } else { Err(failures) };
        }
        failed.iter().for_each(supervisor::log_partial_failure);
        failures.extend(failed);
    }
    let finder = finder.filter(|_| !options.once);
    let run = start(RunOptions { resync: Vec::new(), ..options });
    failures.extend(supervisor::supervise(run.clone(), finder).await);
    // A shard that no table falls to would otherwise be started again and again.
    if let Work::Shard(shard) = work
        && failures.is_empty()
        && !run.options.once
        && !run.options.shutdown.is_cancelled()
    {
        tracing::warn!("no table falls to the shard {shard}");
        run.options.shutdown.cancelled().await;
    }
    if failures.is_empty() { Ok(()) } else { Err(failures) }
}

/// Finds the source's end, and the tables that it has up to there.
async fn prepare(
    job: &mut Job,
    options: &RunOptions,
    work: &Work,
    failures: &mut Vec<Error>,
) -> Result<(Position, Option<Finder>)> {
    let mut retry = Retry::new(options.once);
    let lanes = job
        .tables
        .iter()
        .flat_map(|table| work.portions(job, table).into_keys().map(|sink| options.progress.lane(job, table, sink)));
    let mut lanes: Vec<_> = lanes.collect();
    lanes.extend(job.wanted.iter().flat_map(|wanted| options.progress.search(job, &wanted.entries)));
    let noted = |error: Error| {
        lanes.iter().for_each(|lane| lane.record_outage(Side::Source, &error));
        error
    };
    let mut finder = loop {
        match Finder::new(job).await {
            Ok(finder) => break finder,
            Err(error) => retry.pause("state", noted(error)).await?,
        }
    };
    let end = loop {
        match job.probe().await {
            Ok(end) => break end,
            Err(error) => retry.pause("source", noted(error)).await?,
        }
    };
    if let Some(finder) = &mut finder {
        let found = loop {
            match finder.look(true).await {
                Ok(found) => break found,
                Err(error) => retry.pause("source", noted(error)).await?,
            }
        };
        finder.warn_of_absent();
        job.tables.extend(found.tables);
        for table in options.progress.end_search(job, &finder.unreadable()) {
            // An endless run may yet find a good record, so there it is no failure of the run.
            if options.once {
                failures.push(table.cause.clone());
            } else {
                supervisor::log_partial_failure(&table.cause);
            }
        }
        // A run that ends reports its failures then.
        let goes_on = !options.once && (!job.tables.is_empty() || !finder.is_done());
        for table in found.refused {
            options.progress.record_refusal(job, &table);
            if goes_on {
                supervisor::log_partial_failure(&table.cause);
            }
            failures.push(table.cause);
        }
    }
    retry.succeeded("source");
    lanes.iter().for_each(|lane| lane.record_recovery(Side::Source));
    Ok((end, finder))
}
