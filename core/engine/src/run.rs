//! The options of a run, and what its tasks share.

use std::sync::{Arc, Mutex, atomic::AtomicBool};

use anabranch_api::{
    Error, Position, Result, TableSpec,
    cluster::{Assignment, Shard},
    lock,
};
use tokio_util::sync::CancellationToken;

use crate::{
    job::{Job, JobTable},
    memory::Shares,
    progress::Progress,
};

#[derive(Clone)]
pub struct RunOptions {
    /// Stop at the source's end as of the start.
    pub once: bool,
    /// These sinks and tables begin with a resync: they get the source's snapshot again, and lose their other rows.
    pub resync: Vec<(String, String)>,
    /// Go on with tables whose expressions have changed, and leave their rows as they are.
    pub keeps_old_rows: bool,
    /// Run only the tables that fall to this shard. Otherwise an endless run joins the job's group, if it has one.
    pub shard: Option<Shard>,
    /// Commit what has been read, and stop.
    pub shutdown: CancellationToken,
    pub progress: Arc<Progress>,
    /// Takes the secrets out of a message that is to be stored.
    pub mask: fn(&str) -> String,
}

/// The part of a job that one process runs.
#[derive(Clone)]
pub(crate) enum Work {
    /// The process runs the whole job.
    All,
    /// It runs the tables whose names hash to its shard.
    Shard(Shard),
    /// It is a worker of a group, and runs what the group has assigned to it.
    Assigned(Arc<dyn Assignment>),
}

/// A worker of a group begins a new run at each rebalance.
pub(crate) struct Run {
    pub(crate) job: Job,
    pub(crate) options: RunOptions,
    pub(crate) work: Work,
    /// The source's identity, and its end as of the start.
    pub(crate) end: Position,
    shares: Mutex<Shares>,
    /// A lane has a durable position that the supervisor has not yet acknowledged to the source.
    pub(crate) has_new_commits: AtomicBool,
    tables: Mutex<Vec<Arc<JobTable>>>,
}

impl Run {
    pub(crate) fn new(job: Job, options: RunOptions, work: Work, end: Position) -> Self {
        let tables = Mutex::new(job.tables.clone());
        let shares = Mutex::new(work.shares(&job, &job.tables));
        Self { shares, job, options, work, end, has_new_commits: AtomicBool::new(false), tables }
    }

    /// They shrink as tables are found.
    pub(crate) fn shares(&self) -> Shares {
        *lock(&self.shares)
    }

    /// Returns the job's tables, with those that were found since the start.
    pub(crate) fn tables(&self) -> Vec<Arc<JobTable>> {
        lock(&self.tables).clone()
    }

    pub(crate) fn specs(&self) -> Vec<Arc<TableSpec>> {
        lock(&self.tables).iter().map(|table| table.spec.clone()).collect()
    }

    /// Adds tables and divides the memory anew. Returns the id of the first, which the others follow.
    pub(crate) fn add_tables(&self, found: &[Arc<JobTable>]) -> usize {
        let mut tables = lock(&self.tables);
        tables.extend_from_slice(found);
        *lock(&self.shares) = self.work.shares(&self.job, &tables);
        tables.len() - found.len()
    }
}

/// Refuses a stored position that belongs to another cluster than the source.
pub(crate) fn check_origin(stored: &Position, source: &Position) -> Result<()> {
    match (&stored.origin, &source.origin) {
        (Some(stored), Some(found)) if stored != found => Err(Error::failed(format!(
            "the table was filled from the cluster {stored}, but the source is now the cluster {found}"
        ))
        .with_hint(
            "a position means nothing in another cluster; use the first one, write to a new table, or move on with \
             `anabranch seek` in a log, or `run --resync` from a table",
        )),
        _ => Ok(()),
    }
}
