//! A worker of a group: runs the engine once for each assignment, from one rebalance to the next.

use std::pin::pin;

use anabranch_api::{
    Error,
    cluster::{Generation, Group, Member},
};

use crate::{
    job::Job,
    retry::Retry,
    run::{RunOptions, Work},
    supervisor::replicate,
};

pub(crate) async fn serve(group: &dyn Group, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let mut member = group.member();
    let outcome = follow(&mut *member, job, options).await;
    member.leave().await;
    outcome
}

async fn follow(member: &mut dyn Member, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let shutdown = &options.shutdown;
    let mut retry = Retry::new(false);
    while let Some(generation) = shutdown.run_until_cancelled(member.next()).await {
        match generation {
            Ok(generation) => {
                retry.succeeded("source");
                let outcome = work(generation, job, options).await;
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
async fn work(generation: Generation, job: &Job, options: &RunOptions) -> Result<(), Vec<Error>> {
    let splits = generation.assignment.all();
    let ours = splits.values().filter(|is_ours| **is_ours).count();
    tracing::info!("the group has assigned {ours} of {} partitions", splits.len());
    let ended = options.shutdown.child_token();
    let options_until_revoked = RunOptions { shutdown: ended.clone(), ..options.clone() };
    let mut replicating =
        pin!(replicate(job.clone(), options_until_revoked, Work::Assigned(generation.assignment.clone())));
    let outcome = tokio::select! {
        outcome = &mut replicating => outcome,
        () = generation.revoked.cancelled() => {
            tracing::info!("the group is rebalancing; committing");
            ended.cancel();
            for error in replicating.await.err().unwrap_or_default() {
                tracing::warn!("{}; the next assignment goes on from the last commit", error.message());
            }
            return Ok(());
        }
    };
    // A worker whose table has stopped stays in the group. Leaving would hand the table to the next worker, and stop
    // that one too.
    if !ended.is_cancelled() && (outcome.is_ok() || options.progress.has_started()) {
        for error in outcome.as_ref().err().into_iter().flatten() {
            tracing::error!("{error}\n  the other workers go on");
        }
        ended.run_until_cancelled(generation.revoked.cancelled()).await;
    }
    outcome
}
