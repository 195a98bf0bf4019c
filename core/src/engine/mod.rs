//! Moves changes from one source to many sinks.
//!
//! A *lane* writes one table of one sink and owns its position. A *feed* is one reader that serves the lanes of
//! sinks that are level. The *supervisor* decides which sinks share a feed.

mod feed;
mod intake;
mod lane;
mod memory;
mod progress;
mod supervisor;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use tokio_util::sync::CancellationToken;

pub use self::progress::{LaneProgress, Progress};
use crate::{Error, ErrorKind, Lease, Location, OpenContext, Position, Result, Sink, Source, TableSpec, retry::Retry};

/// A checked config: all that a run needs, with nothing opened yet.
pub struct Job {
    pub name: String,
    pub state: Option<Location>,
    pub memory_limit_bytes: usize,
    pub source: Arc<dyn Source>,
    /// Indexed by [`TableId`](crate::TableId).
    pub tables: Vec<Arc<TableSpec>>,
    pub sinks: Vec<JobSink>,
}

/// One entry of `sinks`.
pub struct JobSink {
    pub name: String,
    /// A target for each of the job's tables, in their order.
    pub tables: Vec<Arc<dyn Sink>>,
}

impl Job {
    /// What the writer of one sink and table is given.
    pub fn open_context(&self, sink: &str, table: &str, bounded: bool) -> OpenContext {
        OpenContext {
            state: self.state.as_ref().map(|state| state.child(&self.name).child("sinks").child(sink).child(table)),
            memory_bytes: memory::Shares::of(self).cache_bytes_per_lane,
            bounded,
        }
    }
}

pub struct RunOptions {
    /// Stop at the source's end as of the start.
    pub once: bool,
    /// Commit what has been read, and stop.
    pub shutdown: CancellationToken,
    pub progress: Arc<Progress>,
}

/// What the tasks of a run share.
struct Run {
    job: Job,
    options: RunOptions,
    /// The source's identity, and its end as of the start.
    end: Position,
    shares: memory::Shares,
}

impl Run {
    /// Adds the place of a bad record, which only the source can put into words.
    fn located(&self, error: Error) -> Error {
        match error.kind() {
            ErrorKind::BadRecord(record) => {
                let place = self.job.source.locate(record);
                error.context(place)
            }
            _ => error,
        }
    }
}

/// Runs a job until it ends, fails or is shut down. Each distinct failure is returned once.
pub async fn run(job: Job, options: RunOptions) -> Result<(), Vec<Error>> {
    let lease = job.state.as_ref().map(|state| {
        let what = format!("the state of the job `{}` in {state}", job.name);
        Lease::acquire(state.child(&job.name).child("lease").local_path(), &what)
    });
    let _lease = lease.transpose().map_err(|error| vec![error])?;
    let Some(end) = options.shutdown.run_until_cancelled(find_end(&*job.source, options.once)).await else {
        return Ok(());
    };
    let end = end.map_err(|error| vec![error])?;
    let shares = memory::Shares::of(&job);
    let failures = supervisor::supervise(Arc::new(Run { job, options, end, shares })).await;
    if failures.is_empty() { Ok(()) } else { Err(failures) }
}

async fn find_end(source: &dyn Source, bounded: bool) -> Result<Position> {
    let mut retry = Retry::new(bounded);
    loop {
        match source.end().await {
            Ok(end) => {
                retry.succeeded("source");
                return Ok(end);
            }
            Err(error) => retry.pause("source", error).await?,
        }
    }
}
