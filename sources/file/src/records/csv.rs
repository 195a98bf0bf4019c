//! CSV rows as named fields of text.

use std::{collections::BTreeSet, io::BufRead};

use anabranch_api::{Shape, names};
use anabranch_formats::{DecimalMarks, TextFields};

use super::{
    Fault, Record, Records, Text,
    csv_rows::{Row, RowReader},
};
use crate::settings::Settings;

const DELIMITERS: [u8; 4] = *b",;\t|";
const MAX_LINES_ABOVE_HEADER: usize = 20;

/// The names that a header is matched against, in any letter case.
#[derive(Debug, Clone, Default)]
pub(crate) struct ColumnNames {
    pub(crate) key: Vec<String>,
    pub(crate) others: Vec<String>,
    /// The tables' `include`, `exclude` and `rename`. Their names match a heading only as it is written.
    pub(crate) shapes: Vec<Shape>,
}

impl ColumnNames {
    /// The column that a heading stands for, or else the heading's plain form. A column that another heading names
    /// exactly is not a candidate.
    fn resolve(&self, heading: &str, headings: &[String]) -> String {
        if heading.is_empty() || self.known().any(|name| name == heading) {
            return heading.to_owned();
        }
        let column = self.column_for(heading, headings);
        let is_listed = self.shapes.iter().flat_map(Shape::listed).any(|name| name == heading);
        // As it is written, the heading would slip past an `exclude` or an `include` that has its plain form.
        let chooses_column = |shape: &Shape| {
            let is_only_included = shape.sink_name(&column).is_some() && shape.sink_name(heading).is_none();
            !shape.excludes(heading) && (shape.excludes(&column) || is_only_included)
        };
        let is_chosen = || self.key.contains(&column) || self.shapes.iter().any(chooses_column);
        if is_listed && (has_twin(heading, headings) || !is_chosen()) { heading.to_owned() } else { column }
    }

    fn known(&self) -> impl Iterator<Item = &String> {
        self.key.iter().chain(&self.others)
    }

    fn column_for(&self, heading: &str, headings: &[String]) -> String {
        let plain = names::plain(heading);
        let is_meant = |name: &&String| names::are_alike(name, &plain) || names::are_alike(name, heading);
        self.known().filter(is_meant).find(|name| !headings.contains(name)).cloned().unwrap_or(plain)
    }

    /// A heading that `rename` would take out of the column which the table has for it, and that column.
    fn split_by_rename<'a>(&self, header: &'a [String]) -> Option<(&'a String, String)> {
        header.iter().find_map(|name| {
            let is_renamed = self.shapes.iter().any(|shape| shape.sink_name(name).is_some_and(|to| to != name));
            let is_new = is_renamed && !self.known().any(|known| known == name) && !has_twin(name, header);
            let column = is_new.then(|| self.column_for(name, header))?;
            let stays = self.shapes.iter().any(|shape| shape.sink_name(name) == Some(column.as_str()));
            (!stays && self.others.contains(&column)).then_some((name, column))
        })
    }

    pub(super) fn in_row(&self, row: &Row) -> Vec<String> {
        let headings: Vec<_> = row.fields().map(|field| String::from_utf8_lossy(field).trim().to_owned()).collect();
        headings.iter().map(|heading| self.resolve(heading, &headings)).collect()
    }
}

/// Whether another of the `headings` has the same plain form.
fn has_twin(heading: &str, headings: &[String]) -> bool {
    let plain = names::plain(heading);
    headings.iter().any(|other| other != heading && names::are_alike(&names::plain(other), &plain))
}

/// Where the header is, and what it shows of the file.
struct Dialect {
    delimiter: u8,
    header_line: u64,
    width: usize,
    is_padded: bool,
}

/// The header is the first line that names the key columns.
fn find_header(start: &[u8], settings: &Settings, names: &ColumnNames) -> Option<Dialect> {
    let delimiters = settings.delimiter.as_ref().map_or(&DELIMITERS[..], std::slice::from_ref);
    let candidates = delimiters.iter().filter_map(|&delimiter| {
        let mut reader = RowReader::new(start, delimiter);
        let mut row = Row::default();
        for _ in 0..=MAX_LINES_ABOVE_HEADER {
            let header_line = reader.read(&mut row).ok()??;
            let found = names.in_row(&row);
            if !row.is_blank() && names.key.iter().all(|key| found.contains(key)) {
                let is_padded = row.len() > 1 && row.fields().skip(1).all(|field| field.starts_with(b" "));
                return Some(Dialect { delimiter, header_line, width: row.len(), is_padded });
            }
        }
        None
    });
    candidates.min_by_key(|dialect| (dialect.header_line, usize::MAX - dialect.width))
}

