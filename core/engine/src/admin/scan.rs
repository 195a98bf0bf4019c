//! Decides which rows a replay may write.
//!
//! Only the source knows whether a key has changed since. So the records are read from it once more, from the first
//! dead letter up to the sink's position, and a dead letter's row is written only if no later record has replaced it.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anabranch_api::{ChangeBatch, Cursor, Error, Op, Position, RecordId, Result, Split, Step, TableChange};
use arrow_array::UInt32Array;
use arrow_row::Rows;
use arrow_select::take::take_record_batch;
use jiff::Timestamp;

use super::writer::CommandWriter;
use crate::{
    Job, LaneId,
    complete::{parts::needs_former_row, resolve::is_partial_update},
    keys::KeyCodec,
    read::{order::Marked, range::RangeReader},
};

struct Scan<'a> {
    job: &'a Job,
    lane: LaneId,
    dead_letters: &'a BTreeSet<RecordId>,
    /// Records that the sink has never had, so that they can be no newer version.
    never_written: &'a HashSet<RecordId>,
    codec: KeyCodec,
    /// The rows to write, in order, each as a batch of its own. One that has been replaced is `None`.
    held: Vec<Option<ChangeBatch>>,
    held_bytes: usize,
    held_by_key: HashMap<Vec<u8>, Vec<usize>>,
    /// The held rows that leave out values which the sink has under their former key.
    held_by_former_key: HashMap<Vec<u8>, Vec<usize>>,
    /// For each of those, and each split: the first record that may have written another row under the former key since.
    reused_by: BTreeMap<(usize, Split), RecordId>,
    left: &'a mut BTreeMap<RecordId, String>,
}

/// Returns the rows to write, and adds the dead letters that stay to `left`. `earliest` is where the source starts now.
pub(super) async fn rows_to_replay(
    job: &Job,
    lane: LaneId,
    opened: &CommandWriter,
    earliest: &Position,
    dead_letters: &BTreeSet<RecordId>,
    never_written: &HashSet<RecordId>,
    left: &mut BTreeMap<RecordId, String>,
) -> Result<Vec<ChangeBatch>> {
    let codec = KeyCodec::new(job.target(lane).view().key);
    let mut scan = Scan {
        job,
        lane,
        dead_letters,
        never_written,
        codec,
        held: Vec::new(),
        held_bytes: 0,
        held_by_key: HashMap::new(),
        held_by_former_key: HashMap::new(),
        reused_by: BTreeMap::new(),
        left,
    };
    if !dead_letters.is_empty() {
        scan.read_from_dead_letters(opened, earliest).await?;
        if !job.source.capabilities().keys_cross_splits {
            scan.read_other_splits(opened, earliest).await?;
        }
    }
    // This comes last, since a dead letter that a later record has replaced needs no values.
    for ((index, _), record) in std::mem::take(&mut scan.reused_by) {
        let place = job.source.locate(&record);
        scan.leave([index], |_| true, &format!("it needs values of its former key, which {place} may have reused"));
    }
    Ok(scan.held.into_iter().flatten().collect())
}

