//! Reads one interval of a table, chunk by chunk.

use std::{
    path::PathBuf,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_api::{Error, Result, Step, TableId, blocking, lock};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc},
    time::{Instant, sleep_until},
};

use super::{KeyInterval, TableScan, progress::split, reader::Report, spool::Spool};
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

    pub(super) fn rows_per_chunk(&self) -> usize {
        self.rows_per_second.div_ceil(THROTTLED_CHUNKS_PER_SECOND) as usize
    }

    /// Waits for as long as `rows` take at the rate, after those of all earlier calls.
    async fn pay_for(&self, rows: u64) {
        let until = {
            let mut free_at = lock(&self.free_at);
            *free_at = Instant::now().max(*free_at) + Duration::from_secs(rows) / self.rows_per_second;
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
    pub(super) max_rows: usize,
    pub(super) scratch_folder: PathBuf,
    pub(super) throttle: Option<Arc<Throttle>>,
    pub(super) reports: mpsc::Sender<(TableId, Report)>,
}

impl SharedRead {
    pub(super) async fn report(&self, table: TableId, report: Report) -> Result<()> {
        self.reports.send((table, report)).await.map_err(|_| Error::unavailable("the snapshot was closed"))
    }
}

/// The rows of one statement.
pub struct Chunk {
    rows: Rows,
    read: Arc<SharedRead>,
    table: TableId,
    read_at_ms: i64,
    /// Only a table without an order has one.
    spool: Option<Spool>,
}

impl Chunk {
    #[inline]
    pub fn rows(&mut self) -> &mut Rows {
        &mut self.rows
    }

    /// It waits for the sinks only if the rows are far longer than those of the last chunk.
    #[inline]
    pub async fn end_row(&mut self) -> Result<()> {
        self.rows.end_row(RowKind::Snapshot, self.read_at_ms);
        let is_past_throttle = self.spool.is_some() && self.rows.len() >= self.read.max_rows;
        if self.rows.bytes() > 2 * self.read.chunk_bytes || is_past_throttle {
            Box::pin(self.make_room()).await?;
        }
        Ok(())
    }

    async fn make_room(&mut self) -> Result<()> {
        let steps = self.take_steps()?;
        match self.spool.take() {
            Some(mut spool) => self.spool = Some(blocking(move || spool.push(steps).map(|()| spool)).await?),
            None => self.hand_on(steps, None).await?,
        }
        Ok(())
    }

    fn take_steps(&mut self) -> Result<Vec<Step>> {
        let empty = Rows::new(self.rows.layout().clone());
        std::mem::replace(&mut self.rows, empty).finish(&split(), 0)
    }

    /// Hands on all rows after the statement has ended. `rest` is what is left of the interval at `index`.
    async fn finish(mut self, index: usize, rest: Option<KeyInterval>) -> Result<()> {
        if let Some(spool) = self.spool.take() {
            let mut spooled = blocking(move || spool.into_steps()).await?;
            loop {
                let step;
                (step, spooled) = blocking(move || Ok((spooled.next().transpose()?, spooled))).await?;
                let Some(step) = step else { break };
                self.hand_on(vec![step], None).await?;
            }
        }
        let steps = self.take_steps()?;
        self.hand_on(steps, Some((index, rest))).await
    }

    async fn hand_on(&mut self, steps: Vec<Step>, rest: Option<(usize, Option<KeyInterval>)>) -> Result<()> {
        let rows = steps.iter().map(|step| if let Step::Rows(batch) = step { batch.len() as u64 } else { 1 }).sum();
        if let Some(throttle) = &self.read.throttle {
            throttle.pay_for(rows).await;
        }
        self.read.report(self.table, Report::Rows { steps, rows, rest }).await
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
    let mut limit = FIRST_CHUNK_ROWS.min(read.max_rows);
    while let Some(interval) = rest {
        let _permit = read.chunks.acquire().await.map_err(Error::internal)?;
        let mut chunk = Chunk {
            rows: Rows::new(scan.layout().clone()),
            read: read.clone(),
            table,
            read_at_ms: Timestamp::now().as_millisecond(),
            spool: scan.order().is_empty().then(|| Spool::new(&read.scratch_folder)),
        };
        let last = scan.read(&interval, limit, &mut chunk).await?;
        if let Some(row_bytes) = chunk.rows.bytes().checked_div(chunk.rows.len()) {
            limit = (read.chunk_bytes / row_bytes.max(1)).clamp(1, read.max_rows);
        }
        rest = last.map(|last| KeyInterval { after: Some(last), until: interval.until });
        chunk.finish(index, rest.clone()).await?;
    }
    Ok(())
}
