//! What rows held before a batch: for the values that it leaves out.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    ops::RangeInclusive,
};

use anabranch_api::{ChangeBatch, Op, RecordId, Result};
use anabranch_client_hbase::Column;
use bytes::Bytes;

use super::{
    copy::{Cause, RowCopy},
    deleted::DeletedValues,
    encode::{Encoded, Entry},
    keep::ReliedOn,
    pipeline::Pipeline,
};

pub(super) struct History {
    pub(super) deleted: DeletedValues,
    pub(super) relied_on: ReliedOn,
    /// The timestamps of what crashed writers wrote past their position. To a replay, such a value is from the future.
    pub(super) crashes_ms: Vec<RangeInclusive<i64>>,
    /// The writer before this one crashed.
    pub(super) is_replay: bool,
    /// A cell that is kept would expire before the rest of its row.
    pub(super) cells_expire: bool,
}

#[derive(Clone)]
pub(super) struct Known {
    pub(super) value: Bytes,
    pub(super) timestamp: i64,
}

/// By key and slot.
type Values = HashMap<(Bytes, usize), Known>;

/// Where the value that a row left out is to be had.
#[derive(Clone)]
struct Origin {
    /// A copy that was made for this comes first, since the former key may be in use again.
    moved_from: Option<Move>,
    place: Place,
}

/// A row's leaving of a key.
#[derive(Clone)]
struct Move {
    key: Bytes,
    /// Known if it is in the same batch as the insert. A copy of it then exists only in a replay.
    delete: Option<RecordId>,
}

/// By key and slot: the copies that were made for moves, each with its delete, the newest first.
type MovedValues = HashMap<(Bytes, usize), Vec<(RecordId, Bytes)>>;

#[derive(Clone)]
enum Place {
    Batch(Entry),
    Stored(Bytes),
}

struct Gap {
    row: usize,
    slot: usize,
    origin: Origin,
    /// The row's own cell would serve, if it exists.
    may_keep: bool,
}

impl History {
    /// Replaces each [`Entry::Unchanged`], or refuses its row. Without a pipeline there is no table yet.
    pub(super) async fn fill(
        &self,
        batch: &ChangeBatch,
        encoded: &mut Encoded,
        columns: &[Column],
        pipeline: Option<&Pipeline>,
    ) -> Result<()> {
        let gaps = find_gaps(batch, encoded, self.cells_expire);
        // Each with whether the value itself is needed.
        let mut wanted = BTreeMap::new();
        for gap in &gaps {
            if let Place::Stored(key) = &gap.origin.place {
                *wanted.entry((key.clone(), gap.slot)).or_default() |= !gap.may_keep;
            }
        }
        let slots = Vec::from_iter(wanted.keys().map(|(_, slot)| *slot).collect::<BTreeSet<_>>());
        let keys = Vec::from_iter(wanted.keys().map(|(key, _)| &key[..]).collect::<BTreeSet<_>>());
        let (mut live, mut rest) = (Values::new(), &keys[..]);
        while let Some(pipeline) = pipeline
            && let Some(keys) = pipeline.table.lookups.take(&mut rest)
        {
            for (place, known) in current(pipeline, keys, &slots, columns).await? {
                let Some(&needs_value) = wanted.get(&place) else { continue };
                let value = if needs_value { Bytes::copy_from_slice(&known.value) } else { Bytes::new() };
                live.insert(place, Known { value, ..known });
            }
        }
        let is_sure = |known: &Known| self.is_sure(known.timestamp);
        wanted.retain(|place, needs_value| !live.get(place).is_some_and(|known| !*needs_value || is_sure(known)));
        let deleted = self.search_deleted(wanted.into_keys().collect(), columns).await?;
        let moved = self.search_moved(&gaps, columns).await?;

        // With no deleted values, a replay cannot tell a row that never was from one that a later change has deleted.
        let cannot_tell = self.is_replay && pipeline.is_some_and(|it| it.table.settings.deleted_values_bytes == 0);
        for Gap { row, slot, origin, may_keep } in gaps {
            let copy = origin.moved_from.and_then(|it| self.copy_for(it.delete.as_ref(), moved.get(&(it.key, slot))?));
            let entry = match (copy, origin.place) {
                (Some(value), _) => encoded.add(value),
                (None, Place::Batch(entry)) => entry,
                (None, Place::Stored(key)) if may_keep && (cannot_tell || live.contains_key(&(key.clone(), slot))) => {
                    Entry::Kept
                }
                (None, Place::Stored(key)) => {
                    let [live, copy] = [&live, &deleted].map(|values| values.get(&(key.clone(), slot)));
                    let found = live.into_iter().chain(copy).min_by_key(|known| !is_sure(known)).ok_or_else(|| {
                        let column = String::from_utf8_lossy(columns[slot].qualifier_bytes());
                        batch.refuse_unchanged(row, format!("column `{column}`: the source left its value out as unchanged, but no earlier row has it"))
                    })?;
                    encoded.add(&found.value)
                }
            };
            encoded.set(row, slot, entry);
        }
        Ok(())
    }

