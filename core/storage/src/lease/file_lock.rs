//! Keeps file locks without a descriptor for each, of which a process may often have only 1,024.
//!
//! A lock lasts for as long as anything refers to the open file. On Linux a memory mapping does, so the descriptor can
//! be closed. Other processes see the same lock either way, and it still ends with its holder.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io,
    path::Path,
    sync::Mutex,
};

use anabranch_api::lock;
use memmap2::{MmapOptions, MmapRaw};
use tokio::sync::{Semaphore, SemaphorePermit};

/// The first locks keep their descriptors, since that takes less work.
static DESCRIPTORS: Semaphore = Semaphore::const_new(16);
/// For each device, whether a mapping keeps a lock there.
static DEVICES: Mutex<BTreeMap<u64, bool>> = Mutex::new(BTreeMap::new());

/// Dropping it releases the lock.
#[derive(Debug)]
pub(super) enum FileLock {
    Open { file: File, _permit: Option<SemaphorePermit<'static>> },
    Mapped { _mapping: MmapRaw },
}

impl FileLock {
    /// Keeps the lock that `file` has. The file is in `folder`, on `device`.
    pub(super) fn keep(file: File, folder: &Path, device: u64) -> Self {
        let permit = DESCRIPTORS.try_acquire().ok();
        if permit.is_none()
            && mappings_keep_locks(folder, device)
            && let Ok(mapping) = map(&file)
        {
            return Self::Mapped { _mapping: mapping };
        }
        Self::Open { file, _permit: permit }
    }

    /// Whether a network disk has dropped the file, whose inode it may then give to another.
    pub(super) fn is_stale(&self) -> bool {
        matches!(self, Self::Open { file, .. } if file.metadata().is_err())
    }
}

impl Drop for FileLock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned still shares the descriptor.
        if let Self::Open { file, .. } = self {
            let _ = file.unlock();
        }
    }
}

/// The mapping is never read, so it takes no memory and the file's length does not matter.
fn map(file: &File) -> io::Result<MmapRaw> {
    MmapOptions::new().len(1).map_raw_read_only(file)
}

/// Each file system has locks of its own, so each is tried once.
fn mappings_keep_locks(folder: &Path, device: u64) -> bool {
    let known = lock(&DEVICES).get(&device).copied();
    known.unwrap_or_else(|| {
        let keeps = cfg!(target_os = "linux") && try_mapping(folder).unwrap_or(false);
        lock(&DEVICES).insert(device, keeps);
        keeps
    })
}

/// Whether a lock on a temporary file outlasts its descriptor, and ends with its mapping.
fn try_mapping(folder: &Path) -> io::Result<bool> {
    let rival = tempfile::NamedTempFile::new_in(folder)?;
    let file = rival.reopen()?;
    file.try_lock()?;
    let mapping = map(&file)?;
    drop(file);
    let is_kept = matches!(rival.as_file().try_lock(), Err(TryLockError::WouldBlock));
    drop(mapping);
    Ok(is_kept && rival.as_file().try_lock().is_ok())
}
