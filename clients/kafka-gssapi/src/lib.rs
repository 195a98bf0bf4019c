//! Kerberos for librdkafka, without Cyrus SASL.
//!
//! librdkafka has no hook for GSSAPI, and speaks it only through Cyrus SASL. Linking that library would cost users
//! three things. Every machine would need it, even for a job without Kerberos. Its GSSAPI mechanism is a plug-in that
//! must be installed separately. And it has one identity for the whole process, so Kafka could not log in as another
//! principal than the sinks do.
//!
//! So this crate defines the nine functions of Cyrus SASL that librdkafka calls, and the linker takes them in place of
//! the library's. They only pass tokens to and from `anabranch-client-kerberos`. The build still needs the header of
//! Cyrus SASL. After an upgrade of librdkafka, compare `cyrus.rs` with the calls in its `rdkafka_sasl_cyrus.c`.

#[allow(unsafe_code, reason = "C calls these functions")]
mod cyrus;

use std::sync::Mutex;

use anabranch_client_common::lock;
use anabranch_client_kerberos::{Credentials, Error, Handshake, Protection, Service};

/// The prefix that marks a permanent Kerberos failure in librdkafka's error text.
pub const FAULT: &str = "Kerberos fails: ";
/// The prefix that marks a failure which may pass.
pub const OUTAGE: &str = "Kerberos is unavailable: ";

static LOGINS: Mutex<Vec<Login>> = Mutex::new(Vec::new());

/// Who a client is, and who its brokers must be.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Login {
    pub credentials: Credentials,
    /// The first part of the brokers' principals.
    pub service: String,
    /// The second part, if it is not each broker's host.
    pub instance: Option<String>,
}

impl Login {
    /// The `sasl.kerberos.service.name` that makes a client use this login. librdkafka hands it back at each connection.
    pub fn register(&self) -> String {
        let mut logins = lock(&LOGINS);
        let index = logins.iter().position(|login| login == self).unwrap_or_else(|| {
            logins.push(self.clone());
            logins.len() - 1
        });
        index.to_string()
    }

    fn registered(name: &str) -> Option<Self> {
        lock(&LOGINS).get(name.parse::<usize>().ok()?).cloned()
    }
}

/// One connection's exchange. An error is the text for librdkafka.
struct Exchange {
    login: Login,
    host: String,
    handshake: Option<Handshake>,
}

impl Exchange {
    /// May wait for the KDC.
    fn start(&mut self) -> Result<Vec<u8>, String> {
        let Login { credentials, service, instance } = &self.login;
        let service = match instance {
            Some(instance) => Service::principal(&format!("{service}/_HOST"), instance),
            None => Service::on_host(service, &self.host),
        };
        // Kafka never wraps its messages.
        let (handshake, token) = credentials.start_blocking(service, &[Protection::Authentication]).map_err(mark)?;
        self.handshake = Some(handshake);
        Ok(token)
    }

    fn step(&mut self, challenge: &[u8]) -> Result<Vec<u8>, String> {
        let handshake = self.handshake.as_mut().ok_or_else(|| format!("{FAULT}the exchange has not begun"))?;
        handshake.step(challenge).map_err(mark)
    }

    fn is_complete(&self) -> bool {
        self.handshake.as_ref().is_some_and(Handshake::is_complete)
    }
}

fn mark(error: Error) -> String {
    format!("{}{error}", if error.is_outage() { OUTAGE } else { FAULT })
}
