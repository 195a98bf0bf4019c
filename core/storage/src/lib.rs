//! Files under one [`Location`], for code that runs on a blocking thread.
//!
//! Paths are relative and separated by `/`. A file appears whole or not at all, and then survives a power cut.

mod checkpoint;
mod conditional;
mod connect;
mod dead_letters;
mod disk_swap;
mod folders;
mod hdfs;
pub mod lease;
mod login;
mod modes;
mod parquet_reader;
mod position_layers;
mod private;
mod refusal;
mod region;
mod segments;
mod spool;
mod state_file;
mod store;
mod thread_limit;
mod upload;
mod version_names;

use std::{fmt, io, ops::Range, sync::Arc};

use anabranch_api::{Error, Location, Result, location::Service};
use bytes::Bytes;
use jiff::Timestamp;
use object_store::path::Path;
use tokio::runtime::Handle;

pub use self::{
    checkpoint::{checkpoint_file, claim_checkpoint},
    dead_letters::DeadLetterFolder,
    lease::Lease,
    login::HdfsLogin,
    parquet_reader::{Footprint, ParquetReader, Selection},
    position_layers::{PositionLayers, Rereads},
    region::Region,
    segments::{Segment, SegmentStore},
    spool::Spool,
    state_file::StateFile,
    thread_limit::ThreadLimit,
    upload::Upload,
};
use self::{conditional::Version, store::Store};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileInfo {
    pub name: String,
    pub size: u64,
    pub modified: Timestamp,
}

#[derive(Debug, Default)]
pub struct Listing {
    pub files: Vec<FileInfo>,
    pub folders: Vec<String>,
}

/// A hook for tests. It sees each request as a verb and a path before the request is made, and may fail it.
pub type Observer = Arc<dyn Fn(&str, &str) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Storage {
    location: Location,
    store: Store,
    runtime: Handle,
    observer: Option<Observer>,
}

impl fmt::Debug for Storage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.location)
    }
}

impl Storage {
    /// Makes no request. It must be called within the Tokio runtime.
    pub fn new(location: &Location) -> Result<Self> {
        let runtime = Handle::try_current().map_err(Error::internal)?;
        Ok(Self { location: location.clone(), store: connect::store(location)?, runtime, observer: None })
    }

    /// Calls `work` with the storage at `location` on a blocking thread, for a caller in async code.
    pub async fn run<T: Send + 'static>(
        location: &Location,
        work: impl FnOnce(Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        static THREADS: ThreadLimit = ThreadLimit::new(16);
        THREADS.with_storage(location, work).await
    }

    /// For tests that count requests or inject faults.
    pub fn observed_by(self, observer: Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// An empty bucket with this name, which lives as long as its clones.
    #[doc(hidden)]
    pub fn in_memory(bucket: &str) -> Self {
        let store = Store::Objects(Arc::new(object_store::memory::InMemory::new()));
        let runtime = Handle::current();
        Self { location: Location::of_bucket(bucket), store, runtime, observer: None }
    }

    /// For tests: the same objects as another process sees them. The leases that are held through `self` do not fence
    /// it.
    #[doc(hidden)]
    pub fn seen_as(&self, bucket: &str) -> Self {
        Self { location: Location::of_bucket(bucket), ..self.clone() }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The name under which users and other programs know a file.
    pub fn full_path(&self, path: &str) -> String {
        join(&self.location.to_string(), path)
    }

    /// The URL under which a Hadoop program finds this folder, whatever its default file system is.
    pub fn hadoop_url(&self) -> String {
        let path = self.location.path().display();
        match (&self.store, self.location.remote()) {
            (Store::Hdfs(hdfs), _) => format!("hdfs://{}{path}", hdfs.authority),
            (_, Some(remote)) if remote.service == Service::S3 => format!("s3a://{}{path}", remote.authority),
            (_, Some(remote)) => format!("{remote}{path}"),
            (_, None) => format!("file:{path}"),
        }
    }

    pub fn head(&self, path: &str) -> Result<Option<FileInfo>> {
        self.request("read", path, async |at| self.store.head(&at).await)
    }

    pub fn get_if_present(&self, path: &str) -> Result<Option<Bytes>> {
        self.request("read", path, async |at| self.store.get(&at, None).await)
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        self.get_if_present(path)?.ok_or_else(|| self.vanished(path))
    }

    pub fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.request("read", path, async |at| match self.read_from_disk(path, &range) {
            Some(bytes) => Ok(bytes),
            None => self.store.get(&at, Some(range.clone())).await,
        })?;
        bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start).ok_or_else(|| self.vanished(path))
    }

    /// Reads on this thread, since the store's turn to another costs more than a small read does. A failure is left for
    /// the store to meet and explain.
    fn read_from_disk(&self, path: &str, range: &Range<u64>) -> Option<Bytes> {
        let file = std::fs::File::open(self.location.on_disk()?.join(path)).ok()?;
        let is_within = file.metadata().ok()?.len() >= range.end;
        is_within.then(|| Region::of_file(file, path, range.clone()).bytes().ok())?
    }

    /// Creates or replaces a file.
    pub fn put(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_bytes(path, bytes.into())
    }

    fn put_bytes(&self, path: &str, bytes: Bytes) -> Result<()> {
        let put = self.request("write", path, async |at| self.write(&at, bytes, true).await)?;
        put.ok_or_else(|| self.vanished(path))
    }

