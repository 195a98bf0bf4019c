//! Follows a table's records key by key, for as long as keys may cross splits.

use std::{cmp::Ordering, collections::VecDeque, hash::BuildHasher};

use anabranch_api::{
    ChangeBatch, Event, Op, Step, TableChange,
    order::{Act, Stamp, Timing},
};
use foldhash::{HashMap, quality::FixedState};

use super::{
    change::{Change, Effect},
    compare::StampOrder,
};
use crate::keys::KeyCodec;

/// An index into a table's splits.
pub(super) type SplitIndex = usize;
/// A step of an event, and a row of that step.
pub(super) type RowIndex = (usize, usize);

struct Record {
    offset: u64,
    stamp: Stamp,
    is_truncate: bool,
    /// The hash of each row's key.
    rows: Vec<(u64, RowIndex)>,
}

#[derive(Default)]
struct Waiting {
    records: VecDeque<Record>,
    truncates: VecDeque<(u64, Stamp)>,
    /// The key and the stamp of the last change, if that was a delete.
    last_delete: Option<(u64, Stamp)>,
}

/// A record of another split that must go first, or that may have to.
#[derive(Clone, Copy)]
pub(super) struct Blocker {
    pub(super) split: SplitIndex,
    pub(super) offset: u64,
    pub(super) is_tie: bool,
}

/// What is known of an event's records when it arrives.
#[derive(Default)]
pub(super) struct Arrival {
    /// Some records will be left out, since a change that replaces them has been released.
    pub(super) has_superseded: bool,
    /// The offset of a late record that cannot be left out, and the time from which the splits must be read again.
    pub(super) too_late: Option<(u64, i64)>,
}

#[derive(Default)]
pub(super) struct Watch {
    /// It has no columns if no sink goes by the order of a key's changes.
    codec: KeyCodec,
    may_leave_out: bool,
    splits: Vec<Waiting>,
    /// The changes that wait, by key and split.
    waiting: HashMap<u64, Vec<(SplitIndex, VecDeque<Change>)>>,
    /// Each key's last change that was released, in a newer and an older generation.
    recent: [HashMap<u64, (SplitIndex, Change)>; 2],
    last_truncate: Option<(SplitIndex, Stamp)>,
    /// `recent` has every key since that truncate.
    knows_every_key: bool,
}

impl Watch {
    pub(super) fn new(key: Vec<String>, may_leave_out: bool) -> Self {
        Self { codec: KeyCodec::new(key), may_leave_out, ..Self::default() }
    }

    pub(super) fn remembered_keys(&self) -> usize {
        self.recent[0].len()
    }

    pub(super) fn forget_older_keys(&mut self) {
        self.knows_every_key &= self.recent[1].is_empty();
        self.recent.swap(0, 1);
        self.recent[0].clear();
    }

    /// Takes the records of `event` from the offset `from` on.
    pub(super) fn add(&mut self, split: SplitIndex, event: &Event, timing: &Timing, from: u64) -> Arrival {
        if self.splits.len() <= split {
            self.splits.resize_with(split + 1, Waiting::default);
        }
        let mut arrival = Arrival::default();
        for (index, step) in event.steps.iter().enumerate() {
            match step {
                Step::Rows(batch) => self.add_rows(split, (index, batch), timing, from, &mut arrival),
                &Step::Table { offset, change: TableChange::Truncated } if offset >= from => {
                    let (stamp, _) = timing.stamps.get(offset);
                    self.splits[split].truncates.push_back((offset, stamp));
                    self.splits[split].records.push_back(Record { offset, stamp, is_truncate: true, rows: Vec::new() });
                }
                _ => {}
            }
        }
        arrival
    }

