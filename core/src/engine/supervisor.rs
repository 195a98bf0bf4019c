//! Starts the lanes, and keeps sinks that are level on one feed and the others apart.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use tokio::{
    sync::mpsc,
    task::{JoinHandle, JoinSet},
    time::{Instant, MissedTickBehavior, interval, sleep_until},
};

use super::{
    Run, feed,
    intake::{End, Intake},
    lane::{Lane, Report},
    memory::SinkMemory,
};
use crate::{Durable, Error, Position};

const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// How long the first read waits for sinks that are slow to open, so that it need not start again for each.
const OPENING_GRACE: Duration = Duration::from_secs(1);
/// Sinks this many offsets apart count as level: the one ahead waits only a moment for the other.
const LEVEL_DISTANCE: u64 = 20_000;
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(120);

pub(super) async fn supervise(run: Arc<Run>) -> Vec<Error> {
    let (sender, mut reports) = mpsc::channel(64);
    let mut lanes = start_lanes(&run, sender);
    let mut supervisor = Supervisor::new(run.clone());
    let mut failures = Vec::new();
    let mut review = interval(REVIEW_PERIOD);
    review.set_missed_tick_behavior(MissedTickBehavior::Delay);
    let (started, lane_count) = (Instant::now(), lanes.len());
    let mut give_up_at = None;
    loop {
        tokio::select! {
            biased;
            () = run.options.shutdown.cancelled(), if give_up_at.is_none() => {
                give_up_at = Some(Instant::now() + SHUTDOWN_LIMIT);
            }
            () = sleep_until(give_up_at.unwrap_or(started)), if give_up_at.is_some() => {
                failures.push(Error::failed(format!("a sink did not commit within {SHUTDOWN_LIMIT:?} of the signal"))
                    .with_hint("nothing is lost: the next run reads the uncommitted changes again"));
                break;
            }
            Some(report) = reports.recv() => supervisor.hear(report),
            ended = lanes.join_next() => {
                let Some(ended) = ended else { break };
                if let Err(error) = ended.unwrap_or_else(|panic| Err(Error::internal(panic)))
                    && !failures.contains(&error)
                {
                    if !run.options.once && !lanes.is_empty() && !supervisor.is_ending() {
                        tracing::error!("{error}\n  the other sinks and tables go on");
                    }
                    failures.push(error);
                }
            }
            _ = review.tick() => supervisor.acknowledge().await,
        }
        if give_up_at.is_some() {
            supervisor.end_all().await;
        } else if supervisor.durable.len() == lane_count && reports.is_empty() || started.elapsed() >= OPENING_GRACE {
            supervisor.regroup().await;
        }
    }
    supervisor.end_all().await;
    supervisor.acknowledge().await;
    failures
}

fn start_lanes(run: &Arc<Run>, reports: mpsc::Sender<Report>) -> JoinSet<crate::Result<()>> {
    let mut lanes = JoinSet::new();
    for sink in 0..run.job.sinks.len() {
        let memory = SinkMemory::new(run.shares, run.job.tables.len());
        for table in 0..run.job.tables.len() {
            let (run, memory, reports) = (run.clone(), memory.clone(), reports.clone());
            lanes.spawn(Lane { run, index: lanes.len(), sink, table, memory, reports }.run());
        }
    }
    lanes
}

/// Sinks that share a feed. A sink's tables stay together, which bounds the readers by the number of sinks.
struct Group {
    sinks: BTreeSet<usize>,
    feed: Option<JoinHandle<Option<usize>>>,
}

impl Group {
    /// Waits for the feed to end, so that two feeds never serve one intake.
    async fn stop(&mut self) {
        if let Some(feed) = self.feed.take() {
            feed.abort();
            let _ = feed.await;
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.feed.iter().for_each(JoinHandle::abort);
    }
}

struct Supervisor {
    run: Arc<Run>,
    intakes: Vec<Arc<Intake>>,
    groups: Vec<Group>,
    /// Sinks that must leave their group: they have a new intake, or they held the others back.
    to_separate: BTreeSet<usize>,
    durable: BTreeMap<usize, Durable>,
    unacknowledged: bool,
}

impl Supervisor {
    fn new(run: Arc<Run>) -> Self {
        let (to_separate, durable) = Default::default();
        Self { run, intakes: Vec::new(), groups: Vec::new(), to_separate, durable, unacknowledged: false }
    }

    fn hear(&mut self, report: Report) {
        match report {
            Report::Opened(intake) => {
                self.to_separate.insert(intake.sink);
                self.intakes.push(intake);
            }
            Report::Durable { lane, position } => {
                self.durable.insert(lane, position);
                self.unacknowledged = true;
            }
        }
    }

