//! Decides which deleted rows are copied, and when a copy has served its purpose.
//!
//! A row is copied in two cases. If it goes on under another key, the insert of that key may leave out long values.
//! And if an update has left out one of its values since the last checkpoint, a replay of that update needs the value.

use std::collections::BTreeSet;

use anabranch_api::{ChangeBatch, Op, Position, Result};
use anabranch_client_hbase::{Row, StoredCell};
use arrow_schema::DataType;
use bytes::Bytes;
use foldhash::HashSet;

use super::{
    copy::{Cause, RowCopy},
    deleted::key_hash,
    encode::Encoded,
    history::{History, Known, current},
    pipeline::Pipeline,
};
use crate::format::layout::Slot;

const FILE_BYTES: usize = 4 << 20;
const MAX_RELIED_ON: usize = 200_000;

/// The keys whose stored values a change has needed since the last checkpoint. When full, it stands for every key.
#[derive(Default)]
pub(super) struct ReliedOn(HashSet<u64>);

impl ReliedOn {
    fn add(&mut self, key: &[u8]) {
        if self.0.len() < MAX_RELIED_ON {
            self.0.insert(key_hash(key));
        }
    }

    fn contains(&self, key: &[u8]) -> bool {
        self.0.len() == MAX_RELIED_ON || self.0.contains(&key_hash(key))
    }
}

impl History {
    /// Called for each accepted batch, before its changes are buffered.
    pub(super) async fn keep_what_is_needed(
        &mut self,
        batch: &ChangeBatch,
        encoded: &Encoded,
        pipeline: &Pipeline,
    ) -> Result<()> {
        self.deleted.pass(batch);
        let is_plain = batch.moved.is_empty() && batch.unchanged.is_empty() && !batch.ops.contains(&Op::FormerKey);
        if (is_plain && self.relied_on.0.is_empty()) || pipeline.table.settings.deleted_values_bytes == 0 {
            return Ok(());
        }
        let mut copied = Vec::new();
        for (row, op) in batch.ops.iter().enumerate() {
            let key = encoded.key(row);
            match op {
                Op::Upsert if batch.unchanged.iter().any(|marks| marks.rows.value(row)) => {
                    let has_former_key = batch.ops.get(row + 1) == Some(&Op::FormerKey);
                    self.relied_on.add(encoded.key(row + usize::from(has_former_key)));
                }
                Op::FormerKey => self.deleted.release(key),
                Op::Delete if batch.moved.binary_search(&row).is_ok() => {
                    self.deleted.retain(key, batch.record(row));
                    copied.push(row);
                }
                Op::Delete if self.relied_on.contains(key) => copied.push(row),
                Op::Upsert | Op::Delete => {}
            }
        }
        self.copy(batch, &copied, encoded, pipeline).await
    }

    pub(super) async fn committed(&mut self, position: &Position) -> Result<()> {
        self.relied_on = ReliedOn::default();
        self.deleted.committed(position).await
    }

    /// Stores the values that can be left out, as the rows have them when these deletes of the batch come.
    async fn copy(
        &mut self,
        batch: &ChangeBatch,
        deletes: &[usize],
        encoded: &Encoded,
        pipeline: &Pipeline,
    ) -> Result<()> {
        let Some(&last) = deletes.last() else { return Ok(()) };
        let may_be_long =
            |slot: &Slot| slot.data_type.is_nested() || matches!(slot.data_type, DataType::Utf8 | DataType::Binary);
        let layout = &pipeline.state.record.layout;
        let slots: Vec<_> = (0..layout.slots.len()).filter(|&slot| may_be_long(&layout.slots[slot])).collect();
        if slots.is_empty() {
            return Ok(());
        }
        let keys = Vec::from_iter(deletes.iter().map(|&row| encoded.key(row)).collect::<BTreeSet<_>>());
        let (columns, timestamp, mut block) = (&pipeline.columns.slots, pipeline.clock.last_ms() + 1, Vec::new());
        let mut rest = &keys[..];
        while let Some(keys) = pipeline.table.lookups.take(&mut rest) {
            let mut values = current(pipeline, keys, &slots, columns).await?;
            for row in (0..=last).filter(|&row| keys.binary_search(&encoded.key(row)).is_ok()) {
                let (key, mut cells) = (Bytes::copy_from_slice(encoded.key(row)), Vec::new());
                for &slot in &slots {
                    if let Some(value) = encoded.value(&encoded.entries(row)[slot]) {
                        values.insert((key.clone(), slot), Known { value: Bytes::copy_from_slice(value), timestamp });
                    } else if deletes.binary_search(&row).is_ok()
                        && let Some(Known { value, timestamp }) = values.remove(&(key.clone(), slot))
                    {
                        let (family, qualifier) =
                            (columns[slot].family.clone(), columns[slot].qualifier.clone().unwrap_or_default());
                        cells.push(StoredCell { family, qualifier, timestamp, value });
                    }
                }
                if !cells.is_empty() {
                    RowCopy { row: Row { key, cells }, cause: Some(Cause::of(batch, row)) }.encode(&mut block);
                }
                if block.len() >= FILE_BYTES {
                    self.deleted.add(&std::mem::take(&mut block)).await?;
                }
            }
        }
        if block.is_empty() { Ok(()) } else { self.deleted.add(&block).await }
    }
}