    fn add_rows(
        &mut self,
        split: SplitIndex,
        (step, batch): (usize, &ChangeBatch),
        timing: &Timing,
        from: u64,
        arrival: &mut Arrival,
    ) {
        let hashes = self.hash_keys(batch);
        let mut end = 0;
        for offsets in batch.offsets.chunk_by(u64::eq) {
            let offset = offsets[0];
            let rows = end..end + offsets.len();
            end = rows.end;
            if offset < from {
                continue;
            }
            let (stamp, act) = timing.stamps.get(offset);
            let mut record = Record { offset, stamp, is_truncate: false, rows: Vec::with_capacity(rows.len()) };
            for row in rows {
                let hash = hashes.get(row).copied();
                let is_partial = batch.unchanged.iter().any(|marks| marks.rows.value(row));
                let mut change =
                    Change { offset, stamp, effect: effect_of(batch, row, act), is_partial, is_overtaken: false };
                let last_delete = self.splits[split].last_delete.take().filter(|(key, _)| Some(*key) == hash);
                if let (Act::Tombstone, Some((_, deleted))) = (act, last_delete) {
                    // A tombstone only repeats its delete, so it takes the same place in the order.
                    change.effect = Effect::Tombstone;
                    change.stamp = deleted;
                    record.stamp = deleted;
                }
                record.rows.push((hash.unwrap_or_default(), (step, row)));
                let Some(hash) = hash else { continue };
                self.splits[split].last_delete = (change.effect == Effect::Delete).then_some((hash, stamp));
                self.judge_arrival(split, hash, &change, arrival);
                let by_split = self.waiting.entry(hash).or_default();
                match by_split.iter_mut().find(|(other, _)| *other == split) {
                    Some((_, changes)) => changes.push_back(change),
                    None => by_split.push((split, [change].into())),
                }
            }
            arrival.has_superseded |= self.is_truncated(split, &record.stamp);
            self.splits[split].records.push_back(record);
        }
    }

    /// Returns nothing if the rows have no key, which the sinks report if they need one.
    fn hash_keys(&mut self, batch: &ChangeBatch) -> Vec<u64> {
        let keys = if self.codec.columns.is_empty() { None } else { self.codec.encode(&batch.rows).ok() };
        keys.iter().flatten().map(|key| FixedState::default().hash_one(key.data())).collect()
    }

    fn judge_arrival(&self, split: SplitIndex, hash: u64, change: &Change, arrival: &mut Arrival) {
        let Some((_, applied)) = self.last_change(hash).filter(|(other, _)| *other != split) else { return };
        match change.compare(applied, None) {
            Ordering::Greater => {}
            Ordering::Less if self.may_leave_out && applied.supersedes(change) => arrival.has_superseded = true,
            _ => {
                let (offset, since) = arrival.too_late.unwrap_or((change.offset, i64::MAX));
                arrival.too_late = Some((offset, since.min(change.stamp.time).min(applied.stamp.time)));
            }
        }
    }

    fn last_change(&self, hash: u64) -> Option<&(SplitIndex, Change)> {
        self.recent.iter().find_map(|generation| generation.get(&hash))
    }

    fn has_row(&self, hash: u64) -> Option<bool> {
        self.last_change(hash).map(|(_, last)| last.leaves_a_row()).or(self.knows_every_key.then_some(false))
    }

    fn is_truncated(&self, split: SplitIndex, stamp: &Stamp) -> bool {
        self.last_truncate.is_some_and(|(other, truncate)| other != split && stamp.compare(&truncate).is_lt())
    }

    /// The offset and the stamp of a split's first record that waits.
    pub(super) fn first(&self, split: SplitIndex) -> Option<(u64, Stamp)> {
        self.splits.get(split)?.records.front().map(|record| (record.offset, record.stamp))
    }

    /// Finds the record of another split that keeps this split's first one waiting.
    pub(super) fn blocker(&self, split: SplitIndex) -> Option<Blocker> {
        let record = self.splits.get(split)?.records.front()?;
        let blocks = |other, offset, order: Ordering| {
            order.is_ge().then_some(Blocker { split: other, offset, is_tie: order.is_eq() })
        };
        let by_truncate =
            self.splits.iter().enumerate().filter(|(other, _)| *other != split).filter_map(|(other, waiting)| {
                let (offset, stamp) = match record.is_truncate {
                    true => waiting.records.front().map(|first| (first.offset, first.stamp))?,
                    false => *waiting.truncates.front()?,
                };
                blocks(other, offset, record.stamp.compare(&stamp))
            });
        let by_key = record.rows.iter().filter_map(|(hash, _)| {
            let by_split = self.waiting.get(hash).filter(|by_split| by_split.len() > 1)?;
            let firsts = || by_split.iter().filter_map(|(split, changes)| Some((*split, changes.front()?)));
            let firsts = || firsts().filter(|(_, change)| !change.is_overtaken);
            let (_, ours) = firsts().find(|(other, _)| *other == split)?;
            let has_row = self.has_row(*hash);
            let rivals = firsts().filter(|(other, _)| *other != split);
            let blockers =
                rivals.filter_map(|(other, theirs)| blocks(other, theirs.offset, ours.compare(theirs, has_row)));
            blockers.min_by_key(|blocker| blocker.is_tie)
        });
        // A record that surely goes first may settle a tie.
        by_truncate.chain(by_key).min_by_key(|blocker| blocker.is_tie)
    }

