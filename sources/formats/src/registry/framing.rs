//! Confluent's framing, in which a message starts with the id of its schema.

use crate::fault::Fault;

/// Splits a message into the bytes that name its schema, and the rest.
#[inline]
pub(crate) fn unframe(message: &[u8]) -> Result<(&[u8], &[u8]), Fault> {
    split(message).ok_or_else(|| {
        Fault::new(
            "malformed message: it does not start with the id of a schema, as Confluent frames Avro and Protobuf",
        )
    })
}

/// The bytes that name a message's schema.
pub(crate) fn schema_id(message: &[u8]) -> Option<&[u8]> {
    split(message).map(|(id, _)| id)
}

/// An id is a 0 and a number of four bytes, or a 1 and a GUID.
#[inline]
fn split(message: &[u8]) -> Option<(&[u8], &[u8])> {
    match message.first() {
        Some(0) => message.split_at_checked(5),
        Some(1) => message.split_at_checked(17),
        _ => None,
    }
}
