//! The worker registry: the folder `workers` under a job's state, with a lease for each process that runs part of the
//! job.
//!
//! It keeps the ways to run a job apart: as one process, as a group, or as a number of shards. A single process holds
//! the job's lease. A worker or a shard holds its own in `workers/<name>`, and takes the job's only while it joins.

use std::{
    thread,
    time::{Duration, Instant},
};

use anabranch_api::{LeaseTerm, Location, Result, blocking};
use anabranch_storage::{Lease, Storage, ThreadLimit, lease::in_use};

use crate::{Job, RunOptions};

pub(crate) const LEASE: &str = "lease";
const WORKERS: &str = "workers";
const MEMBER: &str = "member";
/// How long a worker waits for the job's lease, which another worker may hold while it joins.
const JOIN_TIMEOUT: Duration = Duration::from_secs(5);
const JOIN_PAUSE: Duration = Duration::from_millis(20);

/// The name under which this process registers, or `None` if it runs the whole job.
pub(crate) fn worker_name(job: &Job, options: &RunOptions) -> Option<String> {
    match options.shard {
        Some(shard) => Some(format!("{}-of-{}", shard.index, shard.count)),
        None => (job.group.is_some() && !options.once).then(|| format!("{:016x}-{MEMBER}", fastrand::u64(..))),
    }
}

/// The end of a worker's name, such as `member` or `of-3`. Only workers of one kind can run together.
fn kind_of(worker: &str) -> &str {
    worker.split_once('-').map_or(worker, |(_, kind)| kind)
}

pub(crate) fn worker_folder(state: &Location, worker: &str) -> Location {
    state.child(WORKERS).child(worker)
}

/// The folders of the workers that run the job, or that ran it last.
pub(crate) async fn worker_folders(state: &Location) -> Result<Vec<Location>> {
    let names = Storage::run(state, move |storage| storage.list(WORKERS)).await?.folders;
    Ok(names.iter().map(|name| worker_folder(state, name)).collect())
}

/// Takes the job's lease, which keeps other processes away from its state. A job without `state` has none.
pub async fn take_lease(job: &Job) -> Result<Option<Lease>> {
    take_lease_as(job, None).await
}

pub(crate) async fn take_lease_as(job: &Job, worker: Option<String>) -> Result<Option<Lease>> {
    let Some(state) = &job.state else { return Ok(None) };
    let what = format!("the state of the job `{}` in {state}", job.name);
    let registry = Registry { storage: Storage::new(state)?, what, term: LeaseTerm::of(job.lease_term.length) };
    blocking(move || registry.register(worker.as_deref()).map(Some)).await
}

pub(crate) async fn lease_lane_folder(job: &Job, folder: &Location) -> Result<Lease> {
    let what = format!("the checkpoint in {folder}");
    let term = job.lease_term;
    wait_for_lease(folder, move |storage| Lease::acquire(&storage, LEASE, &what, term)).await
}

/// As [`Storage::run`], on other threads. Waiting for a dead holder takes up to a term, and must hold up no checkpoint.
pub(super) async fn wait_for_lease<T: Send + 'static>(
    folder: &Location,
    wait: impl FnOnce(Storage) -> Result<T> + Send + 'static,
) -> Result<T> {
    static THREADS: ThreadLimit = ThreadLimit::new(16);
    THREADS.with_storage(folder, wait).await
}

struct Registry {
    storage: Storage,
    what: String,
    term: LeaseTerm,
}

impl Registry {
    /// Returns the lease of the `worker`, or with `None` that of the job. It fails if a process of another kind runs, and
    /// removes the folders that ended processes have left.
    fn register(&self, worker: Option<&str>) -> Result<Lease> {
        let job_lease = self.take_job_lease(if worker.is_some() { JOIN_TIMEOUT } else { Duration::ZERO })?;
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
        let Some(worker) = worker else { return Ok(job_lease) };
        // A shard may have to wait for the lease of its own last process to expire. It then releases the job's lease
        // first, so that the others can join meanwhile.
        let path = format!("{WORKERS}/{worker}/{LEASE}");
        let _job_lease = (!Lease::is_held(&self.storage, &path)?).then_some(job_lease);
        Lease::acquire(&self.storage, &path, &format!("the part {worker} of {}", self.what), self.term)
    }

    fn take_job_lease(&self, timeout: Duration) -> Result<Lease> {
        let mut first_refusal = None;
        loop {
            match Lease::try_acquire(&self.storage, LEASE, &self.what, self.term)? {
                Err(_) if first_refusal.get_or_insert_with(Instant::now).elapsed() < timeout => {
                    thread::sleep(JOIN_PAUSE)
                }
                taken => return taken.map_err(|holder| in_use(&self.what, &holder)),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use anabranch_api::FilePath;
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn waits_for_leases_leave_the_threads_that_save_checkpoints_free() {
        // Nothing is stored, and a top-level folder of its own keeps other tests off these threads.
        let folder = Location::parse(&FilePath("/waits-for-leases".into())).unwrap();
        let wait_for_dead_holder = |_| {
            let (end_term, term) = mpsc::channel::<()>();
            (end_term, Box::pin(wait_for_lease(&folder, move |_| Ok(term.recv()))))
        };
        let (_terms, mut waits): (Vec<_>, Vec<_>) = (0..40).map(wait_for_dead_holder).unzip();
        assert!(waits.iter_mut().all(|wait| wait.now_or_never().is_none()));

        let saved = tokio::time::timeout(Duration::from_secs(30), Storage::run(&folder, |_| Ok(()))).await;
        assert!(matches!(saved, Ok(Ok(()))));
    }
}
