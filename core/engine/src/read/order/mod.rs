//! Puts the records of splits that run side by side, as Kafka's partitions do, in the order of their source.
//!
//! Usually a key has all its changes in one split, and any order of splits will do. It does not after partitions were
//! added, at a change of key, and at a truncate. So an event is held until the other splits have been read up to its
//! time. That costs next to nothing: keys are compared, and events cut, only around such *stray* records.
//!
//! A record can still come too late, since a split may look idle while the record is on its way. The *marks* in a
//! position, and the keys of recent records, show that. Such a record is left out if a later one has replaced it.
//! Otherwise the sink goes back to its time in all splits, and reads on from there in order.

mod change;
mod held;
mod table;
mod watch;

use std::collections::{BTreeMap, VecDeque};

use anabranch_api::{
    Error, Event, MergeRule, Position, Reader, Result, TableId, TableSpec,
    order::{Horizon, Order, lead_bytes},
};
use async_trait::async_trait;

use self::table::TableOrder;

/// What one remembered key takes, in both generations together.
const BYTES_PER_KEY: usize = 256;
const FEWEST_KEYS: usize = 1024;

/// What the sinks of one table need of its order.
pub(crate) struct Served {
    /// With the source's names. Empty if no sink heeds the order of a key's changes.
    pub(crate) key: Vec<String>,
    /// All of them keep a key's last change, so none needs a change that a later one has replaced.
    pub(crate) may_leave_out: bool,
    /// How far each sink has come.
    pub(crate) positions: Vec<(usize, Position)>,
}

impl Served {
    pub(crate) fn new<'a>(table: &TableSpec, rules: impl Iterator<Item = &'a MergeRule> + Clone) -> Self {
        let keeps_last = |rule: &MergeRule| *rule == MergeRule::Last;
        let is_keyed = rules.clone().any(MergeRule::heeds_order);
        Self {
            key: if is_keyed { table.key.clone() } else { Vec::new() },
            may_leave_out: { rules }.all(keeps_last),
            positions: Vec::new(),
        }
    }
}

/// A reader whose events are in order.
pub(crate) struct Ordered {
    reader: Box<dyn Reader>,
    tables: BTreeMap<TableId, TableOrder>,
    ready: VecDeque<Event>,
    held_bytes: usize,
    most_bytes: usize,
    /// How the read has ended.
    end: Option<Result<()>>,
}

impl Ordered {
    /// `reader_bytes` is the memory that `reader` was given.
    pub(crate) fn new(reader: Box<dyn Reader>, tables: BTreeMap<TableId, Served>, reader_bytes: usize) -> Self {
        let most_keys = (reader_bytes / 4 / BYTES_PER_KEY / tables.len().max(1)).max(FEWEST_KEYS);
        let tables = tables.into_iter().map(|(id, served)| (id, TableOrder::new(id, served, most_keys))).collect();
        // An event keeps its undecoded records beside its rows.
        let most_bytes = 4 * lead_bytes(reader_bytes);
        Self { reader, tables, ready: VecDeque::new(), held_bytes: 0, most_bytes, end: None }
    }

    fn push(&mut self, mut event: Event) -> Result<()> {
        let Some(table) = self.tables.get_mut(&event.table) else {
            self.ready.push_back(event);
            return Ok(());
        };
        self.held_bytes -= table.held_bytes;
        match std::mem::take(&mut event.order) {
            Order::Timed(timing) => table.push(event, Some(*timing), &mut self.ready)?,
            Order::Reached(horizon) => table.reach(horizon, &mut self.ready)?,
            _ if table.holds(&event.split) => table.push(event, None, &mut self.ready)?,
            _ => self.ready.push_back(event),
        }
        self.held_bytes += table.held_bytes;
        // Only times that do not rise get here. What arrives after its turn is then found to be late.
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
}

#[async_trait]
impl Reader for Ordered {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if let Some(event) = self.ready.pop_front() {
                return Ok(Some(event));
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

    fn fraction_done(&self) -> Option<f64> {
        self.reader.fraction_done()
    }
}
