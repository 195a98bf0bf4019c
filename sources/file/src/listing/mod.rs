//! Finds the files that a path names.

mod folder;
mod log;
mod order;
mod rotation;
mod watch;

use std::{collections::BTreeMap, time::Instant};

use anabranch_api::{Error, Location, Result};
use anabranch_storage::join;
use globset::{GlobBuilder, GlobMatcher};
use jiff::Timestamp;

pub(crate) use self::{
    folder::InputFile,
    log::{Age, Generation, Log},
    order::is_contradicted,
    rotation::without_extensions,
    watch::Watch,
};
use self::{
    folder::{Entry, Folder},
    rotation::Member,
    watch::FolderTime,
};
use crate::{dms, folder_columns, natural_order::natural_order, settings::Settings};

/// The deepest folder that is searched. This also ends a loop of symbolic links.
const MAX_DEPTH: usize = 32;

pub(crate) fn missing(path: &Location) -> Error {
    Error::failed(format!("{path} does not exist")).with_hint("check `source.path`")
}

/// The logs in the order in which they are read, or `None` if the path, or the folder of its glob, is missing.
pub(crate) fn list(settings: &Settings) -> Result<Option<Vec<Log>>> {
    list_with_folders(settings, &mut Vec::new())
}

/// As [`list`], for a job that follows the files. A path that is missing has no logs.
pub(crate) fn list_and_watch(settings: &Settings) -> Result<(Vec<Log>, Option<Watch>)> {
    let began = Timestamp::now();
    let timer = Instant::now();
    let mut folders = Vec::new();
    let logs = list_with_folders(settings, &mut folders)?.unwrap_or_default();
    let watch = Watch::new(&logs, folders, began, timer.elapsed());
    Ok((logs, watch))
}

fn list_with_folders(settings: &Settings, folders: &mut Vec<FolderTime>) -> Result<Option<Vec<Log>>> {
    let path = &settings.path;
    let mut base = path.clone();
    let mut pattern = String::new();
    let is_pattern = |path: &Location| path.to_string().contains(['*', '?', '[', '{']);
    // A name that exists is taken as it is, whatever characters it has.
    let folder = loop {
        match Entry::at(&base, pattern.is_empty() && base.split().is_some())? {
            Some(Entry::Folder(folder)) => break folder,
            Some(Entry::File(file)) if pattern.is_empty() => return Ok(Some(log_of(file, settings))),
            Some(Entry::Special(error)) if !is_pattern(&base) => return Err(error),
            _ => {}
        }
        let Some((parent, name)) = base.split().filter(|_| is_pattern(&base)) else {
            return Ok(None);
        };
        pattern = join(name, &pattern);
        base = parent;
    };
    let glob = GlobBuilder::new(if pattern.is_empty() { "**" } else { &pattern }).literal_separator(true).build();
    let glob =
        glob.map_err(|cause| Error::failed(format!("{path} does not exist, and is no glob: {}", cause.kind())))?;
    let depth = if glob.glob().contains("**") { MAX_DEPTH } else { pattern.matches('/').count() };
    let base = folder_columns::counted_part(&folder.full_path()).to_owned();
    let mut walk = Walk { settings, base, glob: glob.compile_matcher(), logs: Vec::new(), folders };
    walk.visit(&folder, "", depth, &|_| None)?;
    let order = if settings.format.is_dms() { dms::order } else { natural_order };
    walk.logs.sort_by(|a, b| order(&a.path, &b.path));
    Ok(Some(walk.logs))
}

