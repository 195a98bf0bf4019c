//! Writes a table's changes, and moves its checkpoint once they are all acknowledged.

mod fencing;
mod follow;
mod ranges;
mod standby;
mod stored_values;
mod sweep;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Instant,
};

use anabranch_api::{
    Buffered, ChangeBatch, Checkpoint, Durable, Error, Lookup, Op, OpenContext, Position, RecordId, Result, Split,
    TableChange, Writer, cluster::Ownership,
};
use anabranch_client_kudu::{
    Alteration, Definition, Prepared, RefusalKind, Session, Table, Timestamp, WriteFailure, WriterEpoch,
};
use async_trait::async_trait;

use self::sweep::Unswept;
use crate::{
    checkpoint::{Identity, State},
    cluster::from_kudu,
    schema::binding,
    settings::Settings,
    standby::watermark::Watermark,
};

/// A record: an index into the writer's splits, and an offset.
type Tag = (usize, u64);

pub(crate) struct KuduWriter {
    settings: Arc<Settings>,
    /// `None` until the table exists.
    table: Option<Table>,
    /// The session and the epoch begin with the first row.
    session: Option<Session<Tag>>,
    epoch: Option<WriterEpoch>,
    /// A time after every write of this writer that was flushed.
    after_writes: Option<Timestamp>,
    /// Whether it has written rows that the watermark of a standby has not yet passed.
    has_writes_past_watermark: bool,
    /// The last committed position.
    position: Position,
    state: State,
    /// The definition that the table must have, by the latest window of a Kudu source.
    wanted: Option<Definition>,
    /// That source's [`Table::fingerprint`] at the time.
    source_fingerprint: Option<u64>,
    /// The reason, if there is one, why nothing may be written. Only a fresh start gets past it.
    obstacle: Option<Error>,
    /// The splits of what is not yet acknowledged.
    splits: Vec<Split>,
    /// Stays empty unless the sink has appended the range column to the key.
    unswept: Unswept,
    memory_bytes: usize,
    ownership: Ownership,
    flushes: Arc<AtomicU64>,
}

impl KuduWriter {
    pub(crate) fn open(
        settings: Arc<Settings>,
        table: Option<Table>,
        Checkpoint { position, sink: mut state }: Checkpoint<State>,
        obstacle: Option<Error>,
        OpenContext { memory_bytes, ownership, flushes, .. }: &OpenContext,
    ) -> Self {
        if state.table != table.as_ref().map(Identity::of) {
            state = State::default();
        }
        if settings.mirrors() && state.watermark.is_none() {
            state.watermark = state.history.last_write().and_then(|time| Watermark::assumed(&position, time));
        }
        state.history.note_start(ownership.split_names().as_deref());
        Self {
            settings,
            table,
            session: None,
            epoch: None,
            after_writes: None,
            has_writes_past_watermark: false,
            position,
            state,
            wanted: None,
            source_fingerprint: None,
            obstacle,
            splits: Vec::new(),
            unswept: Unswept::default(),
            memory_bytes: *memory_bytes,
            ownership: ownership.clone(),
            flushes: flushes.clone(),
        }
    }

    fn tablet_ids(&self) -> Vec<String> {
        self.table.iter().flat_map(Table::tablets).map(|tablet| tablet.id.clone()).collect()
    }

    fn check_obstacle(&self) -> Result<()> {
        self.obstacle.clone().map_or(Ok(()), Err)
    }

    async fn use_table(&mut self, table: Table) -> Result<Table> {
        self.flush().await?;
        if self.table.as_ref().is_some_and(|old| old.id() != table.id()) {
            return Err(Error::unavailable(format!("the Kudu table `{}` has been replaced", table.name())));
        }
        let known = self.tablet_ids();
        self.settings.lost_tablet(&known, &table).await?.map_or(Ok(()), Err)?;
        self.table = Some(table.clone());
        self.flushes.fetch_add(self.session.take().map_or(0, |mut session| session.take_flushes()), Relaxed);
        // A successor fences only the tablets that it finds. If it begins after this proof, it finds the new ones too.
        if self.epoch.is_some() && self.tablet_ids() != known {
            self.prove_ownership().await?;
        }
        Ok(table)
    }

