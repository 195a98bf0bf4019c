//! Reads both sides of a comparison.

use anabranch_api::{
    Completeness, Error, MergeRule, Phase, Position, ReadBack, RecordId, Result, Step, TableChange, blocking,
    dead_letters::never_written,
};
use anabranch_storage::Spool;

use super::{
    baseline::Baseline, columns::Columns, comparison::Comparison, digest::Digests, entry::Side, judge, live, windows,
};
use crate::{Job, LaneId, OnDrop, read::range::RangeReader, run::check_origin};

const MAX_UNDECODABLE: usize = 1_000_000;

/// A comparison, and what a repair needs of it.
pub(super) struct Findings {
    pub(super) comparison: Comparison,
    pub(super) digests: Digests,
    /// The keys to repair, each with its encoded [`judge::Repair`].
    pub(super) repairs: Spool,
    pub(super) baseline: Baseline,
    /// The source still tells what each row should be.
    pub(super) covers_all_rows: bool,
    /// The sink's, when the comparison began.
    position: Position,
}

/// Compares one table of one sink with the source. It changes nothing, and works while the job runs.
pub async fn verify(job: &Job, lane: LaneId) -> Result<Comparison> {
    let first = compare(job, lane, None).await?;
    if live::is_live(job) {
        let is_confirmed = first.comparison.differences() == 0 || !live::wait_if_running(job).await?;
        return Ok(if is_confirmed { first.comparison } else { compare(job, lane, None).await?.comparison });
    }
    // A running job may have written a row that came and went between the snapshots that we read. Such a row is gone
    // at a second look, while one that is really extra stays.
    let may_be_transient = first.comparison.extra > 0 && first.baseline.is_snapshot;
    if may_be_transient && job.target(lane).sink.position().await? != first.position {
        return Ok(compare(job, lane, Some(first.repairs)).await?.comparison);
    }
    Ok(first.comparison)
}

/// With `suspects`, a row is extra only if its key is among them.
pub(super) async fn compare(job: &Job, lane: LaneId, suspects: Option<Spool>) -> Result<Findings> {
    let target = job.target(lane);
    if target.is_changelog() {
        return Err(Error::failed("a changelog has a row for each change, so it cannot be compared by key"));
    }
    let rule = target.merge_rule().await?;
    let key = target.view().key;
    if key.is_empty() || matches!(rule, MergeRule::LastInPartition | MergeRule::Other) {
        return Err(Error::failed("only a table that holds one row for each of the source's keys can be verified"));
    }
    let position = target.sink.position().await?;
    if position.phase == Phase::Resync {
        return Err(Error::failed("a resync of the table has not finished, so it has no position to be compared at")
            .with_hint("let the job finish it, and verify then"));
    }
    let is_live = live::is_live(job);
    if is_live {
        live::check_is_loaded(&position)?;
    }
    check_origin(&position, &job.source.end().await?)?;
    let read_back = match target.sink.capabilities().lossy_encoding {
        Some(encoding) => encoding.read_back().await?,
        None => ReadBack::default(),
    };

    let digests = Digests::new(key, rule, Columns::new(read_back.clone()), Spool::new(&job.scratch_folder())?);
    let (mut digests, (baseline, flaw)) = match is_live {
        true => live::with_changing_keys(read_live_sides(digests, job, lane, &position), job, lane, &position).await?,
        false => read_sides(digests, job, lane, &position).await?,
    };

    let rules = judge::Rules {
        has_whole_history: baseline.gaps.is_empty(),
        is_history_true: flaw.is_none(),
        deletes_extra_rows: baseline.gaps.is_empty() && !position.notes.keeps_a_range,
        knows_every_version: !baseline.is_snapshot,
        expires: read_back.expires,
        columns: digests.columns.compared(target.on_drop() == OnDrop::Apply)?,
        memory_bytes: job.memory_limit_bytes / 2,
    };
    let mut limits = baseline.gaps.clone();
    limits.extend(limits_of_sink(&position, &read_back).map(str::to_owned));
    let changed = target.transform.changes_since(&position, digests.stored_schema.is_some());
    if !changed.is_empty() {
        limits.push(format!("the rows were written before a change of `{}`", changed.join("`, `")));
    }
    let covers_all_rows = rules.has_whole_history && rules.is_history_true;
    limits.extend(flaw.map(|flaw| format!("{flaw}, so rows that differ are not judged")));
    let mut repairs = Spool::new(&job.scratch_folder())?;
    blocking(move || {
        suspects.map_or(Ok(()), |suspects| digests.add_suspects(&suspects))?;
        let mut comparison = Comparison { limits, ..Comparison::default() };
        judge::each_key(&digests, &rules, |key, verdict| comparison.count(&digests, key, verdict, &mut repairs))?;
        Ok(Findings { comparison, digests, repairs, baseline, covers_all_rows, position })
    })
    .await
}

