//! Weighs pages as the library takes them, and ends a batch that would grow too large.
//!
//! The library reads a fixed number of rows, and a footer tells only their average size. A run of large rows would make
//! a batch thousands of times larger than was meant, so it is stopped at the page that shows this.

use std::sync::{Arc, Mutex};

use anabranch_api::lock;
use bytes::Buf;
use parquet::{
    basic::{Encoding, Type as Physical},
    column::{
        page::{Page, PageMetadata, PageReader},
        reader::ColumnReaderImpl,
    },
    data_type::ByteArrayType,
    errors::{ParquetError, Result},
    schema::types::ColumnDescPtr,
};

/// A batch may be this many times its intended size, since pages are weighed only roughly.
const TOLERANCE: usize = 4;

/// Adds up the pages of all columns for the batch that is being read.
pub(super) struct Meter {
    batch_rows: usize,
    batch_bytes: usize,
    tally: Mutex<Tally>,
}

#[derive(Default)]
struct Tally {
    batch: u64,
    bytes: usize,
    /// One large row is no reason for fewer rows, since that could not make it smaller.
    largest_row_bytes: usize,
    is_exceeded: bool,
}

/// What the values of a page take in memory.
struct Weight {
    whole: usize,
    /// The most that one batch takes of it.
    in_batch: usize,
    largest_row: usize,
}

impl Meter {
    pub(super) fn new(batch_rows: usize, batch_bytes: usize) -> Arc<Self> {
        Arc::new(Self { batch_rows, batch_bytes, tally: Mutex::default() })
    }

    pub(super) fn batch_rows(&self) -> usize {
        self.batch_rows
    }

    pub(super) fn start_batch(&self) {
        let mut tally = lock(&self.tally);
        *tally = Tally { batch: tally.batch + 1, ..Tally::default() };
    }

    /// Whether the library's error only means that the batch needs fewer rows.
    pub(super) fn is_exceeded(&self) -> bool {
        lock(&self.tally).is_exceeded
    }

    pub(super) fn watch(self: &Arc<Self>, column: ColumnDescPtr, pages: Box<dyn PageReader>) -> Box<dyn PageReader> {
        let meter = self.clone();
        Box::new(Metered { pages, column, meter, dictionary: None, is_skipping: false, uncounted: (0, 0) })
    }
}

struct Metered {
    pages: Box<dyn PageReader>,
    column: ColumnDescPtr,
    meter: Arc<Meter>,
    /// A dictionary of strings or bytes, and the length of its longest value.
    dictionary: Option<(Page, usize)>,
    /// The library looks at the next page's header only when it skips rows.
    is_skipping: bool,
    /// The batch that took the last page, and the bytes of that page which it is not known to hold.
    uncounted: (u64, usize),
}

impl Metered {
    fn is_repeated(&self) -> bool {
        self.column.max_rep_level() > 0
    }

    fn count(&mut self, page: &Page) -> Result<()> {
        let weight = self.weigh(page);
        let mut tally = lock(&self.meter.tally);
        // A batch that goes on to another page holds all of the one before.
        let (batch, rest) = self.uncounted;
        let passed = if batch == tally.batch && !self.is_skipping { rest } else { 0 };
        let bytes = tally.bytes.saturating_add(passed).saturating_add(weight.in_batch);
        tally.largest_row_bytes = tally.largest_row_bytes.max(weight.largest_row);
        if bytes.saturating_sub(tally.largest_row_bytes) > self.meter.batch_bytes.saturating_mul(TOLERANCE) {
            tally.is_exceeded = true;
            return Err(ParquetError::General("the batch is too large".into()));
        }
        // A page of lists need not say how many rows it has, so the library takes even those that it skips entirely.
        if !(self.is_skipping && self.is_repeated()) {
            tally.bytes = bytes;
        }
        self.uncounted = (tally.batch, if self.is_skipping { 0 } else { weight.whole - weight.in_batch });
        Ok(())
    }

