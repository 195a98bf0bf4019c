//! Pages in LZ4 as Java writes it. Hadoop's codec splits one of over 256 KiB into pieces, which the library cannot read.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::{
    arrow::{
        ProjectionMask,
        arrow_reader::{ParquetRecordBatchReader, RowGroups, RowSelection},
        parquet_to_arrow_field_levels,
    },
    basic::Compression,
    column::page::{Page, PageIterator, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::{
        metadata::{ParquetMetaData, RowGroupMetaData},
        serialized_reader::SerializedPageReader,
    },
};

use super::pages::Pages;

/// No LZ4 block expands by a higher factor.
const MAX_RATIO: usize = 255;

/// Other writers frame this codec in other ways, which the library tells apart.
pub(super) fn is_used(metadata: &ParquetMetaData) -> bool {
    let is_from_java = metadata.file_metadata().created_by().is_some_and(|writer| writer.starts_with("parquet-mr"));
    let mut chunks = metadata.row_groups().iter().flat_map(RowGroupMetaData::columns);
    is_from_java && chunks.any(|chunk| chunk.compression() == Compression::LZ4)
}

pub(super) fn reader(
    pages: Pages,
    metadata: Arc<ParquetMetaData>,
    projection: ProjectionMask,
    batch_rows: usize,
    selection: Option<RowSelection>,
) -> Result<ParquetRecordBatchReader> {
    let levels = parquet_to_arrow_field_levels(metadata.file_metadata().schema_descr(), projection, None)?;
    let file = File { pages: Arc::new(pages), metadata };
    ParquetRecordBatchReader::try_new_with_row_groups(&levels, &file, batch_rows, selection)
}

#[derive(Clone)]
struct File {
    pages: Arc<Pages>,
    metadata: Arc<ParquetMetaData>,
}

impl File {
    fn chunk(&self, group: &RowGroupMetaData, leaf: usize) -> Result<Box<dyn PageReader>> {
        let chunk = group.column(leaf);
        let rows = group.num_rows() as usize;
        if chunk.compression() != Compression::LZ4 {
            return Ok(Box::new(SerializedPageReader::new(self.pages.clone(), chunk, rows, None)?));
        }
        // The chunk is declared uncompressed, so that the library checks each page's checksum and leaves its bytes
        // alone.
        let chunk = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
        Ok(Box::new(Chunk(SerializedPageReader::new(self.pages.clone(), &chunk, rows, None)?)))
    }
}

impl RowGroups for File {
    fn num_rows(&self) -> usize {
        self.metadata.file_metadata().num_rows() as usize
    }

    fn column_chunks(&self, leaf: usize) -> Result<Box<dyn PageIterator>> {
        Ok(Box::new(Column { file: self.clone(), leaf, next_group: 0 }))
    }

    fn row_groups(&self) -> Box<dyn Iterator<Item = &RowGroupMetaData> + '_> {
        Box::new(self.metadata.row_groups().iter())
    }

    fn metadata(&self) -> &ParquetMetaData {
        &self.metadata
    }
}

struct Column {
    file: File,
    leaf: usize,
    next_group: usize,
}

impl PageIterator for Column {}

impl Iterator for Column {
    type Item = Result<Box<dyn PageReader>>;

    fn next(&mut self) -> Option<Self::Item> {
        let group = self.file.metadata.row_groups().get(self.next_group)?;
        self.next_group += 1;
        Some(self.file.chunk(group, self.leaf))
    }
}

struct Chunk(SerializedPageReader<Pages>);

impl PageReader for Chunk {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let Some(mut page) = self.0.get_next_page()? else { return Ok(None) };
        let (bytes, plain_bytes) = match &mut page {
            Page::DataPage { buf, .. } | Page::DictionaryPage { buf, .. } => (buf, 0),
            Page::DataPageV2 { is_compressed: false, .. } => return Ok(Some(page)),
            Page::DataPageV2 { buf, def_levels_byte_len, rep_levels_byte_len, .. } => {
                (buf, *def_levels_byte_len as usize + *rep_levels_byte_len as usize)
            }
        };
        let damaged = || ParquetError::General("the file is damaged: a page is no valid LZ4".into());
        *bytes = decompress(bytes, plain_bytes).ok_or_else(damaged)?;
        Ok(Some(page))
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.0.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.0.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.0.at_record_boundary()
    }
}

impl Iterator for Chunk {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// After its `plain_bytes` a page has blocks. Each is its size, and then pieces with their lengths until that is reached.
fn decompress(page: &[u8], plain_bytes: usize) -> Option<Bytes> {
    let (plain, mut input) = page.split_at_checked(plain_bytes)?;
    let mut output = plain.to_vec();
    while !input.is_empty() {
        let size = input.try_get_u32().ok()? as usize;
        if size > input.len().saturating_mul(MAX_RATIO) {
            return None;
        }
        let mut filled = output.len();
        output.resize(filled + size, 0);
        while filled < output.len() {
            let length = input.try_get_u32().ok()? as usize;
            filled += lz4_flex::block::decompress_into(input.split_off(..length)?, &mut output[filled..]).ok()?;
        }
    }
    Some(output.into())
}
