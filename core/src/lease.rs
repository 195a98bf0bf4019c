//! Keeps a second process away from a table or a job.

use std::{
    fs::{self, File, TryLockError},
    io::{Read, Write},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use crate::{Error, Result};

/// An exclusive hold on a file. The kernel ends it with its holder, so a restart takes over at once.
#[derive(Debug)]
pub struct Lease {
    file: File,
    path: PathBuf,
}

impl Lease {
    /// Takes the lease, or says who has it. `what` names the thing that it guards.
    pub fn acquire(path: &Path, what: &str) -> Result<Self> {
        Self::try_acquire(path, what)?.map_err(|holder| {
            Error::failed(format!("{what} is in use by {holder}"))
                .with_hint("only one process may write at a time; stop the other one first")
        })
    }

    /// The inner error describes the live holder.
    pub fn try_acquire(path: &Path, what: &str) -> Result<Result<Self, String>> {
        let io = |cause| Error::io(format_args!("cannot write to {what}"), &cause);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(io)?;
        let mut file = File::options().read(true).write(true).create(true).truncate(false).open(path).map_err(io)?;
        match file.try_lock() {
            Ok(()) => {}
            Err(TryLockError::Error(cause)) => return Err(io(cause)),
            Err(TryLockError::WouldBlock) => {
                let mut holder = String::new();
                let known = file.take(256).read_to_string(&mut holder).is_ok_and(|length| length > 0);
                return Ok(Err(if known { holder.trim().to_owned() } else { "another process".into() }));
            }
        }
        // Only for the message above: the lock alone decides.
        let system = rustix::system::uname();
        let holder = format!("process {} on {}\n", std::process::id(), system.nodename().to_string_lossy());
        file.set_len(0).and_then(|()| file.write_all(holder.as_bytes())).map_err(io)?;
        Ok(Ok(Self { file, path: path.to_owned() }))
    }

    /// Fails if the file was removed or replaced, after which the lock keeps nobody out.
    pub fn verify(&self) -> Result<()> {
        let identity = |metadata: fs::Metadata| (metadata.dev(), metadata.ino());
        match (self.file.metadata().map(identity), fs::metadata(&self.path).map(identity)) {
            (Ok(held), Ok(present)) if held == present => Ok(()),
            _ => Err(Error::failed(format!("the lease {} was removed while it was held", self.path.display()))),
        }
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being spawned still shares the descriptor.
        let _ = self.file.unlock();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_live_holder_is_named_and_a_gone_one_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("locks/lease");
        let first = Lease::acquire(&path, "the table").unwrap();
        let refusal = Lease::acquire(&path, "the table").unwrap_err();
        assert!(refusal.message().starts_with(&format!("the table is in use by process {} on", std::process::id())));
        drop(first);
        let second = Lease::acquire(&path, "the table").unwrap();
        second.verify().unwrap();
        fs::remove_file(&path).unwrap();
        assert!(second.verify().is_err());
    }
}
