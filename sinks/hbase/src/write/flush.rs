//! Sends one sealed buffer to HBase.

use std::sync::{Arc, Weak};

use anabranch_api::{Error, Result};
use anabranch_client_hbase::{Cell, Column, Mutation, MutationKind};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::buffer::{Buffer, Outcome};
use crate::{checkpoint::Record, config::DeleteScope, settings::Settings, table::HBaseTable};

/// The slot of the cell that a row gets if it has no other.
pub(super) const PLACEHOLDER: u32 = u32::MAX;

/// The layout as a flush needs it.
pub(super) struct Columns {
    pub(super) slots: Vec<Column>,
    pub(super) placeholder: Option<Column>,
    /// The columns or families that a delete covers.
    pub(super) deleted: Vec<Column>,
}

impl Columns {
    pub(super) fn new(record: &Record, settings: &Settings) -> Self {
        let layout = &record.layout;
        let scope =
            settings.delete_scope.unwrap_or(if record.is_own { DeleteScope::Families } else { DeleteScope::Columns });
        let deleted = match scope {
            DeleteScope::Columns => layout.cells(),
            DeleteScope::Families => layout.whole_families(&settings.mapping),
        };
        Self {
            slots: layout.slots.iter().map(|slot| slot.cell()).collect(),
            placeholder: layout.placeholder(),
            deleted,
        }
    }

    pub(super) fn of(&self, slot: u32) -> Option<&Column> {
        if slot == PLACEHOLDER { self.placeholder.as_ref() } else { self.slots.get(slot as usize) }
    }
}

/// A flush that is under way, as later flushes and look-ups see it.
#[derive(Clone)]
pub(super) struct InFlight {
    /// It is dropped once HBase has acknowledged all of it, or the flush has failed.
    pub(super) buffer: Weak<Buffer>,
    pub(super) ended: CancellationToken,
    pub(super) memory_bytes: usize,
}

/// The first error of a writer's work in the background.
pub(super) type Failure = watch::Sender<Option<Error>>;

pub(super) fn fail(failure: &Failure, error: Error) {
    failure.send_modify(|first| _ = first.get_or_insert(error));
}

pub(super) fn check(failure: &Failure) -> Result<()> {
    failure.borrow().clone().map_or(Ok(()), Err)
}

pub(super) struct Flush {
    pub(super) table: Arc<HBaseTable>,
    pub(super) columns: Arc<Columns>,
    pub(super) buffer: Arc<Buffer>,
    /// The timestamp of its puts. Its deletes have the one before, so that they hide all earlier puts and none of
    /// these.
    pub(super) timestamp: i64,
    pub(super) earlier: Vec<InFlight>,
    pub(super) failure: Failure,
}

impl Flush {
    pub(super) async fn run(self, ended: CancellationToken) {
        let _signal = ended.drop_guard();
        if let Err(error) = self.send_in_order().await {
            fail(&self.failure, error);
        }
    }

    /// Timestamps alone would order a row's changes, if compaction did not forget delete markers: a put that is still
    /// being retried could then bring a deleted row back. So a row waits for the earlier flushes that have it.
    async fn send_in_order(&self) -> Result<()> {
        let mut free = self.buffer.sorted();
        let mut held = Vec::new();
        let mut awaited = Vec::new();
        for flight in &self.earlier {
            let Some(buffer) = flight.buffer.upgrade() else { continue };
            let was_held = held.iter().any(|&row| buffer.shares_row(row));
            let count = held.len();
            held.extend(free.extract_if(.., |row| buffer.shares_row(*row)));
            awaited.extend((was_held || held.len() > count).then_some(&flight.ended));
        }
        held.sort_unstable_by_key(|row| row.key());
        self.send(&free).await?;
        for ended in awaited {
            ended.cancelled().await;
        }
        self.send(&held).await
    }

    async fn send(&self, rows: &[Outcome<'_>]) -> Result<()> {
        check(&self.failure)?;
        let markers: Vec<_> = self.columns.deleted.iter().map(|column| Cell { column, value: &[] }).collect();
        let mut cells = Vec::with_capacity(rows.iter().map(|row| row.cells().len()).sum());
        for (slot, value) in rows.iter().flat_map(|row| row.cells()) {
            cells.push(Cell {
                column: self.columns.of(slot).ok_or_else(|| Error::internal("a cell has no column"))?,
                value,
            });
        }
        let mut mutations = Vec::with_capacity(rows.len());
        let mut rest = &cells[..];
        for outcome in rows {
            let row = outcome.key();
            let cells = rest.split_off(..outcome.cells().len()).unwrap_or_default();
            if !cells.is_empty() {
                mutations.push(Mutation { row, kind: MutationKind::Put, timestamp: self.timestamp, cells });
            }
            if outcome.is_deleted() && !markers.is_empty() {
                mutations.push(Mutation {
                    row,
                    kind: MutationKind::Delete,
                    timestamp: self.timestamp - 1,
                    cells: &markers,
                });
            }
        }
        self.table.apply(&mutations).await
    }
}
