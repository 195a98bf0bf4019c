//! Fills in the values that a source leaves out, so that a sink only has to store rows.
//!
//! PostgreSQL does not log a long (TOAST) value that an update has not changed. The value is then in the sink's row,
//! under the former key if the update has changed the key. Debezium sends a change of key as a delete and an insert, in
//! any two partitions, so that row may be deleted already. And in a replay after a crash, the sink may hold later
//! versions of a row, or none. So this stage keeps [copies](copy) of the values that the table is about to lose,
//! unless the [writer keeps them](DeletedRows::KeptByWriter).
//!
//! For each batch it [resolves](resolve) where each value is, stores the new copies, [fills](fill) the values in, and
//! passes the batch on without its [`Op::FormerKey`] rows.

pub(crate) mod copy;
pub(crate) mod fill;
pub(crate) mod parts;
pub(crate) mod resolve;
mod store;
mod table_scan;
#[cfg(test)]
mod tests;

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use anabranch_api::{
    Buffered, ChangeBatch, DeletedRows, Durable, Error, Facts, Location, Lookup, Op, OpenContext, Opened, Position,
    RecordId, Result, RowValues, Shape, Sink, Split, TableChange, Writer, json_rows, names,
};
use arrow_schema::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;

use self::{
    copy::RowCopy,
    parts::{Cutter, needs_former_row},
    resolve::{DeferredCopy, PartlyUpdated, Resolution, Resolver},
    store::CopyStore,
};

/// Bounds the memory for the values of rows that are deleted in bulk.
const COPIES_PER_LOOKUP: usize = 256;

/// Puts the stage around a writer that `sink` has just opened. `key` has the sink's names. The copies are kept within
/// the lane's `folder`, and without one there are none.
///
/// `deleted_rows` is how the writer's look-up treats them, which stages may have made differ from the sink's way.
pub async fn with_completion(
    deleted_rows: DeletedRows,
    sink: Arc<dyn Sink>,
    opened: Opened,
    context: &OpenContext,
    key: Vec<String>,
    shape: &Shape,
    folder: Option<&Location>,
) -> Result<Opened> {
    let position = opened.position.position().clone();
    let copies = match (folder, deleted_rows) {
        (Some(folder), DeletedRows::Copied { max_bytes }) => {
            Some(CopyStore::open(folder, &position, max_bytes, context.ownership.splits.is_some()).await?)
        }
        _ => None,
    };
    let mut completer = Completer {
        sink,
        writer: opened.writer,
        key,
        shape: shape.clone(),
        copies,
        keeps_deleted_rows: deleted_rows == DeletedRows::KeptByWriter,
        cutter: Cutter::new(context.memory_bytes / 2, deleted_rows == DeletedRows::KeptByWriter, shape.changes_rows),
        partly_updated: PartlyUpdated::default(),
        just_departed: HashMap::new(),
        long_columns: BTreeSet::new(),
        last_schema: Arc::new(Schema::empty()),
        committed: position,
        has_table: opened.schema.is_some(),
        has_uncommitted_rows: false,
        memory_bytes: context.memory_bytes,
    };
    // The table may still hold a column that the config leaves out by now. Its values must not reach `state`.
    for field in opened.schema.iter().flat_map(|schema| schema.fields()).filter(|field| is_fed(field.name(), shape)) {
        completer.note_column(field);
    }
    Ok(Opened { writer: Box::new(completer), ..opened })
}

/// Whether a source column passes `shape` under the name that the sink has made `column` of.
fn is_fed(column: &str, shape: &Shape) -> bool {
    let mut listed = shape.listed().filter_map(|name| shape.sink_name(name));
    shape.source_name(column).is_some() || listed.any(|name| names::stands_for(name, column))
}

/// Whether a change may leave out the values of a sink's column: they may be long, or be made from long ones.
pub(crate) fn may_be_left_out(field: &Field, shape: &Shape) -> bool {
    let data_type = field.data_type();
    let mut derived = shape.computed.iter().chain(&shape.retyped).filter_map(|name| shape.sink_name(name));
    data_type.is_nested()
        || matches!(data_type, DataType::Utf8 | DataType::Binary)
        || derived.any(|name| names::stands_for(name, field.name()))
}

