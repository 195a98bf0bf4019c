//! Starts the lanes, also those of tables that appear later, and waits for them to end.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{Arc, PoisonError, atomic::Ordering::Relaxed},
    time::Duration,
};

use anabranch_api::{Durable, Error, ErrorKind, Position, Result, TableId};
use tokio::{
    sync::mpsc,
    task::{self, JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval, sleep, sleep_until},
};

use crate::{
    JobTable, LaneProgress, Run,
    discovery::{Finder, Found},
    lane::{Lane, Report, SinkShared},
    progress::{Side, lag},
    read::groups::Groups,
};

const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// How long a read waits for lanes that are slow to open, so that it need not start again for each.
const OPENING_GRACE: Duration = Duration::from_secs(1);
const ACKNOWLEDGE_AGAIN_AFTER: Duration = Duration::from_secs(15);
/// After a search for new tables has failed, since the job is not ready until one succeeds.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(15);
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(120);

pub(super) async fn supervise(run: Arc<Run>, finder: Option<Finder>) -> Vec<Error> {
    let (sender, mut reports) = mpsc::channel(64);
    run.options.progress.buffer_limit_bytes.store(run.shares.buffer_bytes_per_sink, Relaxed);
    let mut supervisor = Supervisor::new(run.clone(), sender);
    run.job.tables.iter().enumerate().for_each(|(id, table)| supervisor.start_lanes(id, table));
    let (sender, mut findings) = mpsc::channel(1);
    let mut watchers = JoinSet::new();
    watchers.spawn(watch(run.clone(), finder, sender));
    watchers.spawn(lag::watch(run.clone()));
    let mut review = interval(REVIEW_PERIOD);
    review.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (mut regrouped_at, mut give_up_at, mut is_watching) = (Instant::now(), None, true);
    // A job whose tables have all stopped ends. One that has had none yet waits for the first.
    while !supervisor.lanes.is_empty() || (is_watching && supervisor.lane_count == 0 && give_up_at.is_none()) {
        tokio::select! {
            biased;
            () = run.options.shutdown.cancelled(), if give_up_at.is_none() => {
                give_up_at = Some(Instant::now() + SHUTDOWN_LIMIT);
            }
            () = sleep_until(give_up_at.unwrap_or(regrouped_at)), if give_up_at.is_some() => {
                let error = Error::failed(format!("a sink did not commit within {SHUTDOWN_LIMIT:?} of the signal"));
                supervisor.failures.push(error.with_hint("nothing is lost: the next run reads the uncommitted changes again"));
                break;
            }
            Some(report) = reports.recv() => supervisor.hear(report),
            Some(ended) = supervisor.lanes.join_next() => {
                ended.unwrap_or_else(|panic| Err(supervisor.record_panic(&panic))).unwrap_or_else(|error| supervisor.fail(error));
            }
            found = findings.recv(), if is_watching && give_up_at.is_none() => match found {
                Some(Ok(found)) => supervisor.add(found),
                Some(Err(error)) => supervisor.fail(error),
                None => is_watching = false,
            },
            _ = review.tick() => {
                if supervisor.acknowledge_at.is_some_and(|due| due <= Instant::now()) {
                    supervisor.acknowledge().await;
                }
            }
        }
        if give_up_at.is_some() {
            supervisor.groups.end_all().await;
        } else if supervisor.all_have_opened() && reports.is_empty() || regrouped_at.elapsed() >= OPENING_GRACE {
            supervisor.groups.regroup().await;
            regrouped_at = Instant::now();
        }
    }
    while let Ok(report) = reports.try_recv() {
        supervisor.hear(report);
    }
    supervisor.finish().await
}

/// Looks for new tables until there can be none.
async fn watch(run: Arc<Run>, finder: Option<Finder>, findings: mpsc::Sender<Result<Found>>) {
    let Some(mut finder) = finder else { return };
    let Some(period) = run.job.source.capabilities().discovery.and_then(|it| it.discovery_interval()) else { return };
    let (progress, mut pause) = (&run.options.progress, period);
    while !finder.is_done() {
        sleep(pause).await;
        let found = finder.look(true).await.map_err(|error| error.context("looking for new tables"));
        match &found {
            Ok(_) => {
                for table in progress.end_search(&run.job, &finder.unreadable()) {
                    log_partial_failure(&table.cause);
                }
                pause = period;
            }
            Err(error) => {
                for lane in progress.search(&run.job, &finder.open_entries()) {
                    lane.record_outage(Side::Source, error);
                }
                pause = period.min(SEARCH_AGAIN_AFTER);
                // An outage is no failure of the run.
                if *error.kind() == ErrorKind::Unavailable {
                    continue;
                }
            }
        }
        if findings.send(found).await.is_err() {
            return;
        }
    }
}

