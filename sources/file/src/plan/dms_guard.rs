//! Stops a table before DMS's files would be applied in an order that gives wrong rows.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anabranch_api::{Error, Position, ReadRequest, Result, Split, TableId, TableSpec};
use anabranch_formats::Route;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};

use super::{
    identity::splits_of,
    task::{READ_AGAIN, Start, Task},
};
use crate::{
    dms::{Kind, order, route, source_table, table_folder, time_text},
    fingerprint,
    listing::{InputFile, Log},
    records,
    settings::Settings,
};

/// DMS holds a table's changes back until its load has ended. This much is allowed for a bucket that is a replica.
const LOAD_DELAY: SignedDuration = SignedDuration::from_hours(1);
/// A file that was written more than this after the time in its name is a copy, so its modification time means nothing.
const WRITE_DELAY: SignedDuration = SignedDuration::from_hours(24);
/// The precision with which a cursor stores its file's time.
const TIME_PRECISION: SignedDuration = SignedDuration::from_micros(1);

pub(super) struct DmsGuard<'a> {
    settings: &'a Settings,
    request: &'a ReadRequest,
    /// The last file of changes that each table has been given. The flag is true for files that mix tables.
    latest: BTreeMap<(TableId, bool), Arc<str>>,
    /// The folders that feed no table, so that each is logged only once.
    strays: BTreeSet<String>,
}

impl<'a> DmsGuard<'a> {
    pub(super) fn new(settings: &'a Settings, request: &'a ReadRequest) -> Self {
        let mut guard = Self { settings, request, latest: BTreeMap::new(), strays: BTreeSet::new() };
        for table in &request.tables {
            for (split, _) in table.furthest.cursors.iter().filter(|(_, cursor)| cursor.offset > 0) {
                guard.note(table.id, &split.stream);
            }
        }
        guard
    }

    /// Notes that `table` is given this file.
    pub(super) fn note(&mut self, table: TableId, path: &Arc<str>) {
        let kind = Kind::of(path);
        if kind != Kind::Load {
            let latest = self.latest.entry((table, kind == Kind::Mixed)).or_insert_with(|| path.clone());
            if order(latest, path).is_lt() {
                *latest = path.clone();
            }
        }
    }

