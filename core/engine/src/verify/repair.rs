//! Writes the rows that a comparison found to be missing or wrong, and deletes the extra ones.

use std::collections::HashMap;

use anabranch_api::{Buffered, ChangeBatch, MergeRule, Notes, Op, Result, Split, Step};
use futures::FutureExt;

use super::{
    compare::{Findings, compare},
    comparison::Comparison,
    judge::Repair,
    live,
};
use crate::{Job, LaneId, admin::CommandWriter, shape::transform::facts};

/// What a hash table adds to a key that it holds.
const OVERHEAD_BYTES: usize = 80;
const KEYS_PER_DELETE: usize = 4096;

/// Returns the comparison from before the repair. The caller holds the job's lease.
pub async fn repair(job: &Job, lane: LaneId) -> Result<Comparison> {
    let writer = CommandWriter::open(job, lane).await?;
    let mut repairer = Repairer { job, lane, writer, findings: compare(job, lane, None).await? };
    if repairer.findings.comparison.repairable > 0 {
        repairer.note_newer_rows().await?;
        repairer.repair_all().await?;
    }
    let has_reshaped = repairer.accept_new_expressions();
    if repairer.findings.comparison.repairable > 0 || has_reshaped {
        repairer.writer.commit().await.map_err(|error| job.located(error))?;
    } else {
        repairer.writer.inner.close().await?;
    }
    Ok(repairer.findings.comparison)
}

struct Repairer<'a> {
    job: &'a Job,
    lane: LaneId,
    writer: CommandWriter,
    findings: Findings,
}

impl Repairer<'_> {
    /// A live source gives rows that are newer than the position, so the job must catch up as it does after a snapshot.
    async fn note_newer_rows(&mut self) -> Result<()> {
        let CommandWriter { inner, position, .. } = &mut self.writer;
        if !live::is_live(self.job) {
            return Ok(());
        }
        position.notes.whole_at = Some(Notes::NOT_FOUND_YET);
        // Rows may show before their commit. But a table that has lost changes must say so until it is repaired.
        if !self.job.target(self.lane).sink.commit_policy().is_atomic && inner.failure().now_or_never().is_none() {
            inner.commit(Buffered::new(position.clone())).await?;
        }
        Ok(())
    }

    async fn repair_all(&mut self) -> Result<()> {
        let mut keys = HashMap::new();
        let mut bytes = 0;
        let memory_bytes = self.job.memory_limit_bytes / 8;
        for part in self.findings.repairs.parts(memory_bytes) {
            self.findings.repairs.read(part, |key, repair| {
                bytes += key.len() + OVERHEAD_BYTES;
                keys.insert(key.to_vec(), Repair::decode(repair));
                Ok(())
            })?;
            if bytes > memory_bytes {
                self.repair(std::mem::take(&mut keys)).await?;
                bytes = 0;
            }
        }
        self.repair(keys).await
    }

    /// Lets the job go on with changed expressions if every row now follows them. Returns whether it has.
    fn accept_new_expressions(&mut self) -> bool {
        let transform = &self.job.target(self.lane).transform;
        let changed = transform.changes_since(&self.writer.position, self.writer.schema.is_some());
        if changed.is_empty() {
            return false;
        }
        let Findings { comparison, covers_all_rows, .. } = &mut self.findings;
        let is_whole = *covers_all_rows
            && transform.can_rewrite(&changed)
            && comparison.unjudged == 0
            && comparison.repairable + comparison.in_flight == comparison.differences();
        if is_whole {
            self.writer.position.notes.shaped_by = transform.digests();
        } else {
            let limit = "some rows may still be as before that change, so the job goes on only with `--keep-old-rows`";
            comparison.limits.push(limit.into());
        }
        is_whole
    }

    /// Repairs these keys in one read of the baseline.
    async fn repair(&mut self, keys: HashMap<Vec<u8>, Repair>) -> Result<()> {
        let mut extra = Vec::new();
        let mut waiting = HashMap::new();
        for (key, repair) in keys {
            match repair {
                Repair::Delete => extra.push(key),
                Repair::WriteFrom(record) => {
                    // The wrong row may have the higher ordering value, so it is deleted first.
                    extra.extend(matches!(self.findings.digests.rule, MergeRule::HighestOf(_)).then(|| key.clone()));
                    waiting.insert(key, Some(record));
                }
            }
        }
        for keys in extra.chunks(KEYS_PER_DELETE) {
            let keys = self.findings.digests.codec.decode(keys.iter().map(Vec::as_slice))?;
            self.write(ChangeBatch::deleting(keys, Split { stream: "repair".into(), partition: 0 }, 0)).await?;
        }
        if waiting.is_empty() {
            return Ok(());
        }
        let mut range = self.findings.baseline.open(self.job, self.lane).await?;
        while let Some((_, step)) = range.next().await? {
            let Step::Rows(batch) = step else { continue };
            let keys = self.findings.digests.codec.encode(&batch.rows)?;
            let is_wanted = |row: usize| {
                let is_version = batch.ops[row] == Op::Upsert || batch.facts.holds(facts::WAS_UPSERT, row);
                let Some(first) = waiting.get_mut(keys.row(row).data()).filter(|_| is_version) else {
                    return false;
                };
                // A snapshot has one version of the row, which a second read may give at another offset.
                let is_snapshot = self.findings.baseline.is_snapshot;
                first.take_if(|record| is_snapshot || *record == self.findings.digests.hash_of(&batch.record(row)));
                first.is_none()
            };
            let wanted: Vec<_> = (0..batch.len()).map(is_wanted).collect();
            self.write(batch.filter(&wanted)?).await?;
        }
        Ok(())
    }

    /// A row that the sink refuses stays as it is.
    async fn write(&mut self, mut batch: ChangeBatch) -> Result<()> {
        while !batch.is_empty()
            && let Some(refusal) = self.writer.offer(batch.clone()).await.map_err(|error| self.job.located(error))?
        {
            batch = batch.filter(&(0..batch.len()).map(|row| Some(row) != refusal.row()).collect::<Vec<_>>())?;
            tracing::warn!("not repaired: {}", self.job.located(refusal).message());
            self.findings.comparison.repairable = self.findings.comparison.repairable.saturating_sub(1);
        }
        Ok(())
    }
}
