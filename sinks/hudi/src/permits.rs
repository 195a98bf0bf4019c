//! Limits how many tables are worked on at once, so that threads do not grow with the tables.
//!
//! Tables tend to commit and compact at the same moment. Each then needs a thread, and some megabytes for its files
//! that no share of `memory-limit` covers.

use std::{
    pin::pin,
    sync::{Arc, LazyLock, Mutex},
    thread,
    time::Duration,
};

use anabranch_api::{Error, Location, Result, blocking, lock};
use anabranch_storage::ThreadLimit;
use tokio::{
    runtime::Handle,
    sync::{Semaphore, mpsc},
    time::timeout,
};

/// Work that takes longer gives its permit back and goes on, so that a huge commit or a hung disk does not stop the
/// other tables.
const LONGEST_HOLD: Duration = Duration::from_secs(2);
/// How many writers of one store may go on like that.
const SLOW_WRITERS: usize = 12;

/// A commit also waits for the disk, so there are more permits than cores.
static WRITERS: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(2 * cores()));
static WRITER_THREADS: LazyLock<ThreadLimit> = LazyLock::new(|| ThreadLimit::new(2 * cores() + SLOW_WRITERS));
static UPKEEP: LazyLock<Semaphore> = LazyLock::new(|| Semaphore::new(cores().max(2)));

pub(crate) fn cores() -> usize {
    // Finding out reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Runs the blocking work of the writer at `location`, once a permit is free.
pub(crate) async fn run_writer<T: Send + 'static>(
    location: &Location,
    work: impl FnOnce() -> Result<T> + Send + 'static,
) -> Result<T> {
    let thread = WRITER_THREADS.acquire(location).await?;
    let permit = WRITERS.acquire().await.map_err(Error::internal)?;
    let mut work = pin!(blocking(move || {
        let _thread = thread;
        work()
    }));
    let early = timeout(LONGEST_HOLD, &mut work).await;
    drop(permit);
    match early {
        Ok(done) => done,
        Err(_) => work.await,
    }
}

type Work = Box<dyn FnMut() + Send>;

/// One table's work in the background. It has a thread only while it runs.
pub(crate) struct BackgroundWork {
    /// Holds at most one request, since one run serves all that came before it.
    requests: mpsc::Sender<()>,
    /// It is locked during a run, and is `None` once it has been stopped.
    work: Arc<Mutex<Option<Work>>>,
}

impl BackgroundWork {
    pub(crate) fn new(work: impl FnMut() + Send + 'static) -> Result<Self> {
        let work = Arc::new(Mutex::new(Some(Box::new(work) as Work)));
        let (requests, received) = mpsc::channel(1);
        Handle::try_current().map_err(Error::internal)?.spawn(serve(received, work.clone()));
        Ok(Self { requests, work })
    }

    /// Has the work run once more, when a permit is free.
    pub(crate) fn wake(&self) {
        let _ = self.requests.try_send(());
    }

    /// Blocks until a run that has begun has ended. No other follows.
    pub(crate) fn stop(self) {
        lock(&self.work).take();
    }
}

async fn serve(mut requests: mpsc::Receiver<()>, work: Arc<Mutex<Option<Work>>>) {
    while requests.recv().await.is_some() {
        let _permit = UPKEEP.acquire().await;
        // This run also serves a request that came during the wait.
        let _ = requests.try_recv();
        let work = work.clone();
        let run = move || lock(&work).iter_mut().for_each(|work| work());
        if tokio::task::spawn_blocking(run).await.is_err() {
            return;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[tokio::test]
    async fn work_waits_for_a_permit_but_not_for_work_that_hangs() {
        let tables = 2 * cores() + 1;
        let all_began = Arc::new(Barrier::new(tables));
        let start = std::time::Instant::now();
        let hang = |all_began: Arc<Barrier>| {
            tokio::spawn(async { run_writer(&Location::of_bucket("hung"), move || Ok(all_began.wait())).await })
        };
        for table in Vec::from_iter(std::iter::repeat_n(all_began, tables).map(hang)) {
            table.await.unwrap().unwrap();
        }
        assert!(start.elapsed() >= LONGEST_HOLD);
    }
}
