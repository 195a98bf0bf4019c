//! Development tasks, run as `cargo xtask TASK`. See `docs/development.md`.

mod bench;
mod codegen;
mod prerequisites;
mod process;
mod servers;
mod test;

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
    /// Writes the JSON Schema and the reference from the config structs.
    Codegen(codegen::Options),
    /// Measures the release binary.
    #[command(subcommand)]
    Bench(bench::Benchmark),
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
        Task::Codegen(options) => codegen::run(&options),
        Task::Bench(benchmark) => bench::run(benchmark),
    }
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}
