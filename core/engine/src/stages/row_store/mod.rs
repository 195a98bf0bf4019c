//! Values by the keys of their rows, for rows that the sink cannot be asked about.
//!
//! The store is a buffer over a few sorted [files](file) under the lane's folder, of which later ones hide earlier ones.
//! The position lists the files, so after a crash the store is as it was at the sink's last commit.

mod file;
#[cfg(test)]
mod tests;

use std::{collections::BTreeMap, sync::Arc};

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Error, KeptRows, Location, Op, Position, Result, RowValues, Shape, Writer,
};
use anabranch_storage::Storage;

use self::file::{Entry, RowFile};
use crate::complete::{
    copy::{decode_values, encode_values},
    may_be_left_out,
};

/// What the buffer takes for an entry beside its key and its value.
const BYTES_PER_ENTRY: usize = 96;

/// Bounds the memory for the values of rows that are deleted in bulk.
const ROWS_PER_READ: usize = 256;

pub(super) struct KeptRow {
    /// It is false for a row that has gone on under another key.
    pub(super) is_live: bool,
    pub(super) values: RowValues,
}

pub(super) struct RowStore {
    name: &'static str,
    /// Without one, the buffer is all there is, and it is forgotten when it is full.
    folder: Option<Location>,
    memory_bytes: usize,
    /// `None` hides a key in the files.
    buffer: BTreeMap<String, Option<Vec<u8>>>,
    buffer_bytes: usize,
    /// The oldest first.
    files: Vec<Arc<RowFile>>,
    next_file: u64,
    /// The files to delete after the next commit.
    obsolete: Vec<u64>,
    is_incomplete: bool,
    committed: Position,
}

impl KeptRow {
    pub(super) fn only(mut self, columns: &[String]) -> RowValues {
        self.values.retain(|name, _| columns.contains(name));
        self.values
    }

    fn only_key(self) -> Self {
        Self { values: RowValues::new(), ..self }
    }

    /// The last byte is `is_live`.
    fn encode(self) -> Result<Vec<u8>> {
        let mut bytes = encode_values(self.values)?;
        bytes.push(self.is_live.into());
        Ok(bytes)
    }

    fn decode(bytes: &[u8]) -> Result<Self> {
        let (is_live, values) = bytes.split_last().ok_or_else(|| Error::internal("a kept row has no bytes"))?;
        Ok(Self { is_live: *is_live != 0, values: decode_values(values)? })
    }
}

/// The values of a row that it has, and that a later change may leave out.
pub(super) fn long_values(batch: &ChangeBatch, row: usize, key: &[String], shape: &Shape) -> RowValues {
    let columns = batch.rows.schema_ref().fields().iter().zip(batch.rows.columns()).enumerate();
    let long = columns.filter(|(index, (field, _))| {
        may_be_left_out(field, shape) && !key.contains(field.name()) && batch.left_out(row).all(|it| it != *index)
    });
    long.map(|(_, (field, values))| (field.name().clone(), values.slice(row, 1))).collect()
}

impl RowStore {
    /// Opens the store of this `name` as it was at `position`, and deletes what was written for later changes.
    pub(super) async fn open(
        name: &'static str,
        lane_folder: Option<&Location>,
        position: &Position,
        memory_bytes: usize,
    ) -> Result<Self> {
        let state = position.notes.kept_rows.get(name).cloned().unwrap_or_default();
        let mut store = Self {
            name,
            folder: lane_folder.map(|folder| folder.child(name)),
            memory_bytes,
            buffer: BTreeMap::new(),
            buffer_bytes: 0,
            files: Vec::new(),
            next_file: state.next_file,
            obsolete: Vec::new(),
            is_incomplete: state.is_incomplete,
            committed: position.clone(),
        };
        let listed = state.files.clone();
        if let Some(folder) = &store.folder {
            store.files = Storage::run(folder, move |storage| recover(&storage, &state)).await?;
        }
        store.next_file = store.files.iter().map(|file| file.number + 1).fold(store.next_file, u64::max);
        // The other files may have values that the lost one had replaced.
        if listed.iter().any(|number| store.files.iter().all(|file| file.number != *number)) {
            store.clear();
            store.is_incomplete = true;
        }
        Ok(store)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.buffer.is_empty() && self.files.is_empty()
    }

    /// Whether it lacks values that it was given.
    pub(super) fn is_incomplete(&self) -> bool {
        self.is_incomplete
    }

