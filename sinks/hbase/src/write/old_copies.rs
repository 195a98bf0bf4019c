//! Reads the copies of deleted rows that this sink made by itself in version 0.1.0, before the engine did.
//!
//! They serve a change of key that the upgrade has cut in two, and a replay after the old program was killed. The
//! engine removes the files once they are a day old.

use std::{collections::HashMap, ops::RangeInclusive};

use anabranch_api::{ChangeBatch, Location, Op, Position, RecordId, Result, Split, blocking, envelope::Envelope};
use anabranch_client_hbase::{Column, Row, StoredCell, decode_rows};
use anabranch_storage::Storage;
use bytes::Bytes;

/// The body of a file is a cell block.
const ENVELOPE: Envelope =
    Envelope::new(1).with_repair_hint("delete it; a record that needs one of its values is then a bad record");
const TITLE: &str = "anabranch deleted values";

pub(super) struct OldCopies {
    storage: Storage,
    /// The oldest comes first. Each is a number.
    files: Vec<String>,
    /// Where the writer began.
    position: Position,
    /// The timestamps of what crashed writers wrote past their position. To a replay, such a value is from the future.
    crashes_ms: Vec<RangeInclusive<i64>>,
    /// The copies of the keys in the last look-up, the oldest first.
    loaded: HashMap<Bytes, Vec<OldCopy>>,
    /// The insert that has asked for each former key. Any other row that has had the key is newer than the copies.
    asked_by: HashMap<Bytes, RecordId>,
}

struct OldCopy {
    cells: Vec<StoredCell>,
    /// The delete for which the row was copied. The first files name none, and hold every long row that was deleted.
    delete: Option<RecordId>,
    /// The row goes on under another key.
    is_moved: bool,
}

impl OldCopies {
    pub(super) async fn open(
        state: &Location,
        position: Position,
        crashes_ms: Vec<RangeInclusive<i64>>,
    ) -> Result<Self> {
        let storage = Storage::new(&state.child("deleted"))?;
        let folder = storage.clone();
        let listed = blocking(move || folder.list("")).await?.files.into_iter().map(|file| file.name);
        let mut files: Vec<_> = listed.filter(|name| name.parse::<u64>().is_ok()).collect();
        files.sort();
        Ok(Self { storage, files, position, crashes_ms, loaded: HashMap::new(), asked_by: HashMap::new() })
    }

    /// Reads the copies of `keys`, which are sorted, for the calls of [`Self::choose`] that follow.
    pub(super) async fn load(&mut self, keys: &[&[u8]]) -> Result<()> {
        self.loaded.clear();
        for name in std::mem::take(&mut self.files) {
            let storage = self.storage.clone();
            let path = name.clone();
            let Some(content) = blocking(move || storage.get_if_present(&path)).await? else { continue };
            let path = self.storage.full_path(&name);
            let block = content.slice_ref(ENVELOPE.unseal_bytes(&path, TITLE, &content)?);
            let copies = decode_block(block).ok_or_else(|| ENVELOPE.damaged(&path, "a copy in it cannot be read"))?;
            for (key, copy) in copies.into_iter().filter(|(key, _)| keys.binary_search(&&key[..]).is_ok()) {
                self.loaded.entry(key).or_default().push(copy);
            }
            self.files.push(name);
        }
        Ok(())
    }

    /// The cell that `key` had in `column` when the source made a row of the batch. The table has `current` there.
    pub(super) fn choose(
        &mut self,
        batch: &ChangeBatch,
        row: usize,
        key: &Bytes,
        column: &Column,
        current: Option<&StoredCell>,
    ) -> Option<StoredCell> {
        let Some(copies) = self.loaded.get(key) else { return current.cloned() };
        let record = batch.record(row);
        let is_former_key = batch.ops[row] == Op::FormerKey;
        if is_former_key {
            self.asked_by.entry(Bytes::copy_from_slice(key)).or_insert_with(|| record.clone());
        }
        let cells_of = |is_chosen: &dyn Fn(&OldCopy) -> bool| {
            let cells = copies.iter().filter(|copy| is_chosen(copy)).flat_map(|copy| &copy.cells);
            Vec::from_iter(cells.filter(|cell| cell.is_of(column)))
        };
        if let Some(&first) = cells_of(&|copy| copy.delete.as_ref() == Some(&record)).first() {
            return Some(first.clone());
        }
        if self.asked_by.get(key).is_some_and(|asker| *asker != record) {
            return current.cloned();
        }
        let is_committed = |delete: &RecordId| self.position.offset(&delete.split) > Some(delete.offset);
        let waiting = cells_of(&|copy| is_former_key && copy.is_moved && copy.delete.iter().all(is_committed));
        let newest_first = current.into_iter().chain(cells_of(&|_| true).into_iter().rev());
        let is_from_future = |cell: &&StoredCell| self.crashes_ms.iter().any(|crash| crash.contains(&cell.timestamp));
        waiting.last().copied().or_else(|| newest_first.min_by_key(is_from_future)).cloned()
    }
}

/// Returns `None` if the block is damaged.
fn decode_block(block: Bytes) -> Option<Vec<(Bytes, OldCopy)>> {
    // A cell without a family ends a copy, and names its delete.
    let is_end = |cell: &StoredCell| cell.family.is_empty();
    let mut copies = Vec::new();
    for Row { key, cells } in decode_rows(block)? {
        for cells in cells.split_inclusive(is_end) {
            let mut copy = OldCopy { cells: cells.to_vec(), delete: None, is_moved: false };
            if let Some(end) = copy.cells.pop_if(|cell| is_end(cell)) {
                let (&is_moved, rest) = end.value.split_first()?;
                let (&partition, stream) = rest.split_first_chunk()?;
                let stream = str::from_utf8(stream).ok()?.into();
                let split = Split { stream, partition: u32::from_be_bytes(partition) };
                copy.delete = Some(RecordId { split, offset: end.timestamp as u64 });
                copy.is_moved = is_moved != 0;
            }
            copies.push((key.clone(), copy));
        }
    }
    Some(copies)
}