/// Infers the decimal separator from the start of a file. Semicolons usually go with decimal commas, so there `1.200`
/// is ambiguous unless the file shows only decimal points. With other delimiters it is ambiguous only if the file shows
/// only decimal commas.
fn decimal_marks(start: &[u8], delimiter: u8) -> DecimalMarks {
    if delimiter == b',' {
        return DecimalMarks::LikelyPoint;
    }
    let mut reader = RowReader::new(start, delimiter);
    let mut row = Row::default();
    let mut shown = BTreeSet::new();
    while let Ok(Some(_)) = reader.read(&mut row) {
        shown.extend(row.fields().filter_map(|field| DecimalMarks::shown_by(str::from_utf8(field).ok()?)));
    }
    match (shown.contains(&'.'), shown.contains(&',')) {
        (true, false) => DecimalMarks::Either,
        (false, true) => DecimalMarks::LikelyComma,
        _ if delimiter == b';' => DecimalMarks::LikelyComma,
        _ => DecimalMarks::Either,
    }
}

pub(super) struct CsvRecords {
    reader: RowReader<Text>,
    /// An empty name is a column that a spreadsheet added, and must stay empty.
    names: Vec<String>,
    header: Row,
    row: Row,
    null_literal: String,
    marks: DecimalMarks,
}

impl CsvRecords {
    pub(super) fn new(
        mut text: Text,
        settings: &Settings,
        names: &ColumnNames,
        keeps_originals: bool,
    ) -> Result<Self, Fault> {
        let Some(dialect) = find_header(text.fill_buf()?, settings, names) else {
            let cause = format!("no header in the first lines names the key {:?}", names.key);
            let hint = Some("check the table's `key`, and set `csv.field-delimiter` or `encoding` if it is unusual");
            return Err(Fault::Malformed { offset: 0, cause, hint });
        };
        let start = text.fill_buf()?;
        let marks = settings.decimal_marks.unwrap_or_else(|| decimal_marks(start, dialect.delimiter));
        let mut reader = RowReader::new(text, dialect.delimiter);
        let mut header = Row::default();
        reader.limit = settings.decoding.record_limit;
        reader.skips_padding = dialect.is_padded;
        reader.original = keeps_originals.then(Vec::new);
        while let Some(line) = reader.read(&mut header)?.filter(|&line| line < dialect.header_line) {
            if !header.is_blank() {
                tracing::info!("passing over line {}, which stands above the CSV header", line + 1);
            }
        }
        // No sink has a column with a NUL in its name.
        if header.fields().any(|field| str::from_utf8(field).is_err() || field.contains(&0)) {
            return Err(Fault::not_utf8(dialect.header_line));
        }
        let known = names;
        let names = names.in_row(&header);
        if let Some((heading, column)) = known.split_by_rename(&names) {
            let cause = format!("`rename` lists the heading {heading:?}, which the table has as the column `{column}`");
            let hint = Some(
                "to go on in that column, take the entry out of `rename`; to start a new one, list the heading in \
                 `columns` as it is written",
            );
            return Err(Fault::Malformed { offset: dialect.header_line, cause, hint });
        }
        let mut seen = BTreeSet::new();
        if let Some(twice) = names.iter().find(|name| !name.is_empty() && !seen.insert(*name)) {
            let cause = format!("the header names {twice:?} twice");
            let hint =
                Some("give one of the two columns another name with `rename`, which takes its heading as written");
            return Err(Fault::Malformed { offset: dialect.header_line, cause, hint });
        }
        let null_literal = settings.null_literal.clone().unwrap_or_default();
        Ok(Self { reader, names, header, row: Row::default(), null_literal, marks })
    }

    /// Goes on in another `text` of the same file, which starts with the row on `line`.
    pub(super) fn jump(&mut self, text: Text, line: u64) {
        self.reader.jump(text, line);
    }

    fn check_shape(&self, offset: u64) -> Result<(), Fault> {
        let named = self.names.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        let is_unnamed = |index: usize| self.names.get(index).is_none_or(String::is_empty);
        let stray = self.row.fields().enumerate().position(|(index, field)| is_unnamed(index) && !field.is_empty());
        let cause = match stray {
            _ if self.row == self.header => "the header appears again".to_owned(),
            Some(index) if index < named => format!("field {} has a value, but no name in the header", index + 1),
            None if self.row.len() >= named => return Ok(()),
            _ => format!("the header has {named} fields, but this row has {}", self.row.len()),
        };
        Err(Fault::malformed(offset, cause))
    }
}

impl Records for CsvRecords {
    fn read(&mut self, record: &mut Record) -> Result<bool, Fault> {
        let offset = loop {
            match self.reader.read(&mut self.row)? {
                None => return Ok(false),
                Some(offset) if !self.row.is_blank() => break offset,
                Some(_) => {}
            }
        };
        record.flaw = self.check_shape(offset).err();
        self.reader.original.iter_mut().for_each(|original| std::mem::swap(original, &mut record.original));
        let mut checksum = crc32fast::Hasher::new();
        let mut fields = TextFields::new(&mut record.payload, self.marks);
        for (name, field) in self.names.iter().zip(self.row.fields()).filter(|(name, _)| !name.is_empty()) {
            let value =
                str::from_utf8(field).map_err(|_| record.flaw = Some(Fault::not_utf8(offset))).unwrap_or_default();
            checksum.update(field);
            checksum.update(b"\0");
            fields.push(name, (value != self.null_literal).then_some(value));
        }
        record.offset = offset;
        record.start = Some(self.reader.row_start);
        record.checksum = checksum.finalize();
        Ok(true)
    }
}
