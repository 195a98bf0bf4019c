//! Reads a Parquet file as its writer meant it, for the file source and for a sink that reads its own table.

mod batches;
mod calendar;
mod footer;
mod footprint;
mod leaves;
mod lz4;
mod meter;
mod pages;
mod panics;
mod row_group;
mod selection;
#[cfg(test)]
mod tests;
mod thrift;

use std::sync::Arc;

use anabranch_api::Result;
use arrow_array::RecordBatch;
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ArrowReaderMetadata, ArrowReaderOptions},
        parquet_to_arrow_field_levels,
    },
    basic::Type as Physical,
    file::metadata::FileMetaData,
    schema::types::ColumnDescriptor,
};

use self::{
    batches::Batches, calendar::Calendars, footer::Footer, leaves::Leaves, pages::Pages, panics::without_panic,
    row_group::Scan,
};
pub use self::{footprint::Footprint, selection::Selection};
use crate::Region;

const MAX_BATCH_ROWS: usize = 8192;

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

    /// The most memory that [`Self::batches`] would take for its pages, if that is over `room_bytes`. A row counts
    /// `row_copies` times more, for those who take the batches. No page is read.
    pub fn footprint_over(
        &self,
        room_bytes: usize,
        is_wanted: impl Fn(&str) -> bool,
        selection: &Selection,
        row_copies: usize,
    ) -> Result<Option<Footprint>> {
        let wanted = self.wanted_leaves(is_wanted);
        let pages = Pages::new(self.content.clone(), self.metadata.metadata());
        let mut largest: Option<Footprint> = None;
        let mut rows = 0..0;
        for group in self.metadata.metadata().row_groups() {
            rows = rows.end..rows.end + group.num_rows() as usize;
            if selection.within(rows.clone()).is_some() {
                let room_bytes = largest.as_ref().map_or(room_bytes, |largest| largest.bytes);
                let found = without_panic(|| footprint::over(room_bytes, &pages, group, &wanted, row_copies));
                largest = found.map_err(|cause| self.content.explain(cause))?.or(largest);
            }
        }
        Ok(largest)
    }

    fn wanted_leaves(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<usize> {
        let schema = self.metadata.parquet_schema();
        (0..schema.num_columns()).filter(|&leaf| is_wanted(schema.get_column_root(leaf).name())).collect()
    }

    /// The wanted columns of the selected rows, in batches of about `batch_bytes`. However the sizes of the rows vary, a
    /// batch has at most a few times that, beside one large row or one page of each column.
    ///
    /// Beside the types of columns, the batches may hold those that [`column_type`](anabranch_api::column_type) takes.
    pub fn batches<F: Fn(&str) -> bool>(
        self,
        is_wanted: F,
        selection: Selection,
        batch_bytes: usize,
    ) -> Result<impl Iterator<Item = Result<RecordBatch>> + use<F>> {
        let wanted = self.wanted_leaves(is_wanted);
        let Self { content, metadata, leaves } = self;
        let schema = metadata.parquet_schema();
        let projection = ProjectionMask::leaves(schema, wanted.iter().copied());
        let levels = without_panic(|| Ok(parquet_to_arrow_field_levels(schema, projection, None)?));
        let levels = levels.map_err(|cause| content.explain(cause))?;
        let metadata = metadata.metadata().clone();
        let pages = Arc::new(Pages::new(content.clone(), &metadata));
        let mut batches = Batches::new(Scan { pages, metadata, levels, wanted, batch_bytes }, selection);
        let mut next = move || batches.next()?.map(|rows| leaves.decode(&rows, &batches.scan.wanted)).transpose();
        Ok(std::iter::from_fn(move || without_panic(&mut next).map_err(|cause| content.explain(cause)).transpose()))
    }
}

/// Why the content cannot be read. [`Region::explain`] adds the file's name.
type Cause = Box<dyn std::error::Error>;

fn note<'a>(file: &'a FileMetaData, key: &str) -> Option<&'a str> {
    let entry = file.key_value_metadata()?.iter().find(|entry| entry.key == key)?;
    Some(entry.value.as_deref().unwrap_or_default())
}

/// What any value of a column takes in memory, even a null.
fn least_value_bytes(column: &ColumnDescriptor) -> usize {
    match column.physical_type() {
        Physical::INT64 | Physical::DOUBLE => 8,
        _ => column.type_length().max(4) as usize,
    }
}
