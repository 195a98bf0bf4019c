//! Leases, which keep a second process away from a table or a job. Calls block, unless they say otherwise.
//!
//! On a disk a lease is a file lock, which the kernel releases when its holder dies. In a remote store, and between the
//! workers of a group, it is an object with a term, which expires unless its holder renews it. While a process holds a
//! lease with a term, that lease [fences](anabranch_api::fence) its writes below the lease's folder.

mod file;
mod file_lock;
mod object;
#[cfg(test)]
mod tests;

use anabranch_api::{Error, LeaseTerm, Result, fence::Fence};

use self::{file::FileLease, object::ObjectLease};
use crate::Storage;

/// The sole right to write to the folder of a [`Storage`].
#[derive(Debug)]
pub struct Lease(Kind);

#[derive(Debug)]
enum Kind {
    File(FileLease),
    /// On a disk, `_lock` is a shared file lock. It keeps out single processes, which look only at the lock.
    Object {
        lease: ObjectLease,
        _lock: Option<FileLease>,
    },
}

impl Lease {
    /// Takes the lease at `path`, or fails with the name of its holder. Messages call the thing that it guards `what`.
    ///
    /// If the lease has a term and its holder has died, this waits for the rest of the term.
    pub fn acquire(storage: &Storage, path: &str, what: &str, term: LeaseTerm) -> Result<Self> {
        Self::try_acquire(storage, path, what, term)?.map_err(|holder| {
            if term.is_transferable {
                Error::unavailable(format!("{what} is in use by {holder}"))
            } else {
                in_use(what, &holder)
            }
        })
    }

    /// As [`Self::acquire`], but returns the name of a live holder as the inner error.
    pub fn try_acquire(storage: &Storage, path: &str, what: &str, term: LeaseTerm) -> Result<Result<Self, String>> {
        // Every writer under `state` takes a lease first, so this is the place to make the folder private.
        storage.restrict_to_owner()?;
        let (lock, record) = match storage.location().on_disk() {
            Some(folder) => {
                match FileLease::try_acquire(storage.location(), &folder.join(path), what, term.is_transferable)? {
                    Ok(lock) if term.is_transferable => (Some(lock), term_path(path)),
                    lock => return Ok(lock.map(|lock| Self(Kind::File(lock)))),
                }
            }
            None => (None, path.to_owned()),
        };
        let lease = ObjectLease::try_acquire(storage, &record, what, term)?;
        Ok(lease.map(|lease| Self(Kind::Object { lease, _lock: lock })))
    }

    /// Whether any process holds the lease. On a disk this briefly takes the lock, so a process that tries to take the
    /// lease at the same moment is refused.
    pub fn is_held(storage: &Storage, path: &str) -> Result<bool> {
        match storage.location().on_disk() {
            Some(folder) => file::is_held(&folder.join(path)),
            None => object::is_held(storage, path),
        }
    }

    /// Whether a transferable lease has a holder that keeps renewing it, judged by this machine's clock.
    pub fn is_renewed(storage: &Storage, path: &str) -> Result<bool> {
        match storage.location().on_disk() {
            Some(_) => object::is_held(storage, &term_path(path)),
            None => object::is_held(storage, path),
        }
    }

    /// Fails if the lease no longer keeps others out. Makes no request, and does not block.
    pub fn verify(&self) -> Result<()> {
        match &self.0 {
            Kind::File(lease) => lease.verify(),
            Kind::Object { lease, .. } => lease.held.check(),
        }
    }

    /// Returns the error to report once another process has taken the lease over. Does not block.
    pub async fn lost(&self) -> Error {
        match &self.0 {
            Kind::File(_) => std::future::pending().await,
            Kind::Object { lease, .. } => lease.held.lost().await,
        }
    }

    /// Whether a live holder can lose the lease, by being paused for a whole term.
    pub fn expires(&self) -> bool {
        matches!(self.0, Kind::Object { .. })
    }

    /// Proves by a compare-and-swap that the lease is still ours, and stores a note of what we are about to do.
    ///
    /// A holder may be paused right after this call, and go on when it already has a successor. So the successor must
    /// complete what the [note](Self::note) says, and never undo it.
    pub fn promise(&self, note: &str) -> Result<()> {
        match &self.0 {
            Kind::File(lease) => lease.verify(),
            Kind::Object { lease, .. } => lease.held.promise(note),
        }
    }

    /// The note of the last [promise](Self::promise) by any holder, whether or not it was kept. Only a lease that
    /// expires has one.
    pub fn note(&self) -> Option<String> {
        match &self.0 {
            Kind::File(_) => None,
            Kind::Object { lease, .. } => lease.held.note(),
        }
    }
}

/// Where a lease keeps its term on a disk, since `path` itself is the file lock.
fn term_path(path: &str) -> String {
    format!("{path}.term")
}

pub fn in_use(what: &str, holder: &str) -> Error {
    Error::failed(format!("{what} is in use by {holder}"))
        .with_hint("only one process may write at a time; stop the other one first")
}

/// Names this process in the messages of others that find the lease held.
fn holder() -> String {
    format!("process {} on {}", std::process::id(), rustix::system::uname().nodename().to_string_lossy())
}
