//! How the processes of one job divide its work. Membership belongs to the system behind a [`Group`].

use std::{
    collections::BTreeMap,
    fmt,
    str::FromStr,
    sync::{Arc, mpsc},
    time::Duration,
};

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use crate::{Cursor, Position, Result, Split, Splits, TableSpec};

/// The processes that run one config.
pub trait Group: Send + Sync {
    /// Does no I/O.
    fn member(&self) -> Box<dyn Member>;
}

#[async_trait]
pub trait Member: Send {
    /// Joins if need be, and waits for work. May be cancelled, and called again after an error.
    async fn next(&mut self) -> Result<Tenure>;

    /// Lets the others go on without waiting for a timeout.
    async fn leave(self: Box<Self>);
}

/// The group's splits, each with whether this process has it. Every member must see the same splits.
pub trait Assignment: Send + Sync {
    fn all(&self) -> BTreeMap<Split, bool>;

    /// Those that may feed a table. Does no I/O.
    fn of_table(&self, table: &TableSpec) -> BTreeMap<Split, bool>;
}

/// An assignment, for as long as it lasts. Dropping it says that its work has stopped.
pub struct Tenure {
    pub assignment: Arc<dyn Assignment>,
    pub revoked: CancellationToken,
    _working: mpsc::Sender<()>,
}

/// The group's end of a [`Tenure`].
pub struct Revoker {
    revoked: CancellationToken,
    stopped: mpsc::Receiver<()>,
}

impl Tenure {
    pub fn new(assignment: impl Assignment + 'static) -> (Self, Revoker) {
        let (revoked, (working, stopped)) = (CancellationToken::new(), mpsc::channel());
        let tenure = Self { assignment: Arc::new(assignment), revoked: revoked.clone(), _working: working };
        (tenure, Revoker { revoked, stopped })
    }
}

impl Revoker {
    /// Blocks until the work has been committed and has stopped, or for `limit`.
    pub fn revoke(self, limit: Duration) {
        self.revoked.cancel();
        let _ = self.stopped.recv_timeout(limit);
    }
}

/// The splits of a table that one writer has, while other workers have the rest.
#[derive(Debug, Clone)]
pub struct Part {
    pub splits: Splits,
    /// Where the table starts if it has no position.
    start: Position,
    /// The oldest record of each of the table's splits.
    earliest: Position,
}

impl Part {
    pub fn new(splits: Splits, start: Position, earliest: Position) -> Self {
        Self { splits, start, earliest }
    }

    /// For a sink that stores something for each split.
    pub fn names(&self) -> Vec<String> {
        self.splits.iter().map(ToString::to_string).collect()
    }

    /// Gives every split of the table a cursor. A worker sees only its own, and could not tell what a missing one means.
    pub fn complete(&self, table: &mut Position) {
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

    /// Moves these splits in the position of the whole table.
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

/// Which of `count` places a table has. Processes of different releases must agree, so this cannot change.
pub fn place_of(table: &TableSpec, count: usize) -> usize {
    // A checksum alone gives names that differ little places that differ in a pattern.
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
