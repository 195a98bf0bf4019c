//! Collects a lane's letters until its commit, and watches their share.

use std::sync::Arc;

use anabranch_api::{
    Error, Result,
    dead_letters::{DeadLetter, DeadLetterStore, Share},
};

/// Letters are stored ahead of the commit once they take this much.
const MAX_HELD_BYTES: usize = 256 << 10;
/// Up to this many letters say nothing about a share.
const GRACE_LETTERS: u64 = 100;
/// A bounded run that sets this many records aside, and no other, has failed.
const LETTERS_OF_A_FAILED_RUN: u64 = 10;

/// What `on-bad-record: dead-letter` comes with.
#[derive(Clone)]
pub struct DeadLetterPolicy {
    pub store: Arc<dyn DeadLetterStore>,
    pub max_percent: u8,
}

/// The letters of one writer that are not stored yet. If it fails, they are made again.
pub(crate) struct DeadLetterBuffer {
    pub(crate) policy: DeadLetterPolicy,
    pub(crate) recent: Share,
    /// Without a window, and of this writer alone.
    total: Share,
    letters: Vec<DeadLetter>,
    bytes: usize,
}

impl DeadLetterBuffer {
    pub(crate) fn new(policy: DeadLetterPolicy, recent: Share) -> Self {
        Self { policy, recent, total: Share::default(), letters: Vec::new(), bytes: 0 }
    }

    pub(crate) fn count_good(&mut self, records: u64) {
        self.recent.add(0, records);
        self.total.records = self.total.records.saturating_add(records);
    }

    /// Fails, with the record as the place to stop at, if one more letter would pass the limit.
    pub(crate) async fn post(&mut self, letter: DeadLetter) -> Result<()> {
        let (letters, records) = (self.recent.letters + 1, self.recent.records + 1);
        if letters > GRACE_LETTERS && letters * 100 > records * u64::from(self.policy.max_percent) {
            let share = format!(
                "{letters} of the last {records} records are bad, which is more than `dead-letters.max-percent`"
            );
            return Err(Error::blocked(letter.record, format!("{}; {share}", letter.cause))
                .with_hint("mend the cause, or raise the limit"));
        }
        self.recent.add(1, 1);
        self.total = Share { letters: self.total.letters + 1, records: self.total.records.saturating_add(1) };
        self.bytes += letter.size_bytes();
        self.letters.push(letter);
        if self.bytes > MAX_HELD_BYTES { self.store().await } else { Ok(()) }
    }

    pub(crate) async fn store(&mut self) -> Result<()> {
        if !self.letters.is_empty() {
            self.policy.store.append(&self.letters).await.map_err(|error| error.context("dead letters"))?;
        }
        (self.letters, self.bytes) = (Vec::new(), 0);
        Ok(())
    }

    /// For the end of a bounded run, which may be too short for the limit to apply.
    pub(crate) fn check_any_was_good(&self) -> Result<()> {
        let Share { letters, records } = self.total;
        if letters < records || letters < LETTERS_OF_A_FAILED_RUN || self.policy.max_percent == 100 {
            return Ok(());
        }
        Err(Error::failed(format!("all {letters} records were set aside"))
            .with_hint("`anabranch dead-letters list` shows why"))
    }
}
