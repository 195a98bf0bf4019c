//! Turns the entries of `tables` that are patterns, or lack a key, into tables.

use std::{collections::BTreeSet, fmt, sync::Arc};

use anabranch_api::{Discovery, Error, ErrorKind, FoundTable, Location, Position, Result, Source, TableSpec};
use anabranch_storage::StateFile;
use serde::{Deserialize, Serialize};

use crate::job::{Job, JobTable, Target, Wanted};

/// The tables that the job has found so far. It is kept under `state`.
#[derive(Default, Clone, PartialEq, Serialize, Deserialize)]
struct Register {
    /// The entries of `tables` that the last search was for. `scanned` holds only for these.
    entries: Vec<String>,
    /// An encoded position: how far the source has searched the streams that mix tables.
    scanned: Option<String>,
    tables: Vec<Registered>,
    /// The tables of which the last search met only bad records, each with the cause.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    unreadable: Vec<(FoundTable, String)>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Registered {
    #[serde(flatten)]
    found: FoundTable,
    appeared_later: bool,
    /// The last run did not find it in the source.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    is_gone: bool,
}

/// A table that the config asks for, and that cannot be replicated.
#[derive(Debug, Clone)]
pub struct RefusedTable {
    /// What monitoring and the commands call it. No table of the job has this name.
    pub name: String,
    pub cause: Error,
}

impl RefusedTable {
    /// Whether it is an entry of `tables` about which the source could not be asked.
    pub fn is_unanswered(&self) -> bool {
        *self.cause.kind() == ErrorKind::Unavailable
    }
}

impl fmt::Display for RefusedTable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.cause.fmt(f)
    }
}

/// The outcome of one search. A table that cannot be replicated is reported once, and does not stop the others.
#[derive(Default)]
pub(super) struct Found {
    pub(super) tables: Vec<Arc<JobTable>>,
    pub(super) refused: Vec<RefusedTable>,
}

pub(super) struct Finder {
    source: Arc<dyn Source>,
    wanted: Wanted,
    file: Option<StateFile>,
    register: Register,
    /// Whether the job has searched for these entries before, in this run or an earlier one.
    has_searched: bool,
    /// Only this process's first search asks for every table, and so can tell which are gone.
    is_first_search: bool,
    /// The entries of `tables` that are not patterns.
    listed: Vec<Arc<TableSpec>>,
    known: Vec<Arc<TableSpec>>,
    /// What has been refused: an entry by its own name, and a table that matches a pattern by the source's name for it.
    refused: BTreeSet<String>,
}

impl Finder {
    /// Returns `None` if the config names every table and its key.
    pub(super) async fn new(job: &Job) -> Result<Option<Self>> {
        let Some(wanted) = job.wanted.clone() else { return Ok(None) };
        let file = job.state.as_ref().map(register_file);
        let mut register: Register = match &file {
            Some(file) => file.load().await?.unwrap_or_default(),
            None => Register::default(),
        };
        let has_searched = register.entries == entry_names(&wanted);
        register.scanned.take_if(|_| !has_searched);
        let known = job.specs();
        let listed = known.iter().chain(&wanted.entries).filter(|entry| !entry.is_pattern()).cloned().collect();
        Ok(Some(Self {
            source: job.source.clone(),
            wanted,
            file,
            register,
            has_searched,
            is_first_search: true,
            listed,
            known,
            refused: BTreeSet::new(),
        }))
    }

    /// Returns the tables of earlier runs, without asking the source.
    pub(super) fn remembered(&mut self) -> Found {
        self.admit(self.register.tables.clone())
    }

    /// Whether a table that is not in the register is still missing, as far as can be told without the source.
    pub(super) fn may_lack_tables(&self) -> bool {
        !self.has_searched || self.open_entries().iter().any(|entry| !entry.is_pattern())
    }

    /// The entries that may have tables beyond the remembered ones, after a search has failed with `outage`.
    fn unanswered(&self, outage: &Error) -> Vec<RefusedTable> {
        let entries = self.open_entries().into_iter().filter(|entry| !(self.has_searched && entry.is_pattern()));
        let refuse = |entry: Arc<TableSpec>| {
            let gap = format!("cannot find the tables of the entry `{}` that no run has recorded", entry.name);
            let hint = "to do without the source, give each such table an entry with `key` in `tables`";
            RefusedTable { name: entry.name.clone(), cause: outage.clone().context(gap).with_hint(hint) }
        };
        entries.map(refuse).collect()
    }

