//! Part of a file, fetched as it is read.

use std::{
    fs::File,
    io::{self, Read},
    ops::Range,
    os::unix::fs::FileExt,
    sync::{Arc, OnceLock},
};

use bytes::{Buf, Bytes};
use parquet::{
    arrow::arrow_reader::{ArrowReaderOptions, ParquetRecordBatchReaderBuilder},
    errors::ParquetError,
    file::{
        metadata::ParquetMetaData,
        reader::{ChunkReader, Length},
    },
};

use super::Storage;
use crate::{Error, Result};

/// Fetches grow from the size of a header to one that makes a request worth its latency.
const FETCH_BYTES: Range<u64> = 4 << 10..2 << 20;

#[derive(Clone)]
enum Origin {
    Stored(Storage),
    /// It stays the same file when its name is given to another.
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
    /// The Parquet reader turns errors into text, which loses whether a retry could help.
    failure: Arc<OnceLock<Error>>,
}

impl Region {
    pub(super) fn new(storage: Storage, path: &str, range: Range<u64>) -> Self {
        Self::of(Origin::Stored(storage), path, range)
    }

    /// Part of an open file on the local disk, which messages call `path`.
    pub fn of_file(file: File, path: &str, range: Range<u64>) -> Self {
        Self::of(Origin::Open(Arc::new(file)), path, range)
    }

    fn of(origin: Origin, path: &str, range: Range<u64>) -> Self {
        let (fetched, failure) = Default::default();
        Self { origin, path: path.into(), range, fetched, fetch_bytes: FETCH_BYTES.start, failure }
    }

    pub fn remaining(&self) -> u64 {
        self.range.end - self.range.start + self.fetched.len() as u64
    }

    pub fn bytes(&self) -> Result<Bytes> {
        self.fetch(self.range.clone())
    }

    /// Reads the footer. Without the writer's Arrow schema, dictionaries and large or view types come as plain ones.
    pub fn open_parquet(&self) -> Result<ParquetRecordBatchReaderBuilder<Self>> {
        let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
        ParquetRecordBatchReaderBuilder::try_new_with_options(self.clone(), options)
            .map_err(|error| self.explain(error))
    }

    /// The storage error behind a library's `error`, else its complaint about the content.
    pub fn explain(&self, error: impl std::fmt::Display) -> Error {
        let damaged = || Error::failed(format!("cannot read {}: {error}", self.full_path()));
        self.failure.get().cloned().unwrap_or_else(damaged)
    }

    fn full_path(&self) -> String {
        match &self.origin {
            Origin::Stored(storage) => storage.full_path(&self.path),
            Origin::Open(_) => self.path.to_string(),
        }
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

    fn part(&self, start: u64, length: u64) -> parquet::errors::Result<Range<u64>> {
        let start = self.range.start.saturating_add(start);
        let end = start.checked_add(length).filter(|&end| end <= self.range.end);
        end.map(|end| start..end).ok_or_else(|| ParquetError::EOF("the file is cut short".into()))
    }
}

impl Read for Region {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.fetched.is_empty() {
            let end = self.range.end.min(self.range.start + self.fetch_bytes);
            self.fetched = self.fetch(self.range.start..end).map_err(io::Error::other)?;
            self.range.start = end;
            self.fetch_bytes = (self.fetch_bytes * 4).min(FETCH_BYTES.end);
        }
        let length = out.len().min(self.fetched.len());
        self.fetched.copy_to_slice(&mut out[..length]);
        Ok(length)
    }
}

impl Length for Region {
    fn len(&self) -> u64 {
        self.range.end - self.range.start
    }
}

impl ChunkReader for Region {
    type T = Self;

    fn get_read(&self, start: u64) -> parquet::errors::Result<Self> {
        Ok(Self { range: self.part(start, self.len().saturating_sub(start))?, ..self.clone() })
    }

    fn get_bytes(&self, start: u64, length: usize) -> parquet::errors::Result<Bytes> {
        self.fetch(self.part(start, length as u64)?).map_err(|error| ParquetError::External(error.into()))
    }
}

/// How many rows of a Parquet file make about `batch_bytes` in memory, counting the `wanted` leaf columns.
pub fn parquet_batch_rows(file: &ParquetMetaData, wanted: impl Fn(usize) -> bool, batch_bytes: usize) -> usize {
    const MAX_ROWS: i64 = 8192;
    let chunks = file.row_groups().iter().flat_map(|group| group.columns().iter().enumerate());
    // A dictionary makes a column far smaller in the file than in memory.
    let sizes = chunks.filter(|(leaf, _)| wanted(*leaf)).map(|(_, chunk)| {
        chunk
            .unencoded_byte_array_data_bytes()
            .unwrap_or(0)
            .max(chunk.uncompressed_size())
            .max(chunk.num_values().saturating_mul(4))
    });
    let row_bytes = sizes.fold(0, i64::saturating_add) / file.file_metadata().num_rows().max(1);
    (batch_bytes as i64 / row_bytes.max(1)).clamp(1, MAX_ROWS) as usize
}
