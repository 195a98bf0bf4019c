//! The lanes' figures, summed up for each sink.

use anabranch_engine::{LaneState, Progress};
use serde::Serialize;

#[derive(Debug, Serialize)]
pub(super) struct SinkOverview {
    pub(super) name: String,
    /// The state of the sink's worst table.
    pub(super) state: LaneState,
    pub(super) tables: usize,
    pub(super) written: u64,
    pub(super) committed: u64,
    pub(super) waiting: u64,
    pub(super) set_aside: u64,
    /// The lag of the table that is furthest behind. A sum would count a topic that mixes tables once for each of them.
    pub(super) lag_records: Option<u64>,
    pub(super) lag_seconds: Option<u64>,
}

pub(super) fn of_sinks(progress: &Progress) -> Vec<SinkOverview> {
    let lanes = progress.lanes();
    let sinks = lanes.chunk_by(|a, b| a.sink == b.sink).map(|lanes| {
        let figures: Vec<_> = lanes.iter().map(|lane| lane.figures()).collect();
        SinkOverview {
            name: lanes[0].sink.clone(),
            state: figures.iter().map(|lane| lane.state()).max().unwrap_or_default(),
            tables: lanes.len(),
            written: figures.iter().map(|lane| lane.written).sum(),
            committed: figures.iter().map(|lane| lane.committed).sum(),
            waiting: figures.iter().map(|lane| lane.waiting).sum(),
            set_aside: figures.iter().map(|lane| lane.set_aside).sum(),
            lag_records: figures.iter().filter_map(|lane| lane.lag.records).max(),
            lag_seconds: figures.iter().filter_map(|lane| lane.lag.time).max().map(|time| time.as_secs()),
        }
    });
    sinks.collect()
}
