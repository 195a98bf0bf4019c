//! A run's progress on stderr: live on a terminal, and otherwise as a log line now and then.

use std::time::Duration;

use anabranch_engine::LaneState;
use indicatif::{HumanCount, HumanDuration, ProgressBar, ProgressStyle};
use tokio::time::sleep;

use super::{
    Monitor,
    overview::{self, SinkOverview},
};
use crate::console::{self, counted};

const DRAW_PERIOD: Duration = Duration::from_millis(200);
const LOG_PERIOD: Duration = Duration::from_secs(10);
const BAR_STEPS: u64 = 1000;

const BOUNDED_RUN: &str = "{bar:30} {percent:>3}%, {eta} left{msg}";
const ENDLESS_RUN: &str = "{spinner} running for {elapsed}{msg}";
const SNAPSHOT: &str = "{bar:30} {percent:>3}% of the snapshot, {eta} left{msg}";

/// `None` if stderr is no terminal.
pub(crate) fn start_bar(once: bool) -> Option<ProgressBar> {
    let template = if once { BOUNDED_RUN } else { ENDLESS_RUN };
    console::start_progress(ProgressBar::new(BAR_STEPS).with_style(style(template)))
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).unwrap_or(ProgressStyle::default_bar())
}

/// Updates the bar, or logs the progress if there is none. Never returns.
pub(crate) async fn show(monitor: &Monitor, bar: Option<&ProgressBar>) {
    let Some(bar) = bar else { return log(monitor).await };
    let usual_style = bar.style();
    let mut shows_snapshot = false;
    loop {
        let sinks = overview::of_sinks(&monitor.progress);
        let width = sinks.iter().map(|sink| sink.name.chars().count()).max().unwrap_or(0);
        let line = |sink: &SinkOverview| {
            let name = console::one_line(&sink.name);
            format!("\n  {name:width$}  {}", details(sink, monitor.history.rate(&sink.name)))
        };
        let lanes = monitor.progress.lanes();
        let loaded = lanes.iter().filter_map(|lane| lane.fraction_loaded()).reduce(f64::min).filter(|&part| part < 1.0);
        if loaded.is_some() != shows_snapshot {
            shows_snapshot = loaded.is_some();
            bar.set_style(if shows_snapshot { style(SNAPSHOT) } else { usual_style.clone() });
            bar.reset_eta();
        }
        let working = lanes.iter().map(|lane| lane.figures()).filter(|lane| lane.state() != LaneState::Failed);
        let slowest = loaded.or_else(|| working.map(|lane| lane.fraction_read).reduce(f64::min));
        bar.set_message(sinks.iter().map(line).collect::<String>());
        bar.set_position((slowest.unwrap_or(0.0) * BAR_STEPS as f64) as u64);
        bar.tick();
        sleep(DRAW_PERIOD).await;
    }
}

fn details(sink: &SinkOverview, rate: Option<u64>) -> String {
    let behind = sink.lag_seconds.filter(|&seconds| seconds > 0).map(Duration::from_secs);
    let parts = [
        (sink.state != LaneState::Running).then(|| sink.state.to_string()),
        rate.map(|rate| format!("{}/s", HumanCount(rate))),
        Some(counts(sink.committed, sink.waiting)),
        behind.map(|time| format!("{} behind", HumanDuration(time))),
        (sink.set_aside > 0).then(|| format!("{} set aside", HumanCount(sink.set_aside))),
    ];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

async fn log(monitor: &Monitor) {
    let mut logged = counts(0, 0);
    loop {
        sleep(LOG_PERIOD).await;
        let sinks = overview::of_sinks(&monitor.progress);
        let line = counts(sinks.iter().map(|sink| sink.committed).sum(), sinks.iter().map(|sink| sink.waiting).sum());
        if line != logged {
            tracing::info!("{line}");
            logged = line;
        }
    }
}

fn counts(committed: u64, waiting: u64) -> String {
    format!("{} committed, {} waiting", counted(committed, "change"), HumanCount(waiting))
}
