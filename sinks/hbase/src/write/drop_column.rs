//! Removes a column's cells from every row.

use anabranch_api::{Error, Result};
use anabranch_client_hbase::{Cell, Mutation, MutationKind, Row};

use super::pipeline::Pipeline;
use crate::{format::layout::Slot, table::pages::Pages};

const PAGE_BYTES: usize = 1 << 20;

impl Pipeline {
    /// The column is removed from the layout last, so that a crash leaves no cell that a later delete would miss.
    pub(super) async fn drop_column(&mut self, name: &str) -> Result<()> {
        self.drain().await?;
        // A sampled row may have no other cells than the dropped ones, so the samples are checked now and then
        // discarded.
        self.check_table().await?;
        self.new_samples.clear();
        self.update(|record, _| record.sampled_writes.clear()).await?;
        let table = self.table.clone();
        let layout = self.state.record.layout.clone();
        let dropped: Vec<_> = layout.slots.iter().filter(|slot| slot.column == name).map(Slot::cell).collect();
        let markers: Vec<_> = dropped.iter().map(|column| Cell { column, value: &[] }).collect();
        let count_dropped = |row: &Row| dropped.iter().filter(|column| row.cell(column).is_some()).count();
        let mut pages = Pages::new(&table, layout.cells(), PAGE_BYTES);
        while let Some(rows) = pages.next().await? {
            let would_vanish = |row: &Row| count_dropped(row) == row.cells.len();
            if self.state.record.layout.placeholder_family.is_none() && rows.iter().any(would_vanish) {
                let mut layout = layout.clone();
                layout.add_placeholder(&table.settings.mapping).map_err(Error::failed)?;
                self.update(|record, _| record.layout = layout).await?;
            }
            let timestamp = self.next_timestamp().await?;
            let placeholder = self.state.record.layout.placeholder();
            let placeholder = Vec::from_iter(placeholder.iter().map(|column| Cell { column, value: &[] }));
            let puts = rows.iter().filter(|row| would_vanish(row)).map(|row| (row, MutationKind::Put, &placeholder));
            let deletes =
                rows.iter().filter(|row| count_dropped(row) > 0).map(|row| (row, MutationKind::Delete, &markers));
            for step in [puts.collect::<Vec<_>>(), deletes.collect()] {
                let step: Vec<_> = step
                    .into_iter()
                    .map(|(row, kind, cells)| Mutation { row: &row.key, kind, timestamp, cells })
                    .collect();
                table.apply(&step).await?;
            }
        }
        self.update(|record, _| record.layout.slots.retain(|slot| slot.column != name)).await
    }
}
