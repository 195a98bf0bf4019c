//! What a run leaves under `state` for `status`: that it is running, and each lane's state and last error.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use anabranch_api::{LeaseTerm, Location, Result};
use anabranch_storage::{Lease, StateFile, Storage};
use serde::{Deserialize, Serialize};

use crate::{
    CancellationToken, Job, LaneError, LaneState, RunOptions,
    discovery::gone_tables,
    ownership::registry::{LEASE, worker_folder, worker_folders},
};

const PERIOD: Duration = Duration::from_millis(500);
/// The lock that shows a running process, if `state` is on a disk. It is not the job's lease, because `status` takes
/// the lock for a moment to test it, and that must not keep a job from starting.
const RUNNING_LOCK: &str = "running";

/// By sink, then by table.
type ByLane<T> = BTreeMap<String, BTreeMap<String, T>>;

#[derive(Default, PartialEq, Serialize, Deserialize)]
struct States {
    /// The process knows its lanes, so a table that it does not list is not its own.
    has_started: bool,
    lanes: ByLane<LaneState>,
    /// For the lanes that read a snapshot. Whole numbers keep the file from being written at every turn.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    percent_loaded: ByLane<u8>,
}

/// The record of one process.
pub(crate) struct RunRecord {
    folder: Location,
    options: RunOptions,
    saved_errors: Option<ByLane<LaneError>>,
    saved_states: Option<States>,
    running: Option<Lease>,
}

fn errors_file(folder: &Location) -> StateFile {
    StateFile::new(folder, "errors.json")
}

fn states_file(folder: &Location) -> StateFile {
    StateFile::new(folder, "states.json")
}

impl RunRecord {
    pub(crate) fn new(job: &Job, worker: Option<&str>, options: &RunOptions) -> Option<Self> {
        let state = job.state.as_ref()?;
        let folder = worker.map_or_else(|| state.clone(), |worker| worker_folder(state, worker));
        Some(Self { folder, options: options.clone(), saved_errors: None, saved_states: None, running: None })
    }

    pub(crate) async fn keep_current(&mut self, ended: &CancellationToken) {
        while !ended.is_cancelled() {
            // Saving comes before taking the lock, so that the states which a killed process left never pass for those of
            // a running one.
            self.save().await;
            if self.running.is_none() && self.folder.on_disk().is_some() {
                let lock = |storage| Lease::acquire(&storage, RUNNING_LOCK, "the state", LeaseTerm::of(Duration::MAX));
                self.running = Storage::new(&self.folder).and_then(lock).ok();
            }
            ended.run_until_cancelled(tokio::time::sleep(PERIOD)).await;
        }
        self.save().await;
    }

    /// The job does not depend on it, so a failure is only logged.
    async fn save(&mut self) {
        if let Err(error) = self.save_changes().await {
            tracing::debug!("the tables' states were not saved: {}", error.message());
            // Old states would say that all is well. Deleting works even on a full disk.
            self.saved_states = None;
            let _ = states_file(&self.folder).delete().await;
        }
    }

    async fn save_changes(&mut self) -> Result<()> {
        let (errors, states) = self.snapshot();
        // Errors come first, so that a reader finds the cause of each state.
        if self.saved_errors.as_ref() != Some(&errors) {
            errors_file(&self.folder).save(&errors).await?;
            self.saved_errors = Some(errors);
        }
        if self.saved_states.as_ref() != Some(&states) {
            states_file(&self.folder).save(&states).await?;
            self.saved_states = Some(states);
        }
        Ok(())
    }

    fn snapshot(&self) -> (ByLane<LaneError>, States) {
        let RunOptions { progress, once, shutdown, mask, .. } = &self.options;
        let mut errors = ByLane::new();
        let mut states = States { has_started: progress.has_started(), ..States::default() };
        for lane in progress.lanes() {
            let figures = lane.figures();
            let state = match figures.state() {
                // Only a bounded run has an end to reach.
                LaneState::Ended if !once || shutdown.is_cancelled() => LaneState::Stopped,
                state => state,
            };
            states.lanes.entry(lane.sink.clone()).or_default().insert(lane.table.clone(), state);
            if let Some(fraction) = lane.fraction_loaded() {
                let of_sink = states.percent_loaded.entry(lane.sink.clone()).or_default();
                of_sink.insert(lane.table.clone(), (100.0 * fraction) as u8);
            }
            if let Some(error) = figures.last_error {
                errors.entry(lane.sink.clone()).or_default().insert(lane.table.clone(), error.masked(*mask));
            }
        }
        (errors, states)
    }
}

