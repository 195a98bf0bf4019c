//! What orders the records of splits that run side by side, as Kafka's partitions do.

mod marks;
mod stamp;

pub use self::{
    marks::{Mark, Marks, Reach},
    stamp::{Act, Horizon, Place, Stamp, Stamps, Timing},
};
use crate::{RecordId, Split};

/// How many bytes of undecoded records a reader may let its splits run ahead of the slowest, given its own memory.
///
/// Producers write batches of up to a megabyte, so with less than some of those each would be fetched many times.
pub fn lead_bytes(reader_bytes: usize) -> usize {
    (reader_bytes / 4).max(8 << 20)
}

/// Where an event stands among those of the table's other splits.
#[derive(Debug, Clone, Default)]
pub enum Order {
    /// The source's splits do not run side by side.
    #[default]
    Unknown,
    /// As a source delivers it.
    Timed(Box<Timing>),
    /// The reader has come this far with no new record. Such an event holds nothing else.
    Reached(Horizon),
    /// As the engine passes it on.
    Passed(Box<Passage>),
    /// A record is out of order. Such an event holds nothing else.
    Broken(Box<Disorder>),
}

/// What a position's marks take from an event.
#[derive(Debug, Clone)]
pub struct Passage {
    /// Of its last record.
    pub last: Option<Stamp>,
    /// The widest of its records.
    pub reach: Reach,
    /// The time of its last change of key.
    pub crossing: Option<i64>,
    pub truncate: Option<Stamp>,
    /// For some splits, the offset before which all records are known to have no claim to go first.
    pub checked: Vec<(Split, u64)>,
    /// The splits for which that no longer holds, since this event has gone ahead of a record of theirs.
    pub overtaken: Vec<Split>,
    pub key_form: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct Disorder {
    pub record: RecordId,
    pub cause: Cause,
    /// The time from which all splits must be read again.
    pub since: i64,
    /// The one sink that it concerns, or else all.
    pub sink: Option<usize>,
}

/// The gravest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Cause {
    /// A truncate and a row have come in the wrong order.
    Truncate,
    /// Two changes to one key have, or a change of key has come late.
    Keys,
    /// The record's keys may have changed in splits that were applied with no regard to it.
    Displaced,
    /// The record is older than some that are no longer remembered, and nothing rules out a common key.
    Suspicion,
    /// Nothing tells whether it came before or after this one.
    Tie(RecordId),
}
