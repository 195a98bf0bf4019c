//! Finds the leading master, and asks it.

use std::{
    net::{IpAddr, UdpSocket},
    sync::Arc,
    time::Duration,
};

use anabranch_client_backoff::Backoff;
use futures::{StreamExt, stream::FuturesUnordered};
use prost::Message;
use tokio::time::Instant;

use crate::{
    Client, Error, ErrorKind, Result,
    client::LeaderInfo,
    error::Fault,
    proto::{self, LEADER, status},
    rpc::{Address, Call, Reply},
};

/// The time limit for one call to the masters, including its retries.
pub(crate) const MASTER_LIMIT: Duration = Duration::from_secs(30);
/// The time limit for one attempt. It is shorter, so that a leader that hangs leaves time to find its successor.
const ATTEMPT_LIMIT: Duration = Duration::from_secs(10);
const CONNECT_FEATURE: u32 = 3;

impl Client {
    /// Calls the leading master, for a reply whose first field is a master's error.
    pub(crate) async fn ask_master<M: Message + Default>(&self, call: Call) -> Result<M> {
        self.ask_leader(call, read_reply).await
    }

    pub(crate) async fn ask_leader<T>(&self, call: Call, read: impl Fn(&Reply) -> Result<T, Fault>) -> Result<T> {
        let mut backoff = Backoff::for_call(MASTER_LIMIT);
        loop {
            let leader = self.leader().await?;
            let deadline = backoff.deadline().min(Instant::now() + ATTEMPT_LIMIT);
            let reply = self.0.pool.call(&leader.address, call.clone(), deadline).await;
            let fault = match reply.and_then(|reply| read(&reply)) {
                Ok(answer) => return Ok(answer),
                Err(Fault::Final(error)) => return Err(error),
                Err(fault) => fault,
            };
            if matches!(fault, Fault::Elsewhere(_)) {
                self.0.leader.lock().await.known.take_if(|known| Arc::ptr_eq(known, &leader));
            }
            if !backoff.pause().await {
                return Err(fault.into_error());
            }
        }
    }

    pub(crate) async fn leader(&self) -> Result<Arc<LeaderInfo>> {
        let asked = Instant::now();
        let mut leader = self.0.leader.lock().await;
        if self.0.pool.identity.wants_token() {
            leader.known = None;
        }
        if let Some(known) = &leader.known {
            return Ok(known.clone());
        }
        if let Some((_, error)) = leader.last_failure.as_ref().filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        let found = self.find_leader().await;
        let (address, reply) =
            found.inspect_err(|error| leader.last_failure = Some((Instant::now(), error.clone())))?;
        if reply.masters.len() > self.0.pool.masters.len() && !std::mem::replace(&mut leader.has_warned, true) {
            let given = self.masters();
            let all = names(&reply.masters);
            tracing::warn!("Kudu has the masters {all}, but only {given} can take over for this job; list them all");
        }
        self.0.pool.identity.adopt_token(&reply);
        let cluster_id = reply.cluster_id().into();
        let client_location = reply.client_location().into();
        Ok(leader.known.insert(Arc::new(LeaderInfo { address, cluster_id, client_location })).clone())
    }

    /// Waits out an election, but fails at once if no master can be reached.
    async fn find_leader(&self) -> Result<(Address, proto::Connected)> {
        let mut backoff = Backoff::for_call(MASTER_LIMIT);
        loop {
            let deadline = backoff.deadline().min(Instant::now() + ATTEMPT_LIMIT);
            let ask = |address| async move {
                let call = Call::to_master("ConnectToMaster", &proto::Empty {}).requiring([CONNECT_FEATURE]);
                (address, self.0.pool.call(address, call, deadline).await)
            };
            let mut replies: FuturesUnordered<_> = self.0.pool.masters.iter().map(ask).collect();
            let mut causes = Vec::new();
            let mut is_any_up = false;
            let mut refusal = None;
            while let Some((address, reply)) = replies.next().await {
                is_any_up |= matches!(reply, Ok(_) | Err(Fault::Busy(_)));
                match reply.and_then(|reply| read_reply::<proto::Connected>(&reply)) {
                    Ok(reply) if reply.role == Some(LEADER) => return Ok((address.clone(), reply)),
                    Ok(reply) => causes.push(format!("{address} is a follower among {}", names(&reply.masters))),
                    Err(Fault::Final(error)) => refusal = Some(error),
                    Err(fault) => causes.push(fault.into_error().to_string()),
                }
            }
            if !is_any_up || !backoff.pause().await {
                causes.sort();
                let what = if is_any_up { "no Kudu master is the leader" } else { "cannot reach a Kudu master" };
                return Err(refusal.unwrap_or_else(|| Error::unavailable(format!("{what}: {}", causes.join("; ")))));
            }
        }
    }
}

fn names(addresses: &[proto::HostPort]) -> String {
    addresses.iter().map(|address| Address::from(address).to_string()).collect::<Vec<_>>().join(",")
}

fn read_reply<M: Message + Default>(reply: &Reply) -> Result<M, Fault> {
    const TABLE_NOT_FOUND: i32 = 3;
    const TABLE_ALREADY_PRESENT: i32 = 4;
    const NOT_INITIALIZED: i32 = 6;
    const NOT_THE_LEADER: i32 = 7;
    const TABLET_NOT_RUNNING: i32 = 9;
    let Some(proto::Failure { code, status }) = reply.decode::<proto::MasterReply>()?.error else {
        return reply.decode();
    };
    let kind = match (code, status.code) {
        (NOT_INITIALIZED | NOT_THE_LEADER, _) => return Err(Fault::Elsewhere(status.text())),
        (TABLET_NOT_RUNNING, _) | (_, status::SERVICE_UNAVAILABLE) => return Err(Fault::Busy(status.text())),
        (TABLE_NOT_FOUND, _) => ErrorKind::TableNotFound,
        (TABLE_ALREADY_PRESENT, _) => ErrorKind::TableExists,
        (_, status::NOT_AUTHORIZED) => ErrorKind::Denied,
        _ => ErrorKind::Invalid,
    };
    Err(Fault::Final(Error::new(kind, status.text())))
}

/// Whether a server's host is this machine. Only an address of our own can be bound, and binding sends nothing.
pub(crate) async fn is_local(host: &str) -> bool {
    let is_ours = |ip: IpAddr| ip.is_loopback() || UdpSocket::bind((ip, 0)).is_ok();
    let resolved = tokio::time::timeout(Duration::from_secs(1), tokio::net::lookup_host((host, 0))).await;
    resolved.ok().and_then(Result::ok).is_some_and(|mut found| found.any(|address| is_ours(address.ip())))
}
