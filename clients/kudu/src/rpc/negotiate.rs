//! Opens a connection: features, then TLS, then authentication.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use anabranch_client_common::lock;
use anabranch_client_kerberos::{Handshake, Protection, Service};
use bytes::Bytes;
use prost::Message;
use rustls::pki_types::CertificateDer;
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use super::{
    Address,
    connection::Stream,
    frame, sasl,
    step::{receive, send},
    tls,
};
use crate::{Error, Result, Security, error::Fault, proto, security::EncryptionPolicy};

const PREAMBLE: &[u8] = b"hrpc\x09\0\0";
const CONTEXT_CALL: i32 = -3;
/// Shorter than the limit for connecting, so that the error names the KDC. A ticket that arrives late serves the next
/// attempt.
const KDC_LIMIT: Duration = Duration::from_secs(8);

const APPLICATION_FEATURES: i32 = 1;
const TLS: i32 = 2;
const TLS_AUTHENTICATION_ONLY: i32 = 3;

const NEGOTIATE: i32 = 1;
const TOKEN_EXCHANGE: i32 = 6;

/// How a client proves who it is, and makes sure of its servers.
pub(crate) struct Identity {
    pub(crate) security: Security,
    /// The user of the operating system, whose name Kudu trusts when there is no Kerberos.
    user: String,
    has_used_kerberos: AtomicBool,
    token: Mutex<Option<Arc<Token>>>,
    lost_token: AtomicBool,
}

/// Stands in for Kerberos at tablet servers, so that a large cluster does not cost a ticket for each.
struct Token {
    signed: proto::SignedToken,
    /// Only a server with a certificate from one of these gets to see the token.
    authorities: Vec<Bytes>,
}

/// A connection after its TLS handshake, if it has one.
struct Channel {
    stream: Box<dyn Stream>,
    answer: proto::Negotiate,
    /// The server's own comes first. Empty without TLS.
    certificates: Vec<CertificateDer<'static>>,
}

impl Identity {
    pub(crate) fn new(security: Security) -> Self {
        Self {
            security,
            user: whoami::username().unwrap_or_else(|_| "anabranch".into()),
            has_used_kerberos: AtomicBool::new(false),
            token: Mutex::default(),
            lost_token: AtomicBool::new(false),
        }
    }

    /// Takes the leading master's token. Without Kerberos nothing would vouch for its authorities.
    pub(crate) fn adopt_token(&self, reply: &proto::Connected) {
        if let Some(signed) = reply.token.clone().filter(|_| self.has_used_kerberos.load(Relaxed)) {
            tracing::debug!("Kudu issued an authentication token");
            *lock(&self.token) = Some(Arc::new(Token { signed, authorities: reply.authorities.clone() }));
        }
    }

    /// Whether a new token is needed. It is true once after each rejected token.
    pub(crate) fn wants_token(&self) -> bool {
        self.lost_token.swap(false, Relaxed)
    }

    /// Opens and authenticates a connection. The token is never used with a master, since a master issues new tokens
    /// only to clients that have authenticated with Kerberos.
    pub(super) async fn connect(&self, address: &Address, is_master: bool) -> Result<Box<dyn Stream>, Fault> {
        let token = lock(&self.token).clone().filter(|_| !is_master);
        let mut channel = self.open(address, token.is_some()).await?;
        if let Some(token) = token.filter(|_| channel.answer.authentication_types.iter().any(|way| way.token.is_some()))
        {
            match show_token(&mut channel, &token).await {
                Ok(()) => return self.finish(channel, None).await,
                // Kerberos proves all that a token does, and it also works for a certificate from another authority.
                Err(fault @ (Fault::TokenExpired(_) | Fault::Final(_))) => {
                    tracing::debug!("Kudu at {address} gets Kerberos in place of a token: {}", fault.into_error());
                    lock(&self.token).take_if(|held| Arc::ptr_eq(held, &token));
                    self.lost_token.store(true, Relaxed);
                    channel = self.open(address, false).await?;
                }
                Err(fault) => return Err(fault),
            }
        }
        let nonce = match self.start_kerberos(address, &channel.answer.mechanisms).await? {
            Some(start) => {
                let nonce = sasl::kerberos(&mut channel.stream, start, channel.certificates.first()).await?;
                self.has_used_kerberos.store(true, Relaxed);
                nonce
            }
            None => sasl::plain(&mut channel.stream, &self.user).await.map(|()| None)?,
        };
        self.finish(channel, nonce).await
    }

