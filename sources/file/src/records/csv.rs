//! CSV rows as JSON objects of strings.

use std::io::{self, BufRead, Read};

use csv::{ByteRecord, Reader, ReaderBuilder};

use super::{Fault, MAX_RECORD_BYTES, Record, Records, Text};
use crate::source::Settings;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_LINES_ABOVE_HEADER: usize = 20;
/// A last line that is added to every file. If it ends up inside a field, a quote was never closed.
const END_MARK: &[u8] = b"\n\x04\n";

/// The names that a header is matched against, in any letter case.
#[derive(Debug, Default)]
pub(crate) struct ColumnNames {
    pub(crate) key: Vec<String>,
    pub(crate) others: Vec<String>,
}

impl ColumnNames {
    /// `Order ID` is `order_id`, and `orderId` stays as it is.
    fn resolve(&self, header: &str) -> String {
        let header = header.trim();
        let joined = header.split_whitespace().collect::<Vec<_>>().join("_");
        let lower = joined.to_lowercase();
        let known = || self.key.iter().chain(&self.others);
        match known().find(|name| *name == header).or_else(|| known().find(|name| name.to_lowercase() == lower)) {
            Some(name) => name.clone(),
            None if header.starts_with(char::is_lowercase) => joined,
            None => lower,
        }
    }
}

pub(super) struct CsvRecords {
    reader: Reader<io::Take<io::Chain<Text, &'static [u8]>>>,
    /// An empty name is a column that a spreadsheet added, and must stay empty.
    names: Vec<String>,
    header: ByteRecord,
    fields: ByteRecord,
    null_literal: String,
}

fn reader<R: Read>(text: R, delimiter: u8) -> Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text)
}

fn is_blank(fields: &ByteRecord) -> bool {
    fields.as_slice().trim_ascii().is_empty()
}

fn names_in(fields: &ByteRecord, names: &ColumnNames) -> Vec<String> {
    fields.iter().map(|field| names.resolve(&String::from_utf8_lossy(field))).collect()
}

/// The header is the first line that names the key columns. Returns its delimiter and how many records precede it.
fn find_header(start: &[u8], settings: &Settings, names: &ColumnNames) -> Option<(u8, usize)> {
    let delimiters = settings.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let candidates = delimiters.iter().filter_map(|&delimiter| {
        let lines = reader(start, delimiter).into_byte_records().take(MAX_LINES_ABOVE_HEADER + 1).map_while(Result::ok);
        lines.enumerate().filter(|(_, fields)| !is_blank(fields)).find_map(|(index, fields)| {
            let found = names_in(&fields, names);
            names.key.iter().all(|key| found.contains(key)).then_some((delimiter, index, found.len()))
        })
    });
    candidates
        .min_by_key(|&(_, index, width)| (index, usize::MAX - width))
        .map(|(delimiter, index, _)| (delimiter, index))
}

impl CsvRecords {
    pub(super) fn new(mut text: Text, settings: &Settings, names: &ColumnNames) -> Result<Self, Fault> {
        let start = text.fill_buf()?;
        let is_empty = start.trim_ascii().is_empty();
        let (delimiter, lines_above) = match find_header(start, settings, names) {
            Some(found) => found,
            None if is_empty => (b',', 0),
            None => {
                let cause = format!("no header in the first lines names the key {:?}", names.key);
                let hint = Some("check the table's `key`, and set `csv.field-delimiter` if it is an unusual one");
                return Err(Fault::Malformed { offset: 0, cause, hint });
            }
        };
        let mut records = Self {
            reader: reader(text.chain(END_MARK).take(0), delimiter),
            names: Vec::new(),
            header: ByteRecord::new(),
            fields: ByteRecord::new(),
            null_literal: settings.null_literal.clone(),
        };
        for _ in 0..lines_above {
            if let Some(offset) = records.advance()?.filter(|_| !is_blank(&records.fields)) {
                tracing::info!("passing over row {}, which stands above the CSV header", offset + 1);
            }
        }
        if let Some(offset) = records.advance()? {
            str::from_utf8(records.fields.as_slice()).map_err(|_| Fault::not_utf8(offset))?;
            let found = names_in(&records.fields, names);
            if let Some(index) = (0..found.len()).find(|&i| !found[i].is_empty() && found[..i].contains(&found[i])) {
                return Err(Fault::malformed(offset, format!("the header names {:?} twice", found[index])));
            }
            (records.names, records.header) = (found, records.fields.clone());
        }
        Ok(records)
    }

    /// Reads the next row into `fields`, and returns its offset.
    fn advance(&mut self) -> Result<Option<u64>, Fault> {
        self.reader.get_mut().set_limit(MAX_RECORD_BYTES as u64);
        let found = self.reader.read_byte_record(&mut self.fields).map_err(|error| match error.into_kind() {
            csv::ErrorKind::Io(cause) => cause,
            other => io::Error::other(format!("{other:?}")),
        })?;
        let offset = self.fields.position().map_or(0, csv::Position::record);
        if self.reader.get_ref().limit() == 0 {
            return Err(Fault::too_long(offset));
        }
        if self.fields.as_slice().ends_with(END_MARK) {
            return Err(Fault::CutShort { offset });
        }
        Ok((found && self.fields.as_slice() != END_MARK.trim_ascii()).then_some(offset))
    }
}

impl Records for CsvRecords {
    fn unit(&self) -> &'static str {
        "row"
    }

    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        let offset = loop {
            match self.advance()? {
                None => return Ok(false),
                Some(offset) if !is_blank(&self.fields) => break offset,
                Some(_) => {}
            }
        };
        if self.fields == self.header {
            return Err(Fault::malformed(offset, "the header appears again"));
        }
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let is_unnamed = |index: usize| self.names.get(index).is_none_or(String::is_empty);
        if self.fields.len() < named || self.fields.iter().enumerate().any(|(i, f)| is_unnamed(i) && !f.is_empty()) {
            let cause = format!("the row has {} fields, which do not match the header's {named}", self.fields.len());
            return Err(Fault::malformed(offset, cause));
        }
        let mut checksum = crc32fast::Hasher::new();
        record.json.clear();
        for (name, field) in self.names.iter().zip(&self.fields).filter(|(name, _)| !name.is_empty()) {
            let value = str::from_utf8(field).map_err(|_| Fault::not_utf8(offset))?;
            checksum.update(field);
            checksum.update(b"\0");
            record.json.push(if record.json.is_empty() { b'{' } else { b',' });
            serde_json::to_writer(&mut record.json, name).map_err(io::Error::from)?;
            record.json.push(b':');
            let value = (value != self.null_literal).then_some(value);
            serde_json::to_writer(&mut record.json, &value).map_err(io::Error::from)?;
        }
        record.json.push(b'}');
        (record.offset, record.checksum) = (offset, checksum.finalize());
        Ok(true)
    }
}
