//! Holds one table's events, a queue for each split, and releases each record once nothing must go before it.

use std::collections::{BTreeMap, VecDeque};

use anabranch_api::{
    Event, MergeRule, Position, RecordId, Result, Split, Step, TableId, TableSpec,
    order::{Horizon, Timing},
};

use super::{
    held::Held,
    item::{Cause, Item, LateRecord, Reach, Summary},
    marks::{self, Marked, Marks},
    watch::{Blocker, SplitIndex, Watch},
};

/// What the sinks of one table need of its order.
pub(crate) struct OrderNeeds {
    /// The key, with the source's names. It is empty if the order of a key's changes matters to no sink.
    pub(crate) key: Vec<String>,
    /// Every sink keeps a key's last change, so none needs a change that a later one has replaced.
    pub(crate) may_leave_out: bool,
    /// How far each sink has come.
    pub(crate) positions: Vec<(usize, Position)>,
}

impl OrderNeeds {
    pub(crate) fn new<'a>(table: &TableSpec, mut rules: impl Iterator<Item = &'a MergeRule> + Clone) -> Self {
        let is_keyed = rules.clone().any(MergeRule::heeds_order);
        Self {
            key: if is_keyed { table.key.clone() } else { Vec::new() },
            may_leave_out: rules.all(|rule| *rule == MergeRule::Last),
            positions: Vec::new(),
        }
    }
}

/// The held events of one split.
#[derive(Default)]
struct Queue {
    split: Split,
    events: VecDeque<Held>,
    /// The end of what has arrived, and its latest time.
    arrived: u64,
    latest: i64,
    /// A record that stops the table, and that may be read as a truncate next time.
    stop: Option<u64>,
    /// The `resume` of the last cursor that was released.
    resume: Option<String>,
}

impl Queue {
    fn checked(&self) -> u64 {
        let unchecked = self.events.iter().find(|held| held.is_unchecked).map(|held| held.from);
        [unchecked, self.stop].into_iter().flatten().fold(self.arrived, u64::min)
    }
}

/// Why a split's next record is not released yet.
enum Wait {
    Horizon,
    For(Blocker),
}

pub(super) struct TableOrder {
    id: TableId,
    needs: OrderNeeds,
    /// How many keys one generation of the watch may hold.
    most_keys: usize,
    queues: Vec<Queue>,
    indices: BTreeMap<Split, SplitIndex>,
    horizon: Horizon,
    /// The key form of each split's last record.
    key_forms: BTreeMap<Split, u32>,
    /// The splits that the next event goes ahead of.
    overtaken: Vec<Split>,
    /// It exists only while keys may cross splits. Otherwise events pass whole, and no key is looked at.
    watch: Option<Watch>,
    records_since_stray: usize,
    /// The marks of all that was released.
    passed: Marks,
    /// What `passed` was when each generation of the watch began, the newer first.
    passed_before: [Marks; 2],
    pub(super) held_bytes: usize,
}

impl TableOrder {
    pub(super) fn new(id: TableId, mut needs: OrderNeeds, most_keys: usize) -> Self {
        needs.positions.iter_mut().for_each(|(_, position)| position.complete_marks());
        let marks = needs.positions.iter().flat_map(|(_, position)| &position.notes.marks);
        let key_forms = marks.filter_map(|(split, mark)| Some((split.clone(), mark.key_form?))).collect();
        Self {
            id,
            key_forms,
            overtaken: Vec::new(),
            needs,
            most_keys,
            queues: Vec::new(),
            indices: BTreeMap::new(),
            horizon: Horizon::START,
            watch: None,
            records_since_stray: 0,
            passed: Marks::new(),
            passed_before: Default::default(),
            held_bytes: 0,
        }
    }

    pub(super) fn holds(&self, split: &Split) -> bool {
        self.indices.get(split).is_some_and(|&index| !self.queues[index].events.is_empty())
    }

    pub(super) fn push(&mut self, event: Event, mut timing: Option<Timing>, out: &mut VecDeque<Item>) -> Result<()> {
        let index = self.index_of(&event.split);
        self.horizon = timing.as_ref().map_or(self.horizon, |timing| timing.horizon);
        timing.iter_mut().for_each(|timing| self.note_key_forms(&event.split, timing));
        let mut held = Held::new(event, timing, self.queues[index].latest);
        self.adjust_watch(&held);
        self.judge_by_marks(&held, out);
        if let (Some(watch), Some(timing)) = (&mut self.watch, &held.timing) {
            let arrival = watch.add(index, &held.event, timing, held.from);
            held.is_unchecked = arrival.has_superseded;
            out.extend(arrival.too_late.map(|(offset, since)| self.late(index, offset, Cause::Keys, since, None)));
        }
        let queue = &mut self.queues[index];
        let stop_at = |step: &Step| if let Step::Stop { offset, .. } = step { Some(*offset) } else { None };
        queue.stop = queue.stop.or(held.event.steps.iter().find_map(stop_at));
        queue.arrived = queue.arrived.max(held.event.end.offset);
        queue.latest = held.latest;
        self.held_bytes += held.bytes;
        queue.events.push_back(held);
        self.release(self.horizon, out)
    }