/// Adds the sink's rows, the baseline and the changes in flight. Also returns why the baseline may be untrue, if it may.
async fn read_sides(
    digests: Digests,
    job: &Job,
    lane: LaneId,
    position: &Position,
) -> Result<(Digests, (Baseline, Option<String>))> {
    let read_sink = add_stored_rows(digests, job, lane);
    let (mut digests, passed) =
        windows::passed_during(read_sink, &*job.target(lane).sink, &*job.source, position).await?;

    let baseline = Baseline::new(job, lane, position, digests.stored_schema.clone()).await?;
    let mut flaw = None;
    if !position.cursors.is_empty() {
        let mut range = baseline.open(job, lane).await?;
        let undecodable;
        (digests, undecodable) = add_changes(digests, &mut range, Side::Settled).await?;
        flaw = range.flaw().or(newly_undecodable(job, lane, &undecodable).await?);
    }
    let mut from = position.clone();
    for until in passed.into_iter().chain([job.source.end().await?]) {
        let mut range = RangeReader::open(job, lane, from, &until, baseline.schema.as_ref()).await?;
        (digests, _) = add_changes(digests, &mut range, Side::InFlight).await?;
        from = until;
    }
    Ok((digests, (baseline, flaw)))
}

/// The same for a [live] source, without the changes in flight.
async fn read_live_sides(
    digests: Digests,
    job: &Job,
    lane: LaneId,
    position: &Position,
) -> Result<(Digests, (Baseline, Option<String>))> {
    let digests = add_stored_rows(digests, job, lane).await?;
    let mut baseline = Baseline::new(job, lane, position, digests.stored_schema.clone()).await?;
    let mut range = baseline.open(job, lane).await?;
    let (digests, undecodable) = add_changes(digests, &mut range, Side::Settled).await?;
    if !undecodable.is_empty() {
        let count = undecodable.len();
        baseline.gaps.push(format!("{count} of the source's rows cannot be read, so no row counts as extra"));
    }
    Ok((digests, (baseline, None)))
}

async fn add_stored_rows(mut digests: Digests, job: &Job, lane: LaneId) -> Result<Digests> {
    let mut stored = job.target(lane).read_rows(job.memory_limit_bytes / 4).await?;
    while let Some(rows) = stored.recv().await {
        digests = blocking(move || digests.add_stored(&rows?).map(|()| digests)).await?;
    }
    Ok(digests)
}

/// Adds all that `range` reads. Also returns the records that cannot be decoded.
async fn add_changes(
    mut digests: Digests,
    range: &mut RangeReader<'_>,
    side: Side,
) -> Result<(Digests, Vec<RecordId>)> {
    let mut undecodable = Vec::new();
    while let Some((split, step)) = range.next().await? {
        match step {
            Step::Rows(batch) => {
                digests = blocking(move || digests.add_changes(&batch, side).map(|()| digests)).await?
            }
            Step::Table { change: TableChange::Truncated | TableChange::RangeDropped(_), .. } => digests.truncate(side),
            Step::Bad { .. } if undecodable.len() == MAX_UNDECODABLE => {
                return Err(Error::failed(format!("more than {MAX_UNDECODABLE} records cannot be decoded")));
            }
            Step::Bad { offset, .. } => undecodable.push(RecordId { split, offset }),
            Step::Table { .. } | Step::Stop { .. } | Step::StopUnlessNew { .. } => {}
        }
    }
    Ok((digests, undecodable))
}

/// Names a record that cannot be decoded although the job did not set it aside. The sink may have its rows.
async fn newly_undecodable(job: &Job, lane: LaneId, records: &[RecordId]) -> Result<Option<String>> {
    let set_aside = match job.dead_letter_store.as_ref().filter(|_| !records.is_empty()) {
        Some(store) => never_written(&**store, &job.sinks[lane.sink], &job.tables[lane.table].spec.name).await?,
        None => Default::default(),
    };
    let first = records.iter().find(|record| !set_aside.contains(record));
    Ok(first.map(|record| format!("{} cannot be decoded now", job.source.locate(record))))
}

/// What the comparison cannot tell or do because of how the sink keeps its rows.
fn limits_of_sink(position: &Position, read_back: &ReadBack) -> impl Iterator<Item = &'static str> {
    let limits = [
        (position.cursors.is_empty(), "the job has committed nothing to this table, so no row counts as missing"),
        (
            position.completeness() == Completeness::CatchingUp,
            "the table is not whole yet: the job has still to apply the changes from the time of its snapshot or repair",
        ),
        (position.notes.keeps_a_range, "the sink has kept a dropped range, so no row is deleted"),
        (read_back.expires, "the sink's cells expire, so the rows and values that it lacks are not judged"),
        (
            read_back.ignores_nulls,
            "the sink ignores nulls, so a cell for which the source gives no value is not judged",
        ),
    ];
    limits.into_iter().filter_map(|(applies, limit)| applies.then_some(limit))
}
