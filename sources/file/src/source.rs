//! Files behind the [`Source`] contract.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Arc, Mutex},
    time::{Duration, UNIX_EPOCH},
};

use anabranch_api::{
    Cursor, Lag, Location, Position, ReadRequest, Reader, RecordId, Result, Source, SourceCapabilities, SourceKind,
    Split, TableSpec, blocking, lock,
};
use anabranch_formats::{DecimalMarks, Decoding, Dispatcher, Route, spawn_reader};
use async_trait::async_trait;
use encoding_rs::Encoding;

use crate::{
    config::FileFormat,
    fingerprint,
    folder_columns::{FolderColumn, FolderColumns},
    listing::{self, InputFile, Log},
    load::Loader,
    plan::{Checksums, Start, splits_of},
    records::ColumnNames,
    routing::route,
};

pub(crate) struct Settings {
    pub(crate) path: Location,
    pub(crate) format: FileFormat,
    pub(crate) encoding: Option<&'static Encoding>,
    pub(crate) delimiter: Option<u8>,
    pub(crate) null_literal: Option<String>,
    /// By the name of their table.
    pub(crate) dms_columns: BTreeMap<String, Vec<String>>,
    /// If the user has stated them.
    pub(crate) decimal_marks: Option<DecimalMarks>,
    pub(crate) awaits_line_end: bool,
    pub(crate) monitor_interval: Duration,
    pub(crate) decoding: Arc<Decoding>,
    pub(crate) tables: Vec<Arc<TableSpec>>,
}

impl Settings {
    /// The names by which the header of a CSV file is found.
    pub(crate) fn header_names(&self, route: &Route, in_folders: &[FolderColumn]) -> ColumnNames {
        let key = route.tables().iter().flat_map(|&id| key_in_file(&self.tables[id], in_folders));
        ColumnNames { key: key.collect(), ..ColumnNames::default() }
    }
}

/// The key columns that the records themselves must hold.
pub(crate) fn key_in_file(table: &TableSpec, in_folders: &[FolderColumn]) -> Vec<String> {
    let is_elsewhere =
        |name: &String| table.metadata.contains_key(name) || in_folders.iter().any(|it| it.name == *name);
    table.key.iter().filter(|name| !is_elsewhere(name)).cloned().collect()
}

#[derive(Clone)]
pub(crate) struct FileSource {
    pub(crate) settings: Arc<Settings>,
    opened: Arc<Mutex<BTreeMap<Split, Opened>>>,
}

/// The file that last held a split.
#[derive(Clone)]
struct Opened {
    file: InputFile,
    columns: FolderColumns,
    route: Route,
    /// What its offsets count.
    unit: &'static str,
}

impl FileSource {
    pub(crate) fn new(settings: Settings) -> Self {
        Self { settings: Arc::new(settings), opened: Arc::default() }
    }

    pub(crate) fn note_opened(&self, start: &Start<'_>, unit: &'static str) {
        let opened =
            Opened { file: start.file.clone(), columns: start.columns.clone(), route: start.route.clone(), unit };
        lock(&self.opened).insert(start.split.clone(), opened);
    }
}

/// The files of a log that a sink at `position` has not read to their end.
fn unread<'a>(log: &'a Log, position: &'a Position) -> impl Iterator<Item = &'a InputFile> {
    let streams = log.streams();
    let cursors = streams.iter().flat_map(|stream| splits_of(position, stream));
    let finished = BTreeSet::from_iter(cursors.map(|(_, cursor)| fingerprint::version_in(cursor)));
    log.named_files().filter(move |file| file.info.size > 0 && !finished.contains(&*fingerprint::version(&file.info)))
}

#[async_trait]
impl Source for FileSource {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        let has_changes = self.settings.decoding.format.has_events() || self.settings.format.is_dms();
        let kind = if has_changes { SourceKind::ChangeStream } else { SourceKind::BatchLoad };
        SourceCapabilities { kind, log: Some(self), keys_cross_splits: true, ..SourceCapabilities::default() }
    }

    /// Lists the files of a bounded read. Each is read to its end.
    async fn end(&self) -> Result<Position> {
        let settings = self.settings.clone();
        blocking(move || {
            let logs = listing::list(&settings)?.ok_or_else(|| listing::missing(&settings.path))?;
            if logs.is_empty() {
                tracing::warn!("{} matches no file yet", settings.path);
            }
            let streams = logs.iter().flat_map(Log::streams);
            let cursors = streams.map(|stream| (Split { stream, partition: 0 }, Cursor::at(u64::MAX)));
            Ok(Position::new(None, cursors))
        })
        .await
    }

    /// The age of the oldest file that has not been read to its end.
    async fn lag(&self, table: &TableSpec, position: &Position) -> Result<Lag> {
        let (settings, name, position) = (self.settings.clone(), table.name.clone(), position.clone());
        blocking(move || {
            let feeds_table = |route: Route| route.tables().iter().any(|&id| settings.tables[id].name == name);
            let logs = listing::list(&settings)?.unwrap_or_default();
            let logs = logs.iter().filter(|log| route(&settings, &log.path).is_ok_and(feeds_table));
            let files = logs.flat_map(|log| unread(log, &position));
            let oldest = files.map(|file| UNIX_EPOCH + file.info.modified.as_duration().unsigned_abs()).min();
            Ok(Lag { time: Some(oldest.and_then(|time| time.elapsed().ok()).unwrap_or_default()), ..Lag::default() })
        })
        .await
    }

    fn locate(&self, RecordId { split, offset }: &RecordId) -> String {
        let usual = if self.settings.format.is_parquet() { "row" } else { "line" };
        let opened = lock(&self.opened);
        let (path, unit) = opened.get(split).map_or((&split.stream, usual), |opened| (&opened.file.path, opened.unit));
        format!("{path}, {unit} {}", offset + 1)
    }
}

#[async_trait]
impl anabranch_api::Log for FileSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let (source, dispatcher) = (self.clone(), Dispatcher::new(&self.settings.decoding, &request, &[]));
        // The other half is for the buffers of the file that is open.
        let (memory_bytes, request) = (request.memory_bytes / 2, Arc::new(request));
        spawn_reader(dispatcher, memory_bytes, move |feeder| Loader::new(&source, &request, feeder).run())
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        let opened = lock(&self.opened).get(&record.split).cloned();
        let (settings, offset) = (self.settings.clone(), record.offset);
        let Some(Opened { file, columns, route, .. }) = opened else { return Ok(Some(Cursor::at(offset))) };
        blocking(move || {
            let checksums = Checksums::new(&settings, settings.header_names(&route, &columns));
            let (fingerprints, _) = checksums.before(file.content()?, &[offset])?;
            Ok(fingerprints.first().map(|fingerprint| fingerprint.cursor(offset, None)))
        })
        .await
    }

    /// Each sink numbers the files that have had one name, and a sink that was added later has missed some.
    fn can_share_read(&self, first: &Position, second: &Position) -> bool {
        let newest =
            |position, split: &Split| splits_of(position, &split.stream).next_back().map(|(it, _)| it.partition);
        let is_alike =
            |split| newest(first, split).zip(newest(second, split)).is_none_or(|(ours, theirs)| ours == theirs);
        first.is_near(second) && first.cursors.keys().all(is_alike)
    }
}
