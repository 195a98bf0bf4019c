//! The two directions of a connection, in whole messages.

use std::{
    io,
    pin::Pin,
    task::{Context, Waker},
};

use anabranch_client_common::Address;
use anabranch_client_tls::Stream;
use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadHalf, WriteHalf};

use crate::{Error, Result};

/// The tag, and a length that counts itself.
const HEADER_BYTES: usize = 5;
const BUFFER_BYTES: usize = 256 << 10;
const MIN_READ_BYTES: usize = 32 << 10;

pub(crate) struct Message {
    pub(crate) tag: u8,
    pub(crate) body: Bytes,
}

impl Message {
    /// Whether it is a notice, a notification or a changed setting, which may come at any time.
    pub(crate) fn is_aside(&self) -> bool {
        matches!(self.tag, b'N' | b'A' | b'S')
    }
}

pub(crate) fn split(stream: Stream, server: &Address, max_message_bytes: usize) -> (Reader, Writer) {
    let (read_half, write_half) = tokio::io::split(stream);
    let reader = Reader { half: read_half, buffer: BytesMut::new(), server: server.clone(), max_message_bytes };
    (reader, Writer { half: write_half, server: server.clone(), is_in_session: false })
}

/// All its waits are safe to cancel.
pub(crate) struct Reader {
    half: ReadHalf<Stream>,
    buffer: BytesMut,
    pub(crate) server: Address,
    pub(crate) max_message_bytes: usize,
}

impl Reader {
    pub(crate) async fn next(&mut self) -> Result<Message> {
        loop {
            if let Some(message) = self.buffered()? {
                return Ok(message);
            }
            self.fill().await?;
        }
    }

    /// Takes the next message if all of it has arrived. Its body shares the buffer's memory.
    pub(crate) fn buffered(&mut self) -> Result<Option<Message>> {
        let Some(length) = self.next_length()?.filter(|&length| length <= self.buffer.len()) else { return Ok(None) };
        let tag = self.buffer[0];
        self.buffer.advance(HEADER_BYTES);
        let body = self.buffer.split_to(length - HEADER_BYTES).freeze();
        if length > BUFFER_BYTES {
            // Or the connection would keep the memory of its largest message.
            self.buffer = BytesMut::from(&self.buffer[..]);
        }
        Ok(Some(Message { tag, body }))
    }

    /// Reads once from the socket.
    pub(crate) async fn fill(&mut self) -> Result<()> {
        let missing = self.next_length()?.unwrap_or_default().saturating_sub(self.buffer.len());
        let room = self.buffer.capacity() - self.buffer.len();
        let is_long = self.buffer.len() + missing > BUFFER_BYTES;
        if room < missing || (room < MIN_READ_BYTES && !is_long) {
            self.make_room(BUFFER_BYTES.max(missing));
        }
        match self.half.read_buf(&mut self.buffer).await {
            Ok(0) => Err(Error::lost(&self.server, &io::ErrorKind::UnexpectedEof.into())),
            Ok(_) => Ok(()),
            Err(cause) => Err(Error::lost(&self.server, &cause)),
        }
    }

    /// Drops whatever comes until the server closes the connection.
    pub(crate) async fn drain(&mut self) {
        let _ = tokio::io::copy(&mut self.half, &mut tokio::io::sink()).await;
    }

    /// `BytesMut::reserve` would double the buffer.
    fn make_room(&mut self, bytes: usize) {
        if !self.buffer.try_reclaim(bytes) {
            let mut larger = BytesMut::with_capacity(self.buffer.len() + bytes);
            larger.extend_from_slice(&self.buffer);
            self.buffer = larger;
        }
    }

    /// Returns the length of the next message with its header, once that header has arrived.
    fn next_length(&self) -> Result<Option<usize>> {
        let Some(&[tag, length @ ..]) = self.buffer.first_chunk::<HEADER_BYTES>() else { return Ok(None) };
        match (u32::from_be_bytes(length) as usize).checked_sub(length.len()) {
            None => Err(Error::unexpected(&self.server, tag)),
            Some(bytes) if bytes > self.max_message_bytes => {
                Err(Error::too_large(&self.server, bytes, self.max_message_bytes))
            }
            Some(bytes) => Ok(Some(HEADER_BYTES + bytes)),
        }
    }
}

pub(crate) struct Writer {
    half: WriteHalf<Stream>,
    pub(crate) server: Address,
    /// The login is done, and the server has not been told that the session ends.
    pub(crate) is_in_session: bool,
}

impl Writer {
    pub(crate) async fn send(&mut self, encode: impl FnOnce(&mut BytesMut) -> io::Result<()>) -> Result<()> {
        let mut message = BytesMut::new();
        encode(&mut message).map_err(|cause| {
            Error::lasting(format!("a request to PostgreSQL at {} cannot be encoded: {cause}", self.server))
        })?;
        self.half.write_all(&message).await.map_err(|cause| Error::lost(&self.server, &cause))?;
        self.half.flush().await.map_err(|cause| Error::lost(&self.server, &cause))
    }
}

/// Ends the session if that needs no wait. The server logs a connection that just goes away.
impl Drop for Writer {
    fn drop(&mut self) {
        if self.is_in_session {
            let mut message = BytesMut::new();
            frontend::terminate(&mut message);
            let _ = Pin::new(&mut self.half).poll_write(&mut Context::from_waker(Waker::noop()), &message);
        }
    }
}
