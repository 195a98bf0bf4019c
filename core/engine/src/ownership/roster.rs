//! Keeps the ways to run a job apart: as one process, as a group, or as a number of shards.
//!
//! One process holds the job's lease. Workers each hold their own in `workers/<name>`, and take the job's only to join.

use std::{
    thread,
    time::{Duration, Instant},
};

use anabranch_api::{LeaseTerm, Location, Result, blocking};
use anabranch_storage::{Lease, Storage, lease::in_use};

use crate::{Job, RunOptions};

pub(crate) const LEASE: &str = "lease";
const WORKERS: &str = "workers";
const MEMBER: &str = "member";
/// For the job's lease, which another worker may have for a moment.
const JOIN_PATIENCE: Duration = Duration::from_secs(5);
const JOIN_PAUSE: Duration = Duration::from_millis(20);

/// `None` for a process that runs the whole job. Workers whose names end alike can run together.
pub(crate) fn worker_name(job: &Job, options: &RunOptions) -> Option<String> {
    match options.shard {
        Some(shard) => Some(format!("{}-of-{}", shard.index, shard.count)),
        None => (job.group.is_some() && !options.once).then(|| format!("{:016x}-{MEMBER}", fastrand::u64(..))),
    }
}

fn kind_of(worker: &str) -> &str {
    worker.split_once('-').map_or(worker, |(_, kind)| kind)
}

pub(crate) fn worker_folder(state: &Location, worker: &str) -> Location {
    state.child(WORKERS).child(worker)
}

/// Those that run, and those that ran last.
pub(crate) async fn worker_folders(state: &Location) -> Result<Vec<Location>> {
    let storage = Storage::new(state)?;
    let names = blocking(move || storage.list(WORKERS)).await?.folders;
    Ok(names.iter().map(|name| worker_folder(state, name)).collect())
}

impl Job {
    /// Keeps other processes away from the job's state, if it has any.
    pub async fn take_lease(&self) -> Result<Option<Lease>> {
        self.take_lease_as(None).await
    }

    pub(crate) async fn take_lease_as(&self, worker: Option<String>) -> Result<Option<Lease>> {
        let Some(state) = &self.state else { return Ok(None) };
        let what = format!("the state of the job `{}` in {state}", self.name);
        let roster = Roster { storage: Storage::new(state)?, what, term: LeaseTerm::of(self.lease_term.length) };
        blocking(move || roster.enter(worker.as_deref()).map(Some)).await
    }
}

struct Roster {
    storage: Storage,
    what: String,
    term: LeaseTerm,
}

impl Roster {
    fn enter(&self, worker: Option<&str>) -> Result<Lease> {
        let whole = self.take_whole(if worker.is_some() { JOIN_PATIENCE } else { Duration::ZERO })?;
        for other in self.storage.list(WORKERS)?.folders {
            let folder = format!("{WORKERS}/{other}");
            let lease = format!("{folder}/{LEASE}");
            if worker.map(kind_of) != Some(kind_of(&other)) {
                let taken = Lease::try_acquire(&self.storage, &lease, &self.what, self.term)?;
                drop(taken.map_err(|holder| in_use(&self.what, &format!("{holder}, as the worker {other}")))?);
            } else if kind_of(&other) != MEMBER || Lease::is_held(&self.storage, &lease)? {
                continue;
            }
            self.storage.delete_folder(&folder)?;
        }
        let Some(worker) = worker else { return Ok(whole) };
        // A shard may have to wait out its own last process, which must not keep the others from joining.
        let path = format!("{WORKERS}/{worker}/{LEASE}");
        let _whole = (!Lease::is_held(&self.storage, &path)?).then_some(whole);
        Lease::acquire(&self.storage, &path, &format!("the part {worker} of {}", self.what), self.term)
    }

    fn take_whole(&self, patience: Duration) -> Result<Lease> {
        let mut first_refusal = None;
        loop {
            match Lease::try_acquire(&self.storage, LEASE, &self.what, self.term)? {
                Err(_) if first_refusal.get_or_insert_with(Instant::now).elapsed() < patience => {
                    thread::sleep(JOIN_PAUSE)
                }
                taken => return taken.map_err(|holder| in_use(&self.what, &holder)),
            }
        }
    }
}
