//! What one lane owns of its table, and how it keeps other processes away from that.
//!
//! In a group, several workers may write one table, each from its own splits. That works only while each key stays in
//! its split, since only a reader of all splits can order the records of a key that crosses them. The worker that meets
//! such a key takes the lease on the lane's folder, and writes the whole table until the next rebalance. The others
//! stand by. What they had applied too early shows in the marks of the position, and is read again.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
    time::Duration,
};

use anabranch_api::{
    Error, Location, OpenContext, Opened, Position, Result, SourceKind, Splits,
    cluster::{OwnedSplits, Ownership},
    lock,
};
use anabranch_storage::{Lease, claim_checkpoint};
use jiff::Timestamp;

use super::registry::{LEASE, lease_lane_folder, wait_for_lease};
use crate::{
    JobTable, Target,
    open_writer::open_writer,
    read::phases::seek_in,
    run::{Run, Work, check_origin},
};

const LONGEST_STANDBY_PERIOD: Duration = Duration::from_secs(5);

/// Before each writer, a lane calls [`Self::try_acquire`] until that succeeds, and then [`Self::open_writer`]. After
/// each commit it asks [`Self::must_give_way`].
pub(crate) struct LaneOwnership {
    run: Arc<Run>,
    table: Arc<JobTable>,
    sink: usize,
    /// The splits that the group has assigned to this worker, or `None` if the lane has the whole table.
    assigned: Option<Splits>,
    /// Whether the lane writes every split, or is about to, although only some are assigned to it.
    takes_whole_table: AtomicBool,
    /// The lease on the lane's folder. It outlives a writer, so that no other process gets in between two.
    lease: Mutex<Option<Lease>>,
}

impl LaneOwnership {
    /// `assigned` is what [`Work::lanes`] gives for the sink.
    pub(crate) fn new(run: &Arc<Run>, table: &Arc<JobTable>, sink: usize, assigned: Option<Splits>) -> Self {
        Self {
            run: run.clone(),
            table: table.clone(),
            sink,
            assigned,
            takes_whole_table: AtomicBool::new(false),
            lease: Mutex::new(None),
        }
    }

    /// The splits that the lane writes, or `None` if it writes them all.
    pub(crate) fn splits(&self) -> Option<&Splits> {
        self.assigned.as_ref().filter(|_| !self.takes_whole_table.load(SeqCst))
    }

    /// Makes the next [`Self::try_acquire`] try for every split, because a key has crossed splits.
    pub(crate) fn request_whole_table(&self) {
        self.takes_whole_table.store(true, SeqCst);
    }

    /// Takes the lease that the lane needs, if any. Returns false while another worker writes the whole table. The lane
    /// then stands by, and tries again after [`Self::standby_period`].
    pub(crate) async fn try_acquire(&self) -> Result<bool> {
        let held = lock(&self.lease).take();
        let lease = match (held.filter(|lease| lease.verify().is_ok()), self.folder()) {
            (Some(lease), _) => Some(lease),
            (None, Some(folder)) if self.needs_lease() => Some(lease_lane_folder(&self.run.job, &folder).await?),
            (None, Some(folder)) if self.takes_whole_table.load(SeqCst) => self.try_lease_whole_table(&folder).await?,
            (None, _) => None,
        };
        if lease.is_some() || self.assigned.is_none() {
            *lock(&self.lease) = lease;
            return Ok(true);
        }
        self.takes_whole_table.store(false, SeqCst);
        Ok(!self.is_leased_by_another().await?)
    }

    pub(crate) fn standby_period(&self) -> Duration {
        (self.run.job.lease_term.length / 4).min(LONGEST_STANDBY_PERIOD)
    }

    /// Fences off the earlier writers of the lane's splits, and opens the sink.
    pub(crate) async fn open_writer(&self, context: OpenContext) -> Result<Opened> {
        let splits = self.owned_splits().await?;
        let ownership = match &self.folder() {
            Some(folder) if self.claims_checkpoint() => claim_checkpoint(folder, splits).await?,
            _ => Ownership { splits, token: None },
        };
        open_writer(&self.run.job, &self.table, self.sink, &OpenContext { ownership, ..context }, None).await
    }

