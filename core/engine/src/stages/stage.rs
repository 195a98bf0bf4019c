//! Lets a stage say only how it differs from the writer after it.

use std::time::Instant;

use anabranch_api::{Buffered, ChangeBatch, Durable, Error, Lookup, Result, RowValues, TableChange, Writer};
use async_trait::async_trait;

/// The methods mean what those of [`Writer`] and [`Lookup`] do. Each gets the `next` writer, and by default only calls it.
#[async_trait]
pub(super) trait Stage: Send + 'static {
    async fn write(&mut self, next: &mut dyn Writer, batch: ChangeBatch) -> Result<()>;

    fn has_lookup(&self, next: &mut dyn Writer) -> bool {
        next.lookup().is_some()
    }

    async fn stored_values(
        &mut self,
        next: &mut dyn Writer,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        stored_values(next, batch, rows, columns).await
    }

    async fn can_keep(&mut self, next: &mut dyn Writer, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        can_keep(next, batch, rows).await
    }

    async fn alter(&mut self, next: &mut dyn Writer, change: &TableChange) -> Result<bool> {
        next.alter(change).await
    }

    /// Passes on what the stage holds back. It is called before each alteration, spill and commit, and when it is due.
    async fn flush(&mut self, _next: &mut dyn Writer) -> Result<()> {
        Ok(())
    }

    fn flush_due(&self) -> Option<Instant> {
        None
    }

    async fn spill(&mut self) -> Result<()> {
        Ok(())
    }

    async fn commit(&mut self, next: &mut dyn Writer, position: Buffered) -> Result<Durable> {
        next.commit(position).await
    }

    fn buffered_bytes(&self) -> usize {
        0
    }
}

/// A writer without a look-up knows no values.
pub(super) async fn stored_values(
    writer: &mut dyn Writer,
    batch: &ChangeBatch,
    rows: &[usize],
    columns: &[String],
) -> Result<Vec<RowValues>> {
    match writer.lookup().filter(|_| !rows.is_empty()) {
        Some(lookup) => lookup.stored_values(batch, rows, columns).await,
        None => Ok(vec![RowValues::new(); rows.len()]),
    }
}

/// Asks `writer` about those of `rows` for which the stage has no answer of its `own`.
pub(super) async fn can_keep_unless(
    writer: &mut dyn Writer,
    batch: &ChangeBatch,
    rows: &[usize],
    own: Vec<Option<bool>>,
) -> Result<Vec<bool>> {
    let open = Vec::from_iter(rows.iter().zip(&own).filter(|(_, own)| own.is_none()).map(|(&row, _)| row));
    let mut answers = can_keep(writer, batch, &open).await?.into_iter();
    Ok(own.into_iter().map(|own| own.or_else(|| answers.next()).unwrap_or(false)).collect())
}

async fn can_keep(writer: &mut dyn Writer, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
    match writer.lookup().filter(|_| !rows.is_empty()) {
        Some(lookup) => lookup.can_keep(batch, rows).await,
        None => Ok(vec![false; rows.len()]),
    }
}

/// Writes the rows of `batch` that `stay`. A refusal names its row as `batch` has it.
pub(super) async fn write_some(writer: &mut dyn Writer, batch: ChangeBatch, stay: &[bool]) -> Result<()> {
    if !stay.contains(&false) {
        return writer.write(batch).await;
    }
    if !stay.contains(&true) {
        return Ok(());
    }
    writer.write(batch.filter(stay)?).await.map_err(|error| at_row_among(error, stay))
}

/// Turns the row of a refusal among those that `stay` into its index among all.
pub(super) fn at_row_among(error: Error, stay: &[bool]) -> Error {
    match error.row().and_then(|refused| (0..stay.len()).filter(|&row| stay[row]).nth(refused)) {
        Some(row) => error.at_row(row),
        None => error,
    }
}

pub(super) fn before(next: Box<dyn Writer>, stage: impl Stage) -> Box<dyn Writer> {
    Box::new(Staged { stage: Box::new(stage), next })
}

struct Staged {
    stage: Box<dyn Stage>,
    next: Box<dyn Writer>,
}

#[async_trait]
impl Writer for Staged {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.stage.write(&mut *self.next, batch).await
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        self.stage.has_lookup(&mut *self.next).then_some(self)
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        self.stage.flush(&mut *self.next).await?;
        self.stage.alter(&mut *self.next, change).await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.stage.flush(&mut *self.next).await?;
        self.stage.commit(&mut *self.next, position).await
    }

    fn buffered_bytes(&self) -> usize {
        self.stage.buffered_bytes() + self.next.buffered_bytes()
    }

    async fn spill(&mut self) -> Result<()> {
        self.stage.flush(&mut *self.next).await?;
        self.stage.spill().await?;
        self.next.spill().await
    }

    fn limit_memory(&mut self, memory_bytes: usize) {
        self.next.limit_memory(memory_bytes);
    }

    async fn tick(&mut self) -> Result<Option<Instant>> {
        if self.stage.flush_due().is_some_and(|due| due <= Instant::now()) {
            self.stage.flush(&mut *self.next).await?;
        }
        Ok(self.next.tick().await?.into_iter().chain(self.stage.flush_due()).min())
    }

    async fn failure(&mut self) -> Error {
        self.next.failure().await
    }

    async fn finish(&mut self) {
        self.next.finish().await;
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.next.close().await
    }
}

#[async_trait]
impl Lookup for Staged {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        self.stage.stored_values(&mut *self.next, batch, rows, columns).await
    }

    async fn can_keep(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        self.stage.can_keep(&mut *self.next, batch, rows).await
    }
}
