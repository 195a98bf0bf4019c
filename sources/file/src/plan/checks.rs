//! Decides when a log that grows is taken on its samples, and when it is read in full.
//!
//! Samples show a file that was replaced, truncated or edited, unless the edit has kept its length and fallen between
//! them. Only reading every record shows that, so such a check follows too, but at a rate that does not grow with the
//! file.

use std::{
    collections::BTreeMap,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_storage::FileInfo;

use super::task::{Start, Task};

/// What the full checks of one log read, on average.
const CHECKED_BYTES_PER_SECOND: f64 = (1 << 20) as f64;

/// When each log that has been taken on its samples is to be checked.
#[derive(Default)]
pub(super) struct FullChecks(BTreeMap<Arc<str>, Instant>);

impl FullChecks {
    pub(super) fn is_due(&self, log: &str) -> bool {
        self.0.get(log).is_some_and(|due| *due <= Instant::now())
    }

    pub(super) fn is_any_due(&self) -> bool {
        self.0.keys().any(|log| self.is_due(log))
    }

    /// A plan that takes no file on its samples has checked them all. Further growth does not put a check off.
    pub(super) fn note_plan(&mut self, log: &Arc<str>, tasks: &[Task<'_>]) {
        let unchecked_bytes = |task: &Task<'_>| match task {
            Task::Read(Start { bookmark: Some(bookmark), .. }) if bookmark.is_unchecked => Some(bookmark.byte),
            _ => None,
        };
        let Some(bytes) = tasks.iter().find_map(unchecked_bytes) else { return self.cancel(log) };
        let delay = Duration::from_secs_f64(bytes as f64 / CHECKED_BYTES_PER_SECOND);
        self.0.entry(log.clone()).or_insert_with(|| Instant::now() + delay);
    }

    pub(super) fn cancel(&mut self, log: &str) {
        self.0.remove(log);
    }
}

/// The index of the file that has grown, if nothing else has happened to a log.
pub(super) fn only_grown(before: &[FileInfo], now: &[FileInfo]) -> Option<usize> {
    let mut changed = before.iter().zip(now).enumerate().filter(|(_, (before, now))| before != now);
    let (index, (old, new)) = changed.next().filter(|_| before.len() == now.len())?;
    (old.name == new.name && old.size < new.size && changed.next().is_none()).then_some(index)
}
