//! What a run has done so far, for whoever watches it.

use std::{
    fmt,
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{Alarm, Completeness, Durable, Error, Lag, Raised, TableSpec, lock};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    Backlog,
    discovery::RefusedTable,
    job::{Job, JobTable},
};

/// An idle source or sink counts as back from an outage once it has been open this long without an error.
pub(super) const IDLE_RECOVERY_TIME: Duration = Duration::from_secs(45);

/// The upper ends of the classes of [`Latencies`], in seconds.
pub const LATENCY_BOUNDS: [f64; 12] = [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 30.0, 60.0, 300.0, 1800.0, 21_600.0];

#[derive(Debug, Default)]
pub struct Progress {
    lanes: Mutex<Vec<Arc<LaneProgress>>>,
    /// Someone looks at the lag, so it is worth asking the source for it often.
    pub(super) is_watched: bool,
    pub(super) readers: AtomicUsize,
    pub(super) buffer_limit_bytes: AtomicUsize,
    pub(super) backlog: Mutex<Backlog>,
}

/// One table in one sink. It may also be a table that the job refuses, or an entry of `tables` that is being looked for.
#[derive(Debug, Default)]
pub struct LaneProgress {
    pub sink: String,
    pub table: String,
    /// Empty unless it is one of the job's tables.
    pub target: String,
    pub(super) alarm: Alarm,
    pub(super) flushes: Arc<AtomicU64>,
    /// It is no real lane. It shows how the search for tables stands, and is removed when that has succeeded.
    is_search: bool,
    has_phases: bool,
    figures: Mutex<Figures>,
    durable: Mutex<Option<Durable>>,
}

/// A lane at one moment. The counts are of this run.
#[derive(Debug, Clone, Default)]
pub struct Figures {
    /// Changes that the writer has accepted, also if it had to be given them again.
    pub written: u64,
    /// Their size as decoded columns.
    pub written_bytes: u64,
    pub committed: u64,
    /// Changes that are written and not yet committed.
    pub waiting: u64,
    /// Changes that the writer refused, or that were waiting when it failed.
    pub failed: u64,
    /// Records that are stored as dead letters.
    pub set_aside: u64,
    pub flushes: u64,
    /// The commits that held changes.
    pub commits: u64,
    pub errors: u64,
    pub buffered_bytes: usize,
    pub latencies: Latencies,
    /// The lag of the committed position, when it was last measured.
    pub lag: Lag,
    /// How much of a snapshot or of a bounded run's input has been read, from 0 to 1.
    pub fraction_read: f64,
    pub last_error: Option<LaneError>,
    stage: LaneState,
    source_is_down: bool,
    sink_is_down: bool,
    is_alarmed: bool,
    /// When the source took the oldest change that waits.
    waiting_since: Option<Timestamp>,
}

/// What monitoring shows of a lane, from better to worse.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LaneState {
    Ended,
    Running,
    /// It is written, but work beside that fails, such as the sync to a metastore.
    Degraded,
    #[default]
    Starting,
    /// Its source or its sink is unavailable.
    Retrying,
    /// No process runs it. Only the record of a run has this state.
    Stopped,
    /// It has stopped for good.
    Failed,
}

/// For each commit, the time from the source's taking its oldest change until it was durable.
#[derive(Debug, Clone, Copy, Default)]
pub struct Latencies {
    /// A count for each of [`LATENCY_BOUNDS`], and a last one for all longer times.
    pub counts: [u64; LATENCY_BOUNDS.len() + 1],
    pub total: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LaneError {
    /// When it first occurred, in ISO 8601.
    pub time: String,
    pub message: String,
    #[serde(default)]
    pub hint: Option<String>,
    /// The lane has worked since.
    #[serde(rename = "recovered")]
    pub is_over: bool,
}

/// Where an error arose. An outage of one side ends independently of the other.
#[derive(Debug, Clone, Copy)]
pub(super) enum Side {
    Source,
    Sink,
}

impl Progress {
    /// Makes the progress of a run whose lag is shown.
    pub fn watched() -> Self {
        Self { is_watched: true, ..Self::default() }
    }

    /// Lists the lanes sink by sink, and table by table within a sink. The list grows as tables are found.
    pub fn lanes(&self) -> Vec<Arc<LaneProgress>> {
        lock(&self.lanes).clone()
    }

    /// How many reads of the source are under way. Sinks that have caught up share one.
    pub fn readers(&self) -> usize {
        self.readers.load(Relaxed)
    }

