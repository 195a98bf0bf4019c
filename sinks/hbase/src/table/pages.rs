//! Scans a table in pages of a bounded size.

use anabranch_api::Result;
use anabranch_client_hbase::{Column, Row, Scan};

use super::{HBaseTable, engine_error};

const FIRST_PAGE_ROWS: u32 = 32;
const MAX_PAGE_ROWS: u32 = 4096;
/// What a cell costs in memory, apart from its value.
const CELL_OVERHEAD_BYTES: usize = 160;

pub(crate) struct Pages<'a> {
    table: &'a HBaseTable,
    /// The scan for the next page, or `None` at the end.
    scan: Option<Scan>,
}

impl<'a> Pages<'a> {
    pub(crate) fn new(table: &'a HBaseTable, columns: Vec<Column>, page_bytes: usize) -> Self {
        Self {
            table,
            scan: Some(Scan { columns, max_rows: FIRST_PAGE_ROWS, max_bytes: page_bytes, ..Scan::default() }),
        }
    }

    /// Limits the scan to cells with an earlier timestamp.
    pub(crate) fn before(mut self, timestamp: i64) -> Self {
        self.scan.iter_mut().for_each(|scan| scan.before = Some(timestamp));
        self
    }

    /// Limits the scan to the cells and delete markers that would hide a write with this timestamp. A Thrift gateway
    /// finds none.
    pub(crate) fn hiding(mut self, timestamp: i64) -> Self {
        self.scan.iter_mut().for_each(|scan| scan.hiding = Some(timestamp));
        self
    }

    /// Returns the next page that has rows, or `None` at the end.
    pub(crate) async fn next(&mut self) -> Result<Option<Vec<Row>>> {
        while let Some(scan) = self.scan.take() {
            let page = self.table.client().await?.scan(&self.table.settings.name, &scan).await.map_err(engine_error)?;
            // A Thrift gateway limits a page only by its number of rows, so that number is fitted to the size of the
            // last rows.
            let cells = page.rows.iter().flat_map(|row| &row.cells);
            let row_bytes =
                cells.map(|cell| cell.value.len() + CELL_OVERHEAD_BYTES).sum::<usize>().checked_div(page.rows.len());
            let fitting = row_bytes.and_then(|bytes| scan.max_bytes.checked_div(bytes));
            let most = (scan.max_rows * 4).min(MAX_PAGE_ROWS);
            let max_rows = fitting.map_or(scan.max_rows, |rows| rows.clamp(1, most as usize) as u32);
            self.scan = page.next.map(|start| Scan { start, max_rows, ..scan });
            if !page.rows.is_empty() {
                return Ok(Some(page.rows));
            }
        }
        Ok(None)
    }
}
