//! The one step that decides whether a config can run. It reads files and variables, and opens no connection.

use std::{collections::HashMap, sync::Arc};

use anabranch_config_schema::{Code, Config, Inputs, Problem, Section};
use anabranch_core::{
    Location, Sink, SinkContext, Source, SourceContext, SourceKind, TableConfig, TableSpec,
    engine::{Job, JobSink},
};

use super::{JobConfig, clock::Now, job::OnBadRecord};
use crate::connectors::{CATALOG, SinkConnector, SourceConnector};

pub(crate) struct Checked<'a> {
    pub(crate) config: Config<'a>,
    /// Absent if there is an error, or if a connector cannot do without a reference that is unresolved.
    pub(crate) job: Option<Job>,
}

impl<'a> Checked<'a> {
    pub(super) fn new(inputs: Inputs<'a>, now: Now) -> Self {
        let mut config = Config::load(&CATALOG, inputs);
        let job = check_job(&mut config, now).filter(|_| !config.has_errors());
        Self { config, job }
    }
}

/// Goes on past every failure for as long as there is something left to check.
fn check_job(config: &mut Config<'_>, now: Now) -> Option<Job> {
    set_clock(config, now);
    let section = config.job()?;
    let settings = config.parse::<JobConfig>(&section);
    let state = settings.as_ref().and_then(|settings| settings.state.as_ref()).map(Location::parse).transpose();
    config.report(&section, state.clone().err().map(|message| Problem::error("state", message)));
    let job_name = settings.as_ref().map_or("", |settings| &settings.name);
    let bad_name = job_name.contains(char::is_control).then_some("a name cannot hold control characters");
    config.report(&section, bad_name.map(|message| Problem::error("name", message).with_code(Code::InvalidValue)));

    let tables: Vec<_> = config.table_names().iter().filter_map(|name| check_table(config, name)).collect();
    let source = check_source(config, &SourceContext { job_name, tables: &tables });
    let sinks = check_sinks(config, &tables, source.as_ref().map(|source| source.kind()));

    let JobConfig { name, memory_limit, on_bad_record: OnBadRecord::Stop, .. } = settings?;
    let memory_limit_bytes = memory_limit.0.try_into().unwrap_or(usize::MAX);
    Some(Job { name, state: state.ok()?, memory_limit_bytes, source: source?, tables, sinks: sinks? })
}

/// Comes first, since the job's other settings may hold date macros too.
fn set_clock(config: &mut Config<'_>, now: Now) -> Option<()> {
    let section = config.job()?;
    let zone = config.parse::<JobConfig>(&section)?.time_zone;
    match now.in_zone(&zone) {
        Ok(now) => config.set_now(now),
        Err(message) => config.report(&section, [Problem::error("time-zone", message).with_code(Code::InvalidValue)]),
    }
    Some(())
}

fn check_table(config: &mut Config<'_>, name: &str) -> Option<Arc<TableSpec>> {
    let (section, mut problems) = (config.table(name)?, Vec::new());
    let table = config.parse::<TableConfig>(&section)?.check(name, &mut problems);
    config.report(&section, problems);
    Some(Arc::new(table))
}

fn check_source(config: &mut Config<'_>, job: &SourceContext<'_>) -> Option<Arc<dyn Source>> {
    let (section, mut problems) = (config.source()?, Vec::new());
    // With no tables, which is an error of its own, nothing that the source reads would have a place to go.
    if job.tables.is_empty() {
        return None;
    }
    let source = (SourceConnector::named(section.connector())?.check)(config, &section, job, &mut problems);
    config.report(&section, problems);
    source
}

fn check_sinks(config: &mut Config<'_>, tables: &[Arc<TableSpec>], kind: Option<SourceKind>) -> Option<Vec<JobSink>> {
    let mut writers = HashMap::new();
    let mut sinks = Vec::new();
    for name in config.sink_names() {
        if tables.is_empty() {
            config.sink(&name, "table");
        }
        let mut check_lane = |table: &Arc<TableSpec>| {
            let section = config.sink(&name, &table.name)?;
            let sink = check_sink(config, &section, table, kind)?;
            let writer = (name.clone(), table.name.clone());
            if !section.has_stand_ins() {
                let first = writers.entry(sink.target()).or_insert_with(|| writer.clone());
                config.report(&section, (*first != writer).then(|| same_target(&sink.target(), first, &writer)));
            }
            Some(sink)
        };
        let lanes: Vec<_> = tables.iter().map(&mut check_lane).collect();
        sinks.push(lanes.into_iter().collect::<Option<_>>().map(|tables| JobSink { name, tables }));
    }
    sinks.into_iter().collect()
}

/// If the source is in error, reports the problems that the sink has with every kind of source.
fn check_sink(
    config: &mut Config<'_>,
    section: &Section<'_>,
    table: &Arc<TableSpec>,
    kind: Option<SourceKind>,
) -> Option<Arc<dyn Sink>> {
    let connector = SinkConnector::named(section.connector())?;
    let mut check = |source_kind| {
        let mut problems = Vec::new();
        ((connector.check)(config, section, &SinkContext { table, source_kind }, &mut problems), problems)
    };
    let (sink, mut problems) = check(kind.unwrap_or(SourceKind::BatchLoad));
    if kind.is_none() {
        let (_, as_stream) = check(SourceKind::ChangeStream);
        problems.retain(|problem| as_stream.contains(problem));
    }
    let is_all_or_nothing = sink.as_ref().is_some_and(|sink| sink.commit_policy().all_or_nothing);
    if let Some(severity) = config.purpose().needing_once().filter(|_| is_all_or_nothing) {
        let message = format!("`{}` is loaded in one commit at the source's end, so `run` needs `--once`", table.name);
        problems.push(Problem { severity, ..Problem::error("", message).with_code(Code::NeedsOnce) });
    }
    config.report(section, problems);
    sink
}

/// Each writer is a sink and a table.
fn same_target(target: &str, first: &(String, String), second: &(String, String)) -> Problem {
    let message = if first.0 == second.0 {
        format!("the tables `{}` and `{}` would both be written to {target}; use `${{table}}`", first.1, second.1)
    } else {
        format!("the sinks `{}` and `{}` would both write to {target}", first.0, second.0)
    };
    Problem::error("", message).with_code(Code::SameTarget)
}
