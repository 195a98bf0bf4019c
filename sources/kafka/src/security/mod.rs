//! TLS and SASL, from the properties that Java's clients take.

mod contents;
mod jaas;
mod jks;
mod kerberos;
mod keys;
mod oauth;
mod refusal;
mod sasl;
mod store;
mod tls;

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use anabranch_api::{Problem, Result};
pub(crate) use kerberos::{BrokerNames, KerberosOptions};
pub(crate) use keys::ignored;
use keys::unused;
pub(crate) use oauth::{Holder, OAuthOptions};
use rdkafka::ClientConfig;
pub(crate) use refusal::Refusal;
pub(crate) use sasl::SaslOptions;
use schemars::JsonSchema;
use serde::Deserialize;
pub(crate) use tls::TlsOptions;

const PROTOCOL: &str = "properties.security.protocol";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum Protocol {
    /// No encryption and no login.
    #[default]
    Plaintext,
    /// TLS, with a client certificate if a key store is given.
    Ssl,
    /// A login without encryption.
    SaslPlaintext,
    /// A login within TLS.
    SaslSsl,
}

/// Checked settings. Not `Debug`, since they hold passwords.
#[derive(Default)]
pub(crate) struct Security {
    tls: Option<TlsOptions>,
    sasl: Option<sasl::Login>,
    /// The stores' contents. They are read at the first connection, since checking a config does no I/O.
    loaded: OnceLock<keys::Native>,
}

impl Security {
    /// Takes the properties that it has dealt with out of `others`.
    pub(crate) fn check(
        protocol: Protocol,
        tls: TlsOptions,
        sasl: SaslOptions,
        mut oauth: OAuthOptions,
        kerberos: KerberosOptions,
        others: &mut BTreeMap<String, String>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let uses_tls = matches!(protocol, Protocol::Ssl | Protocol::SaslSsl);
        let uses_sasl = matches!(protocol, Protocol::SaslPlaintext | Protocol::SaslSsl);
        let sasl = sasl.with_alias(others, problems);
        oauth.take_own(others);
        if !sasl.is_oauth() {
            problems.extend(oauth.first_stated().map(|key| unused(&key, keys::MECHANISM, "OAUTHBEARER")));
        }
        if !uses_tls {
            problems.extend(tls.first_stated().map(|key| unused(key, PROTOCOL, "SSL or SASL_SSL")));
        }
        if !uses_sasl {
            let stated = sasl.first_stated().or(kerberos.first_stated());
            problems.extend(stated.map(|key| unused(key, PROTOCOL, "SASL_SSL or SASL_PLAINTEXT")));
        }
        tls.check(problems);
        others.retain(|name, value| {
            let checked = tls::check_other(name, value).and_then(|()| kerberos::check_other(name));
            checked.map_err(|problem| problems.push(problem)).is_ok()
        });
        let login = uses_sasl.then(|| sasl.check(kerberos, oauth, problems)).transpose();
        let sasl = login.map_err(|problem| problems.push(problem)).unwrap_or_default();
        Self { tls: uses_tls.then_some(tls), sasl, loaded: OnceLock::new() }
    }

    pub(crate) fn has_handshake(&self) -> bool {
        self.tls.is_some() || self.sasl.is_some()
    }

    /// `None` unless the login is OAUTHBEARER.
    pub(crate) fn tokens(&self) -> Option<&Arc<oauth::Tokens>> {
        match &self.sasl {
            Some(sasl::Login::OAuth(tokens)) => Some(tokens),
            _ => None,
        }
    }

    /// Adds the security properties to a client's config. The first call reads the key and trust stores.
    pub(crate) fn apply(&self, config: &mut ClientConfig) -> Result<()> {
        let protocol = match (&self.tls, &self.sasl) {
            (None, None) => "plaintext",
            (Some(_), None) => "ssl",
            (None, Some(_)) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        // At any other value the client runs `kinit` through a shell.
        config.set("security.protocol", protocol).set("sasl.kerberos.min.time.before.relogin", "0");
        let loaded = match self.loaded.get() {
            Some(loaded) => loaded,
            None => {
                let mut native = self.tls.as_ref().map(|tls| tls.load(config)).transpose()?.unwrap_or_default();
                native.extend(self.sasl.iter().flat_map(sasl::Login::native));
                self.loaded.get_or_init(|| native)
            }
        };
        for (name, value) in loaded {
            config.set(*name, value);
        }
        Ok(())
    }
}
