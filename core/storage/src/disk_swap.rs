//! Compare-and-swap on a disk.
//!
//! A lock would not do, since a process may be paused while it holds one. But of two renames of one file only the first
//! succeeds. So the value is a folder with a file for each version, and the empty file `current-<version>`, which a
//! swap renames.

use std::{
    fs::{self, File},
    io::{self, ErrorKind, Write},
    path::{Path, PathBuf},
    time::SystemTime,
};

use anabranch_api::Location;

use crate::{
    private::{create_folders, file_options},
    version_names::{POINTER, READ_ATTEMPTS, is_superseded, next_version},
};

/// Returns the content, its version, and when that was written. A folder without a current version reads as empty
/// content.
pub(super) fn get(path: &Path) -> io::Result<Option<(Vec<u8>, String, SystemTime)>> {
    for _ in 0..READ_ATTEMPTS {
        let names = match names_in(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => return Ok(None),
            names => names?,
        };
        // A listing may miss a file that is being renamed.
        let Some(version) = names.iter().find_map(|name| name.strip_prefix(POINTER)) else { continue };
        let file = path.join(version);
        match fs::metadata(&file).and_then(|about| Ok((fs::read(&file)?, version.to_owned(), about.modified()?))) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => {}
            found => return found.map(Some),
        }
    }
    match names_in(path)?.iter().any(|name| name.starts_with(POINTER)) {
        true => Err(io::Error::other("it keeps changing")),
        false => Ok(Some((Vec::new(), String::new(), SystemTime::UNIX_EPOCH))),
    }
}

/// Replaces the version `expected`, or with `None` creates the first. Returns `None` if something else is there.
///
/// `path` lies `within` a location, which decides who may read it.
pub(super) fn swap(within: &Location, path: &Path, bytes: &[u8], expected: Option<&str>) -> io::Result<Option<String>> {
    let version = next_version(expected);
    let swapped = match expected {
        Some(expected) => replace(within, path, bytes, expected, &version),
        None => create(within, path, bytes, &version),
    };
    use ErrorKind::{AlreadyExists, DirectoryNotEmpty, NotFound};
    match swapped {
        Err(cause) if matches!(cause.kind(), NotFound | AlreadyExists | DirectoryNotEmpty) => Ok(None),
        swapped => swapped.map(|()| Some(version)),
    }
}

/// The folder is renamed first, so that others see it vanish in one step.
pub(super) fn remove(path: &Path) -> io::Result<()> {
    let aside = beside(path, &next_version(None));
    match fs::rename(path, &aside) {
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(()),
        renamed => renamed.and_then(|()| sync_parent(path)).and_then(|()| fs::remove_dir_all(aside)),
    }
}

fn create(within: &Location, path: &Path, bytes: &[u8], version: &str) -> io::Result<()> {
    let draft = beside(path, version);
    create_folders(within, &draft)?;
    let created = write(within, &draft, version, bytes)
        .and_then(|()| write(within, &draft, &format!("{POINTER}{version}"), &[]))
        .and_then(|()| File::open(&draft)?.sync_all())
        .and_then(|()| fs::rename(&draft, path));
    created.inspect_err(|_| drop(fs::remove_dir_all(&draft))).and_then(|()| sync_parent(path))
}

fn replace(within: &Location, path: &Path, bytes: &[u8], expected: &str, version: &str) -> io::Result<()> {
    let pointer = |version| path.join(format!("{POINTER}{version}"));
    let replaced = write(within, path, version, bytes).and_then(|()| fs::rename(pointer(expected), pointer(version)));
    replaced.inspect_err(|_| drop(fs::remove_file(path.join(version))))?;
    File::open(path)?.sync_all()?;
    for name in names_in(path)?.iter().filter(|name| is_superseded(name, version)) {
        let _ = fs::remove_file(path.join(name));
    }
    Ok(())
}

fn write(within: &Location, folder: &Path, name: &str, bytes: &[u8]) -> io::Result<()> {
    let mut file = file_options(within).write(true).create_new(true).open(folder.join(name))?;
    file.write_all(bytes).and_then(|()| file.sync_all())
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    path.with_file_name(format!(".{}-{suffix}", path.file_name().unwrap_or_default().display()))
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

fn names_in(folder: &Path) -> io::Result<Vec<String>> {
    fs::read_dir(folder)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_many_writers_none_loses_anothers_change() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a/counter");
        let within = Location::parse(&anabranch_api::FilePath(folder.path().into())).unwrap();
        let increment = || {
            let Ok(found) = get(&path) else { return false };
            let (count, version) = found.map(|(bytes, version, _)| (bytes[0], version)).unzip();
            swap(&within, &path, &[count.unwrap_or(0) + 1], version.as_deref()).unwrap().is_some()
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| std::iter::repeat_with(increment).filter(|&done| done).take(10).count());
            }
        });
        assert_eq!(get(&path).unwrap().unwrap().0, [40]);
        assert_eq!((names_in(&path).unwrap().len(), names_in(path.parent().unwrap()).unwrap().len()), (2, 1));
        remove(&path).unwrap();
        assert!(get(&path).unwrap().is_none());
    }
}
