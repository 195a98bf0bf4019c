//! Reads one interval of a table, chunk by chunk.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::{Error, Result, TableId, lock};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep_until},
};

use super::{KeyInterval, TableScan, reader::Report};
use crate::{RowKind, Rows};

/// Nothing is known yet of how long the rows are.
const FIRST_CHUNK_ROWS: usize = 256;
/// A throttled snapshot reads this many chunks in a second, so that its load is even.
const THROTTLED_CHUNKS_PER_SECOND: u32 = 10;

pub(super) struct Throttle {
    rows_per_second: u32,
    /// When the rows that have been read so far are paid for.
    free_at: Mutex<Instant>,
}

impl Throttle {
    pub(super) fn new(rows_per_second: u32) -> Self {
        Self { rows_per_second: rows_per_second.max(1), free_at: Mutex::new(Instant::now()) }
    }

    /// Waits for as long as `rows` take at the rate, after those of all earlier calls.
    async fn pay_for(&self, rows: usize) {
        let until = {
            let mut free_at = lock(&self.free_at);
            *free_at = Instant::now().max(*free_at) + Duration::from_secs(rows as u64) / self.rows_per_second;
            *free_at
        };
        sleep_until(until).await;
    }
}

/// What the tasks of one read share.
pub(super) struct SharedRead {
    /// A permit for each chunk that may be in memory.
    pub(super) chunks: Semaphore,
    /// The size that a chunk aims at.
    pub(super) chunk_bytes: usize,
    pub(super) throttle: Option<Arc<Throttle>>,
    pub(super) reports: mpsc::Sender<(TableId, Report)>,
}

impl SharedRead {
    pub(super) async fn report(&self, table: TableId, report: Report) -> Result<()> {
        self.reports.send((table, report)).await.map_err(|_| Error::unavailable("the snapshot was closed"))
    }

    fn max_rows(&self) -> usize {
        let of_throttle = |throttle: &Arc<Throttle>| throttle.rows_per_second.div_ceil(THROTTLED_CHUNKS_PER_SECOND);
        self.throttle.as_ref().map_or(usize::MAX, |throttle| of_throttle(throttle) as usize)
    }
}

/// The rows of one statement.
pub struct Chunk {
    rows: Rows,
    read: Arc<SharedRead>,
    table: TableId,
    read_at_ms: i64,
    /// Past these, the rows are handed on although the statement has not ended.
    max_rows: usize,
    max_bytes: usize,
}

impl Chunk {
    #[inline]
    pub fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }

    /// It waits for the sinks only if the rows are far longer than the last ones, or if the table has no order.
    #[inline]
    pub async fn end_row(&mut self) -> Result<()> {
        self.rows.end_row(RowKind::Snapshot, self.read_at_ms);
        if self.rows.bytes() > self.max_bytes || self.rows.len() > self.max_rows {
            Box::pin(self.hand_on(None)).await?;
        }
        Ok(())
    }

    async fn hand_on(&mut self, rest: Option<(usize, Option<KeyInterval>)>) -> Result<()> {
        let empty = Rows::new(self.rows.layout().clone());
        let rows = std::mem::replace(&mut self.rows, empty);
        if let Some(throttle) = &self.read.throttle {
            throttle.pay_for(rows.len()).await;
        }
        self.read.report(self.table, Report::Rows { rows: Box::new(rows), rest }).await
    }
}

/// `index` is the interval's place in its table's progress.
pub(super) async fn read_interval(
    read: Arc<SharedRead>,
    table: TableId,
    scan: Arc<dyn TableScan>,
    index: usize,
    interval: KeyInterval,
) -> Result<()> {
    let mut rest = Some(interval);
    let mut limit = FIRST_CHUNK_ROWS.min(read.max_rows());
    while let Some(interval) = rest {
        let _permit = read.chunks.acquire().await.map_err(Error::internal)?;
        let mut chunk = Chunk {
            rows: Rows::new(scan.layout().clone()),
            read: read.clone(),
            table,
            read_at_ms: Timestamp::now().as_millisecond(),
            max_rows: read.max_rows(),
            max_bytes: 2 * read.chunk_bytes,
        };
        let last = scan.read(&interval, limit, &mut chunk).await?;
        if let Some(row_bytes) = chunk.rows.bytes().checked_div(chunk.rows.len()) {
            limit = (read.chunk_bytes / row_bytes.max(1)).clamp(1, read.max_rows());
        }
        rest = last.map(|last| KeyInterval { after: Some(last), until: interval.until });
        chunk.hand_on(Some((index, rest.clone()))).await?;
    }
    Ok(())
}
