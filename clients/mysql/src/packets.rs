//! Reads and writes packets. A packet of 16 MB or more travels in several *frames*.
//!
//! Every read is safe to cancel.

use std::{io, ops::Range, time::Duration};

use anabranch_client_tls::{Stream, Tls};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::{Error, Result};

const HEADER_BYTES: usize = 4;
const MAX_FRAME_BYTES: usize = 0xff_ffff;
const READ_BYTES: usize = 128 << 10;

pub(crate) struct Packets {
    stream: Stream,
    buffer: Vec<u8>,
    /// The packet or part that was read last. What follows it has not been read.
    current: Range<usize>,
    sequence: u8,
    /// How long the server may be silent while a packet is awaited.
    pub(crate) patience: Duration,
}

/// Where a packet that is read in parts has come to.
#[derive(Default)]
pub(crate) struct Parts {
    left_in_frame: usize,
    is_last_frame: bool,
}

impl Packets {
    pub(crate) fn new(stream: Stream, patience: Duration) -> Self {
        Self { stream, buffer: Vec::new(), current: 0..0, sequence: 0, patience }
    }

    pub(crate) async fn start_tls(self, tls: &Tls) -> Result<Self> {
        match self.stream {
            // Bytes that came before the handshake must not pass for protected ones.
            Stream::Plain(tcp) if self.current.end == self.buffer.len() => {
                Ok(Self { stream: tls.connect(tcp).await?, ..self })
            }
            _ => Err(Error::malformed("a greeting")),
        }
    }

    #[inline]
    pub(crate) fn current(&self) -> &[u8] {
        &self.buffer[self.current.clone()]
    }

    #[inline]
    fn unread(&self) -> &[u8] {
        &self.buffer[self.current.end..]
    }

    /// Whether the next read needs nothing from the server.
    #[inline]
    pub(crate) fn has_whole_packet(&self) -> bool {
        self.unread().len() >= HEADER_BYTES && self.unread().len() >= HEADER_BYTES + self.frame_len(0)
    }

    #[inline]
    fn frame_len(&self, offset: usize) -> usize {
        let header = &self.unread()[offset..offset + HEADER_BYTES];
        u32::from_le_bytes([header[0], header[1], header[2], 0]) as usize
    }

    /// Waits until `len` bytes are unread. It forgets the current packet.
    async fn fill(&mut self, len: usize) -> Result<()> {
        while self.unread().len() < len {
            self.buffer.drain(..self.current.end);
            self.current = 0..0;
            if self.buffer.capacity() > 4 * len.max(READ_BYTES) {
                self.buffer.shrink_to(len.max(READ_BYTES));
            }
            self.buffer.reserve_exact(len.max(READ_BYTES) - self.buffer.len());
            let silence = |_| io::Error::new(io::ErrorKind::TimedOut, "the server has stopped answering");
            if timeout(self.patience, self.stream.read_buf(&mut self.buffer)).await.map_err(silence)?? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "the server has closed the connection").into());
            }
        }
        Ok(())
    }

    /// Makes the next packet the current one, if it has arrived and is within the limit. That is the usual case.
    #[inline]
    pub(crate) fn try_advance(&mut self, max_bytes: usize) -> bool {
        let is_at_hand = self.has_whole_packet() && self.frame_len(0) < max_bytes.min(MAX_FRAME_BYTES);
        if is_at_hand {
            let start = self.current.end + HEADER_BYTES;
            self.current = start..start + self.frame_len(0);
            self.sequence = self.buffer[start - 1].wrapping_add(1);
        }
        is_at_hand
    }

    /// Makes the next packet the current one. One that is too long stays unread.
    pub(crate) async fn advance(&mut self, max_bytes: usize) -> Result<()> {
        let (mut frames, mut len) = (0, 0);
        while len == frames * MAX_FRAME_BYTES {
            let offset = frames * HEADER_BYTES + len;
            self.fill(offset + HEADER_BYTES).await?;
            len += self.frame_len(offset);
            frames += 1;
            if len > max_bytes {
                return Err(Error::too_large(len));
            }
            self.fill(frames * HEADER_BYTES + len).await?;
        }
        // Each frame moves up to the next, over that one's header.
        let first = self.current.end;
        let end = first + frames * HEADER_BYTES + len;
        self.sequence = self.buffer[first + 3].wrapping_add(frames as u8);
        for frame in (0..frames - 1).rev() {
            let from = first + frame * (HEADER_BYTES + MAX_FRAME_BYTES) + HEADER_BYTES;
            self.buffer.copy_within(from..from + MAX_FRAME_BYTES, from + (frames - 1 - frame) * HEADER_BYTES);
        }
        self.current = end - len..end;
        Ok(())
    }

    /// Returns up to `len` bytes from the start of the next packet, which stays unread.
    pub(crate) async fn peek(&mut self, len: usize) -> Result<&[u8]> {
        self.fill(HEADER_BYTES).await?;
        let end = HEADER_BYTES + len.min(self.frame_len(0));
        self.fill(end).await?;
        Ok(&self.unread()[HEADER_BYTES..end])
    }

    /// Makes the next part of a packet the current one. Returns false after its last.
    pub(crate) async fn advance_part(&mut self, parts: &mut Parts) -> Result<bool> {
        while parts.left_in_frame == 0 {
            if parts.is_last_frame {
                return Ok(false);
            }
            self.fill(HEADER_BYTES).await?;
            let len = self.frame_len(0);
            *parts = Parts { left_in_frame: len, is_last_frame: len < MAX_FRAME_BYTES };
            self.current.end += HEADER_BYTES;
        }
        self.fill(1).await?;
        let len = parts.left_in_frame.min(self.unread().len());
        self.current = self.current.end..self.current.end + len;
        parts.left_in_frame -= len;
        Ok(true)
    }

    /// Reads a packet to its end without keeping it, and returns its length.
    pub(crate) async fn discard(&mut self) -> Result<usize> {
        let (mut parts, mut len) = (Parts::default(), 0);
        while self.advance_part(&mut parts).await? {
            len += self.current.len();
        }
        Ok(len)
    }

    pub(crate) async fn send_command(&mut self, command: &[u8]) -> Result<()> {
        self.sequence = 0;
        self.send(command).await
    }

    pub(crate) async fn send(&mut self, packet: &[u8]) -> Result<()> {
        let mut frames = Vec::with_capacity(HEADER_BYTES + packet.len());
        for start in (0..=packet.len()).step_by(MAX_FRAME_BYTES) {
            let frame = &packet[start..packet.len().min(start + MAX_FRAME_BYTES)];
            frames.extend(&frame.len().to_le_bytes()[..3]);
            frames.push(self.sequence);
            frames.extend(frame);
            self.sequence = self.sequence.wrapping_add(1);
        }
        let write = async {
            self.stream.write_all(&frames).await?;
            self.stream.flush().await
        };
        Ok(timeout(self.patience, write).await.map_err(io::Error::from)??)
    }
}
