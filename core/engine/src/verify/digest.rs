//! Puts the rows of both sides into a temporary file, by key and with a hash for each cell.

use std::{collections::HashSet, hash::BuildHasher};

use anabranch_api::{ChangeBatch, MergeRule, Op, RecordId, Result};
use anabranch_storage::Spool;
use arrow_array::RecordBatch;
use arrow_row::{RowConverter, SortField};
use arrow_schema::SchemaRef;
use foldhash::quality::RandomState;

use super::{
    columns::Columns,
    entry::{Effect, Entry, Side},
};
use crate::{keys::KeyCodec, shape::transform::facts};

/// Later changes of key are not followed, so that their keys fit in memory.
const MOST_FORMER_KEYS: usize = 100_000;

pub(super) struct Digests {
    pub(super) codec: KeyCodec,
    pub(super) rule: MergeRule,
    pub(super) spool: Spool,
    hasher: RandomState,
    pub(super) stored_schema: Option<SchemaRef>,
    pub(super) columns: Columns,
    /// The number of truncates before the sink's position, and in all.
    pub(super) settled_era: u32,
    pub(super) last_era: u32,
    pub(super) has_suspects: bool,
    pub(super) former_keys: HashSet<Vec<u8>>,
}

impl Digests {
    pub(super) fn new(key: Vec<String>, rule: MergeRule, columns: Columns, spool: Spool) -> Self {
        Self {
            codec: KeyCodec::new(key),
            rule,
            spool,
            hasher: RandomState::default(),
            stored_schema: None,
            columns,
            settled_era: 0,
            last_era: 0,
            has_suspects: false,
            former_keys: HashSet::new(),
        }
    }

    pub(super) fn hash_of(&self, record: &RecordId) -> u64 {
        self.hasher.hash_one(record)
    }

    pub(super) fn truncate(&mut self, side: Side) {
        self.last_era += 1;
        self.settled_era += u32::from(side == Side::Settled);
    }

    pub(super) fn add_suspects(&mut self, suspects: &Spool) -> Result<()> {
        let mut payload = Vec::new();
        Entry { side: Side::Suspect, effect: Effect::Row, era: 0, record: 0, rank: &[], cells: &[] }
            .encode(&mut payload);
        self.has_suspects = true;
        for part in suspects.parts(usize::MAX) {
            suspects.read(part, |key, _| self.spool.push(key, &payload))?;
        }
        Ok(())
    }

    pub(super) fn add_changing(&mut self, keys: &RecordBatch) -> Result<()> {
        let mut payload = Vec::new();
        Entry { side: Side::Changing, effect: Effect::Row, era: 0, record: 0, rank: &[], cells: &[] }
            .encode(&mut payload);
        self.codec.encode(keys)?.iter().try_for_each(|key| self.spool.push(key.data(), &payload))
    }

    pub(super) fn add_stored(&mut self, rows: &RecordBatch) -> Result<()> {
        self.stored_schema.get_or_insert_with(|| rows.schema());
        let keys = self.codec.encode(rows)?;
        let cells = self.columns.of_stored(rows)?;
        let mut payload = Vec::new();
        for (row, key) in keys.iter().enumerate() {
            Entry { side: Side::Stored, effect: Effect::Row, era: 0, record: 0, rank: &[], cells: cells.row(row) }
                .encode(&mut payload);
            self.spool.push(key.data(), &payload)?;
        }
        Ok(())
    }

    pub(super) fn add_changes(&mut self, batch: &ChangeBatch, side: Side) -> Result<()> {
        let keys = self.codec.encode(&batch.rows)?;
        let cells = self.columns.of_changes(batch, side)?;
        let ranks = self.ranks(&batch.rows)?;
        let mut payload = Vec::new();
        for row in 0..batch.len() {
            let side = if batch.ops[row] == Op::FormerKey { Side::FormerKey } else { side };
            if side == Side::FormerKey && self.columns.follows_keys() && self.former_keys.len() < MOST_FORMER_KEYS {
                self.former_keys.insert(keys.row(row).data().to_vec());
            }
            let effect = match batch.ops[row] {
                Op::Upsert if batch.facts.holds(facts::OUTSIDE, row) => Effect::Outside,
                Op::Upsert if batch.facts.holds(facts::IS_UNDECIDED, row) => Effect::Undecided,
                Op::Upsert => Effect::Row,
                Op::Delete if batch.facts.holds(facts::WAS_UPSERT, row) => Effect::Outside,
                Op::Delete | Op::FormerKey => Effect::Deleted,
            };
            let rank = ranks.as_ref().map_or(&[][..], |ranks| ranks.row(row).data());
            let cells = if effect == Effect::Deleted { &[] } else { cells.row(row) };
            Entry { side, effect, era: self.last_era, record: self.hash_of(&batch.record(row)), rank, cells }
                .encode(&mut payload);
            self.spool.push(keys.row(row).data(), &payload)?;
        }
        Ok(())
    }

    fn ranks(&self, rows: &RecordBatch) -> Result<Option<arrow_row::Rows>> {
        let MergeRule::HighestOf(name) = &self.rule else { return Ok(None) };
        let Some(column) = rows.column_by_name(name).map(|column| self.columns.as_stored(name, column)) else {
            return Ok(None);
        };
        Ok(Some(RowConverter::new(vec![SortField::new(column.data_type().clone())])?.convert_columns(&[column])?))
    }
}
