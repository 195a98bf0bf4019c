//! Makes a sink equal to a snapshot without emptying it: writes every row, then deletes the other keys.

use std::{collections::HashSet, sync::Arc};

use anabranch_api::{ChangeBatch, Error, KeyRange, Op, Phase, Position, RecordId, Result, TableChange, blocking};
use anabranch_storage::Spool;
use arrow_array::RecordBatch;
use futures::FutureExt;

use super::session::Session;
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
    key: Vec<String>,
    /// With the types of the first rows.
    codec: Option<KeyCodec>,
    keys: Spool,
    /// The ranges that the source has dropped meanwhile. `on-drop` decides on their rows, not the resync.
    spared: Vec<Arc<dyn KeyRange>>,
}

impl Resync {
    pub(super) fn note_source_rows(&mut self, batch: &ChangeBatch) -> Result<()> {
        self.note(&batch.rows, IN_SOURCE, |row| batch.ops[row] == Op::Upsert)
    }

    fn note_stored_rows(&mut self, rows: &RecordBatch) -> Result<()> {
        let key = keys::project(rows, &self.key)?;
        let spared = self.spared.iter().map(|range| range.contains(key.columns())).collect::<Result<Vec<_>>>()?;
        self.note(rows, IN_SINK, |row| !spared.iter().any(|range| range.value(row)))
    }

    fn note(&mut self, rows: &RecordBatch, side: &[u8], counts: impl Fn(usize) -> bool) -> Result<()> {
        let codec = match &mut self.codec {
            Some(codec) => codec,
            slot => slot.insert(KeyCodec::new(&self.key, rows.schema_ref())?),
        };
        let keys = codec.encode(rows)?;
        keys.iter()
            .enumerate()
            .filter(|(row, _)| counts(*row))
            .try_for_each(|(_, key)| self.keys.push(key.data(), side))
    }
}

fn under_way() -> Position {
    Position { phase: Phase::Resync, ..Position::default() }
}

impl Session<'_> {
    pub(super) async fn check_no_resync_is_needed(&mut self) -> Result<()> {
        let resync = "`anabranch run --resync` makes it equal to the source: it deletes the rows that the source lacks";
        if self.position.phase == Phase::Resync {
            return Err(Error::failed("a resync of the table was interrupted").with_hint(resync));
        }
        // A writer whose table has lost changes says so from the start, and only a command that repairs it may commit.
        self.writer.failure().now_or_never().map_or(Ok(()), Err)?;
        let is_new = self.position.cursors.is_empty() && !self.commits_only_at_the_end();
        if is_new && reads_snapshot(&*self.lane.run.job.source, &self.position) && self.guard.has_table() {
            let mut stored = self.lane.target().sink.read(MIN_MEMORY_BYTES).await?;
            while let Some(rows) = stored.recv().await {
                if rows?.num_rows() > 0 {
                    let message = "the table has rows but no position, and a snapshot would leave the stale ones in it";
                    return Err(Error::failed(message).with_hint(resync));
                }
            }
        }
        Ok(())
    }

    pub(super) async fn begin_resync(&mut self) -> Result<()> {
        if self.position.notes.keeps_a_range && self.lane.target().on_drop() != OnDrop::Apply {
            return Err(Error::failed(
                "the table has kept a range that the source dropped, and a resync would delete its rows",
            )
            .with_hint("copy them elsewhere if you need them, then resync with `--set on-drop=apply`"));
        }
        self.position = Position::default();
        // Such a load replaces the table as it is.
        if !self.commits_only_at_the_end() {
            let keys = Spool::new(&self.lane.run.job.scratch_folder())?;
            self.resync = Some(Resync { key: self.lane.key().clone(), codec: None, keys, spared: Vec::new() });
            self.commit_at(under_way()).await?;
        }
        Ok(())
    }

    pub(super) fn spare_in_resync(&mut self, range: &Arc<dyn KeyRange>) {
        if let Some(resync) = self.resync.as_mut().filter(|_| self.lane.target().on_drop() != OnDrop::Apply) {
            resync.spared.push(range.clone());
        }
    }

    /// Comes after the last event of a snapshot, which ends at `at`.
    pub(super) async fn end_snapshot(&mut self, at: &RecordId) -> Result<()> {
        if self.resync.is_none() {
            if self.position.end_snapshot() {
                self.mark_changed();
                self.must_commit = true;
            }
            return Ok(());
        }
        let deleted = self.delete_stale_rows(at).await?;
        if self.guard.has_table() && self.lane.target().on_drop() == OnDrop::Apply {
            self.alter(at, TableChange::LeftoversDropped).await?;
        }
        self.position.end_snapshot();
        self.commit_now().await?;
        tracing::info!("{}: equal to the source; {deleted} stale rows were deleted", self.lane.name());
        Ok(())
    }

    /// Deletes the sink's rows that the snapshot lacked, and returns their number.
    async fn delete_stale_rows(&mut self, at: &RecordId) -> Result<usize> {
        // Only committed rows can be read.
        self.commit_at(under_way()).await?;
        // The snapshot lacks the rows of a range that was dropped before it was read.
        if let Some(source) = self.lane.run.job.source.capabilities().incremental_snapshot {
            for range in source.dropped_ranges(&self.lane.table.spec, &self.position).await? {
                self.spare_in_resync(&range);
            }
        }
        let Some(mut resync) = self.resync.take().filter(|_| self.guard.has_table()) else { return Ok(0) };
        let memory_bytes = self.lane.run.job.open_context(true).memory_bytes.max(MIN_MEMORY_BYTES);
        let mut stored = self.lane.target().sink.read(memory_bytes).await?;
        while let Some(rows) = stored.recv().await {
            resync.note_stored_rows(&rows?)?;
        }
        let mut deleted = 0;
        for part in resync.keys.parts(memory_bytes) {
            let find_stale = move || {
                let (mut present, mut stale) = (HashSet::new(), Vec::new());
                resync.keys.read(part, |key, side| {
                    if side == IN_SOURCE {
                        present.insert(key.to_vec());
                    } else if !present.contains(key) {
                        stale.push(key.to_vec());
                    }
                    Ok(())
                })?;
                Ok((resync, stale))
            };
            let stale;
            (resync, stale) = blocking(find_stale).await?;
            let Some(codec) = &resync.codec else { continue };
            for keys in stale.chunks(KEYS_PER_DELETE) {
                self.delete_keys(at, codec.decode(keys.iter().map(Vec::as_slice))?).await?;
            }
            deleted += stale.len();
        }
        Ok(deleted)
    }
}
