//! Merges the entries of all layers. Maps are merged key by key, since each key is an entry. A list replaces an earlier
//! one.

use std::collections::BTreeMap;

use super::{
    Entry, Owner, Raw,
    entry::report_duplicate,
    key::Rest,
    locate::{Locator, find_parameter},
    stray_key,
};
use crate::{
    Catalog, Code, Group, Parameter, Severity,
    catalog::{BLOCKS, SINKS, SOURCE, TABLES, TYPE},
    diagnostic::{Finding, Report, Span},
    expand::is_one_reference,
    pattern::{NAME_RULE, is_valid_name, matches_pattern},
    suggest::{alternatives, expected_one_of, nearest},
};

/// What the layers say of one section.
#[derive(Clone)]
pub(crate) struct Written<'c> {
    /// Where the section first appears.
    pub(crate) span: Span,
    /// Absent if the section's `type` is not known.
    pub(crate) group: Option<&'c Group>,
    /// The strongest entry for each flat key.
    pub(crate) values: BTreeMap<String, (&'c Parameter, Entry)>,
    /// The parameters that a key in error was probably meant to set.
    pub(crate) unreliable: Vec<String>,
}

#[derive(Clone)]
pub(crate) struct Merged<'c> {
    pub(crate) sections: BTreeMap<Owner, Written<'c>>,
    /// In the order in which they first appear.
    pub(crate) tables: Vec<String>,
    pub(crate) sinks: Vec<String>,
    pub(crate) is_flat_job: bool,
}

type Located<'a> = (Owner, Rest<'a>, &'a Entry);

impl<'c> Merged<'c> {
    /// `entries` are in ascending order of precedence. Missing keys are reported only if they are `complete`.
    pub(crate) fn new(catalog: &'c Catalog, entries: &[&Entry], complete: bool, report: &mut Report) -> Self {
        let mut locator = Locator::new(catalog, entries);
        let located = entries.iter().map(|&entry| (locator.locate(entry), entry));
        let located: Vec<Located<'_>> = located.map(|((owner, rest), entry)| (owner, rest, entry)).collect();
        let prefixes = catalog.flat_job_prefixes();
        let is_flat_job = located.iter().all(|(owner, ..)| *owner == Owner::Job)
            && located.iter().any(|(_, rest, _)| prefixes.iter().any(|prefix| rest.strip(prefix).is_some()));
        let mut merged = Self { sections: BTreeMap::new(), tables: Vec::new(), sinks: Vec::new(), is_flat_job };
        merged.open(Owner::Job, Span::new(0, 0..0), catalog);
        for (owner, rest, _) in &located {
            merged.open(owner.connector(), rest.owner_span(), catalog);
            merged.open(owner.clone(), rest.owner_span(), catalog);
        }
        let retyped = merged.select_connectors(catalog, &located, complete, report);
        for found @ (owner, rest, entry) in &located {
            let group = merged.sections.get(&owner.connector()).and_then(|section| section.group);
            let (Some(group), Some(section)) = (group, merged.sections.get_mut(owner)) else { continue };
            section.group = Some(group);
            let is_outdated = retyped.get(&owner.connector()).is_some_and(|retyping| rank(entry) < rank(retyping));
            match find_parameter(group, *rest) {
                Some((parameter, _)) if parameter.key == TYPE && matches!(owner, Owner::SinkTable { .. }) => {
                    let message = "`type` cannot be set for one table";
                    let finding = Finding::error(Code::UnknownKey, entry.key.span(), &entry.key.text, message);
                    report.add(finding.help("add another sink instead"));
                }
                Some((parameter, name)) => section.assign(parameter, name, found, report),
                None if is_outdated || report.is_full() => {}
                None => section.unreliable.extend(stray_key::report(catalog, group, owner, *rest, entry, report)),
            }
        }
        merged.check_names(complete, report);
        merged
    }

    fn open(&mut self, owner: Owner, span: Span, catalog: &'c Catalog) {
        self.sections.entry(owner).or_insert_with_key(|owner| {
            match owner {
                Owner::Table(name) => self.tables.push(name.clone()),
                Owner::Sink(name) => self.sinks.push(name.clone()),
                _ => {}
            }
            let group = match owner {
                Owner::Job if self.is_flat_job => catalog.flat_job.as_ref(),
                Owner::Job => Some(&catalog.job),
                Owner::Table(_) => Some(&catalog.table),
                _ => None,
            };
            Written { span, group, values: BTreeMap::new(), unreliable: Vec::new() }
        });
    }