/// Whether completing `batch` may need [`Sink::read`], which shows only committed rows. The lane then commits first.
pub(crate) fn may_scan_table(writer: &mut dyn Writer, batch: &ChangeBatch) -> bool {
    let needs_values = !batch.moved.is_empty() || batch.unchanged.iter().any(|marks| marks.rows.count_set_bits() > 0);
    needs_values && writer.lookup().is_none()
}

struct Completer {
    sink: Arc<dyn Sink>,
    writer: Box<dyn Writer>,
    key: Vec<String>,
    shape: Shape,
    copies: Option<CopyStore>,
    /// The writer does, so no copies are made.
    keeps_deleted_rows: bool,
    cutter: Cutter,
    /// Stays empty for an atomic sink, since a replay finds its table as it was at the last commit.
    partly_updated: PartlyUpdated,
    /// For each split whose last change deleted the former key of a row: that key.
    just_departed: HashMap<Split, String>,
    /// The columns whose values a source could leave out. A copy of a deleted row has only these.
    long_columns: BTreeSet<String>,
    last_schema: SchemaRef,
    committed: Position,
    has_table: bool,
    has_uncommitted_rows: bool,
    memory_bytes: usize,
}

impl Completer {
    fn note_columns(&mut self, schema: &SchemaRef) {
        if !Arc::ptr_eq(schema, &self.last_schema) {
            schema.fields().iter().for_each(|field| self.note_column(field));
            self.last_schema = schema.clone();
        }
    }

    fn note_column(&mut self, field: &Field) {
        if may_be_left_out(field, &self.shape) && !self.key.contains(field.name()) {
            self.long_columns.insert(field.name().clone());
        }
    }

    fn has_work(&self, batch: &ChangeBatch) -> bool {
        !batch.unchanged.is_empty()
            || !batch.moved.is_empty()
            || batch.ops.contains(&Op::FormerKey)
            || (!self.partly_updated.is_empty() && batch.ops.contains(&Op::Delete))
    }

    /// Only the first part can refuse a row as the contract has it. A later one refuses its record, which makes the lane
    /// replay with a new writer.
    async fn write_in_parts(&mut self, batch: &ChangeBatch) -> Result<()> {
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let mut start = 0;
        while start < batch.len() {
            let end = self.cutter.end_of_part(batch, &keys, start);
            if start > 0 && self.writer.buffered_bytes() > self.memory_bytes {
                self.writer.spill().await.map_err(Error::without_row)?;
            }
            let written = self.complete_and_write(&batch.slice(start, end - start)).await;
            written.map_err(|error| if start == 0 { error } else { error.without_row() })?;
            self.note_written(Some(batch.record(end - 1)));
            start = end;
        }
        Ok(())
    }

    fn note_written(&mut self, last: Option<RecordId>) {
        if let Some((copies, last)) = self.copies.as_mut().zip(last) {
            copies.advance_past(&last);
        }
        self.has_table = true;
        self.has_uncommitted_rows = true;
    }

    async fn complete_and_write(&mut self, batch: &ChangeBatch) -> Result<()> {
        let updates_to_fill = self.updates_to_fill(batch).await?;
        if self.keeps_deleted_rows
            && updates_to_fill.is_empty()
            && !(0..batch.len()).any(|row| needs_former_row(batch, row))
        {
            return self.pass_on(batch.clone(), |_| false).await;
        }
        // In a table without a key, no stored row can be told to be the earlier version.
        if self.key.is_empty()
            && let Some((row, column)) = (0..batch.len()).find_map(|row| Some((row, batch.left_out(row).next()?)))
        {
            return Err(batch.refuse_unchanged(row, column));
        }
        let keys = json_rows::keys(&batch.rows, &self.key)?;
        let resolution = self.resolve(batch, &keys, &updates_to_fill).await?;
        let is_refused = |(row, _): &(&usize, &usize)| !batch.facts.holds(Facts::MAY_LACK_ROW, **row);
        if let Some((&row, &column)) = resolution.unknown.iter().find(is_refused) {
            return Err(batch.refuse_unchanged(row, column));
        }
        let filled = fill::fill(batch, &resolution.fills)?;
        self.cutter.learn(batch, &filled);

        // The writer may send the deletes at once, so the copies must be durable first.
        let mut files = self.store_copies(resolution.new_copies).await?;
        let written = async {
            self.store_deferred_copies(batch, &keys, &resolution.deferred_copies, &mut files).await?;
            self.pass_on(filled, |row| resolution.unknown.contains_key(&row)).await
        };
        if let Err(error) = written.await {
            // After a refusal nothing of the batch has happened, so no half of a change of key may count.
            if let Some(copies) = self.copies.as_mut().filter(|_| error.row().is_some()) {
                copies.remove(files).await?;
            }
            return Err(error);
        }
        if !self.sink.commit_policy().is_atomic {
            resolution.partly_updated.into_iter().for_each(|key| self.partly_updated.add(key));
        }
        match batch.moved.last().filter(|&&row| row + 1 == batch.len()) {
            Some(&row) => self.just_departed.insert(batch.split.clone(), keys[row].clone()),
            None => self.just_departed.remove(&batch.split),
        };
        Ok(())
    }

