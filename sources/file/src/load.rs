//! The thread that reads files and sends on what is new in them.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    io::{self, Read},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_core::{
    Cursor, Error, Event, Position, ReadRequest, RecordId, Result, Split, TableId, TableRead, TableSpec,
    storage::FileInfo,
};
use anabranch_formats::{Chunk, Feeder, Route};

use crate::{
    config::FileFormat,
    fingerprint::{Fingerprint, is_finished},
    listing::{self, InputFile},
    parquet_rows::{self, ParquetFile, RowOriginals},
    records::{self, ColumnNames, Fault, Record},
    renames::Renames,
    source::{FileSource, Settings, key_in_file},
};

const MAX_CHUNK_RECORDS: usize = 2048;
const CLOSE_CHECK: Duration = Duration::from_millis(100);
const EXTENSIONS: [&str; 11] = ["gz", "zst", "zstd", "json", "jsonl", "ndjson", "csv", "tsv", "txt", "log", "parquet"];

pub(crate) struct Loader<'a> {
    source: &'a FileSource,
    request: &'a ReadRequest,
    feeder: &'a Feeder,
    /// What this read has sent, which goes before the request's positions.
    sent: Position,
    /// The files as they were at the last look.
    seen: BTreeMap<Arc<str>, FileInfo>,
    /// Of a bounded read: the bytes of the files that are done, and of all.
    bytes: (u64, u64),
}

