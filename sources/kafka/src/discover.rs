//! Table discovery: finds the tables and the keys that the config leaves open.
//!
//! A topic's first row shows whether the topic belongs to one table. If so, discovery never reads it again. A topic
//! that mixes tables is read on in each round, from where the last round ended, or past what the job's readers have
//! routed since. So is a topic whose rows have not shown a key yet. A topic with only bad records is read from its
//! start each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{Cursor, Discovery, Error, FoundTable, Position, Result, Split, TableSpec, lock};
use anabranch_formats::{Chunk, Message, Route, Sighting, is_named_after};

use crate::{
    arrivals,
    cluster::splits_of,
    poll::{Partition, Poller},
    settings::Settings,
    topics::{last_part, place},
};

const MEMORY_BYTES: usize = 8 << 20;
/// So that one response holds the start of many topics.
const PARTITION_FETCH_BYTES: &str = "131072";
/// One round reads about this many rows of a table's own topic in search of a key.
const MAX_KEYLESS_ROWS: usize = 10_000;
/// A table's own topic that begins with about this many bad records is not read further.
const MAX_BAD_RECORDS: usize = 10_000;
/// The two kinds of topic, as `scanned` stores them in the cursor of a topic's first partition.
const OWN: &str = "1 own";
const MIXED: &str = "1 mixed";

pub(crate) struct Search<'a> {
    settings: &'a Settings,
    wanted: &'a [Arc<TableSpec>],
    known: &'a [Arc<TableSpec>],
    scanned: Position,
    /// Where this round starts in each partition that may mix tables.
    starts: BTreeMap<Split, u64>,
    /// The kind of each topic, where it is known.
    kinds: BTreeMap<Arc<str>, &'static str>,
    /// The source tables that have been met in mixed topics.
    met: BTreeSet<String>,
    found: Vec<FoundTable>,
    /// Tables' own topics whose rows have named no key, with the number of those rows.
    keyless_topics: BTreeMap<Arc<str>, usize>,
    /// The same for the tables of mixed topics: their whole and their short names.
    keyless_tables: BTreeMap<String, String>,
    /// For each topic, the first bad record's place and cause, and how many there were.
    bad_records: BTreeMap<Arc<str>, (String, usize)>,
}

/// Returns the kind of each topic that `scanned` knows, and tells the router which topics mix tables.
pub(crate) fn recall_kinds(settings: &Settings, scanned: &Position) -> BTreeMap<Arc<str>, &'static str> {
    *lock(&settings.learned.scanned) = Arc::new(scanned.clone());
    let kinds = scanned.cursors.iter().filter_map(|(split, cursor)| {
        Some((split.stream.clone(), [OWN, MIXED].into_iter().find(|kind| cursor.resume.as_deref() == Some(kind))?))
    });
    let kinds: BTreeMap<_, _> = kinds.collect();
    let mixed = kinds.iter().filter(|(_, kind)| **kind == MIXED);
    lock(&settings.router.mixed).extend(mixed.map(|(topic, _)| topic.clone()));
    kinds
}

/// Whether discovery has found that the topic belongs to one table.
pub(crate) fn is_own(scanned: &Position, topic: &Arc<str>) -> bool {
    let first = scanned.cursors.get(&Split { stream: topic.clone(), partition: 0 });
    first.is_some_and(|cursor| cursor.resume.as_deref() == Some(OWN))
}

