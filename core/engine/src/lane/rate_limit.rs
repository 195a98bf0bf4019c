//! Holds a sink to its `max-rows-per-second`.

use std::{sync::Mutex, time::Duration};

use anabranch_api::{ChangeBatch, lock};
use tokio::time::Instant;

/// A second's rows are written in this many pieces, so that they are no burst.
const PIECES_PER_SECOND: u32 = 10;

/// When the sink's next rows may be written.
#[derive(Default)]
pub(super) struct RateLimit(Mutex<Option<Instant>>);

impl RateLimit {
    /// Reserves the next rate slot for these rows, and returns when it begins.
    pub(super) fn reserve(&self, rows: usize, rows_per_second: u32) -> Instant {
        let mut next = lock(&self.0);
        // A timer that fires late must not lower the rate, and a pause must not be made up for.
        let slack = Duration::from_secs(1) / PIECES_PER_SECOND;
        let due = next.filter(|&next| next + slack > Instant::now()).unwrap_or_else(Instant::now);
        *next = Some(due + Duration::from_secs_f64(rows as f64 / f64::from(rows_per_second)));
        due
    }
}

/// Cuts a batch into pieces that each get a rate slot, none of them empty. The rows of one record of a log stay
/// together, so that a commit can fall between any two pieces.
pub(super) fn pieces(batch: ChangeBatch, rows_per_second: Option<u32>, is_snapshot: bool) -> Vec<ChangeBatch> {
    let Some(rate) = rows_per_second else { return Vec::from_iter((!batch.is_empty()).then_some(batch)) };
    let most = (rate / PIECES_PER_SECOND).max(1) as usize;
    let mut pieces = Vec::new();
    let mut start = 0;
    while start < batch.len() {
        let mut end = batch.len().min(start + most);
        if !is_snapshot {
            end = batch.offsets.partition_point(|&offset| offset <= batch.offsets[end - 1]);
        }
        pieces.push(batch.slice(start, end - start));
        start = end;
    }
    pieces
}
