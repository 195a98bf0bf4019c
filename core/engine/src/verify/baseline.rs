//! Where a comparison takes the right rows from: the source's snapshot, or else a replay of its whole log.

use anabranch_api::{Position, RecordId, Result};
use arrow_schema::SchemaRef;

use crate::{
    Job, LaneId,
    read::{phases::seek_in, range::RangeReader},
};

/// A read that gives the rows which a sink should have.
pub(super) struct Baseline {
    from: Position,
    until: Position,
    /// The columns of the sink's table, for formats whose records carry no types.
    pub(super) schema: Option<SchemaRef>,
    /// It gives one version of each row, and no history.
    pub(super) is_snapshot: bool,
    /// A sentence for each split whose oldest records the log has dropped.
    pub(super) gaps: Vec<String>,
}

impl Baseline {
    pub(super) async fn new(job: &Job, lane: LaneId, position: &Position, schema: Option<SchemaRef>) -> Result<Self> {
        let source = job.source.capabilities();
        if source.snapshot.is_some() {
            // Any other snapshot is of the present, and so is ahead of the sink by the changes in flight.
            let until = if source.incremental_snapshot.is_some() { position.clone() } else { Position::default() };
            return Ok(Self { from: Position::default(), until, schema, is_snapshot: true, gaps: Vec::new() });
        }
        let earliest = seek_in(&*job.source, &job.tables[lane.table].spec, position, "earliest").await?;
        let mut gaps = Vec::new();
        for (split, cursor) in earliest.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
            let first = job.source.locate(&RecordId { split: split.clone(), offset: cursor.offset });
            gaps.push(format!("the source holds nothing before {first}"));
        }
        Ok(Self { from: earliest, until: position.clone(), schema, is_snapshot: false, gaps })
    }

    pub(super) async fn open<'a>(&self, job: &'a Job, lane: LaneId) -> Result<RangeReader<'a>> {
        RangeReader::open(job, lane, self.from.clone(), &self.until, self.schema.as_ref()).await
    }
}
