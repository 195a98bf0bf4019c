//! The columns that folders such as `day=2024-03-01` give to the rows below them, as in Hive and Spark.

use std::sync::Arc;

use percent_encoding::percent_decode_str;

const NULL: &str = "__HIVE_DEFAULT_PARTITION__";

#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct FolderColumn {
    pub(crate) name: String,
    pub(crate) value: Option<String>,
}

/// The outermost first.
pub(crate) type FolderColumns = Arc<[FolderColumn]>;

pub(crate) fn gives_column(folder: &str) -> bool {
    folder.find('=').is_some_and(|at| at > 0)
}

/// Those of each folder in `folders`. Of two with one name, the inner one counts.
pub(crate) fn all_in(folders: &str) -> FolderColumns {
    let mut columns: Vec<FolderColumn> = Vec::new();
    for (name, value) in folders.split('/').filter(|it| gives_column(it)).filter_map(|it| it.split_once('=')) {
        let column = FolderColumn { name: unescape(name), value: (value != NULL).then(|| unescape(value)) };
        columns.retain(|outer| outer.name != column.name);
        columns.push(column);
    }
    columns.into()
}

/// The end of `folder` in which every name gives a column. So a path may lead into a partition, while a mount point
/// such as `/env=prod/` further up says nothing about the rows.
pub(crate) fn counted_part(folder: &str) -> &str {
    let length: usize = folder.rsplit('/').take_while(|name| gives_column(name)).map(|name| name.len() + 1).sum();
    &folder[folder.len().saturating_sub(length)..]
}

/// An escape that gives no text was not meant as one.
fn unescape(text: &str) -> String {
    percent_decode_str(text).decode_utf8().map_or_else(|_| text.to_owned(), Into::into)
}
