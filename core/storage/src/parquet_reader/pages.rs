//! Checks each page's header before the library sees it, since the library allocates whatever size a header states.

use std::io::{self, Read};

use bytes::Bytes;
use parquet::{
    errors::{ParquetError, Result},
    file::{
        metadata::{ColumnChunkMetaData, ParquetMetaData},
        reader::{ChunkReader, Length},
    },
};

use super::{Cause, Region, thrift};

/// A page up to this size is accepted even if the footer gives less for its whole column, as the footers of some
/// writers do.
const HARMLESS_PAGE_BYTES: i64 = 64 << 20;
const UNCOMPRESSED_SIZE: &[i16] = &[2];
const COMPRESSED_SIZE: &[i16] = &[3];
const DATA_VALUES: &[i16] = &[5, 1];
const DICTIONARY_VALUES: &[i16] = &[7, 1];
const DATA_V2_VALUES: &[i16] = &[8, 1];
/// How much is fetched for a header, in turn. Only long statistics make one large.
const HEADER_BYTES: [u64; 3] = [4 << 10, 256 << 10, 16 << 20];

/// What a page's header states.
#[derive(Default)]
pub(super) struct PageSizes {
    pub(super) is_dictionary: bool,
    pub(super) bytes: usize,
    pub(super) stored_bytes: usize,
    pub(super) values: usize,
}

pub(super) struct Pages {
    content: Region,
    max_page_bytes: i64,
}

impl Pages {
    pub(super) fn new(content: Region, metadata: &ParquetMetaData) -> Self {
        let chunks = metadata.row_groups().iter().flat_map(|group| group.columns());
        let max_page_bytes = chunks.map(|chunk| chunk.uncompressed_size()).fold(HARMLESS_PAGE_BYTES, i64::max);
        Self { content, max_page_bytes }
    }

    /// Visits a chunk's pages without reading them. It stops at any damage, which the real read then reports.
    pub(super) fn visit_headers(
        &self,
        chunk: &ColumnChunkMetaData,
        mut visit: impl FnMut(PageSizes),
    ) -> Result<(), Cause> {
        let mut start = chunk.dictionary_page_offset().unwrap_or(chunk.data_page_offset()).max(0) as u64;
        let end = (start + chunk.compressed_size().max(0) as u64).min(self.len());
        while start < end {
            let (sizes, header_bytes) = self.header(start, end)?;
            if sizes.bytes as i64 > self.max_page_bytes || sizes.stored_bytes as u64 > end - start {
                break;
            }
            start = header_bytes.map_or(end, |header_bytes| start + (header_bytes + sizes.stored_bytes) as u64);
            visit(sizes);
        }
        Ok(())
    }

    /// With the header's length, if its end was found.
    fn header(&self, start: u64, end: u64) -> Result<(PageSizes, Option<usize>), Cause> {
        let mut sizes = PageSizes::default();
        for length in HEADER_BYTES {
            let fetched = self.get_bytes(start, length.min(end - start) as usize)?;
            let header_bytes = thrift::walk(&fetched, |field| {
                let number = field.number.clamp(0, i32::MAX.into()) as usize;
                sizes.is_dictionary |= field.path == DICTIONARY_VALUES;
                match field.path {
                    UNCOMPRESSED_SIZE => sizes.bytes = number,
                    COMPRESSED_SIZE => sizes.stored_bytes = number,
                    DATA_VALUES | DICTIONARY_VALUES | DATA_V2_VALUES => sizes.values = number,
                    _ => {}
                }
            });
            if header_bytes.is_some() {
                return Ok((sizes, header_bytes));
            }
        }
        Ok((sizes, None))
    }

    fn part(&self, start: u64, length: u64) -> Result<Region> {
        self.content.part(start, length).ok_or_else(|| ParquetError::EOF("the file is cut short".into()))
    }
}

impl Length for Pages {
    fn len(&self) -> u64 {
        self.content.remaining()
    }
}

impl ChunkReader for Pages {
    type T = PageHeader;

    fn get_read(&self, start: u64) -> Result<PageHeader> {
        let content = self.part(start, self.len().saturating_sub(start))?;
        Ok(PageHeader { content, max_page_bytes: self.max_page_bytes, is_checked: false })
    }

    fn get_bytes(&self, start: u64, length: usize) -> Result<Bytes> {
        Region::bytes(&self.part(start, length as u64)?).map_err(|error| ParquetError::External(error.into()))
    }
}

/// It is checked at its first read, since the library also asks for readers that it never uses.
pub(super) struct PageHeader {
    content: Region,
    max_page_bytes: i64,
    is_checked: bool,
}

impl PageHeader {
    fn check(&mut self) -> io::Result<()> {
        let mut page_bytes = 0;
        let mut dictionary_values = 0;
        // The sizes come first, so it does not matter if long statistics reach past what has been fetched.
        thrift::walk(self.content.peek()?, |field| match field.path {
            UNCOMPRESSED_SIZE => page_bytes = field.number,
            DICTIONARY_VALUES => dictionary_values = field.number,
            _ => {}
        });
        // No value takes less than a bit.
        if page_bytes > self.max_page_bytes || dictionary_values / 8 > page_bytes {
            return Err(io::Error::other("the file is damaged: a page claims an impossible size"));
        }
        self.is_checked = true;
        Ok(())
    }
}

impl Read for PageHeader {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if !self.is_checked {
            self.check()?;
        }
        self.content.read(out)
    }
}
