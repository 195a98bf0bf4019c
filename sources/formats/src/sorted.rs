//! What the readers have seen of streams that mix tables, so that discovery need not fetch it again.

use std::{collections::BTreeMap, ops::Range, sync::Mutex};

use anabranch_api::{Split, lock};

/// For each split, the latest run of offsets in which a reader met no table that the job has yet to find.
#[derive(Default)]
pub struct SortedOffsets(Mutex<BTreeMap<Split, Range<u64>>>);

impl SortedOffsets {
    pub(crate) fn add(&self, split: &Split, new: Range<u64>) {
        let mut runs = lock(&self.0);
        let run = runs.entry(split.clone()).or_insert(new.clone());
        if new.start > run.end {
            *run = new;
        } else if new.end >= run.start {
            *run = run.start.min(new.start)..run.end.max(new.end);
        }
    }

    /// The first offset from `offset` on that may hold a new table.
    pub fn skip(&self, split: &Split, offset: u64) -> u64 {
        let runs = lock(&self.0);
        runs.get(split).filter(|run| run.contains(&offset)).map_or(offset, |run| run.end)
    }
}
