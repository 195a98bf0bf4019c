//! A lease on a local or mounted disk: a file lock.

use std::{
    fs::{self, File, TryLockError},
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use anabranch_api::{Error, Location, Result};

use super::file_lock::FileLock;
use crate::private::{create_folders, file_options};

/// A lock on a file. The kernel releases it when its holder dies, so a restart takes over at once.
#[derive(Debug)]
pub(super) struct FileLease {
    lock: FileLock,
    /// The device and the inode of the locked file.
    identity: (u64, u64),
    path: PathBuf,
}

impl FileLease {
    /// The inner error names the live holder. A lock that `is_shared` keeps out only exclusive ones.
    pub(super) fn try_acquire(
        within: &Location,
        path: &Path,
        what: &str,
        is_shared: bool,
    ) -> Result<Result<Self, String>> {
        let io = |cause| Error::io(format_args!("cannot write to {what}"), &cause);
        let folder = path.parent().unwrap_or(path);
        create_folders(within, folder).map_err(io)?;
        let mut file =
            file_options(within).read(true).write(true).create(true).truncate(false).open(path).map_err(io)?;
        match if is_shared { file.try_lock_shared() } else { file.try_lock() } {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(io(cause)),
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                let known = file.take(256).read_to_string(&mut holder).is_ok_and(|length| length > 0);
                return Ok(Err(if known { holder.trim().to_owned() } else { "another process".into() }));
            }
        }
        // The file's text only serves the message above. The lock alone decides who holds the lease.
        let holder = super::holder() + "\n";
        file.set_len(0).and_then(|()| file.write_all(holder.as_bytes())).map_err(io)?;
        let identity @ (device, _) = file.metadata().map(identity).map_err(io)?;
        Ok(Ok(Self { lock: FileLock::keep(file, folder, device), identity, path: path.to_owned() }))
    }

    /// Fails if the file was removed or replaced, after which the lock keeps nobody out.
    pub(super) fn verify(&self) -> Result<()> {
        match fs::metadata(&self.path).map(identity) {
            Ok(present) if present == self.identity && !self.lock.is_stale() => Ok(()),
            _ => Err(Error::failed(format!("the lease {} was removed while it was held", self.path.display()))),
        }
    }
}

fn identity(metadata: fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub(super) fn is_held(path: &Path) -> Result<bool> {
    match File::open(path) {
        Ok(lock) => Ok(lock.try_lock_shared().is_err()),
        Err(cause) if cause.kind() == std::io::ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(Error::io(format_args!("cannot read {}", path.display()), &cause)),
    }
}
