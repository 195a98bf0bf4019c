//! Keeps file locks without a descriptor for each, of which a process may often have only 1,024.
//!
//! A lock lasts for as long as anything refers to the open file. On Linux a memory mapping does, so the descriptor can
//! be closed. Other processes see the same lock either way, and it still ends with its holder.

use std::{
    collections::BTreeMap,
    fs::{File, TryLockError},
    io,
    os::unix::fs::FileExt,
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

    /// Whether the locked file, which was opened at `path`, holds just `text`.
    pub(super) fn file_holds(&self, path: &Path, text: &str) -> io::Result<bool> {
        match self {
            Self::Open { file, .. } => holds(file, text),
            Self::Mapped { .. } => holds(&File::open(path)?, text),
        }
    }
}

fn holds(file: &File, text: &str) -> io::Result<bool> {
    // This fails for a file that a network disk has dropped, even if its text is still cached.
    if file.metadata()?.len() != text.len() as u64 {
        return Ok(false);
    }
    let mut stored = vec![0; text.len()];
    file.read_exact_at(&mut stored, 0)?;
    Ok(stored == text.as_bytes())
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

/// Whether a lock on a temporary file outlasts its descriptor, lets others read the file, and ends with its mapping.
fn try_mapping(folder: &Path) -> io::Result<bool> {
    let rival = tempfile::NamedTempFile::new_in(folder)?;
    let file = rival.reopen()?;
    file.try_lock()?;
    file.write_all_at(b"text", 0)?;
    let mapping = map(&file)?;
    drop(file);
    let is_readable = holds(&rival.reopen()?, "text")?;
    let is_kept = matches!(rival.as_file().try_lock(), Err(TryLockError::WouldBlock));
    drop(mapping);
    Ok(is_readable && is_kept && rival.as_file().try_lock().is_ok())
}
