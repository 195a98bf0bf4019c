//! What an ordered read gives to the lanes.

use anabranch_api::{Event, RecordId, Split, TableId, order::Stamp};

pub(crate) enum Item {
    /// An event has a summary if the source's splits run side by side.
    Event(Box<Event>, Option<Box<Summary>>),
    /// The report comes ahead of the event that holds the record.
    Late(LateRecord),
}

impl Item {
    pub(crate) fn table(&self) -> TableId {
        match self {
            Self::Event(event, _) => event.table,
            Self::Late(late) => late.table,
        }
    }
}

/// What the marks of a position take from an event.
#[derive(Debug, Clone)]
pub(crate) struct Summary {
    /// The stamp of its last record.
    pub(super) last: Option<Stamp>,
    /// The widest reach of its records.
    pub(crate) reach: Reach,
    /// The time of its last change of key.
    pub(super) crossing: Option<i64>,
    pub(super) truncate: Option<Stamp>,
    /// For some splits, the offset before which no record had to go ahead of this event.
    pub(super) checked: Vec<(Split, u64)>,
    /// The splits for which that no longer holds, since this event has gone ahead of a record of theirs.
    pub(super) overtaken: Vec<Split>,
    pub(super) key_form: Option<u32>,
}

/// How far a record concerns other splits, from least to most.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Reach {
    /// Its keys have all their changes in its own split.
    Home,
    /// Its keys may have changes in other splits.
    Displaced,
    /// It is one of two records that make up a change of key.
    Paired,
    /// It deletes a row's former key, which belongs to another split.
    Crossing,
    Truncate,
}

/// A record that should have been applied before one of another split, or may have had to.
#[derive(Debug, Clone)]
pub(crate) struct LateRecord {
    pub(super) table: TableId,
    pub(crate) record: RecordId,
    pub(crate) cause: Cause,
    /// The time from which all splits must be read again.
    pub(crate) since: i64,
    /// The one sink for which it is late. With `None`, it is late for all.
    pub(crate) sink: Option<usize>,
}

/// Why a record counts as late, with the gravest cause first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// A truncate and a row have come in the wrong order.
    Truncate,
    /// Two changes to one key have come in the wrong order, or a change of key has come late.
    Keys,
    /// The record's keys may have changed in splits that were applied with no regard to it.
    Displaced,
    /// The record is older than some that are no longer remembered, and nothing rules out a common key.
    Suspicion,
    /// Nothing tells whether the record came before or after this other one.
    Tie(RecordId),
}
