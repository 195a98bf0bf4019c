//! Row keys: one column's bytes as they are, or several joined so that they can be told apart, and then the salt.

use arrow_schema::{DataType, TimeUnit};

use super::{Encoding, Format};

const ESCAPED_ZERO: [u8; 2] = [0, 0xff];
/// Sorts before all that a value can go on with, so keys keep the order of their parts' bytes.
const END_OF_PART: [u8; 2] = [0, 1];
const TEXT_SEPARATOR: u8 = b'|';
const TEXT_ESCAPE: u8 = b'\\';

pub(crate) struct KeyCodec {
    /// For each column, the length of all its values if they have one.
    widths: Vec<Option<usize>>,
    encoding: Encoding,
    salt_buckets: Option<u32>,
}

impl KeyCodec {
    pub(crate) fn new<'a>(types: impl Iterator<Item = &'a DataType>, format: &Format) -> Self {
        let width = |data_type: &DataType| match data_type {
            DataType::Boolean => Some(1),
            DataType::Timestamp(TimeUnit::Millisecond, _) => Some(8),
            DataType::Timestamp(..) | DataType::Time64(_) | DataType::Decimal128(..) => None,
            other => other.primitive_width(),
        };
        Self { widths: types.map(width).collect(), encoding: format.encoding, salt_buckets: format.salt_buckets }
    }

    /// Appends a key. `part` appends the bytes of one column, and `scratch` saves an allocation.
    pub(crate) fn encode(&self, out: &mut Vec<u8>, scratch: &mut Vec<u8>, part: impl Fn(usize, &mut Vec<u8>)) {
        let start = out.len();
        out.extend(self.salt_buckets.map(|_| 0));
        for (index, width) in self.widths.iter().enumerate() {
            if self.widths.len() == 1 || (self.encoding == Encoding::Flink && width.is_some()) {
                part(index, out);
                continue;
            }
            scratch.clear();
            part(index, scratch);
            if self.encoding == Encoding::Text {
                out.extend((index > 0).then_some(TEXT_SEPARATOR));
                for &byte in &*scratch {
                    out.extend([TEXT_SEPARATOR, TEXT_ESCAPE].contains(&byte).then_some(TEXT_ESCAPE));
                    out.push(byte);
                }
            } else {
                scratch.iter().for_each(|&byte| if byte == 0 { out.extend(ESCAPED_ZERO) } else { out.push(byte) });
                out.extend(END_OF_PART);
            }
        }
        if let Some(buckets) = self.salt_buckets {
            out[start] = salt(&out[start + 1..], buckets);
        }
    }

    /// The bytes of each column, or `None` if [`Self::encode`] cannot have made the key.
    pub(crate) fn decode(&self, mut key: &[u8]) -> Option<Vec<Vec<u8>>> {
        if let Some(buckets) = self.salt_buckets {
            key = key.split_first().filter(|(first, rest)| **first == salt(rest, buckets))?.1;
        }
        let parts = match self.encoding {
            _ if self.widths.len() == 1 => vec![key.to_vec()],
            Encoding::Text => split_text(key)?,
            Encoding::Flink => {
                let parts = self.widths.iter().map(|&width| take_part(&mut key, width)).collect::<Option<_>>()?;
                key.is_empty().then_some(parts)?
            }
        };
        (parts.len() == self.widths.len()).then_some(parts)
    }
}

fn salt(key: &[u8], buckets: u32) -> u8 {
    (crc32fast::hash(key) % buckets) as u8
}

fn take_part(key: &mut &[u8], width: Option<usize>) -> Option<Vec<u8>> {
    if let Some(width) = width {
        return key.split_off(..width).map(<[u8]>::to_vec);
    }
    let mut part = Vec::new();
    loop {
        part.extend(key.split_off(..key.iter().position(|&byte| byte == 0)?)?);
        match key.split_off(..2)?.try_into().ok()? {
            ESCAPED_ZERO => part.push(0),
            END_OF_PART => return Some(part),
            _ => return None,
        }
    }
}

fn split_text(key: &[u8]) -> Option<Vec<Vec<u8>>> {
    let mut parts = vec![Vec::new()];
    let mut bytes = key.iter();
    while let Some(&byte) = bytes.next() {
        match byte {
            TEXT_SEPARATOR => parts.push(Vec::new()),
            TEXT_ESCAPE => parts.last_mut()?.push(*bytes.next()?),
            other => parts.last_mut()?.push(other),
        }
    }
    Some(parts)
}
