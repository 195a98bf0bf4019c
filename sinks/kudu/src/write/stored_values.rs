//! Tells the engine what rows hold, for the values that a source leaves out.
//!
//! Kudu remembers deleted rows for a while. So a change of key finds its values even if the engine has no copy of
//! them, as when the delete did not say that its row goes on under another key.

use std::collections::HashMap;

use anabranch_api::{ChangeBatch, Lookup, Op, Result, RowValues};
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{ErrorKind, Prepared, ScanOptions, Table, Timestamp, hash_of_key};
use arrow_array::ArrayRef;
use async_trait::async_trait;

use super::KuduWriter;
use crate::{cluster::from_kudu, schema::mapping};

/// The keys of a batch, in a table that has every earlier write at the time `now`.
struct Search {
    table: Table,
    keys: Prepared,
    now: Timestamp,
    /// The source's key lacks the range column, so its row may be in any range.
    spans_ranges: bool,
    options: ScanOptions,
}

impl Search {
    /// The cells in `columns` under the source's key of each of `rows`.
    ///
    /// After a crash a key may have rows in two ranges. Either will do: they differ only by changes that come again.
    async fn find(&self, rows: &[usize], columns: &[usize], at: Timestamp) -> kudu::Result<Vec<Option<Vec<ArrayRef>>>> {
        if !self.spans_ranges {
            return self.table.find(&self.keys, rows, columns, at, self.options).await;
        }
        let keys: Vec<_> = rows.iter().map(|&row| self.keys.short_key(row)).collect();
        let wanted = keys.iter().flatten().map(Vec::as_slice).collect();
        let mut found = HashMap::new();
        for matches in self.table.find_across_ranges(&wanted, columns, at, self.options).await? {
            for (row, key) in matches.short_keys.into_iter().enumerate() {
                found.insert(key, Vec::from_iter(matches.columns.iter().map(|cells| cells.slice(row, 1))));
            }
        }
        Ok(keys.iter().map(|key| found.get(key.as_ref()?).cloned()).collect())
    }

    fn key_hash(&self, row: usize) -> u64 {
        match self.spans_ranges {
            true => hash_of_key(&self.keys.short_key(row).unwrap_or_default()),
            false => self.keys.key_hash(row),
        }
    }
}

#[async_trait]
impl Lookup for KuduWriter {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let Some(search) = self.begin_search(batch, rows).await? else { return Ok(vec![RowValues::new(); rows.len()]) };
        let definition = self.settings.as_typed(search.table.definition());
        let is_wanted = |&index: &usize| columns.contains(&definition.columns[index].name);
        let indexes: Vec<_> = (0..definition.columns.len()).filter(is_wanted).collect();
        let current = search.find(rows, &indexes, search.now).await;

        let mut found = Vec::new();
        for (&row, current) in rows.iter().zip(current.map_err(from_kudu)?) {
            let cells = self.cells_for(batch, row, current, &search, &indexes).await?;
            let mut values = RowValues::new();
            for (cell, &index) in cells.iter().flatten().zip(&indexes) {
                let column = &definition.columns[index];
                values.insert(column.name.clone(), mapping::from_cells(cell, column)?.1);
            }
            found.push(values);
        }
        Ok(found)
    }

    /// Kudu updates some columns of a row by itself, provided that the row exists.
    async fn can_keep(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        // A row that may go to another range must be whole.
        if self.settings.appended_column().is_some() {
            return Ok(vec![false; rows.len()]);
        }
        let Some(search) = self.begin_search(batch, rows).await? else { return Ok(vec![false; rows.len()]) };
        let found = search.find(rows, &[], search.now).await.map_err(from_kudu)?;
        Ok(found.iter().map(Option::is_some).collect())
    }
}

impl KuduWriter {
    /// Returns `None` if there is no table yet.
    async fn begin_search(&mut self, batch: &ChangeBatch, rows: &[usize]) -> Result<Option<Search>> {
        self.check_obstacle()?;
        let Some(table) = self.table.clone() else { return Ok(None) };
        let (mut table, keys) = self.prepare_rows(table, batch).await?;
        let spans_ranges = self.settings.appended_column().is_some();
        if spans_ranges {
            if rows.iter().filter_map(|&row| keys.short_key(row)).any(|key| self.unswept.contains(&key)) {
                self.sweep().await?;
            }
            table = self.table_with_all_ranges().await?;
        }
        self.flush().await?;
        let now = self.settings.cluster.client.now().await.map_err(from_kudu)?;
        Ok(Some(Search { table, keys, now, spans_ranges, options: self.settings.scan_options() }))
    }

    /// Chooses between the `current` cells under a row's key and those in the table's history.
    async fn cells_for(
        &self,
        batch: &ChangeBatch,
        row: usize,
        current: Option<Vec<ArrayRef>>,
        search: &Search,
        columns: &[usize],
    ) -> Result<Option<Vec<ArrayRef>>> {
        let history = &self.state.history;
        let earlier_times = match batch.ops[row] {
            // In the replay after an older program, the key may hold a later row. The insert will ask for itself.
            Op::Delete => return Ok(current.filter(|_| !history.has_moves())),
            Op::Upsert => history.starts(),
            Op::FormerKey => {
                let moved_at = Vec::from_iter(history.moved_at(&batch.record(row)));
                if let Some(cells) = self.find_at(search, row.saturating_sub(1), columns, moved_at).await? {
                    return Ok(Some(cells));
                }
                history.before_deletion(search.key_hash(row))
            }
        };
        match current {
            Some(cells) => Ok(Some(cells)),
            None => self.find_at(search, row, columns, earlier_times).await,
        }
    }

    /// The cells under a row's key at the first of `times` at which there was such a row.
    async fn find_at(
        &self,
        search: &Search,
        row: usize,
        columns: &[usize],
        times: Vec<Timestamp>,
    ) -> Result<Option<Vec<ArrayRef>>> {
        for at in times {
            let found = match search.find(&[row], columns, at).await {
                Err(error) if error.kind() == ErrorKind::HistoryExpired => continue,
                found => found.map_err(from_kudu)?.pop().flatten(),
            };
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }
}
