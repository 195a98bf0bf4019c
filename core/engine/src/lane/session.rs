//! Passes a lane's events to one writer, and commits.

use anabranch_api::{
    Buffered, ChangeBatch, CommitPolicy, Error, ErrorKind, Event, MergeRule, Op, Opened, Original, Originals, Phase,
    Position, RecordId, Result, SourceKind, Split, Step, Writer,
    dead_letters::{DeadLetter, Status},
    json_rows,
    order::Order,
};
use jiff::Timestamp;
use tokio::time::{Instant, sleep_until};

use super::{Finish, Lane, Refusals, defaults, mailbox::DeadLetterBuffer, pace, replay, resync::Resync};
use crate::{
    complete, keys,
    memory::BufferShare,
    read::intake::End,
    shape::{ColumnNames, ExclusionWatch, SchemaGuard},
};

pub(super) struct Session<'a> {
    pub(super) lane: &'a Lane,
    pub(super) writer: Box<dyn Writer>,
    pub(super) buffer: BufferShare,
    /// The end of what the writer has accepted.
    pub(super) position: Position,
    pub(super) guard: SchemaGuard,
    pub(super) names: ColumnNames,
    pub(super) rule: MergeRule,
    pub(super) resync: Option<Resync>,
    exclusions: ExclusionWatch,
    policy: CommitPolicy,
    refusals: &'a Refusals,
    /// When something first happened that the last commit does not hold.
    waiting_since: Option<Instant>,
    pub(super) must_commit: bool,
    mailbox: Option<DeadLetterBuffer>,
    waiting_letters: u64,
    /// The offset in the current event up to which the mailbox has counted.
    counted_to: u64,
    last_split: Option<Split>,
    /// Of the current event.
    made_at: Option<Timestamp>,
}

/// What is left of a batch.
enum Piece {
    Rows(ChangeBatch),
    Refused(ChangeBatch, Error),
}

impl<'a> Session<'a> {
    pub(super) fn new(lane: &'a Lane, opened: Opened, refusals: &'a Refusals, rule: MergeRule) -> Self {
        let mut position = opened.position.position().clone();
        let guard = SchemaGuard::new(lane.target(), &lane.table.spec, opened.schema.as_deref());
        position.notes.defaults.awaits_rows |= position.is_unset() && guard.has_table();
        let is_one_sequence = lane.run.job.source.capabilities().keys_cross_splits;
        Self {
            lane,
            writer: opened.writer,
            buffer: BufferShare::new(&lane.shared.memory),
            guard,
            names: ColumnNames::new(lane.target().sink.capabilities().naming, &lane.table.spec, opened.schema.as_ref()),
            rule,
            resync: None,
            exclusions: ExclusionWatch::new(&lane.table.spec, &position, opened.schema.as_ref(), is_one_sequence),
            policy: lane.target().sink.commit_policy(),
            refusals,
            waiting_since: None,
            must_commit: false,
            mailbox: lane
                .run
                .job
                .dead_letters
                .clone()
                .map(|policy| DeadLetterBuffer::new(policy, position.notes.letters)),
            position,
            counted_to: 0,
            last_split: None,
            made_at: None,
            waiting_letters: 0,
        }
    }

    /// Stores where a new sink starts, since the source may give another answer next time.
    pub(super) async fn start_at(&mut self, start: Position) -> Result<()> {
        let has_read_nothing = self.position.cursors.values().all(|cursor| cursor.offset == 0);
        if has_read_nothing && self.lane.run.job.source.capabilities().kind == SourceKind::ChangeStream {
            self.position.began = Some(Timestamp::now());
        }
        if !start.cursors.is_empty() {
            self.position.cursors = start.cursors;
            self.position.mark_choice(&Position::default());
            if !self.policy.all_or_nothing {
                self.commit_now().await?;
            }
        }
        Ok(())
    }

