//! A lane's hold on its table while other workers of a group may want it.

use anabranch_api::{Claim, Division, Error, Location, Position, Result, Splits, blocking, cluster::Part};
use anabranch_storage::{Lease, Storage};
use jiff::Timestamp;

use super::{Lane, check_origin};
use crate::{
    lane_folder,
    ownership::{roster::LEASE, work::Work},
    read::phases::log_of,
};

/// Outlives a writer.
#[derive(Default)]
pub(super) struct Hold {
    pub(super) part: Option<Part>,
    pub(super) claim: Option<Claim>,
    /// With the folder that it guards.
    pub(super) lease: Option<(Lease, Location)>,
}

impl Lane {
    /// Comes before each writer.
    pub(super) async fn take_hold(&self, hold: &mut Hold) -> Result<()> {
        // Another worker would take its part again if the whole table were free for a moment.
        let kept = hold.lease.take_if(|(lease, _)| self.portion.splits.is_some() && lease.verify().is_ok());
        *hold = Hold::default();
        let job = &self.run.job;
        if let Some(state) = job.state.as_ref().filter(|_| self.portion.is_leased) {
            let folder = lane_folder(state, &self.progress.sink, &self.progress.table);
            let (storage, what, term) = (Storage::new(&folder)?, format!("the checkpoint in {folder}"), job.lease_term);
            hold.lease = Some((blocking(move || Lease::acquire(&storage, LEASE, &what, term)).await?, folder));
        }
        if self.portion.splits.is_some() {
            hold.lease = if kept.is_some() { kept } else { self.await_our_turn().await? };
            // A writer without a claim still commits beside those that have yet to give way.
            if self.splits().is_some() || matches!(self.portion.division, Some(Division::Commits)) {
                hold.part = Some(self.part().await?);
            }
        }
        if let Some(Division::Checkpoint { file }) = &self.portion.division {
            hold.claim = Some(file.0.claim(hold.part.as_ref()).await?);
        }
        Ok(())
    }

    async fn part(&self) -> Result<Part> {
        let stored = self.target().sink.position().await?;
        check_origin(&stored, &self.run.end)?;
        let start = Position::new(self.run.end.origin.clone(), self.start_after(&stored).await?.cursors);
        let start = Position { began: Some(Timestamp::now()), ..start };
        let source = &*self.run.job.source;
        let beginnings = match source.capabilities().consumer_offsets {
            Some(offsets) => offsets.beginnings(&self.table.spec, &stored).await?,
            None => log_of(source)?.seek(&self.table.spec, &stored, "earliest").await?,
        };
        let splits =
            self.splits().cloned().unwrap_or_else(|| Splits::new(beginnings.cursors.keys().cloned().collect()));
        Ok(Part::new(splits, start, beginnings))
    }

    /// Where a new sink starts. Nowhere in particular if it has a position.
    pub(super) async fn start_after(&self, stored: &Position) -> Result<Position> {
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
}
