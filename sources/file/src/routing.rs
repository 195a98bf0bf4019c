//! Which tables a file feeds.

use std::sync::Arc;

use anabranch_api::{Error, Result, TableId, TableSpec};
use anabranch_formats::Route;

use crate::{dms, folder_columns::gives_column, listing::without_extensions, settings::Settings};

/// A file feeds the table that it is named after, or else the one that its folder is named after. Folders such as
/// `day=2024-03-01` are skipped in that search.
pub(crate) fn route(settings: &Settings, path: &str) -> Result<Route> {
    if settings.format.is_dms() {
        return Ok(dms::route(settings, path));
    }
    let tables = &settings.tables;
    let mut names = path.rsplit('/');
    let stem = without_extensions(names.next().unwrap_or_default());
    // Canal's and Maxwell's messages often mix tables, even under the name of one.
    let is_named = |table: &TableSpec, name| {
        table.is_fed_by(name) && !(settings.decoding.format.is_binlog() && table.from == table.name)
    };
    let fed_by = |name| (0..tables.len()).filter(|&id| is_named(&tables[id], name)).collect::<Arc<[TableId]>>();
    let named = [Some(stem), names.clone().next(), names.find(|name| !gives_column(name))];
    match named.into_iter().flatten().map(fed_by).find(|tables| !tables.is_empty()) {
        Some(named) => Ok(Route::All(named)),
        None if settings.decoding.format.has_events() => Ok(Route::ByMessage((0..tables.len()).collect())),
        None if tables.len() == 1 => Ok(Route::All([0].into())),
        None => Err(Error::failed(format!("{path} feeds no table"))
            .with_hint("name the file or its folder after its table, or set the table's `from`")),
    }
}
