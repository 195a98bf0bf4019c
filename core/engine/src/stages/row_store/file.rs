//! One file of a row store: blocks of entries in the order of their keys, a footer, and the footer's length.

use std::{cmp::Ordering, sync::Arc};

use anabranch_api::{
    Error, Result,
    envelope::{Envelope, checksum},
};
use anabranch_storage::Storage;
use serde::{Deserialize, Serialize};
use twox_hash::XxHash64;

/// The footer's body has an [`Index`] line and then the bits of the Bloom filter.
const ENVELOPE: Envelope = Envelope::new(1)
    .with_repair_hint("delete it; the table then stops, with the way out, at a change that needs one of its values");
const TITLE: &str = "anabranch kept rows";
const SUFFIX: &str = ".rows";
/// Stands for the length of the value in an entry that hides its key.
const NO_VALUE: u32 = u32::MAX;

const LEAST_BLOCK_BYTES: u64 = 16 << 10;
/// The index and the filter stay in memory. A larger file gets larger blocks, and its filter rules out fewer keys.
const MOST_BLOCKS: u64 = 4096;
const MOST_FILTER_BYTES: u64 = 1 << 20;
const FILTER_BITS_PER_KEY: u64 = 10;
const FILTER_PROBES: u64 = 5;

/// A key with its value, or with `None` to hide the value in an earlier file.
pub(super) type Entry = (String, Option<Vec<u8>>);

#[derive(Serialize, Deserialize)]
struct Index {
    /// The file counts even if no commit lists it.
    is_ahead: bool,
    entries: u64,
    blocks: Vec<Block>,
}

#[derive(Serialize, Deserialize)]
struct Block {
    first_key: String,
    start: u64,
    end: u64,
    checksum: u32,
}

pub(super) struct RowFile {
    pub(super) number: u64,
    pub(super) bytes: u64,
    index: Index,
    filter: Vec<u8>,
}

/// A file that is to be written, with upper bounds for its entries and their bytes.
pub(super) struct Plan {
    pub(super) number: u64,
    pub(super) is_ahead: bool,
    pub(super) entries: u64,
    pub(super) bytes: u64,
}

pub(super) fn name(number: u64) -> String {
    format!("{number:012}{SUFFIX}")
}

pub(super) fn number_in(name: &str) -> Option<u64> {
    name.strip_suffix(SUFFIX)?.parse().ok()
}

impl RowFile {
    pub(super) fn open(storage: &Storage, number: u64, bytes: u64) -> Result<Self> {
        let name = name(number);
        let path = storage.full_path(&name);
        let damaged = || ENVELOPE.damaged(&path, "its footer cannot be read");
        let end = bytes.checked_sub(size_of::<u32>() as u64).ok_or_else(damaged)?;
        let length = storage.get_range(&name, end..bytes)?;
        let length = u32::from_le_bytes(*length.first_chunk().ok_or_else(damaged)?);
        let footer = storage.get_range(&name, end.checked_sub(length.into()).ok_or_else(damaged)?..end)?;
        let body = ENVELOPE.unseal_bytes(&path, TITLE, &footer)?;
        let line_end = body.iter().position(|&byte| byte == b'\n').ok_or_else(damaged)?;
        let index = serde_json::from_slice(&body[..line_end]).map_err(|_| damaged())?;
        let filter = Some(body[line_end + 1..].to_vec()).filter(|filter| !filter.is_empty()).ok_or_else(damaged)?;
        Ok(Self { number, bytes, index, filter })
    }

    pub(super) fn is_ahead(&self) -> bool {
        self.index.is_ahead
    }

    pub(super) fn may_have(&self, key: &str) -> bool {
        probes(key, self.filter.len()).all(|(byte, bit)| self.filter[byte] & bit != 0)
    }

    /// The entries for those of `keys` that it has. They are in rising order, so no block is read twice.
    pub(super) fn find<'k>(&self, storage: &Storage, keys: impl Iterator<Item = &'k String>) -> Result<Vec<Entry>> {
        let mut found = Vec::new();
        let mut last_block = (usize::MAX, Vec::new());
        for key in keys.filter(|key| self.may_have(key)) {
            let blocks_before = self.index.blocks.partition_point(|block| block.first_key <= *key);
            let Some(block) = blocks_before.checked_sub(1) else { continue };
            if last_block.0 != block {
                last_block = (block, self.read(storage, &self.index.blocks[block])?);
            }
            let entries = &mut last_block.1;
            if let Ok(index) = entries.binary_search_by(|(other, _)| other.cmp(key)) {
                found.push((key.clone(), entries[index].1.take()));
            }
        }
        Ok(found)
    }

    fn read(&self, storage: &Storage, block: &Block) -> Result<Vec<Entry>> {
        let name = name(self.number);
        let path = storage.full_path(&name);
        let bytes = storage.get_range(&name, block.start..block.end)?;
        ENVELOPE.check_checksum(&path, block.checksum, &bytes)?;
        decode_block(&bytes).ok_or_else(|| ENVELOPE.damaged(&path, "an entry in it cannot be read"))
    }

    fn entries<'a>(&'a self, storage: &'a Storage) -> impl Iterator<Item = Result<Entry>> {
        self.index.blocks.iter().flat_map(|block| match self.read(storage, block) {
            Ok(entries) => Vec::from_iter(entries.into_iter().map(Ok)),
            Err(error) => vec![Err(error)],
        })
    }
}

