//! Tells the engine what rows hold, for the values that a source leaves out.

use std::collections::{BTreeSet, HashMap};

use anabranch_api::{ChangeBatch, Lookup, Result, RowValues};
use anabranch_client_hbase::{Column, Row, StoredCell};
use async_trait::async_trait;
use bytes::Bytes;

use super::{HBaseWriter, encode::Encoded, pipeline::Pipeline};
use crate::format::{
    layout::{Layout, Slot},
    rows::decode_page,
};

/// By row key and slot.
type Cells = HashMap<(Bytes, usize), StoredCell>;

#[async_trait]
impl Lookup for HBaseWriter {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let pipeline = self.pipeline.clone().lock_owned().await;
        let (admitted, encoded) = self.encode(batch, &pipeline.state.record)?;
        let layout = &admitted.layout.into_owned();
        let mut columns_slots = layout.columns();
        columns_slots.retain(|slots| columns.contains(&layout.slots[slots[0]].column));
        let keys = sorted_keys(&encoded, rows);
        let current = self.current_cells(&pipeline, &keys, &columns_slots.concat(), layout, true).await?;
        self.old_copies.load(&keys).await?;

        let mut found = vec![RowValues::new(); rows.len()];
        for slots in columns_slots {
            let of_column = slots.iter().map(|&slot| layout.slots[slot].clone());
            let one_column = Layout { key: layout.key.clone(), slots: of_column.collect(), placeholder_family: None };
            for (&row, values) in rows.iter().zip(&mut found) {
                let key = Bytes::copy_from_slice(encoded.key(row));
                let cell = |&slot: &usize| {
                    let current = current.get(&(key.clone(), slot));
                    self.old_copies.choose(batch, row, &key, &layout.slots[slot].cell(), current)
                };
                let Some(cells) = slots.iter().map(cell).collect() else { continue };
                // A cell that another program has filled with something else is as good as none.
                let decoded = decode_page(&[Row { key, cells }], &one_column, &pipeline.state.record.format).ok();
                let value = decoded.and_then(|decoded| decoded.columns().last().cloned());
                values.extend(value.map(|value| (one_column.slots[0].column.clone(), value)));
            }
        }
        Ok(found)
    }

    async fn can_keep(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        // A cell that is kept would expire before the rest of its row.
        if self.cells_expire || self.info.is_none() {
            return Ok(vec![false; rows.len()]);
        }
        // Without copies, a replay cannot tell a row that never was from one that a later change has deleted.
        if self.is_replay && self.table.settings.deleted_values_bytes == 0 {
            return Ok(vec![true; rows.len()]);
        }
        let pipeline = self.pipeline.lock().await;
        let (admitted, encoded) = self.encode(batch, &pipeline.state.record)?;
        let slots = Vec::from_iter(BTreeSet::from_iter(rows.iter().flat_map(|&row| encoded.kept_slots(row))));
        let current =
            self.current_cells(&pipeline, &sorted_keys(&encoded, rows), &slots, &admitted.layout, false).await?;
        let has_cells = |&row: &usize| {
            let key = Bytes::copy_from_slice(encoded.key(row));
            let mut slots = encoded.kept_slots(row).peekable();
            slots.peek().is_some() && slots.all(|slot| current.contains_key(&(key.clone(), slot)))
        };
        Ok(rows.iter().map(has_cells).collect())
    }
}

impl HBaseWriter {
    /// What these rows will have in these slots once all that was accepted has been flushed. Unless `with_values`, the
    /// cells are empty.
    async fn current_cells(
        &self,
        pipeline: &Pipeline,
        keys: &[&[u8]],
        slots: &[usize],
        layout: &Layout,
        with_values: bool,
    ) -> Result<Cells> {
        let mut cells = Cells::new();
        if self.info.is_none() || slots.is_empty() {
            return Ok(cells);
        }
        let columns: Vec<_> = layout.slots.iter().map(Slot::cell).collect();
        let cell = |slot: usize, timestamp, value: &[u8]| {
            let Column { family, qualifier } = columns[slot].clone();
            let value = if with_values { Bytes::copy_from_slice(value) } else { Bytes::new() };
            StoredCell { family, qualifier: qualifier.unwrap_or_default(), timestamp, value }
        };
        // These are taken before the read, since a flush that ends in between must be in one or the other.
        let unconfirmed = pipeline.unconfirmed()?;
        let wanted: Vec<_> = slots.iter().map(|&slot| columns[slot].clone()).collect();
        let mut rest = keys;
        while let Some(keys) = self.table.lookups.take(&mut rest) {
            for row in self.table.look_up(keys, &wanted).await? {
                let key = Bytes::copy_from_slice(&row.key);
                for (&slot, stored) in slots.iter().filter_map(|slot| Some((slot, row.cell(&columns[*slot])?))) {
                    cells.insert((key.clone(), slot), cell(slot, stored.timestamp, &stored.value));
                }
            }
        }
        // Any timestamp will do that lies after the last checkpoint and before the next flush.
        let timestamp = pipeline.clock.last_ms() + 1;
        for buffer in unconfirmed.iter().map(|buffer| &**buffer).chain([&pipeline.buffer]) {
            for outcome in keys.iter().filter_map(|key| buffer.get(key)) {
                let key = Bytes::copy_from_slice(outcome.key());
                if outcome.is_deleted() {
                    slots.iter().for_each(|&slot| drop(cells.remove(&(key.clone(), slot))));
                }
                for (slot, value) in outcome.cells().map(|(slot, value)| (slot as usize, value)) {
                    if slots.contains(&slot) {
                        cells.insert((key.clone(), slot), cell(slot, timestamp, value));
                    }
                }
            }
        }
        Ok(cells)
    }
}

fn sorted_keys<'a>(encoded: &'a Encoded, rows: &[usize]) -> Vec<&'a [u8]> {
    Vec::from_iter(BTreeSet::from_iter(rows.iter().map(|&row| encoded.key(row))))
}
