//! Bounds the threads that wait for a store, since hundreds of tables may turn to it at the same moment.

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, Mutex},
};

use anabranch_api::{Error, Location, Result, blocking, location::Remote, lock};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::Storage;

/// How many threads one kind of work may take in each store. A store that hangs thus holds up no other.
pub struct ThreadLimit {
    threads: usize,
    stores: Mutex<BTreeMap<StoreKey, Arc<Semaphore>>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum StoreKey {
    Remote(Remote),
    /// A top-level folder stands in for its disk, since asking which disk a path is on could hang too.
    Disk(PathBuf),
}

impl ThreadLimit {
    pub const fn new(threads: usize) -> Self {
        Self { threads, stores: Mutex::new(BTreeMap::new()) }
    }

    /// Waits until the store at `location` may have another thread.
    pub async fn acquire(&self, location: &Location) -> Result<OwnedSemaphorePermit> {
        let key = match location.remote() {
            Some(remote) => StoreKey::Remote(remote.clone()),
            None => StoreKey::Disk(location.path().components().take(2).collect()),
        };
        let permits = lock(&self.stores).entry(key).or_insert_with(|| Arc::new(Semaphore::new(self.threads))).clone();
        permits.acquire_owned().await.map_err(Error::internal)
    }

    /// Runs `work` on a blocking thread. That counts until it ends, even if the caller gives up on it.
    pub(crate) async fn run<T: Send + 'static>(
        &self,
        location: &Location,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let permit = self.acquire(location).await?;
        blocking(move || {
            let _permit = permit;
            work()
        })
        .await
    }

    /// Calls `work` with the storage at `location`, on one of these threads.
    pub async fn with_storage<T: Send + 'static>(
        &self,
        location: &Location,
        work: impl FnOnce(Storage) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let storage = Storage::new(location)?;
        self.run(location, move || work(storage)).await
    }
}

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_store_whose_threads_are_taken_holds_up_only_itself() {
        let limit = ThreadLimit::new(1);
        let [busy, other] = ["busy", "other"].map(Location::of_bucket);
        let taken = limit.acquire(&busy.child("first")).await.unwrap();
        assert!(limit.acquire(&busy.child("second")).now_or_never().is_none());
        assert!(limit.acquire(&other).now_or_never().is_some());
        drop(taken);
        assert!(limit.acquire(&busy).now_or_never().is_some());
    }
}