    pub(super) fn reach(&mut self, horizon: Horizon, out: &mut VecDeque<Item>) -> Result<()> {
        self.horizon = horizon;
        self.release(horizon, out)
    }

    /// Marks the event as displaced unless all splits have their keys in one form, since the form decides the split.
    fn note_key_forms(&mut self, split: &Split, timing: &mut Timing) {
        let Some([first, last]) = timing.key_forms else { return };
        timing.is_displaced |= first != last || self.key_forms.values().any(|form| *form != first);
        self.key_forms.insert(split.clone(), last);
    }

    fn index_of(&mut self, split: &Split) -> SplitIndex {
        if let Some(&index) = self.indices.get(split) {
            return index;
        }
        self.indices.insert(split.clone(), self.queues.len());
        self.queues.push(Queue { split: split.clone(), latest: i64::MIN, ..Queue::default() });
        self.queues.len() - 1
    }

    /// Begins to watch at a stray event, and ends once the keys have long stayed in their splits.
    fn adjust_watch(&mut self, arrived: &Held) {
        let records = arrived.timing.as_ref().map_or(0, |timing| timing.times.len());
        self.records_since_stray =
            if arrived.is_stray() { 0 } else { self.records_since_stray.saturating_add(records) };
        if self.watch.is_none() && arrived.is_stray() && self.queues.len() > 1 {
            let mut watch = Watch::new(self.needs.key.clone(), self.needs.may_leave_out);
            for (index, queue) in self.queues.iter().enumerate() {
                for held in &queue.events {
                    if let Some(timing) = &held.timing {
                        watch.add(index, &held.event, timing, held.from);
                    }
                }
            }
            self.watch = Some(watch);
            self.passed_before = [self.passed.clone(), self.passed.clone()];
        } else if self.watch.is_some() && self.records_since_stray > 2 * self.most_keys {
            let mut held = self.queues.iter().flat_map(|queue| &queue.events);
            let is_calm = held.all(|held| !held.is_stray() && !held.is_unchecked && held.is_whole());
            self.watch.take_if(|_| is_calm);
        }
    }

    /// Reports a record of the event that is late for what a sink had before this read, or for what this read has
    /// released and the watch does not remember.
    fn judge_by_marks(&self, held: &Held, out: &mut VecDeque<Item>) {
        let split = &held.event.split;
        let index = self.indices[split];
        let forgotten = if self.watch.is_some() { &self.passed_before[1] } else { &self.passed };
        let judge = |marks: &Marks, from: u64, truncates_against: &Marks| {
            if !held.is_stray() && !marks::has_strays(marks) {
                return None;
            }
            let firsts =
                [from, from.max(marks::checked(marks, split))].into_iter().filter_map(|from| held.first_from(from));
            let firsts = firsts.map(|offset| (offset, held.usual_reach()));
            let rare = held.rare.iter().copied().filter(|(offset, _)| *offset >= from);
            let verdicts = firsts.chain(rare).filter_map(|(offset, reach)| {
                let marks = if reach == Reach::Truncate { truncates_against } else { marks };
                let (cause, since) = marks::judge(marks, split, offset, held.stamp(offset)?, reach)?;
                Some((cause, since, offset))
            });
            // Several producers can write to one split, each by its own clock.
            let straggler = held.straggler(from.max(marks::checked(marks, split))).and_then(|(offset, stamp)| {
                let (_, since) = marks::judge(marks, split, offset, stamp, held.usual_reach())?;
                Some((Cause::Suspicion, since, offset))
            });
            verdicts.chain(straggler).min()
        };
        let of_sinks = self.needs.positions.iter().map(|(sink, position)| {
            let marks = &position.notes.marks;
            (Some(*sink), judge(marks, position.offset(split).unwrap_or(0), marks))
        });
        for (sink, verdict) in of_sinks.chain([(None, judge(forgotten, 0, &self.passed))]) {
            out.extend(verdict.map(|(cause, since, offset)| self.late(index, offset, cause, since, sink)));
        }
    }

    fn late(&self, index: SplitIndex, offset: u64, cause: Cause, since: i64, sink: Option<usize>) -> Item {
        let record = RecordId { split: self.queues[index].split.clone(), offset };
        Item::Late(LateRecord { table: self.id, record, cause, since, sink })
    }

    /// Releases all that `horizon` allows.
    pub(super) fn release(&mut self, horizon: Horizon, out: &mut VecDeque<Item>) -> Result<()> {
        loop {
            let before = out.len();
            for index in 0..self.queues.len() {
                self.release_split(index, horizon, false, out)?;
            }
            if out.len() == before && !self.break_deadlock(horizon, out)? {
                return Ok(());
            }
        }
    }

    /// Releases what can go of one split, with no regard to records that have not arrived.
    pub(super) fn hurry(&mut self, split: &Split, out: &mut VecDeque<Item>) -> Result<()> {
        let horizon = Horizon { read: i64::MAX, ..self.horizon };
        self.indices.get(split).copied().map_or(Ok(()), |index| self.release_split(index, horizon, false, out))
    }

