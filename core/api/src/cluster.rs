//! How the processes of one job divide its work.
//!
//! An outside system, such as a Kafka consumer group, tracks the members of a [`Group`] and assigns splits to them. The
//! engine turns each [`Assignment`] into the [`Ownership`] of each of its writers.

use std::{
    collections::BTreeMap,
    fmt,
    str::FromStr,
    sync::{Arc, mpsc},
    time::Duration,
};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{Cursor, Position, Result, Split, Splits, TableSpec, fence::FencingToken};

/// The processes that run one config.
pub trait Group: Send + Sync {
    /// Makes a member that has not joined yet. Does no I/O.
    fn member(&self) -> Box<dyn Member>;
}

#[async_trait]
pub trait Member: Send {
    /// Joins the group if need be, and waits for the next assignment. It may be cancelled, and may be called again
    /// after an error.
    async fn next(&mut self) -> Result<Generation>;

    /// Leaves the group, so that the other members rebalance without waiting for a timeout.
    async fn leave(self: Box<Self>);
}

/// The splits of the group, each with whether it is assigned to this process. Every member must see the same splits.
pub trait Assignment: Send + Sync {
    fn all(&self) -> BTreeMap<Split, bool>;

    /// The splits that may feed this table. Does no I/O.
    fn of_table(&self, table: &TableSpec) -> BTreeMap<Split, bool>;
}

/// An assignment, from one rebalance to the next. Dropping it tells the group that the work on it has stopped.
pub struct Generation {
    pub assignment: Arc<dyn Assignment>,
    pub revoked: CancellationToken,
    _working: mpsc::Sender<()>,
}

/// The handle with which the group ends a [`Generation`].
pub struct Revoker {
    revoked: CancellationToken,
    stopped: mpsc::Receiver<()>,
}

impl Generation {
    pub fn new(assignment: impl Assignment + 'static) -> (Self, Revoker) {
        let revoked = CancellationToken::new();
        let (working, stopped) = mpsc::channel();
        let generation = Self { assignment: Arc::new(assignment), revoked: revoked.clone(), _working: working };
        (generation, Revoker { revoked, stopped })
    }
}

impl Revoker {
    /// Asks the worker to commit and stop, and blocks until it has, or for `limit`.
    pub fn revoke(self, limit: Duration) {
        self.revoked.cancel();
        let _ = self.stopped.recv_timeout(limit);
    }
}

/// What one writer owns of its table. The default is that of a process which runs alone: the whole table.
#[derive(Debug, Clone, Default)]
pub struct Ownership {
    /// It is `None` if no other worker writes the table.
    pub splits: Option<OwnedSplits>,
    /// The token under which a worker of a group has claimed its splits in the table's checkpoint file.
    pub token: Option<FencingToken>,
}

impl Ownership {
    /// The names of the owned splits, or `None` for the whole table.
    pub fn split_names(&self) -> Option<Vec<String>> {
        self.splits.as_ref().map(OwnedSplits::names)
    }
}

/// The splits of a table that one writer owns, while other workers own the rest.
#[derive(Debug, Clone)]
pub struct OwnedSplits {
    pub splits: Splits,
    /// Where the table starts if it has no position.
    start: Position,
    /// The oldest record of each of the table's splits.
    earliest: Position,
}

impl OwnedSplits {
    pub fn new(splits: Splits, start: Position, earliest: Position) -> Self {
        Self { splits, start, earliest }
    }

    /// The names of the splits, for a sink that stores something for each.
    pub fn names(&self) -> Vec<String> {
        self.splits.iter().map(ToString::to_string).collect()
    }

    /// Gives every split of the table a cursor in the position of the whole table. A worker sees only its own splits,
    /// so it could not tell a split that is new from one that nobody has committed yet.
    pub fn add_missing_cursors(&self, table: &mut Position) {
        if table.is_unset() {
            table.clone_from(&self.start);
        }
        let before = table.cursors.clone();
        for (split, first) in &self.earliest.cursors {
            // A partition that was added to a topic must be read whole.
            let is_added = before.keys().any(|other| other.stream == split.stream);
            table.cursors.entry(split.clone()).or_insert(if is_added { Cursor::at(0) } else { first.clone() });
        }
    }

    /// Copies the cursors of these splits from `ours` into the position of the whole table.
    pub fn advance(&self, table: &mut Position, ours: &Position) {
        table.take_over(ours, &self.splits);
    }

    /// Whether two positions agree on these splits.
    pub fn agree(&self, first: &Position, second: &Position) -> bool {
        self.splits.iter().all(|split| first.offset(split) == second.offset(split))
    }
}

/// One of a fixed number of processes, as `INDEX/COUNT`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shard {
    pub index: usize,
    pub count: usize,
}

impl FromStr for Shard {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let numbers = text.split_once('/').and_then(|(index, count)| index.parse().ok().zip(count.parse().ok()));
        let shard = numbers.filter(|(index, count)| index < count).map(|(index, count)| Self { index, count });
        shard.ok_or_else(|| "expected INDEX/COUNT with an index from 0 to COUNT - 1, such as 0/3".into())
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

/// Which of `count` shards or splits a table goes with. Processes of different releases must agree on it, so this hash
/// can never change.
pub fn place_of(table: &TableSpec, count: usize) -> usize {
    // Similar names have CRCs that differ in a pattern, so the bits are mixed to spread such names evenly.
    let mixed = u64::from(crc32fast::hash(table.name.as_bytes())).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
    mixed as usize % count.max(1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shard_is_counted_from_zero() {
        assert_eq!("2/3".parse(), Ok(Shard { index: 2, count: 3 }));
        for text in ["3/3", "0/0", "-1/3", "1", "a/b", ""] {
            assert!(text.parse::<Shard>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_table_keeps_its_place() {
        assert_eq!(place_of(&TableSpec::new("orders", &[]), 1000), 588);
    }
}
