//! Tells the engine the last values that a key has had, for a row that leaves them out under its new key.
//!
//! The buffer is searched where it is, since a flush for each look-up would leave many small files.

use anabranch_api::{ChangeBatch, Error, Op, Result, RowValues, convert};
use arrow_array::{ArrayRef, new_null_array};
use hashbrown::HashMap;

use super::{
    TableWriter,
    admit::Admitted,
    file_groups::PartitionId,
    flush_context::Flush,
    gather::{self, StoredRow},
    group_writer::CommitFiles,
    history,
};

/// The keys that are asked for, as a batch whose rows change nothing.
pub(crate) struct WantedKeys(Admitted);

impl TableWriter {
    /// Takes the keys of `rows`, which are in rising order. A refusal leaves the writer in use.
    pub(crate) fn wanted_keys(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<WantedKeys> {
        let is_wanted: Vec<_> = (0..batch.len()).map(|row| rows.binary_search(&row).is_ok()).collect();
        let keys = ChangeBatch { ops: vec![Op::FormerKey; rows.len()], ..batch.filter(&is_wanted)? };
        self.admit(keys).map(WantedKeys).map_err(|error| match error.row() {
            Some(refused) => error.at_row(rows[refused]),
            None => error,
        })
    }

    /// For each key, the values in `columns` of its last row, even if that has been deleted.
    pub(crate) fn last_values(&mut self, WantedKeys(wanted): WantedKeys, columns: &[String]) -> Result<Vec<RowValues>> {
        let schema = self.admitter.schema.clone();
        let columns: Vec<_> = columns.iter().filter_map(|name| schema.index_of(name)).collect();
        let mut found = self.buffered_values(&wanted, &columns);
        if self.exists && found.iter().any(|values| values.len() < columns.len()) {
            let stored = self.stored_rows(wanted)?;
            for &column in &columns {
                let lacking = (0..found.len()).filter(|&key| !found[key].contains_key(&column));
                let rows = lacking.filter_map(|key| Some((key, stored[key].as_ref()?))).collect();
                for (keys, values) in gather::read_column(&schema, column, rows)? {
                    keys.into_iter().for_each(|(key, index)| drop(found[key].insert(column, values.slice(index, 1))));
                }
            }
        }
        let as_read = |(column, value): (usize, ArrayRef)| {
            let field = schema.logical.field(column);
            let value = convert(&value, field.data_type()).map_err(|error| Error::internal(error.cause))?;
            Ok((field.name().clone(), value))
        };
        found.into_iter().map(|values| values.into_iter().map(as_read).collect()).collect()
    }

    /// For each key, the latest value that the buffer has in each of `columns`.
    fn buffered_values(&self, wanted: &Admitted, columns: &[usize]) -> Vec<HashMap<usize, ArrayRef>> {
        let per_partition = self.table.definition.key_per_partition;
        let keys = || (0..wanted.changes.len()).map(|row| identity(wanted, row, per_partition));
        let mut by_key: HashMap<_, _> = keys().map(|key| (key, HashMap::new())).collect();
        for batch in self.buffer.iter().rev() {
            let changes = &batch.changes;
            for row in (0..changes.len()).rev().filter(|&row| changes.ops[row] == Op::Upsert) {
                let Some(values) = by_key.get_mut(&identity(batch, row, per_partition)) else { continue };
                for &column in columns.iter().filter(|&&column| changes.left_out(row).all(|other| other != column)) {
                    values.entry(column).or_insert_with(|| match changes.rows.columns().get(column) {
                        Some(array) => array.slice(row, 1),
                        // The batch is from before the column was added.
                        None => new_null_array(self.admitter.schema.stored.field(column).data_type(), 1),
                    });
                }
            }
        }
        keys().map(|key| by_key[&key].clone()).collect()
    }

    /// For each key, the last row that the files have had.
    fn stored_rows(&mut self, wanted: Admitted) -> Result<Vec<Option<StoredRow>>> {
        let count = wanted.changes.len();
        let mut buffer = vec![wanted];
        self.follow_stored_keys(&mut buffer)?;
        // Opening the commit brings the view of the files up to date.
        let commit = self.take_open_commit()?;
        let instant = self.open_commit.insert(commit).transaction.instant();
        let schema = &self.admitter.schema;
        let files = CommitFiles::new(&self.settings, &self.table, &self.snapshot, schema, instant, self.memory_bytes);
        let search = Flush::new(&self.settings, files, &buffer, self.flushes);
        let hits = search.locate(&mut self.groups, self.memory_bytes / 2)?;
        let mut stored = search.read_stored(&self.groups, &hits)?;
        // A deleted row that was found may be outdated: the row may have moved to another partition before its delete,
        // whose files have been rewritten. The history is then asked instead.
        stored.retain(|_, stored| stored.row.is_some() && (stored.is_live || !search.partition_can_change));
        let keys = &search.keys.key_of_row[..count];
        let gone: Vec<_> = keys.iter().copied().filter(|key| !stored.contains_key(key)).collect();
        let history = history::last_rows(&search, &self.groups, &gone)?;
        let last_row = |key| stored.get(key).and_then(|it| it.row.as_ref()).or(history.get(key));
        Ok(keys.iter().map(|key| last_row(key).cloned()).collect())
    }
}

/// What tells a row from the table's others.
fn identity(batch: &Admitted, row: usize, per_partition: bool) -> (&str, Option<PartitionId>) {
    (batch.keys.value(row), batch.places[row].partition.filter(|_| per_partition))
}
