//! Keeps a row with an [ambiguous key](ambiguous) under the record key that the table already has for it.
//!
//! Hudi's own writers, and tables from before such keys had their lengths in front, spell every key plainly. The first
//! ambiguous key of a run makes the writer read the table's keys, unless a property says that none is spelled so.

use std::sync::Arc;

use anabranch_api::{Error, Op, Result};
use anabranch_client_hudi::{
    format::{
        column_names::RECORD_KEY,
        keys::{
            self,
            ambiguous::{self, Ambiguity},
        },
        properties::Properties,
    },
    table::{
        block,
        definition::{Definition, UniqueKeys},
        merge, view,
    },
};
use arrow_array::{Array, RecordBatch, cast::AsArray};
use arrow_schema::{Schema, SchemaRef};
use hashbrown::HashMap;

use super::{
    TableWriter,
    admit::{Admitted, Respellings},
};
use crate::{settings::Action, table::key_hash};

/// Says that every row has the record key that we would give it. Another program's write removes it.
pub(super) const DISTINCT_KEYS: &str = "anabranch.distinct-keys";
/// With the slack of hash tables.
const BYTES_PER_KEY: usize = 48;
const WAY_OUT: &str = "stop the job, set `copy-from` to this path and give the sink a new `path`: the copy gives each \
                       row a record key of its own";

/// Stands for a record key, within its partition if keys are per partition.
type Digest = u128;

/// A row of the table with an ambiguous key.
struct Found {
    ambiguity: Ambiguity,
    is_stored_plainly: bool,
    plain: Digest,
    with_lengths: Digest,
}

fn digest(table: &Definition, partition: &str, key: &str) -> Digest {
    key_hash::digest(if table.key_per_partition { partition } else { "" }, key)
}

fn key_parts<'a>(table: &'a Definition, rows: &'a RecordBatch) -> Vec<(&'a str, &'a dyn Array)> {
    table.key.iter().filter_map(|name| Some((name.as_str(), rows.column_by_name(name)?.as_ref()))).collect()
}

impl TableWriter {
    pub(super) fn follow_stored_keys(&mut self, buffer: &mut Vec<Admitted>) -> Result<()> {
        if buffer.iter().all(|batch| batch.ambiguous_rows.is_empty()) {
            return Ok(());
        }
        let stored = self.admitter.respellings.take().map_or_else(|| self.find_stored_keys(), Ok)?;
        if !stored.respelled.is_empty() {
            let mut deletes = Vec::new();
            buffer.iter_mut().try_for_each(|batch| self.respell(batch, &stored, &mut deletes))?;
            buffer.append(&mut deletes);
        }
        self.admitter.respellings = Some(stored);
        Ok(())
    }

    /// Gives the batch's ambiguous keys the spelling that the table has for them.
    ///
    /// Once a row under a plain key is deleted, later runs spell its key with lengths. So the delete is also added to
    /// `deletes` under that spelling, where late changes will look for it.
    fn respell(&self, batch: &mut Admitted, stored: &Respellings, deletes: &mut Vec<Admitted>) -> Result<()> {
        let table = &self.table.definition;
        let mut others = HashMap::new();
        let parts = key_parts(table, &batch.changes.rows);
        for &row in &batch.ambiguous_rows {
            let partition = batch.places[row].partition.map_or("", |id| &self.groups.partitions[id as usize].path);
            let key = batch.keys.value(row);
            if !stored.respelled.contains(&digest(table, partition, key)) {
                continue;
            }
            let plain = ambiguous::without_lengths(key);
            let is_shared = stored.shared.contains(&digest(table, partition, plain.unwrap_or(key)));
            if is_shared && self.settings.action != Action::Append {
                let key = plain.unwrap_or(key);
                let message = format!("the table has rows with different keys under the one record key {key:?}");
                return Err(Error::blocked(batch.changes.record(row), message).with_hint(WAY_OUT));
            }
            if plain.is_some() && batch.changes.ops[row] == Op::Delete && batch.rank(row).is_some() {
                deletes.push(batch.row(row));
            }
            others.insert(row, plain.map_or_else(|| ambiguous::with_lengths(key, &parts, row), str::to_owned));
        }
        if !others.is_empty() {
            let keys = batch.keys.iter().enumerate().map(|(row, key)| others.get(&row).map(String::as_str).or(key));
            batch.keys = keys.collect();
        }
        Ok(())
    }

