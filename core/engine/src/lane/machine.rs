//! The states of a lane, and the transitions between them.
//!
//! ```text
//!   ┌─▶ Opening ──▶ Resyncing ──▶ Streaming ──▶ Closing ──▶ Ended or Failed
//!   │      └──────────────────────────▲          │   │
//!   ├────────────────────────────────────────────┘   ▼
//!   ├──────────────────────────────────────────── Blocked ──▶ Failed
//!   ├── Recovering ◀── an error in Opening, Resyncing, Streaming or Closing
//!   │      │   └──▶ Failed
//!   └── BackingOff
//! ```

use anabranch_api::{Error, ErrorKind, Phase, Result};
use tokio::{
    sync::mpsc,
    time::{Instant, sleep_until},
};

use super::{
    catch_up,
    command::{Command, Commands},
    context::Lane,
    late_records::LateRecords,
    open,
    output::Finish,
    pipeline::Pipeline,
    refusals::Refusals,
};
use crate::{
    progress::{IDLE_RECOVERY_TIME, Side},
    read::{Delivery, End, Queue, order::Item},
    retry::Retry,
};

enum State<'a> {
    /// The lane takes ownership of its table, opens a writer, and subscribes at the writer's position.
    Opening,
    /// It writes a snapshot over the table's rows. At the snapshot's end it deletes the stale ones.
    Resyncing(Box<Pipeline<'a>>, Queue),
    /// It writes what the source gives, and commits on time.
    Streaming(Box<Pipeline<'a>>, Queue),
    /// It commits for the last time, and closes the writer.
    Closing(Box<Pipeline<'a>>, Finish),
    /// It has committed everything before a record that it cannot write, and looks for a way past that record.
    Blocked(Error),
    /// Its writer has failed, and it decides whether a new one would get any further.
    Recovering(Error),
    /// It waits out an outage of the sink.
    BackingOff {
        outage: Error,
        has_lost_changes: bool,
    },
    Ended,
    Failed(Side, Error),
}

/// Holds what a lane must remember from one writer to the next.
struct Machine<'a> {
    lane: &'a Lane,
    commands: Commands,
    refusals: Refusals,
    late_records: LateRecords,
    retry: Retry,
    /// The last writer opened and then failed, so only a commit of the next one shows that the sink works again.
    owes_a_commit: bool,
    /// When a writer that has had nothing to commit counts as working all the same.
    proven_at: Option<Instant>,
    opened_at: Instant,
    /// After a resync in this run: when the source has rested for as long as that took.
    rested_at: Option<Instant>,
}

/// Runs a lane to its end.
pub(crate) async fn run(lane: Lane, commands: mpsc::Receiver<Command>) -> Result<()> {
    let mut machine = Machine {
        lane: &lane,
        commands: Commands::new(commands),
        refusals: Refusals::default(),
        late_records: LateRecords::default(),
        retry: Retry::new(lane.run.options.once),
        owes_a_commit: false,
        proven_at: None,
        opened_at: Instant::now(),
        rested_at: None,
    };
    let mut state = State::Opening;
    loop {
        state = match state {
            State::Ended => {
                lane.progress.record_end(None);
                return Ok(());
            }
            // The source's error is the same for all lanes. It names no lane, so that it is reported once.
            State::Failed(Side::Source, error) => {
                lane.progress.record_end(Some(&error));
                return Err(error);
            }
            State::Failed(Side::Sink, error) => {
                let error = lane.with_own_entry(lane.run.job.located(error));
                lane.progress.record_end(Some(&error));
                return Err(error.context(lane.name()));
            }
            state => machine.transition(state).await.unwrap_or_else(State::Recovering),
        };
    }
}

impl<'a> Machine<'a> {
    /// Does the work of one state, and returns the next. An error drops the writer and leads to `Recovering`.
    async fn transition(&mut self, state: State<'a>) -> Result<State<'a>> {
        Ok(match state {
            State::Opening => self.open().await?,
            State::Resyncing(mut pipeline, mut queue) => match self.write_next(&mut pipeline, &mut queue).await? {
                Some(finish) => State::Closing(pipeline, finish),
                None if pipeline.is_resyncing() => State::Resyncing(pipeline, queue),
                None => {
                    self.commands.must_resync = false;
                    self.rested_at = Some(Instant::now() + self.opened_at.elapsed());
                    State::Streaming(pipeline, queue)
                }
            },
            State::Streaming(mut pipeline, mut queue) => match self.write_next(&mut pipeline, &mut queue).await? {
                Some(finish) => State::Closing(pipeline, finish),
                None => State::Streaming(pipeline, queue),
            },
            State::Closing(pipeline, finish) => {
                let unfinished_from = pipeline.output.transactions.unfinished_from();
                let may_commit = !pipeline.output.commits_only_at_the_end() && !self.commands.must_stop;
                pipeline.close(&finish, &mut self.commands).await?;
                self.owes_a_commit = false;
                match finish {
                    Finish::Stopped | Finish::Source(End::Exhausted) => State::Ended,
                    Finish::Source(End::FellBehind(cause))
                        if self.lane.run.job.source.capabilities().snapshot.is_some() =>
                    {
                        self.resync_for(&cause).await
                    }
                    Finish::Source(End::FellBehind(error) | End::Failed(error)) => State::Failed(Side::Source, error),
                    Finish::Blocked(error) => {
                        // This writer had a part of the record's transaction. The next one commits what came before.
                        let tried = self.refusals.early_stop.take().map(|(offset, _)| offset);
                        match unfinished_from.filter(|&start| may_commit && tried != Some(start)) {
                            Some(start) => {
                                self.refusals.early_stop = Some((start, error));
                                State::Opening
                            }
                            None => State::Blocked(error),
                        }
                    }
                    Finish::Reopen => State::Opening,
                    Finish::Truncates(offsets) => {
                        self.refusals.truncated = offsets;
                        State::Opening
                    }
                    Finish::NeedsWholeTable => {
                        self.lane.ownership.request_whole_table();
                        State::Opening
                    }
                }
            }
            State::Blocked(error) => match self.look_ahead(error).await {
                Ok(()) => State::Opening,
                Err(error) => State::Failed(Side::Sink, error),
            },
            State::Recovering(error) => {
                let lost_changes = self.lane.progress.forget_waiting();
                self.lane.progress.update().failed += lost_changes;
                // A lane that is stopping opens no new writer, so a refusal is its failure.
                self.commands.receive_waiting();
                if !self.commands.must_stop && self.refusals.note(self.lane, &error) {
                    return Ok(State::Opening);
                }
                match self.look_ahead(error).await {
                    Ok(()) => State::Opening,
                    Err(outage) if *outage.kind() == ErrorKind::Unavailable => {
                        State::BackingOff { outage, has_lost_changes: lost_changes > 0 }
                    }
                    Err(error) => State::Failed(Side::Sink, error),
                }
            }
            State::BackingOff { outage, has_lost_changes } => {
                self.lane.progress.record_outage(Side::Sink, &outage);
                match self.commands.unless_stopped(self.retry.pause(&self.lane.name(), outage.clone())).await {
                    Some(Ok(())) => State::Opening,
                    None if !has_lost_changes => State::Ended,
                    None | Some(Err(_)) => State::Failed(Side::Sink, outage),
                }
            }
            State::Ended | State::Failed(..) => state,
        })
    }

    /// Causes may come faster than snapshots end, as cascading deletes do. That must neither keep a bounded run from
    /// ending, nor make the source scan the table without a break.
    async fn resync_for(&mut self, cause: &Error) -> State<'a> {
        if self.rested_at.is_some() && self.lane.run.options.once {
            tracing::warn!("{}; that was after this run began, so the next one takes a new snapshot", cause.message());
            return State::Ended;
        }
        tracing::warn!("{}; taking a new snapshot", cause.message());
        if let Some(rested_at) = self.rested_at
            && self.commands.unless_stopped(sleep_until(rested_at)).await.is_none()
        {
            return State::Ended;
        }
        self.commands.must_resync = true;
        self.refusals = Refusals::default();
        State::Opening
    }

    /// The lane ends if it is told to stop first, as while it waits for a lease.
    async fn open(&mut self) -> Result<State<'a>> {
        let opened = self.commands.unless_stopped(open::open_writer(self.lane)).await;
        let Some(opened) = opened.transpose()? else { return Ok(State::Ended) };
        // With a journal the job begins a resync by itself, so it must also take up one that was interrupted.
        let is_interrupted = opened.position.position().phase == Phase::Resync;
        self.commands.must_resync |= is_interrupted && self.lane.run.job.journal.is_some();
        self.refusals.forget_before(opened.position.position());
        let mut pipeline = Box::new(open::prepare(self.lane, opened, self.commands.must_resync).await?);
        match catch_up::begin_snapshot(&mut pipeline.output, &mut self.commands).await {
            Ok(true) => open::store_log_start(&mut pipeline.output).await?,
            Ok(false) => return Ok(State::Closing(pipeline, Finish::Stopped)),
            Err(error) => return Ok(State::Closing(pipeline, Finish::Source(End::Failed(error)))),
        }
        self.opened_at = Instant::now();
        let queue = open::subscribe(&mut pipeline).await;
        if !std::mem::replace(&mut self.owes_a_commit, true) {
            self.record_recovery();
        }
        self.proven_at = Some(Instant::now() + IDLE_RECOVERY_TIME);
        Ok(if pipeline.is_resyncing() { State::Resyncing(pipeline, queue) } else { State::Streaming(pipeline, queue) })
    }

    /// Commits if that is due, and then waits for one thing to do and does it. Returns why the writer must close, if so.
    async fn write_next(&mut self, pipeline: &mut Pipeline<'a>, queue: &mut Queue) -> Result<Option<Finish>> {
        let output = &mut pipeline.output;
        if let Err(error) = catch_up::review(output, &mut self.commands).await {
            return Ok(Some(Finish::Source(End::Failed(error))));
        }
        if output.is_commit_due() {
            output.commit().await?;
            self.record_recovery();
            if self.lane.ownership.must_give_way().await? {
                return Ok(Some(Finish::Reopen));
            }
        }
        if self.commands.must_stop {
            // What is in the queue is still delivered.
            queue.close();
        }
        let tick_at = output.writer.tick().await?.map(Instant::from_std);
        let commit_at = output.commit_deadline();
        let delivery = tokio::select! {
            biased;
            () = wait_until(commit_at) => return Ok(None),
            () = wait_until(self.proven_at), if commit_at.is_none() => {
                self.lane.progress.record_recovery(Side::Sink);
                self.proven_at = None;
                return Ok(None);
            }
            () = output.buffer.pressure() => return output.spill_if_needed().await.map(|()| None),
            () = self.commands.receive(), if !self.commands.must_stop => return Ok(None),
            delivery = queue.recv() => delivery,
            () = wait_until(tick_at) => return Ok(None),
            error = output.writer.failure() => return Err(error),
        };
        match delivery {
            Some(Delivery::Item(Item::Event(event, summary), _room)) => {
                pipeline.apply(*event, summary.as_deref(), &self.refusals, &mut self.commands).await
            }
            Some(Delivery::Item(Item::Late(late), _room)) => {
                self.late_records.handle(&late, &pipeline.rule, &mut pipeline.output).await
            }
            // A bounded read may have ended before the journal had the changes that make the table whole.
            Some(Delivery::End(End::Exhausted)) if pipeline.output.position.notes.whole_at.is_some() => {
                *queue = open::subscribe(pipeline).await;
                Ok(None)
            }
            Some(Delivery::End(end)) => Ok(Some(Finish::Source(end))),
            None => Ok(Some(Finish::Stopped)),
        }
    }

    /// Succeeds if a new writer would get past the record that has caused `error`.
    async fn look_ahead(&mut self, error: Error) -> Result<()> {
        let Refusals { superseded, stops, .. } = &mut self.refusals;
        self.lane.look_ahead(error, superseded, stops, &mut self.commands).await
    }

    fn record_recovery(&mut self) {
        self.retry.succeeded(&self.lane.name());
        self.lane.progress.record_recovery(Side::Sink);
    }
}

/// Never returns for `None`.
async fn wait_until(time: Option<Instant>) {
    match time {
        Some(time) => sleep_until(time).await,
        None => std::future::pending().await,
    }
}
