//! Gives each table its source's snapshot, and then the log.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anabranch_api::{
    Error, Event, Log, Phase, Position, ReadRequest, Reader, Result, Source, TableId, TableRead, TableSpec,
};
use async_trait::async_trait;
use futures::{
    StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use tokio::time::{Instant, sleep_until};

/// The least time between two starts of the log's read for the tables that a snapshot has loaded.
const MIN_RESTART_PAUSE: Duration = Duration::from_secs(1);
/// The pause grows to this fraction of the time that the snapshot has taken, so even a long one has few restarts.
const RESTART_PAUSE_DIVISOR: u32 = 4;

type Events = BoxStream<'static, Result<Event>>;

/// Whether a sink at `position` reads a snapshot next. Otherwise it reads the log.
pub(crate) fn reads_snapshot(source: &dyn Source, position: &Position) -> bool {
    let parts = source.capabilities();
    let follows_log = parts.log.is_some() && position.phase == Phase::Log && !position.cursors.is_empty();
    parts.snapshot.is_some() && !follows_log
}

/// Whether one read can serve two sinks that are at these positions of one table.
///
/// A snapshot's rows have no order and no offsets, so a sink that is ahead could not pass over those that it has.
/// They may go on from different places in the log, provided that the read starts after both were noted.
pub(crate) fn can_share_read(source: &dyn Source, first: &Position, second: &Position) -> bool {
    let parts = source.capabilities();
    if parts.log.is_some() && first.phase == Phase::Log && second.phase == Phase::Log {
        return parts.can_share_read.unwrap_or(Position::is_near)(first, second);
    }
    std::mem::discriminant(&first.phase) == std::mem::discriminant(&second.phase) && first.cursors == second.cursors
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
    let load = SnapshotThenLog {
        source: source.clone(),
        snapshot: Some(events_of(snapshot.open(request.clone()).await?)),
        log: None,
        request,
        loaded: BTreeMap::new(),
        has_waiting_tables: false,
        began: Instant::now(),
        may_restart_at: Instant::now(),
    };
    reads.push(events_of(Box::new(load)));
    Ok(Box::new(Merged(reads)))
}

/// Reads a snapshot, and beside it the log of the tables that it has loaded.
///
/// One read of the log serves all of those. It must go back for each table that joins, so they join in groups.
struct SnapshotThenLog {
    source: Arc<dyn Source>,
    /// Each is `None` once it has ended.
    snapshot: Option<Events>,
    log: Option<Events>,
    /// The request for the snapshot.
    request: ReadRequest,
    /// The tables whose snapshot is complete, and how far their log has been read.
    loaded: BTreeMap<TableId, TableRead>,
    /// Some of them are not in the log's read yet.
    has_waiting_tables: bool,
    began: Instant,
    may_restart_at: Instant,
}

impl SnapshotThenLog {
    fn note_loaded(&mut self, id: TableId) {
        let Some(mut table) = self.request.tables.iter().find(|table| table.id == id).cloned() else { return };
        if table.from.end_snapshot() {
            table.furthest.clone_from(&table.from);
            self.loaded.insert(id, table);
            self.has_waiting_tables = true;
        }
    }

    fn note_progress(&mut self, event: &Event) {
        let has_records = event.hazard.is_none() && event.outage.is_none();
        if let Some(table) = self.loaded.get_mut(&event.table).filter(|_| has_records) {
            table.from.advance(&event.split, &event.end);
            table.furthest.advance(&event.split, &event.end);
        }
    }

    async fn restart_log(&mut self) -> Result<()> {
        self.log = None;
        let memory_bytes = self.request.memory_bytes / if self.snapshot.is_some() { 2 } else { 1 };
        let request =
            ReadRequest { tables: self.loaded.values().cloned().collect(), memory_bytes, ..self.request.clone() };
        self.log = Some(events_of(log_of(&*self.source)?.open(request).await?));
        self.has_waiting_tables = false;
        self.may_restart_at = Instant::now() + MIN_RESTART_PAUSE.max(self.began.elapsed() / RESTART_PAUSE_DIVISOR);
        Ok(())
    }
}

#[async_trait]
impl Reader for SnapshotThenLog {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if self.has_waiting_tables && (self.snapshot.is_none() || self.may_restart_at <= Instant::now()) {
                self.restart_log().await?;
            }
            tokio::select! {
                biased;
                () = sleep_until(self.may_restart_at), if self.has_waiting_tables => {}
                Some(event) = next_of(&mut self.log) => match event.transpose()? {
                    Some(event) => {
                        self.note_progress(&event);
                        return Ok(Some(event));
                    }
                    None => self.log = None,
                },
                Some(event) = next_of(&mut self.snapshot) => match event.transpose()? {
                    Some(event) => {
                        if event.ends_snapshot {
                            self.note_loaded(event.table);
                        }
                        return Ok(Some(event));
                    }
                    None => self.snapshot = None,
                },
                else => return Ok(None),
            }
        }
    }
}

/// Returns `None` if there is no such read. It is safe to cancel.
async fn next_of(read: &mut Option<Events>) -> Option<Option<Result<Event>>> {
    Some(read.as_mut()?.next().await)
}

/// Reads that run side by side. A stream keeps a call of [`Reader::next`] alive while another read has an event.
struct Merged(SelectAll<Events>);

#[async_trait]
impl Reader for Merged {
    async fn next(&mut self) -> Result<Option<Event>> {
        self.0.next().await.transpose()
    }
}

fn events_of(reader: Box<dyn Reader>) -> Events {
    stream::try_unfold(reader, async |mut reader| Ok(reader.next().await?.map(|event| (event, reader)))).boxed()
}
