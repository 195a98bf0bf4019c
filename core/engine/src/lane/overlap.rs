//! Applies changes that leave values out to a table whose rows may be newer than those changes.
//!
//! An update takes the newer values, and the changes that wrote them come again. If its row is missing, a later change
//! has deleted or moved that, so the update is passed over. But a change of key cannot trust the row under its former
//! key, which may be missing or another one. So the source is asked for the row as it is now. That row is newer than
//! the log again, and the table is whole only once the lane has [caught up](super::catch_up) with it.

use std::collections::{BTreeMap, HashMap, VecDeque};

use anabranch_api::{
    ChangeBatch, Facts, Notes, Position, RecordId, Result, RowLookup, Step, TableSpec, envelope::checksum, json_rows,
};
use arrow_array::{Array, cast::AsArray};
use arrow_buffer::BooleanBuffer;

use crate::{
    complete::{parts::needs_former_row, resolve::is_partial_update},
    shape::transform::facts,
};

/// The rows are long, and nothing tells beforehand how long.
const FIRST_HANDLES: usize = 16;
const MOST_HANDLES: usize = 256;
/// Keys are remembered in this many groups, which bounds the memory. A needless look-up does no harm.
const KEY_GROUPS: u32 = 4096;

/// Knows which rows may be newer than the log. If all counted as that after each look-up, a table whose keys keep
/// changing would never become whole.
pub(super) struct Overlap {
    /// Before this offset, any row may be.
    all_until: u64,
    /// The same for the groups of keys whose rows were looked up.
    groups_until: BTreeMap<u32, u64>,
    handles_per_lookup: usize,
}

/// A change of key whose row is looked up.
struct Move {
    /// The index of its first row in the batch.
    row: usize,
    handle: String,
    new_key: Option<String>,
}

/// Steps that need one look-up at most.
pub(super) struct Part {
    steps: Vec<Step>,
    /// If there are any, the only step is their batch.
    moves: Vec<Move>,
}

impl Overlap {
    pub(super) fn at(position: &Position) -> Self {
        Self {
            all_until: position.notes.whole_at.unwrap_or(0),
            groups_until: BTreeMap::new(),
            handles_per_lookup: FIRST_HANDLES,
        }
    }

    /// Notes an offset of the log that is later than all rows so far.
    pub(super) fn end_at(&mut self, offset: u64) {
        let ends = self.groups_until.values_mut().chain([&mut self.all_until]);
        ends.filter(|until| **until == Notes::NOT_FOUND_YET).for_each(|until| *until = offset);
    }

    /// Sizes the next look-up by the rows that one has `found`. The limit rises only when many have been seen.
    pub(super) fn learn(&mut self, found: &[Vec<Step>], memory_bytes: usize) {
        let bytes_of = |step: &Step| if let Step::Rows(batch) = step { Some(batch.data_bytes()) } else { None };
        let sizes = Vec::from_iter(found.iter().flatten().filter_map(bytes_of));
        if let Some(&largest) = sizes.iter().max() {
            let most = self.handles_per_lookup.max(4 * sizes.len()).min(MOST_HANDLES);
            self.handles_per_lookup = (memory_bytes / largest.max(1)).clamp(1, most);
        }
    }

    /// Takes the next part off `steps`. `whole_at` is that of the lane's position, and moves on if the part has a look-up.
    pub(super) fn next_part(
        &mut self,
        steps: &mut VecDeque<Step>,
        table: &TableSpec,
        whole_at: &mut Option<u64>,
    ) -> Option<Part> {
        let is_plain = |step: &&Step| whole_at.is_none() || !matches!(step, Step::Rows(it) if !it.unchanged.is_empty());
        let plain = steps.iter().take_while(is_plain).count();
        if plain > 0 {
            return Some(Part { steps: steps.drain(..plain).collect(), moves: Vec::new() });
        }
        let Step::Rows(mut batch) = steps.pop_front()? else { return None };
        let moves = self.find_moves(&batch, table);
        if let Some(last) = moves.last() {
            *whole_at = Some(Notes::NOT_FOUND_YET);
            let end = batch.rows_with(last.row).end;
            if moves.len() == self.handles_per_lookup && end < batch.len() {
                steps.push_front(Step::Rows(batch.slice(end, batch.len() - end)));
                batch = batch.slice(0, end);
            }
        }
        let may_lack_row = |row| Some(batch.offsets[row]) < *whole_at && is_partial_update(&batch, row);
        let flags = BooleanBuffer::collect_bool(batch.len(), may_lack_row);
        batch.facts.set_flags(Facts::MAY_LACK_ROW, flags);
        Some(Part { steps: vec![Step::Rows(batch)], moves })
    }