    fn weigh(&self, page: &Page) -> Weight {
        let values = (page.num_values() as usize).max(1);
        let values_in_batch = values.min(self.meter.batch_rows);
        let evenly = |value_bytes: usize| Weight {
            whole: values.saturating_mul(value_bytes),
            in_batch: values_in_batch.saturating_mul(value_bytes),
            largest_row: value_bytes,
        };
        let stored = page.buffer().len().div_ceil(values).max(super::least_value_bytes(&self.column));
        // With these two encodings, values can be far larger than their page.
        match (page.encoding(), &self.dictionary) {
            (Encoding::PLAIN_DICTIONARY | Encoding::RLE_DICTIONARY, Some((_, longest))) => {
                let at_most = evenly(stored.max(*longest));
                let is_harmless = !self.is_repeated() && at_most.in_batch <= self.meter.batch_bytes;
                if is_harmless { Weight { whole: at_most.in_batch, ..at_most } } else { self.measure(page) }
            }
            (Encoding::DELTA_BYTE_ARRAY, _) if self.column.physical_type() == Physical::BYTE_ARRAY => {
                self.measure(page)
            }
            _ => evenly(stored),
        }
    }

    /// Decodes a page of strings or bytes, a row at a time. It stops at any damage, which the real read then reports.
    fn measure(&self, page: &Page) -> Weight {
        let dictionary = self.dictionary.iter().map(|(dictionary, _)| dictionary);
        let pages = Decoded(Vec::from_iter(dictionary.chain([page]).cloned()).into_iter());
        let mut reader = ColumnReaderImpl::<ByteArrayType>::new(self.column.clone(), Box::new(pages));
        let mut weight = Weight { whole: 0, in_batch: 0, largest_row: 0 };
        let (mut definitions, mut repetitions, mut values) = (Vec::new(), Vec::new(), Vec::new());
        let mut rows = 0;
        let mut batch_bytes = 0;
        while let Ok((_, _, levels @ 1..)) =
            reader.read_records(1, Some(&mut definitions), Some(&mut repetitions), &mut values)
        {
            let row_bytes = values.drain(..).map(|value| value.len()).sum::<usize>() + levels * size_of::<i32>();
            definitions.clear();
            repetitions.clear();
            if rows % self.meter.batch_rows == 0 {
                batch_bytes = 0;
            }
            rows += 1;
            batch_bytes += row_bytes;
            weight.whole += row_bytes;
            weight.in_batch = weight.in_batch.max(batch_bytes);
            weight.largest_row = weight.largest_row.max(row_bytes);
        }
        weight
    }
}

/// In a dictionary, each value follows its length.
fn longest_value(mut dictionary: &[u8]) -> usize {
    let lengths = std::iter::from_fn(|| {
        let length = dictionary.try_get_u32_le().ok()? as usize;
        dictionary.split_off(..length).map(<[u8]>::len)
    });
    lengths.max().unwrap_or(0)
}

impl PageReader for Metered {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        let page = self.pages.get_next_page()?;
        // A batch of one row cannot be made smaller.
        match page.as_ref().filter(|_| self.meter.batch_rows > 1) {
            Some(page) if page.is_data_page() => self.count(page)?,
            Some(page) if self.column.physical_type() == Physical::BYTE_ARRAY => {
                self.dictionary = Some((page.clone(), longest_value(page.buffer())));
            }
            _ => {}
        }
        self.is_skipping = false;
        Ok(page)
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        self.is_skipping = true;
        self.pages.peek_next_page()
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.is_skipping = false;
        self.uncounted = (0, 0);
        self.pages.skip_next_page()
    }

    fn at_record_boundary(&mut self) -> Result<bool> {
        self.pages.at_record_boundary()
    }
}

impl Iterator for Metered {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

/// Pages that are in memory already.
struct Decoded(std::vec::IntoIter<Page>);

impl PageReader for Decoded {
    fn get_next_page(&mut self) -> Result<Option<Page>> {
        Ok(self.0.next())
    }

    fn peek_next_page(&mut self) -> Result<Option<PageMetadata>> {
        Ok(self.0.as_slice().first().map(|page| PageMetadata {
            num_rows: None,
            num_levels: Some(page.num_values() as usize),
            is_dict: page.is_dictionary_page(),
        }))
    }

    fn skip_next_page(&mut self) -> Result<()> {
        self.get_next_page().map(drop)
    }
}

impl Iterator for Decoded {
    type Item = Result<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.0.next().map(Ok)
    }
}
