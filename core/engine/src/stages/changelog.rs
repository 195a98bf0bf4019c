//! `write-as: changelog`: appends a numbered row for each change.
//!
//! The number is the key of the sink's table. A sink that shows rows before their commit gets them again after a crash,
//! and the splits may then interleave otherwise. So the numbers that each split has been given are stored before its rows
//! are written, and the replay writes each change under the number that it had.

use std::{collections::HashSet, sync::Arc, time::Instant};

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Error, Facts, Numbering, Op, Position, Result, RowValues, Split, TableChange,
    TableSpec, Writer, changelog::DELETE, envelope::checksum, json_rows,
};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringArray};
use arrow_schema::Schema;
use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    added_columns::{LINGER, times_of},
    row_store::{KeptRow, RowStore, long_values},
    stage::{Stage, at_row_among},
};
use crate::{Target, WriteAs, shape::transform::facts};

/// A tombstone follows its delete at once, but for what other producers write in between.
const REMEMBERED_DELETES: usize = 32;

pub(super) const NEW_TABLE: &str = "write the changelog to a new table";

pub(super) struct Changelog {
    table: Arc<TableSpec>,
    /// The source's key, under the sink's names.
    key: Vec<String>,
    /// The long values of the rows, and the keys that have a row if [`Self::tracks_keys`].
    store: RowStore,
    is_filtered: bool,
    is_atomic: bool,
    /// As of the last change that was accepted.
    numbering: Numbering,
    /// The last commit, with the numbers that have been given out since.
    reserved: Position,
    has_unsaved_numbers: bool,
    /// The rows that wait until their numbers are stored.
    held: Vec<ChangeBatch>,
    held_bytes: usize,
    due: Option<Instant>,
}

impl Changelog {
    pub(super) fn new(target: &Target, key: &[String], position: &Position, store: RowStore) -> Self {
        Self {
            table: target.table.clone(),
            key: key.to_vec(),
            store,
            is_filtered: !target.transform.filters.is_empty(),
            is_atomic: target.sink.commit_policy().is_atomic,
            numbering: position.notes.numbering.clone().unwrap_or_default(),
            reserved: position.clone(),
            has_unsaved_numbers: false,
            held: Vec::new(),
            held_bytes: 0,
            due: None,
        }
    }

    /// Whether only the keys so far tell an insert from an update, or a row that leaves the filter from one that stays out.
    fn tracks_keys(&self, batch: &ChangeBatch) -> bool {
        let is_unknown = |row| batch.ops[row] == Op::Upsert && batch.facts.flag(Facts::IS_INSERT, row).is_none();
        !self.key.is_empty() && (self.is_filtered || (0..batch.len()).any(is_unknown))
    }

