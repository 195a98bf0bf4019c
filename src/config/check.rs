//! The one step that decides whether a config can run. It reads files and variables, and opens no connection.

use std::{net::SocketAddr, sync::Arc};

use anabranch_api::{Location, Source, SourceConfig, SourceContext, TableConfig, TableSpec};
use anabranch_client_kerberos::LoginOptions;
use anabranch_config_schema::{Code, Config, Inputs, Problem};
use anabranch_engine::{Job, JobTable};
use anabranch_source_kudu::KuduSourceConfig;
use anabranch_storage::HdfsLogin;
use jiff::tz::TimeZone;

use super::{
    clock::Now,
    footprint::{Footprint, Upstream},
    job::JobConfig,
    kudu_job, shaping,
    targets::{LatePlanner, Targets},
};
use crate::{config::catalog::CATALOG, connectors};

pub(crate) struct Checked {
    pub(crate) config: Config<'static>,
    /// Absent if there is an error, or if a connector cannot do without a reference that is unresolved.
    pub(crate) job: Option<Job>,
    pub(crate) http_address: Option<String>,
    pub(crate) source_type: &'static str,
    /// What the job claims, as far as that is known even without `job`. It is meaningless if the config has an error.
    pub(crate) footprint: Footprint,
    /// Checks the sinks again once the source's columns are known. A flat job has none.
    pub(crate) targets: Option<Targets>,
}

impl Checked {
    pub(super) fn new(inputs: Inputs<'_, 'static>, now: Now) -> Self {
        let mut config = Config::load(&CATALOG, inputs);
        let mut footprint = Footprint::default();
        let mut targets = None;
        let job = check_job(&mut config, now, &mut footprint, &mut targets);
        let http_address = check_http_address(&mut config);
        let source_type = match config.is_flat_job() {
            true => KuduSourceConfig::TYPE,
            false => job.as_ref().and_then(|_| config.source()).map_or("", |source| source.connector()),
        };
        Self { job: job.filter(|_| !config.has_errors()), http_address, source_type, config, footprint, targets }
    }
}

/// Goes on past every failure for as long as there is something left to check.
fn check_job(
    config: &mut Config<'static>,
    now: Now,
    footprint: &mut Footprint,
    checked_targets: &mut Option<Targets>,
) -> Option<Job> {
    set_clock(config, now);
    let section = config.job()?;
    if config.is_flat_job() {
        return kudu_job::check(config, &section)
            .inspect(|job| *footprint = Footprint::of_flat_job(job, Upstream::of(&section)));
    }
    let settings = config.parse::<JobConfig>(&section);
    let state = settings.as_ref().and_then(|settings| settings.state.as_ref()).map(Location::parse).transpose();
    config.report(&section, state.clone().err().map(|message| Problem::error("state", message)));
    let job_name = settings.as_ref().map_or("", |settings| &settings.name);
    let bad_name = job_name.contains(char::is_control).then_some("a name cannot hold control characters");
    config.report(&section, bad_name.map(|message| Problem::error("name", message).with_code(Code::InvalidValue)));

    let login = settings.as_ref().map(|settings| settings.login.clone()).unwrap_or_default();
    let mut of_login = Vec::new();
    let state = state.map(|state| state.map(|state| state.child(job_name).private().with_login(&login, &mut of_login)));
    match &state {
        Ok(Some(state)) => of_login.extend(state.unused_login("state")),
        Ok(None) if login.is_set() => {
            of_login.push(Problem::warning(LoginOptions::PRINCIPAL, "has no effect here without `state`"))
        }
        _ => {}
    }
    config.report(&section, of_login);

    let zone = settings.as_ref().map_or(TimeZone::UTC, JobConfig::zone);
    let entries: Vec<_> = config.table_names().iter().filter_map(|name| check_table(config, name, &zone)).collect();
    let group = settings.as_ref().and_then(|settings| settings.cluster.group.as_deref());
    let memory_limit_bytes = settings.as_ref().map_or(usize::MAX, JobConfig::memory_limit_bytes);
    let sinks = config.sink_names().len();
    let state_folder = state.as_ref().ok().and_then(|state| state.as_ref()?.on_disk());
    let context = SourceContext { job_name, group, tables: &entries, memory_limit_bytes, sinks, state_folder };
    let source = check_source(config, &context);
    let mut targets = Targets::new(state.clone(), settings.as_ref(), source.as_deref());
    *checked_targets = Some(targets.clone());
    let mut tables = Vec::new();
    let mut wanted = Vec::new();
    for spec in &entries {
        let key_is_pending =
            spec.key.is_empty() && source.as_ref().is_some_and(|source| source.capabilities().discovery.is_some());
        if spec.is_pattern() || key_is_pending {
            targets.check_entry(config, spec, key_is_pending);
            targets.note_writers_of_entry(config, spec, &entries, key_is_pending);
            wanted.push(spec.clone());
        } else {
            let planned = targets.of_table(config, &spec.name, spec);
            tables
                .push(planned.map(|targets| Arc::new(JobTable { spec: spec.clone(), targets, appeared_later: false })));
        }
    }
    if entries.is_empty() {
        config.sink_names().iter().for_each(|sink| drop(config.sink(sink, "table")));
    }
    let upstream = Arc::new(config.source().map(|source| Upstream::of(&source)).unwrap_or_default());
    *footprint =
        Footprint { state: state.clone().ok().flatten(), upstream, writers: std::mem::take(&mut targets.writers) };

    let source = source?;
    let mut problems = check_patterns(&entries, &*source);
    let job = settings?.job(source, state.ok()?, &mut problems);
    config.report(&section, problems);
    let job = Job { sinks: config.sink_names(), tables: tables.into_iter().collect::<Option<_>>()?, ..job };
    Some(if wanted.is_empty() {
        job
    } else {
        job.wanting(wanted, LatePlanner { config: config.clone(), targets: targets.into() })
    })
}

