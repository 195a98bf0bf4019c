//! Development tasks, run as `cargo xtask TASK`. See `docs/development.md`.

mod prerequisites;
mod process;
mod servers;
mod test;

use std::path::Path;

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
}

fn main() -> anyhow::Result<()> {
    match Task::parse() {
        Task::Servers(action) => servers::run(action),
        Task::Test(options) => test::run(&options),
    }
}

/// The root of the checkout.
fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}
