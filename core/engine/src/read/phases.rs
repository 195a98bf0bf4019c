//! Gives each table its source's snapshot, and then the log.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{
    Error, Event, Log, Phase, Position, ReadRequest, Reader, Result, Source, TableId, TableRead, TableSpec,
};
use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};

/// Whether a sink at `position` reads a snapshot next. Otherwise it reads the log.
pub(crate) fn reads_snapshot(source: &dyn Source, position: &Position) -> bool {
    let parts = source.capabilities();
    let follows_log = parts.log.is_some() && position.phase == Phase::Log && !position.cursors.is_empty();
    parts.snapshot.is_some() && !follows_log
}

/// Puts a sink that is about to take a snapshot into that phase.
///
/// The log's end is noted first. A change that the snapshot misses comes after it, and so is read later.
pub(crate) async fn begin(source: &dyn Source, table: &TableSpec, position: &mut Position) -> Result<()> {
    if position.phase == Phase::Log && reads_snapshot(source, position) {
        let log_end = match source.capabilities().log {
            Some(_) => seek_in(source, table, position, "latest").await?,
            None => Position::default(),
        };
        position.phase = Phase::Snapshot { log_start: log_end.cursors };
    }
    Ok(())
}

/// Whether one read can serve two sinks that are at these positions of one table.
///
/// A snapshot's rows have no order and no offsets, so a sink that is ahead could not pass over those that it has.
pub(crate) fn can_share_read(source: &dyn Source, first: &Position, second: &Position) -> bool {
    let parts = source.capabilities();
    if parts.log.is_some() && first.phase == Phase::Log && second.phase == Phase::Log {
        return parts.can_share_read.unwrap_or(Position::is_near)(first, second);
    }
    first.phase == second.phase && first.cursors == second.cursors
}

/// Finds the position in the source's log that `place` stands for. `current` is the sink's own.
pub(crate) async fn seek_in(
    source: &dyn Source,
    table: &TableSpec,
    current: &Position,
    place: &str,
) -> Result<Position> {
    match source.capabilities().seekable_log {
        Some(log) => log.seek(table, current, place).await,
        None if place == "earliest" => Ok(Position::default()),
        None => Err(Error::failed("this source can only be set back to `earliest`")),
    }
}

fn log_of(source: &dyn Source) -> Result<&dyn Log> {
    source.capabilities().log.ok_or_else(|| Error::internal("the source has no log"))
}

/// Starts a read of each table in the phase that its position is in.
pub async fn open_read(source: &Arc<dyn Source>, request: ReadRequest) -> Result<Box<dyn Reader>> {
    let (loading, following): (Vec<_>, Vec<_>) =
        request.tables.iter().cloned().partition(|table| reads_snapshot(&**source, &table.from));
    let Some(snapshot) = source.capabilities().snapshot.filter(|_| !loading.is_empty()) else {
        return log_of(&**source)?.open(request).await;
    };
    let Some(log) = source.capabilities().log else { return snapshot.open(request).await };

    let memory_bytes = request.memory_bytes / if following.is_empty() { 1 } else { 2 };
    let mut reads = SelectAll::new();
    if !following.is_empty() {
        let reader = log.open(ReadRequest { tables: following, memory_bytes, ..request.clone() }).await?;
        reads.push(events_of(reader));
    }
    let request = ReadRequest { tables: loading, memory_bytes, ..request };
    let reader = snapshot.open(request.clone()).await?;
    let load = SnapshotThenLog { source: source.clone(), reader, request: Some(request), loaded: BTreeSet::new() };
    reads.push(events_of(Box::new(load)));
    Ok(Box::new(Merged(reads)))
}

/// Reads a snapshot to its end, and then the log of the same tables.
struct SnapshotThenLog {
    source: Arc<dyn Source>,
    reader: Box<dyn Reader>,
    /// The request for the snapshot. It is taken when the log is opened.
    request: Option<ReadRequest>,
    /// The tables whose snapshot is complete. The source has stopped the others.
    loaded: BTreeSet<TableId>,
}

#[async_trait]
impl Reader for SnapshotThenLog {
    async fn next(&mut self) -> Result<Option<Event>> {
        if let Some(event) = self.reader.next().await? {
            self.loaded.extend(event.ends_snapshot.then_some(event.table));
            return Ok(Some(event));
        }
        let Some(mut request) = self.request.take() else { return Ok(None) };
        request.tables.retain_mut(|TableRead { id, from, furthest, .. }| {
            let goes_on = self.loaded.contains(id) && from.end_snapshot();
            furthest.clone_from(from);
            goes_on
        });
        if request.tables.is_empty() {
            return Ok(None);
        }
        self.reader = log_of(&*self.source)?.open(request).await?;
        self.reader.next().await
    }
}

/// Reads that run side by side. A stream keeps a call of [`Reader::next`] alive while another read has an event.
struct Merged(SelectAll<BoxStream<'static, Result<Event>>>);

#[async_trait]
impl Reader for Merged {
    async fn next(&mut self) -> Result<Option<Event>> {
        self.0.next().await.transpose()
    }
}

fn events_of(reader: Box<dyn Reader>) -> BoxStream<'static, Result<Event>> {
    stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|event| (event, reader)))).boxed()
}
