//! Divides what `memory-limit` leaves for rows, and keeps each sink within its share.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use anabranch_api::{Error, Result, memory::bytes_for_rows};
use tokio::sync::{Mutex, OwnedSemaphorePermit, Semaphore, watch};

/// Sinks have equal shares, so that a stalled one cannot take memory from the others. An eighth is left to the
/// allocator.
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
    /// One writer's part of that.
    pub(super) cache_bytes_per_lane: usize,
}

impl Shares {
    pub(super) fn new(limit_bytes: usize, tables: usize, sinks: usize) -> Self {
        let eighth = bytes_for_rows(limit_bytes, sinks, tables * sinks) / 8 / sinks.max(1);
        Self {
            reader_bytes_per_sink: eighth,
            queue_bytes_per_sink: 2 * eighth,
            buffer_bytes_per_sink: 3 * eighth,
            cache_bytes_per_sink: eighth,
            cache_bytes_per_lane: eighth / tables.max(1),
        }
    }
}

/// The queue and buffer space that the lanes of one sink share.
pub(super) struct SinkMemory {
    queue: Arc<Semaphore>,
    reserving: Mutex<()>,
    /// The permits that exist, free or not.
    queue_bytes: AtomicUsize,
    /// What the queue is to shrink to, as its permits come back.
    queue_limit_bytes: AtomicUsize,
    buffered_bytes: AtomicUsize,
    buffer_bytes: AtomicUsize,
    cache_bytes_per_lane: AtomicUsize,
    lanes: AtomicUsize,
    /// Wakes idle lanes when the buffers are full or the shares shrink, since they may hold the memory.
    pressure: watch::Sender<()>,
}

impl SinkMemory {
    pub(super) fn new(shares: Shares) -> Arc<Self> {
        let queue_bytes = shares.queue_bytes_per_sink.clamp(1, u32::MAX as usize);
        Arc::new(Self {
            queue: Arc::new(Semaphore::new(queue_bytes)),
            reserving: Mutex::default(),
            queue_bytes: queue_bytes.into(),
            queue_limit_bytes: queue_bytes.into(),
            buffered_bytes: AtomicUsize::new(0),
            buffer_bytes: shares.buffer_bytes_per_sink.into(),
            cache_bytes_per_lane: shares.cache_bytes_per_lane.into(),
            lanes: AtomicUsize::new(0),
            pressure: watch::Sender::new(()),
        })
    }

    /// Takes on the smaller shares of a job that has found more tables.
    pub(super) fn shrink(&self, shares: Shares) {
        self.queue_limit_bytes.fetch_min(shares.queue_bytes_per_sink.max(1), Relaxed);
        self.buffer_bytes.store(shares.buffer_bytes_per_sink, Relaxed);
        self.cache_bytes_per_lane.store(shares.cache_bytes_per_lane, Relaxed);
        self.pressure.send_replace(());
    }

    pub(super) fn cache_bytes_per_lane(&self) -> usize {
        self.cache_bytes_per_lane.load(Relaxed)
    }

    /// Waits for room in the queue. Something larger than the whole queue travels alone.
    pub(super) async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        // Calls take turns, so that none waits for more permits than another leaves.
        let _turn = self.reserving.lock().await;
        let limit = self.queue_limit_bytes.load(Relaxed);
        let excess = self.queue_bytes.load(Relaxed) - limit;
        if excess > 0 {
            self.acquire(excess).await?.forget();
            self.queue_bytes.store(limit, Relaxed);
        }
        self.acquire(bytes.min(limit)).await
    }

    async fn acquire(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        self.queue.clone().acquire_many_owned(bytes as u32).await.map_err(Error::internal)
    }

    pub(super) fn queue_is_empty(&self) -> bool {
        self.queue.available_permits() == self.queue_bytes.load(Relaxed)
    }

    /// Whether the queue is more than half full, which shows that the sink does not keep up.
    pub(super) fn queue_is_congested(&self) -> bool {
        self.queue.available_permits() < self.queue_bytes.load(Relaxed) / 2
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
        if bytes > self.bytes && total > self.sink.buffer_bytes.load(Relaxed) {
            self.sink.pressure.send_replace(());
        }
        self.bytes = bytes;
    }

    /// Whether the sink's buffers are full and this lane holds more than an equal part, as at least one then does.
    pub(super) fn must_spill(&self) -> bool {
        let buffer_bytes = self.sink.buffer_bytes.load(Relaxed);
        self.sink.buffered_bytes.load(Relaxed) > buffer_bytes
            && self.bytes > buffer_bytes / self.sink.lanes.load(Relaxed)
    }

    /// Waits until some lane has filled the sink's buffers, or the shares have shrunk.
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
    use futures::FutureExt;

    use super::*;

    #[tokio::test]
    async fn queues_and_buffers_shrink_while_they_are_in_use() {
        let [few, many] = [1, 1000].map(|tables| Shares::new(256 << 20, tables, 1));
        let memory = SinkMemory::new(few);
        let mut buffer = BufferShare::new(&memory);
        buffer.set(few.buffer_bytes_per_sink);
        let queued = memory.reserve(many.queue_bytes_per_sink).await.unwrap();
        assert!(!buffer.must_spill() && memory.reserve(1).now_or_never().is_some());

        memory.shrink(many);
        assert!(buffer.pressure().now_or_never().is_some() && buffer.must_spill());
        assert!(memory.reserve(1).now_or_never().is_none());
        drop(queued);
        assert!(memory.queue_is_empty());
        assert_eq!(memory.reserve(usize::MAX).await.unwrap().num_permits(), many.queue_bytes_per_sink);
    }
}
