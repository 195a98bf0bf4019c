//! Detects that compaction may have removed a delete before it was read.
//!
//! A tombstone stays for `delete.retention.ms` after it reached Kafka, and for as long after compaction removed the row
//! that it deletes. So a gap in the offsets cannot harm a sink that was caught up with the partition within that time.
//! Nor can it harm a sink that began within that time: if it has read the row, the tombstone is still there.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use anabranch_api::{Error, Hazard, Position, ReadRequest, Result, Split, TableRead, TableSpec};
use anabranch_formats::{Chunk, Feeder, Message, Route};
use jiff::{SignedDuration, Timestamp};

use crate::{policy::Policy, resume::Resume, settings::Settings, topics::place};

/// A new sink has at least this long for its first read. It is the default pause between two rounds of a broker's
/// cleaner, which needs two to remove a tombstone.
const LEAST_TIME_TO_LOAD: Duration = Duration::from_secs(15);
/// The end of a partition is noted this many times within the life of a tombstone.
const SAMPLES_PER_LIFE: u32 = 16;
const MAX_SAMPLES: usize = 256;

/// Follows one partition of a compacted topic through a read.
pub(crate) struct Tombstones {
    pub(crate) policy: Policy,
    /// The [`Resume::caught_up_at`] of the offset that the read has reached.
    caught_up_at: Option<Timestamp>,
    /// The same time for offsets that the read has yet to reach.
    ahead: BTreeMap<u64, Timestamp>,
    sampled_at: Option<Timestamp>,
}

impl Tombstones {
    pub(crate) fn new(split: &Split, policy: Policy, reads: &[TableRead]) -> Self {
        let mut new = Self { policy, caught_up_at: None, ahead: BTreeMap::new(), sampled_at: None };
        let positions = reads.iter().flat_map(|read| [&read.from, &read.furthest]);
        for cursor in positions.filter_map(|position| position.cursors.get(split)) {
            if let Some(time) = Resume::in_cursor(cursor).caught_up_at {
                new.note(cursor.offset, time);
            }
        }
        new
    }

    fn life(&self) -> Duration {
        self.policy.tombstone_life.unwrap_or_default()
    }

    /// How often the end of the partition should be noted.
    pub(crate) fn sample_period(&self) -> Duration {
        self.life() / SAMPLES_PER_LIFE
    }

    /// Records that at `time` the partition had no message from `end` on.
    pub(crate) fn sample(&mut self, end: u64, time: Timestamp) {
        let is_due = self.sampled_at.is_none_or(|last| !is_within(last, time, self.sample_period()));
        if is_due && self.ahead.len() < MAX_SAMPLES {
            self.sampled_at = Some(time);
            self.note(end, time);
        }
    }

    fn note(&mut self, offset: u64, time: Timestamp) {
        let known = self.ahead.entry(offset).or_insert(time);
        *known = time.max(*known);
    }

    /// Moves on to `offset`, and gives its [`Resume::caught_up_at`].
    pub(crate) fn reach(&mut self, offset: u64) -> Option<Timestamp> {
        while let Some(first) = self.ahead.first_entry().filter(|first| *first.key() <= offset) {
            self.caught_up_at = self.caught_up_at.max(Some(first.remove()));
        }
        self.caught_up_at
    }

    /// Every later message reached Kafka after this one was produced, so its timestamp counts as a time of being caught
    /// up. A timestamp in the future cannot be when it was produced, and is ignored.
    fn pass(&mut self, message: &Message<'_>, now: Timestamp) {
        let made_at = message.timestamp.and_then(|millis| Timestamp::from_millisecond(millis).ok());
        self.caught_up_at = self.caught_up_at.max(made_at.filter(|time| *time <= now));
    }

