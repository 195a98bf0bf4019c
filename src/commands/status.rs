//! `anabranch status`.

use std::{cmp::Reverse, collections::BTreeMap, time::Duration};

use anabranch_api::{Completeness, Error, Lag, Position, Result, RetainedLog};
use anabranch_engine::{Backlog, Job, JournalSize, LaneError, LaneRecord, LaneState, LastRun, RefusedTable};
use clap::ValueEnum;
use futures::{StreamExt, stream};
use indicatif::{BinaryBytes, HumanDuration};
use serde_json::{Value, json};
use tokio::time::timeout;

use super::selection::{Chosen, Selection, Target};
use crate::{
    console::{self, counted},
    failure::{Failure, Outcome},
    monitor::phase_name,
};

const ANSWER_TIMEOUT: Duration = Duration::from_secs(30);
const LANES_AT_ONCE: usize = 16;
/// If a position has more splits than this, the text shows only their number.
const MAX_SPLITS_SHOWN: usize = 8;

/// Prints the state, position, lag and last error of each sink and table, whether or not the job runs
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// Exits 1 unless every table is running, or a run with --once has brought it to its end. Needs `state`
    #[arg(long)]
    check: bool,

    /// How to print the status
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// A summary, and a few lines for each table, the worst first
    Human,
    /// {job, running, processes, ok, summary, retained_log: {bytes, headroom_bytes}, journal: {bytes, limit_bytes}, tables: [{sink, table, state, phase, fraction_loaded, target, position, complete_until, lag_records, lag_seconds, headroom_seconds, last_error}]}
    Json,
}

/// One table of one sink.
#[derive(Default)]
struct Lane {
    sink: String,
    table: String,
    /// `None` without the job's `state`, unless the table is refused.
    state: Option<LaneState>,
    last_error: Option<LaneError>,
    /// `None` unless it is one of the job's tables.
    target: Option<String>,
    position: Option<Position>,
    /// `None` unless the job has phases.
    completeness: Option<Completeness>,
    percent_loaded: Option<u8>,
    complete_until: Option<jiff::Timestamp>,
    lag: Lag,
    /// Why the position or the lag is not known.
    failure: Option<Error>,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        if self.check && job.state.is_none() {
            let message = "--check needs a job with `state`, where a run records how its tables are";
            return Err(Failure::Usage(message.into()));
        }
        let chosen = self.selection.choose(&mut job, false).await?;
        let run = LastRun::load(&job).await?;
        let (lanes, (backlog, mut failures)) =
            tokio::join!(self.lanes(&job, &chosen, run.as_ref()), Backlog::measure(&job, ANSWER_TIMEOUT));
        let processes = run.map(|run| run.processes);
        console::print(console::masked(&match self.format {
            Format::Human => as_text(&job, processes, backlog, &lanes),
            Format::Json => format!("{:#}\n", as_json(&job, processes, backlog, &lanes)),
        }))?;
        let fails_check = self.check && !lanes.iter().all(Lane::is_well);
        failures.extend(lanes.into_iter().filter_map(|lane| lane.failure));
        if failures.is_empty() && !fails_check { Ok(()) } else { Err(Failure::Work(failures)) }
    }

    /// The job's tables, those that it refuses, and whatever else its processes report as not well.
    async fn lanes(&self, job: &Job, chosen: &Chosen, run: Option<&LastRun>) -> Vec<Lane> {
        let looks = stream::iter(&chosen.targets).map(|target| look(job, target, run));
        let mut lanes: Vec<_> = looks.buffered(LANES_AT_ONCE).collect().await;
        for sink in &job.sinks {
            let refused = chosen.refused.iter().filter(|table| self.selection.includes(sink, &table.name));
            lanes.extend(refused.map(|table| Lane::refused(sink, table, run)));
        }
        let is_entry =
            |name: &str| job.wanted.iter().flat_map(|wanted| &wanted.entries).any(|entry| entry.name == name);
        for (sink, table, record) in run.into_iter().flat_map(LastRun::recorded) {
            // The state of a table from a run that has ended matters only if the config still has the table.
            let matters = !record.state.is_well() && (record.is_live || is_entry(table));
            let is_listed = || lanes.iter().any(|lane| lane.sink == sink && lane.table == table);
            if matters && self.selection.includes(sink, table) && !is_listed() {
                lanes.push(Lane::recorded(sink, table, run));
            }
        }
        lanes
    }
}

