//! Reads one table's changes from a sink's position to the source's present end, outside a run.
//!
//! A running job deletes what its sinks have passed, so the read follows the journal from the start of the work that
//! needs it. What no job has copied into the journal comes from a preview of the source's log.

use std::{sync::Arc, time::Duration};

use anabranch_api::{
    EntryStream, Error, ErrorKind, Event, Log, Position, ReadRequest, Reader, Result, StreamRequest, TableId, TableRead,
};
use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::{
    Journal, WriterState,
    present::{STALL_LIMIT, stalled},
    steps::{Encoder, split},
};
use crate::{Job, LastRun};

/// Each look reads the journal's last segment.
const LOOK_PERIOD: Duration = Duration::from_millis(500);
const LOOK_PERIOD_AT_THE_END: Duration = Duration::from_millis(100);
/// A job that runs may have stopped reading the source. A preview is tried once its journal has stood still this long.
const PREVIEW_DELAY: Duration = Duration::from_secs(3);

/// Its events hold only what comes after the position. The offsets of a preview's records mean nothing.
pub(crate) struct Tail {
    job: Job,
    table: TableId,
    journal: Arc<Journal>,
    reader: Box<dyn Reader>,
    reached: Position,
    finish: CancellationToken,
    ending: Option<Ending>,
    preview: Option<Box<dyn EntryStream>>,
}

/// The wait for the journal to reach the source's end.
struct Ending {
    end: String,
    /// The journal's resume token, and since when it has been that.
    token: Option<String>,
    moved_at: Instant,
    preview_delay: Duration,
}

impl Tail {
    /// The read ends at the source's present end, as of some moment after `finish` is cancelled.
    pub(crate) async fn open(job: &Job, table: TableId, from: &Position, finish: CancellationToken) -> Result<Self> {
        let settings = job.journal.clone().ok_or_else(|| Error::internal("the job has no journal"))?;
        let request = ReadRequest {
            tables: vec![TableRead::new(table, from.clone())],
            specs: job.specs(),
            until: None,
            memory_bytes: settings.segment_bytes,
            sets_aside: true,
        };
        let journal = Journal::new(settings, WriterState::Elsewhere);
        let reader = journal.open(request).await?;
        Ok(Self {
            job: job.clone(),
            table,
            journal,
            reader,
            reached: from.clone(),
            finish,
            ending: None,
            preview: None,
        })
    }

    /// Returns `None` at the journal's end as of the last look.
    async fn next_in_journal(&mut self) -> Result<Option<Event>> {
        loop {
            let event = match self.reader.next().await {
                Ok(event) => event,
                // The job may have deleted or extended a segment since the look.
                Err(_) => {
                    self.journal.refresh(&[]).await?;
                    self.reader.next().await?
                }
            };
            let Some(event) = event else { return Ok(None) };
            let Some(hazard) = &event.hazard else {
                self.reached.advance(&event.split, &event.end);
                return Ok(Some(event));
            };
            if let Some(harm) = hazard.harm(&self.reached) {
                return Err(Error::failed(harm.message()).with_hint("let the job catch up, and verify again"));
            }
        }
    }

    /// The steps take the journal's form, so that they have the same columns as its own.
    async fn next_in_preview(&mut self) -> Result<Option<Event>> {
        let Some(preview) = &mut self.preview else { return Ok(None) };
        let silent = |_| Error::unavailable("the source has stopped sending its latest changes");
        let Some(entry) = timeout(STALL_LIMIT, preview.next()).await.map_err(silent)?? else { return Ok(None) };
        let end = self.reached.cursors.get(&split()).cloned().unwrap_or_default();
        let mut encoder = Encoder { next_offset: end.offset, ..Encoder::default() };
        entry.steps.into_iter().try_for_each(|(_, step)| encoder.push(&self.job.tables[self.table], step))?;
        let steps = encoder.steps.into_iter().map(|step| step.decode(&encoder.data)).collect::<Result<_>>()?;
        Ok(Some(Event::new(self.table, split(), steps, end)))
    }

    /// Returns whether the journal has reached the source's end. If it comes no nearer, this opens a preview.
    async fn approach_end(&mut self) -> Result<bool> {
        let journal = self.journal.clone();
        let log = journal.settings.log()?;
        let token = journal.state.borrow().index.resume_token.clone();
        let Some(ending) = &mut self.ending else {
            let Some(end) = log.present_end().await? else { return Ok(true) };
            let is_running = LastRun::load(&self.job).await?.is_some_and(|run| run.processes > 0);
            let preview_delay = if is_running { PREVIEW_DELAY } else { Duration::ZERO };
            self.ending = Some(Ending { end, token, moved_at: Instant::now(), preview_delay });
            return Ok(false);
        };
        if token.as_ref().is_some_and(|token| log.has_reached(token, &ending.end)) {
            return Ok(true);
        }
        if token != ending.token {
            ending.token = token;
            ending.moved_at = Instant::now();
        } else if ending.moved_at.elapsed() >= ending.preview_delay {
            let rest = journal.request_for_rest(vec![self.job.tables[self.table].spec.clone()]);
            match log.open(StreamRequest { is_bounded: true, is_preview: true, ..rest }).await {
                Ok(preview) => self.preview = Some(preview),
                Err(error) => self.survive(error).await?,
            }
            return Ok(false);
        }
        sleep(LOOK_PERIOD_AT_THE_END).await;
        Ok(false)
    }

    /// A preview may fail because a job reads the log, or has just let the source forget a part of it.
    async fn survive(&mut self, error: Error) -> Result<()> {
        self.preview = None;
        sleep(LOOK_PERIOD).await;
        self.journal.refresh(&[]).await?;
        let Some(ending) = &self.ending else { return Err(error) };
        match error.kind() {
            _ if self.journal.state.borrow().index.resume_token != ending.token => Ok(()),
            ErrorKind::Unavailable if ending.moved_at.elapsed() < STALL_LIMIT => Ok(()),
            ErrorKind::Unavailable => Err(error.context(stalled(&ending.end).message())),
            _ => Err(error),
        }
    }
}

#[async_trait]
impl Reader for Tail {
    async fn next(&mut self) -> Result<Option<Event>> {
        loop {
            if self.preview.is_some() {
                match self.next_in_preview().await {
                    Err(error) => self.survive(error).await?,
                    event => return event,
                }
            }
            if let Some(event) = self.next_in_journal().await? {
                return Ok(Some(event));
            }
            if !self.finish.is_cancelled() {
                self.finish.run_until_cancelled(sleep(LOOK_PERIOD)).await;
            } else if self.approach_end().await? {
                return Ok(None);
            }
            self.journal.refresh(&[]).await?;
        }
    }
}
