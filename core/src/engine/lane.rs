//! Writes one table of one sink: opens it, commits on time, and recovers from its errors.

use std::sync::{Arc, Mutex};

use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    LaneProgress, Run,
    intake::{Delivery, End, Intake, IntakeState},
    memory::{BufferShare, SinkMemory},
};
use crate::{
    Buffered, CommitPolicy, Cursor, Durable, Error, ErrorKind, Event, Opened, Position, RecordId, Result, TableId,
    Writer, retry::Retry,
};

/// What a lane tells the supervisor.
pub(super) enum Report {
    Opened(Arc<Intake>),
    Durable { lane: usize, position: Durable },
}

pub(super) struct Lane {
    pub(super) run: Arc<Run>,
    pub(super) index: usize,
    pub(super) sink: usize,
    pub(super) table: TableId,
    pub(super) memory: Arc<SinkMemory>,
    pub(super) reports: mpsc::Sender<Report>,
}

/// How a writer ended, when it did not fail.
enum Finish {
    Ended(End),
    /// Everything before a refused record is committed.
    Refused(Error),
}

impl Lane {
    pub(super) async fn run(self) -> Result<()> {
        let progress = self.progress();
        let name = format!("sink {}, table {}", progress.sink, progress.table);
        let mut retry = Retry::new(self.run.options.once);
        let mut refused: Vec<(RecordId, Error)> = Vec::new();
        let failure = loop {
            let error = match self.write(&name, &refused, &mut retry).await {
                Ok(Finish::Ended(End::SourceFailed(error))) => return Err(error),
                Ok(Finish::Ended(_)) => return Ok(()),
                Ok(Finish::Refused(error)) => break error,
                Err(error) => error,
            };
            let lost_changes = progress.waiting() > 0;
            progress.forget_waiting();
            if let ErrorKind::BadRecord(record) = error.kind()
                && refused.iter().all(|(known, _)| known != record)
                && !self.policy().all_or_nothing
                && !self.run.options.shutdown.is_cancelled()
            {
                refused.push((record.clone(), error));
                continue;
            }
            let shutdown = &self.run.options.shutdown;
            match shutdown.run_until_cancelled(retry.pause(&name, error.clone())).await {
                Some(Ok(())) => {}
                None if *error.kind() == ErrorKind::Unavailable && !lost_changes => return Ok(()),
                None | Some(Err(_)) => break error,
            }
        };
        Err(self.run.located(failure).context(name))
    }

    fn progress(&self) -> &LaneProgress {
        &self.run.options.progress.lanes()[self.index]
    }

    fn policy(&self) -> CommitPolicy {
        self.run.job.sinks[self.sink].tables[self.table].commit_policy()
    }

    /// The life of one writer.
    async fn write(&self, name: &str, refused: &[(RecordId, Error)], retry: &mut Retry) -> Result<Finish> {
        let (mut session, mut queue) = self.open().await?;
        let finish = loop {
            if session.is_due() {
                session.commit().await?;
                retry.succeeded(name);
            }
            let deadline = session.commit_deadline();
            let delivery = tokio::select! {
                biased;
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => continue,
                () = session.buffer.pressure() => {
                    session.spill_if_needed().await?;
                    continue;
                }
                delivery = queue.recv() => delivery,
            };
            match delivery {
                Some(Delivery::Event(event, _room)) => {
                    if let Some(error) = session.apply(event, refused).await? {
                        break Finish::Refused(error);
                    }
                }
                Some(Delivery::End(why)) => break Finish::Ended(why),
                None => break Finish::Ended(End::Shutdown),
            }
        };
        drop(queue);
        if session.policy.all_or_nothing && !matches!(finish, Finish::Ended(End::SourceExhausted)) {
            self.progress().forget_waiting();
        } else {
            if let Finish::Refused(error) | Finish::Ended(End::SourceFailed(error)) = &finish
                && let ErrorKind::BadRecord(record) = error.kind()
                && session.position.offset(&record.split) == Some(record.offset)
                && let Ok(cursor) = self.run.job.source.cursor_before(record).await
            {
                session.position.advance(&record.split, &cursor);
            }
            session.commit().await?;
        }
        session.writer.close().await?;
        Ok(finish)
    }

