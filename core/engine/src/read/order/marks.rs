//! Keeps the watermarks of what has been applied from each split, and tells by them whether a record is late.

use std::collections::BTreeMap;

use anabranch_api::{Cursor, Mark, Position, RecordId, Split, order::Stamp};
use jiff::Timestamp;

use super::{
    compare::StampOrder,
    item::{Cause, Reach, Summary},
};

pub(super) type Marks = BTreeMap<Split, Mark>;

/// Returns the offset before which no record of `split` can be late.
pub(super) fn checked(marks: &Marks, split: &Split) -> u64 {
    marks.get(split).map_or(0, |mark| mark.checked)
}

/// Whether a record that concerns other splits has been applied. After that, even an ordinary record can be late.
pub(super) fn has_strays(marks: &Marks) -> bool {
    marks.values().any(|mark| mark.truncate.is_some() || mark.crossing.or(mark.displaced).is_some())
}

/// Adds an event to the marks. `is_alone` says that its lane has only some of the splits.
pub(super) fn note(marks: &mut Marks, split: &Split, summary: &Summary, is_alone: bool) {
    for (split, offset) in summary.checked.iter().filter(|_| !is_alone) {
        let mark = marks.entry(split.clone()).or_default();
        mark.checked = mark.checked.max(*offset);
    }
    for split in &summary.overtaken {
        marks.entry(split.clone()).or_default().checked = 0;
    }
    let mark = marks.entry(split.clone()).or_default();
    let Some(stamp) = summary.last else { return };
    let time = Some(stamp.time.max(mark.last.map_or(i64::MIN, |last| last.time)));
    // A connector that starts again repeats some of its log, which must not lower the mark.
    let furthest = mark.last.filter(|last| last.compare(&stamp).is_gt()).unwrap_or(stamp);
    mark.last = time.map(|time| Stamp { time, ..furthest });
    mark.key_form = summary.key_form.or(mark.key_form);
    mark.truncate = summary.truncate.or(mark.truncate);
    mark.crossing = mark.crossing.max(summary.crossing);
    mark.displaced = if summary.reach >= Reach::Displaced { time } else { mark.displaced };
    mark.alone = if is_alone { time } else { mark.alone };
}

/// Whether a record of `split` should have come before one that was applied from another. If so, also the time
/// from which the splits must be read again.
pub(super) fn judge(marks: &Marks, split: &Split, offset: u64, stamp: Stamp, reach: Reach) -> Option<(Cause, i64)> {
    let own_last = marks.get(split).and_then(|mark| mark.last);
    let is_repeated = own_last.and_then(|last| stamp.compare_in_log(&last)).is_some_and(|order| order.is_le());
    let stamp = if is_repeated { Stamp::at(stamp.time) } else { stamp };
    let is_checked = offset < checked(marks, split);
    let causes = marks.iter().filter(|(other, _)| *other != split).filter_map(|(_, mark)| {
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

/// Reads and changes the marks of a [`Position`].
pub(crate) trait Marked {
    /// Notes that the user has chosen this position instead of `before`. No late record makes the sink go back past it.
    fn mark_choice(&mut self, before: &Self);

    /// Gives a mark to each split that has none. Such a position was stored by a release that kept no marks, so any
    /// record that exists by now may have been applied.
    fn complete_marks(&mut self);

    /// Adds an event to the marks. It must be called before the cursor moves past the event.
    fn note_event(&mut self, split: &Split, summary: &Summary, is_alone: bool);

    /// Returns the time to go back to for a late record of the time `since`. That is earlier if a truncate would be
    /// applied again, since the truncate must be followed by all rows that came after it.
    fn reaching_back(&self, since: i64) -> i64;

    /// Goes back to `cut`, which has each split's first record from the time `since` on. Returns whether it moved.
    fn set_back(&mut self, cut: &Position, since: i64) -> bool;

    /// Whether the sink had this record before its position was set back.
    fn is_replayed(&self, record: &RecordId) -> bool;

    /// Makes changed keys take their values from the former key again, until the replayed records have passed.
    fn move_rows_again(&mut self);

    fn moves_rows_again(&self) -> bool;

    fn has_passed_a_truncate(&self, split: &Split) -> bool;
}

impl Marked for Position {
    fn mark_choice(&mut self, before: &Self) {
        let mark = |(split, cursor): (&Split, &Cursor)| {
            let unmoved = before.notes.marks.get(split).filter(|_| before.offset(split) == Some(cursor.offset));
            (split.clone(), unmoved.cloned().unwrap_or(Mark { chosen: cursor.offset, ..Mark::default() }))
        };
        self.notes.marks = self.cursors.iter().map(mark).collect();
    }

    fn complete_marks(&mut self) {
        for (split, cursor) in &self.cursors {
            let last = (cursor.offset > 0).then(|| Stamp::at(Timestamp::now().as_millisecond()));
            self.notes.marks.entry(split.clone()).or_insert(Mark { last, ..Mark::default() });
        }
    }

    fn note_event(&mut self, split: &Split, summary: &Summary, is_alone: bool) {
        if self.notes.marks.len() < self.cursors.len() {
            self.complete_marks();
        }
        note(&mut self.notes.marks, split, summary, is_alone);
    }

    fn reaching_back(&self, since: i64) -> i64 {
        let truncates = self.notes.marks.values().filter_map(|mark| mark.truncate);
        truncates.filter(|truncate| truncate.time >= since).map(|truncate| truncate.earliest()).fold(since, i64::min)
    }

    fn set_back(&mut self, cut: &Position, since: i64) -> bool {
        let mut has_moved = false;
        self.complete_marks();
        for (split, cursor) in self.cursors.iter_mut() {
            let mark = self.notes.marks.entry(split.clone()).or_default();
            let earlier = cut.offset(split).map(|earlier| earlier.max(mark.chosen));
            if let Some(earlier) = earlier.filter(|earlier| *earlier < cursor.offset) {
                mark.replayed = mark.replayed.max(cursor.offset);
                *cursor = Cursor::at(earlier);
                has_moved = true;
            }
            let before = |time: Option<i64>| time.map(|time| time.min(since.saturating_sub(1)));
            let before_since = before(mark.last.map(|last| last.time)).map(Stamp::at);
            *mark = Mark {
                last: mark.last.filter(|last| last.time < since).or(before_since),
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

    fn is_replayed(&self, record: &RecordId) -> bool {
        self.notes.marks.get(&record.split).is_some_and(|mark| record.offset < mark.replayed)
    }

    fn move_rows_again(&mut self) {
        for (split, mark) in &mut self.notes.marks {
            mark.moves_again = self.cursors.get(split).is_some_and(|cursor| cursor.offset < mark.replayed);
        }
    }

    fn moves_rows_again(&self) -> bool {
        self.notes.marks.values().any(|mark| mark.moves_again)
    }

    fn has_passed_a_truncate(&self, split: &Split) -> bool {
        self.notes.marks.get(split).is_some_and(|mark| mark.truncate.is_some())
    }
}
