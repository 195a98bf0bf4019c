//! One folder of the input, and the files in it.
//!
//! The local disk is read directly. `object_store` hides names such as `batch#1`, refuses those with a control
//! character or in another encoding, and shows a pipe as an empty file.

use std::{
    ffi::OsStr,
    fmt::Write,
    fs::{self, File, Metadata},
    io,
    ops::Deref,
    os::unix::fs::{FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
    sync::Arc,
};

use anabranch_api::{Error, Location, Result};
use anabranch_storage::{FileInfo, Region, Storage, join};
use jiff::Timestamp;

use super::watch::FolderTime;

/// Its copies share their memory, since there may be very many files.
#[derive(Clone)]
pub(crate) struct InputFile(Arc<Listed>);

/// What a listing has found of a file.
pub(crate) struct Listed {
    place: Place,
    /// The full path, which names the file in positions and messages.
    pub(crate) path: Arc<str>,
    pub(crate) info: FileInfo,
}

enum Place {
    /// It has an `exact_path` only if its path is not UTF-8.
    Disk {
        exact_path: Option<Box<Path>>,
        inode: u64,
    },
    Store {
        storage: Arc<Storage>,
        path: Box<str>,
    },
}

impl Deref for InputFile {
    type Target = Listed;

    fn deref(&self) -> &Listed {
        &self.0
    }
}

impl InputFile {
    fn new(path: String, place: Place, info: FileInfo) -> Self {
        Self(Arc::new(Listed { place, path: path.into(), info }))
    }

    /// The bytes that it had when it was listed.
    pub(crate) fn content(&self) -> Result<Region> {
        self.first_bytes(self.info.size)
    }

    pub(crate) fn first_bytes(&self, length: u64) -> Result<Region> {
        let (path, inode) = match &self.place {
            Place::Store { storage, path } => return Ok(storage.region(path, 0..length)),
            Place::Disk { exact_path, inode } => (exact_path.as_deref().unwrap_or(Path::new(&*self.path)), *inode),
        };
        match File::open(path).and_then(|file| Ok((file.metadata()?, file))) {
            Ok((metadata, file)) if metadata.ino() == inode => Ok(Region::of_file(file, &self.path, 0..length)),
            Err(cause) if cause.kind() != io::ErrorKind::NotFound => Err(cannot_read(path, &cause)),
            _ => Err(Error::unavailable(format!("{} was moved just before it was read", self.path))),
        }
    }

    pub(super) fn on_disk(&self) -> Option<&Path> {
        let Place::Disk { exact_path, .. } = &self.place else { return None };
        Some(exact_path.as_deref().unwrap_or(Path::new(&*self.path)))
    }

    pub(crate) fn inode(&self) -> Option<u64> {
        if let Place::Disk { inode, .. } = self.place { Some(inode) } else { None }
    }

    /// An object appears whole. A file on a disk or on HDFS shows while it is written.
    pub(crate) fn may_be_unfinished(&self) -> bool {
        matches!(self.place, Place::Disk { .. }) || self.path.starts_with("hdfs://")
    }
}

pub(super) enum Entry {
    File(InputFile),
    Folder(Folder),
    /// Something that cannot be read as a file, with the reason.
    Special(Error),
}

pub(super) enum Folder {
    Disk(PathBuf),
    Store { storage: Arc<Storage>, path: String },
}

impl Entry {
    /// What is at `location`, if anything.
    pub(super) fn at(location: &Location, may_be_file: bool) -> Result<Option<Self>> {
        if let Some(path) = location.on_disk() {
            return Self::on_disk(path.to_owned());
        }
        let storage = Arc::new(Storage::new(location)?);
        let path = String::new();
        if may_be_file && let Some(info) = storage.head("")? {
            return Ok(Some(Self::in_store(&storage, path, info)));
        }
        Ok(storage.is_folder("")?.then_some(Self::Folder(Folder::Store { storage, path })))
    }

    fn in_store(storage: &Arc<Storage>, path: String, info: FileInfo) -> Self {
        let full_path = storage.full_path(&path);
        Self::File(InputFile::new(full_path, Place::Store { storage: storage.clone(), path: path.into() }, info))
    }

    fn on_disk(path: PathBuf) -> Result<Option<Self>> {
        let metadata = match fs::metadata(&path) {
            Ok(metadata) => metadata,
            // Its target may be back in a moment, as while a log is rotated.
            Err(cause) if cause.kind() == io::ErrorKind::NotFound && path.is_symlink() => {
                let error = Error::unavailable(format!("{} is a link to nothing", text_of(path.as_os_str())));
                return Ok(Some(Self::Special(error.with_hint("restore its target, or remove it"))));
            }
            Err(cause) if matches!(cause.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                return Ok(None);
            }
            Err(cause) => return Ok(Some(Self::Special(cannot_read(&path, &cause)))),
        };
        if metadata.is_dir() {
            return Ok(Some(Self::Folder(Folder::Disk(path))));
        }
        let full_path = text_of(path.as_os_str());
        if !metadata.is_file() {
            return Ok(Some(Self::Special(not_a_file(&full_path, &metadata))));
        }
        let modified = time_of(&metadata);
        let info = FileInfo { name: text_of(path.file_name().unwrap_or_default()), size: metadata.len(), modified };
        let exact_path = path.to_str().is_none().then(|| path.into());
        Ok(Some(Self::File(InputFile::new(full_path, Place::Disk { exact_path, inode: metadata.ino() }, info))))
    }
}

impl Folder {
    pub(super) fn full_path(&self) -> String {
        match self {
            Self::Disk(path) => text_of(path.as_os_str()),
            Self::Store { storage, path } => storage.full_path(path),
        }
    }

    /// `None` unless it is on a disk. A folder that is gone has a time that none will have again.
    pub(super) fn time(&self) -> Option<FolderTime> {
        let Self::Disk(path) = self else { return None };
        Some((path.clone(), fs::metadata(path).map_or(Timestamp::MIN, |metadata| time_of(&metadata))))
    }

    /// Visits the entries whose names are `wanted`, with those names. A folder that is gone has none.
    pub(super) fn visit_entries(
        &self,
        wanted: impl Fn(&str) -> bool,
        mut visit: impl FnMut(String, Entry) -> Result<()>,
    ) -> Result<()> {
        match self {
            Self::Store { storage, path } => {
                let listing = storage.list(path)?;
                for info in listing.files.into_iter().filter(|info| wanted(&info.name)) {
                    visit(info.name.clone(), Entry::in_store(storage, join(path, &info.name), info))?;
                }
                for name in listing.folders.into_iter().filter(|name| wanted(name)) {
                    let folder = Self::Store { storage: storage.clone(), path: join(path, &name) };
                    visit(name, Entry::Folder(folder))?;
                }
            }
            Self::Disk(path) => {
                let listing = match fs::read_dir(path) {
                    Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(()),
                    listing => listing.map_err(|cause| cannot_read(path, &cause))?,
                };
                for entry in listing {
                    let entry = entry.map_err(|cause| cannot_read(path, &cause))?;
                    let name = text_of(&entry.file_name());
                    if wanted(&name)
                        && let Some(entry) = Entry::on_disk(entry.path())?
                    {
                        visit(name, entry)?;
                    }
                }
            }
        }
        Ok(())
    }
}

pub(super) fn time_of(metadata: &Metadata) -> Timestamp {
    Timestamp::new(metadata.mtime(), metadata.mtime_nsec() as i32).unwrap_or_default()
}

/// A byte that is not UTF-8 is written as `\xe9`, so that two such names stay apart in a position.
fn text_of(name: &OsStr) -> String {
    let mut text = String::new();
    for chunk in name.as_encoded_bytes().utf8_chunks() {
        text.push_str(chunk.valid());
        for byte in chunk.invalid() {
            // Writing to memory cannot fail.
            let _ = write!(text, "\\x{byte:02x}");
        }
    }
    text
}

fn cannot_read(path: &Path, cause: &io::Error) -> Error {
    Error::io(format_args!("cannot read {}", text_of(path.as_os_str())), cause)
}

fn not_a_file(path: &str, metadata: &Metadata) -> Error {
    let kind = match metadata.file_type() {
        kind if kind.is_fifo() => "a pipe",
        kind if kind.is_socket() => "a socket",
        _ => "a device",
    };
    Error::failed(format!("{path} is {kind}, which cannot be read again from a sink's position"))
        .with_hint("write its content to a regular file, or leave it out with a glob in `source.path`")
}