/// The log of a path that names one file. On a disk, its rotated files are looked for in the same folder.
fn log_of(file: InputFile, settings: &Settings) -> Vec<Log> {
    let name = file.info.name.clone();
    let stem = name.split('.').next().unwrap_or_default();
    let parent = settings.path.on_disk().and_then(|path| path.parent());
    // The right to read a file does not bring the right to list its folder.
    let beside = parent.and_then(|parent| Folder::Disk(parent.to_owned()).entries(|it| it.starts_with(stem)).ok());
    let path = file.path.clone();
    let folder = path.strip_suffix(&name).unwrap_or_default();
    let columns = folder_columns::all_in(folder_columns::counted_part(folder.trim_end_matches('/')));
    let mut files = BTreeMap::from([(name.clone(), file)]);
    for (name, entry) in beside.into_iter().flatten() {
        if let Entry::File(file) = entry {
            files.insert(name, file);
        }
    }
    let time_of = |log: &str| files.get(log).map(|file| file.info.modified);
    let member = |(other, file): (&String, &InputFile)| {
        rotation::member(file.clone(), *other == name, settings.format.is_rotated(), time_of)
    };
    rotation::group(files.iter().map(member).collect(), folder, &columns, |log| log == name)
}

struct Walk<'a> {
    settings: &'a Settings,
    /// The folders above the glob that give columns.
    base: String,
    glob: GlobMatcher,
    logs: Vec<Log>,
    folders: &'a mut Vec<FolderTime>,
}

impl Walk<'_> {
    /// Collects the logs in a folder and below it. `path` is the folder's path relative to the start of the glob.
    ///
    /// `time_above` gives the time of a file in an outer folder. The files that were rotated out of such a file into
    /// this folder, as logrotate's `olddir` does, are returned to the caller.
    fn visit(
        &mut self,
        folder: &Folder,
        path: &str,
        depth: usize,
        time_above: &dyn Fn(&str) -> Option<Timestamp>,
    ) -> Result<Vec<Member>> {
        self.folders.extend(folder.time());
        let (files, folders) = self.contents(folder, path)?;
        let times = BTreeMap::from_iter(files.iter().map(|file| (file.info.name.clone(), file.info.modified)));
        let time_of = |name: &str| times.get(name).copied().or_else(|| time_above(name));
        let mut members = Vec::new();
        for file in files {
            let is_named = self.glob.is_match(join(path, &file.info.name));
            members.push(rotation::member(file, is_named, self.settings.format.is_rotated(), time_of));
        }
        for (name, inner) in folders {
            let Some(depth) = depth.checked_sub(1) else {
                if self.glob.glob().glob().contains("**") {
                    return Err(Error::failed(format!("{} is nested over {MAX_DEPTH} deep", folder.full_path())));
                }
                break;
            };
            let has_own_rows =
                folder_columns::gives_column(&name) || self.settings.tables.iter().any(|table| table.is_fed_by(&name));
            members
                .extend(self.visit(&inner, &join(path, &name), depth, &|log| time_of(log).filter(|_| !has_own_rows))?);
        }
        let (of_above, own) =
            members.into_iter().partition(|(log, _)| !times.contains_key(log) && time_above(log).is_some());
        let columns = folder_columns::all_in(&join(&self.base, path));
        let logs = rotation::group(own, &folder.full_path(), &columns, |log| self.glob.is_match(join(path, log)));
        self.logs.extend(logs);
        Ok(of_above)
    }

    /// The files and the folders that may hold data.
    fn contents(&self, folder: &Folder, path: &str) -> Result<(Vec<InputFile>, BTreeMap<String, Folder>)> {
        let mut files = Vec::new();
        let mut folders = BTreeMap::new();
        // A column's name may start with `_`, as in Spark.
        let is_wanted =
            |name: &str| self.is_data(name) || (name.starts_with('_') && folder_columns::gives_column(name));
        for (name, entry) in folder.entries(is_wanted)? {
            match entry {
                Entry::Folder(inner) => drop(folders.insert(name, inner)),
                _ if !self.is_data(&name) => {}
                Entry::File(file) => files.push(file),
                Entry::Special(error) if self.glob.is_match(join(path, &name)) => return Err(error),
                Entry::Special(_) => {}
            }
        }
        Ok((files, folders))
    }

    /// Names that start with `.` or `_` are Hadoop's markers, checksums and unfinished files. They are skipped unless
    /// the glob asks for them.
    fn is_data(&self, name: &str) -> bool {
        let is_asked_for = |mark| self.glob.glob().glob().split('/').any(|part| part.starts_with(mark));
        ['.', '_'].into_iter().all(|mark| !name.starts_with(mark) || is_asked_for(mark))
    }
}