    /// Prepares for a split's first record to go ahead of changes that came before it, which will be left out. Returns
    /// their splits, or a change for which that would not do.
    pub(super) fn overtake(&mut self, split: SplitIndex) -> Result<Vec<SplitIndex>, Blocker> {
        let first = self.splits[split].records.front();
        let keys: Vec<_> =
            first.iter().flat_map(|record| &record.rows).map(|(hash, _)| (*hash, self.has_row(*hash))).collect();
        let mut overtaken = Vec::new();
        for (hash, has_row) in keys {
            let Some(by_split) = self.waiting.get_mut(&hash) else { continue };
            let ours =
                by_split.iter().find(|(other, _)| *other == split).and_then(|(_, changes)| changes.front().copied());
            let Some(ours) = ours else { continue };
            for (other, changes) in by_split.iter_mut().filter(|(other, _)| *other != split) {
                for (index, theirs) in changes.iter_mut().enumerate() {
                    match ours.compare(theirs, has_row.filter(|_| index == 0)) {
                        Ordering::Less => break,
                        Ordering::Greater if self.may_leave_out && ours.supersedes(theirs) => {
                            theirs.is_overtaken = true
                        }
                        _ => return Err(Blocker { split: *other, offset: theirs.offset, is_tie: true }),
                    }
                    overtaken.push(*other);
                }
            }
        }
        Ok(overtaken)
    }

    /// Releases a split's first record, and adds to `left_out` those of its rows that are superseded.
    pub(super) fn take(&mut self, split: SplitIndex, left_out: &mut Vec<RowIndex>) {
        let Some(record) = self.splits[split].records.pop_front() else { return };
        if record.is_truncate {
            self.splits[split].truncates.pop_front();
            self.last_truncate = Some((split, record.stamp));
            self.recent.iter_mut().for_each(HashMap::clear);
            self.knows_every_key = true;
        }
        let is_truncated = self.is_truncated(split, &record.stamp);
        for (hash, (step, row)) in record.rows {
            let change = self.take_change(split, hash);
            let is_superseded = change.zip(self.last_change(hash)).is_some_and(|(change, (other, applied))| {
                *other != split && applied.supersedes(&change) && change.compare(applied, None).is_lt()
            });
            let is_superseded = is_superseded || change.is_some_and(|change| change.is_overtaken);
            let is_former_key = change.is_some_and(|change| change.effect == Effect::FormerKey);
            let goes_with_its_row = || row > 0 && left_out.last() == Some(&(step, row - 1));
            if is_truncated || if is_former_key { goes_with_its_row() } else { is_superseded && self.may_leave_out } {
                left_out.push((step, row));
            } else if let Some(change) = change {
                self.recent[0].insert(hash, (split, change));
            }
        }
    }

    fn take_change(&mut self, split: SplitIndex, hash: u64) -> Option<Change> {
        let by_split = self.waiting.get_mut(&hash)?;
        let change = by_split.iter_mut().find(|(other, _)| *other == split)?.1.pop_front();
        by_split.retain(|(_, changes)| !changes.is_empty());
        if by_split.is_empty() {
            self.waiting.remove(&hash);
        }
        change
    }
}

fn effect_of(batch: &ChangeBatch, row: usize, act: Act) -> Effect {
    match (batch.ops[row], act) {
        (Op::Delete, _) => Effect::Delete,
        (Op::FormerKey, _) => Effect::FormerKey,
        (Op::Upsert, Act::Insert) => Effect::Insert,
        (Op::Upsert, Act::Update) if batch.changes_key(row) => Effect::Insert,
        (Op::Upsert, Act::Update) => Effect::Update,
        (Op::Upsert, _) => Effect::Write,
    }
}
