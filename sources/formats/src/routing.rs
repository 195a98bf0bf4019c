//! Decides which tables the messages of a stream belong to.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
};

use anabranch_core::{TableId, TableSpec};

use crate::{Message, json};

/// Past this many names, tables that are not replicated are passed over without a log line each.
const MAX_REMEMBERED_NAMES: usize = 10_000;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Route {
    /// Every message goes to each of these tables.
    All(Arc<[TableId]>),
    /// A message goes to those of these tables that its `source` block names.
    ByMessage(Arc<[TableId]>),
}

impl Route {
    pub fn tables(&self) -> &[TableId] {
        let (Self::All(tables) | Self::ByMessage(tables)) = self;
        tables
    }

    /// The same route for a read that serves only some tables.
    pub fn narrowed(&self, keep: impl Fn(TableId) -> bool) -> Self {
        let tables = self.tables().iter().copied().filter(|&table| keep(table)).collect();
        match self {
            Self::All(_) => Self::All(tables),
            Self::ByMessage(_) => Self::ByMessage(tables),
        }
    }
}

/// Sorts the messages of streams that mix tables.
pub(crate) struct Sorter {
    tables: Vec<Arc<TableSpec>>,
    /// The tables that each source table feeds.
    seen: Mutex<BTreeMap<String, Vec<TableId>>>,
}

impl Sorter {
    pub(crate) fn new(tables: &[Arc<TableSpec>]) -> Self {
        Self { tables: tables.to_vec(), seen: Mutex::default() }
    }

    fn fed_by(&self, name: &str) -> Vec<TableId> {
        (0..self.tables.len()).filter(|&table| self.tables[table].is_fed_by(name)).collect()
    }

    /// The tables of the job that a message feeds. The error is the cause of a bad record.
    pub(crate) fn tables_of(&self, message: &Message<'_>) -> Result<Vec<TableId>, String> {
        let name = match json::source_table(message)? {
            json::Origin::Table(name) => name,
            json::Origin::TableOfKey(name) => return Ok(self.fed_by(&name)),
            _ if self.tables.len() == 1 && message.value.is_some() => return Ok(vec![0]),
            // Such a tombstone may be any table's, and the delete event before it does the work.
            json::Origin::NoRow => return Ok(Vec::new()),
            json::Origin::Unstated => return Err("the event has no `source.table` to choose a table by".into()),
        };
        let mut seen = self.seen.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(tables) = seen.get(&name) {
            return Ok(tables.clone());
        }
        let fed: Vec<_> = self.fed_by(&name);
        for &table in &fed {
            if let Some((other, _)) = seen.iter().find(|(_, tables)| tables.contains(&table)) {
                let table = &self.tables[table].name;
                return Err(format!(
                    "both `{other}` and `{name}` match the table `{table}`; set `tables.{table}.from`"
                ));
            }
        }
        if !fed.is_empty() || seen.len() < MAX_REMEMBERED_NAMES {
            if fed.is_empty() {
                tracing::warn!("the source table {name:?} is not listed in `tables`, so its events are passed over");
            }
            seen.insert(name, fed.clone());
        }
        Ok(fed)
    }
}
