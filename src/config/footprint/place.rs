//! A target or a state folder in a normal form, so that two spellings of it compare as equal.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    path::{Path, PathBuf},
};

const NAME_NODE_PORT: &str = "8020";

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Place {
    /// The kind of system, and the table or folder within one cluster of it.
    pub(super) path: String,
    pub(super) cluster: Cluster,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Cluster {
    /// What kind of thing `addresses` are. Those of different kinds cannot be compared.
    route: Route,
    /// Addresses of the cluster, any one of which identifies it. Empty if the path alone identifies the target.
    addresses: Vec<String>,
    /// What the cluster calls itself, if it has been asked.
    pub(super) id: Option<String>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
enum Route {
    /// The cluster's own servers.
    #[default]
    Direct,
    /// A gateway, a site file or the environment. Two of them may lead to one cluster.
    Indirect,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Sameness {
    Different,
    Unknown,
    Same,
}

impl Place {
    /// `text` is a sink's [target](anabranch_api::Sink::target) or a location. What is not understood stays as it is.
    pub(super) fn parse(text: &str) -> Self {
        let plain = |path| Self { path, cluster: Cluster::default() };
        if text.starts_with('/') {
            return plain(without_links(Path::new(text)).display().to_string());
        }
        let parts = text.split_once("://").and_then(|(scheme, rest)| Self::in_cluster(scheme, rest));
        parts.unwrap_or_else(|| plain(text.to_owned()))
    }

    fn in_cluster(scheme: &str, rest: &str) -> Option<Self> {
        let place = |path, route, addresses| Some(Self { path, cluster: Cluster { route, addresses, id: None } });
        let (authority, path) = rest.split_once('/')?;
        match scheme {
            "kudu" => place(format!("kudu://{path}"), Route::Direct, authority.split(',').map(server).collect()),
            "hbase" | "hbase+thrift" => {
                let (cluster, table) = rest.rsplit_once('/')?;
                let (route, addresses) = hbase_addresses(scheme, cluster);
                // The namespace is written as a folder, so that it cannot be mistaken for the start of a table's name.
                place(format!("hbase://{}", table.replace(':', "/")), route, addresses)
            }
            "hdfs" if authority.is_empty() => place(format!("hdfs://{path}"), Route::Indirect, Vec::new()),
            "hdfs" => {
                let address =
                    if authority.contains(':') { authority } else { &format!("{authority}:{NAME_NODE_PORT}") };
                place(format!("hdfs://{path}"), Route::Direct, vec![server(address)])
            }
            "abfs" | "abfss" | "az" => {
                let (container, host) = authority.split_once('@').unwrap_or((authority, ""));
                let account = host.split('.').next().filter(|account| !account.is_empty());
                let route = if account.is_some() { Route::Direct } else { Route::Indirect };
                place(format!("az://{container}/{path}"), route, account.iter().map(|it| it.to_lowercase()).collect())
            }
            _ => None,
        }
    }
}

impl Cluster {
    pub(super) fn compare(&self, other: &Self) -> Sameness {
        let shares_an_address = self.addresses.iter().any(|address| other.addresses.contains(address));
        match (&self.id, &other.id) {
            (Some(ours), Some(theirs)) if ours == theirs => Sameness::Same,
            (Some(_), Some(_)) => Sameness::Different,
            _ if shares_an_address || self.addresses == other.addresses => Sameness::Same,
            _ if self.route == Route::Direct && other.route == Route::Direct => Sameness::Different,
            _ => Sameness::Unknown,
        }
    }
}

/// `cluster` is a gateway, a quorum with its znode, or a site file in brackets with what overrides it.
fn hbase_addresses(scheme: &str, cluster: &str) -> (Route, Vec<String>) {
    if scheme == "hbase+thrift" {
        return (Route::Indirect, vec![server(cluster)]);
    }
    let bracketed = cluster.strip_prefix('[').and_then(|rest| rest.split_once(']'));
    if let Some((file, overrides)) = bracketed.filter(|(inner, _)| inner.parse::<Ipv6Addr>().is_err()) {
        let file = std::path::absolute(file).unwrap_or_else(|_| file.into());
        return (Route::Indirect, vec![format!("{} {overrides}", without_links(&file).display())]);
    }
    let (quorum, znode) = cluster.split_once('/').unwrap_or((cluster, ""));
    (Route::Direct, quorum.split(',').map(|address| format!("{}/{znode}", server(address))).collect())
}

/// The normal form of `host:port`.
pub(super) fn server(address: &str) -> String {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let host = host.trim_matches(['[', ']']).trim_end_matches('.').to_lowercase();
    match host.parse::<IpAddr>().map(|ip| ip.to_canonical()) {
        Ok(ip) if ip == Ipv4Addr::LOCALHOST || ip == Ipv6Addr::LOCALHOST => format!("localhost:{port}"),
        Ok(ip) => format!("{ip}:{port}"),
        Err(_) => format!("{host}:{port}"),
    }
}

/// Follows the links in the part of the path that exists.
fn without_links(path: &Path) -> PathBuf {
    let resolve = |start: &Path| {
        let mut resolved = start.canonicalize().ok()?;
        let rest = path.strip_prefix(start).ok()?;
        resolved.extend(rest);
        Some(resolved)
    };
    path.ancestors().find_map(resolve).unwrap_or_else(|| path.to_owned())
}
