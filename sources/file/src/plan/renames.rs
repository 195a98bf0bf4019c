//! Recognises a file that was read under another name than its log's, as when its folder has moved.

use std::collections::BTreeMap;

use anabranch_api::{Cursor, Position, Result};

use super::{content::Checksums, identity::Known};
use crate::{
    fingerprint::{self, is_finished},
    folder_columns,
    listing::{InputFile, Log},
};

/// The cursors of the files that have been read, indexed by what a rename may keep: the start of the path, and the size
/// and time.
pub(super) struct Renames<'a> {
    /// The logs that are there, by their paths and those of their files.
    present: BTreeMap<&'a str, &'a Log>,
    by_path: BTreeMap<&'a str, Vec<Known<'a>>>,
    by_version: BTreeMap<&'a str, Vec<Known<'a>>>,
}

impl<'a> Renames<'a> {
    pub(super) fn new(logs: &'a [Log], read: &'a Position) -> Self {
        let mut by_path = BTreeMap::<_, Vec<_>>::new();
        let mut by_version = BTreeMap::<_, Vec<_>>::new();
        for known @ (split, cursor) in read.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
            by_path.entry(&*split.stream).or_default().push(known);
            by_version.entry(fingerprint::version_in(cursor)).or_default().push(known);
        }
        let mut present = BTreeMap::new();
        for log in logs {
            present.insert(&*log.path, log);
            present.extend(log.generations.iter().map(|generation| (&*generation.file.path, log)));
        }
        Self { present, by_path, by_version }
    }

    /// The split and the cursor under which `file` was read before it was renamed. Equal content alone is not enough,
    /// since the file may be a new load.
    pub(super) fn find(&self, log: &Log, file: &InputFile, checksums: &Checksums<'_>) -> Result<Option<Known<'a>>> {
        let shorter_names =
            file.path.match_indices(['.', '-', '_']).filter_map(|(at, _)| self.by_path.get(&file.path[..at]));
        let same_version = self.by_version.get(fingerprint::version(&file.info).as_str());
        for &(split, cursor) in same_version.into_iter().chain(shorter_names).flatten() {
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
