//! Files on HDFS. Each is written under a hidden name, and appears by a rename.
//!
//! `hdfs-native-object-store` does the same, but has no time limits, no sync to disk, no keytab and no way to swap.

mod cluster;
mod greeting;
mod private;
mod relay;
mod rpc;
mod site;
mod swap;

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use hdfs_native::{HdfsError, WriteOptions, client::FileStatus, file::FileWriter};
use jiff::Timestamp;
use object_store::{Error as StoreError, Result as StoreResult};

pub(super) use self::cluster::Hdfs;
use crate::{FileInfo, Listing};

/// Reads are split into pieces of this size, so that their time limit does not depend on a file's size.
const READ_BYTES: usize = 8 << 20;
/// A write is started again after a failure, since the NameNode keeps handing out a dead DataNode for minutes, and the
/// client does not ask for another.
const WRITE_ATTEMPTS: usize = 3;

/// Hudi's readers take any name with `.log` in it for a log file, so the dots are escaped.
fn unfinished_name(name: &str) -> String {
    format!(".{}#{}", name.replace('%', "%25").replace('.', "%2E"), fastrand::u64(..))
}

/// The name that an unfinished file was to get.
fn intended_name(unfinished: &str) -> Option<String> {
    let (name, number) = unfinished.strip_prefix('.')?.rsplit_once('#')?;
    (number.parse::<u64>().is_ok() && !name.contains('.')).then(|| name.replace("%2E", ".").replace("%25", "%"))
}

fn name_of(status: &FileStatus) -> &str {
    status.path.rsplit('/').next().unwrap_or_default()
}

fn file_info(status: &FileStatus) -> FileInfo {
    let modified = Timestamp::from_millisecond(status.modification_time as i64).unwrap_or_default();
    FileInfo { name: name_of(status).to_owned(), size: status.length as u64, modified }
}

fn not_found(path: &str) -> StoreError {
    StoreError::NotFound { path: path.to_owned(), source: "it is a folder, or too short".into() }
}

impl Hdfs {
    async fn entries(&self, folder: &str) -> StoreResult<Vec<FileStatus>> {
        let listing = self.client().await?.list_status_iter(folder, false);
        let mut entries = Vec::new();
        while let Some(entry) = self.call(async { listing.next().await.transpose() }).await? {
            entries.push(entry);
        }
        Ok(entries)
    }

    pub(super) async fn list(&self, folder: &str) -> StoreResult<Listing> {
        let mut listing = Listing::default();
        // Listing a file returns the file itself, which is left out.
        for entry in self.entries(folder).await?.iter().filter(|entry| entry.path != folder) {
            match entry.isdir {
                true => listing.folders.push(name_of(entry).to_owned()),
                false => listing.files.extend(intended_name(name_of(entry)).is_none().then(|| file_info(entry))),
            }
        }
        Ok(listing)
    }

    async fn status(&self, path: &str) -> StoreResult<FileStatus> {
        self.call(self.client().await?.get_file_info(path)).await
    }

    pub(super) async fn is_folder(&self, path: &str) -> StoreResult<bool> {
        Ok(self.status(path).await?.isdir)
    }

    pub(super) async fn head(&self, path: &str) -> StoreResult<FileInfo> {
        let status = self.status(path).await?;
        if status.isdir { Err(not_found(path)) } else { Ok(file_info(&status)) }
    }

    pub(super) async fn get(&self, path: &str, range: Option<Range<u64>>) -> StoreResult<Bytes> {
        let reader = self.call(self.client().await?.read(path)).await?;
        let range = range.map_or(0..reader.file_length(), |range| range.start as usize..range.end as usize);
        if range.end > reader.file_length() {
            return Err(not_found(path));
        }
        let mut bytes = Vec::with_capacity(range.len());
        for start in range.clone().step_by(READ_BYTES) {
            bytes.extend_from_slice(&self.transfer(reader.read_range(start, READ_BYTES.min(range.end - start))).await?);
        }
        Ok(bytes.into())
    }

    pub(super) async fn put(self: &Arc<Self>, path: &str, bytes: Bytes, overwrites: bool) -> StoreResult<()> {
        let unfinished = self.write_whole(|| beside(path), bytes, true).await?;
        self.publish(&unfinished, path, overwrites).await
    }

