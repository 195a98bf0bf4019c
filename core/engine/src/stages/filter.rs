//! Keeps the long values of the rows that are outside a filter, since the update that brings one in may leave them out.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
};

use anabranch_api::{
    Buffered, ChangeBatch, Durable, Facts, MergeRule, Op, Result, RowValues, TableChange, TableSpec, Writer, json_rows,
};
use arrow_array::Array;
use async_trait::async_trait;

use super::{
    changelog::NEW_TABLE,
    row_store::{KeptRow, RowStore, long_values},
    stage::{Stage, can_keep_unless, stored_values, write_some},
};
use crate::{
    Target, WriteAs,
    shape::transform::{as_deletes, facts},
};

const READ_AGAIN: &str = "read the earlier changes again with `anabranch seek CONFIG --to earliest`";

pub(super) struct Filter {
    table: Arc<TableSpec>,
    key: Vec<String>,
    store: RowStore,
    /// A row that is outside becomes a delete. Otherwise it is dropped.
    deletes: bool,
    /// The sink may need a delete's other values to find or rank its row.
    needs_hints: bool,
    /// A delete takes a row's values from the sink before it is committed, so a replay would not find them.
    loses_values_early: bool,
    /// How to get back values that were not kept.
    way_out: &'static str,
}

fn is_outside(batch: &ChangeBatch, row: usize) -> bool {
    batch.ops[row] == Op::Upsert && batch.facts.holds(facts::OUTSIDE, row)
}

impl Filter {
    pub(super) fn new(target: &Target, rule: &MergeRule, key: &[String], store: RowStore) -> Self {
        Self {
            table: target.table.clone(),
            key: key.to_vec(),
            store,
            deletes: target.deletes_rows(rule),
            way_out: if target.is_changelog() { NEW_TABLE } else { READ_AGAIN },
            needs_hints: *rule != MergeRule::Last,
            loses_values_early: target.transform.write_as == WriteAs::Mirror && !target.sink.commit_policy().is_atomic,
        }
    }

    /// A sink may remember a deleted row. Its values are outdated if they changed outside the filter and were not kept.
    fn check_values_were_kept(&self, batch: &ChangeBatch) -> Result<()> {
        let is_unsure = |&row: &usize| self.store.is_incomplete() || batch.facts.holds(Facts::STAYS_WHOLE, row);
        let inside = (0..batch.len()).filter(|&row| !is_outside(batch, row));
        match inside.filter(is_unsure).find_map(|row| Some((row, batch.left_out(row).next()?))) {
            Some((row, column)) => Err(self.store.refuse_unchanged(batch, row, column, self.way_out)),
            None => Ok(()),
        }
    }

    /// The values so far of the keys whose rows are outside and leave values out. `deletes` is the batch as the sink gets it.
    async fn earlier_values<'k>(
        &mut self,
        next: &mut dyn Writer,
        batch: &ChangeBatch,
        deletes: &ChangeBatch,
        keys: &'k [String],
    ) -> Result<HashMap<&'k str, RowValues>> {
        let is_partial = |&row: &usize| is_outside(batch, row) && batch.left_out(row).next().is_some();
        let rows = Vec::from_iter((0..batch.len()).filter(is_partial));
        let kept = self.store.get(rows.iter().map(|&row| &keys[row])).await?;
        let mut values = HashMap::new();
        let mut leaving = Vec::new();
        for (row, kept) in rows.into_iter().zip(kept) {
            match kept {
                Some(kept) => drop(values.insert(keys[row].as_str(), kept.values)),
                None => leaving.push(row),
            }
        }
        let left_out = BTreeSet::from_iter(leaving.iter().flat_map(|&row| batch.left_out(row)));
        let names = Vec::from_iter(left_out.into_iter().map(|it| batch.rows.schema_ref().field(it).name().clone()));
        let stored = stored_values(next, deletes, &leaving, &names).await?;
        let stored = Vec::from_iter(leaving.iter().map(|&row| keys[row].as_str()).zip(stored));
        if self.loses_values_early {
            self.store.save_ahead(&stored).await?;
        }
        values.extend(stored);
        Ok(values)
    }

    /// Brings the store up to date with a batch that the sink has accepted.
    fn keep(&mut self, batch: &ChangeBatch, keys: &[String], mut earlier: HashMap<&str, RowValues>) -> Result<()> {
        for (row, key) in keys.iter().enumerate() {
            let is_followed = batch.ops[row] == Op::Upsert && earlier.contains_key(key.as_str());
            let mut values = RowValues::new();
            if is_followed || is_outside(batch, row) {
                values = long_values(batch, row, &self.key, &self.table.shape);
                if batch.facts.holds(facts::HAS_GAPS, row) {
                    values.retain(|_, value| value.logical_null_count() == 0);
                }
            }
            if let Some(earlier) = earlier.get_mut(key.as_str()).filter(|_| is_followed) {
                let left_out = batch.left_out(row).map(|column| batch.rows.schema_ref().field(column).name());
                values.extend(left_out.filter_map(|name| earlier.remove_entry(name)));
                earlier.clone_from(&values);
            }
            if is_outside(batch, row) {
                self.store.put(key, KeptRow { is_live: true, values })?;
            } else if batch.ops[row] == Op::Delete {
                self.store.delete(key, batch.moved.binary_search(&row).is_ok());
            } else {
                self.store.remove(key);
            }
        }
        Ok(())
    }
}