impl Scan<'_> {
    async fn read_from_dead_letters(&mut self, opened: &CommandWriter, earliest: &Position) -> Result<()> {
        let until = &opened.position;
        let is_one_sequence = self.job.source.capabilities().keys_cross_splits;
        let mut from = if is_one_sequence { Position::default() } else { until.clone() };
        // Only records that the source still has are held, so a delete that it has dropped takes nothing back.
        from.began = Some(Timestamp::now());
        for first in self.dead_letters.iter().rev().filter(|_| !is_one_sequence) {
            from.cursors.insert(first.split.clone(), Cursor::at(first.offset));
        }
        // A truncate in another split may have come after a dead letter.
        for (split, start) in earliest.cursors.iter().filter(|(split, _)| until.has_passed_a_truncate(split)) {
            from.cursors.insert(split.clone(), Cursor::at(start.offset));
        }
        let mut range = RangeReader::open(self.job, self.lane, from, until, opened.schema.as_ref()).await?;
        while let Some((split, step)) = range.next().await? {
            match step {
                Step::Rows(batch) => self.meet(&batch)?,
                Step::Bad { offset, cause } => match (RecordId { split, offset }) {
                    record if self.dead_letters.contains(&record) => drop(self.left.insert(record, cause)),
                    record => self.meet_unreadable(&record, &cause, |_| true),
                },
                Step::Table { change: TableChange::Truncated, .. } => self.held.fill(None),
                Step::Table { change: TableChange::Rewritten { cause, .. }, .. } => {
                    self.leave(0..self.held.len(), |_| true, &format!("the table's rows have changed since: {cause}"));
                }
                Step::Table { .. } | Step::Stop { .. } | Step::StopUnlessNew { .. } => {}
            }
        }
        check_is_whole(&range)
    }

    /// A key can be in two splits, as after partitions were added. Nothing tells then which version is newer.
    async fn read_other_splits(&mut self, opened: &CommandWriter, earliest: &Position) -> Result<()> {
        let until = &opened.position;
        let holding: BTreeSet<_> = self.held.iter().flatten().map(|row| row.split.clone()).collect();
        let mut from = until.clone();
        for (split, start) in &earliest.cursors {
            if holding.iter().any(|other| other != split) && Some(start.offset) < until.offset(split) {
                from.cursors.insert(split.clone(), Cursor::at(start.offset));
            }
        }
        if from == *until || self.codec.columns.is_empty() {
            return Ok(());
        }
        from.began = Some(Timestamp::now());
        let mut range = RangeReader::open(self.job, self.lane, from, until, opened.schema.as_ref()).await?;
        while let Some((split, step)) = range.next().await? {
            let is_elsewhere = |row: &ChangeBatch| row.split != split;
            match step {
                Step::Rows(batch) => {
                    let Some(keys) = self.keys_of(&batch)? else { continue };
                    for row in (0..batch.len()).filter(|&row| batch.ops[row] != Op::FormerKey) {
                        let key = keys.row(row).data();
                        if batch.ops[row] == Op::Upsert {
                            self.note_reuse(key, batch.record(row), is_elsewhere);
                        } else if let Some(new_key) = batch.new_keys.get(&batch.offsets[row]) {
                            self.note_departure(key, new_key, &split);
                        }
                        let Some(rivals) = self.held_by_key.get(key).cloned() else { continue };
                        let place = self.job.source.locate(&batch.record(row));
                        let why = format!("{place} has the same key, and may be a newer version");
                        self.leave(rivals, is_elsewhere, &why);
                    }
                }
                Step::Bad { offset, cause } => {
                    self.meet_unreadable(&RecordId { split: split.clone(), offset }, &cause, is_elsewhere);
                }
                Step::Table { .. } | Step::Stop { .. } | Step::StopUnlessNew { .. } => {}
            }
        }
        check_is_whole(&range)
    }

    fn meet_unreadable(&mut self, record: &RecordId, cause: &str, may_precede: impl Fn(&ChangeBatch) -> bool) {
        if !self.never_written.contains(record) {
            let why =
                format!("{} may be a newer version, and cannot be read now: {cause}", self.job.source.locate(record));
            self.leave(0..self.held.len(), may_precede, &why);
        }
    }

    /// Gives up those of the held `rows` that are `concerned`.
    fn leave(&mut self, rows: impl IntoIterator<Item = usize>, concerned: impl Fn(&ChangeBatch) -> bool, why: &str) {
        for index in rows {
            let record = self.held[index].take_if(|row| concerned(row)).map(|row| row.record(0));
            self.left.extend(
                record.filter(|record| self.dead_letters.contains(record)).map(|record| (record, why.to_owned())),
            );
        }
    }

    /// Notes that `record` has written a row under `key`, for the `concerned` held rows that had this key before.
    fn note_reuse(&mut self, key: &[u8], record: RecordId, concerned: impl Fn(&ChangeBatch) -> bool) {
        if self.never_written.contains(&record) {
            return;
        }
        for &index in self.held_by_former_key.get(key).into_iter().flatten() {
            if self.held[index].as_ref().is_some_and(&concerned) {
                self.reused_by.entry((index, record.split.clone())).or_insert_with(|| record.clone());
            }
        }
    }

    /// Notes that a delete in `split` has moved the row of `key` to `new_key`. What that split wrote under `key` until
    /// then came before this change of key, and so was no reuse.
    fn note_departure(&mut self, key: &[u8], new_key: &String, split: &Split) {
        let is_other_half =
            |row: &ChangeBatch| row.split != *split && row.new_keys.get(&row.offsets[0]) == Some(new_key);
        for &index in self.held_by_former_key.get(key).into_iter().flatten() {
            if self.held[index].as_ref().is_some_and(is_other_half) {
                self.reused_by.remove(&(index, split.clone()));
            }
        }
    }

    /// `None` in a table without a key.
    fn keys_of(&mut self, batch: &ChangeBatch) -> Result<Option<Rows>> {
        (!self.codec.columns.is_empty()).then(|| self.codec.encode(&batch.rows)).transpose()
    }

    fn meet(&mut self, batch: &ChangeBatch) -> Result<()> {
        let keys = self.keys_of(batch)?;
        let is_one_sequence = self.job.source.capabilities().keys_cross_splits;
        let is_in_order = |row: &ChangeBatch| row.split == batch.split || is_one_sequence;
        for row in (0..batch.len()).filter(|&row| batch.ops[row] != Op::FormerKey) {
            let record = batch.record(row);
            let key = keys.as_ref().map(|keys| keys.row(row).data());
            if let Some(key) = key.filter(|_| batch.ops[row] == Op::Upsert) {
                self.note_reuse(key, record.clone(), is_in_order);
            }
            let is_dead_letter = self.dead_letters.contains(&record);
            let follows_dead_letter =
                key.and_then(|key| self.held_by_key.get(key)).is_some_and(|held| !held.is_empty());
            // A partial update needs the dead letter's other values under it, so both are written. A row that comes from
            // another key has brought its values along.
            let is_partial = is_partial_update(batch, row);
            if is_dead_letter && self.held_bytes > self.job.memory_limit_bytes / 2 {
                self.left.insert(record, "`memory-limit` has no room for it in this replay; run another".into());
            } else if is_dead_letter || (follows_dead_letter && is_partial) {
                self.hold(batch, row, keys.as_ref())?;
            } else if let Some(earlier) = key.and_then(|key| self.held_by_key.get_mut(key)) {
                earlier.iter().for_each(|&index| drop(self.held[index].take_if(|row| is_in_order(row))));
                earlier.retain(|&index| self.held[index].is_some());
            }
        }
        Ok(())
    }

    fn hold(&mut self, batch: &ChangeBatch, row: usize, keys: Option<&Rows>) -> Result<()> {
        let count = 1 + usize::from(batch.ops.get(row + 1) == Some(&Op::FormerKey));
        let slice = batch.slice(row, count);
        // A copy, since a slice would keep the whole batch in memory.
        let rows = take_record_batch(&slice.rows, &UInt32Array::from_iter_values(0..count as u32))?;
        let copy = ChangeBatch { rows, offsets: slice.offsets.to_vec().into(), ..slice };
        self.held_bytes += copy.size_bytes();
        if let Some(keys) = keys {
            self.held_by_key.entry(keys.row(row).data().to_vec()).or_default().push(self.held.len());
            if needs_former_row(batch, row) {
                self.held_by_former_key.entry(keys.row(row + 1).data().to_vec()).or_default().push(self.held.len());
            }
        }
        self.held.push(Some(copy));
        Ok(())
    }
}

fn check_is_whole(range: &RangeReader<'_>) -> Result<()> {
    range.flaw().map_or(Ok(()), |flaw| Err(Error::failed(format!("{flaw}, so newer versions cannot be ruled out"))))
}