    /// Writes a file under a name from `new_path`, and returns that.
    async fn write_whole(
        self: &Arc<Self>,
        new_path: impl Fn() -> String,
        bytes: Bytes,
        creates_folders: bool,
    ) -> StoreResult<String> {
        let mut attempts = 1;
        loop {
            let mut file = self.create(new_path(), creates_folders).await?;
            let written = async {
                file.append(bytes.clone()).await?;
                file.close().await
            };
            let Err(error) = written.await else {
                return Ok(file.path);
            };
            if self.delete(&file.path, false).await.is_err() || attempts == WRITE_ATTEMPTS {
                return Err(error);
            }
            attempts += 1;
        }
    }

    async fn create(self: &Arc<Self>, path: String, creates_folders: bool) -> StoreResult<OpenFile> {
        let options = WriteOptions::default().permission(0o666 & !self.umask).create_parent(creates_folders);
        let writer = self.call(self.client().await?.create(&path, options)).await?;
        Ok(OpenFile { hdfs: self.clone(), path, writer, is_empty: true })
    }

    /// Starts the file that [`OpenFile::finish`] will give this path.
    pub(super) async fn upload(self: &Arc<Self>, path: &str) -> StoreResult<OpenFile> {
        self.create(beside(path), true).await
    }

    async fn rename(&self, from: &str, to: &str, overwrites: bool) -> StoreResult<()> {
        self.call(self.client().await?.rename(from, to, overwrites)).await
    }

    async fn publish(&self, unfinished: &str, path: &str, overwrites: bool) -> StoreResult<()> {
        let renamed = self.rename(unfinished, path, overwrites).await;
        if matches!(renamed, Err(StoreError::AlreadyExists { .. })) {
            let _ = self.delete(unfinished, true).await;
        }
        renamed
    }

    pub(super) async fn delete(&self, path: &str, with_contents: bool) -> StoreResult<()> {
        self.call(self.client().await?.delete(path, with_contents)).await.map(drop)
    }

    pub(super) async fn create_folder(&self, path: &str) -> StoreResult<()> {
        self.call(self.client().await?.mkdirs(path, 0o777 & !self.umask, true)).await
    }

    pub(super) async fn delete_unfinished(&self, folder: &str, wanted: impl Fn(&str) -> bool) -> StoreResult<()> {
        for entry in self.entries(folder).await? {
            if !entry.isdir && intended_name(name_of(&entry)).is_some_and(|name| wanted(&name)) {
                self.delete(&entry.path, false).await?;
            }
        }
        Ok(())
    }
}

/// A new path for the unfinished form of `path`.
fn beside(path: &str) -> String {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    format!("{folder}/{}", unfinished_name(name))
}

pub(super) struct OpenFile {
    hdfs: Arc<Hdfs>,
    path: String,
    writer: FileWriter,
    is_empty: bool,
}

impl OpenFile {
    pub(super) async fn append(&mut self, bytes: Bytes) -> StoreResult<()> {
        self.is_empty &= bytes.is_empty();
        self.hdfs.transfer(self.writer.write_bytes(bytes)).await.map(drop)
    }

    async fn close(&mut self) -> StoreResult<()> {
        let close = async {
            if !self.is_empty {
                match self.writer.hsync().await {
                    // HDFS cannot sync erasure-coded files.
                    Err(HdfsError::OperationFailed(why)) if why.contains("erasure-coded") => {}
                    synced => synced?,
                }
            }
            self.writer.close().await
        };
        self.hdfs.transfer(close).await
    }

    pub(super) async fn finish(mut self, path: &str) -> StoreResult<()> {
        self.close().await?;
        self.hdfs.publish(&self.path, path, true).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_unfinished_name_hides_its_extension_and_gives_the_intended_one_back() {
        for name in [".id_1.log.1_0-0-0", "a%2E#1.parquet", "lease"] {
            let unfinished = unfinished_name(name);
            assert_eq!(unfinished.rfind('.'), Some(0));
            assert_eq!((intended_name(&unfinished).as_deref(), intended_name(name)), (Some(name), None));
        }
    }
}
