//! Carries the library's calls to a NameNode, over a connection on which we have logged in.

use std::{
    collections::HashMap,
    env,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use anabranch_api::{Error, Result, lock};
use anabranch_client_kerberos::Session;
use bytes::{Buf, Bytes, BytesMut};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::TcpStream,
    time::timeout,
};

use super::{Relay, accept, listen, malformed, silence};
use crate::hdfs::{
    greeting::{self, broken, explain},
    rpc::{self, ReplyHeader, RequestHeader, SUCCESS, Step, WRAP},
};

/// The first message after the login.
#[derive(Message)]
struct Context {
    #[prost(message, optional, tag = 2)]
    user: Option<User>,
    #[prost(string, tag = 3)]
    protocol: String,
}

#[derive(Message)]
struct User {
    #[prost(string, tag = 1)]
    effective: String,
}

#[derive(Message)]
struct Call {
    #[prost(string, tag = 1)]
    method: String,
}

/// The method of each call that awaits its reply.
type OpenCalls = Mutex<HashMap<u32, String>>;

impl Relay {
    /// Where the library finds the NameNode at `address`.
    pub(in crate::hdfs) fn name_node(self: &Arc<Self>, address: &str) -> Result<SocketAddr> {
        let mut ports = lock(&self.name_nodes);
        if let Some(&port) = ports.get(address) {
            return Ok(port);
        }
        let (listener, port) = listen()?;
        ports.insert(address.to_owned(), port);
        let relay = self.clone();
        let address = address.to_owned();
        tokio::spawn(async move {
            loop {
                let mut library = accept(&listener).await;
                let relay = relay.clone();
                let address = address.clone();
                tokio::spawn(async move {
                    if let Err(error) = relay.carry_calls(&mut library, &address).await {
                        relay.report(error.context(format_args!("the NameNode at {address}")));
                    }
                });
            }
        });
        Ok(port)
    }

    async fn carry_calls(self: &Arc<Self>, library: &mut TcpStream, address: &str) -> Result<()> {
        // The library is answered only after the login, so that it turns to the next NameNode if that fails.
        let login = timeout(self.call_limit, greeting::log_in(address, &self.site, &self.login)).await;
        let (mut server, session) = login.unwrap_or_else(silence)?;
        let Ok(Some(context)) = timeout(self.call_limit, self.admit(library)).await else { return Ok(()) };
        send(&mut server, &session, &context).await?;
        let (from_library, to_library) = library.split();
        let (from_server, to_server) = server.split();
        let calls = OpenCalls::default();
        tokio::select! {
            ended = pass_calls(from_library, to_server, &session, &calls) => ended,
            ended = self.pass_replies(from_server, to_library, &session, &calls) => ended,
        }
    }

    /// Tells the library that it needs no login. If it knows the password, returns the context for the NameNode.
    async fn admit(&self, library: &mut (impl AsyncRead + AsyncWrite + Unpin)) -> Option<Vec<u8>> {
        library.read_exact(&mut [0; rpc::PREAMBLE.len()]).await.ok()?;
        rpc::read_frame(library, rpc::MAX_LOGIN_BYTES).await.ok()?;
        library.write_all(&Step { state: SUCCESS, ..Step::default() }.to_reply()).await.ok()?;
        let whole = rpc::read_frame(library, rpc::MAX_LOGIN_BYTES).await.ok()?;
        let mut rest = whole.clone();
        RequestHeader::decode_length_delimited(&mut rest).ok()?;
        let header = &whole[..whole.len() - rest.len()];
        let Context { user, protocol } = Context::decode_length_delimited(rest).ok()?;
        user.filter(|user| user.effective == self.password)?;
        let user = env::var("HADOOP_PROXY_USER").ok().map(|effective| User { effective });
        Some(rpc::frame(&[header, &Context { user, protocol }.encode_length_delimited_to_vec()]))
    }

    async fn pass_replies(
        self: &Arc<Self>,
        mut server: impl AsyncRead + Unpin,
        mut library: impl AsyncWrite + Unpin,
        session: &Session,
        calls: &OpenCalls,
    ) -> Result<()> {
        let mut unwrapped = BytesMut::new();
        loop {
            let whole = receive(&mut server, session, &mut unwrapped).await?;
            let mut body = whole.clone();
            let header = ReplyHeader::decode_length_delimited(&mut body).map_err(malformed)?;
            let header_bytes = &whole[..whole.len() - body.len()];
            let method = lock(calls).remove(&header.call).unwrap_or_default();
            let reply = match header.status {
                SUCCESS if self.transfer_protection.is_some() => match self.redirect(&method, body) {
                    Ok(body) => rpc::frame(&[header_bytes, &body]),
                    Err(error) => {
                        let class = "java.io.IOException".to_owned();
                        let error = error.message().to_owned();
                        let refusal = ReplyHeader { call: header.call, status: rpc::ERROR, class, error };
                        rpc::frame(&[&refusal.encode_length_delimited_to_vec()])
                    }
                },
                _ => rpc::frame(&[&whole]),
            };
            library.write_all(&reply).await.map_err(broken)?;
        }
    }
}

