//! Checks each page's header before the library sees it, since the library allocates whatever size a header states.

use std::io::{self, Read};

use bytes::Bytes;
use parquet::{
    errors::{ParquetError, Result},
    file::{
        metadata::ParquetMetaData,
        reader::{ChunkReader, Length},
    },
};

use super::{Region, thrift};

/// A page up to this size is accepted even if the footer gives less for its whole column, as the footers of some
/// writers do.
const HARMLESS_PAGE_BYTES: i64 = 64 << 20;
const UNCOMPRESSED_SIZE: &[i16] = &[2];
const DICTIONARY_VALUES: &[i16] = &[7, 1];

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