    /// Whether the source has been reached.
    pub fn has_started(&self) -> bool {
        self.buffer_limit_bytes() > 0
    }

    /// What the writers of one sink may buffer together. 0 until the source has been reached.
    pub fn buffer_limit_bytes(&self) -> usize {
        self.buffer_limit_bytes.load(Relaxed)
    }

    /// Returns the backlog as it was last measured.
    pub fn backlog(&self) -> Backlog {
        *lock(&self.backlog)
    }

    /// Clears the lanes at a rebalance, after which a worker has others.
    pub(super) fn forget_lanes(&self) {
        lock(&self.lanes).clear();
        self.buffer_limit_bytes.store(0, Relaxed);
    }

    pub(super) fn lane(&self, job: &Job, table: &JobTable, sink: usize) -> Arc<LaneProgress> {
        let target = table.targets[sink].sink.target();
        let blank = LaneProgress { target, has_phases: job.has_phases(), ..LaneProgress::default() };
        self.find_or_add(&job.sinks[sink], &table.spec.name, blank)
    }

    /// Shows the table as failed in every sink.
    pub(super) fn record_refusal(&self, job: &Job, table: &RefusedTable) {
        for sink in &job.sinks {
            self.find_or_add(sink, &table.name, LaneProgress::default()).record_end(Some(&table.cause));
        }
    }

    /// Adds lanes that stand for these entries of `tables`, until [`Self::end_search`].
    pub(super) fn search(&self, job: &Job, entries: &[Arc<TableSpec>]) -> Vec<Arc<LaneProgress>> {
        let pairs = job.sinks.iter().flat_map(|sink| entries.iter().map(move |entry| (sink, &entry.name)));
        pairs.map(|(sink, entry)| self.find_or_add(sink, entry, LaneProgress::of_search())).collect()
    }

    /// The `unreadable` tables are shown as failed until the next search ends. Returns those that were not so before.
    pub(super) fn end_search<'a>(&self, job: &Job, unreadable: &'a [RefusedTable]) -> Vec<&'a RefusedTable> {
        lock(&self.lanes).retain(|lane| !lane.is_search || unreadable.iter().any(|table| table.name == lane.table));
        let mut new = Vec::new();
        for table in unreadable {
            let mut is_new = false;
            for sink in &job.sinks {
                let lane = self.find_or_add(sink, &table.name, LaneProgress::of_search());
                is_new |= lane.figures().state() != LaneState::Failed;
                lane.record_end(Some(&table.cause));
            }
            new.extend(is_new.then_some(table));
        }
        new
    }

    fn find_or_add(&self, sink: &str, table: &str, blank: LaneProgress) -> Arc<LaneProgress> {
        let mut lanes = lock(&self.lanes);
        if let Some(lane) = lanes.iter().find(|lane| lane.sink == sink && lane.table == table) {
            return lane.clone();
        }
        let lane = Arc::new(LaneProgress { sink: sink.into(), table: table.into(), ..blank });
        let place = lanes.iter().rposition(|lane| lane.sink == sink).map_or(lanes.len(), |last| last + 1);
        lanes.insert(place, lane.clone());
        lane
    }
}

impl LaneState {
    /// The states that a running process can show.
    pub const LIVE: [Self; 6] =
        [Self::Ended, Self::Running, Self::Degraded, Self::Starting, Self::Retrying, Self::Failed];

    pub fn is_well(self) -> bool {
        self <= Self::Running
    }
}

impl LaneError {
    pub fn new(time: Timestamp, error: &Error) -> Self {
        let hint = error.hint().map(Into::into);
        Self { time: format!("{time:.0}"), message: error.message().into(), hint, is_over: false }
    }

    /// `mask` takes the secrets out of a text.
    pub fn masked(self, mask: fn(&str) -> String) -> Self {
        Self { message: mask(&self.message), hint: self.hint.as_deref().map(mask), ..self }
    }
}

impl fmt::Display for LaneState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Figures {
    pub fn state(&self) -> LaneState {
        let is_down = self.source_is_down || self.sink_is_down;
        match self.stage {
            LaneState::Ended => LaneState::Ended,
            stage if is_down => stage.max(LaneState::Retrying),
            stage if self.is_alarmed => stage.max(LaneState::Degraded),
            stage => stage,
        }
    }

    fn is_down(&mut self, side: Side) -> &mut bool {
        match side {
            Side::Source => &mut self.source_is_down,
            Side::Sink => &mut self.sink_is_down,
        }
    }

