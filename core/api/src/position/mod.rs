//! How far a sink has come in its source, and the types that keep "accepted" apart from "stored".

mod dead_letter_share;
mod mark;
mod parts;
mod row_sources;
mod seen;
mod shaping;
mod split_map;

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize, Serializer};

pub use self::{
    dead_letter_share::Share,
    mark::Mark,
    row_sources::{RowSource, RowSources},
    seen::{Seen, SeenColumns},
    shaping::{KeptRows, Numbering},
    split_map::SplitMap,
};
use crate::{Cursor, Error, Result, Split, Splits, envelope::Envelope};

const ENVELOPE: Envelope = Envelope::new(1);
/// The stored form of [`Phase::Resync`] has this in place of the origin.
const RESYNC_ORIGIN: &str = "resync";
/// Sinks this many offsets apart count as near, since the one ahead waits only a moment for the other.
const NEAR_DISTANCE: u64 = 20_000;

/// What a sink is reading. A table is first filled from its source's snapshot, if there is one, and then follows the log.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum Phase {
    /// The cursors are places in the log.
    #[default]
    Log,
    /// The cursors are places in a snapshot. A table of a source without a log stays in this phase.
    Snapshot {
        /// Where the log ended just before the snapshot began. The sink goes on from there.
        log_start: SplitMap<Cursor>,
    },
    /// A snapshot is being written over older rows. No cursor describes the sink until that has finished.
    Resync,
}

/// How far a table is from holding all of its source's rows as of one moment.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Completeness {
    /// It has no position yet, or is within a snapshot or a resync.
    Loading,
    /// It has rows that are newer than its position, as those of a snapshot are, and applies the changes up to them.
    CatchingUp,
    Whole,
}

/// A cursor for each split. A split that is not listed has not been read. A clone is cheap, however many files it has.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Position {
    /// The identity of the source cluster, in which alone the offsets have meaning.
    pub origin: Option<String>,
    pub phase: Phase,
    pub cursors: SplitMap<Cursor>,
    /// The last [`Event::source_table`](crate::Event::source_table) that was stated.
    pub source_table: Option<String>,
    /// The [`Event::source_shard`](crate::Event::source_shard) that came with it.
    pub source_shard: Option<String>,
    /// When the sink began to read a change stream. It holds no row that the stream had dropped by then.
    pub began: Option<Timestamp>,
    /// Sources leave it empty.
    pub notes: Notes,
}

/// What the engine must remember together with a position.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Notes {
    /// The columns of each split's last message, while drops are watched for.
    pub columns: BTreeMap<Split, Vec<String>>,
    /// For splits that follow one another, as files do: the order in which they were loaded. Each change of split
    /// takes the next number, and a split has the first and the last of its numbers.
    pub file_order: SplitMap<[u64; 2]>,
    /// For splits that run side by side, as partitions do: what has been applied from each.
    pub marks: BTreeMap<Split, Mark>,
    pub dead_letters: Share,
    /// Empty in a table without `exclude`.
    pub seen_columns: SeenColumns,
    pub defaults: Defaults,
    /// The splits whose first rows had all of [`Defaults::columns`], if there are any.
    pub with_defaults: SplitMap<()>,
    /// The sink has rows of a range that the source has dropped.
    pub keeps_a_range: bool,
    /// Noted only while the job applies truncates.
    pub row_sources: RowSources,
    /// A digest of each setting that the sink's rows were shaped by, such as `filter`.
    pub shaped_by: BTreeMap<String, String>,
    /// A filter has kept rows out, so the sink depends on it even without a table.
    pub has_filtered: bool,
    /// By the name of the store.
    pub kept_rows: BTreeMap<String, KeptRows>,
    /// Only a changelog has it.
    pub numbering: Option<Numbering>,
    /// The journal's offset from which the table is whole, until the position has reached it. It is [`Notes::NOT_FOUND_YET`]
    /// from the moment when a newer row is read until the journal has caught up with that row.
    pub whole_at: Option<u64>,
    /// Why the stored cursors cannot be read, with the way out. The phase is then [`Phase::Resync`]. It is not stored.
    pub loss: Option<Box<Error>>,
}

