//! Writes base files, streaming them to storage.

use std::sync::Arc;

use anabranch_api::Result;
use anabranch_storage::Upload;
use arrow_array::{RecordBatch, StringArray};

use super::{Table, block::Block, merge};
use crate::{
    format::{
        column_names::FILE_NAME,
        names,
        parquet_file::{FileOptions, ParquetWriter},
        schema::TableSchema,
    },
    options::Codec,
};

/// Hudi's own limit for a row group.
const MAX_ROW_GROUP_BYTES: usize = 120 << 20;
const MIN_ROW_GROUP_BYTES: usize = 1 << 20;
/// The least memory for each of several merges: the less one has, the more often it reads its keys.
const MIN_MERGE_BYTES: usize = 4 << 20;

/// The size in bytes of a finished file, and the number of its rows.
pub struct Written {
    pub size: u64,
    pub rows: i64,
}

/// Writes one base file, which appears only when it is finished.
pub struct BaseFileWriter<'a> {
    table: &'a Table,
    schema: &'a TableSchema,
    path: &'a str,
    options: FileOptions,
    /// It is started with the first rows, since they decide the encodings.
    writer: Option<ParquetWriter<Upload>>,
    rows: i64,
}

impl<'a> BaseFileWriter<'a> {
    /// `path` is relative to the table. `memory_bytes` limits the size of a row group.
    pub fn new(table: &'a Table, schema: &'a TableSchema, path: &'a str, codec: Codec, memory_bytes: usize) -> Self {
        let row_group_bytes = memory_bytes.clamp(MIN_ROW_GROUP_BYTES, MAX_ROW_GROUP_BYTES);
        let has_operation_column = table.definition.has_operation_column;
        let options = FileOptions { codec, row_group_bytes, is_base_file: true, has_operation_column };
        Self { table, schema, path, options, writer: None, rows: 0 }
    }

    fn take_writer(&mut self, sample: &RecordBatch) -> Result<ParquetWriter<Upload>> {
        match self.writer.take() {
            Some(writer) => Ok(writer),
            None => ParquetWriter::new(self.table.storage.upload(self.path), self.schema, sample, self.options),
        }
    }

    /// Adds rows that have the columns of [`TableSchema::file`].
    pub fn write(&mut self, rows: &RecordBatch) -> Result<()> {
        let writer = self.take_writer(rows)?;
        self.rows += rows.num_rows() as i64;
        self.writer.insert(writer).write(rows)
    }

    /// Compresses the rows so far, which [`Self::finish`] does otherwise.
    pub fn end_row_group(&mut self) -> Result<()> {
        self.writer.iter_mut().try_for_each(ParquetWriter::end_row_group)
    }

    /// Stores the file.
    pub fn finish(mut self) -> Result<Written> {
        let writer = self.take_writer(&RecordBatch::new_empty(self.schema.file.clone()))?;
        Ok(Written { size: writer.finish()?.finish()?, rows: self.rows })
    }
}

/// How many of the `wanted` merges may share this memory at once.
pub fn merges_at_once(wanted: usize, memory_bytes: usize) -> usize {
    wanted.min(memory_bytes / MIN_MERGE_BYTES).max(1)
}

/// Merges blocks into a new base file. It holds `memory_bytes` for the keys, and then for a row group. `proceed` is
/// asked before each batch, and its error ends the work.
pub fn merge(
    table: &Table,
    schema: &TableSchema,
    blocks: &[Block],
    path: &str,
    codec: Codec,
    memory_bytes: usize,
    proceed: &dyn Fn() -> Result<()>,
) -> Result<Written> {
    // Rows keep their commit time and sequence number, and get the new file's name.
    let name_column = schema.file.index_of(FILE_NAME)?;
    let kept: Vec<_> = (0..schema.file.fields().len()).filter(|&column| column != name_column).collect();
    let name = names::of_path(path);
    let mut file = BaseFileWriter::new(table, schema, path, codec, memory_bytes);
    merge::scan(table, schema, blocks, &Arc::new(schema.file.project(&kept)?), memory_bytes, &mut |rows| {
        proceed()?;
        let mut columns = rows.columns().to_vec();
        columns.insert(name_column, Arc::new(StringArray::new_repeated(name, rows.num_rows())));
        file.write(&RecordBatch::try_new(schema.file.clone(), columns)?)
    })?;
    file.finish()
}
