//! Tells the engine the last values that a key has had, for a row that leaves them out under its new key.
//!
//! The buffer is searched where it is if possible, since a flush for each look-up would leave many small files.

use anabranch_api::{ChangeBatch, Error, Op, Result, RowValues, convert, shape};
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
    partition::with_partition_values,
};

/// The keys that are asked for, as a batch whose rows change nothing.
pub(crate) struct WantedKeys {
    keys: Admitted,
    /// It is false if only deletes ask, which want a row that is there. Searching the history reads the whole table.
    needs_history: bool,
}

impl TableWriter {
    /// Takes the keys of `rows`, which are in rising order. It changes nothing, so a refusal leaves the writer in use.
    /// Returns `None` if the table has never had a row.
    pub(crate) fn wanted_keys(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Option<WantedKeys>> {
        let table = &self.table.definition;
        if table.key.iter().any(|name| self.admitter.schema.index_of(name).is_none()) {
            return Ok(None);
        }
        let is_wanted: Vec<_> = (0..batch.len()).map(|row| rows.binary_search(&row).is_ok()).collect();
        let keys = ChangeBatch { ops: vec![Op::FormerKey; rows.len()], ..batch.filter(&is_wanted)? };
        // The other columns may have types that the table does not take yet.
        let is_needed = |name| table.key.contains(name) || table.partitioning.fields.contains(name);
        let fields = keys.rows.schema();
        let needed = fields.fields().iter().enumerate().filter(|(_, field)| is_needed(field.name()));
        let keys = shape::select(keys, needed.map(|(index, field)| (index, field.clone())).collect())?;
        let keys = with_partition_values(keys, &self.settings, &self.admitter.schema)?;
        match self.admitter.place(keys, &self.settings, table, &mut self.groups) {
            Ok(keys) => {
                Ok(Some(WantedKeys { keys, needs_history: rows.iter().any(|&row| batch.ops[row] != Op::Delete) }))
            }
            Err(error) => Err(error.row().map_or(error.clone(), |refused| error.at_row(rows[refused]))),
        }
    }

    /// Whether a row has the values that give its partition and its rank. A computed one may be left out as unchanged.
    pub(crate) fn can_place(&self, batch: &ChangeBatch, row: usize) -> bool {
        let table = &self.table.definition;
        let mut left_out = batch.left_out(row).map(|column| batch.rows.schema_ref().field(column).name());
        !left_out.any(|name| table.partitioning.fields.contains(name) || table.compared_column() == Some(name))
    }

    /// For each key, the values in `columns` of its last row, even if that has been deleted.
    pub(crate) fn last_values(&mut self, wanted: WantedKeys, columns: &[String]) -> Result<Vec<RowValues>> {
        let WantedKeys { keys: wanted, needs_history } = wanted;
        let schema = self.admitter.schema.clone();
        // What is looked up may be written again, and a row that has its own write time is refused.
        let columns = columns.iter().filter(|&name| self.settings.config.write_time_field.as_ref() != Some(name));
        let columns: Vec<_> = columns.filter_map(|name| schema.index_of(name)).collect();
        let mut found = self.buffered_values(&wanted, &columns);
        // Under an ordering column a buffered row may lose, and only a flush decides that.
        if self.table.definition.ordering.is_some() && found.iter().any(|values| !values.is_empty()) {
            self.flush().map_err(Error::without_row)?;
            found.iter_mut().for_each(HashMap::clear);
        }
        let lacking: Vec<_> = (0..found.len()).filter(|&key| found[key].len() < columns.len()).collect();
        if self.exists && !lacking.is_empty() {
            let stored = self.stored_rows(lacking.iter().map(|&key| wanted.row(key)).collect(), needs_history)?;
            for &column in &columns {
                let rows = lacking.iter().zip(&stored).filter_map(|(&key, row)| Some((key, row.as_ref()?)));
                let rows = rows.filter(|&(key, _)| !found[key].contains_key(&column)).collect();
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
            if by_key.values().all(|values| values.len() == columns.len()) {
                break;
            }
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

    /// For each batch of one key, the last row that the files have had.
    fn stored_rows(&mut self, mut buffer: Vec<Admitted>, needs_history: bool) -> Result<Vec<Option<StoredRow>>> {
        let count = buffer.len();
        self.follow_stored_keys(&mut buffer)?;
        // Opening the commit brings the view of the files up to date.
        let commit = self.take_open_commit()?;
        let instant = self.open_commit.insert(commit).transaction.instant();
        let schema = &self.admitter.schema;
        let files = CommitFiles::new(&self.settings, &self.table, &self.snapshot, schema, instant, self.memory_bytes);
        let search = Flush::new(&self.settings, files, &buffer, self.flushes);
        let hits = search.locate(&mut self.groups, &mut self.key_index)?;
        let mut stored = search.read_stored(&self.groups, &hits)?;
        // A deleted row that was found may be outdated: the row may have moved to another partition before its delete,
        // whose files have been rewritten. The history is then asked instead.
        stored.retain(|_, stored| stored.row.is_some() && (stored.is_live || !search.partition_can_change));
        let keys = &search.keys.key_of_row[..count];
        let gone: Vec<_> = keys.iter().copied().filter(|key| needs_history && !stored.contains_key(key)).collect();
        let history = history::last_rows(&search, &self.groups, &gone)?;
        let last_row = |key| stored.get(key).and_then(|it| it.row.as_ref()).or(history.get(key));
        Ok(keys.iter().map(|key| last_row(key).cloned()).collect())
    }
}

/// What tells a row from the table's others.
fn identity(batch: &Admitted, row: usize, per_partition: bool) -> (&str, Option<PartitionId>) {
    (batch.keys.value(row), batch.places[row].partition.filter(|_| per_partition))
}
