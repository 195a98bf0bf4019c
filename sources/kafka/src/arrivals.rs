//! Remembers where a table's first message lies in topics that mix tables.
//!
//! Retention deletes the start of such a topic all the time, and a table that first appeared later loses nothing by
//! that. The notes are stored as extra cursors in the position of table discovery. Their stream names have a space, so
//! no topic can have the same name.

use anabranch_api::{Cursor, Position, Split};

/// Stands in for the table in a note that discovery has missed part of the topic, and so cannot tell that a table is
/// new.
const MISSED: &str = "";
/// Stands in for the topic in a note that the table has been seen before.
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

/// Notes that a newly seen table has no message before `earlier`, the offsets at which this round of discovery began.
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

/// Forgets the notes that lie before the partition's `start`. Retention has passed them, so they prove nothing any
/// more.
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
