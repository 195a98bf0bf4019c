//! Runs a writer's table services when its settings say: after each commit, in the background, at the end of
//! a run, or not at all.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anabranch_api::{Error, OpenContext, Result};
use anabranch_client_hudi::{
    format::timeline::Timeline, options::TableType, services, table::Table, transaction::other_writers,
};
use tokio::sync::Notify;

use super::Services;
use crate::{
    config::CompactionMode,
    permits::{self, BackgroundWork},
    settings::{Action, Settings},
};

pub(crate) struct Scheduler {
    services: Services,
    when: When,
    background: Option<Background>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum When {
    Inline,
    Background,
    /// They are left to `anabranch compact`, unless that has not come for long.
    IfOverdue,
    /// They were overdue when this run began. Its own changes still come first.
    AtTheEnd,
    /// They are left to `anabranch compact`.
    Never,
}

struct Background {
    work: BackgroundWork,
    cancelled: Arc<AtomicBool>,
    ran: Arc<Notify>,
}

impl Scheduler {
    pub(crate) fn new(table: Table, settings: Arc<Settings>, context: &OpenContext) -> Self {
        let config = &settings.config;
        let when = match (table.definition.table_type, config.compaction_mode) {
            (TableType::CopyOnWrite, _) | (_, CompactionMode::Synchronous) => When::Inline,
            _ if !config.compacts_in_background => When::Never,
            _ if context.bounded => When::IfOverdue,
            _ => When::Background,
        };
        let scheduler = Self { services: Services::new(table, settings, 0), when, background: None };
        scheduler.limit_memory(context.memory_bytes);
        scheduler
    }

    /// The services get half of the writer's memory, since its key cache takes the other half. A compaction that has
    /// begun keeps what it had.
    pub(crate) fn limit_memory(&self, writer_bytes: usize) {
        self.services.memory_bytes.store(writer_bytes / 2, Relaxed);
    }

    /// Takes up the plans that an earlier run left.
    pub(crate) fn at_open(&mut self, timeline: &Timeline) -> Result<()> {
        let Services { table, settings, .. } = &self.services;
        if self.when == When::IfOverdue && services::are_overdue(table, timeline, settings.retention()) {
            self.when = When::AtTheEnd;
        }
        if timeline.pending("compaction").next().is_none() {
            return Ok(());
        }
        if settings.replaces.is_none() && settings.action != Action::Append {
            return self.after_commit(timeline);
        }
        self.finish_plans()
    }

    /// Call it when a bounded run has committed everything. If the services are overdue, it starts them in the
    /// background, and returns what tells of their end.
    pub(crate) fn start_at_the_end(&mut self) -> Option<Arc<Notify>> {
        if self.when != When::AtTheEnd {
            return None;
        }
        self.when = When::IfOverdue;
        let background = self.start_background(permits::cores()).ok()?;
        background.work.wake();
        Some(self.background.insert(background).ran.clone())
    }

    /// Runs all pending plans now, since a file group that is in one can be neither replaced nor rewritten.
    pub(crate) fn finish_plans(&mut self) -> Result<()> {
        self.stop();
        let _lease =
            self.services.lease()?.map_err(|holder| Error::unavailable(self.services.busy(&holder).message()))?;
        let timeline = self.services.table.timeline()?;
        for plan in timeline.pending("compaction") {
            if !other_writers::is_ours(&timeline, plan)? {
                let message = format!("another program has planned {}, which must run first", timeline.describe(plan));
                let hint = "let the program that planned it finish it, or if that has stopped for good, run \
                            `anabranch compact --adopt`";
                return Err(Error::failed(message).with_hint(hint));
            }
            self.services.compact(plan)?;
        }
        Ok(())
    }

    /// Tries our pending plans again while no commits arrive. They may have failed, or found the lease of the services
    /// taken.
    pub(crate) fn retry(&mut self, timeline: &Timeline) -> Result<()> {
        let runs_now = matches!(self.when, When::Inline | When::Background);
        if !runs_now || other_writers::our_pending(timeline, "compaction", false)?.is_empty() {
            return Ok(());
        }
        self.after_commit(timeline)
    }

    pub(crate) fn after_commit(&mut self, timeline: &Timeline) -> Result<()> {
        match self.when {
            When::Inline => run_if_free(&mut self.services),
            When::Background => {
                let background = match self.background.take() {
                    Some(background) => background,
                    // The other cores are left to the writing.
                    None => self.start_background(1)?,
                };
                self.background.insert(background).work.wake();
                Ok(())
            }
            When::AtTheEnd => Ok(()),
            When::IfOverdue | When::Never => {
                if timeline.writes().next_back().is_some_and(|last| last.is_compaction() && !last.is_completed()) {
                    let table = &self.services.settings.table.name;
                    tracing::info!("table {table}: a compaction is planned; `anabranch compact` runs it");
                }
                Ok(())
            }
        }
    }

    fn start_background(&self, cores: usize) -> Result<Background> {
        let Services { table, settings, memory_bytes, .. } = &self.services;
        let mut services =
            Services { cores, memory_bytes: memory_bytes.clone(), ..Services::new(table.clone(), settings.clone(), 0) };
        let cancelled = services.cancelled.clone();
        let ran = Arc::new(Notify::new());
        let at_its_end = ran.clone();
        let work = BackgroundWork::new(move || {
            // A failure here loses nothing, so the writing goes on.
            if let Err(error) = run_if_free(&mut services)
                && services.proceed().is_ok()
            {
                let table = &services.settings.table.name;
                tracing::warn!("table {table}: upkeep failed, and is tried again later: {error}");
            }
            at_its_end.notify_one();
        })?;
        Ok(Background { work, cancelled, ran })
    }

    /// Ends background work at its next batch. An unfinished compaction keeps its plan.
    pub(crate) fn stop(&mut self) {
        if let Some(Background { work, cancelled, .. }) = self.background.take() {
            cancelled.store(true, Relaxed);
            work.stop();
        }
    }
}

impl Drop for Scheduler {
    fn drop(&mut self) {
        self.background.iter().for_each(|background| background.cancelled.store(true, Relaxed));
    }
}

fn run_if_free(services: &mut Services) -> Result<()> {
    services.proceed()?;
    if let Ok(_lease) = services.lease()? {
        for line in services.run()? {
            tracing::info!("table {}: {line}", services.settings.table.name);
        }
    }
    Ok(())
}
