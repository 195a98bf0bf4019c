//! Hudi behind the [`Sink`] contract. The work itself blocks, so it is moved off the async threads here.

use std::{
    sync::{Arc, Mutex},
    time::Instant,
};

use anabranch_api::{
    Advice, Buffered, ChangeBatch, CommitPolicy, DeletedRows, Durable, Error, ForeignOption, Location, Lookup,
    Maintenance, MergeRule, Merging, OpenContext, Opened, Position, Problem, Result, RowStream, RowValues, Sink,
    SinkCapabilities, SinkConfig, SinkContext, Upkeep, Volumes, Writer, lock,
};
use anabranch_client_hudi::table::Table;
use anabranch_storage::{Storage, ThreadLimit};
use async_trait::async_trait;

use crate::{
    checkpoint, compact,
    config::HudiConfig,
    foreign_options,
    names::NAMING,
    permits, read,
    settings::{Action, Settings},
    sizing,
    sync::{self, Syncer},
    table::{inspect, open_table},
    write::{TableWriter, copy, open},
};

impl SinkConfig for HudiConfig {
    const TYPE: &'static str = "hudi";
    const FOREIGN_OPTIONS: &'static [ForeignOption] = foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        problems.extend(sizing::contradictions(&self));
        let settings = Arc::new(Settings::check(self, job, problems)?);
        Some(Arc::new(HudiSink { settings, merge_rule: Mutex::default() }))
    }

    fn advise(&self, volumes: &Volumes) -> Vec<Advice> {
        sizing::advise(self, volumes)
    }
}

struct HudiSink {
    settings: Arc<Settings>,
    /// As of the last time that a writer was opened, which spares reading the properties again.
    merge_rule: Mutex<Option<MergeRule>>,
}

impl HudiSink {
    async fn with_storage<T: Send + 'static>(
        &self,
        work: impl FnOnce(Storage, Arc<Settings>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        static THREADS: ThreadLimit = ThreadLimit::new(16);
        let settings = self.settings.clone();
        THREADS.with_storage(&self.settings.location, move |storage| work(storage, settings)).await
    }

    /// Returns whether `copy-from` has filled the table just now.
    async fn copy(&self, context: &OpenContext) -> Result<bool> {
        let Some(original) = &self.settings.copy_from else { return Ok(false) };
        let original = Storage::new(original)?;
        let memory_bytes = context.memory_bytes;
        self.with_storage(move |storage, settings| copy::run(&storage, &original, &settings, memory_bytes)).await
    }
}

#[async_trait]
impl Sink for HudiSink {
    fn capabilities(&self) -> SinkCapabilities<'_> {
        SinkCapabilities {
            ignores_key: self.settings.action == Action::NamePartition,
            naming: Some(NAMING),
            deleted_rows: DeletedRows::KeptByWriter,
            guards_table: true,
            concurrent_writers: self.settings.is_concurrent(),
            merging: Some(self),
            upkeep: Some(self),
            ..SinkCapabilities::default()
        }
    }

    fn target(&self) -> String {
        self.settings.location.to_string()
    }

    fn commit_policy(&self) -> CommitPolicy {
        self.settings.commit_policy()
    }

    async fn position(&self) -> Result<Position> {
        self.with_storage(|storage, settings| checkpoint::stored_position(&storage, &settings)).await
    }

    async fn probe(&self) -> Result<()> {
        self.with_storage(|storage, settings| {
            storage.check_writable()?;
            let inspection = inspect::inspect_for_writing(&storage, &settings)?;
            inspection.check_column_types(&settings)?;
            settings.sync.iter().try_for_each(|wanted| sync::probe(&inspection.table, wanted))
        })
        .await
    }

    async fn open(&self, context: &OpenContext) -> Result<Opened> {
        self.copy(context).await?;
        let storage = Storage::new(&self.settings.location)?;
        let settings = self.settings.clone();
        let context = context.clone();
        let synced = settings.sync.is_some().then(|| storage.clone());
        let is_bounded = context.bounded;
        let alarm = context.alarm.clone();
        let (writer, position, schema) =
            permits::run_writer(&self.settings.location, move || TableWriter::open(storage, settings, &context))
                .await?;
        *lock(&self.merge_rule) = Some(writer.merge_rule());
        let syncer = synced.map(|storage| Syncer::start(storage, self.settings.clone(), alarm, is_bounded));
        Ok(Opened::new(
            HudiWriter { writer: Some(Box::new(writer)), location: self.settings.location.clone(), syncer },
            position,
            schema,
        ))
    }

    async fn create(&self, context: &OpenContext) -> Result<bool> {
        let is_copied = self.copy(context).await?;
        self.with_storage(move |storage, settings| {
            let is_new = is_copied || open::create(&storage, &settings)?;
            sync::sync(&storage, &settings, None).map(|_| is_new)
        })
        .await
    }

    async fn read(&self, memory_bytes: usize) -> Result<RowStream> {
        let table = self.with_storage(|storage, settings| match open_table(storage.clone(), &settings) {
            // A job whose source table is empty has a position, but nothing to make a table from.
            Err(_) if has_only_a_position(&storage, &settings)? => Ok(None),
            opened => opened.map(Some),
        });
        Ok(match table.await? {
            Some(table) => read::stream(table, self.settings.config.listing_tasks, memory_bytes),
            None => tokio::sync::mpsc::channel(1).1,
        })
    }
}

