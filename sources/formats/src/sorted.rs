//! What the readers have seen of streams that mix tables, so that discovery need not fetch it again.

use std::{collections::BTreeMap, sync::Mutex};

use anabranch_api::{Cursor, Split, lock};

/// For each split, the latest run of offsets in which a reader met nothing for a table that the job has yet to find.
#[derive(Default)]
pub struct SortedOffsets(Mutex<BTreeMap<Split, Run>>);

struct Run {
    start: u64,
    end: Cursor,
}

impl SortedOffsets {
    pub(crate) fn add(&self, split: &Split, start: u64, end: &Cursor) {
        let mut runs = lock(&self.0);
        let run = runs.entry(split.clone()).or_insert_with(|| Run { start, end: end.clone() });
        if start > run.end.offset {
            run.start = start;
        } else if end.offset >= run.start {
            run.start = run.start.min(start);
        }
        if end.offset > run.end.offset {
            run.end.clone_from(end);
        }
    }

    pub fn clear(&self) {
        lock(&self.0).clear();
    }

    /// The end of the run that holds `offset`, if one does.
    pub fn skip(&self, split: &Split, offset: u64) -> Option<Cursor> {
        let runs = lock(&self.0);
        runs.get(split).filter(|run| (run.start..run.end.offset).contains(&offset)).map(|run| run.end.clone())
    }
}
