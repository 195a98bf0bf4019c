//! Cuts a text file into records, each of them a message for the decoder.

mod array;
mod csv;
#[cfg(test)]
mod csv_fuzz;
mod csv_rows;
mod dms_csv;
mod lines;
mod whole_lines;

use std::io::{self, BufRead, BufReader, Read};

use anabranch_api::{Error, TableId};
use anabranch_formats::{MAX_RECORD_BYTES, Message, Oversize};
use anabranch_storage::Region;
use encoding_rs_io::DecodeReaderBytesBuilder;

use self::whole_lines::WholeLines;
pub(crate) use self::{csv::ColumnNames, dms_csv::DmsTable};
use crate::{bookmark::Bookmark, dms, listing::InputFile, settings::Settings};

const BUFFER_BYTES: usize = 256 << 10;
const GZIP: &[u8] = &[0x1f, 0x8b];
const ZSTD: &[u8] = &[0x28, 0xb5, 0x2f, 0xfd];
const UTF8_MARK: &[u8] = &[0xef, 0xbb, 0xbf];
const UTF16_MARKS: [&[u8]; 2] = [&[0xff, 0xfe], &[0xfe, 0xff]];

type Text = BufReader<Box<dyn Read>>;

#[derive(Default)]
pub(crate) struct Record {
    /// Counts from 0, in the [`Records::unit`].
    pub(crate) offset: u64,
    /// The bytes of text before it, since the reader began. `None` in a format that can be read only from its start.
    pub(crate) start: Option<u64>,
    /// What the decoder gets: the record's JSON, or the named fields of a CSV row.
    pub(crate) payload: Vec<u8>,
    pub(crate) checksum: u32,
    pub(crate) effect: Effect,
    /// What is wrong with the record, if it is bad but its end was found, so that reading can go on.
    pub(crate) flaw: Option<Fault>,
    /// The record as it is in the file, for a dead letter. Empty if `payload` is the same, or if no originals are kept.
    pub(crate) original: Vec<u8>,
}

/// What a record does, where its message does not say.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Effect {
    #[default]
    Upsert,
    Delete,
    /// It is a header, or a row of another table.
    Nothing,
}

impl Record {
    /// The record as a message for the decoder. `refusal` is the text of its flaw, if it has one.
    pub(crate) fn message<'a>(&'a self, refusal: Option<&'a str>) -> Message<'a> {
        let original = Some(self.original.trim_ascii_end()).filter(|original| !original.is_empty());
        let offset = self.offset;
        let refusal = refusal.map(str::as_bytes);
        Message { offset, value: Some(&self.payload), original, refusal, ..Message::default() }
    }

    /// Whether it has U+FFFD, which replaces bytes that are not valid in the stated encoding.
    pub(crate) fn has_replacement_character(&self) -> bool {
        self.payload.utf8_chunks().any(|chunk| chunk.valid().contains(char::REPLACEMENT_CHARACTER))
    }
}

pub(crate) enum Fault {
    Io(io::Error),
    Malformed {
        offset: u64,
        cause: String,
        hint: Option<&'static str>,
    },
    /// The record would fit a higher `memory-limit`. It was measured, but not held.
    Oversize {
        offset: u64,
        size: Oversize,
    },
    /// The text ends within this record, perhaps because it is still being written.
    CutShort {
        offset: u64,
    },
}

impl Fault {
    fn malformed(offset: u64, cause: impl Into<String>) -> Self {
        Self::Malformed { offset, cause: cause.into(), hint: None }
    }

    fn too_long(offset: u64) -> Self {
        Self::malformed(offset, format!("the record is longer than {} MB", MAX_RECORD_BYTES >> 20))
    }

    /// Whether the fault may go away once more text is appended to the file.
    pub(crate) fn is_unended(&self) -> bool {
        match self {
            Self::Io(cause) => cause.kind() == io::ErrorKind::WouldBlock,
            Self::Malformed { .. } | Self::Oversize { .. } => false,
            Self::CutShort { .. } => true,
        }
    }

    pub(crate) fn not_utf8(offset: u64) -> Self {
        let hint = Some("set `encoding` on the source, for instance to windows-1252 or utf-16le");
        Self::Malformed { offset, cause: "the text is not UTF-8, or not in the stated encoding".into(), hint }
    }
}

impl From<io::Error> for Fault {
    fn from(cause: io::Error) -> Self {
        Self::Io(cause)
    }
}

pub(crate) trait Records {
    /// Returns false at the end. After an error the next record cannot be found.
    fn read(&mut self, record: &mut Record) -> Result<bool, Fault>;

    /// What offsets count.
    fn unit(&self) -> &'static str {
        "line"
    }
}

#[derive(Default)]
pub(crate) struct Mode {
    pub(crate) dms_table: Option<DmsTable>,
    pub(crate) keeps_originals: bool,
    /// A last line counts only once it has its line end, or the end of a compressed stream.
    pub(crate) awaits_line_end: bool,
}

pub(crate) fn open(
    content: impl Read + 'static,
    settings: &Settings,
    names: &ColumnNames,
    mode: Mode,
) -> Result<Box<dyn Records>, Fault> {
    let mut text = text_of(content, settings, &mode)?;
    let start = text.fill_buf()?;
    if start.starts_with(b"PAR1") {
        let hint = Some(if settings.format.is_dms() { "set `format: dms-parquet`" } else { "set `format: parquet`" });
        return Err(Fault::Malformed { offset: 0, cause: "this is a Parquet file".into(), hint });
    }
    Ok(if settings.format.is_dms() {
        Box::new(dms_csv::DmsRecords::new(text, settings, names, mode))
    } else if settings.format.is_csv() {
        Box::new(csv::CsvRecords::new(text, settings, names, mode.keeps_originals)?)
    } else if start.trim_ascii_start().starts_with(b"[") {
        Box::new(array::ArrayRecords::new(text, settings.decoding.record_limit)?)
    } else {
        Box::new(lines::LineRecords::new(text, 0, settings.decoding.record_limit))
    })
}

