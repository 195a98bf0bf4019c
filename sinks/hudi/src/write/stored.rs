//! Reads what the table holds for the keys whose outcome depends on it.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::rank::{Rank, is_late},
    table::{
        block::{self, Block, Role},
        merge_mode::{MergeMode, Version},
    },
};
use hashbrown::HashMap;

use super::{file_groups::FileGroups, flush_context::Flush, gather::StoredRow, key_table::KeyId, locate::Hits};

/// What the table holds for one key.
#[derive(Default)]
pub(super) struct Stored {
    pub(super) is_live: bool,
    /// The rank of the row, or of the delete that removed it.
    pub(super) rank: Option<Rank>,
    /// The highest rank in the files, which a reader may still compare with.
    pub(super) highest_rank: Option<Rank>,
    /// The last row, even if it has been deleted since.
    pub(super) row: Option<StoredRow>,
    /// The block of the last change.
    changed_in: Option<Arc<Block>>,
    is_in_delete_block: bool,
}

pub(super) type StoredKeys = HashMap<KeyId, Stored>;

impl Stored {
    /// Applies one stored change, as a reader would. The changes in the logs must come first, and the base row last.
    fn apply(&mut self, block: &Arc<Block>, version: Version, mode: &MergeMode) {
        self.note_rank(&version.rank);
        let last = Version { row: None, rank: self.rank.take(), is_in_delete_block: self.is_in_delete_block };
        let wins = match (self.changed_in.as_ref().map(|block| block.role), block.role) {
            (None, _) | (_, Role::Settled) => true,
            (Some(Role::Settled), _) => false,
            (Some(Role::Log), Role::Base) => mode.loses_to_base(&last, version.rank.as_ref()),
            _ => !mode.loses_in_logs(&version, &last),
        };
        let row = version.row.map(|row| StoredRow { block: block.clone(), row });
        if wins {
            self.is_live = row.is_some();
            self.rank = version.rank;
            self.changed_in = Some(block.clone());
            self.is_in_delete_block = version.is_in_delete_block;
            self.row = row.or(self.row.take());
        } else {
            self.rank = last.rank;
            self.row = self.row.take().or(row.filter(|_| block.role == Role::Base));
        }
    }

    fn note_rank(&mut self, rank: &Option<Rank>) {
        if self.highest_rank.is_none() || is_late(self.highest_rank.as_ref(), rank.as_ref()) {
            self.highest_rank.clone_from(rank);
        }
    }

    /// Combines what two file groups hold for a key that has moved between partitions. The live row counts, or else the
    /// one that changed last.
    fn combine(&mut self, mut other: Self) {
        let recency = |stored: &Self| {
            let instants = [stored.changed_in.as_ref(), stored.row.as_ref().map(|row| &row.block)];
            (stored.is_live, instants.map(|block| block.map(|block| block.instant.clone())))
        };
        if recency(&other) > recency(self) {
            std::mem::swap(self, &mut other);
        }
        self.note_rank(&other.highest_rank);
        self.row = self.row.take().or(other.row);
    }
}

impl Flush<'_> {
    pub(super) fn read_stored(&self, groups: &FileGroups, hits: &Hits) -> Result<StoredKeys> {
        let is_wanted = |key: KeyId| self.needs_state(&self.keys.keys[key as usize]);
        let mut stored = StoredKeys::new();
        for index in hits.0.iter().filter(|(key, _)| is_wanted(*key)).map(|(_, group)| *group).collect::<BTreeSet<_>>()
        {
            let blocks = self.files.blocks(groups, &groups.groups[index])?;
            let is_hit = |&key: &KeyId| is_wanted(key) && hits.0.binary_search(&(key, index)).is_ok();
            for (key, found) in
                self.fold(blocks, |text| self.keys.find(text, Some(groups.groups[index].partition)).filter(is_hit))?
            {
                stored.entry(key).or_default().combine(found);
            }
        }
        Ok(stored)
    }

    fn fold(&self, mut blocks: Vec<Block>, wanted: impl Fn(&str) -> Option<KeyId>) -> Result<StoredKeys> {
        let definition = &self.table.definition;
        let key_columns = block::key_columns(self.files.schema, definition.compared_column());
        blocks.sort_by_key(|block| block.role == Role::Base);
        let mut stored = StoredKeys::new();
        for block in blocks.into_iter().map(Arc::new) {
            block.versions(&key_columns, |key, version| {
                if let Some(key) = wanted(key) {
                    stored.entry(key).or_default().apply(&block, version, &definition.merge_mode);
                }
            })?;
        }
        Ok(stored)
    }
}
