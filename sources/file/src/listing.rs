//! Finds the files that a path names.

use std::{cmp::Ordering, sync::Arc};

use anabranch_core::{
    Error, Location, Result,
    storage::{FileInfo, Region, Storage, join},
};
use globset::{GlobBuilder, GlobMatcher};

/// Also ends a loop of symbolic links.
const MAX_DEPTH: usize = 32;

#[derive(Clone)]
pub(crate) struct InputFile {
    storage: Storage,
    relative_path: String,
    /// The full path, which names the file in positions and messages.
    pub(crate) path: Arc<str>,
    pub(crate) info: FileInfo,
}

impl InputFile {
    fn new(storage: &Storage, relative_path: String, info: FileInfo) -> Self {
        Self { path: storage.full_path(&relative_path).into(), storage: storage.clone(), relative_path, info }
    }

    pub(crate) fn content(&self) -> Region {
        self.storage.region(&self.relative_path, 0..self.info.size)
    }
}

pub(crate) fn missing(path: &Location) -> Error {
    Error::failed(format!("{path} does not exist")).with_hint("check `source.path`")
}

/// The files in the order in which they are read, or `None` if the path, or the folder of its glob, is missing.
pub(crate) fn list(path: &Location) -> Result<Option<Vec<InputFile>>> {
    let (mut base, mut pattern) = (path.clone(), String::new());
    let is_pattern = |path: &Location| path.to_string().contains(['*', '?', '[', '{']);
    // A name that exists is taken as it is, whatever characters it has.
    let storage = loop {
        let storage = Storage::new(&base)?;
        if pattern.is_empty()
            && base.split().is_some()
            && let Some(info) = storage.head("")?
        {
            return Ok(Some(vec![InputFile::new(&storage, String::new(), info)]));
        }
        if storage.is_folder("")? {
            break storage;
        }
        let Some((parent, name)) = base.split().filter(|_| is_pattern(&base)) else {
            return Ok(None);
        };
        (pattern, base) = (join(name, &pattern), parent);
    };
    let glob = GlobBuilder::new(if pattern.is_empty() { "**" } else { &pattern }).literal_separator(true).build();
    let glob =
        glob.map_err(|cause| Error::failed(format!("{path} does not exist, and is no glob: {}", cause.kind())))?;
    let depth = if glob.glob().contains("**") { MAX_DEPTH } else { pattern.matches('/').count() };
    let mut files = Vec::new();
    walk(&storage, "", depth, &glob.compile_matcher(), &mut files)?;
    files.sort_by(|a, b| natural_order(&a.path, &b.path));
    Ok(Some(files))
}

fn walk(storage: &Storage, folder: &str, depth: usize, glob: &GlobMatcher, files: &mut Vec<InputFile>) -> Result<()> {
    // Hadoop's convention for markers, checksums and files that are still being written.
    let is_asked_for = |mark| glob.glob().glob().split('/').any(|part| part.starts_with(mark));
    let is_data = |name: &str| ['.', '_'].into_iter().all(|mark| !name.starts_with(mark) || is_asked_for(mark));
    let listing = storage.list(folder)?;
    for info in listing.files.into_iter().filter(|info| is_data(&info.name)) {
        let path = join(folder, &info.name);
        if glob.is_match(&path) {
            files.push(InputFile::new(storage, path, info));
        }
    }
    for name in listing.folders.iter().filter(|name| is_data(name)) {
        match depth.checked_sub(1) {
            Some(depth) => walk(storage, &join(folder, name), depth, glob, files)?,
            None if glob.glob().glob().contains("**") => {
                return Err(Error::failed(format!("{} is nested over {MAX_DEPTH} deep", storage.full_path(folder))));
            }
            None => {}
        }
    }
    Ok(())
}

/// Numbers count by value, so that `part-9` is applied before `part-10`.
fn natural_order(a: &str, b: &str) -> Ordering {
    fn pieces(text: &str) -> impl Iterator<Item = (usize, &[u8])> {
        text.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit()).map(|piece| {
            let digits = &piece[piece.iter().take_while(|&&byte| byte == b'0').count()..];
            if piece[0].is_ascii_digit() { (1 + digits.len(), digits) } else { (0, piece) }
        })
    }
    pieces(a).cmp(pieces(b)).then_with(|| a.cmp(b))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_in_names_count_by_value() {
        let mut names = ["part-10.json", "part-9.json", "part-009a.json", "b", "part.json", "a1"];
        names.sort_by(|a, b| natural_order(a, b));
        assert_eq!(names, ["a1", "b", "part-9.json", "part-009a.json", "part-10.json", "part.json"]);
    }
}
