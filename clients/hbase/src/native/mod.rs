//! HBase's own RPC: ZooKeeper names the server of `hbase:meta`, which names the server of each region.

mod admin;
mod clock;
mod connection;
mod handshake;
mod multi;
mod proto;
mod regions;
mod registry;
mod servers;
mod wrapping;
mod zookeeper;

use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;

pub use self::registry::Quorum;
use self::{regions::RegionCache, registry::Registry, servers::Servers};
use crate::{
    Column, Mutation, NewTable, Page, Result, Row, Scan, TableInfo, TableName, Timeouts, Transport, model::key_after,
    retry::retry,
};

pub(crate) struct NativeClient {
    registry: Registry,
    servers: Servers,
    regions: RegionCache,
    operation_timeout: Duration,
}

impl NativeClient {
    pub(crate) fn new(quorum: Quorum, timeouts: Timeouts) -> Self {
        Self {
            servers: Servers::new(quorum.security.clone(), timeouts.call),
            registry: Registry::new(quorum),
            regions: RegionCache::default(),
            operation_timeout: timeouts.operation,
        }
    }

    async fn scan_once(&self, table: &TableName, scan: &Scan) -> Result<Page> {
        let regions = self.regions(table).await?;
        let page = async {
            let (region, server) = regions.find(&scan.start)?;
            let time_range = proto::TimeRange {
                from: scan.hiding.map_or(0, |timestamp| timestamp.saturating_add(1)),
                before: scan.before.unwrap_or(i64::MAX),
            };
            // Only a raw scan shows delete markers.
            let raw = scan.hiding.map(|_| proto::Pair { name: "_raw_".into(), value: Bytes::from_static(&[0xff]) });
            let request = proto::Scan {
                columns: proto::columns(&scan.columns),
                attributes: raw.into_iter().collect(),
                start_row: scan.start.clone(),
                stop_row: Bytes::new(),
                time_range: (scan.before.is_some() || scan.hiding.is_some()).then_some(time_range),
                // A pass over the table would push out what the table's readers need.
                cache_blocks: false,
                max_result_bytes: scan.max_bytes as u64,
            };
            let rows = self.servers.scan(server, region.name.clone(), request, scan.max_rows).await?;
            let next = match rows.last() {
                Some(row) => key_after(&row.key),
                None => Some(region.end.clone()).filter(|end| !end.is_empty()),
            };
            Ok(Page { rows, next })
        };
        page.await.inspect_err(|_| regions.invalidate())
    }
}

#[async_trait]
impl Transport for NativeClient {
    async fn describe(&self, table: &TableName) -> Result<Option<TableInfo>> {
        retry(self.operation_timeout, || self.describe_once(table)).await
    }

    async fn cluster_id(&self) -> Result<Option<String>> {
        Ok(retry(self.operation_timeout, || self.registry.entries()).await?.cluster_id)
    }

    async fn lacks_namespace(&self, table: &TableName) -> Result<bool> {
        self.is_namespace_missing(table).await
    }

    async fn region_ids(&self, table: &TableName) -> Result<Vec<u64>> {
        Ok(retry(self.operation_timeout, || self.regions(table)).await?.ids())
    }

    async fn clock_ms(&self, table: &TableName, family: &str) -> Result<i64> {
        self.read_clock(table, family).await
    }

    async fn create(&self, table: &NewTable) -> Result<bool> {
        self.create_table(table).await
    }

    async fn apply(&self, table: &TableName, mutations: &[Mutation<'_>], ttl: Option<Duration>) -> Result<()> {
        let ttl = ttl.map(multi::ttl_attribute);
        let writes: Vec<_> = mutations.iter().map(|mutation| multi::Write::durable(mutation, ttl.as_ref())).collect();
        self.multi(table, &writes).await.map(drop)
    }

    async fn get(&self, table: &TableName, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>> {
        let columns = proto::columns(columns);
        let get = |key: &&[u8]| proto::Get { row: Bytes::copy_from_slice(key), columns: columns.clone() };
        self.multi(table, &keys.iter().map(get).collect::<Vec<_>>()).await
    }

    async fn scan(&self, table: &TableName, scan: &Scan) -> Result<Page> {
        retry(self.operation_timeout, || self.scan_once(table, scan)).await
    }
}
