//! Runs this process's lanes and their feeds until the lanes have ended.
//!
//! Control goes one way. The supervisor starts the lanes and sends them commands, the lanes subscribe to the feeds, and
//! the feeds read the source.

mod acknowledge;
pub(crate) mod lag;
mod search;

use std::{
    collections::BTreeMap,
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anabranch_api::{Error, Result, TableId, memory};
use tokio::{
    sync::mpsc,
    task::{self, JoinError, JoinSet},
    time::{Instant, MissedTickBehavior, interval, timeout},
};

use self::{acknowledge::Acknowledger, search::log_partial_failure};
use crate::{
    backlog,
    discovery::{Finder, Found, RefusedTable},
    job::{Job, JobTable, LaneId},
    lane::{self, Command, Lane, SinkResources},
    progress::{LaneProgress, LaneState},
    read::{Feeds, journal::Journal},
    run::{Run, RunOptions, Work},
};

const REVIEW_PERIOD: Duration = Duration::from_millis(250);
/// How long the first read waits for lanes that are slow to open, so that they can all share it.
const OPENING_GRACE: Duration = Duration::from_secs(1);
/// A lane takes no command while it is in a call to its sink, so its channel holds a few.
const MAX_QUEUED_COMMANDS: usize = 8;
const SHUTDOWN_LIMIT: Duration = Duration::from_secs(120);

/// Replicates the tables that `work` gives to this process. Each distinct failure is returned once.
pub(crate) async fn replicate(mut job: Job, options: RunOptions, work: Work) -> Result<(), Vec<Error>> {
    let mut failures = Vec::new();
    let found = search::at_start(&mut job, &options, &work, &mut failures);
    let Some(found) = options.shutdown.run_until_cancelled(found).await else { return Ok(()) };
    let fail_all = |error: &Error| options.progress.lanes().iter().for_each(|lane| lane.record_end(Some(error)));
    let (mut end, finder) = found.inspect_err(fail_all).map_err(|error| vec![error])?;
    let fits = memory::check_limit(job.memory_limit_bytes, job.sinks.len(), work.count_lanes(&job, &job.tables));
    fits.inspect_err(fail_all).map_err(|error| vec![error])?;
    let journal = Journal::for_writing(&mut job, &mut end);
    let run = Arc::new(Run::new(job, options.clone(), work.clone(), end));
    let lanes = Supervisor::new(run.clone()).run(finder.filter(|_| !options.once));
    failures.extend(match journal {
        Some(journal) => journal.write_during(run, lanes).await,
        None => lanes.await,
    });
    if !failures.is_empty() {
        return Err(failures);
    }
    // If a shard that no table falls to ended, whatever runs it would start it again and again.
    if let Work::Shard(shard) = work
        && !options.once
        && !options.shutdown.is_cancelled()
    {
        tracing::warn!("no table falls to the shard {shard}");
        options.shutdown.cancelled().await;
    }
    Ok(())
}

struct Supervisor {
    run: Arc<Run>,
    feeds: Feeds,
    sinks: Vec<Arc<SinkResources>>,
    /// Every lane that was started, also those that have ended.
    lanes: BTreeMap<LaneId, LaneHandle>,
    tasks: JoinSet<Result<()>>,
    acknowledger: Acknowledger,
    failures: Vec<Error>,
}

struct LaneHandle {
    commands: mpsc::Sender<Command>,
    progress: Arc<LaneProgress>,
    task: task::Id,
}

impl Supervisor {
    fn new(run: Arc<Run>) -> Self {
        run.options.progress.buffer_limit_bytes.store(run.shares().buffer_bytes_per_sink, Relaxed);
        let feeds = Feeds::new(run.clone());
        Self {
            sinks: run.job.sinks.iter().map(|_| SinkResources::new(run.shares(), feeds.subscriptions())).collect(),
            feeds,
            lanes: BTreeMap::new(),
            tasks: JoinSet::new(),
            acknowledger: Acknowledger::default(),
            failures: Vec::new(),
            run,
        }
    }

    async fn run(mut self, finder: Option<Finder>) -> Vec<Error> {
        let run = self.run.clone();
        for (id, table) in run.job.tables.iter().enumerate() {
            self.start_lanes(id, table).await;
        }
        let (sender, findings) = mpsc::channel(1);
        let mut watchers = JoinSet::new();
        watchers.spawn(search::periodically(run.clone(), finder, sender));
        watchers.spawn(lag::watch(run.clone()));
        watchers.spawn(backlog::watch(run.clone()));
        self.supervise(findings).await;
        if timeout(SHUTDOWN_LIMIT, self.stop()).await.is_err() {
            let error = Error::failed(format!("a sink did not commit within {SHUTDOWN_LIMIT:?} of the signal"));
            self.failures.push(error.with_hint("nothing is lost: the next run reads the uncommitted changes again"));
        }
        self.acknowledge().await;
        self.failures
    }

    /// Returns at a shutdown or a rebalance, or when all lanes have ended.
    async fn supervise(&mut self, mut findings: mpsc::Receiver<Result<Found>>) {
        let shutdown = self.run.options.shutdown.clone();
        let mut review = interval(REVIEW_PERIOD);
        review.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let mut regrouped_at = Instant::now();
        let mut is_searching = true;
        // A job whose tables have all stopped ends. One that has had none yet waits for the first.
        while !self.tasks.is_empty() || (is_searching && self.lanes.is_empty()) {
            tokio::select! {
                biased;
                () = shutdown.cancelled() => return,
                () = self.feeds.accept() => {}
                Some(ended) = self.tasks.join_next() => self.note_end(ended),
                found = findings.recv(), if is_searching => match found {
                    Some(Ok(found)) => self.add(found).await,
                    Some(Err(error)) => self.fail(error),
                    None => is_searching = false,
                },
                _ = review.tick() => {
                    if self.acknowledger.is_due(&self.run) {
                        self.acknowledge().await;
                    }
                }
            }
            if self.all_have_subscribed() || regrouped_at.elapsed() >= OPENING_GRACE {
                self.feeds.regroup().await;
                regrouped_at = Instant::now();
            }
        }
    }

    /// Ends the reads, and waits for the lanes to commit what they have been given.
    async fn stop(&mut self) {
        self.feeds.stop().await;
        for lane in self.lanes.values() {
            // A lane that has ended has closed its channel.
            let _ = lane.commands.send(Command::Stop).await;
        }
        while let Some(ended) = self.tasks.join_next().await {
            self.note_end(ended);
        }
    }

    async fn start_lanes(&mut self, table_id: TableId, table: &Arc<JobTable>) {
        let Run { job, options, work, .. } = &*self.run;
        for (sink, splits) in work.lanes(job, table) {
            let id = LaneId { sink, table: table_id };
            let (commands, receiver) = mpsc::channel(MAX_QUEUED_COMMANDS);
            let lane = lane::run(Lane::new(&self.run, id, table, splits, &self.sinks[sink]), receiver);
            let progress = options.progress.lane(job, table, sink);
            // The command is sent before the lane runs, so that it never writes on from its old position.
            if options.resync.iter().any(|(sink, table)| *sink == progress.sink && *table == progress.table) {
                let _ = commands.send(Command::Resync).await;
            }
            self.lanes.insert(id, LaneHandle { commands, progress, task: self.tasks.spawn(lane).id() });
        }
    }

    async fn add(&mut self, mut found: Found) {
        self.refuse_beyond_memory(&mut found);
        for table in found.refused {
            self.run.options.progress.record_refusal(&self.run.job, &table);
            self.fail(table.cause);
        }
        if found.tables.is_empty() {
            return;
        }
        let first_id = self.run.add_tables(&found.tables);
        let shares = self.run.shares();
        self.sinks.iter().for_each(|sink| sink.memory.shrink(shares));
        self.run.options.progress.buffer_limit_bytes.store(shares.buffer_bytes_per_sink, Relaxed);
        for (id, table) in (first_id..).zip(&found.tables) {
            tracing::info!("table {}: found, with the key {}", table.spec.name, table.spec.key.join(", "));
            self.start_lanes(id, table).await;
        }
    }

    /// Refuses the new tables if they do not all fit into `memory-limit`. Those that already run go on.
    fn refuse_beyond_memory(&self, found: &mut Found) {
        let Run { job, work, .. } = &*self.run;
        let lanes = self.lanes.len() + work.count_lanes(job, &found.tables);
        if let Err(cause) = memory::check_limit(job.memory_limit_bytes, job.sinks.len(), lanes) {
            let refuse = |table: Arc<JobTable>| RefusedTable { name: table.spec.name.clone(), cause: cause.clone() };
            found.refused.extend(found.tables.drain(..).map(refuse));
        }
    }

    fn note_end(&mut self, ended: Result<Result<()>, JoinError>) {
        match ended {
            Ok(Ok(())) => {}
            Ok(Err(error)) => self.fail(error),
            Err(panic) => {
                // A lane that panics cannot record its own end.
                let error = Error::internal(&panic);
                if let Some(lane) = self.lanes.values().find(|lane| lane.task == panic.id()) {
                    lane.progress.record_end(Some(&error));
                }
                self.fail(error);
            }
        }
    }

    /// A run reports its failures when it ends. One that goes on also logs each at once.
    fn fail(&mut self, error: Error) {
        if !self.failures.contains(&error) {
            let has_no_work_left = self.tasks.is_empty() || (self.all_have_opened() && self.feeds.is_idle());
            if !self.run.options.once && (self.lanes.is_empty() || !has_no_work_left) {
                log_partial_failure(&error);
            }
            self.failures.push(error);
        }
    }

    fn all_have_opened(&self) -> bool {
        self.lanes.values().all(|lane| lane.progress.durable().is_some())
    }

    /// A lane that has opened may still wait for the place in the log at which its snapshot begins.
    fn all_have_subscribed(&self) -> bool {
        self.all_have_opened() && self.lanes.values().all(|lane| lane.progress.figures().state() != LaneState::Starting)
    }

    async fn acknowledge(&mut self) {
        let lanes = self.lanes.iter().map(|(id, lane)| (id.table, &*lane.progress));
        self.acknowledger.acknowledge(&self.run, lanes.collect()).await;
    }
}
