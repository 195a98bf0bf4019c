//! The SASL security layer. Under `integrity` or `privacy`, the bytes of a connection travel in wrapped pieces, each
//! after its length.

use std::io;

use anabranch_client_common::framed;
use anabranch_client_kerberos::Session;
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

/// HBase's own limit on a request. No reply that we ask for comes near it.
pub(super) const MAX_REPLY_BYTES: usize = 256 << 20;

/// Writes a call. Without a session, the bytes are sent unwrapped.
pub(super) async fn write(
    socket: &mut (impl AsyncWrite + Unpin),
    session: Option<&Session>,
    head: &[u8],
    cells: &[u8],
) -> io::Result<()> {
    let mut bytes = Buf::chain(head, cells);
    let Some(session) = session else { return socket.write_all_buf(&mut bytes).await };
    while bytes.has_remaining() {
        let piece = bytes.copy_to_bytes(bytes.remaining().min(session.max_message_bytes()));
        socket.write_all(&framed(&session.wrap(&piece).map_err(io::Error::other)?)).await?;
    }
    Ok(())
}

pub(super) struct Reader<'a, R> {
    socket: R,
    session: Option<&'a Session>,
    unwrapped: BytesMut,
}

impl<'a, R: AsyncRead + Unpin> Reader<'a, R> {
    pub(super) fn new(socket: R, session: Option<&'a Session>) -> Self {
        Self { socket, session, unwrapped: BytesMut::new() }
    }

    pub(super) async fn next(&mut self, length: usize) -> io::Result<Bytes> {
        let Some(session) = self.session else { return self.next_raw(length).await };
        while self.unwrapped.len() < length {
            // A server wraps a whole reply as one piece, whatever size we asked for.
            let size = self.socket.read_u32().await? as usize;
            if size > MAX_REPLY_BYTES {
                return Err(io::Error::other(format!("the reply is not HBase's: it would have {size} bytes")));
            }
            let piece = self.next_raw(size).await?;
            self.unwrapped.extend_from_slice(&session.unwrap(&piece).map_err(io::Error::other)?);
        }
        let bytes = self.unwrapped.split_to(length).freeze();
        if self.unwrapped.is_empty() {
            // Drop our share of the buffer, so that a large one is freed together with its reply.
            self.unwrapped = BytesMut::new();
        }
        Ok(bytes)
    }

    async fn next_raw(&mut self, length: usize) -> io::Result<Bytes> {
        let mut bytes = BytesMut::zeroed(length);
        self.socket.read_exact(&mut bytes).await?;
        Ok(bytes.freeze())
    }
}
