//! One read of a snapshot or a log.

use std::sync::Arc;

use arrow_schema::SchemaRef;
use async_trait::async_trait;

use crate::{Event, Position, Result, Split, Splits, TableId, TableSpec};

/// One read of a snapshot or a log. Dropping it ends the read.
#[async_trait]
pub trait Reader: Send {
    /// Waits for the next event. Returns `None` at the end of a bounded read, or of a snapshot that is taken once.
    ///
    /// The events of one split come in order. The engine applies backpressure by not calling this method, so a reader
    /// may fetch ahead only within [`ReadRequest::memory_bytes`].
    ///
    /// An error concerns every table of the read; [`Step::Stop`](crate::Step::Stop) stops a single one. A bad record
    /// is reported only after all that precedes it in its split. The engine drops the reader after any error, and
    /// after it has dropped this future, so the call need not be safe to cancel.
    async fn next(&mut self) -> Result<Option<Event>>;
}

/// What a [`Reader`] is to deliver.
#[derive(Debug, Clone)]
pub struct ReadRequest {
    pub tables: Vec<TableRead>,
    /// All of the job's tables so far, by [`TableId`]. None is a pattern.
    pub specs: Vec<Arc<TableSpec>>,
    /// Where a bounded read ends: a result of [`Source::end`](super::Source::end), or a sink's position.
    pub until: Option<Position>,
    /// The most that the reader may hold in its buffers, apart from one oversized record.
    pub memory_bytes: usize,
    /// Deliver a bad record as a [`Step::Bad`](crate::Step::Bad) and go on, and fill [`Event::originals`].
    pub sets_aside: bool,
}

#[derive(Debug, Clone)]
pub struct TableRead {
    pub id: TableId,
    /// A split that is not listed is read from its start. Earlier records may be delivered too.
    pub from: Position,
    /// Other splits need not be read, since other workers have them.
    pub only: Option<Splits>,
    /// How far the sink that is furthest has come. It passes over earlier records, so they must not have changed.
    pub furthest: Position,
    /// The columns that a sink already has, for formats whose messages carry no types.
    pub known_schema: Option<SchemaRef>,
    /// Whether a record without the table's key is bad.
    pub needs_key: bool,
    /// Every sink [mirrors](crate::Mirror) the table. Otherwise a change of definition that alters what rows
    /// hold, such as a renamed column or a new one with a default, must be followed by all rows.
    pub is_mirrored: bool,
}

impl TableRead {
    /// A read for no sink in particular.
    pub fn new(id: TableId, from: Position) -> Self {
        Self { id, furthest: from.clone(), from, only: None, known_schema: None, needs_key: true, is_mirrored: false }
    }

    pub fn wants(&self, split: &Split) -> bool {
        self.only.as_ref().is_none_or(|only| only.contains(split))
    }
}
