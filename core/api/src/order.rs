//! What orders the records of splits that run side by side, as Kafka's partitions do.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

/// Where an event stands among those of the table's other splits.
#[derive(Debug, Clone, Default)]
pub enum Order {
    /// The source's splits do not run side by side.
    #[default]
    Unknown,
    /// The event has records, with their times.
    Timed(Box<Timing>),
    /// The reader has come this far with no new record. Such an event holds nothing else.
    Reached(Horizon),
}

/// What a record tells about its place among those of other splits. All times are milliseconds since 1970.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamp {
    /// When the stream took the record.
    pub time: i64,
    /// When the program that captures changes says that it sent the record.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sent: Option<i64>,
    /// When the database made the change. It ties and goes backwards, so it only bounds the other times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub made: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub place: Option<Place>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    /// A position in a database's log. `log` is a hash of the log's name.
    Log { log: u32, at: [u64; 2] },
    /// The number of a batch that was dealt out to the splits all at once, so that its records' times mean nothing.
    Batch(u64),
}

impl Stamp {
    pub fn at(time: i64) -> Self {
        Self { time, ..Self::default() }
    }
}

/// What a record says that it does to its rows.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Act {
    Insert,
    Update,
    /// It has a key and nothing else, and may only repeat the delete before it.
    Tombstone,
    #[default]
    Other,
}

/// Reads the stamps of one event's records. That may cost as much as decoding them, so few are asked for.
pub trait Stamps: fmt::Debug + Send + Sync {
    fn get(&self, offset: u64) -> (Stamp, Act);

    fn size_bytes(&self) -> usize;
}

/// How far a reader has come in all the splits of a table. It may move back, when a split turns out to be behind.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Horizon {
    /// As far as the reader knows, it has delivered every record from before this time.
    pub read: i64,
    /// The same, once it has waited for records that were still on their way into the stream.
    pub settled: i64,
}

impl Horizon {
    pub const START: Self = Self { read: i64::MIN, settled: i64::MIN };
    pub const END: Self = Self { read: i64::MAX, settled: i64::MAX };
}

/// What a source whose splits run side by side adds to an event, so that the engine can put it in order.
#[derive(Debug, Clone)]
pub struct Timing {
    /// How far the reader has come once it has delivered this event.
    pub horizon: Horizon,
    /// The offset and the time of each of the table's records.
    pub times: Vec<(u64, i64)>,
    /// Nothing shows that all changes to these records' keys lie in this split.
    pub is_displaced: bool,
    /// Of its first and its last record: a hash of all that decides a key's split, but for its values. With another
    /// form, as after a key column was widened, the same key lies elsewhere.
    pub key_forms: Option<[u32; 2]>,
    pub stamps: Arc<dyn Stamps>,
}
