//! The writer of a command that changes a table outside a run.

use anabranch_api::{Buffered, ChangeBatch, Error, Opened, Position, Result, Writer};
use arrow_schema::SchemaRef;

use crate::{Job, LaneId, open_writer::open_writer, ownership::registry::lease_lane_folder, shape::SchemaGuard};

pub(crate) struct CommandWriter {
    pub(crate) inner: Box<dyn Writer>,
    pub(crate) position: Position,
    pub(crate) schema: Option<SchemaRef>,
    guard: SchemaGuard,
    buffer_bytes: usize,
}

impl CommandWriter {
    /// The caller holds the job's lease.
    pub(crate) async fn open(job: &Job, lane: LaneId) -> Result<Self> {
        let table = &job.tables[lane.table];
        let target = job.target(lane);
        if target.sink.commit_policy().all_or_nothing {
            return Err(Error::failed("this sink loads its whole source in one commit").with_hint("run the load again"));
        }
        let lease = match &target.shared_folder {
            Some(folder) => Some(lease_lane_folder(job, folder).await?),
            None => None,
        };
        let context = job.open_context_among(1, true);
        let Opened { writer, position, schema, .. } = open_writer(job, table, lane.sink, &context, lease).await?;
        let guard = SchemaGuard::new(target, schema.as_deref());
        Ok(Self {
            inner: writer,
            position: position.position().clone(),
            schema,
            guard,
            buffer_bytes: job.memory_limit_bytes / 4,
        })
    }

    /// Writes the whole batch, or writes nothing and returns the error with which the sink refuses one of its rows.
    pub(crate) async fn offer(&mut self, batch: ChangeBatch) -> Result<Option<Error>> {
        match async { self.inner.write(self.guard.admit(batch)?).await }.await {
            Err(refusal) if refusal.row().is_some() => return Ok(Some(refusal)),
            written => written?,
        }
        if self.inner.buffered_bytes() > self.buffer_bytes {
            self.inner.spill().await?;
        }
        Ok(None)
    }

    /// Commits at `self.position`, and closes the writer.
    pub(crate) async fn commit(mut self) -> Result<()> {
        self.inner.commit(Buffered::new(self.position)).await?;
        self.inner.close().await
    }
}