    /// With `forces_first`, the first record goes whatever it waits for.
    fn release_split(
        &mut self,
        index: SplitIndex,
        horizon: Horizon,
        mut forces_first: bool,
        out: &mut VecDeque<Item>,
    ) -> Result<()> {
        while let Some(held) = self.queues[index].events.front() {
            if held.timing.is_some() && held.latest >= horizon.read && horizon.read < i64::MAX {
                break;
            }
            let end = held.event.end.offset;
            let mut left_out = Vec::new();
            let mut has_taken = false;
            let next = |watch: &Watch| watch.first(index).map(|(offset, _)| offset).filter(|offset| *offset < end);
            while self.watch.as_ref().and_then(next).is_some()
                && (std::mem::take(&mut forces_first) || self.wait_of(index, horizon).is_none())
            {
                self.watch.iter_mut().for_each(|watch| watch.take(index, &mut left_out));
                has_taken = true;
            }
            let until = self.watch.as_ref().and_then(next);
            if until.is_some() && !has_taken {
                break;
            }
            let Queue { events, resume, .. } = &mut self.queues[index];
            let Some(mut held) = events.pop_front() else { break };
            let is_uncut = until.is_none() && left_out.is_empty() && held.is_whole();
            self.held_bytes -= if until.is_none() { held.bytes } else { 0 };
            let (event, summary) = if is_uncut {
                held.into_whole()
            } else {
                let part = held.cut(until.unwrap_or(u64::MAX), &left_out, resume.as_ref())?;
                if until.is_some() {
                    events.push_front(held);
                }
                part
            };
            out.push_back(self.release_event(index, event, summary));
        }
        Ok(())
    }

    /// `None` if the split's next record may go, or it has none.
    fn wait_of(&self, index: SplitIndex, horizon: Horizon) -> Option<Wait> {
        let watch = self.watch.as_ref()?;
        let held = self.queues[index].events.front()?;
        let (offset, stamp) = watch.first(index)?;
        let is_early = |time, horizon| time >= horizon && horizon < i64::MAX;
        if is_early(held.latest, horizon.read) || (held.is_rare(offset) && is_early(stamp.time, horizon.settled)) {
            return Some(Wait::Horizon);
        }
        watch.blocker(index).map(Wait::For)
    }

    fn release_event(&mut self, index: SplitIndex, event: Event, mut summary: Summary) -> Item {
        if event.hazard.is_some() {
            return Item::Event(Box::new(event), None);
        }
        self.queues[index].resume.clone_from(&event.end.resume);
        marks::note(&mut self.passed, &event.split, &summary, false);
        if let Some(watch) = self.watch.as_mut().filter(|watch| watch.remembered_keys() >= self.most_keys) {
            watch.forget_older_keys();
            self.passed_before.swap(0, 1);
            self.passed_before[0] = self.passed.clone();
        }
        let holding = self.queues.iter().filter(|queue| !event.steps.is_empty() && !queue.events.is_empty());
        summary.checked = holding.map(|queue| (queue.split.clone(), queue.checked())).collect();
        summary.overtaken = std::mem::take(&mut self.overtaken);
        Item::Event(Box::new(event), Some(Box::new(summary)))
    }

    /// Records wait for each other in a circle if their order cannot be told, if each has many rows, or if a connector
    /// has sent some of its log twice. One of them goes. Returns false if there is no such circle.
    fn break_deadlock(&mut self, horizon: Horizon, out: &mut VecDeque<Item>) -> Result<bool> {
        let Some(watch) = &self.watch else { return Ok(false) };
        let blocker =
            |index| if let Some(Wait::For(blocker)) = self.wait_of(index, horizon) { Some(blocker) } else { None };
        let blockers: Vec<_> = (0..self.queues.len()).map(blocker).collect();
        let follow = |index: SplitIndex| blockers[index].map(|blocker| blocker.split);
        let walk = |start| std::iter::successors(follow(start), |&index| follow(index)).take(blockers.len());
        let circle = (0..blockers.len()).filter(|&start| walk(start).any(|index| index == start));
        let firsts = circle.filter_map(|index| Some((index, watch.first(index)?, blockers[index]?)));
        // After a crash, a record that was overtaken shows as late only if its time is the earlier one.
        let first = firsts.max_by_key(|(_, (_, stamp), blocker)| (blocker.is_tie, stamp.time));
        let (Some((index, (offset, stamp), blocker)), Some(watch)) = (first, &mut self.watch) else { return Ok(false) };
        match if blocker.is_tie { Err(blocker) } else { watch.overtake(index) } {
            Ok(overtaken) => {
                for other in overtaken {
                    self.queues[other].events.iter_mut().for_each(|held| held.is_unchecked = true);
                    self.overtaken.push(self.queues[other].split.clone());
                }
            }
            Err(rival) => {
                let rival = RecordId { split: self.queues[rival.split].split.clone(), offset: rival.offset };
                out.push_back(self.late(index, offset, Cause::Tie(rival), stamp.time, None));
            }
        }
        self.release_split(index, horizon, true, out).map(|()| true)
    }
}
