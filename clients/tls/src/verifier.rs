//! Checks a server's certificate as far as `ssl-mode` asks.

use std::sync::LazyLock;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{self, WebPkiSupportedAlgorithms},
    pki_types::{CertificateDer, ServerName, UnixTime},
    server::ParsedCertificate,
};

use crate::certificate;

/// They are read at the first connection, so that an offline check needs none.
static SYSTEM_ROOTS: LazyLock<Roots> = LazyLock::new(|| Roots::new(rustls_native_certs::load_native_certs().certs));

#[derive(Debug)]
pub(crate) struct Roots {
    store: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl Roots {
    pub(crate) fn new(certificates: Vec<CertificateDer<'static>>) -> Self {
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(certificates.iter().cloned());
        Self { store, certificates }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.store.is_empty()
    }
}

#[derive(Debug)]
pub(crate) struct Verifier {
    pub(crate) checks_issuer: bool,
    pub(crate) checks_name: bool,
    /// `None` stands for the system's.
    pub(crate) roots: Option<Roots>,
    pub(crate) algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        if !self.checks_issuer {
            return Ok(ServerCertVerified::assertion());
        }
        let roots = self.roots.as_ref().unwrap_or_else(|| &SYSTEM_ROOTS);
        let parsed = ParsedCertificate::try_from(own)?;
        let algorithms = self.algorithms.all;
        match verify_server_cert_signed_by_trust_anchor(&parsed, &roots.store, intermediates, now, algorithms) {
            // `openssl req -x509` marks a self-signed certificate as an authority's, which rustls does not take from a
            // server. It has checked the dates by then.
            Err(Error::InvalidCertificate(CertificateError::Other(cause)))
                if cause.to_string().contains("CaUsedAsEndEntity") =>
            {
                if !roots.certificates.contains(own) {
                    return Err(CertificateError::UnknownIssuer.into());
                }
            }
            outcome => outcome?,
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        crypto::verify_tls12_signature(message, own, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        match certificate::version_1_key(own) {
            Some(key) => crypto::verify_tls13_signature_with_raw_key(message, &key.into(), signature, &self.algorithms),
            None => crypto::verify_tls13_signature(message, own, signature, &self.algorithms),
        }
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
