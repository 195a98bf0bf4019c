//! Asks the source for its tables, at the start of a run and then periodically, and shows how that goes.

use std::{sync::Arc, time::Duration};

use anabranch_api::{Error, ErrorKind, Position, Result};
use tokio::{sync::mpsc, time::sleep};

use crate::{
    discovery::{Finder, Found},
    job::Job,
    progress::Side,
    retry::Retry,
    run::{Run, RunOptions, Work},
};

/// A search that has failed is repeated this soon, since the job is not ready until one succeeds.
const SEARCH_AGAIN_AFTER: Duration = Duration::from_secs(15);

/// Finds the source's end, and adds the tables that it has up to there to `job`. It waits out an outage.
pub(super) async fn at_start(
    job: &mut Job,
    options: &RunOptions,
    work: &Work,
    failures: &mut Vec<Error>,
) -> Result<(Position, Option<Finder>)> {
    let mut retry = Retry::new(options.once);
    let mut lanes = Vec::new();
    for table in &job.tables {
        lanes.extend(work.lanes(job, table).into_keys().map(|sink| options.progress.lane(job, table, sink)));
    }
    lanes.extend(job.wanted.iter().flat_map(|wanted| options.progress.search(job, &wanted.entries)));
    let show_outage = |error: Error| {
        lanes.iter().for_each(|lane| lane.record_outage(Side::Source, &error));
        error
    };
    let mut finder = loop {
        match Finder::new(job).await {
            Ok(finder) => break finder,
            Err(error) => retry.pause("state", show_outage(error)).await?,
        }
    };
    let end = loop {
        match job.probe().await {
            Ok(end) => break end,
            Err(error) => retry.pause("source", show_outage(error)).await?,
        }
    };
    if let Some(finder) = &mut finder {
        let found = loop {
            match finder.search(true).await {
                Ok(found) => break found,
                Err(error) => retry.pause("source", show_outage(error)).await?,
            }
        };
        finder.warn_of_absent();
        job.tables.extend(found.tables);
        for table in options.progress.end_search(job, &finder.unreadable()) {
            // An endless run may yet find a good record, so there it is no failure of the run.
            if options.once {
                failures.push(table.cause.clone());
            } else {
                log_partial_failure(&table.cause);
            }
        }
        // A run that ends reports its failures then.
        let goes_on = !options.once && (!job.tables.is_empty() || !finder.is_done());
        for table in found.refused {
            options.progress.record_refusal(job, &table);
            if goes_on {
                log_partial_failure(&table.cause);
            }
            failures.push(table.cause);
        }
    }
    retry.succeeded("source");
    lanes.iter().for_each(|lane| lane.record_recovery(Side::Source));
    Ok((end, finder))
}

/// Searches for new tables until no more can be found.
pub(super) async fn periodically(run: Arc<Run>, finder: Option<Finder>, findings: mpsc::Sender<Result<Found>>) {
    let Some(mut finder) = finder else { return };
    let Some(period) = run.job.source.capabilities().discovery.and_then(|it| it.discovery_interval()) else { return };
    let progress = &run.options.progress;
    let mut pause = period;
    while !finder.is_done() {
        sleep(pause).await;
        let found = finder.search(true).await.map_err(|error| error.context("looking for new tables"));
        match &found {
            Ok(_) => {
                for table in progress.end_search(&run.job, &finder.unreadable()) {
                    log_partial_failure(&table.cause);
                }
                pause = period;
            }
            Err(error) => {
                for lane in progress.search(&run.job, &finder.open_entries()) {
                    lane.record_outage(Side::Source, error);
                }
                pause = period.min(SEARCH_AGAIN_AFTER);
                // An outage is no failure of the run.
                if *error.kind() == ErrorKind::Unavailable {
                    continue;
                }
            }
        }
        if findings.send(found).await.is_err() {
            return;
        }
    }
}

pub(super) fn log_partial_failure(error: &Error) {
    tracing::error!("{error}\n  the other sinks and tables go on");
}
