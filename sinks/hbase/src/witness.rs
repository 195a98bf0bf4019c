//! Witnesses: a few of the last writes, which a checkpoint records so that the table can be asked for them later.
//!
//! A table that was truncated, created again or restored from a snapshot has lost all writes from some moment on. So
//! its newest witnesses are missing, whatever has become of its regions. No row or cell is added to the table for this.

use std::time::Duration;

use anabranch_api::Result;
use anabranch_client_hbase::{Column, Row};
use serde::{Deserialize, Serialize};

use crate::{inspect::MAX_SKEW_MS, sink::HBaseTable, state::Record};

/// What one flush did to one row.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Witness {
    #[serde(with = "base64_key")]
    pub(crate) key: Vec<u8>,
    pub(crate) timestamp: i64,
    pub(crate) is_delete: bool,
    /// The `cell-ttl` under which it was written.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) ttl: Option<Duration>,
}

/// What the table says of a witness.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The row is as that write left it.
    Holds,
    /// The row is as it was before that write, and nothing of ours explains it.
    Undone,
    /// The row has been written since, or may have expired or been deleted by a worker.
    Moot,
}

/// What the answers together say of the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It has a put, and lacks no later write.
    Kept,
    Lost,
    Unknown,
}

impl Verdict {
    /// A loss takes the newest writes first. So an undone write says nothing against a put that holds and is no older:
    /// another program has deleted that row.
    pub(crate) fn of(witnesses: &[Witness], answers: &[Answer]) -> Self {
        let answered = || witnesses.iter().zip(answers.iter().copied());
        let held_puts = answered().filter(|(witness, answer)| !witness.is_delete && *answer == Answer::Holds);
        let newest_held = held_puts.map(|(witness, _)| witness.timestamp).max();
        if answered().any(|(witness, answer)| answer == Answer::Undone && Some(witness.timestamp) > newest_held) {
            return Self::Lost;
        }
        if newest_held.is_some() { Self::Kept } else { Self::Unknown }
    }
}

impl HBaseTable {
    /// One answer for each witness. HBase must have acknowledged them all.
    pub(crate) async fn ask(
        &self,
        witnesses: &[Witness],
        record: &Record,
        family_ttl: Option<Duration>,
    ) -> Result<Vec<Answer>> {
        let columns = record.layout.cells();
        let Some(first_column) = columns.first() else { return Ok(vec![Answer::Moot; witnesses.len()]) };
        let mut keys: Vec<_> = witnesses.iter().map(|witness| &witness.key[..]).collect();
        keys.sort_unstable();
        keys.dedup();
        let (mut rest, mut found) = (&keys[..], Vec::new());
        while let Some(keys) = self.lookups.take(&mut rest) {
            let rows = self.look_up(keys, &columns).await?;
            found.extend(rows.iter().map(|row| Stamps::of(row, first_column)));
        }
        let stamps_of = |witness: &Witness| found.iter().find(|stamps| stamps.key == witness.key);
        let mut workers_deleted_ms = record.workers_deleted_ms;
        if witnesses.iter().any(|witness| !witness.is_delete && stamps_of(witness).is_none()) {
            // A worker stores this before it deletes, so one that is read after the rows covers what they lack.
            let stored = self.load().await?.map(|state| state.record.workers_deleted_ms);
            workers_deleted_ms = workers_deleted_ms.max(stored.unwrap_or(0));
        }
        let latest_server_ms = (self.now_ms)() + MAX_SKEW_MS;
        let answer = |witness: &Witness| {
            let age = Duration::from_millis(latest_server_ms.saturating_sub(witness.timestamp).max(0).unsigned_abs());
            let may_have_expired = witness.ttl.into_iter().chain(family_ttl).any(|ttl| ttl <= age);
            let is_older = |timestamp: i64| timestamp < witness.timestamp;
            match stamps_of(witness) {
                None if witness.is_delete => Answer::Holds,
                Some(stamps) if witness.is_delete && stamps.first_column.is_some_and(is_older) => Answer::Undone,
                Some(_) if witness.is_delete => Answer::Moot,
                Some(stamps) if stamps.newest == witness.timestamp => Answer::Holds,
                Some(stamps) if stamps.newest > witness.timestamp => Answer::Moot,
                _ if may_have_expired => Answer::Moot,
                None if witness.timestamp <= workers_deleted_ms => Answer::Moot,
                _ => Answer::Undone,
            }
        };
        Ok(witnesses.iter().map(answer).collect())
    }
}

/// The timestamps of a row, without its values, which may be long.
struct Stamps {
    key: Vec<u8>,
    newest: i64,
    /// Every delete has covered this column. One that the layout gained later may have an older cell of another writer.
    first_column: Option<i64>,
}

impl Stamps {
    fn of(row: &Row, first_column: &Column) -> Self {
        Self {
            key: row.key.to_vec(),
            newest: row.cells.iter().map(|cell| cell.timestamp).max().unwrap_or(0),
            first_column: row.cell(first_column).map(|cell| cell.timestamp),
        }
    }
}

mod base64_key {
    use base64::{Engine, prelude::BASE64_STANDARD};
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    pub(super) fn serialize<S: Serializer>(key: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(key))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        BASE64_STANDARD.decode(String::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