    /// The table as it is now, if it exists.
    async fn refresh(&mut self) -> Result<Option<Table>> {
        if self.table.is_none() {
            return Ok(None);
        }
        let table = self.settings.cluster.client.open_table(&self.settings.name).await.map_err(from_kudu)?;
        self.use_table(table).await.map(Some)
    }

    async fn create(&mut self, definition: &Definition) -> Result<Table> {
        let table =
            self.settings.cluster.client.create_table(&self.settings.name, definition).await.map_err(from_kudu)?;
        tracing::info!("created the Kudu table `{}` with {} tablets", table.name(), table.tablets().len());
        self.use_table(table).await
    }

    async fn alter_table(&mut self, table: Table, alterations: &[Alteration]) -> Result<Table> {
        if alterations.is_empty() {
            return Ok(table);
        }
        self.flush().await?;
        // Fencing covers only writes. The master would take an alteration from a writer that is fenced off.
        self.prove_ownership().await?;
        self.use_table(table.alter(alterations).await.map_err(from_kudu)?).await
    }

    async fn flush(&mut self) -> Result<()> {
        self.renew_epoch().await?;
        if let Some(session) = &mut self.session {
            let flushed = session.flush().await;
            self.after_writes = self.after_writes.max(session.after_writes());
            self.state.history.note_deletions(session.take_deletions(), self.memory_bytes);
            flushed.map_err(|failure| self.error_of(failure))?;
        }
        Ok(())
    }

    fn error_of(&self, failure: WriteFailure<Tag>) -> Error {
        match failure {
            WriteFailure::Call(error) => from_kudu(error),
            WriteFailure::Refused(refusal) => Error::internal(refusal),
            WriteFailure::Row { tag: (split, offset), cause } => {
                let record = RecordId { split: self.splits[split].clone(), offset };
                Error::bad_record(record, format!("the Kudu table `{}` refused the row: {cause}", self.settings.name))
            }
        }
    }

    async fn save(&mut self) -> Result<()> {
        self.state.table = self.table.as_ref().map(Identity::of);
        self.state.tablets = self.tablet_ids();
        let merge = |stored, splits: &[String]| {
            let stored: Option<State> = serde_json::from_value(stored).map_err(Error::internal)?;
            Ok(stored.unwrap_or_default().merge(&self.state, splits))
        };
        self.settings.checkpoint.save_as(&self.ownership, &self.position, &self.state, merge).await
    }

    /// Gives the table the columns that the batch needs, and encodes the rows for it.
    async fn prepare_rows(&mut self, table: Table, batch: &ChangeBatch) -> Result<(Table, Prepared)> {
        let alterations = binding::alterations(&self.settings.as_typed(table.definition()), batch)?;
        let table = self.alter_table(table, &alterations).await?;
        let bound = binding::bind(&self.settings.as_typed(table.definition()), batch, &self.settings)?;
        let rows = table.prepare(&bound.inputs, bound.operations).map_err(from_kudu)?;
        Ok((table, rows))
    }

    /// Writes the whole batch, or none of it and says whether a missing range was the cause.
    async fn try_write(&mut self, table: Table, batch: &ChangeBatch) -> Result<Option<(Error, RefusalKind)>> {
        let (table, rows) = self.prepare_rows(table, batch).await?;
        let split = self.splits.iter().position(|split| *split == batch.split).unwrap_or_else(|| {
            self.splits.push(batch.split.clone());
            self.splits.len() - 1
        });
        self.prepare_to_write(&table).await?;
        let Some(session) = &mut self.session else { return Err(Error::internal("a table without a session")) };
        match session.apply(&rows, |row| (split, batch.offsets[row])).await {
            Ok(()) => {
                self.state.history.note_deletions(session.take_deletions(), self.memory_bytes);
                if self.settings.appended_column().is_some() {
                    self.unswept.note(batch, &rows, split, &self.settings.config.writer);
                }
                Ok(None)
            }
            Err(WriteFailure::Refused(refusal)) => {
                let limit = if refusal.kind == RefusalKind::CellSize { " according to `max-cell-size`" } else { "" };
                Ok(Some((batch.refuse(refusal.row, format!("{refusal}{limit}")), refusal.kind)))
            }
            Err(failure) => Err(self.error_of(failure)),
        }
    }

