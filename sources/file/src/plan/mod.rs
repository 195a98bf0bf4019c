//! Decides, at each scan of the input, which files are to be read, under which split and from which offset.

mod checks;
mod content;
mod dms_guard;
mod identity;
mod renames;
mod task;

use std::{cell::OnceCell, collections::BTreeMap, sync::Arc};

use anabranch_api::{Cursor, Error, Position, ReadRequest, Result, Split, TableRead};
use anabranch_formats::Route;
use anabranch_storage::FileInfo;
use jiff::Timestamp;

use self::{
    checks::FullChecks,
    dms_guard::DmsGuard,
    identity::{Identity, Known, Matcher},
    renames::{Renames, Versions},
    task::READ_AGAIN,
};
pub(crate) use self::{
    content::Checksums,
    identity::splits_of,
    task::{Start, Task},
};
use crate::{
    allowance::Allowance,
    bookmark::{self, Bookmark},
    fingerprint::is_finished,
    listing::{Age, Generation, InputFile, Log, is_contradicted},
    records,
    routing::route,
    settings::Settings,
};

/// A file whose last row had no line end, with its size and time at that moment.
struct Waiting {
    log_path: Arc<str>,
    info: FileInfo,
    route: Route,
}

/// The state of one read between its scans of the input.
pub(crate) struct Planner<'a> {
    settings: &'a Settings,
    request: &'a ReadRequest,
    /// For a read that ends at a sink's position, and not with the files.
    until: Option<&'a Position>,
    /// The furthest cursors of any sink, and of this read. Records before them must be unchanged.
    furthest: Position,
    /// Of `furthest`, once a new file has needed them.
    versions: OnceCell<Versions>,
    /// The memory for the files in `furthest`.
    remembered_bytes: usize,
    /// That, with the memory for the files that were there at the last scan.
    files_bytes: usize,
    /// What this read has sent. It overrides the positions in the request.
    sent: Position,
    /// The sizes and times of the files at the last scan.
    seen: BTreeMap<Arc<str>, (u64, Timestamp)>,
    /// The files of each log as they were when it was last planned.
    planned: BTreeMap<Arc<str>, Vec<FileInfo>>,
    /// Whether the last scan has left a log for a later one.
    has_put_off: bool,
    full_checks: FullChecks,
    /// The files whose last row waits for its line end. It may be whole, so no other file of their tables may pass it.
    waiting: Vec<Waiting>,
    dms: Option<DmsGuard<'a>>,
}

impl<'a> Planner<'a> {
    pub(crate) fn new(settings: &'a Settings, request: &'a ReadRequest) -> Self {
        // A bound from `Source::end` has the offset `u64::MAX` for each file, and is not a sink's position.
        let until = request.until.as_ref().filter(|end| end.cursors.values().all(|cursor| cursor.offset < u64::MAX));
        let mut positions = request.tables.iter().map(|table| &table.furthest).chain(until);
        let mut furthest = positions.next().cloned().unwrap_or_default();
        for (split, cursor) in positions.flat_map(|position| &position.cursors) {
            furthest.advance(split, cursor);
        }
        let remembered_bytes = furthest.cursors.keys().map(|it| Allowance::for_remembered_file(&it.stream)).sum();
        let (versions, files_bytes, sent, seen, planned, has_put_off, full_checks, waiting) = Default::default();
        let dms = (settings.format.is_dms() && until.is_none()).then(|| DmsGuard::new(settings, request));
        Self {
            settings,
            request,
            until,
            furthest,
            versions,
            remembered_bytes,
            files_bytes,
            sent,
            seen,
            planned,
            has_put_off,
            full_checks,
            waiting,
            dms,
        }
    }

    /// Whether another scan would find nothing to do, as long as the files stay as they are.
    pub(crate) fn is_idle(&self) -> bool {
        !self.has_put_off && !self.full_checks.is_any_due()
    }

    pub(crate) fn files_bytes(&self) -> usize {
        self.files_bytes
    }

    pub(crate) fn note_sent(&mut self, split: &Split, cursor: &Cursor) {
        if !self.furthest.cursors.contains_key(split) {
            self.remembered_bytes += Allowance::for_remembered_file(&split.stream);
        }
        if let Some(versions) = self.versions.get_mut() {
            versions.note(&self.furthest, split, cursor);
        }
        self.sent.advance(split, cursor);
        self.furthest.advance(split, cursor);
    }

    /// Holds the other files of its tables back until this one changes or is gone.
    pub(crate) fn note_waiting(&mut self, start: &Start<'_>) {
        let log_path = start.log_path.clone();
        let info = start.file.info.clone();
        self.waiting.push(Waiting { log_path, info, route: start.route.clone() });
    }

