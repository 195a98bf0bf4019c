//! The files under `state` that hold the copies of one lane.
//!
//! What a copy is still needed for follows from the files and the position alone, so a crash at any point loses nothing.

use std::{
    collections::{BTreeMap, HashMap, HashSet},
    hash::BuildHasher,
    time::{Duration, Instant},
};

use anabranch_api::{Cursor, Location, Position, RecordId, Result, blocking};
use anabranch_storage::Storage;
use foldhash::quality::FixedState;
use jiff::Timestamp;

use super::copy::{Label, Purpose, RowCopy, Unpaired, decode_file, encode_file};

const FOLDER: &str = "deleted";
/// A name is a rising number and this suffix. A bare number names a file that the HBase sink of version 0.1.0 wrote.
/// That sink still reads those, and here they only expire.
const SUFFIX: &str = ".copies";
const FILE_BYTES: usize = 4 << 20;
/// The limits for copies that wait in vain, as when the insert of a new key never comes.
const MAX_AGE: Duration = Duration::from_secs(24 * 3600);
const MAX_FILES: usize = 10_000;

pub(super) fn key_hash(key: &str) -> u64 {
    FixedState::default().hash_one(key)
}

pub(super) struct SavedCopy {
    pub(super) copy: RowCopy,
    /// Its record is among the changes so far. After a crash, some copies are for records that are yet to come again.
    pub(super) is_applied: bool,
}

/// What is held in memory of each file.
struct Summary {
    size: u64,
    modified: Timestamp,
    key_hashes: HashSet<u64>,
    /// The record of the last copy. All copies in a file come from one batch.
    last: Option<RecordId>,
}

impl Summary {
    fn new(copies: &[RowCopy], size: u64, modified: Timestamp) -> Self {
        let key_hashes = copies.iter().map(|copy| key_hash(&copy.label.key)).collect();
        Self { size, modified, key_hashes, last: copies.last().map(|copy| copy.label.record.clone()) }
    }
}

pub(super) struct CopyStore {
    storage: Storage,
    /// By name, and so the oldest first.
    files: BTreeMap<String, Summary>,
    max_bytes: u64,
    /// Other workers add and remove files too.
    is_shared: bool,
    /// How far the changes have come, committed or not.
    reached: Position,
    /// Whether the next commit may end the use of a copy.
    may_shrink: bool,
    opened_at: Timestamp,
    /// It is set only while all changes are committed.
    next_expiry: Option<Instant>,
}

impl CopyStore {
    pub(super) async fn open(lane: &Location, position: &Position, max_bytes: u64, is_shared: bool) -> Result<Self> {
        let mut this = Self {
            storage: Storage::new(&lane.child(FOLDER))?,
            files: BTreeMap::new(),
            max_bytes,
            is_shared,
            reached: position.clone(),
            may_shrink: true,
            opened_at: Timestamp::now(),
            next_expiry: None,
        };
        this.call(move |storage| storage.delete_unfinished("", |_| !is_shared)).await?;
        this.list().await?;
        this.remove_spent().await?;
        // A file of version 0.1.0 does not tell whether a replay needs it, so it stays until the first commit.
        if this.files.keys().all(|name| name.ends_with(SUFFIX)) {
            this.expire().await?;
        }
        Ok(this)
    }

    /// Returns the copies that are stored under any of `keys`, by key and with the oldest first.
    pub(super) async fn find(&mut self, keys: &[String]) -> Result<HashMap<String, Vec<SavedCopy>>> {
        if self.is_shared {
            self.list().await?;
        }
        let mut found = HashMap::<_, Vec<_>>::new();
        if self.files.is_empty() {
            return Ok(found);
        }
        let hashes: HashSet<_> = keys.iter().map(|key| key_hash(key)).collect();
        for (name, _) in self.files.iter().filter(|(_, file)| !file.key_hashes.is_disjoint(&hashes)) {
            for copy in self.read(name).await? {
                if hashes.contains(&key_hash(&copy.label.key)) {
                    let is_applied = self.has_applied(&copy.label.record);
                    found.entry(copy.label.key.clone()).or_default().push(SavedCopy { copy, is_applied });
                }
            }
        }
        Ok(found)
    }

    /// A sink's setting can turn copies off.
    pub(super) fn has_room(&self) -> bool {
        self.max_bytes > 0
    }

    /// Returns once the copies are durable, with the names of their files.
    pub(super) async fn add(&mut self, copies: Vec<RowCopy>) -> Result<Vec<String>> {
        let mut names = Vec::new();
        if !self.has_room() {
            return Ok(names);
        }
        let mut bytes = 0;
        let fills_file = |copy: &RowCopy| {
            bytes += copy.size_bytes();
            let is_full = bytes >= FILE_BYTES;
            if is_full {
                bytes = 0;
            }
            is_full
        };
        for part in copies.split_inclusive(fills_file) {
            let name = self.next_name();
            self.write(&name, part, Timestamp::now()).await?;
            self.may_shrink = true;
            names.push(name);
        }
        Ok(names)
    }

    pub(super) async fn remove(&mut self, names: Vec<String>) -> Result<()> {
        for name in names {
            self.files.remove(&name);
            self.call(move |storage| storage.delete(&name)).await?;
        }
        Ok(())
    }

    /// Called with the last record of each batch that the writer has accepted.
    pub(super) fn advance_past(&mut self, record: &RecordId) {
        self.reached.advance(&record.split, &Cursor::at(record.offset.saturating_add(1)));
        self.next_expiry = None;
    }

