//! The thread that serves one read: it decides where each partition starts, and follows new ones.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Arc,
    time::Instant,
};

use anabranch_api::{
    Cursor, Error, Event, ReadRequest, Result, Split, Step, TableId, TableRead, lock, memory::lead_bytes,
};
use anabranch_formats::{Chunk, Feeder, Route};

use crate::{
    arrivals,
    cluster::{Partitions, splits_of},
    fingerprint::recreated,
    loss_detector::LossDetector,
    poll::{self, Partition, Polled, Poller},
    resume::Resume,
    settings::Settings,
    watermarks::Watermarks,
};

pub(crate) struct Fetcher<'a> {
    settings: &'a Settings,
    request: &'a ReadRequest,
    feeder: &'a Feeder,
    poller: Poller<'a>,
    loss_detector: LossDetector<'a>,
    watermarks: Watermarks,
    reads: BTreeMap<TableId, &'a TableRead>,
    /// A topic keeps its route for as long as the read lasts.
    routes: BTreeMap<Arc<str>, Route>,
    /// The topics and their partition counts when the brokers were last asked.
    topics: Option<Partitions>,
}

impl<'a> Fetcher<'a> {
    pub(crate) fn new(
        settings: &'a Settings,
        request: &'a ReadRequest,
        memory_bytes: usize,
        feeder: &'a Feeder,
    ) -> Result<Self> {
        let lead_bytes = lead_bytes(request.memory_bytes);
        // One fetch must not bring more of some partitions than they may run ahead of the rest.
        let widest = settings.partitions()?.into_values().max().unwrap_or(1).max(1);
        let fetch_settings = settings.fetch_settings(memory_bytes, lead_bytes / 2 / widest as usize)?;
        Ok(Self {
            settings,
            request,
            feeder,
            poller: Poller::new(settings, fetch_settings, feeder.chunk_bytes())?,
            loss_detector: LossDetector::new(settings, request, feeder),
            watermarks: Watermarks::new(&settings.cluster, request.until.is_some(), lead_bytes),
            reads: request.tables.iter().map(|read| (read.id, read)).collect(),
            routes: BTreeMap::new(),
            topics: None,
        })
    }

    pub(crate) fn run(mut self) -> Result<()> {
        self.assign_new_partitions()?;
        let is_bounded = self.request.until.is_some();
        let mut checked = Instant::now();
        while !self.feeder.is_closed() && (!is_bounded || self.poller.unread > 0) {
            self.poller.chunk_records = self.settings.max_poll_records.min(self.feeder.chunk_records());
            let polled = self.poller.poll(is_bounded)?;
            let fraction = is_bounded
                .then(|| self.poller.read as f64 / self.poller.read.saturating_add(self.poller.unread) as f64);
            match polled {
                Polled::Chunk(chunk, removed) => self.send(chunk, &removed, fraction)?,
                Polled::Doubt => self.check_topics(&self.settings.partitions()?)?,
                Polled::Nothing => {}
            }
            self.loss_detector.refresh().into_iter().for_each(|chunk| self.feeder.send(chunk, fraction));
            self.align_partitions(fraction);
            if !is_bounded && self.settings.discovery_interval.is_some_and(|interval| checked.elapsed() >= interval) {
                self.assign_new_partitions()?;
                checked = Instant::now();
            }
        }
        Ok(())
    }

    fn send(&mut self, chunk: Chunk, removed: &[Range<u64>], fraction_done: Option<f64>) -> Result<()> {
        self.feeder.send(self.watermarks.stamp(self.loss_detector.inspect(chunk, removed)?), fraction_done);
        Ok(())
    }

    fn align_partitions(&mut self, fraction_done: Option<f64>) {
        self.watermarks.refresh().into_iter().for_each(|horizon| self.feeder.send_decoded(horizon, fraction_done));
        for (split, is_paused) in self.watermarks.take_pauses() {
            self.poller.set_paused(&split, is_paused);
        }
    }

