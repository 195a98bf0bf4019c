//! Picks a tablet's replica for each attempt at a call, and reacts to how the last one failed.

use std::time::Duration;

use anabranch_client_backoff::Backoff;
use anabranch_client_common::lock;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout_at;

use crate::{
    Error, ErrorKind, Result, Table,
    error::Fault,
    locations::Replica,
    proto::{self, status},
    rpc::{Address, Call, Reply},
};

/// For this long after an outage, a server is the last choice for scans.
const AVOID_AFTER_OUTAGE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum ReplicaSelection {
    /// One on this machine, else one in this machine's location, else any.
    #[default]
    ClosestReplica,
    /// The leader.
    LeaderOnly,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Read(ReplicaSelection),
    /// Followers refuse a write, so trying them finds a new leader even while the masters are away.
    Write,
}

pub(crate) struct Attempts<'a> {
    table: &'a Table,
    tablet_id: &'a str,
    purpose: Purpose,
    backoff: Backoff,
    avoided: Vec<Address>,
    cause: String,
}

impl<'a> Attempts<'a> {
    pub(crate) fn new(table: &'a Table, tablet: usize, purpose: Purpose, limit: Duration) -> Result<Self> {
        let tablet = table.tablets().get(tablet).ok_or_else(|| Error::invalid("the table has no such tablet"))?;
        let cause = "no replica is available".into();
        Ok(Self {
            table,
            tablet_id: &tablet.id,
            purpose,
            backoff: Backoff::for_call(limit),
            avoided: Vec::new(),
            cause,
        })
    }

    pub(crate) fn tablet_id(&self) -> String {
        self.tablet_id.into()
    }

    pub(crate) fn token(&self) -> Option<proto::SignedToken> {
        lock(&self.table.0.token).clone()
    }

    /// The servers of all of the tablet's voting replicas.
    pub(crate) fn replicas(&self) -> Vec<Address> {
        let replicas = lock(&self.table.0.replicas);
        replicas.get(self.tablet_id).into_iter().flatten().map(|replica| replica.address.clone()).collect()
    }

    /// The server for the next attempt. Fails when the time is up.
    pub(crate) async fn server(&mut self) -> Result<Address> {
        loop {
            if self.backoff.has_expired() {
                return Err(self.error(ErrorKind::Unavailable, &format!("timed out: {}", self.cause)));
            }
            if let Some(address) = self.choose()? {
                return Ok(address);
            }
            self.backoff.pause().await;
            self.avoided.clear();
            self.with_masters(self.table.refresh_locations()).await?;
        }
    }

    pub(crate) async fn send(&self, server: &Address, call: Call) -> Result<Reply, Fault> {
        self.table.0.client.0.pool.call(server, call, self.backoff.deadline()).await
    }

    /// Prepares the next attempt, or returns the error that rules one out.
    pub(crate) async fn failed(&mut self, server: Address, fault: Fault) -> Result<()> {
        match fault {
            Fault::Final(error) => return Err(self.error(error.kind(), &error.to_string())),
            Fault::Busy(cause) => {
                self.cause = cause;
                // A follower that lags says that it is busy.
                self.avoided
                    .extend((self.purpose == Purpose::Read(ReplicaSelection::ClosestReplica)).then_some(server));
                self.backoff.pause().await;
            }
            Fault::Elsewhere(cause) => {
                self.cause = cause;
                self.avoided.push(server);
            }
            Fault::TokenExpired(cause) => {
                self.cause = cause;
                self.backoff.pause().await;
                self.with_masters(self.table.refresh_token()).await?;
            }
        }
        Ok(())
    }

    /// Remembers the server that accepted a write as the tablet's leader.
    pub(crate) fn found_leader(&self, server: &Address) {
        for replica in lock(&self.table.0.replicas).get_mut(self.tablet_id).into_iter().flatten() {
            replica.is_leader = replica.address == *server;
        }
    }

    fn choose(&self) -> Result<Option<Address>> {
        let replicas = lock(&self.table.0.replicas);
        let gone = || self.error(ErrorKind::TabletGone, "it has been replaced, or its range dropped");
        let left =
            replicas.get(self.tablet_id).ok_or_else(gone)?.iter().filter(|at| !self.avoided.contains(&at.address));
        let had_outage = |replica: &Replica| {
            self.table.0.client.0.pool.last_outage(&replica.address).is_some_and(|at| at.elapsed() < AVOID_AFTER_OUTAGE)
        };
        let chosen = match self.purpose {
            Purpose::Write => left.min_by_key(|replica| !replica.is_leader),
            Purpose::Read(ReplicaSelection::LeaderOnly) => left.into_iter().find(|replica| replica.is_leader),
            Purpose::Read(ReplicaSelection::ClosestReplica) => left.min_by_key(|at| (had_outage(at), at.distance)),
        };
        Ok(chosen.map(|replica| replica.address.clone()))
    }

    /// Runs a refresh, and ignores an outage of the masters, since the cached locations or token may still work.
    async fn with_masters(&self, refresh: impl Future<Output = Result<()>>) -> Result<()> {
        match timeout_at(self.backoff.deadline(), refresh).await {
            Ok(Err(error)) if error.kind() != ErrorKind::Unavailable => {
                Err(self.error(error.kind(), &error.to_string()))
            }
            _ => Ok(()),
        }
    }

    fn error(&self, kind: ErrorKind, cause: &str) -> Error {
        Error::new(kind, format!("Kudu table `{}`, tablet {}: {cause}", self.table.name(), self.tablet_id))
    }
}

/// Classifies a tablet server's error by what the client should do next.
pub(crate) fn check(error: &Option<proto::Failure>) -> Result<(), Fault> {
    const INVALID_SCHEMA: i32 = 2;
    const MISMATCHED_SCHEMA: i32 = 5;
    const TABLET_NOT_FOUND: i32 = 6;
    const SCANNER_EXPIRED: i32 = 7;
    const TABLET_NOT_RUNNING: i32 = 12;
    const INVALID_SNAPSHOT: i32 = 13;
    const INVALID_SEQUENCE: i32 = 14;
    const NOT_THE_LEADER: i32 = 15;
    const TABLET_FAILED: i32 = 20;
    const TRANSACTION_STATE: i32 = 22;
    const LOCKED_ABORT: i32 = 24;
    const LOCKED_RETRY: i32 = 25;
    let Some(proto::Failure { code, status }) = error else { return Ok(()) };
    let cause = status.text();
    let kind = match (*code, status.code) {
        (INVALID_SCHEMA | MISMATCHED_SCHEMA, _) => ErrorKind::SchemaChanged,
        (INVALID_SNAPSHOT, _) if cause.contains("ancient history mark") => ErrorKind::HistoryExpired,
        (TRANSACTION_STATE | LOCKED_ABORT, _) => ErrorKind::Unavailable,
        (TABLET_NOT_FOUND | TABLET_NOT_RUNNING | NOT_THE_LEADER | TABLET_FAILED, _)
        | (_, status::ILLEGAL_STATE | status::ABORTED | status::TIMED_OUT) => return Err(Fault::Elsewhere(cause)),
        (SCANNER_EXPIRED | INVALID_SEQUENCE | LOCKED_RETRY, _) | (_, status::SERVICE_UNAVAILABLE) => {
            return Err(Fault::Busy(cause));
        }
        (_, status::NOT_AUTHORIZED) => ErrorKind::Denied,
        _ => ErrorKind::Invalid,
    };
    Err(Fault::Final(Error::new(kind, cause)))
}