fn has_only_a_position(storage: &Storage, settings: &Settings) -> Result<bool> {
    let has_table = Table::load(storage.clone(), &settings.table_options())?.is_some();
    Ok(!has_table && !checkpoint::stored_position(storage, settings)?.cursors.is_empty())
}

#[async_trait]
impl Merging for HudiSink {
    async fn merge_rule(&self) -> Result<MergeRule> {
        if let Some(rule) = lock(&self.merge_rule).clone() {
            return Ok(rule);
        }
        let table = self.with_storage(|storage, settings| Table::load_or_define(storage, &settings.table_options()));
        Ok(self.settings.merge_rule(&table.await?.definition))
    }
}

#[async_trait]
impl Upkeep for HudiSink {
    async fn maintain(&self, request: Maintenance) -> Result<Vec<String>> {
        self.with_storage(move |storage, settings| {
            open_table(storage.clone(), &settings)?;
            let table = inspect::inspect(&storage, &settings)?.table;
            compact::run(&table, &settings, request)
        })
        .await
    }
}

struct HudiWriter {
    /// `None` while a blocking thread has it, and after that has failed.
    writer: Option<Box<TableWriter>>,
    location: Location,
    syncer: Option<Syncer>,
}

impl HudiWriter {
    fn gone() -> Error {
        Error::internal("a writer was used after it had failed")
    }

    fn next_tick(&self) -> Option<Instant> {
        self.writer.as_ref()?.next_tick()
    }

    async fn with_writer<T: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut TableWriter) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut writer = self.writer.take().ok_or_else(Self::gone)?;
        let (result, writer) = permits::run_writer(&self.location, move || Ok((work(&mut writer)?, writer))).await?;
        self.writer = Some(writer);
        Ok(result)
    }
}

#[async_trait]
impl Lookup for HudiWriter {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let keys = self.writer.as_mut().ok_or_else(Self::gone)?.wanted_keys(batch, rows)?;
        let Some(keys) = keys else { return Ok(vec![RowValues::new(); rows.len()]) };
        let columns = columns.to_vec();
        self.with_writer(move |writer| writer.last_values(keys, &columns)).await
    }

    /// A flush merges each partial update with its row, in one read for the whole buffer. It refuses the record then if
    /// there is no such row.
    async fn can_keep(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        let writer = self.writer.as_ref().ok_or_else(Self::gone)?;
        Ok(rows.iter().map(|&row| writer.can_place(batch, row)).collect())
    }
}

#[async_trait]
impl Writer for HudiWriter {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.writer.as_mut().ok_or_else(Self::gone)?.write(batch)
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        Some(self)
    }

    async fn tick(&mut self) -> Result<Option<Instant>> {
        if self.next_tick().is_some_and(|due| due <= Instant::now()) {
            self.with_writer(TableWriter::tick).await?;
        }
        Ok(self.next_tick())
    }

    fn buffered_bytes(&self) -> usize {
        self.writer.as_ref().map_or(0, |writer| writer.buffered_bytes())
    }

    fn limit_memory(&mut self, memory_bytes: usize) {
        self.writer.iter_mut().for_each(|writer| writer.limit_memory(memory_bytes));
    }

    async fn spill(&mut self) -> Result<()> {
        self.with_writer(TableWriter::flush).await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        let committed = position.position().clone();
        self.with_writer(move |writer| writer.commit(&committed)).await?;
        self.syncer.iter().for_each(Syncer::after_commit);
        Ok(position.confirm())
    }

    async fn finish(&mut self) {
        if let Some(ran) = self.writer.as_mut().and_then(|writer| writer.start_overdue_services()) {
            ran.notified().await;
        }
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let writer = self.writer.ok_or_else(Self::gone)?;
        permits::run_writer(&self.location, move || writer.close()).await?;
        match self.syncer {
            Some(syncer) => syncer.finish().await,
            None => Ok(()),
        }
    }
}
