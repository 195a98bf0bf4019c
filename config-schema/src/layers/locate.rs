//! Finds the section that a key belongs to. The schema decides where the names that users choose end.

use std::collections::{HashMap, HashSet};

use super::{
    Entry,
    key::{Rest, loosened},
};
use crate::{
    Catalog, Group, Parameter,
    catalog::{SINKS, SOURCE, TABLES, TYPE},
};

/// A section of the config.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Owner {
    Job,
    Source,
    Table(String),
    Sink(String),
    /// A sink's settings for one table.
    SinkTable {
        sink: String,
        table: String,
    },
}

impl Owner {
    /// The flat key, from the top, of a key in this section. An empty one stands for the section.
    pub(crate) fn key(&self, key: &str) -> String {
        let section = match self {
            Self::Job => return key.into(),
            Self::Source => SOURCE.into(),
            Self::Table(name) => format!("{TABLES}.{name}"),
            Self::Sink(name) => format!("{SINKS}.{name}"),
            Self::SinkTable { sink, table } => format!("{SINKS}.{sink}.{TABLES}.{table}"),
        };
        if key.is_empty() { section } else { format!("{section}.{key}") }
    }

    /// The section whose `type` applies here.
    pub(super) fn connector(&self) -> Self {
        if let Self::SinkTable { sink, .. } = self { Self::Sink(sink.clone()) } else { self.clone() }
    }
}

#[derive(Default)]
struct Names {
    exact: HashSet<String>,
    loose: HashMap<String, String>,
}

impl Names {
    fn find(&self, name: &str, rest: Rest<'_>) -> Option<&String> {
        self.exact.get(name).or_else(|| self.loose.get(&loosened(name)).filter(|_| rest.is_loose()))
    }

    fn add(&mut self, name: &str, rest: Rest<'_>) -> String {
        self.find(name, rest).cloned().unwrap_or_else(|| {
            self.exact.insert(name.into());
            self.loose.entry(loosened(name)).or_insert_with(|| name.into());
            name.into()
        })
    }

    fn longest<'a>(&self, rest: Rest<'a>) -> Option<(&'a str, Rest<'a>)> {
        rest.splits().rfind(|&(name, _)| self.find(name, rest).is_some())
    }
}

pub(super) struct Locator<'c> {
    catalog: &'c Catalog,
    tables: Names,
    sinks: Names,
}

impl<'c> Locator<'c> {
    /// First collects the names of tables and sinks that are unambiguous, so that a mistyped key is not taken for part
    /// of a name.
    pub(super) fn new(catalog: &'c Catalog, entries: &[&Entry]) -> Self {
        let mut locator = Self { catalog, tables: Names::default(), sinks: Names::default() };
        for entry in entries {
            let rest = entry.key.rest();
            let is_empty = entry.value.is_empty();
            if let Some(rest) = rest.strip(TABLES).filter(|rest| !rest.is_empty()) {
                let by_layout = || rest.opens_section(is_empty).then(|| rest.split_by_layout(is_empty));
                if let Some((name, _)) = before_parameter(rest, [&catalog.table]).or_else(by_layout) {
                    locator.tables.add(name, rest);
                }
            } else if let Some(rest) = rest.strip(SINKS)
                && let Some((name, _)) = rest.splits().find(|(name, rest)| rest.is(TYPE) && !name.contains(".tables."))
                && entry
                    .value
                    .text()
                    .is_some_and(|text| catalog.sinks.iter().any(|g| g.name.eq_ignore_ascii_case(text)))
            {
                locator.sinks.add(name, rest);
            }
        }
        locator
    }

    pub(super) fn locate<'a>(&mut self, entry: &'a Entry) -> (Owner, Rest<'a>) {
        let rest = entry.key.rest();
        let below = |rest: Rest<'a>, key| rest.strip(key).filter(|rest| !rest.is_empty());
        let by_layout = |rest: Rest<'a>| rest.split_by_layout(entry.value.is_empty());
        if let Some(rest) = rest.strip(SOURCE) {
            (Owner::Source, rest)
        } else if let Some(rest) = below(rest, TABLES) {
            let split = before_parameter(rest, [&self.catalog.table]).or_else(|| self.tables.longest(rest));
            let (name, rest) = split.unwrap_or_else(|| by_layout(rest));
            (Owner::Table(self.tables.add(name, rest)), rest)
        } else if let Some(rest) = below(rest, SINKS) {
            let (name, rest) = self.sinks.longest(rest).unwrap_or_else(|| by_layout(rest));
            let sink = self.sinks.add(name, rest);
            let Some(rest) = below(rest, TABLES) else { return (Owner::Sink(sink), rest) };
            let by_schema = before_parameter(rest, &self.catalog.sinks);
            let split = by_schema.filter(|(name, _)| self.tables.find(name, rest).is_some());
            let is_section = rest.opens_section(entry.value.is_empty());
            let known = || self.tables.longest(rest).filter(|(name, _)| !is_section || *name == by_layout(rest).0);
            let (name, rest) = split.or_else(known).or(by_schema).unwrap_or_else(|| by_layout(rest));
            let table = self.tables.find(name, rest).cloned().unwrap_or_else(|| name.into());
            (Owner::SinkTable { sink, table }, rest)
        } else {
            (Owner::Job, rest)
        }
    }
}

/// The shortest name that is followed by a parameter.
fn before_parameter<'a, 'c>(
    rest: Rest<'a>,
    groups: impl IntoIterator<Item = &'c Group> + Copy,
) -> Option<(&'a str, Rest<'a>)> {
    rest.splits().find(|&(_, rest)| groups.into_iter().any(|group| find_parameter(group, rest).is_some()))
}

/// The parameter that a key names, and for a map the name within it. A declared key beats the map above it.
pub(super) fn find_parameter<'a, 'c>(group: &'c Group, rest: Rest<'a>) -> Option<(&'c Parameter, &'a str)> {
    let candidates = group.parameters.iter().filter_map(|parameter| {
        let name = rest.strip(&parameter.key)?.text();
        (parameter.is_map() || rest.is(&parameter.key)).then_some((parameter, name))
    });
    candidates.min_by_key(|(_, name)| name.len())
}