/// What the records of a job's processes say together: of the current run, or else of the last.
#[derive(Debug, Default)]
pub struct LastRun {
    /// How many processes run the job.
    pub processes: usize,
    /// A running process has yet to learn its tables.
    is_starting: bool,
    /// The job's tables that the source no longer has.
    gone: BTreeSet<String>,
    lanes: BTreeMap<(String, String), LaneRecord>,
}

#[derive(Debug, Clone)]
pub struct LaneRecord {
    pub state: LaneState,
    pub last_error: Option<LaneError>,
    /// How much of its snapshot a running process has read, by its own estimate.
    pub percent_loaded: Option<u8>,
    /// It comes from a process that runs.
    pub is_live: bool,
}

impl LaneRecord {
    /// Of the records that several processes have of one lane, the highest counts.
    fn rank(&self) -> impl Ord {
        (self.is_live, self.state, self.last_error.as_ref().map(|error| (!error.is_over, &error.time)))
    }
}

impl LastRun {
    /// Returns `None` if the job has no `state`. Call it after [`find_tables`](crate::find_tables).
    pub async fn load(job: &Job) -> Result<Option<Self>> {
        let Some(state) = &job.state else { return Ok(None) };
        let mut run = Self::default();
        let workers = worker_folders(state).await?;
        for folder in if workers.is_empty() { vec![state.clone()] } else { workers } {
            run.add_process(&folder).await?;
        }
        if job.wanted.is_some() {
            let gone = gone_tables(state).await?;
            let specs = job.tables.iter().map(|table| &table.spec);
            run.gone = specs.filter(|spec| gone.contains(&spec.from)).map(|spec| spec.name.clone()).collect();
        }
        Ok(Some(run))
    }

    /// Returns a lane's record, or what can be told of it if no process has recorded it.
    pub fn lane(&self, sink: &str, table: &str) -> LaneRecord {
        let recorded = self.lanes.get(&(sink.to_owned(), table.to_owned())).cloned();
        recorded.unwrap_or_else(|| {
            let state = match self.is_starting {
                _ if self.gone.contains(table) => LaneState::Ended,
                true => LaneState::Starting,
                false => LaneState::Stopped,
            };
            LaneRecord { state, last_error: None, percent_loaded: None, is_live: false }
        })
    }

    /// Lists each record with its sink and its table. A process may have other tables than the config has now.
    pub fn recorded(&self) -> impl Iterator<Item = (&str, &str, &LaneRecord)> {
        self.lanes.iter().map(|((sink, table), record)| (&**sink, &**table, record))
    }

    async fn add_process(&mut self, folder: &Location) -> Result<()> {
        let is_live = is_running(folder).await?;
        let states: States = states_file(folder).load().await?.unwrap_or_default();
        let errors: ByLane<LaneError> = errors_file(folder).load().await?.unwrap_or_default();
        self.processes += usize::from(is_live);
        self.is_starting |= is_live && !states.has_started;
        let mut errors: BTreeMap<_, _> = flattened(errors).collect();
        let mut lanes: BTreeMap<_, _> = errors.keys().map(|lane| (lane.clone(), LaneState::Starting)).collect();
        lanes.extend(flattened(states.lanes));
        let mut percents: BTreeMap<_, _> = flattened(states.percent_loaded).filter(|_| is_live).collect();
        for (lane, state) in lanes {
            let outlasts_the_process = matches!(state, LaneState::Ended | LaneState::Failed);
            let state = if is_live || outlasts_the_process { state } else { LaneState::Stopped };
            let record =
                LaneRecord { state, last_error: errors.remove(&lane), percent_loaded: percents.remove(&lane), is_live };
            if self.lanes.get(&lane).is_none_or(|known| known.rank() < record.rank()) {
                self.lanes.insert(lane, record);
            }
        }
        Ok(())
    }
}

fn flattened<T>(lanes: ByLane<T>) -> impl Iterator<Item = ((String, String), T)> {
    lanes.into_iter().flat_map(|(sink, tables)| tables.into_iter().map(move |(table, it)| ((sink.clone(), table), it)))
}

async fn is_running(folder: &Location) -> Result<bool> {
    let path = if folder.on_disk().is_some() { RUNNING_LOCK } else { LEASE };
    Storage::run(folder, move |storage| Lease::is_held(&storage, path)).await
}
