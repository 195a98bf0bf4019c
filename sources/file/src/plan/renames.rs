//! Recognises a file that was read under another name than its log's, as when its folder has moved.

use std::collections::HashMap;

use anabranch_api::{Cursor, Position, Result};

use super::{
    content::Checksums,
    identity::{Known, splits_of},
};
use crate::{
    fingerprint::{self, is_finished},
    folder_columns,
    listing::{InputFile, Log},
};

/// Finds the cursors of the files that have been read by what a rename may keep: the start of the path, or the size and
/// time.
pub(super) struct Renames<'a> {
    /// The logs that are there, by their paths and those of their files.
    present: HashMap<&'a str, &'a Log>,
    read: &'a Position,
    /// Only for the sizes and times of files that are there, since far more may have been read.
    by_version: HashMap<String, Vec<Known<'a>>>,
}

impl<'a> Renames<'a> {
    pub(super) fn new(logs: &'a [Log], read: &'a Position) -> Self {
        let mut present = HashMap::new();
        let mut by_version = HashMap::new();
        for log in logs {
            present.insert(&*log.path, log);
            for file in log.generations.iter().map(|generation| &generation.file) {
                present.insert(&*file.path, log);
                by_version.insert(fingerprint::version(&file.info), Vec::new());
            }
        }
        for known @ (_, cursor) in read.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
            if let Some(same_version) = by_version.get_mut(fingerprint::version_in(cursor)) {
                same_version.push(known);
            }
        }
        Self { present, read, by_version }
    }

    /// The split and the cursor under which `file` was read before it was renamed. Equal content alone is not enough,
    /// since the file may be a new load.
    pub(super) fn find(&self, log: &Log, file: &InputFile, checksums: &Checksums<'_>) -> Result<Option<Known<'a>>> {
        let shorter_names = file.path.match_indices(['.', '-', '_']).map(|(at, _)| file.path[..at].into());
        let under_shorter_name = shorter_names.flat_map(|path| splits_of(self.read, &path));
        // Every file would match the fingerprint of no records.
        let under_shorter_name = under_shorter_name.filter(|(_, cursor)| cursor.offset > 0);
        let same_version = self.by_version.get(fingerprint::version(&file.info).as_str());
        for (split, cursor) in same_version.into_iter().flatten().copied().chain(under_shorter_name) {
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
