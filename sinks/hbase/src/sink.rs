//! HBase behind the [`Sink`] contract.

use std::{sync::Arc, time::Duration};

use anabranch_api::{
    Advice, Checkpoint, ClusterIdentity, CommitPolicy, Error, ForeignOption, LossyEncoding, OpenContext, Opened,
    Position, Preset, Problem, ReadBack, Result, RowStream, Sink, SinkCapabilities, SinkConfig, SinkContext, Volumes,
    cluster::Ownership,
    names::{self, Naming},
};
use anabranch_client_hbase as client;
use anabranch_client_hbase::{NewTable, TableInfo, Transport};
use async_trait::async_trait;
use tokio::sync::Mutex;

use crate::{
    HBaseConfig, foreign_options,
    format::Format,
    layout::Layout,
    read,
    settings::{Lookalikes, Settings},
    sizing,
    state::{Record, State},
    write::{HBaseWriter, Lookups},
};

/// Marks a table that we created, also for a job that has lost its checkpoint.
const OWN_TABLE_ATTRIBUTE: &str = "anabranch.format.version";
/// Its value in a table that has only Flink's bytes, and in one that escapes the values that look like null.
const FLINK_VERSION: &str = "1";
const ESCAPING_VERSION: &str = "2";

/// `None` if we did not create the table, or if a gateway hides that.
pub(crate) fn own_version(info: &TableInfo) -> Option<&str> {
    info.attributes.iter().find(|(name, _)| name == OWN_TABLE_ATTRIBUTE).map(|(_, version)| version.as_str())
}

impl SinkConfig for HBaseConfig {
    const TYPE: &'static str = "hbase";
    const TITLE: &'static str = "HBase";
    const PRESETS: &'static [Preset] = sizing::PRESETS;
    const FOREIGN_OPTIONS: &'static [ForeignOption] = foreign_options::FOREIGN_OPTIONS;

