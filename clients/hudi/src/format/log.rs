//! Log files: runs of blocks, each with a header that names the instant that wrote it.

use std::{
    collections::BTreeMap,
    io::{self, BufReader, ErrorKind, Read},
    ops::Range,
};

use anabranch_api::{Error, Result};
use anabranch_storage::{Region, Storage, Upload};
use arrow_schema::DataType;
use bytes::BufMut;

use super::rank::Rank;

const MAGIC: &[u8; 6] = b"#HUDI#";
const FORMAT_VERSION: u32 = 1;
/// The version of the content of Avro blocks and delete blocks. Delete blocks of earlier versions are in Kryo, which
/// only Java reads.
const CONTENT_VERSION: u32 = 3;
const MAX_HEADER_VALUES: u32 = 64;
const MAX_HEADER_VALUE_BYTES: u32 = 64 << 20;
/// How much is searched at a time for the block after a torn one.
const SEARCH_BYTES: u64 = 1 << 20;

// The kinds of blocks.
pub(crate) const COMMAND_BLOCK: u32 = 0;
pub const DELETE_BLOCK: u32 = 1;
pub(crate) const AVRO_BLOCK: u32 = 3;
pub(crate) const PARQUET_BLOCK: u32 = 5;
pub(crate) const CDC_BLOCK: u32 = 6;

// The keys of a block's header.
pub const INSTANT: u32 = 0;
pub(crate) const TARGET_INSTANT: u32 = 1;
pub(crate) const SCHEMA: u32 = 2;
pub(crate) const COMPACTED_BLOCKS: u32 = 4;
pub(crate) const IS_PARTIAL: u32 = 7;

/// What goes before and after the content of a block.
pub(crate) fn frame(kind: u32, header: &[(u32, &str)], content_bytes: usize) -> [Vec<u8>; 2] {
    let mut middle = Vec::new();
    middle.put_u32(FORMAT_VERSION);
    middle.put_u32(kind);
    middle.put_u32(header.len() as u32);
    for (key, value) in header {
        middle.put_u32(*key);
        middle.put_u32(value.len() as u32);
        middle.put_slice(value.as_bytes());
    }
    middle.put_u64(content_bytes as u64);
    let following = (middle.len() + content_bytes + 4 + 8) as u64;
    let after = [&0u32.to_be_bytes()[..], &(following + MAGIC.len() as u64).to_be_bytes()].concat();
    [[&MAGIC[..], &following.to_be_bytes(), &middle].concat(), after]
}

/// Adds a block to a log file that is being written.
pub fn append_block(file: &mut Upload, kind: u32, header: &[(u32, &str)], content: &[u8]) -> Result<()> {
    let [before, after] = frame(kind, header, content.len());
    [&before, content, &after].into_iter().try_for_each(|bytes| file.append(bytes))
}

#[derive(Debug, Default)]
pub(crate) struct BlockHeader {
    pub(crate) start: u64,
    pub(crate) kind: u32,
    /// The entries of the header. For a torn block, those that could be read.
    pub(crate) values: BTreeMap<u32, String>,
    /// `None` if the block is torn: its writer died in the middle of it, and the next may have appended right behind.
    pub(crate) content: Option<Range<u64>>,
}

pub(crate) fn read_headers(storage: &Storage, path: &str, size: u64) -> Result<Vec<BlockHeader>> {
    let mut blocks = Vec::new();
    let mut start = 0;
    let mut input = storage.region(path, 0..size);
    while start < size {
        let mut block = BlockHeader { start, ..BlockHeader::default() };
        let end = match read_block(&mut input, &mut block, size, |from| storage.region(path, from..size)) {
            Ok(end) => end,
            Err(cause) if cause.kind() == ErrorKind::UnexpectedEof => None,
            Err(cause) => return Err(input.explain(cause)),
        };
        start = match end {
            Some(end) => end,
            None => {
                let next = find_magic(storage, path, start + 1..size)?;
                input = storage.region(path, next..size);
                next
            }
        };
        blocks.push(block);
    }
    Ok(blocks)
}

