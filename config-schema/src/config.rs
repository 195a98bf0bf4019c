//! One job's config, from its layers to the structs of its connectors.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    path::PathBuf,
};

use jiff::ZonedDateTime;
use serde::de::DeserializeOwned;

use crate::{
    Catalog, Code, Diagnostic, Inputs, Origin, Parameter, Problem, Purpose, Secrets, Section, Setting, Severity,
    catalog::{NAME, SINKS, TYPE},
    diagnostic::{Document, Finding, Report, Span},
    expand::{Context, Expander, JobName},
    layers::{Layer, Layers, Merged, Owner, Raw},
    section::{ValueReader, is_written_out},
};

/// The limit on pairs of a sink and a table, each of which is checked and written on its own.
const MAX_SINK_TABLES: usize = 10_000;
/// The limit on values to read, since all of a sink's keys are read again for each of its tables.
const MAX_SINK_VALUES: usize = 1_000_000;

/// A merged config and the problems found in it so far. No problem stops the reading, so one run finds them all.
#[derive(Clone)]
pub struct Config<'a> {
    merged: Merged<'a>,
    expander: Expander<'a>,
    report: Report,
    purpose: Purpose,
    complete: bool,
    /// The keys whose value is invalid or unknown in any table. The rules of every connector may depend on them.
    unreliable_table_keys: BTreeSet<&'a str>,
}

impl<'a> Config<'a> {
    pub fn load(catalog: &'a Catalog, inputs: Inputs<'_, 'a>) -> Self {
        let mut report = Report::default();
        if inputs.files.is_empty() {
            // Problems that have no place of their own are put at the start of the first document.
            report.add_document(Document::assignment(Origin::Set, String::new()));
        }
        let layers = Layers::read(catalog, &inputs, &mut report);
        let mut merged = Merged::new(catalog, &layers.under(inputs.profile), layers.complete, &mut report);
        let sinks = merged.sections.iter().filter(|(owner, _)| matches!(owner, Owner::Sink(_)));
        let sink_keys = sinks.map(|(_, sink)| sink.values.len()).sum();
        for (what, count, limit) in
            [("sinks", merged.sinks.len(), MAX_SINK_TABLES), ("sinks' keys", sink_keys, MAX_SINK_VALUES)]
        {
            if count * merged.tables.len() > limit {
                let message = format!("the {what} times the tables are more than the limit of {limit}");
                report.add(Finding::error(Code::LimitExceeded, Span::new(0, 0..0), SINKS, message));
                merged.sinks.clear();
            }
        }
        let job_name = job_name(&merged, &report).unwrap_or(JobName::Absent);
        let expander =
            Expander { variables: inputs.variables, now: ZonedDateTime::default(), job_name, total_bytes: 0 };
        let mut config = Self {
            merged,
            expander,
            report,
            purpose: inputs.purpose,
            complete: layers.complete,
            unreliable_table_keys: BTreeSet::new(),
        };
        for profile in layers.profiles.iter().filter(|&name| Some(&**name) != inputs.profile) {
            config.check_unused_profile(catalog, &layers, profile);
        }
        config
    }

    /// Checks a profile that was not chosen, so that a mistake in it is found before the day on which it is needed.
    fn check_unused_profile(&mut self, catalog: &Catalog, layers: &Layers, profile: &str) {
        let mut entries = layers.under(Some(profile));
        entries.retain(|entry| entry.layer <= Layer::Profile);
        let merged = Merged::new(catalog, &entries, false, &mut self.report);
        let Self { expander, report, .. } = self;
        let mut reader = ValueReader { expander, report, purpose: Purpose::Check, table: None, is_quiet: false };
        for (key, (parameter, entry)) in merged.sections.values().flat_map(|section| &section.values) {
            let is_literal = match &entry.value {
                Raw::Null => false,
                Raw::Text(text) => !text.contains("${"),
                Raw::List(items) => items.iter().all(|(text, _)| !text.contains("${")),
                _ => true,
            };
            if entry.profile.is_some() && key != TYPE && is_literal {
                reader.read(key, parameter, entry);
            } else if entry.profile.is_some() {
                reader.warn_of_literal_secret(key, parameter, entry);
            }
        }
    }

    /// Sets the time that date macros start from, in the sections that are read from now on.
    pub fn set_now(&mut self, now: ZonedDateTime) {
        self.expander.now = now;
    }

    pub fn purpose(&self) -> Purpose {
        self.purpose
    }

    /// Whether [`Self::job`] has the parameters of [`Catalog::flat_job`], and is the only section.
    pub fn is_flat_job(&self) -> bool {
        self.merged.is_flat_job
    }

    pub fn table_names(&self) -> Vec<String> {
        self.merged.tables.clone()
    }

    pub fn sink_names(&self) -> Vec<String> {
        self.merged.sinks.clone()
    }