    /// Creates a file, and fails if it exists.
    ///
    /// Where leases can expire, a file that already has exactly these bytes is no error, and the result is false. It
    /// may come from a request of ours whose reply was lost, or from the former holder of the lease.
    pub fn put_new(&self, path: &str, bytes: impl Into<Bytes>) -> Result<bool> {
        self.put_new_bytes(path, bytes.into())
    }

    fn put_new_bytes(&self, path: &str, bytes: Bytes) -> Result<bool> {
        let put = self.request("write", path, async |at| match self.write(&at, bytes.clone(), false).await {
            Err(exists @ object_store::Error::AlreadyExists { .. }) if self.leases_can_expire() => {
                if self.store.get(&at, None).await? == bytes { Ok(false) } else { Err(exists) }
            }
            put => put.map(|()| true),
        });
        put?.ok_or_else(|| self.vanished(path))
    }

    /// Removes a file, if it exists.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.request("delete", path, async |at| self.store.delete(&at).await).map(drop)
    }

    /// Fails if a lease that guards this folder may have expired. Makes no request.
    pub fn check_lease(&self) -> Result<()> {
        if self.leases_can_expire() {
            self.observe("check", "").and_then(|()| self.location.check_fences())
        } else {
            Ok(())
        }
    }

    /// Every lease in a remote store has a term. On a disk, only those of a group do.
    fn leases_can_expire(&self) -> bool {
        self.location.remote().is_some() || self.location.is_fenced()
    }

    /// Removes a file that this process should not have written. Unlike [`Self::delete`], it is not fenced, so it works
    /// after a lease has expired.
    pub fn take_back(&self, path: &str) -> Result<()> {
        self.unfenced_request("take back", path, async |at| self.store.delete(&at).await).map(drop)
    }

    fn observe(&self, verb: &str, path: &str) -> Result<()> {
        self.observer.as_ref().map_or(Ok(()), |observer| observer(verb, path))
    }

    /// Makes one request, and returns `None` if the file does not exist. A write or a delete is refused if a lease that
    /// guards this folder may have expired.
    ///
    /// Do not call it from a generic public function: each crate that used that function would compile the HDFS client
    /// again.
    fn request<T>(
        &self,
        verb: &str,
        path: &str,
        call: impl AsyncFnOnce(Path) -> object_store::Result<T>,
    ) -> Result<Option<T>> {
        if matches!(verb, "write" | "delete") {
            self.location.check_fences()?;
        }
        self.unfenced_request(verb, path, call)
    }

    fn unfenced_request<T>(
        &self,
        verb: &str,
        path: &str,
        call: impl AsyncFnOnce(Path) -> object_store::Result<T>,
    ) -> Result<Option<T>> {
        self.observe(verb, path)?;
        let cannot = |cause: &dyn fmt::Display| format!("cannot {verb} {}: {cause}", self.full_path(path));
        let at = Path::parse(join(&self.location.path().to_string_lossy(), path))
            .map_err(|cause| Error::failed(cannot(&cause)))?;
        match self.runtime.block_on(call(at)) {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) => Err(match self.location.remote() {
                Some(remote) => {
                    refusal::explain(format_args!("cannot {verb} {}", self.full_path(path)), remote.service, &error)
                }
                None => match causes(&error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last() {
                    // Another worker has removed our unfinished file, as it does with those of dead writers.
                    Some(cause) if cause.kind() == io::ErrorKind::NotFound => Error::unavailable(cannot(cause)),
                    Some(cause) => self.io_error(verb, path, cause),
                    None => Error::unavailable(cannot(&error)),
                },
            }),
        }
    }

    fn io_error(&self, verb: &str, path: &str, cause: &io::Error) -> Error {
        Error::io(format_args!("cannot {verb} {}", self.full_path(path)), cause)
    }

    fn missing_bucket(&self) -> Error {
        Error::failed(format!("cannot write to {}: its bucket does not exist", self.location))
    }

    /// A missing file counts as an outage. Another process may have cleaned it away, and a retry then finds the file
    /// that replaced it.
    fn vanished(&self, path: &str) -> Error {
        Error::unavailable(format!("{} is missing or shorter than it was", self.full_path(path)))
    }
}

/// Joins two paths, either of which may be empty.
pub fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || name.is_empty() || folder.ends_with('/') { "" } else { "/" };
    format!("{folder}{separator}{name}")
}

fn causes<'a>(
    error: &'a (dyn std::error::Error + 'static),
) -> impl Iterator<Item = &'a (dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error), |cause| cause.source())
}

/// Recovers our own error from a library that read or wrote through a [`Region`] or an [`Upload`].
///
/// Any other error is the library's complaint about the content of `place`.
pub fn explain(place: impl fmt::Display, error: &(dyn std::error::Error + 'static)) -> Error {
    let mut causes = std::iter::successors(Some(error), |cause| match cause.downcast_ref::<io::Error>() {
        Some(io) => io.get_ref().map(|inner| inner as _),
        None => cause.source(),
    });
    let ours = causes.find_map(|cause| cause.downcast_ref::<Error>());
    ours.cloned().unwrap_or_else(|| Error::failed(format!("{place}: {error}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_child_is_named_as_the_object_store_would_name_it() {
        let root = Location::of_bucket("b");
        for name in ('\0'..='\u{ff}').map(|it| format!("a{it}")).chain([".".into(), "..".into()]) {
            let expected = object_store::path::PathPart::from(&*name);
            assert_eq!(root.child(&name).to_string(), format!("s3://b/{}", expected.as_ref()));
        }
    }
}