/// Where the reading of one file starts.
struct Start {
    /// Its partition counts how often the file has been replaced.
    split: Split,
    route: Route,
    offset: u64,
    /// The furthest cursor of any sink. Records before it must be unchanged.
    furthest: Option<Cursor>,
    is_renamed: bool,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a FileSource, request: &'a ReadRequest, feeder: &'a Feeder) -> Self {
        Self { source, request, feeder, sent: Position::default(), seen: BTreeMap::new(), bytes: (0, 0) }
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let settings = &self.source.settings;
        if let Some(until) = &self.request.until {
            let mut files = listing::list(&settings.path)?.ok_or_else(|| listing::missing(&settings.path))?;
            let paths: BTreeSet<_> = until.cursors.keys().map(|split| &split.stream).collect();
            files.retain(|file| paths.contains(&file.path));
            self.bytes.1 = files.iter().map(|file| file.info.size).sum();
            return self.load_all(&files);
        }
        while !self.feeder.is_closed() {
            // A file is absent for a moment while it is rotated.
            let files = listing::list(&settings.path)?.unwrap_or_default();
            self.load_all(&files)?;
            self.seen = files.into_iter().map(|file| (file.path, file.info)).collect();
            let looked = Instant::now();
            while !self.feeder.is_closed() && looked.elapsed() < settings.monitor_interval {
                std::thread::sleep(CLOSE_CHECK.min(settings.monitor_interval));
            }
        }
        Ok(())
    }

    fn load_all(&mut self, files: &[InputFile]) -> Result<()> {
        let mut pending = Vec::new();
        for file in files {
            match self.start_of(file)? {
                // More likely a failed export than an empty table, and an overwrite would make it one.
                Some(_) if file.info.size == 0 && self.request.until.is_some() => {
                    tracing::warn!("{} is empty", file.path)
                }
                Some(start) if file.info.size > 0 => pending.push((file, start)),
                _ => self.bytes.0 += file.info.size,
            }
        }
        let mut read = if pending.is_empty() { Position::default() } else { self.sent.clone() };
        for (split, cursor) in
            self.request.tables.iter().filter(|_| !pending.is_empty()).flat_map(|t| &t.furthest.cursors)
        {
            if read.offset(split) < Some(cursor.offset) {
                read.advance(split, cursor);
            }
        }
        let renames = Renames::new(self.source, files, &read);
        let mut ready = Vec::new();
        for (file, start) in pending {
            // Later files wait for one that is still changing, to keep the order.
            let Some(start) = self.confirm(file, start, &renames)? else { break };
            ready.push((file, start));
        }
        // The rest of a rotated log is older than the file that took its name.
        ready.sort_by_key(|(_, start)| !start.is_renamed);
        for (index, (file, start)) in ready.iter().enumerate() {
            match self.source.settings.format {
                FileFormat::Parquet => self.load_parquet(file, start)?,
                _ if self.load_text(file, start)? => {}
                _ if index + 1 == ready.len() => {}
                _ => tracing::warn!(
                    "{} ends within a line, which is applied after later files if it is completed",
                    file.path
                ),
            }
            self.bytes.0 += file.info.size;
        }
        Ok(())
    }

    /// Only JSON lines can be followed while they are written.
    fn may_grow(&self, file: &InputFile) -> bool {
        let is_json = !matches!(self.source.settings.format, FileFormat::Csv | FileFormat::Parquet);
        self.request.until.is_none() && is_json && starts_with_object(file)
    }

    /// Checks a start against the file's content. `None` if the file has to stop changing first.
    fn confirm(&self, file: &InputFile, mut start: Start, renames: &Renames<'_>) -> Result<Option<Start>> {
        let is_settled = self.request.until.is_some() || self.seen.get(&file.path) == Some(&file.info);
        if !is_settled && !self.may_grow(file) {
            return Ok(None);
        }
        if let Some(furthest) = &start.furthest {
            if self.source.fingerprint_before(file, furthest.offset)?.is_some_and(|found| found.agrees_with(furthest)) {
                return Ok(Some(start));
            } else if !is_settled {
                return Ok(None);
            }
            start.split.partition += 1;
            start.offset = 0;
        }
        if let Some((old, cursor)) = renames.find(file)? {
            let mut tables = self.request.tables.iter().filter(|table| start.route.tables().contains(&table.id));
            if tables.any(|table| table.from.offset(old) != table.furthest.offset(old)) {
                return Err(Error::failed(format!(
                    "{} was renamed to {} while a sink was behind in it",
                    old.stream, file.path
                ))
                .with_hint("give it its old name back until every sink has read it"));
            }
            tracing::info!("{} was read as {}, so only what is new in it is read", file.path, old.stream);
            (start.offset, start.is_renamed) = (cursor.offset, true);
        } else if start.furthest.is_some() {
            tracing::info!("{} was replaced, so it is read from its start", file.path);
        }
        Ok(Some(start))
    }

    /// `None` if the file holds nothing new for the requested tables.
    fn start_of(&self, file: &InputFile) -> Result<Option<Start>> {
        let route =
            route(&self.source.settings, file)?.narrowed(|id| self.request.tables.iter().any(|table| table.id == id));
        let tables = || self.request.tables.iter().filter(|table| route.tables().contains(&table.id));
        let split_of = |partition| Split { stream: file.path.clone(), partition };
        let positions = tables().map(|table| &table.furthest).chain([&self.sent]);
        let newest =
            positions.filter_map(|position| position.cursors.range(split_of(0)..=split_of(u32::MAX)).next_back());
        let furthest = newest.max_by_key(|(split, cursor)| (split.partition, cursor.offset));
        let split = furthest.map_or(split_of(0), |(split, _)| split.clone());
        let needed: Vec<_> = tables().map(|t| self.sent.cursors.get(&split).or(t.from.cursors.get(&split))).collect();
        if needed.iter().all(|cursor| cursor.is_some_and(|cursor| is_finished(cursor, &file.info))) {
            return Ok(None);
        }
        let offset = needed.iter().map(|cursor| cursor.map_or(0, |cursor| cursor.offset)).min().unwrap_or(0);
        Ok(Some(Start {
            split,
            offset,
            furthest: furthest.map(|(_, cursor)| cursor.clone()),
            route: route.clone(),
            is_renamed: false,
        }))
    }

    fn fraction_done(&self, bytes_of_this_file: u64) -> Option<f64> {
        self.request.until.as_ref().map(|_| (self.bytes.0 + bytes_of_this_file) as f64 / self.bytes.1.max(1) as f64)
    }

    /// Returns false if the file ends within a line that may yet be completed.
    fn load_text(&mut self, file: &InputFile, start: &Start) -> Result<bool> {
        let (content, bytes_read) = (file.content(), Rc::new(Cell::new(0)));
        let explain =
            |fault| records::explain(fault, &content, |offset| RecordId { split: start.split.clone(), offset });
        let counted = Counted(content.clone(), bytes_read.clone());
        let names = self.column_names(&start.route);
        let mut records =
            records::open(counted, &self.source.settings, &names, self.request.sets_aside).map_err(explain)?;
        self.source.note_unit(&file.path, records.unit());

        let new_chunk = |offset| Chunk::new(start.split.clone(), start.route.clone(), Cursor::at(offset));
        let (mut chunk, mut record, mut fingerprint) =
            (new_chunk(start.offset), Record::default(), Fingerprint::default());
        let (limit, mut is_at_end) = (self.limit(&start.split), false);
        let fault = loop {
            match records.read(&mut record) {
                Ok(true) if record.offset < limit => {}
                Ok(has_more) => {
                    is_at_end = !has_more;
                    break None;
                }
                Err(Fault::Malformed { offset, .. } | Fault::CutShort { offset }) if offset >= limit => break None,
                Err(fault) => break Some(fault),
            }
            let is_garbled = self.source.settings.encoding.is_some() && record.has_replacement_character();
            let flaw = record.flaw.take().or(is_garbled.then(|| Fault::not_utf8(record.offset)));
            if record.offset >= start.offset {
                match flaw {
                    Some(flaw) if !self.request.sets_aside => break Some(flaw),
                    flaw => chunk.push(record.message(flaw.map(explain).as_ref().map(Error::message))),
                }
            }
            fingerprint.add(record.checksum);
            if chunk.len() >= MAX_CHUNK_RECORDS || chunk.size_bytes() >= self.feeder.chunk_bytes() {
                chunk.end = fingerprint.cursor(chunk.end.offset, None);
                let next = new_chunk(chunk.end.offset);
                self.feeder.send(std::mem::replace(&mut chunk, next), self.fraction_done(bytes_read.get()));
                if self.feeder.is_closed() {
                    return Ok(true);
                }
            }
        };
        // The position must not call a file finished whose last line is cut short, but this read need not look again.
        self.sent.advance(&start.split, &fingerprint.cursor(chunk.end.offset, Some(&file.info)));
        chunk.end = fingerprint.cursor(chunk.end.offset, is_at_end.then_some(&file.info));
        self.feeder.send(chunk, self.fraction_done(file.info.size));
        match fault {
            Some(Fault::CutShort { .. }) if self.may_grow(file) => Ok(false),
            fault => fault.map_or(Ok(true), |fault| Err(explain(fault))),
        }
    }

    /// The requested tables of a route, each with the key that its records must hold.
    fn tables<'t>(&'t self, route: &'t Route) -> impl Iterator<Item = (&'t TableRead, TableSpec)> {
        self.request.tables.iter().filter(|read| route.tables().contains(&read.id)).map(|read| {
            let table = &self.request.specs[read.id];
            (
                read,
                TableSpec { key: key_in_file(table).filter(|_| read.needs_key).collect(), ..TableSpec::clone(table) },
            )
        })
    }

    fn column_names(&self, route: &Route) -> ColumnNames {
        let mut names = ColumnNames::default();
        for (read, table) in self.tables(route) {
            names.key.extend(table.key);
            names.others.extend(table.columns.into_keys());
            names.others.extend(read.known_schema.iter().flat_map(|schema| schema.fields()).map(|f| f.name().clone()));
        }
        names
    }

    /// Where a bounded read of a split ends. [`Source::end`](anabranch_core::Source::end) lists whole files.
    fn limit(&self, split: &Split) -> u64 {
        let Some(until) = &self.request.until else { return u64::MAX };
        let is_whole = until.offset(&Split { stream: split.stream.clone(), partition: 0 }) == Some(u64::MAX);
        if is_whole { u64::MAX } else { until.offset(split).unwrap_or(0) }
    }

    fn load_parquet(&mut self, file: &InputFile, start: &Start) -> Result<()> {
        let parquet = ParquetFile::open(file.content())?;
        let (fingerprint, total, mut offset) = (parquet.fingerprint()?, parquet.rows(), start.offset);
        let (reads, tables): (Vec<_>, Vec<_>) = self.tables(&start.route).unzip();
        let (limit, sets_aside) = (self.limit(&start.split).min(total), self.request.sets_aside);
        let left_out: Vec<_> = tables.iter().map(|table| parquet.left_out(table)).collect();
        for rows in parquet.batches(offset..limit, &tables, self.feeder.chunk_bytes())? {
            let (rows, first) = (rows?, offset);
            offset += rows.num_rows() as u64;
            let fraction = self.fraction_done((file.info.size as f64 * offset as f64 / total.max(1) as f64) as u64);
            for ((read, table), left_out) in reads.iter().zip(&tables).zip(&left_out) {
                let from = read.from.offset(&start.split).unwrap_or(0).clamp(first, offset);
                let rows = rows.slice((from - first) as usize, (offset - from) as usize);
                let (steps, error) = parquet_rows::changes(&rows, &start.split, from, table, left_out, sets_aside);
                let end = error.as_ref().and_then(Error::record).map_or(offset, |record| record.offset);
                let mut event = Event::new(read.id, start.split.clone(), steps, fingerprint.cursor(end, None));
                if sets_aside {
                    event.originals = Some(Arc::new(RowOriginals { rows, offset: from }));
                }
                self.feeder.send_decoded(event, fraction);
                error.map_or(Ok(()), Err)?;
            }
            if self.feeder.is_closed() {
                return Ok(());
            }
        }
        let end = fingerprint.cursor(limit, (limit == total).then_some(&file.info));
        self.sent.advance(&start.split, &end);
        self.feeder.send(Chunk::new(start.split.clone(), start.route.clone(), end), self.fraction_done(file.info.size));
        Ok(())
    }
}

