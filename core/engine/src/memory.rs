//! Divides `memory-limit`, and keeps each sink within its share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anabranch_api::{Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// What is set aside for the program, its threads and its connections, but never more than three eighths of the limit.
const PROGRAM_BYTES: usize = 96 << 20;
/// What one table of one sink holds beside its rows: schemas, a writer and a position.
const LANE_BYTES: usize = 192 << 10;

/// Shares are fixed, so that a stalled sink cannot take memory from the others. An eighth is left to the allocator.
#[derive(Debug, Clone, Copy)]
pub(super) struct Shares {
    /// An eighth for readers. While lanes catch up on feeds of their own, those take up to the allocator's eighth too.
    pub(super) reader_bytes_per_sink: usize,
    /// A quarter for decoded batches on their way, so that reading goes on during a commit.
    queue_bytes_per_sink: usize,
    /// Three eighths for the buffers of writers.
    pub(super) buffer_bytes_per_sink: usize,
    /// An eighth for caches and table services.
    pub(super) cache_bytes_per_sink: usize,
}

impl Shares {
    pub(super) fn new(limit_bytes: usize, tables: usize, sinks: usize) -> Self {
        let eighth = bytes_for_rows(limit_bytes, tables * sinks) / 8 / sinks.max(1);
        Self {
            reader_bytes_per_sink: eighth,
            queue_bytes_per_sink: 2 * eighth,
            buffer_bytes_per_sink: 3 * eighth,
            cache_bytes_per_sink: eighth,
        }
    }
}

/// Rows get at least three eighths of the limit. With less, a job would crawl and still not keep to its limit.
fn bytes_for_rows(limit_bytes: usize, lanes: usize) -> usize {
    let fixed = PROGRAM_BYTES.min(limit_bytes / 8 * 3) + lanes * LANE_BYTES;
    limit_bytes.saturating_sub(fixed).max(limit_bytes / 8 * 3)
}

/// The queue and buffer space that the lanes of one sink share.
pub(super) struct SinkMemory {
    queue: Arc<Semaphore>,
    queue_bytes: usize,
    buffered_bytes: AtomicUsize,
    buffer_bytes: usize,
    lanes: AtomicUsize,
    /// Wakes idle lanes when the buffers are full, since they may be the ones that hold the memory.
    pressure: watch::Sender<()>,
}

impl SinkMemory {
    pub(super) fn new(shares: Shares) -> Arc<Self> {
        let queue_bytes = shares.queue_bytes_per_sink.clamp(1, u32::MAX as usize);
        Arc::new(Self {
            queue: Arc::new(Semaphore::new(queue_bytes)),
            queue_bytes,
            buffered_bytes: AtomicUsize::new(0),
            buffer_bytes: shares.buffer_bytes_per_sink,
            lanes: AtomicUsize::new(0),
            pressure: watch::Sender::new(()),
        })
    }

    /// Waits for room in the queue. Something larger than the whole queue travels alone.
    pub(super) async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.queue.clone().acquire_many_owned(bytes.min(self.queue_bytes) as u32).await.map_err(Error::internal)
    }

    pub(super) fn queue_is_empty(&self) -> bool {
        self.queue.available_permits() == self.queue_bytes
    }

    /// Whether the queue is more than half full, which shows that the sink does not keep up.
    pub(super) fn queue_is_congested(&self) -> bool {
        self.queue.available_permits() < self.queue_bytes / 2
    }
}

/// One lane's part of its sink's buffers.
pub(super) struct BufferShare {
    sink: Arc<SinkMemory>,
    bytes: usize,
    pressure: watch::Receiver<()>,
}

impl BufferShare {
    pub(super) fn new(sink: &Arc<SinkMemory>) -> Self {
        sink.lanes.fetch_add(1, Relaxed);
        Self { sink: sink.clone(), bytes: 0, pressure: sink.pressure.subscribe() }
    }

    pub(super) fn set(&mut self, bytes: usize) {
        let total = self.sink.buffered_bytes.fetch_add(bytes, Relaxed) + bytes - self.bytes;
        self.sink.buffered_bytes.fetch_sub(self.bytes, Relaxed);
        if bytes > self.bytes && total > self.sink.buffer_bytes {
            self.sink.pressure.send_replace(());
        }
        self.bytes = bytes;
    }

    /// Whether the sink's buffers are full and this lane holds more than an equal part, as at least one then does.
    pub(super) fn must_spill(&self) -> bool {
        self.sink.buffered_bytes.load(Relaxed) > self.sink.buffer_bytes
            && self.bytes > self.sink.buffer_bytes / self.sink.lanes.load(Relaxed)
    }

    /// Waits until some lane has filled the sink's buffers.
    pub(super) async fn pressure(&mut self) {
        // The sender lives in `self.sink`, so this cannot fail.
        let _ = self.pressure.changed().await;
    }
}

impl Drop for BufferShare {
    fn drop(&mut self) {
        self.set(0);
        self.sink.lanes.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_program_and_each_table_take_their_part_before_the_rows() {
        let megabytes = |limit: usize, lanes| bytes_for_rows(limit << 20, lanes) >> 20;
        assert_eq!([megabytes(256, 1), megabytes(1024, 1), megabytes(1024, 600)], [159, 927, 815]);
        assert_eq!([megabytes(256, 600), megabytes(16, 10_000)], [96, 6]);
    }
}