    /// Removes the copies that no change after this position can need. The position may have been set back.
    pub(super) async fn committed(&mut self, position: &Position) -> Result<()> {
        self.reached.clone_from(position);
        if self.may_shrink {
            self.remove_spent().await?;
        }
        self.expire().await?;
        self.may_shrink = self.files.values().any(|file| self.awaits_replay(file));
        Ok(())
    }

    /// Removes the files that expire while the table is idle, and returns when the next one does.
    pub(super) async fn tick(&mut self) -> Result<Option<Instant>> {
        if self.next_expiry.is_some_and(|due| due <= Instant::now()) {
            self.expire().await?;
        }
        Ok(self.next_expiry)
    }

    /// A copy is spent once its record is committed, and for a change of key the other half too.
    async fn remove_spent(&mut self) -> Result<()> {
        let names: Vec<_> = self.files.keys().filter(|name| name.ends_with(SUFFIX)).cloned().collect();
        let mut unpaired = Unpaired::default();
        let mut seen = HashMap::<_, Vec<Label>>::new();
        for name in &names {
            for copy in self.read(name).await?.iter().filter(|copy| copy.label.purpose != Purpose::Replay) {
                // The oldest files are removed first, so a crash on the way may leave a second half without its first.
                let earlier = seen.entry(key_hash(&copy.label.key)).or_default();
                let is_orphan = copy.is_second_half && !earlier.iter().any(|label| label.pairs_with(&copy.label));
                earlier.push(copy.label.clone());
                if self.has_applied(&copy.label.record) && !is_orphan {
                    unpaired.add(&copy.label);
                }
            }
        }
        for name in names {
            let mut copies = self.read(&name).await?;
            let count = copies.len();
            copies.retain(|RowCopy { label, .. }| {
                !self.has_applied(&label.record) || unpaired.of(&label.key).contains(label)
            });
            let mut has_changed = copies.len() < count;
            // An insert that still waits for its delete may have had outdated values. If the delete comes late, the
            // position is set back, and the insert must then look for the values again.
            for copy in copies.iter_mut().filter(|copy| copy.label.purpose == Purpose::Arrival) {
                if self.has_applied(&copy.label.record) {
                    has_changed |= copy.forget_values();
                }
            }
            if copies.is_empty() {
                self.remove(vec![name]).await?;
            } else if has_changed {
                self.write(&name, &copies, self.files[&name].modified).await?;
            }
        }
        Ok(())
    }

    async fn expire(&mut self) -> Result<()> {
        let mut expired = Vec::new();
        let mut times_left = Vec::new();
        let mut bytes = 0;
        for (name, file) in self.files.iter().rev() {
            // A replay needs its copies whatever their size, and however long the job was stopped.
            let awaits_replay = self.awaits_replay(file);
            let since = if awaits_replay { file.modified.max(self.opened_at) } else { file.modified };
            let age = Duration::try_from(Timestamp::now().duration_since(since)).unwrap_or_default();
            bytes += if awaits_replay { 0 } else { file.size };
            let has_room = awaits_replay || (bytes <= self.max_bytes && times_left.len() < MAX_FILES);
            match MAX_AGE.checked_sub(age).filter(|_| has_room) {
                Some(time_left) => times_left.push(time_left),
                None => expired.push(name.clone()),
            }
        }
        self.next_expiry = times_left.into_iter().min().map(|time_left| Instant::now() + time_left);
        self.remove(expired).await
    }

    fn has_applied(&self, record: &RecordId) -> bool {
        self.reached.offset(&record.split) > Some(record.offset)
    }

    fn awaits_replay(&self, file: &Summary) -> bool {
        file.last.as_ref().is_some_and(|record| !self.has_applied(record))
    }

    /// The number is the time if that is higher, so that the files of several workers come in order.
    fn next_name(&self) -> String {
        let last = self.files.keys().next_back().and_then(|name| number_of(name));
        let now = u64::try_from(Timestamp::now().as_nanosecond()).unwrap_or_default();
        format!("{:020}{SUFFIX}", last.map_or(now, |last| now.max(last.saturating_add(1))))
    }

    /// Takes in the files that are not known yet.
    async fn list(&mut self) -> Result<()> {
        for file in self.call(|storage| storage.list("")).await?.files {
            if number_of(&file.name).is_some() && !self.files.contains_key(&file.name) {
                let copies = if file.name.ends_with(SUFFIX) { self.read(&file.name).await? } else { Vec::new() };
                self.files.insert(file.name, Summary::new(&copies, file.size, file.modified));
                self.may_shrink = true;
            }
        }
        Ok(())
    }

    /// A file that another worker has just removed has no copies.
    async fn read(&self, name: &str) -> Result<Vec<RowCopy>> {
        let name = name.to_owned();
        self.call(move |storage| {
            let Some(content) = storage.get_if_present(&name)? else { return Ok(Vec::new()) };
            decode_file(&storage.full_path(&name), &content)
        })
        .await
    }

    async fn write(&mut self, name: &str, copies: &[RowCopy], modified: Timestamp) -> Result<()> {
        let content = encode_file(copies)?;
        self.files.insert(name.to_owned(), Summary::new(copies, content.len() as u64, modified));
        let name = name.to_owned();
        self.call(move |storage| storage.put(&name, content)).await
    }

    async fn call<T: Send + 'static>(&self, work: impl FnOnce(&Storage) -> Result<T> + Send + 'static) -> Result<T> {
        let storage = self.storage.clone();
        blocking(move || work(&storage)).await
    }
}

fn number_of(name: &str) -> Option<u64> {
    name.strip_suffix(SUFFIX).unwrap_or(name).parse().ok()
}