/// A file feeds the table that it, or else its folder, is named after.
pub(crate) fn route(settings: &Settings, file: &InputFile) -> Result<Route> {
    let tables = &settings.tables;
    let mut stem = file.info.name.as_str();
    let is_extension = |end: &str| EXTENSIONS.contains(&&*end.to_lowercase()) || end.parse::<u32>().is_ok();
    while let Some((rest, _)) = stem.rsplit_once('.').filter(|(_, end)| is_extension(end)) {
        stem = rest;
    }
    // Canal's and Maxwell's messages often mix tables, even under the name of one.
    let is_named = |table: &TableSpec, name| {
        table.is_fed_by(name) && !(settings.decoding.format.is_binlog() && table.from == table.name)
    };
    let fed_by = |name| (0..tables.len()).filter(|&id| is_named(&tables[id], name)).collect::<Arc<[TableId]>>();
    let named = [stem, file.path.rsplit('/').nth(1).unwrap_or_default()].map(fed_by);
    match named.into_iter().find(|tables| !tables.is_empty()) {
        Some(named) => Ok(Route::All(named)),
        None if settings.decoding.format.has_events() => Ok(Route::ByMessage((0..tables.len()).collect())),
        None if tables.len() == 1 => Ok(Route::All([0].into())),
        None => Err(Error::failed(format!("{} feeds no table", file.path))
            .with_hint("name the file or its folder after its table, or set the table's `from`")),
    }
}

fn starts_with_object(file: &InputFile) -> bool {
    let mut first = [0];
    file.content().read(&mut first).is_ok() && first == *b"{"
}

/// Counts the bytes that are read, for the progress of compressed files.
struct Counted<R>(R, Rc<Cell<u64>>);

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, out: &mut [u8]) -> io::Result<usize> {
        self.0.read(out).inspect(|&length| self.1.set(self.1.get() + length as u64))
    }
}
