//! An event that is held until the other splits have caught up with it. It may be released in parts.

use anabranch_api::{
    ChangeBatch, Cursor, Event, Op, Result, Step, TableChange,
    order::{Stamp, Timing},
};

use super::{
    item::{Reach, Summary},
    watch::RowIndex,
};

pub(super) struct Held {
    pub(super) event: Event,
    /// `None` for an event without records, which only keeps its place in its split.
    pub(super) timing: Option<Timing>,
    /// The records before this offset have been released.
    pub(super) from: u64,
    /// The latest time in its split, up to its last record.
    pub(super) latest: i64,
    /// Its truncates and changes of key, by offset. They concern other splits more than the rest of its records do.
    pub(super) rare: Vec<(u64, Reach)>,
    /// Its records must be judged anew if the read starts again.
    pub(super) is_unchecked: bool,
    pub(super) bytes: usize,
    /// The latest time in its split before it.
    floor: i64,
}

impl Held {
    pub(super) fn new(event: Event, timing: Option<Timing>, floor: i64) -> Self {
        let timing = timing.filter(|timing| !timing.times.is_empty() && !event.steps.is_empty());
        let times = timing.as_ref().map_or(&[][..], |timing| &timing.times);
        let timing_bytes = timing.as_ref().map_or(0, |timing| timing.stamps.size_bytes()) + size_of_val(times);
        Self {
            from: times.first().map_or(0, |(offset, _)| *offset),
            latest: times.iter().map(|(_, time)| *time).fold(floor, i64::max),
            rare: rare_records(&event),
            is_unchecked: false,
            bytes: event.size_bytes() + timing_bytes,
            floor,
            event,
            timing,
        }
    }

    /// Returns the reach of its records that are neither a truncate nor a change of key.
    pub(super) fn usual_reach(&self) -> Reach {
        if self.timing.as_ref().is_some_and(|timing| timing.is_displaced) { Reach::Displaced } else { Reach::Home }
    }

    /// Whether any of its records concerns another split.
    pub(super) fn is_stray(&self) -> bool {
        !self.rare.is_empty() || self.usual_reach() > Reach::Home
    }

    pub(super) fn is_rare(&self, offset: u64) -> bool {
        self.rare.binary_search_by_key(&offset, |(offset, _)| *offset).is_ok()
    }

    /// Whether none of its records has been released.
    pub(super) fn is_whole(&self) -> bool {
        self.first_from(0).is_none_or(|first| first == self.from)
    }

    /// The offset of its first record from `offset` on.
    pub(super) fn first_from(&self, offset: u64) -> Option<u64> {
        let times = &self.timing.as_ref()?.times;
        times.get(times.partition_point(|(other, _)| *other < offset)).map(|(offset, _)| *offset)
    }

    /// Of its records from `offset` on, the one with the lowest time, if an earlier one of its split has a higher time.
    pub(super) fn straggler(&self, offset: u64) -> Option<(u64, Stamp)> {
        let times = &self.timing.as_ref()?.times;
        let rest = &times[times.partition_point(|(other, _)| *other < offset)..];
        let (offset, time) = *rest.iter().min_by_key(|(_, time)| *time)?;
        (time < self.floor.max(rest[0].1)).then(|| (offset, Stamp::at(time)))
    }

    /// Returns a record's stamp. Its time is raised to that of earlier events of its split, since those are applied
    /// first in any case.
    pub(super) fn stamp(&self, offset: u64) -> Option<Stamp> {
        let (stamp, _) = self.timing.as_ref()?.stamps.get(offset);
        Some(Stamp { time: stamp.time.max(self.floor), ..stamp })
    }

    /// Cuts off the remaining records before `until` as an event, without the rows in `left_out`. `resume` comes from
    /// the cursor before them.
    pub(super) fn cut(
        &mut self,
        until: u64,
        left_out: &[RowIndex],
        resume: Option<&String>,
    ) -> Result<(Event, Summary)> {
        let from = std::mem::replace(&mut self.from, until);
        let mut steps = Vec::new();
        for (index, step) in self.event.steps.iter().enumerate() {
            let kept = match step {
                Step::Rows(batch) if left_out.iter().any(|(step, _)| *step == index) => {
                    let mut keep = vec![true; batch.len()];
                    left_out.iter().filter(|(step, _)| *step == index).for_each(|(_, row)| keep[*row] = false);
                    Step::Rows(batch.filter(&keep)?).between(from, until)
                }
                step => step.between(from, until),
            };
            steps.extend(kept);
        }
        let end = match until < self.event.end.offset {
            true => Cursor { offset: until, resume: resume.cloned() },
            false => self.event.end.clone(),
        };
        let rest = std::mem::take(&mut self.event.steps);
        let event = Event { steps, end, ..self.event.clone() };
        self.event.steps = rest;
        Ok((event, self.summary(from..until)))
    }

    /// Releases an event from which nothing has been cut.
    pub(super) fn into_whole(self) -> (Event, Summary) {
        let summary = self.summary(self.from..u64::MAX);
        (self.event, summary)
    }

    fn summary(&self, offsets: std::ops::Range<u64>) -> Summary {
        let times = self.timing.as_ref().map_or(&[][..], |timing| &timing.times);
        let last = times[..times.partition_point(|(offset, _)| *offset < offsets.end)].last();
        let rare = || self.rare.iter().filter(|(offset, _)| offsets.contains(offset));
        let last_rare = |is_truncate| {
            let (offset, _) = rare().rfind(|(_, reach)| (*reach == Reach::Truncate) == is_truncate)?;
            self.stamp(*offset)
        };
        Summary {
            last: last.and_then(|(offset, _)| self.stamp(*offset)),
            reach: rare().map(|(_, reach)| *reach).fold(self.usual_reach(), Reach::max),
            crossing: last_rare(false).map(|stamp| stamp.time),
            truncate: last_rare(true),
            checked: Vec::new(),
            overtaken: Vec::new(),
            key_form: self.timing.as_ref().and_then(|timing| timing.key_forms).map(|[_, last]| last),
        }
    }
}

fn rare_records(event: &Event) -> Vec<(u64, Reach)> {
    let mut rare = Vec::new();
    for step in &event.steps {
        match step {
            Step::Rows(batch) => rare.extend(key_changes(batch)),
            Step::Table { offset, change: TableChange::Truncated } => rare.push((*offset, Reach::Truncate)),
            _ => {}
        }
    }
    rare.sort_unstable_by_key(|&(offset, reach)| (offset, std::cmp::Reverse(reach)));
    rare.dedup_by_key(|(offset, _)| *offset);
    rare
}

fn key_changes(batch: &ChangeBatch) -> impl Iterator<Item = (u64, Reach)> {
    let moved = batch.moved.iter().map(|&row| (batch.offsets[row], Reach::Paired));
    let changed = (0..batch.len()).filter(|&row| batch.changes_key(row)).map(|row| {
        let reach = if batch.ops[row + 1] == Op::Delete { Reach::Crossing } else { Reach::Paired };
        (batch.offsets[row], reach)
    });
    moved.chain(changed)
}