    /// Whether a value with this timestamp is from the source's past.
    fn is_sure(&self, timestamp: i64) -> bool {
        !self.crashes_ms.iter().any(|crash| crash.contains(&timestamp))
    }

    async fn search_moved(&self, gaps: &[Gap], columns: &[Column]) -> Result<MovedValues> {
        let places = gaps.iter().filter_map(|gap| Some((gap.origin.moved_from.as_ref()?.key.clone(), gap.slot)));
        let (places, mut found) = (BTreeSet::from_iter(places), MovedValues::new());
        let visit = |copy: &RowCopy| {
            let (row, cause) = (&copy.row, copy.cause.as_ref().filter(|_| !self.deleted.is_spent(copy)));
            let Some(Cause { record, is_moved: true }) = cause else { return true };
            for place in places.range((row.key.clone(), 0)..=(row.key.clone(), usize::MAX)) {
                let value = row.cell(&columns[place.1]).map(|cell| Bytes::copy_from_slice(&cell.value));
                found.entry(place.clone()).or_default().extend(value.map(|value| (record.clone(), value)));
            }
            true
        };
        if !places.is_empty() {
            self.deleted.search(visit).await?;
        }
        Ok(found)
    }

    /// The value that was copied for this delete, or else for the last one so far. If a replay has copied the row
    /// again, the first copy counts, since by then the key may have held a later row.
    fn copy_for<'a>(&self, delete: Option<&RecordId>, copies: &'a [(RecordId, Bytes)]) -> Option<&'a Bytes> {
        let last = || copies.iter().map(|(record, _)| record).find(|record| self.deleted.has_passed(record));
        let delete = delete.or_else(last)?;
        copies.iter().rfind(|(record, _)| record == delete).map(|(_, value)| value)
    }

    async fn search_deleted(&self, mut missing: BTreeSet<(Bytes, usize)>, columns: &[Column]) -> Result<Values> {
        let mut found = Values::new();
        if missing.is_empty() {
            return Ok(found);
        }
        let visit = |copy: &RowCopy| {
            let row = &copy.row;
            if self.deleted.is_spent(copy) {
                return true;
            }
            let places: Vec<_> = missing.range((row.key.clone(), 0)..=(row.key.clone(), usize::MAX)).cloned().collect();
            for place in places {
                let column = &columns[place.1];
                // Without causes between them, two copies of one key are one row that has each cell twice.
                for cell in row.cells.iter().rev().filter(|cell| cell.is_of(column)) {
                    let known = Known { value: Bytes::copy_from_slice(&cell.value), timestamp: cell.timestamp };
                    if !self.is_sure(cell.timestamp) {
                        found.entry(place.clone()).or_insert(known);
                    } else if missing.remove(&place) {
                        found.insert(place.clone(), known);
                    }
                }
            }
            !missing.is_empty()
        };
        self.deleted.search(visit).await?;
        Ok(found)
    }
}

