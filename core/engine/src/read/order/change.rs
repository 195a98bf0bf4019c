//! What one record does to one key, and which of two such changes came first.

use std::cmp::Ordering;

use anabranch_api::order::Stamp;

use super::compare::StampOrder;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Effect {
    Insert,
    Update,
    /// An insert or an update.
    Write,
    Delete,
    /// The tombstone that follows a delete.
    Tombstone,
    /// The row has moved to a new key, which takes its values from this one.
    FormerKey,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Change {
    pub(super) offset: u64,
    pub(super) stamp: Stamp,
    pub(super) effect: Effect,
    /// It leaves values out, so the changes before it still show.
    pub(super) is_partial: bool,
    /// A change that replaces it has been released ahead of it.
    pub(super) is_overtaken: bool,
}

impl Change {
    pub(super) fn leaves_a_row(&self) -> bool {
        matches!(self.effect, Effect::Insert | Effect::Update | Effect::Write)
    }

    /// Whether the outcome is the same with and without the changes that came before it.
    pub(super) fn supersedes(&self, earlier: &Self) -> bool {
        match (self.effect, earlier.effect) {
            (Effect::FormerKey, Effect::Tombstone | Effect::FormerKey) => true,
            (Effect::FormerKey, _) | (_, Effect::FormerKey) => false,
            _ => !self.is_partial,
        }
    }

    /// `Equal` if nothing tells. `has_row` is whether the key has a row before both, if that is known.
    pub(super) fn compare(&self, other: &Self, has_row: Option<bool>) -> Ordering {
        let is_former_key = |change: &Self| change.effect == Effect::FormerKey;
        let former_key_last = is_former_key(self).cmp(&is_former_key(other));
        // Both halves of a change of key have one position in the log, whichever was sent first.
        if self.stamp.compare_in_log(&other.stamp) == Some(Ordering::Equal) && former_key_last.is_ne() {
            return former_key_last;
        }
        let by_effect = || self.must_precede(other, has_row).cmp(&other.must_precede(self, has_row)).reverse();
        // Within a batch only the statements' starts are known, and one that has waited for a lock started early.
        let first = if self.stamp.shares_a_batch(&other.stamp) { by_effect() } else { Ordering::Equal };
        first.then(self.stamp.compare(&other.stamp)).then(former_key_last).then_with(by_effect)
    }

    /// Whether the other order is one that no database could have taken.
    fn must_precede(&self, other: &Self, has_row: Option<bool>) -> bool {
        use Effect::*;
        matches!(
            (self.effect, other.effect, has_row),
            (Tombstone, ..)
                | (Update, Delete, _)
                | (Update | Delete, Insert, Some(true))
                | (Insert, Update | Delete, Some(false))
        )
    }
}
