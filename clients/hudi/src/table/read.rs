//! A snapshot read of a whole table.

use anabranch_api::{Error, Result, convert};
use arrow_array::RecordBatch;

use super::{Table, block, merge, view};
use crate::format::properties::{Properties, Supported};

/// The properties under which a table's Parquet files would lack rows or columns.
pub(super) const LAYOUTS: [Supported; 3] = [
    ("hoodie.table.base.file.format", &["PARQUET"], "base files that are not Parquet"),
    ("hoodie.datasource.write.drop.partition.columns", &["false"], "files without the partition columns"),
    ("hoodie.bootstrap.base.path", &[], "bootstrapped files"),
];

/// Visits the committed rows, without the meta columns and in the types that the source had.
pub fn all_rows(
    table: &Table,
    listing_tasks: u32,
    memory_bytes: usize,
    mut visit: impl FnMut(RecordBatch) -> Result<()>,
) -> Result<()> {
    check_layout(table)?;
    let snapshot = table.snapshot()?;
    let schema = table.schema(&snapshot.timeline)?;
    let groups = view::live_groups(table, &snapshot, listing_tasks)?;
    for group in groups.iter().filter(|_| !schema.is_empty()) {
        let blocks = block::of_files(table, &snapshot.timeline, &group.partition, &group.current(), None)?;
        merge::scan(table, &schema, &blocks, &schema.stored, memory_bytes / 3, &mut |rows| {
            // Another writer may have stored a value that the source's type cannot hold.
            let columns = schema.logical.fields().iter().zip(rows.columns());
            let columns = columns
                .map(|(field, stored)| (field.name(), convert(stored, field.data_type()).unwrap_or(stored.clone())));
            let mut rows = RecordBatch::try_from_iter(columns)?;
            rows.schema_metadata_mut().clone_from(schema.logical.metadata());
            visit(rows)
        })?;
    }
    Ok(())
}

fn check_layout(table: &Table) -> Result<()> {
    let properties = Properties::read(&table.storage)?.unwrap_or_default();
    // Older files would have a renamed column under its old name.
    let has_history = table.storage.list(".hoodie/.schema")?.files.iter().any(|file| file.size > 0);
    let history = has_history.then(|| "schema-on-read history".to_owned());
    match properties.unsupported(&LAYOUTS).next().or(history) {
        Some(what) => Err(Error::failed(format!("cannot read {}: it has {what}", table.storage.location()))
            .with_hint("read the table with Spark")),
        None => Ok(()),
    }
}
