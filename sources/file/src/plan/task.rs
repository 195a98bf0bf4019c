//! What the planner tells the loader to do.

use std::sync::Arc;

use anabranch_api::{Error, Split};
use anabranch_formats::Route;

use crate::{bookmark::Bookmark, folder_columns::FolderColumns, listing::InputFile};

/// The way out for a table that has had records in the wrong order, or in part.
pub(crate) const READ_AGAIN: &str = "with sinks that upsert, run `anabranch seek --to earliest` for the table, then \
                                     `run --once` and, if all of its files are still there, `verify --repair`";

/// One file to read.
#[derive(Clone)]
pub(crate) struct Start<'a> {
    pub(crate) file: &'a InputFile,
    pub(crate) columns: &'a FolderColumns,
    pub(crate) log_path: &'a Arc<str>,
    /// Its partition counts how often the file has been replaced or rotated.
    pub(crate) split: Split,
    pub(crate) route: Route,
    pub(crate) offset: u64,
    /// Where it is opened, if not at its start. That is before `offset`.
    pub(crate) bookmark: Option<Bookmark>,
    /// Where a bounded read of it ends.
    pub(crate) limit: u64,
    pub(crate) is_renamed: bool,
}

pub(crate) enum Task<'a> {
    Read(Start<'a>),
    /// These tables cannot go on.
    Stop {
        split: Split,
        route: Route,
        error: Box<Error>,
    },
}
