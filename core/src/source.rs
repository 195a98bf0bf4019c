//! The contract that every source keeps.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{ChangeBatch, Cursor, ForeignOption, Position, Problem, RecordId, Result, Split, TableId, TableSpec};

/// The settings of a source. The struct is the one declaration of its parameters.
pub trait SourceConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this source.
    const TYPE: &'static str;

    /// Real options of other tools, so that they are not taken for typing errors.
    const FOREIGN_OPTIONS: &'static [ForeignOption] = &[];

    /// Checks the rules that span parameters, with no I/O. Returns `None` only after reporting an error.
    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>>;
}

/// What a source may know of its job.
#[derive(Debug, Clone, Copy)]
pub struct SourceContext<'a> {
    pub job_name: &'a str,
    /// Indexed by [`TableId`].
    pub tables: &'a [Arc<TableSpec>],
}

/// What the records of a source mean, which sets the defaults of sinks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SourceKind {
    /// Later records replace earlier ones with the same key.
    ChangeStream,
    /// Files of plain rows.
    BatchLoad,
}

/// A source that can be read again from any position that it has handed out.
///
/// That is what lets every sink keep its own position. Several readers may be open at once.
#[async_trait]
pub trait Source: Send + Sync {
    fn kind(&self) -> SourceKind;

    /// Finds the source's identity and present end, and thereby that it can be reached. Writes nothing.
    ///
    /// The engine reads only `origin`, and hands the cursors back as [`ReadRequest::until`].
    async fn end(&self) -> Result<Position>;

    /// Starts a read. Fails if the source no longer holds a requested position: records are never skipped.
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>>;

    /// Names a record as its users would, such as "topic orders, partition 2, offset 17".
    fn locate(&self, record: &RecordId) -> String;

    /// The cursor at which `record` is the next one, for a job that stops there.
    async fn cursor_before(&self, record: &RecordId) -> Result<Cursor> {
        Ok(Cursor::at(record.offset))
    }

    /// Hears that every sink holds everything up to `position`. For monitoring only: no read depends on it.
    async fn acknowledge(&self, _position: &Position) {}
}

/// What a [`Reader`] is to deliver.
#[derive(Debug, Clone)]
pub struct ReadRequest {
    pub tables: Vec<TableRead>,
    /// Where a bounded read ends: a result of [`Source::end`].
    pub until: Option<Position>,
    /// The most that the reader may hold in its buffers, apart from one oversized record.
    pub memory_bytes: usize,
}

#[derive(Debug, Clone)]
pub struct TableRead {
    pub id: TableId,
    /// A split that is not listed is read from its start. Earlier records may be delivered too.
    pub from: Position,
    /// How far the sink that is furthest has come. It passes over earlier records, so they must not have changed.
    pub furthest: Position,
    /// The columns that a sink already has, for formats whose messages carry no types.
    pub known_schema: Option<SchemaRef>,
    /// Whether a record without the table's key is bad.
    pub needs_key: bool,
}

/// One step along a split, for one table.
#[derive(Debug, Clone)]
pub struct Event {
    pub table: TableId,
    pub split: Split,
    /// Empty when the records that were passed hold no change for this table.
    pub batches: Vec<ChangeBatch>,
    /// All of the table's records before this cursor have now been delivered. It never divides a record.
    pub end: Cursor,
}

/// One pass over a source. Dropping it ends the pass.
#[async_trait]
pub trait Reader: Send {
    /// The next event, in order within each split, or `None` at the end of a bounded read.
    ///
    /// A bad record is reported only after all that precedes it in its split. The engine drops the reader after
    /// any error, and after dropping this future.
    async fn next(&mut self) -> Result<Option<Event>>;

    /// How much of a bounded read is done, from 0 to 1.
    fn fraction_done(&self) -> Option<f64> {
        None
    }
}
