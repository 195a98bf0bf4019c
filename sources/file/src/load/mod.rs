//! The thread that reads files and sends on what is new in them.

mod parquet;
mod text;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_core::{Error, Event, Hazard, Position, ReadRequest, Result, Split, TableRead, TableSpec};
use anabranch_formats::{Feeder, Route};

use crate::{
    listing::{self, Log},
    plan::{Planner, Task},
    source::{FileSource, key_in_file},
};

const CLOSE_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Loader<'a> {
    source: &'a FileSource,
    request: &'a ReadRequest,
    feeder: &'a Feeder,
    planner: Planner<'a>,
    /// Of a bounded read: the bytes of the files that are done, and of all.
    bytes: (u64, u64),
    /// The files that have been warned of for ending within a record.
    unended: BTreeSet<Split>,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a FileSource, request: &'a ReadRequest, feeder: &'a Feeder) -> Self {
        let planner = Planner::new(&source.settings, request);
        Self { source, request, feeder, planner, bytes: (0, 0), unended: BTreeSet::new() }
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let settings = &self.source.settings;
        if let Some(until) = &self.request.until {
            let mut logs = listing::list(settings)?.ok_or_else(|| listing::missing(&settings.path))?;
            let streams: BTreeSet<_> = until.cursors.keys().map(|split| &split.stream).collect();
            logs.retain(|log| log.streams().iter().any(|stream| streams.contains(stream)));
            return self.load_all(&logs);
        }
        while !self.feeder.is_closed() {
            // A file is absent for a moment while it is rotated.
            self.load_all(&listing::list(settings)?.unwrap_or_default())?;
            let looked = Instant::now();
            while !self.feeder.is_closed() && looked.elapsed() < settings.monitor_interval {
                std::thread::sleep(CLOSE_CHECK.min(settings.monitor_interval));
            }
        }
        Ok(())
    }

    fn load_all(&mut self, logs: &[Log]) -> Result<()> {
        let tasks = self.planner.look(logs)?;
        let size = |task: &Task<'_>| if let Task::Read(start) = task { start.file.info.size } else { 0 };
        self.bytes = (0, tasks.iter().map(size).sum());
        for (index, task) in tasks.iter().enumerate().take_while(|_| !self.feeder.is_closed()) {
            match task {
                Task::Read(start) if self.source.settings.format.is_parquet() => self.load_parquet(start)?,
                Task::Read(start) => self.load_text(start, index + 1 == tasks.len())?,
                Task::Stop { split, route, error } => {
                    for &table in route.tables() {
                        let hazard = Arc::new(Stop(error.clone()));
                        self.feeder.send_decoded(Event::of_hazard(table, split.clone(), hazard), None);
                    }
                }
            }
            self.bytes.0 += size(task);
        }
        Ok(())
    }

    fn fraction_done(&self, bytes_of_this_file: u64) -> Option<f64> {
        self.request.until.as_ref().map(|_| (self.bytes.0 + bytes_of_this_file) as f64 / self.bytes.1.max(1) as f64)
    }

    /// The requested tables of a route, each with the key that its records must hold.
    fn tables<'t>(&'t self, route: &'t Route) -> impl Iterator<Item = (&'t TableRead, TableSpec)> {
        self.request.tables.iter().filter(|read| route.tables().contains(&read.id)).map(|read| {
            let table = &self.request.specs[read.id];
            (
                read,
                TableSpec { key: key_in_file(table).filter(|_| read.needs_key).collect(), ..TableSpec::clone(table) },
            )
        })
    }
}

/// Stops a table in every sink of this read. The job's other tables go on.
#[derive(Debug)]
struct Stop(Error);

impl Hazard for Stop {
    fn harm(&self, _: &Position) -> Option<Error> {
        Some(self.0.clone())
    }
}
