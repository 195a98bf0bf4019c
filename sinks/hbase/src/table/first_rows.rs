//! Reads a table's first rows, which show how it was written before this job took it over.

use std::time::Duration;

use anabranch_api::{Error, Result};
use anabranch_client_hbase::{CLOCK_QUALIFIER, Row, StoredCell};

use super::{HBaseTable, pages::Pages};
use crate::{
    format::{layout::Layout, rows::decode_page},
    settings::Settings,
};

const PAGE_BYTES: usize = 1 << 20;

impl HBaseTable {
    /// The time limit of a scan that only checks the table. It ends before the call would time out, since a retry would
    /// be just as slow.
    pub(crate) fn check_timeout(&self) -> Duration {
        self.settings.timeouts.call / 2
    }

    /// Returns `None` if the scan takes too long. It asks for whole families, since a server would search a whole
    /// region for a column that the rows of other programs lack.
    pub(crate) async fn first_rows(&self, layout: &Layout) -> Result<Option<Vec<Row>>> {
        let mut pages = Pages::new(self, layout.whole_families(&self.settings.mapping), PAGE_BYTES);
        let Ok(page) = tokio::time::timeout(self.check_timeout(), pages.next()).await else {
            let name = &self.settings.name;
            tracing::warn!("the first rows of the table `{name}` take too long to find, so they are not checked");
            return Ok(None);
        };
        Ok(Some(page?.unwrap_or_default()))
    }
}

/// Keeps only the cells of the layout, and the rows that have any. While the layout has no column, any cell may become
/// ours, so all are kept.
pub(crate) fn ours(rows: &[Row], layout: &Layout) -> Vec<Row> {
    let mut rows = rows.to_vec();
    let columns = layout.cells();
    if !layout.slots.is_empty() {
        rows.iter_mut().for_each(|row| row.cells.retain(|cell| columns.iter().any(|column| cell.is_of(column))));
        rows.retain(|row| !row.cells.is_empty());
    }
    rows
}

/// Keeps the cells and delete markers that could hide a write of ours. A marker without a qualifier covers its whole
/// family.
pub(crate) fn hiding_ours(mut rows: Vec<Row>, layout: &Layout) -> Vec<Row> {
    let columns = layout.cells();
    let may_hide = |cell: &StoredCell| {
        let may_become_ours = layout.slots.is_empty() && cell.qualifier != CLOCK_QUALIFIER;
        may_become_ours || cell.qualifier.is_empty() || columns.iter().any(|column| cell.is_of(column))
    };
    rows.iter_mut().for_each(|row| row.cells.retain(may_hide));
    rows
}

/// Refuses a table whose rows do not decode under these settings. With another key format every row would be there
/// twice, and with other types its readers would fail.
pub(crate) fn check_fits(rows: &[Row], layout: &Layout, settings: &Settings) -> Result<()> {
    let rows = ours(rows, layout);
    if rows.is_empty() || layout.key.is_empty() {
        return Ok(());
    }
    decode_page(&rows, layout, &settings.format).map(drop).map_err(|mismatch| {
        Error::failed(format!("the table `{}` was written in another format: {}", settings.name, mismatch.message()))
            .with_hint("set `columns`, `encoding` and `salt-buckets` as its rows were written, or write to a new table")
    })
}
