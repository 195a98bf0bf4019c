//! The writer: a batch is admitted, encoded and checked, and only then buffered.
//!
//! Each flush has one timestamp, above every earlier one and below a stored ceiling. A cell's value then depends only
//! on which writes HBase has, not on when or how often they came, so retries and replays are safe.

mod admit;
mod buffer;
mod clock;
mod drop_column;
mod encode;
mod flush;
mod old_copies;
mod pipeline;
mod sampling;
mod stored_values;

use std::{borrow::Cow, sync::Arc};

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Error, Lookup, Op, OpenContext, Opened, Result, SourceKind, TableChange, Writer,
};
use anabranch_client_hbase::{Row, TableInfo, cell_bytes};
use arrow_schema::DataType;
use async_trait::async_trait;
use tokio::{sync::Mutex, task::JoinSet};

use self::{
    admit::{Admission, Admitted},
    encode::Encoded,
    flush::{Failure, PLACEHOLDER},
    old_copies::OldCopies,
    pipeline::Pipeline,
};
use crate::{
    checkpoint::Record,
    format::layout::{Layout, Slot},
    settings::Lookalikes,
    table::{HBaseTable, first_rows, inspect::Inspection},
};

pub(crate) struct HBaseWriter {
    table: Arc<HBaseTable>,
    pipeline: Arc<Mutex<Pipeline>>,
    old_copies: OldCopies,
    /// The writer before this one crashed.
    is_replay: bool,
    /// The settings or a family give cells a time to live.
    cells_expire: bool,
    /// `None` until the table is created.
    info: Option<TableInfo>,
    failure: Failure,
    /// Set if the table has lost changes. It stops a run before its first write. `seek`, a repair and a resync go on,
    /// and their commit clears it.
    loss: Option<Error>,
    /// The size of the buffers after the last call. Since then the timer can only have lowered it.
    buffered_bytes: usize,
    /// Whether the table had rows when the writer began.
    had_rows: bool,
    /// Whether the types of those rows are unknown. They cannot be read then, so the engine takes the table for empty.
    has_unreadable_rows: bool,
    /// The first rows of a table that is being taken over, which each new type must fit.
    inherited: Vec<Row>,
    has_warned_of_lookalike: bool,
    _timer: JoinSet<()>,
}

impl HBaseWriter {
    pub(crate) async fn open(table: Arc<HBaseTable>, context: &OpenContext) -> Result<Opened> {
        let ownership = &context.ownership;
        let Inspection { mut state, info, restart, loss, floor_ms, is_empty, inherited } =
            table.inspect(ownership).await?;
        if info.is_none() && !table.settings.create_table {
            return Err(table.missing());
        }
        if let Some(cause) = restart {
            tracing::warn!("{cause}, so the sink starts again as a new one");
            table.save(&state).await?;
        }
        if state.record.ceiling_ms == 0 && state.record.changes == 0 && !is_empty {
            // The checkpoint may have been lost a moment ago, and with it the ceiling. Waiting lets the clock pass any
            // timestamp of the last writer, whose cells would otherwise hide new ones.
            tokio::time::sleep(clock::LONGEST_LEAD).await;
        }
        state.record.note_crash();
        let record = &state.record;
        let position = state.position.clone();
        let is_readable = info.is_some() && !record.layout.key.is_empty();
        let schema = is_readable.then(|| Arc::new(record.layout.schema()));
        let family_ttl = info.as_ref().and_then(|info| table.family_ttl(&record.layout, info));
        let old_copies = OldCopies::open(&table.settings.state, position.clone(), record.crashes_ms.clone()).await?;
        let is_replay = record.has_unconfirmed_writes();
        let cells_expire = table.settings.cell_ttl.is_some()
            || info.iter().flat_map(|info| &info.families).any(|family| family.ttl.is_some());
        let failure = Failure::new(None);
        let pipeline =
            Pipeline::new(table.clone(), state, floor_ms, family_ttl, failure.clone(), context.flushes.clone());
        let pipeline = Arc::new(Mutex::new(pipeline));
        let mut timer = JoinSet::new();
        timer.spawn(Pipeline::run_timer(pipeline.clone()));
        let has_unreadable_rows = !is_empty && !is_readable;
        let writer = Self {
            table,
            pipeline,
            old_copies,
            is_replay,
            cells_expire,
            info,
            failure,
            loss,
            buffered_bytes: 0,
            had_rows: !is_empty,
            has_unreadable_rows,
            inherited,
            has_warned_of_lookalike: false,
            _timer: timer,
        };
        Ok(Opened::new(writer, position, schema))
    }

