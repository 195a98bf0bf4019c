//! Keeps what a job stores under `state` from other users. An object store has no modes; its own policies decide.

use std::{
    collections::BTreeSet,
    fs::{self, DirBuilder, File, Permissions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::Mutex,
};

use anabranch_api::{Location, Result, lock};
use bytes::Bytes;
use object_store::{Error as StoreError, Result as StoreResult};

use crate::{
    Storage,
    modes::{FILE_MODE, FOLDER_MODE, OF_OTHERS, is_own},
    store::Store,
};

/// The folders of jobs whose permissions this process has already checked.
static RESTRICTED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());

impl Storage {
    /// For a private location, removes other users' permissions from what is already in the job's folder.
    pub(crate) fn restrict_to_owner(&self) -> Result<()> {
        let Some(root) = self.location.private_root() else { return Ok(()) };
        if lock(&RESTRICTED).contains(&root.to_string()) {
            return Ok(());
        }
        let refusal = match (&self.store, root.on_disk()) {
            (Store::Hdfs(hdfs), _) => {
                let restrict = async |_| hdfs.restrict_to_owner(root.path()).await;
                self.unfenced_request("write", "", restrict)?.flatten()
            }
            (_, Some(folder)) => restrict_job_folder(folder).err().map(|cause| cause.to_string()),
            (_, None) => None,
        };
        // Some file systems have no modes, and only a file's owner may change them.
        if let Some(cause) = refusal {
            tracing::warn!("other users may be able to read {root}, since its permissions cannot be changed: {cause}");
        }
        lock(&RESTRICTED).insert(root.to_string());
        Ok(())
    }

    pub(super) fn is_private_disk(&self) -> bool {
        self.location.is_private() && self.location.on_disk().is_some()
    }

    /// Creates a file at `at`, or replaces it if it `overwrites`.
    pub(super) async fn write(&self, at: &object_store::path::Path, bytes: Bytes, overwrites: bool) -> StoreResult<()> {
        if !self.is_private_disk() {
            return self.store.put(at, bytes, overwrites).await;
        }
        let mut file = PrivateFile::create(&self.location, at)?;
        file.append(&bytes)?;
        file.finish(overwrites)
    }
}

/// Creates a folder on the disk within `location`, with those above it.
pub(crate) fn create_folders(location: &Location, folder: &Path) -> io::Result<()> {
    let Some(root) = location.private_root() else { return fs::create_dir_all(folder) };
    // The folders above `state` get the usual permissions, since they may hold other things.
    root.path().ancestors().nth(2).map_or(Ok(()), fs::create_dir_all)?;
    DirBuilder::new().recursive(true).mode(FOLDER_MODE).create(folder)
}

/// How to open a file on the disk within `location`, which this may create.
pub(crate) fn file_options(location: &Location) -> fs::OpenOptions {
    let mut options = File::options();
    if location.is_private() {
        options.mode(FILE_MODE);
    }
    options
}

fn restrict_job_folder(folder: &Path) -> io::Result<()> {
    // A folder that cannot be listed is reported by the first request that uses it.
    let Ok(entries) = fs::read_dir(folder) else { return Ok(()) };
    let mut outcome = Ok(());
    let mut holds_anothers = false;
    for entry in entries.flatten() {
        if is_own(&entry.file_name().to_string_lossy()) {
            outcome = outcome.and(restrict_tree(&entry.path()));
        } else {
            holds_anothers |=
                entry.metadata().is_ok_and(|about| about.is_dir() && about.permissions().mode() & OF_OTHERS != 0);
        }
    }
    if holds_anothers { outcome } else { restrict(folder, &fs::metadata(folder)?).and(outcome) }
}

