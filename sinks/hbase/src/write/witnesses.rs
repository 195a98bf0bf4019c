//! Chooses [witnesses](crate::witness) from each flush, and asks for them before a write could hide that they are gone.

use std::time::Duration;

use anabranch_api::{Error, Result};

use super::{buffer::Outcome, pipeline::Pipeline};
use crate::{
    fate::Fate,
    sink::engine_error,
    witness::{Answer, Verdict, Witness},
};

/// Several, so that a row that another program deletes is not taken for a lost flush.
const PUTS_PER_FLUSH: usize = 3;
const DELETES_PER_FLUSH: usize = 3;
/// Of the flushes since the last checkpoint.
const MAX_CANDIDATES: usize = 96;
const NEWEST_PUTS: usize = 12;
/// Rows that have long been left alone are likely to outlive the newest.
const OLDEST_PUTS: usize = 4;
const NEWEST_DELETES: usize = 8;
/// A table cannot be disabled, replaced and enabled between two flushes that are closer than this.
const SHORTEST_OUTAGE: Duration = Duration::from_millis(200);

impl Pipeline {
    /// Called before the buffer is sealed. Writing a witness's row again would make the table look whole.
    pub(super) async fn check_table_before_flush(&mut self) -> Result<()> {
        let mut witnesses = self.state.record.witnesses.iter().chain(&self.candidates);
        if self.has_been_idle_for(SHORTEST_OUTAGE) && witnesses.any(|it| self.buffer.get(&it.key).is_some()) {
            self.check_table().await?;
        }
        Ok(())
    }

    /// A table that gets no changes must not stay empty until the next one.
    pub(super) async fn check_idle_table(&mut self) -> Result<()> {
        if self.has_been_idle_for(SHORTEST_OUTAGE) && self.state.record.has_rows {
            self.check_table().await?;
        }
        Ok(())
    }

    /// Called before the buffer is sent with this timestamp. The checkpoint must not name a row that it deletes.
    pub(super) async fn choose_witnesses(&mut self, timestamp: i64) -> Result<()> {
        let (is_shared, buffer, ttl) = (self.is_shared(), &self.buffer, self.table.settings.cell_ttl);
        let is_deleted = |it: &Witness| !it.is_delete && buffer.get(&it.key).is_some_and(Outcome::is_deleted);
        let has_cells = |row: &Outcome<'_>| row.cells().len() > 0;
        let puts = buffer.newest_first().filter(has_cells).take(PUTS_PER_FLUSH);
        let deletes = buffer.newest_first().filter(|row| row.is_deleted() && !has_cells(row)).take(DELETES_PER_FLUSH);
        let witness = |row: Outcome<'_>| Witness { key: row.key().into(), timestamp, is_delete: !has_cells(&row), ttl };
        self.candidates.retain(|candidate| !is_deleted(candidate));
        self.candidates.extend(puts.chain(deletes).map(witness));
        self.candidates.drain(..self.candidates.len().saturating_sub(MAX_CANDIDATES));

        let record = &mut self.state.record;
        let mut must_save = record.witnesses.extract_if(.., |witness| is_deleted(witness)).count() > 0;
        // A worker does not know the others' witnesses, and a change of key can make it delete their rows.
        if is_shared && timestamp > record.workers_deleted_ms && buffer.newest_first().any(Outcome::is_deleted) {
            (record.workers_deleted_ms, must_save) = (record.ceiling_ms, true);
        }
        if must_save { self.table.save(&self.state).await } else { Ok(()) }
    }

    /// Returns the witnesses for a new checkpoint, unless the table has lost a write. No flush may be under way.
    ///
    /// A loss counts as an outage: the next writer judges it by the checkpoint, and replays what came after.
    pub(super) async fn check_table(&mut self) -> Result<Vec<Witness>> {
        let (table, record) = (&self.table, &self.state.record);
        let witnesses = [&record.witnesses[..], &self.candidates].concat();
        let answers = table.ask(&witnesses, record, self.family_ttl).await?;
        let region_ids = table.client.region_ids(&table.settings.name).await.map_err(engine_error)?;
        let (stored_answers, new_answers) = answers.split_at(record.witnesses.len());
        let proof_ms = self.first_flush_ms.filter(|_| !record.has_rows).unwrap_or(record.proof_ms());
        let fate = table.fate(record, Verdict::of(&record.witnesses, stored_answers), &region_ids, proof_ms).await?;
        if fate != Fate::Lasted || lacks_a_flush(&self.candidates, new_answers) {
            let name = &table.settings.name;
            return Err(Error::unavailable(format!("the table `{name}` may have lost rows since the last checkpoint")));
        }
        self.state.record.note_regions(region_ids);
        let holding = witnesses.into_iter().zip(answers).filter(|(_, answer)| *answer == Answer::Holds);
        Ok(worth_keeping(holding.map(|(witness, _)| witness)))
    }
}

/// Later flushes may have gone to the table that took the old one's place, so each is judged by itself.
fn lacks_a_flush(candidates: &[Witness], mut answers: &[Answer]) -> bool {
    candidates.chunk_by(|a, b| a.timestamp == b.timestamp).any(|flush| {
        let its_answers = answers.split_off(..flush.len()).unwrap_or_default();
        Verdict::of(flush, its_answers) == Verdict::Lost
    })
}

/// Takes and gives them oldest first. A delete adds nothing to a put that is no older, so its key is not kept.
fn worth_keeping(holding: impl Iterator<Item = Witness>) -> Vec<Witness> {
    let (mut deletes, mut puts): (Vec<_>, Vec<_>) = holding.partition(|witness| witness.is_delete);
    let newest_put_ms = puts.last().map(|put| put.timestamp);
    deletes.retain(|delete| Some(delete.timestamp) > newest_put_ms);
    deletes.drain(..deletes.len().saturating_sub(NEWEST_DELETES));
    if puts.len() > OLDEST_PUTS + NEWEST_PUTS {
        puts.drain(OLDEST_PUTS..puts.len() - NEWEST_PUTS);
    }
    puts.append(&mut deletes);
    puts
}
