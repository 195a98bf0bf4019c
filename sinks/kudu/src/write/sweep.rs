//! Keeps one row for each of the source's keys, in a table whose primary key also has the range column.
//!
//! A change does not say in which range its key's row is. So an upsert is written at once, a delete is not, and the
//! keys of both are noted. A *sweep* looks many such keys up in all ranges, and deletes the rows that are out of date.
//!
//! A row is thus whole in its new range before it leaves the old one, and a crash loses none of its values. Each
//! commit sweeps first, so the replay after a crash notes every key again that may have two rows.

use std::{collections::BTreeMap, time::Instant};

use anabranch_api::{ChangeBatch, Error, Op, Result};
use anabranch_client_kudu::{
    Deletion, FlushMode, Input, Matches, Operation, Prepared, Table, encode_keys, hash_of_key,
};

use super::{KuduWriter, Tag};
use crate::{WriterOptions, cluster::from_kudu};

/// Bounds the memory of a sweep, and keeps its scans far below what a server takes in one call.
const MAX_BYTES: usize = 8 << 20;
/// What the map and the vectors add to a key.
const BYTES_PER_KEY: usize = 128;

/// The keys that have changed since the last sweep.
#[derive(Default)]
pub(super) struct Unswept {
    /// By short key.
    keys: BTreeMap<Vec<u8>, LastChange>,
    pub(super) bytes: usize,
    pub(super) due: Option<Instant>,
}

#[derive(Default)]
struct LastChange {
    /// The encoded range value of the key's last upsert, if it has had one since the last sweep.
    range_value: Option<Vec<u8>>,
    is_delete: bool,
    tag: Tag,
}

impl Unswept {
    /// `rows` are those of `batch`, and `split` is the first part of their tags.
    pub(super) fn note(&mut self, batch: &ChangeBatch, rows: &Prepared, split: usize, options: &WriterOptions) {
        for row in 0..batch.len() {
            let Some(key) = rows.short_key(row) else { continue };
            let last = self.keys.entry(key).or_insert_with_key(|key| {
                self.bytes += key.len() + BYTES_PER_KEY;
                LastChange::default()
            });
            last.tag = (split, batch.offsets[row]);
            last.is_delete = batch.ops[row] == Op::Delete;
            if !last.is_delete {
                last.range_value = rows.range_value(row);
            }
        }
        let now = Instant::now();
        self.due = match options.flush_mode {
            FlushMode::AutoFlushBackground => self.due.or(Some(now + options.flush_interval.0)),
            FlushMode::AutoFlushSync => Some(now),
            FlushMode::ManualFlush => None,
        };
    }

    pub(super) fn contains(&self, short_key: &[u8]) -> bool {
        self.keys.contains_key(short_key)
    }

    pub(super) fn is_due(&self) -> bool {
        self.bytes >= MAX_BYTES || self.due.is_some_and(|due| due <= Instant::now())
    }
}

impl KuduWriter {
    /// Returns once every change so far has taken its full effect.
    pub(super) async fn sweep(&mut self) -> Result<()> {
        self.flush().await?;
        let Unswept { keys, .. } = std::mem::take(&mut self.unswept);
        if keys.is_empty() {
            return Ok(());
        }
        let table = self.table_with_all_ranges().await?;
        let client = self.settings.cluster.client.clone();
        let now = client.now().await.map_err(from_kudu)?;
        let wanted = keys.keys().map(Vec::as_slice).collect();
        let found = table.find_across_ranges(&wanted, &[], now, self.settings.scan_options()).await;
        let found = found.map_err(from_kudu)?;

        let has_moved = |last: &LastChange, value: &[u8]| last.range_value.as_ref().is_some_and(|new| new != value);
        self.delete_where(&table, &found, &keys, has_moved).await?;
        // Each deleted key now has only its last row, so the table's history has that row's values at this time.
        let at = now.max(client.after_writes().unwrap_or_default());
        self.delete_where(&table, &found, &keys, |last, value| last.is_delete && !has_moved(last, value)).await?;
        if self.settings.keeps_history() {
            let found_keys = found.iter().flat_map(|matches| &matches.short_keys);
            let deleted = found_keys.filter(|&key| keys.get(key).is_some_and(|last| last.is_delete));
            let deletions = deleted.map(|key| Deletion { key_hash: hash_of_key(key), at }).collect();
            self.state.history.note_deletions(deletions, self.memory_bytes);
        }
        Ok(())
    }

    /// The table, in which no earlier writer can put a row any more, with the ranges that other workers have added.
    pub(super) async fn table_with_all_ranges(&mut self) -> Result<Table> {
        if self.ownership.splits.is_some() {
            self.refresh().await?;
        }
        let table = self.table.clone().ok_or_else(|| Error::internal("a look-up without a table"))?;
        self.prepare_to_write(&table).await?;
        Ok(table)
    }

    /// Deletes the rows for which `is_gone` holds, given their key's last change and their encoded range value.
    async fn delete_where(
        &mut self,
        table: &Table,
        found: &[Matches],
        keys: &BTreeMap<Vec<u8>, LastChange>,
        is_gone: impl Fn(&LastChange, &[u8]) -> bool,
    ) -> Result<()> {
        let definition = table.definition();
        for Matches { short_keys, key, .. } in found {
            let range_cells: Vec<_> = definition.partitioning.range_columns.iter().map(|&at| key[at].clone()).collect();
            let values = encode_keys(&definition.range_columns(), &range_cells).map_err(from_kudu)?;
            let gone = short_keys.iter().zip(&values).map(|(key, value)| keys.get(key).filter(|l| is_gone(l, value)));
            let tags: Vec<_> = gone.map(|last| last.map(|last| last.tag)).collect();
            let operations = tags.iter().map(|tag| tag.map_or(Operation::Skip, |_| Operation::Delete)).collect();
            let mut inputs: Vec<_> =
                key.iter().map(|cells| Some(Input { values: cells.clone(), unset: None })).collect();
            inputs.resize(definition.columns.len(), None);
            let rows = table.prepare(&inputs, operations).map_err(from_kudu)?;
            let Some(session) = &mut self.session else { return Err(Error::internal("a table without a session")) };
            let applied = session.apply(&rows, |row| tags[row].unwrap_or_default()).await;
            applied.map_err(|failure| self.error_of(failure))?;
        }
        self.flush().await
    }
}
