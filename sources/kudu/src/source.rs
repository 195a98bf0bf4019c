//! The Kudu source as the engine sees it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anabranch_api::{
    Code, Cursor, Discovery, FoundTable, IncrementalSnapshot, KeyRange, Lag, Position, Problem, ReadRequest, Reader,
    RecordId, Result, Snapshot, Source, SourceCapabilities, SourceConfig, SourceContext, SourceKind, TableChange,
    TableDiscovery, TableSpec,
};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{Client, ErrorKind, Timestamp};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    checkpoint::{Checkpoint, all_tables},
    cluster::{Cluster, TABLES_OPENED_AT_ONCE},
    config::KuduSourceConfig,
    error::from_kudu,
    reader::KuduReader,
    rows::table_change,
};

struct KuduSource(Arc<Cluster>);

impl SourceConfig for KuduSourceConfig {
    const TYPE: &'static str = "kudu";

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        for table in job.tables.iter().filter(|table| !table.metadata.is_empty()) {
            let message = "the rows of a Kudu table come without metadata";
            problems.push(Problem::error("metadata", message).in_table(&table.name));
        }
        let invalid = |error: kudu::Error| Problem::error("masters", error.to_string());
        let client = Client::new(&self.masters.0, self.security.check(&self.login, problems))
            .map_err(|error| problems.push(invalid(error).with_code(Code::InvalidValue)));
        Some(Arc::new(KuduSource(Arc::new(Cluster::new(client.ok()?, self)))))
    }
}

#[async_trait]
impl Source for KuduSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            kind: SourceKind::Table { interval: self.interval() },
            snapshot: Some(self),
            incremental_snapshot: Some(self),
            discovery: Some(self),
            ..SourceCapabilities::default()
        }
    }

    async fn end(&self) -> Result<Position> {
        let now = self.0.client.now().await.map_err(from_kudu)?;
        let origin = format!("kudu:{}", self.0.client.cluster_id().await.map_err(from_kudu)?);
        Ok(Position::new(Some(origin), [(all_tables(), Cursor::at(now.0))]))
    }

    fn locate(&self, record: &RecordId) -> String {
        format!("Kudu table {}", record.split.stream)
    }

    async fn lag(&self, _table: &TableSpec, position: &Position) -> Result<Lag> {
        crate::lag::lag(&self.0.client, position).await
    }
}

#[async_trait]
impl Snapshot for KuduSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        Ok(Box::new(KuduReader::start(&self.0, request)))
    }
}

#[async_trait]
impl IncrementalSnapshot for KuduSource {
    fn interval(&self) -> Duration {
        self.0.config.discovery_interval.0
    }

    fn complete_until(&self, position: &Position) -> Option<SystemTime> {
        let Checkpoint { window, end, .. } = Checkpoint::decode(position.cursors.values().next()?).ok()?;
        let until = window.map_or(Some(end), |window| window.start.map(Timestamp))?;
        SystemTime::UNIX_EPOCH.checked_add(until.since_epoch())
    }

    async fn dropped_ranges(&self, spec: &TableSpec, position: &Position) -> Result<Vec<Arc<dyn KeyRange>>> {
        let Some((split, cursor)) = position.cursors.first_key_value() else { return Ok(Vec::new()) };
        let table = self.0.client.open_table(&split.stream).await.map_err(from_kudu)?;
        let drops = self.0.follow_ranges(&mut Checkpoint::decode(cursor)?.layout, &table).await?;
        let range = |change| match table_change(change, &table, spec) {
            TableChange::RangeDropped(range) => Some(range),
            _ => None,
        };
        Ok(drops.into_iter().filter_map(range).collect())
    }
}

#[async_trait]
impl TableDiscovery for KuduSource {
    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.interval())
    }

    async fn table_id(&self, table: &TableSpec) -> Result<Option<String>> {
        let Ok(name) = self.0.whole_name(table).await? else { return Ok(None) };
        match self.0.client.open_table(&name).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(from_kudu(error)),
            opened => Ok(opened.ok().map(|table| table.id().into())),
        }
    }

    async fn discover(&self, wanted: &[Arc<TableSpec>], known: &[Arc<TableSpec>], _: &Position) -> Result<Discovery> {
        let client = &self.0.client;
        let mut names = client.list_tables().await.map_err(from_kudu)?;
        names.retain(|name| {
            let is_passed_over = kudu::holds_roles(name) || known.iter().any(|table| table.from == *name);
            wanted.iter().any(|entry| entry.is_fed_by(name) && !(is_passed_over && entry.is_pattern()))
        });
        names.sort();
        let find = |name: String| async move {
            let key = match client.open_table(&name).await {
                Ok(table) => table.definition().key().iter().map(|column| column.name.clone()).collect(),
                Err(error) if error.kind() == ErrorKind::TableNotFound => return Ok(None),
                Err(error) if error.kind() == ErrorKind::Unavailable => return Err(from_kudu(error)),
                // Its read says what is wrong with it, and the other tables go on.
                Err(_) => Vec::new(),
            };
            Ok(Some(FoundTable { from: name.clone(), name, key }))
        };
        let found: Vec<_> = stream::iter(names).map(find).buffered(TABLES_OPENED_AT_ONCE).try_collect().await?;
        Ok(Discovery { tables: found.into_iter().flatten().collect(), is_complete: true, ..Discovery::default() })
    }
}
