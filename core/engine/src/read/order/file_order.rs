//! Remembers in which order a sink has loaded splits that follow one another, as files do.
//!
//! `verify` reads them in the order of their names, and needs to know if the sink had them in another.

use anabranch_api::{Position, Split};

/// Notes that the next changes come from `split`.
pub(crate) fn note_split(position: &mut Position, split: &Split) {
    let order = &mut position.notes.file_order;
    let last = order.values().map(|[_, last]| *last).max();
    if last.is_none() || order.get(split).map(|[_, last]| *last) != last {
        let next = last.map_or(0, |last| last + 1);
        order.entry(split.clone()).or_insert([next, next])[1] = next;
    }
}

/// Whether all changes of the first split were applied before any of the second.
pub(crate) fn came_in_order(position: &Position, first: &Split, second: &Split) -> bool {
    let order = &position.notes.file_order;
    matches!((order.get(first), order.get(second)), (Some([_, last]), Some([next, _])) if last < next)
}