    /// Whether the writer must close, because another worker has taken the whole table. A writer that has claimed its
    /// splits in the checkpoint need not look: the other's claim makes its next save fail.
    pub(crate) async fn must_give_way(&self) -> Result<bool> {
        Ok(self.splits().is_some() && !self.claims_checkpoint() && self.is_leased_by_another().await?)
    }

    /// Where the lane starts to read if its sink has no position yet. It is empty if the sink has one.
    pub(crate) async fn start_position(&self, stored: &Position) -> Result<Position> {
        let is_new = stored.is_unset() && !self.table.appeared_later;
        let Some(source) = self.run.job.source.capabilities().consumer_offsets.filter(|_| is_new) else {
            return Ok(Position::default());
        };
        if source.starts_where_acknowledged() && !matches!(self.run.work, Work::All) {
            return Err(Error::failed(
                "a new sink would start at the group's offsets, which other workers may have moved",
            )
            .with_hint("give it a position first, with `anabranch seek --to group-offsets`"));
        }
        source.start(&self.table.spec).await
    }

    fn target(&self) -> &Target {
        &self.table.targets[self.sink]
    }

    fn folder(&self) -> Option<Location> {
        self.run.job.folder_of(&self.table, self.sink)
    }

    fn is_in_group(&self) -> bool {
        matches!(self.run.work, Work::Assigned(_))
    }

    /// Whether the lane may write only under the lease on its folder.
    fn needs_lease(&self) -> bool {
        // An atomic commit fails by itself after a takeover. A late write from a change stream is undone by the
        // successor's replay. Any other writer must stop before its successor starts.
        let sink = &self.target().sink;
        let is_replayed = self.run.job.source.capabilities().kind == SourceKind::ChangeStream
            && sink.capabilities().concurrent_writers;
        let is_fenced_by_sink = sink.commit_policy().is_atomic || is_replayed;
        self.target().shared_folder.is_some() || (self.is_in_group() && !is_fenced_by_sink)
    }

    /// Whether the workers share the table through its checkpoint file, rather than through commits in the target.
    fn claims_checkpoint(&self) -> bool {
        let sink = &self.target().sink;
        self.is_in_group() && sink.capabilities().concurrent_writers && !sink.commit_policy().is_atomic
    }

    async fn try_lease_whole_table(&self, folder: &Location) -> Result<Option<Lease>> {
        if self.is_leased_by_another().await? {
            return Ok(None);
        }
        let lane = format!("sink {}, table {}", self.run.job.sinks[self.sink], self.table.spec.name);
        let what = format!("the table of {lane}");
        let term = self.run.job.lease_term;
        let lease = wait_for_lease(folder, move |storage| Lease::try_acquire(&storage, LEASE, &what, term)).await?.ok();
        if lease.is_some() {
            tracing::info!("{lane}: keys cross partitions, so this worker writes the whole table");
        }
        Ok(lease)
    }

    /// The lane must not hold the lease itself.
    async fn is_leased_by_another(&self) -> Result<bool> {
        let Some(folder) = self.folder() else { return Ok(false) };
        wait_for_lease(&folder, move |storage| Lease::is_renewed(&storage, LEASE)).await
    }

    /// Returns `None` if no other worker can commit to the table beside this one.
    async fn owned_splits(&self) -> Result<Option<OwnedSplits>> {
        // Without a claim, even the writer of the whole table commits beside workers that have yet to give way.
        if self.assigned.is_none() || (self.splits().is_none() && self.claims_checkpoint()) {
            return Ok(None);
        }
        let stored = self.target().sink.position().await?;
        check_origin(&stored, &self.run.end)?;
        let start = Position::new(self.run.end.origin.clone(), self.start_position(&stored).await?.cursors);
        let start = Position { began: Some(Timestamp::now()), ..start };
        let source = &*self.run.job.source;
        let beginnings = match source.capabilities().consumer_offsets {
            Some(offsets) => offsets.beginnings(&self.table.spec, &stored).await?,
            None => seek_in(source, &self.table.spec, &stored, "earliest").await?,
        };
        let splits =
            self.splits().cloned().unwrap_or_else(|| Splits::new(beginnings.cursors.keys().cloned().collect()));
        Ok(Some(OwnedSplits::new(splits, start, beginnings)))
    }
}