    /// Fails if a topic that matched the pattern is gone. A listed topic that is gone has caused an error already.
    fn check_topics(&self, topics: &Partitions) -> Result<()> {
        match self.routes.keys().find(|topic| !topics.contains_key(*topic)) {
            Some(gone) => Err(Error::unavailable(format!("the topic {gone} was deleted"))),
            None => Ok(()),
        }
    }

    fn assign_new_partitions(&mut self) -> Result<()> {
        let topics = self.settings.partitions()?;
        if self.topics.as_ref() == Some(&topics) {
            return Ok(());
        }
        self.check_topics(&topics)?;
        self.route(&topics);
        let cursors = self.request.tables.iter().flat_map(|read| read.furthest.cursors.keys());
        let mut read_before = cursors.filter(|split| self.routes.contains_key(&split.stream));
        if let Some(gone) = read_before.find(|split| Some(&split.partition) >= topics.get(&split.stream)) {
            return Err(recreated(gone, "it no longer exists"));
        }
        let until = self.request.until.as_ref();
        let is_new = |split: &Split| {
            self.route_of(split).is_some_and(|route| !route.tables().is_empty())
                && !self.poller.partitions.contains_key(split)
                && until.is_none_or(|until| until.cursors.contains_key(split))
        };
        let new = splits_of(&topics).filter(is_new).filter_map(|split| Some((split.clone(), self.route_of(&split)?)));
        let new = new.collect();
        let mut assigned = Vec::new();
        let mut unread = Vec::new();
        let mut first_chunks = Vec::new();
        for (split, held) in self.loss_detector.watch(&topics, new)? {
            let end = until.and_then(|until| until.offset(&split)).unwrap_or(u64::MAX);
            let (partition, start) = self.begin(&split, &held, end)?;
            unread.push((split.clone(), partition.route.tables().to_vec(), start..end.min(held.end)));
            // Even an empty partition gets a cursor, so that a later loss to retention is noticed.
            first_chunks.push(partition.empty_chunk(&split, start));
            assigned.push((split, partition));
        }
        self.watermarks.add(unread);
        first_chunks.into_iter().try_for_each(|chunk| self.send(chunk, &[], None))?;
        self.poller.assign(assigned);
        let merged = self.merged_topics();
        for (split, partition) in &mut self.poller.partitions {
            partition.partitions = topics.get(&split.stream).copied().unwrap_or(1);
            partition.is_merged = merged.contains(&split.stream);
        }
        self.topics = Some(topics);
        Ok(())
    }

    /// The topics that feed a table together with others, or with one that has been deleted since.
    fn merged_topics(&self) -> BTreeSet<Arc<str>> {
        let mut merged = BTreeSet::new();
        for read in &self.request.tables {
            let table = &self.request.specs[read.id];
            if table.from.contains('*') {
                let topics = self.routes.keys().chain(read.furthest.cursors.keys().map(|split| &split.stream));
                let owned: BTreeSet<_> = topics.filter(|topic| self.settings.router.owns(table, topic)).collect();
                if owned.len() > 1 {
                    merged.extend(owned.into_iter().cloned());
                }
            }
        }
        merged
    }

    fn route(&mut self, topics: &Partitions) {
        let specs = &self.request.specs;
        let routes = self.settings.router.routes(topics.keys(), specs);
        for (table, [first, second]) in routes.contested.into_iter().filter(|(table, _)| self.reads.contains_key(table))
        {
            let error = Error::failed(format!("both `{first}` and `{second}` match this table"))
                .with_hint("say which with the table's `from`");
            // Lanes skip the steps that they have already had. So the stop is placed at the furthest offset, in a split
            // that is not being read for the table.
            let stream = if self.routes.contains_key(&first) { second } else { first };
            let split = Split { stream, partition: 0 };
            let offset = self.reads[&table].furthest.offset(&split).unwrap_or(0);
            let stop = Event::new(table, split, vec![Step::Stop { offset, error }], Cursor::at(offset + 1));
            self.feeder.send_decoded(stop, None);
        }
        if self.topics.is_none() && routes.by_topic.values().all(|route| matches!(route, Route::All(_))) {
            for table in routes.unnamed.iter().filter(|table| self.reads.contains_key(table)) {
                self.settings.warn_of_unfed(&specs[*table]);
            }
        }
        for (topic, route) in routes.by_topic {
            let route = route.narrowed(|table| self.reads.contains_key(&table));
            if !route.tables().is_empty() {
                self.routes.entry(topic).or_insert(route);
            }
        }
    }

