//! Under Kerberos, the client library reaches the cluster through a relay: ports of this process on loopback.
//!
//! By itself the library accepts whatever protection a server offers, even none, and forwards the user's ticket. It has
//! no hook for its connections. So the relay logs in to each NameNode on its behalf, and checks each of its logins at a
//! DataNode.

mod data_node;
mod locations;
mod name_node;

use std::{
    collections::HashMap,
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use anabranch_api::{Error, ErrorKind, Result, lock};
use anabranch_client_kerberos::{Credentials, Protection};
use tokio::net::{TcpListener, TcpStream};

use super::site::Site;

/// The pause after a failure to accept a connection, as when the process has no descriptors left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Relay {
    site: Site,
    login: Credentials,
    /// Other users of the machine can reach the ports too, so the relay demands this password. Only the library knows
    /// it, and sends it as its user name.
    pub(super) password: String,
    call_limit: Duration,
    /// The least protection that a DataNode must give, if that is more than plain authentication.
    transfer_protection: Option<Protection>,
    /// The relay's port for each server's address. A NameNode's stays open as long as the process lives.
    name_nodes: Mutex<HashMap<String, SocketAddr>>,
    data_nodes: Mutex<HashMap<String, data_node::Port>>,
    /// The library sees only a closed connection, so the last cause of each kind is kept, with its time.
    refusal: Mutex<Option<(Instant, Error)>>,
    outage: Mutex<Option<(Instant, Error)>>,
}

impl Relay {
    /// Opens no port yet.
    pub(super) fn new(site: &Site, login: &Credentials) -> Result<Arc<Self>> {
        Ok(Arc::new(Self {
            site: site.clone(),
            login: login.clone(),
            password: uuid::Uuid::new_v4().simple().to_string(),
            call_limit: site.call_limit()?,
            transfer_protection: site.transfer_protection()?.filter(|&least| least > Protection::Authentication),
            name_nodes: Mutex::default(),
            data_nodes: Mutex::default(),
            refusal: Mutex::default(),
            outage: Mutex::default(),
        }))
    }

    /// The last refusal since `began` of a server whose security did not meet the settings.
    pub(super) fn refusal_since(&self, began: Instant) -> Option<Error> {
        since(&self.refusal, began)
    }

    pub(super) fn outage_since(&self, began: Instant) -> Option<Error> {
        since(&self.outage, began)
    }

    /// To be called before the library's connection is closed, so that the call that then fails finds the cause.
    fn report(&self, error: Error) {
        let slot = if *error.kind() == ErrorKind::Failed { &self.refusal } else { &self.outage };
        *lock(slot) = Some((Instant::now(), error));
    }
}

fn since(slot: &Mutex<Option<(Instant, Error)>>, began: Instant) -> Option<Error> {
    lock(slot).as_ref().filter(|(time, _)| *time >= began).map(|(_, error)| error.clone())
}

fn listen() -> Result<(TcpListener, SocketAddr)> {
    let bind = || -> io::Result<_> {
        let listener = std::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
        listener.set_nonblocking(true)?;
        let address = listener.local_addr()?;
        Ok((TcpListener::from_std(listener)?, address))
    };
    bind().map_err(|cause| Error::io("cannot open a port on loopback", &cause))
}

async fn accept(listener: &TcpListener) -> TcpStream {
    loop {
        match listener.accept().await.and_then(|(stream, _)| stream.set_nodelay(true).map(|()| stream)) {
            Ok(stream) => return stream,
            Err(_) => tokio::time::sleep(ACCEPT_PAUSE).await,
        }
    }
}

fn malformed(cause: prost::DecodeError) -> Error {
    Error::unavailable(format!("a message is malformed: {cause}"))
}

fn silence<T>(_: tokio::time::error::Elapsed) -> Result<T> {
    Err(Error::unavailable("no answer in time"))
}
