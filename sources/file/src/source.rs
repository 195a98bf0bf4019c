//! Files behind the [`Source`] contract.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use anabranch_core::{
    Cursor, Location, Position, ReadRequest, Reader, RecordId, Result, Source, SourceKind, Split, blocking,
};
use anabranch_formats::{Decoding, spawn_reader};
use async_trait::async_trait;
use encoding_rs::Encoding;

use crate::{
    config::FileFormat,
    fingerprint::Fingerprint,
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
    pub(crate) monitor_interval: Duration,
    pub(crate) decoding: Decoding,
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
        self.units.lock().unwrap_or_else(PoisonError::into_inner).insert(path.clone(), unit);
    }

    /// The fingerprint of the records before `offset`, or `None` if they can no longer be read.
    pub(crate) fn fingerprint_before(&self, file: &InputFile, offset: u64) -> Result<Option<Fingerprint>> {
        let content = file.content();
        if self.settings.format == FileFormat::Parquet {
            return ParquetFile::open(content)?.fingerprint().map(Some);
        }
        let tables = &self.settings.decoding.tables;
        let key = load::route(&self.settings, file)?.tables().iter().flat_map(|&id| tables[id].key.clone()).collect();
        let (mut record, mut fingerprint) = (Record::default(), Fingerprint::default());
        let read = records::open(content.clone(), &self.settings, &ColumnNames { key, others: Vec::new() }).and_then(
            |mut records| {
                while records.read(&mut record)? && record.offset < offset {
                    fingerprint.add(record.checksum);
                }
                Ok(())
            },
        );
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
        if self.settings.format == FileFormat::DebeziumJson { SourceKind::ChangeStream } else { SourceKind::BatchLoad }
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
            Ok(Position { origin: None, cursors: cursors.collect() })
        })
        .await
    }

    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let (source, read) = (self.clone(), request.clone());
        // The other half is for the buffers of the file that is open.
        spawn_reader(&self.settings.decoding, &request, request.memory_bytes / 2, move |feeder| {
            Loader::new(&source, &read, feeder).run()
        })
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        let units = self.units.lock().unwrap_or_else(PoisonError::into_inner);
        let usual = if self.settings.format == FileFormat::Parquet { "row" } else { "line" };
        format!("{}, {} {}", split.stream, units.get(&split.stream).unwrap_or(&usual), offset + 1)
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Cursor> {
        let (source, RecordId { split, offset }) = (self.clone(), record.clone());
        blocking(move || {
            let file =
                listing::list(&source.settings.path)?.into_iter().flatten().find(|file| file.path == split.stream);
            let fingerprint = file.map(|file| source.fingerprint_before(&file, offset)).transpose()?.flatten();
            Ok(fingerprint.map_or(Cursor::at(offset), |fingerprint| fingerprint.cursor(offset, None)))
        })
        .await
    }
}
