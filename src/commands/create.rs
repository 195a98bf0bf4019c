//! `anabranch create`.

use super::selection::{Selection, Target, report};
use crate::failure::Outcome;

/// Creates the sinks' tables ahead of a run, with the types under `columns`
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        let targets = self.selection.targets(&mut job, true).await?;
        let create = async |target: &Target| {
            let created = anabranch_engine::create_table(&job, target.lane).await?;
            Ok(vec![format!("{}: {}", target.sink.target(), if created { "created" } else { "exists" })])
        };
        report(&targets, create).await
    }
}
