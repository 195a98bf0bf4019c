//! JSON lines.

use std::io::{BufRead, Read};

use anabranch_formats::{MAX_RECORD_BYTES, RecordLimit, is_complete_json};

use super::{Fault, Record, Records, Text};

/// Enough of a line past the limit to recognise it in a dead letter.
const KEPT_OF_LONG_LINE: usize = 64 << 10;

pub(super) struct LineRecords {
    text: Text,
    limit: RecordLimit,
    next_line: u64,
    bytes_read: u64,
}

impl LineRecords {
    pub(super) fn new(text: Text, first_line: u64, limit: RecordLimit) -> Self {
        Self { text, limit, next_line: first_line, bytes_read: 0 }
    }
}

impl Records for LineRecords {
    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        loop {
            let offset = self.next_line;
            self.next_line += 1;
            record.payload.clear();
            record.start = Some(self.bytes_read);
            let max_bytes = self.limit.max_bytes;
            let length = self.text.by_ref().take(max_bytes as u64 + 1).read_until(b'\n', &mut record.payload)?;
            self.bytes_read += length as u64;
            match length {
                0 => return Ok(false),
                length if length > max_bytes => {
                    let rest = if record.payload.ends_with(b"\n") { 0 } else { self.text.skip_until(b'\n')? };
                    self.bytes_read += rest as u64;
                    if length + rest <= MAX_RECORD_BYTES {
                        return Err(Fault::Oversize { offset, size: self.limit.oversize(length + rest) });
                    }
                    record.payload.truncate(KEPT_OF_LONG_LINE);
                    record.offset = offset;
                    record.checksum = crc32fast::hash(&record.payload);
                    record.flaw = Some(Fault::too_long(offset));
                    return Ok(true);
                }
                _ => {}
            }
            let is_ended = record.payload.ends_with(b"\n");
            record.payload.truncate(record.payload.trim_ascii_end().len());
            if record.payload.is_empty() {
                continue;
            }
            if !is_ended && !is_complete_json(&record.payload) {
                return Err(Fault::CutShort { offset });
            }
            record.flaw = simdutf8::basic::from_utf8(&record.payload).is_err().then(|| Fault::not_utf8(offset));
            record.offset = offset;
            record.checksum = crc32fast::hash(&record.payload);
            return Ok(true);
        }
    }
}
