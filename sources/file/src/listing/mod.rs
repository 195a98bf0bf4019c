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
use crate::{allowance::Allowance, dms, folder_columns, natural_order::natural_order, settings::Settings};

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
    let mut walk =
        Walk { settings, base, glob: glob.compile_matcher(), logs: Vec::new(), folders, tally: Tally::default() };
    walk.visit(&folder, "", depth, &|_| None)?;
    settings.allowance.check_files(walk.tally.bytes(), || format!("{path} has {} files", walk.tally.files))?;
    let order = if settings.format.is_dms() { dms::order } else { natural_order };
    walk.logs.sort_by(|a, b| order(&a.path, &b.path));
    Ok(Some(walk.logs))
}

/// The log of a path that names one file. On a disk, its rotated files are looked for in the same folder.
fn log_of(file: InputFile, settings: &Settings) -> Vec<Log> {
    let name = file.info.name.clone();
    let stem = name.split('.').next().unwrap_or_default();
    let parent = settings.path.on_disk().and_then(|path| path.parent());
    let path = file.path.clone();
    let folder = path.strip_suffix(&name).unwrap_or_default();
    let columns = folder_columns::all_in(folder_columns::counted_part(folder.trim_end_matches('/')));
    let mut files = BTreeMap::from([(name.clone(), file)]);
    let add = |name, entry| {
        if let Entry::File(file) = entry {
            files.insert(name, file);
        }
        Ok(())
    };
    if let Some(parent) = parent {
        // The right to read a file does not bring the right to list its folder.
        let _ = Folder::Disk(parent.to_owned()).visit_entries(|it| it.starts_with(stem), add);
    }
    let time_of = |log: &str| files.get(log).map(|file| file.info.modified);
    let member = |(other, file): (&String, &InputFile)| {
        rotation::member(file.clone(), *other == name, settings.format.is_rotated(), time_of)
    };
    rotation::group(files.iter().map(member).collect(), folder, &columns, |log| log == name)
}

type Contents = (Vec<(InputFile, bool)>, BTreeMap<String, Folder>);

struct Walk<'a> {
    settings: &'a Settings,
    /// The folders above the glob that give columns.
    base: String,
    glob: GlobMatcher,
    logs: Vec<Log>,
    folders: &'a mut Vec<FolderTime>,
    tally: Tally,
}

/// The memory that the files take. Those past the allowance are only counted, so that a refusal can tell what it needs.
#[derive(Default, Clone, Copy)]
struct Tally {
    files: usize,
    named_bytes: usize,
    /// The most in any folder. The files that the glob does not match are held only while their folder is looked at.
    unnamed_bytes: usize,
}

impl Tally {
    fn bytes(self) -> usize {
        self.named_bytes + self.unnamed_bytes
    }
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
        let times = BTreeMap::from_iter(files.iter().map(|(file, _)| (&*file.info.name, file.info.modified)));
        let time_of = |name: &str| times.get(name).copied().or_else(|| time_above(name));
        let mut members = Vec::with_capacity(files.len());
        for (file, is_named) in &files {
            members.push(rotation::member(file.clone(), *is_named, self.settings.format.is_rotated(), time_of));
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
        let is_of_above = |(log, _): &mut Member| !times.contains_key(log.as_str()) && time_above(log).is_some();
        let of_above = members.extract_if(.., is_of_above).collect();
        let columns = folder_columns::all_in(&join(&self.base, path));
        let logs = rotation::group(members, &folder.full_path(), &columns, |log| self.glob.is_match(join(path, log)));
        self.logs.extend(logs);
        Ok(of_above)
    }

    /// The files that may hold data, each with whether the glob matches it, and the folders that may.
    fn contents(&mut self, folder: &Folder, path: &str) -> Result<Contents> {
        let allowance = self.settings.allowance;
        let mut tally = self.tally;
        let mut unnamed_bytes = 0;
        let mut files = Vec::new();
        let mut folders = BTreeMap::new();
        // A column's name may start with `_`, as in Spark.
        let is_wanted =
            |name: &str| self.is_data(name) || (name.starts_with('_') && folder_columns::gives_column(name));
        folder.visit_entries(is_wanted, |name, entry| {
            match entry {
                Entry::Folder(inner) => drop(folders.insert(name, inner)),
                _ if !self.is_data(&name) => {}
                Entry::File(file) => {
                    let is_named = self.glob.is_match(join(path, &name));
                    let listed_bytes = Allowance::for_listed_file(&file.path);
                    tally.files += 1;
                    match is_named {
                        true => tally.named_bytes += listed_bytes + Allowance::for_remembered_file(&file.path),
                        false => unnamed_bytes += listed_bytes,
                    }
                    tally.unnamed_bytes = tally.unnamed_bytes.max(unnamed_bytes);
                    files.extend((tally.bytes() <= allowance.bytes).then_some((file, is_named)));
                }
                Entry::Special(error) if self.glob.is_match(join(path, &name)) => return Err(error),
                Entry::Special(_) => {}
            }
            Ok(())
        })?;
        self.tally = tally;
        Ok((files, folders))
    }

    /// Names that start with `.` or `_` are Hadoop's markers, checksums and unfinished files. They are skipped unless
    /// the glob asks for them.
    fn is_data(&self, name: &str) -> bool {
        let is_asked_for = |mark| self.glob.glob().glob().split('/').any(|part| part.starts_with(mark));
        ['.', '_'].into_iter().all(|mark| !name.starts_with(mark) || is_asked_for(mark))
    }
}
