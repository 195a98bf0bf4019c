//! Each sink's rate and lag over the last minutes.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Mutex,
    time::Duration,
};

use anabranch_api::lock;
use anabranch_engine::Progress;
use jiff::Timestamp;
use serde::Serialize;
use tokio::time::{Instant, sleep};

use super::overview;

const PERIOD: Duration = Duration::from_secs(2);
/// Enough points for 15 minutes.
const MAX_POINTS: usize = 450;

#[derive(Debug, Default)]
pub(super) struct History(Mutex<BTreeMap<String, Series>>);

#[derive(Debug, Default)]
struct Series {
    written: u64,
    points: VecDeque<Point>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub(super) struct Point {
    /// Seconds since 1970.
    time: i64,
    /// Changes written in a second.
    rate: u64,
    lag_seconds: Option<u64>,
}

impl Series {
    /// `written` is a total, which starts again when a group gives the worker other lanes.
    fn add(&mut self, time: i64, seconds: f64, written: u64, lag_seconds: Option<u64>) {
        let rate = (written.checked_sub(self.written).unwrap_or(written) as f64 / seconds).ceil() as u64;
        if self.points.len() == MAX_POINTS {
            self.points.pop_front();
        }
        self.points.push_back(Point { time, rate, lag_seconds });
        self.written = written;
    }
}

impl History {
    /// Records a point for each sink at every interval. Never returns.
    pub(super) async fn keep(&self, progress: &Progress) {
        loop {
            let began = Instant::now();
            sleep(PERIOD).await;
            let time = Timestamp::now().as_second();
            let seconds = began.elapsed().as_secs_f64();
            for sink in overview::of_sinks(progress) {
                lock(&self.0).entry(sink.name).or_default().add(time, seconds, sink.written, sink.lag_seconds);
            }
        }
    }

    /// Oldest first.
    pub(super) fn points(&self, sink: &str) -> Vec<Point> {
        lock(&self.0).get(sink).map(|series| series.points.iter().copied().collect()).unwrap_or_default()
    }

    pub(super) fn rate(&self, sink: &str) -> Option<u64> {
        Some(lock(&self.0).get(sink)?.points.back()?.rate)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_total_that_starts_again_gives_the_rate_since_then() {
        let mut series = Series::default();
        [100, 300, 40, 50].into_iter().for_each(|written| series.add(0, 2.0, written, None));
        assert_eq!(Vec::from_iter(series.points.iter().map(|point| point.rate)), [50, 100, 20, 5]);
    }
}