impl Notes {
    /// It lies after every offset.
    pub const NOT_FOUND_YET: u64 = i64::MAX as u64;
}

/// What tells a column that was added with a default from one that all rows have had.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Defaults {
    /// The sink's table was there before the job, and has had no row from it.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_rows: bool,
    /// The source's names and the types of the columns with a default in the first rows.
    pub columns: BTreeMap<String, String>,
}

impl Defaults {
    fn is_empty(&self) -> bool {
        !self.awaits_rows && self.columns.is_empty()
    }
}

impl Position {
    pub fn new(origin: Option<String>, cursors: impl IntoIterator<Item = (Split, Cursor)>) -> Self {
        Self { origin, cursors: cursors.into_iter().collect(), ..Self::default() }
    }

    /// Whether the sink has never been given a position.
    pub fn is_unset(&self) -> bool {
        self.origin.is_none() && self.cursors.is_empty() && self.phase != Phase::Resync
    }

    /// A table of a source without a log counts as whole from its first commit, since its cursors do not tell more.
    pub fn completeness(&self) -> Completeness {
        match &self.phase {
            Phase::Resync => Completeness::Loading,
            Phase::Snapshot { log_start } if !log_start.is_empty() => Completeness::Loading,
            _ if self.cursors.is_empty() => Completeness::Loading,
            _ if self.notes.whole_at.is_some() => Completeness::CatchingUp,
            _ => Completeness::Whole,
        }
    }

    /// Goes on to the log after the last event of a snapshot, if the source has a log. Returns whether it has.
    pub fn end_snapshot(&mut self) -> bool {
        match &mut self.phase {
            Phase::Snapshot { log_start } if !log_start.is_empty() => {
                self.cursors = std::mem::take(log_start);
                self.phase = Phase::Log;
                true
            }
            _ => false,
        }
    }

    pub fn offset(&self, split: &Split) -> Option<u64> {
        self.cursors.get(split).map(|cursor| cursor.offset)
    }

    /// Moves one split to `cursor`, unless it is already further. Returns whether anything changed.
    pub fn advance(&mut self, split: &Split, cursor: &Cursor) -> bool {
        let moves = self.cursors.get(split).is_none_or(|now| cursor.offset >= now.offset && cursor != now);
        if moves {
            self.cursors.insert(split.clone(), cursor.clone());
        }
        moves
    }

    /// Moves back to where a read must start to serve `other` too.
    pub fn rewind_to(&mut self, other: &Self) {
        self.source_table = self.source_table.take().or_else(|| other.source_table.clone());
        self.source_shard = self.source_shard.take().or_else(|| other.source_shard.clone());
        self.began = self.began.min(other.began);
        for (split, ours, theirs) in self.cursors.clone().differences(&other.cursors) {
            if theirs.map(|cursor| cursor.offset) < ours.map(|cursor| cursor.offset) {
                self.cursors.set(split, theirs.cloned());
            }
        }
    }

    /// Takes each cursor of `other` that is lower than ours, or for whose split we have none.
    pub fn lower_to(&mut self, other: &Self) {
        for (split, cursor) in &other.cursors {
            if self.offset(split).is_none_or(|offset| cursor.offset < offset) {
                self.cursors.insert(split.clone(), cursor.clone());
            }
        }
    }

    /// As [`Self::rewind_to`], for an `other` that says nothing beyond `splits`.
    pub fn rewind_within(&mut self, other: &Self, splits: Option<&Splits>) {
        let Some(splits) = splits else { return self.rewind_to(other) };
        let mut whole = self.clone();
        whole.take_over(other, splits);
        whole.began = other.began;
        self.rewind_to(&whole);
    }

