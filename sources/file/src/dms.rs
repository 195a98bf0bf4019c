//! What AWS DMS writes to its S3 target: for each table a folder with a full load, and then files of changes.
//!
//! ```text
//! shop/orders/LOAD00000001.parquet                       counted in hexadecimal
//! shop/orders/20240301-101500123.parquet
//! shop/orders/2024/03/02/20240302-000100456.parquet      with DatePartitionEnabled
//! changes/CDC_TXN-20240301-101500123.csv                 with PreserveTransactions, for all tables
//! ```

use std::cmp::Ordering;

use anabranch_formats::Route;

use crate::{folder_columns::gives_column, natural_order::natural_order, settings::Settings};

/// The column that says what happened to a row.
pub(crate) const OP: &str = "Op";
const MIXED_PREFIX: &str = "CDC_TXN";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kind {
    Load,
    Changes,
    /// Changes whose rows name their tables.
    Mixed,
}

fn stem(path: &str) -> &str {
    let name = path.rsplit('/').next().unwrap_or_default();
    name.split('.').next().unwrap_or_default()
}

fn load_number(path: &str) -> Option<u64> {
    u64::from_str_radix(stem(path).strip_prefix("LOAD")?, 16).ok()
}

/// The name of a file of changes, from the time with which DMS starts it.
pub(crate) fn time_text(path: &str) -> &str {
    stem(path).trim_start_matches(MIXED_PREFIX).trim_start_matches(['-', '_'])
}

impl Kind {
    pub(crate) fn of(path: &str) -> Self {
        match load_number(path) {
            Some(_) => Self::Load,
            None if stem(path).starts_with(MIXED_PREFIX) => Self::Mixed,
            None => Self::Changes,
        }
    }
}

/// Whether this value of the column `Op` deletes its row. `None` if it is not `I`, `U` or `D`.
pub(crate) fn is_delete(op: &[u8]) -> Option<bool> {
    matches!(op, b"I" | b"U" | b"D").then_some(op == b"D")
}

/// The order in which files are applied: the full load, then the changes by the times in their names. The date folders
/// are ignored, since their names may start with the day.
pub(crate) fn order(a: &str, b: &str) -> Ordering {
    let by_name = match (load_number(a), load_number(b)) {
        (Some(a), Some(b)) => a.cmp(&b),
        (Some(_), None) => Ordering::Less,
        (None, Some(_)) => Ordering::Greater,
        (None, None) => natural_order(time_text(a), time_text(b)),
    };
    by_name.then_with(|| natural_order(a, b))
}

/// The folder of a file's table, above any date folders.
pub(crate) fn table_folder(path: &str) -> &str {
    let is_date =
        |name: &str| !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_digit() || b"-_".contains(&byte));
    let mut folder = path.rsplit_once('/').unwrap_or_default().0;
    while let Some((outer, _)) = folder.rsplit_once('/').filter(|(_, name)| is_date(name) || gives_column(name)) {
        folder = outer;
    }
    folder
}

/// `schema.table`, as a table's name or its `from` matches it.
pub(crate) fn source_table(path: &str) -> String {
    let mut names = table_folder(path).rsplit('/');
    let table = names.next().unwrap_or_default();
    let schema = names.next().unwrap_or_default();
    format!("{schema}.{table}")
}

/// A bucket holds all tables of its task, so the route of a file may be empty.
pub(crate) fn route(settings: &Settings, path: &str) -> Route {
    let tables = &settings.tables;
    let name = source_table(path);
    let is_only_choice =
        tables.len() == 1 && format!("{}/", settings.path).starts_with(&format!("{}/", table_folder(path)));
    let is_fed = |&id: &usize| is_only_choice || Kind::of(path) == Kind::Mixed || tables[id].is_fed_by(&name);
    Route::All((0..tables.len()).filter(is_fed).collect())
}
