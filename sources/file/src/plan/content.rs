//! Compares what a file holds with what has been read.

use anabranch_api::{Cursor, Result};
use anabranch_formats::Route;
use anabranch_storage::Region;

use crate::{
    bookmark::Bookmark,
    fingerprint::{self, Fingerprint},
    folder_columns::{FolderColumn, key_in_file},
    listing::InputFile,
    parquet_rows::ParquetFile,
    records::{self, ColumnNames, Fault, Record, Records},
    settings::Settings,
};

/// Reads the files of one log, only for the checksums of their records.
pub(crate) struct Checksums<'a> {
    settings: &'a Settings,
    names: ColumnNames,
}

/// How a file compares with a set of cursors.
#[derive(Default)]
pub(super) struct Held {
    /// The index of the furthest cursor whose records are the file's first.
    pub(super) furthest: Option<usize>,
    /// The file ends before at least one of the cursors.
    pub(super) is_shorter: bool,
}

impl<'a> Checksums<'a> {
    /// The key of the tables on `route` finds the header of a CSV file.
    pub(crate) fn new(settings: &'a Settings, route: &Route, in_folders: &[FolderColumn]) -> Self {
        let key = route.tables().iter().flat_map(|&id| key_in_file(&settings.tables[id], in_folders));
        Self { settings, names: ColumnNames { key: key.collect(), ..ColumnNames::default() } }
    }

    fn open(&self, content: Region) -> Result<Pass> {
        Pass::new(records::open(content.clone(), self.settings, &self.names, records::Mode::default()), content)
    }

    /// The fingerprint of the records before each of the rising `offsets`, and the offset after the last record read.
    pub(crate) fn before(&self, content: Region, offsets: &[u64]) -> Result<(Vec<Fingerprint>, u64)> {
        if self.settings.format.is_parquet() {
            return Ok((vec![ParquetFile::open(content)?.fingerprint()?; offsets.len()], u64::MAX));
        }
        let mut pass = self.open(content)?;
        let mut found = Vec::new();
        let mut fingerprint = Fingerprint::default();
        let mut end = 0;
        let last_offset = offsets.last().copied().unwrap_or(0);
        while found.len() < offsets.len()
            && let Some(record) = pass.next_for(last_offset)?
        {
            found.resize(offsets.partition_point(|&offset| offset <= record.offset), fingerprint.clone());
            fingerprint.add(record.checksum);
            end = record.offset + 1;
        }
        found.resize(offsets.len(), fingerprint);
        Ok((found, end))
    }

    /// Compares a file with cursors. If several with the same offset match, the last one counts.
    pub(super) fn held(&self, content: Region, cursors: &[&Cursor]) -> Result<Held> {
        let mut order = Vec::from_iter(0..cursors.len());
        order.sort_by_key(|&index| cursors[index].offset);
        let offsets = Vec::from_iter(order.iter().map(|&index| cursors[index].offset));
        let (fingerprints, end) = self.before(content, &offsets)?;
        let agreeing = order.into_iter().zip(fingerprints).rfind(|(index, found)| found.agrees_with(cursors[*index]));
        Ok(Held { furthest: agreeing.map(|(index, _)| index), is_shorter: offsets.last() > Some(&end) })
    }

    pub(super) fn holds(&self, file: &InputFile, cursor: &Cursor) -> Result<bool> {
        Ok(self.held(file.content()?, &[cursor])?.furthest.is_some())
    }

    /// As [`Self::holds`], but takes the records before the cursor's bookmark on their samples.
    pub(super) fn seems_to_hold(&self, file: &InputFile, cursor: &Cursor) -> Result<bool> {
        let Some(bookmark) = Bookmark::in_cursor(cursor) else { return Ok(false) };
        if !bookmark.fits(file)? {
            return Ok(false);
        }
        let content = file.content()?;
        let opened = records::open_at(&content, &bookmark, self.settings, &self.names, records::Mode::default());
        let mut pass = Pass::new(opened, content)?;
        let mut fingerprint = bookmark.fingerprint;
        while let Some(record) = pass.next_for(cursor.offset)?.filter(|record| record.offset < cursor.offset) {
            fingerprint.add(record.checksum);
        }
        Ok(fingerprint.agrees_with(cursor))
    }

    /// For a file that does not hold `cursor`: whether that is only because its last record went on afterwards.
    pub(super) fn was_cut_at(&self, file: &InputFile, cursor: &Cursor) -> Result<bool> {
        match fingerprint::size_in(cursor).filter(|&size| self.settings.format.is_csv() && size < file.info.size) {
            Some(size) if !records::is_compressed(file)? => {
                Ok(self.held(file.first_bytes(size)?, &[cursor])?.furthest.is_some())
            }
            _ => Ok(false),
        }
    }

    /// Whether `newer` starts with all whole records of `file`.
    pub(super) fn is_start_of(&self, file: &InputFile, newer: &InputFile) -> Result<bool> {
        let mut ours = self.open(file.content()?)?;
        let mut theirs = self.open(newer.content()?)?;
        while let Some(record) = ours.next()? {
            if theirs.next()?.map(|other| other.checksum) != Some(record.checksum) {
                return Ok(false);
            }
        }
        Ok(ours.records.is_some())
    }
}

struct Pass {
    /// `None` once the text has turned out to be malformed.
    records: Option<Box<dyn Records>>,
    content: Region,
    record: Record,
}

impl Pass {
    fn new(opened: Result<Box<dyn Records>, Fault>, content: Region) -> Result<Self> {
        let mut pass = Self { records: None, content, record: Record::default() };
        match opened {
            Ok(records) => pass.records = Some(records),
            Err(fault) => pass.end_at(fault)?,
        }
        Ok(pass)
    }

    fn next(&mut self) -> Result<Option<&Record>> {
        self.next_for(u64::MAX)
    }

    /// The next record, for a comparison that needs only those before `end`.
    fn next_for(&mut self, end: u64) -> Result<Option<&Record>> {
        match self.records.as_mut().map(|records| records.read(&mut self.record)) {
            Some(Ok(true)) => Ok(Some(&self.record)),
            Some(Err(Fault::Oversize { offset, .. })) if offset >= end => Ok(None),
            Some(Err(fault)) => self.end_at(fault).map(|()| None),
            _ => Ok(None),
        }
    }

    /// A fault of the text is reported when the file is loaded.
    fn end_at(&mut self, fault: Fault) -> Result<()> {
        match fault {
            Fault::Io(cause) => return Err(self.content.explain(cause)),
            // It may have been loaded under a higher limit, and the file must not count as changed for that.
            Fault::Oversize { size, .. } => return Err(self.content.explain(size.cause()).with_hint(size.hint())),
            Fault::Malformed { .. } => self.records = None,
            Fault::CutShort { .. } => {}
        }
        Ok(())
    }
}
