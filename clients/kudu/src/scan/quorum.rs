//! Confirms with a majority of a tablet's replicas that one of them holds every write before a snapshot.
//!
//! Kudu has no leader leases (KUDU-1188). A leader that is cut off serves snapshots by its own clock, without the
//! writes that its successor has taken. But a majority has elected that successor. So among any majority that can serve
//! the snapshot there is a replica that has those writes, and its last committed operation is a later one.

use futures::{StreamExt, stream::FuturesUnordered};

use super::request::{AT_SNAPSHOT, READ_YOUR_WRITES};
use crate::{
    Column, ErrorKind, Table, Timestamp,
    attempts::{self, Attempts},
    error::Fault,
    proto,
    rpc::{Address, Call},
};

pub(super) struct Quorum<'a> {
    pub(super) table: &'a Table,
    pub(super) attempts: &'a Attempts<'a>,
    pub(super) snapshot: Timestamp,
}

impl Quorum<'_> {
    /// Fails if the replica on `server` may lack a write before the snapshot.
    pub(super) async fn confirm(&self, server: &Address) -> Result<(), Fault> {
        let replicas = self.attempts.replicas();
        // With this replica, they are a majority.
        let mut needed = replicas.len() / 2;
        if needed == 0 {
            return Ok(());
        }
        let own = self.last_commit(server).await?;
        // Operations are committed in the order of their timestamps.
        if own >= self.snapshot {
            return Ok(());
        }
        let others = replicas.iter().filter(|other| *other != server);
        let mut answers: FuturesUnordered<_> = others.map(|other| self.last_commit(other)).collect();
        let mut cause = String::new();
        while needed > 0 {
            match answers.next().await {
                Some(Ok(theirs)) if theirs <= own => needed -= 1,
                Some(Ok(_)) => return Err(Fault::Elsewhere(format!("{server}: its replica is behind another"))),
                Some(Err(fault)) => cause = fault.into_error().to_string(),
                // The replicas may have moved, and this fault makes the next attempt ask the masters.
                None => {
                    return Err(Fault::Elsewhere(format!("no majority of its replicas can serve the scan: {cause}")));
                }
            }
        }
        Ok(())
    }

    /// Waits until a replica can serve the snapshot, and returns the time of the last operation that it has committed.
    async fn last_commit(&self, server: &Address) -> Result<Timestamp, Fault> {
        self.probe(server, AT_SNAPSHOT, Some(self.snapshot)).await?;
        // This mode reads at the time of the last commit, which on an idle tablet can be older than its history.
        match self.probe(server, READ_YOUR_WRITES, None).await {
            Err(Fault::Final(error)) if error.kind() == ErrorKind::HistoryExpired => Ok(Timestamp::default()),
            probed => probed,
        }
    }

    /// Asks for the checksum of a few rows, and returns the time at which the server has read it.
    async fn probe(&self, server: &Address, read_mode: i32, at: Option<Timestamp>) -> Result<Timestamp, Fault> {
        let new_scan = proto::NewScan {
            tablet_id: self.attempts.tablet_id(),
            // With a limit of 0, the server answers without looking at the time.
            limit: Some(1),
            columns: self.table.definition().key().iter().map(Column::projected).collect(),
            read_mode: Some(read_mode),
            timestamp: at.map(|at| at.0),
            caches_blocks: Some(false),
            token: self.attempts.token(),
            ..Default::default()
        };
        // A checksum ignores the limit on rows. The smallest batch ends it after one block, and 0 would leave it open.
        let call = Call::to_tablet_server("Checksum", &proto::Checksum { new_scan, batch_bytes: 1, closes: true });
        let checksummed: proto::Checksummed = self.attempts.send(server, call).await?.decode()?;
        attempts::check(&checksummed.error)?;
        Ok(Timestamp(checksummed.timestamp()))
    }
}
