//! The properties of the mechanism GSSAPI.

use anabranch_api::Problem;
use anabranch_client_kafka_gssapi::Login;
use anabranch_client_kerberos::{Credentials, LoginOptions};
use schemars::JsonSchema;
use serde::Deserialize;

use super::{
    jaas::Entry,
    keys::{JAAS, MECHANISM, first_stated, ignored},
};

const SERVICE: &str = "properties.sasl.kerberos.service.name";
const INSTANCE: &str = "properties.kerberos.domain.name";

/// The brokers' principals.
#[derive(Clone, Deserialize, JsonSchema)]
pub(crate) struct BrokerNames {
    /// The first part of the brokers' Kerberos principals. By default it is `serviceName` in `sasl.jaas.config`, or
    /// else `kafka`.
    #[serde(rename = "properties.sasl.kerberos.service.name")]
    service: Option<String>,

    /// The second part, where all brokers share one principal in the default realm, as on Huawei MRS. By default it is
    /// each broker's host.
    #[serde(rename = "properties.kerberos.domain.name")]
    #[schemars(example = "hadoop.hadoop.com", length(min = 1))]
    instance: Option<String>,
}

pub(crate) struct KerberosOptions {
    pub(crate) login: LoginOptions,
    pub(crate) brokers: BrokerNames,
}

impl KerberosOptions {
    fn login_key(&self) -> Option<&'static str> {
        let LoginOptions { keytab, principal } = &self.login;
        first_stated([(LoginOptions::KEYTAB, keytab.is_some()), (LoginOptions::PRINCIPAL, principal.is_some())])
    }

    pub(super) fn first_stated(&self) -> Option<&'static str> {
        let BrokerNames { service, instance } = &self.brokers;
        self.login_key().or(first_stated([(SERVICE, service.is_some()), (INSTANCE, instance.is_some())]))
    }

    pub(super) fn check(self, entry: Option<&Entry>, problems: &mut Vec<Problem>) -> Result<Login, Problem> {
        let credentials = match (entry, self.login_key()) {
            (None, _) => self.login.check(problems),
            (Some(entry), None) => credentials_in(entry)?,
            (Some(_), Some(key)) => return Err(Problem::error(key, format!("cannot be set together with `{JAAS}`"))),
        };
        let (key, service) =
            match (self.brokers.service.as_deref(), entry.and_then(|entry| entry.option("serviceName"))) {
                (Some(stated), Some(other)) if stated != other => {
                    return Err(Problem::error(SERVICE, format!("differs from `serviceName` in `{JAAS}`")));
                }
                (None, Some(service)) => (JAAS, service),
                (stated, _) => (SERVICE, stated.unwrap_or("kafka")),
            };
        if service.is_empty() || service.contains(['/', '@', '\\']) {
            let message = "the service's name is only the first part of a principal, such as `kafka`";
            return Err(Problem::error(key, message));
        }
        Ok(Login { credentials, service: service.to_owned(), instance: self.brokers.instance })
    }
}

fn credentials_in(entry: &Entry) -> Result<Credentials, Problem> {
    let option = |name| entry.option(name).map(str::to_owned);
    let message = if entry.module != "Krb5LoginModule" {
        format!("GSSAPI, the default of `{MECHANISM}`, needs a Krb5LoginModule")
    } else if entry.is_on("useKeyTab") {
        match option("keyTab").zip(option("principal")) {
            Some((path, principal)) => return Ok(Credentials::Keytab { path: path.into(), principal }),
            None => "`useKeyTab` needs `keyTab` and `principal`".to_owned(),
        }
    } else if entry.is_on("useTicketCache") {
        return Ok(Credentials::TicketCache { name: option("ticketCache"), principal: option("principal") });
    } else {
        "needs `useKeyTab=true` or `useTicketCache=true`".to_owned()
    };
    Err(Problem::error(JAAS, message))
}

/// Refuses the properties with which other clients get and renew tickets.
pub(super) fn check_other(name: &str) -> Result<(), Problem> {
    let key = format!("properties.{name}");
    match name.strip_prefix("sasl.kerberos.") {
        Some("keytab") => Err(Problem::error(key, format!("use `{}`", LoginOptions::KEYTAB))),
        Some("principal") => Err(Problem::error(key, format!("use `{}`", LoginOptions::PRINCIPAL))),
        Some("kinit.cmd" | "min.time.before.relogin" | "ticket.renew.jitter" | "ticket.renew.window.factor") => {
            Err(ignored(&key, "the job renews its tickets itself"))
        }
        _ => Ok(()),
    }
}
