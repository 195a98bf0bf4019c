//! Keeps rows that one commit wrote and then moved to another key, in a file group that the same commit rewrote.
//!
//! No file slice has such a row, but its new key may need its values later. Each file here is named like the base file
//! that lacks its rows, and is cleaned together with the slices before that one.

use anabranch_api::Result;
use anabranch_client_hudi::{
    format::{names::FileName, timeline::Timeline},
    table::{
        Table,
        block::{self, Block},
        view::{DataFile, Slice},
    },
};
use anabranch_storage::{Storage, join};

const FOLDER: &str = ".hoodie/.anabranch/deleted";

pub(crate) fn path(base_file_name: &str) -> String {
    join(FOLDER, base_file_name)
}

/// The rows that completed commits have kept, for the file groups with `wanted` ids.
pub(crate) fn blocks(table: &Table, timeline: &Timeline, wanted: impl Fn(&str) -> bool) -> Result<Vec<Block>> {
    let mut blocks = Vec::new();
    for file in table.storage.list(FOLDER)?.files {
        if FileName::parse(&file.name).is_some_and(|name| timeline.is_committed(name.instant) && wanted(name.file_id)) {
            let files = Slice { base: Some(DataFile { name: file.name, size: file.size }), ..Slice::default() };
            blocks.extend(block::of_files(table, timeline, FOLDER, &files, None)?);
        }
    }
    Ok(blocks)
}

/// Removes the files whose instants are `obsolete`.
pub(crate) fn remove(storage: &Storage, obsolete: impl Fn(&str) -> bool) -> Result<()> {
    super::remove_files(storage, FOLDER, obsolete)
}
