//! Files under one [`Location`], for code that runs on a blocking thread.
//!
//! Paths are relative and separated by `/`. A file appears whole or not at all, and then survives a power cut.

mod connect;
mod region;
mod upload;

use std::{fmt, fs, io, ops::Range, sync::Arc};

use bytes::Bytes;
use jiff::Timestamp;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, path::Path};
use tokio::runtime::Handle;

pub use self::{
    region::{Region, parquet_batch_rows},
    upload::Upload,
};
use crate::{Error, Location, Result};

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

/// Sees each request as a verb and a path before it is made, and may fail it.
pub type Observer = Arc<dyn Fn(&str, &str) -> Result<()> + Send + Sync>;

#[derive(Clone)]
pub struct Storage {
    location: Location,
    store: Arc<dyn ObjectStore>,
    runtime: Handle,
    observer: Option<Observer>,
}

impl Storage {
    /// Does no I/O. Must be called within the runtime.
    pub fn new(location: &Location) -> Result<Self> {
        let runtime = Handle::try_current().map_err(Error::internal)?;
        Ok(Self { location: location.clone(), store: connect::store(location)?, runtime, observer: None })
    }

    /// For tests that count requests or inject faults.
    pub fn observed_by(self, observer: Observer) -> Self {
        Self { observer: Some(observer), ..self }
    }

    pub fn location(&self) -> &Location {
        &self.location
    }

    /// The name under which users and other programs know a file.
    pub fn full_path(&self, path: &str) -> String {
        join(&self.location.to_string(), path)
    }

    /// One level of a folder. A folder that does not exist is empty.
    pub fn list(&self, folder: &str) -> Result<Listing> {
        let found = self.request("list", folder, async |at| self.store.list_with_delimiter(Some(&at)).await)?;
        let folders = found.iter().flat_map(|found| &found.common_prefixes).filter_map(Path::filename);
        Ok(Listing {
            folders: folders.map(str::to_owned).collect(),
            files: found.iter().flat_map(|found| &found.objects).map(file_info).collect(),
        })
    }

    pub fn is_folder(&self, path: &str) -> Result<bool> {
        if self.location.bucket().is_some() {
            return self.list(path).map(|listing| !listing.files.is_empty() || !listing.folders.is_empty());
        }
        self.observe("list", path)?;
        Ok(self.location.local_path().join(path).is_dir())
    }

    pub fn head(&self, path: &str) -> Result<Option<FileInfo>> {
        Ok(self.request("read", path, async |at| self.store.head(&at).await)?.as_ref().map(file_info))
    }

    pub fn get_if_present(&self, path: &str) -> Result<Option<Bytes>> {
        self.request("read", path, async |at| self.store.get(&at).await?.bytes().await)
    }

    pub fn get(&self, path: &str) -> Result<Bytes> {
        self.get_if_present(path)?.ok_or_else(|| self.vanished(path))
    }

    pub fn get_range(&self, path: &str, range: Range<u64>) -> Result<Bytes> {
        if range.is_empty() {
            return Ok(Bytes::new());
        }
        let bytes = self.request("read", path, async |at| self.store.get_range(&at, range.clone()).await)?;
        bytes.filter(|bytes| bytes.len() as u64 == range.end - range.start).ok_or_else(|| self.vanished(path))
    }

    pub fn region(&self, path: &str, range: Range<u64>) -> Region {
        Region::new(self.clone(), path, range)
    }

    /// Creates or replaces a file.
    pub fn put(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_with(path, bytes.into(), PutMode::Overwrite)
    }

    /// Creates a file, and fails if it exists.
    pub fn put_new(&self, path: &str, bytes: impl Into<Bytes>) -> Result<()> {
        self.put_with(path, bytes.into(), PutMode::Create)
    }

    fn put_with(&self, path: &str, bytes: Bytes, mode: PutMode) -> Result<()> {
        let put = self.request("write", path, async |at| self.store.put_opts(&at, bytes.into(), mode.into()).await)?;
        put.map(drop).ok_or_else(|| self.vanished(path))
    }

    /// Starts a file that need not fit in memory.
    pub fn upload(&self, path: &str) -> Upload {
        Upload::new(self.clone(), path)
    }

    pub fn create_folder(&self, folder: &str) -> Result<()> {
        self.observe("write", folder)?;
        fs::create_dir_all(self.location.local_path().join(folder))
            .map_err(|cause| self.io_error("write", folder, &cause))
    }

