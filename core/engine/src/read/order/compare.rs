//! Tells from their stamps which of two records came first.

use std::cmp::Ordering;

use anabranch_api::order::{Place, Stamp};

/// If the database's own clock contradicts two positions in its log by this much, the log was reset between them.
const CONTRADICTION_MS: u64 = 60_000;

pub(super) trait StampOrder {
    /// Says which of two changes to the same row came first. Returns `Equal` if the stamps cannot tell.
    fn compare(&self, other: &Self) -> Ordering;

    fn shares_a_batch(&self, other: &Self) -> bool;

    /// Returns `None` unless both have a position in the same log.
    fn compare_in_log(&self, other: &Self) -> Option<Ordering>;

    /// No record that follows this one in the database was taken by the stream before this time.
    fn earliest(&self) -> i64;
}

impl StampOrder for Stamp {
    fn compare(&self, other: &Self) -> Ordering {
        let by_time = || {
            let by_sender = self.sent.zip(other.sent).map_or(Ordering::Equal, |(ours, theirs)| ours.cmp(&theirs));
            by_sender.then(self.time.cmp(&other.time))
        };
        match (self.place, other.place) {
            (Some(Place::Batch(ours)), Some(Place::Batch(theirs))) if ours == theirs => self.made.cmp(&other.made),
            (Some(Place::Batch(ours)), Some(Place::Batch(theirs))) => by_time().then(ours.cmp(&theirs)),
            _ => self.compare_in_log(other).unwrap_or(Ordering::Equal).then_with(by_time),
        }
    }

    fn shares_a_batch(&self, other: &Self) -> bool {
        matches!(self.place, Some(Place::Batch(_))) && self.place == other.place
    }

    fn compare_in_log(&self, other: &Self) -> Option<Ordering> {
        let (Place::Log { log, at }, Place::Log { log: their_log, at: theirs }) = (self.place?, other.place?) else {
            return None;
        };
        let order = at.cmp(&theirs);
        let contradicts =
            |(ours, theirs): (i64, i64)| ours.cmp(&theirs) != order && ours.abs_diff(theirs) > CONTRADICTION_MS;
        (log == their_log && !self.made.zip(other.made).is_some_and(contradicts)).then_some(order)
    }

    fn earliest(&self) -> i64 {
        [self.sent, self.made].into_iter().flatten().fold(self.time, i64::min)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn logged(time: i64, log: u32, at: u64) -> Stamp {
        Stamp { place: Some(Place::Log { log, at: [0, at] }), ..Stamp::at(time) }
    }

    #[test]
    fn a_position_beats_the_time_only_within_one_log() {
        assert!(logged(9, 0, 1).compare(&logged(1, 0, 2)).is_lt());
        assert!(logged(9, 0, 1).compare(&logged(1, 7, 2)).is_gt());
        let after_reset = Stamp { made: Some(100_000), ..logged(9, 0, 1) };
        assert!(after_reset.compare(&Stamp { made: Some(0), ..logged(1, 0, 2) }).is_gt());
    }

    #[test]
    fn times_within_one_batch_tell_nothing() {
        let batched = |time, batch| Stamp { place: Some(Place::Batch(batch)), ..Stamp::at(time) };
        assert!(batched(1, 5).compare(&batched(2, 5)).is_eq());
        assert!(batched(1, 5).compare(&batched(1, 6)).is_lt());
        assert!(batched(1, 5).compare(&batched(2, 1)).is_lt());
    }
}
