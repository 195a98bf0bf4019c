//! The contract that every source keeps.
//!
//! A source is a [`Snapshot`] of its rows and a [`Log`] of their changes, and may lack either.

mod capabilities;
mod config;
mod read_once;
mod reader;

use std::{sync::Arc, time::Duration};

use async_trait::async_trait;

pub use self::{
    capabilities::{
        Attachment, ConsumerOffsets, DeadLetterTopics, Discovery, FoundTable, IncrementalSnapshot, RetainedLog,
        RowLookup, SchemaRegistry, SeekableLog, TableDiscovery,
    },
    config::{SourceConfig, SourceContext},
    read_once::{Entry, EntryStream, ReadOnceLog, StreamRequest},
    reader::{ReadRequest, Reader, TableRead},
};
use crate::{Cursor, Position, RecordId, Result, TableSpec, cluster::Group};

/// One system that holds the job's tables.
///
/// The value is made from the config alone and lives as long as the job, so it should connect only when a method
/// needs to. Calls may overlap, and several reads may be open at once, since each sink keeps its own position.
///
/// # Errors
///
/// Return [`Error::unavailable`](crate::Error::unavailable) for a failure that may pass. The engine then opens the read again with a backoff,
/// from where its sinks are. Any other error stops the tables that the call was for.
#[async_trait]
pub trait Source: Send + Sync {
    /// Says how the source can be read, and what else it has. It is called often, so it must be cheap and do no I/O.
    fn capabilities(&self) -> SourceCapabilities<'_>;

    /// Finds the source's identity and its present end, and thereby that it can be reached. It writes nothing.
    ///
    /// The engine compares `origin` with that of each sink's position, since offsets mean nothing in another cluster.
    /// It hands the cursors back as [`ReadRequest::until`], so that `run --once` ends there.
    async fn end(&self) -> Result<Position>;

    /// Names a record in messages as the system's users would, such as "topic orders, partition 2, offset 17".
    fn locate(&self, record: &RecordId) -> String;

    /// Finds how far a sink at `position` is behind on this table, for `status` and the metrics. It writes nothing.
    async fn lag(&self, _table: &TableSpec, _position: &Position) -> Result<Lag> {
        Ok(Lag::default())
    }
}

/// The parts that a source has. It needs a snapshot or a log, and all the rest is optional.
#[derive(Default)]
pub struct SourceCapabilities<'a> {
    pub kind: SourceKind,
    pub snapshot: Option<&'a dyn Snapshot>,
    pub log: Option<&'a dyn Log>,
    /// In place of `log`, for a log that forgets what it has sent. The engine makes a [`Log`] of it.
    pub read_once_log: Option<&'a dyn ReadOnceLog>,
    /// The splits are parts of one sequence, as files are. Otherwise they run side by side, as partitions do.
    pub keys_cross_splits: bool,
    /// Whether one read of the log can serve two sinks that are at these positions of one table. It would start at the
    /// earlier one, and the other sink would wait until the read reaches it. The default is [`Position::is_near`].
    pub can_share_read: Option<fn(&Position, &Position) -> bool>,
    /// Without it, a sink can only be set back to the start of the log.
    pub seekable_log: Option<&'a dyn SeekableLog>,
    pub incremental_snapshot: Option<&'a dyn IncrementalSnapshot>,
    pub discovery: Option<&'a dyn TableDiscovery>,
    pub consumer_offsets: Option<&'a dyn ConsumerOffsets>,
    /// The consumer [group](SourceContext::group) of the job, if the source's system has such groups.
    pub group: Option<Arc<dyn Group>>,
    pub dead_letter_topics: Option<&'a dyn DeadLetterTopics>,
    pub schema_registry: Option<&'a dyn SchemaRegistry>,
    pub row_lookup: Option<&'a dyn RowLookup>,
    pub attachment: Option<&'a dyn Attachment>,
}

/// The rows that the tables hold. First loads, resyncs, `verify` and its repairs all read this.
#[async_trait]
pub trait Snapshot: Send + Sync {
    /// Starts to read every row of the requested tables, or the rest of them after a cursor of an earlier read.
    ///
    /// The rows come as upserts, in any order. They are not records, so those of one event may share an offset. The
    /// last event of each table sets [`ends_snapshot`](crate::Event::ends_snapshot), even if the table is empty.
    ///
    /// If the source also has a log, the engine notes the log's end before it opens the snapshot, and reads the log
    /// from there afterwards. So each row may be as of any moment after this call. The changes in between are then
    /// applied a second time, so a source whose log [leaves values out](crate::Unchanged) needs a [`RowLookup`].
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>>;
}

/// The changes to the tables, as records that can be read again from any position that the log has handed out.
#[async_trait]
pub trait Log: Send + Sync {
    /// Starts a read. It fails if the log no longer holds a requested position: records are never skipped.
    ///
    /// Each record has an offset of its own, and a second read must give the same records at the same offsets. Without
    /// [`ReadRequest::until`], the read waits for new records and never ends.
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>>;

    /// Returns the cursor at which `record` is the next one, for a sink that has to stop in the middle of an event.
    /// With `None` the sink stays at the end of the event before.
    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        Ok(Some(Cursor::at(record.offset)))
    }
}

/// What the data of a source means. It sets the defaults of sinks. Only in a change stream does the engine watch for
/// dropped columns, and divide a table among workers, since there a replay overwrites what a former owner wrote.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum SourceKind {
    /// Later records replace earlier ones with the same key.
    #[default]
    ChangeStream,
    /// Files of plain rows.
    BatchLoad,
    /// A table with a definition of its own, whose changed rows are read once in each `interval`.
    Table { interval: Duration },
}

/// Each part is `None` if the source cannot tell.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Lag {
    pub records: Option<u64>,
    /// The age of the oldest change that the sink lacks.
    pub time: Option<Duration>,
    /// How long until the source may drop that change.
    pub headroom: Option<Duration>,
}
