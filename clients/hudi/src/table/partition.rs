//! Creates partitions. A folder is one once it has the marker file, by which Java's readers find it.

use anabranch_api::Result;
use anabranch_storage::{Storage, join};

use super::Table;
use crate::format::names::PARTITION_MARKER;

/// Marks a folder as a partition, unless it is one. `is_shared` says that other writers may be doing the same.
///
/// Returns false, and marks nothing, if the folder is inside or around another partition. Readers would miss one of them.
pub fn create(table: &Table, partition: &str, instant: &str, is_shared: bool) -> Result<bool> {
    let storage = &table.storage;
    let path = join(partition, PARTITION_MARKER);
    if storage.head(&path)?.is_some() {
        return Ok(true);
    }
    if !table.definition.partitioning.url_encode && is_nested(storage, partition)? {
        return Ok(false);
    }
    storage.delete_unfinished(partition, |name| name == PARTITION_MARKER && !is_shared)?;
    let depth = partition.split('/').filter(|name| !name.is_empty()).count();
    storage.put(&path, format!("#partition metadata\ncommitTime={instant}\npartitionDepth={depth}\n"))?;
    Ok(true)
}

/// Unescaped values such as `a` and `a/b` would make one partition hide the other.
fn is_nested(storage: &Storage, partition: &str) -> Result<bool> {
    let mut is_nested = !partition.is_empty() && !storage.list(partition)?.folders.is_empty();
    for (end, _) in partition.match_indices('/') {
        is_nested |= storage.head(&join(&partition[..end], PARTITION_MARKER))?.is_some();
    }
    Ok(is_nested)
}