    /// Finds the connector of the source and of each sink. Returns the entries that override a `type`, since keys in
    /// lower layers may be meant for the old type and are then not errors.
    fn select_connectors<'a>(
        &mut self,
        catalog: &'c Catalog,
        located: &[Located<'a>],
        complete: bool,
        report: &mut Report,
    ) -> BTreeMap<Owner, &'a Entry> {
        let mut types = BTreeMap::new();
        let mut retyped = BTreeMap::new();
        for (owner, _, entry) in located.iter().filter(|(_, rest, _)| rest.is(TYPE)) {
            if types.insert(owner, *entry).is_some_and(|weaker| weaker.value.text() != entry.value.text()) {
                retyped.insert(owner.clone(), *entry);
            }
        }
        for (owner, section) in &mut self.sections {
            let (role, groups) = match owner {
                Owner::Source => ("source", &catalog.sources),
                Owner::Sink(_) => ("sink", &catalog.sinks),
                _ => continue,
            };
            let names = groups.iter().map(|group| group.name);
            let named = |name: &str| groups.iter().find(|group| group.name.eq_ignore_ascii_case(name));
            let key = owner.key(TYPE);
            let entry = types.get(owner);
            match entry.and_then(|entry| Some((entry.value.text()?.trim(), entry.value_span))) {
                Some((name, _)) if named(name).is_some() => section.group = named(name),
                Some((name, span)) => {
                    let finding =
                        Finding::error(Code::InvalidValue, span, key, format!("there is no {role} of type `{name}`"));
                    report.add(finding.help(expected_one_of(name, names.clone())));
                    // The likely type serves to check the other keys in the same run.
                    section.group = nearest(name, names).and_then(named);
                }
                None if complete => {
                    let finding = Finding::error(Code::MissingKey, section.span, &key, format!("`{key}` is required"));
                    report.add(finding.help(format!("expected {}", alternatives(names))));
                }
                None => {}
            }
        }
        retyped
    }

    fn check_names(&self, complete: bool, report: &mut Report) {
        for (owner, section) in &self.sections {
            let error = |code, message| Finding::error(code, section.span, owner.key(""), message);
            match owner {
                Owner::Table(name) | Owner::Sink(name) if !is_valid_name(name) => {
                    report.add(error(Code::InvalidValue, format!("`{name}` cannot be a name")).help(NAME_RULE));
                }
                Owner::SinkTable { table, .. }
                    if complete
                        && !report.is_full()
                        && !self.tables.iter().any(|entry| matches_pattern(entry, table)) =>
                {
                    let help = expected_one_of(table, self.tables.iter().map(String::as_str));
                    report.add(error(Code::UnknownTable, format!("`tables` has no table `{table}`")).help(help));
                }
                _ => {}
            }
        }
        let job = &self.sections[&Owner::Job];
        let has_source = self.sections.contains_key(&Owner::Source);
        let present = [(SOURCE, has_source), (TABLES, !self.tables.is_empty()), (SINKS, !self.sinks.is_empty())];
        for block in
            BLOCKS.iter().filter(|block| complete && !self.is_flat_job && present.contains(&(block.key, false)))
        {
            if !job.unreliable.iter().any(|key| key == block.key) {
                let message = format!("`{}` is required, and cannot be empty", block.key);
                let finding = Finding::error(Code::MissingKey, job.span, block.key, message);
                report.add(finding.help("`anabranch init` prints a config to start from"));
            }
        }
    }
}

fn rank(entry: &Entry) -> impl Ord {
    (entry.layer, entry.value_span.document)
}

impl<'c> Written<'c> {
    /// `name` is the key within a map.
    fn assign(&mut self, parameter: &'c Parameter, name: &str, located: &Located<'_>, report: &mut Report) {
        let owner = &located.0;
        let rest = located.1;
        let entry = located.2;
        // In a profile, or in a sink's settings for one table, a null may unset a value that is given elsewhere.
        let overrides = entry.profile.is_some() || matches!(owner, Owner::SinkTable { .. });
        if parameter.is_map() && name.is_empty() {
            if !entry.value.is_empty() {
                stray_key::report_wrong_shape(&parameter.kind.expectation(), entry, report);
            }
            return;
        }
        let existing = rest.is_loose().then(|| self.values.keys().find(|key| rest.is(key)).cloned()).flatten();
        let key = existing.unwrap_or_else(|| match name {
            "" => parameter.key.clone(),
            _ => format!("{}.{name}", parameter.key),
        });
        match parameter.is_secret(&key) {
            true if !entry.value.text().is_some_and(is_one_reference) => report.hide(entry.value_span),
            false if entry.is_hidden_by_key => report.reveal(entry.value_span),
            _ => {}
        }
        match self.values.insert(key, (parameter, entry.clone())) {
            Some((_, weaker)) if rank(&weaker) == rank(entry) => {
                report_duplicate(report, &entry.key.text, weaker.key.span(), entry.key.span());
            }
            None if matches!(entry.value, Raw::Null) && !overrides && !parameter.required && parameter.key != TYPE => {
                let message = format!("`{}` has no value, and so is not set", rest.text());
                let finding = Finding::error(Code::InvalidValue, entry.key.span(), &entry.key.text, message);
                report.add(finding.severity(Severity::Warning).help("give it a value, or leave the key out"));
            }
            _ => {}
        }
    }
}
