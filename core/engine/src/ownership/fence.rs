//! Keeps writers still while another process may have taken the job over, since not every target can refuse them.

use std::time::Instant;

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Error, Location, Lookup, OpenContext, Opened, Result, Sink, TableChange, Writer,
};
use anabranch_storage::lease::check_fence;
use async_trait::async_trait;

use crate::Job;

impl Job {
    /// The one way to a writer. The caller holds the job's lease or a worker's, and perhaps one on the folder `leased`.
    pub(crate) async fn open_sink(
        &self,
        sink: &dyn Sink,
        context: &OpenContext,
        leased: Option<&Location>,
    ) -> Result<Opened> {
        let Some(state) = leased.or(self.state.as_ref().filter(|state| state.on_disk().is_none())).cloned() else {
            return sink.open(context).await;
        };
        check_fence(&state)?;
        let opened = sink.open(context).await?;
        Ok(Opened { writer: Box::new(Fenced { writer: opened.writer, state }), ..opened })
    }
}

struct Fenced {
    writer: Box<dyn Writer>,
    state: Location,
}

impl Fenced {
    fn checked(&mut self) -> Result<&mut dyn Writer> {
        check_fence(&self.state).map(|()| &mut *self.writer as _)
    }
}

#[async_trait]
impl Writer for Fenced {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.checked()?.write(batch).await
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        self.writer.lookup()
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

    async fn spill(&mut self) -> Result<()> {
        self.checked()?.spill().await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.checked()?.commit(position).await
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.writer.close().await
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use anabranch_api::{LeaseTerm, Position, blocking};
    use anabranch_storage::{Lease, Storage};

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
    }

    #[tokio::test(flavor = "multi_thread")]
    async fn a_writer_gets_no_call_while_the_jobs_lease_has_run_out() {
        let storage = Storage::in_memory("fenced");
        let mut writer = Fenced { writer: Box::new(Willing), state: storage.location().clone() };
        writer.spill().await.unwrap();
        let _lease =
            blocking(move || Lease::acquire(&storage, "lease", "the job", LeaseTerm::of(Duration::from_nanos(1))))
                .await
                .unwrap();
        assert!(writer.spill().await.unwrap_err().message().contains("has not been renewed"));
        assert!(
            writer.alter(&TableChange::Truncated).await.is_err()
                && writer.alter(&TableChange::LeftoversDropped).await.is_err()
        );
        assert!(writer.commit(Buffered::new(Position::default())).await.is_err());
    }
}
