//! `anabranch import`.

use std::path::PathBuf;

use clap::ValueHint;
use tracing::Level;

use crate::{
    console,
    failure::{Failure, Outcome},
    import::{Imported, Weight, import},
};

const AFTER_HELP: &str = "\
What is not carried over is listed on stderr and in the config's comments. Passwords become ${env:NAME}.
Exit codes: 0 every table is carried over, 1 the config lacks some tables, 2 there is no config.";

/// Prints the config for a job of Flink SQL, Flink CDC or Hudi Streamer
#[derive(Debug, clap::Args)]
#[command(after_help = AFTER_HELP)]
pub(super) struct Args {
    /// The files of one job: Flink SQL scripts in their order, a Flink CDC pipeline, or the script with Streamer's
    /// spark-submit command and the properties and schema files that it names
    #[arg(value_name = "FILE", required = true, value_hint = ValueHint::FilePath)]
    files: Vec<PathBuf>,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        let Imported { config, remarks } = import(&self.files);
        let has_errors = remarks.iter().any(|remark| remark.weight == Weight::Error);
        // Without a config, only the causes are of use.
        for remark in remarks.iter().filter(|remark| config.is_some() || remark.weight == Weight::Error) {
            let level = if remark.weight == Weight::Error { Level::ERROR } else { Level::WARN };
            console::eprint_masked(level, &format!("{remark}\n"));
        }
        console::print(config.ok_or(Failure::BadConfig)?)?;
        if has_errors { Err(Failure::Work(Vec::new())) } else { Ok(()) }
    }
}
