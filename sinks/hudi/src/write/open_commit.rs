//! An instant that has begun, and the files that it must take back if it is rolled back under its writer.

use anabranch_api::{Error, Result};

use super::{history::MovedKeys, markers};
use crate::table::Table;

pub(super) struct OpenCommit {
    pub(super) instant: String,
    pub(super) moved: MovedKeys,
    marker_files: u32,
    tasks: usize,
    /// The files that are being written. Beside other workers, all of the commit's.
    announced: Vec<String>,
    /// Beside other workers: the timeline file that one of them removes when it rolls the commit back.
    inflight: Option<String>,
}

impl OpenCommit {
    pub(super) fn new(instant: String, inflight: Option<String>) -> Self {
        Self { instant, moved: MovedKeys::default(), marker_files: 0, tasks: 0, announced: Vec::new(), inflight }
    }

    /// To be called before the files are written.
    pub(super) fn announce(&mut self, table: &Table, paths: Vec<String>) -> Result<()> {
        if !paths.is_empty() {
            markers::write(&table.storage, table.definition.version, &self.instant, self.marker_files, &paths)?;
            self.marker_files += 1;
        }
        self.announced.retain(|_| self.inflight.is_some());
        self.announced.extend(paths);
        // A rollback that has ended has not seen these markers.
        if self.inflight.is_some() { self.confirm(table) } else { Ok(()) }
    }

    /// To be called after them, whatever came of it. If the lease ran out meanwhile, a successor may have rolled the
    /// instant back before they arrived, and readers take the files of an unknown, old instant for committed.
    pub(super) fn confirm(&self, table: &Table) -> Result<()> {
        let lapse = match &self.inflight {
            Some(inflight) if table.storage.head(inflight)?.is_some() => None,
            Some(_) => Some(Error::unavailable("another worker has taken over its partitions")),
            None => table.storage.check_lease().err(),
        };
        lapse.map_or(Ok(()), |lapse| self.take_back(table).and(Err(lapse)))
    }

    pub(super) fn take_back(&self, table: &Table) -> Result<()> {
        self.announced.iter().try_for_each(|path| table.storage.take_back(path))
    }

    /// Reserves task numbers, and returns the first.
    pub(super) fn count_tasks(&mut self, tasks: usize) -> usize {
        self.tasks += tasks;
        self.tasks - tasks
    }
}