    fn note_error(&mut self, error: &Error) {
        self.errors += 1;
        if self.last_error.as_ref().is_none_or(|last| last.is_over || last.message != error.message()) {
            self.last_error = Some(LaneError::new(Timestamp::now(), error));
        }
    }

    /// Shows an alarm as the last error, unless there is one that holds up the writing, which matters more.
    fn note_alarm(&mut self, raised: &Raised) {
        let error = LaneError { is_over: raised.is_over, ..LaneError::new(raised.since, &raised.cause) };
        let is_shown = |own: &LaneError| own.is_over && (!error.is_over || own.time <= error.time);
        if self.last_error.as_ref().is_none_or(is_shown) {
            self.last_error = Some(error);
        }
        self.errors += raised.count;
        self.is_alarmed = !raised.is_over;
    }
}

impl LaneProgress {
    fn of_search() -> Self {
        Self { is_search: true, ..Self::default() }
    }

    /// Names the lane in messages.
    pub(crate) fn name(&self) -> String {
        format!("sink {}, table {}", self.sink, self.table)
    }

    pub fn figures(&self) -> Figures {
        let mut figures = self.update().clone();
        figures.flushes = self.flushes.load(Relaxed);
        if let Some(raised) = self.alarm.last() {
            figures.note_alarm(&raised);
        }
        figures
    }

    /// It is `None` unless the job [has phases](Job::has_phases), and until the sink has been opened.
    pub fn completeness(&self) -> Option<Completeness> {
        let durable = self.durable();
        Some(durable.as_ref().filter(|_| self.has_phases)?.position().completeness())
    }

    /// Estimates how much of its snapshot a lane that is loading has read, from 0 to 1.
    pub fn fraction_loaded(&self) -> Option<f64> {
        let is_loading = self.completeness() == Some(Completeness::Loading);
        let figures = self.update();
        (is_loading && figures.stage == LaneState::Running).then_some(figures.fraction_read)
    }

    pub(super) fn update(&self) -> MutexGuard<'_, Figures> {
        lock(&self.figures)
    }

    /// `None` until the sink has been opened.
    pub(super) fn durable(&self) -> MutexGuard<'_, Option<Durable>> {
        lock(&self.durable)
    }

    pub(super) fn record_outage(&self, side: Side, error: &Error) {
        let mut figures = self.update();
        *figures.is_down(side) = true;
        figures.note_error(error);
    }

    pub(super) fn record_recovery(&self, side: Side) {
        let mut figures = self.update();
        *figures.is_down(side) = false;
        if figures.state() < LaneState::Retrying {
            figures.last_error.iter_mut().for_each(|last| last.is_over = true);
        }
    }

    pub(super) fn record_opening(&self) {
        self.update().stage = LaneState::Running;
    }

    pub(super) fn record_end(&self, failure: Option<&Error>) {
        let mut figures = self.update();
        failure.inspect(|error| figures.note_error(error));
        figures.stage = if failure.is_some() { LaneState::Failed } else { LaneState::Ended };
        figures.buffered_bytes = 0;
    }

    pub(super) fn record_write(&self, changes: u64, bytes: usize, made_at: Option<Timestamp>) {
        let mut figures = self.update();
        figures.written += changes;
        figures.written_bytes += bytes as u64;
        figures.waiting += changes;
        let made_at = made_at.unwrap_or_else(Timestamp::now);
        figures.waiting_since = Some(figures.waiting_since.map_or(made_at, |since| since.min(made_at)));
    }

    pub(super) fn record_commit(&self, dead_letters: u64) {
        let mut figures = self.update();
        let changes = std::mem::take(&mut figures.waiting);
        figures.committed += changes;
        figures.commits += u64::from(changes > 0);
        figures.set_aside += dead_letters;
        if let Some(since) = figures.waiting_since.take() {
            // A producer's clock may be ahead of ours.
            let latency = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
            figures.latencies.counts[LATENCY_BOUNDS.partition_point(|&bound| bound < latency.as_secs_f64())] += 1;
            figures.latencies.total = figures.latencies.total.saturating_add(latency);
        }
    }

    /// Forgets the uncommitted changes of a writer that is gone, and returns their number.
    pub(super) fn forget_waiting(&self) -> u64 {
        let mut figures = self.update();
        figures.waiting_since = None;
        figures.buffered_bytes = 0;
        std::mem::take(&mut figures.waiting)
    }
}