    /// Returns the partial updates that the writer cannot apply as they are, in rising order.
    async fn updates_to_fill(&mut self, batch: &ChangeBatch) -> Result<Vec<usize>> {
        let updates: Vec<_> = (0..batch.len()).filter(|&row| resolve::is_partial_update(batch, row)).collect();
        let Some(lookup) = self.writer.lookup().filter(|_| !updates.is_empty()) else { return Ok(updates) };
        let answers = lookup.can_keep(batch, &updates).await?;
        Ok(updates.into_iter().zip(answers).filter_map(|(row, can_keep)| (!can_keep).then_some(row)).collect())
    }

    /// Goes through the batch once to learn what the sink must be asked, and again with the answers.
    async fn resolve<'a>(
        &mut self,
        batch: &'a ChangeBatch,
        keys: &'a [String],
        updates_to_fill: &[usize],
    ) -> Result<Resolution<'a>> {
        // In a group the search costs a request, which the usual batch of updates can do without.
        let needs_copies = !updates_to_fill.is_empty() || batch.ops.iter().any(|&op| op != Op::Upsert);
        let saved = match self.copies.as_mut().filter(|_| needs_copies) {
            Some(copies) => copies.find(keys).await?,
            None => HashMap::new(),
        };
        let pass = |this: &Self, stored: &HashMap<usize, RowValues>| {
            let resolver = Resolver {
                batch,
                keys,
                updates_to_fill,
                saved: &saved,
                stored,
                long_columns: &this.long_columns,
                partly_updated: &this.partly_updated,
                just_departed: this.just_departed.get(&batch.split).map(String::as_str),
                keeps_deleted_rows: this.keeps_deleted_rows,
            };
            resolver.run()
        };
        let first = pass(self, &HashMap::new())?;
        if first.wanted_rows.is_empty() {
            return Ok(first);
        }
        let rows = Vec::from_iter(first.wanted_rows);
        let columns = Vec::from_iter(first.wanted_columns);
        let values = self.stored_values(batch, keys, &rows, &columns).await?;
        pass(self, &rows.into_iter().zip(values).collect())
    }

    /// Returns the names of the new files.
    async fn store_copies(&mut self, new: Vec<RowCopy>) -> Result<Vec<String>> {
        match &mut self.copies {
            Some(copies) => copies.add(new).await,
            None => Ok(Vec::new()),
        }
    }

    /// Adds the names of the new files to `files`.
    async fn store_deferred_copies(
        &mut self,
        batch: &ChangeBatch,
        keys: &[String],
        deferred: &[DeferredCopy],
        files: &mut Vec<String>,
    ) -> Result<()> {
        if !self.copies.as_ref().is_some_and(CopyStore::has_room) {
            return Ok(());
        }
        let columns = Vec::from_iter(self.long_columns.iter().cloned());
        // Each scan reads the whole table, so there it is one for all.
        let rows_at_once = if self.writer.lookup().is_some() { COPIES_PER_LOOKUP } else { usize::MAX };
        for part in deferred.chunks(rows_at_once) {
            let rows: Vec<_> = part.iter().map(|copy| copy.row).collect();
            let mut new = Vec::new();
            for (copy, values) in part.iter().zip(self.stored_values(batch, keys, &rows, &columns).await?) {
                if resolve::is_worth_storing(&copy.label, &values) {
                    new.push(RowCopy::new(copy.label.clone(), copy.is_second_half, values)?);
                }
            }
            files.extend(self.store_copies(new).await?);
        }
        Ok(())
    }

    /// Asks the writer, or reads the whole table if that has no look-up.
    async fn stored_values(
        &mut self,
        batch: &ChangeBatch,
        keys: &[String],
        rows: &[usize],
        columns: &[String],
    ) -> Result<Vec<RowValues>> {
        let unknown = vec![RowValues::new(); rows.len()];
        if columns.is_empty() {
            return Ok(unknown);
        }
        if let Some(lookup) = self.writer.lookup() {
            return lookup.stored_values(batch, rows, columns).await;
        }
        // Values that are only wanted for a copy may never be needed.
        let commits_once = self.sink.commit_policy().all_or_nothing;
        if commits_once && (0..batch.len()).any(|row| batch.left_out(row).next().is_some()) {
            let message = "the change needs an earlier row's values, which a load that commits once cannot read";
            return Err(Error::blocked(batch.record(rows[0]), message)
                .with_hint("have the source send whole rows, as PostgreSQL does with `REPLICA IDENTITY FULL`"));
        }
        if commits_once || !self.has_table {
            return Ok(unknown);
        }
        // The lane has usually committed just now. A repair has not, and its position does not move anyway.
        if self.has_uncommitted_rows {
            self.writer.commit(Buffered::new(self.committed.clone())).await?;
            self.has_uncommitted_rows = false;
        }
        let table = self.sink.read(self.memory_bytes).await?;
        let wanted: Vec<_> = rows.iter().map(|&row| keys[row].as_str()).collect();
        table_scan::find(table, &self.key, &wanted, columns).await
    }

    /// Gives the writer the batch without its former keys, and without the updates that have no row.
    async fn pass_on(&mut self, batch: ChangeBatch, lacks_row: impl Fn(usize) -> bool) -> Result<()> {
        let is_kept = |row: usize| batch.ops[row] != Op::FormerKey && !lacks_row(row);
        if (0..batch.len()).all(is_kept) {
            return self.writer.write(batch).await;
        }
        let stays: Vec<_> = (0..batch.len()).map(is_kept).collect();
        if !stays.contains(&true) {
            return Ok(());
        }
        self.writer.write(batch.filter(&stays)?).await.map_err(|error| {
            let original_row = error.row().and_then(|refused| (0..batch.len()).filter(|&row| stays[row]).nth(refused));
            match original_row {
                Some(row) => error.at_row(row),
                None => error,
            }
        })
    }
}

