//! The part of a sink that applies changes.

use std::{
    sync::{Arc, atomic::AtomicU64},
    time::Instant,
};

use arrow_schema::{Schema, SchemaRef};
use async_trait::async_trait;

use super::Lookup;
use crate::{Alarm, Buffered, ChangeBatch, Durable, Error, Position, Result, TableChange, cluster::Ownership};

/// Applies changes to one table.
///
/// # Order
///
/// Calls never overlap, and only [`failure`](Self::failure) is ever cancelled. A writer may buffer changes and send
/// them in parallel, but the changes to one key must take effect in the order in which they were written.
///
/// # Replay
///
/// After a crash or an error, a new writer gets every change since the last commit again. Either those changes did not
/// show without their commit (see [`CommitPolicy::is_atomic`](super::CommitPolicy::is_atomic)), or applying them a
/// second time must lead to the same rows.
///
/// # Errors
///
/// After an error the engine drops the writer, and dropping it must be no worse than a crash. The one exception is a
/// row that [`write`](Self::write) refuses. Any call may also refuse a record that it accepted earlier and has not yet
/// committed, with [`Error::bad_record`]. The engine then opens a new writer and replays, either up to that record or
/// past it, as `on-bad-record` says.
///
/// # Shutdown
///
/// At the end of a run the engine commits, and then calls [`close`](Self::close).
#[async_trait]
pub trait Writer: Send {
    /// Accepts a batch of changes. This promises nothing about a crash: only a commit does.
    ///
    /// The writer adds the columns that are new, and [widens](crate::fit) those that it can. A column that the batch
    /// lacks is null. To refuse one row, return [`ChangeBatch::refuse`] or [`ChangeBatch::refuse_type`]. The writer must
    /// then have accepted nothing of the batch, and stays in use: the engine writes the other rows again.
    ///
    /// The batch has only deletes and whole rows, since the engine has filled in the values that the source left out.
    /// A sink can ask for more with [`Lookup::can_keep`].
    async fn write(&mut self, batch: ChangeBatch) -> Result<()>;

    /// Returns the writer's own way to read rows by their keys, if it has one. The answer must never change.
    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        None
    }

    /// Applies a change to the whole table, after all that was written before it. A replay may bring it again.
    ///
    /// Return false if the sink has no way of its own. The engine then deletes the rows one by one, or leaves the
    /// column. A drop comes only under `on-drop: apply`.
    async fn alter(&mut self, _change: &TableChange) -> Result<bool> {
        Ok(false)
    }

    /// Makes everything written so far durable, and then or at the same time `position`. It must never store a
    /// position ahead of its rows. Return [`Buffered::confirm`] once both are safe.
    ///
    /// There may be no rows, and no table yet. The position may also be earlier than the last one, as after `seek`.
    async fn commit(&mut self, position: Buffered) -> Result<Durable>;

    /// Returns the memory that [`spill`](Self::spill) would free. It is called after each event, so it must be cheap.
    fn buffered_bytes(&self) -> usize {
        0
    }

    /// Frees the buffer without committing, usually by sending it to the target. The engine calls it when the sink's
    /// share of `memory-limit` is used up, and reads nothing more for this table until it returns.
    async fn spill(&mut self) -> Result<()> {
        Ok(())
    }

    /// Lowers [`OpenContext::memory_bytes`], since more tables share the memory now. It must not block.
    fn limit_memory(&mut self, _memory_bytes: usize) {}

    /// Does the work that falls due with time, if any is due, and returns when to be called again at the latest.
    ///
    /// It is also called after each event, so it must be cheap when nothing is due. Some rows may be uncommitted.
    async fn tick(&mut self) -> Result<Option<Instant>> {
        Ok(None)
    }

    /// Returns once work in the background has failed, so that an idle table hears of it. The engine cancels the call
    /// whenever it has something else for the writer.
    ///
    /// A writer whose table lacks changes that its position covers returns at once, until its first commit. That stops
    /// a run before it writes, while `seek`, `verify --repair` and a resync can still repair the table.
    async fn failure(&mut self) -> Error {
        std::future::pending().await
    }

    /// Does upkeep that must not wait for the next run. It is called once a bounded run has committed everything, and
    /// cancelled if the job is stopped meanwhile. [`close`](Self::close) follows either way.
    async fn finish(&mut self) {}

    /// Ends background work and gives up the target. It is not called after an error, so nothing may depend on it.
    async fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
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
    /// The writer adds 1 for each buffer that it sends to the target. It only feeds a metric.
    pub flushes: Arc<AtomicU64>,
    /// The columns whose types the config lists. It is set only for [`Sink::create`](super::Sink::create).
    pub listed_columns: SchemaRef,
    /// What the writer owns of its table. That is all of it, unless the sink takes concurrent writers.
    #[doc(hidden)]
    pub ownership: Ownership,
}

impl OpenContext {
    /// For the only writer of a table.
    pub fn new(memory_bytes: usize, bounded: bool) -> Self {
        Self {
            memory_bytes,
            bounded,
            alarm: Alarm::default(),
            flushes: Arc::default(),
            listed_columns: Arc::new(Schema::empty()),
            ownership: Ownership::default(),
        }
    }
}

/// What [`Sink::open`](super::Sink::open) returns.
pub struct Opened {
    pub writer: Box<dyn Writer>,
    pub position: Durable,
    /// The table's columns. `None` if it has none yet, and then it has no rows either.
    pub schema: Option<SchemaRef>,
    /// The table's id in its own system, if it exists. The engine refuses to write to the
    /// [source's own table](crate::TableDiscovery::table_id).
    pub table_id: Option<String>,
}

impl Opened {
    /// `position` is the last one that was committed to the target.
    pub fn new(writer: impl Writer + 'static, position: Position, schema: Option<SchemaRef>) -> Self {
        Self { writer: Box::new(writer), position: Durable::recovered(position), schema, table_id: None }
    }
}
