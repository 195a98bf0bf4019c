//! Copies of the strings, bytes and nested values of deleted rows, in files under `state`.
//!
//! Debezium sends a change of primary key as a delete and then an insert, and the insert leaves out the long values
//! that did not change. By then HBase may have forgotten them. [`keep`](super::keep) decides what is copied.

use std::{hash::BuildHasher, time::Duration};

use anabranch_api::{ChangeBatch, Cursor, Error, Location, Position, RecordId, Result, blocking};
use anabranch_storage::{FileInfo, Storage};
use foldhash::{HashMap, quality::FixedState};
use jiff::Timestamp;

use super::copy::{Cause, RowCopy, decode_file, encode_file};

const FOLDER: &str = "deleted";
/// For a copy that is never released, as when its insert does not come.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_FILES: usize = 10_000;
/// Further copies are left to expire.
const MAX_RELEASED: usize = 200_000;

pub(super) struct DeletedValues {
    storage: Storage,
    /// Oldest first. A name is a number.
    files: Vec<FileInfo>,
    next_number: u64,
    /// How far the changes have come. After a crash, some copies are of deletes that are yet to come again.
    reached: Position,
    /// The hashes of the keys whose moved rows have arrived since the last checkpoint, each with a later move of the
    /// same key if there is one.
    released: HashMap<u64, Option<RecordId>>,
    /// Whether the next checkpoint may end the use of a copy.
    may_shrink: bool,
    max_bytes: u64,
    /// A replay needs what was deleted after the last checkpoint, however long ago that was.
    awaits_checkpoint: bool,
    /// Other workers add and remove files too.
    is_shared: bool,
}

pub(super) fn key_hash(key: &[u8]) -> u64 {
    FixedState::default().hash_one(key)
}

fn list(storage: &Storage) -> Result<Vec<FileInfo>> {
    let mut files = storage.list("")?.files;
    files.retain(|file| file.name.parse::<u64>().is_ok());
    files.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(files)
}

impl DeletedValues {
    pub(super) async fn open(
        state: &Location,
        reached: Position,
        max_bytes: u64,
        awaits_checkpoint: bool,
        is_shared: bool,
    ) -> Result<Self> {
        let storage = Storage::new(&state.child(FOLDER))?;
        let mut this = blocking(move || {
            storage.delete_unfinished("", |_| !is_shared)?;
            let mut files = list(&storage)?;
            let next_number = files.last().and_then(|file| file.name.parse::<u64>().ok()).map_or(0, |last| last + 1);
            let (released, may_shrink) = (HashMap::default(), !files.is_empty());
            // Our next checkpoint does not cover what another worker's replay needs.
            files.retain(|_| !(is_shared && awaits_checkpoint));
            Ok(Self {
                storage,
                files,
                next_number,
                reached,
                released,
                may_shrink,
                max_bytes,
                awaits_checkpoint,
                is_shared,
            })
        })
        .await?;
        if !awaits_checkpoint {
            this.prune().await?;
        }
        Ok(this)
    }

    /// Returns once the cell block is durable, so that the deletes may follow.
    pub(super) async fn add(&mut self, cells: &[u8]) -> Result<()> {
        // By the time, the files of several workers come in order. Two with one number are refused, and tried again.
        let now = u64::try_from(Timestamp::now().as_nanosecond()).ok().filter(|_| self.is_shared);
        let number = self.next_number.max(now.unwrap_or(0));
        (self.next_number, self.awaits_checkpoint, self.may_shrink) = (number + 1, true, true);
        let content = encode_file(cells);
        let file = FileInfo { name: format!("{number:020}"), size: content.len() as u64, modified: Timestamp::now() };
        let (storage, name) = (self.storage.clone(), file.name.clone());
        let put = blocking(move || storage.put_new(&name, content)).await;
        put.map_err(|error| if self.is_shared { Error::unavailable(error.message()) } else { error })?;
        self.files.push(file);
        Ok(())
    }

    /// Called for each batch that is accepted.
    pub(super) fn pass(&mut self, batch: &ChangeBatch) {
        if let Some(last) = batch.offsets.last() {
            self.reached.advance(&batch.split, &Cursor::at(last.saturating_add(1)));
        }
    }

    /// Whether a delete is among the changes so far.
    pub(super) fn has_passed(&self, delete: &RecordId) -> bool {
        self.reached.offset(&delete.split) > Some(delete.offset)
    }

    /// The row that had this key has arrived under its new one.
    pub(super) fn release(&mut self, key: &[u8]) {
        if self.released.len() < MAX_RELEASED {
            self.released.insert(key_hash(key), None);
            self.may_shrink = true;
        }
    }

    /// This delete moves another row away from the key, so its copy is not among those that were released.
    pub(super) fn retain(&mut self, key: &[u8], delete: RecordId) {
        self.released.entry(key_hash(key)).and_modify(|later| *later = Some(delete));
    }