/// Follows the batch's own changes, so that only what came before it is looked up.
fn find_gaps(batch: &ChangeBatch, encoded: &Encoded, cells_expire: bool) -> Vec<Gap> {
    let has_gap = |slot: &usize| (0..batch.len()).any(|row| encoded.entries(row)[*slot] == Entry::Unchanged);
    let slots: Vec<_> = (0..encoded.entries(0).len()).filter(has_gap).collect();
    let (mut gaps, mut deleted) = (Vec::new(), HashSet::new());
    // What each key has, and what it had when its row moved to another key.
    let (mut latest, mut moved) = (HashMap::<(&[u8], usize), Origin>::new(), HashMap::new());
    let stored = |key: &[u8]| Origin { moved_from: None, place: Place::Stored(Bytes::copy_from_slice(key)) };
    let key_if = |row: usize, op: Op| (batch.ops.get(row) == Some(&op)).then(|| encoded.key(row));
    for (row, op) in batch.ops.iter().enumerate() {
        let key = encoded.key(row);
        deleted.extend((*op == Op::Delete).then_some(key));
        let former_key = key_if(row + 1, Op::FormerKey);
        // One record that holds both keys deletes the former one last. Otherwise that delete has come before.
        let is_deleted_next = former_key.is_some_and(|former| {
            key_if(row + 2, Op::Delete) == Some(former) && batch.offsets[row + 2] == batch.offsets[row]
        });
        for &slot in &slots {
            let now_at = |key| latest.get(&(key, slot)).cloned().unwrap_or_else(|| stored(key));
            if batch.moved.binary_search(&row).is_ok() {
                let mut origin = now_at(key);
                // A value that has come to this key by another move is known by that one.
                origin
                    .moved_from
                    .get_or_insert(Move { key: Bytes::copy_from_slice(key), delete: Some(batch.record(row)) });
                moved.insert((key, slot), origin);
            }
            let origin = match &encoded.entries(row)[slot] {
                Entry::Unchanged => {
                    let origin = match former_key {
                        Some(former) if !is_deleted_next => moved.get(&(former, slot)).cloned().unwrap_or_else(|| {
                            let earlier = Move { key: Bytes::copy_from_slice(former), delete: None };
                            Origin { moved_from: Some(earlier), ..now_at(former) }
                        }),
                        other => now_at(other.unwrap_or(key)),
                    };
                    let is_own = former_key.is_none()
                        && origin.moved_from.is_none()
                        && matches!(&origin.place, Place::Stored(stored) if stored == key);
                    let may_keep = is_own && !cells_expire && !deleted.contains(key);
                    gaps.push(Gap { row, slot, origin: origin.clone(), may_keep });
                    origin
                }
                value @ Entry::Value(_) => Origin { moved_from: None, place: Place::Batch(value.clone()) },
                Entry::Kept | Entry::Absent => continue,
            };
            latest.insert((key, slot), origin);
        }
    }
    gaps
}

/// What these rows will have in these slots once all that was accepted has been flushed.
pub(super) async fn current(
    pipeline: &Pipeline,
    keys: &[&[u8]],
    slots: &[usize],
    columns: &[Column],
) -> Result<Values> {
    // Before the read: a flush that ends in between must be in one or the other.
    let unconfirmed = pipeline.unconfirmed()?;
    let (table, wanted) = (&pipeline.table, slots.iter().map(|&slot| columns[slot].clone()).collect::<Vec<_>>());
    let mut values = Values::new();
    for row in table.look_up(keys, &wanted).await? {
        for (&slot, cell) in slots.iter().filter_map(|slot| Some((slot, row.cell(&columns[*slot])?))) {
            values.insert(
                (Bytes::copy_from_slice(&row.key), slot),
                Known { value: cell.value.clone(), timestamp: cell.timestamp },
            );
        }
    }
    // Any that lies after the last checkpoint and before the next flush will do.
    let timestamp = pipeline.clock.last_ms() + 1;
    for buffer in unconfirmed.iter().map(|buffer| &**buffer).chain([&pipeline.buffer]) {
        for outcome in keys.iter().filter_map(|key| buffer.get(key)) {
            let key = Bytes::copy_from_slice(outcome.key());
            if outcome.is_deleted() {
                slots.iter().for_each(|&slot| drop(values.remove(&(key.clone(), slot))));
            }
            for (slot, value) in outcome.cells().filter(|(slot, _)| slots.contains(&(*slot as usize))) {
                values.insert((key.clone(), slot as usize), Known { value: Bytes::copy_from_slice(value), timestamp });
            }
        }
    }
    Ok(values)
}
