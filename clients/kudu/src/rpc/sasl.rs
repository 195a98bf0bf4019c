//! The two SASL mechanisms of a negotiation.

use anabranch_client_common::framed;
use anabranch_client_kerberos::Handshake;
use bytes::Bytes;
use ring::digest::{SHA256, SHA384, SHA512, digest};
use rustls::pki_types::CertificateDer;

use super::{
    connection::Stream,
    step::{receive, send},
};
use crate::{Error, Result, error::Fault, proto};

pub(super) const PLAIN: &str = "PLAIN";
pub(super) const GSSAPI: &str = "GSSAPI";

const SUCCESS: i32 = 0;
const INITIATE: i32 = 2;
const CHALLENGE: i32 = 3;
const RESPONSE: i32 = 4;

pub(super) async fn plain(stream: &mut impl Stream, user: &str) -> Result<(), Fault> {
    // The server wants a password, and does not check it.
    initiate(stream, PLAIN, format!("\0{user}\0none").into()).await?;
    receive(stream, SUCCESS).await.map(drop)
}

/// Authenticates with Kerberos. Returns the server's nonce, signed, which proves to the server that the exchange is not
/// a replay.
pub(super) async fn kerberos(
    stream: &mut impl Stream,
    (mut handshake, token): (Handshake, Vec<u8>),
    certificate: Option<&CertificateDer<'_>>,
) -> Result<Option<Bytes>, Fault> {
    initiate(stream, GSSAPI, token.into()).await?;
    while !handshake.is_complete() {
        let token = handshake.step(receive(stream, CHALLENGE).await?.token())?;
        send(stream, &proto::Negotiate { step: RESPONSE, token: Some(token.into()), ..Default::default() }).await?;
    }
    let success = receive(stream, SUCCESS).await?;
    let session = handshake.finish()?;
    // A wrapped value starts with its length.
    let binding = success.channel_binding.map(|wrapped| session.unwrap(wrapped.get(4..).unwrap_or_default()));
    check_binding(binding.transpose()?.as_deref(), certificate.map(|certificate| &certificate[..]))?;
    let nonce = success.nonce.map(|nonce| session.wrap(&nonce)).transpose()?;
    Ok(nonce.map(|wrapped| framed(&wrapped).into()))
}

async fn initiate(stream: &mut impl Stream, mechanism: &str, token: Bytes) -> Result<(), Fault> {
    let mechanisms = vec![proto::SaslMechanism { name: mechanism.into() }];
    send(stream, &proto::Negotiate { step: INITIATE, mechanisms, token: Some(token), ..Default::default() }).await
}

/// The server signs the hash of its certificate (RFC 5929), so the TLS session must end where Kerberos does.
fn check_binding(binding: Option<&[u8]>, certificate: Option<&[u8]>) -> Result<()> {
    let is_bound = match (binding, certificate) {
        (Some(binding), Some(certificate)) => {
            [&SHA256, &SHA384, &SHA512].into_iter().any(|hash| digest(hash, certificate).as_ref() == binding)
        }
        (binding, certificate) => binding.is_none() && certificate.is_none(),
    };
    let message = "the TLS certificate is not that of the server which Kerberos vouches for; something on the way, such \
                   as a proxy, ends the TLS session";
    is_bound.then_some(()).ok_or_else(|| Error::denied(message))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_binding_must_be_the_hash_of_the_certificate_that_we_saw() {
        let hash = digest(&SHA256, b"ours");
        assert!(check_binding(Some(hash.as_ref()), Some(b"ours")).is_ok());
        assert!(check_binding(None, None).is_ok());
        for (binding, certificate) in [
            (Some(hash.as_ref()), Some(&b"another"[..])),
            (Some(&hash.as_ref()[..0]), Some(b"ours")),
            (None, Some(b"ours")),
            (Some(hash.as_ref()), None),
        ] {
            assert_eq!(check_binding(binding, certificate).unwrap_err().kind(), crate::ErrorKind::Denied);
        }
    }
}
