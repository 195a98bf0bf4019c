//! Table discovery: finds the tables and the keys that the config leaves open.
//!
//! A topic's first row shows whether the topic belongs to one table. If so, discovery never reads it again. A topic
//! that mixes tables is read on in each round, from where the last round ended, or past what the job's readers have
//! routed since. So is a topic whose rows have not shown a key yet. A topic with only bad records is read from its
//! start each time.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
};

use anabranch_api::{Cursor, Discovery, Error, FoundTable, Position, Result, Split, TableSpec, lock};
use anabranch_formats::{Chunk, Mention, Message, Route, Sighting, is_named_after};

use crate::{
    arrivals::{self, ANY_TABLE},
    cluster::splits_of,
    fingerprint::Fingerprint,
    poll::{Partition, Polled, Poller},
    settings::Settings,
    topics::{last_part, place},
};

const MEMORY_BYTES: usize = 8 << 20;
/// So that one response holds the start of many topics.
const PARTITION_FETCH_BYTES: usize = 128 << 10;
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

fn next_chunk(poller: &mut Poller<'_>) -> Result<Option<Chunk>> {
    match poller.poll(true)? {
        Polled::Chunk(chunk, _) => Ok(Some(chunk)),
        Polled::Nothing => Ok(None),
        Polled::Doubt => Err(Error::unavailable("a broker or a topic went away during the search for tables")),
    }
}

