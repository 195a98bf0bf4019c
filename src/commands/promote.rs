//! `anabranch promote`.

use anabranch_api::Error;

use super::selection::{Selection, Target, report};
use crate::failure::{Failure, Outcome};

/// Makes a Kudu standby the primary. No job writes to it until one is told to with `run --resync`
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        self.selection.check_one_sink(&job)?;
        // This takes no lease and does not need the source, since the job may still run and the primary may be lost.
        let mut chosen = self.selection.choose(&mut job, false).await?;
        let has_others = !chosen.targets.is_empty();
        let unanswered = chosen.refused.extract_if(.., |table| has_others && table.is_unanswered());
        let missed: Vec<_> = unanswered.map(|table| table.cause.context("not promoted")).collect();
        let targets = chosen.into_targets()?;
        let promote = async |target: &Target| {
            let Some(standby) = target.sink.capabilities().mirror else {
                return Err(Error::failed("only a Kudu sink of a Kudu source is a standby"));
            };
            let outcome = if standby.promote().await? { "promoted" } else { "was promoted before" };
            Ok(vec![format!("{}: {outcome}", target.sink.target())])
        };
        match report(&targets, promote).await {
            Ok(()) if !missed.is_empty() => Err(missed.into()),
            Err(Failure::Work(errors)) => Err([errors, missed].concat().into()),
            outcome => outcome,
        }
    }
}
