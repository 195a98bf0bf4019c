//! Writes a file part by part.

use std::io::{self, Write};

use anabranch_api::Result;
use object_store::{Error as StoreError, MultipartUpload, ObjectStoreExt};

use crate::{
    Storage,
    hdfs::OpenFile,
    private::PrivateFile,
    store::{Store, absolute},
};

/// The smallest part that S3 takes.
const SMALLEST_PART_BYTES: usize = 5 << 20;
/// A part is held in memory, so parts stay small for the first 24 GiB. Then they grow, since S3 takes only 10,000.
const SMALL_PARTS: usize = 5000;
const PARTS_PER_DOUBLING: usize = 500;
/// This many doublings reach 5 GiB, the largest part that S3 takes.
const MOST_DOUBLINGS: usize = 10;

/// The file appears at [`Upload::finish`].
pub struct Upload {
    storage: Storage,
    path: String,
    part: Vec<u8>,
    /// The multipart upload, which begins only when the file outgrows one part.
    parts: Option<Parts>,
    sent_parts: usize,
    size: u64,
}

enum Parts {
    Object(Box<dyn MultipartUpload>),
    Hdfs(Box<OpenFile>),
    Private(PrivateFile),
}

impl Storage {
    /// Starts a file that need not fit in memory.
    pub fn upload(&self, path: &str) -> Upload {
        Upload { storage: self.clone(), path: path.to_owned(), part: Vec::new(), parts: None, sent_parts: 0, size: 0 }
    }
}

impl Upload {
    /// The size of the next part. A disk and HDFS take any number of parts.
    fn part_bytes(&self) -> usize {
        let is_bucket = self.storage.location.on_disk().is_none() && matches!(self.storage.store, Store::Objects(_));
        let late_parts = self.sent_parts.checked_sub(SMALL_PARTS).filter(|_| is_bucket);
        let doublings = late_parts.map_or(0, |parts| 1 + parts / PARTS_PER_DOUBLING);
        SMALLEST_PART_BYTES << doublings.min(MOST_DOUBLINGS)
    }

    pub fn append(&mut self, mut bytes: &[u8]) -> Result<()> {
        self.size += bytes.len() as u64;
        while let Some((head, rest)) = bytes.split_at_checked(self.part_bytes() - self.part.len()) {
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
        let Self { storage, path, part, parts, size, .. } = self;
        let Some(parts) = parts else { return storage.put(&path, part).map(|()| size) };
        let finished = storage.request("write", &path, async |at| match parts {
            Parts::Private(file) => file.finish(true),
            Parts::Hdfs(file) => file.finish(&absolute(&at)).await,
            Parts::Object(mut parts) => match parts.complete().await {
                // The client repeats a request whose reply was lost, and then finds the upload already completed.
                Err(StoreError::NotFound { .. }) if storage.store.head(&at).await?.size == size => Ok(()),
                completed => completed.map(drop),
            },
        });
        finished?.map(|()| size).ok_or_else(|| storage.vanished(&path))
    }

    fn send_part(&mut self) -> Result<()> {
        self.sent_parts += 1;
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_grow_so_that_ten_thousand_hold_terabytes() {
        let runtime = tokio::runtime::Runtime::new().unwrap();
        let _runtime = runtime.enter();
        let storage = Storage::in_memory("parts");
        let after = |sent_parts| Upload { sent_parts, ..storage.upload("file") };
        let sizes: Vec<_> = (0..10_000).map(|parts| after(parts).part_bytes()).collect();
        assert_eq!((sizes[0], sizes[9_999]), (5 << 20, 5 << 30));
        assert!(sizes.iter().sum::<usize>() > 4 << 40);

        let mut upload = after(SMALL_PARTS - 1);
        let content = Vec::from_iter((0..21 << 20).map(|n| (n % 251) as u8));
        upload.append(&content).unwrap();
        assert_eq!((upload.sent_parts, upload.part.len()), (SMALL_PARTS + 1, 6 << 20));
        upload.finish().unwrap();
        assert!(storage.get("file").unwrap() == content);
    }
}
