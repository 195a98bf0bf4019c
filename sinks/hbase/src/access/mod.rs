//! Finds the cluster's address and login, from the sink's settings and `hbase-site.xml`.

mod security;
mod site;

use std::{fmt, path::PathBuf, sync::Arc};

use anabranch_api::{Code, Error, OneOrMany, Problem, Result, blocking};
use anabranch_client_hbase as client;
use anabranch_client_hbase::{Address, Endpoint, Gateway, Quorum, ThriftProtocol, Timeouts, Transport};

use self::site::Site;
use crate::{
    HBaseConfig,
    config::{Protocol, SecurityOptions},
};

pub(crate) const QUORUM: &str = "zookeeper.quorum";
const ZNODE_PARENT: &str = "zookeeper.znode.parent";
const THRIFT_ADDRESS: &str = "thrift.address";
const SITE: &str = "hbase-site";
const ZOOKEEPER_PORT: u16 = 2181;
const THRIFT_PORT: u16 = 9090;

pub(crate) enum Access {
    Known(Box<Endpoint>),
    /// Native RPC. The file is read at the first call, since a check does no I/O.
    InSite(PathBuf, Box<Native>),
}

/// The sink's own settings for native RPC. Each overrides `hbase-site.xml`.
pub(crate) struct Native {
    quorum: Option<String>,
    client_port: Option<u16>,
    parent: Option<String>,
    security: SecurityOptions,
}

impl Access {
    pub(crate) fn check(config: &HBaseConfig, problems: &mut Vec<Problem>) -> Option<Self> {
        let quorum = config.quorum_property.as_ref().or(config.quorum.as_ref());
        let security = config.security.with_login(&config.login);
        security.check(config.thrift_address.is_some(), config.site.is_some(), problems);
        if let Some(text) = &config.thrift_address {
            let conflict = quorum.map(|_| QUORUM).or(config.site.as_ref().map(|_| SITE));
            let conflict =
                conflict.map(|key| Problem::error(THRIFT_ADDRESS, format!("set either this or `{key}`, not both")));
            let gateway = conflict
                .map_or_else(|| gateway(config, &security, text), Err)
                .map_err(|problem| problems.push(problem));
            return Some(Self::Known(Box::new(Endpoint::Thrift(gateway.ok()?))));
        }
        if config.thrift_framed || config.thrift_protocol != Protocol::Binary {
            let key = if config.thrift_framed { "thrift.framed" } else { "thrift.protocol" };
            problems.push(Problem::warning(key, format!("it has no effect without `{THRIFT_ADDRESS}`")));
        }
        let native = Native {
            quorum: quorum.map(|OneOrMany(servers)| servers.join(",")),
            client_port: config.client_port,
            parent: config.znode_parent_property.clone().or(config.znode_parent.clone()),
            security,
        };
        match (native.resolve(&Site::default()), &config.site) {
            (Ok(endpoint), None) => Some(Self::Known(Box::new(endpoint))),
            (Err(problem), site) if site.is_none() || problem.code != Code::MissingKey => {
                problems.push(problem);
                None
            }
            (_, site) => Some(Self::InSite(site.clone()?.0, Box::new(native))),
        }
    }

    pub(crate) fn gateway(&self) -> Option<&Gateway> {
        let Self::Known(endpoint) = self else { return None };
        if let Endpoint::Thrift(gateway) = &**endpoint { Some(gateway) } else { None }
    }

    /// Reads `hbase-site.xml` if there is one, but does not connect yet.
    pub(crate) async fn client(&self, timeouts: Timeouts) -> Result<Arc<dyn Transport>> {
        match self {
            Self::Known(endpoint) => Ok(client::client(endpoint, timeouts)),
            Self::InSite(path, native) => {
                let file = path.clone();
                let site = blocking(move || Ok(Site::read(&file))).await?;
                let endpoint =
                    site.and_then(|site| native.resolve(&site)).map_err(|Problem { key, message, .. }| {
                        let cause = if key.is_empty() { message } else { format!("`{key}`: {message}") };
                        Error::failed(cause).context(path.display())
                    })?;
                Ok(client::client(&endpoint, timeouts))
            }
        }
    }
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Known(endpoint) => endpoint.fmt(f),
            Self::InSite(path, native) => {
                let overrides = [&native.quorum, &native.parent].map(|value| value.as_deref().unwrap_or_default());
                write!(f, "hbase://[{}]{}", path.display(), overrides.concat())
            }
        }
    }
}

impl Native {
    fn resolve(&self, site: &Site) -> Result<Endpoint, Problem> {
        let missing = || {
            let message = format!("`{QUORUM}` is required, or else `{THRIFT_ADDRESS}`, or `{SITE}` with a quorum");
            Problem::error("", message).with_code(Code::MissingKey)
        };
        let security = self.security.native(site)?;
        let quorum = site.or(&self.quorum, "hbase.zookeeper.quorum")?.ok_or_else(missing)?;
        let port = site.or(&self.client_port, "hbase.zookeeper.property.clientPort")?.unwrap_or(ZOOKEEPER_PORT);
        let server = |text: &str| match address(text, port) {
            None if text.contains('/') => {
                Err(invalid(QUORUM, format!("{}; a path goes in `{ZNODE_PARENT}`", not_an_address(text))))
            }
            address => address.ok_or_else(|| invalid(QUORUM, not_an_address(text))),
        };
        let mut servers = quorum.split(',').map(server).collect::<Result<Vec<_>, _>>()?;
        servers.sort();
        let parent = site.or(&self.parent, ZNODE_PARENT)?.unwrap_or_else(|| "/hbase".into());
        if !parent.starts_with('/') {
            return Err(invalid(ZNODE_PARENT, "a znode starts with `/`"));
        }
        Ok(Endpoint::Native(Quorum { servers, parent: format!("/{}", parent.trim_matches('/')), security }))
    }
}

fn gateway(config: &HBaseConfig, security: &SecurityOptions, text: &str) -> Result<Gateway, Problem> {
    let kerberos = security.gateway()?;
    if kerberos.is_some() && config.thrift_framed {
        return Err(Problem::error("thrift.framed", "a gateway with Kerberos cannot use the framed transport"));
    }
    Ok(Gateway {
        address: address(text, THRIFT_PORT).ok_or_else(|| invalid(THRIFT_ADDRESS, not_an_address(text)))?,
        max_frame_bytes: config.thrift_framed.then_some(config.thrift_frame_size.0 as usize),
        protocol: match config.thrift_protocol {
            Protocol::Binary => ThriftProtocol::Binary,
            Protocol::Compact => ThriftProtocol::Compact,
        },
        kerberos,
    })
}

fn address(text: &str, default_port: u16) -> Option<String> {
    Address::parse(text.trim(), default_port).map(|address| address.to_string())
}

fn not_an_address(text: &str) -> String {
    format!("`{text}` is not `host` or `host:port`")
}

fn invalid(key: &str, message: impl Into<String>) -> Problem {
    Problem::error(key, message).with_code(Code::InvalidValue)
}
