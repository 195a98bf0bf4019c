//! The contract that every sink keeps.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use arrow_array::{ArrayRef, RecordBatch};
use arrow_schema::SchemaRef;
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;

use crate::{
    Advice, Alarm, Buffered, ChangeBatch, CheckpointFile, Claim, Code, Durable, ForeignOption, LeaseTerm, Location,
    Position, Preset, Problem, Result, SourceKind, TableChange, TableSpec, Volumes, cluster::Part, names::Naming,
};

/// The settings of a sink for one table. The struct is the one declaration of its parameters.
pub trait SinkConfig: DeserializeOwned + JsonSchema {
    /// The value of `type` that selects this sink.
    const TYPE: &'static str;

    /// What the reference calls it, if that is not `TYPE` with a capital.
    const TITLE: &'static str = Self::TYPE;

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
    /// With the column names that the sink sees.
    pub table: &'a Arc<TableSpec>,
    pub source_kind: SourceKind,
    /// The source will supply the key, so rules about it must wait. The sink is checked again before it is used.
    pub key_is_pending: bool,
    /// A folder for this sink and table, if the job has `state`.
    pub state: Option<&'a Location>,
    /// For a lease of the sink's own.
    pub lease_term: LeaseTerm,
}

impl SinkContext<'_> {
    /// The checkpoint of a sink whose target cannot hold a position. Reports a job without `state`.
    pub fn checkpoint_file(&self, problems: &mut Vec<Problem>) -> Option<CheckpointFile> {
        let message = "this sink keeps its position in a file, so the job needs `state`, such as `state: ./state`";
        problems.extend(self.state.is_none().then(|| Problem::error("", message).with_code(Code::MissingKey)));
        self.state.map(CheckpointFile::new)
    }
}

/// When the engine commits: as soon as either limit is reached, and at the end of a run.
#[derive(Debug, Clone, Copy)]
pub struct CommitPolicy {
    /// Counted from the oldest change that waits.
    pub interval: Option<Duration>,
    pub rows: Option<u64>,
    /// Commit only when a bounded run reaches its end, so that a stopped or failed load leaves the table as it was.
    pub all_or_nothing: bool,
    /// Rows show only with the commit that holds their position, so a crash leaves nothing past the position.
    pub is_atomic: bool,
}

impl CommitPolicy {
    /// By time alone, and safe for any target.
    pub fn every(interval: Duration) -> Self {
        Self { interval: Some(interval), rows: None, all_or_nothing: false, is_atomic: false }
    }
}

/// How several workers can write one table, each from its own splits.
#[derive(Debug, Clone)]
pub enum Division {
    /// They store through [`OpenContext::claim`]. What a worker writes after it has lost its claim must have no effect.
    Checkpoint { file: Arc<CheckpointFile> },
    /// They get an [`OpenContext::part`]. A commit fails if another has moved its splits.
    Commits,
}

/// A table's current rows, in bounded batches.
pub type RowStream = tokio::sync::mpsc::Receiver<Result<RecordBatch>>;

/// One table in one target system.
#[async_trait]
pub trait Sink: Send + Sync {
    /// Names the target. Two sinks that would write to the same table return the same text.
    fn target(&self) -> String;

    /// What the target's cluster calls itself, under whatever address it is reached. Writes nothing.
    async fn cluster_id(&self) -> Result<Option<String>> {
        Ok(None)
    }

    fn commit_policy(&self) -> CommitPolicy;

    /// If no sink of a table does, its records may lack the key.
    fn needs_key(&self) -> bool {
        true
    }

    /// Whether the target is of the source's own system and follows its [`TableDefinition`](crate::TableDefinition).
    fn mirrors(&self) -> bool {
        false
    }

    /// The names that the target can store. The engine then makes all others fit, and keeps a column whose name
    /// changes its letter case in one place. With `None`, the writer gets every name as it comes.
    fn naming(&self) -> Option<Naming> {
        None
    }

    /// Whether the writer stores [raw text](crate::types::raw_text) as it is. Otherwise the engine turns that into
    /// strings, and refuses a row that is not UTF-8.
    fn takes_raw_text(&self) -> bool {
        false
    }

    /// With `None`, one worker of a group writes the whole table.
    #[doc(hidden)]
    fn division(&self) -> Option<Division> {
        None
    }

    async fn merge_rule(&self) -> Result<MergeRule> {
        Ok(MergeRule::Last)
    }

    /// What `verify` must allow for. Writes nothing.
    async fn read_back(&self) -> Result<ReadBack> {
        Ok(ReadBack::default())
    }

    /// The last committed position. Takes no lease, so it works while a job runs.
    async fn position(&self) -> Result<Position>;

    /// Checks that the target can be reached and written with these settings. Writes nothing.
    async fn probe(&self) -> Result<()> {
        self.position().await.map(drop)
    }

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

