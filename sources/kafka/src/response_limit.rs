//! How long a broker's response may be.
//!
//! A broker sends a stored batch whole, however little it is asked for. Such a response comes on top of all shares of
//! `memory-limit`, so it gets the quarter by which the process may pass that.

use anabranch_api::{Error, memory::LEAST_LIMIT_BYTES};

const SHARE: u64 = 4;
/// The client's own default. With much more, it would take the answer of a port that is no broker for a length.
const MAX_BYTES: u64 = 100_000_000;

/// The default of `receive.message.max.bytes`.
pub(crate) fn of(memory_limit_bytes: usize) -> u64 {
    (memory_limit_bytes.max(LEAST_LIMIT_BYTES) as u64 / SHARE).min(MAX_BYTES)
}

/// The error for a response past the limit, if that is what the client gives as its `reason`.
pub(crate) fn explain(reason: &str) -> Option<Error> {
    let (_, rest) = reason.split_once("Invalid response size ")?;
    let bytes: u64 = rest.split(' ').next()?.parse().ok()?;
    let mb = bytes.div_ceil(1 << 20);
    let error = Error::failed(format!("cannot read from Kafka: a batch of {mb} MB is longer than a response may be"));
    let property = "`properties.receive.message.max.bytes`";
    let and_property = match bytes > MAX_BYTES {
        true => format!("{property} to {bytes}"),
        false => format!("leave {property} unset"),
    };
    let needed_mb = (mb * SHARE).max(LEAST_LIMIT_BYTES as u64 >> 20);
    Some(error.with_hint(format!("set `memory-limit` to {needed_mb}mb or more, and {and_property}")))
}
