//! Plans compactions: when they are due, and when `anabranch compact` asks.
//!
//! Only the holder of the writer's lease plans, and only between commits, so that its next logs are named for the new
//! slices. Beside a running job, `anabranch compact` therefore leaves a request, which the job finds at its next tick.

use std::time::{Duration, Instant};

use anabranch_api::Result;
use anabranch_client_hudi::{options::TableType, services::compaction_plan};
use anabranch_storage::Storage;

use super::{TableWriter, evolve::Rewrite, file_groups::FileGroupState, held};

/// `anabranch compact` asks for a plan by creating this file, and the writer answers by deleting it.
pub(crate) const REQUEST_PATH: &str = ".hoodie/.anabranch/plan-requested";
/// How often an idle writer reads the timeline while a plan is pending.
const RELOAD_INTERVAL: Duration = Duration::from_secs(60);

/// Each tick makes a request, so they are rarer for a remote store.
fn tick_interval(storage: &Storage) -> Duration {
    Duration::from_secs(if storage.location().on_disk().is_some() { 1 } else { 10 })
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
        let is_triggered =
            self.settings.trigger.is_due(&self.table, &self.snapshot.timeline, self.planner.waiting_since);
        self.may_plan() && (self.planner.is_requested || (is_triggered && !self.planner.found_no_logs))
    }

    pub(super) fn schedule_tick(&mut self) {
        let may_have_logs = self.exists && !self.planner.found_no_logs;
        let has_work = self.may_plan() && (may_have_logs || self.has_pending_plan());
        // A load that is one commit plans nothing meanwhile, since a plan could force it to start again.
        let has_work = has_work && !self.settings.commit_policy().all_or_nothing;
        self.planner.next_tick = has_work.then(|| Instant::now() + tick_interval(&self.table.storage));
    }

    pub(crate) fn tick(&mut self) -> Result<()> {
        self.planner.is_requested = self.table.storage.head(REQUEST_PATH)?.is_some();
        let has_work = self.is_plan_due() || self.has_pending_plan();
        let should_reload = self.planner.is_requested || (has_work && self.planner.next_reload <= Instant::now());
        // With an open commit, the planning is left to the end of that commit.
        let is_between_commits = self.open_commit.is_none() && self.rewrite == Rewrite::Nothing;
        if should_reload && is_between_commits {
            let pause = self.settings.trigger.age.map_or(RELOAD_INTERVAL, |age| age.min(RELOAD_INTERVAL));
            self.planner.next_reload = Instant::now() + pause;
            match self.with_lease(Self::plan_if_due)? {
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

    /// Plans a compaction that is due, since a run may end before its first tick and without a commit.
    pub(super) fn plan_at_the_end(&mut self) -> Result<()> {
        if self.is_plan_due() && self.rewrite == Rewrite::Nothing && self.with_lease(Self::plan_if_due)? {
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
        let id_of =
            |group: &FileGroupState| (groups.partitions[group.partition as usize].path.clone(), group.id.clone());
        let with_logs = groups.groups.iter_mut().filter(|group| !group.files.logs.is_empty());
        let mut planned: Vec<_> = with_logs.map(|group| (id_of(group), group)).collect();
        self.planner.found_no_logs = planned.is_empty();
        planned.retain(|(id, _)| !self.snapshot.compacting.contains_key(id));
        self.planner.waiting_since = None;
        // `anabranch compact` asks for all of them.
        if !self.planner.is_requested {
            let files: Vec<_> = planned.iter().map(|(_, group)| &group.files).collect();
            let is_taken = self.settings.trigger.choose(&self.table, &self.snapshot.timeline, &files);
            let left_out = files.iter().zip(&is_taken).filter(|(_, is_taken)| !**is_taken);
            self.planner.waiting_since = left_out.filter_map(|(files, _)| files.logged_since).min();
            planned = planned.into_iter().zip(is_taken).filter_map(|(it, is_taken)| is_taken.then_some(it)).collect();
        }
        if planned.is_empty() {
            return Ok(false);
        }
        let operations = planned.iter().map(|(id, group)| compaction_plan::operation(id, &group.files)).collect();
        let instant =
            compaction_plan::schedule(&self.table, held(&self.lease)?, &mut self.snapshot.timeline, operations)?;
        for (id, group) in planned {
            group.files.instant.clone_from(&instant);
            self.snapshot.compacting.insert(id, instant.clone());
        }
        Ok(true)
    }
}
