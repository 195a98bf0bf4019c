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
    time::Instant,
};

use anabranch_api::{Code, Error, Problem, Result};
pub(crate) use kerberos::{BrokerNames, KerberosOptions};
pub(crate) use oauth::{Holder, LoggedIn};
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
        kerberos: KerberosOptions,
        others: &mut BTreeMap<String, String>,
        problems: &mut Vec<Problem>,
    ) -> Self {
        let uses_tls = matches!(protocol, Protocol::Ssl | Protocol::SaslSsl);
        let uses_sasl = matches!(protocol, Protocol::SaslPlaintext | Protocol::SaslSsl);
        let mut sasl = sasl.with_alias(others, problems);
        let oauth = sasl.take_oauth(others);
        if let Some(key) = oauth.first_stated().filter(|_| !sasl.is_oauth()) {
            let message = format!("has no effect unless `{}` is OAUTHBEARER", keys::MECHANISM);
            problems.push(Problem::warning(key, message).with_code(Code::IgnoredOption));
        }
        for (is_used, stated, protocols) in [
            (uses_tls, tls.first_stated(), "SSL or SASL_SSL"),
            (uses_sasl, sasl.first_stated().or(kerberos.first_stated()), "SASL_SSL or SASL_PLAINTEXT"),
        ] {
            if let Some(key) = stated.filter(|_| !is_used) {
                let message = format!("has no effect unless `{PROTOCOL}` is {protocols}");
                problems.push(Problem::warning(key, message).with_code(Code::IgnoredOption));
            }
        }
        tls.check(others, problems);
        kerberos::take_renewal_properties(others, problems);
        Self {
            tls: uses_tls.then_some(tls),
            sasl: uses_sasl.then(|| sasl.check(kerberos, oauth, problems)),
            loaded: OnceLock::new(),
        }
    }

    pub(crate) fn has_handshake(&self) -> bool {
        self.tls.is_some() || self.sasl.is_some()
    }

    fn tokens(&self) -> Option<&Arc<oauth::Tokens>> {
        match &self.sasl {
            Some(sasl::Login::OAuth(tokens)) => Some(tokens),
            _ => None,
        }
    }

    /// Gives a new client its OAuth tokens, if it needs any. May wait for a token.
    pub(crate) fn log_in<H: Holder>(&self, client: H) -> Result<LoggedIn<H>> {
        LoggedIn::new(client, self.tokens())
    }

    /// If a client that was created at `since` may have been refused only for an expired token, returns why the token
    /// was not renewed. May block.
    pub(crate) fn lapse(&self, since: Instant) -> Option<Error> {
        self.tokens()?.lapse(since)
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
