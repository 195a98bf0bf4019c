//! Sends the records of a text file on to be decoded.

use std::{
    cell::Cell,
    io::{self, Read},
    rc::Rc,
    sync::Arc,
};

use anabranch_api::{Cursor, Error, ReadRequest, RecordId, Result, TableSpec};
use anabranch_formats::{Chunk, Completion, Dispatcher};
use anabranch_storage::Region;

use super::{Loader, own_column::OwnColumn};
use crate::{
    bookmark::{self, Bookmark},
    dms,
    fingerprint::Fingerprint,
    folder_columns::key_in_file,
    plan::Start,
    records::{self, ColumnNames, DmsTable, Effect, Fault, Mode, Record},
};

struct LastRecord {
    /// Its [`Record::start`].
    byte: u64,
    line: u64,
    /// Of the records before it.
    before: Fingerprint,
}

impl Loader<'_> {
    /// `is_last` says that this scan reads no other file after this one.
    pub(super) fn load_text(&mut self, start: &Start<'_>, is_last: bool) -> Result<()> {
        let file = start.file;
        let settings = self.settings;
        let content = file.content()?;
        let explain =
            |fault| records::explain(fault, &content, |offset| RecordId { split: start.split.clone(), offset });
        let may_go_on = self.request.until.is_none() && file.may_be_unfinished();
        let table = start.route.tables().first().filter(|_| settings.format.is_dms());
        let awaits_line_end = may_go_on && settings.format.is_csv() && settings.awaits_line_end;
        let mode = Mode {
            dms_table: table.map(|&id| DmsTable { spec: settings.tables[id].clone(), kind: dms::Kind::of(&file.path) }),
            keeps_originals: self.request.sets_aside,
            awaits_line_end,
        };
        let bytes_read = Rc::new(Cell::new(0));
        let names = self.column_names(start);
        self.opened.note(start, "line");
        let opened = match &start.bookmark {
            Some(bookmark) => records::open_at(&content, bookmark, settings, &names, mode),
            None => records::open(Counted(content.clone(), bytes_read.clone()), settings, &names, mode),
        };
        let fault = match opened {
            Ok(mut records) => {
                self.opened.note(start, records.unit());
                self.send_records(start, &content, &mut *records, &bytes_read, &explain)
            }
            Err(fault) => Some(fault),
        };
        match fault {
            Some(fault) if may_go_on && fault.is_unended() => {
                self.wait_for_end(start, awaits_line_end, is_last);
                Ok(())
            }
            fault => fault.map_or(Ok(()), |fault| Err(explain(fault))),
        }
    }

    /// Sends the file's records in chunks. Returns the fault, if one ended the read before the end of the file.
    fn send_records(
        &mut self,
        start: &Start<'_>,
        content: &Region,
        records: &mut dyn records::Records,
        bytes_read: &Cell<u64>,
        explain: &dyn Fn(Fault) -> Error,
    ) -> Option<Fault> {
        let new_chunk = |offset| Chunk::new(start.split.clone(), start.route.clone(), Cursor::at(offset));
        let mut chunk = new_chunk(start.offset);
        let mut record = Record::default();
        let mut fingerprint = start.bookmark.as_ref().map(|it| it.fingerprint.clone()).unwrap_or_default();
        let mut last_record = None;
        let mut is_at_end = false;
        let mut reached = 0;
        let mut deletes = Vec::new();
        let fault = loop {
            match records.read(&mut record) {
                Ok(true) if record.offset < start.limit => {}
                Ok(has_more) => {
                    is_at_end = !has_more;
                    break None;
                }
                Err(Fault::Malformed { offset, .. } | Fault::Oversize { offset, .. } | Fault::CutShort { offset })
                    if offset >= start.limit =>
                {
                    break None;
                }
                // An earlier read has already taken the last row without its line end, so the cursor stays where it is.
                Err(fault) if fault.is_unended() && reached < start.offset => return None,
                Err(fault) => break Some(fault),
            }
            let is_garbled = self.settings.encoding.is_some() && record.has_replacement_character();
            let flaw = record.flaw.take().or(is_garbled.then(|| Fault::not_utf8(record.offset)));
            if record.offset >= start.offset {
                match flaw {
                    Some(flaw) if !self.request.sets_aside => break Some(flaw),
                    None if record.effect == Effect::Nothing => chunk.end.offset = record.offset + 1,
                    flaw => {
                        let flaw = flaw.map(explain);
                        let message = record.message(flaw.as_ref().map(Error::message));
                        chunk.push(self.settings.decoding.record_limit.admit(message));
                    }
                }
                deletes.extend((record.effect == Effect::Delete).then_some(record.offset));
            }
            last_record =
                record.start.map(|byte| LastRecord { byte, line: record.offset, before: fingerprint.clone() });
            fingerprint.add(record.checksum);
            reached = record.offset + 1;
            if chunk.len() >= self.feeder.chunk_records() || chunk.size_bytes() >= self.feeder.chunk_bytes() {
                chunk.end = fingerprint.cursor(chunk.end.offset, None);
                let mut next = new_chunk(chunk.end.offset);
                // The next chunk is likely to be of about this size, and growing it would copy its records again.
                let usual_bytes = chunk.size_bytes().min(self.feeder.chunk_bytes());
                next.reserve(chunk.len(), usual_bytes + usual_bytes / 8);
                self.send(start, std::mem::replace(&mut chunk, next), std::mem::take(&mut deletes), bytes_read.get());
                if self.feeder.is_closed() {
                    return None;
                }
            }
        };
        let info = &start.file.info;
        // The planner is told that this version of the file is done, so that it is not read again. But the stored
        // position may call a file finished only if its last line is whole.
        let mut sent = fingerprint.cursor(chunk.end.offset, Some(info));
        chunk.end = fingerprint.cursor(chunk.end.offset, is_at_end.then_some(info));
        // The old bookmark stays right if the file was truncated just now, and it says whether a check is owed.
        let bookmark = last_record.and_then(|last| self.bookmark(start, content, last)).or(start.bookmark.clone());
        if let Some(bookmark) = bookmark {
            bookmark.add_to(&mut sent);
            bookmark.add_to(&mut chunk.end);
        }
        self.planner.note_sent(&start.split, &sent);
        self.send(start, chunk, deletes, info.size);
        fault
    }

    /// `None` for a file that has to be read from its start, or may as well be.
    fn bookmark(&self, start: &Start<'_>, content: &Region, last: LastRecord) -> Option<Bookmark> {
        let (first_byte, is_unchecked) = match &start.bookmark {
            Some(old) => (old.byte, old.is_unchecked),
            None if last.byte < bookmark::MIN_BYTES || !start.file.may_be_unfinished() => return None,
            None => (records::text_start(content, self.settings)?, false),
        };
        let byte = first_byte + last.byte;
        let samples = bookmark::sample(start.file, content, byte).ok()?;
        Some(Bookmark { byte, line: last.line, fingerprint: last.before, samples, is_unchecked })
    }

    fn send(&mut self, start: &Start<'_>, chunk: Chunk, deletes: Vec<u64>, bytes_read: u64) {
        let completion = (!start.columns.is_empty() || !deletes.is_empty()).then(|| {
            let own = |name: &str| OwnColumn::in_chunk(&chunk, name, self.settings);
            let completer = self.completer(start, deletes, own);
            Completion {
                dispatcher: self.dispatcher(start),
                complete: Box::new(move |event| completer.complete(event)),
            }
        });
        self.feeder.send_incomplete(chunk, completion, self.fraction_done(bytes_read));
    }

    /// If the file's folders give key columns, returns a decoder that does not expect those columns in the records.
    fn dispatcher(&mut self, start: &Start<'_>) -> Option<Arc<Dispatcher>> {
        let is_key = |name: &String| self.tables(start).any(|(read, _)| self.request.specs[read.id].key.contains(name));
        let given = Vec::from_iter(start.columns.iter().map(|column| column.name.clone()).filter(is_key));
        if given.is_empty() {
            return None;
        }
        let dispatcher = self.dispatchers.entry(given).or_insert_with_key(|given| {
            let narrowed = |table: &Arc<TableSpec>| {
                let key = table.key.iter().filter(|name| !given.contains(name)).cloned().collect();
                Arc::new(TableSpec { key, ..TableSpec::clone(table) })
            };
            let specs = self.request.specs.iter().map(narrowed).collect();
            let request = ReadRequest { specs, ..ReadRequest::clone(self.request) };
            Arc::new(Dispatcher::new(&self.settings.decoding, &request, &[]))
        });
        Some(dispatcher.clone())
    }

    /// Handles a file that ends within a record. That is normal for JSON lines that are being written, so those are
    /// logged only if later files are read ahead of the record.
    fn wait_for_end(&mut self, start: &Start<'_>, may_be_whole: bool, is_last: bool) {
        let others = if may_be_whole {
            self.planner.note_waiting(start);
            "with its table's other files; if its writer has finished, set `csv.wait-for-line-end: false`"
        } else {
            "while later files go on"
        };
        if (self.settings.format.is_csv() || !is_last) && self.unended.insert(start.split.clone()) {
            tracing::warn!("{} ends within a record, which waits for its end {others}", start.file.path);
        }
    }

    fn column_names(&self, start: &Start<'_>) -> ColumnNames {
        let mut names = ColumnNames::default();
        for (read, table) in self.tables(start) {
            // Only the key tells DMS's header from a row.
            let is_dms = self.settings.format.is_dms();
            names.key.extend(if is_dms { key_in_file(&self.request.specs[read.id], start.columns) } else { table.key });
            names.others.extend(table.columns.into_keys());
            names.shapes.push(table.shape);
            names.others.extend(read.known_schema.iter().flat_map(|schema| schema.fields()).map(|f| f.name().clone()));
        }
        names.others.extend(start.columns.iter().map(|column| column.name.clone()));
        names
    }
}

/// Counts the bytes that are read, for the progress of compressed files.
struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&length| self.1.set(self.1.get() + length as u64))
    }
}
