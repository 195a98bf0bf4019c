//! The connections to a cluster's servers, which all tables share.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_client_common::lock;
use bytes::Bytes;
use prost::Message;
use tokio::time::Instant;

use super::{
    connection::Connection,
    handshake::{self, Service},
    proto,
};
use crate::{Result, Row, Security};

/// The last attempt to connect, and when it ended.
type Slot = tokio::sync::Mutex<Option<(Instant, Result<Arc<Connection>>)>>;

pub(super) struct Servers {
    security: Security,
    call_timeout: Duration,
    slots: Mutex<HashMap<(String, Service), Arc<Slot>>>,
}

impl Servers {
    pub(super) fn new(security: Security, call_timeout: Duration) -> Self {
        Self { security, call_timeout, slots: Mutex::default() }
    }

    /// Makes one attempt at a call, and returns the reply and its cell block.
    pub(super) async fn call<R: Message + Default>(
        &self,
        (address, service): (&str, Service),
        method: &str,
        request: &impl Message,
        cells: Vec<u8>,
    ) -> Result<(R, Bytes)> {
        let reply =
            async { self.connection(address, service).await?.call(method, request, cells, self.call_timeout).await };
        reply.await.map_err(|error| error.context(format_args!("HBase's server {address}")))
    }

    /// Opens a scanner, takes one page and closes it, in one call. No rows means that the region has no more.
    pub(super) async fn scan(
        &self,
        address: &str,
        region: Bytes,
        scan: proto::Scan,
        max_rows: u32,
    ) -> Result<Vec<Row>> {
        let request =
            proto::ScanRequest { region: proto::RegionSpecifier::named(region), scan, max_rows, close_scanner: true };
        let (reply, cells): (proto::ScanResponse, _) =
            self.call((address, Service::Client), "Scan", &request, Vec::new()).await?;
        proto::rows(reply.results.into_iter(), cells)
    }

    /// Returns the open connection, or opens one. Concurrent callers share one attempt, even if it fails.
    async fn connection(&self, address: &str, service: Service) -> Result<Arc<Connection>> {
        let asked = Instant::now();
        let slot = lock(&self.slots).entry((address.to_owned(), service)).or_default().clone();
        let mut slot = slot.lock().await;
        match &*slot {
            Some((_, Ok(connection))) if connection.is_open() => return Ok(connection.clone()),
            Some((ended, Err(error))) if *ended >= asked => return Err(error.clone()),
            _ => {}
        }
        let kerberos = match service {
            Service::Client => &self.security.region_servers,
            Service::Master => &self.security.master,
        };
        let outcome = handshake::open(address, service, kerberos.as_ref()).await.map(Arc::new);
        *slot = Some((Instant::now(), outcome.clone()));
        outcome
    }
}
