//! Chooses the columns of a Parquet file that get a dictionary.

use arrow_array::{Array, RecordBatch};
use hashbrown::HashSet;

use super::keys;

/// What the Parquet writer sets aside for a dictionary, in each row group, before it has a single value.
pub(super) const EMPTY_DICTIONARY_BYTES: usize = 73 << 10;
/// With one for each of thousands of columns, the empty dictionaries alone would exceed `memory-limit`.
const MAX_DICTIONARIES: usize = 128;
/// Enough values to tell whether a dictionary would pay.
const SAMPLE_ROWS: usize = 256;

/// The indexes of the columns whose values repeat. If those are too many, the fullest are chosen.
pub(super) fn choose(sample: &RecordBatch) -> Vec<usize> {
    let mut columns = Vec::from_iter(0..sample.num_columns());
    columns.sort_by_key(|&column| sample.column(column).null_count());
    columns.into_iter().filter(|&column| !is_mostly_distinct(sample.column(column))).take(MAX_DICTIONARIES).collect()
}

/// Building a dictionary of such a column costs time and saves no space.
fn is_mostly_distinct(column: &dyn Array) -> bool {
    if column.len() < SAMPLE_ROWS {
        return false;
    }
    let texts = (0..SAMPLE_ROWS).map(|row| {
        let mut text = String::new();
        keys::push_text(&mut text, column, row);
        text
    });
    texts.collect::<HashSet<_>>().len() * 2 > SAMPLE_ROWS
}
