//! Notices lost deletes where the servers' flags cannot be read.
//!
//! A server that discards deleted rows too early also loses them from its older snapshots. So the rows at a window's
//! end are counted before any is read, and once more after the next window has been read.

use anabranch_api::Error;
use anabranch_client_kudu as kudu;
use anabranch_client_kudu::{ErrorKind, Table, Timestamp};
use futures::future::try_join_all;

use crate::{checkpoint::RowCounts, error::RESYNC, known_bugs::COLLECTS_DELETED, shared_read::SharedRead};

impl RowCounts {
    pub(crate) async fn take(shared: &SharedRead, table: &Table, at: Timestamp) -> kudu::Result<Self> {
        let count = |(index, tablet): (usize, &kudu::Tablet)| {
            let id = tablet.id.clone();
            async move {
                let _permit = shared.scans.acquire().await;
                match table.count(index, at, shared.options).await {
                    Err(error) if error.kind() == ErrorKind::TabletGone => Ok(None),
                    rows => rows.map(|rows| Some((id, rows))),
                }
            }
        };
        let counts = try_join_all(table.tablets().iter().enumerate().map(count)).await?;
        Ok(Self { at: at.0, rows: counts.into_iter().flatten().collect() })
    }

    /// Returns an error if a later count of the same snapshot differs.
    pub(crate) fn contradiction(&self, later: &Self, table: &Table) -> Option<Error> {
        let differs = |(tablet, then)| Some((tablet, then, later.rows.get(tablet).filter(|&now| now != then)?));
        let (tablet, then, now) = self.rows.iter().find_map(differs)?;
        let error = Error::failed(format!(
            "a snapshot of tablet {tablet} of the Kudu table `{}` had {then} rows and now has {now}, so its diff scan \
             lacks changes",
            table.name()
        ));
        Some(error.with_hint(format!("give the tablet servers --{COLLECTS_DELETED}=false; then {RESYNC}")))
    }
}
