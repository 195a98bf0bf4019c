//! A table that workers share by split goes to one of them once its keys cross splits.
//!
//! Only a reader of all splits can put such records in order. The worker that meets one takes a lease on the table, and
//! keeps it until the group's next assignment. The others stand by. What they had applied too early shows in the marks
//! of the position, and is read again.

use std::{sync::atomic::Ordering::SeqCst, time::Duration};

use anabranch_api::{Division, Durable, Error, Location, Result, Splits, blocking};
use anabranch_storage::{Lease, Storage};

use super::Lane;
use crate::{lane_folder, ownership::roster::LEASE};

const LONGEST_LOOK_PERIOD: Duration = Duration::from_secs(5);

impl Lane {
    /// `None` if this lane writes all of the table's.
    pub(super) fn splits(&self) -> Option<&Splits> {
        self.portion.splits.as_ref().filter(|_| !self.is_undivided.load(SeqCst))
    }

    pub(super) fn folder(&self) -> Result<Location> {
        let state = self.run.job.state.as_ref().ok_or_else(|| Error::internal("a group has no state"))?;
        Ok(lane_folder(state, &self.progress.sink, &self.progress.table))
    }

    /// Returns once this lane may write: with the lease if it needs the whole table, and else while nobody has that.
    pub(super) async fn await_our_turn(&self) -> Result<Option<(Lease, Location)>> {
        let (folder, term) = (self.folder()?, self.run.job.lease_term);
        if self.is_undivided.load(SeqCst) && !self.is_with_another().await? {
            let (storage, what) = (Storage::new(&folder)?, format!("the table of {}", self.name()));
            if let Ok(lease) = blocking(move || Lease::try_acquire(&storage, LEASE, &what, term)).await? {
                tracing::info!("{}: keys cross partitions, so this worker writes the whole table", self.name());
                return Ok(Some((lease, folder)));
            }
        }
        self.is_undivided.store(false, SeqCst);
        let mut reported = None;
        while self.is_with_another().await? {
            if reported.is_none() {
                tracing::info!("{}: another worker writes the whole table", self.name());
                self.progress.record_opening();
            }
            // The group's offsets of these splits still go through this worker.
            let position = self.target().sink.position().await?.within(self.splits());
            if reported.as_ref() != Some(&position) {
                self.report_durable(Durable::recovered(position.clone()));
                reported = Some(position);
            }
            tokio::time::sleep((term.length / 4).min(LONGEST_LOOK_PERIOD)).await;
        }
        Ok(None)
    }

    /// A claim on the whole table ends the others' claims. Writers that have none must look for themselves.
    pub(super) async fn must_give_way(&self) -> Result<bool> {
        let has_no_claim = self.splits().is_some() && matches!(self.portion.division, Some(Division::Commits));
        Ok(has_no_claim && self.is_with_another().await?)
    }

    async fn is_with_another(&self) -> Result<bool> {
        let storage = Storage::new(&self.folder()?)?;
        blocking(move || Lease::is_renewed(&storage, LEASE)).await
    }
}
