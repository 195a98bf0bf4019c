//! The last stages of the pipeline: gives rows to the writer, and commits them together with their position.

use anabranch_api::{
    Buffered, ChangeBatch, CommitPolicy, Error, Op, Opened, Phase, Position, RecordId, Result, Writer,
};
use jiff::Timestamp;
use tokio::time::Instant;

use super::{context::Lane, dead_letters::DeadLetterBuffer};
use crate::{complete, memory::BufferShare, read::End, shape::SchemaGuard};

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
    /// The same, with all of the table's splits.
    NeedsWholeTable,
}

pub(super) struct Output<'a> {
    pub(super) lane: &'a Lane,
    pub(super) writer: Box<dyn Writer>,
    /// The end of what the writer has accepted.
    pub(super) position: Position,
    pub(super) guard: SchemaGuard,
    pub(super) buffer: BufferShare,
    pub(super) dead_letters: DeadLetterBuffer<'a>,
    pub(super) schedule: CommitSchedule,
    /// When the source took the records of the current event, from which their latency is counted.
    pub(super) made_at: Option<Timestamp>,
}

/// Decides when the next commit is due.
pub(super) struct CommitSchedule {
    policy: CommitPolicy,
    /// When something first happened that the last commit does not hold.
    changed_at: Option<Instant>,
    is_urgent: bool,
    /// No position describes the table in the middle of a resync, so no commit falls due then.
    pub(super) is_resyncing: bool,
}

impl CommitSchedule {
    pub(super) fn note_change(&mut self) {
        self.changed_at.get_or_insert_with(Instant::now);
    }

    /// Makes the next commit due as soon as there is anything to commit.
    pub(super) fn hurry(&mut self) {
        self.is_urgent = true;
    }

    /// Follows an event that [must be committed](anabranch_api::Event::is_barrier) before any later rows show.
    pub(super) fn note_barrier(&mut self) {
        self.is_urgent |= !self.policy.is_atomic;
    }
}

impl<'a> Output<'a> {
    pub(super) fn new(lane: &'a Lane, opened: Opened) -> Self {
        let guard = SchemaGuard::new(lane.target(), &lane.table.spec, opened.schema.as_deref());
        let mut position = opened.position.position().clone();
        position.notes.defaults.awaits_rows |= position.is_unset() && guard.has_table();
        let policy = lane.target().sink.commit_policy();
        Self {
            lane,
            writer: opened.writer,
            guard,
            buffer: BufferShare::new(&lane.resources.memory),
            dead_letters: DeadLetterBuffer::new(lane, position.notes.dead_letters),
            position,
            schedule: CommitSchedule { policy, changed_at: None, is_urgent: false, is_resyncing: false },
            made_at: None,
        }
    }

    /// Whether the events hold a snapshot's rows. Those are not records, and have no offsets of their own.
    pub(super) fn is_in_snapshot(&self) -> bool {
        self.position.phase != Phase::Log
    }

    /// Writes the whole batch or none of it.
    pub(super) async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let batch = self.guard.admit(batch)?;
        // Filling in unchanged values may take a scan of the table, which sees only committed rows.
        if complete::may_scan_table(&*self.lane.target().sink, &mut *self.writer, &batch)
            && !self.commits_only_at_the_end()
        {
            self.advance_to_before(&batch.record(0)).await?;
            self.commit().await?;
        }
        let changes = batch.len() as u64;
        let bytes = batch.data_bytes();
        let upserted_schema = batch.ops.contains(&Op::Upsert).then(|| batch.rows.schema());
        self.writer.write(batch).await.inspect_err(|error| {
            self.lane.progress.update().failed += if error.row().is_some() { 1 } else { changes };
        })?;
        if let Some(schema) = upserted_schema {
            self.guard.learn(&schema);
            self.position.notes.defaults.awaits_rows = false;
        }
        self.schedule.note_change();
        self.lane.progress.record_write(changes, bytes, self.made_at);
        if self.is_in_snapshot() {
            self.dead_letters.count_good(changes);
        }
        tracing::trace!("{}: buffered {changes} changes", self.lane.name());
        Ok(())
    }

    /// Moves the position to just before `record`, for a commit in the middle of an event.
    pub(super) async fn advance_to_before(&mut self, record: &RecordId) -> Result<()> {
        if let Some(log) = self.lane.run.job.source.capabilities().log.filter(|_| !self.is_in_snapshot())
            && let Some(cursor) = log.cursor_before(record).await?
            && self.position.advance(&record.split, &cursor)
        {
            self.schedule.note_change();
        }
        Ok(())
    }

    /// Has the writer empty its buffer, if the sink's buffers are full and this one holds more than its part.
    pub(super) async fn spill_if_needed(&mut self) -> Result<()> {
        self.measure_buffer();
        if self.buffer.must_spill() {
            self.writer.spill().await?;
            self.measure_buffer();
        }
        Ok(())
    }

    fn measure_buffer(&mut self) {
        let bytes = self.writer.buffered_bytes();
        self.buffer.set(bytes);
        self.lane.progress.update().buffered_bytes = bytes;
    }

    pub(super) fn commits_only_at_the_end(&self) -> bool {
        self.schedule.policy.all_or_nothing || self.schedule.is_resyncing
    }

    pub(super) fn commit_deadline(&self) -> Option<Instant> {
        let CommitSchedule { policy, changed_at, is_urgent, .. } = &self.schedule;
        let since = changed_at.filter(|_| !self.commits_only_at_the_end())?;
        if *is_urgent || policy.rows.is_some_and(|rows| self.lane.progress.waiting() >= rows) {
            return Some(since);
        }
        since.checked_add(policy.interval?)
    }

    pub(super) fn is_commit_due(&self) -> bool {
        self.commit_deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    /// Commits, unless nothing has changed since the last commit.
    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.schedule.changed_at.is_some() { self.commit_now().await } else { Ok(()) }
    }

    pub(super) async fn commit_now(&mut self) -> Result<()> {
        self.position.notes.dead_letters = self.dead_letters.recent();
        self.commit_at(self.position.clone()).await
    }

    /// The dead letters are stored first, so that a position never passes a record that is in neither place.
    pub(super) async fn commit_at(&mut self, position: Position) -> Result<()> {
        self.dead_letters.store().await?;
        let position = self.writer.commit(Buffered::new(position)).await?;
        self.schedule.changed_at = None;
        self.schedule.is_urgent = false;
        self.measure_buffer();
        self.lane.progress.record_commit(self.dead_letters.take_uncommitted());
        self.lane.report_durable(position);
        Ok(())
    }

    pub(super) async fn close(mut self, finish: &Finish) -> Result<()> {
        let is_complete = matches!(finish, Finish::Source(End::Exhausted));
        if is_complete || !self.commits_only_at_the_end() {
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
        self.writer.close().await?;
        if is_complete { self.dead_letters.check_any_was_good() } else { Ok(()) }
    }
}
