//! Writes one table of one sink: opens it, commits on time, and recovers from its errors.

mod defaults;
mod disorder;
mod hold;
mod look_ahead;
pub(crate) mod mailbox;
mod pace;
mod replay;
mod resync;
mod session;
mod table_changes;
mod undivided;

use std::sync::{
    Arc, Mutex, MutexGuard,
    atomic::{AtomicBool, Ordering::SeqCst},
};

use anabranch_api::{Durable, Error, ErrorKind, OpenContext, Position, Result, TableId, lock};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use self::{disorder::Setbacks, hold::Hold, look_ahead::Superseded, pace::Pace, session::Session};
use crate::{
    JobTable, LaneProgress, Run, Target,
    memory::{Shares, SinkMemory},
    ownership::work::Portion,
    progress::{QUIET_PROOF, Side},
    read::{
        intake::{Delivery, End, Intake, IntakeState},
        phases,
    },
    retry::Retry,
};

type Queue = mpsc::UnboundedReceiver<Delivery>;

/// What a lane tells the supervisor.
pub(super) enum Report {
    Opened(Arc<Intake>),
    Durable { table: TableId, sink: usize, position: Durable },
}

/// What the lanes of one sink have in common.
pub(super) struct SinkShared {
    memory: Arc<SinkMemory>,
    pace: Pace,
}

impl SinkShared {
    pub(super) fn new(shares: Shares) -> Arc<Self> {
        Arc::new(Self { memory: SinkMemory::new(shares), pace: Pace::default() })
    }
}

pub(super) struct Lane {
    run: Arc<Run>,
    table_id: TableId,
    table: Arc<JobTable>,
    /// With the names that the sink sees, which a mirror may change.
    key: Mutex<Vec<String>>,
    sink: usize,
    portion: Portion,
    /// It writes all splits although its portion is only some.
    is_undivided: AtomicBool,
    setbacks: Mutex<Setbacks>,
    shared: Arc<SinkShared>,
    progress: Arc<LaneProgress>,
    reports: mpsc::Sender<Report>,
}

/// The records that earlier writers failed at. Each error names one.
#[derive(Default)]
struct Refusals {
    /// The next writer commits what comes before the first of these, and ends.
    stops: Vec<Error>,
    /// The next writer sets these aside.
    skips: Vec<Error>,
    /// The next writer passes over these.
    superseded: Superseded,
}

/// How a writer ended, when it did not fail.
enum Finish {
    Ended(End),
    /// Everything before the cause is committed.
    Stopped(Error),
    /// A new writer goes on from what this one has committed.
    Reopen,
    /// The same, with all of the table's splits.
    NeedsWholeTable,
}

impl Lane {
    pub(super) fn new(
        run: &Arc<Run>,
        table_id: TableId,
        table: &Arc<JobTable>,
        (sink, portion): (usize, Portion),
        shared: &Arc<SinkShared>,
        reports: &mpsc::Sender<Report>,
    ) -> Self {
        Self {
            progress: run.options.progress.lane(&run.job, table, sink),
            run: run.clone(),
            table_id,
            table: table.clone(),
            key: Mutex::new(table.targets[sink].view_of(&table.spec).key),
            sink,
            portion,
            is_undivided: AtomicBool::new(false),
            setbacks: Mutex::default(),
            shared: shared.clone(),
            reports: reports.clone(),
        }
    }

    pub(super) async fn run(self) -> Result<()> {
        let outcome = self.write_until_the_end(&mut Hold::default()).await;
        self.progress.record_end(outcome.as_ref().err().map(|(_, error)| error));
        outcome.map_err(|(side, error)| match side {
            // The source's error is the same for all lanes, and so is reported once.
            Side::Source => error,
            Side::Sink => error.context(self.name()),
        })
    }

