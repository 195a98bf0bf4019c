//! Keeps a second process away from a table or a job. Calls block, unless they say otherwise.

mod file;
mod object;
#[cfg(test)]
mod tests;

use anabranch_api::{Error, LeaseTerm, Result};

pub use self::object::check_fence;
pub(crate) use self::object::has_fence;
use self::{file::FileLease, object::ObjectLease};
use crate::Storage;

/// The sole right to write to the folder of a [`Storage`].
#[derive(Debug)]
pub struct Lease(Kind);

#[derive(Debug)]
enum Kind {
    File(FileLease),
    /// On a disk, a shared lock keeps out the processes that know only the lock.
    Object {
        lease: ObjectLease,
        _lock: Option<FileLease>,
    },
}

impl Lease {
    /// Takes the lease at `path`, or says who has it. `what` names the thing that it guards.
    ///
    /// Where it has a term, it waits out what is left of a dead holder's `term`.
    pub fn acquire(storage: &Storage, path: &str, what: &str, term: LeaseTerm) -> Result<Self> {
        Self::try_acquire(storage, path, what, term)?.map_err(|holder| {
            if term.passes {
                Error::unavailable(format!("{what} is in use by {holder}"))
            } else {
                in_use(what, &holder)
            }
        })
    }

    /// The inner error describes the live holder.
    pub fn try_acquire(storage: &Storage, path: &str, what: &str, term: LeaseTerm) -> Result<Result<Self, String>> {
        // Whoever writes under `state` takes a lease first.
        storage.restrict_to_owner()?;
        let (lock, record) = match storage.location().on_disk() {
            Some(folder) => match FileLease::try_acquire(storage.location(), &folder.join(path), what, term.passes)? {
                Ok(lock) if term.passes => (Some(lock), term_path(path)),
                lock => return Ok(lock.map(|lock| Self(Kind::File(lock)))),
            },
            None => (None, path.to_owned()),
        };
        let lease = ObjectLease::try_acquire(storage, &record, what, term)?;
        Ok(lease.map(|lease| Self(Kind::Object { lease, _lock: lock })))
    }

    /// Whether a process has the lease now. On a disk, a process that tries to take it meanwhile is refused.
    pub fn is_held(storage: &Storage, path: &str) -> Result<bool> {
        match storage.location().on_disk() {
            Some(folder) => file::is_held(&folder.join(path)),
            None => object::is_held(storage, path),
        }
    }

    /// Whether a lease that passes between workers has a holder that keeps renewing it, by this machine's clock.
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
            Kind::Object { lease, .. } => lease.verify(),
        }
    }

    /// Returns once another process has taken the lease over. Does not block.
    pub async fn lost(&self) -> Error {
        match &self.0 {
            Kind::File(_) => std::future::pending().await,
            Kind::Object { lease, .. } => lease.lost().await,
        }
    }

    /// Whether a live holder can lose it, by standing still for a term.
    pub fn expires(&self) -> bool {
        matches!(self.0, Kind::Object { .. })
    }

    /// Proves by a compare-and-swap that the lease is still ours, and leaves a note of what we are about to do.
    ///
    /// A holder may stand still right after that, and go on once it has a successor. So the successor must finish
    /// what the [note](Self::note) says, and never undo it.
    pub fn promise(&self, note: &str) -> Result<()> {
        match &self.0 {
            Kind::File(lease) => lease.verify(),
            Kind::Object { lease, .. } => lease.promise(note),
        }
    }

    /// The last [promise](Self::promise) of any holder, kept or not. Only a lease that expires has one.
    pub fn note(&self) -> Option<String> {
        match &self.0 {
            Kind::File(_) => None,
            Kind::Object { lease, .. } => lease.note(),
        }
    }
}

/// On a disk, `path` itself is a file lock.
fn term_path(path: &str) -> String {
    format!("{path}.term")
}

pub fn in_use(what: &str, holder: &str) -> Error {
    Error::failed(format!("{what} is in use by {holder}"))
        .with_hint("only one process may write at a time; stop the other one first")
}

/// This process, for messages.
fn holder() -> String {
    format!("process {} on {}", std::process::id(), rustix::system::uname().nodename().to_string_lossy())
}
