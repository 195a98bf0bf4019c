//! The archived timeline of table versions 8 and 9: Parquet files in levels, listed by a manifest.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{Arc, Mutex},
};

use anabranch_api::{Result, lock};
use anabranch_storage::{Storage, join};
use arrow_array::cast::AsArray;
use arrow_schema::{DataType, Field, Schema};
use serde::{Deserialize, Serialize};

use super::{parquet_file, records};

pub(crate) const FOLDER: &str = ".hoodie/timeline/history";
pub(crate) const VERSION_FILE: &str = "_version_";
pub(crate) const MANIFEST_PREFIX: &str = "manifest_";

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Manifest {
    pub(crate) files: Vec<Entry>,
}

#[derive(Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Entry {
    pub(crate) file_name: String,
    pub(crate) file_len: u64,
}

impl Entry {
    /// What the file's name says: its first instant, its last instant, and its level.
    pub(crate) fn parts(&self) -> Option<(&str, &str, u32)> {
        let mut parts = self.file_name.strip_suffix(".parquet")?.split('_');
        Some((parts.next()?, parts.next()?, parts.next()?.parse().ok()?))
    }
}

impl Manifest {
    /// The manifest in force, and its version. Before anything is archived it is empty, with the version 0.
    pub(crate) fn current(storage: &Storage) -> Result<(Self, u64)> {
        let path = join(FOLDER, VERSION_FILE);
        let Some(bytes) = storage.get_if_present(&path)? else { return Ok(Default::default()) };
        let version = records::decode(&bytes).map_err(|error| error.context(storage.full_path(&path)))?;
        Ok((Self::read(storage, version)?, version))
    }

    pub(crate) fn read(storage: &Storage, version: u64) -> Result<Self> {
        let path = join(FOLDER, &format!("{MANIFEST_PREFIX}{version}"));
        records::decode(&storage.get(&path)?).map_err(|error| error.context(storage.full_path(&path)))
    }
}

/// A cache of the times at which archived instants completed. It holds only those that were asked for.
#[derive(Clone, Default)]
pub(crate) struct Completions(Arc<Mutex<HashMap<String, String>>>);

impl Completions {
    /// Looks up the completion times of `instants`. One that the archive lacks, such as one from before an upgrade to
    /// version 8, counts as completed at the time when it began.
    pub(crate) fn of<'a>(&self, storage: &Storage, instants: BTreeSet<&'a str>) -> Result<HashMap<&'a str, String>> {
        let mut known = lock(&self.0);
        let unknown: BTreeSet<_> = instants.iter().copied().filter(|instant| !known.contains_key(*instant)).collect();
        if !unknown.is_empty() {
            known.extend(look_up(storage, unknown)?);
        }
        Ok(instants.into_iter().filter_map(|instant| Some((instant, known.get(instant)?.clone()))).collect())
    }
}

fn look_up(storage: &Storage, mut wanted: BTreeSet<&str>) -> Result<HashMap<String, String>> {
    let mut found: HashMap<_, _> = wanted.iter().map(|&instant| (instant.to_owned(), instant.to_owned())).collect();
    let mut files = Manifest::current(storage)?.0.files;
    // Java's writers put instants into files by their completion time, so a file's name is only a hint at which it has.
    // The likely files are read first.
    let is_likely = |(first, last, _): (&str, &str, u32)| wanted.iter().any(|instant| (first..=last).contains(instant));
    files.sort_by_cached_key(|file| !file.parts().is_some_and(is_likely));
    let columns = ["instantTime", "completionTime"].map(|name| Field::new(name, DataType::Utf8, true));
    let columns = Arc::new(Schema::new(columns.to_vec()));
    for file in files {
        let content = storage.region(&join(FOLDER, &file.file_name), 0..file.file_len);
        parquet_file::scan(&content, &columns, None, &mut |rows| {
            let [instants, completions] = [0, 1].map(|column| rows.column(column).as_string::<i32>());
            for (instant, completion) in instants.iter().zip(completions).filter_map(|(a, b)| a.zip(b)) {
                if wanted.remove(instant) {
                    found.insert(instant.to_owned(), completion.to_owned());
                }
            }
            Ok(())
        })?;
        if wanted.is_empty() {
            break;
        }
    }
    Ok(found)
}

/// Whether anything has been archived.
pub(crate) fn exists(storage: &Storage) -> Result<bool> {
    Ok(storage.head(&join(FOLDER, VERSION_FILE))?.is_some())
}
