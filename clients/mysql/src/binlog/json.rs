//! Prints MySQL's binary JSON exactly as the server does, so that a value is the same in a query and in the binlog.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};

use super::{DateTime, Decimal, Time};
use crate::input::Input;

/// The server allows no more.
const MAX_DEPTH: usize = 101;
/// An escaped control character is the longest text that a byte can become.
const MAX_GROWTH: usize = 6;

/// Appends the text of a stored value. Returns `None` if it cannot be read.
pub fn write_json(stored: &[u8], text: &mut Vec<u8>) -> Option<()> {
    // A column that is not null holds nothing if it was added without a default.
    let (&kind, value) = stored.split_first().unwrap_or((&4, &[0]));
    let max_len = text.len() + MAX_GROWTH * stored.len() + 64;
    Printer { text, max_len }.value(kind, Input(value), 0)
}

struct Printer<'a> {
    text: &'a mut Vec<u8>,
    /// In a broken value, elements may share their bytes, and so multiply.
    max_len: usize,
}

impl Printer<'_> {
    fn push(&mut self, text: &str) {
        self.text.extend(text.as_bytes());
    }

    fn value(&mut self, kind: u8, mut value: Input<'_>, depth: usize) -> Option<()> {
        match kind {
            0..=3 if depth < MAX_DEPTH && self.text.len() < self.max_len => self.container(kind, value.0, depth)?,
            4 => self.push(["null", "true", "false"].get(usize::from(value.byte()?))?),
            5 | 7 | 9 => self.push(itoa::Buffer::new().format(value.signed(2 << ((kind - 5) / 2))?)),
            6 | 8 | 10 => self.push(itoa::Buffer::new().format(value.little_endian(2 << ((kind - 6) / 2))?)),
            11 => self.double(f64::from_bits(value.little_endian(8)?))?,
            12 if self.text.len() < self.max_len => self.string(sized_bytes(&mut value)?),
            15 if self.text.len() < self.max_len => self.opaque(value.byte()?, sized_bytes(&mut value)?)?,
            _ => return None,
        }
        Some(())
    }

    /// It has a count and a size, an entry for each key, an entry for each value, and then what those point to.
    fn container(&mut self, kind: u8, bytes: &[u8], depth: usize) -> Option<()> {
        let is_object = kind < 2;
        let width = if kind.is_multiple_of(2) { 2 } else { 4 };
        let mut entries = Input(bytes);
        let count = entries.little_endian(width)? as usize;
        entries.take(width)?;
        let mut keys = Input(entries.take(if is_object { count * (width + 2) } else { 0 })?);
        let pointed_to = |entry: &mut Input<'_>| bytes.get(entry.little_endian(width)? as usize..).map(Input);
        self.push(if is_object { "{" } else { "[" });
        for index in 0..count {
            self.push(if index == 0 { "" } else { ", " });
            if is_object {
                self.string(pointed_to(&mut keys)?.take(keys.little_endian(2)? as usize)?);
                self.push(": ");
            }
            let kind = entries.byte()?;
            let is_inline = matches!((kind, width), (4..=6, _) | (7 | 8, 4));
            let value = if is_inline { Input(entries.take(width)?) } else { pointed_to(&mut entries)? };
            self.value(kind, value, depth + 1)?;
        }
        self.push(if is_object { "}" } else { "]" });
        Some(())
    }

    fn string(&mut self, bytes: &[u8]) {
        self.push("\"");
        for &byte in bytes {
            match byte {
                b'"' => self.push("\\\""),
                b'\\' => self.push("\\\\"),
                8 => self.push("\\b"),
                12 => self.push("\\f"),
                b'\n' => self.push("\\n"),
                b'\r' => self.push("\\r"),
                b'\t' => self.push("\\t"),
                ..0x20 => self.push(&format!("\\u{byte:04x}")),
                _ => self.text.push(byte),
            }
        }
        self.push("\"");
    }

    /// The shortest digits that give the value back. The exponent is written only far from 1.
    fn double(&mut self, value: f64) -> Option<()> {
        const PLAIN_DIGITS: i32 = 15;
        let mut buffer = zmij::Buffer::new();
        let shortest = value.is_finite().then(|| buffer.format_finite(value.abs()))?;
        let (mantissa, exponent) = shortest.split_once('e').unwrap_or((shortest, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
        let all = [whole, fraction].concat();
        let significant = all.trim_start_matches('0');
        // How many of the digits stand before the point.
        let point = significant.len() as i32 - fraction.len() as i32 + exponent.parse::<i32>().ok()?;
        let digits = significant.trim_end_matches('0');
        let len = digits.len() as i32;
        self.push(if value.is_sign_negative() { "-" } else { "" });
        let zeros = |count: i32| "0".repeat(count as usize);
        if digits.is_empty() {
            self.text.write_all(b"0.0")
        } else if point <= -PLAIN_DIGITS || (point > PLAIN_DIGITS && point >= len) {
            write!(self.text, "{}{}{}e{}", &digits[..1], if len > 1 { "." } else { "" }, &digits[1..], point - 1)
        } else if point <= 0 {
            write!(self.text, "0.{}{digits}", zeros(-point))
        } else if point < len {
            write!(self.text, "{}.{}", &digits[..point as usize], &digits[point as usize..])
        } else {
            write!(self.text, "{digits}{}.0", zeros(point - len))
        }
        .ok()
    }

    /// A value of one of MySQL's own types, which is given by its code.
    fn opaque(&mut self, code: u8, bytes: &[u8]) -> Option<()> {
        const BYTES_PER_LINE: usize = 57;
        let packed = || Input(bytes).signed(8);
        match (code, bytes) {
            (246, [precision, scale, digits @ ..]) => {
                write!(self.text, "{}", Decimal::new(digits, *precision, *scale)?)
            }
            (10, _) => write!(self.text, "\"{}\"", DateTime::unpack(packed()?).date()),
            (11, _) => write!(self.text, "\"{}\"", Time::unpack(packed()?)),
            (7 | 12, _) => write!(self.text, "\"{}\"", DateTime::unpack(packed()?)),
            (253, _) => {
                self.string(bytes);
                Ok(())
            }
            _ => {
                let lines = Vec::from_iter(bytes.chunks(BYTES_PER_LINE).map(|line| STANDARD.encode(line)));
                write!(self.text, "\"base64:type{code}:{}\"", lines.join("\\n"))
            }
        }
        .ok()
    }
}

/// Bytes after a length that has seven bits in each of its bytes.
fn sized_bytes<'a>(input: &mut Input<'a>) -> Option<&'a [u8]> {
    let mut len = 0;
    for shift in (0..35).step_by(7) {
        let byte = input.byte()?;
        len |= usize::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return input.take(len);
        }
    }
    None
}
