//! Merges the blocks of a file group into its rows, in bounded memory.
//!
//! First the keys alone decide which rows survive, at one bit a row. Then the survivors are streamed. If the keys of
//! the logs outgrow the memory, they are taken in several passes, each for a share of the hashes.

use std::hash::BuildHasher;

use anabranch_api::Result;
use arrow_array::{RecordBatch, cast::AsArray};
use arrow_buffer::BooleanBufferBuilder;
use arrow_schema::SchemaRef;
use foldhash::quality::RandomState;
use hashbrown::{HashTable, hash_table::Entry};

use super::{
    Table,
    block::{self, Block, KeyColumns, Role},
    merge_mode::{MergeMode, Version},
};
use crate::format::{rank::Rank, schema::TableSchema};

const MIN_MEMORY_BYTES: usize = 64 << 10;

/// The change to one key that has won among the logs so far.
struct Latest {
    key: (usize, usize),
    block: usize,
    version: Version,
}

/// Visits the `wanted` columns of the rows that `blocks` add up to.
pub fn scan(
    table: &Table,
    schema: &TableSchema,
    blocks: &[Block],
    wanted: &SchemaRef,
    memory_bytes: usize,
    visit: &mut dyn FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    if blocks.iter().all(|block| matches!(block.role, Role::Base | Role::Appended)) {
        return blocks.iter().try_for_each(|block| block.scan(wanted, None, visit));
    }
    let mode = &table.definition.merge_mode;
    if blocks.iter().any(|block| block.role == Role::Log) {
        mode.check(schema).map_err(|error| error.context(table.storage.location()))?;
    }
    let mut merge = Merge {
        blocks,
        mode,
        key_columns: block::key_columns(schema, mode.column()),
        memory_bytes: memory_bytes.max(MIN_MEMORY_BYTES),
        hasher: RandomState::default(),
        survivors: blocks.iter().map(|_| BooleanBufferBuilder::new(0)).collect(),
    };
    // A share is the keys whose hashes leave one remainder for one modulus. A share that does not fit is divided
    // further.
    let mut shares = vec![(1, 0)];
    while let Some((modulus, remainder)) = shares.pop() {
        if let Some(parts) = merge.pass(modulus, remainder)? {
            shares.extend((0..parts).map(|part| (modulus * parts, remainder + part * modulus)));
        }
    }
    for (block, mut survivors) in blocks.iter().zip(merge.survivors) {
        block.scan(wanted, (block.role != Role::Appended).then(|| survivors.finish()).as_ref(), visit)?;
    }
    Ok(())
}

/// Visits the record keys of the rows that `blocks` add up to.
pub fn scan_keys(
    table: &Table,
    schema: &TableSchema,
    blocks: &[Block],
    memory_bytes: usize,
    visit: &mut dyn FnMut(&str) -> Result<()>,
) -> Result<()> {
    scan(table, schema, blocks, &block::key_columns(schema, None).schema, memory_bytes, &mut |rows| {
        rows.column(0).as_string::<i32>().iter().flatten().try_for_each(&mut *visit)
    })
}

struct Merge<'a> {
    blocks: &'a [Block],
    mode: &'a MergeMode,
    key_columns: KeyColumns,
    memory_bytes: usize,
    hasher: RandomState,
    survivors: Vec<BooleanBufferBuilder>,
}

impl Merge<'_> {
    /// Decides which rows survive for the keys of one share. If those do not fit, returns into how many parts the share
    /// must be divided.
    fn pass(&mut self, modulus: u64, remainder: u64) -> Result<Option<u64>> {
        let Self { blocks, mode, key_columns, memory_bytes, hasher, survivors } = self;
        // The hash table uses the low bits of the hash, so the share goes by the high ones.
        let in_share = |hash: u64| (hash >> 32) % modulus == remainder;
        let mut texts = String::new();
        let mut latest = HashTable::<Latest>::new();
        let mut used_bytes = 0;
        let mut lacking_bytes = 0;
        for (index, block) in blocks.iter().enumerate().filter(|(_, b)| matches!(b.role, Role::Log | Role::Settled)) {
            let rows = block.versions(key_columns, |key, version| {
                let hash = hasher.hash_one(key);
                if !in_share(hash) {
                    return;
                }
                let rank_bytes = if let Some(Rank::Text(text)) = &version.rank { text.len() } else { 0 };
                // The factor leaves room for the hash table to double.
                let bytes = 2 * (key.len() + size_of::<Latest>()) + rank_bytes;
                if used_bytes > *memory_bytes && latest.len() > 1 {
                    return lacking_bytes += bytes;
                }
                let text = |latest: &Latest| &texts[latest.key.0..latest.key.1];
                match latest.entry(hash, |latest| text(latest) == key, |latest| hasher.hash_one(text(latest))) {
                    Entry::Occupied(mut entry) => {
                        let old = entry.get_mut();
                        if block.role == Role::Settled || !mode.loses_in_logs(&version, &old.version) {
                            *old = Latest { key: old.key, block: index, version };
                        }
                    }
                    Entry::Vacant(entry) => {
                        entry.insert(Latest { key: (texts.len(), texts.len() + key.len()), block: index, version });
                        texts.push_str(key);
                        used_bytes += bytes;
                    }
                }
            })?;
            survivors[index].resize(rows);
        }
        if lacking_bytes > 0 {
            return Ok(Some((lacking_bytes / used_bytes + 2) as u64));
        }
        for (block, survivors) in blocks.iter().zip(&mut *survivors).filter(|(block, _)| block.role == Role::Base) {
            block.versions(key_columns, |key, Version { row, rank, .. }| {
                let hash = hasher.hash_one(key);
                let row = row.unwrap_or_default();
                if survivors.len() <= row {
                    survivors.append(false);
                }
                if in_share(hash) {
                    let change = latest.find_mut(hash, |latest| texts[latest.key.0..latest.key.1] == *key);
                    let survives = change.is_none_or(|change| {
                        let is_settled = blocks[change.block].role == Role::Settled;
                        let change_loses = !is_settled && mode.loses_to_base(&change.version, rank.as_ref());
                        change.version.row.take_if(|_| change_loses);
                        change_loses
                    });
                    survivors.set_bit(row, survives);
                }
            })?;
        }
        for Latest { block, version, .. } in latest {
            version.row.into_iter().for_each(|row| survivors[block].set_bit(row, true));
        }
        Ok(None)
    }
}
