//! Notes the incremental snapshots that a running job gives a sink while that is being read.
//!
//! An incremental snapshot leaves out a row that came and went, yet the sink holds such a row if one of its snapshots ended in between.
//! So the changes in flight must be read in the same steps.

use std::time::Duration;

use anabranch_api::{Position, Result, Sink, Source};

use crate::CancellationToken;

const LOOKS_PER_INTERVAL: u32 = 10;
const LOOK_PERIOD: [Duration; 2] = [Duration::from_millis(10), Duration::from_secs(1)];
const MAX_POSITIONS: usize = 1000;

/// Gives the outcome of `work`, and the sink's positions after `start`, in order. Other sources need none.
pub(super) async fn passed_during<T>(
    work: impl Future<Output = Result<T>>,
    sink: &dyn Sink,
    source: &dyn Source,
    start: &Position,
) -> Result<(T, Vec<Position>)> {
    let Some(snapshots) = source.capabilities().incremental_snapshot else { return Ok((work.await?, Vec::new())) };
    let period = (snapshots.interval() / LOOKS_PER_INTERVAL).clamp(LOOK_PERIOD[0], LOOK_PERIOD[1]);
    let ended = CancellationToken::new();
    let work = async {
        let _on_end = ended.drop_guard_ref();
        work.await
    };
    let watch = async {
        let mut passed = Vec::new();
        loop {
            let is_last_look = ended.run_until_cancelled(tokio::time::sleep(period)).await.is_none();
            let now = sink.position().await?;
            if now.distance(passed.last().unwrap_or(start)) > 0 && passed.len() < MAX_POSITIONS {
                passed.push(now);
            }
            if is_last_look {
                return Ok(passed);
            }
        }
    };
    tokio::try_join!(work, watch)
}