    /// Takes what `other` says of `splits`, and of the table as a whole.
    pub fn take_over(&mut self, other: &Self, splits: &Splits) {
        fn copy<T: Clone>(to: &mut BTreeMap<Split, T>, from: &BTreeMap<Split, T>, splits: &Splits) {
            to.retain(|split, _| !splits.contains(split));
            to.extend(splits.iter().filter_map(|split| Some((split.clone(), from.get(split)?.clone()))));
        }
        let defaults = &other.notes.defaults;
        self.notes.defaults.awaits_rows = defaults.awaits_rows && (self.notes.defaults.awaits_rows || self.is_unset());
        if !splits.iter().any(|split| self.notes.with_defaults.contains_key(split)) {
            self.notes.defaults.columns.extend(defaults.columns.clone());
        } else {
            // These splits have had all of the columns, so the source has dropped those that `other` has forgotten.
            self.notes.defaults.columns.retain(|column, _| defaults.columns.contains_key(column));
        }
        for split in splits.iter() {
            self.notes.with_defaults.extend(other.notes.with_defaults.get(split).map(|()| (split.clone(), ())));
            self.cursors.set(split, other.cursors.get(split).cloned());
        }
        copy(&mut self.notes.columns, &other.notes.columns, splits);
        copy(&mut self.notes.marks, &other.notes.marks, splits);
        self.notes.dead_letters = other.notes.dead_letters;
        self.notes.row_sources.take_over(&other.notes.row_sources);
        self.notes.seen_columns.merge(&other.notes.seen_columns);
        self.notes.shaped_by.clone_from(&other.notes.shaped_by);
        self.notes.has_filtered |= other.notes.has_filtered;
        self.notes.kept_rows.clone_from(&other.notes.kept_rows);
        self.notes.numbering.clone_from(&other.notes.numbering);
        self.notes.whole_at = other.notes.whole_at;
        self.phase = other.phase.clone();
        self.began = self.began.or(other.began);
        self.origin = other.origin.clone().or(self.origin.take());
        self.source_table = other.source_table.clone().or(self.source_table.take());
        self.source_shard = other.source_shard.clone().or(self.source_shard.take());
    }

    /// Returns the part of the position that concerns `splits`, or with `None` all of it.
    pub fn within(&self, splits: Option<&Splits>) -> Self {
        let Some(splits) = splits else { return self.clone() };
        let mut part = Self::default();
        part.take_over(self, splits);
        // A record of these splits can come too late for any other.
        part.notes.marks.clone_from(&self.notes.marks);
        part
    }

    /// The number of offsets between two positions, summed over the splits.
    pub fn distance(&self, other: &Self) -> u64 {
        let offset = |cursor: Option<&Cursor>| cursor.map_or(0, |cursor| cursor.offset);
        let differences = self.cursors.differences(&other.cursors);
        differences.map(|(_, ours, theirs)| offset(ours).abs_diff(offset(theirs))).fold(0, u64::saturating_add)
    }

    /// Whether a sink at one of the two would wait only a moment for a sink at the other.
    pub fn is_near(&self, other: &Self) -> bool {
        self.distance(other) <= NEAR_DISTANCE
    }

    /// The stored form: versioned JSON.
    pub fn encode(&self) -> Result<String> {
        self.encode_with(self.cursors.iter())
    }

