//! Moves a position on purpose.

use anabranch_api::{Error, Notes, Phase, Position, Result};

use super::writer::CommandWriter;
use crate::{
    Job, LaneId,
    read::{order::Marked, phases::seek_in},
};

/// Returns the old position and the new one. A dry run changes nothing, and needs no lease.
pub async fn seek(job: &Job, lane: LaneId, place: &str, dry_run: bool) -> Result<[Position; 2]> {
    if job.source.capabilities().log.is_none() {
        return Err(
            Error::failed("a table source has no places to move to").with_hint("`run --resync` copies the table again")
        );
    }
    let table = &job.tables[lane.table].spec;
    let origin = job.source.end().await?.origin;
    let resolve = async |old: &Position| {
        let has_snapshot = job.source.capabilities().snapshot.is_some();
        if has_snapshot && old.phase != Phase::Log {
            return Err(Error::failed(
                "the table's snapshot has not finished, so it has no place in the log to move from",
            )
            .with_hint("let the job finish it, or begin it again with `run --resync`"));
        }
        // Offsets of another cluster must not be carried over for the partitions that `place` leaves out.
        let is_foreign = old.origin.is_some() && origin.is_some() && old.origin != origin;
        let kept = if is_foreign { &Position::default() } else { old };
        let Position { cursors: moved, began, .. } = seek_in(&*job.source, table, kept, place).await?;
        // Those of the table's other jobs stay. No cursor at all means the start.
        let others = kept.cursors.clone().into_iter().filter(|_| !moved.is_empty()).collect::<Vec<_>>();
        let mut new = Position { began, ..Position::new(origin.clone(), others.into_iter().chain(moved)) };
        new.mark_choice(kept);
        // Going back puts older changes over newer rows, as the log's first part does after a snapshot.
        let goes_back = new.cursors.iter().any(|(split, cursor)| Some(cursor.offset) < old.offset(split));
        if has_snapshot && job.journal.is_some() {
            new.notes.whole_at = (goes_back || old.notes.whole_at.is_some()).then_some(Notes::NOT_FOUND_YET);
        }
        Ok::<_, Error>(new)
    };
    if dry_run {
        let old = job.target(lane).sink.position().await?;
        return resolve(&old).await.map(|new| [old, new]);
    }
    let mut opened = CommandWriter::open(job, lane).await?;
    let old = opened.position.clone();
    let mut new = resolve(&old).await?;
    // Otherwise a move past a renamed column would let it in.
    new.notes.seen_columns.clone_from(&old.notes.seen_columns);
    // The rows stay, wherever the position goes.
    new.notes.row_sources.clone_from(&old.notes.row_sources);
    new.notes.shaped_by =
        if old.cursors.is_empty() { job.target(lane).transform.digests() } else { old.notes.shaped_by.clone() };
    new.notes.has_filtered = old.notes.has_filtered;
    new.notes.defaults.awaits_rows = old.notes.defaults.awaits_rows || (old.is_unset() && opened.schema.is_some());
    opened.position = new.clone();
    opened.commit().await?;
    Ok([old, new])
}