#[async_trait]
impl Stage for Filter {
    async fn write(&mut self, next: &mut dyn Writer, batch: ChangeBatch) -> Result<()> {
        if batch.facts.get(facts::OUTSIDE).is_none() && self.store.is_empty() {
            return next.write(batch).await;
        }
        let outside = Vec::from_iter((0..batch.len()).map(|row| is_outside(&batch, row)));
        if !self.deletes {
            return write_some(next, batch, &Vec::from_iter(outside.iter().map(|is_outside| !is_outside))).await;
        }
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let deletes =
            as_deletes(batch.clone(), &outside, |name| self.needs_hints || self.key.iter().any(|it| it == name))?;
        let earlier = self.earlier_values(next, &batch, &deletes, &keys).await?;
        next.write(deletes).await?;
        self.store.load_deleted(&batch, &keys).await?;
        self.keep(&batch, &keys, earlier)
    }

    async fn stored_values(
        &mut self,
        next: &mut dyn Writer,
        batch: &ChangeBatch,
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        self.check_values_were_kept(batch)?;
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let kept = self.store.get(rows.iter().map(|&row| &keys[row])).await?;
        let inside = Vec::from_iter(rows.iter().zip(&kept).filter(|(_, kept)| kept.is_none()).map(|(&row, _)| row));
        let mut stored = stored_values(next, batch, &inside, columns).await?.into_iter();
        let values = |kept: Option<KeptRow>| kept.map(|kept| kept.only(columns)).or_else(|| stored.next());
        Ok(kept.into_iter().map(values).map(Option::unwrap_or_default).collect())
    }

    async fn can_keep(&mut self, next: &mut dyn Writer, batch: &ChangeBatch, rows: &[usize]) -> Result<Vec<bool>> {
        self.check_values_were_kept(batch)?;
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let mut first_outside = HashMap::new();
        let may_be_outside = |&row: &usize| is_outside(batch, row) || batch.facts.holds(facts::IS_UNDECIDED, row);
        for row in (0..batch.len()).filter(may_be_outside) {
            first_outside.entry(&keys[row]).or_insert(row);
        }
        let kept = self.store.get(rows.iter().map(|&row| &keys[row])).await?;
        let own = rows.iter().zip(kept).map(|(&row, kept)| {
            let comes_in = kept.is_some() || first_outside.get(&keys[row]).is_some_and(|&first| first < row);
            // A row that is outside needs no values now, so those that cannot be found do not stop the table.
            if is_outside(batch, row) { Some(true) } else { comes_in.then_some(false) }
        });
        can_keep_unless(next, batch, rows, own.collect()).await
    }

    async fn alter(&mut self, next: &mut dyn Writer, change: &TableChange) -> Result<bool> {
        if let TableChange::Truncated = change {
            self.store.clear();
        }
        next.alter(change).await
    }

    async fn spill(&mut self) -> Result<()> {
        self.store.spill().await
    }

    async fn commit(&mut self, next: &mut dyn Writer, position: Buffered) -> Result<Durable> {
        self.store.commit_with(next, position.position().clone()).await
    }

    fn buffered_bytes(&self) -> usize {
        self.store.buffered_bytes()
    }
}
