//! Recognises a file that was read under another name than its log's, as when its folder has moved.

use std::collections::{BTreeSet, HashMap};

use anabranch_api::{Cursor, Position, Result, Split};

use super::{
    content::Checksums,
    identity::{Known, splits_of},
};
use crate::{
    fingerprint::{self, is_finished},
    folder_columns,
    listing::{InputFile, Log},
};

/// The splits of a position, by a checksum of the size and time of their files. It is kept from scan to scan, so that a
/// new file does not cost a look at all that were ever read.
pub(super) struct Versions(BTreeSet<(u32, Split)>);

impl Versions {
    pub(super) fn of(read: &Position) -> Self {
        Self(read.cursors.iter().map(|(split, cursor)| Self::entry(split, cursor)).collect())
    }

    /// Call it before the position has moved to `cursor`.
    pub(super) fn note(&mut self, read: &Position, split: &Split, cursor: &Cursor) {
        let former = read.cursors.get(split);
        if former.is_none_or(|former| former.offset <= cursor.offset) {
            former.inspect(|former| _ = self.0.remove(&Self::entry(split, former)));
            self.0.insert(Self::entry(split, cursor));
        }
    }

    fn entry(split: &Split, cursor: &Cursor) -> (u32, Split) {
        (crc32fast::hash(fingerprint::version_in(cursor).as_bytes()), split.clone())
    }

    /// The splits that have records, and whose files had the size and time of this one.
    fn like<'a>(&self, file: &InputFile, read: &'a Position) -> impl Iterator<Item = Known<'a>> {
        let checksum = crc32fast::hash(fingerprint::version(&file.info).as_bytes());
        let entries = self.0.range((checksum, Split::default())..).take_while(move |(other, _)| *other == checksum);
        let known = entries.filter_map(|(_, split)| read.cursors.get_key_value(split));
        // Every file would match the fingerprint of no records.
        known.filter(|(_, cursor)| cursor.offset > 0 && is_finished(cursor, &file.info))
    }
}

/// Finds the cursors of the files that have been read by what a rename may keep: the start of the path, or the size and
/// time.
pub(super) struct Renames<'a> {
    /// The logs that are there, by their paths and those of their files.
    present: HashMap<&'a str, &'a Log>,
    read: &'a Position,
    versions: &'a Versions,
}

impl<'a> Renames<'a> {
    pub(super) fn new(logs: &'a [Log], read: &'a Position, versions: &'a Versions) -> Self {
        let mut present = HashMap::with_capacity(logs.len());
        for log in logs {
            present.insert(&*log.path, log);
            for generation in &log.generations {
                present.insert(&*generation.file.path, log);
            }
        }
        Self { present, read, versions }
    }

    /// The split and the cursor under which `file` was read before it was renamed. Equal content alone is not enough,
    /// since the file may be a new load.
    pub(super) fn find(&self, log: &Log, file: &InputFile, checksums: &Checksums<'_>) -> Result<Option<Known<'a>>> {
        let shorter_names = file.path.match_indices(['.', '-', '_']).map(|(at, _)| file.path[..at].into());
        let under_shorter_name = shorter_names.flat_map(|path| splits_of(self.read, &path));
        for (split, cursor) in self.versions.like(file, self.read).chain(under_shorter_name) {
            let old = self.present.get(&*split.stream).map_or(&[][..], |log| &log.generations);
            let old_files = || old.iter().map(|generation| &generation.file);
            let is_unmoved = split.stream == log.path || old_files().any(|old| is_finished(cursor, &old.info));
            // In another partition, the same records are other rows.
            let old_columns = folder_columns::all_in(&split.stream);
            let has_same_columns = log.columns.iter().all(|column| old_columns.contains(column));
            if !is_unmoved
                && has_same_columns
                && checksums.holds(file, cursor)?
                && !any_holds(old_files(), cursor, checksums)?
            {
                return Ok(Some((split, cursor)));
            }
        }
        Ok(None)
    }
}

fn any_holds<'f>(
    files: impl Iterator<Item = &'f InputFile>,
    cursor: &Cursor,
    checksums: &Checksums<'_>,
) -> Result<bool> {
    for file in files {
        if checksums.holds(file, cursor)? {
            return Ok(true);
        }
    }
    Ok(false)
}
