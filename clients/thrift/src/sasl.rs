//! Thrift's SASL transport with the mechanism GSSAPI: a Kerberos exchange, and then frames that may be wrapped.

use std::{
    io::{self, Cursor, Read, Write},
    net::TcpStream,
};

use anabranch_client_common::framed;
use anabranch_client_kerberos::{Handshake, Session};

use crate::{Error, Result};

const START: u8 = 1;
const OK: u8 = 2;
pub(crate) const BAD: u8 = 3;
pub(crate) const ERROR: u8 = 4;
const COMPLETE: u8 = 5;
const MAX_TOKEN_BYTES: usize = 1 << 20;

pub(crate) fn authenticate(
    mut socket: &TcpStream,
    (mut handshake, mut token): (Handshake, Vec<u8>),
) -> Result<Session> {
    let step = |status: u8, body: &[u8]| [vec![status], framed(body)].concat();
    socket.write_all(&step(START, b"GSSAPI"))?;
    loop {
        socket.write_all(&step(if handshake.is_complete() { COMPLETE } else { OK }, &token))?;
        let mut status = [0];
        socket.read_exact(&mut status)?;
        let mut body = || read_frame(&mut socket, MAX_TOKEN_BYTES);
        match status {
            [OK] => token = handshake.step(&body()?)?,
            [COMPLETE] => {
                body()?;
                return Ok(handshake.finish()?);
            }
            [BAD | ERROR] => return Err(Error::LoginRefused(String::from_utf8_lossy(&body()?).into_owned())),
            _ => return Err(Error::Malformed("it is no step of a Kerberos exchange".into())),
        }
    }
}

fn read_frame(socket: &mut impl Read, max_bytes: usize) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    socket.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length) as usize;
    if length > max_bytes {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("the reply has a frame of {length} bytes")));
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame).map(|()| frame)
}

/// A connection after the exchange. Without a session nothing is wrapped, which is also Thrift's framed transport.
pub(crate) struct Frames {
    socket: TcpStream,
    session: Option<Session>,
    max_frame_bytes: usize,
    /// What is left of the last frame that has arrived.
    unread: Cursor<Vec<u8>>,
}

impl Frames {
    pub(crate) fn new(socket: TcpStream, session: Option<Session>, max_frame_bytes: usize) -> Self {
        Self { socket, session: session.filter(Session::wraps), max_frame_bytes, unread: Cursor::default() }
    }
}

impl Read for Frames {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        if self.unread.get_ref().is_empty() {
            let frame = read_frame(&mut self.socket, self.max_frame_bytes)?;
            self.unread = Cursor::new(match &self.session {
                Some(session) => session.unwrap(&frame).map_err(io::Error::other)?,
                None => frame,
            });
        }
        let count = self.unread.read(out)?;
        // An idle connection must not keep a large frame in memory.
        if self.unread.position() == self.unread.get_ref().len() as u64 {
            self.unread = Cursor::default();
        }
        Ok(count)
    }
}

/// Each write is one frame, so a caller must write a whole message at once.
impl Write for Frames {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(session) = &self.session else { return self.socket.write_all(&framed(bytes)).map(|()| bytes.len()) };
        let piece = &bytes[..bytes.len().min(session.max_message_bytes())];
        self.socket.write_all(&framed(&session.wrap(piece).map_err(io::Error::other)?))?;
        Ok(piece.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.socket.flush()
    }
}