    /// Sends the hazards of a chunk, whose new messages start at the offset `next`. May block.
    pub(crate) fn check(
        &mut self,
        settings: &Settings,
        request: &ReadRequest,
        feeder: &Feeder,
        chunk: &Chunk,
        removed: &[Range<u64>],
        mut next: u64,
    ) -> Result<()> {
        let now = Timestamp::now();
        let mut gaps = Vec::new();
        for message in chunk.messages() {
            if message.offset > next {
                let tombstone = Some(message).filter(|message| message.value.is_none());
                gaps.push((next..message.offset, self.reach(next), tombstone));
            }
            self.pass(&message, now);
            next = next.max(message.offset + 1);
        }
        if chunk.end.offset > next {
            gaps.push((next..chunk.end.offset, self.reach(next), None));
        }
        // Other gaps hold only transaction markers and aborted messages.
        gaps.retain(|(gap, ..)| {
            let first_after_start = removed.get(removed.partition_point(|offsets| offsets.end <= gap.start));
            first_after_start.is_some_and(|offsets| offsets.start < gap.end)
        });
        let reads = request.tables.iter().filter(|read| !gaps.is_empty() && chunk.route.tables().contains(&read.id));
        for read in reads.filter(|read| takes_deletes(&request.specs[read.id], read)) {
            let mut removals = Vec::new();
            for (offsets, caught_up_at, tombstone) in &gaps {
                let mixed = matches!(chunk.route, Route::ByMessage(_)).then_some(&*chunk.split.stream);
                let is_orphan =
                    |tombstone| settings.decoding.needs_delete_event(tombstone, &request.specs[read.id], mixed);
                let took_delete_event = tombstone.as_ref().map_or(Ok(false), is_orphan)?;
                let removal = Removal { offsets: offsets.clone(), caught_up_at: *caught_up_at, took_delete_event };
                // The read starts where its slowest sink is, so what does not harm that start harms no sink.
                if removal.harms(&read.from, &chunk.split, self.life(), now) {
                    removals.push(removal);
                }
            }
            if !removals.is_empty() {
                let hazard = LostDeletes { split: chunk.split.clone(), policy: self.policy, now, removals };
                feeder.send_hazard(read.id, &chunk.split, hazard);
            }
        }
        Ok(())
    }
}

/// A table that appends every message has no row for a tombstone to delete.
fn takes_deletes(table: &TableSpec, read: &TableRead) -> bool {
    let is_offset = |column| table.metadata.get(column).is_some_and(|fact| fact == "offset");
    read.needs_key && !table.key.is_empty() && !table.key.iter().any(is_offset)
}

fn is_within(earlier: Timestamp, later: Timestamp, span: Duration) -> bool {
    later.duration_since(earlier) < SignedDuration::try_from(span).unwrap_or(SignedDuration::MAX)
}

/// Offsets that hold no message.
#[derive(Debug)]
struct Removal {
    offsets: Range<u64>,
    /// The [`Resume::caught_up_at`] of the first of these offsets.
    caught_up_at: Option<Timestamp>,
    /// A tombstone follows that cannot delete its row without the event before it.
    took_delete_event: bool,
}

impl Removal {
    fn harms(&self, position: &Position, split: &Split, life: Duration, now: Timestamp) -> bool {
        let cursor = position.cursors.get(split);
        if cursor.is_some_and(|cursor| cursor.offset >= self.offsets.end) {
            return false;
        }
        let is_in_first_load = position.began.is_some_and(|began| {
            self.caught_up_at < Some(began) && is_within(began, now, life.max(LEAST_TIME_TO_LOAD))
        });
        let was_caught_up = self.caught_up_at.is_some_and(|time| is_within(time, now, life));
        !is_in_first_load && (self.took_delete_event || !was_caught_up)
    }
}

#[derive(Debug)]
struct LostDeletes {
    split: Split,
    policy: Policy,
    now: Timestamp,
    removals: Vec<Removal>,
}

