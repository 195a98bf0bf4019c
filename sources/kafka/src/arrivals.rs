//! Remembers where a table's first message lies in topics that mix tables.
//!
//! A table that appeared later need not read what came before, and loses nothing when retention deletes that. The notes
//! are stored as extra cursors in the position of table discovery. Their stream names have a space, so no topic can
//! have the same name.

use std::ops::Range;

use anabranch_api::{Cursor, Position, Split, TableSpec};

use crate::{fingerprint::Fingerprint, resume::Resume};

/// Stands in for the table in a note that discovery has missed part of the topic, and so cannot tell that a table is
/// new.
const MISSED: &str = "";
/// Stands in for the topic in a note that the table has been seen before.
const MET: &str = "";
/// Starts the name of a *doubt*: offsets that may concern a table although they have no row of it.
const DOUBT: &str = "? ";
/// Stands in for the table in a doubt that concerns all.
pub(crate) const ANY_TABLE: &str = "";
/// With this many, further doubts count for all tables, since statements may name tables without end.
const MAX_DOUBTS: usize = 1000;
/// Starts the name of a *witness*: a message by which the next round knows that the topic was not recreated.
const WITNESS: &str = "= ";

fn note(topic: &str, table: &str, partition: u32) -> Split {
    Split { stream: format!("{topic} {table}").into(), partition }
}

fn doubt(split: &Split, table: &str) -> Split {
    note(&format!("{DOUBT}{}", split.stream), &table.to_lowercase(), split.partition)
}

fn witness_note(split: &Split) -> Split {
    Split { stream: format!("{WITNESS}{}", split.stream).into(), partition: split.partition }
}

pub(crate) fn is_note(split: &Split) -> bool {
    split.stream.contains(' ')
}

pub(crate) fn note_missed(scanned: &mut Position, split: &Split) {
    scanned.cursors.insert(note(&split.stream, MISSED, split.partition), Cursor::default());
}

/// Notes that the tables with this name may have had messages anywhere so far. Returns whether that is news.
pub(crate) fn note_met(scanned: &mut Position, table: &str) -> bool {
    scanned.cursors.insert(note(MET, table, 0), Cursor::default()).is_none()
}

/// Notes that a newly seen table has no message before `earlier`, the offsets at which this round of discovery began.
pub(crate) fn note_arrival<'a>(scanned: &mut Position, earlier: impl Iterator<Item = (&'a Split, u64)>, table: &str) {
    if !note_met(scanned, table) || has_met_namesake(scanned, table) {
        return;
    }
    for (Split { stream, partition }, offset) in earlier.filter(|(_, offset)| *offset > 0) {
        scanned.cursors.insert(note(stream, table, *partition), Cursor::at(offset));
    }
}

/// Whether a name that was met before may stand for this table, or this name for that one.
fn has_met_namesake(scanned: &Position, table: &str) -> bool {
    let stands_for = |from: &str, name: &str| TableSpec::new(from, &[]).is_fed_by(name);
    let notes = scanned.cursors.range(note(MET, "", 0)..);
    let mut met = notes.map_while(|(note, _)| note.stream.strip_prefix(' '));
    met.any(|other| other != table && (stands_for(other, table) || stands_for(table, other)))
}

/// Notes offsets that the tables with this last name part must read, even if their first row comes later.
pub(crate) fn note_doubt(scanned: &mut Position, split: &Split, table: &str, offsets: Range<u64>) {
    let doubts = scanned.cursors.range(Split { stream: DOUBT.into(), partition: 0 }..);
    let is_full = doubts.take_while(|(note, _)| note.stream.starts_with(DOUBT)).count() >= MAX_DOUBTS;
    let table = if table == ANY_TABLE || is_full { ANY_TABLE } else { table };
    let known = doubted(scanned, split, table).unwrap_or(offsets.clone());
    let first = known.start.min(offsets.start);
    let cursor = Cursor { offset: known.end.max(offsets.end), resume: Some(first.to_string()) };
    scanned.cursors.insert(doubt(split, table), cursor);
}

fn doubted(scanned: &Position, split: &Split, table: &str) -> Option<Range<u64>> {
    let Cursor { offset, resume } = scanned.cursors.get(&doubt(split, table))?;
    Some(resume.as_ref().and_then(|first| first.parse().ok()).unwrap_or(0)..*offset)
}

/// Makes the message that `cursor` has a fingerprint of the witness of all that has been searched in the partition.
pub(crate) fn note_witness(scanned: &mut Position, split: &Split, cursor: &Cursor) {
    let earlier = scanned.cursors.get(&witness_note(split));
    let fingerprint = [cursor].into_iter().chain(earlier).find_map(|cursor| Resume::in_cursor(cursor).fingerprint);
    if let Some(searched) = scanned.offset(split).filter(|_| fingerprint.is_some()) {
        scanned.cursors.insert(witness_note(split), Resume::new(fingerprint).cursor(searched));
    }
}

