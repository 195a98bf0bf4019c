//! Runs what a group assigns to this process, one assignment after another.

use std::pin::pin;

use anabranch_api::{
    Error,
    cluster::{Group, Member, Tenure},
};

use super::work::Work;
use crate::{Job, RunOptions, replicate, retry::Retry};

pub(crate) async fn serve(group: &dyn Group, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let mut member = group.member();
    let outcome = follow(&mut *member, job, options).await;
    member.leave().await;
    outcome
}

async fn follow(member: &mut dyn Member, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let (shutdown, mut retry) = (&options.shutdown, Retry::new(false));
    while let Some(tenure) = shutdown.run_until_cancelled(member.next()).await {
        match tenure {
            Ok(tenure) => {
                retry.succeeded("source");
                let outcome = work(tenure, job, options).await;
                if shutdown.is_cancelled() || (outcome.is_err() && !options.progress.has_started()) {
                    return outcome;
                }
                options.progress.forget_lanes();
            }
            Err(error) => {
                let paused = shutdown.run_until_cancelled(retry.pause("source", error)).await;
                paused.transpose().map_err(|error| vec![error])?;
            }
        }
    }
    Ok(())
}

/// Returns once the assignment is revoked, or at a shutdown.
async fn work(tenure: Tenure, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let splits = tenure.assignment.all();
    tracing::info!(
        "the group has assigned {} of {} partitions",
        splits.values().filter(|is| **is).count(),
        splits.len()
    );
    let ended = options.shutdown.child_token();
    let of_tenure = RunOptions { shutdown: ended.clone(), ..options.clone() };
    let mut replicating = pin!(replicate(job.clone(), of_tenure, Work::Assigned(tenure.assignment.clone())));
    let outcome = tokio::select! {
        outcome = &mut replicating => outcome,
        () = tenure.revoked.cancelled() => {
            tracing::info!("the group is dividing the work again; committing");
            ended.cancel();
            let outcome = replicating.await;
            outcome.as_ref().err().into_iter().flatten().for_each(|error| tracing::warn!("{}; the next assignment goes on from the last commit", error.message()));
            return Ok(());
        }
    };
    // Leaving would hand a table that has stopped to the next worker, and stop that one too.
    if !ended.is_cancelled() && (outcome.is_ok() || options.progress.has_started()) {
        outcome
            .as_ref()
            .err()
            .into_iter()
            .flatten()
            .for_each(|error| tracing::error!("{error}\n  the other workers go on"));
        ended.run_until_cancelled(tenure.revoked.cancelled()).await;
    }
    outcome
}
