//! How far a sink has come in its source, and the types that keep "accepted" apart from "stored".

use std::{collections::BTreeMap, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::{Error, Result};

const FORMAT_VERSION: u32 = 1;

/// An ordered part of a source: a Kafka partition, or a file.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Split {
    pub stream: Arc<str>,
    pub partition: u32,
}

/// A place in a [`Split`].
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Cursor {
    /// The next record to read. Offsets rise along a split, and may have gaps.
    pub offset: u64,
    /// Whatever else the source needs to resume here. Only the source reads it.
    pub resume: Option<String>,
}

impl Cursor {
    pub fn at(offset: u64) -> Self {
        Self { offset, resume: None }
    }
}

/// A cursor for each split. A split that is not listed has not been read.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Position {
    /// The identity of the source cluster, in which alone the offsets have meaning.
    pub origin: Option<String>,
    pub cursors: BTreeMap<Split, Cursor>,
}

impl Position {
    pub fn offset(&self, split: &Split) -> Option<u64> {
        self.cursors.get(split).map(|cursor| cursor.offset)
    }

    /// Moves one split to `cursor`, unless it is already further. Returns whether anything changed.
    pub fn advance(&mut self, split: &Split, cursor: &Cursor) -> bool {
        let moves = self.cursors.get(split).is_none_or(|now| cursor.offset >= now.offset && cursor != now);
        if moves {
            self.cursors.insert(split.clone(), cursor.clone());
        }
        moves
    }

    /// Moves back to where a read must start to serve `other` too.
    pub fn rewind_to(&mut self, other: &Self) {
        self.cursors.retain(|split, cursor| match other.cursors.get(split) {
            Some(theirs) if theirs.offset < cursor.offset => {
                *cursor = theirs.clone();
                true
            }
            theirs => theirs.is_some(),
        });
    }

    /// The number of offsets between two positions, summed over the splits.
    pub fn distance(&self, other: &Self) -> u64 {
        let ours = self.cursors.iter().map(|(split, c)| c.offset.abs_diff(other.offset(split).unwrap_or(0)));
        let theirs = other.cursors.iter().filter(|(split, _)| !self.cursors.contains_key(split));
        ours.chain(theirs.map(|(_, cursor)| cursor.offset)).fold(0, u64::saturating_add)
    }

    /// The stored form: versioned JSON.
    pub fn encode(&self) -> Result<String> {
        let splits = self.cursors.iter().map(|(split, cursor)| StoredSplit {
            stream: split.stream.to_string(),
            partition: split.partition,
            offset: cursor.offset,
            resume: cursor.resume.clone(),
        });
        let stored = Stored { version: FORMAT_VERSION, origin: self.origin.clone(), splits: splits.collect() };
        serde_json::to_string(&stored).map_err(Error::internal)
    }

    pub fn decode(text: &str) -> Result<Self> {
        let damaged = |cause| Error::failed(format!("the stored position is damaged: {cause}"));
        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        if version != FORMAT_VERSION {
            return Err(Error::failed(format!("the stored position has format version {version}, which is unknown"))
                .with_hint("a newer Anabranch wrote it; upgrade"));
        }
        let Stored { origin, splits, .. } = serde_json::from_str(text).map_err(damaged)?;
        let cursors = splits.into_iter().map(|StoredSplit { stream, partition, offset, resume }| {
            (Split { stream: stream.into(), partition }, Cursor { offset, resume })
        });
        Ok(Self { origin, cursors: cursors.collect() })
    }
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    splits: Vec<StoredSplit>,
}

#[derive(Serialize, Deserialize)]
struct StoredSplit {
    stream: String,
    partition: u32,
    offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    resume: Option<String>,
}

/// The position of the changes that a writer has accepted. A crash may still lose them.
#[derive(Debug)]
pub struct Buffered(Position);

impl Buffered {
    pub fn new(position: Position) -> Self {
        Self(position)
    }

    pub fn position(&self) -> &Position {
        &self.0
    }

    /// The writer's promise that every change up to here survives a crash.
    pub fn confirm(self) -> Durable {
        Durable(self.0)
    }
}

/// A position up to which every change survives a crash. A job resumes only from one of these.
#[derive(Debug, Clone, Default)]
pub struct Durable(Position);

impl Durable {
    /// A position read back from where an earlier commit stored it.
    pub fn recovered(position: Position) -> Self {
        Self(position)
    }

    pub fn position(&self) -> &Position {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(offsets: &[(u32, u64)]) -> Position {
        let cursors = offsets.iter().map(|&(partition, at)| (Split { stream: "t".into(), partition }, Cursor::at(at)));
        Position { origin: None, cursors: cursors.collect() }
    }

    #[test]
    fn format_version_1_stays_readable() {
        let text = r#"{"version":1,"origin":"c","splits":[{"stream":"t","partition":2,"offset":7,"resume":"x"}]}"#;
        let decoded = Position::decode(text).unwrap();
        assert_eq!(decoded.offset(&Split { stream: "t".into(), partition: 2 }), Some(7));
        assert_eq!(decoded.encode().unwrap(), text);
    }

    #[test]
    fn an_unknown_format_version_is_refused() {
        let error = Position::decode(r#"{"version":2,"other":[]}"#).unwrap_err();
        assert!(error.message().contains("format version 2"), "{error}");
    }

    #[test]
    fn rewinding_forgets_splits_that_the_other_has_not_read() {
        let mut ours = position(&[(0, 5), (1, 5), (2, 5)]);
        ours.rewind_to(&position(&[(0, 3), (1, 9), (3, 1)]));
        assert_eq!(ours, position(&[(0, 3), (1, 5)]));
    }

    #[test]
    fn a_cursor_never_moves_back() {
        let mut ours = position(&[(0, 5)]);
        assert!(!ours.advance(&Split { stream: "t".into(), partition: 0 }, &Cursor::at(4)));
        assert_eq!(ours, position(&[(0, 5)]));
    }
}
