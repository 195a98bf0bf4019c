//! Splits CSV into rows of fields.
//!
//! CSV libraries forgive a stray quote by swallowing the rows up to the next one. This refuses it.

use std::io::BufRead;

use anabranch_formats::{MAX_RECORD_BYTES, RecordLimit};

use super::Fault;

#[derive(Debug, Clone, Default)]
pub(super) struct Row {
    bytes: Vec<u8>,
    ends: Vec<usize>,
    /// The indexes of the fields that were in quotes.
    quoted: Vec<usize>,
}

impl PartialEq for Row {
    fn eq(&self, other: &Self) -> bool {
        self.bytes == other.bytes && self.ends == other.ends
    }
}

impl Row {
    pub(super) fn fields(&self) -> impl Iterator<Item = &[u8]> {
        std::iter::once(&0).chain(&self.ends).zip(&self.ends).map(|(&start, &end)| &self.bytes[start..end])
    }

    pub(super) fn len(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn is_quoted(&self, index: usize) -> bool {
        self.quoted.binary_search(&index).is_ok()
    }

    pub(super) fn is_blank(&self) -> bool {
        self.bytes.trim_ascii().is_empty()
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    FieldStart,
    Bare,
    Quoted,
    /// Either the end of the field, or the first half of `""`.
    AfterQuote,
}

pub(super) struct RowReader<R> {
    text: R,
    delimiter: u8,
    pub(super) limit: RecordLimit,
    /// Drops the spaces that follow a delimiter.
    pub(super) skips_padding: bool,
    /// If set, it gets the text of each row as it was read.
    pub(super) original: Option<Vec<u8>>,
    /// The bytes of `text` before the last row.
    pub(super) row_start: u64,
    bytes_read: u64,
    line: u64,
    last_byte: u8,
}

impl<R: BufRead> RowReader<R> {
    pub(super) fn new(text: R, delimiter: u8) -> Self {
        Self {
            text,
            delimiter,
            limit: RecordLimit::default(),
            skips_padding: false,
            original: None,
            row_start: 0,
            bytes_read: 0,
            line: 0,
            last_byte: 0,
        }
    }

    /// Goes on in another `text`, which starts with the row on `line`.
    pub(super) fn jump(&mut self, text: R, line: u64) {
        self.text = text;
        self.bytes_read = 0;
        self.line = line;
        self.last_byte = 0;
    }

    /// Fills `row`, and returns the line on which it starts, from 0.
    pub(super) fn read(&mut self, row: &mut Row) -> Result<Option<u64>, Fault> {
        let offset = self.line;
        let mut state = State::FieldStart;
        self.row_start = self.bytes_read;
        self.clear(row);
        // A row that does not fit is only measured.
        let mut dropped_bytes = 0;
        loop {
            let bytes = self.text.fill_buf()?;
            if bytes.is_empty() {
                return match state {
                    State::Quoted => Err(Fault::CutShort { offset }),
                    _ if dropped_bytes > 0 => Err(Fault::Oversize { offset, size: self.limit.oversize(dropped_bytes) }),
                    State::FieldStart if row.ends.is_empty() => Ok(None),
                    _ => {
                        row.ends.push(row.bytes.len());
                        Ok(Some(offset))
                    }
                };
            }
            let mut used = 0;
            let mut is_ended = false;
            for &byte in bytes {
                used += 1;
                let completes_crlf = byte == b'\n' && self.last_byte == b'\r';
                self.last_byte = byte;
                self.line += u64::from(matches!(byte, b'\r' | b'\n') && !completes_crlf);
                match (state, byte) {
                    (State::Quoted, b'"') => state = State::AfterQuote,
                    (State::Quoted, _) => row.bytes.push(byte),
                    _ if completes_crlf => self.row_start += 1,
                    (_, b'\r' | b'\n') => {
                        is_ended = true;
                        break;
                    }
                    _ if byte == self.delimiter => {
                        row.ends.push(row.bytes.len());
                        state = State::FieldStart;
                    }
                    (State::FieldStart, b' ') if self.skips_padding && !row.ends.is_empty() => {}
                    (State::FieldStart, b'"') => {
                        row.quoted.push(row.ends.len());
                        state = State::Quoted;
                    }
                    (State::AfterQuote, b'"') => {
                        row.bytes.push(byte);
                        state = State::Quoted;
                    }
                    (State::AfterQuote, _) => {
                        let cause = "text follows a closing quote; write a quote within a field as \"\"";
                        return Err(Fault::malformed(offset, cause));
                    }
                    (State::FieldStart | State::Bare, _) => {
                        row.bytes.push(byte);
                        state = State::Bare;
                    }
                }
            }
            if let Some(original) = &mut self.original {
                // The second half of the last row's CRLF.
                let start = usize::from(original.is_empty() && bytes[0] == b'\n');
                original.extend_from_slice(&bytes[start..used]);
            }
            self.text.consume(used);
            self.bytes_read += used as u64;
            let row_bytes = dropped_bytes + row.bytes.len() + size_of_val(&row.ends[..]);
            if row_bytes > MAX_RECORD_BYTES {
                return Err(Fault::too_long(offset));
            }
            if row_bytes > self.limit.max_bytes {
                if is_ended {
                    return Err(Fault::Oversize { offset, size: self.limit.oversize(row_bytes) });
                }
                dropped_bytes = row_bytes;
                self.clear(row);
            } else if is_ended {
                row.ends.push(row.bytes.len());
                return Ok(Some(offset));
            }
        }
    }

    fn clear(&mut self, row: &mut Row) {
        row.bytes.clear();
        row.ends.clear();
        row.quoted.clear();
        self.original.iter_mut().for_each(Vec::clear);
    }
}
