//! Part of a file, fetched as it is read.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, OnceLock},
};

use anabranch_api::{Error, Result};
use bytes::{Buf, Bytes};

use crate::Storage;

/// Fetches grow from the size of a header to one that makes a request worth its latency.
const FETCH_BYTES: Range<u64> = 4 << 10..2 << 20;

#[derive(Clone)]
enum Origin {
    Stored(Storage),
    /// An open file, which stays the same even if another file takes its name.
    Open(Arc<File>),
}

#[derive(Clone)]
pub struct Region {
    origin: Origin,
    path: Arc<str>,
    /// What has not been fetched for [`Read`].
    range: Range<u64>,
    fetched: Bytes,
    fetch_bytes: u64,
    /// The first storage error is kept here. The Parquet reader turns errors into text, which loses whether a retry
    /// could help.
    failure: Arc<OnceLock<Error>>,
}

impl Storage {
    pub fn region(&self, path: &str, range: Range<u64>) -> Region {
        Region::of(Origin::Stored(self.clone()), path, range)
    }
}

impl Region {
    /// Part of an open file on the local disk, which messages call `path`.
    pub fn of_file(file: File, path: &str, range: Range<u64>) -> Self {
        Self::of(Origin::Open(Arc::new(file)), path, range)
    }

    fn of(origin: Origin, path: &str, range: Range<u64>) -> Self {
        Self {
            origin,
            path: path.into(),
            range,
            fetched: Bytes::new(),
            fetch_bytes: FETCH_BYTES.start,
            failure: Arc::default(),
        }
    }

    pub fn remaining(&self) -> u64 {
        self.range.end - self.range.start + self.fetched.len() as u64
    }

    pub fn bytes(&self) -> Result<Bytes> {
        self.fetch(self.range.clone())
    }

    /// Returns the storage error that caused a library's `error`. If there was none, the error is about the file's
    /// content.
    pub fn explain(&self, error: impl std::fmt::Display) -> Error {
        let path = match &self.origin {
            Origin::Stored(storage) => &storage.full_path(&self.path),
            Origin::Open(_) => &*self.path,
        };
        self.failure.get().cloned().unwrap_or_else(|| Error::failed(format!("cannot read {path}: {error}")))
    }

    fn fetch(&self, range: Range<u64>) -> Result<Bytes> {
        let fetched = match &self.origin {
            Origin::Stored(storage) => storage.get_range(&self.path, range),
            Origin::Open(file) => self.read_from(file, range),
        };
        fetched.inspect_err(|error| drop(self.failure.set(error.clone())))
    }

    fn read_from(&self, file: &File, range: Range<u64>) -> Result<Bytes> {
        let mut bytes = vec![0; (range.end - range.start) as usize];
        match file.read_exact_at(&mut bytes, range.start) {
            Ok(()) => Ok(bytes.into()),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Err(Error::unavailable(format!("{} is shorter than it was", self.path)))
            }
            Err(cause) => Err(Error::io(format_args!("cannot read {}", self.path), &cause)),
        }
    }

    /// `None` if it would reach past the end. This region must not have been read from.
    pub fn part(&self, start: u64, length: u64) -> Option<Self> {
        let start = self.range.start.checked_add(start)?;
        let end = start.checked_add(length).filter(|&end| end <= self.range.end)?;
        Some(Self { range: start..end, ..self.clone() })
    }

    /// Some of the bytes that are read next. It is empty only at the end.
    pub(super) fn peek(&mut self) -> io::Result<&[u8]> {
        if self.fetched.is_empty() {
            let end = self.range.end.min(self.range.start + self.fetch_bytes);
            self.fetched = self.fetch(self.range.start..end).map_err(io::Error::other)?;
            self.range.start = end;
            self.fetch_bytes = (self.fetch_bytes * 4).min(FETCH_BYTES.end);
        }
        Ok(&self.fetched)
    }
}

impl Read for Region {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        let length = out.len().min(self.peek()?.len());
        self.fetched.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}
