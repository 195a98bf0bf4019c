//! The sink's Kerberos parameters, under the names of HBase's client.

use std::str::FromStr;

use anabranch_api::Problem;
use anabranch_client_hbase::{Kerberos, Security, ZooKeeperLogin};
use anabranch_client_kerberos::{Credentials, LoginOptions, Protection};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{invalid, site::Site};

const AUTHENTICATION: &str = "properties.hbase.security.authentication";
const PROTECTION: &str = "properties.hbase.rpc.protection";
const MASTER: &str = "properties.hbase.master.kerberos.principal";
const REGION_SERVER: &str = "properties.hbase.regionserver.kerberos.principal";
const ZOOKEEPER_SASL: &str = "properties.zookeeper.sasl.client";
const ZOOKEEPER: &str = "properties.zookeeper.server.principal";
const GATEWAY_PROTECTION: &str = "properties.hbase.thrift.security.qop";
const GATEWAY: &str = "properties.hbase.thrift.kerberos.principal";
const DEFAULT_PRINCIPAL: &str = "hbase/_HOST";

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub(crate) struct SecurityOptions {
    #[serde(skip)]
    login: LoginOptions,

    /// How the job logs in to HBase. Defaults to `kerberos` if a keytab or a principal is set, else to `simple`.
    #[serde(rename = "properties.hbase.security.authentication")]
    authentication: Option<Authentication>,

    /// With Kerberos: `authentication`, `integrity` to sign every message, or `privacy` to encrypt it too. Of several,
    /// separated by commas, the first that the server offers is used. Defaults to the strongest that it offers.
    #[serde(rename = "properties.hbase.rpc.protection")]
    #[schemars(example = &"privacy")]
    protection: Option<String>,

    /// The Kerberos principal of the region servers. `_HOST` stands for the name that each advertises. Defaults to
    /// `hbase/_HOST`.
    #[serde(rename = "properties.hbase.regionserver.kerberos.principal")]
    #[schemars(example = &"hbase/_HOST@EXAMPLE.COM", length(min = 1))]
    region_server: Option<String>,

    /// The Kerberos principal of the master. Defaults to that of the region servers.
    #[serde(rename = "properties.hbase.master.kerberos.principal")]
    #[schemars(length(min = 1))]
    master: Option<String>,

    /// Whether the job logs in to ZooKeeper with Kerberos. By default, a job that uses Kerberos for HBase does so when
    /// ZooKeeper demands it.
    #[serde(rename = "properties.zookeeper.sasl.client")]
    zookeeper_sasl: Option<bool>,

    /// The Kerberos principal of the ZooKeeper servers. Defaults to `zookeeper` at each server's host.
    #[serde(rename = "properties.zookeeper.server.principal")]
    #[schemars(example = &"zookeeper/hadoop.example.com", length(min = 1))]
    zookeeper: Option<String>,

    /// As `properties.hbase.rpc.protection`, for a Thrift gateway. Setting it asks for Kerberos.
    #[serde(rename = "properties.hbase.thrift.security.qop")]
    #[schemars(example = &"privacy")]
    gateway_protection: Option<String>,

    /// The Kerberos principal of the Thrift gateway. Defaults to `hbase/_HOST`.
    #[serde(rename = "properties.hbase.thrift.kerberos.principal")]
    #[schemars(length(min = 1))]
    gateway: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
enum Authentication {
    /// The job names its user by `HADOOP_USER_NAME`, or else `USER`.
    Simple,
    /// A server without Kerberos is refused.
    Kerberos,
}

impl FromStr for Authentication {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.to_ascii_lowercase().as_str() {
            "simple" => Ok(Self::Simple),
            "kerberos" => Ok(Self::Kerberos),
            _ => Err("only `simple` and `kerberos` are supported"),
        }
    }
}

impl SecurityOptions {
    pub(super) fn with_login(&self, login: &LoginOptions) -> Self {
        Self { login: login.clone(), ..self.clone() }
    }

