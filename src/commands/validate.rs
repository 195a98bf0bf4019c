//! `anabranch validate`.

use std::{io, path::PathBuf, sync::Arc, time::Duration};

use anabranch_api::{Error, Sink, TableSpec};
use anabranch_config_schema::{Code, Config, Diagnostic, Problem, Section, Severity, render};
use anabranch_engine::{Job, LaneError, LaneState, LastRun};
use clap::ValueEnum;
use tokio::time::{Instant, timeout, timeout_at};

use crate::{
    config::{ConfigArgs, Footprint, Purpose, Taken, Targets},
    console::{self, counted},
    failure::{Failure, Outcome},
};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(60);

/// Checks a config and reports every problem. Needs no network and no secrets
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    /// How to print the problems, on stdout
    #[arg(long, value_enum, ignore_case = true, default_value_t = Format::Human)]
    format: Format,

    /// Fails on warnings too
    #[arg(long)]
    strict: bool,

    /// Also checks clusters, credentials, tables and column types, and reports tables that have stopped. Writes nothing
    #[arg(long)]
    connect: bool,

    /// Takes each file as a job of its own, not as a layer, and finds jobs that share a state folder or a target
    #[arg(long)]
    each: bool,

    /// With --each: lays each job over this file. May be repeated
    #[arg(long, value_name = "FILE", requires = "each")]
    base: Vec<PathBuf>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Format {
    /// Each problem with its line underlined
    Human,
    /// A list of {file, line, column, severity, code, key, message, help}
    Json,
    /// GitHub Actions annotations
    Github,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let files = &self.config.files;
        let jobs: Vec<_> = if self.each && !files.is_empty() { files.chunks(1).collect() } else { vec![&files[..]] };
        let job_count = jobs.len();
        let mut diagnostics = Vec::new();
        let mut taken = Taken::default();
        for files in jobs {
            let purpose = if self.connect { Purpose::Connect } else { Purpose::Check };
            let layers = [&self.base[..], files].concat();
            let mut checked = self.config.check(&layers, purpose);
            let is_compared = job_count > 1 && !checked.config.has_errors();
            let footprint = Some(checked.footprint).filter(|_| is_compared);
            let claims = match checked.job.filter(|_| self.connect) {
                Some(mut job) => super::block_on(async {
                    connect(&mut job, &mut checked.config, checked.targets.as_ref()).await;
                    let Some(footprint) = footprint else { return Ok(None) };
                    Ok(Some(footprint.claims_as_connected(&job, cluster_id).await))
                })?,
                None => footprint.map(Footprint::claims),
            };
            if let Some(claims) = claims {
                taken.add(&files[0], claims, &mut checked.config);
            }
            diagnostics.extend(checked.config.diagnostics());
        }
        console::print(match self.format {
            Format::Human => {
                render::human(&diagnostics, console::wants_colour(&io::stdout())) + &summary(job_count, &diagnostics)
            }
            Format::Json => render::json(&diagnostics),
            Format::Github => render::github(&diagnostics) + &summary(job_count, &diagnostics),
            Format::Sarif => render::sarif(&diagnostics, "anabranch", env!("CARGO_PKG_VERSION")),
        })?;
        let failing = if self.strict { Severity::Warning } else { Severity::Error };
        let failures: Vec<_> = diagnostics.iter().filter(|diagnostic| diagnostic.severity >= failing).collect();
        match &failures[..] {
            [] => Ok(()),
            _ if failures.iter().all(|failure| failure.code == Code::ConnectionCheck) => Err(Failure::Work(Vec::new())),
            _ => Err(Failure::BadConfig),
        }
    }
}

