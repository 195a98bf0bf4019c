//! Tells which partitions may hold a key, at a cost that does not grow with their number.
//!
//! The index has the key range of each partition, which is enough for rising keys. A partition for which it is not is
//! *hashed*: it gets an entry for each of its keys. A partition that holds a key is never missed. One may be named that
//! does not, since keys may share a hash, and for the same reason no single entry is ever removed.
//!
//! The index is stored in a few sorted files, the *runs*, which each commit names. New entries are merged with the
//! newest runs, so that each run is several times as large as the next. All of it can be made again from the data files.

mod entry;
mod manifest;
mod merge;
mod page;
mod partitions;
mod run;

use anabranch_api::{Error, Result};
use anabranch_client_hudi::format::{keys::KeyRange, timeline::Timeline};
use anabranch_storage::{FileInfo, Storage, join};
use hashbrown::HashMap;

use self::{
    entry::{Entry, MAX_PARTITIONS},
    partitions::{Partition, Ranges},
    run::{Run, RunFile, RunWriter},
};
pub(crate) use self::{
    entry::{Hash, Slot},
    manifest::MANIFEST_KEY,
};

const FOLDER: &str = ".hoodie/.anabranch/keys";
/// A run is merged into a new one unless it is this many times as large as the rest of that. A larger factor leaves
/// fewer runs to search, and writes each entry more often.
const GROWTH: u64 = 4;
/// A run of this size costs no more to write than an empty one, so it is always merged.
const SMALL_RUN_BYTES: u64 = 32 << 10;
/// About what the state of a partition takes in a run.
const PARTITION_BYTES: usize = 160;
const LEAST_BUFFERED_ENTRIES: usize = 1 << 14;

pub(crate) struct KeyIndex {
    storage: Storage,
    /// Half is for new entries, and half for the pages that are being read.
    memory_bytes: usize,
    /// By their slots.
    partitions: Vec<Partition>,
    slots: HashMap<String, Slot>,
    /// Oldest first.
    runs: Vec<Run>,
    /// Entries that are in no run yet.
    buffer: Vec<Entry>,
    /// Sorted entries that the last look-up has found, which therefore need not be added again.
    found: Vec<Entry>,
    /// The paths of the runs that the last commit names, and that the open one has merged into others.
    merged: Vec<String>,
}

/// What a flush writes to one partition.
pub(crate) struct Written<'a, Keys> {
    pub(crate) partition: &'a str,
    /// Those that a look-up must find there.
    pub(crate) keys: Keys,
    pub(crate) deletes: usize,
}

impl KeyIndex {
    /// The index of a table without keys.
    pub(crate) fn empty(storage: &Storage, memory_bytes: usize) -> Self {
        let (partitions, slots, runs, buffer, found, merged) = Default::default();
        Self { storage: storage.clone(), memory_bytes, partitions, slots, runs, buffer, found, merged }
    }

    /// The index that the last commit's `manifest` names, unless that is outdated or damaged. It removes all other
    /// runs, so the caller must be the table's only writer.
    pub(crate) fn open(
        storage: &Storage,
        timeline: &Timeline,
        manifest: Option<&str>,
        memory_bytes: usize,
    ) -> Result<Option<Self>> {
        storage.delete_unfinished(FOLDER, |_| true)?;
        let files = storage.list(FOLDER)?.files;
        let mut index = None;
        if let Some(runs) = manifest.and_then(|text| manifest::decode(text, timeline)) {
            index = Self::empty(storage, memory_bytes).with_runs(runs, &files)?;
            if index.is_none() {
                let folder = storage.full_path(FOLDER);
                tracing::warn!("a file in {folder} is missing or damaged, so the table's keys are indexed again");
            }
        }
        let is_used = |name: &str| index.iter().flat_map(|index| &index.runs).any(|run| run.file.name == name);
        for file in files.iter().filter(|file| !is_used(&file.name)) {
            storage.delete(&join(FOLDER, &file.name))?;
        }
        Ok(index)
    }

    fn with_runs(mut self, runs: Vec<RunFile>, files: &[FileInfo]) -> Result<Option<Self>> {
        for file in runs {
            let Some(stored) = files.iter().find(|stored| stored.name == file.name) else { return Ok(None) };
            let Some((run, partitions)) = Run::open(&self.storage, file, stored.size)? else { return Ok(None) };
            for mut partition in partitions {
                partition.stored_in = Some(run.number);
                let slot = partition.slot as usize;
                // Slots are given out in order, so a run's new ones follow those of the runs before it.
                if slot == self.partitions.len() {
                    self.slots.insert(partition.path.clone(), partition.slot);
                    self.partitions.push(partition);
                } else if let Some(earlier) = self.partitions.get_mut(slot) {
                    *earlier = partition;
                } else {
                    return Ok(None);
                }
            }
            self.runs.push(run);
        }
        Ok(Some(self))
    }