    /// The error for a row that needs a value which may not have been kept. `way_out` says how to get it back.
    pub(super) fn refuse_unchanged(&self, batch: &ChangeBatch, row: usize, column: usize, way_out: &str) -> Error {
        if !self.is_incomplete {
            return batch.refuse_unchanged(row, column);
        }
        let name = batch.rows.schema_ref().field(column).name();
        let message = format!("column `{name}` is left out as unchanged, and its value was not kept under `state`");
        let hint = format!("give the job a `state` folder that lasts, and {way_out}");
        Error::blocked(batch.record(row), message).at_row(row).with_hint(hint)
    }

    pub(super) async fn get(&self, keys: impl IntoIterator<Item = &String>) -> Result<Vec<Option<KeptRow>>> {
        let mut found = Vec::new();
        let mut in_files = BTreeMap::<String, Vec<usize>>::new();
        for (index, key) in keys.into_iter().enumerate() {
            let buffered = self.buffer.get(key);
            if buffered.is_none() && self.files_may_have(key) {
                in_files.entry(key.clone()).or_default().push(index);
            }
            found.push(buffered.cloned().flatten());
        }
        if let Some(folder) = self.folder.as_ref().filter(|_| !in_files.is_empty()) {
            let files = self.files.clone();
            let search = move |storage: Storage| {
                for file in files.iter().rev() {
                    for (key, value) in file.find(&storage, in_files.keys())? {
                        in_files.remove(&key).into_iter().flatten().for_each(|index| found[index].clone_from(&value));
                    }
                }
                Ok(found)
            };
            found = Storage::run(folder, search).await?;
        }
        found.into_iter().map(|bytes| bytes.as_deref().map(KeptRow::decode).transpose()).collect()
    }

    pub(super) fn put(&mut self, key: &str, row: KeptRow) -> Result<()> {
        self.set(key, Some(row.encode()?));
        if self.folder.is_none() && self.buffer_bytes > self.memory_bytes {
            self.clear();
            self.is_incomplete = true;
        }
        Ok(())
    }

    pub(super) fn remove(&mut self, key: &str) {
        if self.files_may_have(key) {
            self.set(key, None);
        } else if let Some(value) = self.buffer.remove(key) {
            self.buffer_bytes -= size_of_entry(key, &value);
        }
    }

    /// Reads the rows that a batch deletes, as [`Self::delete`] needs.
    pub(super) async fn load_deleted(&mut self, batch: &ChangeBatch, keys: &[String]) -> Result<()> {
        let deleted = keys.iter().zip(&batch.ops).filter(|(_, op)| **op == Op::Delete).map(|(key, _)| key);
        let unread = Vec::from_iter(deleted.filter(|key| !self.buffer.contains_key(*key)));
        for keys in unread.chunks(ROWS_PER_READ) {
            for (key, kept) in keys.iter().zip(self.get(keys.iter().copied()).await?) {
                let Some(kept) = kept else { continue };
                // Only a row that has moved, or is about to, keeps its values.
                let needs_values = !kept.is_live || !batch.moved.is_empty();
                self.put(key, if needs_values { kept } else { kept.only_key() })?;
            }
        }
        Ok(())
    }

    /// The values of a row that has moved to another key stay for the insert of that key, also if its delete is repeated.
    pub(super) fn delete(&mut self, key: &str, has_moved: bool) {
        let is_live = self.buffer.get_mut(key).and_then(|bytes| bytes.as_mut()?.last_mut());
        match is_live {
            Some(is_live) if has_moved || *is_live == 0 => *is_live = 0,
            _ => self.remove(key),
        }
    }

    pub(super) fn clear(&mut self) {
        self.buffer.clear();
        self.buffer_bytes = 0;
        self.obsolete.extend(self.files.drain(..).map(|file| file.number));
    }

    /// Stores values that the sink is about to lose, so that they are here even if no commit follows.
    pub(super) async fn save_ahead(&mut self, rows: &[(&str, RowValues)]) -> Result<()> {
        let entry = |(key, values): &(&str, RowValues)| {
            Ok(((*key).to_owned(), Some(KeptRow { is_live: true, values: values.clone() }.encode()?)))
        };
        let entries =
            rows.iter().filter(|(_, values)| !values.is_empty()).map(entry).collect::<Result<BTreeMap<_, _>>>()?;
        let file = self.write(entries, true).await?;
        self.obsolete.extend(file.map(|file| file.number));
        Ok(())
    }

    pub(super) fn buffered_bytes(&self) -> usize {
        if self.folder.is_some() { self.buffer_bytes } else { 0 }
    }

