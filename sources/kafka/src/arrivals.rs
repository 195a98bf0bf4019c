//! Remembers where a table's first message lies in topics that mix tables.
//!
//! Retention deletes the start of such a topic all the time, and that takes nothing from a table that came later. The
//! notes are cursors among those of the search, under names that no topic can have.

use anabranch_api::{Cursor, Position, Split};

/// In place of a table: the search has missed some of the topic, so it cannot tell that a table is new.
const MISSED: &str = "";
/// In place of a topic: the table has been met.
const MET: &str = "";

fn note(topic: &str, table: &str, partition: u32) -> Split {
    Split { stream: format!("{topic} {table}").into(), partition }
}

pub(crate) fn is_note(split: &Split) -> bool {
    split.stream.contains(' ')
}

pub(crate) fn note_missed(scanned: &mut Position, split: &Split) {
    scanned.cursors.insert(note(&split.stream, MISSED, split.partition), Cursor::default());
}

/// Notes that a table has no message before `earlier`, where the search stood when this look began.
pub(crate) fn note_arrival<'a>(scanned: &mut Position, earlier: impl Iterator<Item = (&'a Split, u64)>, table: &str) {
    if scanned.cursors.insert(note(MET, table, 0), Cursor::default()).is_some() {
        return;
    }
    for (Split { stream, partition }, offset) in earlier {
        if offset > 0 && !scanned.cursors.contains_key(&note(stream, MISSED, *partition)) {
            scanned.cursors.insert(note(stream, table, *partition), Cursor::at(offset));
        }
    }
}

/// Forgets the arrivals in a partition that retention has passed, since they excuse nothing any more.
pub(crate) fn forget_before(scanned: &mut Position, split: &Split, start: u64) {
    let prefix = note(&split.stream, "", 0).stream;
    scanned.cursors.retain(|other, cursor| {
        let is_arrival = other.stream.strip_prefix(&*prefix).is_some_and(|table| table != MISSED);
        !is_arrival || other.partition != split.partition || cursor.offset >= start
    });
}

/// The offset before which a partition is known to have had nothing of the table.
pub(crate) fn first_offset(scanned: &Position, split: &Split, table: &str) -> u64 {
    scanned.offset(&note(&split.stream, table, split.partition)).unwrap_or(0)
}
