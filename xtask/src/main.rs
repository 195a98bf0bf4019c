//! Development tasks, run as `cargo xtask TASK`. See `docs/development.md`.

mod bench;
mod chaos;
mod codegen;
mod dist;
mod failed_tests;
mod prerequisites;
mod process;
mod servers;
mod test;
mod upgrade;

use std::fs;
use std::path::Path;
use std::process::ExitCode;

use clap::Parser;

/// Development tasks for Anabranch.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Starts or stops the servers that tests use.
    #[command(subcommand)]
    Servers(servers::Action),
    /// Runs every test, with the servers that they need.
    Test(test::Options),
    /// Strikes a job and its servers with faults under load, and compares every sink with a model.
    Chaos(chaos::Options),
    /// Kills release 0.1.0 while it writes to real servers, and lets the present binary finish its work.
    UpgradeCheck(upgrade::CheckOptions),
    /// Runs release 0.1.0 to make the fixtures in `tests/fixtures/0.1.0` again.
    UpgradeFixtures(upgrade::Released),
    /// Writes the JSON Schema and the reference from the config structs.
    Codegen(codegen::Options),
    /// Makes the release archive, and runs the quick start from it.
    Dist,
    /// Measures every job beside its peer, or runs one benchmark.
    Bench(bench::Options),
}

fn main() -> ExitCode {
    match run(Task::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(task: Task) -> anyhow::Result<()> {
    match task {
        Task::Servers(action) => servers::run(action),
        Task::Test(options) => test::run(&options),
        Task::Chaos(options) => chaos::run(&options),
        Task::UpgradeCheck(options) => upgrade::check(&options),
        Task::UpgradeFixtures(released) => upgrade::make_fixtures(&released),
        Task::Codegen(options) => codegen::run(&options),
        Task::Dist => dist::run(),
        Task::Bench(options) => bench::run(&options),
    }
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// What an earlier run has left would count as this one's work.
fn create_empty(folder: &Path) -> anyhow::Result<()> {
    if folder.exists() {
        fs::remove_dir_all(folder)?;
    }
    Ok(fs::create_dir_all(folder)?)
}
