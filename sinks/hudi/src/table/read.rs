//! A snapshot read of a whole table.

use anabranch_core::{Result, convert};
use arrow_array::RecordBatch;

use super::{Table, block, merge, view};

/// Visits the committed rows, without the meta columns and in the types that the source had.
pub(crate) fn all_rows(
    table: &Table,
    listing_tasks: u32,
    memory_bytes: usize,
    mut visit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    let snapshot = table.snapshot()?;
    let schema = table.schema(&snapshot.timeline)?;
    let groups = view::all_groups(table, &snapshot, listing_tasks)?;
    for group in groups.iter().filter(|group| group.replaced_at.is_none() && !schema.is_empty()) {
        let blocks = block::of_files(table, &snapshot.timeline, &group.partition, &group.current(), None)?;
        merge::scan(table, &schema, &blocks, &schema.stored, memory_bytes / 2, &mut |rows| {
            // Another writer may have stored a value that the source's type cannot hold.
            let columns = schema.logical.fields().iter().zip(rows.columns());
            let columns = columns
                .map(|(field, stored)| (field.name(), convert(stored, field.data_type()).unwrap_or(stored.clone())));
            visit(RecordBatch::try_from_iter(columns)?)
        })?;
    }
    Ok(())
}
