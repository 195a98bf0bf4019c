//! Folds each key's changes, and sets the outcome against the sink's row.

use std::collections::HashMap;

use anabranch_api::{Error, MergeRule, Result};
use serde::Serialize;

use super::{
    columns::Compared,
    digest::Digests,
    entry::{Cell, Effect, Entry, NULL, Side, UNCHANGED, UNKNOWN, cell},
    moved::{self, Moved},
};

pub(super) struct Rules {
    pub(super) has_whole_history: bool,
    /// What was read is what the sink was given, and in that order.
    pub(super) is_history_true: bool,
    pub(super) deletes_extra_rows: bool,
    /// It is false if the source gives only a row's last version. The sink may then hold one in between.
    pub(super) knows_every_version: bool,
    /// A value or a row that the sink lacks may have expired.
    pub(super) expires: bool,
    pub(super) columns: Vec<Compared>,
    pub(super) memory_bytes: usize,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Missing,
    Extra,
    Differing,
}

pub(super) enum Verdict {
    /// Neither side has the row.
    Absent,
    Equal,
    Unjudged,
    /// It is not judged either, but writing the source's present row would do no harm.
    Changing(Option<Repair>),
    Wrong {
        kind: Kind,
        columns: Vec<usize>,
        repair: Option<Repair>,
        /// The job has yet to write a newer version of the whole row.
        is_in_flight: bool,
    },
}

#[derive(Clone, Copy)]
pub(super) enum Repair {
    Delete,
    /// Write the key's changes from the record with this hash on.
    WriteFrom(u64),
}

impl Repair {
    pub(super) fn encode(self) -> Vec<u8> {
        if let Self::WriteFrom(record) = self { record.to_le_bytes().into() } else { Vec::new() }
    }

    pub(super) fn decode(bytes: &[u8]) -> Self {
        bytes.try_into().map_or(Self::Delete, |record| Self::WriteFrom(u64::from_le_bytes(record)))
    }
}

#[derive(Clone)]
struct Row {
    effect: Effect,
    cells: Vec<Cell>,
    rank: Vec<u8>,
    era: u32,
    /// The last record that gave all of the row. `None` if some values come from a former key.
    since: Option<u64>,
}

#[derive(Default)]
struct Key {
    stored: Option<Vec<Cell>>,
    is_stored_twice: bool,
    is_in_history: bool,
    is_suspect: bool,
    is_changing: bool,
    /// The key was deleted in a table with an ordering column. The table may have forgotten that delete, if the first
    /// release or another writer compacted it.
    has_ranked_delete: bool,
    /// A change in flight leaves values out. A replay writes it over a later version, and the row is then a mix.
    may_be_mixed: bool,
    /// The source's row after the changes so far.
    row: Option<Row>,
    /// Set at the first change in flight: the row as of the sink's position, and whether the sink has a later version.
    in_flight: Option<(Option<Row>, bool)>,
}

pub(super) fn each_key(
    digests: &Digests,
    rules: &Rules,
    mut visit: impl FnMut(&[u8], Verdict) -> Result<()>,
) -> Result<()> {
    let moved = moved::find(digests)?;
    // A key's state is about three times the size of its entry.
    for part in digests.spool.parts(rules.memory_bytes / 3) {
        let mut keys = HashMap::<Vec<u8>, Key>::new();
        digests.spool.read(part, |key, payload| {
            let entry = Entry::decode(payload).ok_or_else(|| Error::failed("a temporary file is damaged"))?;
            match keys.get_mut(key) {
                Some(state) => state.apply(&entry, digests, rules, &moved),
                None => keys.entry(key.to_vec()).or_default().apply(&entry, digests, rules, &moved),
            }
            Ok(())
        })?;
        keys.into_iter().try_for_each(|(key, state)| visit(&key, state.verdict(digests, rules)))?;
    }
    Ok(())
}

impl Key {
    fn apply(&mut self, entry: &Entry<'_>, digests: &Digests, rules: &Rules, moved: &Moved) {
        match entry.side {
            Side::FormerKey => {}
            Side::Stored => self.is_stored_twice |= self.stored.replace(entry.cells()).is_some(),
            Side::Suspect => self.is_suspect = true,
            Side::Changing => self.is_changing = true,
            Side::Settled => {
                self.is_in_history = true;
                self.change(entry, &digests.rule, moved);
            }
            Side::InFlight => {
                let (settled, has_later_version) = self.in_flight.take().unwrap_or_else(|| (self.row.clone(), false));
                self.may_be_mixed |= entry.cells().contains(&UNCHANGED);
                self.change(entry, &digests.rule, moved);
                self.in_flight =
                    Some((settled, has_later_version || self.differing(self.row.as_ref(), rules).is_none()));
            }
        }
    }

