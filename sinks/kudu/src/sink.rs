//! Kudu behind the [`Sink`] contract.

use std::sync::Arc;

use anabranch_api::{
    Checkpoint, ClusterIdentity, CommitPolicy, Error, Fit, ForeignOption, LossyEncoding, Mirror, OpenContext, Opened,
    Position, Problem, ReadBack, Result, RowStream, Sink, SinkCapabilities, SinkConfig, SinkContext, fit, types,
};
use anabranch_client_kudu::{ScanOptions, Table};
use arrow_array::new_null_array;
use arrow_schema::Schema;
use async_trait::async_trait;

use crate::{
    KuduSinkConfig,
    checkpoint::{Identity, State},
    cluster::from_kudu,
    foreign_options,
    names::NAMING,
    read,
    schema::{binding, mapping},
    settings::Settings,
    write::KuduWriter,
};

impl SinkConfig for KuduSinkConfig {
    const TYPE: &'static str = "kudu";
    const FOREIGN_OPTIONS: &'static [ForeignOption] = foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        Some(Arc::new(KuduSink(Arc::new(Settings::check(self, job, problems)?))))
    }
}

struct KuduSink(Arc<Settings>);

impl KuduSink {
    /// Returns the table after checking that it can take the job's rows, or `None` if it is yet to be created.
    async fn usable_table(&self) -> Result<Option<Table>> {
        let settings = &self.0;
        let table = settings.find_table().await?;
        match &table {
            None if !settings.config.create_table => {
                return Err(settings
                    .no_table()
                    .with_hint("create it, or set `create-table` (`job.createTable`) to true"));
            }
            // The key of a mirror is checked later, after it has followed the source's renames.
            Some(table) if !settings.mirrors() => settings.check_layout(table)?,
            _ => {}
        }
        Ok(table)
    }

    async fn checkpoint(&self) -> Result<Checkpoint<State>> {
        let Checkpoint { position, sink } = self.0.checkpoint.load::<Option<State>>().await?.unwrap_or_default();
        Ok(Checkpoint { position, sink: sink.unwrap_or_default() })
    }

    /// The reason, if there is one, why the job may not go on from this checkpoint. Only a fresh start gets past it.
    async fn obstacle(&self, checkpoint: &Checkpoint<State>, table: Option<&Table>) -> Result<Option<Error>> {
        let Some(table) = table else { return Ok(self.mismatch(checkpoint, None)) };
        let promotion = if self.0.mirrors() { self.0.promotion(table).await? } else { None };
        match promotion.or_else(|| self.mismatch(checkpoint, Some(table))) {
            None if !checkpoint.position.cursors.is_empty() => {
                self.0.lost_tablet(&checkpoint.sink.tablets, table).await
            }
            obstacle => Ok(obstacle),
        }
    }

    /// The reason, if there is one, why the checkpoint does not describe this table.
    fn mismatch(&self, checkpoint: &Checkpoint<State>, table: Option<&Table>) -> Option<Error> {
        let known = checkpoint.sink.table.as_ref().filter(|_| !checkpoint.position.cursors.is_empty())?;
        let what = match table.map(Identity::of) {
            Some(found) if found == *known => return None,
            Some(found) if found.cluster_id != known.cluster_id => {
                "is in another cluster than the one that was written"
            }
            Some(_) => "is not the table that was written: that one was dropped or renamed",
            None => "is missing, although it was written before",
        };
        Some(self.0.emptied(what))
    }
}

