//! A summary of what has been applied from each split, which tells whether a record comes too late.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Cause, Passage, Stamp};
use crate::{Cursor, Position, RecordId, Split};

/// Why a record's order against other splits matters.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// Its keys have all their changes in its own split.
    Home,
    /// Its keys may have changes in other splits.
    Displaced,
    /// It is one of two records that make up a change of key.
    Paired,
    /// It deletes a row's former key, which belongs to another split.
    Crossing,
    Truncate,
}

/// Each time is that of the latest such record.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Mark {
    #[serde(skip_serializing_if = "Option::is_none")]
    last: Option<Stamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    truncate: Option<Stamp>,
    /// Of a change of key.
    #[serde(skip_serializing_if = "Option::is_none")]
    crossing: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    displaced: Option<i64>,
    /// Of a record that was applied with no regard to the other splits, as a worker does.
    #[serde(skip_serializing_if = "Option::is_none")]
    alone: Option<i64>,
    /// The records before this offset were in hand when those of other splits were let through.
    #[serde(skip_serializing_if = "is_zero")]
    checked: u64,
    /// The records before this offset have been applied once, before the position was set back.
    #[serde(skip_serializing_if = "is_zero")]
    replayed: u64,
    /// While those are replayed, a changed key takes its values from the former key again.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    moves_again: bool,
    /// The user has put the cursor here.
    #[serde(skip_serializing_if = "is_zero")]
    chosen: u64,
    /// That of the last record's [key](super::Timing::key_forms).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_form: Option<u32>,
}

fn is_zero(offset: &u64) -> bool {
    *offset == 0
}

