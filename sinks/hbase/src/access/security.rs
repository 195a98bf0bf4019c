//! Checks the sink's Kerberos parameters, and turns them into the logins of the client.

use std::str::FromStr;

use anabranch_api::Problem;
use anabranch_client_hbase::{Kerberos, Security, ZooKeeperLogin};
use anabranch_client_kerberos::{Credentials, LoginOptions, Protection};

use super::{invalid, site::Site};
use crate::config::{Authentication, SecurityOptions};

const AUTHENTICATION: &str = "properties.hbase.security.authentication";
const PROTECTION: &str = "properties.hbase.rpc.protection";
const MASTER: &str = "properties.hbase.master.kerberos.principal";
const REGION_SERVER: &str = "properties.hbase.regionserver.kerberos.principal";
const ZOOKEEPER_SASL: &str = "properties.zookeeper.sasl.client";
const ZOOKEEPER: &str = "properties.zookeeper.server.principal";
const GATEWAY_PROTECTION: &str = "properties.hbase.thrift.security.qop";
const GATEWAY: &str = "properties.hbase.thrift.kerberos.principal";
const DEFAULT_PRINCIPAL: &str = "hbase/_HOST";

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
        // Before the file is read, a setting that needs Kerberos is no error, since the file may ask for Kerberos.
        // Without a file, `check` has already reported it.
        let uses_kerberos =
            if site.is_read() { self.uses_kerberos(site)? } else { self.uses_kerberos(site) == Ok(true) };
        let sasl = site.or(&self.zookeeper_sasl, name(ZOOKEEPER_SASL))?;
        let principal = site.or(&self.zookeeper, name(ZOOKEEPER))?;
        let is_required = sasl == Some(true);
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
