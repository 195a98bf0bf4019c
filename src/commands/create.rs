//! `anabranch create`.

use super::selection::{Selection, Target, report};
use crate::{
    config::{ConfigArgs, Purpose},
    failure::Outcome,
};

/// Creates the sinks' tables ahead of a run, with the types under `columns`
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    config: ConfigArgs,

    #[command(flatten)]
    selection: Selection,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let mut job = self.config.job(Purpose::BoundedRun)?;
        super::block_on(async {
            let targets = self.selection.targets(&mut job, true).await?;
            let create = async |target: &Target| {
                let created = anabranch_engine::create_table(&job, target.lane).await?;
                Ok(vec![format!("{}: {}", target.sink.target(), if created { "created" } else { "exists" })])
            };
            report(&targets, create).await
        })?
    }
}
