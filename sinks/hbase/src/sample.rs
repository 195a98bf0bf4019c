//! A table's first rows, which show how it was written before.

use std::time::Duration;

use anabranch_api::{Error, Result};
use anabranch_client_hbase::{CLOCK_QUALIFIER, Column, Row, StoredCell};

use crate::{layout::Layout, pages::Pages, read::decode_page, settings::Settings, sink::HBaseTable};

const SAMPLE_BYTES: usize = 1 << 20;

impl HBaseTable {
    /// For a scan that only looks. It ends before the call would fail, and be tried again with no better luck.
    pub(crate) fn look_timeout(&self) -> Duration {
        self.settings.timeouts.call / 2
    }

    /// `None` if the scan was cut short. It asks for whole families, since a server would search a whole region for a
    /// column that other writers' rows lack.
    pub(crate) async fn sample(&self, layout: &Layout) -> Result<Option<Vec<Row>>> {
        let mut pages = Pages::new(self, self.whole_families(layout), SAMPLE_BYTES);
        let Ok(page) = tokio::time::timeout(self.look_timeout(), pages.next()).await else {
            let name = &self.settings.name;
            tracing::warn!("the first rows of the table `{name}` take too long to find, so they are not checked");
            return Ok(None);
        };
        Ok(Some(page?.unwrap_or_default()))
    }

    pub(crate) fn whole_families(&self, layout: &Layout) -> Vec<Column> {
        layout.families(&self.settings.mapping).into_iter().map(|name| Column::new(name, None)).collect()
    }
}

/// The rows with only the layout's cells, and none that has no such cell. While it has no column, any may be ours.
pub(crate) fn ours(sample: &[Row], layout: &Layout) -> Vec<Row> {
    let (mut rows, columns) = (sample.to_vec(), layout.cells());
    if !layout.slots.is_empty() {
        rows.iter_mut().for_each(|row| row.cells.retain(|cell| columns.iter().any(|column| cell.is_of(column))));
        rows.retain(|row| !row.cells.is_empty());
    }
    rows
}

/// As [`ours`], for rows with delete markers. One without a qualifier covers its whole family.
pub(crate) fn hiding_ours(mut rows: Vec<Row>, layout: &Layout) -> Vec<Row> {
    let columns = layout.cells();
    let may_hide = |cell: &StoredCell| {
        let may_become_ours = layout.slots.is_empty() && cell.qualifier != CLOCK_QUALIFIER;
        may_become_ours || cell.qualifier.is_empty() || columns.iter().any(|column| cell.is_of(column))
    };
    rows.iter_mut().for_each(|row| row.cells.retain(may_hide));
    rows
}

/// Under another format of keys every row would be there twice, and under other types readers would fail.
pub(crate) fn check_fits(sample: &[Row], layout: &Layout, settings: &Settings) -> Result<()> {
    let rows = ours(sample, layout);
    if rows.is_empty() || layout.key.is_empty() {
        return Ok(());
    }
    decode_page(&rows, layout, &settings.format).map(drop).map_err(|misfit| {
        Error::failed(format!("the table `{}` was written in another format: {}", settings.name, misfit.message()))
            .with_hint("set `columns`, `encoding` and `salt-buckets` as its rows were written, or write to a new table")
    })
}
