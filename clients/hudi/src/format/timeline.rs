//! The active timeline: which actions were begun, and which of them completed.

use std::collections::BTreeMap;

use anabranch_api::{Error, Result};
use anabranch_storage::{Storage, join};
use bytes::Bytes;
use jiff::{SignedDuration, Timestamp, civil::DateTime, tz::Offset};

use crate::clock;

const MAX_LISTINGS: usize = 20;
/// Java's writers make instants in their own time zone, which is at most 14 hours ahead.
const LARGEST_SOUND_LEAD: SignedDuration = SignedDuration::from_hours(15);

/// The states that an instant goes through, each of which has a file.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum State {
    Requested,
    Inflight,
    Completed,
}

/// One action on the table, such as a commit or a clean, named by the time at which it began.
#[derive(Debug, Clone, Default)]
pub struct Instant {
    pub time: String,
    /// The action and the file name of each state that is present. A compaction or a clustering completes under another
    /// action than the one that it began with.
    pub files: BTreeMap<State, (String, String)>,
    /// When it completed. Table version 6 records no such time, so there it is the time of the file, and can be
    /// compared only within one timeline.
    pub(crate) completion: Option<String>,
    /// It was added through this `Timeline`, so it is known to be ours without reading its files.
    pub(crate) is_begun_here: bool,
    /// When the last of its files was written, by the store's clock.
    pub(crate) written: Timestamp,
    /// Further files for the completed state, which a process may add just after it has lost its lease.
    doubles: Vec<String>,
}

impl Instant {
    /// The action of its furthest state.
    pub fn action(&self) -> &str {
        self.files.last_key_value().map_or("", |(_, (action, _))| action)
    }

    pub fn is_completed(&self) -> bool {
        self.completion.is_some()
    }

    /// The latest time at which it can have begun. Its own time cannot be trusted alone, since that may be in another
    /// zone, or follow an instant from a clock that was ahead.
    pub(crate) fn began(&self) -> Timestamp {
        parse_time(&self.time).map_or(self.written, |time| time.min(self.written))
    }

    pub fn is_compaction(&self) -> bool {
        self.files.values().any(|(action, _)| action == "compaction")
    }

    /// Whether it writes data files.
    pub(crate) fn is_write(&self) -> bool {
        family(self.action()) == "write"
    }
}

fn family(action: &str) -> &str {
    match action {
        "commit" | "deltacommit" | "replacecommit" | "compaction" | "logcompaction" | "clustering" => "write",
        other => other,
    }
}

/// Who adds an instant. The writer and the table services may do so at once, so one takes even milliseconds and the
/// other odd ones.
#[derive(Debug, Clone, Copy)]
pub enum Author {
    Writer = 0,
    Services = 1,
}

/// The instants of a table as they were listed, with those that have been added through this value since.
#[derive(Clone)]
pub struct Timeline {
    storage: Storage,
    version: u32,
    /// Oldest first.
    pub instants: Vec<Instant>,
}