async fn look(job: &Job, target: &Target, run: Option<&LastRun>) -> Lane {
    let mut lane = Lane::recorded(&target.sink_name, &target.table_name, run);
    lane.target = Some(target.sink.target());
    let ask = async {
        let position = lane.position.insert(target.sink.position().await?);
        lane.completeness = job.has_phases().then(|| position.completeness());
        lane.percent_loaded.take_if(|_| lane.completeness != Some(Completeness::Loading));
        let snapshots = job.source.capabilities().incremental_snapshot;
        lane.complete_until = snapshots.and_then(|it| it.complete_until(position)?.try_into().ok());
        lane.lag = job.source.lag(&job.tables[target.lane.table].spec, position).await?;
        Result::Ok(())
    };
    let no_answer = |_| Err(Error::unavailable(format!("no answer within {} seconds", ANSWER_TIMEOUT.as_secs())));
    let failure = timeout(ANSWER_TIMEOUT, ask).await.unwrap_or_else(no_answer).err();
    Lane { failure: failure.map(|error| error.context(target)), ..lane }
}

/// How many lanes are in each state, the worst first.
fn summary(lanes: &[Lane]) -> Vec<(String, u64)> {
    let mut counts = BTreeMap::<_, u64>::new();
    for lane in lanes {
        *counts.entry(lane.state).or_default() += 1;
    }
    let name = |state: Option<LaneState>| state.map_or("unknown".into(), |state| state.to_string());
    counts.into_iter().rev().map(|(state, count)| (name(state), count)).collect()
}

fn as_text(job: &Job, processes: Option<usize>, backlog: Backlog, lanes: &[Lane]) -> String {
    let state = match processes {
        None => "has no `state`, so it is not known whether it runs".into(),
        Some(0) => "is stopped".into(),
        Some(1) => "is running".into(),
        Some(workers) => format!("is running as {workers} workers"),
    };
    let counts: Vec<_> = summary(lanes).iter().map(|(state, count)| format!("{count} {state}")).collect();
    let mut text = format!("Job {} {state}. Tables: {}.\n", job.name, counts.join(", "));
    text += &describe_backlog(backlog);
    let mut worst_first: Vec<_> = lanes.iter().collect();
    worst_first.sort_by_key(|lane| Reverse(lane.state));
    text.extend(worst_first.iter().map(|lane| lane.describe(job)));
    text
}

fn describe_backlog(backlog: Backlog) -> String {
    let mut text = String::new();
    if let Some(RetainedLog { bytes, headroom_bytes }) = backlog.retained_log {
        let limit = match headroom_bytes {
            Some(headroom) => format!("and may drop it after {} more", BinaryBytes(headroom)),
            None => "with no limit".into(),
        };
        text += &format!("The source keeps {} of log for the job, {limit}.\n", BinaryBytes(bytes));
    }
    if let Some(JournalSize { bytes, limit_bytes }) = backlog.journal {
        text += &format!("The journal holds {} of at most {}.\n", BinaryBytes(bytes), BinaryBytes(limit_bytes));
    }
    text
}

fn as_json(job: &Job, processes: Option<usize>, backlog: Backlog, lanes: &[Lane]) -> Value {
    json!({
        "job": job.name,
        "running": processes.map(|processes| processes > 0),
        "processes": processes,
        "ok": processes.map(|_| lanes.iter().all(Lane::is_well)),
        "summary": Value::from_iter(summary(lanes)),
        "retained_log": backlog.retained_log,
        "journal": backlog.journal,
        "tables": Value::from_iter(lanes.iter().map(Lane::entry)),
    })
}

impl Lane {
    fn recorded(sink: &str, table: &str, run: Option<&LastRun>) -> Self {
        let record = run.map(|run| run.lane(sink, table));
        let percent_loaded = record.as_ref().and_then(|record| record.percent_loaded);
        let (state, last_error) = record.map(|LaneRecord { state, last_error, .. }| (state, last_error)).unzip();
        Self {
            sink: sink.into(),
            table: table.into(),
            state,
            last_error: last_error.flatten(),
            percent_loaded,
            ..Self::default()
        }
    }