    /// Whether a file from the last scan may be read now. If not, a later scan plans it again.
    pub(crate) fn admit(&mut self, start: &Start<'_>) -> bool {
        if self.must_wait(&start.route) {
            self.planned.remove(start.log_path);
            self.has_put_off = true;
            return false;
        }
        if let Some(guard) = &mut self.dms {
            start.route.tables().iter().for_each(|&table| guard.note(table, &start.split.stream));
        }
        true
    }

    fn must_wait(&self, route: &Route) -> bool {
        self.waiting.iter().flat_map(|waiting| waiting.route.tables()).any(|table| route.tables().contains(table))
    }

    /// Ends the wait for each file that has changed or is gone. A rotated one keeps its size and time.
    fn end_waits(&mut self, logs: &[Log]) {
        self.waiting.retain(|Waiting { log_path, info, .. }| {
            let mut files = logs.iter().filter(|log| log.path == *log_path).flat_map(|log| &log.generations);
            files.any(|Generation { file, .. }| (file.info.size, file.info.modified) == (info.size, info.modified))
        });
    }

    /// Returns the tasks for the logs as they are now, in the order in which they must be done.
    pub(crate) fn scan<'l>(&mut self, logs: &'l [Log]) -> Result<Vec<Task<'l>>> {
        let mut tasks = Vec::new();
        let renames = OnceCell::new();
        let mut is_held_up = false;
        self.end_waits(logs);
        self.has_put_off = false;
        let mut planned_before = std::mem::take(&mut self.planned);
        let mut planned = Vec::new();
        // A bounded read has only one scan, and so keeps nothing for the next.
        let is_last_scan = self.request.until.is_some();
        for log in logs {
            let files = Vec::from_iter(log.generations.iter().map(|generation| generation.file.info.clone()));
            let before = planned_before.remove(&log.path);
            let is_due = self.full_checks.is_due(&log.path);
            if before.as_ref() != Some(&files) || is_due {
                let grown = before.as_ref().filter(|_| !is_due).and_then(|before| checks::only_grown(before, &files));
                let versions = || self.versions.get_or_init(|| Versions::of(&self.furthest));
                let renames = || renames.get_or_init(|| Renames::new(logs, &self.furthest, versions()));
                let waits = !self.waiting.is_empty() && self.must_wait(&route(self.settings, &log.path)?);
                let of_log = if waits || is_held_up { None } else { self.plan(log, grown, renames)? };
                let Some(of_log) = of_log else {
                    // Later files wait for one that is still changing, to keep the order.
                    is_held_up |= !waits;
                    self.has_put_off = true;
                    planned.extend(before.map(|before| (log.path.clone(), before)));
                    continue;
                };
                self.full_checks.note_plan(&log.path, &of_log);
                tasks.extend(of_log);
            }
            planned.extend((!is_last_scan).then(|| (log.path.clone(), files)));
        }
        planned_before.keys().for_each(|gone| self.full_checks.cancel(gone));
        self.planned = BTreeMap::from_iter(planned);
        self.seen.clear();
        if is_last_scan {
            self.versions.take();
        } else {
            self.seen = files_of(logs).map(|file| (file.path.clone(), (file.info.size, file.info.modified))).collect();
        }
        self.check_memory(logs, &tasks)?;
        if let Some(guard) = &mut self.dms {
            return guard.check(tasks, logs, &self.sent);
        }
        // The rest of a renamed file is older than the file that took its name.
        tasks.sort_by_key(|task| !matches!(task, Task::Read(Start { is_renamed: true, .. })));
        Ok(tasks)
    }

    /// Refuses the tasks if the files do not fit, with those that are gone. A listing knows nothing of them.
    fn check_memory(&mut self, logs: &[Log], tasks: &[Task<'_>]) -> Result<()> {
        let allowance = self.settings.allowance;
        let known = &self.furthest.cursors;
        let new = tasks.iter().filter_map(|task| match task {
            Task::Read(start) if !known.contains_key(&start.split) => Some(&start.split.stream),
            _ => None,
        });
        let new_bytes: usize = new.clone().map(|path| Allowance::for_remembered_file(path)).sum();
        let listed_bytes: usize = files_of(logs).map(|file| Allowance::for_listed_file(&file.path)).sum();
        self.files_bytes = self.remembered_bytes + new_bytes + listed_bytes;
        let files = || format!("{} has had {} files", self.settings.path, known.len() + new.count());
        allowance.check_files(self.files_bytes, files)
    }

    /// The tasks for one log, or `None` if one of its files has to stop changing first. `grown` is the index of a file
    /// that may be taken on its samples.
    fn plan<'l, 'r, 'k: 'r>(
        &self,
        log: &'l Log,
        grown: Option<usize>,
        renames: impl Fn() -> &'r Renames<'k>,
    ) -> Result<Option<Vec<Task<'l>>>> {
        let route = route(self.settings, &log.path)?;
        let checksums = Checksums::new(self.settings, &route, &log.columns);
        let route = route.narrowed(|id| self.request.tables.iter().any(|table| table.id == id));
        if route.tables().is_empty() {
            return Ok(Some(Vec::new()));
        }
        let matcher = Matcher::new(log, &self.furthest);
        for (Generation { file, .. }, identity) in log.generations.iter().zip(&matcher.identities) {
            if identity.is_none() && file.info.size > 0 && !self.is_settled(file) && !self.may_grow(file)? {
                return Ok(None);
            }
        }
        let identities = matcher.finish(&checksums, grown)?;
        let is_read = |identity: &Identity<'_>| matches!(identity, Identity::Read(_) | Identity::Grown(_));
        let first_read = identities.iter().position(is_read);
        let last_read = identities.iter().rposition(is_read);
        let mut tasks = Vec::new();
        let mut next_of_log = self.next_split(&log.path);
        let has_current = log.generations.iter().any(|generation| generation.age == Age::Current);
        let mut new_files: Vec<&Generation> = Vec::new();
        for (index, (generation, identity)) in log.generations.iter().zip(identities).enumerate() {
            let file = &generation.file;
            let is_late = last_read > Some(index);
            let continues_log = first_read.is_some_and(|first| first < index) && !is_late;
            let (split, renamed_from) = match identity {
                // An empty file is skipped. It is more likely a failed export than an empty table, and a load that
                // overwrites would empty the table.
                _ if file.info.size == 0 => {
                    if self.request.until.is_some() && generation.age == Age::Current {
                        tracing::warn!("{} is empty", file.path);
                    }
                    continue;
                }
                Identity::Read((split, _)) | Identity::Grown((split, _)) => (split.clone(), None),
                // A file that was corrected in place still counts as the one that the sink has read.
                _ if self.until.is_some() && log.generations.len() == 1 && next_of_log.partition == 1 => {
                    (Split { stream: log.path.clone(), partition: 0 }, None)
                }
                _ if self.until.is_some() => continue,
                Identity::Cut((split, _)) => {
                    let cause = format!("the last row of {} was loaded before all of it was written", file.path);
                    let error = Error::failed(cause).with_hint(READ_AGAIN);
                    return Ok(Some(vec![Task::Stop { split: split.clone(), route, error: error.into() }]));
                }
                Identity::Copy => continue,
                Identity::Shorter if !self.is_settled(file) => return Ok(None),
                _ if !generation.is_named && !continues_log => continue,
                _ if !generation.is_named && self.may_be_export(log, file) => {
                    let mut newer = log.generations[index + 1..].iter().filter(|it| it.age == Age::Current);
                    let is_copy = newer.next().map(|current| checksums.is_start_of(file, &current.file)).transpose()?;
                    if self.settings.format.is_csv() || is_copy == Some(true) {
                        continue;
                    }
                    return Ok(Some(vec![Task::Stop {
                        split: next_of_log,
                        route,
                        error: unclear_file(log, file).into(),
                    }]));
                }
                Identity::Shorter | Identity::New => {
                    let renamed_from = renames().find(log, file, &checksums)?;
                    let is_dated = matches!(generation.age, Age::Dated(_));
                    // Dated files of plain rows may as well be exports that build on an undated one.
                    if is_late && renamed_from.is_none() && (!is_dated || self.settings.decoding.format.has_events()) {
                        return Ok(Some(vec![Task::Stop {
                            split: next_of_log,
                            route,
                            error: late_file(log, file).into(),
                        }]));
                    }
                    if has_current && renamed_from.is_none() {
                        if let Some(earlier) = new_files.iter().find(|earlier| is_contradicted(earlier, generation)) {
                            let error = unclear_order(&earlier.file, file);
                            return Ok(Some(vec![Task::Stop { split: next_of_log, route, error: error.into() }]));
                        }
                        new_files.push(generation);
                    }
                    // Splits under the log's name are for files that once had that name. An increment to a base file
                    // never had it, so it gets a split under its own name.
                    let follows_base = index > 0 && log.generations[0].age == Age::Current;
                    let has_own_name = is_dated || is_late || follows_base;
                    let split = if has_own_name { self.next_split(&file.path) } else { next_of_log.clone() };
                    next_of_log.partition += u32::from(split == next_of_log);
                    (split, renamed_from)
                }
            };
            let mut start = self.start(file, log, split, &route, renamed_from)?;
            if let Some(start) = &mut start {
                start.bookmark = bookmark_for(start, identity)?;
            }
            if let Some(start) = &start
                && matches!(identity, Identity::Shorter | Identity::New)
                && start.split.partition > 0
                && start.offset == 0
                && first_read.is_none()
            {
                tracing::info!("{} is new under its name, so it is read from its start", file.path);
            }
            tasks.extend(start.map(Task::Read));
        }
        Ok(Some(tasks))
    }

    /// `None` if the file holds nothing new for the tables of `route`.
    fn start<'l>(
        &self,
        file: &'l InputFile,
        log: &'l Log,
        split: Split,
        route: &Route,
        renamed_from: Option<Known<'_>>,
    ) -> Result<Option<Start<'l>>> {
        let tables = || self.request.tables.iter().filter(|table| route.tables().contains(&table.id));
        let sent = self.sent.cursors.get(&split);
        let needed = Vec::from_iter(tables().map(|table| sent.or(table.from.cursors.get(&split))));
        // A file that has now been checked is opened once more, so that its cursor says so.
        let is_done = |cursor: &Cursor| is_finished(cursor, &file.info) && !bookmark::is_unchecked(cursor);
        if needed.iter().all(|cursor| cursor.is_some_and(is_done)) {
            return Ok(None);
        }
        let mut offset = needed.iter().map(|cursor| cursor.map_or(0, |cursor| cursor.offset)).min().unwrap_or(0);
        if let Some((old, cursor)) = renamed_from {
            if tables().any(|table: &TableRead| table.from.offset(old) != table.furthest.offset(old)) {
                let cause = format!("{} was renamed to {} while a sink was behind in it", old.stream, file.path);
                return Err(Error::failed(cause).with_hint("give it its old name back until every sink has read it"));
            }
            tracing::info!("{} was read as {}, so only what is new in it is read", file.path, old.stream);
            offset = cursor.offset;
        }
        let limit = self.until.map_or(u64::MAX, |until| until.offset(&split).unwrap_or(0));
        Ok(Some(Start {
            file,
            columns: &log.columns,
            log_path: &log.path,
            split,
            route: route.clone(),
            offset,
            bookmark: None,
            limit,
            is_renamed: renamed_from.is_some(),
        }))
    }

    /// Whether a file may be a separate export and not a rotation: it is named like `t-20240301.csv` beside `t.csv`,
    /// and holds plain rows.
    fn may_be_export(&self, log: &Log, file: &InputFile) -> bool {
        let log_name = log.path.rsplit('/').next().unwrap_or_default();
        let is_log = self.settings.decoding.format.has_events() || log_name.ends_with(".log");
        !is_log && !file.info.name.starts_with(log_name)
    }

    /// The split for the next file that is read under this name.
    fn next_split(&self, stream: &Arc<str>) -> Split {
        let newest = splits_of(&self.furthest, stream).next_back();
        Split { stream: stream.clone(), partition: newest.map_or(0, |(split, _)| split.partition + 1) }
    }

    fn is_settled(&self, file: &InputFile) -> bool {
        self.request.until.is_some() || self.seen.get(&file.path) == Some(&(file.info.size, file.info.modified))
    }

    /// Only JSON lines are read while they change.
    fn may_grow(&self, file: &InputFile) -> Result<bool> {
        Ok(self.settings.format.is_json() && records::starts_with_object(file)?)
    }
}