#[async_trait]
impl Sink for KuduSink {
    fn capabilities(&self) -> SinkCapabilities<'_> {
        SinkCapabilities {
            naming: (!self.0.mirrors()).then_some(NAMING),
            takes_raw_text: true,
            guards_table: true,
            concurrent_writers: true,
            cluster: Some(self),
            lossy_encoding: Some(self),
            mirror: self.0.mirrors().then_some(self),
            ..SinkCapabilities::default()
        }
    }

    fn target(&self) -> String {
        format!("kudu://{}/{}", self.0.cluster.client.masters(), self.0.name)
    }

    fn commit_policy(&self) -> CommitPolicy {
        CommitPolicy::every(self.0.commit_interval)
    }

    async fn position(&self) -> Result<Position> {
        Ok(self.checkpoint().await?.position)
    }

    async fn probe(&self) -> Result<()> {
        let table = self.usable_table().await?;
        self.0.checkpoint.check_writable().await?;
        self.obstacle(&self.checkpoint().await?, table.as_ref()).await?.map_or(Ok(()), Err)?;
        let typed = table.as_ref().map(|table| self.0.as_typed(table.definition()));
        for (name, stated) in &self.0.spec.columns {
            let stored = typed.as_ref().and_then(|table| table.column(name)).map(mapping::logical);
            let is_json = |stored: &_| stated.is_nested() && *stored == arrow_schema::DataType::Utf8;
            if let Some(stored) = stored.filter(|stored| fit(stored, stated) == Fit::Never && !is_json(stored)) {
                let stated = types::name(stated);
                let stored = types::name(&stored);
                return Err(Error::failed(format!("column `{name}` is {stated}, but {stored} in the Kudu table")));
            }
        }
        Ok(())
    }

    async fn open(&self, context: &OpenContext) -> Result<Opened> {
        let checkpoint = self.checkpoint().await?;
        let table = self.usable_table().await?;
        let obstacle = self.obstacle(&checkpoint, table.as_ref()).await?;
        let schema = table.as_ref().map(|table| read::schema_of(&self.0.as_typed(table.definition())));
        let position = checkpoint.position.clone();
        let table_id = table.as_ref().map(|table| table.id().into());
        let writer = KuduWriter::open(self.0.clone(), table, checkpoint, obstacle, context);
        Ok(Opened { table_id, ..Opened::new(writer, position, schema) })
    }

    async fn create(&self, _context: &OpenContext) -> Result<bool> {
        let settings = &self.0;
        if settings.find_table().await?.is_some() {
            return Ok(false);
        }
        if settings.mirrors() {
            return Err(Error::failed("a copy of a Kudu table gets its definition from the source")
                .with_hint("set `create-table` to true, and the first run creates it"));
        }
        let definition = settings.definition_for(&Schema::empty())?;
        settings.cluster.client.create_table(&settings.name, &definition).await.map(|_| true).map_err(from_kudu)
    }

    async fn read(&self, memory_bytes: usize) -> Result<RowStream> {
        let table = self.0.find_table().await?;
        if table.is_none() && !self.0.config.create_table {
            return Err(self.0.no_table());
        }
        let batch_bytes = (memory_bytes / 8).clamp(64 << 10, 4 << 20) as u32;
        let at = self.0.cluster.client.now().await.map_err(from_kudu)?;
        Ok(read::rows(&self.0, table, at, ScanOptions { batch_bytes, ..self.0.scan_options() }))
    }
}

#[async_trait]
impl ClusterIdentity for KuduSink {
    async fn cluster_id(&self) -> Result<Option<String>> {
        let id = self.0.cluster.client.cluster_id().await.map_err(from_kudu)?;
        Ok(Some(id).filter(|id| !id.is_empty()))
    }
}

#[async_trait]
impl LossyEncoding for KuduSink {
    async fn read_back(&self) -> Result<ReadBack> {
        let mut read_back = ReadBack::default();
        let Some(table) = self.0.find_table().await? else { return Ok(read_back) };
        for column in &self.0.as_typed(table.definition()).columns {
            if let Some(default) = binding::default_for_null(column, self.0.mirrors()) {
                let cell = mapping::or_default(new_null_array(&column.column_type.arrow(), 1), default)?;
                read_back.defaults.push((column.name.clone(), mapping::from_cells(&cell, column)?.1));
            }
        }
        Ok(read_back)
    }
}

#[async_trait]
impl Mirror for KuduSink {
    async fn promote(&self) -> Result<bool> {
        let table = self.0.find_table().await?.ok_or_else(|| self.0.no_table())?;
        self.0.promote(&table).await
    }
}