    /// Writes an event. If it reaches a place to stop at, stops before that and returns the cause.
    pub(super) async fn apply(&mut self, event: Event) -> Result<Option<Finish>> {
        let Event { split, steps, end, originals, source_table, source_shard, made_at, order, .. } = event;
        match &order {
            Order::Broken(disorder) => return self.mend(disorder).await,
            Order::Passed(passage) if !steps.is_empty() && self.needs_whole_table(passage) => {
                return Ok(Some(Finish::NeedsWholeTable));
            }
            // It comes first, since a commit may fall within the event.
            Order::Passed(passage) => self.position.note_passage(&split, passage, self.lane.splits().is_some()),
            _ => {}
        }
        self.made_at = made_at;
        if source_table.is_some() {
            (self.position.source_table, self.position.source_shard) = (source_table, source_shard);
        }
        let stops = self.refusals.stops.iter().filter_map(|error| Some((error.record()?, error)));
        let reached =
            stops.filter(|(at, _)| at.split == split && at.offset < end.offset).min_by_key(|(at, _)| at.offset);
        let mut stop = reached.map(|(at, error)| (at.offset, error.clone()));
        let record = |offset| RecordId { split: split.clone(), offset };
        let rate = self.lane.target().config.max_rows_per_second;
        let is_snapshot = self.is_in_snapshot();
        let mut last_offset = None;
        self.counted_to = self.position.offset(&split).unwrap_or(if steps.is_empty() { end.offset } else { 0 });
        if !steps.is_empty()
            && self.lane.run.job.source.capabilities().keys_cross_splits
            && self.last_split.as_ref() != Some(&split)
        {
            self.position.notes.note_turn(&split);
            self.last_split = Some(split.clone());
        }
        let mut steps = self.exclusions.screen(&split, steps)?;
        if let Some((offset, _)) = &stop {
            steps = steps.iter().filter_map(|step| step.between(0, *offset)).collect();
        }
        for step in self.names.apply(steps)? {
            match step {
                Step::Rows(batch) => {
                    let batch = replay::spare_moved_rows(&mut self.position, batch)?;
                    let batch = self.refusals.superseded.remove_from(batch)?;
                    if batch.is_empty() {
                        continue;
                    }
                    for piece in pace::pieces(batch, rate, is_snapshot) {
                        let is_between_records = is_snapshot || last_offset != Some(piece.offsets[0]);
                        if let Some(rate) = rate
                            && is_between_records
                            && !self.await_turn(&piece, rate).await?
                        {
                            return Ok(Some(Finish::Ended(End::Shutdown)));
                        }
                        last_offset = piece.offsets.last().copied();
                        defaults::check(
                            &mut self.position.notes,
                            &piece,
                            &self.lane.table.spec,
                            &self.guard,
                            &self.names,
                        )?;
                        self.follow_drops(&piece).await?;
                        self.write_rows(piece, originals.as_deref()).await?;
                    }
                }
                Step::Table { offset, change } => self.alter(&record(offset), change).await?,
                Step::Bad { offset, cause } => {
                    let original = originals.as_deref().and_then(|all| self.exclusions.for_dead_letter(all, offset));
                    self.set_aside(record(offset), cause, original.unwrap_or_default()).await?;
                }
                Step::StopUnlessNew { .. } if !self.guard.has_table() => {}
                Step::Stop { offset, error } | Step::StopUnlessNew { offset, error } => {
                    stop = Some((offset, error));
                    break;
                }
            }
        }
        self.count_until(stop.as_ref().map_or(end.offset, |(offset, _)| *offset));
        if let Some((offset, error)) = stop {
            self.advance_to_before(&record(offset)).await?;
            return Ok(Some(Finish::Stopped(error)));
        }
        if self.position.advance(&split, &end) {
            self.mark_changed();
        }
        if event.ends_snapshot {
            self.end_snapshot(&record(end.offset)).await?;
        }
        self.must_commit |= event.is_barrier && !self.policy.is_atomic;
        if !self.is_due() {
            self.spill_if_needed().await?;
        }
        Ok(None)
    }

    /// An event may take long at this rate, so it commits on the way. Returns false at a shutdown.
    async fn await_turn(&mut self, rows: &ChangeBatch, rows_per_second: u32) -> Result<bool> {
        let due = self.lane.shared.pace.reserve(rows.len(), rows_per_second);
        let goes_on = self.lane.run.options.shutdown.run_until_cancelled(sleep_until(due)).await.is_some();
        if !goes_on || self.is_due() {
            self.advance_to_before(&rows.record(0)).await?;
        }
        if self.is_due() {
            self.commit().await?;
        }
        Ok(goes_on)
    }

    pub(super) async fn advance_to_before(&mut self, record: &RecordId) -> Result<()> {
        if let Some(log) = self.lane.run.job.source.capabilities().log.filter(|_| !self.is_in_snapshot())
            && let Some(cursor) = log.cursor_before(record).await?
            && self.position.advance(&record.split, &cursor)
        {
            self.mark_changed();
        }
        Ok(())
    }

    /// Whether the events hold a snapshot's rows. Those are not records, and have no offsets of their own.
    fn is_in_snapshot(&self) -> bool {
        self.position.phase != Phase::Log
    }

