//! A checked config: all that a run needs, with nothing opened yet.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anabranch_api::{
    CommitPolicy, Error, LeaseTerm, Location, MergeRule, OpenContext, Position, Result, RowStream, Sink, Source,
    TableId, TableSpec, cluster::Group, dead_letters::DeadLetterStore,
};
use anabranch_storage::SegmentStore;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{Transform, WriteAs, memory::Shares, stages};

#[derive(Clone)]
pub struct Job {
    pub name: String,
    /// The job's own folder under `state`.
    pub state: Option<Location>,
    pub lease_term: LeaseTerm,
    /// The processes that share the job's work.
    pub group: Option<Arc<dyn Group>>,
    pub memory_limit_bytes: usize,
    pub source: Arc<dyn Source>,
    /// It is set if the source can be read only once. The log of `source` is then the journal.
    pub journal: Option<JournalSettings>,
    /// The names of the sinks.
    pub sinks: Vec<String>,
    /// Indexed by [`TableId`]. Those that are found later are added at the end.
    pub tables: Vec<Arc<JobTable>>,
    pub wanted: Option<Wanted>,
    /// Where dead letters are kept. Earlier runs may have left some, even if this one sets no record aside.
    pub dead_letter_store: Option<Arc<dyn DeadLetterStore>>,
    /// With `None`, a bad record stops the job.
    pub dead_letters: Option<DeadLetterPolicy>,
}

/// The entries of `tables` that are patterns or lack a key, and so have to be completed by the source.
#[derive(Clone)]
pub struct Wanted {
    pub entries: Vec<Arc<TableSpec>>,
    pub planner: Arc<dyn Planner>,
}

/// Checks the config for a table that was not known when it was read.
pub trait Planner: Send + Sync {
    /// Returns the table's target in each sink, or none at all if the config does not mean this table. `entry` names
    /// the entry of `tables` that it comes from.
    fn plan(&self, entry: &str, table: &Arc<TableSpec>) -> Result<Vec<Target>>;
}

/// The settings of `on-bad-record: dead-letter`.
#[derive(Clone)]
pub struct DeadLetterPolicy {
    pub store: Arc<dyn DeadLetterStore>,
    pub max_percent: u8,
}

#[derive(Clone)]
pub struct JournalSettings {
    /// The source itself.
    pub(crate) source: Arc<dyn Source>,
    pub(crate) store: Arc<dyn SegmentStore>,
    pub(crate) limit_bytes: u64,
    /// The size at which a segment is full, which is also the most that waits for one sync.
    pub(crate) segment_bytes: usize,
}

pub struct JobTable {
    /// The table as the source must read it, so that it serves all sinks.
    pub spec: Arc<TableSpec>,
    /// One for each of the job's sinks, in their order.
    pub targets: Vec<Target>,
    /// The table appeared after the job's first run began, so all its records are new.
    pub appeared_later: bool,
}

/// Indices into a job's sinks and tables.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct LaneId {
    pub sink: usize,
    pub table: TableId,
}

/// Where a sink keeps a table's checkpoint, within the job's own `state`. The lease on it guards all that is inside.
pub fn lane_folder(state: &Location, sink: &str, table: &str) -> Location {
    state.clone().private().child("sinks").child(sink).child(table)
}

/// One table in one sink.
#[derive(Clone)]
pub struct Target {
    pub sink: Arc<dyn Sink>,
    pub config: LaneConfig,
    /// The table with this sink's own settings added. It has the source's names, and the computed columns.
    pub table: Arc<TableSpec>,
    pub transform: Arc<Transform>,
    /// The lane's folder, if other jobs may keep the table's checkpoint there too. The job's lease does not keep those
    /// away, so each writer takes a lease on the folder.
    pub shared_folder: Option<Location>,
}

