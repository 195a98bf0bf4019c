//! What the index knows of each partition, all of which is held in memory.

use anabranch_client_hudi::format::keys::KeyRange;
use serde::{Deserialize, Serialize};

use super::Slot;

/// With fewer deletes than this, reading a partition's keys again would cost more than it saves.
const LEAST_DELETES_FOR_REFRESH: u64 = 1000;

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Partition {
    pub(super) slot: Slot,
    pub(crate) path: String,
    first: u128,
    last: u128,
    /// The number of the first run whose entries for this partition count. With `None`, only its range is known.
    pub(super) hashed_from: Option<u64>,
    /// How many entries it has got, and how many deletes, since then.
    pub(super) entries: u64,
    pub(super) deletes: u64,
    /// The number of the run that has this state, or `None` if it has changed since.
    #[serde(skip)]
    pub(super) stored_in: Option<u64>,
}

impl Partition {
    pub(super) fn new(slot: Slot, path: String) -> Self {
        let KeyRange { first, last } = KeyRange::EMPTY;
        Self { slot, path, first, last, hashed_from: None, entries: 0, deletes: 0, stored_in: None }
    }

    pub(crate) fn range(&self) -> KeyRange {
        KeyRange { first: self.first, last: self.last }
    }

    pub(super) fn set_range(&mut self, range: KeyRange) {
        if range != self.range() {
            self.first = range.first;
            self.last = range.last;
            self.stored_in = None;
        }
    }

    pub(super) fn widen(&mut self, mut range: KeyRange) {
        range.merge(self.range());
        self.set_range(range);
    }

    pub(crate) fn is_hashed(&self) -> bool {
        self.hashed_from.is_some()
    }

    /// Makes its entries so far void.
    pub(super) fn restart(&mut self, hashed_from: Option<u64>) {
        self.hashed_from = hashed_from;
        self.entries = 0;
        self.deletes = 0;
        self.stored_in = None;
    }

    /// Whether its entries in the run with this number count.
    #[inline]
    pub(super) fn counts_in(&self, run: u64) -> bool {
        self.hashed_from.is_some_and(|first| first <= run)
    }

    /// Whether so many of its keys have gone that its entries should be made anew.
    pub(super) fn is_stale(&self) -> bool {
        self.deletes > LEAST_DELETES_FOR_REFRESH.max(self.entries / 2)
    }
}

/// The key ranges of all partitions, sorted so that those around a key are counted without visiting them.
pub(crate) struct Ranges {
    firsts: Vec<u128>,
    lasts: Vec<u128>,
    /// For each of `firsts`, the partition that reaches furthest among those that start no later.
    furthest: Vec<Slot>,
}

impl Ranges {
    pub(super) fn of(partitions: &[Partition]) -> Self {
        let mut sorted: Vec<_> = partitions.iter().filter(|it| it.first <= it.last).collect();
        sorted.sort_unstable_by_key(|it| it.first);
        let mut lasts: Vec<_> = sorted.iter().map(|it| it.last).collect();
        lasts.sort_unstable();
        let furthest = sorted.iter().scan((0, 0), |furthest, it| {
            *furthest = (it.last, it.slot).max(*furthest);
            Some(furthest.1)
        });
        Self { firsts: sorted.iter().map(|it| it.first).collect(), lasts, furthest: furthest.collect() }
    }

    /// How many partitions have a range that meets this one, which must not be empty.
    #[inline]
    pub(crate) fn meeting(&self, range: KeyRange) -> usize {
        self.started_by(range.last) - self.lasts.partition_point(|&last| last < range.first)
    }

    /// A partition whose range has this ordinal, given that there is one.
    pub(crate) fn one_with(&self, ordinal: u128) -> Option<Slot> {
        self.furthest[..self.started_by(ordinal)].last().copied()
    }

    #[inline]
    fn started_by(&self, ordinal: u128) -> usize {
        self.firsts.partition_point(|&first| first <= ordinal)
    }
}