    async fn write_until_the_end(&self, hold: &mut Hold) -> Result<(), (Side, Error)> {
        let mut retry = Retry::new(self.run.options.once);
        let mut refusals = Refusals::default();
        let shutdown = &self.run.options.shutdown;
        // A sink that opens may yet fail each write, so then only a commit shows that it is back.
        let mut owes_a_commit = false;
        let failure = loop {
            let outcome = match self.open(&mut refusals, hold).await {
                Ok((session, queue)) => {
                    if !owes_a_commit {
                        self.recover(&mut retry);
                    }
                    let outcome = self.write(session, queue, &mut retry).await;
                    owes_a_commit = outcome.is_err();
                    outcome
                }
                Err(error) => Err(error),
            };
            let error = match outcome {
                Ok(Finish::Ended(End::SourceFailed(error))) => return Err((Side::Source, error)),
                Ok(Finish::Ended(_)) => return Ok(()),
                Ok(Finish::Reopen | Finish::NeedsWholeTable) if shutdown.is_cancelled() => return Ok(()),
                Ok(Finish::Reopen) => continue,
                Ok(Finish::NeedsWholeTable) => {
                    self.is_undivided.store(true, SeqCst);
                    continue;
                }
                Ok(Finish::Stopped(error)) => match self.look_ahead(error, &mut refusals).await {
                    Ok(()) if shutdown.is_cancelled() => return Ok(()),
                    Ok(()) => continue,
                    Err(error) => break error,
                },
                Err(error) => error,
            };
            let lost_changes = self.progress.forget_waiting();
            self.progress.update().failed += lost_changes;
            if !shutdown.is_cancelled() && self.note_refusal(&error, &mut refusals) {
                continue;
            }
            let error = match self.look_ahead(error, &mut refusals).await {
                Ok(()) if shutdown.is_cancelled() => return Ok(()),
                Ok(()) => continue,
                Err(error) => error,
            };
            if *error.kind() != ErrorKind::Unavailable {
                break error;
            }
            self.progress.record_outage(Side::Sink, &error);
            match shutdown.run_until_cancelled(retry.pause(&self.name(), error.clone())).await {
                Some(Ok(())) => {}
                None if lost_changes == 0 => return Ok(()),
                None | Some(Err(_)) => break error,
            }
        };
        Err((Side::Sink, self.run.job.located(failure)))
    }

    fn recover(&self, retry: &mut Retry) {
        retry.succeeded(&self.name());
        self.progress.record_recovery(Side::Sink);
    }

    fn name(&self) -> String {
        format!("sink {}, table {}", self.progress.sink, self.progress.table)
    }

