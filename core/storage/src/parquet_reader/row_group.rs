//! Reads one row group, with as many rows at a time as their size allows.

use std::sync::Arc;

use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use parquet::{
    arrow::{
        FieldLevels,
        arrow_reader::{ParquetRecordBatchReader, RowGroups},
    },
    column::page::{PageIterator, PageReader},
    errors::ParquetError,
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};

use super::{Cause, MAX_BATCH_ROWS, least_value_bytes, lz4, meter::Meter, pages::Pages, selection::Remaining};

/// A batch that was too large is read again with this many times fewer rows.
const STEP: usize = 8;
/// After this many small batches in a row, a run of large rows is taken to be over.
const FIRST_PATIENCE: usize = 256;

/// What the row groups of one read share.
pub(super) struct Scan {
    pub(super) pages: Arc<Pages>,
    pub(super) metadata: Arc<ParquetMetaData>,
    pub(super) levels: FieldLevels,
    /// The indexes of the leaf columns that are read.
    pub(super) wanted: Vec<usize>,
    pub(super) batch_bytes: usize,
}

pub(super) struct RowGroupReader {
    index: usize,
    remaining: Remaining,
    /// How many rows of the average size make a batch.
    usual_rows: usize,
    meter: Arc<Meter>,
    /// The library cannot change the size of its batches, so each size has a reader of its own.
    reader: Option<ParquetRecordBatchReader>,
    small_batches: usize,
    /// It doubles each time, since a new reader must first find its place.
    patience: usize,
}

impl RowGroupReader {
    pub(super) fn new(scan: &Scan, index: usize, remaining: Remaining) -> Self {
        let group = scan.metadata.row_group(index);
        let rows = (group.num_rows() as usize).max(1);
        let bytes = scan.wanted.iter().map(|&leaf| decoded_bytes(group.column(leaf))).fold(0, usize::saturating_add);
        let usual_rows = (scan.batch_bytes / (bytes / rows).max(1)).clamp(1, MAX_BATCH_ROWS.min(rows));
        let meter = Meter::new(usual_rows, scan.batch_bytes);
        Self { index, remaining, usual_rows, meter, reader: None, small_batches: 0, patience: FIRST_PATIENCE }
    }

    pub(super) fn next(&mut self, scan: &Scan) -> Result<Option<RecordBatch>, Cause> {
        loop {
            let reader = match &mut self.reader {
                Some(reader) => reader,
                none => {
                    let chunks = Chunks { scan, group: scan.metadata.row_group(self.index), meter: &self.meter };
                    let rows = self.meter.batch_rows();
                    let selection = self.remaining.for_library();
                    none.insert(ParquetRecordBatchReader::try_new_with_row_groups(
                        &scan.levels,
                        &chunks,
                        rows,
                        selection,
                    )?)
                }
            };
            self.meter.start_batch();
            match reader.next().transpose() {
                Ok(Some(rows)) => {
                    self.grow_after_small(&rows, scan);
                    return self.remaining.take(rows).map(Some);
                }
                Ok(None) => return self.remaining.check_none().map(|()| None),
                Err(_) if self.meter.is_exceeded() => self.resize(self.meter.batch_rows().div_ceil(STEP), scan),
                // Arrow's own text would call this an argument error.
                Err(ArrowError::ParquetError(message)) => return Err(message.into()),
                Err(other) => return Err(other.into()),
            }
        }
    }

    fn grow_after_small(&mut self, rows: &RecordBatch, scan: &Scan) {
        if self.meter.batch_rows() == self.usual_rows {
            return;
        }
        let is_small = rows.get_array_memory_size() < scan.batch_bytes / STEP;
        self.small_batches = if is_small { self.small_batches + 1 } else { 0 };
        if self.small_batches >= self.patience {
            self.patience *= 2;
            self.resize(self.usual_rows, scan);
        }
    }

    fn resize(&mut self, batch_rows: usize, scan: &Scan) {
        self.reader = None;
        self.meter = Meter::new(batch_rows, scan.batch_bytes);
        self.small_batches = 0;
    }
}

/// A dictionary makes a column far smaller in the file than in memory.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> usize {
    let of_values = chunk.num_values().saturating_mul(least_value_bytes(chunk.column_descr()) as i64);
    let stated = chunk.uncompressed_size().max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0));
    of_values.max(stated).max(0) as usize
}

/// Gives the library the pages of one row group.
struct Chunks<'a> {
    scan: &'a Scan,
    group: &'a RowGroupMetaData,
    meter: &'a Arc<Meter>,
}

impl RowGroups for Chunks<'_> {
    fn num_rows(&self) -> usize {
        self.group.num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>, ParquetError> {
        let chunk = self.group.column(leaf);
        let content = self.scan.pages.clone();
        let pages = if lz4::is_used(self.scan.metadata.file_metadata(), chunk) {
            lz4::pages(content, chunk, self.num_rows())?
        } else {
            Box::new(SerializedPageReader::new(content, chunk, self.num_rows(), None)?)
        };
        Ok(Box::new(OneChunk(Some(self.meter.watch(chunk.column_descr_ptr(), pages)))))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(std::iter::once(self.group))
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.scan.metadata
    }
}

struct OneChunk(Option<Box<dyn PageReader>>);

impl PageIterator for OneChunk {}

impl Iterator for OneChunk {
    type Item = Result<Box<dyn PageReader>, ParquetError>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.take().map(Ok)
    }
}
