//! What a cursor remembers of a table: its columns and tablets, and how far an open window has come.

use std::collections::BTreeMap;

use anabranch_api::{Cursor, Error, Result, Split, envelope::Envelope};
use anabranch_client_kudu::{Table, Timestamp};
use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const ENVELOPE: Envelope =
    Envelope::new(1).with_repair_hint("if another type of source wrote it, write to a new table");

/// Stands for every table in the source's end. No table has an empty name.
pub(crate) fn all_tables() -> Split {
    split_of("")
}

pub(crate) fn split_of(table: &str) -> Split {
    Split { stream: table.into(), partition: 0 }
}

/// The table as the sinks know it once the pending changes are applied.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    pub(crate) table_id: String,
    pub(crate) columns: Vec<(u32, String)>,
    /// Names that columns had before. A sink may still hold the old values under them.
    pub(crate) former_names: Vec<String>,
    pub(crate) ranges: Vec<TabletRange>,
    /// For a table with a non-unique key: when the last of its servers had started, in seconds since 1970.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) servers_started_by: Option<u64>,
    /// Its servers have run with flags under which deletes get lost.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub(crate) may_lack_deletes: bool,
    /// The counts at the end of the last window and of the open one. They are taken only where the servers' flags
    /// cannot be read.
    #[serde(rename = "tallies", default, skip_serializing_if = "Vec::is_empty")]
    pub(crate) row_counts: Vec<RowCounts>,
}

/// The number of rows in each tablet at the time `at`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct RowCounts {
    pub(crate) at: u64,
    /// By tablet id.
    pub(crate) rows: BTreeMap<String, u64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct TabletRange {
    pub(crate) lower: Key,
    pub(crate) upper: Key,
    pub(crate) tablets: Vec<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Window {
    /// `None` in the first window, which is a full snapshot.
    pub(crate) start: Option<u64>,
    /// The diff is followed by a snapshot, since a change of definition has altered rows without a write.
    pub(crate) has_all_rows: bool,
    /// Stored before the first is applied, so that a restart finishes them whatever the source has done since.
    pub(crate) pending: Vec<Change>,
    /// The number of scans that are begun. There is one for each tablet, in the diff and in the snapshot.
    pub(crate) begun: usize,
    /// The key ranges that those scans have yet to read.
    pub(crate) pieces: Vec<Piece>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Change {
    Rename { from: String, to: String },
    DropColumn(String),
    DropRange { lower: Key, upper: Key },
}

/// A span of keys in one scan.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Piece {
    pub(crate) scan: usize,
    pub(crate) start: Option<Key>,
    pub(crate) stop: Option<Key>,
    /// The last key that was delivered.
    pub(crate) after: Option<Key>,
}

/// An encoded key, stored in hexadecimal.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Key(pub(crate) Bytes);

impl Serialize for Key {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&format_args!("{:x}", self.0))
    }
}

impl<'de> Deserialize<'de> for Key {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let byte = |at| u8::from_str_radix(text.get(at..at + 2)?, 16).ok();
        let bytes: Option<_> = (0..text.len()).step_by(2).map(byte).collect();
        bytes.map(Self).ok_or_else(|| serde::de::Error::custom("a key is not hexadecimal"))
    }
}

impl Layout {
    pub(crate) fn of(table: &Table) -> Self {
        let definition = table.definition();
        let by_range = table.tablets().chunk_by(|a, b| a.range == b.range).zip(&definition.partitioning.ranges);
        let ranges = by_range.map(|(tablets, range)| TabletRange {
            lower: Key(range.bounds.lower.clone().into()),
            upper: Key(range.bounds.upper.clone().into()),
            tablets: tablets.iter().map(|tablet| tablet.id.clone()).collect(),
        });
        Self {
            table_id: table.id().into(),
            columns: definition.columns.iter().map(|column| (column.id, column.name.clone())).collect(),
            ranges: ranges.collect(),
            ..Self::default()
        }
    }

    /// Encodes the layout once, for all the cursors of a window.
    pub(crate) fn cursors(&self, end: Timestamp) -> Result<Cursors> {
        Ok(Cursors { layout: serde_json::to_string(self).map_err(Error::internal)?, end })
    }
}

pub(crate) struct Cursors {
    layout: String,
    end: Timestamp,
}

impl Cursors {
    /// The cursor within an open window, or with `None` after its end.
    pub(crate) fn at(&self, window: Option<&Window>) -> Result<Cursor> {
        let layout = &self.layout;
        let progress = serde_json::to_string(&window).map_err(Error::internal)?;
        let resume = format!(r#"{{"version":{},"layout":{layout},"window":{progress}}}"#, ENVELOPE.version);
        Ok(Cursor { offset: self.end.0.saturating_sub(window.is_some().into()), resume: Some(resume) })
    }
}

/// A decoded cursor.
#[derive(Debug, PartialEq, Deserialize)]
pub(crate) struct Checkpoint {
    pub(crate) layout: Layout,
    pub(crate) window: Option<Window>,
    /// The end of the open window, or else of the last one.
    #[serde(skip)]
    pub(crate) end: Timestamp,
}

impl Checkpoint {
    pub(crate) fn decode(cursor: &Cursor) -> Result<Self> {
        let text = cursor.resume.as_deref().unwrap_or_default();
        let checkpoint: Self = ENVELOPE.decode("the stored Kudu position", text.as_bytes())?;
        Ok(Self { end: Timestamp(cursor.offset.saturating_add(checkpoint.window.is_some().into())), ..checkpoint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const VERSION_1: &str = concat!(
        r#"{"version":1,"layout":{"table_id":"t","columns":[[0,"id"]],"former_names":["x"],"#,
        r#""ranges":[{"lower":"","upper":"800a","tablets":["a"]}]},"window":{"start":5,"has_all_rows":false,"#,
        r#""pending":[{"rename":{"from":"a","to":"b"}},{"drop_column":"x"},{"drop_range":{"lower":"00","upper":""}}],"#,
        r#""begun":1,"pieces":[{"scan":0,"start":null,"stop":"ff","after":"01"}]}}"#
    );

    #[test]
    fn format_version_1_stays_readable() {
        let cursor = Cursor { offset: 8, resume: Some(VERSION_1.into()) };
        let Checkpoint { layout, window, end } = Checkpoint::decode(&cursor).unwrap();
        assert_eq!((end, &layout.ranges[0].upper.0[..]), (Timestamp(9), &[0x80, 0x0a][..]));
        let cursors = layout.cursors(end).unwrap();
        assert_eq!(cursors.at(window.as_ref()).unwrap(), cursor);
        assert_eq!(Checkpoint::decode(&cursors.at(None).unwrap()).unwrap(), Checkpoint { layout, window: None, end });
    }

    #[test]
    fn another_version_or_a_damaged_key_is_refused() {
        for (from, to, expected) in [(r#"n":1"#, r#"n":2"#, "format version 2"), ("800a", "80a", "not hexadecimal")] {
            let error =
                Checkpoint::decode(&Cursor { offset: 8, resume: Some(VERSION_1.replace(from, to)) }).unwrap_err();
            assert!(error.message().contains(expected), "{error}");
        }
    }
}
