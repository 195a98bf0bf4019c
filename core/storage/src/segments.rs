//! The files of the engine's journal. Unlike other files, the last one is appended to where the store allows that.

use std::{fs::File, io, ops::Range, os::unix::fs::FileExt, path::Path};

use anabranch_api::{Error, Location, Result, blocking};
use async_trait::async_trait;

use crate::Storage;

const SUFFIX: &str = ".segment";

/// One file of the journal.
#[derive(Debug, Clone, Copy)]
pub struct Segment {
    /// The offset at which its first frame begins. The file is named after it.
    pub first: u64,
    pub bytes: u64,
}

/// Keeps segments, each known by its first offset. The simulation has a store of its own, which tears writes.
#[async_trait]
pub trait SegmentStore: Send + Sync {
    /// Names a segment in messages.
    fn path(&self, first: u64) -> String;

    /// Only a disk can append. Elsewhere each sync creates a segment.
    fn can_append(&self) -> bool;

    /// Returns the segments in any order.
    async fn list(&self) -> Result<Vec<Segment>>;

    async fn read(&self, first: u64, range: Range<u64>) -> Result<Vec<u8>>;

    /// Creates a segment, which appears whole or not at all, and syncs it. Fails if it exists.
    async fn create(&self, first: u64, bytes: Vec<u8>) -> Result<()>;

    /// Writes at the end of a segment and syncs it. A crash may leave a part of the bytes.
    async fn append(&self, segment: Segment, bytes: Vec<u8>) -> Result<()>;

    /// Cleans up after an earlier writer, and syncs its last segment, which begins with `bytes`.
    async fn take_over(&self, first: u64, bytes: Vec<u8>) -> Result<()>;

    async fn delete(&self, first: u64) -> Result<()>;
}

/// The journal's folder under `state`.
#[async_trait]
impl SegmentStore for Location {
    fn path(&self, first: u64) -> String {
        self.child(&name(first)).to_string()
    }

    fn can_append(&self) -> bool {
        self.on_disk().is_some()
    }

    async fn list(&self) -> Result<Vec<Segment>> {
        let files = Storage::run(self, move |storage| storage.list("")).await?.files;
        let segments = files.iter().filter_map(|file| {
            let first = file.name.strip_suffix(SUFFIX)?.parse().ok()?;
            Some(Segment { first, bytes: file.size })
        });
        Ok(segments.collect())
    }

    async fn read(&self, first: u64, range: Range<u64>) -> Result<Vec<u8>> {
        Storage::run(self, move |storage| storage.get_range(&name(first), range).map(Vec::from)).await
    }

    async fn create(&self, first: u64, bytes: Vec<u8>) -> Result<()> {
        Storage::run(self, move |storage| storage.put_new(&name(first), bytes).map(drop)).await
    }

    async fn append(&self, segment: Segment, bytes: Vec<u8>) -> Result<()> {
        let path = SegmentStore::path(self, segment.first);
        blocking(move || write_at(path.as_ref(), segment.bytes, &bytes).map_err(cannot_write(&path))).await
    }

    async fn take_over(&self, first: u64, bytes: Vec<u8>) -> Result<()> {
        Storage::run(self, move |storage| {
            storage.delete_unfinished("", |name| name.ends_with(SUFFIX))?;
            let Some(folder) = storage.location().on_disk() else { return Ok(()) };
            // After a failed sync Linux takes the pages for clean, so a second sync alone would not write them.
            let synced = write_at(&folder.join(name(first)), 0, &bytes).and_then(|()| File::open(folder)?.sync_all());
            synced.map_err(cannot_write(&storage.full_path(&name(first))))
        })
        .await
    }

    async fn delete(&self, first: u64) -> Result<()> {
        Storage::run(self, move |storage| storage.delete(&name(first))).await
    }
}

/// The zeros make a listing show the segments in order.
fn name(first: u64) -> String {
    format!("{first:020}{SUFFIX}")
}

fn write_at(path: &Path, at: u64, bytes: &[u8]) -> io::Result<()> {
    let file = File::options().write(true).open(path)?;
    file.write_all_at(bytes, at)?;
    file.sync_data()
}

fn cannot_write(path: &str) -> impl Fn(io::Error) -> Error {
    move |cause| Error::io(format_args!("cannot write {path}"), &cause)
}
