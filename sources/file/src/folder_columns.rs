//! The columns that folders such as `day=2024-03-01` give to the rows below them, as in Hive and Spark.

use std::sync::Arc;

use anabranch_api::TableSpec;
use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FolderColumn {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

/// The columns of a file's folders, the outermost first.
pub(crate) type FolderColumns = Arc<[FolderColumn]>;

pub(crate) fn gives_column(folder: &str) -> bool {
    folder.find('=').is_some_and(|at| at > 0)
}

/// The columns that the folders in this path give. If two have the same name, the inner one counts.
pub(crate) fn all_in(folders: &str) -> FolderColumns {
    let mut columns: Vec<FolderColumn> = Vec::new();
    for (name, value) in folders.split('/').filter(|it| gives_column(it)).filter_map(|it| it.split_once('=')) {
        let column = FolderColumn { name: unescape(name), value: (value != NULL).then(|| unescape(value)) };
        columns.retain(|outer| outer.name != column.name);
        columns.push(column);
    }
    columns.into()
}

/// The key columns that the records themselves must hold.
pub(crate) fn key_in_file(table: &TableSpec, in_folders: &[FolderColumn]) -> Vec<String> {
    let is_elsewhere =
        |name: &String| table.metadata.contains_key(name) || in_folders.iter().any(|it| it.name == *name);
    table.key.iter().filter(|name| !is_elsewhere(name)).cloned().collect()
}

/// The trailing part of `folder` in which every name has the form `column=value`. So `source.path` may point into a
/// partition, while a mount point such as `/env=prod/` further up gives no column.
pub(crate) fn counted_part(folder: &str) -> &str {
    let length: usize = folder.rsplit('/').take_while(|name| gives_column(name)).map(|name| name.len() + 1).sum();
    &folder[folder.len().saturating_sub(length)..]
}

/// Undoes percent escapes. If the result is not UTF-8, the `%` was not meant as an escape, and the text stays as it is.
fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}