    pub(super) fn mark_changed(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    /// Writes all rows but those that are refused, if the job sets those aside.
    async fn write_rows(&mut self, batch: ChangeBatch, originals: Option<&dyn Originals>) -> Result<()> {
        if let Some(resync) = &mut self.resync {
            resync.note_source_rows(&batch)?;
        }
        let mut pieces = vec![Piece::Rows(batch)];
        while let Some(piece) = pieces.pop() {
            let batch = match piece {
                Piece::Rows(batch) if batch.is_empty() => continue,
                Piece::Rows(batch) => batch,
                Piece::Refused(rows, error) => {
                    let original = originals.and_then(|all| self.exclusions.for_dead_letter(all, rows.offsets[0]));
                    let original = original.map_or_else(|| as_json(&rows), Ok)?;
                    self.set_aside(rows.record(0), error.message().to_owned(), original).await?;
                    continue;
                }
            };
            let (error, refused) = match self.refused_earlier(&batch) {
                Some(found) => {
                    // Otherwise each further refusal would start again from the same commit.
                    self.must_commit = true;
                    found
                }
                None => match self.offer(batch.clone()).await.map_err(|error| self.with_key(error, &batch)) {
                    Ok(()) => continue,
                    Err(error) => match (error.kind(), error.row().filter(|&row| row < batch.len())) {
                        (ErrorKind::BadRecord(_), Some(row))
                            if self.mailbox.is_some() || self.position.is_replayed(&batch.record(row)) =>
                        {
                            (error, rows_with(&batch, row))
                        }
                        _ => return Err(error),
                    },
                },
            };
            pieces.push(Piece::Rows(batch.slice(refused.end, batch.len() - refused.end)));
            pieces.push(Piece::Refused(batch.slice(refused.start, refused.len()), error));
            pieces.push(Piece::Rows(batch.slice(0, refused.start)));
        }
        Ok(())
    }

    /// Only its key tells a snapshot's row from the others.
    fn with_key(&self, error: Error, batch: &ChangeBatch) -> Error {
        let row = error.row().filter(|&row| row < batch.len() && self.is_in_snapshot());
        let key = row.and_then(|row| keys::project(&batch.rows.slice(row, 1), &self.lane.key()).ok());
        let mut text = Vec::new();
        match key.map(|key| json_rows::write(&mut text, &key)) {
            Some(Ok(())) => error.context(format!("key {}", String::from_utf8_lossy(text.trim_ascii_end()))),
            _ => error,
        }
    }

    /// A record in the batch that an earlier writer refused after it had accepted it, and its rows.
    fn refused_earlier(&self, batch: &ChangeBatch) -> Option<(Error, std::ops::Range<usize>)> {
        self.refusals.skips.iter().find_map(|error| {
            let record = error.record().filter(|record| record.split == batch.split)?;
            let rows = batch.offsets.partition_point(|&at| at < record.offset)
                ..batch.offsets.partition_point(|&at| at <= record.offset);
            (!rows.is_empty()).then(|| (error.clone(), rows))
        })
    }

    /// Writes the whole batch or none of it.
    pub(super) async fn offer(&mut self, batch: ChangeBatch) -> Result<()> {
        let batch = self.guard.admit(batch)?;
        if complete::may_scan_table(&*self.lane.target().sink, &mut *self.writer, &batch)
            && !self.commits_only_at_the_end()
        {
            self.advance_to_before(&batch.record(0)).await?;
            self.commit().await?;
        }
        let (changes, bytes, schema) = (batch.len(), batch.data_bytes(), batch.rows.schema());
        let has_upserts = batch.ops.contains(&Op::Upsert);
        self.writer.write(batch).await.inspect_err(|error| {
            self.lane.progress.update().failed += if error.row().is_some() { 1 } else { changes as u64 };
        })?;
        if has_upserts {
            self.guard.learn(&schema);
            self.position.notes.defaults.awaits_rows = false;
        }
        self.mark_changed();
        self.lane.progress.record_write(changes, bytes, self.made_at);
        if self.is_in_snapshot()
            && let Some(mailbox) = &mut self.mailbox
        {
            mailbox.count_good(changes as u64);
        }
        tracing::trace!("{}: buffered {changes} changes", self.lane.name());
        Ok(())
    }

    /// By offsets, since a message that names no table is a letter for tables that have no other.
    fn count_until(&mut self, offset: u64) {
        if !self.is_in_snapshot()
            && let Some(mailbox) = &mut self.mailbox
        {
            mailbox.count_good(offset.saturating_sub(self.counted_to));
            self.counted_to = self.counted_to.max(offset);
        }
    }

    async fn set_aside(&mut self, record: RecordId, cause: String, original: Original) -> Result<()> {
        // The sink has had it, or its letter. A row that it refuses now is one that later records have deleted.
        if self.position.is_replayed(&record) {
            return Ok(());
        }
        self.count_until(record.offset);
        self.counted_to = record.offset + 1;
        let Lane { run, progress, .. } = self.lane;
        let Some(mailbox) = &mut self.mailbox else { return Err(Error::bad_record(record, cause)) };
        let (sink, table, cause) = (progress.sink.clone(), progress.table.clone(), (run.options.mask)(&cause));
        let first = (self.waiting_letters == 0).then(|| format!("{}: {cause}", run.job.source.locate(&record)));
        mailbox
            .post(DeadLetter { sink, table, record, status: Status::Pending, cause, time: Timestamp::now(), original })
            .await?;
        first.inspect(|first| {
            tracing::warn!("{}: {first}; set aside in {}", self.lane.name(), mailbox.policy.store.target())
        });
        self.waiting_letters += 1;
        Ok(())
    }

    pub(super) fn is_due(&self) -> bool {
        self.commit_deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    pub(super) fn commit_deadline(&self) -> Option<Instant> {
        let since = self.waiting_since.filter(|_| !self.commits_only_at_the_end())?;
        if self.must_commit || self.policy.rows.is_some_and(|rows| self.lane.progress.waiting() >= rows) {
            return Some(since);
        }
        since.checked_add(self.policy.interval?)
    }

    pub(super) fn commits_only_at_the_end(&self) -> bool {
        self.policy.all_or_nothing || self.resync.is_some()
    }

    pub(super) async fn spill_if_needed(&mut self) -> Result<()> {
        self.measure_writer();
        if self.buffer.must_spill() {
            self.writer.spill().await?;
            self.measure_writer();
        }
        Ok(())
    }

    fn measure_writer(&mut self) {
        let bytes = self.writer.buffered_bytes();
        self.buffer.set(bytes);
        self.lane.progress.update().buffered_bytes = bytes;
    }

    pub(super) async fn commit(&mut self) -> Result<()> {
        if self.waiting_since.is_some() { self.commit_now().await } else { Ok(()) }
    }

    pub(super) async fn commit_now(&mut self) -> Result<()> {
        self.position.notes.letters = self.mailbox.as_ref().map(|mailbox| mailbox.recent).unwrap_or_default();
        self.position.notes.seen_columns.clone_from(self.exclusions.seen());
        self.commit_at(self.position.clone()).await
    }

    pub(super) async fn commit_at(&mut self, position: Position) -> Result<()> {
        if let Some(mailbox) = &mut self.mailbox {
            mailbox.store().await?;
        }
        let position = self.writer.commit(Buffered::new(position)).await?;
        (self.waiting_since, self.must_commit) = (None, false);
        self.measure_writer();
        self.lane.progress.record_commit(std::mem::take(&mut self.waiting_letters));
        self.lane.report_durable(position).await;
        Ok(())
    }

    pub(super) async fn finish(mut self, finish: &Finish) -> Result<()> {
        match finish {
            Finish::Ended(End::SourceExhausted) if self.resync.is_some() => {
                return Err(Error::failed(format!("the source gave no snapshot of `{}`", self.lane.table.spec.from)));
            }
            Finish::Ended(End::SourceExhausted) => self.commit().await?,
            _ if self.commits_only_at_the_end() => drop(self.lane.progress.forget_waiting()),
            Finish::Ended(End::SourceFailed(error)) => {
                if let Some(record) = error.record().filter(|at| self.position.offset(&at.split) == Some(at.offset)) {
                    // The position is right as it is. This only adds what lets the source recognise the split.
                    let _ = self.advance_to_before(record).await;
                }
                self.commit().await?;
            }
            Finish::Ended(End::Shutdown) | Finish::Stopped(_) | Finish::Reopen | Finish::NeedsWholeTable => {
                self.commit().await?
            }
        }
        self.writer.close().await?;
        let mailbox = self.mailbox.filter(|_| matches!(finish, Finish::Ended(End::SourceExhausted)));
        mailbox.map_or(Ok(()), |mailbox| mailbox.check_any_was_good())
    }
}

/// A row together with the one that gives its former key.
fn rows_with(batch: &ChangeBatch, row: usize) -> std::ops::Range<usize> {
    let start = if batch.ops[row] == Op::FormerKey { row.saturating_sub(1) } else { row };
    start..row + 1 + usize::from(batch.ops.get(row + 1) == Some(&Op::FormerKey))
}

fn as_json(rows: &ChangeBatch) -> Result<Original> {
    let mut value = Vec::new();
    json_rows::write(&mut value, &rows.rows).map_err(|cause| Error::io("cannot write a dead letter", &cause))?;
    value.pop();
    Ok(Original { key: None, value: Some(value) })
}