    /// Whether files could be written here, judged without writing one.
    pub fn check_writable(&self) -> Result<()> {
        let nearest = self.location.local_path().ancestors().find(|path| path.exists());
        let access = match nearest {
            Some(folder) if folder.is_dir() => rustix::fs::access(folder, rustix::fs::Access::WRITE_OK),
            _ => Err(rustix::io::Errno::NOTDIR),
        };
        access.map_err(|cause| self.io_error("write", "", &cause.into()))
    }

    /// Removes a file, if it exists.
    pub fn delete(&self, path: &str) -> Result<()> {
        self.request("delete", path, async |at| self.store.delete(&at).await).map(drop)
    }

    /// Removes a folder with all that it holds, if it exists.
    pub fn delete_folder(&self, folder: &str) -> Result<()> {
        self.observe("delete", folder)?;
        match fs::remove_dir_all(self.location.local_path().join(folder)) {
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(self.io_error("delete", folder, &cause)),
            _ => Ok(()),
        }
    }

    /// Removes what killed writes of files with `wanted` names left in a folder. Listings do not show those.
    pub fn delete_unfinished(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> Result<()> {
        self.observe("delete", folder)?;
        let Ok(entries) = fs::read_dir(self.location.local_path().join(folder)) else { return Ok(()) };
        for entry in entries.flatten() {
            if let Some((name, suffix)) = entry.file_name().to_str().and_then(|name| name.rsplit_once('#'))
                && suffix.parse::<u32>().is_ok()
                && wanted(name)
            {
                fs::remove_file(entry.path()).map_err(|cause| self.io_error("delete", &join(folder, name), &cause))?;
            }
        }
        Ok(())
    }

    fn observe(&self, verb: &str, path: &str) -> Result<()> {
        self.observer.as_ref().map_or(Ok(()), |observer| observer(verb, path))
    }

    /// `None` if the file does not exist.
    fn request<T>(
        &self,
        verb: &str,
        path: &str,
        call: impl AsyncFnOnce(Path) -> object_store::Result<T>,
    ) -> Result<Option<T>> {
        self.observe(verb, path)?;
        let cannot = |cause: &dyn fmt::Display| format!("cannot {verb} {}: {cause}", self.full_path(path));
        let at = Path::parse(join(&self.location.local_path().to_string_lossy(), path))
            .map_err(|cause| Error::failed(cannot(&cause)))?;
        match self.runtime.block_on(call(at)) {
            Ok(value) => Ok(Some(value)),
            Err(object_store::Error::NotFound { .. }) => Ok(None),
            Err(error) if self.location.bucket().is_some() => {
                // A refused listing has no variant of its own.
                let is_refused =
                    ["400 Bad Request", "401 Unauthorized", "403 Forbidden", "404 Not Found", "builder error"];
                let text = cannot(&error);
                Err(match is_refused.iter().any(|status| text.contains(status)) {
                    true => Error::failed(text).with_hint(
                        "check the bucket, and AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_REGION, AWS_ENDPOINT and AWS_ALLOW_HTTP",
                    ),
                    // The client's text has timings, which would make each report of one outage look new.
                    false => Error::unavailable(cannot(&causes(&error).last().map_or(String::new(), ToString::to_string))),
                })
            }
            Err(error) => Err(match causes(&error).filter_map(|cause| cause.downcast_ref::<io::Error>()).last() {
                Some(cause) => self.io_error(verb, path, cause),
                None => Error::unavailable(cannot(&error)),
            }),
        }
    }

    fn io_error(&self, verb: &str, path: &str, cause: &io::Error) -> Error {
        Error::io(format_args!("cannot {verb} {}", self.full_path(path)), cause)
    }

    /// Another process may have cleaned it away, in which case a fresh look finds its successor.
    fn vanished(&self, path: &str) -> Error {
        Error::unavailable(format!("{} is missing or shorter than it was", self.full_path(path)))
    }
}

/// Joins two paths, either of which may be empty.
pub fn join(folder: &str, name: &str) -> String {
    let separator = if folder.is_empty() || name.is_empty() || folder.ends_with('/') { "" } else { "/" };
    format!("{folder}{separator}{name}")
}

fn causes(error: &object_store::Error) -> impl Iterator<Item = &(dyn std::error::Error + 'static)> {
    std::iter::successors(Some(error as &dyn std::error::Error), |cause| cause.source())
}

fn file_info(object: &ObjectMeta) -> FileInfo {
    let modified = Timestamp::from_microsecond(object.last_modified.timestamp_micros()).unwrap_or_default();
    FileInfo { name: object.location.filename().unwrap_or_default().to_owned(), size: object.size, modified }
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
