//! Reduces the changes to each key to the one that is written.
//!
//! Hudi's readers disagree on late deletes and on rows that follow a delete. So a change that loses is dropped here,
//! and they only ever see changes that win.

use anabranch_api::{Facts, Op, Result};
use anabranch_client_hudi::format::rank::{Rank, is_late};

use super::{
    flush_context::Flush,
    gather::{Origin, Patches},
    key_table::RowId,
    stored::StoredKeys,
};
use crate::{config::Duplicates, settings::Action};

#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Outcome {
    /// `None` if the table stays as it is.
    pub(super) winner: Option<RowId>,
    pub(super) is_delete: bool,
    pub(super) last_upsert: Option<RowId>,
    /// The row of `last_upsert` was deleted because it goes on under another key, which may need its values.
    pub(super) is_moved: bool,
    /// The last change was a delete that came too late.
    delete_lost: bool,
}

impl Flush<'_> {
    pub(super) fn rank(&self, row: RowId) -> Option<&Rank> {
        self.keys.buffer[row.batch as usize].rank(row.row as usize)
    }

    /// An outcome for each key.
    pub(super) fn settle(&self, stored: &StoredKeys) -> Result<(Vec<Outcome>, Patches)> {
        let mut outcomes = vec![Outcome::default(); self.keys.keys.len()];
        let mut patches = Patches::new();
        let config = &self.settings.config;
        let inserts = self.settings.action == Action::InsertIfAbsent;
        let mut late_deletes = 0;
        let mut late_returns = 0;
        let mut dropped_inserts = 0;
        let mut index = 0;
        for (batch, admitted) in (0..).zip(self.keys.buffer) {
            let changes = &admitted.changes;
            for (row, &op) in changes.ops.iter().enumerate() {
                let key = self.keys.key_of_row[index];
                let id = RowId { batch, row: row as u32 };
                index += 1;
                let winner = outcomes[key as usize].winner;
                if inserts && (winner.is_some() || stored.get(&key).is_some_and(|stored| stored.is_live)) {
                    if config.duplicates == Duplicates::Fail {
                        return Err(changes
                            .refuse(row, format!("a row with the key {:?} exists already", self.keys.text(key)))
                            .with_hint(
                                "set `hoodie.datasource.write.operation: upsert`, or `hoodie.insert.dup.policy: DROP`",
                            ));
                    }
                    dropped_inserts += 1;
                    continue;
                }
                if self.is_ordered && !inserts {
                    // Kafka's tombstone record repeats a delete without a rank. It must neither erase the rank of that
                    // delete, nor win where that delete has lost.
                    let outcome = &mut outcomes[key as usize];
                    let is_gone = winner.map_or(stored.get(&key).is_some_and(|s| !s.is_live), |_| outcome.is_delete);
                    if op == Op::Delete && admitted.rank(row).is_none() && (is_gone || outcome.delete_lost) {
                        continue;
                    }
                    let current_rank = match winner.map(|winner| self.rank(winner)) {
                        Some(rank) if config.combine || rank.is_none() => rank,
                        _ => stored.get(&key).and_then(|stored| stored.rank.as_ref()),
                    };
                    if is_late(admitted.rank(row), current_rank) {
                        outcome.delete_lost = op == Op::Delete;
                        late_deletes += usize::from(op == Op::Delete);
                        late_returns += usize::from(op == Op::Upsert && is_gone);
                        continue;
                    }
                }
                // A filter may have filled such an update in, or made it a delete, and it then needs no row.
                if changes.facts.holds(Facts::MAY_LACK_ROW, row)
                    && changes.left_out(row).next().is_some()
                    && outcomes[key as usize].last_upsert.is_none()
                    && stored.get(&key).is_none_or(|stored| stored.row.is_none())
                {
                    continue;
                }
                for column in changes.left_out(row) {
                    let stored_origin = || stored.get(&key)?.row.clone().map(Origin::Stored);
                    let origin = buffered_origin(&outcomes[key as usize], column, &patches).or_else(stored_origin);
                    let origin = origin.ok_or_else(|| changes.refuse_unchanged(row, column))?;
                    patches.entry(id).or_default().push((column, origin));
                }
                let last_upsert = if op == Op::Upsert { Some(id) } else { outcomes[key as usize].last_upsert };
                let is_delete = op == Op::Delete;
                let is_moved =
                    is_delete && (outcomes[key as usize].is_moved || changes.moved.binary_search(&row).is_ok());
                outcomes[key as usize] =
                    Outcome { winner: Some(id), is_delete, last_upsert, is_moved, delete_lost: false };
            }
        }
        let table = &self.settings.table.name;
        if late_deletes > 0 {
            tracing::warn!(
                "table {table}: {late_deletes} deletes lost to rows with a larger ordering value; see `ordered-deletes`"
            );
        }
        if late_returns > 0 {
            tracing::warn!(
                "table {table}: {late_returns} rows lost to deletes with a larger ordering value; see `ordered-deletes`"
            );
        }
        if dropped_inserts > 0 {
            tracing::info!("table {table}: dropped {dropped_inserts} rows whose keys exist");
        }
        Ok((outcomes, patches))
    }
}

/// The latest value that a key's row has had in `column`, if the buffer has a row for it.
fn buffered_origin(outcome: &Outcome, column: usize, patches: &Patches) -> Option<Origin> {
    let row = outcome.last_upsert?;
    let patch = patches.get(&row).and_then(|patches| patches.iter().find(|(patched, _)| *patched == column));
    Some(patch.map_or(Origin::Buffer(row), |(_, origin)| origin.clone()))
}
