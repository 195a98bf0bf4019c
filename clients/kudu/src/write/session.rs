//! Buffers a table's operations, and decides when they are sent.

use std::{
    collections::BTreeMap,
    ops::Range,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_client_common::lock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    task::AbortHandle,
    time::{Instant, sleep_until},
};

use super::{Deletion, Operation, Prepared, WriteFailure, WriterEpoch, batch::WriteBatch, pipeline::Pipeline};
use crate::{Error, Result, Table, Timestamp};

/// Far below what a server takes in one call.
const BUFFER_BYTES: usize = 4 << 20;
/// How much may be under way in the background before the caller waits.
const BUFFERS_UNDER_WAY: usize = 8;
const BYTES_UNDER_WAY: usize = 16 << 20;
/// The epoch is not renewed before a timed flush, so the flush must happen well within its lifetime.
const LONGEST_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Debug, Clone, Copy, Default, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum FlushMode {
    /// When the buffer is full, after `writer.flushInterval` and at a checkpoint, with several calls under way.
    #[default]
    AutoFlushBackground,
    /// Each in a call of its own, after the last one's reply. The slowest by far.
    AutoFlushSync,
    /// Only when the buffer is full and at a checkpoint, and then the job waits for the replies.
    ManualFlush,
}

#[derive(Debug, Clone, Copy)]
pub struct SessionOptions {
    /// In every mode a full buffer is sent, and the first row error ends the session.
    pub flush_mode: FlushMode,
    /// The longest that an operation waits in the buffer, in the background mode.
    pub flush_interval: Duration,
    /// The operations that fill the buffer, over all tablets.
    pub buffer_operations: usize,
    /// The time limit for each call, including its retries.
    pub timeout: Duration,
    /// The servers' `--max_cell_size_bytes`.
    pub max_cell_bytes: usize,
    /// Never sends a delete in one call with an earlier write to its key, so that the table's history holds each
    /// deleted row's last values. See [`Session::take_deletions`].
    pub keeps_deleted_rows: bool,
}

/// Writes to one table, in order for each key. Dropping it discards what has not been sent.
///
/// `T` is a tag that the caller gives with each row, and gets back with a row's error.
pub struct Session<T> {
    options: SessionOptions,
    pipeline: Arc<Pipeline<T>>,
    buffer: Arc<Mutex<Buffer<T>>>,
    timer: Option<AbortHandle>,
}

struct Buffer<T> {
    batches: BTreeMap<usize, WriteBatch<T>>,
    operations: usize,
    bytes: usize,
    flushes: u64,
    /// When the first operation came.
    since: watch::Sender<Option<Instant>>,
}

impl Table {
    /// Starts a session, without any I/O. A write of an earlier session that failed may still be applied, until its
    /// epoch is [fenced](WriterEpoch::fence_predecessors).
    pub fn session<T: Copy + Send + Sync + 'static>(&self, epoch: &WriterEpoch, options: SessionOptions) -> Session<T> {
        let pipeline = Pipeline::new(self.clone(), epoch.clone(), options.timeout);
        let (since, waiting) = watch::channel(None);
        let buffer =
            Arc::new(Mutex::new(Buffer { batches: BTreeMap::new(), operations: 0, bytes: 0, flushes: 0, since }));
        let timer = matches!(options.flush_mode, FlushMode::AutoFlushBackground).then(|| {
            tokio::spawn(flush_on_time(pipeline.clone(), buffer.clone(), waiting, options.flush_interval))
                .abort_handle()
        });
        Session { options, pipeline, buffer, timer }
    }
}

