//! Tells when a commit would show only a part of one of the source's transactions.

use std::sync::Arc;

#[derive(Default)]
pub(super) struct Transactions {
    /// The [ends](anabranch_api::Event::transaction_ends) in the current event. `None` if any offset suits a commit.
    pub(super) ends: Option<Arc<[u64]>>,
    /// The last end that the lane has passed.
    last_end: u64,
    unfinished: Option<Unfinished>,
}

/// A transaction of which the writer has a part. One that has not touched the table holds up no commit.
struct Unfinished {
    start: u64,
    last_written: u64,
}

impl Transactions {
    pub(super) fn note_written(&mut self, offset: u64) {
        if self.ends.is_some() {
            self.pass(offset);
            self.unfinished = Some(Unfinished { start: self.last_end, last_written: offset });
        }
    }

    /// Notes that the writer has all records before `offset`.
    pub(super) fn pass(&mut self, offset: u64) {
        let ends = self.ends.as_deref().unwrap_or_default();
        if let Some(&end) = ends[..ends.partition_point(|&end| end <= offset)].last() {
            self.last_end = self.last_end.max(end);
            self.unfinished.take_if(|unfinished| unfinished.last_written < end);
        }
    }

    /// The offset at which the transaction began that the writer has only a part of, if there is one.
    pub(super) fn unfinished_from(&self) -> Option<u64> {
        self.unfinished.as_ref().map(|unfinished| unfinished.start)
    }
}