/// Reads a block's header into `block`. Returns the end of the block and leaves `input` there, or returns `None` if the
/// block is torn.
fn read_block(
    input: &mut Region,
    block: &mut BlockHeader,
    size: u64,
    seek: impl Fn(u64) -> Region,
) -> io::Result<Option<u64>> {
    let magic: [u8; 6] = take(input)?;
    if block.start == 0 && magic[0] != MAGIC[0] {
        return Err(io::Error::other("it does not start with #HUDI#"));
    }
    if magic != *MAGIC {
        return Ok(None);
    }
    let length = u64::from_be_bytes(take(input)?);
    let end = length.saturating_add(size - input.remaining());
    let _version: [u8; 4] = take(input)?;
    block.kind = u32::from_be_bytes(take(input)?);
    let count = u32::from_be_bytes(take(input)?);
    if count > MAX_HEADER_VALUES {
        return Ok(None);
    }
    for _ in 0..count {
        let key = u32::from_be_bytes(take(input)?);
        let bytes = u32::from_be_bytes(take(input)?);
        if bytes > MAX_HEADER_VALUE_BYTES || u64::from(bytes) > input.remaining() {
            return Ok(None);
        }
        let mut value = vec![0; bytes as usize];
        input.read_exact(&mut value)?;
        block.values.insert(key, String::from_utf8_lossy(&value).into_owned());
    }
    let content_bytes = u64::from_be_bytes(take(input)?);
    let content_start = size - input.remaining();
    let content_end = content_start.saturating_add(content_bytes);
    if end > size || content_end >= end {
        return Ok(None);
    }
    // A whole block ends with its own length. The request that fetches it also brings the next block's header.
    *input = seek(end - size_of::<u64>() as u64);
    if u64::from_be_bytes(take(input)?) != length + MAGIC.len() as u64 {
        return Ok(None);
    }
    block.content = Some(content_start..content_end);
    Ok(Some(end))
}

fn take<const N: usize>(input: &mut impl Read) -> io::Result<[u8; N]> {
    let mut bytes = [0; N];
    input.read_exact(&mut bytes).map(|()| bytes)
}

/// Where the next block seems to start, or else the end of `range`.
fn find_magic(storage: &Storage, path: &str, range: Range<u64>) -> Result<u64> {
    for start in range.clone().step_by(SEARCH_BYTES as usize) {
        let end = range.end.min(start + SEARCH_BYTES + MAGIC.len() as u64);
        let bytes = storage.get_range(path, start..end)?;
        if let Some(offset) = bytes.windows(MAGIC.len()).position(|window| window == MAGIC) {
            return Ok(start + offset as u64);
        }
    }
    Ok(range.end)
}

/// The content of an Avro block.
pub(crate) fn avro_content(datums: &[Vec<u8>]) -> Vec<u8> {
    let mut content = Vec::new();
    content.put_u32(CONTENT_VERSION);
    content.put_u32(datums.len() as u32);
    for datum in datums {
        content.put_u32(datum.len() as u32);
        content.put_slice(datum);
    }
    content
}

/// The branches of the union that holds a delete's ordering value.
mod branch {
    pub(super) const NULL: i64 = 0;
    pub(super) const BOOLEAN: i64 = 1;
    pub(super) const INT: i64 = 2;
    pub(super) const LONG: i64 = 3;
    pub(super) const FLOAT: i64 = 4;
    pub(super) const DOUBLE: i64 = 5;
    pub(super) const BYTES: i64 = 6;
    pub(super) const STRING: i64 = 7;
    pub(super) const DATE: i64 = 8;
    pub(super) const DECIMAL: i64 = 9;
    pub(super) const TIME: i64 = 10;
    pub(super) const TIMESTAMP: i64 = 11;
    pub(super) const LOCAL_DATE: i64 = 13;
}

fn put_long(out: &mut Vec<u8>, value: i64) {
    let mut rest = ((value << 1) ^ (value >> 63)) as u64;
    while rest >= 0x80 {
        out.push(rest as u8 | 0x80);
        rest >>= 7;
    }
    out.push(rest as u8);
}

fn put_text(out: &mut Vec<u8>, text: &str) {
    put_long(out, text.len() as i64);
    out.put_slice(text.as_bytes());
}

/// The content of a delete block. `ordering` is the stored type of the ordering column.
pub fn delete_content(deletes: &[(&str, Option<&Rank>)], partition: &str, ordering: Option<&DataType>) -> Vec<u8> {
    let mut datum = Vec::new();
    put_long(&mut datum, deletes.len() as i64);
    for (key, rank) in deletes {
        for text in [key, partition] {
            put_long(&mut datum, 1);
            put_text(&mut datum, text);
        }
        let out = &mut datum;
        match (rank, ordering) {
            // Readers take an int 0 for "no ordering value", and then delete the row whatever its value is.
            (None, _) => [branch::INT, 0].into_iter().for_each(|value| put_long(out, value)),
            (Some(Rank::Integer(value)), ordering) => {
                put_long(
                    out,
                    if ordering.and_then(DataType::primitive_width) == Some(4) { branch::INT } else { branch::LONG },
                );
                put_long(out, *value);
            }
            (Some(Rank::Float(value)), Some(DataType::Float32)) => {
                put_long(out, branch::FLOAT);
                out.put_f32_le(*value as f32);
            }
            (Some(Rank::Float(value)), _) => {
                put_long(out, branch::DOUBLE);
                out.put_f64_le(*value);
            }
            (Some(Rank::Text(text)), _) => {
                put_long(out, branch::STRING);
                put_text(out, text);
            }
        }
    }
    put_long(&mut datum, 0);
    [&CONTENT_VERSION.to_be_bytes()[..], &(datum.len() as u32).to_be_bytes(), &datum].concat()
}

