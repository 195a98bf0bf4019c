//! Looks ahead for the columns at which a run would stop because they may be excluded ones. Writes nothing.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{Error, Position, ReadRequest, Result, Step, TableChange, TableId, TableRead};
use tokio::time::timeout;

use crate::{Job, LaneId, read::phases::open_read, shape::ExclusionWatch};

/// A source may hold far more than a check can read.
const READ_TIME: Duration = Duration::from_secs(5);
const POSITION_TIME: Duration = Duration::from_secs(15);

/// The check of one table.
struct Check {
    watch: ExclusionWatch,
    from: Position,
    finding: Option<Error>,
}

/// Each table that would stop within the next few seconds of reading, with the error.
///
/// Other checks report a source or a sink that cannot be used, so here that only ends the check.
pub async fn check_exclusions(job: &Job) -> Vec<(TableId, Error)> {
    let mut findings: Vec<(TableId, Error)> = Vec::new();
    for sink in 0..job.sinks.len() {
        for (id, error) in check_sink(job, sink).await {
            if findings.iter().all(|(other, known)| *other != id || known.message() != error.message()) {
                findings.push((id, error));
            }
        }
    }
    findings
}

/// Checks the tables for which no earlier sink leaves out the same columns.
async fn check_sink(job: &Job, sink: usize) -> Vec<(TableId, Error)> {
    let needs_check = |&id: &TableId| {
        let shape_in = |sink: usize| &job.tables[id].targets[sink].table.shape;
        !shape_in(sink).before_expressions().exclude.is_empty()
            && (0..sink).all(|other| shape_in(other) != shape_in(sink))
    };
    let check = |id| (id, check_from(job, LaneId { sink, table: id }, Position::default()));
    let mut checks: BTreeMap<_, _> = (0..job.tables.len()).filter(needs_check).map(check).collect();
    if checks.is_empty() {
        return Vec::new();
    }
    let _ = timeout(POSITION_TIME, move_to_sinks(job, sink, &mut checks)).await;
    if let Ok(Err(error)) = timeout(READ_TIME, read_ahead(job, &mut checks)).await {
        tracing::warn!("`exclude` is not checked against all columns: {}", job.located(error).message());
    }
    let finding = |check: Check| check.finding.or_else(|| check.watch.check_known_columns().err());
    checks.into_iter().filter_map(|(id, check)| Some((id, finding(check)?))).collect()
}

fn check_from(job: &Job, lane: LaneId, from: Position) -> Check {
    let watch = ExclusionWatch::new(&job.target(lane).table, &from, None, job.source.capabilities().keys_cross_splits);
    Check { watch, from, finding: None }
}

/// A table whose sinks remember no columns is read from its start, so that there is something to compare with.
async fn move_to_sinks(job: &Job, sink: usize, checks: &mut BTreeMap<TableId, Check>) {
    for (&id, check) in checks {
        let lane = LaneId { sink, table: id };
        for target in job.tables[id].targets.iter().filter(|other| other.table.shape == job.target(lane).table.shape) {
            if let Ok(position) = target.sink.position().await
                && !position.notes.seen_columns.is_empty()
            {
                *check = check_from(job, lane, position);
                break;
            }
        }
    }
}

async fn read_ahead(job: &Job, checks: &mut BTreeMap<TableId, Check>) -> Result<()> {
    let request = ReadRequest {
        tables: checks.iter().map(|(&id, check)| TableRead::new(id, check.from.clone())).collect(),
        specs: job.specs(),
        until: Some(job.source.end().await?),
        memory_bytes: job.memory_limit_bytes / 4,
        sets_aside: true,
    };
    let mut open: Vec<_> = checks.keys().copied().collect();
    let mut reader = open_read(&job.source, request).await?;
    while !open.is_empty()
        && let Some(event) = reader.next().await?
    {
        let Some(check) = checks.get_mut(&event.table).filter(|_| open.contains(&event.table)) else { continue };
        let from = check.from.offset(&event.split).unwrap_or(0);
        let mut steps: Vec<_> = event.steps.iter().filter_map(|step| step.between(from, u64::MAX)).collect();
        // The source's own stops have other causes.
        steps.retain(|step| !matches!(step, Step::Stop { .. } | Step::StopUnlessNew { .. }));
        for step in check.watch.screen(&event.split, steps)? {
            match step {
                Step::Stop { error, .. } => check.finding = Some(job.located(error)),
                // A definition has all that the rows could show.
                Step::Table { change: TableChange::Defined(_), .. } => {}
                _ => continue,
            }
            open.retain(|&id| id != event.table);
        }
    }
    Ok(())
}