impl<'a> Search<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        wanted: &'a [Arc<TableSpec>],
        known: &'a [Arc<TableSpec>],
        scanned: Position,
    ) -> Self {
        let kinds = recall_kinds(settings, &scanned);
        Self {
            settings,
            wanted,
            known,
            scanned,
            starts: BTreeMap::new(),
            kinds,
            met: BTreeSet::new(),
            found: Vec::new(),
            keyless_topics: BTreeMap::new(),
            keyless_tables: BTreeMap::new(),
            bad_records: BTreeMap::new(),
        }
    }

    pub(crate) fn run(mut self) -> Result<Discovery> {
        let mut topics = self.settings.partitions()?;
        topics.retain(|topic, _| self.needs_messages(topic));
        let mut unread = Vec::new();
        for (split, held) in self.settings.cluster.offsets(&splits_of(&topics).collect::<Vec<_>>())? {
            // A position outside the partition is for the tables' own reads to report.
            let mut start =
                self.scanned.offset(&split).filter(|at| (held.start..=held.end).contains(at)).unwrap_or(held.start);
            let looked_until = self.scanned.offset(&split).unwrap_or(0);
            let sorted = self.settings.decoding.sorted.skip(&split, start).min(held.end);
            if sorted > start && self.kinds.get(&split.stream) == Some(&MIXED) {
                tracing::debug!("topic {}: the search for tables passes over {} offsets", split.stream, sorted - start);
                self.scanned.cursors.insert(split.clone(), Cursor::at(sorted));
                start = sorted;
            }
            if self.settings.router.format.has_events() {
                // Retention may have deleted messages since the last round. They are missed unless the job's readers
                // saw them.
                if self.settings.decoding.sorted.skip(&split, looked_until) < held.start {
                    arrivals::note_missed(&mut self.scanned, &split);
                }
                if held.start > 0 {
                    arrivals::forget_before(&mut self.scanned, &split, held.start);
                }
                self.starts.insert(split.clone(), start);
            }
            if start < held.end {
                unread.push((split, Partition::new(Route::All([].into()), start, held.end)));
            }
        }
        let before: Vec<_> =
            unread.iter().map(|(split, _)| (split.clone(), self.scanned.cursors.get(split).cloned())).collect();
        if !unread.is_empty() {
            self.scan(unread)?;
        }
        let unreadable = self.sort_bad_records(before);
        for topic in std::mem::take(&mut self.keyless_topics).into_keys() {
            self.report_own(&topic, &[]);
        }
        let keyless = self.keyless_tables.into_iter().filter(|(from, _)| !self.met.contains(from));
        self.found.extend(keyless.map(|(from, name)| FoundTable { name, from, key: Vec::new() }));
        for (topic, kind) in &self.kinds {
            let first = self.scanned.cursors.entry(Split { stream: topic.clone(), partition: 0 }).or_default();
            first.resume = Some((*kind).to_owned());
        }
        *lock(&self.settings.learned.scanned) = Arc::new(self.scanned.clone());
        let looked_at = self.scanned.cursors.keys().filter(|split| !arrivals::is_note(split));
        let looked_at = looked_at.map(|split| split.stream.clone());
        let left_out = looked_at.filter(|topic| !self.settings.router.topics.contains(topic)).collect();
        Ok(Discovery { is_complete: false, tables: self.found, scanned: self.scanned, left_out, unreadable })
    }

    /// Returns the tables whose topics had only bad records, and warns of the other bad records.
    ///
    /// The cursors of those topics go back to `before`, so that a config that can decode them finds their tables.
    fn sort_bad_records(&mut self, before: Vec<(Split, Option<Cursor>)>) -> Vec<(FoundTable, String)> {
        let mut tables = Vec::new();
        let mut topics = BTreeSet::new();
        for (topic, (cause, _)) in &self.bad_records {
            if self.is_unreadable(topic) {
                tables.extend(self.tables_of(topic, &[]).into_iter().map(|table| (table, cause.clone())));
                topics.insert(topic);
            } else {
                tracing::warn!("{cause}; it tells no table");
            }
        }
        for (split, cursor) in before.into_iter().filter(|(split, _)| topics.contains(&split.stream)) {
            match cursor {
                Some(cursor) => self.scanned.cursors.insert(split, cursor),
                None => self.scanned.cursors.remove(&split),
            };
        }
        tables
    }

    /// Whether a topic with bad records is named as a wanted table, and has had no good row.
    fn is_unreadable(&self, topic: &str) -> bool {
        !self.kinds.contains_key(topic)
            && !self.keyless_topics.contains_key(topic)
            && !self.tables_of(topic, &[]).is_empty()
    }

    /// Whether the topic has to be read. Where its name is enough to tell its table, this records that instead.
    fn needs_messages(&mut self, topic: &Arc<str>) -> bool {
        let router = &self.settings.router;
        if self.kinds.get(topic) == Some(&OWN) {
            return false;
        }
        if self.wanted.iter().any(|entry| router.owns(entry, topic)) {
            return true;
        }
        if self.known.iter().any(|table| router.owns(table, topic)) {
            return false;
        }
        if router.format.has_events() {
            return true;
        }
        let matching: Vec<_> = self.wanted.iter().filter(|entry| entry.is_fed_by(topic)).collect();
        if !matching.is_empty() && matching.iter().all(|entry| !entry.key.is_empty()) {
            self.add_own(topic, &[]);
            return false;
        }
        !matching.is_empty()
    }

    fn scan(&mut self, unread: Vec<(Split, Partition)>) -> Result<()> {
        let mut config = self.settings.client.for_fetching(MEMORY_BYTES)?;
        config.set("max.partition.fetch.bytes", PARTITION_FETCH_BYTES).set("fetch.wait.max.ms", "10");
        let mut poller = Poller::new(self.settings, &config, MEMORY_BYTES / 8)?;
        poller.assign(unread)?;
        while poller.unread > 0 && !self.has_found_all() {
            let (chunks, may_be_gone) = poller.poll(true);
            for chunk in &chunks {
                if self.look_through(chunk)? {
                    poller.give_up(&chunk.split.stream)?;
                }
            }
            if may_be_gone? {
                return Err(Error::unavailable("a broker or a topic went away during the search for tables"));
            }
        }
        Ok(())
    }

    fn has_found_all(&self) -> bool {
        self.wanted
            .iter()
            .all(|entry| !entry.is_pattern() && self.found.iter().any(|table| entry.is_fed_by(&table.from)))
    }

    /// Returns true if this round needs no more of the topic.
    fn look_through(&mut self, chunk: &Chunk) -> Result<bool> {
        let topic = &chunk.split.stream;
        for message in chunk.messages() {
            if self.kinds.get(topic) == Some(&OWN) {
                return Ok(true);
            }
            if let Err(cause) = self.look_at(topic, &message)? {
                let first = || (format!("{}, offset {}: {cause}", place(&chunk.split), message.offset), 0);
                self.bad_records.entry(topic.clone()).or_insert_with(first).1 += 1;
            }
        }
        self.scanned.cursors.insert(chunk.split.clone(), Cursor::at(chunk.end.offset));
        let has_many_bad = self.bad_records.get(topic).is_some_and(|(_, count)| *count > MAX_BAD_RECORDS);
        Ok(self.kinds.get(topic) == Some(&OWN)
            || self.keyless_topics.get(topic) > Some(&MAX_KEYLESS_ROWS)
            || (has_many_bad && self.is_unreadable(topic)))
    }

    /// The inner error is the cause of a bad record.
    fn look_at(&mut self, topic: &Arc<str>, message: &Message<'_>) -> Result<Result<(), String>> {
        let Settings { decoding, router, .. } = self.settings;
        let table = match decoding.sight(message)? {
            Ok(Some(Sighting { table })) => table,
            other => return Ok(other.map(drop)),
        };
        // An entry may know a table only by the name that its events give it.
        let is_wanted = |name: &str| self.wanted.iter().any(|entry| entry.is_fed_by(name));
        let is_topic_named = || is_wanted(topic) || self.wanted.iter().any(|entry| entry.leaves_out(topic));
        // The topics of Canal and Maxwell may always mix tables.
        let is_topics_table = |(whole, name): &(String, String)| {
            router.format.is_debezium() && is_named_after(topic, name) && (is_topic_named() || !is_wanted(whole))
        };
        let is_own = self.wanted.iter().any(|entry| router.owns(entry, topic))
            || self.keyless_topics.contains_key(topic)
            || (!self.kinds.contains_key(topic) && table.as_ref().is_none_or(is_topics_table));
        let lacks_key = |name: &str| {
            self.wanted.iter().any(|entry| entry.key.is_empty() && (entry.is_fed_by(name) || router.owns(entry, name)))
        };
        if is_own {
            match decoding.key_columns(message)? {
                Ok(key) if key.is_empty() && lacks_key(topic) => {
                    *self.keyless_topics.entry(topic.clone()).or_default() += 1
                }
                Ok(key) => self.add_own(topic, &key),
                Err(cause) => return Ok(Err(cause)),
            }
            return Ok(Ok(()));
        }
        if self.kinds.insert(topic.clone(), MIXED).is_none() {
            lock(&router.mixed).insert(topic.clone());
        }
        let Some((from, name)) = table.filter(|(from, _)| !self.met.contains(from)) else { return Ok(Ok(())) };
        let feeds = |tables: &[Arc<TableSpec>], patterns| {
            tables.iter().any(|t| t.is_pattern() == patterns && t.is_fed_by(&from))
        };
        if feeds(self.wanted, false) || (feeds(self.wanted, true) && !feeds(self.known, false)) {
            arrivals::note_arrival(&mut self.scanned, self.starts.iter().map(|(split, start)| (split, *start)), &from);
            match decoding.unmarked_key_columns(message)? {
                Ok(key) if key.is_empty() && lacks_key(&from) => {
                    self.keyless_tables.insert(from, name);
                    return Ok(Ok(()));
                }
                Ok(key) => self.found.push(FoundTable { name, from: from.clone(), key }),
                Err(cause) => return Ok(Err(cause)),
            }
        }
        self.met.insert(from);
        Ok(Ok(()))
    }

    fn add_own(&mut self, topic: &Arc<str>, key: &[String]) {
        self.kinds.insert(topic.clone(), OWN);
        self.keyless_topics.remove(topic);
        self.report_own(topic, key);
    }

    fn report_own(&mut self, topic: &str, key: &[String]) {
        for table in self.tables_of(topic, key) {
            if self.found.iter().all(|other| other.from != table.from) {
                self.found.push(table);
            }
        }
    }

    /// The wanted tables that the topic feeds, if it is a table's own.
    fn tables_of(&self, topic: &str, key: &[String]) -> Vec<FoundTable> {
        let table =
            |from: &str| FoundTable { name: last_part(topic).to_owned(), from: from.to_owned(), key: key.to_vec() };
        let owners = self.wanted.iter().filter(|entry| self.settings.router.owns(entry, topic));
        let mut tables: Vec<_> =
            owners.map(|entry| table(if entry.is_fed_by(topic) { topic } else { &entry.from })).collect();
        if tables.is_empty() && self.wanted.iter().any(|entry| entry.is_fed_by(topic)) {
            tables.push(table(topic));
        }
        tables
    }
}
