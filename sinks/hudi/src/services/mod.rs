//! Table services: compaction, cleaning, archiving and rollback.
//!
//! The writer plans compactions and rolls back its own writes. Everything else runs under a lease of its own, the
//! same way in the background of a job and in `anabranch compact`.

mod archive;
mod clean;
mod command;
mod compaction;
mod history;
pub(crate) mod ownership;
pub(crate) mod rollback;
mod scheduler;
pub(crate) mod spark;
pub(crate) mod trigger;

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
};

use anabranch_api::{Error, Result};
use anabranch_storage::{Lease, Storage, join};

pub(crate) use self::scheduler::Scheduler;
use crate::{
    format::timeline::{Instant, Timeline},
    settings::Settings,
    table::Table,
    turns,
    write::open::lease_path,
};

pub(crate) struct Services {
    table: Table,
    settings: Arc<Settings>,
    memory_bytes: usize,
    /// How many file groups may be compacted at once.
    cores: usize,
    /// Whether other programs' plans are run too.
    adopts: bool,
    cancelled: Arc<AtomicBool>,
    /// The commits whose older files are known to be gone.
    cleaned: HashSet<String>,
}

impl Services {
    pub(crate) fn new(table: Table, settings: Arc<Settings>, memory_bytes: usize) -> Self {
        Self {
            table,
            settings,
            memory_bytes,
            cores: turns::cores(),
            adopts: false,
            cancelled: Arc::default(),
            cleaned: HashSet::new(),
        }
    }

    /// The inner error names the process that runs the services now.
    fn lease(&self) -> Result<Result<Lease, String>> {
        let storage = &self.table.storage;
        let what = format!("the table {}", storage.location());
        Lease::try_acquire(storage, &lease_path("services"), &what, self.settings.lease_term)
    }

    fn busy(&self, holder: &str) -> Error {
        Error::failed(format!("{holder} is compacting or cleaning {}", self.table.storage.location()))
            .with_hint("try again when it has finished")
    }

    fn proceed(&self) -> Result<()> {
        if self.cancelled.load(Relaxed) { Err(Error::unavailable("the job is stopping")) } else { Ok(()) }
    }

    /// The pending instants of one action that may be run.
    fn plans(&self, timeline: &Timeline, action: &str) -> Result<Vec<Instant>> {
        if self.adopts {
            Ok(timeline.pending(action).cloned().collect())
        } else {
            ownership::our_pending(timeline, action)
        }
    }

    /// What a killed run of the services was writing. The writer may be adding its own instants meanwhile.
    fn remove_unfinished_files(&self) -> Result<()> {
        let (storage, timeline) = (&self.table.storage, self.table.timeline()?);
        storage
            .delete_unfinished(Timeline::folder(self.table.definition.version), |name| writes_file(&timeline, name))?;
        [archive::FOLDER, crate::format::history::FOLDER]
            .into_iter()
            .try_for_each(|folder| storage.delete_unfinished(folder, |_| true))
    }

    /// The caller holds the lease. Returns a line for each thing that was done.
    fn run(&mut self) -> Result<Vec<String>> {
        self.prepare()?;
        let mut done = self.run_compactions()?;
        done.extend(self.clean_and_archive()?);
        Ok(done)
    }

    fn prepare(&self) -> Result<()> {
        self.table.check_still_writable()?;
        self.remove_unfinished_files()
    }

    fn run_compactions(&self) -> Result<Vec<String>> {
        let mut done = Vec::new();
        while let Some(plan) = self.plans(&self.table.timeline()?, "compaction")?.first() {
            let groups = self.compact(plan)?;
            done.push(format!("compacted {groups} file groups at {}", plan.time));
        }
        Ok(done)
    }

    fn clean_and_archive(&mut self) -> Result<Vec<String>> {
        let mut done = Vec::new();
        self.proceed()?;
        let mut snapshot = self.table.snapshot()?;
        if let files @ 1.. = self.clean(&mut snapshot)? {
            done.push(format!("cleaned {files} files"));
        }
        if let instants @ 1.. = self.archive(&snapshot.timeline)? {
            done.push(format!("archived {instants} instants"));
        }
        Ok(done)
    }
}

/// Whether a timeline file is one that the services write, rather than the writer.
fn writes_file(timeline: &Timeline, name: &str) -> bool {
    let time = name.split(['.', '_']).next().unwrap_or_default();
    let is_compaction = timeline.write_at(time).is_some_and(|instant| instant.is_compaction());
    name.contains(".clean") || (is_compaction && !name.ends_with(".requested"))
}

/// With the checksum file that Hadoop's local file system keeps beside it.
fn delete_data_file(storage: &Storage, path: &str) -> Result<()> {
    let (folder, name) = path.rsplit_once('/').unwrap_or(("", path));
    if storage.location().on_disk().is_some() {
        storage.delete(&join(folder, &format!(".{name}.crc")))?;
    }
    storage.delete(path)
}
