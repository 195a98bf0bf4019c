//! Opens a connection to a metastore, and logs in.

use std::time::Duration;

use anabranch_client_common::Address;
use anabranch_client_kerberos::{Credentials, Protection, Service};
use anabranch_client_thrift::{self as thrift, Options, Protocol, Struct, Value};

use crate::{Error, Result, error::Kind};

/// The time limit for connecting and logging in.
const GREETING_LIMIT: Duration = Duration::from_secs(20);
/// The time limit of Hive's own client. Adding a column takes minutes in a table with many partitions.
const CALL_LIMIT: Duration = Duration::from_secs(600);
const OPTIONS: Options = Options { protocol: Protocol::Binary, is_framed: false, max_reply_bytes: 256 << 20 };

/// Where a metastore is, and how to log in to it.
#[derive(Debug, Clone)]
pub struct Endpoint {
    /// In the order in which they are tried.
    pub addresses: Vec<Address>,
    pub kerberos: Option<Kerberos>,
}

#[derive(Debug, Clone)]
pub struct Kerberos {
    pub credentials: Credentials,
    /// The metastore's principal, in which `_HOST` stands for its host.
    pub service: String,
    /// In order of preference.
    pub protections: Vec<Protection>,
}

pub(crate) struct Connection {
    pub(crate) thrift: thrift::Connection,
    pub(crate) address: Address,
    pub(crate) user: String,
}

impl Connection {
    /// Connects to the first address that answers.
    pub(crate) fn open(endpoint: &Endpoint) -> Result<Self> {
        let mut outages = Vec::new();
        for address in &endpoint.addresses {
            let opened = Self::open_one(address, endpoint.kerberos.as_ref());
            match opened.map_err(|error| error.context(format_args!("the metastore at {address}"))) {
                Err(error) if error.is_outage() => outages.push(error.to_string()),
                opened => return opened,
            }
        }
        Err(Error::new(Kind::Outage, outages.join("; ")))
    }

    fn open_one(address: &Address, kerberos: Option<&Kerberos>) -> Result<Self> {
        let host = address.host.as_str();
        let mut thrift = thrift::Connection::open((host, address.port), OPTIONS, GREETING_LIMIT)?;
        let user = user_name(kerberos);
        if let Some(Kerberos { credentials, service, protections }) = kerberos {
            let start = credentials.start_blocking(Service::principal(service, host), protections)?;
            // A metastore without Kerberos does not answer, so a timeout needs this context.
            thrift.log_in(start).map_err(|error| Error::from(error).context("in the Kerberos exchange"))?;
        } else {
            let no_groups = Value::strings([""; 0]);
            match thrift.call("set_ugi", &Struct::new().with(1, &user).with(2, no_groups)) {
                // A metastore may be set to ignore the user, so an exception is not a failure.
                Ok(_) | Err(thrift::Error::Exception { .. }) => {}
                Err(error) => return Err(error.into()),
            }
        }
        thrift.set_timeout(CALL_LIMIT)?;
        Ok(Self { thrift, address: address.clone(), user })
    }
}

/// The owner of the databases and tables that this client creates.
fn user_name(kerberos: Option<&Kerberos>) -> String {
    match kerberos.map(|kerberos| &kerberos.credentials) {
        Some(Credentials::Keytab { principal, .. } | Credentials::TicketCache { principal: Some(principal), .. }) => {
            principal.split(['/', '@']).next().unwrap_or_default().to_owned()
        }
        _ => std::env::var("HADOOP_USER_NAME").ok().or_else(|| whoami::username().ok()).unwrap_or_default(),
    }
}
