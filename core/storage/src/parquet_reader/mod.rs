//! Reads a Parquet file as its writer meant it, for the file source and for a sink that reads its own table.

mod calendar;
mod footer;
mod leaves;
mod lz4;
mod pages;
mod panics;
mod thrift;

use std::sync::Arc;

use anabranch_api::Result;
use arrow_array::RecordBatch;
use arrow_schema::ArrowError;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions, ParquetRecordBatchReaderBuilder, RowSelection},
    },
    file::metadata::{ColumnChunkMetaData, FileMetaData},
};

use self::{calendar::Calendars, footer::Footer, leaves::Leaves, pages::Pages, panics::without_panic};
use crate::Region;

const MAX_BATCH_ROWS: i64 = 8192;

pub struct ParquetReader {
    content: Region,
    metadata: ArrowReaderMetadata,
    leaves: Leaves,
}

impl Region {
    /// Reads the footer.
    pub fn open_parquet(&self) -> Result<ParquetReader> {
        let open = || {
            let Footer { metadata, schema } = footer::read(self)?;
            let calendars = Calendars::of(metadata.file_metadata());
            // Without the writer's Arrow schema, dictionaries and large or view types come as plain ones.
            let options = ArrowReaderOptions::new().with_skip_arrow_metadata(true);
            let metadata = ArrowReaderMetadata::try_new(Arc::new(metadata), options)?;
            Ok(ParquetReader { content: self.clone(), metadata, leaves: Leaves { schema, calendars } })
        };
        without_panic(open).map_err(|cause| self.explain(cause))
    }
}

impl ParquetReader {
    /// The rows of all row groups.
    pub fn rows(&self) -> usize {
        self.metadata.metadata().file_metadata().num_rows() as usize
    }

    pub fn column_names(&self) -> impl Iterator<Item = &str> {
        self.metadata.schema().fields().iter().map(|field| field.name().as_str())
    }

    /// What the writer has noted in the footer under `key`.
    pub fn note(&self, key: &str) -> Option<&str> {
        note(self.metadata.metadata().file_metadata(), key)
    }

    /// The wanted columns of the selected rows, or of all, in batches of about `batch_bytes`.
    ///
    /// Beside the types of columns, the batches may hold those that [`column_type`](anabranch_api::column_type) takes.
    pub fn batches<F: Fn(&str) -> bool>(
        self,
        is_wanted: F,
        selection: Option<RowSelection>,
        batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<F>> {
        let schema = self.metadata.parquet_schema();
        let is_read = |&leaf: &usize| is_wanted(schema.get_column_root(leaf).name());
        let wanted: Vec<_> = (0..schema.num_columns()).filter(is_read).collect();
        let mut rows_left = selection.as_ref().map_or(self.rows(), RowSelection::row_count);

        let pages = Pages::new(self.content.clone(), self.metadata.metadata());
        let projection = ProjectionMask::leaves(schema, wanted.iter().copied());
        let batch_rows = self.batch_rows(&wanted, batch_bytes);
        let build = || {
            if lz4::is_used(self.metadata.metadata()) {
                return Ok(lz4::reader(pages, self.metadata.metadata().clone(), projection, batch_rows, selection)?);
            }
            let mut builder = ParquetRecordBatchReaderBuilder::new_with_metadata(pages, self.metadata.clone())
                .with_projection(projection)
                .with_batch_size(batch_rows);
            if let Some(selection) = selection {
                builder = builder.with_row_selection(selection);
            }
            Ok(builder.build()?)
        };
        let mut reader = without_panic(build).map_err(|cause| self.content.explain(cause))?;

        let mut next = move || {
            let rows = reader.next().transpose().map_err(|error| match error {
                // Arrow's own text would call this an argument error.
                ArrowError::ParquetError(message) => Cause::from(message),
                other => other.into(),
            })?;
            match &rows {
                Some(rows) if rows.num_rows() <= rows_left => rows_left -= rows.num_rows(),
                None if rows_left == 0 => {}
                _ => return Err("the file is damaged: its footer and its pages differ in their number of rows".into()),
            }
            rows.map(|rows| self.leaves.decode(&rows, &wanted)).transpose()
        };
        let content = self.content;
        Ok(std::iter::from_fn(move || without_panic(&mut next).map_err(|cause| content.explain(cause)).transpose()))
    }

    /// How many rows of the `wanted` leaf columns make about `batch_bytes` in memory.
    fn batch_rows(&self, wanted: &[usize], batch_bytes: usize) -> usize {
        let groups = self.metadata.metadata().row_groups().iter();
        let chunks = groups.flat_map(|group| wanted.iter().map(|&leaf| group.column(leaf)));
        let row_bytes = chunks.map(decoded_bytes).fold(0, i64::saturating_add) / self.rows().max(1) as i64;
        (batch_bytes as i64 / row_bytes.max(1)).clamp(1, MAX_BATCH_ROWS) as usize
    }
}

/// Why the content cannot be read. [`Region::explain`] adds the file's name.
type Cause = Box<dyn std::error::Error>;

fn note<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

/// A dictionary makes a column far smaller in the file than in memory.
fn decoded_bytes(chunk: &ColumnChunkMetaData) -> i64 {
    let value_bytes = chunk.column_descr().type_length().max(4);
    let of_values = chunk.num_values().saturating_mul(value_bytes.into());
    of_values.max(chunk.uncompressed_size()).max(chunk.unencoded_byte_array_data_bytes().unwrap_or(0))
}

#[cfg(test)]
mod tests {
    use anabranch_api::blocking;
    use arrow_array::{ArrayRef, Int32Array, StringArray};
    use parquet::arrow::ArrowWriter;

    use super::*;
    use crate::Storage;

    #[tokio::test]
    async fn only_the_wanted_columns_count_for_the_size_of_a_batch() {
        let ids: ArrayRef = Arc::new(Int32Array::from_iter_values(0..100));
        let texts: ArrayRef = Arc::new(StringArray::new_repeated("x".repeat(10_000), 100));
        let rows = RecordBatch::try_from_iter([("id", ids), ("text", texts)]).unwrap();
        let mut writer = ArrowWriter::try_new(Vec::new(), rows.schema(), None).unwrap();
        writer.write(&rows).unwrap();
        let file = writer.into_inner().unwrap();
        let storage = Storage::in_memory("batches");
        let counts = blocking(move || {
            let content = storage.region("file", 0..file.len() as u64);
            storage.put("file", file)?;
            let count =
                |wanted: &str| Ok(content.open_parquet()?.batches(|name| name == wanted, None, 105_000)?.count());
            ["id", "text"].into_iter().map(count).collect::<Result<Vec<_>>>()
        });
        assert_eq!(counts.await.unwrap(), [1, 10]);
    }
}
