//! Waits until the journal has all that the source has done so far.
//!
//! A snapshot's rows are of the present. If a sink replayed the log from further back, it would write rows from before
//! a change of definition over them. And it is whole only once it has had every change up to the last row's moment.

use std::{
    sync::atomic::{AtomicU64, Ordering::SeqCst},
    time::Duration,
};

use anabranch_api::{Error, ReadOnceLog, Result, TimeSpan};
use tokio::{
    sync::Mutex,
    time::{Instant, timeout_at},
};

use super::{Journal, State, WriterState};

/// A backlog may take any time. So a wait ends only when the journal has come no nearer for this long.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(60);

/// Lets the lanes that ask at about the same time share one question to the source.
#[derive(Default)]
pub(super) struct PresentEnd {
    questions: AtomicU64,
    /// The number of the last question that was answered, and the answer.
    last: Mutex<(u64, Option<String>)>,
}

impl PresentEnd {
    /// The end is from a moment after the call began.
    async fn find(&self, log: &dyn ReadOnceLog) -> Result<Option<String>> {
        let earlier_questions = self.questions.load(SeqCst);
        let mut last = self.last.lock().await;
        if last.0 <= earlier_questions {
            let number = self.questions.fetch_add(1, SeqCst) + 1;
            *last = (number, log.present_end().await?);
        }
        Ok(last.1.clone())
    }
}

/// Also waits for the table's first note, by which the source notices later changes of its definition. It returns at
/// once in a process that does not write the journal, and if the source cannot tell its end.
pub(super) async fn wait_for(journal: &Journal, table: &str) -> Result<()> {
    if matches!(journal.state.borrow().writer, WriterState::Elsewhere) {
        return Ok(());
    }
    let log = journal.settings.log()?;
    let Some(end) = journal.present_end.find(log).await? else { return Ok(()) };
    let mut states = journal.state.subscribe();
    let mut last_token = None;
    let mut deadline = Instant::now() + STALL_LIMIT;
    let mut has_asked_for_more = false;
    loop {
        let (has_reached, writer) = {
            let State { index, writer, has_had_a_stream, stopped } = &*states.borrow_and_update();
            let token = index.resume_token.as_ref().filter(|_| *has_had_a_stream);
            let has_reached = token.is_some_and(|token| log.has_reached(token, &end));
            let awaits_note = !index.manifest.notes.contains_key(table) && !stopped.contains(table);
            if has_reached && (!awaits_note || matches!(writer, WriterState::Idle)) {
                return Ok(());
            }
            if !has_reached && last_token != index.resume_token {
                last_token.clone_from(&index.resume_token);
                deadline = Instant::now() + STALL_LIMIT;
            }
            (has_reached, writer.clone())
        };
        match &writer {
            WriterState::Ended(Err(error)) => return Err(error.clone()),
            WriterState::Ended(Ok(())) => return Err(Error::failed("the source's log has ended early")),
            WriterState::Idle if has_asked_for_more => {
                return Err(Error::failed(format!(
                    "the source's log has ended before {end}, which it gave as its end"
                )));
            }
            WriterState::Idle => {
                has_asked_for_more = true;
                journal.state.send_if_modified(wake_writer);
            }
            _ => {}
        }
        if timeout_at(deadline, states.changed()).await.is_err() {
            return Err(match writer {
                WriterState::Retrying(outage) => outage,
                _ if has_reached => Error::unavailable(format!("the source's log has not described table {table}")),
                _ => stalled(&end),
            });
        }
    }
}

pub(super) fn stalled(end: &str) -> Error {
    Error::unavailable(format!("the journal has come no nearer to the source's {end} for {}", TimeSpan(STALL_LIMIT)))
}

fn wake_writer(state: &mut State) -> bool {
    let is_idle = matches!(state.writer, WriterState::Idle);
    if is_idle {
        state.writer = WriterState::Running;
    }
    is_idle
}