    pub(super) async fn spill(&mut self) -> Result<()> {
        let Some(folder) = self.folder.clone() else { return Ok(()) };
        let entries = std::mem::take(&mut self.buffer);
        self.buffer_bytes = 0;
        let file = self.write(entries, false).await?;
        self.files.extend(file);
        // Each file is then over twice as large as the next, so there are few, and an entry is rewritten seldom.
        while let [.., older, newer] = &self.files[..]
            && older.bytes <= 2 * newer.bytes
        {
            let pair = [older.clone(), newer.clone()];
            self.files.truncate(self.files.len() - 2);
            self.obsolete.extend(pair.iter().map(|file| file.number));
            let is_oldest = self.files.is_empty();
            let number = self.take_number();
            let merged = Storage::run(&folder, move |storage| file::merge(&storage, number, &pair, is_oldest)).await?;
            self.files.extend(merged.map(Arc::new));
        }
        Ok(())
    }

    /// Has `writer` commit `position`, which then lists the store's files.
    pub(super) async fn commit_with(&mut self, writer: &mut dyn Writer, mut position: Position) -> Result<Durable> {
        self.spill().await?;
        // The changes that are read again bring the values back.
        let goes_back = self.committed.cursors.iter().any(|(split, at)| position.offset(split) < Some(at.offset));
        self.is_incomplete &= !goes_back;
        let state = KeptRows {
            files: self.files.iter().map(|file| file.number).collect(),
            next_file: self.next_file,
            is_incomplete: self.is_incomplete || !self.buffer.is_empty(),
        };
        match state == KeptRows::default() {
            true => position.notes.kept_rows.remove(self.name),
            false => position.notes.kept_rows.insert(self.name.to_owned(), state),
        };
        let durable = writer.commit(Buffered::new(position)).await?;
        self.committed = durable.position().clone();
        let obsolete = std::mem::take(&mut self.obsolete);
        if let Some(folder) = self.folder.as_ref().filter(|_| !obsolete.is_empty()) {
            Storage::run(folder, move |storage| obsolete.iter().try_for_each(|&it| storage.delete(&file::name(it))))
                .await?;
        }
        Ok(durable)
    }

    fn files_may_have(&self, key: &str) -> bool {
        self.files.iter().any(|file| file.may_have(key))
    }

    fn set(&mut self, key: &str, value: Option<Vec<u8>>) {
        self.buffer_bytes += size_of_entry(key, &value);
        if let Some(earlier) = self.buffer.insert(key.to_owned(), value) {
            self.buffer_bytes -= size_of_entry(key, &earlier);
        }
    }

    fn take_number(&mut self) -> u64 {
        self.next_file += 1;
        self.next_file - 1
    }

    async fn write(
        &mut self,
        entries: BTreeMap<String, Option<Vec<u8>>>,
        is_ahead: bool,
    ) -> Result<Option<Arc<RowFile>>> {
        let Some(folder) = self.folder.clone().filter(|_| !entries.is_empty()) else { return Ok(None) };
        let number = self.take_number();
        let bytes = entries.iter().map(|(key, value)| size_of_entry(key, value) as u64).sum();
        let plan = file::Plan { number, is_ahead, entries: entries.len() as u64, bytes };
        let entries = entries.into_iter().map(Ok::<Entry, Error>);
        Ok(Storage::run(&folder, move |storage| file::write(&storage, plan, entries)).await?.map(Arc::new))
    }
}

fn size_of_entry(key: &str, value: &Option<Vec<u8>>) -> usize {
    key.len() + value.as_ref().map_or(0, Vec::len) + BYTES_PER_ENTRY
}

/// Returns the files of a commit that are there, and then those that were saved ahead of the next. Deletes all others.
fn recover(storage: &Storage, state: &KeptRows) -> Result<Vec<Arc<RowFile>>> {
    let listing = storage.list("")?.files;
    let sizes = BTreeMap::from_iter(listing.iter().filter_map(|it| Some((file::number_in(&it.name)?, it.size))));
    storage.delete_unfinished("", |_| true)?;
    let committed = state.files.iter().filter_map(|number| Some((*number, *sizes.get(number)?)));
    let mut files = committed.map(|(number, size)| RowFile::open(storage, number, size)).collect::<Result<Vec<_>>>()?;
    for (&number, &size) in sizes.iter().filter(|(number, _)| !state.files.contains(number)) {
        let later = (number >= state.next_file).then(|| RowFile::open(storage, number, size)).transpose()?;
        match later.filter(|file| file.is_ahead()) {
            Some(file) => files.push(file),
            None => storage.delete(&file::name(number))?,
        }
    }
    Ok(files.into_iter().map(Arc::new).collect())
}
