//! Runs the whole workspace's tests, those that need servers included.

use std::ffi::OsString;
use std::io::{self, BufReader};
use std::process::Stdio;

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{failed_tests, process, servers};

/// The tests with servers come last, so that the log ends with the failures that are hardest to repeat.
const TARGETS: [&[&str]; 3] = [&["--doc"], &["--lib", "--bins"], &["--test", "*"]];

#[derive(Args)]
pub(crate) struct Options {
    /// Passed to the test binaries: a name filter, `--nocapture`, `--test-threads 1`.
    #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
    arguments: Vec<OsString>,
}

pub(crate) fn run(options: &Options) -> Result<()> {
    servers::install()?;
    process::run(process::cargo().args(["test", "--workspace", "--no-run"]))?;

    // Servers of its own carry this run's name, so that stopping them cannot disturb another run.
    let (instance, _started) = if servers::shared_are_up() {
        (servers::SHARED.to_owned(), Vec::new())
    } else {
        let name = format!("test-{}", std::process::id());
        let started = servers::start_all(&name)?;
        (name, started)
    };
    let mut failures = Vec::new();
    for targets in TARGETS {
        failures.extend(run_targets(targets, options, &instance)?);
    }
    // As an error, the list is printed after the servers have stopped, and so is the last thing in the log.
    ensure!(failures.is_empty(), "tests failed\n\n{}", failures.join("\n"));
    Ok(())
}

/// Returns a description of each failure.
fn run_targets(targets: &[&str], options: &Options, instance: &str) -> Result<Vec<String>> {
    let mut command = process::cargo();
    command.args(["test", "--workspace", "--no-fail-fast"]).args(targets).args(["--", "--include-ignored"]);
    // That module needs the released binary, so only the upgrade tasks run it.
    command.args(["--skip", "released::"]);
    // These take minutes, so only the chaos task runs them. The tests in `databases::` have their main faults.
    command.args(["--skip", "chaos::from_database::"]);
    command.args(&options.arguments).env("ANABRANCH_TEST_SERVERS", instance);
    let mut tests = command.stdout(Stdio::piped()).spawn().context("cannot start cargo")?;
    let output = BufReader::new(tests.stdout.take().context("cargo has no output")?);
    let mut failures = failed_tests::collect(output, io::stdout())?;
    let status = tests.wait()?;
    // A test binary that crashes, or that runs with `--nocapture`, has no message to repeat.
    if !status.success() && failures.is_empty() {
        failures.push(format!("FAILED `cargo test {}` ({status}); see its output above\n", targets.join(" ")));
    }
    Ok(failures)
}
