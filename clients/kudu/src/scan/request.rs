//! The call that opens a scanner.

use bytes::Bytes;

use super::{Scan, ScanOptions};
use crate::{Column, Error, Result, Table, attempts::Attempts, proto, rpc::Call};

pub(super) const AT_SNAPSHOT: i32 = 2;
pub(super) const READ_YOUR_WRITES: i32 = 3;
const UNORDERED: i32 = 1;
const ORDERED: i32 = 2;
const COLUMNAR_FORMAT: u64 = 2;
const PREDICATES_FEATURE: u32 = 1;
const COLUMNAR_FEATURE: u32 = 5;
const IS_DELETED_TYPE: i32 = 18;

pub(super) fn open(table: &Table, scan: &Scan, options: &ScanOptions, attempts: &Attempts<'_>) -> Result<Call> {
    let project = |&index: &usize| table.definition().columns.get(index).map(Column::projected);
    let columns: Option<Vec<_>> = scan.columns.iter().map(project).collect();
    let mut columns = columns.ok_or_else(|| Error::invalid("the table has no such column"))?;
    if scan.since.is_some() {
        let mut name = String::from("is_deleted");
        while table.definition().column(&name).is_some() {
            name.push('_');
        }
        let read_default = Some(Bytes::from_static(&[0]));
        columns.push(proto::ColumnSchema { name, data_type: IS_DELETED_TYPE, read_default, ..Default::default() });
    }
    let new_scan = proto::NewScan {
        tablet_id: attempts.tablet_id(),
        limit: None,
        columns,
        read_mode: Some(AT_SNAPSHOT),
        order_mode: Some(if scan.is_unordered { UNORDERED } else { ORDERED }),
        timestamp: Some(scan.at.0),
        start_timestamp: scan.since.map(|since| since.0),
        propagated_timestamp: table.0.client.latest_write(),
        // The server takes only one of the two.
        start_key: scan.start.clone().filter(|_| scan.after.is_none()),
        last_key: scan.after.clone(),
        stop_key: scan.stop.clone(),
        // A bulk read would push the application's own blocks out of the cache.
        caches_blocks: Some(!scan.predicates.is_empty()),
        predicates: scan.predicates.clone(),
        format_flags: Some(COLUMNAR_FORMAT),
        token: attempts.token(),
    };
    let request = proto::Scan {
        new_scan: Some(new_scan),
        sequence: Some(0),
        batch_bytes: Some(options.batch_bytes.max(1)),
        ..Default::default()
    };
    Ok(Call::to_tablet_server("Scan", &request).requiring([PREDICATES_FEATURE, COLUMNAR_FEATURE]))
}
