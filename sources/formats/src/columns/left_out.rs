//! Notes which rows without a schema had an excluded column, so that the engine can see it being renamed.

use anabranch_api::{LeftOut, Shape};
use hashbrown::HashMap;

use super::MAX_COLUMNS;
use crate::Format;

pub(crate) struct LeftOutRows {
    /// For each column, the first and the last row of each run of rows that had it.
    runs: HashMap<String, Vec<[usize; 2]>>,
    /// The last two rows that were filled. Deletes, which may have only a key, do not end a run.
    previous_row: usize,
    row: usize,
    omits_nulls: bool,
}

impl LeftOutRows {
    pub(super) fn new(format: Format) -> Self {
        Self { runs: HashMap::new(), previous_row: 0, row: 0, omits_nulls: !format.has_events() }
    }

    #[inline]
    pub(super) fn begin_row(&mut self, row: usize) {
        self.previous_row = std::mem::replace(&mut self.row, row);
    }

    /// The row that was begun has a field that is not decoded.
    pub(super) fn note(&mut self, name: &str, shape: &Shape) {
        if let Some(runs) = self.runs.get_mut(name) {
            match runs.last_mut() {
                Some([_, last]) if self.omits_nulls || *last >= self.previous_row => *last = self.row,
                _ => runs.push([self.row; 2]),
            }
        } else if shape.watches(name) && self.runs.len() < MAX_COLUMNS {
            self.runs.insert(name.to_owned(), vec![[self.row; 2]]);
        }
    }

    /// `offsets` are those of the rows. `None` if no row had an excluded column.
    pub(super) fn finish(self, offsets: &[u64]) -> Option<LeftOut> {
        let in_offsets = |runs: Vec<[usize; 2]>| runs.into_iter().map(|run| run.map(|row| offsets[row])).collect();
        let runs = self.runs.into_iter().map(|(name, runs)| (name, in_offsets(runs))).collect();
        Some(LeftOut { runs, omits_nulls: self.omits_nulls, withheld: Vec::new() })
            .filter(|left_out| !left_out.runs.is_empty())
    }
}
