//! Fences a writer: refuses its calls while a lease may have passed to another process. Not every target can tell a
//! former owner from the present one, so the former one must stop by itself.

use std::time::Instant;

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Error, Location, Lookup, OpenContext, Opened, Result, RowValues, TableChange,
    Writer,
};
use anabranch_storage::Lease;
use async_trait::async_trait;

use crate::{Job, Target};

/// Opens a writer that the leases on the job's state and on the lane's `folder` fence. It keeps `lease` until it
/// is dropped.
pub(crate) async fn open_fenced(
    job: &Job,
    target: &Target,
    folder: Option<&Location>,
    lease: Option<Lease>,
    context: &OpenContext,
) -> Result<Opened> {
    let folders: Vec<_> = job.state.iter().chain(folder).filter(|it| it.is_fenced()).cloned().collect();
    folders.iter().try_for_each(Location::check_fences)?;
    let opened = target.sink.open(context).await?;
    Ok(Opened { writer: Box::new(FencedWriter { writer: opened.writer, folders, _lease: lease }), ..opened })
}

struct FencedWriter {
    writer: Box<dyn Writer>,
    /// The folders that are under a lease which can expire.
    folders: Vec<Location>,
    _lease: Option<Lease>,
}

impl FencedWriter {
    fn checked(&mut self) -> Result<&mut dyn Writer> {
        self.folders.iter().try_for_each(Location::check_fences)?;
        Ok(&mut *self.writer)
    }

    fn checked_lookup(&mut self) -> Result<&mut dyn Lookup> {
        self.checked()?.lookup().ok_or_else(|| Error::internal("a writer has lost its look-up"))
    }
}

#[async_trait]
impl Writer for FencedWriter {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.checked()?.write(batch).await
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        self.writer.lookup().is_some().then_some(self)
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        self.checked()?.alter(change).await
    }

    async fn failure(&mut self) -> Error {
        self.writer.failure().await
    }

    async fn tick(&mut self) -> Result<Option<Instant>> {
        self.checked()?.tick().await
    }

    fn buffered_bytes(&self) -> usize {
        self.writer.buffered_bytes()
    }

    fn limit_memory(&mut self, memory_bytes: usize) {
        self.writer.limit_memory(memory_bytes);
    }

    async fn spill(&mut self) -> Result<()> {
        self.checked()?.spill().await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.checked()?.commit(position).await
    }

    async fn finish(&mut self) {
        self.writer.finish().await;
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.writer.close().await
    }
}

/// A look-up may first send the writer's buffer to the target.
#[async_trait]
impl Lookup for FencedWriter {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        self.checked_lookup()?.stored_values(batch, rows, columns).await
    }

    async fn can_keep(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        self.checked_lookup()?.can_keep(batch, rows).await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anabranch_api::{LeaseTerm, Position, Split, blocking};
    use anabranch_storage::Storage;
    use arrow_array::RecordBatch;
    use arrow_schema::Schema;

    use super::*;

    struct Willing;

    #[async_trait]
    impl Writer for Willing {
        async fn write(&mut self, _: ChangeBatch) -> Result<()> {
            Ok(())
        }

        async fn commit(&mut self, position: Buffered) -> Result<Durable> {
            Ok(position.confirm())
        }

        fn lookup(&mut self) -> Option<&mut dyn Lookup> {
            Some(self)
        }
    }

    #[async_trait]
    impl Lookup for Willing {
        async fn stored_values(&mut self, _: &ChangeBatch, _: &[usize], _: &[String]) -> Result<Vec<RowValues>> {
            Ok(Vec::new())
        }
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_writer_gets_no_call_while_the_jobs_lease_has_run_out() {
        let storage = Storage::in_memory("fenced");
        let mut writer =
            FencedWriter { writer: Box::new(Willing), folders: vec![storage.location().clone()], _lease: None };
        let no_rows = RecordBatch::new_empty(Schema::empty().into());
        let batch = ChangeBatch::deleting(no_rows, Split { stream: "s".into(), partition: 0 }, 0);
        writer.spill().await.unwrap();
        writer.lookup().unwrap().stored_values(&batch, &[], &[]).await.unwrap();
        let _lease =
            blocking(move || Lease::acquire(&storage, "lease", "the job", LeaseTerm::of(Duration::from_nanos(1))))
                .await
                .unwrap();
        assert!(writer.spill().await.unwrap_err().message().contains("has not been renewed"));
        assert!(
            writer.alter(&TableChange::Truncated).await.is_err()
                && writer.alter(&TableChange::LeftoversDropped).await.is_err()
        );
        assert!(writer.lookup().unwrap().stored_values(&batch, &[], &[]).await.is_err());
        assert!(writer.lookup().unwrap().can_keep(&batch, &[]).await.is_err());
        assert!(writer.commit(Buffered::new(Position::default())).await.is_err());
    }
}
