//! Takes one event through a lane's stages: order, shape, rate limit and write.

use std::{collections::VecDeque, ops::Range};

use anabranch_api::{
    ChangeBatch, Error, ErrorKind, Event, MergeRule, Opened, Original, Originals, RecordId, Result, Split, Step,
    TableChange, json_rows,
};
use arrow_schema::SchemaRef;
use tokio::time::sleep_until;

use super::{
    catch_up,
    command::Commands,
    context::Lane,
    join::join_rows,
    late_records,
    output::{Finish, Output},
    rate_limit,
    refusals::Refusals,
    replay,
    resync::Resync,
    row_sources, table_changes,
};
use crate::{
    WriteAs,
    read::{
        End,
        order::{FileOrder, Marked, Summary},
    },
    shape::{ColumnNames, defaults, transform::Transformer},
};

/// It lives as long as one writer.
pub(super) struct Pipeline<'a> {
    lane: &'a Lane,
    pub(super) rule: MergeRule,
    /// The columns that the table had when the writer was opened.
    pub(super) stored_schema: Option<SchemaRef>,
    file_order: FileOrder,
    transformer: Transformer,
    names: ColumnNames,
    pub(super) resync: Option<Resync>,
    pub(super) output: Output<'a>,
}

/// A part of a batch that is still to be dealt with.
enum Piece {
    Rows(ChangeBatch),
    Refused(ChangeBatch, Error),
}

impl<'a> Pipeline<'a> {
    pub(super) fn new(lane: &'a Lane, opened: Opened, rule: MergeRule) -> Self {
        let naming = lane.target().sink.capabilities().naming;
        let names = ColumnNames::new(naming, &lane.target().table, opened.schema.as_ref());
        let transformer = Transformer::new(&lane.run.job, lane.target(), &rule);
        let file_order = FileOrder::after(opened.position.position());
        let stored_schema = opened.schema.clone();
        let output = Output::new(lane, opened);
        Self { lane, rule, stored_schema, file_order, transformer, names, resync: None, output }
    }

    pub(super) fn is_resyncing(&self) -> bool {
        self.resync.is_some()
    }

    /// Writes an event. If the writer must close at some record, it writes what comes before that and returns why.
    pub(super) async fn apply(
        &mut self,
        mut event: Event,
        summary: Option<&Summary>,
        refusals: &Refusals,
        commands: &mut Commands,
    ) -> Result<Option<Finish>> {
        if !event.steps.is_empty()
            && summary.is_some_and(|it| late_records::needs_whole_table(self.lane, &self.rule, it))
        {
            return Ok(Some(Finish::NeedsWholeTable));
        }
        self.begin_event(&event, summary);
        let mut steps = std::mem::take(&mut event.steps);
        let refused = refusals.first_stop(&event.split, event.end.offset);
        let refused = refused.map(|(offset, error)| (offset, Finish::Blocked(error)));
        let stop = refused.into_iter().chain(self.cut_at_rewrite(&event.split, &mut steps));
        let stop = stop.min_by_key(|(offset, _)| *offset);
        let until = stop.as_ref().map(|(offset, _)| *offset);
        match self.write_parts(&event, steps.into(), until, refusals, commands).await?.or(stop) {
            Some((offset, finish)) => {
                self.count_good_until(offset);
                self.output.advance_to_before(&RecordId { split: event.split.clone(), offset }).await?;
                Ok(Some(finish))
            }
            None => self.end_event(&event).await.map(|()| None),
        }
    }

    /// Removes the steps from the first rewrite on at which the writer must close, and returns where and why.
    fn cut_at_rewrite(&self, split: &Split, steps: &mut Vec<Step>) -> Option<(u64, Finish)> {
        let (index, offset, finish) = steps.iter().enumerate().find_map(|(index, step)| {
            let Step::Table { offset, change: TableChange::Rewritten { cause, keeps_keys } } = step else {
                return None;
            };
            let at = RecordId { split: split.clone(), offset: *offset };
            Some((index, *offset, table_changes::finish_at_rewrite(self.lane, at, cause, *keeps_keys)?))
        })?;
        steps.truncate(index);
        Some((offset, finish))
    }

