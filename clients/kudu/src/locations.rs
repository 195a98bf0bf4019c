//! Lists a table's tablets, and the servers that hold them.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;

use crate::{
    Bounds, Client, Error, Result,
    master::is_local,
    proto::{self, LEADER},
    rpc::{Address, Call},
};

const PAGE_TABLETS: u32 = 100;
const BUCKET_BYTES: usize = 4;

pub(crate) struct Location {
    pub(crate) tablet_id: String,
    pub(crate) bounds: Bounds,
    pub(crate) buckets: Vec<i32>,
    pub(crate) replicas: Vec<Replica>,
}

#[derive(Debug, Clone)]
pub(crate) struct Replica {
    pub(crate) server_id: String,
    pub(crate) address: Address,
    pub(crate) is_leader: bool,
    pub(crate) distance: Distance,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Distance {
    SameHost,
    SameLocation,
    Far,
}

/// Why a tablet is no longer in its table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TabletRemoval {
    /// It was dropped together with its range.
    Dropped,
    /// An operator replaced it with an empty tablet.
    Replaced,
    /// The master does not say, as when it is set to forget deleted tablets.
    Unknown,
}

impl Client {
    pub async fn removal_of(&self, tablet_id: &str) -> Result<TabletRemoval> {
        let request = proto::FindTablets { ids: vec![tablet_id.into()] };
        let found: proto::FoundTablets = self.ask_master(Call::to_master("GetTabletLocations", &request)).await?;
        // The reason is only in the text of the master's status message.
        Ok(match found.missing.first().map(|tablet| tablet.status.text()) {
            Some(note) if note.contains("Partition dropped") => TabletRemoval::Dropped,
            Some(note) if note.contains("replaced by") => TabletRemoval::Replaced,
            _ => TabletRemoval::Unknown,
        })
    }

    /// Lists the table's tablets, sorted by range and then by bucket.
    pub(crate) async fn locate(&self, table_id: &str) -> Result<Vec<Location>> {
        let table = proto::TableIdentifier { id: Some(table_id.into()), name: None };
        let here = self.leader().await?.client_location.clone();
        let mut locations = Vec::new();
        let mut seen = HashSet::new();
        let mut start = Bytes::new();
        let mut local_hosts = HashMap::new();
        loop {
            let table = table.clone();
            let limit = Some(PAGE_TABLETS);
            let request = proto::GetLocations { table, start: Some(start.clone()), limit, interns_servers: Some(true) };
            let page: proto::Locations = self.ask_master(Call::to_master("GetTableLocations", &request)).await?;
            let mut servers = Vec::new();
            for server in &page.servers {
                let address = server.addresses.first().ok_or_else(|| Error::protocol("a server without an address"))?;
                if !local_hosts.contains_key(&address.host) {
                    local_hosts.insert(address.host.clone(), is_local(&address.host).await);
                }
                let distance = match local_hosts[&address.host] {
                    true => Distance::SameHost,
                    false if !here.is_empty() && server.location() == here => Distance::SameLocation,
                    false => Distance::Far,
                };
                servers.push(Replica {
                    server_id: server.id.clone(),
                    address: address.into(),
                    is_leader: false,
                    distance,
                });
            }
            // A page may repeat the tablet before a gap, and any page may be short. So the list ends only with a page
            // that has no new tablet.
            let known = locations.len();
            for tablet in page.tablets.into_iter().filter(|tablet| seen.insert(tablet.id.clone())) {
                start = tablet.partition.as_ref().and_then(|partition| partition.end.clone()).unwrap_or_default();
                locations.push(location(tablet, &servers)?);
            }
            if locations.len() == known || start.is_empty() {
                locations.sort_by(|a, b| (&a.bounds, &a.buckets).cmp(&(&b.bounds, &b.buckets)));
                return Ok(locations);
            }
        }
    }
}

fn location(tablet: proto::TabletLocation, servers: &[Replica]) -> Result<Location> {
    let partition = tablet.partition.unwrap_or_default();
    // A partition key is the hash buckets followed by the range key. In an unbounded key, the buckets differ between
    // versions of Kudu and may be truncated.
    let range_part = |key: &[u8]| key.get(BUCKET_BYTES * partition.buckets.len()..).unwrap_or_default().to_vec();
    let bounds = Bounds { lower: range_part(partition.start()), upper: range_part(partition.end()) };
    let replica = |replica: &proto::InternedReplica| {
        Some(Replica { is_leader: replica.role == LEADER, ..servers.get(replica.server as usize)?.clone() })
    };
    let replicas: Option<Vec<_>> = tablet.replicas.iter().map(replica).collect();
    let mut replicas = replicas.ok_or_else(|| Error::protocol("a replica on an unknown server"))?;
    // Spreads scans over replicas that are equally close.
    fastrand::shuffle(&mut replicas);
    Ok(Location { tablet_id: tablet.id, bounds, buckets: partition.buckets, replicas })
}
