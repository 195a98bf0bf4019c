//! The contract that every sink keeps.

use std::{sync::Arc, time::Duration};

use arrow_array::RecordBatch;
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    Advice, Buffered, ChangeBatch, Durable, ForeignOption, Location, Preset, Problem, Result, SourceKind, TableSpec,
    Volumes,
};

/// The settings of a sink for one table. The struct is the one declaration of its parameters.
pub trait SinkConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this sink.
    const TYPE: &'static str;

    /// The values of `preset`, which is a parameter only if there are any. It is not a field of the struct.
    const PRESETS: &'static [Preset] = &[];

    /// Real options of other tools, so that they are not taken for typing errors.
    const FOREIGN_OPTIONS: &'static [ForeignOption] = &[];

    /// Checks the rules that span parameters, with no I/O. Returns `None` only after reporting an error.
    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>>;

    /// Applies the sink's sizing rules to one table.
    fn advise(&self, _volumes: &Volumes) -> Vec<Advice> {
        Vec::new()
    }
}

/// What a sink may know of its job.
#[derive(Debug, Clone, Copy)]
pub struct SinkContext<'a> {
    pub table: &'a Arc<TableSpec>,
    pub source_kind: SourceKind,
}

/// When the engine commits: as soon as either limit is reached, and at the end of a run.
#[derive(Debug, Clone, Copy)]
pub struct CommitPolicy {
    /// Counted from the oldest change that waits.
    pub interval: Option<Duration>,
    pub rows: Option<u64>,
    /// Commit only when a bounded run reaches its end, so that a stopped or failed load leaves the table as it was.
    pub all_or_nothing: bool,
}

/// A table's current rows, in bounded batches.
pub type RowStream = tokio::sync::mpsc::Receiver<Result<RecordBatch>>;

/// One table in one target system.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Names the target. Two sinks that would write to the same table return the same text.
    fn target(&self) -> String;

    fn commit_policy(&self) -> CommitPolicy;

    /// If no sink of a table does, its records may lack the key.
    fn needs_key(&self) -> bool {
        true
    }

    /// Checks that the target can be reached and written with these settings. Writes nothing.
    async fn probe(&self) -> Result<()>;

    /// Becomes the target's only writer, undoes or completes what a crashed writer left, and finds the position.
    ///
    /// The engine calls it again after an [`Unavailable`](crate::ErrorKind::Unavailable) error, and then replays
    /// from the position that it returns. So a commit whose reply was lost must be found here.
    async fn open(&self, context: &OpenContext) -> Result<Opened>;

    /// Creates the table ahead of a run, with the columns that the config lists. Returns false if it exists.
    async fn create(&self, context: &OpenContext) -> Result<bool>;

    /// Runs the upkeep that the target leaves to a separate command, and returns lines that say what it did.
    ///
    /// Works while a job runs.
    async fn maintain(&self, _request: Maintenance) -> Result<Vec<String>> {
        Ok(Vec::new())
    }

    /// Reads the table's committed rows. Takes no lease, so it works while a job runs.
    async fn read(&self, memory_bytes: usize) -> Result<RowStream>;
}

#[derive(Debug, Clone, Copy)]
pub struct Maintenance {
    /// Hand the heavy work to the cluster that the sink's settings name.
    pub delegate: bool,
    /// Only say what would be done.
    pub dry_run: bool,
    pub memory_bytes: usize,
}

/// What a writer is given.
#[derive(Debug, Clone)]
pub struct OpenContext {
    /// A folder for this sink and table, if the job has `state`, for sinks whose target cannot hold a position.
    pub state: Option<Location>,
    /// The most that caches and background work may use. The engine bounds the buffer itself.
    pub memory_bytes: usize,
    /// The run ends by itself, so work that is left to the background would not finish.
    pub bounded: bool,
}

pub struct Opened {
    pub writer: Box<dyn Writer>,
    pub position: Durable,
    /// The table's columns, if it has any yet.
    pub schema: Option<SchemaRef>,
}

/// Applies changes to one table.
///
/// Changes to one key take effect in the order in which they were written. Calls never overlap and are never
/// cancelled. After any error the engine drops the writer, and dropping it must be no worse than a crash.
///
/// Any call may refuse a row that is not yet committed, with [`ChangeBatch::refuse`]. The engine then opens a new
/// writer, replays and commits what came before that row, and stops.
#[async_trait]
pub trait Writer: Send {
    /// Accepts a batch. Promises nothing about a crash.
    async fn write(&mut self, batch: ChangeBatch) -> Result<()>;

    /// The memory that [`Writer::spill`] would free.
    fn buffered_bytes(&self) -> usize;

    /// Frees the buffer without committing. Called when the sink's share of `memory-limit` is used up.
    async fn spill(&mut self) -> Result<()>;

    /// Makes everything written so far durable, and then or at the same time `position`.
    async fn commit(&mut self, position: Buffered) -> Result<Durable>;

    /// Ends background work and gives up the target. Called after the last commit of a run.
    async fn close(self: Box<Self>) -> Result<()>;
}
