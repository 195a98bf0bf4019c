//! Keeps the partitions of a table abreast in time, and tells the engine how far all of them have been read.
//!
//! A partition that has unread messages holds the others at the time of its last one. One that has none holds up
//! nothing. Which is which shows in the partitions' ends, which are asked for again while messages keep coming.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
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

/// Between two requests for the ends. A message gets this long to arrive after one that its producer sent later.
const GRACE: Duration = Duration::from_millis(500);
/// A message this young shows that the read is at the end, so it need not wait for the next request.
const FRESH_MS: i64 = 1000;
/// After this many answers that found a partition behind and unmoved, its rest may be a gap.
const ANSWERS_UNTIL_STUCK: u32 = 4;

type Ends = BTreeMap<Split, u64>;

struct Runner {
    tables: Vec<TableId>,
    /// An index into [`Pace::teams`].
    team: usize,
    next: u64,
    /// Of its latest message.
    time: i64,
    /// By the last answer, and by the one before it.
    end: u64,
    earlier_end: u64,
    /// The time and the size of each chunk that the engine may still hold.
    lead: VecDeque<(i64, usize)>,
    lead_bytes: usize,
    is_paused: bool,
    unmoved_answers: u32,
}

/// Partitions that are joined by the tables that they feed.
struct Team {
    splits: Vec<Split>,
    /// How far a partition counts as read if it has reached its end.
    at_end: Horizon,
    /// What `at_end.settled` becomes with the next answer.
    settling: i64,
}

pub(crate) struct Pace {
    cluster: Arc<Cluster>,
    is_bounded: bool,
    most_lead_bytes: usize,
    lead_bytes: usize,
    paused: usize,
    runners: BTreeMap<Split, Runner>,
    teams: Vec<Team>,
    /// On a thread of its own, since one broker that is down would hold up the others' messages.
    request: Option<JoinHandle<Result<Ends>>>,
    answered: Instant,
    /// Another answer may move a horizon.
    is_unsettled: bool,
}

impl Pace {
    pub(crate) fn new(cluster: &Arc<Cluster>, is_bounded: bool, most_lead_bytes: usize) -> Self {
        Self {
            cluster: cluster.clone(),
            is_bounded,
            most_lead_bytes,
            lead_bytes: 0,
            paused: 0,
            runners: BTreeMap::new(),
            teams: Vec::new(),
            request: None,
            answered: Instant::now(),
            is_unsettled: false,
        }
    }

    /// Takes partitions with their tables, and the offsets that are to be read of each for now.
    pub(crate) fn add(&mut self, partitions: impl Iterator<Item = (Split, Vec<TableId>, std::ops::Range<u64>)>) {
        for (split, tables, unread) in partitions {
            let runner = Runner {
                tables,
                team: 0,
                next: unread.start,
                time: i64::MIN,
                end: unread.end,
                earlier_end: unread.end,
                lead: VecDeque::new(),
                lead_bytes: 0,
                is_paused: false,
                unmoved_answers: 0,
            };
            self.runners.insert(split, runner);
        }
        self.form_teams();
    }

    fn form_teams(&mut self) {
        let mut joined: Vec<(BTreeSet<TableId>, Vec<Split>)> = Vec::new();
        for (split, runner) in &self.runners {
            let (mut tables, mut splits) = (BTreeSet::from_iter(runner.tables.iter().copied()), vec![split.clone()]);
            let shares_a_table =
                |(theirs, _): &mut (BTreeSet<_>, _)| runner.tables.iter().any(|id| theirs.contains(id));
            for (mut their_tables, mut their_splits) in joined.extract_if(.., shares_a_table) {
                tables.append(&mut their_tables);
                splits.append(&mut their_splits);
            }
            joined.push((tables, splits));
        }
        self.teams.clear();
        for (_, splits) in joined {
            for split in &splits {
                self.runners.entry(split.clone()).and_modify(|runner| runner.team = self.teams.len());
            }
            let at_end = if self.is_bounded || splits.len() == 1 { Horizon::END } else { Horizon::START };
            self.teams.push(Team { splits, at_end, settling: i64::MIN });
        }
        // What the engine holds from before must get a horizon again.
        self.is_unsettled = !self.is_bounded && self.runners.values().any(|runner| runner.lead_bytes > 0);
    }

    /// Gives the next chunk of its partition the horizon that holds once it is delivered.
    pub(crate) fn time(&mut self, mut chunk: Chunk) -> Chunk {
        let Some(runner) = self.runners.get_mut(&chunk.split) else { return chunk };
        let team = &mut self.teams[runner.team];
        if chunk.end.offset > runner.next {
            (runner.next, runner.unmoved_answers) = (chunk.end.offset, 0);
        }
        if team.splits.len() == 1 {
            chunk.horizon = Some(Horizon::END);
            return chunk;
        }
        if let Some(latest) = chunk.latest_time() {
            runner.time = runner.time.max(latest);
            runner.lead.push_back((runner.time, chunk.size_bytes()));
            runner.lead_bytes += chunk.size_bytes();
            self.lead_bytes += chunk.size_bytes();
            let (after, is_settled) = (runner.time.saturating_add(1), runner.next <= runner.earlier_end);
            if is_settled {
                team.at_end.settled = team.at_end.settled.max(after);
            }
            if is_settled || latest.saturating_add(FRESH_MS) > Timestamp::now().as_millisecond() {
                team.at_end.read = team.at_end.read.max(after);
            }
        }
        self.is_unsettled = !self.is_bounded;
        let team = runner.team;
        chunk.horizon = Some(self.advance(team));
        chunk
    }

