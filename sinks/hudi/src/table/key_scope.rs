//! Proves that no key of a table that others wrote is in several partitions.
//!
//! Hudi's default indexes allow that, and with `key-scope: table` a change to such a key would remove its other rows.
//! So unless the config decides, every key is read.

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::{schema::TableSchema, timeline::Timeline},
    table::{Table, block, merge, view::FileGroup},
};

use super::key_hash;

/// How many hashes are held at once. They take 16 MiB.
const ROOM: usize = 2 << 20;
/// Each pass reads all keys again, for its share of the hashes. If more passes would be needed, the user is asked to
/// set `key-scope` instead.
const MOST_PASSES: u64 = 32;
const MERGE_BYTES: usize = 8 << 20;
const HINT: &str = "set `key-scope: partition` if a key may have a row in each partition, as with Hudi's default \
                    indexes, or `key-scope: table` to keep one row for each key";

/// `groups` are the live ones, in the order of their partitions.
pub(crate) fn check(table: &Table, timeline: &Timeline, schema: &TableSchema, groups: &[FileGroup]) -> Result<()> {
    let partitions: Vec<_> = groups.chunk_by(|a, b| a.partition == b.partition).collect();
    if table.definition.partition_identifies() || partitions.len() < 2 {
        return Ok(());
    }
    let read_keys = |partition: usize, visit: &mut Visit<'_>| {
        partitions[partition].iter().try_for_each(|group| {
            let blocks = block::of_files(table, timeline, &group.partition, &group.current(), None)?;
            merge::scan_keys(table, schema, &blocks, MERGE_BYTES, visit)
        })
    };
    match (Search { partitions: partitions.len(), read_keys: &read_keys, room: ROOM }).shared_key()? {
        Some((key, places)) => {
            let [first, second] = places.map(|partition| &partitions[partition][0].partition);
            Err(Error::failed(format!("the key {key:?} is in several partitions, such as {first:?} and {second:?}"))
                .with_hint(HINT))
        }
        None => Ok(()),
    }
}

type Visit<'a> = dyn FnMut(&str) -> Result<()> + 'a;

struct Search<'a> {
    partitions: usize,
    read_keys: &'a dyn Fn(usize, &mut Visit<'_>) -> Result<()>,
    room: usize,
}

impl Search<'_> {
    /// A key that two partitions have, and those two.
    fn shared_key(&self) -> Result<Option<(String, [usize; 2])>> {
        let mut share = 0;
        let mut shares = 1;
        while share < shares {
            let (hashes, keys) = self.sorted_hashes(|hash| hash % shares == share)?;
            let Some(hashes) = hashes else {
                // The shares differ a little in size, so an eighth is added.
                shares = (keys + keys / 8).div_ceil(self.room).max(shares as usize + 1) as u64;
                share = 0;
                continue;
            };
            for pair in hashes.windows(2).filter(|pair| pair[0] == pair[1]) {
                if let Some(found) = self.shared_key_with(pair[0])? {
                    return Ok(Some(found));
                }
            }
            share += 1;
        }
        Ok(None)
    }

    /// The `wanted` hashes, each once for each partition that has it, unless they do not fit. Also counts all keys.
    fn sorted_hashes(&self, wanted: impl Fn(u64) -> bool) -> Result<(Option<Vec<u64>>, usize)> {
        let mut hashes = Vec::new();
        let mut keys = 0;
        let mut fits = true;
        for partition in 0..self.partitions {
            let mut own = Vec::new();
            (self.read_keys)(partition, &mut |key| {
                keys += 1;
                if keys > self.room * MOST_PASSES as usize {
                    let message = "the table has too many keys to find out whether one is in several partitions";
                    return Err(Error::failed(message).with_hint(HINT));
                }
                let hash = key_hash::of(key);
                if fits && wanted(hash) {
                    own.push(hash);
                    // A key may have any number of rows in one partition.
                    if hashes.len() + own.len() > self.room {
                        deduplicate(&mut own);
                        fits = hashes.len() + own.len() <= self.room - self.room / 16;
                    }
                }
                Ok(())
            })?;
            deduplicate(&mut own);
            hashes.append(&mut own);
        }
        hashes.sort_unstable();
        Ok((fits.then_some(hashes), keys))
    }

    /// Looks for a key with this hash in two partitions. Returns `None` if it was only different keys that share the
    /// hash.
    fn shared_key_with(&self, wanted: u64) -> Result<Option<(String, [usize; 2])>> {
        let mut first_places = hashbrown::HashMap::new();
        for partition in 0..self.partitions {
            let mut found = None;
            (self.read_keys)(partition, &mut |key| {
                if key_hash::of(key) == wanted {
                    let first = *first_places.entry(key.to_owned()).or_insert(partition);
                    if first != partition {
                        found = Some((key.to_owned(), [first, partition]));
                    }
                }
                Ok(())
            })?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}

fn deduplicate(hashes: &mut Vec<u64>) {
    hashes.sort_unstable();
    hashes.dedup();
}

#[cfg(test)]
mod tests {
    use super::*;

    fn search(partitions: &[Vec<u32>]) -> Result<Option<(String, [usize; 2])>> {
        let read_keys = |partition: usize, visit: &mut Visit<'_>| {
            partitions[partition].iter().try_for_each(|key| visit(&key.to_string()))
        };
        Search { partitions: partitions.len(), read_keys: &read_keys, room: 100 }.shared_key()
    }

    #[test]
    fn a_shared_key_is_found_in_whichever_share_of_the_hashes_it_is() {
        let unique = [Vec::from_iter(0..400), vec![400; 300], Vec::from_iter(401..800)];
        assert_eq!(search(&unique), Ok(None));
        for key in (0..400).step_by(20) {
            let mut partitions = unique.clone();
            partitions[2].push(key);
            assert_eq!(search(&partitions), Ok(Some((key.to_string(), [0, 2]))));
        }
    }

    #[test]
    fn too_many_keys_are_a_question_for_the_user() {
        assert_eq!(search(&[Vec::from_iter(0..4000), vec![4000]]).unwrap_err().hint(), Some(HINT));
    }
}
