//! What a writer makes sure of before it changes the table: that it is the rightful writer, and the only one.

use std::sync::atomic::Ordering::Relaxed;

use anabranch_api::{Phase, Result};
use anabranch_client_kudu::{Table, WriterEpoch};

use super::KuduWriter;
use crate::{
    cluster::from_kudu,
    direction,
    watch::{Watch, Writing},
};

impl KuduWriter {
    /// Comes before each batch.
    pub(super) async fn prepare_to_write(&mut self, table: &Table) -> Result<()> {
        let tenure = self.tenure(table).await?;
        if self.session.is_none() {
            self.session = Some(table.session(&tenure, self.settings.session_options()));
        }
        if self.settings.mirrors() && !self.has_unwatched_writes {
            // During a resync there is no position, and nothing to protect.
            if let Some(writing) = Writing::at(&self.position, self.source_fingerprint) {
                let watch = self.watch().await?;
                self.state.watch = Some(Watch { writing: Some(writing), ..watch });
                self.save().await?;
            }
            self.has_unwatched_writes = true;
        }
        Ok(())
    }

    /// The first call evicts the earlier writers. Until then, a late write of theirs is one that this writer will repeat.
    async fn tenure(&mut self, table: &Table) -> Result<WriterEpoch> {
        self.renew_tenure().await?;
        if let Some(tenure) = &self.tenure {
            return Ok(tenure.clone());
        }
        let part = self.ownership.split_names();
        let (seat, is_new) = match self.settings.mirrors() {
            true => (direction::mirror_seat(table), false),
            false => self.state.seats.take(part.as_deref()),
        };
        let tenure = self.settings.cluster.client.begin_epoch(&seat).await.map_err(from_kudu)?;
        tenure.renew(self.prove_right()).await?;
        let (rivals, limit) = (self.state.seats.rivals(part.as_deref()), self.settings.timeout());
        for seat in rivals.iter().chain((!is_new).then_some(&seat)) {
            tenure.with_client_id(seat).fence_predecessors(table, limit).await.map_err(from_kudu)?;
        }
        self.state.seats.forget(&rivals);
        Ok(self.tenure.insert(tenure).clone())
    }

    pub(super) async fn renew_tenure(&mut self) -> Result<()> {
        match self.tenure.clone().filter(WriterEpoch::needs_renewal) {
            Some(tenure) => tenure.renew(self.prove_right()).await,
            None => Ok(()),
        }
    }

    /// The checkpoint cannot be stored once the lease has run out or the claim is lost.
    pub(super) async fn prove_right(&mut self) -> Result<()> {
        if let Some(table) = self.table.as_ref().filter(|_| self.settings.mirrors()) {
            self.settings.check_not_promoted(table).await?;
        }
        self.save().await
    }

    /// Comes with each window of a mirror, before its first row.
    pub(super) async fn check_direction(&mut self, table: &Table, source: &Table) -> Result<()> {
        if self.source_fingerprint.is_none() {
            // The user has asked for one resync, not for undoing a promotion that comes while it runs.
            let demotes = self.position.phase == Phase::Resync && !self.settings.has_begun_resync.load(Relaxed);
            self.settings.record_direction(table, source, demotes).await?;
            self.settings.has_begun_resync.fetch_or(demotes, Relaxed);
        }
        self.source_fingerprint = Some(source.fingerprint());
        self.settings.check_not_promoted(table).await
    }

    /// Fails if someone else has written to a standby. All own writes must be acknowledged.
    pub(super) async fn check_other_writers(&mut self, table: &Table, source: Option<&Table>) -> Result<()> {
        self.note_own_writes();
        let Some(watch) = self.state.watch.filter(|_| self.settings.mirrors()) else { return Ok(()) };
        if watch.writing.is_some() {
            // A write that the last writer left under way must not land after the look.
            self.tenure(table).await?;
        }
        let source = source.map(|source| (source, &self.state.mirrored_columns[..]));
        self.state.watch = Some(watch.check(&self.settings, table, source).await?);
        Ok(())
    }

    /// Comes with each commit, once the position has moved and all own writes are acknowledged.
    pub(super) async fn move_watch(&mut self) -> Result<()> {
        self.note_own_writes();
        let is_watched = self.settings.mirrors() && self.table.is_some() && !self.position.cursors.is_empty();
        self.state.watch = if is_watched { Some(self.watch().await?) } else { None };
        Ok(())
    }

    fn note_own_writes(&mut self) {
        if let (true, Some(watch)) = (std::mem::take(&mut self.has_unwatched_writes), &mut self.state.watch) {
            let after_writes = self.after_writes.unwrap_or_default().0;
            *watch = Watch { since: watch.since.max(after_writes), writing: None };
        }
    }

    async fn watch(&mut self) -> Result<Watch> {
        match self.state.watch {
            Some(watch) => Ok(watch),
            None => self.settings.cluster.client.now().await.map(Watch::since).map_err(from_kudu),
        }
    }
}
