//! Commits the consumer group's offsets, one request at a time. Of the commits that arrive meanwhile, only the newest
//! is sent.

use std::sync::{Arc, Mutex};

use anabranch_api::lock;
use tokio::task::JoinHandle;

type Commit = Box<dyn FnOnce() -> bool + Send>;

#[derive(Default)]
pub(crate) struct OffsetCommits {
    request_lock: Mutex<()>,
    waiting: Mutex<Option<Commit>>,
}

impl OffsetCommits {
    /// `commit` may block, and returns whether it worked. Returns `None` if it has replaced a commit that was still
    /// waiting.
    pub(crate) fn send(self: &Arc<Self>, commit: impl FnOnce() -> bool + Send + 'static) -> Option<JoinHandle<bool>> {
        if lock(&self.waiting).replace(Box::new(commit)).is_some() {
            return None;
        }
        let commits = self.clone();
        Some(tokio::task::spawn_blocking(move || {
            let _request_lock = lock(&commits.request_lock);
            let newest = lock(&commits.waiting).take();
            newest.is_some_and(|commit| commit())
        }))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use super::*;

    #[tokio::test]
    async fn the_newest_offsets_follow_a_slow_request() {
        let commits = Arc::new(OffsetCommits::default());
        let (sent, log) = mpsc::channel();
        let (answer, answered) = mpsc::channel();
        let commit = |offset: u64| {
            let sent = sent.clone();
            move || sent.send(offset).is_ok()
        };
        let first = commit(1);
        commits.send(move || {
            first();
            answered.recv().is_ok()
        });
        assert_eq!(log.recv(), Ok(1));
        let next = commits.send(commit(2)).unwrap();
        assert!(commits.send(commit(3)).is_none());
        answer.send(()).unwrap();
        assert!(next.await.unwrap());
        commits.send(commit(4)).unwrap().await.unwrap();
        assert!(!commits.send(|| false).unwrap().await.unwrap());
        assert_eq!(Vec::from_iter(log.try_iter()), [3, 4]);
    }
}
