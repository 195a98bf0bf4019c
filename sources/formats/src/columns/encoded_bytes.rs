//! Bytes that a message writes as text.

use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_URL_SAFE},
};

use super::{Converted, layout::Wire, scalar::Reading, settings::BinaryMode};

/// The base64 of random bytes has only hexadecimal digits once in 2^32 times at this length.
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

    /// Hexadecimal digits are valid base64 too, for other bytes.
    fn may_be_hex(&self, text: &str) -> bool {
        // A schema that calls the bytes a string shows that the connector has some mode.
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

pub(super) fn decode_hex(text: &str, out: &mut Vec<u8>) -> Option<()> {
    let (pairs, []) = text.as_bytes().as_chunks::<2>() else { return None };
    for pair in pairs {
        let [high, low] = pair.map(|digit| char::from(digit).to_digit(16));
        out.push((high? << 4 | low?) as u8);
    }
    Some(())
}
