//! Keeps the partitions of a table aligned in time, and tells the engine up to which time all of them have been read.
//!
//! A partition with unread messages holds the watermark at the time of its last message. An idle partition holds up
//! nothing. The partitions' end offsets tell the two apart, so they are requested again while messages keep coming. A
//! partition that gets too far ahead of the watermark is paused, which bounds what the engine has to buffer.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    ops::Range,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use anabranch_api::{
    Cursor, Event, Result, Split, TableId,
    order::{Horizon, Order},
};
use anabranch_formats::Chunk;
use jiff::Timestamp;
use rdkafka::Offset;

use crate::cluster::Cluster;

/// The pause between two requests for the end offsets. It is also how long a message may arrive after one that its
/// producer sent later.
const GRACE: Duration = Duration::from_millis(500);
/// A message this young shows that the read is at the end, so it need not wait for the next request.
const FRESH_MS: i64 = 1000;

type Ends = BTreeMap<Split, u64>;

#[derive(Default)]
struct AlignedPartition {
    tables: Vec<TableId>,
    /// An index into [`Watermarks::groups`].
    group: usize,
    next: u64,
    /// The time of its latest message.
    time: i64,
    /// Its end offset in the last answer from the brokers, and in the answer before that.
    end: u64,
    earlier_end: u64,
    /// The time and the size of each chunk that the engine may still hold.
    lead: VecDeque<(i64, usize)>,
    lead_bytes: usize,
    is_paused: bool,
}

/// Partitions that share a watermark, because they feed the same tables, directly or through one another.
struct AlignmentGroup {
    splits: Vec<Split>,
    /// How far a partition counts as read if it has reached its end.
    at_end: Horizon,
    /// What `at_end.settled` becomes with the next answer.
    settling: i64,
}

pub(crate) struct Watermarks {
    cluster: Arc<Cluster>,
    is_bounded: bool,
    most_lead_bytes: usize,
    lead_bytes: usize,
    paused: usize,
    partitions: BTreeMap<Split, AlignedPartition>,
    groups: Vec<AlignmentGroup>,
    /// The request for the end offsets runs on its own thread, since a broker that is down would hold up all messages.
    request: Option<JoinHandle<Result<Ends>>>,
    answered: Instant,
    /// Whether another answer could move a watermark. No request is sent otherwise.
    is_unsettled: bool,
}

impl Watermarks {
    pub(crate) fn new(cluster: &Arc<Cluster>, is_bounded: bool, most_lead_bytes: usize) -> Self {
        Self {
            cluster: cluster.clone(),
            is_bounded,
            most_lead_bytes,
            lead_bytes: 0,
            paused: 0,
            partitions: BTreeMap::new(),
            groups: Vec::new(),
            request: None,
            answered: Instant::now(),
            is_unsettled: false,
        }
    }

    /// Adds partitions, each with its tables and the offsets that are unread at present.
    pub(crate) fn add(&mut self, partitions: Vec<(Split, Vec<TableId>, Range<u64>)>) {
        for (split, tables, Range { start, end }) in partitions {
            let partition =
                AlignedPartition { tables, next: start, time: i64::MIN, end, earlier_end: end, ..Default::default() };
            self.partitions.insert(split, partition);
        }
        self.form_groups();
    }

    fn form_groups(&mut self) {
        let mut joined: Vec<(BTreeSet<TableId>, Vec<Split>)> = Vec::new();
        for (split, partition) in &self.partitions {
            let mut tables = BTreeSet::from_iter(partition.tables.iter().copied());
            let mut splits = vec![split.clone()];
            let shares_a_table =
                |(theirs, _): &mut (BTreeSet<_>, _)| partition.tables.iter().any(|id| theirs.contains(id));
            for (mut their_tables, mut their_splits) in joined.extract_if(.., shares_a_table) {
                tables.append(&mut their_tables);
                splits.append(&mut their_splits);
            }
            joined.push((tables, splits));
        }
        self.groups.clear();
        for (_, splits) in joined {
            for split in &splits {
                self.partitions.entry(split.clone()).and_modify(|partition| partition.group = self.groups.len());
            }
            let at_end = if self.is_bounded || splits.len() == 1 { Horizon::END } else { Horizon::START };
            self.groups.push(AlignmentGroup { splits, at_end, settling: i64::MIN });
        }
        // Records that the engine is still holding back need a watermark from the new groups.
        self.is_unsettled = !self.is_bounded && self.partitions.values().any(|partition| partition.lead_bytes > 0);
    }