    /// A table that the job refuses. The cause comes from the config, and only its time from the last run.
    fn refused(sink: &str, table: &RefusedTable, run: Option<&LastRun>) -> Self {
        let lane = Self::recorded(sink, &table.name, run);
        if table.is_unanswered() {
            let state = lane.state.filter(|state| !state.is_well());
            return Self { state, failure: Some(table.cause.clone()), ..lane };
        }
        let recorded = lane.last_error.clone().filter(|error| error.message == console::masked(table.cause.message()));
        let error = recorded.unwrap_or_else(|| LaneError::new(jiff::Timestamp::now(), &table.cause));
        Self { state: Some(LaneState::Failed), last_error: Some(error), ..lane }
    }

    fn is_well(&self) -> bool {
        self.state.is_some_and(LaneState::is_well) && self.failure.is_none()
    }

    fn describe(&self, job: &Job) -> String {
        let target = self.target.as_ref().map(|target| format!(" ({target})")).unwrap_or_default();
        let mut text = format!("\nsink {}, table {}{target}\n", self.sink, self.table);
        let mut line = |label: &str, value: String| text += &format!("  {label:11}{}\n", console::one_line(&value));
        if let Some(state) = self.state {
            line("state", state.to_string());
        }
        if let Some(completeness) = self.completeness {
            let estimate = self.percent_loaded.map(|percent| format!(", about {percent}% read"));
            line("phase", format!("{}{}", phase_name(completeness), estimate.unwrap_or_default()));
        }
        match self.position.as_ref().map(|position| &position.cursors) {
            None if self.target.is_none() => {}
            None => line("position", "not known".into()),
            Some(cursors) if cursors.is_empty() => line("position", "at the start".into()),
            Some(cursors) if cursors.len() > MAX_SPLITS_SHOWN => {
                line("position", format!("{} splits, which --format json lists", cursors.len()))
            }
            Some(cursors) => {
                for (index, (split, cursor)) in cursors.iter().enumerate() {
                    let next = anabranch_api::RecordId { split: split.clone(), offset: cursor.offset };
                    line(if index == 0 { "position" } else { "" }, job.source.locate(&next));
                }
            }
        }
        if let Some(time) = self.complete_until {
            line("complete", format!("until {time}"));
        }
        let behind = [
            self.lag.records.map(|records| counted(records, "record")),
            self.lag.time.filter(|time| !time.is_zero()).map(|time| HumanDuration(time).to_string()),
        ];
        let behind: Vec<_> = behind.into_iter().flatten().collect();
        if !behind.is_empty() {
            line("lag", behind.join(", "));
        }
        if let Some(headroom) = self.lag.headroom {
            line("headroom", format!("{} until the source may drop the position", HumanDuration(headroom)));
        }
        if let Some(LaneError { time, message, hint, is_over }) = &self.last_error {
            line("last error", format!("{time}{}: {message}", if *is_over { ", since recovered" } else { "" }));
            if let Some(hint) = hint.as_ref().filter(|_| !is_over) {
                line("hint", hint.clone());
            }
        }
        text
    }

    fn entry(&self) -> Value {
        let splits = |position: &Position| -> Value {
            let cursors = position.cursors.iter();
            cursors.map(|(split, cursor)| json!({"stream": &*split.stream, "partition": split.partition, "offset": cursor.offset})).collect()
        };
        json!({
            "sink": self.sink,
            "table": self.table,
            "state": self.state,
            "phase": self.completeness.map(phase_name),
            "fraction_loaded": self.percent_loaded.map(|percent| f64::from(percent) / 100.0),
            "target": self.target,
            "position": self.position.as_ref().map(splits),
            "complete_until": self.complete_until.map(|time| time.to_string()),
            "lag_records": self.lag.records,
            "lag_seconds": self.lag.time.map(|time| time.as_secs_f64()),
            "headroom_seconds": self.lag.headroom.map(|time| time.as_secs()),
            "last_error": self.last_error,
        })
    }
}
