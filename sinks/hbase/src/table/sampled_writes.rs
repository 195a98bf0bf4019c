//! Looks up the writes that a checkpoint has sampled, to see whether the table still has them.
//!
//! A table that was truncated, created again or restored from a snapshot has lost all writes from some moment on. So
//! its newest sampled writes are missing, whatever has become of its regions. The check adds no row or cell to the
//! table.

use std::time::Duration;

use anabranch_api::Result;
use anabranch_client_hbase::{Column, Row};

use super::{HBaseTable, MAX_SKEW_MS};
use crate::checkpoint::{Record, SampledWrite};

/// What a look-up shows of one sampled write.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    /// The row is as that write left it.
    Intact,
    /// The row is as it was before that write, and nothing of ours explains it.
    Undone,
    /// The row has been written since, or may have expired or been deleted by a worker.
    Inconclusive,
}

/// What all the look-ups together show of the table.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Verdict {
    /// It has one of the sampled puts, and lacks no later write.
    Kept,
    Lost,
    Unknown,
}

impl Verdict {
    /// A table that loses writes loses the newest first. So if a put is intact, an undone write that is no newer shows
    /// no loss: another program has deleted that row.
    pub(crate) fn of(samples: &[SampledWrite], answers: &[Answer]) -> Self {
        let answered = || samples.iter().zip(answers.iter().copied());
        let intact_puts = answered().filter(|(sample, answer)| !sample.is_delete && *answer == Answer::Intact);
        let newest_intact = intact_puts.map(|(sample, _)| sample.timestamp).max();
        if answered().any(|(sample, answer)| answer == Answer::Undone && Some(sample.timestamp) > newest_intact) {
            return Self::Lost;
        }
        if newest_intact.is_some() { Self::Kept } else { Self::Unknown }
    }
}

impl HBaseTable {
    /// Returns one answer for each sample. HBase must have acknowledged all of these writes.
    pub(crate) async fn look_up_samples(
        &self,
        samples: &[SampledWrite],
        record: &Record,
        family_ttl: Option<Duration>,
    ) -> Result<Vec<Answer>> {
        let columns = record.layout.cells();
        let Some(first_column) = columns.first() else { return Ok(vec![Answer::Inconclusive; samples.len()]) };
        let mut keys: Vec<_> = samples.iter().map(|sample| &sample.key[..]).collect();
        keys.sort_unstable();
        keys.dedup();
        let mut rest = &keys[..];
        let mut found = Vec::new();
        while let Some(keys) = self.lookups.take(&mut rest) {
            let rows = self.look_up(keys, &columns).await?;
            found.extend(rows.iter().map(|row| Stamps::of(row, first_column)));
        }
        let stamps_of = |sample: &SampledWrite| found.iter().find(|stamps| stamps.key == sample.key);
        let mut workers_deleted_ms = record.workers_deleted_ms;
        if samples.iter().any(|sample| !sample.is_delete && stamps_of(sample).is_none()) {
            // A worker stores this timestamp before it deletes a row. It is read after the rows, and so covers every
            // delete that they reflect.
            let stored = self.load().await?.map(|state| state.record.workers_deleted_ms);
            workers_deleted_ms = workers_deleted_ms.max(stored.unwrap_or(0));
        }
        let latest_server_ms = (self.now_ms)() + MAX_SKEW_MS;
        let answer = |sample: &SampledWrite| {
            let age = Duration::from_millis(latest_server_ms.saturating_sub(sample.timestamp).max(0).unsigned_abs());
            let may_have_expired = sample.ttl.into_iter().chain(family_ttl).any(|ttl| ttl <= age);
            let is_older = |timestamp: i64| timestamp < sample.timestamp;
            match stamps_of(sample) {
                None if sample.is_delete => Answer::Intact,
                Some(stamps) if sample.is_delete && stamps.first_column.is_some_and(is_older) => Answer::Undone,
                Some(_) if sample.is_delete => Answer::Inconclusive,
                Some(stamps) if stamps.newest == sample.timestamp => Answer::Intact,
                Some(stamps) if stamps.newest > sample.timestamp => Answer::Inconclusive,
                _ if may_have_expired => Answer::Inconclusive,
                None if sample.timestamp <= workers_deleted_ms => Answer::Inconclusive,
                _ => Answer::Undone,
            }
        };
        Ok(samples.iter().map(answer).collect())
    }
}

/// The timestamps of a row, without its values, which may be long.
struct Stamps {
    key: Vec<u8>,
    newest: i64,
    /// The timestamp of the layout's first column, which every delete of ours has covered. A column that the layout
    /// gained later may still have an older cell from another program.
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
