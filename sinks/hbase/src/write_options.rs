//! When the buffer is flushed, and the library's builder for that.

use std::time::Duration;

pub(crate) const DEFAULT_MAX_MEGABYTES: u64 = 2;
pub(crate) const DEFAULT_PARALLELISM: u32 = 4;
const MAX_PARALLELISM: u32 = 256;

/// How the HBase sink buffers. Whichever trigger comes first flushes, and zero turns one off.
///
/// As in Flink, the builder starts with only the size trigger on, while a config file also has 1,000 rows and 1 second.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct HBaseWriteOptions {
    max_bytes: u64,
    max_rows: u32,
    interval: Duration,
    parallelism: u32,
}

/// See [`HBaseWriteOptions`].
#[derive(Debug, Clone)]
#[must_use]
pub struct HBaseWriteOptionsBuilder(HBaseWriteOptions);

impl HBaseWriteOptions {
    pub fn builder() -> HBaseWriteOptionsBuilder {
        let max_bytes = DEFAULT_MAX_MEGABYTES << 20;
        let parallelism = DEFAULT_PARALLELISM;
        HBaseWriteOptionsBuilder(Self { max_bytes, max_rows: 0, interval: Duration::ZERO, parallelism })
    }

    /// In bytes.
    pub fn buffer_flush_max_size(&self) -> u64 {
        self.max_bytes
    }

    pub fn buffer_flush_max_rows(&self) -> u32 {
        self.max_rows
    }

    pub fn buffer_flush_interval(&self) -> Duration {
        self.interval
    }

    pub fn parallelism(&self) -> u32 {
        self.parallelism
    }
}

impl HBaseWriteOptionsBuilder {
    /// As `sink.buffer-flush.max-size`. Defaults to 2 MiB.
    pub fn buffer_flush_max_size(self, bytes: u64) -> Self {
        Self(HBaseWriteOptions { max_bytes: bytes, ..self.0 })
    }

    /// As `sink.buffer-flush.max-rows`. Defaults to 0.
    pub fn buffer_flush_max_rows(self, rows: u32) -> Self {
        Self(HBaseWriteOptions { max_rows: rows, ..self.0 })
    }

    /// As `sink.buffer-flush.interval`. Defaults to 0.
    pub fn buffer_flush_interval(self, interval: Duration) -> Self {
        Self(HBaseWriteOptions { interval, ..self.0 })
    }

    /// As `sink.parallelism`, and brought into its range of 1 to 256. Defaults to 4.
    pub fn parallelism(self, flushes: u32) -> Self {
        Self(HBaseWriteOptions { parallelism: flushes.clamp(1, MAX_PARALLELISM), ..self.0 })
    }

    pub fn build(self) -> HBaseWriteOptions {
        self.0
    }
}
