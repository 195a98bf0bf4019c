//! The bytes of one request or reply: a length, a header, a message, and sidecars.

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::{Error, ErrorKind, Result, error::Fault, proto};

/// A scan may overshoot its batch size by 128 rows, and a row may have 300 cells of 64 KB.
pub(super) const MAX_REPLY_BYTES: usize = 1 << 30;

pub(super) struct Frame {
    pub(super) call_id: i32,
    pub(super) outcome: Result<Reply, Fault>,
}

pub(crate) struct Reply {
    message: Bytes,
    pub(crate) sidecars: Vec<Bytes>,
}

impl Reply {
    pub(crate) fn decode<M: Message + Default>(&self) -> Result<M, Fault> {
        Ok(M::decode(self.message.clone())?)
    }
}

pub(super) async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    header: &proto::RequestHeader,
    body: &[u8],
) -> Result<(), Fault> {
    let mut head = header.encode_length_delimited_to_vec();
    prost::encoding::encode_varint(body.len() as u64, &mut head);
    let length = u32::try_from(head.len() + body.len()).map_err(|_| Error::invalid("the request is too large"))?;
    stream.write_all_buf(&mut Buf::chain(Buf::chain(&length.to_be_bytes()[..], &head[..]), body)).await?;
    Ok(stream.flush().await?)
}

pub(super) async fn read(stream: &mut (impl AsyncRead + Unpin), max_bytes: usize) -> Result<Frame, Fault> {
    let length = stream.read_u32().await? as usize;
    if length > max_bytes {
        return Err(Error::protocol(format_args!("a frame of {length} bytes")).into());
    }
    let mut bytes = Vec::with_capacity(length).limit(length);
    while bytes.has_remaining_mut() {
        if stream.read_buf(&mut bytes).await? == 0 {
            return Err(std::io::Error::from(std::io::ErrorKind::UnexpectedEof).into());
        }
    }
    parse(bytes.into_inner().into())
}

fn parse(mut body: Bytes) -> Result<Frame, Fault> {
    let header = proto::ResponseHeader::decode_length_delimited(&mut body)?;
    if prost::decode_length_delimiter(&mut body)? != body.len() {
        return Err(Error::protocol("a frame's lengths disagree").into());
    }
    let mut sidecars = Vec::with_capacity(header.sidecar_offsets.len());
    for &offset in header.sidecar_offsets.iter().rev() {
        if offset as usize > body.len() {
            return Err(Error::protocol("a sidecar lies outside its frame").into());
        }
        sidecars.push(body.split_off(offset as usize));
    }
    sidecars.reverse();
    let outcome = match header.is_error() {
        true => Err(fault_of(proto::ErrorStatus::decode(body)?)),
        false => Ok(Reply { message: body, sidecars }),
    };
    Ok(Frame { call_id: header.call_id, outcome })
}

fn fault_of(error: proto::ErrorStatus) -> Fault {
    const NO_SUCH_SERVICE: i32 = 3;
    const TOO_BUSY: i32 = 4;
    const REQUEST_STALE: i32 = 6;
    const UNAVAILABLE: i32 = 7;
    const FATAL_UNKNOWN: i32 = 10;
    const SHUTTING_DOWN: i32 = 11;
    const UNAUTHORIZED: i32 = 15;
    const INVALID_AUTHENTICATION_TOKEN: i32 = 16;
    const INVALID_AUTHORIZATION_TOKEN: i32 = 17;
    let code = error.code();
    let message = error.message;
    Fault::Final(match code {
        TOO_BUSY | UNAVAILABLE => return Fault::Busy(message),
        FATAL_UNKNOWN | SHUTTING_DOWN => return Fault::Elsewhere(message),
        INVALID_AUTHENTICATION_TOKEN | INVALID_AUTHORIZATION_TOKEN => return Fault::TokenExpired(message),
        REQUEST_STALE => Error::new(ErrorKind::Fenced, "a write came too late, as when another writer has taken over"),
        UNAUTHORIZED => Error::denied(message),
        NO_SUCH_SERVICE => Error::invalid(format!("this is another kind of Kudu server: {message}")),
        _ if !error.unsupported_features.is_empty() => {
            Error::invalid(format!("the server is too old: it lacks the features {:?}", error.unsupported_features))
        }
        _ => Error::invalid(message),
    })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, test_runner::RngSeed};

    use super::*;

    fn frame(offsets: &[u32], body: &[u8]) -> Bytes {
        let header = proto::ResponseHeader { call_id: 7, is_error: None, sidecar_offsets: offsets.to_vec() };
        [&header.encode_length_delimited_to_vec(), &[body.len() as u8][..], body].concat().into()
    }

    #[test]
    fn sidecars_end_where_the_next_begins() {
        let reply = parse(frame(&[1, 3, 3], b"mabcde")).unwrap().outcome.unwrap();
        assert_eq!(reply.message, "m");
        assert_eq!(reply.sidecars, ["ab", "", "cde"]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn only_ordered_offsets_within_the_body_are_taken(offsets in vec(0..12u32, 0..4), body in vec(any::<u8>(), 0..10)) {
            let is_sound = offsets.is_sorted() && offsets.iter().all(|&offset| offset as usize <= body.len());
            prop_assert_eq!(parse(frame(&offsets, &body)).is_ok(), is_sound);
        }
    }
}
