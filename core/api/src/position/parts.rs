//! Takes a position apart by its splits and puts it together again, so that a store can write only what has changed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Notes, Position, SplitMap};
use crate::{Result, Split};

impl Position {
    /// The splits whose cursor or notes are not as in `earlier`. They include those that only one of the two has.
    pub fn changed_splits(&self, earlier: &Self) -> BTreeSet<Split> {
        let [ours, theirs] = [&self.notes, &earlier.notes];
        let mut changed = BTreeSet::new();
        add_differences(&mut changed, &self.cursors, &earlier.cursors);
        add_differences(&mut changed, &ours.file_order, &theirs.file_order);
        add_differences(&mut changed, &ours.with_defaults, &theirs.with_defaults);
        add_few_differences(&mut changed, &ours.columns, &theirs.columns);
        add_few_differences(&mut changed, &ours.marks, &theirs.marks);
        changed
    }

    /// As [`Self::encode`], with only these of its splits.
    pub fn encode_part(&self, splits: &[Split]) -> Result<String> {
        self.encode_with(splits.iter().filter_map(|split| self.cursors.get_key_value(split)))
    }

    /// Adds the splits of `earlier` that this position has no cursor for, with their notes. The two then share them.
    pub fn fill_from(&mut self, earlier: Self) {
        let Notes { mut columns, mut file_order, mut marks, mut with_defaults, .. } = earlier.notes;
        let mut cursors = earlier.cursors;
        for (split, cursor) in self.cursors.iter() {
            cursors.insert(split.clone(), cursor.clone());
            file_order.set(split, self.notes.file_order.get(split).copied());
            with_defaults.set(split, self.notes.with_defaults.get(split).copied());
            columns.remove(split);
            marks.remove(split);
        }
        self.cursors = cursors;
        self.notes.file_order = file_order;
        self.notes.with_defaults = with_defaults;
        self.notes.columns.append(&mut columns);
        self.notes.marks.append(&mut marks);
    }
}

fn add_differences<T: PartialEq>(changed: &mut BTreeSet<Split>, ours: &SplitMap<T>, theirs: &SplitMap<T>) {
    changed.extend(ours.differences(theirs).map(|(split, ..)| split.clone()));
}

/// For the notes that hardly any file has.
fn add_few_differences<T: PartialEq>(
    changed: &mut BTreeSet<Split>,
    ours: &BTreeMap<Split, T>,
    theirs: &BTreeMap<Split, T>,
) {
    changed.extend(ours.keys().chain(theirs.keys()).filter(|split| ours.get(split) != theirs.get(split)).cloned());
}