    pub fn job(&mut self) -> Option<Section<'a>> {
        self.section(&[Owner::Job], None)
    }

    pub fn source(&mut self) -> Option<Section<'a>> {
        self.section(&[Owner::Source], None)
    }

    pub fn table(&mut self, name: &str) -> Option<Section<'a>> {
        let section = self.section(&[Owner::Table(name.into())], Some(name))?;
        self.unreliable_table_keys.extend(section.group.keys().filter(|key| section.is_unreliable(key)));
        Some(section)
    }

    /// The entry of `tables` for a table that matches it, whose name `${table}` then gives.
    pub fn entry_for(&mut self, entry: &str, table: &str) -> Option<Section<'a>> {
        self.section(&[Owner::Table(entry.into())], Some(table))
    }

    /// A sink's settings for one table. Those in its `tables.<name>` override its own.
    pub fn sink(&mut self, sink: &str, table: &str) -> Option<Section<'a>> {
        self.sink_of_entry(sink, table, table)
    }

    /// As [`Self::sink`], for a table that matches the pattern `entry`. The pattern's settings override the sink's, and
    /// the table's override both.
    pub fn sink_of_entry(&mut self, sink: &str, entry: &str, table: &str) -> Option<Section<'a>> {
        let for_table = |table: &str| Owner::SinkTable { sink: sink.into(), table: table.into() };
        self.section(&[Owner::Sink(sink.into()), for_table(entry), for_table(table)], Some(table))
    }

    /// The settings of [`Group::with_additions_of`](crate::Group::with_additions_of) that a sink has for a table: a section
    /// for the sink, for the pattern `entry` and for the table, as far as each has any.
    pub fn sink_additions(&mut self, sink: &str, entry: &str, table: &str) -> Vec<Section<'a>> {
        let for_table = |table: &str| Owner::SinkTable { sink: sink.into(), table: table.into() };
        let mut owners = vec![Owner::Sink(sink.into()), for_table(entry), for_table(table)];
        owners.dedup();
        owners.retain(|owner| {
            let written = self.merged.sections.get(owner);
            written.is_some_and(|written| written.values.values().any(|(parameter, _)| parameter.adds_up))
        });
        let read = |owner| self.read(&[owner], Some(table), |parameter| parameter.adds_up, false);
        owners.into_iter().filter_map(read).collect()
    }

    /// Expands the references in a literal of the expression at `key`. `None` if one of them has no value.
    pub fn expand_literal(&mut self, section: &Section<'_>, key: &str, literal: &str) -> Option<String> {
        let (_, span) = section.written(key)?;
        let context = Context { folder: &self.report.documents[span.document].folder, table: section.table.as_deref() };
        let expanded = self.expander.expand(literal, context).ok()?;
        expanded.unresolved.is_empty().then_some(expanded.text)
    }

    /// Says that the quoted literal `within` the expression at `key` is a secret. One that is written out there is masked
    /// from now on, and gets a warning.
    pub fn note_secret_literal(&mut self, section: &Section<'_>, key: &str, within: &Range<usize>) {
        let Some((text, span)) = section.written(key) else { return };
        let literal = text.get(within.clone()).unwrap_or_default().trim_matches('\'');
        if !is_written_out(literal, true) {
            return;
        }
        self.report.secrets.add(literal);
        let span = self.report.documents[span.document].locate(span, text, within).unwrap_or(span);
        self.report.hide(span);
        let message = format!("`{key}` has a secret written out");
        let finding =
            Finding::error(Code::LiteralSecret, span, section.place(key).0, message).severity(Severity::Warning);
        self.report.add(finding.help("write `'${env:NAME}'` or `'${file:PATH}'` in its place, with no default"));
    }

    /// The tables that a sink has settings for, and that `tables` matches only with a pattern.
    pub fn unlisted_tables(&self, sink: &str) -> Vec<String> {
        let of_sink = self.merged.sections.keys().filter_map(|owner| match owner {
            Owner::SinkTable { sink: name, table } if name == sink => Some(table),
            _ => None,
        });
        of_sink.filter(|table| !self.merged.tables.contains(table)).cloned().collect()
    }

    fn section(&mut self, owners: &[Owner], table: Option<&str>) -> Option<Section<'a>> {
        let mut section = self.read(owners, table, |parameter| !parameter.adds_up, false)?;
        section.take_missing().into_iter().filter(|_| self.complete).for_each(|finding| self.report.add(finding));
        Some(section)
    }

    fn read(
        &mut self,
        owners: &[Owner],
        table: Option<&str>,
        wanted: fn(&Parameter) -> bool,
        is_quiet: bool,
    ) -> Option<Section<'a>> {
        let Self { merged, expander, report, purpose, .. } = self;
        let written: Vec<_> = owners.iter().filter_map(|owner| merged.sections.get_key_value(owner)).collect();
        Section::read(&written, wanted, &mut ValueReader { expander, report, purpose: *purpose, table, is_quiet })
    }

    /// Fills the struct that declares a section. A value in error gives way to a default or a stand-in, so that the
    /// rules that span the other parameters can still be checked.
    pub fn parse<T: DeserializeOwned>(&mut self, section: &Section<'_>) -> Option<T> {
        let parsed = self.complete.then(|| section.deserialize())?;
        let problem = |(key, message)| Problem::error(key, message).with_code(Code::InvalidValue);
        parsed.map_err(|fault| self.report(section, [problem(fault)])).ok()
    }

    /// Ties problems to the place where their key is set, or else to their section.
    pub fn report(&mut self, section: &Section<'_>, problems: impl IntoIterator<Item = Problem>) {
        let mut tables = BTreeMap::new();
        for problem in problems {
            let table = problem.table.as_ref().and_then(|name| {
                let read = || self.read(&[Owner::Table(name.clone())], Some(name), |_| true, true);
                tables.entry(name.clone()).or_insert_with(read).as_ref()
            });
            let holder = table.unwrap_or(section);
            if !holder.is_unreliable(&problem.key) && !self.may_be_about_stand_in(section, &problem) {
                let (key, span) = holder.place(&problem.key);
                let within = problem.within.as_ref().zip(holder.written(&problem.key));
                let within =
                    within.and_then(|(within, (text, at))| self.report.documents[at.document].locate(at, text, within));
                let message = match problem.key.is_empty() || problem.message.contains(&format!("`{}`", problem.key)) {
                    true => problem.message,
                    false => format!("`{}`: {}", problem.key, problem.message),
                };
                let finding =
                    Finding::error(problem.code, within.unwrap_or(span), key, message).severity(problem.severity);
                self.report.add(problem.help.into_iter().fold(finding, Finding::help));
            }
        }
    }

    /// Whether a problem may have been caused by a stand-in. A rule that spans parameters cannot be judged while one of
    /// them is invalid or unknown.
    fn may_be_about_stand_in(&self, section: &Section<'_>, problem: &Problem) -> bool {
        let message = &problem.message;
        problem.code == Code::BrokenRule
            && (["${env:", "${file:"].iter().any(|unresolved| message.contains(unresolved))
                || section.unreliable_quotes().any(|quote| message.contains(&quote))
                || message.split([' ', '`']).any(|word| self.unreliable_table_keys.contains(word)))
    }

    /// Every value, with defaults. A sink's `tables.<name>` lists only what differs from the sink.
    pub fn settings(&mut self) -> Vec<Setting> {
        let tables = self.table_names();
        let sinks = self.sink_names();
        let unlisted: BTreeMap<_, _> = sinks.iter().map(|sink| (sink, self.unlisted_tables(sink))).collect();
        let mut settings_of = |owners: &[Owner], table| -> Vec<_> {
            self.read(owners, table, |_| true, true)
                .into_iter()
                .flat_map(|s| s.fields)
                .map(|field| field.setting)
                .collect()
        };
        let mut settings = [settings_of(&[Owner::Job], None), settings_of(&[Owner::Source], None)].concat();
        for table in &tables {
            settings.extend(settings_of(&[Owner::Table(table.clone())], Some(table)));
        }
        for sink in &sinks {
            let owner = Owner::Sink(sink.clone());
            let shared = settings_of(std::slice::from_ref(&owner), Some("${table}"));
            settings.extend(shared.iter().cloned());
            for table in tables.iter().chain(&unlisted[sink]) {
                let for_table = Owner::SinkTable { sink: sink.clone(), table: table.clone() };
                let sink_prefix = owner.key("");
                let table_prefix = for_table.key("");
                let mut own = settings_of(&[owner.clone(), for_table], Some("${table}"));
                own.retain(|setting| !shared.contains(setting));
                // What a table's preset or null brings in has no key of its own under the table.
                for setting in own.iter_mut().filter(|setting| !setting.key.starts_with(&table_prefix)) {
                    setting.key.replace_range(..sink_prefix.len(), &table_prefix);
                }
                settings.extend(own);
            }
        }
        settings
    }

    /// If the config has errors and some files are other tools' jobs, says only that. `kind_of` names such a text.
    pub fn report_foreign_files(&mut self, kind_of: impl Fn(&str) -> Option<&'static str>, help: &str) {
        let files = self.report.documents.iter().enumerate().filter(|(_, file)| file.is_file() && self.has_errors());
        let foreign: Vec<_> = files.filter_map(|(index, file)| Some((index, kind_of(&file.text)?))).collect();
        if !foreign.is_empty() {
            self.report.clear();
        }
        for (index, kind) in foreign {
            let message = format!("this is {kind}, and not a config");
            self.report.add(Finding::error(Code::ForeignFile, Span::new(index, 0..0), "", message).help(help));
        }
    }

    pub fn has_errors(&self) -> bool {
        self.report.has_errors()
    }

    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        self.report.diagnostics()
    }

    /// The secrets in the sections that have been read.
    pub fn secrets(&self) -> Secrets {
        self.report.secrets.clone()
    }
}

/// The job's name as the strongest layer writes it, or else its default.
fn job_name(merged: &Merged<'_>, report: &Report) -> Option<JobName> {
    let job = merged.sections.get(&Owner::Job)?;
    if let Some((_, entry)) = job.values.get(NAME)
        && let Some(text) = entry.value.text()
    {
        let folder = report.documents[entry.value_span.document].folder.clone();
        return Some(JobName::Written { text: text.into(), folder });
    }
    let default = job.group?.parameter(NAME)?.default()?;
    Some(JobName::Written { text: default.as_str()?.into(), folder: PathBuf::new() })
}
