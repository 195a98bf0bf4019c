//! Compare-and-swap: writes that succeed only if an object is still as it was last read.

use anabranch_api::Result;
use bytes::Bytes;
use jiff::Timestamp;
use object_store::{Error as StoreError, ObjectStoreExt, PutMode, UpdateVersion};

use crate::{
    Storage, disk_swap,
    store::{Store, absolute, file_info},
};

/// One version of an object.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct Version {
    tag: UpdateVersion,
    /// When it was written. That is by the store's clock only if the version comes from a read.
    pub(crate) written: Timestamp,
}

fn named(version: String) -> UpdateVersion {
    UpdateVersion { e_tag: None, version: Some(version) }
}

impl Storage {
    /// Reads what [`Self::swap`] wrote.
    pub(crate) fn get_versioned(&self, path: &str) -> Result<Option<(Bytes, Version)>> {
        if let Some(root) = self.location.on_disk() {
            self.observe("read", path)?;
            let found = disk_swap::get(&root.join(path)).map_err(|cause| self.io_error("read", path, &cause))?;
            return Ok(found.map(|(bytes, version, written)| {
                (bytes.into(), Version { tag: named(version), written: written.try_into().unwrap_or_default() })
            }));
        }
        self.unfenced_request("read", path, async |at| match &self.store {
            Store::Objects(store) => {
                let found = store.get(&at).await?;
                let tag = UpdateVersion { e_tag: found.meta.e_tag.clone(), version: found.meta.version.clone() };
                let written = file_info(&found.meta).modified;
                Ok((found.bytes().await?, Version { tag, written }))
            }
            Store::Hdfs(hdfs) => {
                let (bytes, version, written) = hdfs.get_versioned(&absolute(&at)).await?;
                Ok((bytes, Version { tag: named(version), written }))
            }
        })
    }

    /// Replaces `expected`, or with `None` creates the object. Returns `None` if something else is there.
    pub(crate) fn swap(&self, path: &str, bytes: Vec<u8>, expected: Option<&Version>) -> Result<Option<Version>> {
        let name = expected.and_then(|expected| expected.tag.version.as_deref());
        if let Some(root) = self.location.on_disk() {
            self.observe("write", path)?;
            let put = disk_swap::swap(&self.location, &root.join(path), &bytes, name);
            let put = put.map_err(|cause| self.io_error("write", path, &cause))?;
            return Ok(put.map(|name| Version { tag: named(name), written: Timestamp::now() }));
        }
        let put = self.unfenced_request("write", path, async |at| match &self.store {
            Store::Objects(store) => {
                let mode = expected.map_or(PutMode::Create, |expected| PutMode::Update(expected.tag.clone()));
                match store.put_opts(&at, bytes.into(), mode.into()).await {
                    Err(StoreError::AlreadyExists { .. } | StoreError::Precondition { .. }) => Ok(None),
                    Err(StoreError::NotFound { .. }) if expected.is_some() => Ok(None),
                    put => Ok(Some(put?.into())),
                }
            }
            Store::Hdfs(hdfs) => Ok(hdfs.swap(&absolute(&at), bytes.into(), name).await?.map(named)),
        });
        Ok(put?.ok_or_else(|| self.missing_bucket())?.map(|tag| Version { tag, written: Timestamp::now() }))
    }

    /// Removes what [`Self::swap`] wrote, if it exists.
    pub(crate) fn delete_versioned(&self, path: &str) -> Result<()> {
        match (self.location.on_disk(), &self.store) {
            (Some(root), _) => {
                disk_swap::remove(&root.join(path)).map_err(|cause| self.io_error("delete", path, &cause))
            }
            (_, Store::Hdfs(_)) => self.delete_folder(path),
            (_, Store::Objects(_)) => self.delete(path),
        }
    }

    /// The store's current time. A store shows its time only on an object, so this overwrites `path`.
    pub(crate) fn now(&self, path: &str) -> Result<Timestamp> {
        let written = self.unfenced_request("write", path, async |at| {
            self.write(&at, Bytes::new(), true).await?;
            self.store.head(&at).await
        });
        Ok(written?.ok_or_else(|| self.missing_bucket())?.modified)
    }
}