/// As [`open`], from the record at a bookmark on.
pub(crate) fn open_at(
    content: &Region,
    bookmark: &Bookmark,
    settings: &Settings,
    names: &ColumnNames,
    mode: Mode,
) -> Result<Box<dyn Records>, Fault> {
    let length = content.remaining().saturating_sub(bookmark.byte);
    let rest = content.part(bookmark.byte, length).ok_or_else(|| io::Error::from(io::ErrorKind::UnexpectedEof))?;
    let rest = buffered(rest, length, mode.awaits_line_end, settings);
    if !settings.format.is_csv() {
        return Ok(Box::new(lines::LineRecords::new(rest, bookmark.line, settings.decoding.record_limit)));
    }
    let text = text_of(content.clone(), settings, &mode)?;
    let mut records = csv::CsvRecords::new(text, settings, names, mode.keeps_originals)?;
    records.jump(rest, bookmark.line);
    Ok(Box::new(records))
}

/// The byte at which a file's text starts. `None` if the text is not the file's own bytes, but decompressed or
/// converted from them.
pub(crate) fn text_start(content: &Region, settings: &Settings) -> Option<u64> {
    let start = Region::bytes(&content.part(0, ZSTD.len() as u64)?).ok()?;
    let is_converted = [GZIP, ZSTD].iter().chain(&UTF16_MARKS).any(|mark| start.starts_with(mark));
    let length = if start.starts_with(UTF8_MARK) { UTF8_MARK.len() } else { 0 };
    (!is_converted && settings.encoding.is_none()).then_some(length as u64)
}

/// Undoes compression, which the first bytes tell, and converts to UTF-8.
fn text_of(content: impl Read + 'static, settings: &Settings, mode: &Mode) -> io::Result<Text> {
    let mut raw = BufReader::new(content);
    let (plain, awaits_line_end): (Box<dyn Read>, _) = match raw.fill_buf()? {
        start if start.starts_with(GZIP) => (Box::new(flate2::bufread::MultiGzDecoder::new(raw)), false),
        start if start.starts_with(ZSTD) => (Box::new(zstd::Decoder::with_buffer(raw)?), false),
        _ => (Box::new(raw), mode.awaits_line_end),
    };
    let mut decoder = DecodeReaderBytesBuilder::new();
    let mut text =
        decoder.encoding(settings.encoding).bom_override(true).utf8_passthru(true).strip_bom(true).build(plain);
    // One large first read, since the decoder hands out its first few bytes alone and the format is told by more.
    let mut start = Vec::new();
    text.by_ref().take(BUFFER_BYTES as u64).read_to_end(&mut start)?;
    let length = start.len() as u64;
    Ok(buffered(io::Cursor::new(start).chain(text), length, awaits_line_end, settings))
}

/// The buffer has to be cleared before its first use, so it is no longer than the text, which has at least `length` bytes.
fn buffered(text: impl Read + 'static, length: u64, awaits_line_end: bool, settings: &Settings) -> Text {
    let max_bytes = settings.decoding.record_limit.max_bytes;
    let text: Box<dyn Read> = if awaits_line_end { Box::new(WholeLines::new(text, max_bytes)) } else { Box::new(text) };
    BufReader::with_capacity(length.clamp(1, BUFFER_BYTES as u64) as usize, text)
}

pub(crate) fn is_compressed(file: &InputFile) -> anabranch_api::Result<bool> {
    let start = Region::bytes(&file.first_bytes(file.info.size.min(ZSTD.len() as u64))?)?;
    Ok(start.starts_with(GZIP) || start.starts_with(ZSTD))
}

pub(crate) fn starts_with_object(file: &InputFile) -> anabranch_api::Result<bool> {
    Ok(Region::bytes(&file.first_bytes(file.info.size.min(1))?)? == b"{"[..])
}

/// Whether a DMS file that mixes tables has a row of this table. A malformed file counts as having one.
pub(crate) fn has_changes_to(file: &InputFile, settings: &Settings, table: TableId) -> anabranch_api::Result<bool> {
    let dms_table = Some(DmsTable { spec: settings.tables[table].clone(), kind: dms::Kind::Mixed });
    let mode = Mode { dms_table, ..Mode::default() };
    let content = file.content()?;
    let mut record = Record::default();
    let search = |mut records: Box<dyn Records>| {
        while records.read(&mut record)? {
            if record.effect != Effect::Nothing {
                return Ok(true);
            }
        }
        Ok(false)
    };
    match open(content.clone(), settings, &ColumnNames::default(), mode).and_then(search) {
        Err(Fault::Io(cause)) => Err(content.explain(cause)),
        found => Ok(found.unwrap_or(true)),
    }
}

/// The error for a fault in the file that `content` is.
pub(crate) fn explain(fault: Fault, content: &Region, record: impl Fn(u64) -> anabranch_api::RecordId) -> Error {
    match fault {
        Fault::Io(cause) => content.explain(cause),
        Fault::Oversize { offset, size } => Error::blocked(record(offset), size.cause()).with_hint(size.hint()),
        Fault::CutShort { offset } => Error::bad_record(record(offset), "malformed: the file ends within this record"),
        Fault::Malformed { offset, cause, hint } => {
            hint.into_iter().fold(Error::bad_record(record(offset), cause), Error::with_hint)
        }
    }
}
