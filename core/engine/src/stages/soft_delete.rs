//! `write-as: soft-delete`: turns each delete into an update that marks the row, and keeps its last values.
//!
//! Those values come from the sink. A look-up may cost as much for one row as for thousands, so deletes wait for others.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
    time::Instant,
};

use anabranch_api::{
    ChangeBatch, Error, ErrorKind, Op, OpenContext, RecordId, Result, RowStream, RowValues, TableChange, Writer,
    json_rows,
};
use arrow_array::{
    Array, ArrayRef, BooleanArray, RecordBatch, TimestampMillisecondArray, cast::AsArray, new_null_array,
};
use arrow_schema::{Field, FieldRef, Schema, SchemaRef};
use arrow_select::{concat::concat_batches, filter::filter_record_batch};
use async_trait::async_trait;
use jiff::Timestamp;

use super::{
    added_columns::{DELETED, LINGER, times_of},
    stage::{Stage, stored_values, write_some},
};
use crate::{
    WriteAs,
    complete::fill::{Fills, fill},
};

const FIRST_LOOKUP_ROWS: usize = 256;
/// The next rows may be much larger than the last ones, so a look-up stays this small however small those were.
const MOST_LOOKUP_ROWS: usize = 16_384;
/// What a value that has been looked up takes beside its bytes.
const BYTES_PER_VALUE: usize = 256;
/// What a delete that waits takes beside its row and its key.
const BYTES_PER_DELETE: usize = 128;

pub(super) struct SoftDelete {
    key: Vec<String>,
    /// The columns that the table may have, in the order in which they came.
    columns: Vec<FieldRef>,
    last_schema: SchemaRef,
    /// The rows of the deletes that have not been passed on. Some may have been followed by an upsert.
    rows: Vec<RecordBatch>,
    /// For each of those rows, its record and the time of its change.
    origins: Vec<(RecordId, i64)>,
    /// For each key whose last change was a delete, the index of the first such delete.
    waiting: HashMap<String, usize>,
    bytes: usize,
    due: Option<Instant>,
    is_atomic: bool,
    lookup_rows: usize,
    memory_bytes: usize,
}

impl SoftDelete {
    /// `schema` has the table's columns, without the added ones.
    pub(super) fn new(
        writer: &mut dyn Writer,
        key: &[String],
        schema: Option<&SchemaRef>,
        is_atomic: bool,
        context: &OpenContext,
    ) -> Result<Self> {
        if writer.lookup().is_none() {
            return Err(Error::failed("`write-as: soft-delete` needs a sink that can look rows up by their keys"));
        }
        let last_schema = schema.cloned().unwrap_or_else(|| Arc::new(Schema::empty()));
        Ok(Self {
            key: key.to_vec(),
            columns: last_schema.fields().to_vec(),
            last_schema,
            rows: Vec::new(),
            origins: Vec::new(),
            waiting: HashMap::new(),
            bytes: 0,
            due: None,
            is_atomic,
            lookup_rows: FIRST_LOOKUP_ROWS,
            memory_bytes: context.memory_bytes,
        })
    }

    fn note_columns(&mut self, schema: &SchemaRef) {
        if *schema != self.last_schema {
            let is_new = |field: &&FieldRef| self.columns.iter().all(|known| known.name() != field.name());
            let new = Vec::from_iter(schema.fields().iter().filter(is_new).cloned());
            self.columns.extend(new);
            self.last_schema = schema.clone();
        }
    }

    fn hold_deletes(&mut self, batch: &ChangeBatch) -> Result<()> {
        let times = times_of(batch, Timestamp::now());
        let mut is_held = vec![false; batch.len()];
        for (row, key) in json_rows::keys(&batch.rows, &self.key)?.into_iter().enumerate() {
            if batch.ops[row] == Op::Upsert {
                self.waiting.remove(&key);
            } else if !self.waiting.contains_key(&key) {
                self.bytes += key.len() + BYTES_PER_DELETE;
                self.waiting.insert(key, self.origins.len());
                self.origins.push((batch.record(row), times.value(row)));
                is_held[row] = true;
            }
        }
        if is_held.contains(&true) {
            let rows = filter_record_batch(&batch.rows, &is_held.into())?;
            self.bytes += rows.get_array_memory_size();
            self.rows.push(rows);
            self.due = self.due.or((!self.is_atomic).then(|| Instant::now() + LINGER));
        }
        Ok(())
    }

