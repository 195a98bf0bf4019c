//! Remembers in which order a sink has loaded splits that follow one another, as files do.
//!
//! `verify` reads them in the order of their names, and needs to know if the sink had them in another.

use anabranch_api::{Position, Split};

/// Gives each change of split its number.
pub(crate) struct FileOrder {
    /// The highest number so far. It is kept here, since finding it in the position takes a look at every file.
    last: Option<u64>,
}

impl FileOrder {
    pub(crate) fn after(position: &Position) -> Self {
        Self { last: position.notes.file_order.values().map(|[_, last]| *last).max() }
    }

    /// Notes that the next changes come from `split`.
    pub(crate) fn note(&mut self, position: &mut Position, split: &Split) {
        let order = &mut position.notes.file_order;
        if order.get(split).is_none_or(|[_, last]| Some(*last) != self.last) {
            let next = self.last.map_or(0, |last| last + 1);
            order.entry(split.clone()).or_insert([next, next])[1] = next;
            self.last = Some(next);
        }
    }
}

/// Whether all changes of the first split were applied before any of the second.
pub(crate) fn came_in_order(position: &Position, first: &Split, second: &Split) -> bool {
    let order = &position.notes.file_order;
    matches!((order.get(first), order.get(second)), (Some([_, last]), Some([next, _])) if last < next)
}
