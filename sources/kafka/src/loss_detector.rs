//! Detects data that a sink can no longer get, because of retention, compaction or a deleted topic.
//!
//! Every chunk of a read passes through here. A loss is sent on as a [`Hazard`], which stops only the sinks whose
//! position it affects. The detector also adds to each cursor what a later read needs in order to detect such a loss.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    time::{Duration, Instant},
};

use anabranch_api::{Cursor, ReadRequest, Result, Split, TableRead};
use anabranch_formats::{Chunk, Feeder, Route, entry_of, unkeyed_merge};
use jiff::Timestamp;
use rdkafka::Offset;

use crate::{
    cluster::{Partitions, splits_of},
    losses::{DeletedStart, DeletedTopic, follows, refusal_of_new_sinks},
    policy::Policy,
    resume::Resume,
    settings::Settings,
    tombstones::Tombstones,
    topics::Topics,
};

/// How often the topics' settings are read again.
const POLICY_PERIOD: Duration = Duration::from_secs(60);
const LEAST_PERIOD: Duration = Duration::from_secs(1);

pub(crate) struct LossDetector<'a> {
    settings: &'a Settings,
    request: &'a ReadRequest,
    feeder: &'a Feeder,
    partitions: BTreeMap<Split, WatchedPartition>,
    policies_due: Instant,
    ends_due: Instant,
}

struct WatchedPartition {
    route: Route,
    /// The end of the last chunk.
    cursor: Option<Cursor>,
    /// The partition's end offset when the brokers were last asked.
    end: u64,
    /// `None` unless the topic is compacted.
    tombstones: Option<Tombstones>,
}

impl<'a> LossDetector<'a> {
    pub(crate) fn new(settings: &'a Settings, request: &'a ReadRequest, feeder: &'a Feeder) -> Self {
        let partitions = BTreeMap::new();
        let now = Instant::now();
        Self { settings, request, feeder, partitions, policies_due: now + POLICY_PERIOD, ends_due: now }
    }

    /// Starts to watch more partitions, and returns the offsets that each holds. Call it before their first chunk.
    pub(crate) fn watch(
        &mut self,
        topics: &Partitions,
        new: BTreeMap<Split, Route>,
    ) -> Result<BTreeMap<Split, Range<u64>>> {
        self.request.tables.iter().for_each(|read| self.check_topics(topics, read));
        let policies = self.settings.cluster.policies(new.keys().map(|split| &split.stream))?;
        let asked_at = Timestamp::now();
        let offsets = self.settings.cluster.offsets(&Vec::from_iter(new.keys().cloned()))?;
        for (split, route) in new {
            let held = &offsets[&split];
            let policy = policies[&split.stream];
            for read in self.request.tables.iter().filter(|read| held.start > 0 && route.tables().contains(&read.id)) {
                self.check_start(read, &split, held, policy)?;
            }
            let mut watched = WatchedPartition { route, cursor: None, end: 0, tombstones: None };
            watched.set_policy(&split, policy, self.request);
            watched.sample(held.end, asked_at);
            self.partitions.insert(split, watched);
        }
        self.ends_due = Instant::now() + self.period();
        Ok(offsets)
    }

    fn check_start(&self, read: &TableRead, split: &Split, held: &Range<u64>, policy: Policy) -> Result<()> {
        if read.from.offset(split) < Some(held.start) {
            let for_new_sinks = match follows(&read.from, &split.stream) {
                true => None,
                false => refusal_of_new_sinks(self.settings, &self.request.specs[read.id], split, held, policy)?,
            };
            self.feeder.send_hazard(
                read.id,
                split,
                DeletedStart { split: split.clone(), start: held.start, for_new_sinks },
            );
        }
        Ok(())
    }

    /// Stops a table if one of its topics is gone, or if it merges topics whose keys may collide.
    fn check_topics(&self, topics: &Partitions, read: &TableRead) {
        let router = &self.settings.router;
        let table = &self.request.specs[read.id];
        let read_before = read.furthest.cursors.keys().filter(|split| router.topics.contains(&split.stream));
        for split in read_before.clone().filter(|split| !topics.contains_key(&split.stream)) {
            self.feeder.send_hazard(read.id, split, DeletedTopic(split.stream.clone()));
        }
        if !table.from.contains('*') || entry_of(&router.entries, table).is_none_or(|entry| !entry.key.is_empty()) {
            return;
        }
        let all = topics.keys().chain(read_before.map(|split| &split.stream));
        let owned = BTreeSet::from_iter(all.filter(|topic| router.owns(table, topic)));
        if let [first, second, ..] = Vec::from_iter(&owned)[..]
            && let Some(error) = unkeyed_merge(router.format, &table.key, [first, second].map(|topic| &***topic))
        {
            for split in splits_of(topics).filter(|split| owned.contains(&split.stream)) {
                self.feeder.send_hazard(read.id, &split, error.clone());
            }
        }
    }

