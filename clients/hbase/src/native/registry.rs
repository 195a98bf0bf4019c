//! ZooKeeper, which knows where the master and `hbase:meta` are.

use bytes::Bytes;
use prost::Message;
use tokio::{sync::Mutex, time::Instant};

use super::{
    proto,
    zookeeper::{Fault, Session},
};
use crate::{Error, ErrorKind, Result, Security, ZooKeeperLogin};

/// A cluster's ZooKeeper ensemble.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Quorum {
    /// Each as `host:port`.
    pub servers: Vec<String>,
    /// The cluster's znode, such as `/hbase`.
    pub parent: String,
    pub security: Security,
}

/// Addresses are `host:port`, and absent while no server has the role.
#[derive(Debug, Clone)]
pub(super) struct Entries {
    pub(super) master: Option<String>,
    pub(super) meta: Option<String>,
    pub(super) cluster_id: Option<String>,
}

pub(super) struct Registry {
    quorum: Quorum,
    /// The result of the last look-up, and when it ended.
    last: Mutex<Option<(Instant, Result<Entries>)>>,
}

impl Registry {
    pub(super) fn new(quorum: Quorum) -> Self {
        Self { quorum, last: Mutex::default() }
    }

    /// Reads the entries, or returns the cached ones. Concurrent callers share one look-up, even if it fails.
    pub(super) async fn entries(&self) -> Result<Entries> {
        let asked = Instant::now();
        let mut last = self.last.lock().await;
        match &*last {
            Some((ended, entries)) if entries.is_ok() || *ended >= asked => entries.clone(),
            _ => {
                let entries = look_up(&self.quorum).await;
                *last = Some((Instant::now(), entries.clone()));
                entries
            }
        }
    }

    /// Drops the cached entries after one has turned out to be wrong. A look-up that is under way is recent enough.
    pub(super) fn invalidate(&self) {
        if let Ok(mut last) = self.last.try_lock() {
            *last = None;
        }
    }
}

async fn look_up(quorum: &Quorum) -> Result<Entries> {
    let servers = quorum.servers.join(",");
    let parent = &quorum.parent;
    let login = quorum.security.zookeeper.as_ref();
    // HBase lets everybody read these znodes, so many secured clusters need no login here.
    let mut outcome = read(quorum, login.filter(|login| login.is_required)).await;
    if matches!(outcome, Err(Fault::Denied)) && login.is_some_and(|login| !login.is_required) {
        outcome = read(quorum, login).await;
    }
    let down = |message| Error::new(ErrorKind::Down, message);
    let error = match outcome {
        Ok(Some(entries)) => return Ok(entries),
        Ok(None) => {
            let cause = "HBase has not started, or its `zookeeper.znode.parent` is another";
            return Err(down(format!("ZooKeeper at {servers} has no znode {parent}: {cause}")));
        }
        Err(Fault::Unreachable(cause)) => {
            return Err(down(format!("cannot reach HBase's ZooKeeper at {servers}: {cause}")));
        }
        Err(Fault::Denied) if login.is_some() => {
            Error::refused(format!("this user may not read the znodes of {parent}"))
        }
        Err(Fault::Denied) => Error::refused("it demands a login; give the sink Kerberos settings"),
        Err(Fault::Other(error)) => error,
    };
    Err(error.context(format_args!("HBase's ZooKeeper at {servers}")))
}

/// `None` if the parent is missing.
async fn read(quorum: &Quorum, login: Option<&ZooKeeperLogin>) -> Result<Option<Entries>, Fault> {
    let mut session = Session::open(&quorum.servers).await?;
    if let Some(login) = login {
        session.log_in(login).await?;
    }
    let child = |name: &str| format!("{}/{name}", quorum.parent.trim_end_matches('/'));
    let server = |data: Option<Bytes>| {
        decode::<proto::ServerZnode>(&data?).map(|znode| format!("{}:{}", znode.server.host, znode.server.port))
    };
    let has_parent = session.read(&quorum.parent).await?.is_some();
    let entries = Entries {
        master: server(session.read(&child("master")).await?),
        meta: server(session.read(&child("meta-region-server")).await?),
        cluster_id: session.read(&child("hbaseid")).await?.and_then(|data| Some(decode::<proto::ClusterId>(&data)?.id)),
    };
    session.close().await;
    Ok(has_parent.then_some(entries))
}

/// A znode holds 0xff, a length, as many bytes that name the writer, `PBUF`, and the message.
fn decode<M: Message + Default>(data: &[u8]) -> Option<M> {
    let (length, rest) = data.strip_prefix(&[0xff])?.split_first_chunk()?;
    M::decode(rest.get(u32::from_be_bytes(*length) as usize..)?.strip_prefix(b"PBUF")?).ok()
}
