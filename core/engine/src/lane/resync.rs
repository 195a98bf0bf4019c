//! Makes a sink equal to a snapshot without emptying it: writes every row, then deletes the other keys.

use std::{collections::HashSet, sync::Arc};

use anabranch_api::{ChangeBatch, Error, KeyRange, Op, Phase, Position, RecordId, Result, TableChange, blocking};
use anabranch_storage::Spool;
use arrow_array::RecordBatch;
use futures::FutureExt;

use super::{catch_up, context::Lane, output::Output, table_changes};
use crate::{
    OnDrop,
    keys::{self, KeyCodec},
    read::phases::reads_snapshot,
};

const IN_SOURCE: &[u8] = &[0];
const IN_SINK: &[u8] = &[1];
const MIN_MEMORY_BYTES: usize = 1 << 20;
const KEYS_PER_DELETE: usize = 4096;

pub(super) struct Resync {
    codec: KeyCodec,
    keys: Spool,
    /// The ranges that the source has dropped meanwhile. `on-drop` decides on their rows, not the resync.
    spared: Vec<Arc<dyn KeyRange>>,
}

impl Resync {
    /// Marks the table as being resynced, and sets the lane back to the start of the snapshot. Returns `None` for a
    /// load that commits once, since that replaces the table anyway.
    pub(super) async fn begin(output: &mut Output<'_>) -> Result<Option<Self>> {
        let lane = output.lane;
        if lane.target().is_changelog() {
            return Err(Error::failed(
                "a changelog cannot be resynced, since a snapshot does not tell what has changed",
            )
            .with_hint("write to a new table with another sink; `--sink` limits a resync to one sink"));
        }
        if output.position.notes.keeps_a_range && lane.target().on_drop() != OnDrop::Apply {
            return Err(Error::failed(
                "the table has kept a range that the source dropped, and a resync would delete its rows",
            )
            .with_hint("copy them elsewhere if you need them, then resync with `--set on-drop=apply`"));
        }
        output.position = Position::default();
        if output.policy.all_or_nothing {
            return Ok(None);
        }
        let keys = Spool::new(&lane.run.job.scratch_folder())?;
        output.commit_at(under_way()).await?;
        Ok(Some(Self { codec: KeyCodec::new(lane.key().clone()), keys, spared: Vec::new() }))
    }

    /// Keeps the rows of a range that the source has dropped from counting as stale, unless drops are applied.
    pub(super) fn spare(&mut self, lane: &Lane, range: &Arc<dyn KeyRange>) {
        if lane.target().on_drop() != OnDrop::Apply {
            self.spared.push(range.clone());
        }
    }

    /// Comes after the last event of the snapshot, which ends at `at`. The lane then goes on with the log.
    pub(super) async fn finish(self, output: &mut Output<'_>, at: &RecordId) -> Result<()> {
        let deleted = self.delete_stale_rows(output, at).await?;
        if output.guard.has_table() && output.lane.target().on_drop() == OnDrop::Apply {
            table_changes::apply(output, at, TableChange::LeftoversDropped).await?;
        }
        catch_up::end_snapshot(output);
        output.commit_now().await?;
        output.dead_letters.check_any_was_good()?;
        tracing::info!("{}: equal to the source; {deleted} stale rows were deleted", output.lane.name());
        Ok(())
    }

    /// Deletes the sink's rows that the snapshot lacked, and returns their number.
    async fn delete_stale_rows(mut self, output: &mut Output<'_>, at: &RecordId) -> Result<usize> {
        let lane = output.lane;
        // Only committed rows can be read.
        output.commit_at(under_way()).await?;
        // The snapshot lacks the rows of a range that was dropped before it was read.
        if let Some(source) = lane.run.job.source.capabilities().incremental_snapshot {
            for range in source.dropped_ranges(&lane.table.spec, &output.position).await? {
                self.spare(lane, &range);
            }
        }
        if !output.guard.has_table() {
            return Ok(0);
        }
        let memory_bytes = lane.run.job.open_context(true).memory_bytes.max(MIN_MEMORY_BYTES);
        let mut stored = lane.target().read_rows(memory_bytes).await?;
        while let Some(rows) = stored.recv().await {
            self.note_stored_rows(&rows?)?;
        }
        let mut deleted = 0;
        for part in self.keys.parts(memory_bytes) {
            let find_stale = move || {
                let mut present = HashSet::new();
                let mut stale = Vec::new();
                self.keys.read(part, |key, side| {
                    if side == IN_SOURCE {
                        present.insert(key.to_vec());
                    } else if !present.contains(key) {
                        stale.push(key.to_vec());
                    }
                    Ok(())
                })?;
                Ok((self, stale))
            };
            let stale;
            (self, stale) = blocking(find_stale).await?;
            for keys in stale.chunks(KEYS_PER_DELETE) {
                table_changes::delete_keys(output, at, self.codec.decode(keys.iter().map(Vec::as_slice))?).await?;
            }
            deleted += stale.len();
        }
        Ok(deleted)
    }

    pub(super) fn note_source_rows(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.note(&batch.rows, IN_SOURCE, |row| batch.ops[row] == Op::Upsert)
    }

    fn note_stored_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let key = keys::project(rows, &self.codec.columns)?;
        let spared = self.spared.iter().map(|range| range.contains(key.columns())).collect::<Result<Vec<_>>>()?;
        self.note(rows, IN_SINK, |row| !spared.iter().any(|range| range.value(row)))
    }

    fn note(&mut self, rows: &RecordBatch, side: &[u8], counts: impl Fn(usize) -> bool) -> Result<()> {
        let keys = self.codec.encode(rows)?;
        (0..keys.num_rows()).filter(|&row| counts(row)).try_for_each(|row| self.keys.push(keys.row(row).data(), side))
    }
}

fn under_way() -> Position {
    Position { phase: Phase::Resync, ..Position::default() }
}

/// Stops a lane whose table only a resync can make right.
pub(super) async fn check_is_not_needed(output: &mut Output<'_>) -> Result<()> {
    let resync = "`anabranch run --resync` makes it equal to the source: it deletes the rows that the source lacks";
    if output.position.phase == Phase::Resync {
        let interrupted = || Error::failed("a resync of the table was interrupted").with_hint(resync);
        return Err(output.position.notes.loss.as_deref().cloned().unwrap_or_else(interrupted));
    }
    // A writer whose table has lost changes says so from the start, and only a command that repairs it may commit.
    output.writer.failure().now_or_never().map_or(Ok(()), Err)?;
    // A changelog that has reserved numbers writes over its own rows, and a replay of the log deletes the stale ones.
    let is_new = output.position.cursors.is_empty()
        && !matches!(&output.position.phase, Phase::Snapshot { log_start } if !log_start.is_empty())
        && output.position.notes.numbering.is_none()
        && !output.commits_only_at_the_end();
    if is_new && reads_snapshot(&*output.lane.run.job.source, &output.position) && output.guard.has_table() {
        let mut stored = output.lane.target().sink.read(MIN_MEMORY_BYTES).await?;
        while let Some(rows) = stored.recv().await {
            if rows?.num_rows() > 0 {
                let message = "the table has rows but no position, and a snapshot would leave the stale ones in it";
                return Err(Error::failed(message).with_hint(resync));
            }
        }
    }
    Ok(())
}