/// Visits the key and ordering value of each delete. Another writer's block may have any size, so it is streamed.
pub(crate) fn read_deletes(content: impl Read, mut visit: impl FnMut(&str, Option<Rank>)) -> Result<()> {
    let input = &mut BufReader::new(content);
    let damaged = || Error::failed("a delete block is damaged, or has an ordering value of an unsupported type");
    let version = take(input).map_err(|_| damaged())?;
    if u32::from_be_bytes(version) != CONTENT_VERSION {
        return Err(Error::failed("it has a delete block from before Hudi 0.14")
            .with_hint("compact the table with Spark first"));
    }
    let [key, other] = &mut [Vec::new(), Vec::new()];
    let mut read = || {
        let _length: [u8; 4] = take(input).ok()?;
        loop {
            let count = get_long(input)?;
            if count == 0 {
                return Some(());
            } else if count < 0 {
                get_long(input)?;
            }
            for _ in 0..count.unsigned_abs() {
                let key = get_nullable_text(input, key)?;
                let _partition = get_nullable_text(input, other)?;
                visit(key, get_rank(input, other)?);
            }
        }
    };
    read().ok_or_else(damaged)
}

fn get_long(input: &mut impl Read) -> Option<i64> {
    let mut value = 0u64;
    for shift in (0..64).step_by(7) {
        let [byte] = take(input).ok()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Some((value >> 1) as i64 ^ -((value & 1) as i64));
        }
    }
    None
}

/// `buffer` grows only as bytes arrive, since a damaged length may be far too large.
fn get_bytes<'a>(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> Option<&'a [u8]> {
    let length = u64::try_from(get_long(input)?).ok()?;
    buffer.clear();
    let read = input.take(length).read_to_end(buffer).ok()?;
    (read as u64 == length).then_some(buffer)
}

fn get_text<'a>(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> Option<&'a str> {
    str::from_utf8(get_bytes(input, buffer)?).ok()
}

/// A null is the empty text.
fn get_nullable_text<'a>(input: &mut impl Read, buffer: &'a mut Vec<u8>) -> Option<&'a str> {
    if get_long(input)? == branch::NULL { Some("") } else { get_text(input, buffer) }
}

fn get_rank(input: &mut impl Read, buffer: &mut Vec<u8>) -> Option<Option<Rank>> {
    Some(match get_long(input)? {
        branch::NULL => None,
        branch::INT => Some(get_long(input)?).filter(|&value| value != 0).map(Rank::Integer),
        branch::LONG | branch::DATE | branch::LOCAL_DATE | branch::TIME | branch::TIMESTAMP => {
            Some(Rank::Integer(get_long(input)?))
        }
        branch::FLOAT => Some(Rank::Float(f32::from_le_bytes(take(input).ok()?).into())),
        branch::DOUBLE => Some(Rank::Float(f64::from_le_bytes(take(input).ok()?))),
        branch::STRING => Some(Rank::Text(get_text(input, buffer)?.into())),
        // A table that is ordered by one of these types is refused. A table in commit order may still have such values
        // in its deletes, where they do not count.
        branch::BOOLEAN => take::<1>(input).ok().map(|_| None)?,
        branch::BYTES | branch::DECIMAL => get_bytes(input, buffer).map(|_| None)?,
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    struct Counted<'a>(&'a [u8], &'a Cell<usize>);

    impl Read for Counted<'_> {
        fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
            self.0.read(out).inspect(|bytes| self.1.update(|total| total + bytes))
        }
    }

    struct FailsOnce(bool);

    impl Read for FailsOnce {
        fn read(&mut self, _: &mut [u8]) -> io::Result<usize> {
            if std::mem::replace(&mut self.0, false) { Err(io::Error::other("an outage")) } else { Ok(0) }
        }
    }

    #[test]
    fn a_read_that_fails_once_at_any_byte_fails_the_delete_block() {
        let rank = Rank::Text("rank".into());
        let content = delete_content(&[("a", Some(&rank)), ("b", None)], "day", None);
        for (before, after) in (0..content.len()).map(|at| content.split_at(at)) {
            assert!(read_deletes(before.chain(FailsOnce(true)).chain(after), |_, _| {}).is_err(), "{}", before.len());
        }
    }

    #[test]
    fn a_delete_block_is_never_held_whole() {
        let keys = Vec::from_iter((0..20_000).map(|key| format!("{key:040}")));
        let content = delete_content(&Vec::from_iter(keys.iter().map(|key| (&**key, None))), "", None);
        let read_bytes = Cell::new(0);
        let mut seen = Vec::new();
        read_deletes(Counted(&content, &read_bytes), |key, _| {
            assert!(read_bytes.get() < seen.len() * content.len() / keys.len() + (16 << 10));
            seen.push(key.to_owned());
        })
        .unwrap();
        assert!(seen == keys);
    }
}
