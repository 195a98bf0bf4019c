//! Sends and receives one step of the negotiation that opens a connection.

use prost::Message;

use super::{connection::Stream, frame};
use crate::{Error, error::Fault, proto};

const NEGOTIATION_CALL: i32 = -33;
/// The limit on a reply. It is far above the size of a certificate chain, and far below the length that four bytes of
/// text from a wrong kind of server would state.
const MAX_STEP_BYTES: usize = 1 << 20;

pub(super) async fn send(stream: &mut impl Stream, step: &proto::Negotiate) -> Result<(), Fault> {
    let header = proto::RequestHeader { call_id: NEGOTIATION_CALL, ..Default::default() };
    frame::write(stream, &header, &step.encode_to_vec()).await
}

pub(super) async fn receive(stream: &mut impl Stream, step: i32) -> Result<proto::Negotiate, Fault> {
    let answer: proto::Negotiate = frame::read(stream, MAX_STEP_BYTES).await?.outcome?.decode()?;
    if answer.step != step {
        return Err(Error::protocol(format_args!("negotiation step {} in place of {step}", answer.step)).into());
    }
    Ok(answer)
}
