//! Finds the values that a row keeps through a change of key, when its event leaves them out as unchanged.

use std::collections::HashMap;

use anabranch_api::Result;

use super::{
    digest::Digests,
    entry::{Cell, Effect, Entry, Side, UNCHANGED, UNKNOWN, cell},
};

/// Each pass follows a row through one more change of key. After the last, its values are not judged.
const MOST_PASSES: usize = 8;

/// The cells that each moved row had under its former key, if the source still has those. The map's key is the hash of
/// the record that moved the row.
pub(super) type Moved = HashMap<u64, Option<Vec<Cell>>>;

pub(super) fn find(digests: &Digests) -> Result<Moved> {
    let former_keys = &digests.former_keys;
    let mut moved = Moved::new();
    for _ in (0..MOST_PASSES).take_while(|_| !former_keys.is_empty()) {
        let before = moved.clone();
        let mut last_rows = HashMap::<Vec<u8>, Vec<Cell>>::new();
        for part in digests.spool.parts(usize::MAX) {
            digests.spool.read(part, |key, payload| {
                let Some(entry) = former_keys.contains(key).then(|| Entry::decode(payload)).flatten() else {
                    return Ok(());
                };
                match entry.side {
                    Side::FormerKey => drop(moved.insert(entry.record, last_rows.get(key).cloned())),
                    // A delete leaves the last row, since the delete of a former key may come before its new one.
                    Side::Settled | Side::InFlight if entry.effect != Effect::Deleted => {
                        let earlier = moved.get(&entry.record).map_or(last_rows.get(key), Option::as_ref);
                        let cells = complete(entry.cells(), earlier.map(Vec::as_slice));
                        last_rows.insert(key.to_vec(), cells);
                    }
                    _ => {}
                }
                Ok(())
            })?;
        }
        if moved == before {
            break;
        }
    }
    Ok(moved)
}

/// Takes the unchanged cells from the `earlier` version of the row.
pub(super) fn complete(mut cells: Vec<Cell>, earlier: Option<&[Cell]>) -> Vec<Cell> {
    for (column, value) in cells.iter_mut().enumerate().filter(|(_, value)| **value == UNCHANGED) {
        *value = earlier.map_or(UNKNOWN, |earlier| cell(earlier, column));
    }
    cells
}
