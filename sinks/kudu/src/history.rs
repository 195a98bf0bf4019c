//! The times at which the table's own history holds values that a partial update may need.
//!
//! A stream leaves large values out if they have not changed. By then their row may be gone: deleted by the same change
//! of key, or by a run that got past its checkpoint before it crashed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use anabranch_api::{Position, RecordId, Split};
use anabranch_client_kudu::{Deletion, Timestamp};
use serde::{Deserialize, Serialize};

/// Enough for a change of key that a checkpoint cuts in two.
const STORED_DELETIONS: usize = 128;
const MAX_DELETIONS: usize = 1 << 18;
/// Runs that crash during one another's replay.
const STARTS: usize = 4;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct History {
    committed_at: Option<u64>,
    /// The `committed_at` of the checkpoints that the latest writers started from.
    starts: Vec<u64>,
    /// While workers share the table: `starts` and `committed_at` for each split. Those then stand for the other splits.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    splits: BTreeMap<String, Vec<u64>>,
    /// Key hashes and times, oldest first.
    #[serde(serialize_with = "latest_deletions")]
    deletions: VecDeque<(u64, u64)>,
    /// The changes of key that version 0.1.0 had written past its position when it was killed. None are added, since
    /// the engine keeps their values.
    moves: Vec<Move>,
    /// Also if another worker may have seen deletions.
    #[serde(skip)]
    has_forgotten: bool,
}

/// When the table held the row that a record gave a new key.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Move {
    stream: String,
    partition: u32,
    offset: u64,
    at: u64,
}

impl Move {
    fn split(&self) -> Split {
        Split { stream: self.stream.as_str().into(), partition: self.partition }
    }
}

fn latest_deletions<S: serde::Serializer>(all: &VecDeque<(u64, u64)>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(all.range(all.len().saturating_sub(STORED_DELETIONS)..))
}

impl History {
    /// For a writer of these splits, or of all.
    pub(crate) fn note_start(&mut self, part: Option<&[String]>) {
        let others = self.times();
        let splits = std::mem::take(&mut self.splits);
        let lists: Vec<_> = match part {
            Some(part) => part.iter().map(|split| splits.get(split).unwrap_or(&others)).collect(),
            None => splits.values().chain([&others]).collect(),
        };
        let all: BTreeSet<_> = lists.iter().copied().flatten().collect();
        let kept = all.into_iter().rev().take(STARTS).chain(lists.iter().filter_map(|times| times.last()));
        self.starts = kept.copied().collect::<BTreeSet<_>>().into_iter().collect();
        self.committed_at = None;
        self.has_forgotten = part.is_some();
    }

    /// When the last write of any checkpoint was.
    pub(crate) fn last_write(&self) -> Option<Timestamp> {
        self.times().into_iter().max().map(Timestamp)
    }

    fn times(&self) -> Vec<u64> {
        self.starts.iter().copied().chain(self.committed_at).collect()
    }

    /// Adds what the worker that has the splits `part` knows.
    pub(crate) fn merge(&mut self, ours: &Self, part: &[String]) {
        if ours.committed_at.is_some() {
            self.splits.extend(part.iter().map(|split| (split.clone(), ours.times())));
        }
        let is_ours = |moved: &Move| part.contains(&moved.split().to_string());
        self.moves.retain(|moved| !is_ours(moved));
        self.moves.extend(ours.moves.iter().filter(|moved| is_ours(moved)).cloned());
        let latest = self.deletions.iter().chain(ours.deletions.iter().rev().take(STORED_DELETIONS));
        let by_time: BTreeSet<_> = latest.map(|&(hash, at)| (at, hash)).collect();
        self.deletions = by_time.into_iter().map(|(at, hash)| (hash, at)).collect();
    }

    pub(crate) fn note_commit(&mut self, position: &Position, at: Option<Timestamp>) {
        self.committed_at = self.committed_at.max(at.map(|at| at.0));
        self.moves.retain(|moved| position.offset(&moved.split()).is_none_or(|offset| offset <= moved.offset));
    }

    pub(crate) fn note_deletions(&mut self, deletions: Vec<Deletion>, memory_bytes: usize) {
        self.deletions.extend(deletions.into_iter().map(|deletion| (deletion.key_hash, deletion.at.0)));
        let room = (memory_bytes / 2 / size_of::<(u64, u64)>()).clamp(STORED_DELETIONS, MAX_DELETIONS);
        let excess = self.deletions.len().saturating_sub(room);
        self.deletions.drain(..excess);
        self.has_forgotten |= excess > 0;
    }

    pub(crate) fn has_moves(&self) -> bool {
        !self.moves.is_empty()
    }

    pub(crate) fn moved_at(&self, record: &RecordId) -> Option<Timestamp> {
        let place = (&*record.split.stream, record.split.partition, record.offset);
        self.moves.iter().find(|at| (&*at.stream, at.partition, at.offset) == place).map(|moved| Timestamp(moved.at))
    }

    /// Where to look for a row that an earlier run has deleted ahead of this one, latest first.
    pub(crate) fn starts(&self) -> Vec<Timestamp> {
        self.starts.iter().rev().copied().map(Timestamp).collect()
    }

    /// Where to look for a row that the stream has deleted, latest first.
    pub(crate) fn before_deletion(&self, key_hash: u64) -> Vec<Timestamp> {
        let deletions = self.deletions.iter().rev().filter(|(hash, _)| *hash == key_hash);
        let mut times: Vec<_> = deletions.map(|&(_, at)| Timestamp(at)).collect();
        // If its delete may have been forgotten, the row may have changed since the start.
        if !(times.is_empty() && self.has_forgotten) {
            times.extend(self.starts());
        }
        times
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_takes_over_a_split_looks_where_that_was_last_committed() {
        let mut stored = History::default();
        let [early, late] = [["t/0".to_owned()], ["t/1".to_owned()]];
        for (part, at) in [(&early, 1)].into_iter().chain((10..20).map(|at| (&late, at))) {
            let mut ours = stored.clone();
            ours.note_start(Some(part));
            ours.note_commit(&Position::default(), Some(Timestamp(at)));
            stored.merge(&ours, part);
        }
        let starts = |part| {
            let mut ours = stored.clone();
            ours.note_start(part);
            Vec::from_iter(ours.starts().iter().map(|at| at.0))
        };
        assert_eq!((starts(Some(&early)), starts(None)), (vec![1], vec![19, 18, 17, 16, 1]));
    }
}
