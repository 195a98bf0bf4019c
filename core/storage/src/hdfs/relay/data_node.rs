//! Carries the library's connections to a DataNode, each only if its login settles on enough protection.
//!
//! The login is DIGEST-MD5, whose proofs cover the chosen protection. So once the library has named its choice, nobody
//! between can lower it, and the rest of the bytes pass unread.

use std::{
    net::SocketAddr,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Result, lock};
use anabranch_client_kerberos::Protection;
use prost::Message;
use tokio::{
    io::{self, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    time::timeout,
};

use super::{Relay, accept, listen, malformed, silence};
use crate::hdfs::{greeting::broken, rpc};

const SASL_MAGIC: u32 = 0xDEAD_BEEF;
const BUFFER_BYTES: usize = 128 << 10;
/// A port that has neither been handed out nor used for this long is closed. No read or write keeps it longer.
const IDLE_LIMIT: Duration = Duration::from_secs(600);
/// How long one direction may go on after the other has ended.
const LINGER_LIMIT: Duration = Duration::from_secs(180);

pub(super) struct Port {
    address: SocketAddr,
    handed_out: Instant,
}

#[derive(Message)]
struct LoginStep {
    #[prost(bytes, tag = 2)]
    payload: Vec<u8>,
}

impl Relay {
    /// Where the library finds the DataNode at `address`.
    pub(super) fn data_node(self: &Arc<Self>, address: String) -> Result<SocketAddr> {
        let mut ports = lock(&self.data_nodes);
        if let Some(port) = ports.get_mut(&address) {
            port.handed_out = Instant::now();
            return Ok(port.address);
        }
        let (listener, ours) = listen()?;
        ports.insert(address.clone(), Port { address: ours, handed_out: Instant::now() });
        tokio::spawn(self.clone().serve(listener, address));
        Ok(ours)
    }

    async fn serve(self: Arc<Self>, listener: TcpListener, address: String) {
        loop {
            let Ok(mut library) = timeout(IDLE_LIMIT, accept(&listener)).await else {
                let mut ports = lock(&self.data_nodes);
                if ports.get(&address).is_some_and(|port| port.handed_out.elapsed() < IDLE_LIMIT) {
                    continue;
                }
                ports.remove(&address);
                return;
            };
            let relay = self.clone();
            let address = address.clone();
            tokio::spawn(async move {
                if let Err(error) = relay.carry_blocks(&mut library, &address).await {
                    relay.report(error.context(format_args!("the DataNode at {address}")));
                }
            });
        }
    }

    async fn carry_blocks(&self, library: &mut TcpStream, address: &str) -> Result<()> {
        let connected = timeout(self.call_limit, async { TcpStream::connect(address).await.map_err(broken) }).await;
        let mut server = connected.unwrap_or_else(silence)?;
        server.set_nodelay(true).map_err(broken)?;
        let (mut from_library, mut to_library) = library.split();
        let (mut from_server, mut to_server) = server.split();
        let least = self.transfer_protection.unwrap_or(Protection::Authentication);
        let mut down = pin!(copy(&mut from_server, &mut to_library));
        tokio::select! {
            checked = timeout(self.call_limit, watch_login(&mut from_library, &mut to_server, least)) => {
                checked.unwrap_or_else(silence)?;
            }
            _ = &mut down => {
                return Err(Error::unavailable("it has closed the connection during the login")
                    .with_hint("check that it has `dfs.data.transfer.protection` too, and a port above 1023"));
            }
        }
        let mut up = pin!(copy(&mut from_library, &mut to_server));
        let rest = tokio::select! {
            ended = &mut up => { ended?; timeout(LINGER_LIMIT, down).await }
            ended = &mut down => { ended?; timeout(LINGER_LIMIT, up).await }
        };
        rest.unwrap_or_else(silence)
    }
}

async fn copy(from: &mut (impl AsyncRead + Unpin), to: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
    io::copy_buf(&mut BufReader::with_capacity(BUFFER_BYTES, from), to).await.map_err(broken)?;
    to.shutdown().await.map_err(broken)
}

/// Passes on the library's side of the login, but not a choice below `least`.
async fn watch_login(
    library: &mut (impl AsyncRead + Unpin),
    server: &mut (impl AsyncWrite + Unpin),
    least: Protection,
) -> Result<()> {
    let too_weak = |offer: &str| {
        Error::failed(format!("it offers {offer}, but the settings ask for `{least}`")).with_hint(
            "give the cluster and the job the same `dfs.data.transfer.protection` and `dfs.encrypt.data.transfer`",
        )
    };
    if library.read_u32().await.map_err(broken)? != SASL_MAGIC {
        return Err(too_weak("no protection"));
    }
    let opening = read_delimited(library).await?;
    server.write_all(&[&SASL_MAGIC.to_be_bytes()[..], &opening].concat()).await.map_err(broken)?;
    let response = read_delimited(library).await?;
    match choice(&LoginStep::decode_length_delimited(&response[..]).map_err(malformed)?.payload) {
        Some(chosen) if chosen >= least => server.write_all(&response).await.map_err(broken),
        Some(chosen) => Err(too_weak(&format!("the protection `{chosen}`"))),
        None => Err(too_weak("an unknown protection")),
    }
}

/// The protection that the library has chosen. The last one in the response counts, since earlier text echoes the
/// server and could hold anything.
fn choice(response: &[u8]) -> Option<Protection> {
    str::from_utf8(response).ok()?.rsplit_once(",qop=")?.1.split(',').next()?.parse().ok()
}

/// A message, with its length in front.
async fn read_delimited(stream: &mut (impl AsyncRead + Unpin)) -> Result<Vec<u8>> {
    const MAX_LENGTH_BYTES: usize = 10;
    let mut message = Vec::new();
    while message.len() < MAX_LENGTH_BYTES && message.last().is_none_or(|byte| byte & 0x80 != 0) {
        message.push(stream.read_u8().await.map_err(broken)?);
    }
    let start = message.len();
    let length = prost::decode_length_delimiter(&message[..]).map_err(malformed)?;
    if length > rpc::MAX_LOGIN_BYTES {
        return Err(Error::unavailable("a message of the login is too long"));
    }
    message.resize(start + length, 0);
    stream.read_exact(&mut message[start..]).await.map_err(broken)?;
    Ok(message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_weaker_choice_never_reaches_the_server() {
        let step = |text: &str| LoginStep { payload: text.into() }.encode_length_delimited_to_vec();
        let login = |response: &str| [&SASL_MAGIC.to_be_bytes()[..], &step(""), &step(response)].concat();
        for (sent, refusal) in [
            (login(r#"realm="0",qop=auth-conf,response=proof"#), None),
            (login(r#"realm="0",qop=auth-int,response=proof"#), Some("the protection `integrity`")),
            (login(r#"realm=",qop=auth-conf,",qop=auth,response=proof"#), Some("the protection `authentication`")),
            (login("response=proof"), Some("an unknown protection")),
            (b"a request without a login, with its proof".to_vec(), Some("no protection")),
        ] {
            let mut received = Vec::new();
            let outcome = watch_login(&mut &sent[..], &mut received, Protection::Privacy).await;
            let expected = refusal.map(|offer| format!("it offers {offer}, but the settings ask for `privacy`"));
            assert_eq!(outcome.err().map(|error| error.message().to_owned()), expected);
            assert_eq!(received.ends_with(b"proof"), refusal.is_none());
        }
    }
}
