//! What a reader delivers: rows, and whatever else must keep its place among them.

use std::{any::Any, fmt, sync::Arc};

use arrow_array::{ArrayRef, BooleanArray};
use arrow_schema::SchemaRef;
use jiff::Timestamp;

use crate::{ChangeBatch, Cursor, Error, Position, Result, RowSource, Split, TableId, order::Order};

/// A range of one split, for one table.
#[derive(Debug, Clone, Default)]
pub struct Event {
    pub table: TableId,
    pub split: Split,
    /// In the source's order. Empty when the records that were passed hold nothing for this table.
    pub steps: Vec<Step>,
    /// All of the table's records before this cursor have now been delivered. It never divides a record.
    pub end: Cursor,
    /// A sink whose rows show before their commit must commit `end` before it writes anything more.
    pub is_barrier: bool,
    /// It is the last event of a [snapshot](crate::Snapshot), so the sink now has every row of the table.
    pub ends_snapshot: bool,
    /// If the source has transactions: the rising offsets before which one is known to end. A sink whose commits are
    /// atomic commits only there.
    pub transaction_ends: Option<Arc<[u64]>>,
    pub originals: Option<Arc<dyn Originals>>,
    /// Which table of a stream that mixes tables this one is. The position keeps it, so that no other can follow.
    pub source_table: Option<String>,
    /// The one shard of that table that is taken, where the stream marks shards and the key does not.
    pub source_shard: Option<String>,
    /// The source tables that these records name, each with the offset of its first, up to two that differ. `None` if
    /// the source has not looked, as it does only while it applies truncates.
    pub row_sources: Option<Vec<(u64, RowSource)>>,
    /// When the source took the first of these records, if it knows. Latency counts from then, or else from the read.
    pub made_at: Option<Timestamp>,
    /// How much of a bounded read is done with this event, from 0 to 1, for the progress bar.
    pub fraction_done: Option<f64>,
    /// The table is held up by this, and the source retries by itself. Such an event holds nothing else.
    pub outage: Option<Error>,
    /// It stops the sinks that it harms, where they are. Such an event holds nothing else.
    pub hazard: Option<Arc<dyn Hazard>>,
    pub order: Order,
}

/// Something that a read has met, such as records that are gone, and that only some of its sinks may get past.
pub trait Hazard: fmt::Debug + Send + Sync {
    /// Why a sink that has come to `position` must stop.
    fn harm(&self, position: &Position) -> Option<Error>;

    /// Whether a sink that it harms takes a new [snapshot](crate::Snapshot) instead, if the source has one.
    fn is_repaired_by_snapshot(&self) -> bool {
        false
    }
}

/// An error stops every sink of the table, whatever its position.
impl Hazard for Error {
    fn harm(&self, _position: &Position) -> Option<Error> {
        Some(self.clone())
    }
}

impl Event {
    pub fn new(table: TableId, split: Split, steps: Vec<Step>, end: Cursor) -> Self {
        Self { table, split, steps, end, ..Self::default() }
    }

    pub fn of_hazard(table: TableId, split: Split, hazard: Arc<dyn Hazard>) -> Self {
        Self { table, split, hazard: Some(hazard), ..Self::default() }
    }

    pub fn batches(&self) -> impl DoubleEndedIterator<Item = &ChangeBatch> {
        self.steps.iter().filter_map(|step| if let Step::Rows(batch) = step { Some(batch) } else { None })
    }

    /// The memory that holding this event keeps alive.
    pub fn size_bytes(&self) -> usize {
        const STEP_BYTES: usize = 256;
        self.batches().map(ChangeBatch::size_bytes).sum::<usize>()
            + (self.steps.len() + 1) * STEP_BYTES
            + self.end.resume.as_ref().map_or(0, String::len)
            + self.originals.as_ref().map_or(0, |originals| originals.size_bytes())
    }
}

#[derive(Debug, Clone)]
pub enum Step {
    Rows(ChangeBatch),
    Table {
        offset: u64,
        change: TableChange,
    },
    /// A record that cannot be decoded, in a read that [sets such aside](crate::ReadRequest::sets_aside).
    Bad {
        offset: u64,
        cause: String,
    },
    /// This table cannot go on. The others can. The engine commits what came before, and puts the place in front of
    /// an error that names a record.
    Stop {
        offset: u64,
        error: Error,
    },
    /// The same, except for a sink that has no table yet, and so no rows that could be wrong.
    StopUnlessNew {
        offset: u64,
        error: Error,
    },
}

impl Step {
    /// The part that comes from the records at `from` and later, and before `until`.
    pub fn between(&self, from: u64, until: u64) -> Option<Self> {
        match self {
            Self::Rows(batch) => Some(batch.between(from, until)).filter(|batch| !batch.is_empty()).map(Self::Rows),
            Self::Table { offset, .. }
            | Self::Bad { offset, .. }
            | Self::Stop { offset, .. }
            | Self::StopUnlessNew { offset, .. } => (from..until).contains(offset).then(|| self.clone()),
        }
    }
}

/// A change to a table as a whole. After a crash it may be applied again.
#[derive(Debug, Clone)]
pub enum TableChange {
    /// Every row is gone.
    Truncated,
    /// What the table is now, from a source that knows. It comes after the renames and drops that led to it, and
    /// before the first rows of a read.
    Defined(TableDefinition),
    ColumnRenamed {
        from: String,
        to: String,
    },
    ColumnDropped {
        name: String,
    },
    /// Rows have changed without records that say how, so a sink needs a new [snapshot](crate::Snapshot). The engine
    /// sees to that, and no writer is given this.
    Rewritten {
        /// Such as "column `tier` was added with a default".
        cause: String,
        /// Only columns have changed: no row has come or gone.
        keeps_keys: bool,
    },
    /// The rows in a range of keys are gone.
    RangeDropped(Arc<dyn KeyRange>),
    /// The columns and ranges that the last [definition](Self::Defined) lacks are gone, although no change has said
    /// so. The engine sends this at the end of a resync.
    LeftoversDropped,
}

#[derive(Debug, Clone)]
pub struct TableDefinition {
    pub schema: SchemaRef,
    /// The whole definition in the source's own terms, for a sink of the same system.
    pub native: Arc<dyn Any + Send + Sync>,
}

/// A range of keys that a source has dropped. It displays as its name in messages.
pub trait KeyRange: fmt::Debug + fmt::Display + Send + Sync {
    /// Which keys lie in the range. `key` holds the source table's key columns in order, in a sink's types.
    fn contains(&self, key: &[ArrayRef]) -> Result<BooleanArray>;

    /// The range in the source's own terms, for a sink of the same system.
    fn native(&self) -> &dyn Any {
        &()
    }
}

/// The undecoded records of an event, for dead letters.
pub trait Originals: fmt::Debug + Send + Sync {
    fn get(&self, offset: u64) -> Option<Original>;

    /// Some columns of the record's rows, as a line of JSON for each row. `None` if the columns cannot be told apart.
    fn columns(&self, offset: u64, is_kept: &dyn Fn(&str) -> bool) -> Option<Vec<u8>>;

    fn size_bytes(&self) -> usize;
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub struct Original {
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
}