impl<'a> Search<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        wanted: &'a [Arc<TableSpec>],
        known: &'a [Arc<TableSpec>],
        scanned: Position,
    ) -> Self {
        // What the readers have passed holds no table that this process lacked. Another's search may lack more.
        if **lock(&settings.learned.confirmed) != scanned {
            settings.decoding.sorted.clear();
        }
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
        let offsets = self.settings.cluster.offsets(&splits_of(&topics).collect::<Vec<_>>())?;
        let unconfirmed = self.unconfirmed(&offsets)?;
        let mut unread = Vec::new();
        for (split, held) in offsets {
            let start = self.begin(&split, &held, unconfirmed.contains(&split));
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
        arrivals::forget_unmixed(&mut self.scanned, |topic| self.kinds.get(topic) == Some(&OWN));
        if self.kinds.values().any(|kind| *kind == MIXED) {
            // Nothing has noted where their messages began, and a later config may leave them to a pattern.
            let merges = self.wanted.iter().filter(|entry| !entry.is_pattern() && entry.from.contains('*'));
            for table in self.known.iter().chain(merges) {
                arrivals::note_met(&mut self.scanned, &table.from);
            }
        }
        let scanned = Arc::new(self.scanned.clone());
        *lock(&self.settings.learned.scanned) = scanned.clone();
        *lock(&self.settings.learned.confirmed) = scanned;
        let looked_at = self.scanned.cursors.keys().filter(|split| !arrivals::is_note(split));
        let looked_at = looked_at.map(|split| split.stream.clone());
        let left_out = looked_at.filter(|topic| !self.settings.router.topics.contains(topic)).collect();
        Ok(Discovery { is_complete: false, tables: self.found, scanned: self.scanned, left_out, unreadable })
    }

    /// Finds the partitions that may not be those which earlier rounds have searched, as after a topic was recreated.
    fn unconfirmed(&self, offsets: &BTreeMap<Split, Range<u64>>) -> Result<BTreeSet<Split>> {
        let confirmed = lock(&self.settings.learned.confirmed).clone();
        let mut unconfirmed = BTreeSet::new();
        let mut witnesses = Vec::new();
        for (split, held) in offsets.iter().filter(|_| self.settings.router.format.has_events()) {
            let is_unchanged = confirmed.offset(split) == Some(held.end);
            if is_unchanged || self.scanned.offset(split).unwrap_or(0) <= held.start {
                continue;
            }
            unconfirmed.insert(split.clone());
            if let Some(Fingerprint { offset, .. }) = arrivals::witness(&self.scanned, split)
                && held.contains(&offset)
            {
                witnesses.push((split.clone(), Partition::new(Route::All([].into()), offset, offset + 1)));
            }
        }
        if witnesses.is_empty() {
            return Ok(unconfirmed);
        }
        let mut poller = self.poller(witnesses)?;
        while poller.unread > 0 {
            let Some(chunk) = next_chunk(&mut poller)? else { continue };
            let witness = arrivals::witness(&self.scanned, &chunk.split);
            if chunk.messages().any(|message| Fingerprint::of(&message) == witness) {
                unconfirmed.remove(&chunk.split);
            }
        }
        Ok(unconfirmed)
    }

    /// Returns where this round starts in a partition, and brings the partition's notes up to date.
    fn begin(&mut self, split: &Split, held: &Range<u64>, is_unconfirmed: bool) -> u64 {
        let sorted = &self.settings.decoding.sorted;
        let looked_until = self.scanned.offset(split).unwrap_or(0);
        // A position outside the partition is for the tables' own reads to report.
        let mut start = if (held.start..=held.end).contains(&looked_until) { looked_until } else { held.start };
        if let Some(end) = sorted.skip(split, start)
            && start < held.end
            && self.kinds.get(&split.stream) == Some(&MIXED)
        {
            let until = end.offset.min(held.end);
            tracing::debug!("topic {}: the search for tables passes over {} offsets", split.stream, until - start);
            self.scanned.cursors.insert(split.clone(), Cursor::at(until));
            arrivals::note_witness(&mut self.scanned, split, &end);
            start = until;
        }
        if self.settings.router.format.has_events() {
            // Retention may have deleted messages since the last round. They are missed unless the job's readers saw
            // them.
            if sorted.skip(split, looked_until).map_or(looked_until, |end| end.offset) < held.start {
                arrivals::note_missed(&mut self.scanned, split);
            }
            if is_unconfirmed {
                arrivals::note_doubt(&mut self.scanned, split, ANY_TABLE, 0..start.max(looked_until));
            }
            if held.start > 0 {
                arrivals::forget_before(&mut self.scanned, split, held.start);
            }
            self.starts.insert(split.clone(), start);
        }
        start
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

    fn poller(&self, partitions: Vec<(Split, Partition)>) -> Result<Poller<'a>> {
        let fetch_settings = self.settings.fetch_settings(MEMORY_BYTES, PARTITION_FETCH_BYTES)?;
        let mut poller = Poller::new(self.settings, fetch_settings, MEMORY_BYTES / 8)?;
        poller.assign(partitions);
        Ok(poller)
    }

    fn scan(&mut self, unread: Vec<(Split, Partition)>) -> Result<()> {
        let mut poller = self.poller(unread)?;
        while poller.unread > 0 && !self.has_found_all() {
            if let Some(chunk) = next_chunk(&mut poller)?
                && self.look_through(&chunk)?
            {
                poller.give_up(&chunk.split.stream);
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
            if let Err(cause) = self.look_at(&chunk.split, &message)? {
                self.note_mention(&chunk.split, &message, Mention::AnyTable);
                let first = || (format!("{}, offset {}: {cause}", place(&chunk.split), message.offset), 0);
                self.bad_records.entry(topic.clone()).or_insert_with(first).1 += 1;
            }
        }
        self.scanned.cursors.insert(chunk.split.clone(), Cursor::at(chunk.end.offset));
        if self.settings.router.format.has_events() {
            arrivals::note_witness(&mut self.scanned, &chunk.split, &chunk.end);
        }
        let has_many_bad = self.bad_records.get(topic).is_some_and(|(_, count)| *count > MAX_BAD_RECORDS);
        Ok(self.kinds.get(topic) == Some(&OWN)
            || self.keyless_topics.get(topic) > Some(&MAX_KEYLESS_ROWS)
            || (has_many_bad && self.is_unreadable(topic)))
    }

    /// The inner error is the cause of a bad record.
    fn look_at(&mut self, split: &Split, message: &Message<'_>) -> Result<Result<(), String>> {
        let topic = &split.stream;
        let Settings { decoding, router, .. } = self.settings;
        let table = match decoding.sight(message)? {
            Ok(Some(Sighting { table })) => table,
            Ok(None) if router.format.has_events() => {
                self.note_mention(split, message, decoding.mention(message)?);
                return Ok(Ok(()));
            }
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
                    *self.keyless_topics.entry(topic.clone()).or_default() += 1;
                    // The topic may yet turn out to mix tables.
                    self.note_mention(split, message, Mention::AnyTable);
                }
                Ok(key) => self.add_own(topic, &key),
                Err(cause) => return Ok(Err(cause)),
            }
            return Ok(Ok(()));
        }
        if self.kinds.insert(topic.clone(), MIXED).is_none() {
            lock(&router.mixed).insert(topic.clone());
        }
        let Some((from, name)) = table else {
            self.note_mention(split, message, Mention::AnyTable);
            return Ok(Ok(()));
        };
        if self.met.contains(&from) {
            return Ok(Ok(()));
        }
        if self.is_awaited(&from) {
            self.note_arrival(&from);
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

    /// Whether a source table is one that the job has yet to find.
    fn is_awaited(&self, from: &str) -> bool {
        let feeds = |tables: &[Arc<TableSpec>], patterns| {
            tables.iter().any(|table| table.is_pattern() == patterns && table.is_fed_by(from))
        };
        feeds(self.wanted, false) || (feeds(self.wanted, true) && !feeds(self.known, false))
    }

    fn note_arrival(&mut self, from: &str) {
        arrivals::note_arrival(&mut self.scanned, self.starts.iter().map(|(split, start)| (split, *start)), from);
    }

    /// Makes sure that a table which is found later reads a message that concerns it, although that is not its row.
    fn note_mention(&mut self, split: &Split, message: &Message<'_>, mention: Mention) {
        let tables = match mention {
            _ if !self.settings.router.format.has_events() => return,
            Mention::Table(from) if !self.met.contains(&from) && self.is_awaited(&from) => {
                return self.note_arrival(&from);
            }
            Mention::Table(_) | Mention::Nothing => return,
            Mention::Statement(tables) => tables,
            Mention::AnyTable => vec![ANY_TABLE.to_owned()],
        };
        for table in tables {
            arrivals::note_doubt(&mut self.scanned, split, &table, message.offset..message.offset + 1);
        }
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
