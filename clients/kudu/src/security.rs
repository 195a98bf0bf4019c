//! What a client demands of its connections, and the parameters that say so.

use anabranch_client_kerberos::{Credentials, LoginOptions};
use anabranch_config_schema::Problem;
use schemars::JsonSchema;
use serde::Deserialize;

const REQUIRE_AUTHENTICATION: &str = "kudu.requireAuthentication";

/// For `#[serde(flatten)]` in a connector's config, beside [`LoginOptions`]. The names are those of Kudu's Spark
/// connector.
#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct SecurityOptions {
    /// Refuses a server without Kerberos. True if a keytab or a principal is set. Otherwise the job uses the ticket
    /// cache if the server takes Kerberos and there is a ticket.
    #[serde(rename = "kudu.requireAuthentication")]
    require_authentication: Option<bool>,

    /// Which connections must have TLS. Defaults to `REQUIRED_REMOTE` if authentication is required, else to `OPTIONAL`.
    #[serde(rename = "kudu.encryptionPolicy")]
    encryption_policy: Option<EncryptionPolicy>,

    /// The first part of the servers' Kerberos principal. Defaults to `kudu`.
    #[serde(rename = "kudu.saslProtocolName")]
    #[schemars(regex(pattern = r"^[^/@\s]+$"))]
    service: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub(crate) enum EncryptionPolicy {
    /// Encrypts what leaves this machine if the server offers TLS.
    Optional,
    /// Refuses a server without TLS. What stays on this machine is encrypted only if the server insists.
    RequiredRemote,
    /// Refuses a server without TLS, and encrypts everything.
    Required,
}

/// Checked [`SecurityOptions`].
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Security {
    pub(crate) credentials: Credentials,
    pub(crate) requires_authentication: bool,
    pub(crate) encryption: EncryptionPolicy,
    pub(crate) service: String,
}

impl SecurityOptions {
    /// Does no I/O.
    pub fn check(&self, login: &LoginOptions, problems: &mut Vec<Problem>) -> Security {
        if login.is_set() && self.require_authentication == Some(false) {
            let message = "with a keytab or a principal, authentication is always required";
            problems.push(Problem::error(REQUIRE_AUTHENTICATION, message));
        }
        let requires_authentication = login.is_set() || self.require_authentication == Some(true);
        let encryption =
            if requires_authentication { EncryptionPolicy::RequiredRemote } else { EncryptionPolicy::Optional };
        Security {
            credentials: login.check(problems),
            requires_authentication,
            encryption: self.encryption_policy.unwrap_or(encryption),
            service: self.service.clone().unwrap_or_else(|| "kudu".into()),
        }
    }
}

/// Requires neither Kerberos nor TLS, and uses whichever the server offers.
impl Default for Security {
    fn default() -> Self {
        SecurityOptions::default().check(&LoginOptions::default(), &mut Vec::new())
    }
}
