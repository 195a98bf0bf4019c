//! Bytes that a message writes as text.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};

use super::{Converted, decode_hex, layout::Wire, scalar::Reading, settings::BinaryMode};

/// From this length on, a text with only hexadecimal digits is taken for hexadecimal. The base64 of random bytes looks
/// so only once in 2^32 times.
const TELLING_LENGTH: usize = 16;

impl Reading {
    /// Appends the bytes that `text` stands for.
    pub(super) fn bytes(&self, text: &str, out: &mut Vec<u8>) -> Converted<()> {
        let mode = match self.wire {
            Wire::Latin1 | Wire::Binlog(_) => return decode_latin1(text, out),
            Wire::EncodedBytes | Wire::Unstated => self.binary_mode,
            _ => Some(BinaryMode::Bytes),
        };
        match mode {
            None if self.may_be_hex(text) => Err("it may be hexadecimal; set `binary.handling.mode` on the source"),
            None if self.format.may_be_debezium() && text.contains(['-', '_']) => {
                Err("it is not standard base64; set `binary.handling.mode` on the source")
            }
            None | Some(BinaryMode::Bytes | BinaryMode::Base64) => {
                BASE64_STANDARD.decode_vec(text, out).map_err(|_| "it is not base64")
            }
            Some(BinaryMode::Base64UrlSafe) => {
                BASE64_URL_SAFE.decode_vec(text, out).map_err(|_| "it is not URL-safe base64")
            }
            Some(BinaryMode::Hex) => decode_hex(text, out).ok_or("it is not hexadecimal"),
        }
    }

    /// Whether `text` may be hexadecimal. Such text is valid base64 too, but would then decode to other bytes.
    fn may_be_hex(&self, text: &str) -> bool {
        // If the schema types the bytes as a string, the connector has some `binary.handling.mode`, so even a short
        // text is suspect.
        let shortest =
            if self.wire == Wire::EncodedBytes || !text.len().is_multiple_of(4) { 1 } else { TELLING_LENGTH };
        let is_digit = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        self.format.may_be_debezium() && text.len() >= shortest && text.bytes().all(is_digit)
    }
}

fn decode_latin1(text: &str, out: &mut Vec<u8>) -> Converted<()> {
    for character in text.chars() {
        out.push(u8::try_from(character).map_err(|_| "it has a character that is no byte")?);
    }
    Ok(())
}
