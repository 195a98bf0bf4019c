//! Which rows of a file are read.

use std::{collections::VecDeque, ops::Range};

use arrow_array::RecordBatch;
use arrow_buffer::{BooleanBuffer, BooleanBufferBuilder};
use arrow_select::filter::filter_record_batch;
use parquet::arrow::arrow_reader::RowSelection;

use super::Cause;

/// Shorter gaps are read and then filtered out here. Given many short gaps, the library would read all gaps, however
/// long, on top of the rows of a batch.
const SHORTEST_SKIP_ROWS: usize = 128;
const ROWS_DIFFER: &str = "the file is damaged: its footer and its pages differ in their number of rows";

/// Rows by their place in the file.
#[derive(Debug, Clone)]
pub enum Selection {
    All,
    Range(Range<usize>),
    /// Rows past its end are not selected.
    Mask(BooleanBuffer),
}

/// The rows of one row group that the library has yet to deliver.
pub(super) struct Remaining {
    /// By their place in the row group.
    ranges: VecDeque<Range<usize>>,
    mask: Option<BooleanBuffer>,
    /// The number of rows if all are wanted. The pages are then read to their end, in case they have more.
    all: Option<usize>,
}

impl Selection {
    /// What is selected of the row group that has these `rows`, if anything.
    pub(super) fn within(&self, rows: Range<usize>) -> Option<Remaining> {
        let place = |row: usize| row.clamp(rows.start, rows.end) - rows.start;
        let mask = match self {
            Self::Mask(mask) => Some(mask.slice(rows.start.min(mask.len()), place(mask.len()))),
            _ => None,
        };
        let mut ranges = VecDeque::<Range<usize>>::new();
        for (start, end) in mask.iter().flat_map(BooleanBuffer::set_slices) {
            match ranges.back_mut() {
                Some(last) if start - last.end < SHORTEST_SKIP_ROWS => last.end = end,
                _ => ranges.push_back(start..end),
            }
        }
        match self {
            Self::All => ranges.push_back(0..rows.len()),
            Self::Range(range) => ranges.push_back(place(range.start)..place(range.end)),
            Self::Mask(_) => {}
        }
        ranges.retain(|range| !range.is_empty());
        let all = matches!(self, Self::All).then_some(rows.len());
        (all.is_some() || !ranges.is_empty()).then_some(Remaining { ranges, mask, all })
    }
}

impl Remaining {
    pub(super) fn for_library(&self) -> Option<RowSelection> {
        const ENDLESS: usize = usize::MAX / 2;
        let Some(all) = self.all else {
            let end = self.ranges.back().map_or(0, |last| last.end);
            return Some(RowSelection::from_consecutive_ranges(self.ranges.iter().cloned(), end));
        };
        let start = self.ranges.front().map_or(all, |range| range.start);
        (start > 0).then(|| RowSelection::from_consecutive_ranges(std::iter::once(start..ENDLESS), ENDLESS))
    }

    /// Takes the library's next rows, and returns those that are selected.
    pub(super) fn take(&mut self, rows: RecordBatch) -> Result<RecordBatch, Cause> {
        let mut kept = BooleanBufferBuilder::new(0);
        let mut left = rows.num_rows();
        while left > 0 {
            let range = self.ranges.front_mut().ok_or(ROWS_DIFFER)?;
            let count = left.min(range.len());
            if let Some(mask) = &self.mask {
                kept.append_buffer(&mask.slice(range.start, count));
            }
            range.start += count;
            left -= count;
            if range.start == range.end {
                self.ranges.pop_front();
            }
        }
        match self.mask {
            Some(_) => Ok(filter_record_batch(&rows, &kept.finish().into())?),
            None => Ok(rows),
        }
    }

    /// Call it once the library has no more rows.
    pub(super) fn check_none(&self) -> Result<(), Cause> {
        if self.ranges.is_empty() { Ok(()) } else { Err(ROWS_DIFFER.into()) }
    }
}
