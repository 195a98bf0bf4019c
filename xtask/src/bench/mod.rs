//! Benchmarks of the release binary.

mod hudi;
mod validate;

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::Subcommand;
use serde_json::Value;

use crate::process;

#[derive(Subcommand)]
pub(crate) enum Benchmark {
    /// Replicates the `orders` workload from Kafka into Hudi, with Anabranch and with Spark.
    Hudi(hudi::Options),
    /// Validates many config files in one call.
    Validate(validate::Options),
}

pub(crate) fn run(benchmark: Benchmark) -> Result<()> {
    match benchmark {
        Benchmark::Hudi(options) => hudi::run(&options),
        Benchmark::Validate(options) => validate::run(&options),
    }
}

/// Builds the release binary, and gives its path wherever cargo puts it.
fn release_binary() -> Result<PathBuf> {
    let build = ["build", "--release", "--bin", "anabranch", "--message-format=json-render-diagnostics"];
    process::stdout(process::cargo().args(build))?
        .lines()
        .filter_map(|line| serde_json::from_str::<Value>(line).ok())
        .find_map(|message| message["executable"].as_str().map(PathBuf::from))
        .context("cargo built no binary")
}