/// Checks the source and every sink's tables. Each connector has a time limit, which its tables share.
async fn connect(job: &mut Job, config: &mut Config<'_>, targets: Option<&Targets>) {
    let timed_out = |_| Error::unavailable(format!("no answer within {} seconds", CONNECT_TIMEOUT.as_secs()));
    let problem = |error: Error| {
        let hint = error.hint().map(|hint| format!("; {hint}")).unwrap_or_default();
        Problem::error("", format!("{}{hint}", error.message())).with_code(Code::ConnectionCheck)
    };
    let look = async {
        job.probe().await?;
        if let Some(registry) = job.source.capabilities().schema_registry {
            registry.probe().await?;
        }
        anabranch_engine::find_tables(job, true).await
    };
    let looked = timeout_at(Instant::now() + CONNECT_TIMEOUT, look).await.map_err(timed_out).flatten();
    // What is not set up may be the very reason that the look has failed.
    let checked = timeout(CONNECT_TIMEOUT, check_attachment(job)).await.map_err(timed_out).flatten();
    let refused: Vec<_> = looked.iter().flatten().map(|table| table.name.clone()).collect();
    if let Some(section) = config.source().or_else(|| config.job()) {
        if looked.as_ref().is_ok_and(Vec::is_empty) && job.tables.is_empty() {
            let problem = Problem::warning("", "the source has none of the job's tables yet");
            config.report(&section, [problem.with_code(Code::ConnectionCheck)]);
        }
        let mut errors =
            looked.map_or_else(|error| vec![error], |refused| refused.into_iter().map(|table| table.cause).collect());
        let findings = checked.unwrap_or_else(|error| {
            errors.push(error);
            Vec::new()
        });
        errors.retain(|error| findings.iter().all(|finding| finding.message() != error.message()));
        config.report(&section, findings.iter().map(with_statements).chain(errors.into_iter().map(problem)));
    }
    for (index, sink) in job.sinks.iter().enumerate() {
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        for table in &job.tables {
            let name = &table.spec.name;
            let target = &table.targets[index];
            let probed = timeout_at(deadline, target.sink.probe()).await.map_err(timed_out).flatten();
            if let Err(error) = probed {
                let section = config.sink(sink, name);
                report(config, section, problem(error.context(format!("table `{name}`"))));
            } else if let Ok(Ok(position)) = timeout_at(deadline, target.sink.position()).await {
                // Only a warning, since `run --keep-old-rows` may be the plan.
                let has_rows = position.cursors.values().any(|cursor| cursor.offset > 0);
                for setting in target.transform.changes_since(&position, has_rows) {
                    let message = format!("table `{name}`: `{setting}` has changed since its rows were written");
                    let error = Error::failed(message).with_hint("a run will stop that table, and say how to go on");
                    let section = config.sink(sink, name);
                    report(config, section, Problem { severity: Severity::Warning, ..problem(error) });
                }
            }
        }
    }
    if let Some(targets) = targets.filter(|_| !config.has_errors()) {
        for (table, columns) in anabranch_engine::sample_columns(job).await {
            targets.check_with_columns(config, &job.tables[table].spec, &columns);
        }
    }
    for (table, error) in anabranch_engine::check_exclusions(job).await {
        let spec = &job.tables[table].spec;
        let section = if config.table_names().contains(&spec.name) { config.table(&spec.name) } else { None };
        report(config, section, problem(error.context(format!("table `{}`", spec.name))));
    }
    match timeout(CONNECT_TIMEOUT, LastRun::load(job)).await.map_err(timed_out).flatten() {
        Ok(run) => run.iter().for_each(|run| report_stopped_tables(job, run, &refused, config)),
        Err(error) => {
            report(config, None, Problem { severity: Severity::Warning, ..problem(error.context("the last run")) })
        }
    }
}

async fn check_attachment(job: &Job) -> Result<Vec<Error>, Error> {
    let Some(attachment) = job.source.capabilities().attachment else { return Ok(Vec::new()) };
    let mut tables = job.specs();
    // The entries that have given no table may lack just what the check looks for.
    let is_open = |entry: &&Arc<TableSpec>| job.tables.iter().all(|table| table.spec.name != entry.name);
    tables.extend(job.wanted.iter().flat_map(|wanted| &wanted.entries).filter(is_open).cloned());
    attachment.check(&tables).await
}

/// The hint stands apart from the message, so that its statements can be pasted.
fn with_statements(finding: &Error) -> Problem {
    let problem = Problem::error("", finding.message()).with_code(Code::ConnectionCheck);
    Problem { help: finding.hint().map(Into::into), ..problem }
}

/// Reports the tables that a run has stopped. A connection check cannot see such causes, as a bad record. The tables in
/// `refused` have been reported already.
fn report_stopped_tables(job: &Job, run: &LastRun, refused: &[String], config: &mut Config<'_>) {
    for (sink, table, record) in run.recorded() {
        let is_in_config =
            job.sinks.iter().any(|name| name == sink) && job.tables.iter().any(|it| it.spec.name == table);
        let Some(LaneError { time, message, hint, .. }) = &record.last_error else { continue };
        let (severity, what) = match (record.state, record.is_live) {
            _ if refused.iter().any(|name| name == table) => continue,
            (LaneState::Failed, true) => (Severity::Error, "has failed, and stays so until the job is restarted"),
            // Only a warning: the cause may have been fixed since, and an error would keep a script from ever starting
            // the job.
            (LaneState::Failed, false) if is_in_config => (Severity::Warning, "failed in the last run"),
            (LaneState::Retrying | LaneState::Degraded, true) => (Severity::Warning, "is not well in the running job"),
            _ => continue,
        };
        let hint = hint.as_ref().map(|hint| format!("; {hint}")).unwrap_or_default();
        let problem = Problem::error("", format!("sink {sink}, table {table} {what}: {time}: {message}{hint}"));
        let section = if is_in_config { config.sink(sink, table) } else { None };
        report(config, section, Problem { severity, ..problem.with_code(Code::ConnectionCheck) });
    }
}

/// Reports a problem in `section`, or else in the job as a whole.
fn report<'a>(config: &mut Config<'a>, section: Option<Section<'a>>, problem: Problem) {
    if let Some(section) = section.or_else(|| config.job()) {
        config.report(&section, [problem]);
    }
}

/// `None` also if the cluster does not answer, which the connection check has reported already.
async fn cluster_id(sink: &dyn Sink) -> Option<String> {
    timeout(CONNECT_TIMEOUT, sink.capabilities().cluster?.cluster_id()).await.ok()?.ok()?
}

fn summary(jobs: usize, diagnostics: &[Diagnostic]) -> String {
    let counts = [Severity::Error, Severity::Warning, Severity::Notice].into_iter().filter_map(|severity| {
        let count = diagnostics.iter().filter(|diagnostic| diagnostic.severity == severity).count();
        (count > 0).then(|| counted(count as u64, &severity.to_string()))
    });
    let found = if diagnostics.is_empty() { "no problems".into() } else { counts.collect::<Vec<_>>().join(", ") };
    format!("Checked {}: {found}.\n", counted(jobs as u64, "job"))
}
