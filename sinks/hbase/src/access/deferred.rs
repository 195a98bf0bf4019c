//! A client that learns its cluster from `hbase-site.xml` at its first call.

use std::{path::PathBuf, sync::Arc, time::Duration};

use anabranch_client_hbase::{
    self as client, Column, Error, ErrorKind, Mutation, NewTable, Page, Result, Row, Scan, TableInfo, TableName,
    Timeouts, Transport,
};
use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::{Native, site::Site};

pub(super) struct Deferred {
    path: PathBuf,
    native: Native,
    timeouts: Timeouts,
    client: OnceCell<Arc<dyn Transport>>,
}

impl Deferred {
    pub(super) fn new(path: PathBuf, native: Native, timeouts: Timeouts) -> Self {
        Self { path, native, timeouts, client: OnceCell::new() }
    }

    async fn client(&self) -> Result<&Arc<dyn Transport>> {
        let refused = |cause| Error { kind: ErrorKind::Refused, message: format!("{}: {cause}", self.path.display()) };
        let create = || async {
            let path = self.path.clone();
            let site = tokio::task::spawn_blocking(move || Site::read(&path)).await;
            match site.map_err(|cause| refused(cause.to_string()))?.and_then(|site| self.native.resolve(&site)) {
                Ok(endpoint) => Ok(client::client(&endpoint, self.timeouts)),
                Err(problem) if problem.key.is_empty() => Err(refused(problem.message)),
                Err(problem) => Err(refused(format!("`{}`: {}", problem.key, problem.message))),
            }
        };
        self.client.get_or_try_init(create).await
    }
}

#[async_trait]
impl Transport for Deferred {
    async fn describe(&self, table: &TableName) -> Result<Option<TableInfo>> {
        self.client().await?.describe(table).await
    }

    async fn cluster_id(&self) -> Result<Option<String>> {
        self.client().await?.cluster_id().await
    }

    async fn lacks_namespace(&self, table: &TableName) -> Result<bool> {
        self.client().await?.lacks_namespace(table).await
    }

    async fn region_ids(&self, table: &TableName) -> Result<Vec<u64>> {
        self.client().await?.region_ids(table).await
    }

    async fn clock_ms(&self, table: &TableName, family: &str) -> Result<i64> {
        self.client().await?.clock_ms(table, family).await
    }

    async fn create(&self, table: &NewTable) -> Result<bool> {
        self.client().await?.create(table).await
    }

    async fn apply(&self, table: &TableName, mutations: &[Mutation<'_>], ttl: Option<Duration>) -> Result<()> {
        self.client().await?.apply(table, mutations, ttl).await
    }

    async fn get(&self, table: &TableName, keys: &[&[u8]], columns: &[Column]) -> Result<Vec<Row>> {
        self.client().await?.get(table, keys, columns).await
    }

    async fn scan(&self, table: &TableName, scan: &Scan) -> Result<Page> {
        self.client().await?.scan(table, scan).await
    }
}
