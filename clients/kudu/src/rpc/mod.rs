//! Kudu's RPC: one connection for each server, with many calls under way on it.

mod connection;
mod frame;
mod negotiate;
mod sasl;
mod step;
mod tls;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

pub(crate) use anabranch_client_common::Address;
use anabranch_client_common::lock;
use bytes::Bytes;
use prost::Message;
use tokio::time::{Instant, timeout_at};

pub(crate) use self::frame::Reply;
use self::{connection::Connection, negotiate::Identity};
use crate::{Error, Result, Security, error::Fault, proto};

const MASTER_PORT: u16 = 7051;
/// The time limit for connecting, so that a server that hangs leaves time to try another.
const CONNECT_LIMIT: Duration = Duration::from_secs(10);

pub(crate) fn master_address(text: &str) -> Result<Address> {
    let invalid = || Error::invalid(format!("{text:?} is not a master's address, such as `kudu-1:7051`"));
    Address::parse(&text.to_ascii_lowercase(), MASTER_PORT).ok_or_else(invalid)
}

impl From<&proto::HostPort> for Address {
    fn from(address: &proto::HostPort) -> Self {
        Self { host: address.host.clone(), port: address.port as u16 }
    }
}

/// A request that is ready to be sent.
#[derive(Clone)]
pub(crate) struct Call {
    pub(crate) header: proto::RequestHeader,
    body: Bytes,
}

impl Call {
    pub(crate) fn to_master(method: &str, request: &impl Message) -> Self {
        Self::new("kudu.master.MasterService", method, request)
    }

    pub(crate) fn to_tablet_server(method: &str, request: &impl Message) -> Self {
        Self::new("kudu.tserver.TabletServerService", method, request)
    }

    pub(crate) fn to_any_server(method: &str, request: &impl Message) -> Self {
        Self::new("kudu.server.GenericService", method, request)
    }

    fn new(service: &str, method: &str, request: &impl Message) -> Self {
        let method = Some(proto::RemoteMethod { service: service.into(), name: method.into() });
        Self { header: proto::RequestHeader { method, ..Default::default() }, body: request.encode_to_vec().into() }
    }

    /// A server that lacks one of these refuses the call, where it would otherwise ignore the new fields.
    pub(crate) fn requiring(mut self, features: impl IntoIterator<Item = u32>) -> Self {
        self.header.required_features.extend(features);
        self
    }
}

/// The connections of one client.
pub(crate) struct Pool {
    pub(crate) identity: Identity,
    pub(crate) masters: Vec<Address>,
    servers: Mutex<HashMap<Address, Arc<Server>>>,
}

#[derive(Default)]
struct Server {
    /// It is locked while connecting, so that calls share one attempt.
    connection: tokio::sync::Mutex<Option<Arc<Connection>>>,
    last_outage: Mutex<Option<(Instant, Fault)>>,
}

impl Pool {
    pub(crate) fn new(masters: Vec<Address>, security: Security) -> Self {
        Self { identity: Identity::new(security), masters, servers: Mutex::default() }
    }

    /// Makes one attempt at a call.
    pub(crate) async fn call(&self, address: &Address, call: Call, deadline: Instant) -> Result<Reply, Fault> {
        let server = lock(&self.servers).entry(address.clone()).or_default().clone();
        let silent = || Fault::Elsewhere("no reply in time".into());
        let attempt = async {
            let connection = timeout_at(deadline, self.connect(address, &server)).await.map_err(|_| silent())??;
            timeout_at(deadline, connection.call(call, deadline)).await.unwrap_or_else(|_| {
                // The server may have vanished without closing the connection, and then no later call would be answered
                // either.
                connection.retire();
                *lock(&server.last_outage) = Some((Instant::now(), silent()));
                Err(silent())
            })
        };
        attempt.await.map_err(|fault| fault.context(address))
    }

    /// When the server last could not be reached.
    pub(crate) fn last_outage(&self, address: &Address) -> Option<Instant> {
        lock(&lock(&self.servers).get(address)?.last_outage).as_ref().map(|(at, _)| *at)
    }

    async fn connect(&self, address: &Address, server: &Server) -> Result<Arc<Connection>, Fault> {
        let asked = Instant::now();
        let mut slot = server.connection.lock().await;
        if let Some(connection) = slot.as_ref().filter(|connection| connection.is_usable()) {
            return Ok(connection.clone());
        }
        if let Some((_, fault)) = lock(&server.last_outage).as_ref().filter(|(at, _)| *at > asked) {
            return Err(fault.clone());
        }
        let stream =
            tokio::time::timeout(CONNECT_LIMIT, self.identity.connect(address, self.masters.contains(address))).await;
        match stream.unwrap_or_else(|_| Err(Fault::Elsewhere("no connection in time".into()))) {
            Ok(stream) => Ok(slot.insert(Arc::new(Connection::start(stream))).clone()),
            Err(fault) => {
                *lock(&server.last_outage) = Some((Instant::now(), fault.clone()));
                Err(fault)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_masters_port_is_optional() {
        for (text, expected) in [("Kudu-1", "kudu-1:7051"), ("10.0.0.1:7", "10.0.0.1:7"), ("[::1]", "[::1]:7051")] {
            assert_eq!(master_address(text).unwrap().to_string(), expected);
        }
        for text in ["", ":7051", "a:", "a:0", "a:70510", "a b", "kudu://a:7051", "::1", "[a]:1"] {
            assert!(master_address(text).is_err(), "{text}");
        }
    }
}