    fn find_stored_keys(&self) -> Result<Respellings> {
        let mut stored = Respellings::default();
        let properties = Properties::read(&self.table.storage)?;
        let is_known = |properties: &Properties| properties.flag(DISTINCT_KEYS) == Some(true);
        if properties.as_ref().is_none_or(is_known) || self.settings.replaces_whole_table() {
            return Ok(stored);
        }
        let mut owners = HashMap::new();
        self.each_ambiguous_key(|found| {
            match (found.ambiguity, found.is_stored_plainly) {
                (Ambiguity::NeedsLengths, true) => {
                    // A key with a null or empty part may have the same plain spelling, and then takes the one with
                    // lengths.
                    stored.respelled.extend([found.with_lengths, found.plain]);
                    owners.insert(found.plain, found.with_lengths);
                }
                (Ambiguity::HasMark, false) => drop(stored.respelled.insert(found.plain)),
                _ => {}
            }
            match stored.respelled.len() * BYTES_PER_KEY <= self.memory_bytes {
                true => Ok(()),
                false => Err(Error::failed("the table has more ambiguous record keys than fit in memory")
                    .with_hint(format!("raise `memory-limit`, or {WAY_OUT}"))),
            }
        })?;
        if !owners.is_empty() && self.table.definition.unique_keys != UniqueKeys::InTable {
            self.each_ambiguous_key(|found| {
                let has_other_owner = owners.get(&found.plain).is_some_and(|&owner| owner != found.with_lengths);
                stored.shared.extend((found.is_stored_plainly && has_other_owner).then_some(found.plain));
                Ok(())
            })?;
        }
        // The reading may have taken long, and only the table's one writer may change its properties.
        if stored.respelled.is_empty()
            && self.part.is_none()
            && let Some(mut properties) = Properties::read(&self.table.storage)?
        {
            properties.set(DISTINCT_KEYS, true).replace(&self.table.storage)?;
        }
        Ok(stored)
    }

    /// Visits the committed rows.
    fn each_ambiguous_key(&self, mut visit: impl FnMut(Found) -> Result<()>) -> Result<()> {
        let table = &self.table;
        let definition = &self.table.definition;
        let snapshot = table.snapshot()?;
        let schema = table.schema(&snapshot.timeline)?;
        let is_wanted = |name: &String| name == RECORD_KEY || definition.key.contains(name);
        let wanted = schema.file.fields().iter().filter(|field| is_wanted(field.name())).cloned();
        let wanted: SchemaRef = Arc::new(Schema::new(wanted.collect::<Vec<_>>()));
        let mut plain = String::new();
        for group in view::live_groups(table, &snapshot, self.settings.config.listing_tasks)? {
            let blocks = block::of_files(table, &snapshot.timeline, &group.partition, &group.current(), None)?;
            merge::scan(table, &schema, &blocks, &wanted, self.memory_bytes / 2, &mut |rows| {
                let parts = key_parts(definition, &rows);
                for (row, stored) in rows.column(0).as_string::<i32>().iter().enumerate() {
                    keys::record_key(&mut plain, &parts, true, row);
                    let Some(ambiguity) = ambiguous::classify(&plain, &parts, row) else { continue };
                    let with_lengths = ambiguous::with_lengths(&plain, &parts, row);
                    visit(Found {
                        ambiguity,
                        is_stored_plainly: stored == Some(&plain),
                        plain: digest(definition, &group.partition, &plain),
                        with_lengths: digest(definition, &group.partition, &with_lengths),
                    })?;
                }
                Ok(())
            })?;
        }
        Ok(())
    }
}
