//! Assembles the rows of one file from the buffer, with Hudi's meta columns and the unchanged values filled in.

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::schema::TableSchema,
    table::{block::Block, meta_columns::MetaColumns},
};
use arrow_array::{Array, ArrayRef, RecordBatch, new_null_array};
use arrow_buffer::BooleanBufferBuilder;
use arrow_select::{concat::concat, interleave::interleave};
use hashbrown::HashMap;

use super::{admit::Admitted, key_table::RowId};

const MAX_ROWS: usize = 8192;
const TARGET_BYTES: usize = 1 << 20;
/// Each column of a batch costs time of its own, so a very wide table gets larger batches.
const TARGET_BYTES_PER_COLUMN: usize = 1 << 10;
/// The first batch with filled-in values has only this many rows. Stored values may be large, and their size shows only
/// once they are read.
const FIRST_ROWS_WITH_PATCHES: usize = 16;
/// A batch whose stored values turn out to be larger than this is given up, and assembled again with fewer rows.
const MAX_STORED_BYTES: usize = 8 * TARGET_BYTES;

/// A row of the table, by its place in a block.
#[derive(Clone)]
pub(super) struct StoredRow {
    pub(super) block: Arc<Block>,
    pub(super) row: usize,
}

/// Where a value that the source left out is found.
#[derive(Clone)]
pub(super) enum Origin {
    Buffer(RowId),
    Stored(StoredRow),
}

/// For each row with unchanged values, pairs of column and origin.
pub(super) type Patches = HashMap<RowId, Vec<(usize, Origin)>>;

pub(super) struct Gatherer<'a> {
    pub(super) buffer: &'a [Admitted],
    pub(super) patches: &'a Patches,
    pub(super) schema: &'a TableSchema,
}

impl Gatherer<'_> {
    pub(super) fn key(&self, row: RowId) -> &str {
        self.buffer[row.batch as usize].keys.value(row.row as usize)
    }

    /// Visits `rows` in batches of bounded size, which have the columns of [`TableSchema::file`].
    pub(super) fn each_batch(
        &self,
        rows: &[RowId],
        meta: &MetaColumns<'_>,
        mut visit: impl FnMut(RecordBatch) -> Result<()>,
    ) -> Result<()> {
        let target_bytes = TARGET_BYTES.max(self.schema.stored.fields().len() * TARGET_BYTES_PER_COLUMN);
        let mut done = 0;
        let mut most = if self.patches.is_empty() { MAX_ROWS } else { FIRST_ROWS_WITH_PATCHES };
        while done < rows.len() {
            let mut bytes = 0;
            let fitting = rows[done..].iter().take(most).take_while(|row| {
                bytes += self.buffered_bytes(**row);
                bytes <= target_bytes
            });
            let count = fitting.count().max(1);
            let Some(batch) = self.batch(&rows[done..done + count], done, meta)? else {
                most = count.div_ceil(8);
                continue;
            };
            if !self.patches.is_empty() {
                most = (count * TARGET_BYTES / batch.get_array_memory_size().max(1)).clamp(1, MAX_ROWS.min(4 * count));
            }
            done += count;
            visit(batch)?;
        }
        Ok(())
    }

    /// The most that a row takes with its key and with the values that other buffered rows fill in.
    fn buffered_bytes(&self, row: RowId) -> usize {
        let size = |row: RowId| self.buffer[row.batch as usize].row_bytes[row.row as usize] as usize;
        let filled_in = self.patches.get(&row).into_iter().flatten().map(|(_, origin)| match origin {
            Origin::Buffer(other) => size(*other),
            Origin::Stored(_) => 0,
        });
        self.key(row).len() + size(row) + filled_in.sum::<usize>()
    }

    /// Returns `None` if the stored values of several rows are too large for one batch.
    fn batch(&self, rows: &[RowId], rows_before: usize, meta: &MetaColumns<'_>) -> Result<Option<RecordBatch>> {
        let mut room_bytes = if rows.len() > 1 { MAX_STORED_BYTES } else { usize::MAX };
        // `interleave` looks at every array that it is given, so it gets only those that are used.
        let mut sources = Vec::new();
        let mut source_of = HashMap::new();
        let mut pick = |row: RowId| {
            let source = *source_of.entry(row.batch).or_insert_with(|| {
                sources.push(&self.buffer[row.batch as usize]);
                sources.len() - 1
            });
            (source, row.row as usize)
        };
        let picks: Vec<_> = rows.iter().map(|&row| pick(row)).collect();
        let mut from_buffer: HashMap<usize, Vec<_>> = HashMap::new();
        let mut from_table: HashMap<usize, Vec<_>> = HashMap::new();
        for (index, patches) in rows.iter().enumerate().filter_map(|(index, row)| Some((index, self.patches.get(row)?)))
        {
            for (column, origin) in patches {
                match origin {
                    Origin::Buffer(row) => from_buffer.entry(*column).or_default().push((index, pick(*row))),
                    Origin::Stored(row) => from_table.entry(*column).or_default().push((index, row)),
                }
            }
        }

        let keys: Vec<&dyn Array> = sources.iter().map(|source| &source.keys as _).collect();
        let mut columns = meta.for_rows(interleave(&keys, &picks)?, rows_before);
        for (column, field) in self.schema.stored.fields().iter().enumerate() {
            // Batches from before the column was added lack it.
            let lacking = sources.iter().filter(|source| source.changes.rows.num_columns() <= column);
            let nulls =
                new_null_array(field.data_type(), lacking.map(|source| source.changes.len()).max().unwrap_or(0));
            let mut arrays: Vec<&dyn Array> = sources
                .iter()
                .map(|source| source.changes.rows.columns().get(column).unwrap_or(&nulls).as_ref())
                .collect();
            let buffered = from_buffer.remove(&column);
            let stored = from_table.remove(&column);
            if buffered.is_none() && stored.is_none() {
                columns.push(interleave(&arrays, &picks)?);
                continue;
            }
            let mut picks = picks.clone();
            buffered.into_iter().flatten().for_each(|(index, pick)| picks[index] = pick);
            let Some(fetched) = read_within(self.schema, column, stored.unwrap_or_default(), &mut room_bytes)? else {
                return Ok(None);
            };
            for (places, values) in &fetched {
                places.iter().for_each(|&(index, place)| picks[index] = (arrays.len(), place));
                arrays.push(values);
            }
            columns.push(interleave(&arrays, &picks)?);
        }
        Ok(Some(RecordBatch::try_new(self.schema.file.clone(), columns)?))
    }
}

