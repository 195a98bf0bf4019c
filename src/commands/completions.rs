//! `anabranch completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use super::Cli;
use crate::{console, failure::Outcome};

/// Prints the completion script for a shell
#[derive(Debug, clap::Args)]
pub(super) struct Args {
    /// The shell to complete in
    #[arg(ignore_case = true)]
    shell: Shell,
}

impl Args {
    pub(super) fn run(self) -> Outcome {
        // The generator panics if a write fails, so it does not get stdout.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "anabranch", &mut script);
        console::print(script)
    }
}
