//! What a record tells about its place among the records of other splits.

use std::{cmp::Ordering, fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// Two places are not of one log if the database's own clock contradicts them by this much, as after a reset.
const CONTRADICTION_MS: u64 = 60_000;

/// All times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When the stream took the record.
    pub time: i64,
    /// When the program that captures changes says that it sent the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<i64>,
    /// When the database made the change. It ties and goes backwards, so it only bounds the other times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A position in a database's log. `log` is a hash of the log's name.
    Log { log: u32, at: [u64; 2] },
    /// The number of a batch that was dealt out to the splits all at once, so that its records' times mean nothing.
    Batch(u64),
}

impl Stamp {
    pub fn at(time: i64) -> Self {
        Self { time, ..Self::default() }
    }

    /// Which of two changes to the same row came first. `Equal` if the stamps cannot tell.
    pub fn compare(&self, other: &Self) -> Ordering {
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

    pub fn shares_a_batch(&self, other: &Self) -> bool {
        matches!(self.place, Some(Place::Batch(_))) && self.place == other.place
    }

    /// `None` unless both have a position in the same log.
    pub fn compare_in_log(&self, other: &Self) -> Option<Ordering> {
        let (Place::Log { log, at }, Place::Log { log: their_log, at: theirs }) = (self.place?, other.place?) else {
            return None;
        };
        let order = at.cmp(&theirs);
        let contradicts =
            |(ours, theirs): (i64, i64)| ours.cmp(&theirs) != order && ours.abs_diff(theirs) > CONTRADICTION_MS;
        (log == their_log && !self.made.zip(other.made).is_some_and(contradicts)).then_some(order)
    }

    /// No record that follows this one in the database was taken by the stream before this time.
    pub fn earliest(&self) -> i64 {
        [self.sent, self.made].into_iter().flatten().fold(self.time, i64::min)
    }
}

/// What a record says that it does to its rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Act {
    Insert,
    Update,
    /// It has a key and nothing else, and may only repeat the delete before it.
    Tombstone,
    #[default]
    Other,
}

/// Reads the stamps of one event's records. That may cost as much as decoding them, so few are asked for.
pub trait Stamps: fmt::Debug + Send + Sync {
    fn get(&self, offset: u64) -> (Stamp, Act);

    fn size_bytes(&self) -> usize;
}

/// How far a reader has come in all the splits of a table. It may move back, when a split turns out to be behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Horizon {
    /// As far as the reader knows, it has delivered every record from before this time.
    pub read: i64,
    /// The same, once it has waited for records that were still on their way into the stream.
    pub settled: i64,
}

impl Horizon {
    pub const START: Self = Self { read: i64::MIN, settled: i64::MIN };
    pub const END: Self = Self { read: i64::MAX, settled: i64::MAX };
}

/// What a source whose splits run side by side adds to an event, so that the engine can put it in order.
#[derive(Debug, Clone)]
pub struct Timing {
    /// With this event.
    pub horizon: Horizon,
    /// The offset and the time of each of the table's records.
    pub times: Vec<(u64, i64)>,
    /// Nothing shows that all changes to these records' keys lie in this split.
    pub is_displaced: bool,
    /// Of its first and its last record: a hash of all that decides a key's split, but for its values. With another
    /// form, as after a key column was widened, the same key lies elsewhere.
    pub key_forms: Option<[u32; 2]>,
    pub stamps: Arc<dyn Stamps>,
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
