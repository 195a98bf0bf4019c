//! Pages in LZ4 as Java writes it. Hadoop's codec splits one of over 256 KiB into pieces, which the library cannot read.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use parquet::{
    basic::Compression,
    column::page::{Page, PageMetadata, PageReader},
    errors::{ParquetError, Result},
    file::{
        metadata::{ColumnChunkMetaData, FileMetaData},
        serialized_reader::SerializedPageReader,
    },
};

use super::pages::Pages;

/// No LZ4 block expands by a higher factor.
const MAX_RATIO: usize = 255;

/// Other writers frame this codec in other ways, which the library tells apart.
pub(super) fn is_used(file: &FileMetaData, chunk: &ColumnChunkMetaData) -> bool {
    chunk.compression() == Compression::LZ4 && file.created_by().is_some_and(|writer| writer.starts_with("parquet-mr"))
}

pub(super) fn pages(content: Arc<Pages>, chunk: &ColumnChunkMetaData, rows: usize) -> Result<Box<dyn PageReader>> {
    // The chunk is declared uncompressed, so that the library checks each page's checksum and leaves its bytes alone.
    let chunk = chunk.clone().into_builder().set_compression(Compression::UNCOMPRESSED).build()?;
    Ok(Box::new(Chunk(SerializedPageReader::new(content, &chunk, rows, None)?)))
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
