//! Samples a few writes of each flush, and [looks them up](crate::table::sampled_writes) before a new write could hide
//! that they are gone.

use std::time::Duration;

use anabranch_api::{Error, Result};

use super::{buffer::Outcome, pipeline::Pipeline};
use crate::{
    checkpoint::SampledWrite,
    table::{
        engine_error,
        sampled_writes::{Answer, Verdict},
        truncation::Integrity,
    },
};

/// Several are sampled, so that one row that another program deletes is not taken for a lost flush.
const PUTS_PER_FLUSH: usize = 3;
const DELETES_PER_FLUSH: usize = 3;
/// The most samples that are kept of the flushes since the last checkpoint.
const MAX_NEW_SAMPLES: usize = 96;
const NEWEST_PUTS: usize = 12;
/// Some old puts are kept too, since a row that has long been unchanged is likely to stay so.
const OLDEST_PUTS: usize = 4;
const NEWEST_DELETES: usize = 8;
/// A table cannot be disabled, replaced and enabled between two flushes that are closer than this.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(200);

impl Pipeline {
    /// Checks the table before the buffer is sealed, if the buffer has a sampled row. Writing that row again would make
    /// a truncated table look intact.
    pub(super) async fn check_table_before_flush(&mut self) -> Result<()> {
        let mut samples = self.state.record.sampled_writes.iter().chain(&self.new_samples);
        if self.has_been_idle_for(SHORTEST_OUTAGE) && samples.any(|it| self.buffer.get(&it.key).is_some()) {
            self.check_table().await?;
        }
        Ok(())
    }

    /// Checks a table that gets no changes. If it was truncated, it must not stay empty until the next change comes.
    pub(super) async fn check_idle_table(&mut self) -> Result<()> {
        if self.has_been_idle_for(SHORTEST_OUTAGE) && self.state.record.has_rows {
            self.check_table().await?;
        }
        Ok(())
    }

    /// Samples the buffer before it is sent with this timestamp. The stored samples of rows that it deletes are removed
    /// first, since they would look like lost writes after a crash.
    pub(super) async fn sample_buffer(&mut self, timestamp: i64) -> Result<()> {
        let is_shared = self.is_shared();
        let buffer = &self.buffer;
        let ttl = self.table.settings.cell_ttl;
        let is_deleted = |it: &SampledWrite| !it.is_delete && buffer.get(&it.key).is_some_and(Outcome::is_deleted);
        let has_cells = |row: &Outcome<'_>| row.cells().len() > 0;
        let puts = buffer.newest_first().filter(has_cells).take(PUTS_PER_FLUSH);
        let deletes = buffer.newest_first().filter(|row| row.is_deleted() && !has_cells(row)).take(DELETES_PER_FLUSH);
        let sample =
            |row: Outcome<'_>| SampledWrite { key: row.key().into(), timestamp, is_delete: !has_cells(&row), ttl };
        self.new_samples.retain(|sample| !is_deleted(sample));
        self.new_samples.extend(puts.chain(deletes).map(sample));
        self.new_samples.drain(..self.new_samples.len().saturating_sub(MAX_NEW_SAMPLES));

        let record = &mut self.state.record;
        let mut must_save = record.sampled_writes.extract_if(.., |sample| is_deleted(sample)).count() > 0;
        // A worker does not know the other workers' samples, and a change of key can make it delete their rows.
        if is_shared && timestamp > record.workers_deleted_ms && buffer.newest_first().any(Outcome::is_deleted) {
            record.workers_deleted_ms = record.ceiling_ms;
            must_save = true;
        }
        if must_save { self.table.save(&self.state).await } else { Ok(()) }
    }

    /// Returns the samples for a new checkpoint, or fails if the table has lost a write. No flush may be under way.
    ///
    /// A loss counts as an outage: the next writer checks the table against the checkpoint, and replays what came
    /// after.
    pub(super) async fn check_table(&mut self) -> Result<Vec<SampledWrite>> {
        let table = &self.table;
        let record = &self.state.record;
        let samples = [&record.sampled_writes[..], &self.new_samples].concat();
        let answers = table.look_up_samples(&samples, record, self.family_ttl).await?;
        let region_ids = table.client().await?.region_ids(&table.settings.name).await.map_err(engine_error)?;
        let (stored_answers, new_answers) = answers.split_at(record.sampled_writes.len());
        let proof_ms = self.first_flush_ms.filter(|_| !record.has_rows).unwrap_or(record.proof_ms());
        let integrity = table
            .check_truncation(record, Verdict::of(&record.sampled_writes, stored_answers), &region_ids, proof_ms)
            .await?;
        if integrity != Integrity::Intact || lacks_a_flush(&self.new_samples, new_answers) {
            let name = &table.settings.name;
            return Err(Error::unavailable(format!("the table `{name}` may have lost rows since the last checkpoint")));
        }
        self.state.record.note_regions(region_ids);
        let intact = samples.into_iter().zip(answers).filter(|(_, answer)| *answer == Answer::Intact);
        Ok(worth_keeping(intact.map(|(sample, _)| sample)))
    }
}

/// Each flush is judged by itself, since the later ones may have gone to a new table that took the old one's place.
fn lacks_a_flush(new_samples: &[SampledWrite], mut answers: &[Answer]) -> bool {
    new_samples.chunk_by(|a, b| a.timestamp == b.timestamp).any(|flush| {
        let its_answers = answers.split_off(..flush.len()).unwrap_or_default();
        Verdict::of(flush, its_answers) == Verdict::Lost
    })
}

/// Thins out the samples, which are oldest first. A delete proves nothing that a put of the same age or newer does not,
/// so it is dropped, and its key is not stored.
fn worth_keeping(intact: impl Iterator<Item = SampledWrite>) -> Vec<SampledWrite> {
    let (mut deletes, mut puts): (Vec<_>, Vec<_>) = intact.partition(|sample| sample.is_delete);
    let newest_put_ms = puts.last().map(|put| put.timestamp);
    deletes.retain(|delete| Some(delete.timestamp) > newest_put_ms);
    deletes.drain(..deletes.len().saturating_sub(NEWEST_DELETES));
    if puts.len() > OLDEST_PUTS + NEWEST_PUTS {
        puts.drain(OLDEST_PUTS..puts.len() - NEWEST_PUTS);
    }
    puts.append(&mut deletes);
    puts
}