    /// Makes a standby the primary, so that no job copies to it until a resync. Returns false if it was promoted before,
    /// and `None` if the table is no standby. Takes no lease, so it works while a job runs.
    async fn promote(&self) -> Result<Option<bool>> {
        Ok(None)
    }

    /// Reads the table's committed rows, key columns included. Takes no lease, so it works while a job runs.
    async fn read(&self, memory_bytes: usize) -> Result<RowStream>;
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

/// How the rows that [`Sink::read`] gives differ by design from those that were written.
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

/// What a writer is given.
#[derive(Debug, Clone)]
pub struct OpenContext {
    /// The most that caches and background work may use. The engine bounds the buffer itself.
    pub memory_bytes: usize,
    /// The run ends by itself, so work that is left to the background would not finish.
    pub bounded: bool,
    /// For failures of work beside the writing.
    pub alarm: Alarm,
    /// These two are set only in a group, and for a sink that has a [`Division`].
    #[doc(hidden)]
    pub claim: Option<Claim>,
    #[doc(hidden)]
    pub part: Option<Part>,
}

impl OpenContext {
    /// For the only writer of a table.
    pub fn new(memory_bytes: usize, bounded: bool) -> Self {
        Self { memory_bytes, bounded, alarm: Alarm::default(), claim: None, part: None }
    }
}

pub struct Opened {
    pub writer: Box<dyn Writer>,
    pub position: Durable,
    /// The table's columns. `None` if it has none yet, and then it has no rows either.
    pub schema: Option<SchemaRef>,
}

impl Opened {
    /// `position` is the last one that was committed to the target.
    pub fn new(writer: impl Writer + 'static, position: Position, schema: Option<SchemaRef>) -> Self {
        Self { writer: Box::new(writer), position: Durable::recovered(position), schema }
    }
}

/// Applies changes to one table.
///
/// Changes to one key take effect in the order in which they were written. Calls never overlap and are never
/// cancelled. After an error the engine drops the writer, and dropping it must be no worse than a crash.
///
/// Any call may refuse a record that is not yet committed, with [`Error::bad_record`](crate::Error::bad_record). The
/// engine then opens a new writer and replays, either up to that record or past it.
#[async_trait]
pub trait Writer: Send {
    /// Accepts a batch. Promises nothing about a crash.
    ///
    /// It adds the columns that are new, and [widens](crate::fit) those that it can. One that the batch lacks is null.
    /// After [`ChangeBatch::refuse`] or [`ChangeBatch::refuse_type`], it has accepted nothing of the batch and is
    /// still usable: the engine writes the other rows again.
    async fn write(&mut self, batch: ChangeBatch) -> Result<()>;

    /// Applies a change to the whole table, after all that was written before. Returns false if the sink has no way
    /// of its own, and then the engine deletes rows by key, or leaves the column.
    ///
    /// A drop comes only under `on-drop: apply`.
    async fn alter(&mut self, _change: &TableChange) -> Result<bool> {
        Ok(false)
    }

    /// Drops the columns and ranges that have left the source unannounced. Called at the end of a resync, only under
    /// `on-drop: apply`.
    async fn drop_leftovers(&mut self) -> Result<()> {
        Ok(())
    }

    /// Returns once work in the background has failed, so that an idle lane hears of it. May be cancelled.
    ///
    /// A writer whose table lacks changes that its position covers returns at once, until its first commit. That stops
    /// a run before it writes, while `seek`, `verify --repair` and a resync can still mend the table.
    async fn failure(&mut self) -> crate::Error {
        std::future::pending().await
    }

    /// When [`Writer::tick`] is to be called next. It is asked after each event, so it must be cheap.
    fn next_tick(&self) -> Option<Instant> {
        None
    }

    /// Does work that falls due with time, whether or not changes arrive. There may be rows that are not committed.
    async fn tick(&mut self) -> Result<()> {
        Ok(())
    }

    /// Names the table under whatever address it is reached, if it exists and a source could read it.
    fn identity(&self) -> Option<String> {
        None
    }

    /// The memory that [`Writer::spill`] would free.
    fn buffered_bytes(&self) -> usize {
        0
    }

    /// How often it has sent a buffer to the target since the last call. For metrics only.
    fn take_flushes(&mut self) -> u64 {
        0
    }

    /// Frees the buffer without committing. Called when the sink's share of `memory-limit` is used up.
    async fn spill(&mut self) -> Result<()> {
        Ok(())
    }

    /// Makes everything written so far durable, and then or at the same time `position`.
    ///
    /// There may be no rows, and no table yet. The position may also have been set back.
    async fn commit(&mut self, position: Buffered) -> Result<Durable>;

    /// Ends background work and gives up the target. Called after the last commit of a run.
    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}
