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

use anabranch_api::{Error, ReadRequest, Result, Split, TableRead, TableSpec};
use anabranch_formats::{Dispatcher, Feeder, Route};

use self::{complete::Completer, own_column::OwnColumn};
use crate::{
    folder_columns::key_in_file,
    listing::{self, Log, Watch},
    opened::OpenedFiles,
    plan::{Planner, Start, Task},
    settings::Settings,
    time_units::TimeUnits,
};

const CLOSE_CHECK: Duration = Duration::from_millis(100);

pub(crate) struct Loader<'a> {
    settings: &'a Arc<Settings>,
    opened: &'a OpenedFiles,
    request: &'a Arc<ReadRequest>,
    feeder: &'a Feeder,
    planner: Planner<'a>,
    /// For the progress of a bounded read: the bytes of the files that are done, and of all files.
    bytes: (u64, u64),
    /// The files that end within a record, so that each is logged only once.
    unended: BTreeSet<Split>,
    /// Decoders for files whose folders give a part of the key, by the names of those key columns.
    dispatchers: BTreeMap<Vec<String>, Arc<Dispatcher>>,
    time_units: TimeUnits,
}

impl<'a> Loader<'a> {
    pub(crate) fn new(
        settings: &'a Arc<Settings>,
        opened: &'a OpenedFiles,
        request: &'a Arc<ReadRequest>,
        feeder: &'a Feeder,
    ) -> Self {
        let planner = Planner::new(settings, request);
        let (bytes, unended, dispatchers, time_units) = Default::default();
        Self { settings, opened, request, feeder, planner, bytes, unended, dispatchers, time_units }
    }

    pub(crate) fn run(mut self) -> Result<()> {
        let settings = self.settings;
        if let Some(until) = &self.request.until {
            let mut logs = listing::list(settings)?.ok_or_else(|| listing::missing(&settings.path))?;
            let streams: BTreeSet<_> = until.cursors.keys().map(|split| &split.stream).collect();
            logs.retain(|log| log.streams().iter().any(|stream| streams.contains(stream)));
            drop(streams);
            return self.load_all(&logs);
        }
        while !self.feeder.is_closed() {
            // A file is absent for a moment while it is rotated.
            let (logs, watch) = listing::list_and_watch(settings)?;
            self.load_all(&logs)?;
            drop(logs);
            self.pause();
            while !self.feeder.is_closed() && self.planner.is_idle() && watch.as_ref().is_some_and(Watch::is_quiet) {
                self.pause();
            }
        }
        Ok(())
    }

    fn pause(&self) {
        let interval = self.settings.monitor_interval;
        let began = Instant::now();
        while !self.feeder.is_closed() && began.elapsed() < interval {
            std::thread::sleep(CLOSE_CHECK.min(interval));
        }
    }

    fn load_all(&mut self, logs: &[Log]) -> Result<()> {
        let tasks = self.planner.scan(logs)?;
        let size = |task: &Task<'_>| if let Task::Read(start) = task { start.file.info.size } else { 0 };
        self.bytes = (0, tasks.iter().map(size).sum());
        for (index, task) in tasks.iter().enumerate().take_while(|_| !self.feeder.is_closed()) {
            match task {
                Task::Read(start) if !self.planner.admit(start) => {}
                Task::Read(start) if self.settings.format.is_parquet() => self.load_parquet(start)?,
                // Each table has columns of its own, which a file without a header does not name.
                Task::Read(start) if self.settings.format.is_dms() => {
                    for &table in start.route.tables() {
                        self.load_text(&Start { route: Route::All([table].into()), ..start.clone() }, false)?;
                    }
                }
                Task::Read(start) => self.load_text(start, index + 1 == tasks.len())?,
                Task::Stop { split, route, error } => {
                    route.tables().iter().for_each(|&table| self.feeder.send_hazard(table, split, Error::clone(error)));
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

    /// `own` tells, for each column of the file's folders, which records have that column themselves.
    fn completer(&self, start: &Start<'_>, deletes: Vec<u64>, own: impl Fn(&str) -> OwnColumn) -> Completer {
        let columns = start.columns.iter().map(|column| (column.clone(), own(&column.name))).collect();
        Completer { request: self.request.clone(), settings: self.settings.clone(), columns, deletes }
    }
}
