//! Runs the tests in `tests/released`, which need the binary of the last release.

use std::path::{self, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clap::Args;

use crate::{bench::Binary, process, servers};

/// Release 0.1.0.
const RELEASED_COMMIT: &str = "2566417f7e63cadf2d8d81c3c3b9dac7d7538dac";

#[derive(Args)]
pub(crate) struct CheckOptions {
    #[command(flatten)]
    released: Released,
    #[command(flatten)]
    binary: Binary,
}

#[derive(Args)]
pub(crate) struct Released {
    /// Takes this binary for release 0.1.0, and does not build that.
    #[arg(long, value_name = "PATH")]
    released: Option<PathBuf>,
}

pub(crate) fn check(options: &CheckOptions) -> Result<()> {
    let mut test = test_command("released::check::", &options.released)?;
    run_with_servers(test.env("ANABRANCH_PRESENT_BINARY", options.binary.path()?))
}

pub(crate) fn make_fixtures(released: &Released) -> Result<()> {
    run_with_servers(test_command("released::make_fixtures::", released)?.env("ANABRANCH_MAKE_FIXTURES", "1"))
}

fn test_command(filter: &str, released: &Released) -> Result<Command> {
    let mut test = process::cargo();
    test.args(["test", "--workspace", "--test", "integration", "--", "--ignored", "--nocapture", filter]);
    test.env("ANABRANCH_RELEASED_BINARY", released.path()?);
    Ok(test)
}

fn run_with_servers(test: &mut Command) -> Result<()> {
    servers::install()?;
    let name = format!("upgrade-{}", std::process::id());
    let mut own_servers = Vec::new();
    if !servers::shared_are_up() {
        for server in [servers::KAFKA, servers::HBASE, servers::KUDU] {
            own_servers.push(server.start(&name)?);
        }
        test.env("ANABRANCH_TEST_SERVERS", name);
    }
    // A filter that matches no test would pass.
    let output = test.stderr(Stdio::inherit()).output().context("cannot start cargo")?;
    let report = String::from_utf8_lossy(&output.stdout);
    print!("{report}");
    ensure!(output.status.success(), "the tests failed");
    ensure!(!report.contains("running 0 tests"), "no test was run");
    Ok(())
}

impl Released {
    /// The build stays in the cache, so only the first call takes long.
    fn path(&self) -> Result<PathBuf> {
        if let Some(binary) = &self.released {
            return Ok(path::absolute(binary)?);
        }
        let folder = servers::cache()?.join(format!("release-{RELEASED_COMMIT}"));
        let source = folder.join("source");
        let archive = folder.join("source.tar");
        crate::create_empty(&source)?;
        // The files get the commit's time, so cargo finds an earlier build of them up to date.
        let mut git = Command::new("git");
        git.current_dir(crate::root()).args(["archive", RELEASED_COMMIT, "--output"]).arg(&archive);
        process::run(&mut git).context("the checkout needs its full history")?;
        process::run(Command::new("tar").arg("-xf").arg(&archive).current_dir(&source))?;

        let mut build = process::cargo();
        build.args(["build", "--release", "--locked", "--bin=anabranch", process::AS_JSON]);
        process::built_binary(build.current_dir(&source).env("CARGO_TARGET_DIR", folder.join("target")))
    }
}
