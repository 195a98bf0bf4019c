//! Recognises a file that was read under another name, as after log rotation or when its folder has moved.

use std::collections::BTreeMap;

use anabranch_core::{Cursor, Position, Result, Split};

use crate::{fingerprint, listing::InputFile, source::FileSource};

/// The cursors of the files that have been read, by the two things that a renamed file keeps.
pub(crate) struct Renames<'a> {
    source: &'a FileSource,
    present: &'a [InputFile],
    by_path: BTreeMap<&'a str, Vec<(&'a Split, &'a Cursor)>>,
    by_version: BTreeMap<&'a str, Vec<(&'a Split, &'a Cursor)>>,
}

impl<'a> Renames<'a> {
    pub(crate) fn new(source: &'a FileSource, present: &'a [InputFile], read: &'a Position) -> Self {
        let (mut by_path, mut by_version) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::<_, Vec<_>>::new());
        for known @ (split, cursor) in read.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
            by_path.entry(&*split.stream).or_default().push(known);
            by_version.entry(fingerprint::version_in(cursor)).or_default().push(known);
        }
        Self { source, present, by_path, by_version }
    }

    /// Where `file` was read to under its old name. Equal content alone is not enough: it may be a new load.
    pub(crate) fn find(&self, file: &InputFile) -> Result<Option<(&'a Split, &'a Cursor)>> {
        let shorter_names =
            file.path.match_indices(['.', '-', '_']).filter_map(|(at, _)| self.by_path.get(&file.path[..at]));
        let same_version = self.by_version.get(fingerprint::version(&file.info).as_str());
        for &(split, cursor) in same_version.into_iter().chain(shorter_names).flatten() {
            let holds_it =
                |file| Ok(self.source.fingerprint_before(file, cursor.offset)?.is_some_and(|f| f.agrees_with(cursor)));
            let under_old_name = self.present.iter().find(|other| other.path == split.stream);
            let is_unmoved = under_old_name.is_some_and(|old| fingerprint::is_finished(cursor, &old.info));
            if !is_unmoved
                && holds_it(file)?
                && !under_old_name.map_or(Ok::<_, anabranch_core::Error>(false), holds_it)?
            {
                return Ok(Some((split, cursor)));
            }
        }
        Ok(None)
    }
}
