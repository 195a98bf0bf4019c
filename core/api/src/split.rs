//! Places in a source.

use std::{collections::BTreeSet, fmt, sync::Arc};

/// The index of a table among the tables of its job.
pub type TableId = usize;

/// An ordered part of a source: a Kafka partition, or a file.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Split {
    pub stream: Arc<str>,
    pub partition: u32,
}

/// The splits of a table that one worker has.
pub type Splits = Arc<BTreeSet<Split>>;

impl fmt::Display for Split {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.stream, self.partition)
    }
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

/// Names one record of a source.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RecordId {
    pub split: Split,
    pub offset: u64,
}
