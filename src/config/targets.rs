//! Checks each sink for a table, both for the tables that a config lists and for those that a run finds.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
};

use anabranch_api::{
    DEFAULT_LEASE_TERM, Error, FilePath, LeaseTerm, Location, Result, SinkContext, Source, SourceKind, TableSpec, lock,
};
use anabranch_config_schema::{Code, Config, NAME_RULE, Problem, Section, Severity, is_valid_name, matches_pattern};
use anabranch_engine::{LaneConfig, Planner, Target, Transform, WriteAs, lane_folder};
use anabranch_storage::checkpoint_file;
use arrow_schema::Schema;
use jiff::tz::TimeZone;

use super::{
    footprint::{ANY_TABLE, Names, Writer},
    job::JobConfig,
    shaping::{self, Shaped},
};
use crate::connectors;

#[derive(Clone)]
pub(crate) struct Targets {
    state: Option<Location>,
    lanes: LaneConfig,
    lease_term: LeaseTerm,
    zone: TimeZone,
    /// Absent if the source is in error.
    source_kind: Option<SourceKind>,
    /// The sink and the table that write to each target.
    owners: HashMap<String, (String, String)>,
    /// For the job's footprint.
    pub(super) writers: Vec<Writer>,
}

impl Targets {
    pub(super) fn new(
        state: Result<Option<Location>, String>,
        job: Option<&JobConfig>,
        source: Option<&dyn Source>,
    ) -> Self {
        // An invalid `state` has been reported already. A placeholder keeps each sink from reporting that it is
        // missing.
        let state = state.unwrap_or_else(|_| Location::parse(&FilePath("/".into())).ok());
        Self {
            state,
            lanes: job.map(|job| job.lanes).unwrap_or_default(),
            lease_term: job.map_or(DEFAULT_LEASE_TERM, JobConfig::lease_term),
            zone: job.map_or(TimeZone::UTC, JobConfig::zone),
            source_kind: source.map(|source| source.capabilities().kind),
            owners: HashMap::new(),
            writers: Vec::new(),
        }
    }

    /// The table's target in each sink. `entry` is its own name, or the pattern that it matches.
    pub(super) fn of_table(&mut self, config: &mut Config<'_>, entry: &str, table: &TableSpec) -> Option<Vec<Target>> {
        let sinks = config.sink_names();
        let targets: Vec<_> = sinks.iter().map(|sink| self.check(config, sink, entry, table, false)).collect();
        for (sink_name, target) in sinks.into_iter().zip(&targets) {
            let writer = |Target { sink, .. }| Writer { sink_name, table: table.name.clone(), names: None, sink };
            self.writers.extend(target.clone().map(writer));
        }
        targets.into_iter().collect()
    }

    /// Notes where the tables of an entry that [`Self::check_entry`] has checked will go. Reports nothing.
    pub(super) fn note_writers_of_entry(
        &mut self,
        config: &Config<'_>,
        entry: &TableSpec,
        entries: &[Arc<TableSpec>],
        key_is_pending: bool,
    ) {
        let mut trial = self.clone();
        let mut config = config.clone();
        for sink_name in config.sink_names() {
            // Each entry has the table to check, its name in messages, and for a pattern the names that it stands for.
            let mut tables = vec![(entry.name.clone(), entry.name.clone(), None)];
            if entry.is_pattern() {
                let mut apart = config.unlisted_tables(&sink_name);
                apart.retain(|name| matches_pattern(&entry.name, name));
                tables = apart.iter().map(|name| (name.clone(), name.clone(), None)).collect();
                let names = Names::of(entry, entries, apart, self.source_kind);
                tables.push((ANY_TABLE.into(), entry.name.clone(), Some(names)));
            }
            for (name, table, names) in tables {
                let spec = TableSpec { name, ..entry.clone() };
                let target = trial.check(&mut config, &sink_name, &entry.name, &spec, key_is_pending);
                let writer = |Target { sink, .. }| Writer { sink_name: sink_name.clone(), table, names, sink };
                self.writers.extend(target.map(writer));
            }
        }
    }

    /// Checks what can be checked of an entry whose tables, or whose key, the source has yet to give.
    pub(super) fn check_entry(&self, config: &mut Config<'_>, entry: &TableSpec, key_is_pending: bool) {
        let mut trial = self.clone();
        for sink in config.sink_names() {
            let mut names = config.unlisted_tables(&sink);
            names.retain(|name| matches_pattern(&entry.name, name));
            // Checking two example names shows whether each table of the pattern would get a target of its own.
            names.extend(["a", "b"].map(|stand_in| entry.name.replace('*', stand_in)));
            names.dedup();
            for name in names {
                trial.check(config, &sink, &entry.name, &TableSpec { name, ..entry.clone() }, key_is_pending);
            }
        }
    }

    /// Checks the expressions and the sinks of a table again, with the columns that the source has been seen to have.
    pub(crate) fn check_with_columns(&self, config: &mut Config<'_>, table: &TableSpec, sampled: &Schema) {
        for sink in config.sink_names() {
            if let Some(shaped) = self.shape(config, &sink, table, Some(sampled)) {
                self.clone().check_shaped(config, &sink, &table.shape.entry, shaped, false);
            }
        }
    }

    fn shape(
        &self,
        config: &mut Config<'_>,
        sink: &str,
        table: &TableSpec,
        sampled: Option<&Schema>,
    ) -> Option<Shaped> {
        if !table.shape.in_sinks.is_empty() {
            return shaping::for_sink(config, sink, table, &self.zone, sampled);
        }
        let mut table = table.clone();
        sampled.inspect(|sampled| shaping::add_sampled(&mut table.columns, sampled));
        Some(Shaped { table, transform: Transform::default() })
    }

