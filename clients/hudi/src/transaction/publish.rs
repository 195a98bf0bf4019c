//! Adds a commit or a plan to the timeline, safely even under a lease that can pass to another process at any moment.
//!
//! The writer first stores the content of the timeline file in a staging file, and then promises in the lease that it
//! will publish it. From then on the commit is certain: if the writer stalls, its successor publishes the same file.
//! The successor must not roll it back, since the stalled writer's request may still arrive.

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

/// The staging file lies beside the markers, so that whichever program ends the instant removes it with them.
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

/// Creates the timeline file, and fails if the lease has been lost.
///
/// A successor publishes the promised file before any write of its own. So if the file was missing though there are
/// later writes, it has been published and archived already. Our copy would then be the timeline's first file, and hide
/// all that was archived after it, so it is removed.
fn create(table: &Table, lease: &Lease, instant: &str, path: &str, content: impl Into<Bytes>) -> Result<()> {
    let was_missing = table.storage.put_new(path, content)?;
    let Err(lease_error) = lease.verify() else { return Ok(()) };
    if was_missing && lease.expires() {
        let timeline = table.timeline()?;
        // With several workers, later writes prove nothing. But archiving also removes the instant's other two files,
        // so ours would be the only one.
        let is_alone = timeline.write_at(instant).is_none_or(|write| write.files.len() == 1);
        if is_alone && timeline.writes().any(|later| *later.time > *instant) {
            table.storage.take_back(path)?;
        }
    }
    Err(lease_error)
}

/// Publishes the timeline file that an earlier holder of the lease has promised, unless that has been done or another
/// program has written since. Call it after taking the writer's lease.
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
