//! A lane's hold on its table while other workers of a group may want it.

use std::time::Duration;

use jiff::Timestamp;

use super::{Lane, check_origin};
use crate::{
    Claim, Division, Error, Lease, Location, Position, Result, Splits, blocking,
    cluster::Part,
    engine::{lane_folder, roster::LEASE, work::Work},
    retry::Retry,
    storage::Storage,
};

/// Less than a run has to end in.
const LETTING_GO_LIMIT: Duration = Duration::from_secs(90);

/// Outlives a writer, to make up for what that may have written too late.
#[derive(Default)]
pub(super) struct Hold {
    pub(super) part: Option<Part>,
    pub(super) claim: Option<Claim>,
    /// With the folder that it guards.
    pub(super) lease: Option<(Lease, Location)>,
    /// The last writer failed, perhaps with rows written past its position.
    pub(super) is_in_doubt: bool,
}

impl Lane {
    /// Comes before each writer.
    pub(super) async fn take_hold(&self, hold: &mut Hold) -> Result<()> {
        // Another worker would take its part again if the whole table were free for a moment.
        let kept = hold.lease.take_if(|(lease, _)| self.portion.splits.is_some() && lease.verify().is_ok());
        self.let_go(hold).await?;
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
        if let Some(Division::Checkpoint { file, .. }) = &self.portion.division {
            hold.claim = Some(file.claim(hold.part.as_ref()).await?);
        }
        Ok(())
    }

    async fn part(&self) -> Result<Part> {
        let stored = self.target().sink.position().await?;
        check_origin(&stored, &self.run.end)?;
        let start = Position::new(self.run.end.origin.clone(), self.start_after(&stored).await?.cursors);
        let start = Position { began: Some(Timestamp::now()), ..start };
        let beginnings = self.run.job.source.beginnings(&self.table.spec, &stored).await?;
        let splits =
            self.splits().cloned().unwrap_or_else(|| Splits::new(beginnings.cursors.keys().cloned().collect()));
        Ok(Part::new(splits, start, beginnings))
    }

    /// Where a new sink starts. Nowhere in particular if it has a position.
    pub(super) async fn start_after(&self, stored: &Position) -> Result<Position> {
        let source = &self.run.job.source;
        if !stored.is_unset() || self.table.appeared_later {
            return Ok(Position::default());
        }
        if source.starts_where_acknowledged() && !matches!(self.run.work, Work::All) {
            return Err(Error::failed(
                "a new sink would start at the group's offsets, which other workers may have moved",
            )
            .with_hint("give it a position first, with `anabranch seek --to group-offsets`"));
        }
        source.start(&self.table.spec).await
    }

    async fn let_go(&self, hold: &mut Hold) -> Result<()> {
        if let Some(claim) = hold.claim.as_ref().filter(|_| hold.is_in_doubt && !self.is_fenced()) {
            let late = format!("{}: rows may have been written after another worker took over", self.name());
            if !self.run.job.source.kind().has_own_offsets() {
                // A diff from an earlier time would miss the rows that have come and gone since.
                if claim.is_lost().await? {
                    tracing::warn!("{late}; `anabranch verify` shows whether any is stale");
                }
            } else if claim.replay_if_lost().await? {
                tracing::warn!("{late}, so their partitions are replayed");
            }
        }
        *hold = Hold::default();
        Ok(())
    }

    /// Comes after the last writer. Nobody else knows of a replay that is owed, so it waits out an outage.
    pub(super) async fn let_go_for_good(&self, hold: &mut Hold) -> Result<()> {
        let (mut retry, began) = (Retry::new(false), tokio::time::Instant::now());
        while let Err(error) = self.let_go(hold).await {
            let paused =
                if began.elapsed() < LETTING_GO_LIMIT { retry.pause(&self.name(), error).await } else { Err(error) };
            paused.map_err(|error| {
                error.context("late rows may need `anabranch verify --repair`, as no replay could be asked for")
            })?;
        }
        Ok(())
    }

    /// Returns once a worker that wrote too late has set the position back. A commit would show that too, but an idle
    /// lane makes none.
    pub(super) async fn await_replay(&self, claim: Option<&Claim>) -> Error {
        let Some(claim) = claim.filter(|_| !self.is_fenced()) else { return std::future::pending().await };
        loop {
            tokio::time::sleep(self.run.job.lease_term.length / 4).await;
            match claim.is_lost().await {
                Ok(false) => {}
                lost => return lost.err().unwrap_or_else(Claim::loss),
            }
        }
    }

    fn is_fenced(&self) -> bool {
        !matches!(self.portion.division, Some(Division::Checkpoint { is_fenced: false, .. }))
    }
}