    /// Puts the stops in front of `tasks`, and takes their tables out of the reads. `sent` is what this read has sent.
    pub(super) fn check<'l>(&mut self, tasks: Vec<Task<'l>>, logs: &[Log], sent: &Position) -> Result<Vec<Task<'l>>> {
        let mut stops = self.check_folders(logs)?;
        stops.extend(self.emptied_loads(logs, sent));
        for task in &tasks {
            let Task::Read(start) = task else { continue };
            for &table in start.route.tables() {
                if !stops.contains_key(&table) {
                    stops.extend(self.check_order(start, table, logs, sent)?.map(|error| (table, error)));
                }
            }
        }
        let split = Split { stream: self.settings.path.to_string().into(), partition: 0 };
        let stop = |(&table, error): (&TableId, &Error)| Task::Stop {
            split: split.clone(),
            route: Route::All([table].into()),
            error: error.clone().into(),
        };
        let mut checked = Vec::from_iter(stops.iter().map(stop));
        for mut task in tasks {
            if let Task::Read(start) = &mut task {
                start.route = start.route.narrowed(|table| !stops.contains_key(&table));
                if start.route.tables().is_empty() {
                    continue;
                }
            }
            checked.push(task);
        }
        Ok(checked)
    }

    /// Stops a table that matches two folders, or one only in another letter case. A bounded read fails if no folder
    /// feeds a table.
    fn check_folders(&mut self, logs: &[Log]) -> Result<BTreeMap<TableId, Error>> {
        let mut stops = BTreeMap::new();
        let mut folders = BTreeMap::new();
        let of_one_table = logs.iter().map(|log| &log.path).filter(|path| Kind::of(path) != Kind::Mixed);
        let examples: BTreeMap<_, _> = of_one_table.map(|path| (table_folder(path), path)).collect();
        for (&folder, path) in &examples {
            let route = route(self.settings, path);
            if route.tables().is_empty() && self.strays.insert(folder.to_owned()) {
                tracing::warn!("passing over {folder}, since no table is named `{}`", source_table(path));
            }
            for &table in route.tables() {
                if let Some(other) = folders.insert(table, folder) {
                    let cause =
                        format!("both {other} and {folder} match the table `{}`", self.settings.tables[table].name);
                    let hint = "say which with the table's `from`, as `schema.table`, or with `source.path`";
                    stops.insert(table, Error::failed(cause).with_hint(hint));
                }
            }
        }
        for read in self.request.tables.iter().filter(|read| !folders.contains_key(&read.id)) {
            let spec = &self.settings.tables[read.id];
            let in_lower_case = TableSpec { from: spec.from.to_lowercase(), ..TableSpec::clone(spec) };
            let strays = examples.iter().filter(|(folder, _)| self.strays.contains(**folder));
            let mut names = strays.map(|(_, path)| source_table(path)).filter(|name| !spec.leaves_out(name));
            if let Some(name) = names.find(|name| in_lower_case.is_fed_by(&name.to_lowercase())) {
                let cause =
                    format!("the folder of `{name}` matches the table `{}` only in another letter case", spec.name);
                stops.insert(read.id, Error::failed(cause).with_hint(format!("set `from: {name}` on the table")));
            }
        }
        match examples.values().next().filter(|_| folders.is_empty() && self.request.until.is_some()) {
            Some(path) => Err(Error::failed(format!("no folder in {} feeds a table", self.settings.path))
                .with_hint(format!("give a table its folder, as with `from: {}`", source_table(path)))),
            None => Ok(stops),
        }
    }

    /// Stops the tables whose full load was replaced by an empty file. Such a file is never read, so
    /// [`Self::check_order`] does not see it.
    fn emptied_loads(&self, logs: &[Log], sent: &Position) -> Vec<(TableId, Error)> {
        let mut stops = Vec::new();
        let files = logs.iter().flat_map(Log::named_files);
        for file in files.filter(|file| file.info.size == 0 && Kind::of(&file.path) == Kind::Load) {
            let route = route(self.settings, &file.path);
            let is_in = |read: &Position| splits_of(read, &file.path).next().is_some();
            let tables = self.request.tables.iter().filter(|read| route.tables().contains(&read.id));
            stops.extend(
                tables.filter(|read| is_in(&read.furthest) || is_in(sent)).map(|read| (read.id, loaded_anew(file))),
            );
        }
        stops
    }

    fn check_order(&self, start: &Start<'_>, table: TableId, logs: &[Log], sent: &Position) -> Result<Option<Error>> {
        let file = start.file;
        let kind = Kind::of(&start.file.path);
        let Some(read) = self.request.tables.iter().find(|read| read.id == table) else { return Ok(None) };
        let cursor = sent.cursors.get(&start.split).or(read.furthest.cursors.get(&start.split));
        let is_rewritten = cursor
            .and_then(fingerprint::time_in)
            .is_some_and(|time| file.info.modified.duration_since(time) >= TIME_PRECISION);
        if kind == Kind::Load
            && is_rewritten
            && let Some(gone) = gone_beside(file, [&read.furthest, sent], logs)
        {
            let cause = format!("{} was written again and {gone} is gone, so the table was loaded anew", file.path);
            let hint = format!("if it was only copied or touched, move it away; otherwise, {}", after_reload());
            return Ok(Some(Error::failed(cause).with_hint(hint)));
        }
        let is_known = cursor.is_some_and(|cursor| fingerprint::size_in(cursor).is_none_or(|it| it == file.info.size));
        if is_known || start.is_renamed {
            return Ok(None);
        }
        if kind == Kind::Load && start.split.partition > 0 {
            return Ok(Some(loaded_anew(file)));
        }
        let later = |is_mixed| self.latest.get(&(table, is_mixed)).filter(|latest| order(&file.path, latest).is_lt());
        let mut passed = later(false).cloned();
        if let (None, Some(latest)) = (&passed, later(true)) {
            // Other tables' changes flow while this one is still being loaded.
            passed = if kind == Kind::Load { self.mixed_file_of(table, latest, logs)? } else { Some(latest.clone()) };
        }
        if let Some(passed) = passed {
            let cause = format!("{} belongs before {passed}, which has been applied already", file.path);
            return Ok(Some(Error::failed(cause).with_hint(after_reload())));
        }
        let is_own =
            |log: &&Log| Kind::of(&log.path) == Kind::Changes && table_folder(&log.path) == table_folder(&file.path);
        let changes = logs.iter().filter(|log| kind == Kind::Load && is_own(log));
        Ok(changes.flat_map(Log::named_files).rfind(|changes| predates(changes, file)).map(|stale| {
            Error::failed(format!("{} was written before {}, so it belongs to an earlier load", stale.path, file.path))
                .with_hint("move it and the older files of changes away")
        }))
    }

    /// The first mixed file up to `latest` that holds a change to `table`.
    fn mixed_file_of(&self, table: TableId, latest: &str, logs: &[Log]) -> Result<Option<Arc<str>>> {
        let is_applied = |log: &&Log| Kind::of(&log.path) == Kind::Mixed && order(&log.path, latest).is_le();
        for file in logs.iter().filter(is_applied).flat_map(Log::named_files) {
            if records::has_changes_to(file, self.settings, table)? {
                return Ok(Some(file.path.clone()));
            }
        }
        Ok(None)
    }
}

fn after_reload() -> String {
    format!("once DMS has finished and any files of an earlier load are gone, {READ_AGAIN}")
}

fn loaded_anew(load: &InputFile) -> Error {
    Error::failed(format!("{} has changed, so the table was loaded anew and may have lost rows", load.path))
        .with_hint(after_reload())
}

/// A file of the same table's folder that has been read, and is not there any more.
fn gone_beside<'p>(file: &InputFile, read: [&'p Position; 2], logs: &[Log]) -> Option<&'p str> {
    let present = BTreeSet::from_iter(logs.iter().map(|log| &*log.path));
    let mut paths = read
        .into_iter()
        .flat_map(|position| &position.cursors)
        .filter(|(_, cursor)| cursor.offset > 0)
        .map(|(split, _)| &*split.stream);
    paths.find(|path| {
        Kind::of(path) != Kind::Mixed && table_folder(path) == table_folder(&file.path) && !present.contains(path)
    })
}

fn predates(changes: &InputFile, load: &InputFile) -> bool {
    let written = changes.info.modified;
    let is_original = named_time(&changes.path).is_some_and(|named| written.duration_since(named).abs() < WRITE_DELAY);
    is_original && load.info.modified.duration_since(written) > LOAD_DELAY
}

fn named_time(path: &str) -> Option<Timestamp> {
    let text = time_text(path).get(.."20240301-101500".len())?;
    Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d-%H%M%S", text).ok()?).ok()
}
