//! Follows a batch row by row, to find each value that it leaves out and each row that must be copied.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use anabranch_api::{ChangeBatch, Op, Result, RowValues};
use arrow_array::ArrayRef;

use super::{
    copy::{Label, Purpose, RowCopy, Unpaired},
    fill::Fills,
    store::{SavedCopy, key_hash},
};

/// Whether a row leaves out values that are stored under its own key.
pub(crate) fn is_partial_update(batch: &ChangeBatch, row: usize) -> bool {
    batch.left_out(row).next().is_some() && batch.ops.get(row + 1) != Some(&Op::FormerKey)
}

/// A half of a change of key is stored even without values, so that the other half can be paired with it.
pub(super) fn is_worth_storing(label: &Label, values: &RowValues) -> bool {
    label.purpose != Purpose::Replay || !values.is_empty()
}

/// The keys that have had a partial update since the last commit. If such a row is deleted and the job then crashes,
/// the replay of the update needs a copy of the row.
#[derive(Default)]
pub(super) struct PartlyUpdated(HashSet<u64>);

impl PartlyUpdated {
    /// A set of this size stands for every key.
    const MAX_KEYS: usize = 200_000;

    pub(super) fn add(&mut self, key: &str) {
        if self.0.len() < Self::MAX_KEYS {
            self.0.insert(key_hash(key));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn contains(&self, key: &str) -> bool {
        self.0.len() == Self::MAX_KEYS || self.0.contains(&key_hash(key))
    }
}

/// What is known before the batch.
pub(super) struct Resolver<'a, 'b> {
    pub(super) batch: &'a ChangeBatch,
    /// The key of each row.
    pub(super) keys: &'a [String],
    /// The partial updates that the writer cannot apply as they are, in rising order.
    pub(super) updates_to_fill: &'b [usize],
    /// The stored copies by their key, the oldest first.
    pub(super) saved: &'b HashMap<String, Vec<SavedCopy>>,
    /// What the table has under the keys of some rows, by the index of the row.
    pub(super) stored: &'b HashMap<usize, RowValues>,
    pub(super) long_columns: &'b BTreeSet<String>,
    pub(super) partly_updated: &'b PartlyUpdated,
    /// The key that a row left in the split's last change before the batch, if that change was such a delete.
    pub(super) just_departed: Option<&'b str>,
    /// The writer does, so a delete takes no values away.
    pub(super) keeps_deleted_rows: bool,
}

#[derive(Default)]
pub(super) struct Resolution<'a> {
    pub(super) fills: Fills,
    pub(super) new_copies: Vec<RowCopy>,
    /// The copies of rows that the batch only deletes. It needs none of their values, so those can be read in parts.
    pub(super) deferred_copies: Vec<DeferredCopy>,
    pub(super) partly_updated: HashSet<&'a str>,
    /// The rows with a value that was not found, each with the first such column.
    pub(super) unknown: BTreeMap<usize, usize>,
    /// What was looked for in [`Resolver::stored`].
    pub(super) wanted_rows: BTreeSet<usize>,
    pub(super) wanted_columns: BTreeSet<String>,
}

pub(super) struct DeferredCopy {
    pub(super) row: usize,
    pub(super) label: Label,
    pub(super) is_second_half: bool,
}

impl<'a> Resolver<'a, '_> {
    pub(super) fn run(self) -> Result<Resolution<'a>> {
        let batch = self.batch;
        let mut unpaired = Unpaired::default();
        for saved in self.saved.values().flatten().filter(|saved| saved.is_applied) {
            unpaired.add(&saved.copy.label);
        }
        let others = self.keys.iter().zip(&batch.ops).filter(|(_, op)| **op != Op::Delete);
        let mut pass = Pass {
            keys_in_use: others.map(|(key, _)| key.as_str()).collect(),
            known: self,
            upserts: HashMap::new(),
            deleted: HashSet::new(),
            unpaired,
            new_by_key: HashMap::new(),
            result: Resolution::default(),
        };
        for (row, op) in batch.ops.iter().enumerate() {
            match op {
                Op::Upsert => pass.upsert(row)?,
                Op::Delete if !pass.known.keeps_deleted_rows => pass.delete(row)?,
                Op::Delete | Op::FormerKey => {}
            }
        }
        Ok(pass.result)
    }
}

