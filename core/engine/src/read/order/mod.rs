//! Puts the records of splits that run side by side, as Kafka's partitions do, in the order of their source.
//!
//! Usually a key has all its changes in one split, and any order of splits will do. That is not so after partitions
//! were added, at a change of key, and at a truncate. Such records, which concern another split, are called *stray*.
//! To order them, each event is held until the other splits have been read up to its time. That costs next to nothing,
//! because keys are compared and events are cut only around stray records.
//!
//! A record can still come too late, since a split may look idle while the record is on its way. The watermarks in a
//! position and the keys of recent records show that. A late record is left out if a later one has replaced it.
//! Otherwise it is reported to the lanes, which go back to its time in all splits and read on from there in order.

mod change;
mod compare;
mod file_order;
mod held;
mod item;
mod marks;
mod table;
mod watch;

use std::collections::{BTreeMap, VecDeque};

use anabranch_api::{
    Error, Event, Reader, Result, TableId,
    memory::lead_bytes,
    order::{Horizon, Order},
};

use self::table::TableOrder;
pub(crate) use self::{
    file_order::{FileOrder, came_in_order},
    item::{Cause, Item, LateRecord, Reach, Summary},
    marks::Marked,
    table::OrderNeeds,
};

/// What one remembered key takes, in both generations together.
const BYTES_PER_KEY: usize = 256;
const FEWEST_KEYS: usize = 1024;

/// A reader whose events are in order.
pub(crate) struct OrderedReader {
    reader: Box<dyn Reader>,
    tables: BTreeMap<TableId, TableOrder>,
    ready: VecDeque<Item>,
    held_bytes: usize,
    most_bytes: usize,
    /// How much of a bounded read is done, counting the events that are still held.
    pub(crate) fraction_done: Option<f64>,
    /// How the read has ended.
    end: Option<Result<()>>,
}

impl OrderedReader {
    /// `reader_bytes` is the memory that `reader` was given.
    pub(crate) fn new(reader: Box<dyn Reader>, tables: BTreeMap<TableId, OrderNeeds>, reader_bytes: usize) -> Self {
        let most_keys = (reader_bytes / 4 / BYTES_PER_KEY / tables.len().max(1)).max(FEWEST_KEYS);
        let tables = tables.into_iter().map(|(id, needs)| (id, TableOrder::new(id, needs, most_keys))).collect();
        // An event keeps its undecoded records beside its rows.
        let most_bytes = 4 * lead_bytes(reader_bytes);
        Self { reader, tables, ready: VecDeque::new(), held_bytes: 0, most_bytes, fraction_done: None, end: None }
    }

    fn push(&mut self, mut event: Event) -> Result<()> {
        self.fraction_done = event.fraction_done;
        let Some(table) = self.tables.get_mut(&event.table) else {
            self.ready.push_back(Item::Event(Box::new(event), None));
            return Ok(());
        };
        self.held_bytes -= table.held_bytes;
        match std::mem::take(&mut event.order) {
            Order::Timed(timing) => table.push(event, Some(*timing), &mut self.ready)?,
            Order::Reached(horizon) => table.reach(horizon, &mut self.ready)?,
            _ if table.holds(&event.split) => table.push(event, None, &mut self.ready)?,
            _ => self.ready.push_back(Item::Event(Box::new(event), None)),
        }
        self.held_bytes += table.held_bytes;
        // This much is held only if the times of records do not rise. Releasing early is safe, since a record that
        // should have gone first is then reported as late.
        if self.held_bytes > self.most_bytes
            && let Some(largest) = self.tables.values_mut().max_by_key(|table| table.held_bytes)
        {
            self.held_bytes -= largest.held_bytes;
            largest.release(Horizon::END, &mut self.ready)?;
        }
        Ok(())
    }

    fn finish(&mut self, error: Option<&Error>) -> Result<()> {
        self.tables.values_mut().try_for_each(|table| match error.map(Error::record) {
            None => table.release(Horizon::END, &mut self.ready),
            // What came before a bad record is committed.
            Some(Some(record)) => table.hurry(&record.split, &mut self.ready),
            Some(None) => Ok(()),
        })
    }

    /// As [`Reader::next`], and like that not safe to cancel.
    pub(crate) async fn next(&mut self) -> Result<Option<Item>> {
        loop {
            if let Some(item) = self.ready.pop_front() {
                return Ok(Some(item));
            }
            if let Some(end) = &self.end {
                return end.clone().map(|()| None);
            }
            match self.reader.next().await {
                Ok(Some(event)) => self.push(event)?,
                end => {
                    self.finish(end.as_ref().err())?;
                    self.end = Some(end.map(drop));
                }
            }
        }
    }
}