    fn scanned(&self) -> Result<Position> {
        Ok(self.register.scanned.as_deref().map(Position::decode).transpose()?.unwrap_or_default())
    }

    /// Asks the source for tables. Only the holder of the job's lease may set `saves`, which stores the answer.
    pub(super) async fn search(&mut self, saves: bool) -> Result<Found> {
        let scanned = self.scanned()?;
        let discovery = match self.source.capabilities().discovery {
            Some(source) => source.discover(&self.open_entries(), &self.known, &scanned).await?,
            None => Discovery::default(),
        };
        let mut register = self.register.clone();
        for found in &discovery.tables {
            match register.tables.iter_mut().find(|table| table.found.from == found.from) {
                Some(table) => {
                    table.found = found.clone();
                    table.is_gone = false;
                }
                None => register.tables.push(Registered {
                    found: found.clone(),
                    appeared_later: self.has_searched,
                    is_gone: false,
                }),
            }
        }
        // A source that scans its streams goes on where it left off, and does not report earlier tables again. With
        // any other source, a table exists only while the source reports it.
        let is_there = |found: &FoundTable| {
            let is_left_out = discovery.left_out.iter().any(|stream| **stream == found.from);
            discovery.tables.contains(found) || !(scanned.cursors.is_empty() || is_left_out)
        };
        for Registered { found, is_gone, .. } in register.tables.iter_mut().filter(|_| self.is_first_search) {
            let is_known = self.known.iter().any(|known| known.from == found.from);
            // A gone table comes back if the config names its stream again. The source does not report it, since
            // the scan has passed it, but the scan then has a cursor for the stream.
            let stays_gone = *is_gone && scanned.cursors.keys().all(|split| *split.stream != found.from);
            *is_gone = !is_known && (stays_gone || !is_there(found));
        }
        let candidates = register.tables.iter().filter(|table| is_there(&table.found)).cloned().collect();
        register.entries = entry_names(&self.wanted);
        register.unreadable = discovery.unreadable;
        register.scanned = (!discovery.scanned.cursors.is_empty()).then(|| discovery.scanned.encode()).transpose()?;
        if let Some(file) = self.file.as_ref().filter(|_| saves && register != self.register) {
            file.save(&register).await?;
        }
        self.register = register;
        self.has_searched = true;
        self.is_first_search = false;
        let mut found = self.admit(candidates);
        if discovery.is_complete {
            for entry in self.open_entries().iter().filter(|entry| !entry.is_pattern()) {
                if self.refused.insert(entry.name.clone()) {
                    let cause = Error::failed(format!("the source has no table `{}`", entry.from))
                        .with_hint("create it or correct the name, and restart the job");
                    found.refused.push(RefusedTable { name: entry.name.clone(), cause });
                }
            }
        }
        Ok(found)
    }

    /// The tables that have only bad records so far. Unlike the refused ones, a later search may yet admit them.
    pub(super) fn unreadable(&self) -> Vec<RefusedTable> {
        let mut tables: Vec<RefusedTable> = Vec::new();
        for (found, cause) in &self.register.unreadable {
            let own = self.open_entries().into_iter().find(|entry| !entry.is_pattern() && entry.is_fed_by(&found.from));
            let Some(entry) = own.or_else(|| self.entry_of(found)) else { continue };
            let name = self.name_of_refused(&entry, found);
            if self.refused.contains(&found.from) || tables.iter().any(|table| table.name == name) {
                continue;
            }
            let hint = match entry.is_pattern() {
                true => "check the source's `format`, or add the table to the pattern's `except`",
                false => "check the source's `format`, and the entry's `from`",
            };
            let cause = Error::failed(format!("source table {:?} has only bad records: {cause}", found.from));
            tables.push(RefusedTable { name, cause: cause.with_hint(hint) });
        }
        tables
    }

    /// Warns of the entries that have given no table yet, and of the tables of earlier runs that are gone.
    pub(super) fn warn_of_absent(&self) {
        for entry in self.open_entries() {
            if self.known.iter().all(|table| !entry.is_fed_by(&table.from)) {
                let lack = if entry.is_pattern() { "matches no table" } else { "has no record to take its key from" };
                tracing::warn!("the entry `{}` of `tables` {lack} yet", entry.name);
            }
        }
        for Registered { found, .. } in &self.register.tables {
            if self.entry_of(found).is_some_and(|entry| entry.is_pattern()) && !self.refused.contains(&found.from) {
                tracing::warn!("the table {:?} of earlier runs is not found in the source now", found.from);
            }
        }
    }

