//! What a mirror checks before it changes its table: that the table is still a standby, and has no other writer.

use std::sync::atomic::Ordering::Relaxed;

use anabranch_api::{Phase, Result};
use anabranch_client_kudu::Table;

use super::KuduWriter;
use crate::{
    cluster::from_kudu,
    standby::watermark::{OpenWindow, Watermark},
};

impl KuduWriter {
    /// Stores the open window before a mirror writes its first row, so that its rows are not taken for another
    /// program's after a crash.
    pub(super) async fn note_open_window(&mut self) -> Result<()> {
        if self.settings.mirrors() && !self.has_writes_past_watermark {
            // During a resync there is no position, and nothing to protect.
            if let Some(writing) = OpenWindow::at(&self.position, self.source_fingerprint) {
                let watermark = self.watermark().await?;
                self.state.watermark = Some(Watermark { writing: Some(writing), ..watermark });
                self.save().await?;
            }
            self.has_writes_past_watermark = true;
        }
        Ok(())
    }

    /// Checks and records the direction of the mirror. It is called for each window, before its first row.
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

    /// Fails if another program has written to a standby. All writes of this writer must have been acknowledged.
    pub(super) async fn check_other_writers(&mut self, table: &Table, source: Option<&Table>) -> Result<()> {
        self.note_own_writes();
        let Some(watermark) = self.state.watermark.filter(|_| self.settings.mirrors()) else { return Ok(()) };
        if watermark.writing.is_some() {
            // The last writer is fenced off first, so that no write of its can land after the check.
            self.epoch(table).await?;
        }
        let source = source.map(|source| (source, &self.state.mirrored_columns[..]));
        self.state.watermark = Some(watermark.check(&self.settings, table, source).await?);
        Ok(())
    }

    /// Moves the watermark at a commit, once the position has moved and all writes of this writer are acknowledged.
    pub(super) async fn move_watermark(&mut self) -> Result<()> {
        self.note_own_writes();
        let has_watermark = self.settings.mirrors() && self.table.is_some() && !self.position.cursors.is_empty();
        self.state.watermark = if has_watermark { Some(self.watermark().await?) } else { None };
        Ok(())
    }

    fn note_own_writes(&mut self) {
        if let (true, Some(watermark)) =
            (std::mem::take(&mut self.has_writes_past_watermark), &mut self.state.watermark)
        {
            let after_writes = self.after_writes.unwrap_or_default().0;
            *watermark = Watermark { since: watermark.since.max(after_writes), writing: None };
        }
    }

    async fn watermark(&mut self) -> Result<Watermark> {
        match self.state.watermark {
            Some(watermark) => Ok(watermark),
            None => self.settings.cluster.client.now().await.map(Watermark::since).map_err(from_kudu),
        }
    }
}
