//! Keeps a truncate of one source table from deleting the rows of others that came in the same stream.
//!
//! While a job applies truncates, the position notes the source tables of the rows. For rows that were written
//! otherwise, the source's earlier records are read again, once, when a truncate is met.

use anabranch_api::{Error, Event, Position, ReadRequest, RecordId, Result, RowSource, TableRead};

use super::{context::Lane, output::Output};
use crate::read::phases::{open_read, seek_in};

/// Notes the sources of the event's records up to and including the offset `last`.
pub(super) fn note(output: &mut Output<'_>, event: &Event, last: u64) {
    let noted = &mut output.position.notes.row_sources;
    let Some(sources) = &event.row_sources else {
        noted.is_complete = false;
        return;
    };
    noted.is_complete |= !output.guard.has_table();
    for (_, source) in sources.iter().filter(|(offset, _)| *offset <= last) {
        noted.note(source);
    }
}

/// Returns the error with which the table must stop, unless all of its rows are from the table that is emptied `at`
/// this record.
pub(super) async fn check_truncate(output: &mut Output<'_>, event: &Event, at: &RecordId) -> Result<Option<Error>> {
    let noted = &output.position.notes.row_sources;
    // Where no record names a table, nothing can tell two apart.
    if event.row_sources.is_none() || noted.met().is_empty() || !output.guard.has_table() {
        return Ok(None);
    }
    let is_known = noted.is_complete || noted.two().is_some();
    let is_known = is_known || note_earlier(output.lane, &mut output.position).await?;
    let noted = &mut output.position.notes.row_sources;
    if let Some([first, second]) = noted.two() {
        let cause = format!(
            "one of the source tables that the table merges was truncated or dropped; they include `{first}` and \
             `{second}`"
        );
        let hint = "write to a new table from a fresh snapshot, or set `on-truncate: skip` and keep the sinks' rows";
        return Ok(Some(Error::blocked(at.clone(), cause).with_hint(hint)));
    }
    // A table that is bound to one source table has refused the rows of any other.
    let is_bound = event.source_table.is_some();
    let has_own_topic = noted.met().iter().any(|source| is_own_topic(&at.split.stream, source));
    if !is_known && !is_bound && !has_own_topic {
        let cause = "a source table was truncated or dropped, and the earlier records that would tell whether all rows \
                     are from it are gone";
        let hint = "if they all are, write to a new table, which needs none of those records; else set `on-truncate: \
                    skip` and keep the sinks' rows";
        return Ok(Some(Error::blocked(at.clone(), cause).with_hint(hint)));
    }
    // The rows of unknown origin are about to go.
    noted.is_complete = true;
    Ok(None)
}

/// Notes the sources of the records before `position`. Returns whether the source still has all of those.
async fn note_earlier(lane: &Lane, position: &mut Position) -> Result<bool> {
    tracing::info!("{}: reading the earlier records, to see whether all rows are from one source table", lane.name());
    let job = &lane.run.job;
    let mut reached = seek_in(&*job.source, &lane.table.spec, position, "earliest").await?;
    let has_start = reached.cursors.iter().all(|(_, cursor)| cursor.offset == 0);
    let request = ReadRequest {
        tables: vec![TableRead::new(lane.table_id, reached.clone())],
        specs: job.specs(),
        until: Some(position.clone()),
        memory_bytes: lane.run.shares().cache_bytes_per_sink,
        sets_aside: true,
    };
    let mut reader = open_read(&job.source, request).await?;
    while position.notes.row_sources.two().is_none()
        && let Some(event) = reader.next().await?
    {
        let until = position.offset(&event.split).unwrap_or(0);
        for (_, source) in event.row_sources.iter().flatten().filter(|(offset, _)| *offset < until) {
            position.notes.row_sources.note(source);
        }
        reached.advance(&event.split, &event.end);
    }
    let has_end = position.cursors.iter().all(|(split, cursor)| reached.offset(split).unwrap_or(0) >= cursor.offset);
    Ok(has_start && has_end)
}

/// Whether the topic has the name that Debezium or Canal gives to that of this one table: it ends in the table's
/// database or schema, and its name.
fn is_own_topic(topic: &str, source: &RowSource) -> bool {
    let RowSource::Table(name) = source else { return false };
    let mut parts = name.rsplit('.');
    let (Some(table), Some(holder)) = (parts.next(), parts.next()) else { return false };
    ['.', '_'].iter().any(|joint| format!(".{topic}").ends_with(&format!(".{holder}{joint}{table}")))
}