fn check_http_address(config: &mut Config<'_>) -> Option<String> {
    let section = config.job()?;
    let http_address = config.parse::<JobConfig>(&section)?.http_address?;
    let is_address = |text: &str| {
        let is_name = |host: &str| !host.is_empty() && host.chars().all(|c| c.is_alphanumeric() || "._-".contains(c));
        text.parse::<SocketAddr>().is_ok()
            || text.rsplit_once(':').is_some_and(|(host, port)| is_name(host) && port.parse::<u16>().is_ok())
    };
    if !section.has_stand_ins() && !is_address(&http_address) {
        let message = "expected `host:port`, such as `127.0.0.1:9464`, or `0.0.0.0:9464` for every interface";
        config.report(&section, [Problem::error("http.address", message).with_code(Code::InvalidValue)]);
    }
    Some(http_address)
}

fn check_patterns(entries: &[Arc<TableSpec>], source: &dyn Source) -> Vec<Problem> {
    let has_whole_tables = source.capabilities().snapshot.is_some();
    // A log that is read once forgets a new table's first changes before the job finds it. Only a snapshot has those.
    let keeps_first_changes = has_whole_tables || source.capabilities().read_once_log.is_none();
    let finds_tables = source.capabilities().discovery.is_some() && keeps_first_changes;
    let problems = entries.iter().filter_map(|entry| {
        let problem = match (entry.is_pattern(), entry.from.contains('*')) {
            (true, _) if !finds_tables => {
                Problem::error("", "this source cannot find tables by a pattern; list them by name")
            }
            // In such a source, a pattern in `from` merges topics into one table.
            (false, true) if finds_tables && !has_whole_tables => return None,
            (false, true) => {
                Problem::error("from", "can be a pattern only in an entry whose name is one, such as `\"*\"`")
            }
            _ => return None,
        };
        Some(problem.in_table(&entry.name))
    });
    problems.collect()
}

/// Sets the time for date macros. This comes first, since the job's other settings may hold such macros.
fn set_clock(config: &mut Config<'_>, now: Now) -> Option<()> {
    let section = config.job()?;
    let zone = config.parse::<JobConfig>(&section)?.time_zone;
    match now.in_zone(&zone) {
        Ok(now) => config.set_now(now),
        Err(message) => config.report(&section, [Problem::error("time-zone", message).with_code(Code::InvalidValue)]),
    }
    Some(())
}

fn check_table(config: &mut Config<'_>, name: &str, zone: &TimeZone) -> Option<Arc<TableSpec>> {
    let section = config.table(name)?;
    let mut problems = Vec::new();
    let settings = config.parse::<TableConfig>(&section)?;
    let has_expressions = settings.filter.is_some() || !settings.computed.is_empty();
    let table = settings.check(name, &mut problems);
    config.report(&section, problems);
    Some(Arc::new(shaping::for_source(config, table, has_expressions, zone)))
}

fn check_source(config: &mut Config<'_>, job: &SourceContext<'_>) -> Option<Arc<dyn Source>> {
    let section = config.source()?;
    let mut problems = Vec::new();
    // Having no tables is an error of its own. The source would add a needless problem for each topic that feeds no
    // table.
    if job.tables.is_empty() {
        return None;
    }
    let source = (connectors::all().source(section.connector())?.check)(config, &section, job, &mut problems);
    config.report(&section, problems);
    source
}