    async fn open(&self) -> Result<(Session<'_>, mpsc::UnboundedReceiver<Delivery>)> {
        let (Run { job, options, end, .. }, progress) = (&*self.run, self.progress());
        let context = job.open_context(&progress.sink, &progress.table, options.once);
        let Opened { writer, position: durable, schema } =
            job.sinks[self.sink].tables[self.table].open(&context).await?;
        let mut position = durable.position().clone();
        if let (Some(stored), Some(found)) = (&position.origin, &end.origin)
            && stored != found
        {
            return Err(Error::failed(format!(
                "the table was filled from the cluster {stored}, but the source is now the cluster {found}"
            ))
            .with_hint("offsets mean nothing in another cluster; use the first one, or write to a new table"));
        }
        position.origin = position.origin.or_else(|| end.origin.clone());

        let (sender, queue) = mpsc::unbounded_channel();
        let intake = Intake {
            lane: self.index,
            sink: self.sink,
            table: self.table,
            memory: self.memory.clone(),
            queue: sender,
            state: Mutex::new(IntakeState { delivered: position.clone(), schema, ended: false }),
        };
        let session = Session {
            lane: self,
            writer,
            policy: self.policy(),
            buffer: BufferShare::new(&self.memory),
            has_data: !position.cursors.is_empty() || self.policy().all_or_nothing,
            position,
            waiting_since: None,
        };
        self.report(Report::Durable { lane: self.index, position: durable }).await;
        self.report(Report::Opened(Arc::new(intake))).await;
        Ok((session, queue))
    }

    async fn report(&self, report: Report) {
        // Without a supervisor the intake is dropped, which ends this lane.
        let _ = self.reports.send(report).await;
    }
}

struct Session<'a> {
    lane: &'a Lane,
    writer: Box<dyn Writer>,
    policy: CommitPolicy,
    buffer: BufferShare,
    /// The end of what the writer has accepted.
    position: Position,
    /// When `position` first moved past the last commit.
    waiting_since: Option<Instant>,
    /// Until a first change arrives there is no table to keep a position in, unless an empty load replaces one.
    has_data: bool,
}

impl Session<'_> {
    /// Writes an event. If it reaches a refused record, stops before that and returns its error.
    async fn apply(&mut self, event: Event, refused: &[(RecordId, Error)]) -> Result<Option<Error>> {
        let reached = refused.iter().filter(|(at, _)| at.split == event.split && at.offset < event.end.offset);
        let stop = reached.min_by_key(|(at, _)| at.offset);
        for batch in event.batches {
            let batch = stop.map_or_else(|| batch.clone(), |(at, _)| batch.between(0, at.offset));
            if !batch.is_empty() {
                let (progress, changes) = (self.lane.progress(), batch.len());
                progress.record_write(changes);
                self.writer.write(batch).await?;
                tracing::trace!("sink {}, table {}: buffered {changes} changes", progress.sink, progress.table);
                self.has_data = true;
            }
        }
        let end = stop.map_or(event.end, |(at, _)| Cursor::at(at.offset));
        if self.position.advance(&event.split, &end) {
            self.waiting_since.get_or_insert_with(Instant::now);
        }
        if !self.is_due() {
            self.spill_if_needed().await?;
        }
        Ok(stop.map(|(_, error)| error.clone()))
    }

    fn is_due(&self) -> bool {
        self.commit_deadline().is_some_and(|deadline| deadline <= Instant::now())
    }

    fn commit_deadline(&self) -> Option<Instant> {
        let since = self.waiting_since.filter(|_| self.has_data && !self.policy.all_or_nothing)?;
        if self.policy.rows.is_some_and(|rows| self.lane.progress().waiting() >= rows) {
            return Some(since);
        }
        since.checked_add(self.policy.interval?)
    }

    async fn spill_if_needed(&mut self) -> Result<()> {
        self.buffer.set(self.writer.buffered_bytes());
        if self.buffer.must_spill() {
            self.writer.spill().await?;
            self.buffer.set(self.writer.buffered_bytes());
        }
        Ok(())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.has_data && self.waiting_since.take().is_some() {
            let position = self.writer.commit(Buffered::new(self.position.clone())).await?;
            self.buffer.set(self.writer.buffered_bytes());
            self.lane.progress().record_commit();
            self.lane.report(Report::Durable { lane: self.lane.index, position }).await;
        }
        Ok(())
    }
}
