//! Files behind the [`Source`] contract.

use std::{collections::BTreeSet, sync::Arc, time::UNIX_EPOCH};

use anabranch_api::{
    Cursor, Lag, Position, ReadRequest, Reader, RecordId, Result, Source, SourceCapabilities, SourceKind, Split,
    TableSpec, blocking,
};
use anabranch_formats::{Dispatcher, Route, spawn_reader};
use async_trait::async_trait;

use crate::{
    fingerprint,
    listing::{self, InputFile, Log},
    load::Loader,
    opened::{Opened, OpenedFiles},
    plan::{Checksums, splits_of},
    routing::route,
    settings::Settings,
};

#[derive(Clone)]
pub(crate) struct FileSource {
    pub(crate) settings: Arc<Settings>,
    pub(crate) opened: Arc<OpenedFiles>,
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
        SourceCapabilities {
            kind,
            log: Some(self),
            keys_cross_splits: true,
            can_share_read: Some(can_share_read),
            ..SourceCapabilities::default()
        }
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
        let settings = self.settings.clone();
        let name = table.name.clone();
        let position = position.clone();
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
        let opened = self.opened.get(split);
        let (path, unit) = opened.as_ref().map_or((&split.stream, usual), |opened| (&opened.file.path, opened.unit));
        format!("{path}, {unit} {}", offset + 1)
    }
}

#[async_trait]
impl anabranch_api::Log for FileSource {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let source = self.clone();
        let dispatcher = Dispatcher::new(&self.settings.decoding, &request, &[]);
        // The other half is for the buffers of the file that is open.
        let memory_bytes = request.memory_bytes / 2;
        let request = Arc::new(request);
        spawn_reader(dispatcher, memory_bytes, move |feeder| {
            Loader::new(&source.settings, &source.opened, &request, feeder).run()
        })
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        let opened = self.opened.get(&record.split);
        let settings = self.settings.clone();
        let offset = record.offset;
        let Some(Opened { file, columns, route, .. }) = opened else { return Ok(Some(Cursor::at(offset))) };
        blocking(move || {
            let checksums = Checksums::new(&settings, &route, &columns);
            let (fingerprints, _) = checksums.before(file.content()?, &[offset])?;
            Ok(fingerprints.first().map(|fingerprint| fingerprint.cursor(offset, None)))
        })
        .await
    }
}

/// A split's partition counts the files that have had its name, and a sink that was added later has missed some of
/// them. Two sinks can share a read only if they give the same file the same number.
fn can_share_read(first: &Position, second: &Position) -> bool {
    let newest = |position, split: &Split| splits_of(position, &split.stream).next_back().map(|(it, _)| it.partition);
    let is_alike = |split| newest(first, split).zip(newest(second, split)).is_none_or(|(ours, theirs)| ours == theirs);
    first.is_near(second) && first.cursors.differences(&second.cursors).all(|(split, ..)| is_alike(split))
}
