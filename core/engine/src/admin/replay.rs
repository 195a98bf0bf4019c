//! Tries dead letters again, without overwriting what came after them.

use std::collections::{BTreeMap, BTreeSet};

use anabranch_api::{
    ChangeBatch, Completeness, Error, RecordId, Result,
    dead_letters::{DeadLetter, DeadLetterStore, REPLAYED, append_all, never_written},
};
use futures::FutureExt;

use super::{scan::rows_to_replay, writer::CommandWriter};
use crate::{Job, LaneId, read::phases::seek_in, retry::Retry, run::check_origin};

const FROM_SNAPSHOT: &str = "; `verify --repair` writes the present row, and `dead-letters discard` then clears this";

#[derive(Debug, Default)]
pub struct Replayed {
    pub written: usize,
    /// The dead letters that a later change has made needless.
    pub superseded: usize,
    /// The dead letters that stay, each with the reason.
    pub left: BTreeMap<RecordId, String>,
}

/// Replays the dead letters for `records`, and settles those that are done with.
pub async fn replay(
    job: &Job,
    lane: LaneId,
    store: &dyn DeadLetterStore,
    mut records: BTreeSet<RecordId>,
) -> Result<Replayed> {
    let spec = &job.tables[lane.table].spec;
    if job.source.capabilities().log.is_none() {
        return Err(Error::failed("a table source keeps no records to replay").with_hint(
            "`run --resync` writes the current rows; then clear the dead letters with `dead-letters discard`",
        ));
    }
    if job.target(lane).is_changelog() {
        return Err(Error::failed("a changelog has no place for an earlier change").with_hint(
            "write those rows again in the source, and clear the dead letters with `dead-letters discard`",
        ));
    }
    let mut opened = CommandWriter::open(job, lane).await?;
    // The commit of a replay must not pass for the repair of a table that has lost changes.
    opened.inner.failure().now_or_never().map_or(Ok(()), Err)?;
    let position = &opened.position;
    // Nor must it replace a position that a backup could still make whole.
    position.notes.loss.as_deref().cloned().map_or(Ok(()), Err)?;
    check_origin(position, &job.source.end().await?)?;
    let has_snapshot = job.source.capabilities().snapshot.is_some();
    if has_snapshot && position.completeness() != Completeness::Whole {
        return Err(Error::failed("the table is not whole yet, so its rows may be newer than its position")
            .with_hint("let the job catch up first, as with `anabranch run CONFIG --once`"));
    }
    let earliest = seek_in(&*job.source, spec, position, "earliest").await?;
    let mut left = BTreeMap::new();
    records.retain(|record| {
        let reason = match Some(record.offset) {
            _ if has_snapshot && earliest.offset(&record.split).is_none() => "it is a row of a snapshot",
            offset if offset >= position.offset(&record.split) => {
                "the sink's position is before it, so the job will meet it again"
            }
            offset if offset < earliest.offset(&record.split) => {
                "the source no longer holds it, so a newer version cannot be ruled out"
            }
            _ => return true,
        };
        left.insert(record.clone(), reason.to_owned());
        false
    });
    let never_written = never_written(store, &job.sinks[lane.sink], &spec.name).await?;
    let held = rows_to_replay(job, lane, &opened, &earliest, &records, &never_written, &mut left).await?;
    if has_snapshot {
        left.values_mut().for_each(|reason| reason.push_str(FROM_SNAPSHOT));
    }
    let mut retry = Retry::new(true);
    while let Err(error) = write(opened, &held, &mut left).await {
        match error.record() {
            Some(record) if records.contains(record) && !left.contains_key(record) => {
                left.insert(record.clone(), error.message().to_owned());
            }
            // A sink may ask for a second attempt, as Hudi does once it has finished a compaction.
            _ => retry.pause(&job.sinks[lane.sink], error).await?,
        }
        opened = CommandWriter::open(job, lane).await?;
    }

    records.retain(|record| !left.contains_key(record));
    let written: BTreeSet<_> = held.iter().map(|row| row.record(0)).filter(|record| records.contains(record)).collect();
    let settle = |record: &RecordId| {
        let outcome = if written.contains(record) { REPLAYED } else { "superseded" };
        DeadLetter::settling(&job.sinks[lane.sink], &spec.name, record.clone(), outcome)
    };
    append_all(store, records.iter().map(settle)).await?;
    Ok(Replayed { written: written.len(), superseded: records.len() - written.len(), left })
}

/// Writes the rows whose records are not `left`, and commits at the same position.
async fn write(mut writer: CommandWriter, rows: &[ChangeBatch], left: &mut BTreeMap<RecordId, String>) -> Result<()> {
    for row in rows {
        if !left.contains_key(&row.record(0))
            && let Some(refusal) = writer.offer(row.clone()).await?
        {
            left.insert(row.record(0), refusal.message().to_owned());
        }
    }
    writer.commit().await
}