    /// Finds the first changes of key whose former row may be newer than they are, and notes that their new one will be.
    fn find_moves(&mut self, batch: &ChangeBatch, table: &TableSpec) -> Vec<Move> {
        let mut moves = Vec::new();
        let Some(handles) = batch.facts.get(Facts::ROW_HANDLE).and_then(|it| it.as_string_opt::<i32>()) else {
            return moves;
        };
        let group = |key: &Option<String>| key.as_ref().map_or(0, |key| checksum(key.as_bytes()) % KEY_GROUPS);
        for row in (0..batch.len()).filter(|&row| handles.is_valid(row) && needs_former_row(batch, row)) {
            let [new_key, former_key] = [row, row + 1].map(|row| key_of(batch, row, table));
            let group_until = self.groups_until.get(&group(&former_key)).copied().unwrap_or(0);
            if batch.offsets[row] < self.all_until.max(group_until) {
                self.groups_until.insert(group(&new_key), Notes::NOT_FOUND_YET);
                moves.push(Move { row, handle: handles.value(row).to_owned(), new_key });
            }
            if moves.len() == self.handles_per_lookup {
                break;
            }
        }
        moves
    }
}

/// `None` if the source's columns do not hold the table's key, as when that is computed.
fn key_of(batch: &ChangeBatch, row: usize, table: &TableSpec) -> Option<String> {
    json_rows::keys(&batch.rows.slice(row, 1), &table.key).ok()?.pop()
}

impl Part {
    /// The offset of its first record, if it needs a look-up.
    pub(super) fn start_of_lookup(&self) -> Option<u64> {
        let ([Step::Rows(batch)], false) = (&self.steps[..], self.moves.is_empty()) else { return None };
        Some(batch.offsets[0])
    }

    /// Returns what the source has now for each change of key.
    pub(super) async fn look_up(&self, source: &dyn RowLookup, table: &TableSpec) -> Result<Vec<Vec<Step>>> {
        if self.moves.len() > 1 && self.moves.iter().all(|it| it.new_key.is_some()) {
            let mut handles = Vec::from_iter(self.moves.iter().map(|it| it.handle.as_str()));
            handles.sort_unstable();
            handles.dedup();
            if let Some(found) = self.match_by_key(&source.present_rows(table, &handles).await?, table) {
                return Ok(found);
            }
        }
        let mut found = Vec::new();
        for Move { handle, .. } in &self.moves {
            found.push(source.present_rows(table, &[handle]).await?);
        }
        Ok(found)
    }

    /// `None` unless each step has rows, and each row the new key of a change.
    fn match_by_key(&self, present: &[Step], table: &TableSpec) -> Option<Vec<Vec<Step>>> {
        let mut by_key = HashMap::<_, Vec<_>>::new();
        for step in present {
            let Step::Rows(batch) = step else { return None };
            for row in 0..batch.len() {
                by_key.entry(key_of(batch, row, table)).or_default().push(Step::Rows(batch.slice(row, 1)));
            }
        }
        let are_expected = by_key.keys().all(|key| self.moves.iter().any(|it| it.new_key == *key));
        are_expected.then(|| self.moves.iter().map(|it| by_key.get(&it.new_key).cloned().unwrap_or_default()).collect())
    }

    /// Turns each change of key into a plain delete of its former key, followed by what was `found` for it.
    pub(super) fn into_steps(self, found: Vec<Vec<Step>>) -> Vec<Step> {
        let ([Step::Rows(batch)], false) = (&self.steps[..], found.is_empty()) else { return self.steps };
        let mut steps = Vec::new();
        let mut start = 0;
        for (&Move { row, .. }, present) in self.moves.iter().zip(found) {
            steps.push(Step::Rows(batch.slice(start, row - start)));
            start = batch.rows_with(row).end;
            let delete = batch.slice(row + 2, start - row - 2);
            steps.push(Step::Rows(ChangeBatch { moved: Vec::new(), unchanged: Vec::new(), ..delete }));
            steps.extend(present.into_iter().map(|step| as_part_of(step, batch.record(row))));
        }
        steps.push(Step::Rows(batch.slice(start, batch.len() - start)));
        steps.retain(|step| !matches!(step, Step::Rows(batch) if batch.is_empty()));
        steps
    }
}

fn as_part_of(mut step: Step, record: RecordId) -> Step {
    match &mut step {
        Step::Rows(batch) => {
            batch.offsets = vec![record.offset; batch.len()].into();
            batch.split = record.split;
            batch.facts.set_flags(facts::IS_PRESENT, BooleanBuffer::new_set(batch.len()));
        }
        Step::Table { offset, .. }
        | Step::Bad { offset, .. }
        | Step::Stop { offset, .. }
        | Step::StopUnlessNew { offset, .. } => *offset = record.offset,
    }
    step
}
