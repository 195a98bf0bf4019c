//! Limits how many tables are worked on at once.
//!
//! Tables tend to commit and compact at the same moment. Each then needs a thread, and some megabytes for its files
//! that no share of `memory-limit` covers.

use std::{pin::pin, sync::LazyLock, thread, time::Duration};

use anabranch_api::{Error, Result, blocking};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

/// Work that takes longer gives its permit back and goes on, so that a huge commit or a hung disk does not stop the
/// other tables.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
const UPKEEP_POLL: Duration = Duration::from_millis(100);

/// A commit also waits for the disk, so there are more permits than cores.
static WRITERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2 * cores()));
static UPKEEP: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores().max(2)));

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, usize::from)
}

/// Runs a writer's blocking work, once a permit is free.
pub(crate) async fn run_writer<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let permit = WRITERS.acquire().await.map_err(Error::internal)?;
    let mut work = pin!(blocking(work));
    let early = timeout(LONGEST_HOLD, &mut work).await;
    drop(permit);
    match early {
        Ok(done) => done,
        Err(_) => work.await,
    }
}

/// Blocks until background services may run, or until `proceed` fails.
pub(crate) fn for_upkeep(proceed: impl Fn() -> Result<()>) -> Result<SemaphorePermit<'static>> {
    loop {
        proceed()?;
        match UPKEEP.try_acquire() {
            Ok(permit) => return Ok(permit),
            Err(_) => thread::sleep(UPKEEP_POLL),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::{Arc, Barrier};

    use super::*;

    #[tokio::test]
    async fn work_waits_for_a_permit_but_not_for_work_that_hangs() {
        let tables = 2 * cores() + 1;
        let all_began = Arc::new(Barrier::new(tables));
        let start = std::time::Instant::now();
        let hang = |all_began: Arc<Barrier>| tokio::spawn(run_writer(move || Ok(all_began.wait())));
        for table in Vec::from_iter(std::iter::repeat_n(all_began, tables).map(hang)) {
            table.await.unwrap().unwrap();
        }
        assert!(start.elapsed() >= LONGEST_HOLD);
    }
}
