//! Decides which tables the messages of a stream belong to.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::SeqCst},
    },
};

use anabranch_api::{Split, TableId, TableSpec, lock};

use crate::{Decoding, Message, fault::Fault};

/// After this many names, further tables that are not replicated are skipped without a warning.
const MAX_REMEMBERED_NAMES: usize = 10_000;

/// The entry of `tables` that a table comes from: its own, or else the longest pattern that matches.
pub fn entry_of<'a>(entries: &'a [Arc<TableSpec>], table: &TableSpec) -> Option<&'a TableSpec> {
    let patterns = entries.iter().filter(|entry| entry.is_pattern() && entry.is_fed_by(&table.from));
    let own = entries.iter().find(|entry| entry.name == table.name);
    own.or_else(|| patterns.max_by_key(|entry| entry.from.len())).map(Arc::as_ref)
}

/// Whether Debezium would end the name of this table's topic so. It puts `_` for what a topic's name cannot hold.
pub fn is_named_after(topic: &str, table: &str) -> bool {
    let legal = table.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    topic.rsplit('.').next() == Some(legal.as_str())
}

/// Whether the table merges all the topics or source tables that its `from` matches.
pub(crate) fn merges_by_pattern(table: &TableSpec) -> bool {
    !table.is_pattern() && table.from.contains('*')
}

/// Whether the events of the source table with this whole name go to `table`, in a stream that mixes tables.
pub fn takes_events_of(table: &TableSpec, name: &str) -> bool {
    match merges_by_pattern(table) {
        true => TableSpec::new(&table.from, &[]).is_fed_by(name),
        false => table.is_fed_by(name),
    }
}

/// The tables that one source table feeds.
pub(crate) struct Fed {
    pub(crate) tables: Vec<TableId>,
    /// Its whole name, if the message states that.
    pub(crate) name: Option<String>,
    /// The message is a statement for whichever tables the stream feeds.
    pub(crate) is_statement: bool,
}

/// Sorts the messages of streams that mix tables.
pub(crate) struct Sorter {
    tables: Vec<Arc<TableSpec>>,
    /// The entries whose tables discovery has yet to find. Their events are skipped without a warning.
    awaited: Vec<Arc<TableSpec>>,
    seen: Mutex<BTreeMap<String, Arc<Fed>>>,
    has_met_awaited: AtomicBool,
    /// For each split, the offset after the last statement or bad record. Those may concern a table that is yet to be
    /// found, so discovery must see them.
    clear_from: Mutex<BTreeMap<Split, u64>>,
}

impl Sorter {
    pub(crate) fn new(tables: &[Arc<TableSpec>], entries: &[Arc<TableSpec>]) -> Self {
        let awaited = entries.iter().filter(|entry| entry.is_pattern() || entry.key.is_empty());
        Self {
            tables: tables.to_vec(),
            awaited: awaited.cloned().collect(),
            seen: Mutex::default(),
            has_met_awaited: false.into(),
            clear_from: Mutex::default(),
        }
    }

    /// Whether the job looks for tables, and no message so far was of one that it has yet to find.
    pub(crate) fn rules_out_new_tables(&self) -> bool {
        !self.awaited.is_empty() && !self.has_met_awaited.load(SeqCst)
    }

    pub(crate) fn clear_from(&self, split: &Split) -> u64 {
        lock(&self.clear_from).get(split).copied().unwrap_or(0)
    }

    fn fed_by(&self, name: &str) -> Vec<TableId> {
        (0..self.tables.len()).filter(|&table| takes_events_of(&self.tables[table], name)).collect()
    }

    /// The tables of the job that a message feeds.
    pub(crate) fn tables_of(
        &self,
        decoding: &Decoding,
        split: &Split,
        message: &Message<'_>,
    ) -> Result<Arc<Fed>, Fault> {
        let fed = self.fed_by_message(decoding, message);
        if !fed.as_ref().is_ok_and(|fed| !fed.is_statement) {
            let mut splits = lock(&self.clear_from);
            let clear_from = splits.entry(split.clone()).or_default();
            *clear_from = (message.offset + 1).max(*clear_from);
        }
        fed
    }

    fn fed_by_message(&self, decoding: &Decoding, message: &Message<'_>) -> Result<Arc<Fed>, Fault> {
        let only = |tables| Ok(Arc::new(Fed { tables, name: None, is_statement: false }));
        let Some(heading) = decoding.heading(message)? else {
            // A tombstone that names no table may belong to any. It is skipped, since the delete event before it
            // deletes the row.
            let name = decoding.key(message.key)?.and_then(|key| key.table());
            return only(name.map(|name| self.fed_by(&name)).unwrap_or_default());
        };
        match heading.table() {
            _ if heading.is_for_all_tables => Ok(Arc::new(Fed { tables: Vec::new(), name: None, is_statement: true })),
            _ if !heading.concerns_rows => only(Vec::new()),
            Some(name) => Ok(self.look_up(name)),
            None if matches!(&self.tables[..], [one] if self.awaited.iter().all(|entry| entry.name == one.name)) => {
                only(vec![0])
            }
            None => Err(Fault::new("the message does not name its table, so none can be chosen for it")),
        }
    }

    fn look_up(&self, name: String) -> Arc<Fed> {
        let mut seen = lock(&self.seen);
        if let Some(fed) = seen.get(&name) {
            return fed.clone();
        }
        let fed = Arc::new(Fed { tables: self.fed_by(&name), name: Some(name.clone()), is_statement: false });
        let is_open = |entry: &TableSpec| match entry.is_pattern() {
            true => fed.tables.is_empty(),
            false => self.tables.iter().all(|table| table.name != entry.name),
        };
        let is_awaited = self.awaited.iter().any(|entry| entry.is_fed_by(&name) && is_open(entry));
        self.has_met_awaited.fetch_or(is_awaited, SeqCst);
        if seen.len() < MAX_REMEMBERED_NAMES {
            let is_named = |entry: &Arc<TableSpec>| entry.is_fed_by(&name) || entry.leaves_out(&name);
            if fed.tables.is_empty() && !self.awaited.iter().any(is_named) {
                tracing::warn!("the source table {name:?} is not listed in `tables`, so its events are passed over");
            }
            seen.insert(name, fed.clone());
        }
        fed
    }
}