    /// Writes the steps before the offset `until`, with the source's present rows where the overlap needs them.
    async fn write_parts(
        &mut self,
        event: &Event,
        mut steps: VecDeque<Step>,
        until: Option<u64>,
        refusals: &Refusals,
        commands: &mut Commands,
    ) -> Result<Option<(u64, Finish)>> {
        let lane = self.lane;
        let table = &*lane.table.spec;
        while let Some(part) =
            self.output.overlap.next_part(&mut steps, table, &mut self.output.position.notes.whole_at)
        {
            let mut found = Vec::new();
            if let Some(start) = part.start_of_lookup().filter(|&start| until.is_none_or(|until| start < until))
                && let Some(source) = lane.run.job.source.capabilities().row_lookup
            {
                found = match catch_up::ask_source(lane, commands, || part.look_up(source, table)).await {
                    Ok(Some(found)) => found,
                    Ok(None) => return Ok(Some((start, Finish::Stopped))),
                    Err(error) => return Ok(Some((start, Finish::Source(End::Failed(error))))),
                };
            }
            self.output.overlap.learn(&found, lane.resources.memory.cache_bytes_per_lane() / 2);
            let is_spliced = !found.is_empty();
            let shaped = self.shape(&event.split, part.into_steps(found), until)?;
            let shaped = if is_spliced { join_rows(shaped)? } else { shaped };
            if let Some(stop) = self.write_steps(event, shaped, refusals, commands).await? {
                return Ok(Some(stop));
            }
            if !steps.is_empty() {
                self.output.spill_if_needed().await?;
            }
        }
        Ok(None)
    }

    /// Writes shaped steps of `event`. If the writer must close before one of their records, returns where and why.
    async fn write_steps(
        &mut self,
        event: &Event,
        steps: Vec<Step>,
        refusals: &Refusals,
        commands: &mut Commands,
    ) -> Result<Option<(u64, Finish)>> {
        let record = |offset| RecordId { split: event.split.clone(), offset };
        let originals = event.originals.as_deref();
        let rate = self.lane.target().config.max_rows_per_second;
        let mut last_offset = None;
        for step in steps {
            match step {
                Step::Rows(batch) => {
                    row_sources::note(&mut self.output, event, batch.offsets.last().copied().unwrap_or(0));
                    let batch = replay::spare_moved_rows(&mut self.output.position, batch, &*self.lane.target().sink)?;
                    let batch = refusals.superseded.remove_from(batch)?;
                    let truncated = batch.offsets.last().copied().filter(|last| refusals.truncated.contains(last));
                    let batch = if truncated.is_some() { batch.between(0, refusals.truncated.start) } else { batch };
                    for piece in rate_limit::pieces(batch, rate, self.output.is_in_snapshot()) {
                        let is_between_records = self.output.is_in_snapshot() || last_offset != Some(piece.offsets[0]);
                        if let Some(rate) = rate.filter(|_| is_between_records)
                            && !self.wait_for_rate_slot(&piece, rate, commands).await?
                        {
                            return Ok(Some((piece.offsets[0], Finish::Stopped)));
                        }
                        last_offset = piece.offsets.last().copied();
                        self.write_rows(piece, originals, refusals).await?;
                    }
                    truncated.into_iter().for_each(|offset| self.output.transactions.note_written(offset));
                }
                Step::Table { offset, change: TableChange::Truncated } if refusals.truncated.contains(&offset) => {
                    self.output.transactions.note_written(offset);
                }
                Step::Table { offset, change } => {
                    if let TableChange::Truncated = change {
                        if let Some(start) =
                            self.own_rows_before_truncate(offset).filter(|_| refusals.truncated.end != offset)
                        {
                            return Ok(Some((offset, Finish::Truncates(start..offset))));
                        }
                        row_sources::note(&mut self.output, event, offset);
                        if let Some(error) =
                            row_sources::check_truncate(&mut self.output, event, &record(offset)).await?
                        {
                            return Ok(Some((offset, Finish::Blocked(error))));
                        }
                    }
                    if let (TableChange::RangeDropped(range), Some(resync)) = (&change, &mut self.resync) {
                        resync.spare(self.lane, range);
                    }
                    table_changes::apply(&mut self.output, &record(offset), change).await?;
                    self.output.transactions.note_written(offset);
                }
                Step::Bad { offset, cause } => {
                    // A replay may write its row later.
                    row_sources::note(&mut self.output, event, offset);
                    let original = originals.and_then(|all| self.output.exclusions.for_dead_letter(all, offset));
                    self.set_aside(record(offset), cause, original.unwrap_or_default()).await?;
                }
                Step::StopUnlessNew { .. } if !self.output.guard.has_table() => {}
                Step::Stop { offset, error } | Step::StopUnlessNew { offset, error } => {
                    return Ok(Some((offset, Finish::Blocked(error))));
                }
            }
        }
        Ok(None)
    }