impl Timeline {
    pub(crate) fn folder(version: u32) -> &'static str {
        if version < 8 { ".hoodie" } else { ".hoodie/timeline" }
    }

    /// Lists the timeline of a table of this version.
    pub fn load(storage: &Storage, version: u32) -> Result<Self> {
        // A listing is no snapshot: one that overlaps archiving could have a hole, in which committed files would
        // look uncommitted. Archiving goes oldest first, so two listings that start alike did not overlap it.
        let first_completed = |instants: &[Instant]| instants.iter().find(|i| i.is_completed()).map(|i| i.time.clone());
        let mut instants = Self::list(storage, version)?;
        for _ in 0..MAX_LISTINGS {
            let again = Self::list(storage, version)?;
            if first_completed(&instants) == first_completed(&again) {
                return Ok(Self { storage: storage.clone(), version, instants });
            }
            instants = again;
        }
        Err(Error::unavailable(format!("the timeline of {} keeps changing", storage.location())))
    }

    fn list(storage: &Storage, version: u32) -> Result<Vec<Instant>> {
        let mut instants: BTreeMap<(String, String), Instant> = BTreeMap::new();
        for file in storage.list(Self::folder(version))?.files {
            let Some((times, rest)) = file.name.split_once('.') else { continue };
            let (time, completion) = times.split_once('_').map_or((times, None), |(time, end)| (time, Some(end)));
            if time.is_empty() || !time.bytes().all(|byte| byte.is_ascii_digit()) {
                continue;
            }
            let (action, state) = match rest.split_once('.') {
                None if rest == "inflight" => ("commit", State::Inflight),
                None => (rest, State::Completed),
                Some((action, "requested")) => (action, State::Requested),
                Some((action, "inflight")) => (action, State::Inflight),
                Some(_) => continue,
            };
            let instant = instants.entry((time.to_owned(), family(action).to_owned())).or_default();
            instant.time = time.to_owned();
            instant.written = instant.written.max(file.modified);
            let replaced = instant.files.insert(state, (action.to_owned(), file.name.clone()));
            instant.doubles.extend(replaced.filter(|_| state == State::Completed).map(|(_, name)| name));
            if state == State::Completed {
                instant.completion = Some(completion.map_or_else(|| format_time(file.modified), str::to_owned));
            }
        }
        Ok(instants.into_values().collect())
    }

    /// Whether the completion times of its instants are the times of their files.
    pub(crate) fn has_file_times(&self) -> bool {
        self.version < 8
    }

    /// The instants that write data files, completed or not, oldest first.
    pub fn writes(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.instants.iter().filter(|instant| instant.is_write())
    }

    /// The completed writes, oldest first.
    pub fn commits(&self) -> impl DoubleEndedIterator<Item = &Instant> {
        self.writes().filter(|instant| instant.is_completed())
    }

    /// The commits that are no compactions, the last to complete first. With one writer that is also the last to begin.
    pub fn newest_first(&self) -> Vec<&Instant> {
        let mut commits: Vec<_> = self.commits().rev().filter(|commit| !commit.is_compaction()).collect();
        if self.version >= 8 {
            commits.sort_by(|a, b| b.completion.cmp(&a.completion));
        }
        commits
    }

    /// Whether the commit at this time is the last that is no compaction, also by the times of the files. Its instant
    /// alone does not show that, since another program may have begun earlier, or have a clock that is behind.
    pub fn is_last_commit(&self, time: &str) -> bool {
        let commits = self.newest_first();
        commits.first().is_some_and(|last| last.time == time && commits.iter().all(|it| it.written <= last.written))
    }

    /// The oldest write that a worker may have open while others commit.
    pub(crate) fn first_open_write(&self) -> Option<&Instant> {
        self.pending("deltacommit").next().filter(|_| self.version >= 8)
    }

    /// The writes that count toward the next compaction, newest first.
    pub(crate) fn since_last_plan(&self) -> impl Iterator<Item = &Instant> {
        self.writes().rev().take_while(|instant| !instant.is_compaction())
    }

    /// The instants of this action that have not completed, oldest first.
    pub fn pending(&self, action: &str) -> impl Iterator<Item = &Instant> {
        self.instants.iter().filter(move |instant| !instant.is_completed() && instant.action() == action)
    }

    /// The savepoints, each of which keeps the files of one commit from being cleaned.
    pub fn savepoints(&self) -> impl Iterator<Item = &Instant> {
        self.instants.iter().filter(|instant| instant.action() == "savepoint")
    }

    /// Whether the table services write the timeline file of this name, rather than the writer.
    pub(crate) fn is_written_by_services(&self, name: &str) -> bool {
        let time = name.split(['.', '_']).next().unwrap_or_default();
        let is_compaction = self.write_at(time).is_some_and(|instant| instant.is_compaction());
        name.contains(".clean") || (is_compaction && !name.ends_with(".requested"))
    }

    /// The write that began at this time, unless it has been archived or rolled back.
    pub fn write_at(&self, time: &str) -> Option<&Instant> {
        let later = &self.instants[self.instants.partition_point(|instant| *instant.time < *time)..];
        later.iter().take_while(|instant| instant.time == time).find(|instant| instant.is_write())
    }

    /// Whether readers see the files of the write at this time. As in Hudi, one that is older than the timeline counts
    /// as committed, since only completed writes are archived.
    pub fn is_committed(&self, time: &str) -> bool {
        match self.write_at(time) {
            Some(instant) => instant.is_completed(),
            None => self.writes().next().is_some_and(|first| *time < *first.time),
        }
    }

    pub(crate) fn read(&self, instant: &Instant, state: State) -> Result<Bytes> {
        match instant.files.get(&state) {
            Some((_, name)) => self.storage.get(&self.path(name)),
            None => Ok(Bytes::new()),
        }
    }

    /// Names an instant in a message.
    pub fn describe(&self, instant: &Instant) -> String {
        format!("the {} {} of {}", instant.action(), instant.time, self.storage.location())
    }

    fn path(&self, name: &str) -> String {
        join(Self::folder(self.version), name)
    }

    /// A time for a new instant. It is after all that the timeline holds, even if the clock has gone back or another
    /// writer's clock was ahead.
    pub fn next_instant(&self, author: Author) -> Result<String> {
        let recorded = self.instants.iter().filter(|_| self.version >= 8).flat_map(|instant| &instant.completion);
        let newest = self.instants.iter().map(|instant| &instant.time).chain(recorded).max();
        let after = newest.and_then(|time| parse_time(time)).map_or(0, |time| time.as_millisecond() + 1);
        let earliest = clock::now(&self.storage)?.as_millisecond().max(after);
        let time = Timestamp::from_millisecond(earliest + (earliest + author as i64) % 2);
        time.map(format_time).map_err(Error::internal)
    }

    /// Adds a state's file, and fails if it exists.
    pub(crate) fn record(
        &mut self,
        time: &str,
        action: &str,
        state: State,
        content: impl Into<Bytes>,
        by: Author,
    ) -> Result<()> {
        let storage = self.storage.clone();
        self.record_with(time, action, state, by, |path| storage.put_new(path, content).map(drop))
    }

    /// As [`record`](Self::record), but `create` makes the file, at the path that it is given.
    pub(crate) fn record_with(
        &mut self,
        time: &str,
        action: &str,
        state: State,
        by: Author,
        create: impl FnOnce(&str) -> Result<()>,
    ) -> Result<()> {
        let completion = (state == State::Completed).then(|| self.next_instant(by)).transpose()?;
        let name = match (state, &completion) {
            (State::Requested, _) => format!("{time}.{action}.requested"),
            (State::Inflight, _) if action == "commit" => format!("{time}.inflight"),
            (State::Inflight, _) => format!("{time}.{action}.inflight"),
            (_, Some(completion)) if self.version >= 8 => format!("{time}_{completion}.{action}"),
            _ => format!("{time}.{action}"),
        };
        create(&self.path(&name))?;
        let is_it = |instant: &Instant| instant.time == time && family(instant.action()) == family(action);
        let index = self.instants.iter().position(is_it).unwrap_or_else(|| {
            let index = self.instants.partition_point(|instant| *instant.time <= *time);
            self.instants.insert(index, Instant { time: time.to_owned(), is_begun_here: true, ..Instant::default() });
            index
        });
        self.instants[index].files.insert(state, (action.to_owned(), name));
        self.instants[index].completion = completion;
        self.instants[index].written = clock::now_unasked(self.storage.location());
        Ok(())
    }

    /// Moves a pending instant to inflight, unless an earlier attempt did.
    pub(crate) fn start(&mut self, instant: &Instant, content: impl Into<Bytes>, by: Author) -> Result<()> {
        if instant.files.contains_key(&State::Inflight) {
            return Ok(());
        }
        self.record(&instant.time, instant.action(), State::Inflight, content, by)
    }

    /// Deletes the file of one state. The instant stays in this value.
    pub fn delete(&self, instant: &Instant, state: State) -> Result<()> {
        let Some((_, name)) = instant.files.get(&state) else { return Ok(()) };
        for name in instant.doubles.iter().filter(|_| state == State::Completed).chain([name]) {
            self.storage.delete(&self.path(&format!(".{name}.crc")))?;
            self.storage.delete(&self.path(name))?;
        }
        Ok(())
    }

    /// Removes the files of the write at `time`, even under a lease that has run out.
    pub(crate) fn take_back(&self, time: &str) -> Result<()> {
        let mut files = self.write_at(time).into_iter().flat_map(|write| write.files.values().rev());
        files.try_for_each(|(_, name)| self.storage.take_back(&self.path(name)))
    }
}

/// Whether a time on a timeline is further ahead of this machine's clock than a time zone explains.
pub fn is_ahead(time: &str) -> bool {
    parse_time(time).is_some_and(|time| time.duration_since(Timestamp::now()) > LARGEST_SOUND_LEAD)
}

fn format_time(time: Timestamp) -> String {
    time.strftime("%Y%m%d%H%M%S%3f").to_string()
}

/// Parses the time of an instant. Those from early releases of Hudi have no milliseconds.
pub(crate) fn parse_time(text: &str) -> Option<Timestamp> {
    let (seconds, millis) = text.split_at_checked(14)?;
    let time = Offset::UTC.to_timestamp(DateTime::strptime("%Y%m%d%H%M%S", seconds).ok()?).ok()?;
    time.checked_add(SignedDuration::from_millis(if millis.is_empty() { 999 } else { millis.parse().ok()? })).ok()
}
