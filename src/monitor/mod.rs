//! Shows a running job: as metrics, health routes and a page over HTTP, and on a terminal.

mod history;
mod metrics;
mod overview;
mod routes;
mod server;
pub(crate) mod terminal;

use std::sync::Arc;

use anabranch_api::{Completeness, Result};
use anabranch_engine::Progress;
use tokio::task::JoinSet;

use self::history::History;

/// What the views are made from.
#[derive(Debug)]
pub(crate) struct Monitor {
    job: String,
    /// The `type` of the job's source.
    source: &'static str,
    progress: Arc<Progress>,
    history: History,
}

impl Monitor {
    pub(crate) fn new(job: &str, source: &'static str, progress: &Arc<Progress>) -> Arc<Self> {
        Arc::new(Self { job: job.into(), source, progress: progress.clone(), history: History::default() })
    }

    /// Keeps the history, and answers on `address`, until the result is dropped.
    pub(crate) async fn start(self: &Arc<Self>, address: Option<&str>) -> Result<JoinSet<()>> {
        let mut tasks = JoinSet::new();
        let monitor = self.clone();
        if let Some(address) = address {
            tasks.spawn(server::serve(server::listen(address).await?, self.clone()));
        }
        tasks.spawn(async move { monitor.history.keep(&monitor.progress).await });
        Ok(tasks)
    }
}

pub(crate) fn phase_name(completeness: Completeness) -> &'static str {
    match completeness {
        Completeness::Loading => "loading",
        Completeness::CatchingUp => "catching up",
        Completeness::Whole => "whole",
    }
}
