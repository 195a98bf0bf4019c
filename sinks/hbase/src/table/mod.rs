//! One HBase table with its checkpoint: creating it, scanning it, and checking that it still holds what was written.

pub(crate) mod first_rows;
pub(crate) mod inspect;
mod lookups;
pub(crate) mod pages;
pub(crate) mod sampled_writes;
pub(crate) mod truncation;

use std::{sync::Arc, time::Duration};

use anabranch_api::{Checkpoint, Error, Result, cluster::Ownership, envelope::Envelope};
use anabranch_client_hbase::{self as client, Mutation, NewTable, TableInfo, Transport};
use tokio::sync::{Mutex, OnceCell};

use self::lookups::Lookups;
use crate::{
    checkpoint::{Record, State},
    format::{Format, layout::Layout},
    settings::{Lookalikes, Settings},
};

/// Clocks that differ by more than this are wrong, not merely drifting. HBase allows its own servers half as much.
pub(crate) const MAX_SKEW_MS: i64 = 60_000;
/// A correct clock cannot have chosen a timestamp that is further ahead than this, even with skew and after a crash.
pub(crate) const MAX_LEAD_MS: i64 = 2 * MAX_SKEW_MS;

/// The table attribute that marks a table as created by us, even for a job that has lost its checkpoint.
const OWN_TABLE_ATTRIBUTE: &str = "anabranch.format.version";
/// Its value in a table that has only Flink's bytes, and in one that escapes the values that look like null.
const FLINK_VERSION: &str = "1";
const ESCAPING_VERSION: &str = "2";
const ENVELOPE: Envelope = Envelope::new(2);

/// The value of our attribute. It is `None` if we did not create the table, or if a Thrift gateway hides attributes.
fn own_version(info: &TableInfo) -> Option<&str> {
    info.attributes.iter().find(|(name, _)| name == OWN_TABLE_ATTRIBUTE).map(|(_, version)| version.as_str())
}

/// The wall clock in milliseconds, which may jump.
pub(crate) type WallClock = Arc<dyn Fn() -> i64 + Send + Sync>;

/// One table and its checkpoint.
pub(crate) struct HBaseTable {
    pub(crate) settings: Settings,
    /// It is made at the first call, since the check of a config may not read `hbase-site.xml`.
    client: OnceCell<Arc<dyn Transport>>,
    pub(crate) now_ms: WallClock,
    /// It outlives a writer, so that the next one does not repeat a look-up whose reply was too large.
    pub(crate) lookups: Lookups,
    /// It is locked until a save has ended, even if the writer is dropped meanwhile. Otherwise a slow save could
    /// overwrite that of the next writer.
    saving: Arc<Mutex<()>>,
}

impl HBaseTable {
    /// Without a `client`, it uses the one that the settings lead to.
    pub(crate) fn new(settings: Settings, client: Option<Arc<dyn Transport>>, now_ms: WallClock) -> Self {
        let client = OnceCell::new_with(client);
        Self { settings, client, now_ms, lookups: Lookups::default(), saving: Arc::default() }
    }

    pub(crate) async fn client(&self) -> Result<&Arc<dyn Transport>> {
        self.client.get_or_try_init(|| self.settings.access.client(self.settings.timeouts)).await
    }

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

    /// Refuses a table whose cells have a format that this release does not know.
    pub(crate) async fn describe(&self) -> Result<Option<TableInfo>> {
        let name = &self.settings.name;
        let info = self.client().await?.describe(name).await.map_err(engine_error)?;
        if let Some(version) = info.as_ref().and_then(own_version) {
            ENVELOPE.check_version(format!("the table `{name}`"), version)?;
        }
        Ok(info)
    }

    pub(crate) async fn cluster_id(&self) -> Result<Option<String>> {
        self.client().await?.cluster_id().await.map_err(engine_error)
    }

    pub(crate) async fn apply(&self, mutations: &[Mutation<'_>]) -> Result<()> {
        self.client().await?.apply(&self.settings.name, mutations, self.settings.cell_ttl).await.map_err(engine_error)
    }

    pub(crate) async fn create(self: &Arc<Self>, state: &mut State) -> Result<TableInfo> {
        let name = &self.settings.name;
        let layout = &state.record.layout;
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
        let created =
            self.client().await?.create(&NewTable { name: name.clone(), families, split_keys, attributes }).await;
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

    /// The shortest time to live among the families that this job writes.
    pub(crate) fn family_ttl(&self, layout: &Layout, info: &TableInfo) -> Option<Duration> {
        let ours = layout.families(&self.settings.mapping);
        info.families.iter().filter(|family| ours.contains(&family.name)).filter_map(|family| family.ttl).min()
    }

    pub(crate) fn with_declared(&self, layout: Layout) -> Result<Layout> {
        layout.with_declared(&self.settings.table, &self.settings.mapping).map_err(Error::failed)
    }

    pub(crate) fn missing(&self) -> Error {
        Error::failed(format!("the table `{}` does not exist", self.settings.name))
            .with_hint("set `create-table: true`, or create it with `anabranch create` or in HBase's shell")
    }

    pub(crate) fn missing_namespace(&self) -> Error {
        let name = &self.settings.name;
        let namespace = self.settings.name.namespace();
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

/// Converts an error of the client. A missing table counts as an outage, since the next writer either creates it again
/// or reports that it is missing.
pub(crate) fn engine_error(error: client::Error) -> Error {
    match error.kind {
        client::ErrorKind::Refused => Error::failed(error.message),
        client::ErrorKind::Transient | client::ErrorKind::Down | client::ErrorKind::NoTable => {
            Error::unavailable(error.message)
        }
    }
}