    fn change(&mut self, entry: &Entry<'_>, rule: &MergeRule, moved: &Moved) {
        self.has_ranked_delete |= entry.effect == Effect::Deleted && matches!(rule, MergeRule::HighestOf(_));
        let before = self.row.take().filter(|row| row.era == entry.era);
        let loses = |row: &Row| match rule {
            MergeRule::First => true,
            _ => entry.rank < &row.rank[..],
        };
        self.row = match before {
            _ if entry.effect == Effect::Deleted => None,
            Some(row) if loses(&row) => Some(row),
            before => {
                let cells = entry.cells();
                let former = moved.get(&entry.record).filter(|_| cells.contains(&UNCHANGED));
                let since = match &before {
                    _ if former.is_some() => None,
                    Some(row) if cells.contains(&UNCHANGED) => row.since,
                    _ => Some(entry.record),
                };
                let earlier = former.map_or(before.as_ref().map(|row| &row.cells), Option::as_ref);
                let cells = moved::complete(cells, earlier.map(Vec::as_slice));
                Some(Row { effect: entry.effect, cells, rank: entry.rank.to_vec(), era: entry.era, since })
            }
        };
    }

    /// `None` if the sink has exactly this row, or if neither has a row.
    fn differing(&self, row: Option<&Row>, rules: &Rules) -> Option<(Kind, Vec<usize>)> {
        match (row.filter(|row| row.effect != Effect::Outside), &self.stored) {
            (None, None) => None,
            (Some(_), None) => Some((Kind::Missing, Vec::new())),
            (None, Some(_)) => Some((Kind::Extra, Vec::new())),
            (Some(_), Some(_)) if self.is_stored_twice => Some((Kind::Differing, Vec::new())),
            (Some(row), Some(stored)) => {
                let differs = |compared: &&Compared| match cell(&row.cells, compared.column) {
                    UNKNOWN => false,
                    NULL => cell(stored, compared.column) != compared.null,
                    value => cell(stored, compared.column) != value,
                };
                let columns: Vec<_> = rules.columns.iter().filter(differs).map(|compared| compared.column).collect();
                (!columns.is_empty()).then_some((Kind::Differing, columns))
            }
        }
    }

    /// Whether the sink only lacks the row or some of its values, and has no wrong value.
    fn only_lacks(&self, kind: Kind, columns: &[usize]) -> bool {
        let lacks = |&column: &usize| self.stored.as_ref().is_none_or(|stored| cell(stored, column) == NULL);
        kind != Kind::Extra && !self.is_stored_twice && columns.iter().all(lacks)
    }

    fn verdict(mut self, digests: &Digests, rules: &Rules) -> Verdict {
        let is_in_flight = self.in_flight.is_some() || digests.last_era > digests.settled_era;
        let (settled, has_later_version) = self.in_flight.take().unwrap_or_else(|| (self.row.take(), false));
        let settled = settled.filter(|row| row.era == digests.settled_era);
        let is_truncated = self.stored.is_none() && digests.last_era > digests.settled_era;
        match self.differing(settled.as_ref(), rules).filter(|_| !has_later_version && !is_truncated) {
            None if self.stored.is_none() => Verdict::Absent,
            None => Verdict::Equal,
            Some(_) if self.is_changing => Verdict::Changing(settled.and_then(|row| row.since).map(Repair::WriteFrom)),
            Some(_) if settled.as_ref().is_some_and(|row| row.effect == Effect::Undecided) => Verdict::Unjudged,
            Some(_) if !rules.is_history_true || self.has_ranked_delete => Verdict::Unjudged,
            Some(_) if is_in_flight && (!rules.knows_every_version || rules.expires || self.may_be_mixed) => {
                Verdict::Unjudged
            }
            Some((kind, columns)) if rules.expires && self.only_lacks(kind, &columns) => Verdict::Unjudged,
            Some((Kind::Extra, _)) if !rules.has_whole_history && !self.is_in_history => Verdict::Unjudged,
            Some((Kind::Extra, _)) if digests.has_suspects && !self.is_suspect => Verdict::Unjudged,
            Some((kind, columns)) => {
                let repair = match settled {
                    // The job will write the newer version.
                    _ if is_in_flight => None,
                    Some(row) => row.since.map(Repair::WriteFrom),
                    None => rules.deletes_extra_rows.then_some(Repair::Delete),
                };
                Verdict::Wrong { kind, columns, repair, is_in_flight }
            }
        }
    }
}
