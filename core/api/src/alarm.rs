//! How a writer reports a failure that does not stop its writing.

use std::sync::{Arc, Mutex};

use jiff::Timestamp;

use crate::{Error, lock};

/// Reports the failures of background work that retries by itself, such as a sync to a catalog.
///
/// While the alarm is raised, monitoring and `status` show the table as `degraded`, with the cause. It outlives the
/// writer, so the next one must clear it once that work has succeeded.
#[derive(Debug, Clone, Default)]
pub struct Alarm(Arc<Mutex<Option<Raised>>>);

/// The last cause of an [`Alarm`].
#[derive(Debug, Clone)]
pub struct Raised {
    pub cause: Error,
    pub since: Timestamp,
    pub is_over: bool,
    /// How often the alarm has been raised, for any cause.
    pub count: u64,
}

impl Alarm {
    /// Call it for each attempt that fails.
    pub fn raise(&self, cause: Error) {
        let mut last = lock(&self.0);
        let count = last.as_ref().map_or(0, |last| last.count) + 1;
        let same = last.take().filter(|last| !last.is_over && last.cause == cause);
        let since = same.map_or_else(Timestamp::now, |same| same.since);
        *last = Some(Raised { cause, since, is_over: false, count });
    }

    pub fn clear(&self) {
        if let Some(last) = &mut *lock(&self.0) {
            last.is_over = true;
        }
    }

    pub fn last(&self) -> Option<Raised> {
        lock(&self.0).clone()
    }
}
