//! A ZooKeeper session that logs in and reads znodes. The libraries for it would link Kerberos into the binary.

use std::{io, time::Duration};

use anabranch_client_common::framed;
use anabranch_client_kerberos::{Protection, Service};
use bytes::{Buf, BufMut, Bytes};
use futures::future::select_ok;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};

use crate::{Error, ZooKeeperLogin, security::host_of};

/// The time limit for finding a server, and then for each reply.
const TIMEOUT: Duration = Duration::from_secs(30);
/// How long to wait for one server before the next is tried in parallel.
const HEAD_START: Duration = Duration::from_millis(300);
/// Twice ZooKeeper's default limit on a znode.
const MAX_REPLY_BYTES: u32 = 2 << 20;

const GET_DATA: i32 = 4;
const SASL: i32 = 102;
const CLOSE: i32 = -11;

const BAD_ARGUMENTS: i32 = -8;
const NO_NODE: i32 = -101;
const NO_AUTH: i32 = -102;
const AUTH_FAILED: i32 = -115;
const LOGIN_REQUIRED: i32 = -124;

#[derive(Debug)]
pub(super) enum Fault {
    Unreachable(String),
    /// The server or the znode is closed to this user.
    Denied,
    Other(Error),
}

pub(super) struct Session {
    address: String,
    socket: TcpStream,
    last_call: i32,
}

impl Session {
    /// Opens a session with the first server that answers.
    pub(super) async fn open(servers: &[String]) -> Result<Self, Fault> {
        let attempts = servers.iter().zip(0..).map(|(address, place)| {
            Box::pin(async move {
                sleep(HEAD_START * place).await;
                Self::open_at(address).await
            })
        });
        match timeout(TIMEOUT, select_ok(attempts)).await {
            Ok(Ok((session, _))) => Ok(session),
            Ok(Err(Fault::Unreachable(cause))) => Err(Fault::Unreachable(format!("no server answers: {cause}"))),
            Ok(Err(fault)) => Err(fault),
            Err(_) => Err(silence()),
        }
    }

    async fn open_at(address: &str) -> Result<Self, Fault> {
        let mut session = Self { address: address.into(), socket: TcpStream::connect(address).await?, last_call: 0 };
        session.socket.set_nodelay(true)?;
        // The protocol's version and the last change seen; the timeout; no session to resume; not read-only.
        let mut request = vec![0; 4 + 8];
        request.put_i32(TIMEOUT.as_millis() as i32);
        request.put_i64(0);
        request.extend(framed(&[0; 16]));
        request.put_u8(0);
        let mut reply = session.exchange(&request).await?;
        let _version = reply.try_get_i32()?;
        let granted_ms = reply.try_get_i32()?;
        if granted_ms > 0 { Ok(session) } else { Err(Fault::Unreachable("it grants no session".into())) }
    }

    /// Authenticates both sides with Kerberos. ZooKeeper has no security layer, so later messages are not wrapped.
    pub(super) async fn log_in(&mut self, login: &ZooKeeperLogin) -> Result<(), Fault> {
        let host = host_of(&self.address);
        let service = match &login.principal {
            Some(principal) => Service::principal(principal, host),
            None => Service::on_host("zookeeper", host),
        };
        let refusal = |why: &str| Fault::Other(Error::refused(format!("it {why} the Kerberos login for {service}")));
        let (mut handshake, mut token) =
            login.credentials.start(service.clone(), &[Protection::Authentication]).await?;
        loop {
            let challenge = match self.call(SASL, &framed(&token)).await {
                Err(Fault::Denied) => return Err(refusal("refuses")),
                reply => reply?.unwrap_or_default(),
            };
            if handshake.is_complete() {
                return Ok(());
            }
            if challenge.is_empty() {
                return Err(refusal("does not take"));
            }
            token = handshake.step(&challenge)?;
        }
    }

