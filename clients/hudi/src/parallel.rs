//! Bounded concurrency for blocking work.

use std::{
    sync::{
        Mutex,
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