    /// The route of a split, without the tables for which another worker reads it.
    fn route_of(&self, split: &Split) -> Option<Route> {
        Some(self.routes.get(&split.stream)?.narrowed(|table| self.reads[&table].wants(split)))
    }

    /// Where the tables that have read no message of a mixed partition yet may begin, if that is past its start.
    fn late_starts(&self, split: &Split, route: &Route) -> Result<BTreeMap<TableId, u64>> {
        let Route::ByMessage(tables) = route else { return Ok(BTreeMap::new()) };
        let notes = lock(&self.settings.learned.confirmed).clone();
        let has_read = |table: &TableId| {
            self.reads[table].from.cursors.get(split).is_some_and(|at| Resume::in_cursor(at).fingerprint.is_some())
        };
        let start = |&table: &TableId| (table, arrivals::first_needed(&notes, split, &self.request.specs[table].from));
        let starts = tables.iter().filter(|table| !has_read(table)).map(start).filter(|(_, start)| *start > 0);
        let starts = BTreeMap::from_iter(starts);
        let Some(witness) = arrivals::witness(&notes, split).filter(|_| !starts.is_empty()) else {
            return Ok(BTreeMap::new());
        };
        // The topic may have been recreated since the last search.
        let is_same_topic = poll::fingerprint_from(self.settings, split.clone(), witness.offset)? == Some(witness);
        Ok(if is_same_topic { starts } else { BTreeMap::new() })
    }

    /// Returns the state in which the partition is polled, and the first offset that any table of its route needs.
    fn begin(&self, split: &Split, held: &Range<u64>, end: u64) -> Result<(Partition, u64)> {
        let route = self.route_of(split).ok_or_else(|| Error::internal("a partition has no route"))?;
        let late_starts = self.late_starts(split, &route)?;
        let mut start = u64::MAX;
        let mut fingerprint = None;
        let mut expected = BTreeSet::new();
        for read in route.tables().iter().map(|table| self.reads[table]) {
            let [from, furthest] = [&read.from, &read.furthest].map(|position| position.cursors.get(split));
            from.into_iter().chain(furthest).try_for_each(|cursor| Resume::check_version(split, cursor))?;
            // The loss detector has stopped the sinks that need an offset which the partition no longer holds.
            let wanted = from.map_or(0, |cursor| cursor.offset).max(held.start);
            let wanted = wanted.max(late_starts.get(&read.id).map_or(0, |&late| late.min(held.end).min(end)));
            let stored = furthest.map_or(wanted, |furthest| furthest.offset);
            if stored > held.end {
                return Err(recreated(split, &format!("the stored position is {stored}, but it ends at {}", held.end)));
            }
            if wanted < start {
                start = wanted;
                fingerprint = from.and_then(|cursor| Resume::in_cursor(cursor).fingerprint);
            }
            expected
                .extend(from.into_iter().chain(furthest).filter_map(|cursor| Resume::in_cursor(cursor).fingerprint));
        }
        expected.retain(|fingerprint| held.contains(&fingerprint.offset));
        // If the cursor has no fingerprint, the read starts one message earlier in order to get one.
        let before = if fingerprint.is_none() { start.saturating_sub(1).max(held.start) } else { start };
        let next = expected.first().map_or(before, |first| first.offset.min(before));
        Ok((Partition { fingerprint, expected, ..Partition::new(route, next, end) }, start))
    }
}