    /// Finds a team's horizon, and forgets the chunks that it lets through.
    fn advance(&mut self, team: usize) -> Horizon {
        let Team { splits, at_end, .. } = &self.teams[team];
        let mut horizon = Horizon::END;
        for runner in splits.iter().filter_map(|split| self.runners.get(split)) {
            let at_least = if runner.next >= runner.end { *at_end } else { Horizon::START };
            horizon.read = horizon.read.min(runner.time.max(at_least.read));
            horizon.settled = horizon.settled.min(runner.time.max(at_least.settled));
        }
        for split in splits {
            let Some(runner) = self.runners.get_mut(split) else { continue };
            let passed = runner.lead.partition_point(|(time, _)| *time < horizon.read || horizon == Horizon::END);
            for (_, bytes) in runner.lead.drain(..passed) {
                runner.lead_bytes -= bytes;
                self.lead_bytes -= bytes;
            }
        }
        horizon
    }

    /// Asks for the ends when that is due. After an answer, returns an event with each table's horizon.
    pub(crate) fn look(&mut self) -> Vec<Event> {
        if let Some(request) = self.request.take_if(|request| request.is_finished()) {
            self.answered = Instant::now();
            match request.join() {
                Ok(Ok(ends)) => return self.hear(&ends),
                // The poller reports an outage.
                Ok(Err(error)) => tracing::debug!("the partitions' ends are unknown: {}", error.message()),
                Err(_) => {}
            }
        } else if self.request.is_none() && self.answered.elapsed() >= GRACE && self.is_unsettled {
            let (cluster, splits) = (self.cluster.clone(), self.in_teams().cloned().collect::<Vec<_>>());
            self.request = thread::Builder::new().spawn(move || cluster.list_offsets(&splits, Offset::End)).ok();
        }
        Vec::new()
    }

    fn in_teams(&self) -> impl Iterator<Item = &Split> {
        self.teams.iter().filter(|team| team.splits.len() > 1).flat_map(|team| &team.splits)
    }

    fn hear(&mut self, ends: &Ends) -> Vec<Event> {
        let mut events = Vec::new();
        self.is_unsettled = false;
        for index in 0..self.teams.len() {
            let Team { splits, at_end, settling } = &mut self.teams[index];
            let [first, _, ..] = &splits[..] else { continue };
            let (first, mut tables) = (first.clone(), BTreeSet::new());
            *at_end = Horizon { read: at_end.read.max(*settling), settled: at_end.settled.max(*settling) };
            for split in &*splits {
                let Some(runner) = self.runners.get_mut(split) else { continue };
                runner.earlier_end = runner.end;
                runner.end = ends.get(split).map_or(runner.end, |end| runner.end.max(*end));
                runner.unmoved_answers += u32::from(runner.next < runner.earlier_end && !runner.is_paused);
                *settling = runner.time.saturating_add(1).max(*settling);
                self.is_unsettled |= runner.next < runner.end || at_end.settled < *settling;
                tables.extend(runner.tables.iter().copied());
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

    /// Whether any partition waits for another.
    pub(crate) fn is_held_up(&self) -> bool {
        self.lead_bytes > 0
    }

    /// The partitions that do not get on, each with the end that it has not reached. Each is named once in a while.
    pub(crate) fn take_stuck(&mut self) -> Vec<(Split, u64)> {
        let stuck = self.runners.iter_mut().filter(|(_, runner)| runner.unmoved_answers >= ANSWERS_UNTIL_STUCK);
        let take = |(split, runner): (&Split, &mut Runner)| {
            runner.unmoved_answers = 0;
            (split.clone(), runner.earlier_end)
        };
        stuck.map(take).collect()
    }

    /// The partitions that must pause, with `true`, since they are too far ahead, and those that may go on.
    pub(crate) fn take_pauses(&mut self) -> Vec<(Split, bool)> {
        let is_full = self.lead_bytes > self.most_lead_bytes;
        if !is_full && self.paused == 0 {
            return Vec::new();
        }
        let share = self.most_lead_bytes / self.runners.values().filter(|runner| runner.lead_bytes > 0).count().max(1);
        let mut changes = Vec::new();
        for team in 0..self.teams.len() {
            let horizon = self.advance(team);
            for split in &self.teams[team].splits {
                let Some(runner) = self.runners.get_mut(split) else { continue };
                // A pause throws away what was fetched ahead, so one that has begun lasts for a while.
                let is_far =
                    if runner.is_paused { runner.lead_bytes > share / 2 } else { is_full && runner.lead_bytes > share };
                let pauses = is_far && runner.time > horizon.read;
                if pauses != std::mem::replace(&mut runner.is_paused, pauses) {
                    changes.push((split.clone(), pauses));
                }
            }
        }
        self.paused = self.runners.values().filter(|runner| runner.is_paused).count();
        changes
    }
}
