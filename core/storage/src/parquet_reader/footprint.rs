//! Tells from the footer and the pages' headers how much memory a read will take, before any page is read.
//!
//! The library holds a dictionary and one data page of every column at once, and cannot read a part of either.

use std::cmp::Reverse;

use parquet::{
    basic::{Compression, Type as Physical},
    file::metadata::{ColumnChunkMetaData, RowGroupMetaData},
};

use super::{
    Cause,
    pages::{PageSizes, Pages},
};

/// The memory that the read of a row group takes.
#[derive(Debug)]
pub struct Footprint {
    pub bytes: usize,
    /// The column that takes the most of that.
    pub column: String,
    /// The size of its largest page, uncompressed.
    pub page_bytes: usize,
}

/// What one column takes.
#[derive(Default)]
struct Part {
    held_bytes: usize,
    /// What comes on top for a moment, while a page is decompressed. Columns take turns at that.
    passing_bytes: usize,
    page_bytes: usize,
}

/// The footprint of the `wanted` leaf columns, if it is over `room_bytes`. A value counts `row_copies` times more.
///
/// Headers are read only until the columns are known to fit, since in an object store each takes a request.
pub(super) fn over(
    room_bytes: usize,
    pages: &Pages,
    group: &RowGroupMetaData,
    wanted: &[usize],
    row_copies: usize,
) -> Result<Option<Footprint>, Cause> {
    let chunks = wanted.iter().map(|&leaf| group.column(leaf));
    let mut parts = Vec::from_iter(chunks.map(|chunk| (chunk, by_footer(chunk, row_copies))));
    parts.sort_by_key(|(_, part)| Reverse(part.bytes()));
    let mut held_bytes: usize = parts.iter().map(|(_, part)| part.held_bytes).sum();
    let mut passing_bytes = 0;
    for (chunk, part) in &mut parts {
        // No later column has more passing bytes than this one has bytes.
        if held_bytes + passing_bytes.max(part.bytes()) <= room_bytes {
            return Ok(None);
        }
        held_bytes -= part.held_bytes;
        *part = by_headers(pages, chunk, row_copies)?;
        held_bytes += part.held_bytes;
        passing_bytes = passing_bytes.max(part.passing_bytes);
    }
    let bytes = held_bytes + passing_bytes;
    let largest = parts.iter().max_by_key(|(_, part)| part.bytes()).filter(|_| bytes > room_bytes);
    Ok(largest.map(|(chunk, part)| Footprint {
        bytes,
        column: chunk.column_path().string(),
        page_bytes: part.page_bytes,
    }))
}

impl Part {
    fn bytes(&self) -> usize {
        self.held_bytes + self.passing_bytes
    }
}

/// At worst, the whole chunk is one dictionary.
fn by_footer(chunk: &ColumnChunkMetaData, row_copies: usize) -> Part {
    // No page is larger, and the sums cannot overflow.
    let size = |stated: i64| stated.clamp(0, u32::MAX.into()) as usize;
    let stored_bytes = size(chunk.compressed_size());
    let page_bytes = size(chunk.uncompressed_size()).max(stored_bytes);
    let value_bytes = page_bytes / size(chunk.num_values()).max(1);
    let held_bytes = dictionary_copies(chunk) * page_bytes + row_copies * value_bytes;
    Part { held_bytes, passing_bytes: page_bytes, page_bytes }
}

fn by_headers(pages: &Pages, chunk: &ColumnChunkMetaData, row_copies: usize) -> Result<Part, Cause> {
    let mut part = Part::default();
    let mut dictionary_bytes = 0;
    let mut former_bytes = 0;
    let mut peak_bytes = 0;
    let mut value_bytes = 0;
    pages.visit_headers(chunk, |PageSizes { is_dictionary, bytes, stored_bytes, values }| {
        let compressed_bytes = if chunk.compression() == Compression::UNCOMPRESSED { 0 } else { stored_bytes };
        // The former page is let go only once this one is ready.
        peak_bytes = peak_bytes.max(dictionary_bytes + former_bytes + bytes + compressed_bytes);
        if is_dictionary {
            dictionary_bytes = dictionary_copies(chunk) * bytes;
            peak_bytes = peak_bytes.max(2 * bytes);
        } else {
            former_bytes = bytes;
        }
        part.held_bytes = part.held_bytes.max(dictionary_bytes + former_bytes);
        part.page_bytes = part.page_bytes.max(bytes);
        value_bytes = value_bytes.max(bytes / values.max(1));
    })?;
    part.passing_bytes = peak_bytes.saturating_sub(part.held_bytes);
    part.held_bytes += row_copies * value_bytes;
    Ok(part)
}

/// The meter keeps a dictionary of strings or bytes beside the library's decoded one.
fn dictionary_copies(chunk: &ColumnChunkMetaData) -> usize {
    if chunk.column_type() == Physical::BYTE_ARRAY { 2 } else { 1 }
}
