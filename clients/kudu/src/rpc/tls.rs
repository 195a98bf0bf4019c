//! A TLS handshake whose records travel inside negotiation frames.

use std::{pin::pin, sync::Arc, task::Poll};

use bytes::Bytes;
use futures::{FutureExt, poll};
use rustls::{
    ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
    client::{
        Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor,
    },
    crypto::{self, CryptoProvider, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    task::unconstrained,
};
use tokio_rustls::{TlsConnector, client::TlsStream};

use super::{
    connection::Stream,
    step::{receive, send},
};
use crate::{Error, Result, error::Fault, proto};

const TLS_HANDSHAKE: i32 = 5;
/// Holds any flight that fits a negotiation frame.
const PIPE_BYTES: usize = 2 << 20;

/// The session runs over a pipe in memory, which the caller replaces with the socket.
pub(super) async fn handshake(socket: &mut TcpStream) -> Result<TlsStream<Box<dyn Stream>>, Fault> {
    let (near, mut far) = tokio::io::duplex(PIPE_BYTES);
    let name = ServerName::from(socket.peer_addr()?.ip());
    // Without Tokio's cooperative budget, a pending handshake always means that it waits for the server.
    let mut session = pin!(unconstrained(connector()?.connect(name, Box::new(near) as Box<dyn Stream>)));
    loop {
        let outcome = poll!(&mut session).map_err(failure)?;
        let mut flight = Vec::new();
        while let Some(Ok(1..)) = unconstrained(far.read_buf(&mut flight)).now_or_never() {}
        if outcome.is_pending() || !flight.is_empty() {
            let step =
                proto::Negotiate { step: TLS_HANDSHAKE, tls_handshake: Some(flight.into()), ..Default::default() };
            send(socket, &step).await?;
        }
        // The last flight of TLS 1.3 is the client's, and gets no reply.
        if let Poll::Ready(session) = outcome {
            return Ok(session);
        }
        far.write_all(receive(socket, TLS_HANDSHAKE).await?.tls_handshake()).await?;
    }
}

/// Checks that one of the cluster's authorities has signed the server's certificate. The host name is not checked,
/// since they sign only for the cluster's own servers.
pub(super) fn check_issuer(chain: &[CertificateDer<'_>], authorities: &[Bytes]) -> Result<()> {
    let (own, intermediates) = chain.split_first().ok_or_else(|| Error::denied("the server has no certificate"))?;
    let mut roots = RootCertStore::empty();
    roots.add_parsable_certificates(authorities.iter().map(|der| CertificateDer::from(&der[..])));
    let algorithms = provider().signature_verification_algorithms.all;
    ParsedCertificate::try_from(own)
        .and_then(|own| {
            verify_server_cert_signed_by_trust_anchor(&own, &roots, intermediates, UnixTime::now(), algorithms)
        })
        .map_err(|cause| Error::denied(format!("the master's authority does not vouch for the server: {cause}")))
}

#[expect(deprecated, reason = "the successor, aws-lc, adds minutes to every build")]
fn provider() -> CryptoProvider {
    crypto::ring::default_provider()
}

fn failure(cause: impl std::fmt::Display) -> Error {
    Error::denied(format!("the TLS handshake failed: {cause}"))
}

fn connector() -> Result<TlsConnector> {
    let provider = Arc::new(provider());
    let verifier = Arc::new(AnyCertificate(provider.signature_verification_algorithms));
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions().map_err(failure)?;
    let mut config = builder.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    config.resumption = Resumption::disabled();
    Ok(Arc::new(config).into())
}

/// A cluster issues its own certificates, so the handshake only proves that the server holds the key. Whose it is
/// comes out afterwards: from the channel binding with Kerberos, and from [`check_issuer`] with a token.
#[derive(Debug)]
struct AnyCertificate(WebPkiSupportedAlgorithms);

impl ServerCertVerifier for AnyCertificate {
    fn verify_server_cert(
        &self,
        _: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, certificate, signature, &self.0)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, certificate, signature, &self.0)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.0.supported_schemes()
    }
}
