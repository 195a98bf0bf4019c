//! Finds the keys that a base file has more than once, as writes without a look-up leave them.

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{schema::TableSchema, timeline::Timeline},
    table::{
        Table,
        block::{self, Block},
        view::Slice,
    },
};
use hashbrown::HashSet;

use super::key_hash;

/// The keys that the base file of one file group has more than once.
pub(crate) enum Duplicates {
    Hashes(HashSet<u64>),
    /// There are too many to hold, so any key may be one.
    Any,
}

impl Duplicates {
    pub(crate) fn is_empty(&self) -> bool {
        matches!(self, Self::Hashes(hashes) if hashes.is_empty())
    }

    pub(crate) fn contains(&self, key: &str) -> bool {
        match self {
            Self::Hashes(hashes) => !hashes.is_empty() && hashes.contains(&key_hash::of(key)),
            Self::Any => true,
        }
    }
}

pub(crate) fn base_of(table: &Table, timeline: &Timeline, partition: &str, slice: &Slice) -> Result<Option<Block>> {
    let base = Slice { base: slice.base.clone(), ..Slice::default() };
    Ok(block::of_files(table, timeline, partition, &base, None)?.pop())
}

/// Searches one base file. The result is limited so that those for `groups` file groups fit into the memory together.
pub(crate) fn find(
    base: Option<&Block>,
    schema: &TableSchema,
    memory_bytes: usize,
    groups: usize,
) -> Result<Duplicates> {
    let room = key_hash::capacity(memory_bytes);
    let most_kept = room / groups;
    let mut repeated = HashSet::new();
    let mut share = 0;
    let mut shares = 1;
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
        let hash = key_hash::of(key);
        hashes.iter_mut().filter(|_| wanted(hash)).for_each(|hashes| hashes.push(hash));
        hashes.take_if(|hashes| hashes.len() > room);
    })?;
    hashes.iter_mut().for_each(|hashes| hashes.sort_unstable());
    Ok((hashes, rows))
}
