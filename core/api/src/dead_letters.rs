//! Records that were set aside, and where they are kept.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, RandomState},
};

use async_trait::async_trait;
use jiff::Timestamp;
use serde::{Deserialize, Serialize, de::DeserializeOwned};

use crate::{Error, Original, RecordId, Result, Split, envelope::Envelope};

const ENVELOPE: Envelope = Envelope::new(1);
pub const REPLAYED: &str = "replayed";

/// One record that one table of one sink did not get.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct DeadLetter {
    pub sink: String,
    pub table: String,
    pub record: RecordId,
    pub status: Status,
    pub cause: String,
    pub time: Timestamp,
    /// From a source that has no bytes for a record, the value is the row as JSON.
    pub original: Original,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Status {
    Pending,
    /// The earlier entries for this sink, table and record are done with. Such an entry has no original.
    Settled,
}

/// A log that is only ever added to. After a crash it may hold a dead letter twice.
#[async_trait]
pub trait DeadLetterStore: Send + Sync {
    /// Names the place in messages.
    fn target(&self) -> String;

    /// Checks that dead letters can be stored. Writes nothing.
    async fn probe(&self) -> Result<()>;

    /// Returns once the dead letters survive a crash.
    async fn append(&self, letters: &[DeadLetter]) -> Result<()>;

    /// Visits every dead letter. Those of one sink and table come in the order in which they were added.
    async fn read(&self, visit: &mut (dyn FnMut(DeadLetter) -> Result<()> + Send)) -> Result<()>;
}

/// The stored form of a dead letter, but for its original.
#[derive(Serialize, Deserialize)]
pub struct Label {
    version: u32,
    status: Status,
    sink: String,
    table: String,
    stream: String,
    partition: u32,
    offset: u64,
    cause: String,
    time: String,
}

impl DeadLetter {
    pub fn label(&self) -> Label {
        Label {
            version: ENVELOPE.version,
            status: self.status,
            sink: self.sink.clone(),
            table: self.table.clone(),
            stream: self.record.split.stream.to_string(),
            partition: self.record.split.partition,
            offset: self.record.offset,
            cause: self.cause.clone(),
            time: self.time.to_string(),
        }
    }

    /// The entry that marks a dead letter as done with. Its cause is `replayed`, or why it never was.
    pub fn settling(sink: &str, table: &str, record: RecordId, cause: &str) -> Self {
        Self {
            sink: sink.to_owned(),
            table: table.to_owned(),
            record,
            status: Status::Settled,
            cause: cause.to_owned(),
            time: Timestamp::now(),
            original: Original::default(),
        }
    }

    pub fn size_bytes(&self) -> usize {
        let Original { key, value } = &self.original;
        size_of::<Self>() + self.cause.len() + [key, value].into_iter().flatten().map(Vec::len).sum::<usize>()
    }
}

impl Label {
    /// Reads a label, or something that holds one's fields.
    pub fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
        ENVELOPE.decode("the dead letter", json)
    }

    /// The error for a stored dead letter with a field that cannot be read.
    pub fn damaged(cause: impl std::fmt::Display) -> Error {
        ENVELOPE.damaged("the dead letter", cause)
    }

    pub fn encode(&self) -> Result<String> {
        serde_json::to_string(self).map_err(Error::internal)
    }

    pub fn into_dead_letter(self, original: Original) -> Result<DeadLetter> {
        let Self { status, sink, table, stream, partition, offset, cause, time, .. } = self;
        let time = time.parse().map_err(Self::damaged)?;
        let record = RecordId { split: Split { stream: stream.into(), partition }, offset };
        Ok(DeadLetter { sink, table, record, status, cause, time, original })
    }
}

/// Appends any number of small dead letters, a bounded number at a time.
pub async fn append_all(
    store: &dyn DeadLetterStore,
    mut letters: impl Iterator<Item = DeadLetter> + Send,
) -> Result<()> {
    const LETTERS_PER_APPEND: usize = 4096;
    loop {
        let part: Vec<_> = letters.by_ref().take(LETTERS_PER_APPEND).collect();
        if part.is_empty() {
            return Ok(());
        }
        store.append(&part).await?;
    }
}

/// The records that a sink's table has never been given, since they were set aside.
pub async fn never_written(store: &dyn DeadLetterStore, sink: &str, table: &str) -> Result<HashSet<RecordId>> {
    let mut records = HashSet::new();
    let mut note = |letter: DeadLetter| {
        match letter.status {
            _ if letter.sink != sink || letter.table != table => {}
            Status::Settled if letter.cause == REPLAYED => drop(records.remove(&letter.record)),
            _ => drop(records.insert(letter.record)),
        }
        Ok(())
    };
    store.read(&mut note).await.map(|()| records)
}

/// Visits each dead letter that is not settled, once. Holds a few words for each dead letter, and no originals.
pub async fn for_each_pending(
    store: &dyn DeadLetterStore,
    mut visit: impl FnMut(DeadLetter) -> Result<()> + Send,
) -> Result<()> {
    let hashers = [RandomState::new(), RandomState::new()];
    let id = |letter: &DeadLetter| {
        hashers.each_ref().map(|hasher| hasher.hash_one((&letter.sink, &letter.table, &letter.record)))
    };
    let mut entries = HashMap::new();
    let mut settlements = HashMap::new();
    let mut count = |letter: DeadLetter| {
        let seen = entries.entry(id(&letter)).or_insert(0u64);
        *seen += 1;
        if letter.status == Status::Settled {
            settlements.insert(id(&letter), *seen);
        }
        Ok(())
    };
    store.read(&mut count).await?;
    let mut visited = HashSet::new();
    let mut choose = |letter: DeadLetter| match settlements.get_mut(&id(&letter)).filter(|left| **left > 0) {
        Some(left) => {
            *left -= 1;
            Ok(())
        }
        // The rows of a table source share their offsets.
        None if letter.status == Status::Pending
            && visited.insert((id(&letter), hashers[0].hash_one(&letter.original))) =>
        {
            visit(letter)
        }
        None => Ok(()),
    };
    store.read(&mut choose).await
}