pub(super) fn log_partial_failure(error: &Error) {
    tracing::error!("{error}\n  the other sinks and tables go on");
}

struct Supervisor {
    run: Arc<Run>,
    sinks: Vec<Arc<SinkShared>>,
    reports: mpsc::Sender<Report>,
    lanes: JoinSet<Result<()>>,
    lane_count: usize,
    /// A lane that panics cannot record its own end.
    progress_of_tasks: HashMap<task::Id, Arc<LaneProgress>>,
    groups: Groups,
    /// By table and sink, from a lane's first opening on.
    durable: BTreeMap<TableId, BTreeMap<usize, Durable>>,
    /// `None` while the source knows of all that is durable.
    acknowledge_at: Option<Instant>,
    failures: Vec<Error>,
}

impl Supervisor {
    fn new(run: Arc<Run>, reports: mpsc::Sender<Report>) -> Self {
        Self {
            sinks: run.job.sinks.iter().map(|_| SinkShared::new(run.shares)).collect(),
            reports,
            lanes: JoinSet::new(),
            lane_count: 0,
            progress_of_tasks: HashMap::new(),
            groups: Groups::new(run.clone()),
            durable: BTreeMap::new(),
            acknowledge_at: None,
            failures: Vec::new(),
            run,
        }
    }

    fn start_lanes(&mut self, id: TableId, table: &Arc<JobTable>) {
        for (sink, portion) in self.run.work.portions(&self.run.job, table) {
            let lane = Lane::new(&self.run, id, table, (sink, portion), &self.sinks[sink], &self.reports);
            let task = self.lanes.spawn(lane.run());
            self.progress_of_tasks.insert(task.id(), self.run.options.progress.lane(&self.run.job, table, sink));
            self.lane_count += 1;
        }
    }

    fn record_panic(&self, panic: &JoinError) -> Error {
        let error = Error::internal(panic);
        if let Some(lane) = self.progress_of_tasks.get(&panic.id()) {
            lane.record_end(Some(&error));
        }
        error
    }

    fn add(&mut self, found: Found) {
        for table in found.refused {
            self.run.options.progress.record_refusal(&self.run.job, &table);
            self.fail(table.cause);
        }
        let first = self.run.tables().len();
        self.run.tables.write().unwrap_or_else(PoisonError::into_inner).extend_from_slice(&found.tables);
        for (id, table) in (first..).zip(&found.tables) {
            tracing::info!("table {}: found, with the key {}", table.spec.name, table.spec.key.join(", "));
            self.start_lanes(id, table);
        }
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Opened(intake) => self.groups.add(intake),
            Report::Durable { table, sink, position } => {
                self.durable.entry(table).or_default().insert(sink, position);
                self.acknowledge_at = Some(Instant::now());
            }
        }
    }

    fn fail(&mut self, error: Error) {
        if !self.failures.contains(&error) {
            let is_ending =
                self.lane_count > 0 && (self.lanes.is_empty() || self.all_have_opened() && self.groups.is_idle());
            if !self.run.options.once && !is_ending {
                log_partial_failure(&error);
            }
            self.failures.push(error);
        }
    }

    fn all_have_opened(&self) -> bool {
        self.durable.values().map(BTreeMap::len).sum::<usize>() == self.lane_count
    }

    /// Tells the source how far the slowest lane of each split has come.
    async fn acknowledge(&mut self) {
        if self.acknowledge_at.is_none() || !self.all_have_opened() {
            return;
        }
        let mut slowest = Position::default();
        for lanes in self.durable.values() {
            let mut lanes = lanes.values().map(Durable::position);
            let mut position = lanes.next().cloned().unwrap_or_default();
            lanes.for_each(|other| position.rewind_to(other));
            for (split, cursor) in position.cursors {
                if slowest.offset(&split).is_none_or(|offset| cursor.offset < offset) {
                    slowest.cursors.insert(split, cursor);
                }
            }
        }
        let is_noted = match self.run.job.source.capabilities().consumer_offsets {
            Some(offsets) => offsets.acknowledge(&slowest).await,
            None => true,
        };
        self.acknowledge_at = (!is_noted).then(|| Instant::now() + ACKNOWLEDGE_AGAIN_AFTER);
    }

    async fn finish(mut self) -> Vec<Error> {
        self.groups.end_all().await;
        self.acknowledge().await;
        self.failures
    }
}