    /// Marks the rows that these deletes name. `origins` has an entry for each.
    async fn mark(&mut self, next: &mut dyn Writer, deletes: RecordBatch, origins: &[&(RecordId, i64)]) -> Result<()> {
        let Some((first, _)) = origins.first() else { return Ok(()) };
        let deletes = ChangeBatch::deleting(deletes, first.split.clone(), first.offset);
        let columns = self.columns.iter().map(|field| field.name().clone()).chain([DELETED.to_owned()]);
        let all = Vec::from_iter(0..deletes.len());
        let stored = stored_values(next, &deletes, &all, &Vec::from_iter(columns)).await;
        let stored = stored.map_err(|error| blame(error, |row| &origins[row].0))?;

        // A row that is marked already keeps the time of its first delete.
        let is_live = Vec::from_iter(stored.iter().map(|values| !values.is_empty() && !is_marked(values)));
        let live = || (0..is_live.len()).filter(|&row| is_live[row]);
        if live().next().is_none() {
            self.lookup_rows = (2 * self.lookup_rows).min(MOST_LOOKUP_ROWS);
            return Ok(());
        }
        let rows = self.last_rows(&deletes.filter(&is_live)?, live().map(|row| &stored[row]))?;
        let row_bytes = rows.data_bytes() / rows.len() + self.columns.len() * BYTES_PER_VALUE;
        self.lookup_rows =
            (self.memory_bytes / row_bytes.max(1)).clamp(1, (4 * self.lookup_rows).min(MOST_LOOKUP_ROWS));

        let marks: ArrayRef = Arc::new(BooleanArray::from(vec![true; rows.len()]));
        let times = TimestampMillisecondArray::from_iter_values(live().map(|row| origins[row].1)).with_timezone("UTC");
        let written = next.write(WriteAs::SoftDelete.add_columns(&rows, vec![marks, Arc::new(times)])?).await;
        written.map_err(|error| blame(error, |row| &origins[live().nth(row).unwrap_or(0)].0))?;
        if next.buffered_bytes() > 2 * self.memory_bytes { next.spill().await } else { Ok(()) }
    }

    /// Upserts with the keys of `deletes`, and the `stored` values of each in the other columns.
    fn last_rows<'a>(&self, deletes: &ChangeBatch, stored: impl Iterator<Item = &'a RowValues>) -> Result<ChangeBatch> {
        let mut fields = Vec::new();
        let mut arrays = Vec::new();
        let mut others = BTreeMap::new();
        for field in &self.columns {
            let own = deletes.rows.schema_ref().fields().find(field.name()).filter(|_| self.key.contains(field.name()));
            match own {
                Some((index, own)) => {
                    fields.push(own.clone());
                    arrays.push(deletes.rows.column(index).clone());
                }
                None => {
                    others.insert(field.name(), fields.len());
                    fields.push(Arc::new(Field::clone(field).with_nullable(true)));
                    arrays.push(new_null_array(field.data_type(), deletes.len()));
                }
            }
        }
        let mut fills = Fills::new();
        for (row, values) in stored.enumerate() {
            for (column, value) in values.iter().filter_map(|(name, value)| Some((*others.get(name)?, value))) {
                fills.entry(column).or_default().insert(row, value.clone());
            }
        }
        let schema = Schema::new_with_metadata(fields, self.last_schema.metadata().clone());
        let rows = RecordBatch::try_new(Arc::new(schema), arrays)?;
        let upserts = ChangeBatch { rows, ops: vec![Op::Upsert; deletes.len()], ..deletes.clone() };
        fill(&upserts, &fills).map_err(Error::without_row)
    }
}

fn is_marked(values: &RowValues) -> bool {
    values.get(DELETED).and_then(|mark| mark.as_boolean_opt()).is_some_and(|mark| mark.is_valid(0) && mark.value(0))
}

/// A batch of deletes has rows of many splits, so a refusal gets its record from here. That was accepted earlier.
fn blame<'a>(error: Error, record_of: impl Fn(usize) -> &'a RecordId) -> Error {
    let Some(record) = error.row().map(record_of).cloned() else { return error };
    let blamed = match error.kind() {
        ErrorKind::BadRecord(_) => Error::bad_record(record, error.message()),
        _ => Error::blocked(record, error.message()),
    };
    error.hint().into_iter().fold(blamed, Error::with_hint)
}

