//! Bounded concurrency for blocking work.

use std::{
    sync::{
        Condvar, Mutex, PoisonError,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    thread,
};

use anabranch_api::{Error, Result, lock};

/// Applies `work` to each item, on at most `tasks` threads, and returns the results in the order of the items. After an
/// error no further item is started.
pub fn map<T: Send, R: Send>(items: Vec<T>, tasks: u32, work: impl Fn(T) -> Result<R> + Sync) -> Result<Vec<R>> {
    let tasks = items.len().min(tasks as usize);
    if tasks <= 1 {
        return items.into_iter().map(work).collect();
    }
    let queue = Mutex::new(items.into_iter().enumerate());
    let failed = AtomicBool::new(false);
    let next = || lock(&queue).next().filter(|_| !failed.load(Relaxed));
    let drain = || {
        let results = std::iter::from_fn(next).map(|(index, item)| Ok((index, work(item)?)));
        results.collect::<Result<Vec<_>>>().inspect_err(|_| failed.store(true, Relaxed))
    };
    let mut results = thread::scope(|scope| {
        // If a thread cannot be started, the others do its share.
        let helpers: Vec<_> = (1..tasks).flat_map(|_| thread::Builder::new().spawn_scoped(scope, drain)).collect();
        let own = drain();
        let joined = helpers.into_iter().map(|helper| helper.join().map_err(|_| Error::internal("a task panicked"))?);
        joined.chain([own]).collect::<Vec<_>>()
    })
    .into_iter()
    .collect::<Result<Vec<_>>>()?
    .into_iter()
    .flatten()
    .collect::<Vec<_>>();
    results.sort_unstable_by_key(|(index, _)| *index);
    Ok(results.into_iter().map(|(_, result)| result).collect())
}

/// Lets only so many threads at once into one step of their work.
pub struct Turns {
    free: Mutex<u32>,
    freed: Condvar,
}

impl Turns {
    pub fn new(at_once: u32) -> Self {
        Self { free: Mutex::new(at_once), freed: Condvar::new() }
    }

    /// Waits for a turn, and holds it during `step`.
    pub fn run<R>(&self, step: impl FnOnce() -> R) -> R {
        *self.freed.wait_while(lock(&self.free), |free| *free == 0).unwrap_or_else(PoisonError::into_inner) -= 1;
        let _turn = Turn(self);
        step()
    }
}

/// It is given back even by a step that panics, or the other threads would wait for ever.
struct Turn<'a>(&'a Turns);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        *lock(&self.0.free) += 1;
        self.0.freed.notify_one();
    }
}