/// The bytes and the bits of a Bloom filter that stand for `key`.
fn probes(key: &str, filter_bytes: usize) -> impl Iterator<Item = (usize, u8)> + use<> {
    let hash = XxHash64::oneshot(0, key.as_bytes());
    let [first, step] = [hash & u64::from(u32::MAX), hash >> 32];
    let bits = (0..FILTER_PROBES).map(move |probe| (first + probe * step) % (8 * filter_bytes as u64));
    bits.map(|bit| ((bit / 8) as usize, 1 << (bit % 8)))
}

fn encode_entry(block: &mut Vec<u8>, (key, value): &Entry) {
    block.extend((key.len() as u32).to_le_bytes());
    block.extend(value.as_ref().map_or(NO_VALUE, |value| value.len() as u32).to_le_bytes());
    block.extend_from_slice(key.as_bytes());
    block.extend_from_slice(value.as_deref().unwrap_or_default());
}

fn decode_block(mut block: &[u8]) -> Option<Vec<Entry>> {
    let mut entries = Vec::new();
    while !block.is_empty() {
        let mut length = || Some(u32::from_le_bytes(*block.split_off(..size_of::<u32>())?.first_chunk()?));
        let [key_bytes, value_bytes] = [length()?, length()?];
        let key = String::from_utf8(block.split_off(..key_bytes as usize)?.to_vec()).ok()?;
        let value =
            if value_bytes == NO_VALUE { None } else { Some(block.split_off(..value_bytes as usize)?.to_vec()) };
        entries.push((key, value));
    }
    Some(entries)
}

/// `entries` come in the order of their keys. Without any there is no file.
pub(super) fn write(
    storage: &Storage,
    plan: Plan,
    entries: impl Iterator<Item = Result<Entry>>,
) -> Result<Option<RowFile>> {
    let mut entries = entries.peekable();
    if entries.peek().is_none() {
        return Ok(None);
    }
    let block_bytes = LEAST_BLOCK_BYTES.max(plan.bytes / MOST_BLOCKS) as usize;
    let mut filter = vec![0; (plan.entries * FILTER_BITS_PER_KEY / 8).clamp(8, MOST_FILTER_BYTES) as usize];
    let mut index = Index { is_ahead: plan.is_ahead, entries: 0, blocks: Vec::new() };
    let mut upload = storage.upload(&name(plan.number));
    let mut block = Vec::new();
    let mut first_key = None;
    while let Some(entry) = entries.next().transpose()? {
        encode_entry(&mut block, &entry);
        probes(&entry.0, filter.len()).for_each(|(byte, bit)| filter[byte] |= bit);
        index.entries += 1;
        first_key.get_or_insert(entry.0);
        if let Some(first_key) = first_key.take_if(|_| block.len() >= block_bytes || entries.peek().is_none()) {
            let start = index.blocks.last().map_or(0, |last| last.end);
            index.blocks.push(Block { first_key, start, end: start + block.len() as u64, checksum: checksum(&block) });
            upload.append(&block)?;
            block.clear();
        }
    }
    let line = serde_json::to_vec(&index).map_err(Error::internal)?;
    let footer = ENVELOPE.seal_bytes(TITLE, &[&line[..], b"\n", &filter].concat());
    upload.append(&footer)?;
    upload.append(&(footer.len() as u32).to_le_bytes())?;
    Ok(Some(RowFile { number: plan.number, bytes: upload.finish()?, index, filter }))
}

/// Writes the entries of an older and a newer file as one. If it `is_oldest`, no key has to be hidden any more.
pub(super) fn merge(
    storage: &Storage,
    number: u64,
    pair: &[Arc<RowFile>; 2],
    is_oldest: bool,
) -> Result<Option<RowFile>> {
    let entries = pair.iter().map(|file| file.index.entries).sum();
    let plan = Plan { number, is_ahead: false, entries, bytes: pair.iter().map(|file| file.bytes).sum() };
    let [mut older, mut newer] = pair.each_ref().map(|file| file.entries(storage).peekable());
    let merged = std::iter::from_fn(|| match (older.peek(), newer.peek()) {
        (Some(Ok((old, _))), Some(Ok((new, _)))) => match old.cmp(new) {
            Ordering::Less => older.next(),
            Ordering::Equal => older.next().and(newer.next()),
            Ordering::Greater => newer.next(),
        },
        (Some(Err(_)), _) | (_, None) => older.next(),
        _ => newer.next(),
    });
    write(storage, plan, merged.filter(|entry| !(is_oldest && matches!(entry, Ok((_, None))))))
}
