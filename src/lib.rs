//! The `anabranch` command. This is the only crate that knows every connector.

mod commands;
mod config;
mod connectors;
mod console;
mod failure;

use std::process::ExitCode;

use clap::Parser;

/// Runs the command that this process's arguments name.
pub fn main() -> ExitCode {
    let cli = commands::Cli::parse();
    match console::start_logging().and_then(|()| cli.run()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => failure.report(),
    }
}
