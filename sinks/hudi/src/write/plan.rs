//! Plans compactions: when they are due, and when `anabranch compact` asks.
//!
//! Only the holder of the writer's lease plans, and only between commits, so that its next logs are named for the new
//! slices. Beside a running job, `anabranch compact` therefore leaves a request, which the job finds at its next tick.

use std::time::{Duration, Instant};

use anabranch_api::{Error, Result};
use anabranch_storage::{Lease, Storage};

use super::{TableWriter, evolve::Rewrite, groups::Group, held, open::as_writer, publish};
use crate::{
    config::TableType,
    format::{
        metadata::{CompactionOperation, CompactionPlan},
        records,
        timeline::{Minter, State, Timeline},
    },
    services::{ownership, rollback},
    settings::Settings,
    table::{
        GroupId, Snapshot, Table,
        view::{self, Slice},
    },
};

const REQUEST_PATH: &str = ".hoodie/.anabranch/plan-requested";
const REQUEST_POLL: Duration = Duration::from_millis(200);
/// How long a job may take to answer a request, beyond its `commit-interval`.
const REQUEST_PATIENCE: Duration = Duration::from_secs(30);
const LONGEST_REQUEST_WAIT: Duration = Duration::from_secs(300);
/// How often an idle writer reads the timeline while a plan is pending.
const LOOK_INTERVAL: Duration = Duration::from_secs(60);

/// A tick costs a request.
fn tick_interval(storage: &Storage) -> Duration {
    Duration::from_secs(if storage.location().on_disk().is_some() { 1 } else { 10 })
}

/// What a writer remembers in order to plan while no changes arrive.
pub(super) struct Planner {
    /// `None` while there is nothing to compact, so that such a table causes no requests.
    next_tick: Option<Instant>,
    next_look: Instant,
    is_requested: bool,
    /// No file group had logs at the last attempt, and nothing has been committed since.
    found_no_logs: bool,
}

impl Planner {
    pub(super) fn new() -> Self {
        Self { next_tick: None, next_look: Instant::now(), is_requested: false, found_no_logs: false }
    }
}

impl TableWriter {
    pub(crate) fn next_tick(&self) -> Option<Instant> {
        self.planner.next_tick
    }

    fn may_plan(&self) -> bool {
        self.table.definition.table_type == TableType::MergeOnRead && self.settings.replaces.is_none()
    }

    fn has_pending_plan(&self) -> bool {
        self.snapshot.timeline.pending("compaction").next().is_some()
    }

    fn is_plan_due(&self) -> bool {
        let is_triggered = self.settings.trigger.is_due(&self.table, &self.snapshot.timeline);
        self.may_plan() && (self.planner.is_requested || (is_triggered && !self.planner.found_no_logs))
    }

    pub(super) fn schedule_tick(&mut self) {
        let may_have_logs = self.exists && !self.planner.found_no_logs;
        let has_work = self.may_plan() && (may_have_logs || self.has_pending_plan());
        // A plan in the middle of a load that is one commit could make that start again.
        let has_work = has_work && !self.settings.commit_policy().all_or_nothing;
        self.planner.next_tick = has_work.then(|| Instant::now() + tick_interval(&self.table.storage));
    }

    pub(crate) fn tick(&mut self) -> Result<()> {
        self.planner.is_requested = self.table.storage.head(REQUEST_PATH)?.is_some();
        let has_work = self.is_plan_due() || self.has_pending_plan();
        let should_look = self.planner.is_requested || (has_work && self.planner.next_look <= Instant::now());
        // Otherwise a commit is coming, and plans.
        let is_between_commits = self.open_commit.is_none() && self.rewrite == Rewrite::Nothing;
        if should_look && is_between_commits {
            let pause = self.settings.trigger.age.map_or(LOOK_INTERVAL, |age| age.min(LOOK_INTERVAL));
            self.planner.next_look = Instant::now() + pause;
            match self.in_turn(Self::plan_if_due)? {
                true => self.services.after_commit(&self.snapshot.timeline)?,
                false => self.services.retry(&self.snapshot.timeline)?,
            }
        }
        self.schedule_tick();
        Ok(())
    }

    /// The caller has the lease.
    pub(super) fn plan_after_commit(&mut self) -> Result<()> {
        self.planner.found_no_logs = false;
        if self.is_plan_due() {
            self.plan_if_due()?;
        }
        // Commits that come fast must not put the tick off.
        if self.planner.next_tick.is_none() {
            self.schedule_tick();
        }
        Ok(())
    }

    /// A run may end before its first tick, and without a commit.
    pub(super) fn plan_at_the_end(&mut self) -> Result<()> {
        if self.is_plan_due() && self.rewrite == Rewrite::Nothing && self.in_turn(Self::plan_if_due)? {
            self.services.after_commit(&self.snapshot.timeline)?;
        }
        Ok(())
    }

    /// Returns whether it has made a plan.
    fn plan_if_due(&mut self) -> Result<bool> {
        self.catch_up()?;
        let has_planned = self.is_plan_due() && self.plan()?;
        if std::mem::take(&mut self.planner.is_requested) {
            self.table.storage.delete(REQUEST_PATH)?;
        }
        Ok(has_planned)
    }

