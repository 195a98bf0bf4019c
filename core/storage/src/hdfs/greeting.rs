//! Connects to a NameNode, checks how it authenticates against the settings, and logs in.

use std::io;

use anabranch_api::{Error, Result};
use anabranch_client_kerberos as kerberos;
use anabranch_client_kerberos::{Credentials, Service, Session};
use prost::Message;
use tokio::{io::AsyncWriteExt, net::TcpStream};

use super::{
    rpc::{self, INITIATE, NEGOTIATE, RESPONSE, ReplyHeader, SUCCESS, Step},
    site::Site,
};

pub(super) fn explain(error: kerberos::Error) -> Error {
    if error.is_outage() { Error::unavailable(error.to_string()) } else { Error::failed(error.to_string()) }
}

pub(super) fn broken(cause: io::Error) -> Error {
    Error::unavailable(cause.to_string())
}

/// `login` is `None` if the settings do not ask for Kerberos.
pub(super) async fn greet(address: &str, site: &Site, login: Option<&Credentials>) -> Result<()> {
    match login {
        Some(login) => log_in(address, site, login).await.map(drop),
        None if is_open(&ask_for_offer(address).await?.1) => Ok(()),
        // The client library would report such a NameNode as being down.
        None => Err(Error::failed("it requires Kerberos")
            .with_hint("point HADOOP_CONF_DIR at the cluster's settings, and give a keytab or run `kinit`")),
    }
}

/// Succeeds only if the NameNode has proved who it is, and has agreed to a protection that the settings allow.
pub(super) async fn log_in(address: &str, site: &Site, login: &Credentials) -> Result<(TcpStream, Session)> {
    let (mut stream, offer) = ask_for_offer(address).await?;
    let method = offer.methods.iter().find(|method| method.name == "KERBEROS").filter(|_| !is_open(&offer));
    let method = method.ok_or_else(|| Error::failed("it does not use Kerberos, which the settings ask for"))?;
    let service = match site.get("dfs.namenode.kerberos.principal") {
        Some(pattern) => Service::principal(pattern, &method.host),
        None => Service::on_host(&method.service, &method.host),
    };
    let (mut handshake, token) = login.start(service, &site.rpc_protections()?).await.map_err(explain)?;
    let mut step = Step { state: INITIATE, token: Some(token), methods: vec![method.clone()] };
    loop {
        let reply = exchange(&mut stream, step).await?;
        if reply.state == SUCCESS {
            return Ok((stream, handshake.finish().map_err(explain)?));
        }
        let token = handshake.step(&reply.token.unwrap_or_default()).map_err(explain)?;
        step = Step { state: RESPONSE, token: Some(token), methods: Vec::new() };
    }
}

fn is_open(offer: &Step) -> bool {
    offer.state == SUCCESS || offer.methods.iter().any(|method| method.name == "SIMPLE")
}

async fn ask_for_offer(address: &str) -> Result<(TcpStream, Step)> {
    let mut stream = TcpStream::connect(address).await.map_err(broken)?;
    stream.set_nodelay(true).map_err(broken)?;
    stream.write_all(&rpc::PREAMBLE).await.map_err(broken)?;
    let offer = exchange(&mut stream, Step { state: NEGOTIATE, ..Step::default() }).await?;
    Ok((stream, offer))
}

async fn exchange(stream: &mut TcpStream, step: Step) -> Result<Step> {
    stream.write_all(&step.to_request()).await.map_err(broken)?;
    let foreign = || Error::failed("it does not answer as a NameNode").with_hint("use its RPC port, often 8020");
    let mut reply = match rpc::read_frame(stream, rpc::MAX_LOGIN_BYTES).await {
        Err(cause) if cause.kind() == io::ErrorKind::InvalidData => return Err(foreign()),
        reply => reply.map_err(broken)?,
    };
    match ReplyHeader::decode_length_delimited(&mut reply).map_err(|_| foreign())? {
        ReplyHeader { status: SUCCESS, .. } => Step::decode_length_delimited(reply).map_err(|_| foreign()),
        ReplyHeader { error, .. } => Err(Error::failed(format!("it refused the login: {error}"))
            .with_hint("check `dfs.namenode.kerberos.principal`, and the machines' clocks")),
    }
}
