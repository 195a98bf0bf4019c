//! TCP connections that notice a dead peer.

use std::{io, time::Duration};

use anabranch_client_common::Address;
use socket2::{SockRef, TcpKeepalive};
use tokio::{
    net::{TcpStream, lookup_host},
    time::timeout,
};

/// For the look-up of a name, and for each of its addresses.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const KEEPALIVE_INTERVAL: Duration = Duration::from_secs(15);
const KEEPALIVE_PROBES: u32 = 3;

/// A query may rightly take hours, so reads need no timeout of their own: they fail about a minute after the peer's
/// machine has stopped answering.
pub async fn connect_tcp(address: &Address) -> io::Result<TcpStream> {
    let found = within_timeout(lookup_host((address.host.as_str(), address.port))).await?;
    let mut failure = io::Error::new(io::ErrorKind::NotFound, "the name has no address");
    for candidate in found {
        match within_timeout(TcpStream::connect(candidate)).await {
            Ok(tcp) => return configure(&tcp).map(|()| tcp),
            Err(cause) => failure = cause,
        }
    }
    Err(failure)
}

async fn within_timeout<T>(work: impl Future<Output = io::Result<T>>) -> io::Result<T> {
    let late = |_| io::Error::new(io::ErrorKind::TimedOut, format!("no answer in {} s", CONNECT_TIMEOUT.as_secs()));
    timeout(CONNECT_TIMEOUT, work).await.map_err(late)?
}

fn configure(tcp: &TcpStream) -> io::Result<()> {
    tcp.set_nodelay(true)?;
    let socket = SockRef::from(tcp);
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_INTERVAL).with_interval(KEEPALIVE_INTERVAL);
    socket.set_tcp_keepalive(&keepalive.with_retries(KEEPALIVE_PROBES))?;
    // No probes are sent while a write waits for its acknowledgement.
    #[cfg(target_os = "linux")]
    socket.set_tcp_user_timeout(Some(KEEPALIVE_INTERVAL * (KEEPALIVE_PROBES + 1)))?;
    Ok(())
}
