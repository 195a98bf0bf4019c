//! The frames and messages of Hadoop's RPC, as far as a login and the relay need them.

use std::io;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt};

/// The protocol, its version, the service class, and SASL.
pub(super) const PREAMBLE: [u8; 7] = *b"hrpc\x09\x00\xdf";
pub(super) const SASL_CALL: i32 = -33;
const PROTOBUF_CALL: i32 = 2;
/// The largest message that is accepted before a peer has authenticated.
pub(super) const MAX_LOGIN_BYTES: usize = 1 << 20;
/// Hadoop's own limit for a reply.
pub(super) const MAX_FRAME_BYTES: usize = 128 << 20;

/// The status of a reply, and the last state of a [`Step`].
pub(super) const SUCCESS: i32 = 0;
/// The status of a reply after which the connection goes on.
pub(super) const ERROR: i32 = 1;

pub(super) const NEGOTIATE: i32 = 1;
pub(super) const INITIATE: i32 = 2;
pub(super) const RESPONSE: i32 = 4;
pub(super) const WRAP: i32 = 5;

#[derive(Message)]
pub(super) struct RequestHeader {
    #[prost(int32, required, tag = 1)]
    kind: i32,
    #[prost(int32, required, tag = 2)]
    operation: i32,
    #[prost(sint32, required, tag = 3)]
    pub(super) call: i32,
    #[prost(bytes, required, tag = 4)]
    client: Vec<u8>,
}

#[derive(Message)]
pub(super) struct ReplyHeader {
    #[prost(uint32, required, tag = 1)]
    pub(super) call: u32,
    #[prost(int32, required, tag = 2)]
    pub(super) status: i32,
    #[prost(string, tag = 4)]
    pub(super) class: String,
    #[prost(string, tag = 5)]
    pub(super) error: String,
}

/// One message of SASL.
#[derive(Message)]
pub(super) struct Step {
    #[prost(int32, required, tag = 2)]
    pub(super) state: i32,
    #[prost(bytes, optional, tag = 3)]
    pub(super) token: Option<Vec<u8>>,
    #[prost(message, repeated, tag = 4)]
    pub(super) methods: Vec<Method>,
}

#[derive(Clone, Message)]
pub(super) struct Method {
    #[prost(string, required, tag = 1)]
    pub(super) name: String,
    #[prost(string, required, tag = 2)]
    mechanism: String,
    #[prost(string, tag = 3)]
    pub(super) service: String,
    #[prost(string, tag = 4)]
    pub(super) host: String,
}

impl Step {
    pub(super) fn to_request(&self) -> Vec<u8> {
        let header = RequestHeader { kind: PROTOBUF_CALL, call: SASL_CALL, ..RequestHeader::default() };
        frame(&[&header.encode_length_delimited_to_vec(), &self.encode_length_delimited_to_vec()])
    }

    pub(super) fn to_reply(&self) -> Vec<u8> {
        let header = ReplyHeader { call: SASL_CALL as u32, ..ReplyHeader::default() };
        frame(&[&header.encode_length_delimited_to_vec(), &self.encode_length_delimited_to_vec()])
    }
}

pub(super) fn frame(parts: &[&[u8]]) -> Vec<u8> {
    let content = parts.concat();
    [&(content.len() as u32).to_be_bytes()[..], &content].concat()
}

/// The content of the next frame. One that is longer than `limit` is [`io::ErrorKind::InvalidData`].
pub(super) async fn read_frame(stream: &mut (impl AsyncRead + Unpin), limit: usize) -> io::Result<Bytes> {
    let length = stream.read_u32().await? as usize;
    if length > limit {
        return Err(io::Error::new(io::ErrorKind::InvalidData, format!("a message of {length} bytes is too long")));
    }
    let mut content = vec![0; length];
    stream.read_exact(&mut content).await?;
    Ok(content.into())
}