    pub(crate) fn limit_memory(&mut self, memory_bytes: usize) {
        self.memory_bytes = memory_bytes;
    }

    /// By their slots.
    pub(crate) fn partitions(&self) -> &[Partition] {
        &self.partitions
    }

    /// `None` for a partition that has never had a key.
    pub(crate) fn slot_of(&self, path: &str) -> Option<Slot> {
        self.slots.get(path).copied()
    }

    pub(crate) fn ranges(&self) -> Ranges {
        Ranges::of(&self.partitions)
    }

    /// Notes that a partition has keys in this range. It must not be hashed, or get their entries too.
    pub(crate) fn add_range(&mut self, path: &str, range: KeyRange) -> Result<Slot> {
        let slot = self.slot_of(path).map_or_else(|| self.add_partition(path), Ok)?;
        self.partitions[slot as usize].widen(range);
        Ok(slot)
    }

    fn add_partition(&mut self, path: &str) -> Result<Slot> {
        if self.partitions.len() == MAX_PARTITIONS {
            return Err(Error::failed(format!("keys cannot be looked up in more than {MAX_PARTITIONS} partitions"))
                .with_hint("write to a new table, with a partition column that has fewer values"));
        }
        let slot = self.partitions.len() as Slot;
        self.partitions.push(Partition::new(slot, path.to_owned()));
        self.slots.insert(path.to_owned(), slot);
        Ok(slot)
    }

