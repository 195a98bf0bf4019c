//! Where each table's regions are: read from `hbase:meta`, and kept until a server says otherwise.

use std::{
    collections::HashMap,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
};

use anabranch_client_common::lock;
use bytes::Bytes;
use prost::Message;

use super::{NativeClient, proto};
use crate::{Column, Error, Result, Row, TableName};

const META_REGION: &[u8] = b"hbase:meta,,1";
const META_PAGE_ROWS: u32 = 2000;

pub(super) struct Region {
    pub(super) name: Bytes,
    id: u64,
    start: Bytes,
    /// Empty for the last region.
    pub(super) end: Bytes,
    /// `None` while the region is moving to another server.
    server: Option<String>,
}

/// One table's regions, by their first keys. There may be holes while one splits.
pub(super) struct Regions {
    list: Vec<Region>,
    is_stale: AtomicBool,
}

impl Regions {
    /// The region of a key, and its server.
    pub(super) fn find(&self, key: &[u8]) -> Result<(&Region, &str)> {
        let region = self.list[..self.list.partition_point(|region| *region.start <= *key)].last();
        let region = region.filter(|region| region.end.is_empty() || *key < *region.end);
        region.and_then(|region| Some((region, region.server.as_deref()?))).ok_or_else(unassigned)
    }

    /// Fails unless every possible key is in a region that has a server.
    pub(super) fn check_assigned(&self) -> Result<()> {
        let mut starts = std::iter::once(&[][..]).chain(self.list.iter().map(|region| &*region.end));
        starts.try_for_each(|start| self.find(start).map(drop))
    }

    pub(super) fn ids(&self) -> Vec<u64> {
        self.list.iter().map(|region| region.id).collect()
    }

    /// Makes the next caller read the regions from `hbase:meta` again.
    pub(super) fn invalidate(&self) {
        self.is_stale.store(true, Ordering::Relaxed);
    }
}

fn unassigned() -> Error {
    Error::transient("a region of the table has no server")
}

/// The lock of a table is held while its regions are read, so that one caller reads them for all.
pub(super) type RegionCache = Mutex<HashMap<TableName, Arc<tokio::sync::Mutex<Option<Arc<Regions>>>>>>;

impl NativeClient {
    pub(super) async fn regions(&self, table: &TableName) -> Result<Arc<Regions>> {
        let slot = lock(&self.regions).entry(table.clone()).or_default().clone();
        let mut slot = slot.lock().await;
        if let Some(regions) = slot.as_ref().filter(|regions| !regions.is_stale.load(Ordering::Relaxed)) {
            return Ok(regions.clone());
        }
        Ok(slot.insert(Arc::new(self.read_regions(table).await?)).clone())
    }

    pub(super) async fn fresh_regions(&self, table: &TableName) -> Result<Arc<Regions>> {
        lock(&self.regions).remove(table);
        self.regions(table).await
    }

    async fn read_regions(&self, table: &TableName) -> Result<Regions> {
        let rows = self.meta_rows(table).await.inspect_err(|_| self.registry.invalidate())?;
        if rows.is_empty() {
            return Err(Error::no_table(table));
        }
        // From HBase 2.0 on, a row with the bare table name holds the table's state. A region server cannot tell a
        // disabled table from a missing one.
        let state = rows[0].cell(&Column::new("table", Some("state")));
        let state = state.and_then(|cell| proto::TableState::decode(cell.value.clone()).ok());
        if state.is_some_and(|state| state.state == proto::TABLE_DISABLED) {
            return Err(Error::disabled(table));
        }
        let [info, server] = ["regioninfo", "server"].map(|name| Column::new("info", Some(name)));
        let region = |row: &Row| {
            let info = proto::RegionInfo::decode(row.cell(&info)?.value.strip_prefix(b"PBUF")?).ok()?;
            let server = row.cell(&server).filter(|cell| !cell.value.is_empty());
            (!info.is_offline && !info.is_split).then(|| Region {
                name: Bytes::copy_from_slice(&row.key),
                id: info.id,
                start: info.start_key,
                end: info.end_key,
                server: server.map(|cell| String::from_utf8_lossy(&cell.value).into_owned()),
            })
        };
        Ok(Regions { list: rows.iter().filter_map(region).collect(), is_stale: AtomicBool::new(false) })
    }

    async fn meta_rows(&self, table: &TableName) -> Result<Vec<Row>> {
        let server = self.registry.entries().await?.meta.ok_or_else(|| Error::transient("hbase:meta has no server"))?;
        // `hbase:meta` sorts by the part of a key before the first comma, and a space sorts before every character that
        // a table's name may hold. So the scan ends right after this table's rows.
        let first = Bytes::from(table.to_string());
        let stop_row = Bytes::from(format!("{table} ,,"));
        let mut rows: Vec<Row> = Vec::new();
        loop {
            // Each page starts with the last row of the one before, because the successor of a key is hard to compute
            // in the order of `hbase:meta`.
            let last = rows.last().map(|row| row.key.clone());
            let start_row = last.clone().unwrap_or_else(|| first.clone());
            let scan = proto::Scan { start_row, stop_row: stop_row.clone(), cache_blocks: true, ..Default::default() };
            let page = self.servers.scan(&server, META_REGION.into(), scan, META_PAGE_ROWS).await?;
            let known = rows.len();
            rows.extend(page.into_iter().filter(|row| Some(&row.key) != last.as_ref()));
            if rows.len() == known {
                return Ok(rows);
            }
        }
    }
}