    fn is_ending(&self) -> bool {
        self.durable.len() == self.run.options.progress.lanes().len()
            && self.intakes.iter().all(|intake| !intake.is_open())
    }

    fn intakes_of<'a>(&'a self, group: &'a Group) -> impl Iterator<Item = &'a Arc<Intake>> {
        self.intakes.iter().filter(|intake| group.sinks.contains(&intake.sink))
    }

    async fn regroup(&mut self) {
        self.collect_finished_feeds();
        self.intakes.retain(|intake| intake.is_open());
        let open: BTreeSet<_> = self.intakes.iter().map(|intake| intake.sink).collect();
        for group in &mut self.groups {
            if !group.sinks.is_disjoint(&self.to_separate) {
                group.stop().await;
            }
            group.sinks.retain(|sink| open.contains(sink) && !self.to_separate.contains(sink));
        }
        self.groups.retain(|group| !group.sinks.is_empty());
        let separated = std::mem::take(&mut self.to_separate).into_iter().filter(|sink| open.contains(sink));
        self.groups.extend(separated.map(|sink| Group { sinks: [sink].into(), feed: None }));

        while let Some((first, second)) = self.level_pair() {
            let mut joining = self.groups.remove(second);
            joining.stop().await;
            self.groups[first].stop().await;
            self.groups[first].sinks.append(&mut joining.sinks);
        }
        for index in 0..self.groups.len() {
            if self.groups[index].feed.is_none() {
                let intakes = self.intakes_of(&self.groups[index]).filter(|intake| intake.is_open()).cloned().collect();
                self.groups[index].feed = Some(tokio::spawn(feed::feed(self.run.clone(), intakes)));
            }
        }
    }

    fn collect_finished_feeds(&mut self) {
        for group in &mut self.groups {
            match group.feed.take_if(|feed| feed.is_finished()).and_then(FutureExt::now_or_never) {
                Some(Ok(Some(slow_sink))) => {
                    tracing::info!("sink {}: falling behind; it reads on its own", self.run.job.sinks[slow_sink].name);
                    self.to_separate.insert(slow_sink);
                }
                Some(Err(panic)) => {
                    let end = End::SourceFailed(Error::internal(panic));
                    let intakes = self.intakes.iter().filter(|intake| group.sinks.contains(&intake.sink));
                    intakes.for_each(|intake| intake.end(end.clone()));
                }
                Some(Ok(None)) | None => {}
            }
        }
    }

    /// Two groups that are at about the same place, and both keep up with their feed.
    fn level_pair(&self) -> Option<(usize, usize)> {
        let keeps_up = |group| self.intakes_of(group).all(|intake| !intake.memory.queue_is_congested());
        let are_level = |first, second| {
            self.intakes_of(first).all(|ours| {
                let position = ours.state().delivered.clone();
                let mut theirs = self.intakes_of(second).filter(|theirs| theirs.table == ours.table);
                theirs.all(|theirs| theirs.state().delivered.distance(&position) <= LEVEL_DISTANCE)
            })
        };
        let mut pairs = (0..self.groups.len()).flat_map(|second| (0..second).map(move |first| (first, second)));
        pairs.find(|&(first, second)| {
            let (first, second) = (&self.groups[first], &self.groups[second]);
            keeps_up(first) && keeps_up(second) && are_level(first, second)
        })
    }

    async fn end_all(&mut self) {
        for mut group in std::mem::take(&mut self.groups) {
            group.stop().await;
        }
        self.intakes.drain(..).for_each(|intake| intake.end(End::Shutdown));
    }

    /// Tells the source how far the slowest lane of each split has come.
    async fn acknowledge(&mut self) {
        let table_count = self.run.job.tables.len();
        if !self.unacknowledged || self.durable.len() < table_count * self.run.job.sinks.len() {
            return;
        }
        self.unacknowledged = false;
        let mut slowest = Position::default();
        for table in 0..table_count {
            let mut lanes = self.durable.values().skip(table).step_by(table_count).map(Durable::position);
            let mut position = lanes.next().cloned().unwrap_or_default();
            lanes.for_each(|other| position.rewind_to(other));
            for (split, cursor) in position.cursors {
                if slowest.offset(&split).is_none_or(|offset| cursor.offset < offset) {
                    slowest.cursors.insert(split, cursor);
                }
            }
        }
        self.run.job.source.acknowledge(&slowest).await;
    }
}