    /// Adds what a flush of the open commit `instant` writes. A partition may come several times.
    ///
    /// With `expects_lookups`, a new partition whose range meets another is hashed at once, while all its keys are at
    /// hand.
    pub(crate) fn add<'a>(
        &mut self,
        written: Vec<Written<'a, impl Iterator<Item = &'a str> + Clone>>,
        expects_lookups: bool,
        instant: &str,
    ) -> Result<()> {
        let first_new = self.partitions.len();
        let mut slots = Vec::new();
        for Written { partition, keys, .. } in &written {
            let mut range = KeyRange::EMPTY;
            keys.clone().for_each(|key| range.add(key));
            slots.push(self.add_range(partition, range)?);
        }
        if expects_lookups && first_new < self.partitions.len() {
            let ranges = self.ranges();
            let number = self.next_number();
            for partition in &mut self.partitions[first_new..] {
                let range = partition.range();
                let is_ambiguous = range != KeyRange::EMPTY && ranges.meeting(range) > 1;
                partition.restart(is_ambiguous.then_some(number));
            }
        }
        let mut entries = Vec::new();
        for (Written { keys, deletes, .. }, slot) in written.into_iter().zip(slots) {
            let partition = &mut self.partitions[slot as usize];
            if partition.is_hashed() {
                entries.extend(keys.map(|key| Entry::new(Hash::of(key), slot)));
                partition.deletes += deletes as u64;
                partition.stored_in.take_if(|_| deletes > 0);
            }
        }
        entries.sort_unstable();
        let mut found = std::mem::take(&mut self.found).into_iter().peekable();
        entries.retain(|&entry| {
            while found.next_if(|&known| known < entry).is_some() {}
            found.peek() != Some(&entry)
        });
        self.append(entries, instant)
    }

    /// Hashes a partition. `read_keys` must visit each key that its files have, those of the open commit too.
    pub(crate) fn hash(
        &mut self,
        slot: Slot,
        instant: &str,
        read_keys: impl FnOnce(&mut dyn FnMut(&str)) -> Result<()>,
    ) -> Result<()> {
        let number = self.next_number();
        self.partitions[slot as usize].restart(Some(number));
        let mut range = KeyRange::EMPTY;
        let mut entries = Vec::new();
        let mut outcome = Ok(());
        read_keys(&mut |key| {
            range.add(key);
            if outcome.is_ok() {
                entries.push(Entry::new(Hash::of(key), slot));
            }
            if entries.len() == LEAST_BUFFERED_ENTRIES {
                outcome = self.append(std::mem::take(&mut entries), instant);
            }
        })?;
        outcome?;
        self.partitions[slot as usize].set_range(range);
        self.append(entries, instant)
    }

    /// The entries all go into one run. A part of sorted entries would crowd into a part of a run's pages.
    fn append(&mut self, mut entries: Vec<Entry>, instant: &str) -> Result<()> {
        for entry in &entries {
            let partition = &mut self.partitions[entry.slot() as usize];
            partition.entries += 1;
            partition.stored_in = None;
        }
        self.buffer.reserve_exact(entries.len());
        self.buffer.append(&mut entries);
        let room = (self.memory_bytes / 2 / size_of::<Entry>()).max(LEAST_BUFFERED_ENTRIES);
        if self.buffer.len() < room { Ok(()) } else { self.write_run(instant) }
    }

    /// For each hash and its tag, the hashed partitions that may have the key. A pair may come twice.
    pub(crate) fn find(&mut self, mut wanted: Vec<(Hash, u32)>) -> Result<Vec<(u32, Slot)>> {
        self.found.clear();
        if wanted.is_empty() {
            return Ok(Vec::new());
        }
        wanted.sort_unstable();
        self.buffer.sort_unstable();
        let mut found = Vec::new();
        let mut buffered = &self.buffer[..];
        for &(hash, tag) in &wanted {
            buffered = &buffered[buffered.partition_point(|entry| entry.hash() < hash)..];
            found.extend(buffered.iter().take_while(|entry| entry.hash() == hash).map(|&entry| (tag, entry)));
        }
        for run in &self.runs {
            let counts =
                |entry: Entry| self.partitions.get(entry.slot() as usize).is_some_and(|it| it.counts_in(run.number));
            found.extend(run.find(&self.storage, &wanted, self.memory_bytes / 2)?.filter(|&(_, entry)| counts(entry)));
        }
        self.found.extend(found.iter().map(|&(_, entry)| entry));
        self.found.sort();
        Ok(found.into_iter().map(|(tag, entry)| (tag, entry.slot())).collect())
    }

    /// Stores what has changed, and returns the manifest for the commit `instant`.
    pub(crate) fn prepare_commit(&mut self, instant: &str) -> Result<String> {
        // The next look-up that needs such a partition hashes it again, without the keys that are gone.
        self.partitions.iter_mut().filter(|it| it.is_stale()).for_each(|it| it.restart(None));
        self.buffer.retain(|entry| self.partitions[entry.slot() as usize].is_hashed());
        self.found = Vec::new();
        if self.partitions.iter().any(|partition| partition.stored_in.is_none()) {
            self.write_run(instant)?;
        }
        manifest::encode(self.runs.iter().map(|run| run.file.clone()).collect(), instant)
    }

    /// Deletes the runs that only the commit before has named.
    pub(crate) fn after_commit(&mut self) -> Result<()> {
        self.merged.drain(..).try_for_each(|path| self.storage.delete(&path))
    }

    fn next_number(&self) -> u64 {
        self.runs.last().map_or(0, |run| run.number + 1)
    }

    /// Empties the buffer into a new run, which takes the place of the newest ones.
    fn write_run(&mut self, instant: &str) -> Result<()> {
        let mut new = std::mem::take(&mut self.buffer);
        new.sort_unstable();
        new.dedup();
        let number = self.next_number();
        let changed = self.partitions.iter().filter(|it| it.stored_in.is_none()).count();
        let runs = self.take_newest_runs((size_of_val(&new[..]) + changed * PARTITION_BYTES) as u64);
        let merged_entries = new.len() as u64 + runs.iter().map(|run| run.entries).sum::<u64>();
        // The merge drops the entries that are void.
        let valid_entries = self.partitions.iter().map(|partition| partition.entries).sum();
        let mut writer = RunWriter::new(&self.storage, instant, number, merged_entries.min(valid_entries));
        merge::run(&self.storage, &runs, new, &self.partitions, self.memory_bytes / 2, &mut writer)?;

        let oldest = runs.first().map_or(number, |run| run.number);
        let mut states = Vec::new();
        for partition in self.partitions.iter_mut().filter(|it| it.stored_in.is_none_or(|run| run >= oldest)) {
            partition.stored_in = Some(number);
            states.push(partition.clone());
        }
        self.runs.push(writer.finish(states)?);
        for run in runs {
            match run.file.name.starts_with(instant) {
                true => self.storage.delete(&run.path())?,
                false => self.merged.push(run.path()),
            }
        }
        Ok(())
    }

    /// The runs that are to be merged with this many new bytes.
    fn take_newest_runs(&mut self, mut bytes: u64) -> Vec<Run> {
        let merged = self.runs.iter().rev().take_while(|run| {
            let is_merged = run.size <= SMALL_RUN_BYTES.max(GROWTH * bytes);
            bytes += run.size;
            is_merged
        });
        let kept = self.runs.len() - merged.count();
        self.runs.split_off(kept)
    }
}
