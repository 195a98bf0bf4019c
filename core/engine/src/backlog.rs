//! What a job keeps on disks until it has read it: log in its source, and its own journal.

use std::{sync::Arc, time::Duration};

use anabranch_api::{ByteSize, Error, Result, RetainedLog, lock};
use serde::Serialize;
use tokio::time::{Instant, sleep, timeout};

use crate::{Job, run::Run, supervisor::lag};

/// Each part is `None` if the job has no such thing, or if it could not be measured.
#[derive(Debug, Clone, Copy, Default)]
pub struct Backlog {
    pub retained_log: Option<RetainedLog>,
    pub journal: Option<JournalSize>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct JournalSize {
    pub bytes: u64,
    /// Beyond it, the oldest changes are deleted even if a sink lacks them.
    pub limit_bytes: u64,
}

impl Backlog {
    /// Also returns why a part is not known. It writes nothing, and works whether or not the job runs.
    pub async fn measure(job: &Job, time_limit: Duration) -> (Self, Vec<Error>) {
        let (retained_log, journal) =
            tokio::join!(timeout(time_limit, retained_log(job)), timeout(time_limit, journal_size(job)));
        let no_answer = |_| Error::unavailable(format!("no answer within {} seconds", time_limit.as_secs()));
        let retained_log = retained_log.map_err(no_answer).flatten().map_err(|error| error.context("the retained log"));
        let journal = journal.map_err(no_answer).flatten().map_err(|error| error.context("the journal"));
        let errors = retained_log.as_ref().err().into_iter().chain(journal.as_ref().err()).cloned().collect();
        (Self { retained_log: retained_log.unwrap_or_default(), journal: journal.unwrap_or_default() }, errors)
    }
}

async fn retained_log(job: &Job) -> Result<Option<RetainedLog>> {
    let Some(attachment) = job.source.capabilities().attachment else { return Ok(None) };
    attachment.retained_log().await
}

async fn journal_size(job: &Job) -> Result<Option<JournalSize>> {
    let Some(journal) = &job.journal else { return Ok(None) };
    let bytes = journal.store.list().await?.iter().map(|segment| segment.bytes).sum();
    Ok(Some(JournalSize { bytes, limit_bytes: journal.limit_bytes }))
}

/// Keeps the run's figure current, and warns once when half of what the source will keep is used up. Never ends.
pub(crate) async fn watch(run: Arc<Run>) {
    let progress = &run.options.progress;
    let mut has_warned = false;
    sleep(lag::FIRST_DELAY).await;
    loop {
        let began = Instant::now();
        // The lanes report outages. During one it is better to show no figure than an outdated one.
        let (backlog, _) = Backlog::measure(&run.job, lag::ANSWER_TIMEOUT).await;
        *lock(&progress.backlog) = backlog;
        if let Some(RetainedLog { bytes, headroom_bytes: Some(headroom) }) = backlog.retained_log {
            let is_at_risk = bytes > headroom;
            if is_at_risk && !has_warned {
                let [bytes, headroom] = [bytes, headroom].map(|bytes| ByteSize(bytes >> 20 << 20));
                tracing::warn!("the source keeps {bytes} of log for the job, and may drop it after {headroom} more");
            }
            has_warned = is_at_risk;
        }
        lag::pause(progress, began).await;
    }
}
