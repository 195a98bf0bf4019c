//! The thread that reads files and sends on what is new in them.

use std::{
    cell::Cell,
    collections::BTreeMap,
    io::{self, Read},
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_core::{
    Cursor, Error, Event, Position, ReadRequest, RecordId, Result, Split, TableId, storage::FileInfo,
};
use anabranch_formats::{Chunk, Feeder, Message, Route};

use crate::{
    config::FileFormat,
    fingerprint::{Fingerprint, is_finished},
    listing::{self, InputFile},
    parquet_rows::{self, ParquetFile},
    records::{self, ColumnNames, Fault, Record},
    source::{FileSource, Settings},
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
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a FileSource, request: &'a ReadRequest, feeder: &'a Feeder) -> Self {
        Self { source, request, feeder, sent: Position::default(), seen: BTreeMap::new(), bytes: (0, 0) }
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let settings = &self.source.settings;
        if let Some(until) = &self.request.until {
            let mut files = listing::list(&settings.path)?;
            files.retain(|file| until.cursors.contains_key(&Split { stream: file.path.clone(), partition: 0 }));
            self.bytes.1 = files.iter().map(|file| file.info.size).sum();
            for file in &files {
                self.load(file, true)?;
                self.bytes.0 += file.info.size;
            }
            return Ok(());
        }
        while !self.feeder.is_closed() {
            let files = listing::list(&settings.path)?;
            for file in &files {
                // Only JSON lines can be followed while they are written. Later files wait, to keep the order.
                let is_settled = self.seen.get(&file.path) == Some(&file.info);
                if !self.load(file, is_settled)? {
                    break;
                }
            }
            self.seen = files.into_iter().map(|file| (file.path, file.info)).collect();
            let looked = Instant::now();
            while !self.feeder.is_closed() && looked.elapsed() < settings.monitor_interval {
                std::thread::sleep(CLOSE_CHECK.min(settings.monitor_interval));
            }
        }
        Ok(())
    }

    /// Returns false if the file has to wait until it stops changing.
    fn load(&mut self, file: &InputFile, is_settled: bool) -> Result<bool> {
        let Some(mut start) = self.start_of(file)? else { return Ok(true) };
        let format = self.source.settings.format;
        let is_json_lines = matches!(format, FileFormat::Json | FileFormat::DebeziumJson) && starts_with_object(file);
        if !is_settled && !is_json_lines {
            return Ok(false);
        }
        if let Some(furthest) = &start.furthest
            && !self.source.fingerprint_before(file, furthest.offset)?.is_some_and(|found| found.agrees_with(furthest))
        {
            if !is_settled {
                return Ok(false);
            }
            tracing::info!("{} was replaced, so it is read from its start", file.path);
            start.split.partition += 1;
            start.offset = 0;
        }
        match format {
            FileFormat::Parquet => self.load_parquet(file, &start),
            _ => self.load_text(file, &start, is_json_lines && self.request.until.is_none()),
        }
        .map(|()| true)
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
        Ok(Some(Start { split, offset, furthest: furthest.map(|(_, cursor)| cursor.clone()), route: route.clone() }))
    }

    fn fraction_done(&self, bytes_of_this_file: u64) -> Option<f64> {
        self.request.until.as_ref().map(|_| (self.bytes.0 + bytes_of_this_file) as f64 / self.bytes.1.max(1) as f64)
    }

    fn load_text(&mut self, file: &InputFile, start: &Start, may_grow: bool) -> Result<()> {
        let (content, bytes_read) = (file.content(), Rc::new(Cell::new(0)));
        let explain =
            |fault| records::explain(fault, &content, |offset| RecordId { split: start.split.clone(), offset });
        let counted = Counted(content.clone(), bytes_read.clone());
        let names = self.column_names(&start.route);
        let mut records = records::open(counted, &self.source.settings, &names).map_err(explain)?;
        self.source.note_unit(&file.path, records.unit());

        let new_chunk = |offset| Chunk::new(start.split.clone(), start.route.clone(), Cursor::at(offset));
        let (mut chunk, mut record, mut fingerprint) =
            (new_chunk(start.offset), Record::default(), Fingerprint::default());
        let fault = loop {
            match records.read(&mut record) {
                Ok(true) => fingerprint.add(record.checksum),
                Ok(false) => break None,
                Err(fault) => break Some(fault),
            }
            if record.offset >= start.offset {
                chunk.push(Message { offset: record.offset, value: Some(&record.json), ..Message::default() });
            }
            if chunk.len() >= MAX_CHUNK_RECORDS || chunk.size_bytes() >= self.feeder.chunk_bytes() {
                chunk.end = fingerprint.cursor(chunk.end.offset, None);
                let next = new_chunk(chunk.end.offset);
                self.feeder.send(std::mem::replace(&mut chunk, next), self.fraction_done(bytes_read.get()));
                if self.feeder.is_closed() {
                    return Ok(());
                }
            }
        };
        // The position must not call a file finished whose last line is cut short, but this read need not look again.
        self.sent.advance(&start.split, &fingerprint.cursor(chunk.end.offset, Some(&file.info)));
        chunk.end = fingerprint.cursor(chunk.end.offset, fault.is_none().then_some(&file.info));
        self.feeder.send(chunk, self.fraction_done(file.info.size));
        match fault {
            Some(Fault::CutShort { .. }) if may_grow => Ok(()),
            fault => fault.map_or(Ok(()), |fault| Err(explain(fault))),
        }
    }

    fn column_names(&self, route: &Route) -> ColumnNames {
        let mut names = ColumnNames::default();
        for read in self.request.tables.iter().filter(|table| route.tables().contains(&table.id)) {
            let table = &self.source.settings.decoding.tables[read.id];
            names.key.extend(table.key.iter().cloned());
            names.others.extend(table.columns.keys().cloned());
            names.others.extend(read.known_schema.iter().flat_map(|schema| schema.fields()).map(|f| f.name().clone()));
        }
        names
    }

    fn load_parquet(&mut self, file: &InputFile, start: &Start) -> Result<()> {
        let parquet = ParquetFile::open(file.content())?;
        let (fingerprint, total, mut offset) = (parquet.fingerprint()?, parquet.rows(), start.offset);
        let event = |table, batches, end| Event { table, split: start.split.clone(), batches, end };
        for rows in parquet.batches(offset, self.feeder.chunk_bytes())? {
            let (rows, first) = (rows?, offset);
            offset += rows.num_rows() as u64;
            let fraction = self.fraction_done((file.info.size as f64 * offset as f64 / total.max(1) as f64) as u64);
            for &table in start.route.tables() {
                let spec = &self.source.settings.decoding.tables[table];
                let (batches, error) = parquet_rows::changes(&rows, &start.split, first, spec);
                let end = first + batches.iter().map(|batch| batch.len() as u64).sum::<u64>();
                self.feeder.send_decoded(event(table, batches, fingerprint.cursor(end, None)), fraction);
                error.map_or(Ok(()), Err)?;
            }
            if self.feeder.is_closed() {
                return Ok(());
            }
        }
        let end = fingerprint.cursor(total, Some(&file.info));
        self.sent.advance(&start.split, &end);
        self.feeder.send(Chunk::new(start.split.clone(), start.route.clone(), end), self.fraction_done(file.info.size));
        Ok(())
    }
}

/// A file feeds the table that it, or else its folder, is named after.
pub(crate) fn route(settings: &Settings, file: &InputFile) -> Result<Route> {
    let tables = &settings.decoding.tables;
    let mut stem = file.info.name.as_str();
    while let Some((rest, _)) = stem.rsplit_once('.').filter(|(_, end)| EXTENSIONS.contains(&&*end.to_lowercase())) {
        stem = rest;
    }
    let fed_by = |name| (0..tables.len()).filter(|&id| tables[id].is_fed_by(name)).collect::<Arc<[TableId]>>();
    let named = [stem, file.path.rsplit('/').nth(1).unwrap_or_default()].map(fed_by);
    match named.into_iter().find(|tables| !tables.is_empty()) {
        Some(named) => Ok(Route::All(named)),
        None if settings.format == FileFormat::DebeziumJson => Ok(Route::ByMessage((0..tables.len()).collect())),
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
