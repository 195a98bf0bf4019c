//! The last stages of the pipeline: gives rows to the writer, and commits them together with their position.

use std::ops::Range;

use anabranch_api::{
    Buffered, ChangeBatch, CommitPolicy, Durable, Error, Op, Opened, Phase, Position, RecordId, Result, Writer,
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{
    command::Commands, context::Lane, dead_letters::DeadLetterBuffer, overlap::Overlap, transactions::Transactions,
};
use crate::{
    WriteAs, complete,
    memory::BufferShare,
    read::End,
    shape::{ExclusionWatch, SchemaGuard},
    stages,
};

/// Why a writer that has not failed is closed.
pub(super) enum Finish {
    /// The lane was told to stop.
    Stopped,
    /// The source has nothing more for the lane.
    Source(End),
    /// The lane has come to a record that it cannot write.
    Blocked(Error),
    /// A new writer is to go on from what this one has committed.
    Reopen,
    /// The same, without the rows at these offsets, which a truncate in their own transaction removes.
    Truncates(Range<u64>),
    /// As `Reopen`, with all of the table's splits.
    NeedsWholeTable,
}

pub(super) struct Output<'a> {
    pub(super) lane: &'a Lane,
    pub(super) writer: Box<dyn Writer>,
    /// The end of what the writer has accepted.
    pub(super) position: Position,
    pub(super) guard: SchemaGuard,
    pub(super) buffer: BufferShare,
    /// The memory for caches that the writer was last told of.
    cache_bytes: Option<usize>,
    pub(super) dead_letters: DeadLetterBuffer<'a>,
    /// The columns that it has seen are committed with the position.
    pub(super) exclusions: ExclusionWatch,
    pub(super) policy: CommitPolicy,
    pub(super) transactions: Transactions,
    pub(super) overlap: Overlap,
    /// When something first happened that the last commit does not hold.
    changed_at: Option<Instant>,
    /// The next commit is due as soon as there is anything to commit.
    pub(super) is_urgent: bool,
    /// When the source took the records of the current event, from which their latency is counted.
    pub(super) made_at: Option<Timestamp>,
}

impl<'a> Output<'a> {
    pub(super) fn new(lane: &'a Lane, opened: Opened) -> Self {
        let guard = SchemaGuard::new(lane.target(), opened.schema.as_deref());
        let mut position = opened.position.position().clone();
        let is_one_sequence = lane.run.job.source.capabilities().keys_cross_splits;
        position.notes.defaults.awaits_rows |= position.is_unset() && guard.has_table();
        Self {
            lane,
            writer: opened.writer,
            guard,
            buffer: BufferShare::new(&lane.resources.memory),
            cache_bytes: None,
            dead_letters: DeadLetterBuffer::new(lane, position.notes.dead_letters),
            exclusions: ExclusionWatch::new(&lane.target().table, &position, opened.schema.as_ref(), is_one_sequence),
            overlap: Overlap::at(&position),
            position,
            policy: lane.target().commit_policy(),
            transactions: Transactions::default(),
            changed_at: None,
            is_urgent: false,
            made_at: None,
        }
    }

    /// Whether the events hold a snapshot's rows. Those are not records, and have no offsets of their own.
    pub(super) fn is_in_snapshot(&self) -> bool {
        self.position.phase != Phase::Log
    }

