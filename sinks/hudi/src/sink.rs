//! Hudi behind the [`Sink`] contract. The work itself blocks, so it is moved off the async threads here.

use std::sync::Arc;

use anabranch_core::{
    Buffered, ChangeBatch, CommitPolicy, Durable, Error, Maintenance, OpenContext, Opened, Result, RowStream, Sink,
    Writer, blocking, storage::Storage,
};
use async_trait::async_trait;

use crate::{
    services::Services,
    settings::{Action, Settings},
    table::{Table, read},
    write::{TableWriter, open},
};

pub(crate) struct HudiSink {
    settings: Arc<Settings>,
}

impl HudiSink {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings) }
    }

    async fn with_storage<T: Send + 'static>(
        &self,
        work: impl FnOnce(Storage, Arc<Settings>) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (storage, settings) = (Storage::new(&self.settings.location)?, self.settings.clone());
        blocking(move || work(storage, settings)).await
    }
}

#[async_trait]
impl Sink for HudiSink {
    fn target(&self) -> String {
        self.settings.location.to_string()
    }

    fn commit_policy(&self) -> CommitPolicy {
        self.settings.commit_policy()
    }

    fn needs_key(&self) -> bool {
        self.settings.action != Action::NamePartition
    }

    async fn probe(&self) -> Result<()> {
        self.with_storage(|storage, settings| {
            storage.check_writable()?;
            open::inspect_for_writing(&storage, &settings)?.check_column_types(&settings)
        })
        .await
    }

    async fn open(&self, context: &OpenContext) -> Result<Opened> {
        let context = context.clone();
        let (writer, position, schema) =
            self.with_storage(move |storage, settings| TableWriter::open(storage, settings, &context)).await?;
        Ok(Opened {
            writer: Box::new(HudiWriter(Some(Box::new(writer)))),
            position: Durable::recovered(position),
            schema,
        })
    }

    async fn create(&self, _context: &OpenContext) -> Result<bool> {
        self.with_storage(|storage, settings| open::create(&storage, &settings)).await
    }

    async fn maintain(&self, request: Maintenance) -> Result<Vec<String>> {
        self.with_storage(move |storage, settings| {
            Table::open(storage.clone(), &settings)?;
            let table = open::inspect(&storage, &settings)?.table;
            Services::new(table, settings, request.memory_bytes).maintain(request)
        })
        .await
    }

    async fn read(&self, memory_bytes: usize) -> Result<RowStream> {
        let table = self.with_storage(|storage, settings| Table::open(storage, &settings)).await?;
        let (sender, rows) = tokio::sync::mpsc::channel(2);
        let listing_tasks = self.settings.config.listing_tasks;
        tokio::spawn(async move {
            let batches = sender.clone();
            let send = move |rows| batches.blocking_send(Ok(rows)).map_err(|_| Error::failed("the reader has gone"));
            if let Err(error) = blocking(move || read::all_rows(&table, listing_tasks, memory_bytes, send)).await {
                let _ = sender.send(Err(error)).await;
            }
        });
        Ok(rows)
    }
}

/// Empty while a blocking thread has the writer, and after that has failed.
struct HudiWriter(Option<Box<TableWriter>>);

impl HudiWriter {
    fn gone() -> Error {
        Error::internal("a writer was used after it had failed")
    }

    async fn with_writer(&mut self, work: impl FnOnce(&mut TableWriter) -> Result<()> + Send + 'static) -> Result<()> {
        let mut writer = self.0.take().ok_or_else(Self::gone)?;
        self.0 = Some(blocking(move || work(&mut writer).map(|()| writer)).await?);
        Ok(())
    }
}

#[async_trait]
impl Writer for HudiWriter {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.0.as_mut().ok_or_else(Self::gone)?.write(batch)
    }

    fn buffered_bytes(&self) -> usize {
        self.0.as_ref().map_or(0, |writer| writer.buffered_bytes())
    }

    async fn spill(&mut self) -> Result<()> {
        self.with_writer(TableWriter::flush).await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        let committed = position.position().clone();
        self.with_writer(move |writer| writer.commit(&committed)).await?;
        Ok(position.confirm())
    }

    async fn close(self: Box<Self>) -> Result<()> {
        let writer = self.0.ok_or_else(Self::gone)?;
        blocking(move || writer.close()).await
    }
}
