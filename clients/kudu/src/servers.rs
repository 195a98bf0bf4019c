//! The versions, start times and flags of a table's tablet servers.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    time::Duration,
};

use anabranch_client_common::lock;
use tokio::time::Instant;

use crate::{
    Client, Result, Table,
    error::Fault,
    proto,
    rpc::{Address, Call},
};

const FLAGS_LIMIT: Duration = Duration::from_secs(5);

/// Major, minor and patch.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32, pub u32);

/// A tablet server, which is displayed as its address.
#[derive(Debug, Clone)]
pub struct TabletServer {
    address: Address,
    /// `None` if its build has a name that is no version.
    pub version: Option<Version>,
    /// By its own clock, in seconds since 1970.
    pub started_at: u64,
}

impl Table {
    /// The servers that hold a replica of the table, as they last registered with the master.
    pub async fn servers(&self) -> Result<Vec<TabletServer>> {
        let listed: proto::TabletServers =
            self.0.client.ask_master(Call::to_master("ListTabletServers", &proto::Empty {})).await?;
        let replicas = lock(&self.0.replicas);
        let addresses: HashMap<_, _> = replicas.values().flatten().map(|at| (&at.server_id, &at.address)).collect();
        let describe = |server: proto::ListedServer| {
            let address = (*addresses.get(&server.instance.id)?).clone();
            let registration = server.registration?;
            let version = Version::parse(registration.version());
            Some(TabletServer { address, version, started_at: registration.started_at() })
        };
        Ok(listed.servers.into_iter().filter_map(describe).collect())
    }
}

impl Client {
    /// Reads some of a server's flags, in a single attempt. A server shows them only to a superuser.
    pub async fn flags_of(&self, server: &TabletServer, names: &[&str]) -> Result<BTreeMap<String, String>> {
        let request = proto::GetFlags { names: names.iter().map(|&name| name.into()).collect() };
        let call = Call::to_any_server("GetFlags", &request);
        let reply = self.0.pool.call(&server.address, call, Instant::now() + FLAGS_LIMIT).await;
        let proto::Flags { flags } = reply.and_then(|reply| reply.decode()).map_err(Fault::into_error)?;
        Ok(flags.iter().map(|flag| (flag.name().into(), flag.value().into())).collect())
    }
}

impl Version {
    /// From a text such as `kudu 1.18.1 (rev 4c1b)`. Vendors add numbers and words of their own to the three.
    fn parse(text: &str) -> Option<Self> {
        let mut numbers = text.strip_prefix("kudu ")?.split(|c: char| !c.is_ascii_digit());
        let mut next = || numbers.next()?.parse().ok();
        Some(Self(next()?, next()?, next()?))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.0, self.1, self.2)
    }
}

impl fmt::Display for TabletServer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_read_whatever_follows_it() {
        for (text, expected) in [
            ("kudu 1.18.1 (rev 4c1b)", Some(Version(1, 18, 1))),
            ("kudu 1.19.0-SNAPSHOT (rev 4c1b)", Some(Version(1, 19, 0))),
            ("kudu 1.15.0.7.1.8.0-801 (rev 4c1b)", Some(Version(1, 15, 0))),
            ("kudu nightly", None),
            ("", None),
        ] {
            assert_eq!(Version::parse(text), expected, "{text}");
        }
    }
}
