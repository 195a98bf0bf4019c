//! What the sources that read a database share.
//!
//! A source describes each table as a [`Layout`], and pushes its [`Value`]s into [`Rows`]. Its snapshot does that for
//! one range of keys at a time, as a [`TableScan`]. Its log gathers the rows of all tables in [`Changes`].

mod changes;
mod column;
mod layout;
mod metadata;
mod options;
mod pool;
mod rows;
mod snapshot;
mod tables;
pub mod text;

pub use self::{
    changes::Changes,
    column::Value,
    layout::{Column, Layout},
    options::{DatabaseOptions, RowLimit, Server},
    pool::Pool,
    rows::{RowKind, Rows},
    snapshot::{Chunk, Key, KeyInterval, Scanner, Snapshots, TableScan},
    tables::{TableName, discovery, find_table, with_patterns_resolved},
};

/// The way out of a stop that is stored in the journal, once its cause is mended.
pub fn resync_command(table: &anabranch_api::TableSpec) -> String {
    let words = ["anabranch", "run", "CONFIG", "--resync", "--table", &table.name];
    format!("`{}`", anabranch_api::shell_words(words.map(String::from).into()))
}

/// The items as an SQL list. Without any, it is one that matches nothing.
pub fn list(items: impl IntoIterator<Item = impl ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { "NULL".into() } else { items.join(", ") }
}