    /// Opens the session at the first batch.
    async fn prepare_to_write(&mut self, table: &Table) -> Result<()> {
        let epoch = self.epoch(table).await?;
        if self.session.is_none() {
            self.session = Some(table.session(&epoch, self.settings.session_options()));
        }
        self.note_open_window().await
    }
}

#[async_trait]
impl Writer for KuduWriter {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.check_obstacle()?;
        self.check_range_values(&batch)?;
        let table = match self.table.clone() {
            Some(table) => table,
            None if !batch.ops.contains(&Op::Upsert) => return Ok(()),
            None => {
                let table = self.create(&self.settings.definition_for(batch.rows.schema_ref())?).await?;
                // Before Kudu 1.18, a table that is created without a range gets an unbounded one.
                self.settings.check_layout(&table)?;
                table
            }
        };
        let mut refusal = self.try_write(table, &batch).await?;
        if let Some((_, RefusalKind::NoRange)) = refusal
            && let Some(table) = self.refresh().await?
        {
            let table = self.add_ranges(table, &batch).await?;
            refusal = self.try_write(table, &batch).await?;
        }
        match refusal {
            Some((error, _)) => Err(error),
            None if self.unswept.is_due() => self.sweep().await,
            None => Ok(()),
        }
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        if let TableChange::LeftoversDropped = change {
            return self.drop_leftovers().await.map(|()| true);
        }
        self.check_obstacle()?;
        if let TableChange::Defined(definition) = change {
            return self.follow(definition).await;
        }
        let Some(table) = self.refresh().await? else { return Ok(true) };
        self.check_other_writers(&table, None).await?;
        if let TableChange::ColumnRenamed { from, to } = change
            && !self.state.mirrored_columns.is_empty()
        {
            if [from, to].iter().all(|name| table.definition().column(name).is_some()) {
                self.check_is_not_own(to)?;
            }
            self.note_mirrored(&[to]).await?;
        }
        let Some(alterations) = self.alterations_for(change, table.definition()) else { return Ok(false) };
        self.alter_table(table, &alterations).await.map(|_| true)
    }

    async fn tick(&mut self) -> Result<Option<Instant>> {
        if self.unswept.is_due() {
            self.sweep().await?;
        }
        // The session also sends its buffer by itself, so its count is fetched here.
        self.flushes.fetch_add(self.session.as_mut().map_or(0, Session::take_flushes), Relaxed);
        Ok(self.unswept.due)
    }

    async fn failure(&mut self) -> Error {
        match (&self.obstacle, &self.session) {
            (Some(error), _) => error.clone(),
            (None, Some(session)) => self.error_of(session.failure().await),
            (None, None) => std::future::pending().await,
        }
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        Some(self)
    }

    fn buffered_bytes(&self) -> usize {
        self.session.as_ref().map_or(0, Session::buffered_bytes) + self.unswept.bytes
    }

    fn limit_memory(&mut self, memory_bytes: usize) {
        self.memory_bytes = memory_bytes;
    }

    async fn spill(&mut self) -> Result<()> {
        self.sweep().await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.obstacle.take_if(|_| position.position().cursors.is_empty());
        self.check_obstacle()?;
        self.sweep().await?;
        self.splits.clear();
        // With a new snapshot the source forgets its former names, so the columns that stay become the table's own.
        if self.position.cursors.is_empty() && !position.position().cursors.is_empty() {
            let wanted = self.wanted.as_ref();
            self.state.mirrored_columns.retain(|name| wanted.is_some_and(|wanted| wanted.column(name).is_some()));
        }
        self.position = position.position().clone();
        self.state.history.note_commit(&self.position, self.settings.cluster.client.after_writes());
        self.move_watermark().await?;
        self.save().await?;
        Ok(position.confirm())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.check_obstacle()
    }
}
