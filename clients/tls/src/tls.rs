//! The handshake, and what its failures mean to a user.

use std::{fmt, io, time::Duration};

use rustls::{CertificateError, pki_types::ServerName};
use tokio::{net::TcpStream, time::timeout};
use tokio_rustls::TlsConnector;

use crate::Stream;

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(20);

/// What to do for one host. The default uses no TLS.
#[derive(Clone, Default)]
pub struct Tls {
    pub(crate) connector: Option<(TlsConnector, ServerName<'static>)>,
    pub(crate) is_required: bool,
    pub(crate) is_checked: bool,
}

impl Tls {
    /// Whether to ask the server for TLS.
    pub fn is_wanted(&self) -> bool {
        self.connector.is_some()
    }

    /// Whether to refuse a server that has none.
    pub fn is_required(&self) -> bool {
        self.is_required
    }

    /// Whether only the right server can read what is written to `stream`, as a password in clear text needs.
    pub fn keeps_secrets(&self, stream: &Stream) -> bool {
        (self.is_checked && stream.is_encrypted()) || stream.is_loopback()
    }

    /// Makes the handshake, if TLS is wanted. The caller must drop whatever it has read ahead from `tcp`, since anybody
    /// could have sent that.
    ///
    /// An error that another try cannot mend has the kind `InvalidData` and a [`hint`].
    pub async fn connect(&self, tcp: TcpStream) -> io::Result<Stream> {
        let Some((connector, name)) = &self.connector else { return Ok(Stream::Plain(tcp)) };
        let late = |_| io::Error::new(io::ErrorKind::TimedOut, "the TLS handshake got no answer");
        let outcome = timeout(HANDSHAKE_TIMEOUT, connector.connect(name.clone(), tcp)).await.map_err(late)?;
        outcome.map(|tls| Stream::Tls(Box::new(tls))).map_err(explain)
    }
}

impl fmt::Debug for Tls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tls").field("is_wanted", &self.is_wanted()).finish_non_exhaustive()
    }
}

/// Returns the way out of an error of [`Tls::connect`], if it is one that lasts.
pub fn hint(error: &io::Error) -> Option<&'static str> {
    Some(error.get_ref()?.downcast_ref::<Refusal>()?.hint)
}

#[derive(Debug)]
struct Refusal {
    message: String,
    hint: &'static str,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl std::error::Error for Refusal {}

fn explain(error: io::Error) -> io::Error {
    let refusal = match error.get_ref().and_then(|cause| cause.downcast_ref()) {
        Some(rustls::Error::InvalidCertificate(cause)) => refusal_of(cause),
        Some(cause) => Refusal {
            message: format!("the TLS handshake failed: {cause}"),
            hint: "the server must offer TLS 1.2 or 1.3, and accept `ssl-cert` if that is set",
        },
        None => return error,
    };
    io::Error::new(io::ErrorKind::InvalidData, refusal)
}

fn refusal_of(cause: &CertificateError) -> Refusal {
    use CertificateError::*;
    let (fault, hint) = match cause {
        UnknownIssuer | BadSignature => (
            "no trusted authority has signed it".to_owned(),
            "set `ssl-root-cert` to the PEM file of the authority that signed the server's certificate",
        ),
        NotValidForName | NotValidForNameContext { .. } => (
            cause.to_string(),
            "set `hostname` to one of the certificate's subject alternative names, or set `ssl-root-cert` and \
             `ssl-mode: verify-ca`, which checks no name",
        ),
        Expired | ExpiredContext { .. } | NotValidYet | NotValidYetContext { .. } => {
            (cause.to_string(), "renew the server's certificate, or correct this machine's clock")
        }
        _ => (
            cause.to_string(),
            "give the server an X.509 version 3 certificate with a subject alternative name; `ssl-mode: require` \
             without `ssl-root-cert` encrypts with no check",
        ),
    };
    Refusal { message: format!("the server's certificate is not trusted: {fault}"), hint }
}
