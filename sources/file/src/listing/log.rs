//! A file together with the files that were rotated out of it.

use std::sync::Arc;

use super::folder::InputFile;
use crate::folder_columns::FolderColumns;

pub(super) const COMPRESSIONS: [&str; 3] = ["gz", "zst", "zstd"];

/// A file together with those that were rotated out of it. Most have none.
pub(crate) struct Log {
    /// The full path of the file that is written to, which may be absent.
    pub(crate) path: Arc<str>,
    pub(crate) columns: FolderColumns,
    /// Its files, the oldest first. Never empty.
    pub(crate) generations: Vec<Generation>,
}

pub(crate) struct Generation {
    pub(crate) file: InputFile,
    pub(crate) age: Age,
    /// Whether `source.path` matches it. If not, it is read only to finish what was begun before it was rotated.
    pub(crate) is_named: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Age {
    /// As `log.jsonl-20240301` or `log-2024-03-01.jsonl`, which keep their names.
    Dated(String),
    /// As `log.jsonl.1`, whose name the next rotation gives to another file.
    Numbered(u32),
    /// As `log.jsonl.old`, which only its time puts in order.
    Suffixed,
    Current,
}

impl Log {
    /// The paths under which a position may know its files.
    pub(crate) fn streams(&self) -> Vec<Arc<str>> {
        let mut streams = vec![self.path.clone()];
        for rotated in self.generations.iter().filter(|generation| generation.age != Age::Current) {
            streams.extend([rotated.file.path.clone(), rotated.plain_path().into()]);
        }
        streams.sort();
        streams.dedup();
        streams
    }

    /// Its files that `source.path` matches.
    pub(crate) fn named_files(&self) -> impl DoubleEndedIterator<Item = &InputFile> {
        self.generations.iter().filter(|generation| generation.is_named).map(|generation| &generation.file)
    }
}

impl Generation {
    /// Its path before it was compressed.
    pub(crate) fn plain_path(&self) -> &str {
        without_compression(&self.file.path)
    }

    pub(super) fn is_compressed(&self) -> bool {
        self.plain_path().len() < self.file.path.len()
    }
}

/// Where the last dot is, if one of `extensions` follows it.
pub(super) fn extension_start(name: &str, extensions: &[&str]) -> Option<usize> {
    name.rfind('.').filter(|&dot| extensions.iter().any(|extension| name[dot + 1..].eq_ignore_ascii_case(extension)))
}

pub(super) fn without_compression(name: &str) -> &str {
    &name[..extension_start(name, &COMPRESSIONS).unwrap_or(name.len())]
}
