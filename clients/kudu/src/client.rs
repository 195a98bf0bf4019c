//! The handle to one cluster.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use tokio::time::Instant;

use crate::{
    Error, Result, Security, Timestamp, proto,
    rpc::{Address, Call, Pool, master_address},
};

/// A client of one Kudu cluster. Clones share their connections.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Cluster>);

pub(crate) struct Cluster {
    pub(crate) pool: Pool,
    pub(crate) leader: tokio::sync::Mutex<Leader>,
    latest_write: AtomicU64,
}

/// What is known of the leading master.
#[derive(Default)]
pub(crate) struct Leader {
    pub(crate) known: Option<Arc<LeaderInfo>>,
    /// The last failed search, and when it ended. Callers that were waiting for it get the same error.
    pub(crate) last_failure: Option<(Instant, Error)>,
    pub(crate) has_warned: bool,
}

pub(crate) struct LeaderInfo {
    pub(crate) address: Address,
    pub(crate) cluster_id: String,
    /// The location that the master assigns to this client, such as a rack. Empty if the cluster assigns none.
    pub(crate) client_location: String,
}

impl Client {
    /// Does no I/O. Each entry is `host` or `host:port`, or several of those with commas between them.
    pub fn new(masters: &[impl AsRef<str>], security: Security) -> Result<Self> {
        let entries = masters.iter().flat_map(|entry| entry.as_ref().split(','));
        let mut masters = entries.map(|text| master_address(text.trim())).collect::<Result<Vec<_>>>()?;
        masters.sort_by_key(Address::to_string);
        masters.dedup();
        if masters.is_empty() {
            return Err(Error::invalid("name at least one master"));
        }
        Ok(Self(Arc::new(Cluster {
            pool: Pool::new(masters, security),
            leader: Default::default(),
            latest_write: AtomicU64::new(0),
        })))
    }

    /// The masters' addresses, in one order and spelling however they were given.
    pub fn masters(&self) -> String {
        self.0.pool.masters.iter().map(Address::to_string).collect::<Vec<_>>().join(",")
    }

    /// Whether the two have the same masters and the same security settings.
    pub fn is_like(&self, other: &Self) -> bool {
        self.0.pool.masters == other.0.pool.masters && self.0.pool.identity.security == other.0.pool.identity.security
    }

    /// The identity that the cluster got when it was made.
    pub async fn cluster_id(&self) -> Result<String> {
        Ok(self.leader().await?.cluster_id.clone())
    }

    /// The time on the leading master, and later than every write of this client.
    pub async fn now(&self) -> Result<Timestamp> {
        Ok(self.master_clock().await?.max(self.after_writes().unwrap_or_default()))
    }

    pub(crate) async fn master_clock(&self) -> Result<Timestamp> {
        let call = Call::to_any_server("ServerClock", &proto::Empty {});
        let clock: proto::ServerClock = self.ask_leader(call, |reply| reply.decode()).await?;
        clock.timestamp.map(Timestamp).ok_or_else(|| Error::protocol("a clock without a time"))
    }

    /// The first time at which a snapshot holds every write of this client, if it has made any.
    pub fn after_writes(&self) -> Option<Timestamp> {
        self.latest_write().map(|latest| Timestamp(latest.saturating_add(1)))
    }

    pub async fn list_tables(&self) -> Result<Vec<String>> {
        let listed: proto::Tables = self.ask_master(Call::to_master("ListTables", &proto::Empty {})).await?;
        Ok(listed.tables.into_iter().map(|table| table.name).collect())
    }

    /// The timestamp of this client's latest write. Later calls carry it, so that no server's clock stays behind it.
    pub(crate) fn latest_write(&self) -> Option<u64> {
        Some(self.0.latest_write.load(Relaxed)).filter(|&latest| latest != 0)
    }

    pub(crate) fn observe_write(&self, at: Timestamp) {
        self.0.latest_write.fetch_max(at.0, Relaxed);
    }
}