    fn check(self, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Sink>> {
        let settings = Settings::check(self, job, problems)?;
        let client = settings.access.client(settings.timeouts);
        Some(Arc::new(HBaseSink::new(settings, client, Arc::new(|| jiff::Timestamp::now().as_millisecond()))))
    }

    fn advise(&self, volumes: &Volumes) -> Vec<Advice> {
        sizing::advise(self, volumes)
    }
}

/// The wall clock, which may step.
pub(crate) type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

pub(crate) struct HBaseSink(Arc<HBaseTable>);

/// One table and its checkpoint.
pub(crate) struct HBaseTable {
    pub(crate) settings: Settings,
    pub(crate) client: Arc<dyn Transport>,
    pub(crate) now_ms: WallClock,
    /// Outlives a writer, so that the next does not repeat a look-up that was too large.
    pub(crate) lookups: Lookups,
    /// Held until a save has ended, even if its writer is dropped meanwhile, so that it cannot undo the next writer's.
    saving: Arc<Mutex<()>>,
}

impl HBaseSink {
    pub(crate) fn new(settings: Settings, client: Arc<dyn Transport>, now_ms: WallClock) -> Self {
        Self(Arc::new(HBaseTable { settings, client, now_ms, lookups: Lookups::default(), saving: Arc::default() }))
    }
}

/// A qualifier can be any bytes, but the empty one marks a row that has only its key.
const NAMING: Naming = Naming {
    fit: |name| if name.is_empty() { names::plain(name).into() } else { name.into() },
    tells_case_apart: true,
    names_fields: true,
};

#[async_trait]
impl Sink for HBaseSink {
    fn capabilities(&self) -> SinkCapabilities<'_> {
        SinkCapabilities {
            naming: Some(NAMING),
            takes_raw_text: true,
            completes_rows: true,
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
        if inspection.info.is_none() && self.0.client.lacks_namespace(&settings.name).await.map_err(engine_error)? {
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
        let (record, info) = (self.0.load().await?.map(|state| state.record), self.0.describe().await?);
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

impl HBaseTable {
    pub(crate) async fn load(&self) -> Result<Option<State>> {
        let _no_save_under_way = self.saving.lock().await;
        let Some(Checkpoint { position, sink }) = self.settings.checkpoint.load().await? else { return Ok(None) };
        Ok(Some(State { position, record: Record::decode(sink, &self.settings)?, ownership: Ownership::default() }))
    }

    pub(crate) async fn save(self: &Arc<Self>, state: &State) -> Result<()> {
        let guard = self.saving.clone().lock_owned().await;
        let table = self.clone();
        let State { position, record, ownership } = state.clone();
        let save = async move {
            let _guard = guard;
            let merge = |stored, splits: &[String]| Record::decode(stored, &table.settings)?.merge(&record, splits);
            table.settings.checkpoint.save_as(&ownership, &position, &record, merge).await
        };
        tokio::spawn(save).await.map_err(Error::internal)?
    }

    pub(crate) async fn describe(&self) -> Result<Option<TableInfo>> {
        self.client.describe(&self.settings.name).await.map_err(engine_error)
    }

    pub(crate) async fn cluster_id(&self) -> Result<Option<String>> {
        self.client.cluster_id().await.map_err(engine_error)
    }

    pub(crate) async fn create(self: &Arc<Self>, state: &mut State) -> Result<TableInfo> {
        let (name, layout) = (&self.settings.name, &state.record.layout);
        let families: Vec<_> = layout.families(&self.settings.mapping).into_iter().cloned().collect();
        if families.is_empty() {
            return Err(Error::failed(format!("cannot create the table `{name}` without a column family"))
                .with_hint("set `family`, or list the nested rows under `columns`"));
        }
        let first_key = self.settings.table.key.first().and_then(|column| self.settings.table.columns.get(column));
        let key_type = layout.key.first().map(|part| &part.data_type).or(first_key);
        let split_keys = self.settings.split_keys(key_type).map_err(Error::failed)?;
        let version = if state.record.format.escapes { ESCAPING_VERSION } else { FLINK_VERSION };
        let attributes = vec![(OWN_TABLE_ATTRIBUTE.into(), version.into())];
        // A gateway cannot mark the table, so after a crash only the checkpoint tells that it is ours.
        state.record.is_own = self.settings.access.gateway().is_some();
        self.save(state).await?;
        let created = self.client.create(&NewTable { name: name.clone(), families, split_keys, attributes }).await;
        if created.as_ref().is_err_and(|error| error.kind == client::ErrorKind::Refused) {
            state.record.is_own = false;
            self.save(state).await?;
        }
        let is_new = created.map_err(|error| match error.is_missing_namespace() {
            true => self.missing_namespace(),
            false => engine_error(error).context(format_args!("cannot create the table `{name}`")),
        })?;
        if !is_new && state.ownership.token.is_some() {
            return Err(Error::unavailable(format!("another worker has just created the table `{name}`")));
        }
        let info =
            self.describe().await?.ok_or_else(|| Error::unavailable(format!("the new table `{name}` has vanished")))?;
        state.record.is_own = is_new || own_version(&info).is_some();
        state.record.note_regions(info.region_ids.clone());
        self.save(state).await?;
        Ok(info)
    }

    /// The format of the table's cells. Without `info` the table is yet to be created.
    pub(crate) fn format(&self, record: Option<&Record>, info: Option<&TableInfo>) -> Format {
        let Settings { format, lookalikes, .. } = &self.settings;
        let table_escapes = match info {
            Some(info) => own_version(info) == Some(ESCAPING_VERSION) || record.is_some_and(|it| it.format.escapes),
            None => *lookalikes == Lookalikes::Unstated,
        };
        Format { escapes: format.escapes || table_escapes, ..format.clone() }
    }

    /// The shortest of those that our families have.
    pub(crate) fn family_ttl(&self, layout: &Layout, info: &TableInfo) -> Option<Duration> {
        let ours = layout.families(&self.settings.mapping);
        info.families.iter().filter(|family| ours.contains(&family.name)).filter_map(|family| family.ttl).min()
    }

    pub(crate) fn with_declared(&self, layout: Layout) -> Result<Layout> {
        layout.with_declared(&self.settings).map_err(|why| Error::failed(why.to_string()))
    }

    pub(crate) fn missing(&self) -> Error {
        Error::failed(format!("the table `{}` does not exist", self.settings.name))
            .with_hint("set `create-table: true`, or create it with `anabranch create` or in HBase's shell")
    }

    fn missing_namespace(&self) -> Error {
        let (name, namespace) = (&self.settings.name, self.settings.name.namespace());
        Error::failed(format!("cannot create the table `{name}`: the namespace `{namespace}` does not exist"))
            .with_hint(format!("create it in HBase's shell: create_namespace '{namespace}'"))
    }

    pub(crate) fn types_unknown(&self) -> Error {
        Error::failed(format!(
            "the table `{}` has rows, but HBase records no types and this job has written none",
            self.settings.name
        ))
        .with_hint("list the types of the key and the other columns under the table's `columns`")
    }
}

/// A table that is gone counts as an outage: the next writer creates it again, or says that it is missing.
pub(crate) fn engine_error(error: client::Error) -> Error {
    match error.kind {
        client::ErrorKind::Refused => Error::failed(error.message),
        client::ErrorKind::Transient | client::ErrorKind::Down | client::ErrorKind::NoTable => {
            Error::unavailable(error.message)
        }
    }
}