/// The settings that every sink has, because the engine applies them.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct LaneConfig {
    /// What happens when the source drops a column or a range of keys. Defaults to `apply` from Kudu to Kudu, and
    /// otherwise to `keep` for a column and `stop` for a range. A sink's setting beats the job's.
    #[serde(rename = "on-drop")]
    pub on_drop: Option<OnDrop>,

    /// What happens when the source adds or renames a column, or widens its type. Defaults to `apply`. A sink's
    /// setting beats the job's.
    #[serde(rename = "on-schema-change")]
    pub on_schema_change: Option<OnSchemaChange>,

    /// The most rows that a sink gets in a second, over all its tables, as while it catches up. By default there is
    /// no limit. A sink's setting beats the job's.
    #[serde(rename = "max-rows-per-second")]
    #[schemars(range(min = 1))]
    pub max_rows_per_second: Option<u32>,

    /// What one worker of a `cluster.group` writes. Defaults to `partition` from Kafka into HBase, Kudu, and Hudi
    /// with non-blocking concurrency control, unless `on-drop` is `apply`, keys cross partitions, or the table has a
    /// `filter` or is a changelog. All else is divided
    /// by table. Stating `partition` is your word that each key stays in one partition, however the producer places
    /// it. A sink's setting beats the job's.
    #[serde(rename = "work-unit")]
    pub work_unit: Option<WorkUnit>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum WorkUnit {
    /// Several workers write one table, each from its own Kafka partitions.
    Partition,
    /// One worker writes the whole table.
    Table,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnDrop {
    /// The range's rows stay. The column stays, and is null in the rows that are written from then on.
    Keep,
    /// The range's rows are deleted. The column is dropped, if the sink can drop columns.
    Apply,
    /// Stop this table of this sink.
    Stop,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum OnSchemaChange {
    /// Change the sink's table.
    Apply,
    /// Freeze the sink's schema: stop this table of this sink at the first value that it cannot hold.
    Stop,
}

impl LaneConfig {
    pub fn over(self, weaker: Self) -> Self {
        Self {
            on_drop: self.on_drop.or(weaker.on_drop),
            on_schema_change: self.on_schema_change.or(weaker.on_schema_change),
            max_rows_per_second: self.max_rows_per_second.or(weaker.max_rows_per_second),
            work_unit: self.work_unit.or(weaker.work_unit),
        }
    }
}

impl Target {
    /// A sink that takes the table's rows as they are.
    pub fn new(sink: Arc<dyn Sink>, config: LaneConfig, table: &Arc<TableSpec>) -> Self {
        Self { sink, config, table: table.clone(), transform: Arc::default(), shared_folder: None }
    }

    /// The table with the key and the columns as this sink names them.
    pub(super) fn view(&self) -> TableSpec {
        let table = self.table.in_sinks();
        self.sink.capabilities().naming.map(|naming| naming.fit_table(&table)).unwrap_or(table)
    }

    pub(super) fn is_changelog(&self) -> bool {
        self.transform.write_as == WriteAs::Changelog
    }

    pub(super) fn commit_policy(&self) -> CommitPolicy {
        /// A changelog's position lists the numbers that it has given out since the last commit, and must stay small.
        const LONGEST_INTERVAL: Duration = Duration::from_secs(60);
        let mut policy = self.sink.commit_policy();
        if self.is_changelog() && !policy.is_atomic {
            policy.interval = Some(policy.interval.map_or(LONGEST_INTERVAL, |own| own.min(LONGEST_INTERVAL)));
        }
        policy
    }

    /// Whether a change removes a key's earlier row, so that one which fails the filter must become a delete.
    pub(super) fn deletes_rows(&self, rule: &MergeRule) -> bool {
        rule.heeds_order() && !self.table.key.is_empty()
    }

    /// The committed rows that the source should have too. Those of a changelog are no such rows.
    pub(super) async fn read_rows(&self, memory_bytes: usize) -> Result<RowStream> {
        let rows = self.sink.read(memory_bytes).await?;
        Ok(if self.transform.write_as == WriteAs::SoftDelete { stages::live_rows(rows) } else { rows })
    }

    pub(super) async fn merge_rule(&self) -> Result<MergeRule> {
        // The sink's own rule is about `_sequence`. What matters is the order of the changes of each of the source's keys.
        if self.is_changelog() {
            return Ok(if self.table.key.is_empty() { MergeRule::Other } else { MergeRule::Last });
        }
        match self.sink.capabilities().merging {
            Some(table) => table.merge_rule().await,
            None => Ok(MergeRule::Last),
        }
    }

    pub(super) fn on_drop(&self) -> OnDrop {
        self.on_drop_or(OnDrop::Keep)
    }

    /// Keeping a dropped range leaves rows that the source lacks, and deleting it may destroy a lake's history. So by
    /// default the table stops, and the user chooses.
    pub(super) fn on_range_drop(&self) -> OnDrop {
        self.on_drop_or(OnDrop::Stop)
    }

    fn on_drop_or(&self, default: OnDrop) -> OnDrop {
        let is_mirror = self.sink.capabilities().mirror.is_some();
        self.config.on_drop.unwrap_or(if is_mirror { OnDrop::Apply } else { default })
    }
}

impl Job {
    /// Leaves these entries of `tables` to be completed by the source.
    pub fn wanting(self, entries: Vec<Arc<TableSpec>>, planner: impl Planner + 'static) -> Self {
        Self { wanted: Some(Wanted { entries, planner: Arc::new(planner) }), ..self }
    }

    pub(crate) fn target(&self, lane: LaneId) -> &Target {
        &self.tables[lane.table].targets[lane.sink]
    }

    /// Returns what the writer of one sink and table is given.
    pub fn open_context(&self, bounded: bool) -> OpenContext {
        self.open_context_among(self.tables.len(), bounded)
    }

    /// The same, while this many of the sink's tables have a writer.
    pub(super) fn open_context_among(&self, tables: usize, bounded: bool) -> OpenContext {
        OpenContext::new(Shares::new(self.memory_limit_bytes, tables, self.sinks.len()).cache_bytes_per_lane, bounded)
    }

    /// Finds the source's end, and checks the place for dead letters.
    pub async fn probe(&self) -> Result<Position> {
        let end = self.source.end().await?;
        if let Some(policy) = &self.dead_letters {
            policy.store.probe().await.map_err(|error| error.context("dead letters"))?;
        }
        Ok(end)
    }

    /// The folder of one lane, if the job has `state`.
    pub(crate) fn folder_of(&self, table: &JobTable, sink: usize) -> Option<Location> {
        let own_folder = |state| lane_folder(state, &self.sinks[sink], &table.spec.name);
        table.targets[sink].shared_folder.clone().or_else(|| self.state.as_ref().map(own_folder))
    }

    /// Returns a folder for large temporary files. `state` is preferred, since the system's own is often in memory.
    pub(super) fn scratch_folder(&self) -> PathBuf {
        self.state.as_ref().and_then(Location::on_disk).map_or_else(std::env::temp_dir, PathBuf::from)
    }

    /// Adds the place of a record, which only the source can put into words.
    pub(super) fn located(&self, error: Error) -> Error {
        match error.record().map(|record| self.source.locate(record)) {
            Some(place) => error.context(place),
            None => error,
        }
    }

    /// Whether a table is loaded from a snapshot, catches up with the journal, and only then is whole.
    pub fn has_phases(&self) -> bool {
        self.journal.is_some() && self.source.capabilities().snapshot.is_some()
    }

    pub fn specs(&self) -> Vec<Arc<TableSpec>> {
        self.tables.iter().map(|table| table.spec.clone()).collect()
    }
}
