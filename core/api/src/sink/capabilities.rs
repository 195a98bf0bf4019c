//! What only some sinks have.

use arrow_array::ArrayRef;
use async_trait::async_trait;

use crate::{Naming, Result};

/// How a sink differs from the plainest one, which is the default.
#[derive(Default)]
pub struct SinkCapabilities<'a> {
    /// The sink does not look at the key. If that holds for all sinks of a table, its records may lack the key.
    pub ignores_key: bool,
    /// The names that the target can store. The engine then makes all others fit, and keeps a column whose name
    /// changes its letter case in one place. With `None`, the writer gets every name as it comes.
    pub naming: Option<Naming>,
    /// The writer stores [raw text](crate::types::raw_text) as it is. Otherwise the engine turns that into strings,
    /// and refuses a row that is not UTF-8.
    pub takes_raw_text: bool,
    pub deleted_rows: DeletedRows,
    /// The sink sees to it by itself that its table has one writer, and that the table's key does not change.
    /// Otherwise the engine does both, for which the job needs `state`.
    pub guards_table: bool,
    /// Whether several workers of a group can write the table at once, each from the splits in its
    /// [`OpenContext::ownership`](super::OpenContext::ownership). Otherwise one worker writes the whole table.
    ///
    /// If the sink's commits are atomic, a commit must fail once another worker has moved its splits. Any other sink
    /// saves with [`CheckpointFile::save_as`](crate::CheckpointFile::save_as), and must see to it that what a worker
    /// writes after a takeover has no effect.
    #[doc(hidden)]
    pub concurrent_writers: bool,
    pub cluster: Option<&'a dyn ClusterIdentity>,
    pub lossy_encoding: Option<&'a dyn LossyEncoding>,
    pub merging: Option<&'a dyn Merging>,
    pub mirror: Option<&'a dyn Mirror>,
    pub upkeep: Option<&'a dyn Upkeep>,
}

/// Who keeps the long values of a deleted row, while a change that [leaves them out](crate::Unchanged) may still come.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum DeletedRows {
    /// The engine asks for the row before it passes the delete on, and stores a copy under `state`. Copies that nothing
    /// asks for may take `max_bytes`.
    Copied { max_bytes: u64 },
    /// The writer keeps the row of each delete in [`ChangeBatch::moved`](crate::ChangeBatch::moved), and its
    /// [`Lookup`](super::Lookup) answers with that. It suits a target in which reading a row costs much more than
    /// writing one. The sink must be [atomic](super::CommitPolicy::is_atomic), since a replay gets no copies.
    KeptByWriter,
}

impl Default for DeletedRows {
    fn default() -> Self {
        Self::Copied { max_bytes: 64 << 20 }
    }
}

/// A target in a cluster that has several addresses. `validate --connect` uses it to find two sinks on one table.
#[async_trait]
pub trait ClusterIdentity: Send + Sync {
    /// Asks the cluster for its id, and writes nothing. Returns `None` if the cluster does not tell.
    async fn cluster_id(&self) -> Result<Option<String>>;
}

/// A target from which some values do not read back as they were written. `verify` allows for that.
#[async_trait]
pub trait LossyEncoding: Send + Sync {
    /// Looks at the table's present settings, and writes nothing.
    async fn read_back(&self) -> Result<ReadBack>;
}

/// How the rows that [`Sink::read`](super::Sink::read) gives differ by design from those that were written.
#[derive(Debug, Clone, Default)]
pub struct ReadBack {
    /// Each field of a `row` column is stored by itself, and the other rules apply to it.
    pub splits_rows: bool,
    /// A null leaves the stored value as it is.
    pub ignores_nulls: bool,
    /// Values vanish with age, and a row with its last one.
    pub expires: bool,
    /// The string that reads as null.
    pub null_string: Option<String>,
    pub empty_bytes_are_null: bool,
    /// The columns in which a null is stored as a value, each with an array of that one value.
    pub defaults: Vec<(String, ArrayRef)>,
}

/// A table that need not keep the last row of each key.
#[async_trait]
pub trait Merging: Send + Sync {
    /// Says which of a key's rows the table keeps. The engine uses it to decide whether the order of two changes
    /// matters, and `verify` to work out the right row. It may ask the target, if the table's own settings count.
    async fn merge_rule(&self) -> Result<MergeRule>;
}

/// Which of a key's rows a table keeps.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum MergeRule {
    Last,
    First,
    /// The last of those with the highest value in this column, since the last delete.
    HighestOf(String),
    /// The last in each of the table's partitions.
    LastInPartition,
    /// The table is not meant to equal its source, or keeps several.
    Other,
}

impl MergeRule {
    /// Whether the order of a key's changes matters, and one that comes again does no harm.
    pub fn heeds_order(&self) -> bool {
        matches!(self, Self::Last | Self::HighestOf(_) | Self::LastInPartition)
    }
}

/// A standby in the source's own system, which follows the source's [`TableDefinition`](crate::TableDefinition).
///
/// Its writer applies renames and drops by itself, so `on-drop` defaults to `apply`.
#[async_trait]
pub trait Mirror: Send + Sync {
    /// Makes the standby the primary, so that no job copies to it until a resync. Returns false if it was promoted
    /// before. It takes no lease, so it works while a job runs.
    async fn promote(&self) -> Result<bool>;
}

/// A target that leaves work such as compaction to the `compact` command.
#[async_trait]
pub trait Upkeep: Send + Sync {
    /// Does that work, also while a job runs, and returns lines that say what it did.
    async fn maintain(&self, request: Maintenance) -> Result<Vec<String>>;
}

/// The options of the `compact` command.
#[derive(Debug, Clone, Copy)]
pub struct Maintenance {
    /// Hand the heavy work to the cluster that the sink's settings name.
    pub delegate: bool,
    /// Only say what would be done.
    pub dry_run: bool,
    /// Also do the work that is not due yet.
    pub catches_up: bool,
    /// The user vouches that other programs have stopped, so what they left unfinished may be finished or removed.
    pub adopts: bool,
    pub memory_bytes: usize,
}
