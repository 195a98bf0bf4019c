//! The elements of one JSON array that need not fit in memory. The decoder judges what is inside each.

use std::io::BufRead;

use anabranch_formats::{MAX_RECORD_BYTES, RecordLimit};

use super::{Fault, Record, Records, Text};

pub(super) struct ArrayRecords {
    text: Text,
    limit: RecordLimit,
    next_index: u64,
    is_closed: bool,
}

impl ArrayRecords {
    pub(super) fn new(mut text: Text, limit: RecordLimit) -> Result<Self, Fault> {
        text.skip_until(b'[')?;
        Ok(Self { text, limit, next_index: 0, is_closed: false })
    }

    /// Copies up to the `,` or `]` that ends an element, and returns that byte.
    fn copy_element(&mut self, out: &mut Vec<u8>) -> Result<u8, Fault> {
        let mut depth = 0usize;
        let mut in_string = false;
        let mut is_escaped = false;
        let mut element_bytes = 0;
        loop {
            let bytes = self.text.fill_buf()?;
            if bytes.is_empty() {
                return Err(Fault::CutShort { offset: self.next_index });
            }
            let end = bytes.iter().position(|&byte| {
                match (in_string, byte) {
                    (true, _) if is_escaped => is_escaped = false,
                    (true, b'\\') => is_escaped = true,
                    (_, b'"') => in_string = !in_string,
                    (false, b',' | b']') if depth == 0 => return true,
                    (false, b'{' | b'[') => depth += 1,
                    (false, b'}' | b']') => depth = depth.saturating_sub(1),
                    _ => {}
                }
                false
            });
            let length = end.unwrap_or(bytes.len());
            let separator = end.map(|end| bytes[end]);
            element_bytes += length;
            let fits = element_bytes <= self.limit.max_bytes;
            if fits {
                out.extend_from_slice(&bytes[..length]);
            }
            self.text.consume(length + usize::from(end.is_some()));
            let offset = self.next_index;
            match separator {
                _ if element_bytes > MAX_RECORD_BYTES => return Err(Fault::too_long(offset)),
                Some(separator) if fits => return Ok(separator),
                Some(_) => return Err(Fault::Oversize { offset, size: self.limit.oversize(element_bytes) }),
                None => {}
            }
        }
    }

    fn expect_end(&mut self) -> Result<(), Fault> {
        loop {
            let bytes = self.text.fill_buf()?;
            match (bytes.len(), bytes.trim_ascii().is_empty()) {
                (0, _) => return Ok(()),
                (length, true) => self.text.consume(length),
                _ => return Err(Fault::malformed(self.next_index, "malformed JSON: text follows the array's end")),
            }
        }
    }
}

impl Records for ArrayRecords {
    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        record.payload.clear();
        if !self.is_closed {
            self.is_closed = self.copy_element(&mut record.payload)? == b']';
        }
        if self.is_closed && record.payload.trim_ascii().is_empty() {
            return self.expect_end().map(|()| false);
        }
        record.flaw = simdutf8::basic::from_utf8(&record.payload).is_err().then(|| Fault::not_utf8(self.next_index));
        record.offset = self.next_index;
        record.checksum = crc32fast::hash(record.payload.trim_ascii());
        self.next_index += 1;
        Ok(true)
    }

    fn unit(&self) -> &'static str {
        "array element"
    }
}
