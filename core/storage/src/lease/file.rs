//! A lease on a local or mounted disk: a file lock.

use std::{
    fs::{self, File, TryLockError},
    io::{self, ErrorKind, Read, Write},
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
    /// What this holder has written to the file. A network disk may give a removed file's inode to the next file.
    text: String,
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
                let mut text = String::new();
                let holder = file.take(256).read_to_string(&mut text).ok().and_then(|_| text.lines().next());
                return Ok(Err(holder.unwrap_or("another process").to_owned()));
            }
        }
        // The lock alone decides who holds the lease. The text names the holder, and tells this file from any other.
        let text = format!("{}\n{:016x}\n", super::holder(), fastrand::u64(..));
        file.set_len(0).and_then(|()| file.write_all(text.as_bytes())).map_err(io)?;
        let identity @ (device, _) = file.metadata().map(identity).map_err(io)?;
        Ok(Ok(Self { lock: FileLock::keep(file, folder, device), identity, text, path: path.to_owned() }))
    }

    /// Fails if the file was removed or replaced, after which the lock keeps nobody out. It is only for an exclusive
    /// lock, since each holder of a shared one writes its own text.
    pub(super) fn verify(&self) -> Result<()> {
        let path = self.path.display();
        match self.is_in_place() {
            Ok(true) => Ok(()),
            Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::StaleNetworkFileHandle) => {
                Err(Error::io(format_args!("cannot read the lease {path}"), &cause))
            }
            _ => Err(Error::failed(format!("the lease {path} was removed while it was held"))),
        }
    }

    fn is_in_place(&self) -> io::Result<bool> {
        Ok(identity(fs::metadata(&self.path)?) == self.identity && self.lock.file_holds(&self.path, &self.text)?)
    }
}

fn identity(metadata: fs::Metadata) -> (u64, u64) {
    (metadata.dev(), metadata.ino())
}

pub(super) fn is_held(path: &Path) -> Result<bool> {
    match File::open(path) {
        Ok(lock) => Ok(lock.try_lock_shared().is_err()),
        Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(false),
        Err(cause) => Err(Error::io(format_args!("cannot read {}", path.display()), &cause)),
    }
}