    fn plan(&mut self) -> Result<bool> {
        self.groups.load(None, &self.table, &self.snapshot, self.settings.config.listing_tasks)?;
        let groups = &mut self.groups;
        let id_of = |group: &Group| (groups.partitions[group.partition as usize].path.clone(), group.id.clone());
        let with_logs = groups.groups.iter_mut().filter(|group| !group.files.logs.is_empty());
        let mut planned: Vec<_> = with_logs.map(|group| (id_of(group), group)).collect();
        self.planner.found_no_logs = planned.is_empty();
        planned.retain(|(id, _)| !self.snapshot.compacting.contains_key(id));
        if planned.is_empty() {
            return Ok(false);
        }
        let operations = planned.iter().map(|(id, group)| operation(id, &group.files)).collect();
        let instant = record(&self.table, held(&self.lease)?, &mut self.snapshot.timeline, operations)?;
        for (id, group) in planned {
            group.files.instant.clone_from(&instant);
            self.snapshot.compacting.insert(id, instant.clone());
        }
        Ok(true)
    }
}

/// Returns the plan's instant.
fn record(
    table: &Table,
    lease: &Lease,
    timeline: &mut Timeline,
    operations: Vec<CompactionOperation>,
) -> Result<String> {
    table.check_still_writable()?;
    let plan = serde_json::to_value(CompactionPlan { operations, version: 2 }).map_err(Error::internal)?;
    let content = records::encode(&records::compaction_plan(), plan)?;
    let instant = timeline.mint(Minter::Writer)?;
    publish::record(table, lease, timeline, (&instant, "compaction", State::Requested), content)?;
    Ok(instant)
}

fn operation((partition, file_id): &GroupId, files: &Slice) -> CompactionOperation {
    let log_bytes = files.logs.iter().map(|log| log.size as f64).sum::<f64>();
    let read_megabytes = files.files().map(|file| file.size as f64).sum::<f64>() / f64::from(1 << 20);
    // Spark's compactor fails if the size of the logs is missing.
    let metrics = [
        ("TOTAL_LOG_FILES_SIZE", log_bytes),
        ("TOTAL_LOG_FILES", files.logs.len() as f64),
        ("TOTAL_IO_READ_MB", read_megabytes),
        ("TOTAL_IO_WRITE_MB", read_megabytes),
        ("TOTAL_IO_MB", 2.0 * read_megabytes),
    ];
    CompactionOperation {
        base_instant_time: files.instant.clone(),
        delta_file_paths: files.logs.iter().map(|log| log.name.clone()).collect(),
        data_file_path: files.base.as_ref().map(|base| base.name.clone()),
        file_id: file_id.clone(),
        partition_path: partition.clone(),
        metrics: metrics.into_iter().map(|(name, value)| (name.to_owned(), value)).collect(),
    }
}

/// The file groups that have logs and are in no plan.
pub(crate) fn outstanding(table: &Table, snapshot: &Snapshot, settings: &Settings) -> Result<Vec<CompactionOperation>> {
    if table.definition.table_type != TableType::MergeOnRead {
        return Ok(Vec::new());
    }
    let groups = view::all_groups(table, snapshot, settings.config.listing_tasks)?;
    let live = groups.iter().filter(|group| group.replaced_at.is_none());
    let slices = live.map(|group| ((group.partition.clone(), group.id.clone()), group.current()));
    let unplanned = slices.filter(|(id, files)| !files.logs.is_empty() && !snapshot.compacting.contains_key(id));
    Ok(unplanned.map(|(id, files)| operation(&id, &files)).collect())
}

/// Plans what is outstanding, or has the running job do so. Returns false if that has not answered.
pub(crate) fn plan_outstanding(table: &Table, settings: &Settings) -> Result<bool> {
    // The lease keeps a job from starting, so the table is listed before it is taken.
    let listed = table.snapshot()?;
    let operations = outstanding(table, &listed, settings)?;
    if operations.is_empty() {
        return Ok(true);
    }
    let plan = |table: &Table, lease: &Lease| plan_as_writer(table, lease, settings, &listed.timeline, operations);
    match as_writer(settings, plan)? {
        Some(()) => Ok(true),
        None => ask_the_job(&table.storage, settings),
    }
}

/// `operations` is what was outstanding as of `listed`.
fn plan_as_writer(
    table: &Table,
    lease: &Lease,
    settings: &Settings,
    listed: &Timeline,
    mut operations: Vec<CompactionOperation>,
) -> Result<()> {
    let mut timeline = table.timeline()?;
    if let Some(obstacle) = ownership::obstacles(table, &timeline)?.into_iter().next() {
        return Err(obstacle);
    }
    // In version 6 the logs of a crashed write look like all others, and a plan would name files that are to go.
    if table.definition.version < 8 {
        rollback::run(table, &mut timeline, None)?;
    }
    let is_same = timeline.writes().map(|write| &write.time).eq(listed.writes().map(|write| &write.time));
    if !is_same || listed.writes().any(|write| !write.is_completed()) {
        operations = outstanding(table, &Snapshot::of(timeline.clone())?, settings)?;
    }
    if operations.is_empty() { Ok(()) } else { record(table, lease, &mut timeline, operations).map(drop) }
}

fn ask_the_job(storage: &Storage, settings: &Settings) -> Result<bool> {
    let patience = settings.config.commit_interval.0.saturating_add(REQUEST_PATIENCE);
    let give_up_at = Instant::now() + patience.min(LONGEST_REQUEST_WAIT);
    storage.put(REQUEST_PATH, "")?;
    while storage.head(REQUEST_PATH)?.is_some() {
        if Instant::now() >= give_up_at {
            return storage.delete(REQUEST_PATH).map(|()| false);
        }
        std::thread::sleep(REQUEST_POLL);
    }
    Ok(true)
}