    /// The `_op` of each row, or `None` if it is no change. `deleted` is [`Numbering::deleted`].
    async fn operations(
        &self,
        batch: &ChangeBatch,
        keys: &[String],
        deleted: &mut Vec<u32>,
    ) -> Result<Vec<Option<&'static str>>> {
        let tracks_keys = self.tracks_keys(batch);
        let mut live = HashSet::new();
        if tracks_keys {
            let kept = keys.iter().zip(self.store.get(keys).await?);
            live.extend(kept.filter(|(_, kept)| kept.as_ref().is_some_and(|kept| kept.is_live)).map(|(key, _)| key));
        }
        let operation = |row: usize| {
            let stated = batch.facts.flag(Facts::IS_INSERT, row);
            let Some(key) = keys.get(row) else {
                let is_insert = stated.unwrap_or(true);
                return Some(if batch.ops[row] == Op::Delete {
                    DELETE
                } else if is_insert {
                    "insert"
                } else {
                    "update"
                });
            };
            let hash = checksum(key.as_bytes());
            let was_just_deleted = deleted.extract_if(.., |other| *other == hash).count() > 0;
            if batch.ops[row] == Op::Upsert {
                let is_new = tracks_keys && live.insert(key);
                let stated = stated.filter(|_| !self.is_filtered);
                // To those who read the changelog by key, a change of key is an insert and a delete.
                let is_insert = stated.map_or(is_new, |is_insert| is_insert || batch.changes_key(row));
                return Some(if is_insert { "insert" } else { "update" });
            }
            let was_live = live.remove(key);
            if self.is_filtered {
                return was_live.then_some(DELETE);
            }
            if batch.facts.holds(Facts::MAY_REPEAT, row) {
                return (!was_just_deleted).then_some(DELETE);
            }
            deleted.drain(..deleted.len().saturating_sub(REMEMBERED_DELETES - 1));
            deleted.push(hash);
            Some(DELETE)
        };
        Ok((0..batch.len()).map(operation).collect())
    }

    /// Numbers `changes` from `numbering`, which becomes the changelog's own once the sink has not refused them.
    async fn append(
        &mut self,
        next: &mut dyn Writer,
        changes: ChangeBatch,
        operations: Vec<&'static str>,
        mut numbering: Numbering,
    ) -> Result<()> {
        let numbers = Vec::from_iter(operations.iter().map(|_| numbering.take(&changes.split)));
        if !numbers.is_empty() {
            let added: Vec<ArrayRef> = vec![
                Arc::new(StringArray::from(operations)),
                Arc::new(times_of(&changes, Timestamp::now())),
                Arc::new(Int64Array::from_iter_values(numbers.iter().map(|(number, _)| *number))),
            ];
            let rows = WriteAs::Changelog.add_columns(&changes, added)?;
            let rows = ChangeBatch { ops: vec![Op::Upsert; rows.len()], moved: Vec::new(), ..rows };
            match self.is_atomic {
                true => next.write(rows).await?,
                false => self.hold(rows, &numbers),
            }
        }
        self.numbering = numbering;
        Ok(())
    }

    fn hold(&mut self, rows: ChangeBatch, numbers: &[(i64, bool)]) {
        let reserved = self.reserved.notes.numbering.get_or_insert_default();
        for (number, _) in numbers.iter().filter(|(_, is_new)| *is_new) {
            reserved.reserve(&rows.split, *number);
            self.has_unsaved_numbers = true;
        }
        self.held_bytes += rows.size_bytes();
        self.held.push(rows);
        self.due.get_or_insert_with(|| Instant::now() + LINGER);
    }

    /// Brings the store up to date with a batch that has been accepted.
    async fn keep(&mut self, batch: &ChangeBatch, keys: &[String]) -> Result<()> {
        let tracks_keys = self.tracks_keys(batch);
        self.store.load_deleted(batch, keys).await?;
        for (row, key) in keys.iter().enumerate() {
            match batch.ops[row] {
                Op::Upsert if batch.facts.holds(facts::IS_LARGE, row) => {
                    let values = long_values(batch, row, &self.key, &self.table.shape);
                    self.store.put(key, KeptRow { is_live: true, values })?;
                }
                Op::Upsert if tracks_keys => {
                    self.store.put(key, KeptRow { is_live: true, values: RowValues::new() })?
                }
                Op::Delete => self.store.delete(key, batch.moved.binary_search(&row).is_ok()),
                _ => self.store.remove(key),
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Stage for Changelog {
    async fn write(&mut self, next: &mut dyn Writer, batch: ChangeBatch) -> Result<()> {
        let keys = if self.key.is_empty() { Vec::new() } else { json_rows::keys(&batch.rows, &self.key)? };
        if self.is_filtered && !keys.is_empty() && self.store.is_incomplete() {
            let message = "the record of which rows are within the filter is gone from `state`";
            return Err(Error::failed(message).with_hint(format!("restore that folder, or {NEW_TABLE}")));
        }
        let mut numbering = self.numbering.clone();
        let operations = self.operations(&batch, &keys, &mut numbering.deleted).await?;
        let is_change = Vec::from_iter(operations.iter().map(Option::is_some));
        let changes = if is_change.contains(&false) { batch.filter(&is_change)? } else { batch.clone() };
        let appended = self.append(next, changes, operations.into_iter().flatten().collect(), numbering).await;
        appended.map_err(|error| at_row_among(error, &is_change))?;
        self.keep(&batch, &keys).await
    }

    fn has_lookup(&self, _next: &mut dyn Writer) -> bool {
        true
    }

    async fn stored_values(
        &mut self,
        _next: &mut dyn Writer,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let kept = self.store.get(rows.iter().map(|&row| &keys[row])).await?;
        let mut unknown = rows.iter().zip(&kept).filter(|(_, kept)| kept.is_none() && self.store.is_incomplete());
        if let Some((row, column)) = unknown.find_map(|(&row, _)| Some((row, batch.left_out(row).next()?))) {
            return Err(self.store.refuse_unchanged(batch, row, column, NEW_TABLE));
        }
        Ok(kept.into_iter().map(|kept| kept.map(|kept| kept.only(columns)).unwrap_or_default()).collect())
    }

    async fn can_keep(&mut self, _next: &mut dyn Writer, _batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        Ok(vec![false; rows.len()])
    }

    async fn alter(&mut self, next: &mut dyn Writer, change: &TableChange) -> Result<bool> {
        match change {
            TableChange::Truncated => {
                let one_row = RecordBatchOptions::new().with_row_count(Some(1));
                let no_columns = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
                let truncate = ChangeBatch::deleting(no_columns, Split { stream: "truncate".into(), partition: 0 }, 0);
                let appended = self.append(next, truncate, vec!["truncate"], self.numbering.clone()).await;
                appended.map_err(|error| if error.row().is_some() { Error::failed(error.message()) } else { error })?;
                self.store.clear();
                Ok(true)
            }
            TableChange::RangeDropped(range) => {
                Err(Error::failed(format!("a changelog has no row that says that the range {range} is gone"))
                    .with_hint("go on without one, with `on-drop: keep`"))
            }
            // The earlier changes keep their columns.
            _ => Ok(false),
        }
    }

    async fn flush(&mut self, next: &mut dyn Writer) -> Result<()> {
        if std::mem::take(&mut self.has_unsaved_numbers) {
            next.commit(Buffered::new(self.reserved.clone())).await?;
        }
        self.held_bytes = 0;
        self.due = None;
        for rows in std::mem::take(&mut self.held) {
            next.write(rows).await.map_err(Error::without_row)?;
        }
        Ok(())
    }

    fn flush_due(&self) -> Option<Instant> {
        self.due
    }

    async fn spill(&mut self) -> Result<()> {
        self.store.spill().await
    }

    async fn commit(&mut self, next: &mut dyn Writer, position: Buffered) -> Result<Durable> {
        let mut position = position.position().clone();
        position.notes.numbering = Some(self.numbering.clone());
        let durable = self.store.commit_with(next, position).await?;
        self.reserved = durable.position().clone();
        Ok(durable)
    }

    fn buffered_bytes(&self) -> usize {
        self.held_bytes + self.store.buffered_bytes()
    }
}