    fn encode<'a>(&'a self, batch: &'a ChangeBatch, record: &'a Record) -> Result<(Admitted<'a>, Encoded)> {
        let settings = &self.table.settings;
        let takes_guesses = self.info.is_none() || (record.is_own && !record.has_inherited_rows);
        let admitted = Admission { batch, settings, takes_guesses }.admit(&record.layout)?;
        let encoded = Encoded::new(batch, &admitted, &record.format, settings);
        encoded.check_keys(batch, settings)?;
        Ok((admitted, encoded))
    }

    /// Runs every check that may refuse the batch, before anything is buffered. Returns its cells, the size of each
    /// row, and the layout if that changes.
    fn prepare(&self, batch: &ChangeBatch, pipeline: &Pipeline) -> Result<(Encoded, Vec<usize>, Option<Layout>)> {
        let settings = &self.table.settings;
        let record = &pipeline.state.record;
        if self.has_unreadable_rows
            && matches!(settings.source_kind, SourceKind::Table { .. })
            && pipeline.state.position.is_unset()
        {
            return Err(Error::failed(
                "the table has rows but no position, and a snapshot would leave the stale ones in it",
            )
            .with_hint(
                "`anabranch run --resync` makes it equal to the source: it deletes the rows that the source lacks",
            ));
        }
        let (mut admitted, encoded) = self.encode(batch, record)?;
        if let Some((row, slot)) = encoded.null_lookalike.filter(|_| settings.lookalikes == Lookalikes::Unstated) {
            let message =
                format!("{}, so readers of this table would take it for null", lookalike(&admitted.layout.slots[slot]));
            return Err(Error::blocked(batch.record(row), message).with_hint(
                "set `escape-null-lookalikes: true` in the sink to store such values with a mark that tells them from \
                 null, or `false` to let them read as null, as they do from Flink",
            ));
        }
        if let Some(row) = (0..batch.len()).find(|&row| batch.ops[row] == Op::Upsert && encoded.is_bare(row)) {
            admitted.add_placeholder(settings).map_err(|why| Error::blocked(batch.record(row), why))?;
        }
        let (layout, columns) = match admitted.layout {
            Cow::Borrowed(_) => (None, Cow::Borrowed(&pipeline.columns.slots)),
            Cow::Owned(layout) => {
                let columns = layout.slots.iter().map(Slot::cell).collect();
                (Some(layout), Cow::Owned(columns))
            }
        };
        if let (Some(layout), Some(info)) = (&layout, &self.info) {
            self.table.check_families(layout, info)?;
            first_rows::check_fits(&self.inherited, layout, settings)?;
        }
        let sizes = encoded.check_sizes(batch, &columns, settings)?;
        Ok((encoded, sizes, layout))
    }

    /// Stores the layout and creates the table, if need be. A reader or a replay must know both before the first of
    /// these cells exists.
    async fn record(&mut self, layout: Option<Layout>, pipeline: &mut Pipeline) -> Result<()> {
        // The first flush stores the record too, so declared columns need no save of their own.
        let must_save = layout.is_some() || self.info.is_none();
        if let Some(layout) = layout {
            pipeline.state.record.layout = layout;
        }
        if self.info.is_none() {
            self.info = Some(self.table.create(&mut pipeline.state).await?);
        }
        if must_save { pipeline.update(|_, _| {}).await } else { Ok(()) }
    }

    fn warn_of_lookalike(&mut self, slot: &Slot) {
        if !std::mem::replace(&mut self.has_warned_of_lookalike, true) {
            let table = &self.table.settings.name;
            let what = lookalike(slot);
            tracing::warn!("HBase table {table}: {what}, so readers take it for null, as they do from Flink");
        }
    }
}