    /// The rules that need no `hbase-site.xml`.
    pub(super) fn check(&self, is_thrift: bool, has_site: bool, problems: &mut Vec<Problem>) {
        self.login.check(problems);
        let is_for_zookeeper = !is_thrift && self.zookeeper_sasl == Some(true);
        let asks_for_kerberos = (self.login.is_set() && !is_for_zookeeper) || self.gateway_protection.is_some();
        if self.authentication == Some(Authentication::Simple) && asks_for_kerberos {
            problems
                .push(Problem::error(AUTHENTICATION, "other settings ask for Kerberos, so this must be `kerberos`"));
        }
        if is_thrift && self.protection.is_some() {
            problems.push(Problem::error(PROTECTION, format!("for a gateway, set `{GATEWAY_PROTECTION}`")));
        } else if !is_thrift && self.gateway_protection.is_some() {
            problems.push(Problem::error(GATEWAY_PROTECTION, format!("without a gateway, set `{PROTECTION}`")));
        }
        let of_native = [(MASTER, &self.master), (REGION_SERVER, &self.region_server), (ZOOKEEPER, &self.zookeeper)];
        let native_keys = of_native.into_iter().filter_map(|(key, value)| value.as_ref().map(|_| key));
        let misplaced: Vec<_> = match is_thrift {
            true => native_keys.chain(self.zookeeper_sasl.map(|_| ZOOKEEPER_SASL)).collect(),
            false => self.gateway.iter().map(|_| GATEWAY).collect(),
        };
        let why = format!("it has no effect {} `thrift.address`", if is_thrift { "with" } else { "without" });
        problems.extend(misplaced.into_iter().map(|key| Problem::warning(key, &why)));
        if !has_site {
            problems.extend(self.uses_kerberos(&Site::default()).err());
        }
    }

    /// A setting that only Kerberos can honour is an error without it.
    fn uses_kerberos(&self, site: &Site) -> Result<bool, Problem> {
        let implied = (self.login.is_set() || self.gateway_protection.is_some()).then_some(Authentication::Kerberos);
        if site.or(&self.authentication.or(implied), name(AUTHENTICATION))? == Some(Authentication::Kerberos) {
            return Ok(true);
        }
        let protection = self.protection.as_ref().filter(|text| text.parse() != Ok(Protection::Authentication));
        let needy = [
            (PROTECTION, protection),
            (MASTER, self.master.as_ref()),
            (REGION_SERVER, self.region_server.as_ref()),
            (GATEWAY, self.gateway.as_ref()),
            (ZOOKEEPER, self.zookeeper.as_ref().filter(|_| self.zookeeper_sasl != Some(true))),
        ];
        match needy.into_iter().find(|(_, value)| value.is_some()) {
            Some((key, _)) => Err(Problem::error(key, format!("it needs a keytab, or `{AUTHENTICATION}: kerberos`"))),
            None => Ok(false),
        }
    }

    pub(super) fn native(&self, site: &Site) -> Result<Security, Problem> {
        let protections = protections(PROTECTION, site.or(&self.protection, name(PROTECTION))?)?;
        // Until the file is read, it may yet ask for Kerberos, and `check` has spoken if there is none.
        let uses_kerberos =
            if site.is_read() { self.uses_kerberos(site)? } else { self.uses_kerberos(site) == Ok(true) };
        let sasl = site.or(&self.zookeeper_sasl, name(ZOOKEEPER_SASL))?;
        let (principal, is_required) = (site.or(&self.zookeeper, name(ZOOKEEPER))?, sasl == Some(true));
        let zookeeper = ZooKeeperLogin { credentials: self.credentials(), principal, is_required };
        let region_server = site.or(&self.region_server, name(REGION_SERVER))?;
        let master = site.or(&self.master, name(MASTER))?.or(region_server.clone());
        let login = |principal| uses_kerberos.then(|| self.kerberos(principal, protections.clone()));
        Ok(Security {
            master: login(master),
            region_servers: login(region_server),
            zookeeper: sasl.unwrap_or(uses_kerberos).then_some(zookeeper),
        })
    }

    pub(super) fn gateway(&self) -> Result<Option<Kerberos>, Problem> {
        let protections = protections(GATEWAY_PROTECTION, self.gateway_protection.clone())?;
        let uses_kerberos = self.uses_kerberos(&Site::default()) == Ok(true);
        Ok(uses_kerberos.then(|| self.kerberos(self.gateway.clone(), protections)))
    }

    fn kerberos(&self, principal: Option<String>, protections: Vec<Protection>) -> Kerberos {
        let principal = principal.unwrap_or_else(|| DEFAULT_PRINCIPAL.into());
        Kerberos { credentials: self.credentials(), principal, protections }
    }

    fn credentials(&self) -> Credentials {
        self.login.check(&mut Vec::new())
    }
}

/// A parameter's name in `hbase-site.xml`.
fn name(key: &str) -> &str {
    key.trim_start_matches("properties.")
}

fn protections(key: &str, list: Option<String>) -> Result<Vec<Protection>, Problem> {
    let Some(list) = list else { return Ok(Protection::ANY.into()) };
    list.split(',').map(|text| text.parse().map_err(|message: String| invalid(key, message))).collect()
}
