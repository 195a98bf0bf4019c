//! Remembers the records at which earlier writers have failed, so that the next writer gets further.
//!
//! A writer may refuse a record long after it has accepted it, as when it empties its buffer. All that was uncommitted
//! is lost then, and is read again for a new writer.

use std::ops::Range;

use anabranch_api::{ChangeBatch, Error, ErrorKind, Position, Split};

use super::{context::Lane, look_ahead::Superseded};
use crate::read::{order::Marked, phases};

/// Each error names its record.
#[derive(Default)]
pub(super) struct Refusals {
    /// The next writer commits what comes before the first of these, and ends.
    pub(super) stops: Vec<Error>,
    /// It ends at this offset instead, where the transaction begins in which an earlier writer has had to stop.
    pub(super) early_stop: Option<(u64, Error)>,
    /// The next writer sets these aside.
    skips: Vec<Error>,
    /// The next writer passes over these.
    pub(super) superseded: Superseded,
    /// And over the rows at these offsets of the journal, which a truncate in their own transaction removes.
    pub(super) truncated: Range<u64>,
}

impl Refusals {
    /// Returns whether a new writer would get further for knowing of this error.
    pub(super) fn note(&mut self, lane: &Lane, error: &Error) -> bool {
        let job = &lane.run.job;
        let durable = lane.progress.durable().clone().unwrap_or_default();
        let list = match error.kind() {
            // A snapshot's row has no offset at which a new writer could stop, or which it could pass over.
            _ if phases::reads_snapshot(&*job.source, durable.position()) => return false,
            ErrorKind::BadRecord(record) if job.dead_letters.is_some() || durable.position().is_replayed(record) => {
                &mut self.skips
            }
            ErrorKind::BadRecord(_) | ErrorKind::Blocked(_) if !lane.target().sink.commit_policy().all_or_nothing => {
                &mut self.stops
            }
            _ => return false,
        };
        let is_new = list.iter().all(|known| known.record() != error.record());
        list.extend(is_new.then(|| error.clone()));
        is_new
    }

    /// Forgets the records that have been set aside for good, since a commit has passed them.
    pub(super) fn forget_before(&mut self, durable: &Position) {
        self.skips.retain(|error| error.record().is_none_or(|at| durable.offset(&at.split) <= Some(at.offset)));
    }

    /// Finds the first record to stop at in `split` before the offset `end`.
    pub(super) fn first_stop(&self, split: &Split, end: u64) -> Option<(u64, Error)> {
        let stops = self.stops.iter().filter_map(|error| Some((error.record()?, error)));
        let reached = stops.filter(|(at, _)| at.split == *split && at.offset < end);
        let early = self.early_stop.iter().filter(|(offset, _)| *offset < end).map(|(offset, error)| (*offset, error));
        let first = reached.map(|(at, error)| (at.offset, error)).chain(early).min_by_key(|(offset, _)| *offset);
        first.map(|(offset, error)| (offset, error.clone()))
    }

    /// Finds a record of the batch that is to be set aside, and returns why, with its rows.
    pub(super) fn skip_in(&self, batch: &ChangeBatch) -> Option<(Error, Range<usize>)> {
        self.skips.iter().find_map(|error| {
            let record = error.record().filter(|record| record.split == batch.split)?;
            let start = batch.offsets.partition_point(|&at| at < record.offset);
            let end = batch.offsets.partition_point(|&at| at <= record.offset);
            (start < end).then(|| (error.clone(), start..end))
        })
    }
}
