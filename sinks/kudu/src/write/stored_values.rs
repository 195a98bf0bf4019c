//! Tells the engine what rows hold, for the values that a source leaves out.
//!
//! Kudu remembers deleted rows for a while. So a change of key finds its values even if the engine has no copy of
//! them, as when the delete did not say that its row goes on under another key.

use anabranch_api::{ChangeBatch, Lookup, Op, Result, RowValues};
use anabranch_client_kudu::{ErrorKind, Prepared, Table, Timestamp};
use arrow_array::ArrayRef;
use async_trait::async_trait;

use super::KuduWriter;
use crate::{cluster::from_kudu, schema::mapping};

/// The keys of a batch, in a table that has every earlier write at the time `now`.
struct Search {
    table: Table,
    keys: Prepared,
    now: Timestamp,
}

#[async_trait]
impl Lookup for KuduWriter {
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let Some(search) = self.begin_search(batch).await? else { return Ok(vec![RowValues::new(); rows.len()]) };
        let definition = self.settings.as_typed(search.table.definition());
        let is_wanted = |&index: &usize| columns.contains(&definition.columns[index].name);
        let indexes: Vec<_> = (0..definition.columns.len()).filter(is_wanted).collect();
        let current = search.table.find(&search.keys, rows, &indexes, search.now, self.settings.scan_options()).await;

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
        let Some(Search { table, keys, now }) = self.begin_search(batch).await? else {
            return Ok(vec![false; rows.len()]);
        };
        let found = table.find(&keys, rows, &[], now, self.settings.scan_options()).await.map_err(from_kudu)?;
        Ok(found.iter().map(Option::is_some).collect())
    }
}

impl KuduWriter {
    /// Returns `None` if there is no table yet.
    async fn begin_search(&mut self, batch: &ChangeBatch) -> Result<Option<Search>> {
        self.check_obstacle()?;
        let Some(table) = self.table.clone() else { return Ok(None) };
        let (table, keys) = self.prepare_rows(table, batch).await?;
        self.flush().await?;
        let now = self.settings.cluster.client.now().await.map_err(from_kudu)?;
        Ok(Some(Search { table, keys, now }))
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
                history.before_deletion(search.keys.key_hash(row))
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
            let found = match search.table.find(&search.keys, &[row], columns, at, self.settings.scan_options()).await {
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
