//! The checked settings of one table.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anabranch_api::{CheckpointFile, Code, Error, Problem, Result, SinkContext, SourceKind, TableSpec, TimeSpan};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{ScanOptions, SessionOptions, Table, TabletRemoval};

use crate::{
    KuduSinkConfig,
    cluster::{Cluster, from_kudu},
    names::NAMING,
};

const COMMIT_INTERVAL: Duration = Duration::from_secs(10);

pub(crate) struct Settings {
    pub(crate) config: KuduSinkConfig,
    pub(crate) cluster: Arc<Cluster>,
    pub(crate) name: Arc<str>,
    pub(crate) spec: Arc<TableSpec>,
    pub(crate) source_kind: SourceKind,
    pub(crate) checkpoint: CheckpointFile,
    pub(crate) commit_interval: Duration,
    /// Whether a writer of this process has made the table a standby for `--resync`.
    pub(crate) has_begun_resync: AtomicBool,
}

impl Settings {
    pub(crate) fn check(config: KuduSinkConfig, job: &SinkContext<'_>, problems: &mut Vec<Problem>) -> Option<Self> {
        let mut commit_interval = config.commit_interval.map_or(COMMIT_INTERVAL, |span| span.0);
        match (job.source_kind, config.commit_interval) {
            (SourceKind::Table { interval }, None) => commit_interval = commit_interval.min(interval / 2),
            (SourceKind::Table { interval }, Some(given)) if given.0 >= interval => {
                let interval = TimeSpan(interval);
                let message = format!(
                    "the checkpoint interval ({given}) must be strictly less than the discovery interval ({interval})"
                );
                problems.push(Problem::error("commit-interval", message));
            }
            _ => {}
        }
        let mirrors = matches!(job.source_kind, SourceKind::Table { .. });
        if config.restore_owner && !(config.create_table && mirrors) {
            let message = "has an effect only when the sink creates its table from a Kudu source";
            problems.push(Problem::warning("restore-owner", message));
        }
        if job.table.key.is_empty() && !job.key_is_pending && !mirrors {
            let problem = Problem::error("key", "a Kudu table needs a key").with_code(Code::MissingKey);
            problems.push(problem.in_table(&job.table.name));
        }
        config.layout.check(config.create_table, job, problems);
        let cluster = Cluster::shared(&config.masters.0, config.security.check(&config.login, problems))
            .map_err(|error| problems.push(Problem::error("masters", error.to_string()).with_code(Code::InvalidValue)));
        let checkpoint = job.checkpoint_file(problems)?;
        let cluster = cluster.ok()?;
        Some(Self {
            name: cluster.add_target(config.table_name.as_ref().unwrap_or(&job.table.name)),
            checkpoint,
            cluster,
            spec: if mirrors { job.table.clone() } else { Arc::new(NAMING.fit_table(job.table)) },
            source_kind: job.source_kind,
            commit_interval,
            has_begun_resync: AtomicBool::new(false),

            config,
        })
    }

    pub(crate) fn mirrors(&self) -> bool {
        matches!(self.source_kind, SourceKind::Table { .. })
    }

    pub(crate) async fn find_table(&self) -> Result<Option<Table>> {
        match self.cluster.client.open_table(&self.name).await {
            Err(error) if error.kind() == kudu::ErrorKind::TableNotFound => Ok(None),
            opened => opened.map(Some).map_err(from_kudu),
        }
    }

    pub(crate) fn no_table(&self) -> Error {
        Error::failed(format!("Kudu at {} has no table `{}`", self.cluster.client.masters(), self.name))
    }

    /// The error for a table that no longer holds what was written to it.
    pub(crate) fn emptied(&self, what: &str) -> Error {
        let way_out = match self.mirrors() {
            true => "`anabranch run --resync` fills it again".into(),
            false => format!("to fill it again from the source's start, delete {}", self.checkpoint),
        };
        Error::failed(format!("the Kudu table `{}` {what}", self.name)).with_hint(way_out)
    }

    /// Returns an error to report if an operator has replaced one of the `written` tablets with an empty one.
    pub(crate) async fn lost_tablet(&self, written: &[String], table: &Table) -> Result<Option<Error>> {
        let present: HashSet<_> = table.tablets().iter().map(|tablet| &tablet.id).collect();
        for id in written.iter().filter(|id| !present.contains(id)) {
            if self.cluster.client.removal_of(id).await.map_err(from_kudu)? == TabletRemoval::Replaced {
                return Ok(Some(self.emptied(&format!("has lost the rows of tablet {id}, which was replaced"))));
            }
        }
        Ok(None)
    }

    /// `key` has the names of the source's key columns, as the sink sees them.
    pub(crate) fn check_key(&self, table: &Table, key: &[&str]) -> Result<()> {
        let stored: Vec<_> = table.definition().key().iter().map(|column| column.name.as_str()).collect();
        if stored.len() == key.len() && key.iter().all(|name| stored.contains(name)) {
            return Ok(());
        }
        let name = &self.name;
        let stored = stored.join(", ");
        let key = key.join(", ");
        Err(Error::failed(format!(
            "the primary key of the Kudu table `{name}` is [{stored}], but the source's is [{key}]"
        ))
        .with_hint("a key cannot change; write to a new table"))
    }

    pub(crate) fn timeout(&self) -> Duration {
        self.config.writer.operation_timeout.0
    }

    pub(crate) fn session_options(&self) -> SessionOptions {
        let writer = &self.config.writer;
        SessionOptions {
            flush_mode: writer.flush_mode,
            flush_interval: writer.flush_interval.0,
            buffer_operations: writer.max_buffer_size.max(1) as usize,
            timeout: self.timeout(),
            max_cell_bytes: self.config.max_cell_size.0 as usize,
            keeps_deleted_rows: self.source_kind == SourceKind::ChangeStream,
        }
    }

    pub(crate) fn scan_options(&self) -> ScanOptions {
        let timeout = self.timeout();
        ScanOptions { timeout, replica_selection: kudu::ReplicaSelection::LeaderOnly, ..ScanOptions::default() }
    }
}
