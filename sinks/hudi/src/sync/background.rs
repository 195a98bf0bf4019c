//! Syncs beside a writer: at its start, after each commit, and until it works.

use std::{sync::Arc, time::Duration};

use anabranch_api::{Alarm, Error, ErrorKind, Result, blocking};
use anabranch_client_backoff::{BOUNDED_OUTAGE, Backoff};
use anabranch_storage::Storage;
use tokio::{
    sync::{Semaphore, watch},
    task::JoinHandle,
    time::{sleep, timeout},
};

use super::register::sync;
use crate::settings::Settings;

/// The pause after the metastore has refused a sync. Someone may correct the cause there while the job runs.
const REFUSED_PAUSE: Duration = Duration::from_secs(600);
/// How long a job that was told to stop waits for its last sync.
const STOP_LIMIT: Duration = Duration::from_secs(10);

/// Limits how many tables are synced at once, since each takes a thread and a connection.
static PERMITS: Semaphore = Semaphore::const_new(8);

pub(crate) struct Syncer {
    /// Each value that is sent asks for a sync. `true` says that it is the last one.
    requests: watch::Sender<bool>,
    task: JoinHandle<Result<()>>,
    table: String,
    is_bounded: bool,
}

impl Syncer {
    pub(crate) fn start(storage: Storage, settings: Arc<Settings>, alarm: Alarm, is_bounded: bool) -> Self {
        let (requests, received) = watch::channel(false);
        let table = settings.table.name.clone();
        let task = tokio::spawn(serve(storage, settings, received, alarm, is_bounded));
        Self { requests, task, table, is_bounded }
    }

    pub(crate) fn after_commit(&self) {
        self.requests.send_replace(false);
    }

    /// Waits for the last sync. If that fails, a bounded run fails too, while any other only warns.
    pub(crate) async fn finish(mut self) -> Result<()> {
        self.requests.send_replace(true);
        if self.is_bounded {
            let unsynced = "the data is committed, but the table is not synced to the metastore";
            return (&mut self.task).await.map_err(Error::internal)?.map_err(|error| {
                let hint = error.hint().unwrap_or("the next run makes up for it");
                Error::failed(format!("{unsynced}: {}", error.message())).with_hint(hint)
            });
        }
        if !matches!(timeout(STOP_LIMIT, &mut self.task).await, Ok(Ok(Ok(())))) {
            tracing::warn!(
                "table {}: the last commit is not synced to the metastore; the next run does it",
                self.table
            );
        }
        Ok(())
    }
}

impl Drop for Syncer {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn serve(
    storage: Storage,
    settings: Arc<Settings>,
    mut requests: watch::Receiver<bool>,
    alarm: Alarm,
    is_bounded: bool,
) -> Result<()> {
    let table = &settings.table.name;
    let mut synced = None::<String>;
    let mut reported = None;
    let mut backoff = None;
    loop {
        let permit = PERMITS.acquire().await.map_err(Error::internal)?;
        let is_last = *requests.borrow_and_update();
        let storage = storage.clone();
        let settings = settings.clone();
        let known = synced.clone();
        let outcome = blocking(move || sync(&storage, &settings, known.as_deref())).await;
        drop(permit);
        let error = match outcome {
            Ok(last) => {
                alarm.clear();
                if reported.take().is_some() {
                    tracing::info!("table {table}: synced to the metastore again");
                }
                synced = last;
                backoff = None;
                if is_last || requests.changed().await.is_err() {
                    return Ok(());
                }
                continue;
            }
            Err(error) => error,
        };
        alarm.raise(error.clone().context("not synced to the metastore"));
        let is_outage = *error.kind() == ErrorKind::Unavailable;
        let backoff = backoff.get_or_insert_with(Backoff::for_outage);
        if is_last && !(is_outage && is_bounded && !backoff.has_expired()) {
            return Err(error);
        }
        // A bounded run reports it when it gives up.
        if !is_bounded && reported.as_ref() != Some(&error) {
            match is_outage {
                true => tracing::warn!("table {table}: not synced: {}; retrying until it is back", error.message()),
                false => tracing::error!("table {table}: not synced, and tried again every 10 minutes: {error}"),
            }
            reported = Some(error);
        }
        let pause = backoff.next_pause();
        match is_last {
            true => sleep(pause.min(BOUNDED_OUTAGE / 5)).await,
            false => {
                drop(timeout(if is_outage { pause } else { REFUSED_PAUSE }, requests.wait_for(|last| *last)).await)
            }
        }
    }
}
