//! The requests that an object store, a disk and HDFS all answer.

use std::{ops::Range, sync::Arc};

use bytes::Bytes;
use futures::TryStreamExt;
use jiff::Timestamp;
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, Result as StoreResult, path::Path};

use crate::{FileInfo, Listing, hdfs::Hdfs};

#[derive(Clone)]
pub(super) enum Store {
    /// A bucket, or the local disk.
    Objects(Arc<dyn ObjectStore>),
    Hdfs(Arc<Hdfs>),
}

/// A path as HDFS takes it.
pub(super) fn absolute(path: &Path) -> String {
    format!("/{path}")
}

pub(super) fn file_info(object: &ObjectMeta) -> FileInfo {
    let modified = Timestamp::from_microsecond(object.last_modified.timestamp_micros()).unwrap_or_default();
    FileInfo { name: object.location.filename().unwrap_or_default().to_owned(), size: object.size, modified }
}

impl Store {
    pub(super) async fn list(&self, folder: &Path) -> StoreResult<Listing> {
        let found = match self {
            Self::Objects(store) => store.list_with_delimiter(Some(folder)).await?,
            Self::Hdfs(hdfs) => return hdfs.list(&absolute(folder)).await,
        };
        let folders = found.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned);
        // The key `a/b/`, with which S3's tools mark a folder, comes back as `a/b`. Within the folder it has no name.
        let files = found.objects.iter().map(|object| match object.location == *folder {
            true => FileInfo { name: String::new(), ..file_info(object) },
            false => file_info(object),
        });
        Ok(Listing { folders: folders.collect(), files: files.collect() })
    }

    /// The files at any depth whose paths sort after `start`, each with its folder's path from `folder`.
    pub(super) async fn list_objects(
        store: &dyn ObjectStore,
        folder: &Path,
        start: &Path,
    ) -> StoreResult<Vec<(String, FileInfo)>> {
        let with_folder = |object: ObjectMeta| {
            let mut parts: Vec<_> = object.location.prefix_match(folder).into_iter().flatten().collect();
            parts.pop();
            (parts.iter().map(AsRef::as_ref).collect::<Vec<&str>>().join("/"), file_info(&object))
        };
        store.list_with_offset(Some(folder), start).map_ok(with_folder).try_collect().await
    }

    pub(super) async fn head(&self, path: &Path) -> StoreResult<FileInfo> {
        match self {
            Self::Objects(store) => Ok(file_info(&store.head(path).await?)),
            Self::Hdfs(hdfs) => hdfs.head(&absolute(path)).await,
        }
    }

    pub(super) async fn get(&self, path: &Path, range: Option<Range<u64>>) -> StoreResult<Bytes> {
        match (self, range) {
            (Self::Objects(store), Some(range)) => store.get_range(path, range).await,
            (Self::Objects(store), None) => store.get(path).await?.bytes().await,
            (Self::Hdfs(hdfs), range) => hdfs.get(&absolute(path), range).await,
        }
    }

    pub(super) async fn put(&self, path: &Path, bytes: Bytes, overwrites: bool) -> StoreResult<()> {
        let mode = if overwrites { PutMode::Overwrite } else { PutMode::Create };
        match self {
            Self::Objects(store) => store.put_opts(path, bytes.into(), mode.into()).await.map(drop),
            Self::Hdfs(hdfs) => hdfs.put(&absolute(path), bytes, overwrites).await,
        }
    }

    pub(super) async fn delete(&self, path: &Path) -> StoreResult<()> {
        match self {
            Self::Objects(store) => store.delete(path).await,
            Self::Hdfs(hdfs) => hdfs.delete(&absolute(path), false).await,
        }
    }
}
