//! HBase behind the [`Sink`] contract.

use std::sync::Arc;

use anabranch_api::{
    Advice, ClusterIdentity, CommitPolicy, DeletedRows, ForeignOption, LossyEncoding, OpenContext, Opened, Position,
    Preset, Problem, ReadBack, Result, RowStream, Sink, SinkCapabilities, SinkConfig, SinkContext, Volumes,
    cluster::Ownership,
};
use anabranch_client_hbase::Transport;
use async_trait::async_trait;

use crate::{
    HBaseConfig, foreign_options,
    names::NAMING,
    read,
    settings::{Lookalikes, Settings},
    sizing,
    table::{HBaseTable, WallClock, engine_error},
    write::HBaseWriter,
};

impl SinkConfig for HBaseConfig {
    const TYPE: &'static str = "hbase";
    const TITLE: &'static str = "HBase";
    const PRESETS: &'static [Preset] = sizing::PRESETS;
    const FOREIGN_OPTIONS: &'static [ForeignOption] = foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        let settings = Settings::check(self, job, problems)?;
        Some(Arc::new(HBaseSink::new(settings, None, Arc::new(|| jiff::Timestamp::now().as_millisecond()))))
    }

    fn advise(&self, volumes: &Volumes) -> Vec<Advice> {
        sizing::advise(self, volumes)
    }
}

pub(crate) struct HBaseSink(Arc<HBaseTable>);

impl HBaseSink {
    pub(crate) fn new(settings: Settings, client: Option<Arc<dyn Transport>>, now_ms: WallClock) -> Self {
        Self(Arc::new(HBaseTable::new(settings, client, now_ms)))
    }
}

#[async_trait]
impl Sink for HBaseSink {
    fn capabilities(&self) -> SinkCapabilities<'_> {
        SinkCapabilities {
            naming: Some(NAMING),
            takes_raw_text: true,
            deleted_rows: DeletedRows::Copied { max_bytes: self.0.settings.deleted_values_bytes },
            guards_table: true,
            concurrent_writers: true,
            cluster: Some(self),
            lossy_encoding: Some(self),
            ..SinkCapabilities::default()
        }
    }

    fn target(&self) -> String {
        format!("{}/{}", self.0.settings.access, self.0.settings.name)
    }

    fn commit_policy(&self) -> CommitPolicy {
        let interval = Some(self.0.settings.commit_interval).filter(|interval| !interval.is_zero());
        CommitPolicy { interval, rows: None, all_or_nothing: false, is_atomic: false }
    }

    async fn position(&self) -> Result<Position> {
        let state = self.0.load().await?.filter(|state| state.record.table == self.0.settings.name.to_string());
        Ok(state.map(|state| state.position).unwrap_or_default())
    }

    async fn probe(&self) -> Result<()> {
        let settings = &self.0.settings;
        settings.checkpoint.check_writable().await?;
        let inspection = self.0.inspect(&Ownership::default()).await?;
        inspection.loss.map_or(Ok(()), Err)?;
        if inspection.info.is_none() && !settings.create_table {
            return Err(self.0.missing());
        }
        if inspection.info.is_none()
            && self.0.client().await?.lacks_namespace(&settings.name).await.map_err(engine_error)?
        {
            return Err(self.0.missing_namespace());
        }
        Ok(())
    }

    async fn open(&self, context: &OpenContext) -> Result<Opened> {
        HBaseWriter::open(self.0.clone(), context).await
    }

    async fn create(&self, _context: &OpenContext) -> Result<bool> {
        if self.0.describe().await?.is_some() {
            return Ok(false);
        }
        let mut inspection = self.0.inspect(&Ownership::default()).await?;
        inspection.restart.inspect(|cause| tracing::warn!("{cause}, so the next run fills it from the source's start"));
        self.0.create(&mut inspection.state).await?;
        Ok(inspection.state.record.is_own)
    }

    async fn read(&self, memory_bytes: usize) -> Result<RowStream> {
        read::all_rows(self.0.clone(), memory_bytes).await
    }
}

#[async_trait]
impl ClusterIdentity for HBaseSink {
    async fn cluster_id(&self) -> Result<Option<String>> {
        self.0.cluster_id().await
    }
}

#[async_trait]
impl LossyEncoding for HBaseSink {
    async fn read_back(&self) -> Result<ReadBack> {
        let settings = &self.0.settings;
        let record = self.0.load().await?.map(|state| state.record);
        let info = self.0.describe().await?;
        let format = self.0.format(record.as_ref(), info.as_ref());
        let is_lossy = !format.escapes && settings.lookalikes != Lookalikes::Unstated;
        let layout = record.map(|record| record.layout).unwrap_or_default();
        Ok(ReadBack {
            splits_rows: settings.mapping.is_by_rows(),
            ignores_nulls: settings.ignore_nulls,
            expires: settings.cell_ttl.is_some()
                || info.is_some_and(|info| self.0.family_ttl(&layout, &info).is_some()),
            null_string: is_lossy.then_some(format.null_literal),
            empty_bytes_are_null: is_lossy,
            ..ReadBack::default()
        })
    }
}
