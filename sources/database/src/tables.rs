//! Matches the entries of `tables` with the tables of a database's catalog.

use std::{fmt, sync::Arc};

use anabranch_api::{Discovery, Error, FoundTable, Result, TableSpec};

/// It is displayed with dots between its parts, which is how `from` names it.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TableName {
    pub database: String,
    pub schema: Option<String>,
    pub table: String,
}

impl fmt::Display for TableName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.schema {
            Some(schema) => write!(f, "{}.{schema}.{}", self.database, self.table),
            None => write!(f, "{}.{}", self.database, self.table),
        }
    }
}

/// Finds the one table of the catalog that feeds `spec`. It is an error if several do.
pub fn find_table<'a, T>(spec: &TableSpec, catalog: &'a [T], name: impl Fn(&T) -> &TableName) -> Result<Option<&'a T>> {
    let is_candidate = |table: &&T| {
        let name = name(table);
        // Most tables are ruled out without building their whole name.
        (spec.from.ends_with(&name.table) || name.table.ends_with(&spec.from)) && spec.is_fed_by(&name.to_string())
    };
    let feeding: Vec<_> = catalog.iter().filter(is_candidate).collect();
    match feeding[..] {
        [] => Ok(None),
        [table] => Ok(Some(table)),
        [first, second, ..] => {
            let message = format!("both `{}` and `{}` match `{}`", name(first), name(second), spec.from);
            Err(Error::failed(message).with_hint(format!("put the whole name into `tables.{}.from`", spec.name)))
        }
    }
}

/// The outcome of a search in a catalog, whose tables are given with their keys.
pub fn discovery(
    wanted: &[Arc<TableSpec>],
    known: &[Arc<TableSpec>],
    catalog: Vec<(TableName, Vec<String>)>,
) -> Discovery {
    let found = catalog.into_iter().filter_map(|(name, key)| {
        let from = name.to_string();
        let is_known = known.iter().any(|table| table.from == from);
        let is_wanted = wanted.iter().any(|entry| entry.is_fed_by(&from) && !(is_known && entry.is_pattern()));
        is_wanted.then_some(FoundTable { name: name.table, from, key })
    });
    Discovery { tables: found.collect(), is_complete: true, ..Discovery::default() }
}

/// The entries that name a table, and one more for each other table of the catalog that a pattern stands for. Those
/// without a key get the catalog's.
pub fn with_patterns_resolved(
    entries: &[Arc<TableSpec>],
    catalog: Vec<(TableName, Vec<String>)>,
) -> Vec<Arc<TableSpec>> {
    let (patterns, mut specs): (Vec<_>, Vec<_>) = entries.iter().cloned().partition(|entry| entry.is_pattern());
    for (name, key) in catalog {
        let from = name.to_string();
        let pattern = patterns.iter().find(|pattern| pattern.is_fed_by(&from));
        if let Some(pattern) = pattern.filter(|_| !specs.iter().any(|spec| spec.is_fed_by(&from))) {
            specs.push(Arc::new(TableSpec { name: name.table, from: from.clone(), ..TableSpec::clone(pattern) }));
        }
        for spec in specs.iter_mut().filter(|spec| spec.key.is_empty() && spec.is_fed_by(&from)) {
            Arc::make_mut(spec).key.clone_from(&key);
        }
    }
    specs
}
