//! Turns a log that can be read only once into an ordinary [`Log`].
//!
//! One *writer* appends what the source sends to files under `state`, syncs them, and only then acknowledges. Each
//! sync adds a *frame* with the source's resume token, so the changes and the place after them are stored together.
//! The files are *segments*. Feeds read them as they read a Kafka partition, so each sink keeps its own position, and
//! other processes, such as `verify` and `status`, can read them too.
//!
//! A segment is deleted once every sink has passed it, or when the journal has outgrown its limit. The writer never
//! waits for a sink.
//!
//! The job's lease keeps a second writer away. Groups and shards have no such lease, and are refused.

mod frame;
mod index;
mod lag;
mod present;
mod reader;
mod retention;
mod steps;
mod tail;
mod writer;

use std::{collections::BTreeSet, sync::Arc};

use anabranch_api::{
    Cursor, Error, Lag, Location, Log, Position, ReadOnceLog, ReadRequest, Reader, RecordId, Result, SeekableLog,
    Source, SourceCapabilities, StreamRequest, TableSpec,
};
use anabranch_storage::SegmentStore;
use async_trait::async_trait;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

pub(crate) use self::tail::Tail;
use self::{index::Index, lag::Timelines, present::PresentEnd, reader::JournalReader, steps::split, writer::Writer};
use crate::{
    job::{Job, JournalSettings},
    run::Run,
};

const MAX_SEGMENT_BYTES: u64 = 16 << 20;

/// A source whose log is read from the journal. All else is passed on to the source itself.
pub(crate) struct Journal {
    settings: JournalSettings,
    state: watch::Sender<State>,
    present_end: PresentEnd,
    timelines: Timelines,
}

struct State {
    /// While this process writes, it holds only what has been synced.
    index: Index,
    writer: WriterState,
    /// The source has accepted the resume token in this run.
    has_had_a_stream: bool,
    /// The tables that the source has stopped in this run. They may never get a note.
    stopped: BTreeSet<String>,
}

#[derive(Clone)]
enum WriterState {
    /// This process only reads. Another one may be writing.
    Elsewhere,
    Running,
    Retrying(Error),
    /// A bounded stream has ended. The writer opens another if this is set to `Running`.
    Idle,
    Ended(Result<()>),
}

/// Puts a journal in `state` between the job's sinks and its source, whose log can be read only once.
pub fn with_journal(job: Job, state: &Location, limit_bytes: u64) -> Job {
    // Readers hold a segment in memory, and the limit is kept by deleting whole segments.
    let segment_bytes = (job.memory_limit_bytes as u64 / 128).min(limit_bytes / 16).min(MAX_SEGMENT_BYTES);
    with_journal_in(job, Arc::new(state.child("journal")), limit_bytes, segment_bytes as usize)
}

pub(crate) fn with_journal_in(job: Job, store: Arc<dyn SegmentStore>, limit_bytes: u64, segment_bytes: usize) -> Job {
    let settings = JournalSettings { source: job.source, store, limit_bytes, segment_bytes };
    Job { source: Journal::new(settings.clone(), WriterState::Elsewhere), journal: Some(settings), ..job }
}

impl JournalSettings {
    fn log(&self) -> Result<&dyn ReadOnceLog> {
        self.source.capabilities().read_once_log.ok_or_else(|| Error::internal("the source has no log for the journal"))
    }
}

impl Journal {
    fn new(settings: JournalSettings, writer: WriterState) -> Arc<Self> {
        let state = State { index: Index::default(), writer, has_had_a_stream: false, stopped: BTreeSet::new() };
        let state = watch::Sender::new(state);
        Arc::new(Self { settings, state, present_end: PresentEnd::default(), timelines: Timelines::default() })
    }

    /// Describes an endless stream of what comes after the journal's end.
    fn request_for_rest(&self, tables: Vec<Arc<TableSpec>>) -> StreamRequest {
        let index = &self.state.borrow().index;
        StreamRequest {
            after: index.resume_token.clone(),
            notes: tables.iter().map(|table| index.manifest.notes.get(&table.name).cloned()).collect(),
            tables,
            is_bounded: false,
            memory_bytes: self.settings.segment_bytes,
            accepts_gap: false,
            is_preview: false,
        }
    }

