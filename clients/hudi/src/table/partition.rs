//! Creates partitions. A folder is one once it has the marker file, by which Java's readers find it.

use anabranch_api::{Error, Result};
use anabranch_storage::{Storage, join};

use super::Table;
use crate::format::names::PARTITION_MARKER;

/// Marks a folder as a partition, unless it is one. `is_shared` says that other writers may be doing the same.
pub fn create(table: &Table, partition: &str, instant: &str, is_shared: bool) -> Result<()> {
    let storage = &table.storage;
    let path = join(partition, PARTITION_MARKER);
    if storage.head(&path)?.is_some() {
        return Ok(());
    }
    if !table.definition.partitioning.url_encode {
        check_not_nested(storage, partition)?;
    }
    storage.delete_unfinished(partition, |name| name == PARTITION_MARKER && !is_shared)?;
    let depth = partition.split('/').filter(|name| !name.is_empty()).count();
    storage.put(&path, format!("#partition metadata\ncommitTime={instant}\npartitionDepth={depth}\n"))
}

/// Unescaped values such as `a` and `a/b` would make one partition hide the other.
fn check_not_nested(storage: &Storage, partition: &str) -> Result<()> {
    let mut is_nested = !partition.is_empty() && !storage.list(partition)?.folders.is_empty();
    for (end, _) in partition.match_indices('/') {
        is_nested |= storage.head(&join(&partition[..end], PARTITION_MARKER))?.is_some();
    }
    if !is_nested {
        return Ok(());
    }
    let message = format!("the partition {partition:?} would be inside or around another, and readers would miss one");
    Err(Error::failed(message)
        .with_hint("write to a new table, with `hoodie.datasource.write.partitionpath.urlencode: true`"))
}
