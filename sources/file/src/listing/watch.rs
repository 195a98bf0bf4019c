//! Spares an idle job most listings of a large folder on a disk.
//!
//! A file that is added, removed or renamed changes its folder's time, and the files that grow are nearly always the
//! newest. So a look at those few shows whether to list again. Any other change waits for the next listing that falls
//! due by time.

use std::{
    cmp::Reverse,
    fs,
    path::PathBuf,
    time::{Duration, Instant},
};

use jiff::{SignedDuration, Timestamp};

use super::{Log, folder::time_of};

const WATCHED_FILES: usize = 100;
/// A listing is followed by a pause of this many times its length, up to the longest.
const PAUSE_FACTOR: u32 = 200;
const LONGEST_PAUSE: Duration = Duration::from_secs(60);
/// Two changes that are this close together may leave a folder with the same time.
const CLOCK_TICK: SignedDuration = SignedDuration::from_millis(20);

/// A folder on a disk, with the time that it had before it was listed.
pub(crate) type FolderTime = (PathBuf, Timestamp);

pub(crate) struct Watch {
    /// Each path with its time, and for a file its size.
    watched: Vec<(PathBuf, Timestamp, Option<u64>)>,
    until: Instant,
}

impl Watch {
    /// For a listing that began at `began` and took `length`. Returns `None` if it gives nothing to go by.
    pub(super) fn new(logs: &[Log], folders: Vec<FolderTime>, began: Timestamp, length: Duration) -> Option<Self> {
        let mut files = Vec::from_iter(logs.iter().flat_map(|log| &log.generations).map(|generation| &generation.file));
        let has_just_changed = folders.iter().any(|(_, time)| began.duration_since(*time).abs() < CLOCK_TICK);
        if files.len() <= WATCHED_FILES || folders.is_empty() || has_just_changed {
            return None;
        }
        let (newest, ..) = files.select_nth_unstable_by_key(WATCHED_FILES, |file| Reverse(file.info.modified));
        let files =
            newest.iter().filter_map(|file| Some((file.on_disk()?.into(), file.info.modified, Some(file.info.size))));
        let watched = folders.into_iter().map(|(path, time)| (path, time, None)).chain(files).collect();
        Some(Self { watched, until: Instant::now() + (PAUSE_FACTOR * length).min(LONGEST_PAUSE) })
    }

    /// Whether the next listing can wait.
    pub(crate) fn is_quiet(&self) -> bool {
        let is_unchanged = |(path, time, size): &(PathBuf, Timestamp, Option<u64>)| {
            fs::metadata(path).is_ok_and(|now| time_of(&now) == *time && size.is_none_or(|size| size == now.len()))
        };
        Instant::now() < self.until && self.watched.iter().all(is_unchanged)
    }
}

#[cfg(test)]
mod tests {
    use std::{fs::File, time::UNIX_EPOCH};

    use super::*;
    use crate::listing::{
        folder::{Entry, Folder},
        rotation,
    };

    #[test]
    fn a_change_of_the_folder_or_of_a_new_file_ends_the_quiet() {
        let root = tempfile::tempdir().unwrap();
        let path = |number: u64| root.path().join(number.to_string());
        let set_time = |path: &PathBuf, seconds| {
            File::open(path).unwrap().set_modified(UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        };
        let watch = |length| {
            set_time(&root.path().into(), 0);
            let folder = Folder::Disk(root.path().into());
            let mut members = Vec::new();
            let add = |_, entry| {
                if let Entry::File(file) = entry {
                    members.push(rotation::member(file, true, false, |_| None));
                }
                Ok(())
            };
            folder.visit_entries(|_| true, add).unwrap();
            let logs = rotation::group(members, "", &Default::default(), |_| true);
            Watch::new(&logs, Vec::from_iter(folder.time()), Timestamp::now(), length).unwrap()
        };
        for number in 0..110 {
            fs::write(path(number), "").unwrap();
            set_time(&path(number), number);
        }
        assert!(!watch(Duration::ZERO).is_quiet());
        for (changed, is_quiet) in [(0, true), (109, false), (110, false)] {
            let watch = watch(LONGEST_PAUSE);
            fs::write(path(changed), "x").unwrap();
            assert_eq!(watch.is_quiet(), is_quiet, "{changed}");
        }
    }
}
