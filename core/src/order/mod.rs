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
mod marks;
mod stamp;
mod table;
mod watch;

use std::collections::{BTreeMap, VecDeque};

use async_trait::async_trait;

pub(crate) use self::marks::{Mark, Marks, Reach};
pub use self::stamp::{Act, Horizon, Place, Stamp, Stamps, Timing};
use self::table::TableOrder;
use crate::{Error, Event, MergeRule, Position, Reader, RecordId, Result, Split, TableId, TableSpec};

/// What one remembered key takes, in both generations together.
const BYTES_PER_KEY: usize = 256;
const FEWEST_KEYS: usize = 1024;

/// How many bytes of undecoded records a reader may let its splits run ahead of the slowest, given its own memory.
///
/// Producers write batches of up to a megabyte, so with less than some of those each would be fetched many times.
pub fn lead_bytes(reader_bytes: usize) -> usize {
    (reader_bytes / 4).max(8 << 20)
}

/// Where an event stands among those of the table's other splits.
#[derive(Debug, Clone, Default)]
pub enum Order {
    /// The source's splits do not run side by side.
    #[default]
    Unknown,
    /// As a source delivers it.
    Timed(Box<Timing>),
    /// The reader has come this far with no new record. Such an event holds nothing else.
    Reached(Horizon),
    /// As the engine passes it on.
    Passed(Box<Passage>),
    /// A record is out of order. Such an event holds nothing else.
    Broken(Box<Disorder>),
}

/// What a position's marks take from an event.
#[derive(Debug, Clone)]
pub struct Passage {
    /// Of its last record.
    pub(crate) last: Option<Stamp>,
    /// The widest of its records.
    pub(crate) reach: Reach,
    /// The time of its last change of key.
    pub(crate) crossing: Option<i64>,
    pub(crate) truncate: Option<Stamp>,
    /// For some splits, the offset before which all records are known to have no claim to go first.
    pub(crate) checked: Vec<(Split, u64)>,
    /// The splits for which that no longer holds, since this event has gone ahead of a record of theirs.
    pub(crate) overtaken: Vec<Split>,
    pub(crate) key_form: Option<u32>,
}

#[derive(Debug, Clone)]
pub struct Disorder {
    pub(crate) record: RecordId,
    pub(crate) cause: Cause,
    /// The time from which all splits must be read again.
    pub(crate) since: i64,
    /// The one sink that it concerns, or else all.
    pub(crate) sink: Option<usize>,
}

/// The gravest first.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Cause {
    /// A truncate and a row have come in the wrong order.
    Truncate,
    /// Two changes to one key have, or a change of key has come late.
    Keys,
    /// The record's keys may have changed in splits that were applied with no regard to it.
    Displaced,
    /// The record is older than some that are no longer remembered, and nothing rules out a common key.
    Suspicion,
    /// Nothing tells whether it came before or after this one.
    Tie(RecordId),
}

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

impl MergeRule {
    /// Whether the order of a key's changes matters, and one that comes again does no harm.
    pub(crate) fn heeds_order(&self) -> bool {
        matches!(self, Self::Last | Self::HighestOf(_) | Self::LastInPartition)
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
