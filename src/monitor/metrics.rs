//! The job's figures for Prometheus. Dashboards and alerts depend on these names.

use std::{fmt, sync::Arc};

use anabranch_engine::{Backlog, Figures, LATENCY_BOUNDS, LaneState};
use prometheus_client::{
    collector::Collector,
    encoding::{DescriptorEncoder, NoLabelSet, text},
    metrics::MetricType,
    registry::Registry,
};

use super::Monitor;

pub(super) const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

/// A name, its help, and its value for one table of one sink.
type OfLane<T> = (&'static str, &'static str, fn(&Figures) -> T);

const COUNTERS: &[OfLane<u64>] = &[
    ("anabranch_changes_written", "Changes that the sink's writer has accepted.", |lane| lane.written),
    ("anabranch_changes_committed", "Changes that are durable, with their position.", |lane| lane.committed),
    ("anabranch_changes_failed", "Changes that were refused, or must be written again.", |lane| lane.failed),
    ("anabranch_written_bytes", "The size of the written changes, as decoded columns.", |lane| lane.written_bytes),
    ("anabranch_flushes", "Buffers that were sent to the target.", |lane| lane.flushes),
    ("anabranch_commits", "Commits and checkpoints that held changes.", |lane| lane.commits),
    ("anabranch_dead_letters", "Records that were set aside.", |lane| lane.set_aside),
    ("anabranch_errors", "Failed attempts to read, write or sync.", |lane| lane.errors),
];

const GAUGES: &[OfLane<Option<f64>>] = &[
    ("anabranch_changes_waiting", "Changes that are written and not committed.", |lane| Some(lane.waiting as f64)),
    ("anabranch_buffer_bytes", "What the writer has buffered.", |lane| Some(lane.buffered_bytes as f64)),
    ("anabranch_lag_records", "Records past the committed position.", |lane| Some(lane.lag.records? as f64)),
    ("anabranch_lag_seconds", "The age of the oldest change that is not committed.", |lane| {
        Some(lane.lag.time?.as_secs_f64())
    }),
    ("anabranch_headroom_seconds", "The time until the source may drop that change.", |lane| {
        Some(lane.lag.headroom?.as_secs_f64())
    }),
];

/// A name, its help, and its value if the job has such a thing.
type OfBacklog = (&'static str, &'static str, fn(Backlog) -> Option<u64>);

const BACKLOG_GAUGES: &[OfBacklog] = &[
    ("anabranch_retained_log_bytes", "The log that the source keeps for the job.", |it| Some(it.retained_log?.bytes)),
    ("anabranch_retained_log_headroom_bytes", "What the source can write until it may drop that log.", |it| {
        it.retained_log?.headroom_bytes
    }),
    ("anabranch_journal_bytes", "The size of the job's journal.", |it| Some(it.journal?.bytes)),
    ("anabranch_journal_limit_bytes", "The size at which the journal drops changes.", |it| {
        Some(it.journal?.limit_bytes)
    }),
];

pub(super) fn render(monitor: &Arc<Monitor>) -> Result<String, fmt::Error> {
    let mut registry = Registry::default();
    registry.register_collector(Box::new(monitor.clone()));
    let mut text = String::new();
    text::encode(&mut text, &registry).map(|()| text)
}

impl Collector for Monitor {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.job_metrics(&mut out)?;
        self.lane_metrics(&mut out)?;
        process_metrics(&mut out)
    }
}

impl Monitor {
    fn job_metrics(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let labels = [("name", &*self.job), ("source", self.source), ("version", env!("CARGO_PKG_VERSION"))];
        let mut info = out.encode_descriptor("anabranch_job_info", "Always 1.", None, MetricType::Gauge)?;
        info.encode_family(&labels)?.encode_gauge(&1_i64)?;
        let help = "1 once the process has reached its source and knows its tables.";
        gauge(out, "anabranch_started", help, f64::from(u8::from(self.progress.has_started())))?;
        let help = "Reads of the source. Sinks at about the same position share one.";
        gauge(out, "anabranch_readers", help, self.progress.readers() as f64)?;
        let backlog = self.progress.backlog();
        for (name, help, value) in BACKLOG_GAUGES {
            if let Some(bytes) = value(backlog) {
                gauge(out, name, help, bytes as f64)?;
            }
        }
        let limit = self.progress.buffer_limit_bytes() as f64;
        gauge(out, "anabranch_buffer_limit_bytes", "What the writers of one sink may buffer together.", limit)
    }

    fn lane_metrics(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let lanes = self.progress.lanes().into_iter();
        let lanes: Vec<_> = lanes
            .map(|lane| (vec![("sink", lane.sink.clone()), ("table", lane.table.clone())], lane.figures()))
            .collect();
        for (name, help, value) in COUNTERS {
            let mut metric = out.encode_descriptor(name, help, None, MetricType::Counter)?;
            for (labels, lane) in &lanes {
                metric.encode_family(labels)?.encode_counter::<NoLabelSet, _, u64>(&value(lane), None)?;
            }
        }
        for (name, help, value) in GAUGES {
            let mut metric = out.encode_descriptor(name, help, None, MetricType::Gauge)?;
            for (labels, value) in lanes.iter().filter_map(|(labels, lane)| Some((labels, value(lane)?))) {
                metric.encode_family(labels)?.encode_gauge(&value)?;
            }
        }

        let help = "1 for the state that the table is in, and 0 for the others.";
        let mut metric = out.encode_descriptor("anabranch_table_state", help, None, MetricType::Gauge)?;
        for (labels, lane) in &lanes {
            for state in LaneState::LIVE {
                let labels = [&labels[..], &[("state", state.to_string())]].concat();
                metric.encode_family(&labels)?.encode_gauge(&i64::from(lane.state() == state))?;
            }
        }

        let help = "For each commit, the time from the source's taking its oldest change until it was durable.";
        let mut metric = out.encode_descriptor("anabranch_latency_seconds", help, None, MetricType::Histogram)?;
        for (labels, Figures { latencies, .. }) in &lanes {
            let classes: Vec<_> = LATENCY_BOUNDS.into_iter().chain([f64::INFINITY]).zip(latencies.counts).collect();
            let sum = latencies.total.as_secs_f64();
            let count = latencies.counts.iter().sum();
            metric.encode_family(labels)?.encode_histogram::<NoLabelSet>(sum, count, &classes, None)?;
        }
        Ok(())
    }
}

/// The metrics of the process, under Prometheus's standard names.
fn process_metrics(out: &mut DescriptorEncoder<'_>) -> fmt::Result {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::ProcessCPUTime);
    let seconds = time.tv_sec as f64 + time.tv_nsec as f64 / 1e9;
    out.encode_descriptor("process_cpu_seconds", "User and system CPU time.", None, MetricType::Counter)?
        .encode_counter::<NoLabelSet, _, u64>(&seconds, None)?;
    match crate::memory::resident_bytes() {
        Some(bytes) => gauge(out, "process_resident_memory_bytes", "Resident memory.", bytes as f64),
        None => Ok(()),
    }
}

fn gauge(out: &mut DescriptorEncoder<'_>, name: &str, help: &str, value: f64) -> fmt::Result {
    out.encode_descriptor(name, help, None, MetricType::Gauge)?.encode_gauge(&value)
}
