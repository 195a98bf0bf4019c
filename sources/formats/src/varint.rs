//! The integers of variable length that Avro and Protobuf share: seven bits in each byte, the lowest first.

/// Consumes one. The error completes "malformed Avro: ..." or "malformed Protobuf: ...".
#[inline]
pub(crate) fn read(input: &mut &[u8]) -> Result<u64, &'static str> {
    let mut value = 0;
    for (index, &byte) in input.iter().take(10).enumerate() {
        value |= u64::from(byte & 0x7f) << (7 * index);
        if byte < 0x80 && (index < 9 || byte < 2) {
            *input = &input[index + 1..];
            return Ok(value);
        }
    }
    Err(if input.len() < 10 { "it ends within a value" } else { "a number is too long" })
}

/// Undoes the zigzag encoding, which keeps the sign in the lowest bit.
#[inline]
pub(crate) fn zigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

/// The bytes of `text`, after a number that stands for their length.
pub(crate) fn prefixed(length: usize, text: &str) -> Vec<u8> {
    let mut datum = Vec::new();
    prost_reflect::prost::encoding::encode_varint(length as u64, &mut datum);
    datum.extend(text.as_bytes());
    datum
}
