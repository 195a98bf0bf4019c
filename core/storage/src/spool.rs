//! Groups entries by key through a temporary file, for when they do not fit in memory.

use std::{
    fs::{DirBuilder, File, Permissions},
    hash::BuildHasher,
    io,
    os::unix::fs::{DirBuilderExt, FileExt, PermissionsExt},
    path::Path,
};

use anabranch_api::{Error, Result};
use foldhash::quality::FixedState;

use crate::modes::{FILE_MODE, FOLDER_MODE};

const PARTITIONS: usize = 128;
const CHUNK_BYTES: usize = 8 << 10;
/// What a hash table adds to an entry that it holds.
const OVERHEAD_BYTES: u64 = 96;

/// Entries go in in any order, and come out in parts. All entries of a key are in one part, in the order of arrival.
pub struct Spool {
    /// The file has no name, so the system removes it when the process ends.
    file: File,
    length: u64,
    partitions: Vec<Partition>,
}

#[derive(Default)]
struct Partition {
    tail: Vec<u8>,
    /// Offsets and lengths in the file.
    chunks: Vec<(u64, usize)>,
    weight_bytes: u64,
}

/// A share of the keys that fits in memory.
#[derive(Debug, Clone, Copy)]
pub struct Part {
    partition: usize,
    pass: u64,
    passes: u64,
}

impl Spool {
    pub fn new(folder: &Path) -> Result<Self> {
        let create = || {
            // The folder is a job's own under `state`, or else the system's, which exists.
            folder.ancestors().nth(2).map_or(Ok(()), std::fs::create_dir_all)?;
            DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)?;
            let file = tempfile::tempfile_in(folder)?;
            // Some file systems have no modes. The file has no name by which to open it anyway.
            let _ = file.set_permissions(Permissions::from_mode(FILE_MODE));
            Ok(file)
        };
        let file = create().map_err(|cause| Error::io(format_args!("cannot write to {}", folder.display()), &cause))?;
        Ok(Self { file, length: 0, partitions: (0..PARTITIONS).map(|_| Partition::default()).collect() })
    }

    pub fn push(&mut self, key: &[u8], payload: &[u8]) -> Result<()> {
        let partition = &mut self.partitions[hash(key) as usize % PARTITIONS];
        for field in [key, payload] {
            partition.tail.extend(u32::try_from(field.len()).map_err(Error::internal)?.to_le_bytes());
            partition.tail.extend_from_slice(field);
        }
        partition.weight_bytes += (key.len() + payload.len()) as u64 + OVERHEAD_BYTES;
        if partition.tail.len() >= CHUNK_BYTES {
            self.file.write_all_at(&partition.tail, self.length).map_err(io_error)?;
            partition.chunks.push((self.length, partition.tail.len()));
            self.length += partition.tail.len() as u64;
            partition.tail.clear();
            partition.tail.shrink_to(2 * CHUNK_BYTES);
        }
        Ok(())
    }

    /// Parts whose entries take about `memory_bytes` at most, in a hash table.
    pub fn parts(&self, memory_bytes: usize) -> Vec<Part> {
        let of_partition = |(partition, held): (usize, &Partition)| {
            let passes = held.weight_bytes.div_ceil(memory_bytes.max(1) as u64);
            (0..passes).map(move |pass| Part { partition, pass, passes })
        };
        self.partitions.iter().enumerate().flat_map(of_partition).collect()
    }

    /// Visits each key and payload of a part.
    pub fn read(&self, part: Part, mut visit: impl FnMut(&[u8], &[u8]) -> Result<()>) -> Result<()> {
        let mut visit_all = |mut bytes: &[u8]| {
            while !bytes.is_empty() {
                let key = take_field(&mut bytes)?;
                let payload = take_field(&mut bytes)?;
                if hash(key) / PARTITIONS as u64 % part.passes == part.pass {
                    visit(key, payload)?;
                }
            }
            Ok(())
        };
        let partition = &self.partitions[part.partition];
        let mut chunk = Vec::new();
        for &(offset, length) in &partition.chunks {
            chunk.resize(length, 0);
            self.file.read_exact_at(&mut chunk, offset).map_err(io_error)?;
            visit_all(&chunk)?;
        }
        visit_all(&partition.tail)
    }
}

fn hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<&'a [u8]> {
    let split = bytes
        .split_first_chunk()
        .and_then(|(length, rest)| rest.split_at_checked(u32::from_le_bytes(*length) as usize));
    let (field, rest) = split.ok_or_else(|| Error::failed("a temporary file is damaged"))?;
    *bytes = rest;
    Ok(field)
}

fn io_error(cause: io::Error) -> Error {
    Error::io("cannot use a temporary file", &cause)
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use super::*;

    #[test]
    fn every_entry_comes_out_once_in_order_and_in_small_parts() {
        let folder = tempfile::tempdir().unwrap();
        let mut spool = Spool::new(folder.path()).unwrap();
        for number in 0..200_000u32 {
            spool.push(&(number % 50_000).to_le_bytes(), &number.to_le_bytes()).unwrap();
        }
        let mut keys = 0;
        for part in spool.parts(50_000) {
            let mut entries = BTreeMap::<_, Vec<_>>::new();
            let number = |bytes: &[u8]| u32::from_le_bytes(bytes.try_into().unwrap());
            let collect = |key: &[u8], payload: &[u8]| {
                entries.entry(number(key)).or_default().push(number(payload));
                Ok(())
            };
            spool.read(part, collect).unwrap();
            assert!(entries.len() < 200);
            assert!(entries.iter().all(|(key, payloads)| *payloads == [0, 1, 2, 3].map(|round| key + round * 50_000)));
            keys += entries.len();
        }
        assert_eq!(keys, 50_000);
    }
}
