//! `anabranch create`.

use super::selection::Selection;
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
        let job = self.config.job(Purpose::BoundedRun)?;
        self.selection.report(&job, async |target| {
            let created = target.sink.create(&job.open_context(target.sink_name, target.table_name, true)).await?;
            Ok(vec![format!("{}: {}", target.sink.target(), if created { "created" } else { "exists" })])
        })
    }
}
