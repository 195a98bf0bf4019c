//! One socket to one server, with many calls in flight.

use std::{
    collections::HashMap,
    io,
    sync::{Arc, Mutex},
    time::Duration,
};

use anabranch_client_common::lock;
use anabranch_client_kerberos::Session;
use bytes::{Buf, Bytes};
use prost::Message;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    sync::{mpsc, oneshot},
    task::AbortHandle,
};

use super::{
    proto,
    wrapping::{self, MAX_REPLY_BYTES, Reader},
};
use crate::{Error, Result};

const QUEUED_CALLS: usize = 8;
/// The call id with which a server reports an error of the connection as a whole.
const NO_CALL: u32 = u32::MAX;

pub(super) struct Connection {
    frames: mpsc::Sender<Frame>,
    calls: Arc<Mutex<Calls>>,
    task: AbortHandle,
}

/// The protobuf part of a call, and its cell block.
type Frame = [Vec<u8>; 2];

#[derive(Default)]
struct Calls {
    last_id: u32,
    waiting: HashMap<u32, oneshot::Sender<Result<Bytes>>>,
    closed_by: Option<Error>,
}

impl Calls {
    fn close(&mut self, cause: Error) {
        self.waiting.drain().for_each(|(_, caller)| drop(caller.send(Err(cause.clone()))));
        self.closed_by.get_or_insert(cause);
    }
}

impl Connection {
    /// Starts a task that writes the calls, so that a caller that is cancelled cannot leave half a call on the wire.
    pub(super) fn new(socket: impl AsyncRead + AsyncWrite + Send + 'static, session: Option<Arc<Session>>) -> Self {
        let (frames, queue) = mpsc::channel(QUEUED_CALLS);
        let calls = Arc::new(Mutex::new(Calls::default()));
        let task = tokio::spawn({
            let calls = calls.clone();
            async move {
                let (reader, writer) = tokio::io::split(socket);
                let cause = tokio::select! {
                    biased;
                    Err(cause) = receive(Reader::new(reader, session.as_deref()), &calls) => cause,
                    Err(cause) = send(writer, session.as_deref(), queue) => broken(cause),
                };
                lock(&calls).close(cause);
            }
        });
        Self { frames, calls, task: task.abort_handle() }
    }

    pub(super) fn is_open(&self) -> bool {
        !self.frames.is_closed() && lock(&self.calls).closed_by.is_none()
    }

    /// Returns the reply and its cell block. A call that times out closes the connection.
    pub(super) async fn call<R: Message + Default>(
        &self,
        method: &str,
        request: &impl Message,
        cells: Vec<u8>,
        timeout: Duration,
    ) -> Result<(R, Bytes)> {
        let (call_id, reply) = self.register()?;
        let header = proto::RequestHeader {
            call_id,
            method: method.into(),
            has_parameter: true,
            cell_block: (!cells.is_empty()).then_some(proto::CellBlockMeta { length: cells.len() as u32 }),
            // The server drops a call that has waited this long, so a late copy cannot land long after its retry.
            timeout_ms: timeout.as_millis().min(i32::MAX as u128) as u32,
        };
        let mut head =
            [vec![0; 4], header.encode_length_delimited_to_vec(), request.encode_length_delimited_to_vec()].concat();
        let length = (head.len() - 4 + cells.len()) as u32;
        head[..4].copy_from_slice(&length.to_be_bytes());

        let exchange = async {
            // If the task has ended, the reply says why.
            let _ = self.frames.send([head, cells]).await;
            reply.await.unwrap_or_else(|_| Err(Error::transient("the connection is closed")))
        };
        let Ok(body) = tokio::time::timeout(timeout, exchange).await else {
            let cause = Error::transient(format!("no reply within {timeout:?}"));
            self.task.abort();
            lock(&self.calls).close(cause.clone());
            return Err(cause);
        };
        let mut body = body?;
        Ok((R::decode_length_delimited(&mut body).map_err(malformed)?, body))
    }

    fn register(&self) -> Result<(u32, oneshot::Receiver<Result<Bytes>>)> {
        let mut calls = lock(&self.calls);
        if let Some(cause) = &calls.closed_by {
            return Err(cause.clone());
        }
        // The server keeps an id in a Java int.
        let id = calls.last_id % i32::MAX as u32 + 1;
        let (caller, reply) = oneshot::channel();
        calls.last_id = id;
        calls.waiting.insert(id, caller);
        Ok((id, reply))
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn send(
    mut socket: impl AsyncWrite + Unpin,
    session: Option<&Session>,
    mut queue: mpsc::Receiver<Frame>,
) -> io::Result<()> {
    while let Some([head, cells]) = queue.recv().await {
        wrapping::write(&mut socket, session, &head, &cells).await?;
    }
    Ok(())
}

async fn receive(mut socket: Reader<'_, impl AsyncRead + Unpin>, calls: &Mutex<Calls>) -> Result<()> {
    loop {
        let length = socket.next(4).await.map_err(broken)?.get_u32() as usize;
        if length > MAX_REPLY_BYTES {
            return Err(malformed(format!("it would have {length} bytes")));
        }
        let mut frame = socket.next(length).await.map_err(broken)?;
        let header = proto::ResponseHeader::decode_length_delimited(&mut frame).map_err(malformed)?;
        let outcome = header.exception.map_or(Ok(frame), |exception| Err(Error::from(exception)));
        match (lock(calls).waiting.remove(&header.call_id), outcome) {
            (Some(caller), outcome) => drop(caller.send(outcome)),
            (None, Err(objection)) if header.call_id == NO_CALL => return Err(objection),
            (None, _) => return Err(malformed("it answers no call")),
        }
    }
}

fn broken(cause: io::Error) -> Error {
    match cause.kind() {
        io::ErrorKind::UnexpectedEof => Error::transient("the server closed the connection"),
        _ => Error::transient(cause.to_string()),
    }
}

fn malformed(cause: impl std::fmt::Display) -> Error {
    Error::transient(format!("the reply is not HBase's: {cause}"))
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::ErrorKind;

    /// The error of a call to a server that sends these bytes and stays connected.
    async fn error_after(reply: &[u8]) -> Error {
        let (ours, mut server) = tokio::io::duplex(1 << 16);
        let connection = Connection::new(ours, None);
        server.write_all(reply).await.unwrap();
        let request = proto::Procedure::default();
        let error = connection.call::<()>("Any", &request, Vec::new(), Duration::from_secs(60)).await.unwrap_err();
        assert!(!connection.is_open());
        error
    }

    #[tokio::test(start_paused = true)]
    async fn silence_or_a_strange_reply_closes_the_connection() {
        assert_eq!(error_after(b"").await, Error::transient("no reply within 60s"));
        assert!(error_after(b"HTTP/1.1 400").await.message.contains("not HBase's"));
        assert!(error_after(b"\0\0\0\x02\x09\x08").await.message.contains("not HBase's"));
    }

    #[tokio::test(start_paused = true)]
    async fn a_demand_for_authentication_is_final() {
        let exception = proto::Exception { class: "a.AccessDeniedException".into(), trace: "log in".into() };
        let header = proto::ResponseHeader { call_id: NO_CALL, exception: Some(exception) };
        let header = header.encode_length_delimited_to_vec();
        let error = error_after(&[&(header.len() as u32).to_be_bytes(), &header[..]].concat()).await;
        assert_eq!((error.kind, &*error.message), (ErrorKind::Refused, "AccessDeniedException: log in"));
    }
}
