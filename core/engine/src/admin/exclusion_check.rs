//! Looks ahead for the columns at which a run would stop because they may be excluded ones. Writes nothing.

use std::{collections::BTreeMap, time::Duration};

use anabranch_api::{Error, Position, ReadRequest, Result, Step, TableChange, TableId, TableRead};
use tokio::time::timeout;

use crate::{Job, read::phases::open_read, shape::ExclusionWatch};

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
    let excluding = (0..job.tables.len()).filter(|&id| !job.tables[id].spec.shape.exclude.is_empty());
    let mut checks: BTreeMap<_, _> = excluding.map(|id| (id, check_from(job, id, Position::default()))).collect();
    if checks.is_empty() {
        return Vec::new();
    }
    let _ = timeout(POSITION_TIME, move_to_sinks(job, &mut checks)).await;
    if let Ok(Err(error)) = timeout(READ_TIME, read_ahead(job, &mut checks)).await {
        tracing::warn!("`exclude` is not checked against all columns: {}", job.located(error).message());
    }
    let finding = |check: Check| check.finding.or_else(|| check.watch.check_known_columns().err());
    checks.into_iter().filter_map(|(id, check)| Some((id, finding(check)?))).collect()
}

fn check_from(job: &Job, id: TableId, from: Position) -> Check {
    let watch = ExclusionWatch::new(&job.tables[id].spec, &from, None, job.source.capabilities().keys_cross_splits);
    Check { watch, from, finding: None }
}

/// A table whose sinks remember no columns is read from its start, so that there is something to compare with.
async fn move_to_sinks(job: &Job, checks: &mut BTreeMap<TableId, Check>) {
    for (&id, check) in checks {
        for target in &job.tables[id].targets {
            if let Ok(position) = target.sink.position().await
                && !position.notes.seen_columns.is_empty()
            {
                *check = check_from(job, id, position);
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