    /// Writes the whole batch or none of it.
    pub(super) async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let mut batch = self.guard.admit(batch)?;
        if self.lane.target().transform.write_as != WriteAs::Mirror {
            stages::note_time_of_changes(&mut batch, self.made_at);
        }
        // Filling in unchanged values may take a scan of the table, which sees only committed rows.
        if complete::may_scan_table(&mut *self.writer, &batch) && !self.commits_only_at_the_end() {
            self.advance_to_before(&batch.record(0)).await?;
            self.commit().await?;
        }
        let changes = batch.len() as u64;
        let bytes = batch.data_bytes();
        let last_offset = batch.offsets.last().copied();
        let upserted_schema = batch.ops.contains(&Op::Upsert).then(|| batch.rows.schema());
        self.writer.write(batch).await.inspect_err(|error| {
            self.lane.progress.update().failed += if error.row().is_some() { 1 } else { changes };
        })?;
        if let Some(schema) = upserted_schema {
            self.guard.learn(&schema);
            self.position.notes.defaults.awaits_rows = false;
        }
        self.note_change();
        last_offset.into_iter().for_each(|offset| self.transactions.note_written(offset));
        self.lane.progress.record_write(changes, bytes, self.made_at);
        if self.is_in_snapshot() {
            self.dead_letters.count_good(changes);
        }
        tracing::trace!("{}: buffered {changes} changes", self.lane.name());
        Ok(())
    }

    /// Moves the position to just before `record`, for a commit in the middle of an event.
    pub(super) async fn advance_to_before(&mut self, record: &RecordId) -> Result<()> {
        self.transactions.pass(record.offset);
        if let Some(log) = self.lane.run.job.source.capabilities().log.filter(|_| !self.is_in_snapshot())
            && let Some(cursor) = log.cursor_before(record).await?
            && self.position.advance(&record.split, &cursor)
        {
            self.note_change();
        }
        Ok(())
    }

    /// Has the writer empty its buffer, if the sink's buffers are full and this one holds more than its part.
    pub(super) async fn spill_if_needed(&mut self) -> Result<()> {
        self.follow_cache_share();
        self.measure_buffer();
        if self.buffer.must_spill() {
            self.writer.spill().await?;
            self.measure_buffer();
        }
        Ok(())
    }

    /// The share shrinks as the job finds more tables.
    fn follow_cache_share(&mut self) {
        let bytes = self.lane.resources.memory.cache_bytes_per_lane();
        if self.cache_bytes.replace(bytes) != Some(bytes) {
            self.writer.limit_memory(bytes);
        }
    }

    fn measure_buffer(&mut self) {
        let bytes = self.writer.buffered_bytes();
        self.buffer.set(bytes);
        self.lane.progress.update().buffered_bytes = bytes;
    }

    pub(super) fn note_change(&mut self) {
        self.changed_at.get_or_insert_with(Instant::now);
    }

    /// No position describes the table in the middle of a resync, so that too commits only at its end.
    pub(super) fn commits_only_at_the_end(&self) -> bool {
        let is_resyncing = |durable: &Durable| durable.position().phase == Phase::Resync;
        self.policy.all_or_nothing || self.lane.progress.durable().as_ref().is_some_and(is_resyncing)
    }

    fn is_within_transaction(&self) -> bool {
        self.transactions.unfinished_from().is_some()
    }

    pub(super) fn commit_deadline(&self) -> Option<Instant> {
        let since = self.changed_at.filter(|_| !self.commits_only_at_the_end() && !self.is_within_transaction())?;
        if self.is_urgent || self.policy.rows.is_some_and(|rows| self.lane.progress.update().waiting >= rows) {
            return Some(since);
        }
        since.checked_add(self.policy.interval?)
    }

    pub(super) fn is_commit_due(&self) -> bool {
        self.commit_deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Commits, unless nothing has changed since the last commit.
    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.changed_at.is_some() { self.commit_now().await } else { Ok(()) }
    }

    pub(super) async fn commit_now(&mut self) -> Result<()> {
        self.position.notes.dead_letters = self.dead_letters.recent();
        self.position.notes.seen_columns.clone_from(&self.exclusions.seen);
        self.commit_at(self.position.clone()).await
    }

    /// The dead letters are stored first, so that a position never passes a record that is in neither place.
    pub(super) async fn commit_at(&mut self, mut position: Position) -> Result<()> {
        position.notes.shaped_by = self.lane.target().transform.digests();
        self.dead_letters.store().await?;
        let position = self.writer.commit(Buffered::new(position)).await?;
        self.changed_at = None;
        self.is_urgent = false;
        self.measure_buffer();
        self.lane.progress.record_commit(self.dead_letters.take_uncommitted());
        self.lane.report_durable(position);
        Ok(())
    }

    pub(super) async fn close(mut self, finish: &Finish, commands: &mut Commands) -> Result<()> {
        let is_complete = matches!(finish, Finish::Source(End::Exhausted));
        if !self.is_within_transaction() && (is_complete || !self.commits_only_at_the_end()) {
            if let Finish::Source(End::Failed(error)) = finish
                && let Some(record) = error.record().filter(|at| self.position.offset(&at.split) == Some(at.offset))
            {
                // The position is right as it is. This only adds what lets the source recognise the split.
                let _ = self.advance_to_before(record).await;
            }
            self.commit().await?;
        } else {
            self.lane.progress.forget_waiting();
        }
        if is_complete {
            commands.unless_stopped(self.writer.finish()).await;
        }
        self.writer.close().await?;
        if is_complete { self.dead_letters.check_any_was_good() } else { Ok(()) }
    }
}
