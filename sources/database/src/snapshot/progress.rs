//! How far the snapshot of one table has come.

use anabranch_api::{Cursor, Error, Result, Split, TableSpec, envelope::Envelope};
use serde::{Deserialize, Serialize};

use super::{Key, KeyInterval};

const FORMAT: Envelope = Envelope::new(1);

pub(super) fn split() -> Split {
    Split { stream: "snapshot".into(), partition: 0 }
}

/// What a cursor holds.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Progress {
    version: u32,
    /// The [identity](super::TableScan::identity) of the table that the keys are from.
    pub(super) identity: String,
    /// What is left of each interval.
    pub(super) intervals: Vec<Option<KeyInterval>>,
    pub(super) rows: u64,
}

impl Progress {
    /// `bounds` are the ends of the intervals, or `None` for a table without an order. Rows that come after the last
    /// bound were written after the snapshot began, so the log brings them.
    pub(super) fn new(identity: String, bounds: Option<Vec<Key>>) -> Self {
        let intervals = match bounds {
            None => vec![Some(KeyInterval::default())],
            Some(bounds) => {
                let starts = std::iter::once(None).chain(bounds.iter().cloned().map(Some));
                starts
                    .zip(&bounds)
                    .map(|(after, until)| Some(KeyInterval { after, until: Some(until.clone()) }))
                    .collect()
            }
        };
        Self { version: FORMAT.version, identity, intervals, rows: 0 }
    }

    pub(super) fn of(cursor: &Cursor) -> Result<Option<Self>> {
        cursor.resume.as_ref().map(|text| FORMAT.decode("the snapshot's position", text.as_bytes())).transpose()
    }

    pub(super) fn is_done(&self) -> bool {
        self.intervals.iter().all(Option::is_none)
    }

    pub(super) fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }
}

/// Whether keys in this order may be stored with a sink's position. A masked or excluded column must not get there, so
/// such a table's snapshot starts over after a restart.
pub(super) fn may_store_keys(table: &TableSpec, order: &[String]) -> bool {
    !order.iter().any(|column| table.shape.hides(column))
}
