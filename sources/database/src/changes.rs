//! Gathers what a database's log says into the next entry of the journal.

use std::{
    collections::{BTreeMap, btree_map},
    sync::Arc,
};

use anabranch_api::{Entry, Error, Result, Split, Step, TableChange, TableId};
use jiff::Timestamp;

use crate::{Layout, Rows};

/// What a step takes apart from its rows.
const STEP_BYTES: usize = 256;

/// The rows of one table share a batch for as long as they have one layout, and no other step comes between them.
#[derive(Default)]
pub struct Changes {
    entry: Entry,
    open: BTreeMap<TableId, Rows>,
    bytes: usize,
}

impl Changes {
    /// About the memory that the entry takes so far.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    pub fn is_empty(&self) -> bool {
        self.open.is_empty() && self.entry.steps.is_empty() && self.entry.notes.is_empty()
    }

    /// Lets `push` add whole rows to a table.
    #[inline]
    pub fn add_rows<T>(
        &mut self,
        table: TableId,
        layout: &Arc<Layout>,
        push: impl FnOnce(&mut Rows) -> T,
    ) -> Result<T> {
        if self.open.get(&table).is_some_and(|rows| !Arc::ptr_eq(rows.layout(), layout)) {
            self.close(table)?;
        }
        let rows = match self.open.entry(table) {
            btree_map::Entry::Occupied(open) => open.into_mut(),
            btree_map::Entry::Vacant(place) => {
                self.bytes += STEP_BYTES * (1 + layout.columns.len());
                place.insert(Rows::new(layout.clone()))
            }
        };
        let before = rows.bytes();
        let outcome = push(rows);
        self.bytes += rows.bytes() - before;
        Ok(outcome)
    }

    pub fn change_table(&mut self, table: TableId, change: TableChange) -> Result<()> {
        self.add_step(table, Step::Table { offset: 0, change })
    }

    /// Stops the table here. Only a resync gets a sink past this, so the error's hint should say that.
    pub fn stop_table(&mut self, table: TableId, error: Error) -> Result<()> {
        self.add_step(table, Step::Stop { offset: 0, error })
    }

    /// Replaces what the source [remembers](Entry::notes) of a table.
    pub fn set_note(&mut self, table: TableId, note: String) {
        self.bytes += note.len();
        self.entry.notes.push((table, note));
    }

    /// Says when the transaction whose changes come next was committed.
    pub fn begin_transaction(&mut self, time_ms: i64) {
        if self.is_empty() {
            self.entry.made_at = Timestamp::from_millisecond(time_ms).ok();
        }
    }

    /// Hands out all that has been gathered.
    pub fn take(&mut self, is_within_transaction: bool) -> Result<Entry> {
        while let Some(&table) = self.open.keys().next() {
            self.close(table)?;
        }
        let entry = std::mem::take(&mut self.entry);
        self.entry.made_at = entry.made_at.filter(|_| is_within_transaction);
        self.bytes = 0;
        Ok(Entry { is_within_transaction, ..entry })
    }

    fn add_step(&mut self, table: TableId, step: Step) -> Result<()> {
        self.close(table)?;
        self.entry.steps.push((table, step));
        self.bytes += STEP_BYTES;
        Ok(())
    }

    fn close(&mut self, table: TableId) -> Result<()> {
        if let Some(rows) = self.open.remove(&table) {
            self.entry.steps.extend(rows.finish(&Split::default(), 0)?.into_iter().map(|step| (table, step)));
        }
        Ok(())
    }
}