    /// Whether no further table can be found.
    pub(super) fn is_done(&self) -> bool {
        self.open_entries().is_empty()
    }

    /// The entries that may still give a table.
    pub(super) fn open_entries(&self) -> Vec<Arc<TableSpec>> {
        let is_open = |entry: &&Arc<TableSpec>| {
            !self.refused.contains(&entry.name) && self.known.iter().all(|table| table.name != entry.name)
        };
        self.wanted.entries.iter().filter(is_open).cloned().collect()
    }

    /// The longest pattern that matches, for a table that has no entry of its own and is not known yet.
    fn entry_of(&self, found: &FoundTable) -> Option<Arc<TableSpec>> {
        let feeding = self.wanted.entries.iter().filter(|entry| entry.is_fed_by(&found.from));
        let is_taken = self.listed.iter().any(|entry| entry.is_fed_by(&found.from))
            || self.known.iter().any(|table| table.from == found.from);
        feeding.filter(|entry| entry.is_pattern() && !is_taken).max_by_key(|entry| entry.from.len()).cloned()
    }

    /// Turns candidates into tables of the job. One that is gone from the source is admitted too, since the sinks
    /// still hold it, but it is not reported if it cannot be.
    fn admit(&mut self, candidates: Vec<Registered>) -> Found {
        let (gone, present): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|table| table.is_gone);
        let mut found = self.admit_or_refuse(&present);
        let refused = self.refused.clone();
        found.tables.extend(self.admit_or_refuse(&gone).tables);
        self.refused = refused;
        found
    }

    fn admit_or_refuse(&mut self, candidates: &[Registered]) -> Found {
        let mut outcome = Found::default();
        for entry in self.open_entries().into_iter().filter(|entry| !entry.is_pattern()) {
            let feeding: Vec<_> = candidates.iter().filter(|table| entry.is_fed_by(&table.found.from)).collect();
            let exact = feeding.iter().find(|table| table.found.from == entry.from);
            match (exact, &feeding[..]) {
                (_, []) => {}
                (Some(table), _) | (None, [table]) => self.add(&entry, &entry.name, table, &mut outcome),
                (None, [first, second, ..]) => {
                    let name = &entry.name;
                    let [first, second] = [first, second].map(|table| &table.found.from);
                    self.refused.insert(name.clone());
                    let message =
                        format!("both {first:?} and {second:?} match the table `{name}`; set `tables.{name}.from`");
                    outcome.refused.push(RefusedTable { name: name.clone(), cause: Error::failed(message) });
                }
            }
        }
        for table in candidates {
            if let Some(entry) = self.entry_of(&table.found).filter(|_| !self.refused.contains(&table.found.from)) {
                self.add(&entry, &table.found.from, table, &mut outcome);
            }
        }
        outcome
    }

    /// Adds the table to `outcome`. If it is refused, that is remembered under `name`.
    fn add(&mut self, entry: &TableSpec, name: &str, table: &Registered, outcome: &mut Found) {
        let Registered { found, appeared_later, .. } = table;
        match self.plan(entry, found) {
            Ok((_, targets)) if targets.is_empty() => drop(self.refused.insert(found.from.clone())),
            Ok((spec, targets)) => {
                self.known.push(spec.clone());
                outcome.tables.push(Arc::new(JobTable { spec, targets, appeared_later: *appeared_later }));
            }
            Err(error) => {
                self.refused.insert(name.to_owned());
                let cause = error.context(format!("source table {:?}", found.from));
                outcome.refused.push(RefusedTable { name: self.name_of_refused(entry, found), cause });
            }
        }
    }

    fn name_of_refused(&self, entry: &TableSpec, found: &FoundTable) -> String {
        let name = match self.rival_of(found) {
            _ if !entry.is_pattern() => entry.name.clone(),
            Some(_) => format!("{} from {}", found.name, found.from),
            None => found.name.clone(),
        };
        // A record may give any name, and this one goes into metrics and onto terminals.
        name.replace(char::is_control, " ")
    }

    /// Finds another source table that has the same name in the sinks. The one that had the name first keeps it.
    /// Without `state` that is not known, so neither gets it.
    fn rival_of(&self, found: &FoundTable) -> Option<&str> {
        let listed = self.listed.iter().find(|entry| entry.name == found.name).map(|entry| &*entry.from);
        let tables = self.register.tables.iter().map(|table| &table.found);
        let mut earlier = tables.take_while(|other| self.file.is_none() || other.from != found.from);
        let is_rival = |other: &&FoundTable| {
            let feeds = |entries: &[Arc<TableSpec>]| entries.iter().any(|entry| entry.is_fed_by(&other.from));
            other.name == found.name && other.from != found.from && feeds(&self.wanted.entries) && !feeds(&self.listed)
        };
        listed.or(earlier.find(is_rival).map(|other| &*other.from))
    }

    fn plan(&self, entry: &TableSpec, found: &FoundTable) -> Result<(Arc<TableSpec>, Vec<Target>)> {
        let mut spec = TableSpec { from: found.from.clone(), ..entry.clone() };
        if entry.is_pattern() {
            spec.name.clone_from(&found.name);
            let name = found.name.to_lowercase();
            let is_namesake = |listed: &&Arc<TableSpec>| {
                listed.from.rsplit('.').next().is_some_and(|table| name.contains(&table.to_lowercase()))
            };
            spec.namesakes = self.listed.iter().filter(is_namesake).cloned().collect();
            if let Some(other) = self.rival_of(found) {
                return Err(Error::failed(format!("its name `{}` is that of the table from `{other}`", found.name))
                    .with_hint("give it an entry of its own in `tables`, with another name and `from`"));
            }
        }
        if spec.key.is_empty() {
            spec.key.clone_from(&found.key);
            spec.shape.always.extend(found.key.iter().cloned());
        }
        let spec = Arc::new(spec);
        let targets =
            self.wanted.planner.plan(&entry.name, &spec).map_err(|error| with_way_out(error, entry, &spec))?;
        Ok((spec, targets))
    }
}