impl Hazard for LostDeletes {
    fn harm(&self, position: &Position) -> Option<Error> {
        let life = self.policy.tombstone_life.unwrap_or_default();
        let removal = self.removals.iter().find(|removal| removal.harms(position, &self.split, life, self.now))?;
        let place = place(&self.split);
        let Range { start, end } = &removal.offsets;
        let cause = if removal.took_delete_event {
            format!("the tombstone at {end} does not name its row without the delete event that was among them")
        } else {
            let assumed = if self.policy.is_withheld { ", which the job may not see and takes to be" } else { "," };
            let life = SignedDuration::try_from(life).unwrap_or(SignedDuration::MAX);
            format!("the sink has been behind for longer than `delete.retention.ms`{assumed} {life:#}")
        };
        let error = Error::failed(format!(
            "{place}: deletes may be lost, since compaction removed offsets {start} to {} before they were read, \
             and {cause}",
            end - 1
        ));
        let repair = "for this sink and table, run `anabranch seek --to earliest`, `anabranch run --once` and then \
                    `anabranch verify --repair`, which deletes the rows that the topic no longer has";
        // If the first load outlasted the tombstones, a second one would too, so their retention must be raised first.
        let first = if removal.caught_up_at < position.began {
            let allow = if self.policy.is_withheld { ", and allow the job `DescribeConfigs`" } else { "" };
            format!(
                "first raise the topic's `delete.retention.ms` above the time that a whole read takes{allow}; then, "
            )
        } else {
            String::new()
        };
        let last = match self.policy.deletes {
            true => "; if retention has deleted the topic's start, load a new table from a fresh snapshot",
            false => "",
        };
        Some(error.with_hint(format!("{first}{repair}{last}")))
    }
}

#[cfg(test)]
mod tests {
    use anabranch_api::Cursor;

    use super::*;

    #[test]
    fn a_removal_harms_a_sink_that_neither_began_nor_was_caught_up_within_a_tombstones_life() {
        let split = Split { stream: "t".into(), partition: 0 };
        let hour = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        for (offset, began, caught_up_at, took_delete_event, is_harmed) in [
            (5, Some(1), Some(90), false, false),
            (5, Some(1), Some(70), false, true),
            (8, Some(1), Some(70), false, false),
            (5, Some(90), Some(2), false, false),
            (5, Some(70), Some(2), false, true),
            (5, None, None, false, true),
            (5, None, Some(90), false, false),
            (5, Some(80), Some(90), true, true),
            (5, Some(90), Some(2), true, false),
        ] {
            let position =
                Position { began: began.map(hour), ..Position::new(None, [(split.clone(), Cursor::at(offset))]) };
            let removal = Removal { offsets: 6..8, caught_up_at: caught_up_at.map(hour), took_delete_event };
            let harms = removal.harms(&position, &split, Duration::from_secs(24 * 3600), hour(100));
            assert_eq!(harms, is_harmed, "{position:?} at {removal:?}");
        }
    }

    #[test]
    fn a_first_load_that_outlasts_tombstones_is_told_to_keep_them_longer() {
        let split = Split { stream: "t".into(), partition: 0 };
        let hour = |hour: i64| Timestamp::from_second(hour * 3600).unwrap();
        let hint = |began, caught_up_at, life_hours: u64| {
            let life = Duration::from_secs(life_hours * 3600);
            let policy = Policy { tombstone_life: Some(life), deletes: false, retention: None, is_withheld: false };
            let removals =
                vec![Removal { offsets: 6..8, caught_up_at: Some(hour(caught_up_at)), took_delete_event: false }];
            let hazard = LostDeletes { split: split.clone(), policy, now: hour(100), removals };
            let error = hazard.harm(&Position { began: Some(hour(began)), ..Position::default() })?;
            error.hint().map(str::to_owned)
        };
        assert!(hint(70, 2, 24).unwrap().starts_with("first raise the topic's `delete.retention.ms`"));
        assert_eq!(hint(70, 2, 48), None);
        assert!(hint(1, 70, 24).unwrap().starts_with("for this sink and table, run `anabranch seek"));
    }
}
