//! The buffer, the flushes under way, and the checkpoint: what a writer shares with its timer.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{Error, Position, Result};
use anabranch_client_hbase::cell_bytes;
use tokio::{
    sync::{Mutex, Notify},
    task::JoinSet,
    time::Instant,
};
use tokio_util::sync::CancellationToken;

use super::{
    buffer::Buffer,
    clock::Clock,
    flush::{self, Columns, Failure, Flush, InFlight},
};
use crate::{
    checkpoint::{Record, SampledWrite, State},
    table::HBaseTable,
};

const IDLE_CHECK_INTERVAL: Duration = Duration::from_secs(60);

pub(super) struct Pipeline {
    pub(super) table: Arc<HBaseTable>,
    pub(super) state: State,
    pub(super) columns: Arc<Columns>,
    pub(super) clock: Clock,
    pub(super) buffer: Buffer,
    filling: Filling,
    /// Tells the timer that the buffer has a first change.
    started: Arc<Notify>,
    /// The flushes that are under way, oldest first.
    flights: Vec<InFlight>,
    tasks: JoinSet<()>,
    failure: Failure,
    /// The timestamp of the first flush since the last checkpoint.
    pub(super) first_flush_ms: Option<i64>,
    last_flush_at: Instant,
    /// The writes that were sampled since the last checkpoint, oldest first.
    pub(super) new_samples: Vec<SampledWrite>,
    /// The shortest time to live that our families had when the writer began.
    pub(super) family_ttl: Option<Duration>,
    /// The engine's count of flushes, for its metric.
    flushes: Arc<AtomicU64>,
}

/// What has been buffered since the last flush, as the flush triggers count it.
#[derive(Default)]
struct Filling {
    changes: u32,
    cell_bytes: usize,
    since: Option<Instant>,
}

impl Pipeline {
    pub(super) fn new(
        table: Arc<HBaseTable>,
        state: State,
        floor_ms: i64,
        family_ttl: Option<Duration>,
        failure: Failure,
        flushes: Arc<AtomicU64>,
    ) -> Self {
        Self {
            columns: Arc::new(Columns::new(&state.record, &table.settings)),
            clock: Clock::starting_above(floor_ms, table.now_ms.clone()),
            table,
            state,
            buffer: Buffer::default(),
            filling: Filling::default(),
            started: Arc::default(),
            flights: Vec::new(),
            tasks: JoinSet::new(),
            failure,
            first_flush_ms: None,
            last_flush_at: Instant::now(),
            new_samples: Vec::new(),
            family_ttl,
            flushes,
        }
    }

    /// Flushes when the interval has passed, even if no batch arrives. While there is nothing to flush, it checks the
    /// table for truncation.
    pub(super) async fn run_timer(pipeline: Arc<Mutex<Self>>) {
        let started = pipeline.lock().await.started.clone();
        loop {
            let mut this = pipeline.lock().await;
            match this.deadline() {
                Some(deadline) if deadline <= Instant::now() => {
                    if let Err(error) = this.flush().await {
                        return flush::fail(&this.failure, error);
                    }
                }
                Some(deadline) => {
                    drop(this);
                    tokio::time::sleep_until(deadline).await;
                }
                None => {
                    drop(this);
                    if tokio::time::timeout(IDLE_CHECK_INTERVAL, started.notified()).await.is_err() {
                        let mut this = pipeline.lock().await;
                        if let Err(error) = this.check_idle_table().await {
                            return flush::fail(&this.failure, error);
                        }
                    }
                }
            }
        }
    }

    fn deadline(&self) -> Option<Instant> {
        let interval = self.table.settings.options.buffer_flush_interval();
        self.filling.since.filter(|_| !interval.is_zero())?.checked_add(interval)
    }

    /// Counts a change that was just buffered. Returns whether a trigger has been reached.
    pub(super) fn count(&mut self, cell_bytes: usize) -> bool {
        let filling = &mut self.filling;
        let options = &self.table.settings.options;
        if filling.since.is_none() {
            filling.since = Some(Instant::now());
            self.started.notify_one();
        }
        filling.changes = filling.changes.saturating_add(1);
        filling.cell_bytes += cell_bytes;
        let reached = |count: u64, limit: u64| limit > 0 && count >= limit;
        reached(filling.changes.into(), options.buffer_flush_max_rows().into())
            || reached(filling.cell_bytes as u64, options.buffer_flush_max_size())
    }

    /// Whether a put of this size, folded into the buffered cells of its row, might make the row too large to send.
    pub(super) fn might_outgrow(&self, key: &[u8], put_bytes: usize) -> bool {
        let room = self.table.settings.max_row_bytes.0.saturating_sub(put_bytes);
        let size = |(slot, value): (u32, &[u8])| Some(cell_bytes(key.len(), self.columns.of(slot)?, value.len()));
        self.filling.cell_bytes > room
            && self.buffer.get(key).is_some_and(|row| row.cells().filter_map(size).sum::<usize>() > room)
    }

    /// A flush holds its cells a second time, as the calls that carry them.
    pub(super) fn memory_bytes(&self) -> usize {
        let under_way = self.flights.iter().filter(|flight| !flight.ended.is_cancelled());
        self.buffer.memory_bytes() + under_way.map(|flight| flight.memory_bytes).sum::<usize>()
    }

