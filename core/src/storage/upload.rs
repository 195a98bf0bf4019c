//! Writes a file part by part.

use std::io::{self, Write};

use object_store::{Error as StoreError, MultipartUpload, ObjectStoreExt};

use super::{
    Storage,
    hdfs::OpenFile,
    private::PrivateFile,
    store::{Store, absolute},
};
use crate::Result;

/// The smallest part that S3 takes.
const PART_BYTES: usize = 5 << 20;

/// The file appears at [`Upload::finish`].
pub struct Upload {
    storage: Storage,
    path: String,
    part: Vec<u8>,
    /// Only a file that outgrows one part needs it.
    parts: Option<Parts>,
    size: u64,
}

enum Parts {
    Object(Box<dyn MultipartUpload>),
    Hdfs(Box<OpenFile>),
    Private(PrivateFile),
}

impl Upload {
    pub(super) fn new(storage: Storage, path: &str) -> Self {
        Self { storage, path: path.to_owned(), part: Vec::new(), parts: None, size: 0 }
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        while let Some((head, rest)) = bytes.split_at_checked(PART_BYTES - self.part.len()) {
            self.part.extend_from_slice(head);
            self.send_part()?;
            bytes = rest;
        }
        self.part.extend_from_slice(bytes);
        Ok(())
    }

    /// Returns the file's size.
    pub fn finish(mut self) -> Result<u64> {
        if self.parts.is_some() && !self.part.is_empty() {
            self.send_part()?;
        }
        let Self { storage, path, part, parts, size } = self;
        let Some(parts) = parts else { return storage.put(&path, part).map(|()| size) };
        let finished = storage.request("write", &path, async |at| match parts {
            Parts::Private(file) => file.finish(true),
            Parts::Hdfs(file) => file.finish(&absolute(&at)).await,
            Parts::Object(mut parts) => match parts.complete().await {
                // The client repeats a request whose reply was lost, and by then the upload is no more.
                Err(StoreError::NotFound { .. }) if storage.store.head(&at).await?.size == size => Ok(()),
                completed => completed.map(drop),
            },
        });
        finished?.map(|()| size).ok_or_else(|| storage.vanished(&path))
    }

    fn send_part(&mut self) -> Result<()> {
        let Self { storage, path, part, parts, .. } = self;
        let sent = storage.request("write", path, async |at| {
            let parts = match parts {
                Some(parts) => parts,
                None => parts.insert(match &storage.store {
                    _ if storage.is_private_disk() => Parts::Private(PrivateFile::create(&storage.location, &at)?),
                    Store::Objects(store) => Parts::Object(store.put_multipart(&at).await?),
                    Store::Hdfs(hdfs) => Parts::Hdfs(Box::new(hdfs.upload(&absolute(&at)).await?)),
                }),
            };
            match parts {
                Parts::Object(parts) => parts.put_part(std::mem::take(part).into()).await,
                Parts::Private(file) => file.append(&std::mem::take(part)),
                Parts::Hdfs(file) => file.append(std::mem::take(part).into()).await,
            }
        });
        sent?.ok_or_else(|| storage.vanished(path))
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.append(bytes).map(|()| bytes.len()).map_err(io::Error::other)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
