//! Runs a table's compactions, cleaning and archiving with the sink's settings.
//!
//! They run under a lease of their own, the same way in the background of a job and in `anabranch compact`.

pub(crate) mod scheduler;

use std::sync::{
    Arc,
    atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed},
};

use anabranch_api::{Error, Result};
use anabranch_client_hudi::{
    format::timeline::Instant,
    services::{
        self, archive,
        clean::{Cleaner, Horizon},
        compaction::{self, CompactionOptions},
    },
    table::Table,
    transaction::other_writers,
};
use anabranch_storage::Lease;

use crate::{lease::lease_path, permits, settings::Settings, table::deleted_rows};

pub(crate) struct Services {
    table: Table,
    settings: Arc<Settings>,
    /// Shared with the copy that runs in the background, since it shrinks when the job finds more tables.
    memory_bytes: Arc<AtomicUsize>,
    /// How many file groups may be compacted at once.
    cores: usize,
    /// Whether other programs' plans are run too.
    pub(crate) adopts: bool,
    cancelled: Arc<AtomicBool>,
    cleaner: Cleaner,
}

impl Services {
    pub(crate) fn new(table: Table, settings: Arc<Settings>, memory_bytes: usize) -> Self {
        Self {
            table,
            settings,
            memory_bytes: Arc::new(memory_bytes.into()),
            cores: permits::cores(),
            adopts: false,
            cancelled: Arc::default(),
            cleaner: Cleaner::default(),
        }
    }

    /// Takes the lease of the table services. The inner error names the process that holds it.
    pub(crate) fn lease(&self) -> Result<Result<Lease, String>> {
        let storage = &self.table.storage;
        let what = format!("the table {}", storage.location());
        Lease::try_acquire(storage, &lease_path("services"), &what, self.settings.lease_term)
    }

    pub(crate) fn busy(&self, holder: &str) -> Error {
        Error::failed(format!("{holder} is compacting or cleaning {}", self.table.storage.location()))
            .with_hint("try again when it has finished")
    }

    fn proceed(&self) -> Result<()> {
        check_not_cancelled(&self.cancelled)
    }

    /// The caller holds the lease. Returns a line for each thing that was done.
    fn run(&mut self) -> Result<Vec<String>> {
        services::prepare(&self.table)?;
        let mut done = self.run_compactions()?;
        done.extend(self.clean_and_archive()?);
        Ok(done)
    }

    pub(crate) fn run_compactions(&self) -> Result<Vec<String>> {
        let mut done = Vec::new();
        while let Some(plan) = other_writers::our_pending(&self.table.timeline()?, "compaction", self.adopts)?.first() {
            let groups = self.compact(plan)?;
            done.push(format!("compacted {groups} file groups at {}", plan.time));
        }
        Ok(done)
    }

    fn compact(&self, plan: &Instant) -> Result<usize> {
        let codec = self.settings.config.codec;
        let options = CompactionOptions { codec, memory_bytes: self.memory_bytes.load(Relaxed), max_tasks: self.cores };
        compaction::run(&self.table, plan, options, &|| self.proceed())
    }

    pub(crate) fn clean_and_archive(&mut self) -> Result<Vec<String>> {
        let retention = self.settings.retention();
        let proceed = || check_not_cancelled(&self.cancelled);
        proceed()?;
        let mut done = Vec::new();
        let mut snapshot = self.table.snapshot()?;
        if let files @ 1.. = self.cleaner.run(&self.table, &mut snapshot, retention, self.adopts, &proceed)? {
            done.push(format!("cleaned {files} files"));
        }
        let timeline = &snapshot.timeline;
        // These files go after the slices, or an older version of a row would pass for its last.
        if let Some(horizon) =
            Horizon::of(timeline, retention.commits_retained).filter(|_| timeline.savepoints().next().is_none())
        {
            deleted_rows::remove(&self.table.storage, |instant| horizon.has_passed(instant))?;
        }
        if let instants @ 1.. = archive::run(&self.table, timeline, retention, &self.settings.trigger)? {
            done.push(format!("archived {instants} instants"));
        }
        Ok(done)
    }
}

fn check_not_cancelled(cancelled: &AtomicBool) -> Result<()> {
    if cancelled.load(Relaxed) { Err(Error::unavailable("the job is stopping")) } else { Ok(()) }
}
