//! What only some sources have.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use async_trait::async_trait;

use crate::{Error, KeyRange, Position, Result, Step, TableSpec, dead_letters::DeadLetterStore};

/// A [snapshot](super::Snapshot) that is repeated with only the rows that have changed since the last one. That keeps
/// a table current without a log, as Kudu's diff scans do.
///
/// Its read goes on from one snapshot to the next, and can be as of any position that it has handed out.
#[async_trait]
pub trait IncrementalSnapshot: Send + Sync {
    /// Returns the time between two snapshots.
    fn interval(&self) -> Duration;

    /// Returns the time before which a sink at `position` has every write. It does no I/O, so that `status` can say
    /// what a standby holds while the source is down.
    fn complete_until(&self, position: &Position) -> Option<SystemTime>;

    /// Finds the ranges that a table has lost since it gave `position`. A read from there will announce them.
    async fn dropped_ranges(&self, table: &TableSpec, position: &Position) -> Result<Vec<Arc<dyn KeyRange>>>;
}

/// A [log](super::Log) that can find other places than its start. The log of a source with a snapshot must be one.
#[async_trait]
pub trait SeekableLog: Send + Sync {
    /// Finds the position that `place` stands for, as in `seek --to`. `current` is the sink's own.
    ///
    /// The engine itself asks for `earliest`. If the source has a snapshot it asks for `latest`, which must give a
    /// cursor for every split. If events carry [times](crate::order::Timing), it asks for a time in RFC 3339.
    async fn seek(&self, table: &TableSpec, current: &Position, place: &str) -> Result<Position>;
}

/// A source that finds the tables which match a pattern, and the key of a table that states none.
#[async_trait]
pub trait TableDiscovery: Send + Sync {
    /// Says how often a running job looks for new tables, if it does.
    fn discovery_interval(&self) -> Option<Duration>;

    /// Finds the tables that feed the `wanted` entries, which are patterns or lack a key. It writes nothing.
    ///
    /// `known` are the job's tables so far, which need not be found again. `scanned` is what the last call returned,
    /// possibly in an earlier run with the same entries. A table whose key cannot be told yet is left for later.
    async fn discover(
        &self,
        wanted: &[Arc<TableSpec>],
        known: &[Arc<TableSpec>],
        scanned: &Position,
    ) -> Result<Discovery>;

    /// Hears what [`discover`](Self::discover) gave in earlier runs, when this run does not ask again. It does no I/O.
    fn recall(&self, _known: &[Arc<TableSpec>], _scanned: &Position) {}

    /// Finds the id of the table in the source's system, if a sink could [open](crate::Opened::table_id) that table.
    async fn table_id(&self, _table: &TableSpec) -> Result<Option<String>> {
        Ok(None)
    }
}

#[derive(Debug, Clone, Default)]
pub struct Discovery {
    pub tables: Vec<FoundTable>,
    /// The source knows all its tables, so a table that it has not found does not exist.
    pub is_complete: bool,
    /// How far the source has looked through streams that mix tables.
    pub scanned: Position,
    /// The streams of earlier looks that the config no longer names.
    pub left_out: Vec<Arc<str>>,
    /// What would be tables if any of their records could be decoded, each with the first cause. Every look
    /// reports them again.
    pub unreadable: Vec<(FoundTable, String)>,
}

#[derive(Debug, Clone, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct FoundTable {
    /// What `${table}` stands for, if a pattern matches.
    pub name: String,
    /// The whole name in the source, for which [`TableSpec::is_fed_by`] holds.
    pub from: String,
    /// Empty if the source has none.
    pub key: Vec<String>,
}

/// A log whose system keeps offsets for its consumers, and lets them choose where to start, as Kafka does.
#[async_trait]
pub trait ConsumerOffsets: Send + Sync {
    /// Hears that every sink holds everything up to `position`. This is for monitoring, and no read depends on it.
    ///
    /// Returns false if it may not have taken note, so that it hears again even if nothing else is committed.
    async fn acknowledge(&self, position: &Position) -> bool;

    /// Says where a sink that has no position starts on this table. The engine commits that before the first read.
    async fn start(&self, _table: &TableSpec) -> Result<Position> {
        Ok(Position::default())
    }

    /// Says whether [`acknowledge`](Self::acknowledge) moves that start.
    fn starts_where_acknowledged(&self) -> bool {
        false
    }

    /// Says where a sink at `current` starts on each split that it has no cursor for. Fails if records that the sink
    /// needs are gone there.
    async fn beginnings(&self, _table: &TableSpec, _current: &Position) -> Result<Position> {
        Ok(Position::default())
    }
}

/// A source whose cluster can also keep the job's dead letters.
pub trait DeadLetterTopics: Send + Sync {
    /// Returns the store in this topic, with no I/O. The error is a sentence for a config diagnostic.
    fn dead_letter_topic(&self, job_name: &str, topic: &str) -> Result<Arc<dyn DeadLetterStore>, String>;
}

/// A source whose records can be decoded only with the help of a second server.
#[async_trait]
pub trait SchemaRegistry: Send + Sync {
    /// Checks for `validate --connect` that the registry answers. It writes nothing.
    async fn probe(&self) -> Result<()>;
}

/// A source with a snapshot, whose [read-once log](super::ReadOnceLog) [leaves values out](crate::Unchanged).
///
/// A change of key takes those values from the row under the former key. A snapshot that was read meanwhile may lack
/// that row, or have another one there. So until a sink is past its snapshot, it gets such rows from the source.
#[async_trait]
pub trait RowLookup: Send + Sync {
    /// Reads the rows with these [handles](crate::Facts::ROW_HANDLE) as they are now, and as a snapshot would give
    /// them. A row that is gone is left out.
    async fn present_rows(&self, table: &TableSpec, handles: &[&str]) -> Result<Vec<Step>>;
}

/// A source that has to be set up for the job, and that may keep something for it, such as a replication slot.
#[async_trait]
pub trait Attachment: Send + Sync {
    /// Finds the settings and rights that are missing, for `validate --connect`. It writes nothing. The hint of each
    /// finding has the statements that mend it. After the job's tables come its patterns, and the entries for which no
    /// table has been found.
    async fn check(&self, tables: &[Arc<TableSpec>]) -> Result<Vec<Error>>;

    /// Measures the log that the source keeps for the job. It is `None` if the job holds nothing back.
    async fn retained_log(&self) -> Result<Option<RetainedLog>>;

    /// Removes what the job has made in the source, and names each thing, such as "replication slot `shop`". With
    /// `is_dry_run` it only names them.
    async fn detach(&self, is_dry_run: bool) -> Result<Vec<String>>;
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, serde::Serialize)]
pub struct RetainedLog {
    pub bytes: u64,
    /// How much more the source can write before it drops what the job needs, if it has such a limit.
    pub headroom_bytes: Option<u64>,
}
