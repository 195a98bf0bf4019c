//! Buffers a lane's dead letters until its next commit, and stops the lane if too many of its records are bad.

use anabranch_api::{
    Error, Original, RecordId, Result, Share,
    dead_letters::{DeadLetter, Status},
};
use jiff::Timestamp;

use super::context::Lane;

/// Dead letters are stored ahead of the commit once they take this much memory.
const MAX_BUFFERED_BYTES: usize = 256 << 10;
/// `dead-letters.max-percent` applies only above this many dead letters, since fewer say nothing about a share.
const MIN_FOR_A_SHARE: u64 = 100;
/// A bounded run has failed if it sets at least this many records aside and writes none.
const MIN_FOR_A_FAILED_RUN: u64 = 10;

/// It lives as long as one writer. If that fails, the next one meets the same bad records again.
pub(super) struct DeadLetterBuffer<'a> {
    lane: &'a Lane,
    buffered: Vec<DeadLetter>,
    buffered_bytes: usize,
    /// How many records were set aside since the last commit.
    uncommitted: u64,
    /// The share among the lane's latest records, which is committed with the position.
    recent: Share,
    /// The share among all records of this writer.
    total: Share,
    /// The offset in the current event's split before which the records have been counted.
    counted_to: u64,
}

impl<'a> DeadLetterBuffer<'a> {
    pub(super) fn new(lane: &'a Lane, recent: Share) -> Self {
        let total = Share::default();
        Self { lane, buffered: Vec::new(), buffered_bytes: 0, uncommitted: 0, recent, total, counted_to: 0 }
    }

    pub(super) fn recent(&self) -> Share {
        if self.lane.run.job.dead_letters.is_some() { self.recent } else { Share::default() }
    }

    pub(super) fn take_uncommitted(&mut self) -> u64 {
        std::mem::take(&mut self.uncommitted)
    }

    pub(super) fn count_good(&mut self, records: u64) {
        self.recent.add(0, records);
        self.total.records = self.total.records.saturating_add(records);
    }

    pub(super) fn begin_event(&mut self, offset: u64) {
        self.counted_to = offset;
    }

    /// Counts the log's records before `offset` as good, also those of other tables.
    ///
    /// In a topic that mixes tables, a message that names no table is a dead letter of every table. If only a table's
    /// own rows counted as good, a few such messages would stop each table that seldom changes.
    pub(super) fn count_good_until(&mut self, offset: u64) {
        self.count_good(offset.saturating_sub(self.counted_to));
        self.counted_to = self.counted_to.max(offset);
    }

    /// Sets a record aside. It fails at that record if the job keeps no dead letters, or if this one passes the limit.
    pub(super) async fn push(&mut self, record: RecordId, cause: String, original: Original) -> Result<()> {
        let Lane { run, progress, .. } = self.lane;
        let Some(policy) = &run.job.dead_letters else { return Err(Error::bad_record(record, cause)) };
        let cause = (run.options.mask)(&cause);
        let bad = self.recent.letters + 1;
        let records = self.recent.records + 1;
        if bad > MIN_FOR_A_SHARE && bad * 100 > records * u64::from(policy.max_percent) {
            let share =
                format!("{bad} of the last {records} records are bad, which is more than `dead-letters.max-percent`");
            return Err(
                Error::blocked(record, format!("{cause}; {share}")).with_hint("fix the cause, or raise the limit")
            );
        }
        if self.uncommitted == 0 {
            let place = run.job.source.locate(&record);
            tracing::warn!("{}: {place}: {cause}; set aside in {}", self.lane.name(), policy.store.target());
        }
        self.uncommitted += 1;
        self.recent.add(1, 1);
        self.total = Share { letters: self.total.letters + 1, records: self.total.records.saturating_add(1) };
        self.counted_to = record.offset + 1;
        let dead_letter = DeadLetter {
            sink: progress.sink.clone(),
            table: progress.table.clone(),
            record,
            status: Status::Pending,
            cause,
            time: Timestamp::now(),
            original,
        };
        self.buffered_bytes += dead_letter.size_bytes();
        self.buffered.push(dead_letter);
        if self.buffered_bytes > MAX_BUFFERED_BYTES { self.store().await } else { Ok(()) }
    }

    pub(super) async fn store(&mut self) -> Result<()> {
        if let Some(policy) = self.lane.run.job.dead_letters.as_ref().filter(|_| !self.buffered.is_empty()) {
            policy.store.append(&self.buffered).await.map_err(|error| error.context("dead letters"))?;
            self.buffered = Vec::new();
            self.buffered_bytes = 0;
        }
        Ok(())
    }

    /// Fails a bounded run that had only bad records. Such a run may be too short for the limit to apply.
    pub(super) fn check_any_was_good(&self) -> Result<()> {
        let Share { letters: bad, records } = self.total;
        let has_limit = self.lane.run.job.dead_letters.as_ref().is_some_and(|policy| policy.max_percent != 100);
        if bad < records || bad < MIN_FOR_A_FAILED_RUN || !has_limit {
            return Ok(());
        }
        Err(Error::failed(format!("all {bad} records were set aside"))
            .with_hint("`anabranch dead-letters list` shows why"))
    }
}