impl<T: Copy + Send + Sync + 'static> Session<T> {
    /// Takes the rows, unless any of them is [refused](WriteFailure::Refused).
    pub async fn apply(&mut self, rows: &Prepared, tag: impl Fn(usize) -> T) -> Result<(), WriteFailure<T>> {
        if !Arc::ptr_eq(&rows.table.0, &self.pipeline.table.0) {
            return Err(WriteFailure::Call(Error::invalid("the rows were prepared for another table")));
        }
        if let Some(refusal) = rows.refusal(self.options.max_cell_bytes) {
            return Err(WriteFailure::Refused(refusal));
        }
        let (limit, under_way) = match self.options.flush_mode {
            FlushMode::AutoFlushBackground => (self.options.buffer_operations, BUFFERS_UNDER_WAY),
            FlushMode::AutoFlushSync => (1, 0),
            FlushMode::ManualFlush => (self.options.buffer_operations, 0),
        };
        let mut left = 0..rows.operations.len();
        while !left.is_empty() {
            self.fill(rows, &mut left, limit, &tag);
            let most = limit.saturating_mul(under_way);
            self.pipeline.wait_until(|state| state.operations <= most && state.bytes <= BYTES_UNDER_WAY).await?;
        }
        Ok(())
    }

    /// Buffers rows up to and including the first one that causes a batch to be sent.
    fn fill(&self, rows: &Prepared, left: &mut Range<usize>, limit: usize, tag: impl Fn(usize) -> T) {
        let buffer = &mut *lock(&self.buffer);
        let columns = &rows.table.definition().columns;
        for row in left {
            let Some(tablet) = rows.destination(row) else { continue };
            let batch = buffer.batches.entry(tablet).or_insert_with(|| WriteBatch::new(columns));
            let mut has_sent = false;
            if self.options.keeps_deleted_rows {
                let hash = rows.key_hash(row);
                if rows.operations[row] != Operation::Delete {
                    batch.written.insert(hash);
                } else {
                    if batch.written.contains(&hash) {
                        buffer.bytes -= batch.rows.size_bytes();
                        self.pipeline.submit(tablet, std::mem::replace(batch, WriteBatch::new(columns)));
                        has_sent = true;
                    }
                    batch.deleted.push(hash);
                }
            }
            let before = batch.rows.size_bytes();
            batch.push(rows, row, tag(row));
            buffer.bytes += batch.rows.size_bytes() - before;
            buffer.operations += 1;
            if buffer.operations >= limit || buffer.bytes >= BUFFER_BYTES {
                return buffer.send(&self.pipeline);
            }
            if buffer.operations == 1 {
                buffer.since.send_replace(Some(Instant::now()));
            }
            if has_sent {
                return;
            }
        }
    }

    /// Returns once every operation so far is acknowledged.
    pub async fn flush(&mut self) -> Result<(), WriteFailure<T>> {
        lock(&self.buffer).send(&self.pipeline);
        self.pipeline.wait_until(|state| state.operations == 0).await
    }

    /// Returns when a call in the background has failed. May be cancelled.
    pub async fn failure(&self) -> WriteFailure<T> {
        loop {
            if let Err(failure) = self.pipeline.wait_until(|_| false).await {
                return failure;
            }
        }
    }

    /// The memory held for what is not yet acknowledged.
    pub fn buffered_bytes(&self) -> usize {
        let open = lock(&self.buffer).batches.values().map(WriteBatch::memory_bytes).sum::<usize>();
        open + lock(&self.pipeline.state).memory_bytes
    }

    /// The first time at which a snapshot holds every acknowledged write of this session, if there is any.
    pub fn after_writes(&self) -> Option<Timestamp> {
        lock(&self.pipeline.state).latest_write.map(|latest| Timestamp(latest.0.saturating_add(1)))
    }

    /// How often the buffer has been sent since the last call.
    pub fn take_flushes(&mut self) -> u64 {
        std::mem::take(&mut lock(&self.buffer).flushes)
    }

    /// With [`SessionOptions::keeps_deleted_rows`], the deletes that were acknowledged since the last call.
    pub fn take_deletions(&mut self) -> Vec<Deletion> {
        std::mem::take(&mut lock(&self.pipeline.state).deletions)
    }
}

impl<T> Drop for Session<T> {
    fn drop(&mut self) {
        lock(&self.pipeline.state).is_dropped = true;
        self.timer.iter().for_each(AbortHandle::abort);
    }
}

impl<T: Copy + Send + Sync + 'static> Buffer<T> {
    fn send(&mut self, pipeline: &Arc<Pipeline<T>>) {
        std::mem::take(&mut self.batches).into_iter().for_each(|(tablet, batch)| pipeline.submit(tablet, batch));
        self.flushes += u64::from(self.operations > 0);
        self.operations = 0;
        self.bytes = 0;
        // The timer is not notified, and sees the change when it next wakes. That saves a wake-up for every buffer.
        self.since.send_if_modified(|since| {
            *since = None;
            false
        });
    }
}

async fn flush_on_time<T: Copy + Send + Sync + 'static>(
    pipeline: Arc<Pipeline<T>>,
    buffer: Arc<Mutex<Buffer<T>>>,
    mut waiting: watch::Receiver<Option<Instant>>,
    interval: Duration,
) {
    while let Ok(Some(since)) = waiting.wait_for(Option::is_some).await.map(|since| *since) {
        sleep_until(since + interval.min(LONGEST_INTERVAL)).await;
        let mut buffer = lock(&buffer);
        if *buffer.since.borrow() == Some(since) {
            buffer.send(&pipeline);
        }
    }
}