impl Mark {
    /// Without what no longer matters at the cursor `offset`.
    pub fn at(&self, offset: u64) -> Self {
        let ahead = |other: u64| if other > offset { other } else { 0 };
        Self { checked: ahead(self.checked), replayed: ahead(self.replayed), ..self.clone() }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Marks(pub BTreeMap<Split, Mark>);

impl Marks {
    pub fn checked(&self, split: &Split) -> u64 {
        self.0.get(split).map_or(0, |mark| mark.checked)
    }

    /// Whether even a record that is at home can come too late.
    pub fn has_strays(&self) -> bool {
        self.0.values().any(|mark| mark.truncate.is_some() || mark.crossing.or(mark.displaced).is_some())
    }

    pub fn note(&mut self, split: &Split, passage: &Passage, is_alone: bool) {
        for (split, offset) in passage.checked.iter().filter(|_| !is_alone) {
            let mark = self.0.entry(split.clone()).or_default();
            mark.checked = mark.checked.max(*offset);
        }
        for split in &passage.overtaken {
            self.0.entry(split.clone()).or_default().checked = 0;
        }
        let mark = self.0.entry(split.clone()).or_default();
        let Some(stamp) = passage.last else { return };
        let time = Some(stamp.time.max(mark.last.map_or(i64::MIN, |last| last.time)));
        // A connector that starts again repeats some of its log, which must not lower the mark.
        let furthest = mark.last.filter(|last| last.compare(&stamp).is_gt()).unwrap_or(stamp);
        mark.last = time.map(|time| Stamp { time, ..furthest });
        mark.key_form = passage.key_form.or(mark.key_form);
        mark.truncate = passage.truncate.or(mark.truncate);
        mark.crossing = mark.crossing.max(passage.crossing);
        mark.displaced = if passage.reach >= Reach::Displaced { time } else { mark.displaced };
        mark.alone = if is_alone { time } else { mark.alone };
    }

    /// Whether a record of `split` should have come before one that was applied from another. If so, also the time
    /// from which the splits must be read again.
    pub fn judge(&self, split: &Split, offset: u64, stamp: Stamp, reach: Reach) -> Option<(Cause, i64)> {
        let own_last = self.0.get(split).and_then(|mark| mark.last);
        let is_repeated = own_last.and_then(|last| stamp.compare_in_log(&last)).is_some_and(|order| order.is_le());
        let stamp = if is_repeated { Stamp::at(stamp.time) } else { stamp };
        let is_checked = offset < self.checked(split);
        let causes = self.0.iter().filter(|(other, _)| *other != split).filter_map(|(_, mark)| {
            let is_reached = |time: Option<i64>| Some(stamp.time) <= time;
            let is_passed = |time: Option<i64>| Some(stamp.time) < time;
            let precedes = |other: Option<Stamp>| other.filter(|other| stamp.compare(other).is_lt());
            let last_time = mark.last.map(|last| last.time);
            if let Some(truncate) = precedes(mark.truncate).filter(|_| !is_checked) {
                return Some((Cause::Truncate, stamp.time.min(truncate.time)));
            }
            let cause = match reach {
                Reach::Truncate if is_reached(mark.alone) || (!is_checked && precedes(mark.last).is_some()) => {
                    return Some((Cause::Truncate, stamp.earliest()));
                }
                Reach::Crossing if is_reached(mark.alone) => Cause::Keys,
                Reach::Displaced if is_reached(mark.alone) => Cause::Displaced,
                _ if is_checked => return None,
                Reach::Crossing if is_reached(last_time) => Cause::Keys,
                _ if is_reached(mark.crossing) => Cause::Keys,
                Reach::Displaced if is_passed(last_time) => Cause::Suspicion,
                _ if is_passed(mark.displaced) => Cause::Suspicion,
                _ => return None,
            };
            Some((cause, stamp.time))
        });
        causes.min()
    }
}

impl Position {
    /// For a place that the user has chosen instead of `before`. No late record makes the sink go back past it.
    pub fn mark_choice(&mut self, before: &Self) {
        let mark = |(split, cursor): (&Split, &Cursor)| {
            let unmoved = before.notes.marks.0.get(split).filter(|_| before.offset(split) == Some(cursor.offset));
            (split.clone(), unmoved.cloned().unwrap_or(Mark { chosen: cursor.offset, ..Mark::default() }))
        };
        self.notes.marks = Marks(self.cursors.iter().map(mark).collect());
    }

    /// A position without marks is from a program that kept none, and may have applied any record that exists by now.
    pub fn complete_marks(&mut self) {
        for (split, cursor) in &self.cursors {
            let last = (cursor.offset > 0).then(|| Stamp::at(Timestamp::now().as_millisecond()));
            self.notes.marks.0.entry(split.clone()).or_insert(Mark { last, ..Mark::default() });
        }
    }

    /// Comes before the cursor moves past the event.
    pub fn note_passage(&mut self, split: &Split, passage: &Passage, is_alone: bool) {
        if self.notes.marks.0.len() < self.cursors.len() {
            self.complete_marks();
        }
        self.notes.marks.note(split, passage, is_alone);
    }

    /// The time to go back to for a record of the time `since`. A truncate that is applied again needs all later rows.
    pub fn reaching_back(&self, since: i64) -> i64 {
        let truncates = self.notes.marks.0.values().filter_map(|mark| mark.truncate);
        truncates.filter(|truncate| truncate.time >= since).map(|truncate| truncate.earliest()).fold(since, i64::min)
    }

    /// Goes back to `cut`, which has each split's first record from the time `since` on. Returns whether it moved.
    pub fn set_back(&mut self, cut: &Position, since: i64) -> bool {
        let mut has_moved = false;
        self.complete_marks();
        for (split, cursor) in &mut self.cursors {
            let mark = self.notes.marks.0.entry(split.clone()).or_default();
            let earlier = cut.offset(split).map(|earlier| earlier.max(mark.chosen));
            if let Some(earlier) = earlier.filter(|earlier| *earlier < cursor.offset) {
                mark.replayed = mark.replayed.max(cursor.offset);
                *cursor = Cursor::at(earlier);
                has_moved = true;
            }
            let before = |time: Option<i64>| time.map(|time| time.min(since.saturating_sub(1)));
            *mark = Mark {
                last: mark
                    .last
                    .filter(|last| last.time < since)
                    .or(before(mark.last.map(|last| last.time)).map(Stamp::at)),
                truncate: mark.truncate.filter(|truncate| truncate.time < since),
                crossing: before(mark.crossing),
                displaced: before(mark.displaced),
                alone: before(mark.alone),
                checked: 0,
                moves_again: false,
                ..*mark
            };
        }
        has_moved
    }

    /// Whether the sink has had this record before its position was set back.
    pub fn is_replayed(&self, record: &RecordId) -> bool {
        self.notes.marks.0.get(&record.split).is_some_and(|mark| record.offset < mark.replayed)
    }

    /// Holds until the records that are being replayed have passed.
    pub fn move_rows_again(&mut self) {
        for (split, mark) in &mut self.notes.marks.0 {
            mark.moves_again = self.cursors.get(split).is_some_and(|cursor| cursor.offset < mark.replayed);
        }
    }

    pub fn moves_rows_again(&self) -> bool {
        self.notes.marks.0.values().any(|mark| mark.moves_again)
    }

    pub fn has_passed_a_truncate(&self, split: &Split) -> bool {
        self.notes.marks.0.get(split).is_some_and(|mark| mark.truncate.is_some())
    }
}