/// The values of some rows of one block, and for each row its tag and the index of its value.
pub(super) type BlockValues = (Vec<(usize, usize)>, ArrayRef);

/// Reads one column of stored rows, each of which comes with a tag.
pub(super) fn read_column(
    schema: &TableSchema,
    column: usize,
    wanted: Vec<(usize, &StoredRow)>,
) -> Result<Vec<BlockValues>> {
    let mut room_bytes = usize::MAX;
    read_within(schema, column, wanted, &mut room_bytes).map(Option::unwrap_or_default)
}

/// The same, but it takes what it reads out of `room_bytes`, and returns `None` as soon as that is used up.
fn read_within(
    schema: &TableSchema,
    column: usize,
    mut wanted: Vec<(usize, &StoredRow)>,
    room_bytes: &mut usize,
) -> Result<Option<Vec<BlockValues>>> {
    let projection = Arc::new(schema.stored.project(&[column])?);
    wanted.sort_by_key(|(_, stored)| Arc::as_ptr(&stored.block));
    let mut found = Vec::new();
    for wanted in wanted.chunk_by(|a, b| Arc::ptr_eq(&a.1.block, &b.1.block)) {
        let rows = Vec::from_iter(wanted.iter().map(|(_, stored)| stored.row).collect::<BTreeSet<_>>());
        let mut selection = BooleanBufferBuilder::new(0);
        for &row in &rows {
            selection.resize(row);
            selection.append(true);
        }
        let mut parts = Vec::new();
        let scanned = wanted[0].1.block.scan(&projection, Some(&selection.finish()), &mut |batch| {
            *room_bytes = room_bytes.saturating_sub(batch.get_array_memory_size());
            parts.push(batch.column(0).clone());
            // Only an error ends a scan early.
            if *room_bytes == 0 { Err(Error::internal("no room")) } else { Ok(()) }
        });
        if *room_bytes == 0 {
            return Ok(None);
        }
        scanned?;
        let values = concat(&parts.iter().map(|part| part.as_ref()).collect::<Vec<_>>())?;
        if values.len() != rows.len() {
            return Err(Error::internal("a stored row has gone"));
        }
        let places = wanted.iter().map(|(tag, stored)| (*tag, rows.partition_point(|&row| row < stored.row)));
        found.push((places.collect(), values));
    }
    Ok(Some(found))
}