    /// Whether only a replay can still need a copy.
    pub(super) fn is_spent(&self, copy: &RowCopy) -> bool {
        let Some(Cause { record, is_moved }) = &copy.cause else { return false };
        let released = self.released.get(&key_hash(&copy.row.key));
        self.has_passed(record) && (!is_moved || released.is_some_and(|later| later.as_ref() != Some(record)))
    }

    /// Shows the copies to `visit`, the newest first, until it returns false.
    pub(super) async fn search(&self, mut visit: impl FnMut(&RowCopy) -> bool) -> Result<()> {
        for file in self.all_files().await?.iter().rev() {
            if !self.read(file).await?.iter().rev().all(&mut visit) {
                break;
            }
        }
        Ok(())
    }

    /// Removes the copies that no change after this position can need.
    pub(super) async fn committed(&mut self, position: &Position) -> Result<()> {
        let is_set_back = self.reached.cursors.iter().any(|(split, end)| position.offset(split) < Some(end.offset));
        self.reached = position.clone();
        // The changes that come again release their copies again.
        if self.may_shrink && !is_set_back {
            self.may_shrink = false;
            for file in self.all_files().await? {
                self.remove_spent(&file).await?;
            }
        }
        self.released = HashMap::default();
        self.prune().await
    }

    async fn remove_spent(&mut self, file: &FileInfo) -> Result<()> {
        let (spent, kept): (Vec<_>, Vec<_>) = self.read(file).await?.into_iter().partition(|copy| self.is_spent(copy));
        self.may_shrink |= kept.iter().flat_map(|copy| &copy.cause).any(|cause| !self.has_passed(&cause.record));
        let (storage, name) = (self.storage.clone(), file.name.clone());
        if spent.is_empty() {
            return Ok(());
        }
        if kept.is_empty() {
            self.files.retain(|own| own.name != name);
            return blocking(move || storage.delete(&name)).await;
        }
        let mut block = Vec::new();
        kept.into_iter().for_each(|copy| copy.encode(&mut block));
        let content = encode_file(&block);
        self.files.iter_mut().filter(|own| own.name == name).for_each(|own| own.size = content.len() as u64);
        blocking(move || storage.put(&name, content)).await
    }

    async fn all_files(&self) -> Result<Vec<FileInfo>> {
        let storage = self.storage.clone();
        if self.is_shared { blocking(move || list(&storage)).await } else { Ok(self.files.clone()) }
    }

    /// Another worker may have just removed the file.
    async fn read(&self, file: &FileInfo) -> Result<Vec<RowCopy>> {
        let (storage, name) = (self.storage.clone(), file.name.clone());
        let Some(content) = blocking(move || storage.get_if_present(&name)).await? else { return Ok(Vec::new()) };
        decode_file(content).ok_or_else(|| {
            Error::failed(format!("{} is damaged, or has an unknown format", self.storage.full_path(&file.name)))
                .with_hint("delete it; a record that needs one of its values is then a bad record")
        })
    }

    /// Removes files as they expire, and returns only with an error. May be cancelled.
    pub(super) async fn expire(&mut self) -> Error {
        while let Some(oldest) = self.files.first().filter(|_| !self.awaits_checkpoint) {
            let age = Duration::try_from(Timestamp::now().duration_since(oldest.modified)).unwrap_or_default();
            tokio::time::sleep(MAX_AGE.saturating_sub(age)).await;
            if let Err(error) = self.prune().await {
                return error;
            }
        }
        std::future::pending().await
    }

    /// Only while the checkpoint covers every delete.
    async fn prune(&mut self) -> Result<()> {
        self.awaits_checkpoint = false;
        let max_bytes = self.max_bytes;
        let (mut bytes, oldest) = (0, Timestamp::now() - MAX_AGE);
        let kept = self.files.iter().rev().take(MAX_FILES).take_while(|file| {
            bytes += file.size;
            bytes <= max_bytes && file.modified >= oldest
        });
        let kept = kept.count();
        let expired: Vec<_> = self.files.drain(..self.files.len() - kept).collect();
        if expired.is_empty() {
            return Ok(());
        }
        let storage = self.storage.clone();
        blocking(move || expired.iter().try_for_each(|file| storage.delete(&file.name))).await
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::FilePath;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_idle_writer_removes_expired_files_unless_a_replay_needs_them() {
        let folder = tempfile::tempdir().unwrap();
        let state = Location::parse(&FilePath(folder.path().into())).unwrap();
        let mut deleted = DeletedValues::open(&state, Position::default(), u64::MAX, false, false).await.unwrap();
        deleted.add(b"").await.unwrap();
        deleted.files[0].modified -= MAX_AGE * 2;
        for (awaits_checkpoint, files) in [(true, 1), (false, 0)] {
            deleted.awaits_checkpoint = awaits_checkpoint;
            tokio::time::timeout(MAX_AGE, deleted.expire()).await.unwrap_err();
            assert_eq!(std::fs::read_dir(folder.path().join(FOLDER)).map_or(0, Iterator::count), files);
        }
    }
}
