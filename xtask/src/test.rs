//! Runs the whole workspace's tests, those that need servers included.

use std::ffi::OsString;

use anyhow::Result;
use clap::Args;

use crate::{process, servers};

/// The tests with servers come last, so that a log ends with the failures that are hardest to repeat.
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
    let outcomes = TARGETS.map(|targets| {
        let mut test = process::cargo();
        test.args(["test", "--workspace", "--no-fail-fast"]).args(targets).args(["--", "--include-ignored"]);
        // That module needs the released binary, so only the upgrade tasks run it.
        test.args(["--skip", "released::"]);
        process::run(test.args(&options.arguments).env("ANABRANCH_TEST_SERVERS", &instance))
    });
    outcomes.into_iter().collect()
}
