//! Finds out whether another writer keeps a table in Flink's changelog mode.
//!
//! Hudi's readers honour the deletes in `_hoodie_operation` only if the newest file has that column. So once we write
//! to such a table, our files must have it too.

use anabranch_api::Result;

use super::{
    Table, block,
    view::{DataFile, Slice},
};
use crate::{
    format::{column_names::OPERATION, metadata, names::FileName, schema::TableSchema, timeline::Timeline},
    options::TableType,
};

/// Whether the table's newest file has the operation as a meta column. It matters only to a merge-on-read table, since
/// only logs hold deletes.
pub fn is_in_use(table: &Table, timeline: &Timeline, schema: &TableSchema) -> Result<bool> {
    if table.definition.table_type == TableType::CopyOnWrite || schema.index_of(OPERATION).is_some() {
        return Ok(false);
    }
    for commit in timeline.commits().rev() {
        for stat in metadata::commit(timeline, commit)?.partition_to_write_stats.into_values().flatten() {
            let (folder, name) = stat.path.rsplit_once('/').unwrap_or(("", &stat.path));
            let Some(parsed) = FileName::parse(name) else { continue };
            let Some(found) = table.storage.head(&stat.path)? else { continue };
            let file = DataFile { name: name.to_owned(), size: found.size };
            let files = match parsed.log_version {
                Some(_) => Slice { logs: vec![file], ..Slice::default() },
                None => Slice { base: Some(file), ..Slice::default() },
            };
            if let Some(block) = block::of_files(table, timeline, folder, &files, None)?.last() {
                return block.has_operation_column();
            }
        }
    }
    Ok(false)
}