    /// The offset from which the writer has rows of a truncate's own transaction, if it has any. The commit that precedes
    /// the deletes would show those. Only a plain mirror can do without them.
    fn own_rows_before_truncate(&mut self, offset: u64) -> Option<u64> {
        self.output.transactions.pass(offset);
        self.output.transactions.unfinished_from().filter(|_| self.lane.target().transform.write_as == WriteAs::Mirror)
    }

    /// Notes in the position where the event stands among the others. That comes before any of its rows are written,
    /// since a commit may fall within the event.
    fn begin_event(&mut self, event: &Event, summary: Option<&Summary>) {
        let Output { position, dead_letters, made_at, transactions, policy, .. } = &mut self.output;
        // Other sinks show each row as it is written, so it would gain them nothing to wait.
        transactions.ends = event.transaction_ends.clone().filter(|_| policy.is_atomic);
        if let Some(summary) = summary {
            position.note_event(&event.split, summary, self.lane.splits().is_some());
        }
        let is_one_sequence = self.lane.run.job.source.capabilities().keys_cross_splits;
        if is_one_sequence && !event.steps.is_empty() {
            self.file_order.note(position, &event.split);
        }
        if event.source_table.is_some() {
            position.source_table.clone_from(&event.source_table);
            position.source_shard.clone_from(&event.source_shard);
        }
        let first_offset = if event.steps.is_empty() { event.end.offset } else { 0 };
        dead_letters.begin_event(position.offset(&event.split).unwrap_or(first_offset));
        *made_at = event.made_at;
    }

    /// Returns the steps before the offset `until`, with the rows, the columns and the names that the sink gets.
    fn shape(&mut self, split: &Split, steps: Vec<Step>, until: Option<u64>) -> Result<Vec<Step>> {
        let mut steps = self.output.exclusions.screen(split, steps)?;
        if let Some(until) = until {
            steps = steps.iter().filter_map(|step| step.between(0, until)).collect();
        }
        let steps = self.transformer.apply(split, steps)?;
        self.output.position.notes.has_filtered |= self.transformer.has_filtered;
        self.names.apply(steps)
    }

    /// An event may take long at a low rate, so commits fall within it. Returns false if the lane is told to stop.
    async fn wait_for_rate_slot(&mut self, rows: &ChangeBatch, rate: u32, commands: &mut Commands) -> Result<bool> {
        let slot = self.lane.resources.rate_limit.reserve(rows.len(), rate);
        let goes_on = commands.unless_stopped(sleep_until(slot)).await.is_some();
        self.output.transactions.pass(rows.offsets[0]);
        if self.output.is_commit_due() {
            self.output.advance_to_before(&rows.record(0)).await?;
            self.output.commit().await?;
        }
        Ok(goes_on)
    }

    /// Writes all rows but those that the sink refuses, if the job sets those aside.
    async fn write_rows(
        &mut self,
        batch: ChangeBatch,
        originals: Option<&dyn Originals>,
        refusals: &Refusals,
    ) -> Result<()> {
        let Output { position, guard, .. } = &mut self.output;
        defaults::check(&mut position.notes, &batch, &self.lane.target().table, guard, &self.names)?;
        table_changes::follow_drops(&mut self.output, &batch, &self.names).await?;
        if let Some(resync) = &mut self.resync {
            resync.note_source_rows(&batch)?;
        }
        let mut pieces = vec![Piece::Rows(batch)];
        while let Some(piece) = pieces.pop() {
            match piece {
                Piece::Rows(batch) if batch.is_empty() => {}
                Piece::Rows(batch) => {
                    let Some((error, refused)) = self.offer(&batch, refusals).await? else { continue };
                    pieces.push(Piece::Rows(batch.slice(refused.end, batch.len() - refused.end)));
                    pieces.push(Piece::Refused(batch.slice(refused.start, refused.len()), error));
                    pieces.push(Piece::Rows(batch.slice(0, refused.start)));
                }
                Piece::Refused(rows, error) => {
                    let original =
                        originals.and_then(|all| self.output.exclusions.for_dead_letter(all, rows.offsets[0]));
                    let original = original.map_or_else(|| as_json(&rows), Ok)?;
                    self.set_aside(rows.record(0), error.message().to_owned(), original).await?;
                }
            }
        }
        Ok(())
    }