    fn check(
        &mut self,
        config: &mut Config<'_>,
        sink: &str,
        entry: &str,
        table: &TableSpec,
        key_is_pending: bool,
    ) -> Option<Target> {
        let shaped = self.shape(config, sink, table, None)?;
        self.check_shaped(config, sink, entry, shaped, key_is_pending)
    }

    fn check_shaped(
        &mut self,
        config: &mut Config<'_>,
        sink: &str,
        entry: &str,
        Shaped { table: shaped, transform }: Shaped,
        key_is_pending: bool,
    ) -> Option<Target> {
        let section = config.sink_of_entry(sink, entry, &shaped.name)?;
        let state = self.state.as_ref().map(|state| lane_folder(state, sink, &shaped.name));
        let is_changelog = transform.write_as == WriteAs::Changelog;
        if is_changelog
            && !transform.filters.is_empty()
            && state.is_none()
            && (key_is_pending || !shaped.key.is_empty())
        {
            let message = "a changelog must remember which rows are within its `filter`, so the job needs `state`, such \
                           as `state: ./state`";
            config.report(&section, [Problem::error("", message).with_code(Code::MissingKey)]);
        }
        let table = Arc::new(transform.write_as.stored_table(shaped.in_sinks()));
        let source_kind = self.source_kind.unwrap_or(SourceKind::BatchLoad);
        let checkpoint = state.as_ref().map(checkpoint_file);
        let job = SinkContext {
            table: &table,
            source_kind,
            key_is_pending: key_is_pending && !is_changelog,
            state: state.as_ref(),
            checkpoint: checkpoint.as_ref(),
            lease_term: self.lease_term,
        };
        let target = self.check_section(config, &section, entry, job)?;
        if !section.has_stand_ins() {
            let place = target.sink.target();
            let writer = (sink.to_owned(), table.name.clone());
            let first = self.owners.entry(place.clone()).or_insert_with(|| writer.clone());
            config.report(&section, (*first != writer).then(|| same_target(&place, entry, first, &writer)));
        }
        Some(Target {
            config: target.config.over(self.lanes),
            table: shaped.into(),
            transform: transform.into(),
            ..target
        })
    }

    /// If the source is in error, reports the problems that the sink has with every kind of source.
    fn check_section(
        &self,
        config: &mut Config<'_>,
        section: &Section<'_>,
        entry: &str,
        job: SinkContext<'_>,
    ) -> Option<Target> {
        let connector = connectors::all().sink(section.connector())?;
        let mut check = |job| {
            let mut problems = Vec::new();
            ((connector.check)(config, section, &job, &mut problems), problems)
        };
        let (target, mut problems) = check(job);
        if self.source_kind.is_none() {
            let key_is_pending = job.table.key.is_empty();
            let (_, as_stream) = check(SinkContext { source_kind: SourceKind::ChangeStream, key_is_pending, ..job });
            problems.retain(|problem| as_stream.contains(problem));
        }
        let needs_state = target.as_ref().is_some_and(|target| !target.sink.capabilities().guards_table);
        if needs_state && job.state.is_none() {
            let message = "this sink relies on the job's lease, so the job needs `state`, such as `state: ./state`";
            problems.push(Problem::error("", message).with_code(Code::MissingKey));
        }
        let is_all_or_nothing = target.as_ref().is_some_and(|target| target.sink.commit_policy().all_or_nothing);
        if let Some(severity) = config.purpose().needing_once().filter(|_| is_all_or_nothing) {
            let message = format!("`{entry}` is loaded in one commit at the source's end, so `run` needs `--once`");
            problems.push(Problem { severity, ..Problem::error("", message).with_code(Code::NeedsOnce) });
        }
        let of_entry = |problem: Problem| match problem.table {
            Some(_) => problem.in_table(entry),
            None => problem,
        };
        config.report(section, problems.into_iter().map(of_entry));
        target
    }
}

/// Each writer is a sink and a table.
fn same_target(target: &str, entry: &str, first: &(String, String), second: &(String, String)) -> Problem {
    let message = if first.0 != second.0 {
        format!("the sinks `{}` and `{}` would both write to {target}", first.0, second.0)
    } else if entry != second.1 {
        format!("more than one table that matches `{entry}` would be written to {target}; use `${{table}}`")
    } else {
        format!("the tables `{}` and `{}` would both be written to {target}; use `${{table}}`", first.1, second.1)
    };
    Problem::error("", message).with_code(Code::SameTarget)
}

/// Plans the tables that a run discovers. It keeps the config as it was read, so a later change to a file has no
/// effect.
pub(super) struct LatePlanner {
    pub(super) config: Config<'static>,
    pub(super) targets: Mutex<Targets>,
}

impl Planner for LatePlanner {
    fn plan(&self, entry: &str, table: &Arc<TableSpec>) -> Result<Vec<Target>> {
        if !is_valid_name(&table.name) || table.is_pattern() {
            return Err(Error::failed(format!("{:?} cannot be a table's name: {NAME_RULE}, or `*`", table.name))
                .with_hint("give it an entry of its own in `tables`, with another name and `from`"));
        }
        let mut config = self.config.clone();
        let targets = lock(&self.targets).of_table(&mut config, entry, table);
        let errors = config.diagnostics().into_iter().filter(|diagnostic| diagnostic.severity == Severity::Error);
        let errors: Vec<_> = errors.map(|diagnostic| diagnostic.message).collect();
        targets.filter(|_| errors.is_empty()).ok_or_else(|| Error::failed(errors.join("; ")))
    }
}
