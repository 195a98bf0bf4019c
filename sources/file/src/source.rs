//! Files behind the [`Source`] contract.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use anabranch_core::{
    Cursor, Lag, Location, Position, ReadRequest, Reader, RecordId, Result, Source, SourceKind, Split, TableSpec,
    blocking, lock,
};
use anabranch_formats::{DecimalMarks, Decoding, Dispatcher, Route, spawn_reader};
use async_trait::async_trait;
use encoding_rs::Encoding;

use crate::{
    config::FileFormat,
    fingerprint::{Fingerprint, is_finished},
    listing::{self, InputFile},
    load::{self, Loader},
    parquet_rows::ParquetFile,
    records::{self, ColumnNames, Fault, Record},
};

pub(crate) struct Settings {
    pub(crate) path: Location,
    pub(crate) format: FileFormat,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) null_literal: String,
    /// If the user has stated them.
    pub(crate) decimal_marks: Option<DecimalMarks>,
    pub(crate) monitor_interval: Duration,
    pub(crate) decoding: Arc<Decoding>,
    pub(crate) tables: Vec<Arc<TableSpec>>,
}

/// The key columns that the records themselves hold.
pub(crate) fn key_in_file(table: &TableSpec) -> impl Iterator<Item = String> {
    table.key.iter().filter(|column| !table.metadata.contains_key(*column)).cloned()
}

#[derive(Clone)]
pub(crate) struct FileSource {
    pub(crate) settings: Arc<Settings>,
    /// What the offsets of each opened file count.
    units: Arc<Mutex<BTreeMap<Arc<str>, &'static str>>>,
}

impl FileSource {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), units: Arc::default() }
    }

    pub(crate) fn note_unit(&self, path: &Arc<str>, unit: &'static str) {
        lock(&self.units).insert(path.clone(), unit);
    }

    /// The fingerprint of the records before `offset`, or `None` if they can no longer be read.
    pub(crate) fn fingerprint_before(&self, file: &InputFile, offset: u64) -> Result<Option<Fingerprint>> {
        let content = file.content();
        if self.settings.format == FileFormat::Parquet {
            return ParquetFile::open(content)?.fingerprint().map(Some);
        }
        let tables = &self.settings.tables;
        let key = load::route(&self.settings, file)?.tables().iter().flat_map(|&id| key_in_file(&tables[id])).collect();
        let (mut record, mut fingerprint) = (Record::default(), Fingerprint::default());
        let read = records::open(content.clone(), &self.settings, &ColumnNames { key, others: Vec::new() }, false)
            .and_then(|mut records| {
                while records.read(&mut record)? && record.offset < offset {
                    fingerprint.add(record.checksum);
                }
                Ok(())
            });
        match read {
            Err(Fault::Io(cause)) => Err(content.explain(cause)),
            Err(Fault::Malformed { offset: at, .. } | Fault::CutShort { offset: at }) if at < offset => Ok(None),
            _ => Ok(Some(fingerprint)),
        }
    }
}

#[async_trait]
impl Source for FileSource {
    fn kind(&self) -> SourceKind {
        if self.settings.decoding.format.has_events() { SourceKind::ChangeStream } else { SourceKind::BatchLoad }
    }

    /// Lists the files of a bounded read. Each is read to its end.
    async fn end(&self) -> Result<Position> {
        let path = self.settings.path.clone();
        blocking(move || {
            let files = listing::list(&path)?.ok_or_else(|| listing::missing(&path))?;
            if files.is_empty() {
                tracing::warn!("{path} matches no file yet");
            }
            let cursors =
                files.into_iter().map(|file| (Split { stream: file.path, partition: 0 }, Cursor::at(u64::MAX)));
            Ok(Position::new(None, cursors))
        })
        .await
    }

    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let (source, dispatcher) = (self.clone(), Dispatcher::new(&self.settings.decoding, &request, &[]));
        // The other half is for the buffers of the file that is open.
        spawn_reader(dispatcher, request.memory_bytes / 2, move |feeder| Loader::new(&source, &request, feeder).run())
    }

    /// The age of the oldest file that has not been read to its end.
    async fn lag(&self, table: &TableSpec, position: &Position) -> Result<Lag> {
        let (settings, name, position) = (self.settings.clone(), table.name.clone(), position.clone());
        blocking(move || {
            let is_unread = |file: &&InputFile| {
                let of_file = |partition| Split { stream: file.path.clone(), partition };
                let latest = position.cursors.range(of_file(0)..=of_file(u32::MAX)).next_back();
                let feeds_table = |route: Route| route.tables().iter().any(|&id| settings.tables[id].name == name);
                latest.is_none_or(|(_, cursor)| !is_finished(cursor, &file.info))
                    && load::route(&settings, file).is_ok_and(feeds_table)
            };
            let files = listing::list(&settings.path)?.unwrap_or_default();
            let oldest = files
                .iter()
                .filter(is_unread)
                .map(|file| UNIX_EPOCH + file.info.modified.as_duration().unsigned_abs())
                .min();
            Ok(Lag { time: Some(oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default()), ..Lag::default() })
        })
        .await
    }

    fn keys_cross_splits(&self) -> bool {
        true
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        let units = lock(&self.units);
        let usual = if self.settings.format == FileFormat::Parquet { "row" } else { "line" };
        format!("{}, {} {}", split.stream, units.get(&split.stream).unwrap_or(&usual), offset + 1)
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        let (source, RecordId { split, offset }) = (self.clone(), record.clone());
        blocking(move || {
            let file =
                listing::list(&source.settings.path)?.into_iter().flatten().find(|file| file.path == split.stream);
            let fingerprint = file.map(|file| source.fingerprint_before(&file, offset)).transpose()?.flatten();
            Ok(Some(fingerprint.map_or(Cursor::at(offset), |fingerprint| fingerprint.cursor(offset, None))))
        })
        .await
    }
}