    /// Whether cursors record their partition's end, which later shows if a deleted topic had unread messages. Only a
    /// pattern needs that, since the deletion of a listed topic stops the job anyway.
    fn notes_ends(&self) -> bool {
        matches!(self.settings.router.topics, Topics::Matching(_))
    }

    /// Sends the hazards that a chunk shows, and completes its cursor. A partition's chunks must come in order.
    /// `removed` are the offsets before the chunk's end that compaction has removed.
    pub(crate) fn inspect(&mut self, mut chunk: Chunk, removed: &[Range<u64>]) -> Result<Chunk> {
        let notes_ends = self.notes_ends();
        let Some(watched) = self.partitions.get_mut(&chunk.split) else { return Ok(chunk) };
        let next = watched.cursor.as_ref().map_or(chunk.end.offset, |cursor| cursor.offset);
        if let Some(tombstones) = &mut watched.tombstones {
            tombstones.check(self.settings, self.request, self.feeder, &chunk, removed, next)?;
        }
        // A read starts at its fingerprinted message, so a chunk may end before the position that was already reported.
        if chunk.end.offset >= next {
            if notes_ends || watched.tombstones.is_some() {
                chunk.end = watched.complete(&chunk.end, notes_ends);
            }
            watched.cursor = Some(chunk.end.clone());
        }
        Ok(chunk)
    }

    /// Asks the brokers for settings and end offsets when that is due. Returns empty chunks that carry the updated
    /// cursors, so that the checkpoint of a quiet partition stays current too.
    pub(crate) fn refresh(&mut self) -> Vec<Chunk> {
        if Instant::now() < self.ends_due {
            return Vec::new();
        }
        // An outdated answer can cause a false alarm but never hides a loss, and the read itself reports an outage.
        if let Err(error) = self.ask() {
            tracing::debug!("the partitions' ends were not noted: {}", error.message());
        }
        self.ends_due = Instant::now() + self.period();
        let notes_ends = self.notes_ends();
        let moved = self.partitions.iter_mut().filter_map(|(split, watched)| {
            let last = watched.cursor.clone()?;
            let cursor = Some(watched.complete(&last, notes_ends)).filter(|cursor| *cursor != last)?;
            watched.cursor = Some(cursor.clone());
            Some(Chunk::new(split.clone(), watched.route.clone(), cursor))
        });
        moved.collect()
    }

    fn ask(&mut self) -> Result<()> {
        if Instant::now() >= self.policies_due {
            self.policies_due = Instant::now() + POLICY_PERIOD;
            let policies = self.settings.cluster.policies(self.partitions.keys().map(|split| &split.stream))?;
            for (split, watched) in &mut self.partitions {
                watched.set_policy(split, policies[&split.stream], self.request);
            }
        }
        let wanted = self.partitions.iter().filter(|(_, watched)| self.notes_ends() || watched.tombstones.is_some());
        let splits = Vec::from_iter(wanted.map(|(split, _)| split.clone()));
        let asked_at = Timestamp::now();
        for (split, end) in self.settings.cluster.list_offsets(&splits, Offset::End)? {
            self.partitions.entry(split).and_modify(|watched| watched.sample(end, asked_at));
        }
        Ok(())
    }

    fn period(&self) -> Duration {
        let of_tombstones =
            self.partitions.values().flat_map(|watched| &watched.tombstones).map(Tombstones::sample_period);
        let of_topics = self.settings.discovery_interval.filter(|_| self.notes_ends());
        of_tombstones.chain(of_topics).fold(POLICY_PERIOD, Duration::min).max(LEAST_PERIOD)
    }
}

impl WatchedPartition {
    fn set_policy(&mut self, split: &Split, policy: Policy, request: &ReadRequest) {
        match &mut self.tombstones {
            _ if policy.tombstone_life.is_none() => self.tombstones = None,
            Some(tombstones) => tombstones.policy = policy,
            None => self.tombstones = Some(Tombstones::new(split, policy, &request.tables)),
        }
    }

    fn sample(&mut self, end: u64, time: Timestamp) {
        self.end = end;
        if let Some(tombstones) = &mut self.tombstones {
            tombstones.sample(end, time);
        }
    }

    fn complete(&mut self, cursor: &Cursor, notes_end: bool) -> Cursor {
        let caught_up_at = self.tombstones.as_mut().and_then(|tombstones| tombstones.reach(cursor.offset));
        let end = Some(self.end).filter(|&end| notes_end && end > cursor.offset);
        Resume { caught_up_at, end, ..Resume::in_cursor(cursor) }.cursor(cursor.offset)
    }
}