fn files_of(logs: &[Log]) -> impl Iterator<Item = &InputFile> {
    logs.iter().flat_map(|log| &log.generations).map(|generation| &generation.file)
}

/// The bookmark of a file that has been read before, if every sink is past it.
fn bookmark_for(start: &Start<'_>, identity: Identity<'_>) -> Result<Option<Bookmark>> {
    let (Identity::Read((_, cursor)) | Identity::Grown((_, cursor))) = identity else { return Ok(None) };
    let Some(bookmark) = Bookmark::in_cursor(cursor).filter(|bookmark| bookmark.line < start.offset) else {
        return Ok(None);
    };
    let is_unchecked = matches!(identity, Identity::Grown(_));
    Ok((is_unchecked || bookmark.fits(start.file)?).then_some(Bookmark { is_unchecked, ..bookmark }))
}

fn unclear_file(log: &Log, file: &InputFile) -> Error {
    let path = &file.path;
    let log = &log.path;
    Error::failed(format!("{path} may have been rotated out of {log}, but `source.path` does not name it")).with_hint(
        format!("to load it, put its date or number after the extension, as in {log}-20240301; otherwise move it away"),
    )
}

fn unclear_order(first: &InputFile, second: &InputFile) -> Error {
    Error::failed(format!("{} comes before {} by its name, but was written after it", first.path, second.path)).with_hint(
        "if the names are right, give the files one time with `touch`; otherwise name them in order, as `part-1`, `part-2`",
    )
}

fn late_file(log: &Log, file: &InputFile) -> Error {
    let cause = format!("{} was rotated out of {}, but newer records have been loaded before it", file.path, log.path);
    Error::failed(cause).with_hint(format!("move it away to go on without it; to load it, {READ_AGAIN}"))
}
