//! Finds the stretch of the log that overlaps a snapshot.
//!
//! It begins at the log's end before the first row is read, and ends at the log's end after the last one. A lane that
//! has passed it holds the source's rows as of its position, and is *whole*.

use anabranch_api::{Notes, Phase, Position, Result};

use super::{command::Commands, context::Lane, output::Output, overlap::Overlap};
use crate::{
    progress::Side,
    read::phases::{reads_snapshot, seek_in},
    retry::Retry,
};

/// Puts a lane that is about to take a snapshot into that phase. Returns false if it is told to stop first.
///
/// The log's end is noted first. A change that the snapshot misses comes after it, and so is read later.
pub(super) async fn begin_snapshot(output: &mut Output<'_>, commands: &mut Commands) -> Result<bool> {
    let source = &*output.lane.run.job.source;
    if output.position.phase == Phase::Log && reads_snapshot(source, &output.position) {
        let log_end = match source.capabilities().log {
            Some(_) => find_latest(output.lane, &output.position, commands).await?,
            None => Some(Position::default()),
        };
        let Some(log_end) = log_end else { return Ok(false) };
        output.position.phase = Phase::Snapshot { log_start: log_end.cursors };
    }
    Ok(true)
}

/// Goes on to the log after a snapshot's last event, if the source has a log. Returns whether it has.
pub(super) fn end_snapshot(output: &mut Output<'_>) -> bool {
    let has_log = output.position.end_snapshot();
    if has_log && output.lane.run.job.journal.is_some() {
        output.position.notes.whole_at = Some(Notes::NOT_FOUND_YET);
        output.overlap = Overlap::at(&output.position);
    }
    has_log
}

/// Finds the offset from which the table is whole, if that is not known, and forgets it once the lane is there.
pub(super) async fn review(output: &mut Output<'_>, commands: &mut Commands) -> Result<()> {
    if output.position.notes.whole_at == Some(Notes::NOT_FOUND_YET)
        && let Some(latest) = find_latest(output.lane, &output.position, commands).await?
    {
        let whole_at = offset_in_journal(&latest);
        output.position.notes.whole_at = Some(whole_at);
        output.overlap.end_at(whole_at);
    }
    let offset = offset_in_journal(&output.position);
    if output.position.notes.whole_at.take_if(|whole_at| *whole_at <= offset).is_some() {
        output.note_change();
        output.is_urgent = true;
    }
    Ok(())
}

/// The journal is one split.
fn offset_in_journal(position: &Position) -> u64 {
    position.cursors.values().next().map_or(0, |cursor| cursor.offset)
}

async fn find_latest(lane: &Lane, position: &Position, commands: &mut Commands) -> Result<Option<Position>> {
    ask_source(lane, commands, || seek_in(&*lane.run.job.source, &lane.table.spec, position, "latest")).await
}

/// Waits out the source's outages, so that they cost the lane no writer. Returns `None` if it is told to stop.
pub(super) async fn ask_source<T, Answer: Future<Output = Result<T>>>(
    lane: &Lane,
    commands: &mut Commands,
    ask: impl Fn() -> Answer,
) -> Result<Option<T>> {
    let attempts = async {
        let mut retry = Retry::new(lane.run.options.once);
        loop {
            match ask().await {
                Ok(answer) => {
                    lane.progress.record_recovery(Side::Source);
                    return Ok(answer);
                }
                Err(error) => {
                    lane.progress.record_outage(Side::Source, &error);
                    retry.pause(&lane.name(), error).await?;
                }
            }
        }
    };
    commands.unless_stopped(attempts).await.transpose()
}