    fn key(&self) -> MutexGuard<'_, Vec<String>> {
        lock(&self.key)
    }

    fn target(&self) -> &Target {
        &self.table.targets[self.sink]
    }

    /// Returns whether a new writer would get further for knowing of this error.
    fn note_refusal(&self, error: &Error, refusals: &mut Refusals) -> bool {
        let durable = self.progress.durable().clone().unwrap_or_default();
        let is_snapshot = phases::reads_snapshot(&*self.run.job.source, durable.position());
        let is_replayed = |record| durable.position().is_replayed(record);
        let list = match error.kind() {
            // A snapshot's row has no offset at which a new writer could stop, or which it could pass over.
            _ if is_snapshot => return false,
            ErrorKind::BadRecord(record) if self.run.job.dead_letters.is_some() || is_replayed(record) => {
                &mut refusals.skips
            }
            ErrorKind::BadRecord(_) | ErrorKind::Blocked(_) if !self.target().sink.commit_policy().all_or_nothing => {
                &mut refusals.stops
            }
            _ => return false,
        };
        let is_new = list.iter().all(|known| known.record() != error.record());
        list.extend(is_new.then(|| error.clone()));
        is_new
    }

    /// The life of one writer.
    async fn write(&self, mut session: Session<'_>, mut queue: Queue, retry: &mut Retry) -> Result<Finish> {
        let mut proven_at = Some(Instant::now() + QUIET_PROOF);
        let finish = loop {
            if session.is_due() {
                session.commit().await?;
                self.recover(retry);
                if self.must_give_way().await? {
                    break Finish::Reopen;
                }
            }
            let tick = session.writer.tick().await?.map(Instant::from_std);
            let deadline = session.commit_deadline();
            let delivery = tokio::select! {
                biased;
                () = sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => continue,
                () = sleep_until(proven_at.unwrap_or_else(Instant::now)), if proven_at.is_some() && deadline.is_none() => {
                    self.progress.record_recovery(Side::Sink);
                    proven_at = None;
                    continue;
                }
                () = session.buffer.pressure() => {
                    session.spill_if_needed().await?;
                    continue;
                }
                delivery = queue.recv() => delivery,
                () = sleep_until(tick.unwrap_or_else(Instant::now)), if tick.is_some() => continue,
                error = session.writer.failure() => return Err(error),
            };
            match delivery {
                Some(Delivery::Event(event, _room)) => {
                    if let Some(finish) = session.apply(*event).await? {
                        break finish;
                    }
                }
                Some(Delivery::End(why)) => break Finish::Ended(why),
                None => break Finish::Ended(End::Shutdown),
            }
        };
        drop(queue);
        session.finish(&finish).await?;
        Ok(finish)
    }

    async fn open<'a>(&'a self, refusals: &'a mut Refusals, hold: &mut Hold) -> Result<(Session<'a>, Queue)> {
        let Run { job, options, end, .. } = &*self.run;
        let mut context = job.open_context_among(self.run.tables().len(), options.once);
        context.alarm = self.progress.alarm.clone();
        context.flushes = self.progress.flushes.clone();
        let open = async {
            self.take_hold(hold).await?;
            let context = OpenContext { claim: hold.claim.clone(), part: hold.part.clone(), ..context };
            job.open_writer(&self.table, self.sink, &context, hold.lease.as_ref().map(|(_, folder)| folder)).await
        };
        // It may be waiting for a lease.
        let opened = options.shutdown.run_until_cancelled(open).await;
        let mut opened = opened.ok_or_else(|| Error::unavailable("the job stopped before the sink was open"))??;
        opened.position = Durable::recovered(opened.position.position().within(self.splits()));
        let (durable, schema) = (opened.position.clone(), opened.schema.clone());
        let stored = durable.position();
        let resyncs =
            options.resync.iter().any(|(sink, table)| *sink == self.progress.sink && *table == self.progress.table);
        if let Some(id) = opened.table_id.clone().filter(|_| stored.cursors.is_empty() || resyncs)
            && let Some(snapshot) = job.source.capabilities().snapshot
            && snapshot.table_id(&self.table.spec).await? == Some(id)
        {
            return Err(Error::failed("the sink's table is the source itself")
                .with_hint("write to another cluster, or under another name, as `job.tableSuffix` gives"));
        }
        let is_past = |error: &Error| error.record().is_some_and(|at| stored.offset(&at.split) > Some(at.offset));
        refusals.skips.retain(|error| !is_past(error));
        let mut session = Session::new(self, opened, refusals, self.target().sink.merge_rule().await?);
        self.report_durable(durable.clone()).await;
        if resyncs {
            session.begin_resync().await?;
        } else {
            session.check_no_resync_is_needed().await?;
            check_origin(stored, end)?;
        }
        session.position.origin = session.position.origin.take().or_else(|| end.origin.clone());
        if !resyncs {
            session.start_at(self.start_after(stored).await?).await?;
        }
        phases::begin(&*job.source, &self.table.spec, &mut session.position).await?;

        let (sender, queue) = mpsc::unbounded_channel();
        let schema = schema.map(|schema| self.table.spec.shape.in_source(&schema));
        let intake = Intake {
            sink: self.sink,
            table_id: self.table_id,
            table: self.table.clone(),
            splits: self.splits().cloned(),
            rule: session.rule.clone(),
            progress: self.progress.clone(),
            memory: self.shared.memory.clone(),
            queue: sender,
            state: Mutex::new(IntakeState { delivered: session.position.clone(), schema, ended: false }),
        };
        self.report(Report::Opened(Arc::new(intake))).await;
        self.progress.record_opening();
        Ok((session, queue))
    }

    async fn report_durable(&self, position: Durable) {
        *self.progress.durable() = Some(position.clone());
        self.report(Report::Durable { table: self.table_id, sink: self.sink, position }).await;
    }

    async fn report(&self, report: Report) {
        // Without a supervisor the intake is dropped, which ends this lane.
        let _ = self.reports.send(report).await;
    }
}

pub(super) fn check_origin(stored: &Position, source: &Position) -> Result<()> {
    match (&stored.origin, &source.origin) {
        (Some(stored), Some(found)) if stored != found => Err(Error::failed(format!(
            "the table was filled from the cluster {stored}, but the source is now the cluster {found}"
        ))
        .with_hint(
            "a position means nothing in another cluster; use the first one, write to a new table, or move on with \
             `anabranch seek` (Kafka) or `run --resync` (Kudu)",
        )),
        _ => Ok(()),
    }
}
