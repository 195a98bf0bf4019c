//! The thread that reads files and sends on what is new in them.

mod complete;
mod own_column;
mod parquet;
mod text;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anabranch_api::{Error, Event, Hazard, Position, ReadRequest, Result, Split, TableRead, TableSpec};
use anabranch_formats::{Dispatcher, Feeder, Route};

use self::{complete::Completer, own_column::OwnColumn};
use crate::{
    listing::{self, Log},
    plan::{Planner, Start, Task},
    source::{FileSource, key_in_file},
    time_units::TimeUnits,
};

const CLOSE_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Loader<'a> {
    source: &'a FileSource,
    request: &'a Arc<ReadRequest>,
    feeder: &'a Feeder,
    planner: Planner<'a>,
    /// Of a bounded read: the bytes of the files that are done, and of all.
    bytes: (u64, u64),
    /// The files that have been warned of for ending within a record.
    unended: BTreeSet<Split>,
    /// For the files whose folders give a part of a key, by the columns of that part.
    dispatchers: BTreeMap<Vec<String>, Arc<Dispatcher>>,
    time_units: TimeUnits,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(source: &'a FileSource, request: &'a Arc<ReadRequest>, feeder: &'a Feeder) -> Self {
        let planner = Planner::new(&source.settings, request);
        let (bytes, unended, dispatchers, time_units) = Default::default();
        Self { source, request, feeder, planner, bytes, unended, dispatchers, time_units }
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
                Task::Read(start) if !self.planner.admit(start) => {}
                Task::Read(start) if self.source.settings.format.is_parquet() => self.load_parquet(start)?,
                // Each table has columns of its own, which a file without a header does not name.
                Task::Read(start) if self.source.settings.format.is_dms() => {
                    for &table in start.route.tables() {
                        self.load_text(&Start { route: Route::All([table].into()), ..start.clone() }, false)?;
                    }
                }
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

    /// The requested tables of a file, each with the key that its records must hold.
    fn tables<'t>(&self, start: &'t Start<'t>) -> impl Iterator<Item = (&'a TableRead, TableSpec)> + use<'a, 't> {
        let request: &'a ReadRequest = self.request;
        request.tables.iter().filter(|read| start.route.tables().contains(&read.id)).map(move |read| {
            let table = &request.specs[read.id];
            let key = if read.needs_key { key_in_file(table, start.columns) } else { Vec::new() };
            (read, TableSpec { key, ..TableSpec::clone(table) })
        })
    }

    /// `own` is asked for each column of the file's folders.
    fn completer(&self, start: &Start<'_>, deletes: Vec<u64>, own: impl Fn(&str) -> OwnColumn) -> Completer {
        let columns = start.columns.iter().map(|column| (column.clone(), own(&column.name))).collect();
        Completer { request: self.request.clone(), settings: self.source.settings.clone(), columns, deletes }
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
