//! Finds the changes to keys that a base file has more than once.
//!
//! Hudi's readers apply a log record to one copy of its key, and ours to all. They agree on a base file, so such a
//! change is merged into a new one.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::{schema::TableSchema, timeline::Timeline},
    table::{
        Table,
        block::{self, Block},
        view::Slice,
    },
};
use hashbrown::HashSet;

use super::{flush::Flush, group_writer::Changes, groups::Groups, key_table, locate::BYTES_PER_CACHED_KEY};

/// The keys of one group that have duplicates.
pub(crate) enum Duplicates {
    Hashes(HashSet<u64>),
    /// Too many to hold.
    Any,
}

impl Duplicates {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Hashes(hashes) if hashes.is_empty())
    }

    fn contains(&self, key: &str) -> bool {
        match self {
            Self::Hashes(hashes) => !hashes.is_empty() && hashes.contains(&key_table::hash(key)),
            Self::Any => true,
        }
    }
}

impl Flush<'_> {
    /// Reads a group's keys the first time, and again after the answer was yes.
    pub(super) fn changes_a_duplicate(&self, groups: &mut Groups, index: usize, changes: &Changes<'_>) -> Result<bool> {
        let duplicates = match groups.groups[index].duplicates.take() {
            Some(duplicates) => duplicates,
            None => self.find_duplicates(groups, index)?,
        };
        let upserted =
            changes.upserts.iter().map(|row| self.keys.buffer[row.batch as usize].keys.value(row.row as usize));
        let mut keys = upserted.chain(changes.deletes.iter().map(|(key, _)| *key));
        if !keys.any(|key| duplicates.contains(key)) {
            groups.groups[index].duplicates = Some(duplicates);
            return Ok(false);
        }
        if groups.is_shared {
            return Err(Error::failed(
                "a key that the table has more than once changes, so its file must be written again",
            )
            .with_hint("stop the workers, run the job with `--once`, and start them again"));
        }
        Ok(true)
    }

    fn find_duplicates(&self, groups: &Groups, index: usize) -> Result<Duplicates> {
        let group = &groups.groups[index];
        let base = base_of(self.table, &self.files.snapshot.timeline, groups.path_of(group), &group.files)?;
        find(base.as_ref(), self.files.schema, self.files.memory_bytes, groups.groups.len())
    }
}

pub(crate) fn base_of(table: &Table, timeline: &Timeline, partition: &str, slice: &Slice) -> Result<Option<Block>> {
    let base = Slice { base: slice.base.clone(), ..Slice::default() };
    Ok(block::of_files(table, timeline, partition, &base, None)?.pop())
}

/// The answers for `groups` file groups fit into the memory together.
pub(crate) fn find(
    base: Option<&Block>,
    schema: &TableSchema,
    memory_bytes: usize,
    groups: usize,
) -> Result<Duplicates> {
    let room = (memory_bytes / 2 / BYTES_PER_CACHED_KEY).max(1 << 12);
    let most_kept = room / groups;
    let (mut repeated, mut share, mut shares) = (HashSet::new(), 0, 1);
    while let Some(base) = base.filter(|_| share < shares) {
        let (hashes, rows) = sorted_hashes(base, schema, |hash| (hash >> 32) % shares == share, room)?;
        let Some(hashes) = hashes else {
            if shares > 1 {
                return Ok(Duplicates::Any);
            }
            shares = (2 * rows / room) as u64;
            continue;
        };
        repeated.extend(hashes.windows(2).filter(|pair| pair[0] == pair[1]).map(|pair| pair[0]));
        if repeated.len() > most_kept {
            return Ok(Duplicates::Any);
        }
        share += 1;
    }
    Ok(Duplicates::Hashes(repeated))
}

/// The `wanted` hashes of a base file's keys, unless they are more than `room`, and the number of its rows.
fn sorted_hashes(
    base: &Block,
    schema: &TableSchema,
    wanted: impl Fn(u64) -> bool,
    room: usize,
) -> Result<(Option<Vec<u64>>, usize)> {
    let mut hashes = Some(Vec::new());
    let rows = base.versions(&block::key_columns(schema, None), |key, _| {
        let hash = key_table::hash(key);
        hashes.iter_mut().filter(|_| wanted(hash)).for_each(|hashes| hashes.push(hash));
        hashes.take_if(|hashes| hashes.len() > room);
    })?;
    hashes.iter_mut().for_each(|hashes| hashes.sort_unstable());
    Ok((hashes, rows))
}