    /// The sealed buffers that HBase may not have yet, oldest first.
    pub(super) fn unconfirmed(&self) -> Result<Vec<Arc<Buffer>>> {
        let buffers = self.flights.iter().filter_map(|flight| flight.buffer.upgrade()).collect();
        self.check().map(|()| buffers)
    }

    pub(super) fn check(&self) -> Result<()> {
        flush::check(&self.failure)
    }

    /// Whether other workers write the table too.
    pub(super) fn is_shared(&self) -> bool {
        self.state.ownership.splits.is_some()
    }

    /// Whether HBase has every flush, and the last began at least this long ago.
    pub(super) fn has_been_idle_for(&self, time: Duration) -> bool {
        let has_ended = self.flights.iter().all(|flight| flight.ended.is_cancelled());
        has_ended && self.last_flush_at.elapsed() >= time && self.check().is_ok()
    }

    /// Seals the buffer and starts to send it, as soon as `sink.parallelism` allows.
    pub(super) async fn flush(&mut self) -> Result<()> {
        if !self.buffer.is_empty() {
            self.await_at_most(self.table.settings.options.parallelism() as usize - 1).await?;
            self.check_table_before_flush().await?;
            let timestamp = self.next_timestamp().await?;
            self.sample_buffer(timestamp).await?;
            self.last_flush_at = Instant::now();
            let buffer = Arc::new(std::mem::take(&mut self.buffer));
            let ended = CancellationToken::new();
            let memory_bytes = buffer.memory_bytes() + self.filling.cell_bytes;
            let flight = InFlight { buffer: Arc::downgrade(&buffer), ended: ended.clone(), memory_bytes };
            let table = self.table.clone();
            let columns = self.columns.clone();
            let failure = self.failure.clone();
            self.tasks
                .spawn(Flush { table, columns, buffer, timestamp, earlier: self.flights.clone(), failure }.run(ended));
            self.flights.push(flight);
            self.flushes.fetch_add(1, Relaxed);
            self.first_flush_ms.get_or_insert(timestamp);
        }
        self.filling = Filling::default();
        Ok(())
    }

    /// Returns once HBase has acknowledged every change so far.
    pub(super) async fn drain(&mut self) -> Result<()> {
        self.flush().await?;
        self.await_at_most(0).await
    }

    async fn await_at_most(&mut self, flushes: usize) -> Result<()> {
        while self.tasks.len() > flushes && self.check().is_ok() {
            if let Some(Err(panic)) = self.tasks.join_next().await {
                flush::fail(&self.failure, Error::internal(panic));
            }
        }
        self.flights.retain(|flight| !flight.ended.is_cancelled());
        self.check()
    }

    /// The timestamp for the next flush. The stored ceiling is raised first if need be, since the next writer starts
    /// above that.
    pub(super) async fn next_timestamp(&mut self) -> Result<i64> {
        if !self.clock.is_set() {
            self.set_clock().await?;
        }
        let timestamp = self.clock.next().await;
        if timestamp > self.state.record.ceiling_ms {
            self.update(|record, clock| record.ceiling_ms = clock.new_ceiling_ms()).await?;
        }
        Ok(timestamp)
    }

    async fn set_clock(&mut self) -> Result<()> {
        let settings = &self.table.settings;
        // A table that has no family of ours gets no cell either.
        let Some(family) = self.state.record.layout.families(&settings.mapping).pop_first() else { return Ok(()) };
        self.clock.set(&self.table, family).await?;
        let Some(time) = self.clock.stuck_ahead() else { return Ok(()) };
        let cause = format!("a run with a wrong clock has stamped the table `{}` up to {time}", settings.name);
        let way_out =
            "stop the job and truncate the table; `anabranch run --once` then fills it again at the right time";
        if self.is_shared() {
            return Err(Error::failed(format!("{cause}, and workers cannot keep their order there")).with_hint(way_out));
        }
        tracing::warn!(
            "{cause}. New cells are stamped later still, so that they count, but they expire late and hide what other \
             programs write. To end that, {way_out}"
        );
        Ok(())
    }

    /// Stores a change to the record, with the position as it was.
    pub(super) async fn update(&mut self, change: impl FnOnce(&mut Record, &Clock)) -> Result<()> {
        change(&mut self.state.record, &self.clock);
        self.columns = Arc::new(Columns::new(&self.state.record, &self.table.settings));
        self.table.save(&self.state).await
    }

    pub(super) async fn commit(&mut self, position: Position) -> Result<()> {
        self.drain().await?;
        if self.first_flush_ms.is_some() {
            self.state.record.sampled_writes = self.check_table().await?;
            self.state.record.has_rows = true;
            self.first_flush_ms = None;
            self.new_samples.clear();
            if self.is_shared() {
                // Once this position is stored, another worker may go on with the same keys, and its timestamps must be
                // higher than ours.
                self.clock.outwait_lead().await;
            }
        }
        self.state.position = position;
        self.state.record.is_behind = false;
        // Nothing is under way now, so a writer that follows need not start ahead of the clock.
        self.update(|record, clock| (record.committed_ms, record.ceiling_ms) = (clock.last_ms(), clock.last_ms())).await
    }
}