    fn encode_with<'a>(&self, cursors: impl Iterator<Item = (&'a Split, &'a Cursor)> + Clone) -> Result<String> {
        let splits = cursors.map(|(split, cursor)| StoredSplit {
            columns: self.notes.columns.get(split).cloned(),
            has_defaults: self.notes.with_defaults.contains_key(split),
            turns: self.notes.file_order.get(split).copied(),
            mark: self.notes.marks.get(split).map(|mark| mark.at(cursor.offset).into()),
            ..StoredSplit::of((split, cursor))
        });
        let snapshot = match &self.phase {
            Phase::Snapshot { log_start } => {
                Some(StoredSnapshot { log_start: log_start.iter().map(StoredSplit::of).collect() })
            }
            Phase::Log | Phase::Resync => None,
        };
        let stored = Stored {
            version: ENVELOPE.version,
            origin: if self.phase == Phase::Resync { Some(RESYNC_ORIGIN.into()) } else { self.origin.clone() },
            snapshot,
            source_table: self.source_table.clone(),
            source_shard: self.source_shard.clone(),
            began_ms: self.began.map(Timestamp::as_millisecond),
            splits: Streamed(splits),
            letters: self.notes.dead_letters,
            seen_columns: self.notes.seen_columns.clone(),
            defaults: self.notes.defaults.clone(),
            keeps_a_range: self.notes.keeps_a_range,
            row_sources: self.notes.row_sources.clone(),
            shaped_by: self.notes.shaped_by.clone(),
            has_filtered: self.notes.has_filtered,
            kept_rows: self.notes.kept_rows.clone(),
            numbering: self.notes.numbering.clone(),
            whole_at: self.notes.whole_at,
        };
        serde_json::to_string(&stored).map_err(Error::internal)
    }

    pub fn decode(text: &str) -> Result<Self> {
        let stored: Stored<Vec<StoredSplit>> = ENVELOPE.decode("the stored position", text.as_bytes())?;
        let Stored { mut origin, source_table, source_shard, .. } = stored;
        let phase = match stored.snapshot {
            Some(snapshot) => {
                Phase::Snapshot { log_start: snapshot.log_start.iter().map(StoredSplit::place).collect() }
            }
            None if origin.take_if(|origin| origin == RESYNC_ORIGIN).is_some() => Phase::Resync,
            None => Phase::Log,
        };
        let began = stored.began_ms.and_then(|millis| Timestamp::from_millisecond(millis).ok());
        let mut position = Self { origin, phase, source_table, source_shard, began, ..Self::default() };
        position.notes = Notes {
            dead_letters: stored.letters,
            seen_columns: stored.seen_columns,
            defaults: stored.defaults,
            keeps_a_range: stored.keeps_a_range,
            row_sources: stored.row_sources,
            shaped_by: stored.shaped_by,
            has_filtered: stored.has_filtered,
            kept_rows: stored.kept_rows,
            numbering: stored.numbering,
            whole_at: stored.whole_at,
            ..Notes::default()
        };
        for stored in stored.splits {
            let (split, cursor) = stored.place();
            position.notes.columns.extend(stored.columns.map(|columns| (split.clone(), columns)));
            position.notes.with_defaults.extend(stored.has_defaults.then(|| (split.clone(), ())));
            position.notes.file_order.extend(stored.turns.map(|turns| (split.clone(), turns)));
            position.notes.marks.extend(stored.mark.map(|mark| (split.clone(), *mark)));
            position.cursors.insert(split, cursor);
        }
        Ok(position)
    }
}

#[derive(Serialize, Deserialize)]
struct Stored<S> {
    version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    snapshot: Option<StoredSnapshot>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_table: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    source_shard: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    began_ms: Option<i64>,
    splits: S,
    #[serde(default, skip_serializing_if = "Share::is_none")]
    letters: Share,
    #[serde(default, skip_serializing_if = "SeenColumns::is_empty")]
    seen_columns: SeenColumns,
    #[serde(default, skip_serializing_if = "Defaults::is_empty")]
    defaults: Defaults,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    keeps_a_range: bool,
    #[serde(default, skip_serializing_if = "RowSources::is_unknown")]
    row_sources: RowSources,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    shaped_by: BTreeMap<String, String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_filtered: bool,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    kept_rows: BTreeMap<String, KeptRows>,
    #[serde(skip_serializing_if = "Option::is_none")]
    numbering: Option<Numbering>,
    #[serde(skip_serializing_if = "Option::is_none")]
    whole_at: Option<u64>,
}

/// A list that is written without being held.
struct Streamed<I>(I);

impl<I: Iterator<Item = StoredSplit> + Clone> Serialize for Streamed<I> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.0.clone())
    }
}

#[derive(Serialize, Deserialize)]
struct StoredSnapshot {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    log_start: Vec<StoredSplit>,
}

#[derive(Default, Serialize, Deserialize)]
struct StoredSplit {
    stream: String,
    partition: u32,
    offset: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    resume: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    columns: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    has_defaults: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    turns: Option<[u64; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    mark: Option<Box<Mark>>,
}

impl StoredSplit {
    fn of((split, cursor): (&Split, &Cursor)) -> Self {
        let Cursor { offset, resume } = cursor.clone();
        Self { stream: split.stream.to_string(), partition: split.partition, offset, resume, ..Self::default() }
    }

    fn place(&self) -> (Split, Cursor) {
        let split = Split { stream: self.stream.as_str().into(), partition: self.partition };
        (split, Cursor { offset: self.offset, resume: self.resume.clone() })
    }
}

/// The position of the changes that a writer has accepted. A crash may still lose them.
#[derive(Debug)]
pub struct Buffered(Position);

impl Buffered {
    pub fn new(position: Position) -> Self {
        Self(position)
    }