    async fn open(&self, address: &Address, has_token: bool) -> Result<Channel, Fault> {
        let mut socket = TcpStream::connect((address.host.as_str(), address.port)).await?;
        socket.set_nodelay(true)?;
        socket.write_all(PREAMBLE).await?;

        // As in Kudu's own clients, bytes that stay on this machine need no encryption.
        let may_be_plain = socket.peer_addr()?.ip() == socket.local_addr()?.ip()
            && self.security.encryption != EncryptionPolicy::Required;
        let by_sasl = proto::AuthenticationType { sasl: Some(proto::Empty {}), token: None };
        let by_token = proto::AuthenticationType { sasl: None, token: Some(proto::Empty {}) };
        let offer = proto::Negotiate {
            step: NEGOTIATE,
            features: [APPLICATION_FEATURES, TLS]
                .into_iter()
                .chain(may_be_plain.then_some(TLS_AUTHENTICATION_ONLY))
                .collect(),
            authentication_types: [by_sasl].into_iter().chain(has_token.then_some(by_token)).collect(),
            ..Default::default()
        };
        send(&mut socket, &offer).await?;
        let answer = receive(&mut socket, NEGOTIATE).await?;
        let is_agreed = |feature| offer.features.contains(&feature) && answer.features.contains(&feature);

        if !is_agreed(TLS) {
            if self.security.encryption != EncryptionPolicy::Optional {
                return Err(
                    Error::denied("the server does not offer TLS, which `kudu.encryptionPolicy` requires").into()
                );
            }
            return Ok(Channel { stream: Box::new(socket), answer, certificates: Vec::new() });
        }
        let mut session = tls::handshake(&mut socket).await?;
        let certificates = session.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        let stream: Box<dyn Stream> = if is_agreed(TLS_AUTHENTICATION_ONLY) {
            Box::new(socket)
        } else {
            *session.get_mut().0 = Box::new(socket);
            Box::new(session)
        };
        Ok(Channel { stream, answer, certificates })
    }

    /// Starts a Kerberos exchange. Returns `None` if both sides accept the plain user name instead.
    async fn start_kerberos(
        &self,
        address: &Address,
        offered: &[proto::SaslMechanism],
    ) -> Result<Option<(Handshake, Vec<u8>)>, Fault> {
        let is_offered = |name| offered.iter().any(|mechanism| mechanism.name == name);
        let may_be_plain = is_offered(sasl::PLAIN) && !self.security.requires_authentication;
        if !is_offered(sasl::GSSAPI) {
            let refusal = || Error::denied("the server does not offer Kerberos, and the settings require it").into();
            return may_be_plain.then_some(None).ok_or_else(refusal);
        }
        let service = Service::on_host(&self.security.service, &address.host);
        match timeout(KDC_LIMIT, self.security.credentials.start(service, &[Protection::Integrity])).await {
            Ok(Err(error)) if may_be_plain && !error.is_outage() && !self.has_used_kerberos.load(Relaxed) => {
                tracing::debug!("Kudu at {address} is used without Kerberos: {error}");
                Ok(None)
            }
            Ok(start) => Ok(Some(start?)),
            Err(_) => Err(Fault::Elsewhere("no Kerberos ticket from the KDC in time".into())),
        }
    }

    async fn finish(&self, mut channel: Channel, nonce: Option<Bytes>) -> Result<Box<dyn Stream>, Fault> {
        let user = Some(proto::UserInformation { real_user: self.user.clone() });
        let header = proto::RequestHeader { call_id: CONTEXT_CALL, ..Default::default() };
        frame::write(&mut channel.stream, &header, &proto::ConnectionContext { user, nonce }.encode_to_vec()).await?;
        Ok(channel.stream)
    }
}

async fn show_token(channel: &mut Channel, token: &Token) -> Result<(), Fault> {
    tls::check_issuer(&channel.certificates, &token.authorities)?;
    let step =
        proto::Negotiate { step: TOKEN_EXCHANGE, signed_token: Some(token.signed.clone()), ..Default::default() };
    send(&mut channel.stream, &step).await?;
    receive(&mut channel.stream, TOKEN_EXCHANGE).await.map(drop)
}
