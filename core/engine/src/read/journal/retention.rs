//! Deletes the segments that every sink has passed, and the oldest ones beyond the size limit.

use std::{collections::VecDeque, time::Duration};

use anabranch_api::Result;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::{Journal, index::cursor_in};
use crate::run::Run;

const PERIOD: Duration = Duration::from_secs(1);
/// A segment stays for this many periods after the sinks have passed it, since `verify` may be following the journal.
const PERIODS_OF_GRACE: usize = 10;

/// Runs until `stop`, and once more then, since a bounded run commits at its end.
pub(super) async fn enforce(journal: &Journal, run: &Run, stop: &CancellationToken) {
    let mut has_warned = false;
    let mut needed = VecDeque::new();
    while !stop.is_cancelled() {
        stop.run_until_cancelled(sleep(PERIOD)).await;
        needed.truncate(if stop.is_cancelled() { 0 } else { PERIODS_OF_GRACE });
        needed.push_front(oldest_needed(journal, run));
        let outcome = delete_old_segments(journal, needed.iter().copied().min().unwrap_or(0)).await;
        if let (Err(error), false) = (&outcome, has_warned) {
            tracing::warn!("the journal may outgrow its limit: {}", error.message());
        }
        has_warned = outcome.is_err();
    }
}

/// The lowest offset that a lane may still ask for.
///
/// A lane that has not opened, or has no cursor yet, needs all of its table. One that has stopped keeps its position.
fn oldest_needed(journal: &Journal, run: &Run) -> u64 {
    let index = &journal.state.borrow().index;
    let mut oldest = index.end;
    for table in run.tables() {
        for sink in 0..table.targets.len() {
            let lane = run.options.progress.lane(&run.job, &table, sink);
            let cursor = lane.durable().as_ref().and_then(|durable| cursor_in(durable.position()).cloned());
            let cursor = cursor.filter(|cursor| cursor.resume.as_ref() == Some(&index.manifest.id));
            oldest = oldest.min(cursor.map_or(index.since(&table.spec.name), |cursor| cursor.offset));
        }
    }
    oldest
}

/// The last segment always stays, since it has the resume token.
async fn delete_old_segments(journal: &Journal, oldest_needed: u64) -> Result<()> {
    let segments = Vec::from(journal.state.borrow().index.segments.clone());
    let mut total_bytes: u64 = segments.iter().map(|segment| segment.bytes).sum();
    for (segment, next) in segments.iter().zip(segments.iter().skip(1)) {
        if next.first > oldest_needed && total_bytes <= journal.settings.limit_bytes {
            break;
        }
        journal.settings.store.delete(segment.first).await?;
        journal.state.send_modify(|state| {
            let kept = &mut state.index.segments;
            kept.drain(..kept.partition_point(|kept| kept.first < next.first));
        });
        total_bytes -= segment.bytes;
    }
    Ok(())
}