    /// If the job has a journal, this makes its readers follow the writer that [`Self::write_during`] starts.
    ///
    /// Only that writer learns where a bounded run ends, so `end` is moved out of the way.
    pub(crate) fn for_writing(job: &mut Job, end: &mut Position) -> Option<Arc<Self>> {
        let journal = Self::new(job.journal.clone()?, WriterState::Running);
        job.source = journal.clone();
        end.cursors.insert(split(), Cursor::at(u64::MAX));
        Some(journal)
    }

    /// Copies the source into the journal, and deletes old segments, for as long as `lanes` runs.
    pub(crate) async fn write_during<T>(self: Arc<Self>, run: Arc<Run>, lanes: impl Future<Output = T>) -> T {
        let stop = CancellationToken::new();
        let writer = tokio::spawn(Writer { journal: self.clone(), run: run.clone(), stop: stop.clone() }.run());
        let writing = async {
            let outcome = writer.await.unwrap_or_else(|panic| Err(Error::internal(panic)));
            self.state.send_modify(|state| state.writer = WriterState::Ended(outcome));
        };
        let lanes = async {
            let _on_end = stop.drop_guard_ref();
            lanes.await
        };
        tokio::join!(lanes, writing, retention::enforce(&self, &run, &stop)).0
    }

    /// Brings the index up to date. If this process writes, it waits until the writer has taken up these tables.
    async fn refresh(&self, tables: &[&str]) -> Result<()> {
        if matches!(self.state.borrow().writer, WriterState::Elsewhere) {
            let (index, _) = Index::load(&*self.settings.store).await?;
            self.state.send_modify(|state| state.index = index);
            return Ok(());
        }
        let has_tables = |state: &State| tables.iter().all(|&table| state.index.manifest.tables.contains_key(table));
        let mut states = self.state.subscribe();
        let state = states.wait_for(|state| has_tables(state) || !matches!(state.writer, WriterState::Running)).await;
        let state = state.map_err(Error::internal)?;
        match &state.writer {
            _ if has_tables(&state) => Ok(()),
            WriterState::Retrying(error) | WriterState::Ended(Err(error)) => Err(error.clone()),
            _ => Err(Error::unavailable("the job stopped before it had begun to read the table")),
        }
    }
}

#[async_trait]
impl Source for Journal {
    fn capabilities(&self) -> SourceCapabilities<'_> {
        SourceCapabilities { log: Some(self), seekable_log: Some(self), ..self.settings.source.capabilities() }
    }

    async fn end(&self) -> Result<Position> {
        let mut end = self.settings.source.end().await?;
        self.refresh(&[]).await?;
        let index = &self.state.borrow().index;
        end.cursors.extend(index.position(index.end).cursors);
        Ok(end)
    }

    fn locate(&self, record: &RecordId) -> String {
        match record.split == split() {
            true => format!("the journal, offset {}", record.offset),
            false => self.settings.source.locate(record),
        }
    }

    async fn lag(&self, table: &TableSpec, position: &Position) -> Result<Lag> {
        // `status` asks for each table, and one look at the files serves them all.
        if self.state.borrow().index.segments.is_empty() {
            self.refresh(&[]).await?;
        }
        lag::measure(self, &table.name, position).await
    }
}

#[async_trait]
impl Log for Journal {
    async fn open(&self, request: ReadRequest) -> Result<Box<dyn Reader>> {
        let tables: Vec<_> = request.tables.iter().map(|table| request.specs[table.id].name.as_str()).collect();
        self.refresh(&tables).await?;
        Ok(Box::new(JournalReader::new(self, &request)))
    }

    async fn cursor_before(&self, record: &RecordId) -> Result<Option<Cursor>> {
        Ok(Some(self.state.borrow().index.cursor(record.offset)))
    }
}

#[async_trait]
impl SeekableLog for Journal {
    async fn seek(&self, table: &TableSpec, _: &Position, place: &str) -> Result<Position> {
        self.refresh(&[&table.name]).await?;
        if place == "latest" {
            present::wait_for(self, &table.name).await?;
        }
        let index = &self.state.borrow().index;
        let held = index.earliest(&table.name)..=index.end;
        let offset = match place {
            "earliest" => Some(*held.start()),
            "latest" => Some(*held.end()),
            number => number.parse().ok().filter(|offset| held.contains(offset)),
        };
        offset.map(|offset| index.position(offset)).ok_or_else(|| {
            Error::failed(format!(
                "a sink of this source can only be moved to `earliest`, `latest`, or an offset of the journal from {} \
                 to {}",
                held.start(),
                held.end()
            ))
        })
    }
}