#[async_trait]
impl Writer for Completer {
    async fn write(&mut self, batch: ChangeBatch) -> Result<()> {
        self.note_columns(batch.rows.schema_ref());
        let last = batch.len().checked_sub(1).map(|row| batch.record(row));
        // Without a look-up, each part would cost a scan of the table.
        if self.cutter.may_fill_any(&batch) && (self.keeps_deleted_rows || self.writer.lookup().is_some()) {
            self.write_in_parts(&batch).await?;
        } else if self.has_work(&batch) {
            self.complete_and_write(&batch).await?;
        } else {
            self.just_departed.remove(&batch.split);
            self.writer.write(batch).await?;
        }
        self.note_written(last);
        Ok(())
    }

    async fn alter(&mut self, change: &TableChange) -> Result<bool> {
        self.has_uncommitted_rows = true;
        self.writer.alter(change).await
    }

    async fn commit(&mut self, position: Buffered) -> Result<Durable> {
        let durable = self.writer.commit(position).await?;
        self.committed = durable.position().clone();
        self.has_uncommitted_rows = false;
        self.partly_updated = PartlyUpdated::default();
        if let Some(copies) = &mut self.copies {
            copies.committed(&self.committed).await?;
        }
        Ok(durable)
    }

    fn lookup(&mut self) -> Option<&mut dyn Lookup> {
        self.writer.lookup()
    }

    fn buffered_bytes(&self) -> usize {
        self.writer.buffered_bytes()
    }

    fn limit_memory(&mut self, memory_bytes: usize) {
        self.memory_bytes = memory_bytes;
        self.cutter.target_bytes = memory_bytes / 2;
        self.writer.limit_memory(memory_bytes);
    }

    async fn spill(&mut self) -> Result<()> {
        self.writer.spill().await
    }

    async fn tick(&mut self) -> Result<Option<Instant>> {
        let next_expiry = match &mut self.copies {
            Some(copies) => copies.tick().await?,
            None => None,
        };
        Ok(self.writer.tick().await?.into_iter().chain(next_expiry).min())
    }

    async fn failure(&mut self) -> Error {
        self.writer.failure().await
    }

    async fn finish(&mut self) {
        self.writer.finish().await;
    }

    async fn close(self: Box<Self>) -> Result<()> {
        self.writer.close().await
    }
}
