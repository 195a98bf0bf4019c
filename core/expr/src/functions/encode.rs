//! Hashes, hexadecimal and Base64.

use arrow_schema::DataType;
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use md5::{Digest, Md5};
use ring::{digest, hmac};

use crate::call::Want::{Integer, Text, TextOrBytes};
use crate::call::{Call, Planned};
use crate::number::push;
use crate::rows::Stop;

const LOWER: &[u8; 16] = b"0123456789abcdef";
const UPPER: &[u8; 16] = b"0123456789ABCDEF";

fn push_hex(out: &mut String, bytes: &[u8], digits: &[u8; 16]) {
    // Adding characters one by one would take about as long as the hash itself.
    for part in bytes.chunks(32) {
        let mut text = [0; 64];
        for (pair, byte) in text.as_chunks_mut().0.iter_mut().zip(part) {
            *pair = [digits[usize::from(byte >> 4)], digits[usize::from(byte & 15)]];
        }
        out.push_str(str::from_utf8(&text[..2 * part.len()]).unwrap_or_default());
    }
}

pub(super) fn hex(mut call: Call) -> Planned {
    if call.args[0].data_type.is_signed_integer() {
        return call.text(|args, out| args.exact(0).map(|value| push(out, format_args!("{:X}", value as i64))));
    }
    call.expect(&[TextOrBytes])?;
    call.text(|args, out| args.bytes(0).map(|bytes| push_hex(out, bytes, UPPER)))
}

pub(super) fn to_base64(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes])?;
    call.text(|args, out| args.bytes(0).map(|bytes| STANDARD.encode_string(bytes, out)))
}

pub(super) fn from_base64(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes])?;
    call.text(|args, out| {
        let bytes =
            STANDARD_PAD_INDIFFERENT.decode(args.bytes(0)?).map_err(|_| Stop::Fail("the text is not Base64"))?;
        out.push_str(str::from_utf8(&bytes).map_err(|_| Stop::Fail("the decoded bytes are not UTF-8"))?);
        Ok(())
    })
}

pub(super) fn md5(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes])?;
    call.text(|args, out| args.bytes(0).map(|bytes| push_hex(out, &Md5::digest(bytes), LOWER)))
}

pub(super) fn sha(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes])?;
    let algorithm = match call.name.as_str() {
        "SHA1" => &digest::SHA1_FOR_LEGACY_USE_ONLY,
        "SHA384" => &digest::SHA384,
        "SHA512" => &digest::SHA512,
        _ => &digest::SHA256,
    };
    hash(call, algorithm)
}

pub(super) fn sha2(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes, Integer])?;
    let algorithm = match call.args[1].constant_integer() {
        Some(256) => &digest::SHA256,
        Some(384) => &digest::SHA384,
        Some(512) => &digest::SHA512,
        _ if call.args[1].is_unresolved() => return call.unresolved(DataType::Utf8),
        _ => return Err(call.fault_at(1, "the length must be written as 256, 384 or 512")),
    };
    hash(call, algorithm)
}

fn hash(call: Call, algorithm: &'static digest::Algorithm) -> Planned {
    call.text(move |args, out| {
        args.bytes(0).map(|bytes| push_hex(out, digest::digest(algorithm, bytes).as_ref(), LOWER))
    })
}

pub(super) fn hmac_sha256(mut call: Call) -> Planned {
    call.expect(&[TextOrBytes, Text])?;
    // An empty key is most likely a variable that was left blank, and it would hide nothing.
    let key = call.setting(1, |key| match key {
        "" => Err("the key is empty"),
        _ => Ok(hmac::Key::new(hmac::HMAC_SHA256, key.as_bytes())),
    })?;
    call.text(move |args, out| {
        let value = args.bytes(0)?;
        key.with(args, |key| Ok(hmac::sign(key, value))).map(|tag| push_hex(out, tag.as_ref(), LOWER))
    })
}
