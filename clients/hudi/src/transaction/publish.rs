//! Adds a commit or a plan to the timeline, safely even under a lease that can pass to another process at any moment.
//!
//! The writer stages the timeline file and promises it in the lease. From then on it is certain: a successor publishes
//! the same file, rather than undo or overlook what the first may be about to publish.

use anabranch_api::Result;
use anabranch_storage::{Lease, join};
use bytes::Bytes;

use super::markers;
use crate::{
    format::{
        names,
        timeline::{Author, State, Timeline},
    },
    table::Table,
};

/// Beside the markers, so that it goes with them, whichever program ends the instant.
fn staged_path(instant: &str) -> String {
    join(&markers::folder(instant), "anabranch-promised")
}

pub(crate) fn record(
    table: &Table,
    lease: &Lease,
    timeline: &mut Timeline,
    (instant, action, state): (&str, &str, State),
    content: Vec<u8>,
) -> Result<()> {
    if lease.expires() {
        table.storage.put(&staged_path(instant), content.clone())?;
    }
    timeline.record_with(instant, action, state, Author::Writer, |path| {
        lease.promise(path)?;
        create(table, lease, instant, path, content)
    })
}

/// A successor adds the file before any write of its own. So if it was missing though there are later writes, it has
/// been archived since, and at the start of the timeline it would hide all that was archived after it.
fn create(table: &Table, lease: &Lease, instant: &str, path: &str, content: impl Into<Bytes>) -> Result<()> {
    let was_missing = table.storage.put_new(path, content)?;
    let Err(lease_error) = lease.verify() else { return Ok(()) };
    if was_missing && lease.expires() {
        let timeline = table.timeline()?;
        // Beside other workers a commit has later writes in any case, but archiving removes its other states too.
        let is_alone = timeline.write_at(instant).is_none_or(|write| write.files.len() == 1);
        if is_alone && timeline.writes().any(|later| *later.time > *instant) {
            table.storage.take_back(path)?;
        }
    }
    Err(lease_error)
}

/// Keeps the promise of an earlier holder of the lease, unless it has been kept or another program has written since.
pub fn keep_promise(table: &Table, lease: &Lease) -> Result<()> {
    let Some(path) = lease.note() else { return Ok(()) };
    let name = names::of_path(&path);
    let instant = name.split(['.', '_']).next().unwrap_or_default();
    let timeline = table.timeline()?;
    let is_open = match timeline.writes().next_back() {
        Some(last) if last.is_compaction() || last.is_completed() => *last.time < *instant,
        last => last.is_some_and(|last| last.time == instant),
    };
    // Other workers' writes may have begun after it, but none can have completed after it.
    let completion = name.split('.').next().and_then(|times| Some(times.split_once('_')?.1));
    let is_among_open = timeline.write_at(instant).is_some_and(|write| !write.is_completed())
        && completion > timeline.newest_first().first().and_then(|last| last.completion.as_deref());
    let is_last_plan = name.contains(".compaction.") && timeline.writes().all(|write| *write.time < *instant);
    if (is_open || is_among_open || is_last_plan)
        && let Some(content) = table.storage.get_if_present(&staged_path(instant))?
    {
        create(table, lease, instant, &join(Timeline::folder(table.definition.version), name), content)?;
        tracing::info!("{}: added {name}, which the last writer had promised", table.storage.location());
    }
    Ok(())
}
