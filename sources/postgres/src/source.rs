//! The PostgreSQL source as the engine sees it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_api::{
    Discovery, EntryStream, Position, Problem, ReadOnceLog, ReadRequest, Reader, RecordId, Result, Snapshot, Source,
    SourceCapabilities, SourceConfig, SourceContext, StreamRequest, TableDiscovery, TableSpec, lock,
};
use anabranch_client_postgres::{Config, Lsn};
use anabranch_database::{RowLimit, Snapshots, discovery};
use async_trait::async_trait;

use crate::{
    PostgresConfig, catalog,
    server::{SETTINGS, Server},
    snapshot::Tables,
    stream::{Acknowledger, Stream},
    token::Token,
};

const DEFAULT_PORT: u16 = 5432;

struct PostgresSource {
    server: Arc<Server>,
    tables: Arc<Tables>,
    snapshots: Snapshots,
    discovery_interval: Duration,
    /// That of the job's last stream.
    acknowledger: Mutex<Option<Acknowledger>>,
    /// The last place in the log that has been asked for. The stream reports reaching it without delay.
    awaited: Arc<AtomicU64>,
}

impl SourceConfig for PostgresConfig {
    const TYPE: &'static str = "postgres";

    fn check(self, job: &SourceContext<'_>, problems: &mut Vec<Problem>) -> Option<Arc<dyn Source>> {
        let (slot, publication) = self.names(job.job_name, problems);
        let options = self.database;
        let place = options.check(job, DEFAULT_PORT, true, problems)?;
        let snapshots = Snapshots::new(&options, job);
        let row_limit = RowLimit::of(job);
        let config = Config {
            address: place.address,
            user: options.username,
            password: options.password,
            database: options.database_name,
            application_name: format!("anabranch {}", job.job_name),
            tls: place.tls,
            settings: SETTINGS.to_vec(),
            max_message_bytes: row_limit.max_bytes,
        };
        let server = Arc::new(Server::new(config, slot, publication, row_limit));
        Some(Arc::new(PostgresSource {
            tables: Arc::new(Tables(server.clone())),
            server,
            snapshots,
            discovery_interval: options.discovery_interval.0,
            acknowledger: Mutex::default(),
            awaited: Arc::default(),
        }))
    }
}

#[async_trait]
impl Source for PostgresSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities {
            snapshot: Some(self),
            read_once_log: Some(self),
            discovery: Some(self),
            row_lookup: Some(&*self.tables),
            attachment: Some(&*self.server),
            ..SourceCapabilities::default()
        }
    }

    /// The journal's token names the server, so a sink's position does not have to.
    async fn end(&self) -> Result<Position> {
        self.server.query("SELECT 1").await?;
        Ok(Position::default())
    }

    fn locate(&self, _record: &RecordId) -> String {
        "the snapshot".into()
    }
}

#[async_trait]
impl Snapshot for PostgresSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        self.snapshots.open(self.tables.clone(), request).await
    }
}

#[async_trait]
impl ReadOnceLog for PostgresSource {
    async fn open(&self, request: StreamRequest) -> Result<Box<dyn EntryStream>> {
        let is_preview = request.is_preview;
        if !is_preview {
            // That closes the last stream's connection, which holds the slot.
            lock(&self.acknowledger).take();
        }
        let stream = Stream::open(self.server.clone(), request, self.awaited.clone()).await?;
        if !is_preview {
            *lock(&self.acknowledger) = Some(stream.acknowledger());
        }
        Ok(Box::new(stream))
    }

    async fn acknowledge(&self, token: &str) -> Result<()> {
        let Some(acknowledger) = lock(&self.acknowledger).clone() else { return Ok(()) };
        acknowledger.acknowledge(&self.server, token).await
    }

    async fn present_end(&self) -> Result<Option<String>> {
        let end = self.server.present_end().await?;
        self.awaited.store(end.0, Relaxed);
        lock(&self.acknowledger).iter().for_each(|it| it.feedback.request_keepalive());
        Ok(Some(end.to_string()))
    }

    fn has_reached(&self, token: &str, end: &str) -> bool {
        Token::decode(token).ok().zip(end.parse::<Lsn>().ok()).is_some_and(|(token, end)| token.lsn >= end.0)
    }
}

#[async_trait]
impl TableDiscovery for PostgresSource {
    fn discovery_interval(&self) -> Option<Duration> {
        Some(self.discovery_interval)
    }

    async fn discover(&self, wanted: &[Arc<TableSpec>], known: &[Arc<TableSpec>], _: &Position) -> Result<Discovery> {
        let tables = catalog::all_tables(&self.server).await?;
        Ok(discovery(wanted, known, tables))
    }
}