fn with_way_out(error: Error, entry: &TableSpec, table: &TableSpec) -> Error {
    let way_out = match (table.key.is_empty(), entry.is_pattern()) {
        _ if error.hint().is_some() => return error,
        (true, true) => {
            "the source names no key; give it an entry with `key` in `tables`, add it to the pattern's `except`, or keep \
             its changes with `write-as: changelog` under the sink's `tables`"
        }
        (true, false) => {
            "the source names no key; set `key` in its entry of `tables`, or keep its changes with `write-as: changelog` \
            under the sink's `tables`"
        }
        (false, true) => {
            "change the sink's settings for it under the sink's `tables`, or add it to the pattern's `except`"
        }
        (false, false) => "change the sink's settings for it under the sink's `tables`",
    };
    error.with_hint(way_out)
}

fn register_file(state: &Location) -> StateFile {
    StateFile::new(state, "tables.json")
}

/// The source's names of the tables of earlier runs that the last one did not find.
pub(super) async fn gone_tables(state: &Location) -> Result<BTreeSet<String>> {
    let register: Register = register_file(state).load().await?.unwrap_or_default();
    Ok(register.tables.into_iter().filter(|table| table.is_gone).map(|table| table.found.from).collect())
}

fn entry_names(wanted: &Wanted) -> Vec<String> {
    let mut names = Vec::new();
    for entry in &wanted.entries {
        names.push(entry.from.clone());
        names.extend(entry.except.iter().map(|name| format!("{} except {name}", entry.from)));
    }
    names
}

/// Adds the tables that only the source knows, for a command that does not replicate. Writes nothing.
///
/// Unless `afresh` is set, it asks the source only if earlier runs have not recorded the tables. It returns those that
/// cannot be replicated. If the source is down, it goes on with the tables that it knows, and returns the other entries.
pub async fn find_tables(job: &mut Job, afresh: bool) -> Result<Vec<RefusedTable>> {
    let Some(mut finder) = Finder::new(job).await? else { return Ok(Vec::new()) };
    let mut found = if afresh { Found::default() } else { finder.remembered() };
    let can_do_without = !(afresh || found.tables.is_empty() && job.tables.is_empty());
    let mut has_answer = false;
    if afresh || finder.may_lack_tables() {
        match finder.search(false).await {
            Ok(more) => {
                found.tables.extend(more.tables);
                found.refused.extend(more.refused);
                has_answer = true;
            }
            Err(error) if can_do_without && *error.kind() == ErrorKind::Unavailable => {
                found.refused.extend(finder.unanswered(&error));
            }
            Err(error) => return Err(error),
        }
    }
    if !has_answer && let Some(source) = job.source.capabilities().discovery {
        source.recall(&finder.known, &finder.scanned()?);
    }
    job.tables.extend(found.tables);
    let mut unreadable = finder.unreadable();
    unreadable.retain(|table| found.refused.iter().all(|refused| refused.name != table.name));
    found.refused.extend(unreadable);
    Ok(found.refused)
}