/// `None` if a release that takes no such notes has searched on since.
pub(crate) fn witness(scanned: &Position, split: &Split) -> Option<Fingerprint> {
    let note = scanned.cursors.get(&witness_note(split)).filter(|note| Some(note.offset) == scanned.offset(split))?;
    Resume::in_cursor(note).fingerprint
}

/// Forgets the doubts and the witnesses of the topics that have turned out not to mix tables.
pub(crate) fn forget_unmixed(scanned: &mut Position, is_unmixed: impl Fn(&str) -> bool) {
    scanned.cursors.retain(|note, _| {
        let rest = note.stream.strip_prefix(DOUBT).or_else(|| note.stream.strip_prefix(WITNESS));
        !rest.and_then(|rest| rest.split(' ').next()).is_some_and(&is_unmixed)
    });
}

/// Forgets the notes that lie before the partition's `start`. Retention has passed them, so they prove nothing any
/// more.
pub(crate) fn forget_before(scanned: &mut Position, split: &Split, start: u64) {
    let arrivals = note(&split.stream, "", 0).stream;
    let doubts = doubt(split, "").stream;
    scanned.cursors.retain(|other, cursor| {
        let is_arrival = other.stream.strip_prefix(&*arrivals).is_some_and(|table| table != MISSED);
        let is_doubt = other.stream.starts_with(&*doubts);
        let is_passed = (is_arrival && cursor.offset < start) || (is_doubt && cursor.offset <= start);
        other.partition != split.partition || !is_passed
    });
}

fn arrival(scanned: &Position, split: &Split, table: &str) -> u64 {
    scanned.offset(&note(&split.stream, table, split.partition)).unwrap_or(0)
}

/// The offset before which a partition is known to have had no row of the table, not even among its deleted messages.
pub(crate) fn first_offset(scanned: &Position, split: &Split, table: &str) -> u64 {
    let has_missed = scanned.cursors.contains_key(&note(&split.stream, MISSED, split.partition));
    if has_missed { 0 } else { arrival(scanned, split, table) }
}

/// The offset before which a partition holds nothing that concerns the table.
pub(crate) fn first_needed(scanned: &Position, split: &Split, table: &str) -> u64 {
    // The table's own name may have dots too.
    let last_parts = table.match_indices('.').map(|(dot, _)| &table[dot + 1..]);
    let doubts = last_parts.chain([table, ANY_TABLE]).filter_map(|name| doubted(scanned, split, name));
    doubts.map(|offsets| offsets.start).fold(arrival(scanned, split, table), u64::min)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn split() -> Split {
        Split { stream: "all".into(), partition: 0 }
    }

    fn arrive(scanned: &mut Position, table: &str, offset: u64) -> u64 {
        note_arrival(scanned, [(&split(), offset)].into_iter(), table);
        first_needed(scanned, &split(), table)
    }

    #[test]
    fn only_the_first_sight_of_a_name_is_an_arrival() {
        let mut scanned = Position::default();
        note_met(&mut scanned, "listed");
        note_met(&mut scanned, "part-*");
        assert_eq!([arrive(&mut scanned, "db.a", 5), arrive(&mut scanned, "db.a", 9)], [5, 5]);
        assert_eq!(["db.listed", "db.part-1", "a"].map(|table| arrive(&mut scanned, table, 9)), [0; 3]);
    }

    #[test]
    fn a_doubt_holds_its_tables_back_until_retention_has_passed_it() {
        let mut scanned = Position::default();
        note_doubt(&mut scanned, &split(), "Renamed", 3..4);
        note_doubt(&mut scanned, &split(), ANY_TABLE, 6..7);
        note_doubt(&mut scanned, &split(), ANY_TABLE, 8..9);
        assert_eq!([arrive(&mut scanned, "db.renamed", 20), arrive(&mut scanned, "db.other", 20)], [3, 6]);
        for (start, needed) in [(8, 6), (9, 20)] {
            forget_before(&mut scanned, &split(), start);
            assert_eq!(first_needed(&scanned, &split(), "db.renamed"), needed);
        }
    }

    #[test]
    fn a_witness_vouches_only_for_what_was_searched_with_it() {
        let fingerprint = Some(Fingerprint { offset: 4, checksum: 1 });
        let mut scanned = Position::new(None, [(split(), Cursor::at(5))]);
        note_witness(&mut scanned, &split(), &Resume::new(fingerprint).cursor(5));
        assert_eq!(witness(&scanned, &split()), fingerprint);
        scanned.cursors.insert(split(), Cursor::at(6));
        assert_eq!(witness(&scanned, &split()), None);
        note_witness(&mut scanned, &split(), &Cursor::at(6));
        assert_eq!(witness(&scanned, &split()), fingerprint);
    }

    #[test]
    fn a_table_starts_late_in_a_topic_that_was_not_seen_whole_but_may_have_lost_rows() {
        let mut scanned = Position::default();
        note_missed(&mut scanned, &split());
        assert_eq!([arrive(&mut scanned, "db.a", 5), first_offset(&scanned, &split(), "db.a")], [5, 0]);
    }
}
