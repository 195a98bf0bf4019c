//! Measures each lane's lag, and warns before the source drops what a lagging sink still needs.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anabranch_api::{Durable, Lag, Position, Result, Sink, TimeSpan};
use tokio::time::{Instant, sleep, timeout};

use crate::{JobTable, LaneProgress, Progress, run::Run};

pub(crate) const FIRST_DELAY: Duration = Duration::from_secs(1);
const WATCHED_PERIOD: Duration = Duration::from_secs(3);
const UNWATCHED_PERIOD: Duration = Duration::from_secs(120);
/// With many tables, a round is followed by a pause of this many times its length, up to the longer period.
const PAUSE_FACTOR: u32 = 4;
pub(crate) const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);

/// Warns once when a lane has used up half of the time that the source keeps changes for. Never ends.
pub(crate) async fn watch(run: Arc<Run>) {
    let progress = &run.options.progress;
    let mut warned = BTreeSet::new();
    sleep(FIRST_DELAY).await;
    loop {
        let began = Instant::now();
        for (id, table) in run.tables().iter().enumerate() {
            let mut measured = Vec::new();
            for (sink, splits) in run.work.lanes(&run.job, table) {
                let lane = progress.lane(&run.job, table, sink);
                let target = &*table.targets[sink].sink;
                // A worker that has some of the splits shows the lag of the whole table.
                let known = lane.durable().clone().filter(|_| splits.is_none());
                let lag = timeout(ANSWER_TIMEOUT, measure(&run, table, target, known, &mut measured)).await;
                // The lanes and feeds report outages. During one it is better to show no lag than an outdated one.
                let lag = lag.ok().and_then(Result::ok);
                lane.update().lag = lag.unwrap_or_default();
                let Some(Lag { time, headroom, .. }) = lag else { continue };
                match time.zip(headroom).filter(|(lag, headroom)| lag > headroom) {
                    Some((lag, headroom)) if warned.insert((id, sink)) => warn(&lane, lag, headroom),
                    Some(_) => {}
                    None => drop(warned.remove(&(id, sink))),
                }
            }
        }
        pause(progress, began).await;
    }
}

/// Waits after a round of measurements that `began` then.
pub(crate) async fn pause(progress: &Progress, began: Instant) {
    let period = if progress.is_watched { WATCHED_PERIOD } else { UNWATCHED_PERIOD };
    sleep((PAUSE_FACTOR * began.elapsed()).clamp(period, UNWATCHED_PERIOD)).await;
}

/// `measured` are the answers so far for this table, since sinks are often at the same position.
async fn measure(
    run: &Run,
    table: &JobTable,
    sink: &dyn Sink,
    known: Option<Durable>,
    measured: &mut Vec<(Position, Lag)>,
) -> Result<Lag> {
    let position = match known {
        Some(durable) => durable.position().clone(),
        // A sink that is down from the start may still know its position, and is the one that is most at risk.
        None => sink.position().await?,
    };
    if let Some((_, lag)) = measured.iter().find(|(other, _)| other.cursors == position.cursors) {
        return Ok(*lag);
    }
    let lag = run.job.source.lag(&table.spec, &position).await?;
    measured.push((position, lag));
    Ok(lag)
}

fn warn(lane: &LaneProgress, lag: Duration, headroom: Duration) {
    let [lag, headroom] = [lag, headroom].map(|time| TimeSpan(Duration::from_secs(time.as_secs())));
    tracing::warn!("{}: {lag} behind; the source may drop the changes that it lacks in {headroom}", lane.name());
}
