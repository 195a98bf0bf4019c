//! The checked settings of one table.

use std::{
    collections::HashSet,
    sync::{Arc, atomic::AtomicBool},
    time::Duration,
};

use anabranch_api::{CheckpointFile, Code, Error, Problem, Result, SinkContext, SourceKind, TableSpec, TimeSpan};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{Bounds, Definition, ScanOptions, SessionOptions, Table, TabletRemoval};

use crate::{
    KuduSinkConfig,
    cluster::{Cluster, from_kudu},
    names::NAMING,
    schema::{mapping, time_ranges},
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
        let mirrors = is_mirror(job.source_kind, job.table);
        if config.restore_owner && !(config.create_table && mirrors) {
            let message = "has an effect only when the sink creates its table from a Kudu source";
            problems.push(Problem::warning("restore-owner", message));
        }
        if job.table.key.is_empty() && !job.key_is_pending && !mirrors {
            let problem = Problem::error(
                "key",
                "a Kudu table needs a key; a table without one can be written with `write-as: changelog`",
            )
            .with_code(Code::MissingKey);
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
        is_mirror(self.source_kind, &self.spec)
    }

    /// The range column, if Kudu's primary key has it only because the sink appends it to the table's `key`.
    pub(crate) fn appended_column(&self) -> Option<&String> {
        let key = &self.spec.key;
        self.config
            .layout
            .range_column
            .as_ref()
            .filter(|name| !self.mirrors() && !key.is_empty() && !key.contains(name))
    }

    /// Whether a later change may need the values of a deleted row.
    pub(crate) fn keeps_history(&self) -> bool {
        self.source_kind == SourceKind::ChangeStream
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
        let hint = match table.definition().range_columns()[..] {
            [range] if !self.mirrors() && stored.iter().all(|name| key.contains(name) != (*name == range.name)) => {
                format!(
                    "if `{0}` is in it only for the ranges, set `range-column: {0}`; else write to a new table",
                    range.name
                )
            }
            _ => "a key cannot change; write to a new table".into(),
        };
        let name = &self.name;
        let stored = stored.join(", ");
        let key = key.join(", ");
        Err(Error::failed(format!(
            "the primary key of the Kudu table `{name}` is [{stored}], but the source's is [{key}]"
        ))
        .with_hint(hint))
    }

    /// Checks that the table's key and ranges are those that the settings rely on. It is not for a mirror.
    pub(crate) fn check_layout(&self, table: &Table) -> Result<()> {
        let layout = &self.config.layout;
        let is_relied_on = layout.range_unit.is_some() || self.appended_column().is_some();
        if let Some(name) = layout.range_column.as_ref().filter(|_| is_relied_on) {
            self.check_ranges(table.definition(), name)?;
        }
        let key: Vec<_> = self.spec.key.iter().chain(self.appended_column()).map(String::as_str).collect();
        if key.is_empty() { Ok(()) } else { self.check_key(table, &key) }
    }

    fn check_ranges(&self, stored: &Definition, name: &str) -> Result<()> {
        let refuse = |what: String| Error::failed(format!("the Kudu table `{}` {what}", self.name));
        let column = match stored.range_columns()[..] {
            [column] if column.name == name => column,
            ref others => {
                let others = Vec::from_iter(others.iter().map(|column| column.name.as_str())).join(", ");
                return Err(refuse(format!("has the range columns [{others}], but `range-column` is `{name}`"))
                    .with_hint("Kudu cannot partition a table anew; undo the setting, or write to a new table"));
            }
        };
        if self.config.layout.range_unit.is_none() {
            return Ok(());
        }
        if let Some(problem) = time_ranges::type_problem(name, &mapping::logical(column)) {
            return Err(refuse(format!("cannot get ranges: {problem}")).with_hint("then write to a new table"));
        }
        if stored.partitioning.gaps(&Bounds::default()).is_empty() {
            return Err(refuse(format!("has a range for every `{name}`, so `range-unit` can add none")).with_hint(
                "remove `range-unit`, write to a new table, or drop an empty range with `kudu table drop_range_partition`",
            ));
        }
        Ok(())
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
            // A sweep notes its deletions by itself, under the source's keys.
            keeps_deleted_rows: self.keeps_history() && self.appended_column().is_none(),
        }
    }

    pub(crate) fn scan_options(&self) -> ScanOptions {
        let timeout = self.timeout();
        ScanOptions { timeout, replica_selection: kudu::ReplicaSelection::LeaderOnly, ..ScanOptions::default() }
    }
}

/// Whether the table follows the definition of a Kudu source. One that gets other rows than the source's has its own.
pub(crate) fn is_mirror(source_kind: SourceKind, table: &TableSpec) -> bool {
    matches!(source_kind, SourceKind::Table { .. }) && !table.shape.changes_rows
}
