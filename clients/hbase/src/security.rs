//! How a client and a secured cluster prove to each other who they are.

use anabranch_client_kerberos::{Credentials, Protection, Service};

use crate::{Error, ErrorKind};

/// A Kerberos login at one kind of server.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Kerberos {
    pub credentials: Credentials,
    /// The server's principal, in which `_HOST` stands for its host.
    pub principal: String,
    /// In the order of preference. A server that offers none of them is refused.
    pub protections: Vec<Protection>,
}

/// The logins for native RPC.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Default)]
pub struct Security {
    /// `None` is for simple authentication.
    pub master: Option<Kerberos>,
    pub region_servers: Option<Kerberos>,
    pub zookeeper: Option<ZooKeeperLogin>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct ZooKeeperLogin {
    pub credentials: Credentials,
    /// `None` for `zookeeper` at the canonical name of each host.
    pub principal: Option<String>,
    /// Whether to log in at once. Otherwise the client logs in only after ZooKeeper has refused it.
    pub is_required: bool,
}

impl Kerberos {
    pub(crate) fn service(&self, address: &str) -> Service {
        Service::principal(&self.principal, host_of(address))
    }
}

pub(crate) fn host_of(address: &str) -> &str {
    address.rsplit_once(':').map_or(address, |(host, _)| host).trim_matches(['[', ']'])
}

impl From<anabranch_client_kerberos::Error> for Error {
    fn from(error: anabranch_client_kerberos::Error) -> Self {
        Self::new(if error.is_outage() { ErrorKind::Down } else { ErrorKind::Refused }, error.to_string())
    }
}