#[async_trait]
impl Stage for SoftDelete {
    async fn write(&mut self, next: &mut dyn Writer, batch: ChangeBatch) -> Result<()> {
        let is_upsert = Vec::from_iter(batch.ops.iter().map(|&op| op == Op::Upsert));
        if is_upsert.contains(&true) {
            let marks = Arc::new(BooleanArray::from(vec![false; batch.len()]));
            let times = Arc::new(TimestampMillisecondArray::new_null(batch.len()).with_timezone("UTC"));
            write_some(next, WriteAs::SoftDelete.add_columns(&batch, vec![marks, times])?, &is_upsert).await?;
            self.note_columns(batch.rows.schema_ref());
        }
        if is_upsert.contains(&false) || !self.waiting.is_empty() { self.hold_deletes(&batch) } else { Ok(()) }
    }

    async fn alter(&mut self, next: &mut dyn Writer, change: &TableChange) -> Result<bool> {
        match change {
            // The engine then deletes the rows one by one, which marks them.
            TableChange::Truncated | TableChange::RangeDropped(_) => Ok(false),
            TableChange::Defined(_) | TableChange::Rewritten { .. } | TableChange::LeftoversDropped => Ok(false),
            TableChange::ColumnRenamed { from: name, .. } | TableChange::ColumnDropped { name } => {
                let is_gone = next.alter(change).await?;
                if let TableChange::ColumnRenamed { to, .. } = change
                    && let Some(field) = self.columns.iter_mut().find(|field| is_gone && field.name() == name)
                {
                    *field = Arc::new(Field::clone(field).with_name(to));
                    self.key.iter_mut().filter(|key| *key == name).for_each(|key| key.clone_from(to));
                }
                self.columns.retain(|field| !is_gone || field.name() != name);
                Ok(is_gone)
            }
        }
    }

    async fn flush(&mut self, next: &mut dyn Writer) -> Result<()> {
        let batches = std::mem::take(&mut self.rows);
        let origins = std::mem::take(&mut self.origins);
        let mut is_last = vec![false; origins.len()];
        std::mem::take(&mut self.waiting).into_values().for_each(|index| is_last[index] = true);
        self.bytes = 0;
        self.due = None;
        let mut start = 0;
        for alike in batches.chunk_by(|first, second| first.schema_ref().fields() == second.schema_ref().fields()) {
            let rows = concat_batches(alike[0].schema_ref(), alike)?;
            let range = start..start + rows.num_rows();
            start = range.end;
            let rows = filter_record_batch(&rows, &is_last[range.clone()].to_vec().into())?;
            let origins = Vec::from_iter(range.filter(|&index| is_last[index]).map(|index| &origins[index]));
            let mut done = 0;
            while done < origins.len() && !self.columns.is_empty() {
                let count = self.lookup_rows.min(origins.len() - done);
                self.mark(next, rows.slice(done, count), &origins[done..done + count]).await?;
                done += count;
            }
        }
        Ok(())
    }

    fn flush_due(&self) -> Option<Instant> {
        self.due
    }

    fn buffered_bytes(&self) -> usize {
        self.bytes
    }
}

/// The rows of a table that are not marked as deleted, without the added columns.
pub(crate) fn live_rows(mut stored: RowStream) -> RowStream {
    let (sender, live) = tokio::sync::mpsc::channel(1);
    let without_marked = |rows: RecordBatch| {
        let marks = rows.column_by_name(DELETED).and_then(|marks| marks.as_boolean_opt());
        let is_live = (0..rows.num_rows()).map(|row| !marks.is_some_and(|it| it.is_valid(row) && it.value(row)));
        let own = rows.project(&WriteAs::SoftDelete.own_columns(rows.schema_ref()))?;
        Ok(filter_record_batch(&own, &Vec::from_iter(is_live).into())?)
    };
    tokio::spawn(async move {
        while let Some(rows) = stored.recv().await {
            if sender.send(rows.and_then(without_marked)).await.is_err() {
                break;
            }
        }
    });
    live
}