    pub fn position(&self) -> &Position {
        &self.0
    }

    /// The writer's promise that every change up to here survives a crash.
    pub fn confirm(self) -> Durable {
        Durable(Box::new(self.0))
    }
}

/// A position up to which every change survives a crash. A job resumes only from one of these.
#[derive(Debug, Clone, Default)]
pub struct Durable(Box<Position>);

impl Durable {
    /// A position read back from where an earlier commit stored it.
    pub fn recovered(position: Position) -> Self {
        Self(Box::new(position))
    }

    pub fn position(&self) -> &Position {
        &self.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn position(offsets: &[(u32, u64)]) -> Position {
        let cursors = offsets.iter().map(|&(partition, at)| (Split { stream: "t".into(), partition }, Cursor::at(at)));
        Position::new(None, cursors)
    }

    #[test]
    fn format_version_1_stays_readable() {
        let text = r#"{"version":1,"origin":"c","splits":[{"stream":"t","partition":2,"offset":7,"resume":"x"}]}"#;
        let decoded = Position::decode(text).unwrap();
        assert_eq!(decoded.offset(&Split { stream: "t".into(), partition: 2 }), Some(7));
        assert_eq!(decoded.encode().unwrap(), text);
    }

    #[test]
    fn each_phase_is_stored() {
        let resync = r#"{"version":1,"origin":"resync","splits":[]}"#;
        assert_eq!(Position::decode(resync).unwrap(), Position { phase: Phase::Resync, ..Position::default() });
        assert_eq!(Position::decode(resync).unwrap().encode().unwrap(), resync);

        let log = position(&[(0, 9)]);
        let loading = Position { phase: Phase::Snapshot { log_start: log.cursors.clone() }, ..position(&[(1, 3)]) };
        let mut decoded = Position::decode(&loading.encode().unwrap()).unwrap();
        assert_eq!(decoded, loading);
        assert_eq!(decoded.completeness(), Completeness::Loading);
        assert!(decoded.end_snapshot());
        assert_eq!(decoded, log);
        assert_eq!(decoded.completeness(), Completeness::Whole);

        decoded.notes.whole_at = Some(12);
        assert_eq!(Position::decode(&decoded.encode().unwrap()).unwrap(), decoded);
        assert_eq!(decoded.completeness(), Completeness::CatchingUp);
    }

    #[test]
    fn an_unknown_format_version_is_refused() {
        let error = Position::decode(r#"{"version":2,"other":[]}"#).unwrap_err();
        assert!(error.message().contains("format version 2"), "{error}");
    }

    #[test]
    fn rewinding_forgets_splits_that_the_other_has_not_read() {
        let mut ours = position(&[(0, 5), (1, 5), (2, 5)]);
        ours.rewind_to(&position(&[(0, 3), (1, 9), (3, 1)]));
        assert_eq!(ours, position(&[(0, 3), (1, 5)]));
    }

    #[test]
    fn a_default_that_one_worker_has_seen_dropped_stays_forgotten() {
        let mut whole = Position::default();
        for (partition, has_column, is_kept) in [(0, true, true), (1, true, true), (0, false, false), (1, true, false)]
        {
            let mut part = position(&[(partition, 1)]);
            let splits = Splits::new(part.cursors.keys().cloned().collect());
            if has_column {
                part.notes.defaults.columns.insert("tier".into(), "string".into());
                part.notes.with_defaults.extend(splits.iter().map(|split| (split.clone(), ())));
            }
            whole.take_over(&part, &splits);
            whole = Position::decode(&whole.encode().unwrap()).unwrap();
            assert_eq!(whole.notes.defaults.columns.contains_key("tier"), is_kept);
        }
    }

    #[test]
    fn a_cursor_never_moves_back() {
        let mut ours = position(&[(0, 5)]);
        assert!(!ours.advance(&Split { stream: "t".into(), partition: 0 }, &Cursor::at(4)));
        assert_eq!(ours, position(&[(0, 5)]));
    }
}