/// What the rows so far have done.
struct Pass<'a, 'b> {
    known: Resolver<'a, 'b>,
    /// The keys of all the batch's rows but its deletes.
    keys_in_use: HashSet<&'a str>,
    /// By key. They outlive the delete of their key, since an insert may still need that row's values.
    upserts: HashMap<&'a str, Vec<usize>>,
    /// The keys whose last change was a delete.
    deleted: HashSet<&'a str>,
    unpaired: Unpaired,
    /// Indexes into [`Resolution::new_copies`].
    new_by_key: HashMap<String, Vec<usize>>,
    result: Resolution<'a>,
}

impl<'a> Pass<'a, '_> {
    fn upsert(&mut self, row: usize) -> Result<()> {
        let batch = self.known.batch;
        if batch.ops.get(row + 1) == Some(&Op::FormerKey) {
            self.insert_of_changed_key(row)?;
        } else if is_partial_update(batch, row) {
            self.partial_update(row)?;
        }
        self.upserts.entry(self.key(row)).or_default().push(row);
        self.deleted.remove(self.key(row));
        Ok(())
    }

    /// In a replay the stored value may be a later one. That does no harm, since the record which wrote it comes again.
    fn partial_update(&mut self, row: usize) -> Result<()> {
        let key = self.key(row);
        self.result.partly_updated.insert(key);
        if self.known.updates_to_fill.binary_search(&row).is_err() && !self.deleted.contains(key) {
            return Ok(());
        }
        for column in self.known.batch.left_out(row) {
            let name = self.name(column);
            let value = match self.latest(row, name) {
                Some(value) => Some(value),
                None => merge(self.copies_ahead(key).chain(self.open_departures(key)))?.remove(name),
            };
            self.fill(row, column, value);
        }
        Ok(())
    }

    fn insert_of_changed_key(&mut self, row: usize) -> Result<()> {
        let batch = self.known.batch;
        let former = row + 1;
        let key = self.key(former);
        // A record that holds both keys deletes the former one last, and has no other half to wait for.
        let is_one_record = batch.ops.get(former + 1) == Some(&Op::Delete)
            && batch.offsets[former + 1] == batch.offsets[row]
            && self.key(former + 1) == key;
        let label = self.label(former, if is_one_record { Purpose::Replay } else { Purpose::Arrival });

        // Copies come before the table, since the former key may be in use again.
        let mut copies: Vec<_> = self.saved(&label).collect();
        let departures = self.open_departures(key).chain(self.copies_ahead(key));
        copies.extend(departures.filter(|copy| label.pairs_with(&copy.label)));
        let mut copied = merge(copies.into_iter())?;
        let mut values = RowValues::new();
        for column in batch.left_out(row) {
            let name = self.name(column);
            let value = copied.remove(name).or_else(|| self.latest(former, name));
            values.extend(value.clone().map(|value| (name.to_owned(), value)));
            self.fill(row, column, value);
        }
        if self.known.keeps_deleted_rows { Ok(()) } else { self.record_copy(label, values) }
    }

    fn delete(&mut self, row: usize) -> Result<()> {
        let key = self.key(row);
        let was_live = self.deleted.insert(key);
        let is_partly_updated = self.result.partly_updated.contains(key) || self.known.partly_updated.contains(key);
        let label = if was_live && self.is_departure(row) {
            self.label(row, Purpose::Departure)
        } else if was_live && is_partly_updated {
            self.label(row, Purpose::Replay)
        } else {
            return Ok(());
        };
        let mut values = RowValues::new();
        if !self.is_saved(&label) {
            if !self.keys_in_use.contains(key) {
                let is_second_half = self.unpaired.add(&label);
                self.result.deferred_copies.push(DeferredCopy { row, label, is_second_half });
                return Ok(());
            }
            for name in self.known.long_columns {
                values.extend(self.latest(row, name).map(|value| (name.clone(), value)));
            }
        }
        self.record_copy(label, values)
    }

    /// Whether a delete is one half of a change of key.
    ///
    /// Debezium's tombstone has the headers of the delete before it. If it counted too, its copy would wait for an
    /// insert that has come already, and give outdated values to the next change of this key.
    fn is_departure(&self, row: usize) -> bool {
        let batch = self.known.batch;
        let key = self.key(row);
        let record = batch.record(row);
        let is_record_before = |label: &Label| {
            label.purpose == Purpose::Departure
                && label.record.split == record.split
                && label.record.offset + 1 == record.offset
        };
        let mut saved = self.known.saved.get(key).into_iter().flatten();
        let is_tombstone =
            (row == 0 && self.known.just_departed == Some(key)) || saved.any(|it| is_record_before(&it.copy.label));
        let has_both_halves = row > 0
            && batch.ops[row - 1] == Op::FormerKey
            && batch.offsets[row - 1] == record.offset
            && self.key(row - 1) == key;
        batch.moved.binary_search(&row).is_ok() && !is_tombstone && !has_both_halves
    }

    /// The first copy for a record counts, since in a replay the key may hold a later row.
    fn record_copy(&mut self, label: Label, values: RowValues) -> Result<()> {
        let is_second_half = self.unpaired.add(&label);
        if !self.is_saved(&label) && is_worth_storing(&label, &values) {
            self.new_by_key.entry(label.key.clone()).or_default().push(self.result.new_copies.len());
            self.result.new_copies.push(RowCopy::new(label, is_second_half, values)?);
        }
        Ok(())
    }

    fn fill(&mut self, row: usize, column: usize, value: Option<ArrayRef>) {
        match value {
            Some(value) => drop(self.result.fills.entry(column).or_default().insert(row, value)),
            None => drop(self.result.unknown.entry(row).or_insert(column)),
        }
    }

    /// The last value that the key of `row` has had before that row, in the batch or else in the table.
    fn latest(&mut self, row: usize, name: &str) -> Option<ArrayRef> {
        if let Some(upsert) = self.upsert_with(self.key(row), name) {
            let rows = &self.known.batch.rows;
            let column = rows.schema_ref().index_of(name).ok()?;
            return Some(self.filled(upsert, column).cloned().unwrap_or_else(|| rows.column(column).slice(upsert, 1)));
        }
        self.result.wanted_rows.insert(row);
        if !self.result.wanted_columns.contains(name) {
            self.result.wanted_columns.insert(name.to_owned());
        }
        self.known.stored.get(&row)?.get(name).cloned()
    }

    /// The last upsert of `key` so far that has a value for the column.
    fn upsert_with(&self, key: &str, name: &str) -> Option<usize> {
        let has_value = |&upsert: &usize| {
            let mut left_out = self.known.batch.left_out(upsert);
            !left_out.any(|column| self.name(column) == name && self.filled(upsert, column).is_none())
        };
        self.upserts.get(key)?.iter().copied().rfind(has_value)
    }

    fn filled(&self, row: usize, column: usize) -> Option<&ArrayRef> {
        self.result.fills.get(&column)?.get(&row)
    }

    fn is_saved(&self, label: &Label) -> bool {
        self.saved(label).next().is_some()
    }

    /// The copies that were made for this label before the batch.
    fn saved(&self, label: &Label) -> impl Iterator<Item = &RowCopy> {
        let of_key = self.known.saved.get(&label.key).into_iter().flatten();
        let label = label.clone();
        of_key.map(|saved| &saved.copy).filter(move |copy| copy.label == label)
    }

    /// The copies for records that an earlier writer has applied, and that had not come again before this batch.
    fn copies_ahead(&self, key: &str) -> impl Iterator<Item = &RowCopy> {
        let of_key = self.known.saved.get(key).into_iter().flatten();
        of_key.filter(|saved| !saved.is_applied).map(|saved| &saved.copy)
    }

    /// The rows that have left `key` and wait for the insert of their new key, the newest first.
    fn open_departures(&self, key: &str) -> impl Iterator<Item = &RowCopy> {
        let waiting = self.unpaired.of(key);
        let saved = self.known.saved.get(key).into_iter().flatten().map(|saved| &saved.copy);
        let new = self.new_by_key.get(key).into_iter().flatten().map(|&index| &self.result.new_copies[index]);
        let is_open = move |copy: &&RowCopy| copy.label.purpose == Purpose::Departure && waiting.contains(&copy.label);
        saved.chain(new).rev().filter(is_open)
    }

    fn label(&self, row: usize, purpose: Purpose) -> Label {
        let record = self.known.batch.record(row);
        let new_key = self.known.batch.new_keys.get(&record.offset).cloned();
        Label { key: self.key(row).to_owned(), new_key, record, purpose }
    }

    fn key(&self, row: usize) -> &'a str {
        &self.known.keys[row]
    }

    fn name(&self, column: usize) -> &'a str {
        self.known.batch.rows.schema_ref().field(column).name()
    }
}

/// For each column, the value in the first of the copies that has one.
fn merge<'c>(copies: impl Iterator<Item = &'c RowCopy>) -> Result<RowValues> {
    let mut merged = RowValues::new();
    for copy in copies {
        for (name, value) in copy.values()? {
            merged.entry(name).or_insert(value);
        }
    }
    Ok(merged)
}
