//! Takes a position apart by its splits and puts it together again, so that a store can write only what has changed.

use std::collections::{BTreeMap, BTreeSet};

use super::{Notes, Position};
use crate::{Result, Split};

impl Position {
    /// The splits whose cursor or notes are not as in `earlier`. They include those that only one of the two has.
    pub fn changed_splits(&self, earlier: &Self) -> BTreeSet<Split> {
        let [ours, theirs] = [&self.notes, &earlier.notes];
        let mut changed = BTreeSet::from_iter(ours.with_defaults.symmetric_difference(&theirs.with_defaults).cloned());
        add_differences(&mut changed, &self.cursors, &earlier.cursors);
        add_differences(&mut changed, &ours.columns, &theirs.columns);
        add_differences(&mut changed, &ours.file_order, &theirs.file_order);
        add_differences(&mut changed, &ours.marks, &theirs.marks);
        changed
    }

    /// As [`Self::encode`], with only these of its splits.
    pub fn encode_part(&self, splits: &BTreeSet<Split>) -> Result<String> {
        self.encode_with(splits.iter().filter_map(|split| self.cursors.get_key_value(split)))
    }

    /// Adds the splits of `earlier` that this position has no cursor for, with their notes.
    pub fn fill_from(&mut self, earlier: Self) {
        let Notes { columns, file_order, marks, with_defaults, .. } = earlier.notes;
        let is_missing = |split: &Split| !self.cursors.contains_key(split);
        self.notes.with_defaults.extend(with_defaults.into_iter().filter(is_missing));
        add_where(&mut self.notes.columns, columns, is_missing);
        add_where(&mut self.notes.file_order, file_order, is_missing);
        add_where(&mut self.notes.marks, marks, is_missing);
        let mut newer = std::mem::replace(&mut self.cursors, earlier.cursors);
        self.cursors.append(&mut newer);
    }
}

/// Walks both maps side by side, since a look-up for each split would take many times as long.
fn add_differences<T: PartialEq>(
    changed: &mut BTreeSet<Split>,
    ours: &BTreeMap<Split, T>,
    theirs: &BTreeMap<Split, T>,
) {
    let mut theirs = theirs.iter().peekable();
    for (split, value) in ours {
        if theirs.next_if_eq(&(split, value)).is_some() {
            continue;
        }
        while let Some((only_theirs, _)) = theirs.next_if(|(other, _)| *other < split) {
            changed.insert(only_theirs.clone());
        }
        if theirs.next_if(|(other, _)| *other == split) != Some((split, value)) {
            changed.insert(split.clone());
        }
    }
    changed.extend(theirs.map(|(split, _)| split.clone()));
}

fn add_where<T>(to: &mut BTreeMap<Split, T>, mut from: BTreeMap<Split, T>, is_wanted: impl Fn(&Split) -> bool) {
    from.retain(|split, _| is_wanted(split));
    to.append(&mut from);
}
