//! The Kudu source as the engine sees it.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use anabranch_api::{
    Cursor, Discovery, Error, FoundTable, IncrementalSnapshot, KeyRange, Lag, Position, ReadRequest, Reader, RecordId,
    Result, Snapshot, Source, SourceCapabilities, SourceKind, Split, TableChange, TableDiscovery, TableSpec,
};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{Client, ErrorKind, Table, TabletRemoval, Timestamp};
use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    KuduSourceConfig,
    bookmark::{Bookmark, Change, Layout},
    known_bugs::KnownBugs,
    reader::KuduReader,
    rows::table_change,
    schedule::Schedule,
};

pub(crate) const TABLES_OPENED_AT_ONCE: usize = 8;
pub(crate) const RESYNC: &str =
    "`anabranch run --resync` copies the table again, and deletes the rows that it no longer has from the sinks";

pub(crate) struct KuduSource(Arc<Shared>);

/// What all readers of the source have in common.
pub(crate) struct Shared {
    pub(crate) client: Client,
    pub(crate) config: KuduSourceConfig,
    pub(crate) schedule: Schedule,
    pub(crate) known_bugs: KnownBugs,
}

impl Shared {
    /// `from` may be the last parts of a name, as in `impala::shop.orders`. The inner error has two that match.
    pub(crate) async fn whole_name(&self, table: &TableSpec) -> Result<Result<String, [String; 2]>> {
        let mut names = self.client.list_tables().await.map_err(from_kudu)?;
        names.retain(|name| table.is_fed_by(name));
        Ok(match &names[..] {
            [only] => Ok(only.clone()),
            [first, second, ..] if !names.contains(&table.from) => Err([first.clone(), second.clone()]),
            _ => Ok(table.from.clone()),
        })
    }

    /// Gives the layout the table's ranges, and returns the drops. Fails if a tablet is gone for another reason.
    pub(crate) async fn follow_ranges(&self, layout: &mut Layout, table: &Table) -> Result<Vec<Change>> {
        let changes = layout.follow_ranges(Layout::of(table).ranges);
        for tablet in &changes.in_doubt {
            let what = match self.client.removal_of(tablet).await.map_err(from_kudu)? {
                TabletRemoval::Dropped => continue,
                TabletRemoval::Replaced => "was replaced",
                TabletRemoval::Unknown => "was replaced, or its range was dropped and added again",
            };
            let name = table.name();
            let message = format!("tablet {tablet} of the Kudu table `{name}` {what}, and its rows are gone there");
            return Err(
                Error::failed(message).with_hint(format!("copy them back from a sink if you need them; then {RESYNC}"))
            );
        }
        Ok(changes.drops)
    }
}

impl KuduSource {
    pub(crate) fn new(client: Client, config: KuduSourceConfig) -> Self {
        let schedule = Schedule::new(client.clone(), config.discovery_interval.0, config.safety_margin.0);
        Self(Arc::new(Shared { client, config, schedule, known_bugs: KnownBugs::default() }))
    }
}

/// Stands for every table in [`Source::end`]. No table has an empty name.
pub(crate) fn all_tables() -> Split {
    split_of("")
}

pub(crate) fn split_of(table: &str) -> Split {
    Split { stream: table.into(), partition: 0 }
}

pub(crate) fn from_kudu(error: kudu::Error) -> Error {
    match error.kind() {
        ErrorKind::Unavailable | ErrorKind::SchemaChanged | ErrorKind::TabletGone => {
            Error::unavailable(error.to_string())
        }
        _ => Error::failed(error.to_string()),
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

    async fn table_id(&self, table: &TableSpec) -> Result<Option<String>> {
        let Ok(name) = self.0.whole_name(table).await? else { return Ok(None) };
        match self.0.client.open_table(&name).await {
            Err(error) if error.kind() == ErrorKind::Unavailable => Err(from_kudu(error)),
            opened => Ok(opened.ok().map(|table| table.id().into())),
        }
    }
}

#[async_trait]
impl IncrementalSnapshot for KuduSource {
    fn interval(&self) -> Duration {
        self.0.config.discovery_interval.0
    }

    fn complete_until(&self, position: &Position) -> Option<SystemTime> {
        let Bookmark { window, end, .. } = Bookmark::decode(position.cursors.values().next()?).ok()?;
        let until = window.map_or(Some(end), |window| window.start.map(Timestamp))?;
        SystemTime::UNIX_EPOCH.checked_add(until.since_epoch())
    }

    async fn dropped_ranges(&self, spec: &TableSpec, position: &Position) -> Result<Vec<Arc<dyn KeyRange>>> {
        let Some((split, cursor)) = position.cursors.first_key_value() else { return Ok(Vec::new()) };
        let table = self.0.client.open_table(&split.stream).await.map_err(from_kudu)?;
        let drops = self.0.follow_ranges(&mut Bookmark::decode(cursor)?.layout, &table).await?;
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
