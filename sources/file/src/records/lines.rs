//! JSON lines.

use std::io::{BufRead, Read};

use anabranch_formats::is_complete_json;

use super::{Fault, MAX_RECORD_BYTES, Record, Records, Text};

pub(super) struct LineRecords {
    text: Text,
    next_line: u64,
}

impl LineRecords {
    pub(super) fn new(text: Text) -> Self {
        Self { text, next_line: 0 }
    }
}

impl Records for LineRecords {
    fn unit(&self) -> &'static str {
        "line"
    }

    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        loop {
            let offset = self.next_line;
            self.next_line += 1;
            record.json.clear();
            match self.text.by_ref().take(MAX_RECORD_BYTES as u64 + 1).read_until(b'\n', &mut record.json)? {
                0 => return Ok(false),
                length if length > MAX_RECORD_BYTES => return Err(Fault::too_long(offset)),
                _ => {}
            }
            let is_ended = record.json.ends_with(b"\n");
            record.json.truncate(record.json.trim_ascii_end().len());
            if record.json.is_empty() {
                continue;
            }
            if !is_ended && !is_complete_json(&record.json) {
                return Err(Fault::CutShort { offset });
            }
            if str::from_utf8(&record.json).is_err() {
                return Err(Fault::not_utf8(offset));
            }
            (record.offset, record.checksum) = (offset, crc32fast::hash(&record.json));
            return Ok(true);
        }
    }
}
