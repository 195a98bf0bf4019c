//! Private servers, each of which is reached through a proxy. One that advertises an address gives the proxy's.

use std::{sync::Arc, thread};

use super::{fan_out::Places, model::PARTITIONS};
use crate::support::{hbase, kafka::PrivateBroker, kudu, proxy::Proxy};

pub(super) const TABLET_SERVER: &str = "tserver-0";
pub(super) const REGION_SERVER: &str = "rs1";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Server {
    /// The broker or the database.
    Source,
    HBase,
    Kudu,
}

pub(super) struct Stage {
    pub(super) hbase: Arc<hbase::Cluster>,
    pub(super) kudu: kudu::Cluster,
    proxies: [Proxy; 3],
}

impl Stage {
    /// Also returns the source's server, which `start_source` puts behind its proxy.
    pub(super) fn start<S>(start_source: impl FnOnce(&Proxy) -> S) -> (Self, S) {
        let proxies = [(); 3].map(|()| Proxy::start());
        let [to_source, to_hbase, to_kudu] = &proxies;
        let (source, hbase, kudu) = thread::scope(|scope| {
            let hbase = scope.spawn(|| {
                let port = to_hbase.address().port();
                to_hbase.forward_to(&format!("127.0.0.2:{port}"));
                hbase::Cluster::private("2.6", &[&format!("--proxy={port}")])
            });
            let kudu = kudu::Cluster::private(1, &[&format!("--rpc_advertised_addresses={}", to_kudu.address())]);
            to_kudu.forward_to(&kudu.address_of(TABLET_SERVER));
            (start_source(to_source), hbase.join().unwrap(), kudu)
        });
        (Self { hbase, kudu, proxies }, source)
    }

    pub(super) fn proxy(&self, server: Server) -> &Proxy {
        &self.proxies[server as usize]
    }

    pub(super) fn places(&self, broker: &PrivateBroker) -> Places {
        Places {
            topic: broker.create_topic("orders", PARTITIONS as i32),
            hbase: hbase::Tables::on(&self.hbase),
            hbase_transport: self.hbase.native(),
            kudu: kudu::Family::on(&self.kudu),
        }
    }
}
