//! The MySQL source as the engine sees it.

use std::{sync::Arc, time::Duration};

use anabranch_api::{
    Discovery, EntryStream, Position, Problem, ReadOnceLog, ReadRequest, Reader, RecordId, Result, Snapshot, Source,
    SourceCapabilities, SourceConfig, SourceContext, StreamRequest, TableDiscovery, TableSpec,
};
use anabranch_client_mysql::Config;
use anabranch_database::{RowLimit, Snapshots, discovery};
use async_trait::async_trait;

use crate::{MySqlConfig, catalog, server::Server, snapshot::Tables, stream::Stream, token::Token};

const DEFAULT_PORT: u16 = 3306;

struct MySqlSource {
    server: Arc<Server>,
    server_id: u32,
    snapshots: Snapshots,
    discovery_interval: Duration,
}

impl SourceConfig for MySqlConfig {
    const TYPE: &'static str = "mysql";

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        let server_id = self.server_id(job.job_name);
        let options = self.database;
        let place = options.check(job, DEFAULT_PORT, false, problems)?;
        let snapshots = Snapshots::new(&options, job);
        let row_limit = RowLimit::of(job);
        let config = Config {
            address: place.address,
            user: options.username,
            password: options.password,
            tls: place.tls,
            max_packet_bytes: row_limit.max_bytes,
        };
        let server = Arc::new(Server::new(config, options.database_name, row_limit));
        Some(Arc::new(MySqlSource { server, server_id, snapshots, discovery_interval: options.discovery_interval.0 }))
    }
}

#[async_trait]
impl Source for MySqlSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            snapshot: Some(self),
            read_once_log: Some(self),
            discovery: Some(self),
            attachment: Some(&*self.server),
            ..SourceCapabilities::default()
        }
    }

    /// The journal's token names the servers, so a sink's position does not have to.
    async fn end(&self) -> Result<Position> {
        self.server.query("SELECT 1").await?;
        Ok(Position::default())
    }

    fn locate(&self, _record: &RecordId) -> String {
        "the snapshot".into()
    }
}

#[async_trait]
impl Snapshot for MySqlSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.snapshots.open(Arc::new(Tables(self.server.clone())), request).await
    }
}

#[async_trait]
impl ReadOnceLog for MySqlSource {
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>> {
        Ok(Box::new(Stream::open(self.server.clone(), self.server_id, request).await?))
    }

    /// The server purges its binlog by age, whoever has read it.
    async fn acknowledge(&self, _token: &str) -> Result<()> {
        Ok(())
    }

    async fn present_end(&self) -> Result<Option<String>> {
        Ok(Some(self.server.history().await?.executed.to_string()))
    }

    fn has_reached(&self, token: &str, end: &str) -> bool {
        Token::decode(token).ok().zip(end.parse().ok()).is_some_and(|(token, end)| token.gtids.includes(&end))
    }
}

#[async_trait]
impl TableDiscovery for MySqlSource {
    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.discovery_interval)
    }

    async fn discover(&self, wanted: &[Arc<TableSpec>], known: &[Arc<TableSpec>], _: &Position) -> Result<Discovery> {
        let tables = catalog::all_tables(&self.server, wanted).await?;
        Ok(discovery(wanted, known, tables))
    }
}