    /// `None` if there is no such znode.
    pub(super) async fn read(&mut self, path: &str) -> Result<Option<Bytes>, Fault> {
        const NO_WATCH: u8 = 0;
        self.call(GET_DATA, &[framed(path.as_bytes()), vec![NO_WATCH]].concat()).await
    }

    /// Closes the session. A failure does no harm, since the session then expires by itself.
    pub(super) async fn close(mut self) {
        let _ = timeout(Duration::from_secs(1), self.call(CLOSE, &[])).await;
    }

    /// Makes a call, and returns the byte string that its reply starts with. `None` if the znode does not exist.
    async fn call(&mut self, operation: i32, body: &[u8]) -> Result<Option<Bytes>, Fault> {
        self.last_call += 1;
        let request = [&self.last_call.to_be_bytes(), &operation.to_be_bytes(), body].concat();
        let mut reply = timeout(TIMEOUT, self.exchange(&request)).await.map_err(|_| silence())??;
        let call = reply.try_get_i32()?;
        let _last_change = reply.try_get_i64()?;
        let code = reply.try_get_i32()?;
        match code {
            _ if call != self.last_call => Err(malformed()),
            0 => {
                // A length of -1 is Java's null.
                let length = usize::try_from(reply.try_get_i32()?).unwrap_or(0);
                if length <= reply.len() { Ok(Some(reply.split_to(length))) } else { Err(malformed()) }
            }
            NO_NODE => Ok(None),
            NO_AUTH | AUTH_FAILED | LOGIN_REQUIRED => Err(Fault::Denied),
            BAD_ARGUMENTS => Err(Fault::Other(Error::refused("`zookeeper.znode.parent` is not a valid path"))),
            _ => Err(Fault::Unreachable(format!("it answers with the error {code}"))),
        }
    }

    async fn exchange(&mut self, request: &[u8]) -> Result<Bytes, Fault> {
        self.socket.write_all(&framed(request)).await?;
        let length = self.socket.read_u32().await?;
        if length > MAX_REPLY_BYTES {
            return Err(malformed());
        }
        let mut reply = vec![0; length as usize];
        self.socket.read_exact(&mut reply).await?;
        Ok(reply.into())
    }
}

fn silence() -> Fault {
    Fault::Unreachable("it does not answer".into())
}

fn malformed() -> Fault {
    Fault::Unreachable("the reply is not ZooKeeper's".into())
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Unreachable(match cause.kind() {
            io::ErrorKind::UnexpectedEof => "the server closed the connection".into(),
            _ => cause.to_string(),
        })
    }
}

impl From<bytes::TryGetError> for Fault {
    fn from(_: bytes::TryGetError) -> Self {
        malformed()
    }
}

impl From<anabranch_client_kerberos::Error> for Fault {
    fn from(error: anabranch_client_kerberos::Error) -> Self {
        Self::Other(error.into())
    }
}

#[cfg(test)]
mod tests {
    use tokio::net::TcpListener;

    use super::*;

    /// Sends these bytes to its first client, and stays connected.
    async fn server(bytes: Vec<u8>) -> String {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            let (mut socket, _) = listener.accept().await.unwrap();
            socket.write_all(&bytes).await.unwrap();
            socket.read_to_end(&mut Vec::new()).await
        });
        address
    }

    #[tokio::test]
    async fn a_silent_or_foreign_server_is_passed_over_and_a_broken_reply_is_an_error() {
        let welcome = framed(&[0, 0, 0, 0, 0, 0, 1, 0]);
        let too_short = framed(&[&1i32.to_be_bytes()[..], &[0; 12], &9i32.to_be_bytes(), b"x"].concat());
        let servers = [
            server(Vec::new()).await,
            server(b"HTTP/1.1 400".into()).await,
            server([welcome, too_short].concat()).await,
        ];
        let mut session = Session::open(&servers).await.unwrap();
        assert_eq!(session.address, servers[2]);
        assert!(
            matches!(session.read("/a").await, Err(Fault::Unreachable(cause)) if cause.contains("not ZooKeeper's"))
        );
    }
}