    /// Gives a chunk the watermark that holds once it is delivered. A partition's chunks must come in order.
    pub(crate) fn stamp(&mut self, mut chunk: Chunk) -> Chunk {
        let Some(partition) = self.partitions.get_mut(&chunk.split) else { return chunk };
        let group = &mut self.groups[partition.group];
        partition.next = partition.next.max(chunk.end.offset);
        if group.splits.len() == 1 {
            chunk.horizon = Some(Horizon::END);
            return chunk;
        }
        if let Some(latest) = chunk.latest_time() {
            partition.time = partition.time.max(latest);
            partition.lead.push_back((partition.time, chunk.size_bytes()));
            partition.lead_bytes += chunk.size_bytes();
            self.lead_bytes += chunk.size_bytes();
            let after = partition.time.saturating_add(1);
            let is_settled = partition.next <= partition.earlier_end;
            if is_settled {
                group.at_end.settled = group.at_end.settled.max(after);
            }
            if is_settled || latest.saturating_add(FRESH_MS) > Timestamp::now().as_millisecond() {
                group.at_end.read = group.at_end.read.max(after);
            }
        }
        self.is_unsettled = !self.is_bounded;
        let group = partition.group;
        chunk.horizon = Some(self.advance(group));
        chunk
    }

    /// Computes a group's watermark, and stops counting the chunks that the engine releases at that watermark.
    fn advance(&mut self, group: usize) -> Horizon {
        let AlignmentGroup { splits, at_end, .. } = &self.groups[group];
        let mut horizon = Horizon::END;
        for partition in splits.iter().filter_map(|split| self.partitions.get(split)) {
            let at_least = if partition.next >= partition.end { *at_end } else { Horizon::START };
            horizon.read = horizon.read.min(partition.time.max(at_least.read));
            horizon.settled = horizon.settled.min(partition.time.max(at_least.settled));
        }
        for split in splits {
            let Some(partition) = self.partitions.get_mut(split) else { continue };
            let passed = partition.lead.partition_point(|(time, _)| *time < horizon.read || horizon == Horizon::END);
            for (_, bytes) in partition.lead.drain(..passed) {
                partition.lead_bytes -= bytes;
                self.lead_bytes -= bytes;
            }
        }
        horizon
    }

    /// Requests the end offsets when that is due. After an answer, returns an event with each table's watermark.
    pub(crate) fn refresh(&mut self) -> Vec<Event> {
        if let Some(request) = self.request.take_if(|request| request.is_finished()) {
            self.answered = Instant::now();
            match request.join() {
                Ok(Ok(ends)) => return self.apply_ends(&ends),
                // The poller reports an outage.
                Ok(Err(error)) => tracing::debug!("the partitions' ends are unknown: {}", error.message()),
                Err(_) => {}
            }
        } else if self.request.is_none() && self.answered.elapsed() >= GRACE && self.is_unsettled {
            let cluster = self.cluster.clone();
            let aligned = self.groups.iter().filter(|group| group.splits.len() > 1);
            let splits = Vec::from_iter(aligned.flat_map(|group| group.splits.clone()));
            self.request = thread::Builder::new().spawn(move || cluster.list_offsets(&splits, Offset::End)).ok();
        }
        Vec::new()
    }

    fn apply_ends(&mut self, ends: &Ends) -> Vec<Event> {
        let mut events = Vec::new();
        self.is_unsettled = false;
        for index in 0..self.groups.len() {
            let AlignmentGroup { splits, at_end, settling } = &mut self.groups[index];
            let [first, _, ..] = &splits[..] else { continue };
            let first = first.clone();
            let mut tables = BTreeSet::new();
            *at_end = Horizon { read: at_end.read.max(*settling), settled: at_end.settled.max(*settling) };
            for split in &*splits {
                let Some(partition) = self.partitions.get_mut(split) else { continue };
                partition.earlier_end = partition.end;
                partition.end = ends.get(split).map_or(partition.end, |end| partition.end.max(*end));
                *settling = partition.time.saturating_add(1).max(*settling);
                self.is_unsettled |= partition.next < partition.end || at_end.settled < *settling;
                tables.extend(partition.tables.iter().copied());
            }
            let order = Order::Reached(self.advance(index));
            let event = |table| Event {
                order: order.clone(),
                ..Event::new(table, first.clone(), Vec::new(), Cursor::default())
            };
            events.extend(tables.into_iter().map(event));
        }
        events
    }

    /// The partitions whose state changes: `true` pauses one that is too far ahead, and `false` resumes one.
    pub(crate) fn take_pauses(&mut self) -> Vec<(Split, bool)> {
        let is_full = self.lead_bytes > self.most_lead_bytes;
        if !is_full && self.paused == 0 {
            return Vec::new();
        }
        let share =
            self.most_lead_bytes / self.partitions.values().filter(|partition| partition.lead_bytes > 0).count().max(1);
        let mut changes = Vec::new();
        for group in 0..self.groups.len() {
            let horizon = self.advance(group);
            for split in &self.groups[group].splits {
                let Some(partition) = self.partitions.get_mut(split) else { continue };
                // A pause may throw away what was fetched ahead, so one that has begun lasts for a while.
                let is_far = if partition.is_paused {
                    partition.lead_bytes > share / 2
                } else {
                    is_full && partition.lead_bytes > share
                };
                let pauses = is_far && partition.time > horizon.read;
                if pauses != std::mem::replace(&mut partition.is_paused, pauses) {
                    changes.push((split.clone(), pauses));
                }
            }
        }
        self.paused = self.partitions.values().filter(|partition| partition.is_paused).count();
        changes
    }
}
