//! Compare-and-swap on HDFS.
//!
//! HDFS has no conditional write, but of two renames of one file only the first succeeds. So the value is a folder with
//! a file for each version, and the empty file `current-<version>`, which a swap renames.

use std::sync::Arc;

use anabranch_api::Error;
use bytes::Bytes;
use jiff::Timestamp;
use object_store::{Error as StoreError, Result as StoreResult};

use super::{Hdfs, beside, cluster::failure, file_info, name_of};
use crate::version_names::{POINTER, READ_ATTEMPTS, is_superseded, next_version};

impl Hdfs {
    /// Returns the content, its version, and when that was written. A folder without a current version reads as empty
    /// content.
    pub(crate) async fn get_versioned(&self, path: &str) -> StoreResult<(Bytes, String, Timestamp)> {
        for _ in 0..READ_ATTEMPTS {
            let entries = self.entries(path).await?;
            let version = entries.iter().find_map(|entry| name_of(entry).strip_prefix(POINTER));
            let Some(file) = entries.iter().find(|entry| Some(name_of(entry)) == version) else {
                return Ok(Default::default());
            };
            match self.get(&file.path, None).await {
                Err(StoreError::NotFound { .. }) => {}
                bytes => return Ok((bytes?, name_of(file).to_owned(), file_info(file).modified)),
            }
        }
        Err(failure(Error::unavailable("it keeps changing")))
    }

    /// Replaces the version `expected`, or with `None` creates the first. Returns `None` if something else is there.
    pub(crate) async fn swap(
        self: &Arc<Self>,
        path: &str,
        bytes: Bytes,
        expected: Option<&str>,
    ) -> StoreResult<Option<String>> {
        let swapped = match expected {
            Some(expected) => self.replace(path, bytes, expected).await,
            None => self.create_first(path, bytes).await,
        };
        match swapped {
            Err(StoreError::NotFound { .. } | StoreError::AlreadyExists { .. }) => Ok(None),
            swapped => swapped.map(Some),
        }
    }

    async fn write_version(self: &Arc<Self>, folder: &str, after: Option<&str>, bytes: Bytes) -> StoreResult<String> {
        let path = self.write_whole(|| format!("{folder}/{}", next_version(after)), bytes, false).await?;
        Ok(path[folder.len() + 1..].to_owned())
    }

    async fn create_first(self: &Arc<Self>, path: &str, bytes: Bytes) -> StoreResult<String> {
        let folder = beside(path);
        self.create_folder(&folder).await?;
        let version = self.write_version(&folder, None, bytes).await?;
        self.create(format!("{folder}/{POINTER}{version}"), false).await?.close().await?;
        self.publish(&folder, path, false).await.map(|()| version)
    }

    async fn replace(self: &Arc<Self>, path: &str, bytes: Bytes, expected: &str) -> StoreResult<String> {
        let version = self.write_version(path, Some(expected), bytes).await?;
        self.rename(&format!("{path}/{POINTER}{expected}"), &format!("{path}/{POINTER}{version}"), false).await?;
        // Failures are ignored, since the next swap removes what is left.
        for entry in self.entries(path).await.unwrap_or_default() {
            if is_superseded(name_of(&entry), &version) {
                let _ = self.delete(&entry.path, false).await;
            }
        }
        Ok(version)
    }
}
