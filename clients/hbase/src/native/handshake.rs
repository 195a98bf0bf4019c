//! Opens and authenticates a connection to a server.

use std::{env, io, sync::Arc, time::Duration};

use anabranch_client_common::framed;
use anabranch_client_kerberos::{Handshake, Session};
use prost::Message;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use super::{connection::Connection, proto, wrapping};
use crate::{Error, Kerberos, Result};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const MAGIC_AND_VERSION: &[u8] = b"HBas\0";
const SIMPLE_AUTHENTICATION: u8 = 80;
const KERBEROS_AUTHENTICATION: u8 = 81;
const CODEC: &str = "org.apache.hadoop.hbase.codec.KeyValueCodec";
/// A server without Kerberos sends this in place of a token's length.
const SWITCH_TO_SIMPLE: i32 = -88;
const MAX_TOKEN_BYTES: i32 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Service {
    Client,
    Master,
}

pub(super) async fn open(address: &str, service: Service, kerberos: Option<&Kerberos>) -> Result<Connection> {
    // The KDC has a time limit of its own.
    let start = match kerberos {
        Some(kerberos) => Some(kerberos.credentials.start(kerberos.service(address), &kerberos.protections).await?),
        None => None,
    };
    let late = |_| Error::transient(format!("cannot connect within {CONNECT_TIMEOUT:?}"));
    tokio::time::timeout(CONNECT_TIMEOUT, greet(address, service, start)).await.map_err(late)?
}

/// Sends the preamble and the connection header. A server answers the header only if it rejects it.
async fn greet(address: &str, service: Service, start: Option<(Handshake, Vec<u8>)>) -> Result<Connection> {
    let mut socket = TcpStream::connect(address).await.map_err(unreachable)?;
    socket.set_nodelay(true).map_err(unreachable)?;
    let method = if start.is_some() { KERBEROS_AUTHENTICATION } else { SIMPLE_AUTHENTICATION };
    socket.write_all(&[MAGIC_AND_VERSION, &[method]].concat()).await.map_err(unreachable)?;
    // After Kerberos, a name in the header would ask to act for another user.
    let (user, session) = match start {
        Some(start) => (None, Some(authenticate(&mut socket, start).await?).filter(Session::wraps).map(Arc::new)),
        None => (Some(simple_user()), None),
    };
    let service = match service {
        Service::Client => "ClientService",
        Service::Master => "MasterService",
    };
    let header = proto::ConnectionHeader { user, service: service.into(), cell_block_codec: CODEC.into() };
    wrapping::write(&mut socket, session.as_deref(), &framed(&header.encode_to_vec()), &[])
        .await
        .map_err(unreachable)?;
    Ok(Connection::new(socket, session))
}

fn simple_user() -> proto::UserInformation {
    let user = ["HADOOP_USER_NAME", "USER"].into_iter().find_map(|name| env::var(name).ok().filter(|u| !u.is_empty()));
    proto::UserInformation { effective_user: user.unwrap_or_else(|| "anabranch".into()) }
}

async fn authenticate(socket: &mut TcpStream, (mut handshake, mut token): (Handshake, Vec<u8>)) -> Result<Session> {
    loop {
        socket.write_all(&framed(&token)).await.map_err(unreachable)?;
        if handshake.is_complete() {
            return Ok(handshake.finish()?);
        }
        if socket.read_i32().await.map_err(unreachable)? != 0 {
            let class = read_token(socket).await?;
            let message = read_token(socket).await?;
            let cause = Error::exception(&String::from_utf8_lossy(&class), &String::from_utf8_lossy(&message));
            return Err(Error::refused(format!("it refuses the Kerberos login; check its principal: {cause}")));
        }
        token = handshake.step(&read_token(socket).await?)?;
    }
}

async fn read_token(socket: &mut TcpStream) -> Result<Vec<u8>> {
    let mut token = match socket.read_i32().await.map_err(unreachable)? {
        SWITCH_TO_SIMPLE => return Err(Error::refused("it does not offer Kerberos, and the settings require it")),
        // Java's null.
        -1 => Vec::new(),
        length @ 0..=MAX_TOKEN_BYTES => vec![0; length as usize],
        _ => return Err(Error::transient("its reply to the Kerberos login is not HBase's")),
    };
    socket.read_exact(&mut token).await.map_err(unreachable)?;
    Ok(token)
}

fn unreachable(cause: io::Error) -> Error {
    Error::transient(format!("cannot connect: {cause}"))
}