/// Restricts a file, or a folder with all that it holds. It follows no links, and skips what another worker removes
/// meanwhile.
fn restrict_tree(path: &Path) -> io::Result<()> {
    let restricted = fs::symlink_metadata(path).and_then(|about| {
        if !about.is_symlink() {
            restrict(path, &about)?;
        }
        if about.is_dir() {
            fs::read_dir(path)?.try_for_each(|entry| restrict_tree(&entry?.path()))?;
        }
        Ok(())
    });
    restricted.or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

fn restrict(path: &Path, about: &fs::Metadata) -> io::Result<()> {
    match about.permissions().mode() {
        mode if mode & OF_OTHERS == 0 => Ok(()),
        mode => fs::set_permissions(path, Permissions::from_mode(mode & !OF_OTHERS)),
    }
}

/// A file on the disk that appears whole or not at all. `object_store` writes files this way too, but cannot set their
/// mode.
pub(super) struct PrivateFile {
    file: File,
    path: PathBuf,
    /// It is named as `object_store` would name it, so that listings skip it.
    unfinished: PathBuf,
}

impl PrivateFile {
    pub(super) fn create(location: &Location, at: &object_store::path::Path) -> StoreResult<Self> {
        let path = PathBuf::from(format!("/{at}"));
        let unfinished = PathBuf::from(format!("/{at}#{}", fastrand::u32(..)));
        let open = || file_options(location).write(true).create_new(true).open(&unfinished);
        let opened = open().or_else(|cause| {
            let folder = path.parent().filter(|_| cause.kind() == ErrorKind::NotFound).ok_or(cause)?;
            let missing = folder.ancestors().take_while(|folder| !folder.exists()).count();
            create_folders(location, folder)?;
            // A new folder survives a power cut only once the one above it is synced.
            folder.ancestors().skip(1).take(missing).try_for_each(sync_folder)?;
            open()
        });
        Ok(Self { file: opened.map_err(failure)?, path, unfinished })
    }

    pub(super) fn append(&mut self, bytes: &[u8]) -> StoreResult<()> {
        self.file.write_all(bytes).map_err(failure)
    }

    pub(super) fn finish(self, overwrites: bool) -> StoreResult<()> {
        self.file.sync_all().map_err(failure)?;
        let published = if overwrites {
            fs::rename(&self.unfinished, &self.path)
        } else {
            fs::hard_link(&self.unfinished, &self.path)
        };
        match published {
            Err(cause) if cause.kind() == ErrorKind::AlreadyExists => {
                Err(StoreError::AlreadyExists { path: self.path.display().to_string(), source: cause.into() })
            }
            published => published.and_then(|()| self.path.parent().map_or(Ok(()), sync_folder)).map_err(failure),
        }
    }
}

impl Drop for PrivateFile {
    fn drop(&mut self) {
        // After a rename there is nothing to remove.
        let _ = fs::remove_file(&self.unfinished);
    }
}

fn sync_folder(folder: &Path) -> io::Result<()> {
    File::open(folder)?.sync_all()
}

fn failure(cause: io::Error) -> StoreError {
    StoreError::Generic { store: "disk", source: cause.into() }
}

#[cfg(test)]
mod tests {
    use anabranch_api::{FilePath, blocking};

    use super::*;

    #[tokio::test(flavor = "multi_thread")]
    async fn every_way_to_write_gives_the_owners_modes_also_before_a_file_is_whole() {
        let folder = tempfile::tempdir().unwrap();
        let state = folder.path().join("state");
        let storage = Storage::new(&Location::parse(&FilePath(state.join("job"))).unwrap().private()).unwrap();
        let write = move || {
            storage.put("a/put", "1")?;
            storage.put_new("b/new", "2")?;
            assert!(storage.put_new("b/new", "3").is_err());
            storage.create_folder("c/d")?;
            let first = storage.swap("e/swapped", vec![4], None)?;
            storage.swap("e/swapped", vec![5], first.as_ref())?;
            let mut upload = storage.upload("f/large");
            upload.append(&vec![6; 6 << 20])?;
            assert_eq!((count_private(&state), storage.list("f")?.files.len()), (14, 0));
            upload.finish()?;
            assert_eq!((count_private(&state), storage.get("f/large")?.len()), (14, 6 << 20));
            assert_eq!(storage.get("b/new")?, "2");
            Ok(())
        };
        blocking(write).await.unwrap();
    }

    fn count_private(path: &Path) -> usize {
        let mode = fs::metadata(path).unwrap().permissions().mode() & 0o777;
        assert_eq!(mode, if path.is_dir() { FOLDER_MODE } else { FILE_MODE }, "{}", path.display());
        1 + fs::read_dir(path).into_iter().flatten().map(|entry| count_private(&entry.unwrap().path())).sum::<usize>()
    }
}