fn lookalike(slot: &Slot) -> String {
    let likeness = if slot.data_type == DataType::Utf8 { "equals `null-string-literal`" } else { "is empty" };
    format!("a value of `{}` {likeness}", slot.name())
}

#[async_trait]
impl Writer for HBaseWriter {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        let mut pipeline = self.pipeline.clone().lock_owned().await;
        pipeline.check()?;
        if batch.is_empty() {
            return Ok(());
        }
        let (encoded, sizes, layout) = self.prepare(&batch, &pipeline)?;
        self.record(layout, &mut pipeline).await?;
        if let Some((_, slot)) = encoded.null_lookalike {
            self.warn_of_lookalike(&pipeline.state.record.layout.slots[slot]);
        }
        if pipeline.columns.deleted.is_empty() && self.had_rows && batch.ops.contains(&Op::Delete) {
            return Err(self.table.types_unknown());
        }
        pipeline.state.record.changes += batch.len() as u64;
        for (row, (op, mut size)) in batch.ops.iter().zip(sizes).enumerate() {
            let key = encoded.key(row);
            match op {
                Op::FormerKey => continue,
                Op::Upsert if encoded.is_bare(row) => {
                    pipeline.buffer.put(key, [(PLACEHOLDER, &[][..])].into_iter());
                    size = pipeline.columns.placeholder.iter().map(|column| cell_bytes(key.len(), column, 0)).sum();
                }
                Op::Upsert => {
                    if pipeline.might_outgrow(key, size) {
                        pipeline.flush().await?;
                    }
                    pipeline.buffer.put(key, encoded.cells(row));
                }
                Op::Delete => {
                    pipeline.buffer.delete(key);
                    size = pipeline.columns.deleted.iter().map(|column| cell_bytes(key.len(), column, 0)).sum();
                }
            }
            if pipeline.count(size) {
                pipeline.flush().await?;
            }
        }
        self.buffered_bytes = pipeline.memory_bytes();
        Ok(())
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        let mut pipeline = self.pipeline.lock().await;
        let layout = &pipeline.state.record.layout;
        match change {
            TableChange::Truncated | TableChange::RangeDropped(_)
                if self.has_unreadable_rows && layout.key.is_empty() =>
            {
                Err(self.table.types_unknown())
            }
            TableChange::ColumnDropped { name }
                if self.info.is_some() && layout.slots.iter().any(|slot| slot.column == *name) =>
            {
                pipeline.drop_column(name).await.map(|()| true)
            }
            _ => Ok(false),
        }
    }

    async fn failure(&mut self) -> Error {
        if let Some(loss) = &self.loss {
            return loss.clone();
        }
        let mut failure = self.failure.subscribe();
        let first = failure.wait_for(Option::is_some).await.ok().and_then(|first| first.clone());
        first.unwrap_or_else(|| Error::internal("a failure has vanished"))
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        Some(self)
    }

    fn buffered_bytes(&self) -> usize {
        self.buffered_bytes
    }

    async fn spill(&mut self) -> Result<()> {
        self.buffered_bytes = 0;
        self.pipeline.lock().await.drain().await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        self.buffered_bytes = 0;
        self.pipeline.lock().await.commit(position.position().clone()).await?;
        self.loss = None;
        self.table.lookups.committed();
        Ok(position.confirm())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.pipeline.lock().await.drain().await
    }
}
