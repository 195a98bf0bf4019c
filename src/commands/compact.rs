//! `anabranch compact`.

use anabranch_api::Maintenance;
use clap::ValueEnum;

use super::selection::{Selection, Target, report};
use crate::{failure::Outcome, memory};

/// Compacts the logs of Hudi tables, then cleans and archives. Works while the job runs
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    #[command(flatten)]
    selection: Selection,

    /// What runs the compactions
    #[arg(long, value_enum, ignore_case = true, default_value_t = Engine::Native)]
    engine: Engine,

    /// Runs only the compactions that are planned already
    #[arg(long)]
    planned_only: bool,

    /// Also runs other programs' plans, and removes their commits that have no files. Only once they have stopped
    #[arg(long)]
    adopt: bool,

    /// Only prints what it would do, or the spark-submit commands for the planned compactions
    #[arg(long)]
    dry_run: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Engine {
    /// This process
    Native,
    /// Spark, through spark-submit and the sink's spark.* settings
    Spark,
}

impl Args {
    pub(super) async fn run(self) -> Outcome {
        let mut job = self.selection.job()?;
        tokio::spawn(memory::give_back_near(job.memory_limit_bytes));
        let request = Maintenance {
            delegate: self.engine == Engine::Spark,
            dry_run: self.dry_run,
            catches_up: !self.planned_only,
            adopts: self.adopt,
            // A merge holds this much for its keys, and as much again for the file that it writes.
            memory_bytes: job.memory_limit_bytes / 4,
        };
        let targets = self.selection.targets(&mut job, false).await?;
        let maintain = async |target: &Target| match target.sink.capabilities().upkeep {
            Some(upkeep) => upkeep.maintain(request).await,
            None => Ok(Vec::new()),
        };
        report(&targets, maintain).await
    }
}