    /// Writes the whole batch, or writes nothing and returns the rows that have to be set aside first.
    async fn offer(&mut self, batch: &ChangeBatch, refusals: &Refusals) -> Result<Option<(Error, Range<usize>)>> {
        if let Some(refused) = refusals.skip_in(batch) {
            // Otherwise each further refusal would start again from the same commit.
            self.output.is_urgent = true;
            return Ok(Some(refused));
        }
        let Err(error) = self.output.write(batch.clone()).await else { return Ok(None) };
        let Some(row) = error.row().filter(|&row| row < batch.len()) else { return Err(error) };
        let error = if self.output.is_in_snapshot() { with_key(error, batch, row, &self.lane.key()) } else { error };
        let sets_aside =
            self.lane.run.job.dead_letters.is_some() || self.output.position.is_replayed(&batch.record(row));
        match error.kind() {
            ErrorKind::BadRecord(_) if sets_aside => Ok(Some((error, batch.rows_with(row)))),
            _ => Err(error),
        }
    }

    async fn set_aside(&mut self, record: RecordId, cause: String, original: Original) -> Result<()> {
        // A replayed record was written or set aside the first time. If the sink refuses it only now, that is because
        // later records have deleted its row.
        if self.output.position.is_replayed(&record) {
            return Ok(());
        }
        self.count_good_until(record.offset);
        self.output.dead_letters.push(record, cause, original).await
    }

    /// A snapshot's rows have no offsets to count by, so they are counted as they are written.
    fn count_good_until(&mut self, offset: u64) {
        if !self.output.is_in_snapshot() {
            self.output.dead_letters.count_good_until(offset);
        }
    }

    async fn end_event(&mut self, event: &Event) -> Result<()> {
        self.count_good_until(event.end.offset);
        let output = &mut self.output;
        output.transactions.pass(event.end.offset);
        if output.position.advance(&event.split, &event.end) {
            output.note_change();
        }
        if event.ends_snapshot {
            if let Some(resync) = self.resync.take() {
                resync.finish(output, &RecordId { split: event.split.clone(), offset: event.end.offset }).await?;
            } else if catch_up::end_snapshot(output) {
                output.note_change();
                output.is_urgent = true;
            }
        }
        output.is_urgent |= event.is_barrier && !output.policy.is_atomic;
        if output.is_commit_due() { Ok(()) } else { output.spill_if_needed().await }
    }

    pub(super) async fn close(self, finish: &Finish, commands: &mut Commands) -> Result<()> {
        if self.is_resyncing() && matches!(finish, Finish::Source(End::Exhausted)) {
            return Err(Error::failed(format!("the source gave no snapshot of `{}`", self.lane.table.spec.from)));
        }
        self.output.close(finish, commands).await
    }
}

/// Adds the row's key to an error, since nothing else tells a snapshot's rows apart.
fn with_key(error: Error, batch: &ChangeBatch, row: usize, key: &[String]) -> Error {
    match json_rows::keys(&batch.rows.slice(row, 1), key).as_deref() {
        Ok([key]) => error.context(format!("key {key}")),
        _ => error,
    }
}

/// Stands in for the original of a record, if the source has no bytes for it.
fn as_json(rows: &ChangeBatch) -> Result<Original> {
    let mut value = Vec::new();
    json_rows::write(&mut value, &rows.rows).map_err(|cause| Error::io("cannot write a dead letter", &cause))?;
    value.pop();
    Ok(Original { key: None, value: Some(value) })
}
