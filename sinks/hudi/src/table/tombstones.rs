//! Keeps the ordering values of deleted keys, so that an older change still loses after a new base file has dropped the
//! delete.
//!
//! These tombstones lie outside the file groups, in files of Hudi's log format. Each file has two delete blocks: the
//! first has only the highest ordering value, so that most files need not be read, and the second has the keys. A key
//! is kept as a hash, since the files are never cleaned.

use std::iter;

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{
        log,
        names::{self, FileName},
        rank::{Rank, is_late},
        timeline::Timeline,
    },
    table::{
        Table,
        block::{self, Block, KeyColumns},
        view::{DataFile, Slice},
    },
};
use anabranch_storage::{Storage, join};
use hashbrown::HashMap;

use super::key_hash;

const FOLDER: &str = ".hoodie/.anabranch/tombstones";
/// The newest files are merged into the next once this many of them fit into [`MERGED_BYTES`].
const MERGED_FILES: usize = 8;
const MERGED_BYTES: u64 = 1 << 20;

/// The ordering value of each delete, by the [`hash`] of its key. `None` stands for a delete without a value, which
/// cancels the key's earlier tombstone.
pub(crate) type Entries = HashMap<String, Option<Rank>>;

/// How a file spells a key. `partition` is empty where a key is unique in the table.
pub(crate) fn hash(partition: &str, key: &str) -> String {
    format!("{:032x}", key_hash::digest(partition, key))
}

struct File {
    data: DataFile,
    highest: Option<Rank>,
    keys: Block,
}

/// The tombstone files of a table, as its writer knows them.
pub(crate) struct Tombstones {
    /// Oldest first, with those of the open commit.
    files: Vec<File>,
    /// The key and the ordering column.
    columns: KeyColumns,
    /// The names of the files that the open commit has merged into others.
    merged: Vec<String>,
    written: u32,
}

impl Tombstones {
    pub(crate) fn load(table: &Table, timeline: &Timeline, columns: KeyColumns) -> Result<Self> {
        let mut tombstones = Self { files: Vec::new(), columns, merged: Vec::new(), written: 0 };
        let mut files = table.storage.list(FOLDER)?.files;
        files.sort_by_cached_key(|file| FileName::parse(&file.name).map(|it| (it.instant.to_owned(), it.log_version)));
        for file in files.into_iter().filter(|file| FileName::parse(&file.name).is_some()) {
            tombstones.open(table, timeline, DataFile { name: file.name, size: file.size }, None)?;
        }
        Ok(tombstones)
    }

    /// Passes over a file whose commit has not completed.
    fn open(&mut self, table: &Table, timeline: &Timeline, data: DataFile, open_commit: Option<&str>) -> Result<()> {
        let slice = Slice { logs: vec![data.clone()], ..Slice::default() };
        let blocks = block::of_files(table, timeline, FOLDER, &slice, open_commit)?;
        if let Ok([summary, keys]) = <[Block; 2]>::try_from(blocks) {
            let mut highest = None;
            summary.versions(&self.columns, |_, version| highest = version.rank)?;
            self.files.push(File { data, highest, keys });
        }
        Ok(())
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.files.is_empty()
    }

    pub(crate) fn highest(&self) -> Option<&Rank> {
        highest(self.files.iter().map(|file| &file.highest))
    }

    /// Visits entries, oldest first, from the first file on that has one above `rank`.
    pub(crate) fn visit_above(&self, rank: &Rank, mut visit: impl FnMut(&str, Option<Rank>)) -> Result<()> {
        for file in self.files.iter().skip_while(|file| !is_late(Some(rank), file.highest.as_ref())) {
            file.keys.versions(&self.columns, |hash, version| visit(hash, version.rank))?;
        }
        Ok(())
    }

    /// The entries of each file, oldest first.
    pub(crate) fn by_file(&self) -> impl Iterator<Item = Result<Entries>> {
        self.files.iter().map(|file| self.entries(file))
    }

    fn entries(&self, file: &File) -> Result<Entries> {
        let mut entries = Entries::new();
        file.keys.versions(&self.columns, |hash, version| drop(entries.insert(hash.to_owned(), version.rank)))?;
        Ok(entries)
    }

    /// Writes a file for the open commit `instant`.
    pub(crate) fn add(
        &mut self,
        table: &Table,
        timeline: &Timeline,
        instant: &str,
        mut entries: Entries,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        for file in self.take_small_files().into_iter().rev() {
            self.entries(&file)?.into_iter().for_each(|(hash, rank)| _ = entries.entry(hash).or_insert(rank));
            self.merged.push(file.data.name);
        }
        self.written += 1;
        let name = names::log("keys", instant, self.written, instant);
        let mut file = table.storage.upload(&join(FOLDER, &name));
        let summary = iter::once(("", highest(entries.values()))).collect();
        let keys: Vec<_> = entries.iter().map(|(hash, rank)| (hash.as_str(), rank.as_ref())).collect();
        for deletes in [summary, keys] {
            let content = log::delete_content(&deletes, "", None);
            log::append_block(&mut file, log::DELETE_BLOCK, &[(log::INSTANT, instant)], &content)?;
        }
        self.open(table, timeline, DataFile { name, size: file.finish()? }, Some(instant))
    }

    fn take_small_files(&mut self) -> Vec<File> {
        let mut bytes = 0;
        let fitting = self.files.iter().rev().take_while(|file| {
            bytes += file.data.size;
            bytes <= MERGED_BYTES
        });
        match fitting.count() {
            count @ MERGED_FILES.. => self.files.split_off(self.files.len() - count),
            _ => Vec::new(),
        }
    }

    /// Deletes the files that the commit has merged into others. One that a crash leaves only repeats what a later file
    /// has.
    pub(crate) fn after_commit(&mut self, storage: &Storage) -> Result<()> {
        self.merged.drain(..).try_for_each(|name| storage.delete(&join(FOLDER, &name)))
    }
}

fn highest<'a>(ranks: impl Iterator<Item = &'a Option<Rank>>) -> Option<&'a Rank> {
    ranks.flatten().reduce(|highest, rank| if is_late(Some(highest), Some(rank)) { rank } else { highest })
}

/// Removes the files of the writes that have been rolled back.
pub(crate) fn remove_uncommitted(table: &Table, timeline: &Timeline) -> Result<()> {
    match table.definition.ordering {
        Some(_) => super::remove_files(&table.storage, FOLDER, |instant| !timeline.is_committed(instant)),
        None => Ok(()),
    }
}
