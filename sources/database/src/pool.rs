//! The connections that are kept for the next query.

use std::{
    sync::Mutex,
    time::{Duration, Instant},
};

use anabranch_api::lock;

/// The connections of a snapshot are closed this long after it has ended.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The most recently used is last.
pub struct Pool<Connection>(Mutex<Vec<(Connection, Instant)>>);

impl<Connection> Default for Pool<Connection> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<Connection> Pool<Connection> {
    pub fn take(&self) -> Option<Connection> {
        let mut idle = lock(&self.0);
        idle.retain(|(_, since)| since.elapsed() < IDLE_TIME);
        idle.pop().map(|(connection, _)| connection)
    }

    pub fn keep(&self, connection: Connection) {
        lock(&self.0).push((connection, Instant::now()));
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }
}