/// Passes the library's calls on to the NameNode, until the library closes its connection.
async fn pass_calls(
    mut library: impl AsyncRead + Unpin,
    mut server: impl AsyncWrite + Unpin,
    session: &Session,
    calls: &OpenCalls,
) -> Result<()> {
    while let Ok(whole) = rpc::read_frame(&mut library, rpc::MAX_FRAME_BYTES).await {
        let mut rest = whole.clone();
        let header = RequestHeader::decode_length_delimited(&mut rest).map_err(malformed)?;
        lock(calls).insert(header.call as u32, Call::decode_length_delimited(rest).map_err(malformed)?.method);
        send(&mut server, session, &rpc::frame(&[&whole])).await?;
    }
    Ok(())
}

async fn send(server: &mut (impl AsyncWrite + Unpin), session: &Session, frame: &[u8]) -> Result<()> {
    if !session.wraps() {
        return server.write_all(frame).await.map_err(broken);
    }
    for part in frame.chunks(session.max_message_bytes()) {
        let step = Step { state: WRAP, token: Some(session.wrap(part).map_err(explain)?), methods: Vec::new() };
        server.write_all(&step.to_request()).await.map_err(broken)?;
    }
    Ok(())
}

/// The content of the next reply. Wrapped messages carry a stream of frames, which collects in `unwrapped`.
async fn receive(server: &mut (impl AsyncRead + Unpin), session: &Session, unwrapped: &mut BytesMut) -> Result<Bytes> {
    loop {
        let length = (&unwrapped[..]).try_get_u32().ok().map(|length| length as usize);
        match length {
            Some(length) if length > rpc::MAX_FRAME_BYTES => return Err(Error::failed("a reply is too long")),
            Some(length) if unwrapped.len() >= 4 + length => {
                return Ok(unwrapped.split_to(4 + length).freeze().slice(4..));
            }
            _ => {}
        }
        let mut frame = rpc::read_frame(server, rpc::MAX_FRAME_BYTES).await.map_err(broken)?;
        if !session.wraps() {
            return Ok(frame);
        }
        let header = ReplyHeader::decode_length_delimited(&mut frame).map_err(malformed)?;
        let step = Step::decode_length_delimited(frame).ok().filter(|_| header.call == rpc::SASL_CALL as u32);
        let Some(Step { state: WRAP, token: Some(token), .. }) = step else {
            return Err(Error::unavailable(format!("a reply lacks the agreed protection: {:?}", header.error)));
        };
        // A new connection has new keys, so a message that fails here need not stop the job.
        unwrapped.extend(session.unwrap(&token).map_err(|cause| Error::unavailable(cause.to_string()))?);
    }
}

#[cfg(test)]
mod tests {
    use anabranch_client_kerberos::Credentials;

    use super::*;
    use crate::hdfs::site::Site;

    #[tokio::test]
    async fn only_the_password_admits_and_the_name_node_is_not_told_it() {
        let relay = Relay::new(&Site::default(), &Credentials::TicketCache { name: None, principal: None }).unwrap();
        for name in [Some(relay.password.as_str()), Some("alice"), None] {
            let (mut library, mut ours) = tokio::io::duplex(1 << 10);
            let context = Context { user: name.map(|name| User { effective: name.into() }), protocol: "hdfs".into() };
            let header = RequestHeader::default().encode_length_delimited_to_vec();
            let context = rpc::frame(&[&header, &context.encode_length_delimited_to_vec()]);
            library.write_all(&[&rpc::PREAMBLE[..], &Step::default().to_request(), &context].concat()).await.unwrap();
            let passed_on = relay.admit(&mut ours).await.map(|context| String::from_utf8_lossy(&context).into_owned());
            assert_eq!(passed_on.is_some(), name == Some(&relay.password));
            assert!(passed_on.is_none_or(|context| context.ends_with("hdfs") && !context.contains(&relay.password)));
        }
    }
}
